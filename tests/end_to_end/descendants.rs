//! What becomes of processes that outlive the recorded program.

use crate::harness::{Run, Sandbox, wait_until};
use std::fs;

/// Records a script that leaves `straggler` behind. The straggler tells the script that it has
/// started through the FIFO `started`, and cannot end before the file `go` exists.
fn assert_runs_on(straggler: &str) {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo started");
    let script = format!("({straggler}) & read line <started; echo $$; exit 5");
    let job = sandbox.record_script(&script).start();
    let recorded = job.wait().exits(5);
    assert!(!sandbox.path("result").exists());
    sandbox.write("go", "");
    let result = || fs::read_to_string(sandbox.path("result")).unwrap_or_default();
    wait_until("the descendant finishes its work", || result() == "FINISHED\n");
    sandbox.assert_notice("unrecorded");
    assert_eq!(sandbox.info()["processes"][1]["ending"]["kind"], "let_go");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn a_spinning_descendant_runs_on() {
    assert_runs_on("echo >started; until [ -e go ]; do :; done; echo FINISHED >result");
}

#[test]
fn a_descendant_can_still_fork_and_exec() {
    assert_runs_on(
        "echo >started; until [ -e go ]; do sleep 0.01; done; echo finished | tr a-z A-Z >result",
    );
}

#[test]
fn a_descendant_keeps_its_signal_handlers() {
    assert_runs_on(
        "exec sh -c 'trap \"echo FINISHED >result\" USR1; echo >started
         until [ -e go ]; do :; done; kill -USR1 $$'",
    );
}

#[test]
fn a_blocked_descendant_carries_on_with_its_call() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo started orders");
    let script = "(exec 3<>orders; echo >started; read x <&3; echo got $x) & read line <started";
    let job = sandbox.record_script(script).start();
    let recorded = job.wait().exits(0).prints("");
    sandbox.shell("echo word >orders");
    wait_until("the descendant answers", || job.stdout_so_far() == "got word\n");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn wait_records_descendants_to_their_end() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo alive");
    // The reader sees the end of the FIFO only when the program itself has exited.
    let script = "(cat alive; date +late%N; exit 1) & exec 3>alive; echo early; exit 5";
    let recorded = sandbox.record(&["--wait", "-o", "trace", "sh", "-c", script]).run().exits(5);
    assert!(recorded.text().starts_with("early\nlate"), "{recorded}");
    sandbox.replay_trace().repeats(&recorded);
    assert_eq!(sandbox.info()["notices"], serde_json::json!([]));
}
