//! `replay info` and `replay events` on real recordings, and the commands' own help.

use crate::harness::{Build, Run, Sandbox, files_under};
use serde_json::{Value, json};

const SCRIPT: &str = r#"echo $$; sh -c 'echo $$; exec /bin/true "a b"'; exit 7"#;

/// Records `SCRIPT`, and returns the ids of its two processes.
fn record_tree(sandbox: &Sandbox) -> [u32; 2] {
    let output = sandbox.record_script(SCRIPT).run().exits(7).text();
    let pids: Vec<_> = output.lines().map(|line| line.parse().unwrap()).collect();
    pids.try_into().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The lines that `replay events` prints, of which there must be some.
#[track_caller]
fn events(sandbox: &Sandbox, filters: &[&str]) -> Vec<String> {
    let outcome = sandbox.replay(&["events", "./trace"]).args(filters).run().exits(0);
    assert!(!outcome.stdout.is_empty(), "{outcome}");
    outcome.text().lines().map(String::from).collect()
}

fn all_belong_to(lines: &[String], id: &str) -> bool {
    lines.iter().all(|line| line.split_whitespace().next() == Some(id))
}

#[test]
fn info_gives_the_command_ending_tree_and_sizes() {
    let sandbox = Sandbox::new();
    let [parent, child] = record_tree(&sandbox);
    let info = sandbox.info();
    assert_eq!(info["command"], json!(["sh", "-c", SCRIPT]));
    assert_eq!(info["ending"], json!({"kind": "exited", "status": 7}));
    assert_eq!((&info["cut_short"], &info["notices"]), (&json!(false), &json!([])));

    let [first, second] = list(&info["processes"]) else { panic!("{info:#}") };
    assert_eq!((&first["pid"], &first["parent_pid"]), (&json!(parent), &Value::Null));
    assert_eq!((&second["pid"], &second["parent_pid"]), (&json!(child), &json!(parent)));
    let [shell, replacement] = list(&second["execs"]) else { panic!("{second:#}") };
    assert_eq!(shell["arguments"][0], "sh");
    assert_eq!(replacement["arguments"], json!(["/bin/true", "a b"]));

    let files = files_under(&sandbox.path("trace"));
    let on_disk: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(info["bytes"]["total"].as_u64().unwrap().abs_diff(on_disk) < 4096, "{info:#}");

    let text = sandbox.replay(&["info", "./trace"]).run().exits(0).text();
    for words in [&parent.to_string(), &child.to_string(), "/bin/true 'a b'", "exited with 7"] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[test]
fn info_and_events_know_threads_and_fatal_signals() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("crash_in_thread.c", Build::Pie);
    let output = sandbox.record(&["-o", "trace", &program]).run().text();
    let tid = output.split(' ').nth(1).unwrap();
    let info = sandbox.info();
    assert_eq!(info["ending"]["signal_name"], "SIGFPE");
    let threads = list(&info["processes"][0]["threads"]);
    assert_eq!(threads.len(), 4);
    assert_eq!(threads[3]["tid"].to_string(), tid);

    let lines = events(&sandbox, &["--thread", tid]);
    assert!(all_belong_to(&lines, tid), "{lines:#?}");
    assert!(lines.iter().any(|line| line.contains("--- SIGFPE")), "{lines:#?}");
}

#[test]
fn events_read_like_strace_and_can_be_filtered() {
    let sandbox = Sandbox::new();
    let [parent, child] = record_tree(&sandbox).map(|pid| pid.to_string());
    let everything = events(&sandbox, &[]).join("\n");
    let calls = ["[\"/bin/true\", \"a b\"]) = 0", "libc.so.6\"", "write(1, ", "exit_group(7)"];
    assert!(calls.iter().all(|call| everything.contains(call)), "{everything}");
    for pid in [parent, child] {
        let lines = events(&sandbox, &["-p", &pid]);
        assert!(all_belong_to(&lines, &pid), "{lines:#?}");
    }
    let writes = events(&sandbox, &["--kind", "write"]);
    assert!(
        writes.len() == 2 && writes.iter().all(|line| line.contains("write(1, ")),
        "{writes:#?}"
    );
}

#[test]
fn text_from_the_program_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    let hostile = "\x1b[2J\x07";
    sandbox.record(&["ls", hostile]).run().exits(2);
    for subcommand in ["info", "events", "ls"] {
        let text = sandbox.replay(&[subcommand]).run().exits(0).text();
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\x07']), "{text:?}");
    }
}

#[test]
fn help_has_examples() {
    let sandbox = Sandbox::new();
    let subcommands = ["run", "info", "events", "ls", "rm"].map(|name| format!("replay {name}"));
    for command in ["record".into(), "replay".into()].into_iter().chain(subcommands) {
        let help = sandbox.shell(&format!("{command} --help")).text();
        assert!(help.contains(&format!("Examples:\n  {command}")), "{help}");
    }
}

#[test]
fn bash_completes_subcommands() {
    let sandbox = Sandbox::new();
    let script = r#"source <(replay completions bash); COMP_WORDS=(replay ev); COMP_CWORD=1
        _replay replay ev replay; echo "${COMPREPLY[@]}""#;
    sandbox.command("bash").args(["-c", script]).run().exits(0).prints("events\n");
    for shell in ["zsh", "fish"] {
        let script = sandbox.replay(&["completions", shell]).run().exits(0).text();
        assert!(script.contains("events"), "{script}");
    }
}
