//! `record` runs a program as if it were not there.

use crate::harness::{Build, Ending, Run, Sandbox};
use nix::sys::signal::Signal;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

#[test]
fn ends_with_the_programs_status() {
    for status in [0, 7, 125, 255] {
        let sandbox = Sandbox::new();
        let recorded = sandbox.record_script(&format!("echo $$; exit {status}")).run();
        sandbox.replay_trace().repeats(&recorded.exits(status));
    }
}

#[test]
fn dies_by_the_programs_signal() {
    for signal in [libc::SIGSEGV, libc::SIGKILL, libc::SIGINT, libc::SIGPIPE, 40] {
        let sandbox = Sandbox::new();
        let recorded = sandbox.record_script(&format!("echo $$; kill -{signal} $$")).run();
        sandbox.replay_trace().repeats(&recorded.ends(Ending::Signal(signal)));
    }
}

#[test]
fn a_missing_program_gives_127_and_no_trace() {
    let sandbox = Sandbox::new();
    for program in ["./no-such-program", "no-such-program"] {
        sandbox.record(&["-o", "trace", program]).run().exits(127).mentions(program).prints("");
        assert!(!sandbox.path("trace").exists());
    }
}

#[test]
fn a_file_that_cannot_be_executed_gives_126() {
    let sandbox = Sandbox::new();
    sandbox.write("plain-text", "echo never\n");
    for program in ["./plain-text", "./home"] {
        sandbox.record(&[program]).run().exits(126).mentions(program).prints("");
    }
}

#[test]
fn its_own_failures_give_125_and_run_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    let unwritable = ["-o", "file/trace", "echo", "ran"];
    sandbox.record(&unwritable).run().exits(125).mentions("file").prints("");
    sandbox.record(&["--no-such-option", "echo", "ran"]).run().exits(125).prints("");
    sandbox.record(&[]).run().exits(125);
}

#[test]
fn standard_input_reaches_the_program_and_replay_needs_none() {
    let sandbox = Sandbox::new();
    sandbox.write("input", "one\ntwo\n");
    let input = File::open(sandbox.path("input")).unwrap();
    let recorded = sandbox.record_script("tr a-z A-Z").stdin(input).run().exits(0);
    sandbox.replay_trace().repeats(&recorded.prints("ONE\nTWO\n"));
}

#[test]
fn it_leaves_unread_input_for_the_next_command() {
    let script = r#"printf 'a\nb\n' | { record -o trace sh -c 'read x; echo "[$x]"'; cat; }"#;
    Sandbox::new().shell(script).prints("[a]\nb\n");
}

#[test]
fn arguments_after_the_program_are_the_programs() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.record(&["-o", "trace", "printf", "<%s>", "-o", "--wait", "--", ""]);
    let recorded = command.arg(OsStr::from_bytes(b"\xff")).run().exits(0);
    assert_eq!(recorded.stdout, b"<-o><--wait><--><><\xff>");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn the_program_inherits_what_it_would_natively() {
    let sandbox = Sandbox::new();
    let setting = "exec 7</dev/null <&-; umask 027; trap '' HUP";
    for probe in ["env", "ls /proc/self/fd", "sh -c 'umask; ulimit -a; kill -HUP $$; echo alive'"] {
        let native = sandbox.shell(&format!("{setting}; exec env -- {probe}"));
        sandbox.shell(&format!("{setting}; exec record -- {probe}")).prints(&native.text());
    }
}

#[test]
fn a_closed_pipe_ends_the_program() {
    let sandbox = Sandbox::new();
    let script = "{ record -o trace yes || echo $? >status; } | head -n 1; cat status";
    sandbox.shell(script).prints("y\n141\n");
    assert!(sandbox.replay_trace().exits(0).text().starts_with("y\ny\n"));
}

#[test]
fn sigterm_sent_to_record_reaches_the_programs_handler() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo caught; exit 9' TERM; echo ready; while :; do :; done";
    let job = sandbox.record_script(script).start();
    job.wait_for_output("ready");
    job.signal(Signal::SIGTERM);
    let recorded = job.wait().exits(9).prints("ready\ncaught\n");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn sigterm_sent_to_record_ends_a_program_with_no_handler() {
    let sandbox = Sandbox::new();
    let job = sandbox.record_script("echo ready; exec sleep 600").start();
    job.wait_for_output("ready");
    job.signal(Signal::SIGTERM);
    let recorded = job.wait().ends(Ending::Signal(libc::SIGTERM));
    sandbox.replay_trace().repeats(&recorded);
}

/// The features that `cpu_features.c` sees when recorded with these options.
fn features_seen(sandbox: &Sandbox, options: &[&str]) -> Vec<String> {
    let recorded = sandbox.record(options).arg("./cpu_features").run().exits(0);
    let replayed = sandbox.replay(&["run"]).run().repeats(&recorded);
    features_in(&replayed.text())
}

fn features_in(output: &str) -> Vec<String> {
    output.lines().next().unwrap().split_whitespace().map(String::from).collect()
}

#[test]
fn cpu_widens_the_processor_that_the_program_sees() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("cpu_features.c", Build::Pie);
    let native = features_in(&sandbox.command(program).run().exits(0).text());
    assert_eq!(features_seen(&sandbox, &[]), ["avx2", "aes"]);
    assert_eq!(features_seen(&sandbox, &["--cpu", "native"]), native);
    assert_eq!(features_seen(&sandbox, &["--cpu", "+rdrand"]), ["avx2", "aes", "rdrand"]);
}

#[test]
fn cpu_refuses_a_feature_that_is_unknown_or_absent() {
    let sandbox = Sandbox::new();
    let host = fs::read_to_string("/proc/cpuinfo").unwrap();
    // No processor has both: the first is AMD's alone, and the second Intel's.
    let absent = if host.contains(" sse4a") { "avx512fp16" } else { "sse4a" };
    for feature in ["teleport", absent] {
        let mut command = sandbox.record(&["--cpu", &format!("+{feature}"), "echo", "ran"]);
        let refusal = command.run().exits(125).prints("");
        assert!(refusal.stderr.contains(feature), "{refusal}");
    }
}

#[test]
fn an_ordinary_user_records_and_replays_a_parallel_build() {
    let sandbox = Sandbox::unprivileged();
    sandbox.write("main.c", "int answer(void); int main(void) { return answer() != 42; }\n");
    sandbox.write("answer.c", "#warning on stderr\nint answer(void) { return 42; }\n");
    sandbox.write("Makefile", "all: main\n\t./main && date +%N\nmain: main.o answer.o\n");
    let recorded = sandbox.record(&["make", "-j2"]).run().exits(0);
    assert!(recorded.program_stderr().contains("on stderr"), "{recorded}");
    sandbox.shell("./main; rm -f main main.o answer.o main.c answer.c Makefile");
    sandbox.replay(&["run"]).run().repeats(&recorded);
    assert!(!sandbox.path("main").exists());
}

#[test]
fn bash_completes_its_options() {
    let sandbox = Sandbox::new();
    let script = r#"source <(record --completions bash); COMP_WORDS=(record --wa); COMP_CWORD=1
        _record record --wa record; echo "${COMPREPLY[@]}""#;
    sandbox.command("bash").args(["-c", script]).run().exits(0).prints("--wait\n");
    for shell in ["zsh", "fish"] {
        let script = sandbox.record(&["--completions", shell]).run().exits(0).text();
        assert!(script.contains("wait"), "{script}");
    }
    assert!(!sandbox.path("store").exists());
}
