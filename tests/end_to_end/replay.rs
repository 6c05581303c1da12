//! `replay run` re-executes from the trace alone, and touches nothing.

use crate::harness::{Build, Run, Sandbox, files_under};
use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

#[test]
fn it_regenerates_both_streams_and_nothing_else() {
    let sandbox = Sandbox::new();
    let script = "date +%N; date +e%N >&2; echo hidden >/dev/null; echo piped | cat >file";
    let recorded = sandbox.record_script(script).run().exits(0);
    assert!(recorded.program_stderr().starts_with('e'), "{recorded}");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn it_keeps_the_order_between_streams_and_processes() {
    let sandbox = Sandbox::new();
    let script = "for i in 1 2 3; do echo out$i; /bin/echo err$i >&2; done";
    sandbox.record_script(script).run().exits(0);
    let merged = sandbox.shell("replay run ./trace 2>&1 | grep -v '^replay: '");
    merged.prints("out1\nerr1\nout2\nerr2\nout3\nerr3\n");
}

#[test]
fn bad_usage_gives_2() {
    let sandbox = Sandbox::new();
    sandbox.record_script("true").run().exits(0);
    let mistakes: [&[&str]; 4] = [
        &["no-such-command", "--no-such-option"],
        &["run", "--no-such-option"],
        &["run", "-p", "word", "./trace"],
        &["run", "-p", "99999999", "./trace"],
    ];
    for arguments in mistakes {
        let refusal = sandbox.replay(arguments).run().exits(2).prints("");
        assert!(!refusal.stderr.is_empty(), "{refusal}");
    }
}

#[test]
fn p_replays_only_the_named_processes() {
    let sandbox = Sandbox::new();
    let script = "echo $$; sh -c 'echo $$'; (read pid rest </proc/self/stat; echo $pid); true";
    let recorded = sandbox.record_script(script).run().exits(0).text();
    let pids: Vec<_> = recorded.lines().collect();
    let [parent, execed, forked] = pids[..] else { panic!("{recorded}") };
    for chosen in [&[parent][..], &[execed], &[forked], &[parent, forked]] {
        let replayed = sandbox.replay(&["run", "-p", &chosen.join(","), "./trace"]).run();
        replayed.exits(0).prints(&(chosen.join("\n") + "\n"));
    }
}

#[test]
fn a_moved_trace_needs_no_program_library_input_or_cache() {
    let origin = Sandbox::new();
    origin.write("library.c", "int answer(void) { return 42; }\n");
    origin.write("main.c", "int answer(void); int main(void) { return answer(); }\n");
    origin.shell(
        "gcc -shared -fPIC library.c -o libanswer.so; gcc main.c ./libanswer.so -o main
         cp \"$(command -v sort)\" 'my sört'; seq 500 >input",
    );
    let recorded = origin.record_script("'./my sört' -R input; ./main").run().exits(42);
    assert!(files_under(&origin.path("trace")).iter().all(|file| !file.is_symlink()));
    // Rewriting in place would also change a trace that held hard links to the originals.
    origin.shell("echo rebuilt >main; echo rebuilt >libanswer.so");

    let destination = Sandbox::new();
    destination.copy(origin.path("trace"), "trace");
    drop(origin);
    destination.shell("chmod -R a-w trace");
    let replayed = destination.replay_trace();
    destination.shell("chmod -R u+w trace");
    replayed.repeats(&recorded);
}

#[test]
fn a_program_rebuilt_between_recordings_is_stored_afresh() {
    let sandbox = Sandbox::new();
    let record_as_tool = |original: &str, trace: &str| {
        sandbox.shell(&format!("cp /bin/{original} tool; touch -d 2001-01-01 tool"));
        sandbox.record(&["-o", trace, "./tool", "+%N"]).run().exits(0)
    };
    let (first, second) = (record_as_tool("date", "first"), record_as_tool("echo", "second"));
    sandbox.replay(&["run", "./first"]).run().repeats(&first);
    sandbox.replay(&["run", "./second"]).run().repeats(&second).prints("+%N\n");
}

#[test]
fn it_changes_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("victim", "");
    let script = "echo new >created; echo more >>log; mkdir folder; rm victim; echo $$";
    let recorded = sandbox.record_script(script).run().exits(0);
    sandbox.shell("rm -r created folder; echo back >victim");
    let snapshot = || {
        let mut files = files_under(&sandbox.path(""));
        files.retain(|file| !file.starts_with(sandbox.path("cache")));
        files.into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
    };
    let before = snapshot();
    sandbox.replay_trace().repeats(&recorded);
    assert!(snapshot() == before && !sandbox.path("folder").exists());
}

#[test]
fn it_opens_no_connection() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let script = format!("echo hello >/dev/tcp/127.0.0.1/{port} && echo $$");
    let recorded = sandbox.record(&["-o", "trace", "bash", "-c", &script]).run().exits(0);
    listener.accept().unwrap();
    listener.set_nonblocking(true).unwrap();
    sandbox.replay_trace().repeats(&recorded);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn it_sends_no_signal() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo hit' USR1; trap exit USR2; echo $$; while :; do sleep 0.01; done";
    let bystander = sandbox.command("sh").args(["-c", script]).start();
    bystander.wait_for_output("\n");
    let pid = bystander.stdout_so_far();
    let recorded = sandbox.record_script(&format!("kill -USR1 {pid}")).run().exits(0);
    bystander.wait_for_output("hit");
    sandbox.replay_trace().repeats(&recorded);
    bystander.signal(nix::sys::signal::Signal::SIGUSR2);
    bystander.wait().prints(&format!("{pid}hit\n"));
}

#[test]
fn output_is_regenerated_and_not_stored() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("fountain.c", Build::Pie);
    let recorded = sandbox.record(&["-o", "trace", &program]).run().exits(0);
    assert_eq!(recorded.stdout.len(), 32 << 20);
    let files = files_under(&sandbox.path("trace"));
    let size: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(size < 8 << 20, "{size} bytes of trace for output that follows from one seed");
    sandbox.replay_trace().repeats(&recorded);
}
