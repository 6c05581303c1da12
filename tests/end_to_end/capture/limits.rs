//! Limits on size, and machines that cannot record.

use super::names_in;
use crate::harness::{Run, Sandbox, files_under};

const GREEDY: &str = "echo first; head -c 30000000 /dev/urandom | wc -c; exit 3";

fn size_of(sandbox: &Sandbox, folder: &str) -> u64 {
    files_under(&sandbox.path(folder)).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn past_its_size_a_trace_ends_and_the_program_does_not() {
    let sandbox = Sandbox::new();
    let record = |options: &[&str]| {
        sandbox.record(options).args(["--max-size", "8M", "sh", "-c", GREEDY]).run()
    };
    let recorded =
        record(&["-o", "trace"]).exits(3).prints("first\n30000000\n").mentions("raise --max-size");
    assert!((4_000_000..=8_000_000).contains(&size_of(&sandbox, "trace")));
    assert!(recorded.stdout.starts_with(&sandbox.replay_trace().exits(0).stdout));
    sandbox.assert_notice("limit on size");
    record(&["--strict"]).exits(125).prints("first\n30000000\n");
}

#[test]
fn recorders_that_run_at_once_keep_their_folder_within_its_limit() {
    let sandbox = Sandbox::new();
    let record = |script: &str| {
        let mut record = sandbox.record(&[
            "--keep=failed",
            "--store-limit=8M",
            "-o",
            "traces/{pid}",
            "sh",
            "-c",
        ]);
        record.arg(script).start()
    };
    sandbox.shell("mkdir -p traces/notes; echo precious >traces/notes/file; mkfifo gate");
    let slow = record("echo waiting; read line <gate; exit 2");
    slow.wait_for_output("waiting");
    let jobs: Vec<_> = (0..8).map(|_| record("exit 1")).collect();
    jobs.iter().for_each(|job| _ = job.wait().exits(1));
    sandbox.shell("echo >gate");
    let last = slow.wait().exits(2);

    assert!((4_000_000..=8_000_000).contains(&size_of(&sandbox, "traces")));
    let path = last
        .messages()
        .iter()
        .find_map(|it| Some(it.split_once("the trace is in ")?.1.trim().to_owned()))
        .unwrap();
    sandbox.replay(&["run", &path]).run().exits(0).prints("waiting\n");
    let before = names_in(&sandbox, "traces");
    record("exit 0").wait().exits(0);
    assert!(names_in(&sandbox, "traces") == before && sandbox.path("traces/notes/file").exists());
}

#[test]
fn where_ptrace_is_refused_the_program_runs_and_the_doctor_says_why() {
    let sandbox = Sandbox::new();
    let healthy = sandbox.record(&["--doctor"]).run().exits(0);
    healthy.shows(&[
        "ok       ptrace",
        "ok       seccomp",
        "disk",
        "ok       record",
        "ok       replay",
    ]);
    assert_eq!(names_in(&sandbox, "."), ["cache", "home"]);

    // A recorded program is refused ptrace, as one in a strict container is.
    let confined =
        |command: &[&str]| sandbox.record(&["--keep=failed", "--", "record"]).args(command).run();
    confined(&["sh", "-c", "echo ran; exit 3"]).exits(3).prints("ran\n").mentions("ran unrecorded");
    confined(&["--only", "sh", "sh", "-c", "echo ran"])
        .exits(0)
        .prints("ran\n")
        .mentions("nothing was recorded");
    confined(&["--strict", "echo", "ran"]).exits(125).prints("");
    confined(&["--doctor"]).exits(1).shows(&["PROBLEM  ptrace", "run `record` outside"]);

    sandbox.write("file", "");
    sandbox
        .record(&["--doctor", "-o", "file/trace"])
        .run()
        .exits(1)
        .shows(&["PROBLEM  disk", "RETAKE_DIR"]);
}
