//! The traces in `testprogs/stored/`, which earlier releases made, must open and replay whole.

use crate::harness::{Run, Sandbox, marked_line, testprogs};
use retake_trace_format::VERSION;
use std::fs;

/// For each format version, a sandbox with `./trace.retake`, and what its program printed.
fn stored(name: &str) -> impl Iterator<Item = (Sandbox, String)> {
    (1..=VERSION).map(move |version| {
        let (sandbox, path) =
            (Sandbox::new(), testprogs().join(format!("stored/{version}/{name}")));
        fs::copy(path.with_extension("retake"), sandbox.path("trace.retake")).unwrap();
        (sandbox, fs::read_to_string(path.with_extension("out")).unwrap())
    })
}

#[test]
fn a_whole_trace_replays_past_its_snapshots() {
    for (sandbox, printed) in stored("whole") {
        sandbox.replay(&["run", "trace.retake"]).run().exits(0).prints(&printed);
    }
}

#[test]
fn a_flight_recording_replays_from_its_first_snapshot() {
    for (sandbox, printed) in stored("last") {
        let replayed = sandbox.replay(&["run", "trace.retake"]).run().exits(0).text();
        // Each child has a history of its own, so the first process's lines are looked at alone.
        let own = |text: &str| {
            text.lines().filter(|it| !it.starts_with("features")).collect::<Vec<_>>().join("\n")
        };
        let (all, kept) = (own(&printed), own(&replayed));
        assert!(all.ends_with(&kept) && kept.lines().count() >= 3 && kept != all, "{replayed}");
        assert!(replayed.lines().all(|line| printed.contains(line)), "{replayed}");
    }
}

#[test]
fn they_can_be_inspected_and_debugged() {
    let [crashes, clears] = ["CRASHES", "CLEARS"].map(|it| marked_line("stored/tour.c", it));
    for (sandbox, _) in stored("whole").chain(stored("last")) {
        let replay = |words: &[&str]| sandbox.replay(words).arg("trace.retake").run().exits(0);
        replay(&["info"]).shows(&["./tour", "killed by SIGSEGV", "Snapshots"]);
        replay(&["events"]).shows(&["mremap("]);
        replay(&["--batch", "--at", "failure", "-ex", "bt", "-ex", "last-write target"]).shows(&[
            &crashes,
            &clears,
            "target = NULL",
        ]);
    }
}
