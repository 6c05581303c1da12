//! Runs that are ended from outside.

use crate::harness::{Build, Ending, Outcome, Run, Sandbox, marked_line, wait_until};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};

const DEADLOCK: &str = "debugging/deadlock.c";

fn pid_of(printed: &str) -> Pid {
    Pid::from_raw(printed.trim().strip_prefix("stuck ").unwrap().parse().unwrap())
}

fn has_gone(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |it| it.contains(") Z "))
}

/// Whether the trace has come as far as the hang, with every thread in its place.
fn shows_the_hang(sandbox: &Sandbox) -> bool {
    let outcome = sandbox
        .replay(&["./trace", "--batch", "--at", "end", "-ex", "thread apply all backtrace"])
        .run();
    ["FORWARD", "REVERSE", "SPIN"]
        .iter()
        .all(|marker| outcome.text().contains(&marked_line(DEADLOCK, marker)))
}

#[track_caller]
fn assert_replays_to_the_hang(sandbox: &Sandbox, recorded: &Outcome) {
    wait_until("the program has gone", || has_gone(pid_of(&recorded.text())));
    assert_eq!(sandbox.replay_trace().exits(0).stdout, recorded.stdout);
    assert!(shows_the_hang(sandbox));
    sandbox.shell("replay rm ./trace");
}

#[test]
fn a_time_out_keeps_every_process_where_it_hung() {
    let sandbox = Sandbox::new();
    let script = format!("{}; echo woke", sandbox.build(DEADLOCK, Build::Pie));
    // A thread spins, so each replay takes as long as the recording. Others test the default mode.
    for mode in ["serial", "parallel"] {
        let options = [
            "--timeout",
            "2",
            "--ok-status",
            "0-255",
            "--threads",
            mode,
            "-o",
            "trace",
            "sh",
            "-c",
            &script,
        ];
        let recorded =
            sandbox.record(&options).run().exits(124).mentions("had not ended after 2 s");
        assert_eq!(sandbox.info()["cut_short"], false);
        sandbox.replay(&["./trace", "--batch", "-ex", "failures"]).run().shows(&[
            "  1 ",
            "time-out",
            "deadlock.c",
        ]);
        assert_replays_to_the_hang(&sandbox, &recorded);
    }
    sandbox.record(&["--timeout", "10m", "sh", "-c", "exit 4"]).run().exits(4);
}

#[test]
fn a_time_out_also_ends_what_is_no_longer_recorded() {
    let sandbox = Sandbox::new();
    let script = format!("{}; true", sandbox.build(DEADLOCK, Build::Pie));
    for size in ["1k", "5M"] {
        let script = format!("head -c 9000000 /dev/urandom | wc -c >&2; {script}");
        let recorded = sandbox
            .record(&["--timeout", "3", "--max-size", size, "sh", "-c", &script])
            .run()
            .exits(124);
        wait_until("the program has gone", || has_gone(pid_of(&recorded.text())));
    }
}

#[test]
fn a_runner_that_kills_the_recorder_still_gets_its_trace() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(DEADLOCK, Build::Pie);
    for is_abrupt in [true, false] {
        let job = sandbox.record(&["--keep", "failed", "-o", "trace", &program]).start();
        job.wait_for_output("\n");
        wait_until("the hang is in the trace", || shows_the_hang(&sandbox));
        let signal = if is_abrupt {
            job.signal(Signal::SIGSTOP);
            job.signal(Signal::SIGKILL);
            libc::SIGKILL
        } else {
            killpg(getpgid(Some(pid_of(&job.stdout_so_far()))).unwrap(), Signal::SIGTERM).unwrap();
            libc::SIGTERM
        };
        let recorded = job.wait().ends(Ending::Signal(signal));
        assert_eq!(sandbox.info()["cut_short"], is_abrupt);
        assert_replays_to_the_hang(&sandbox, &recorded);
    }
}
