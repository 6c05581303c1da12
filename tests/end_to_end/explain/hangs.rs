//! Programs that are ended from outside while they hang.

use super::{Expected, Subject, text};
use crate::harness::{Run, wait_until};
use nix::sys::signal::Signal;
use std::time::Duration;

/// Longer than the recorder takes to flush.
const CALM: Duration = Duration::from_millis(250);

/// Each way comes with the number of its threads that end up in a system call.
type Case<'a> = (&'a str, usize, &'a str, &'a [Expected<'a>]);

impl Subject {
    /// Records them side by side, and ends each once its trace shows that it has come to rest.
    fn record_hangs(&self, ways: &[(&str, usize)], signal: Signal) {
        let start = |(way, _): &(&str, _)| {
            self.sandbox.record(&["-o", way, "--", "./program", way]).start()
        };
        let jobs: Vec<_> = ways.iter().map(start).collect();
        jobs.iter().for_each(|job| job.wait_for_output("begins"));
        let events = |(way, _): &(&str, _)| {
            self.sandbox.replay(&["events", &format!("./{way}")]).run().text()
        };
        let mut before = Vec::new();
        wait_until("all have come to rest", || {
            std::thread::sleep(CALM);
            let now: Vec<_> = ways.iter().map(events).collect();
            let rests = |(events, (_, count)): (&String, &(_, usize))| {
                let waits = events
                    .lines()
                    .filter(|it| it.ends_with("<unfinished>") && !it.contains("sleep"));
                events.contains("write(1, ") && waits.count() == *count
            };
            now.iter().zip(ways).all(rests) && std::mem::replace(&mut before, now.clone()) == now
        });
        jobs.iter().for_each(|job| job.signal(signal));
        jobs.iter().for_each(|job| drop(job.wait()));
    }

    #[track_caller]
    fn assert_hangs(&self, signal: Signal, cases: &[Case]) {
        self.record_hangs(&cases.iter().map(|it| (it.0, it.1)).collect::<Vec<_>>(), signal);
        for (way, _, cause, expected) in cases {
            self.assert_explains(way, cause, expected);
        }
    }
}

fn in_c() -> Subject {
    Subject::build("debugging/hangs.c", "gcc -O2 -pthread")
}

#[test]
fn a_lock_leads_to_where_its_holder_took_it() {
    let (takes, waits) = ("takes the mutex `lock`", ("ADD_LOCKS", "waits for the mutex `lock`"));
    in_c().assert_hangs(
        Signal::SIGTERM,
        &[
            (
                "early_return",
                1,
                "unreleased_lock",
                &[("ADD_LOCKS", takes), ("ADD_RETURNS", "keeps the lock"), waits],
            ),
            (
                "relock",
                1,
                "deadlock",
                &[("RELOCKS", takes), ("ADD_LOCKS", "which it holds itself")],
            ),
            ("holder_ended", 1, "unreleased_lock", &[("LEAVER_LOCKS", takes), waits]),
            (
                "join_with_lock",
                2,
                "deadlock",
                &[("JOINER_LOCKS", takes), ("JOINS", "thread 2 to end"), waits],
            ),
            (
                "read_lock",
                1,
                "unreleased_lock",
                &[("READER_RETURNS", "keeps the lock"), ("WRITES", "`table_lock`")],
            ),
            ("semaphore", 1, "unreleased_lock", &[("KEEPS_SLOT", "keeps the lock")]),
        ],
    );
}

#[test]
fn a_wait_leads_to_the_wake_up_that_was_early_or_missing() {
    let early = [
        ("TESTS_UNLOCKED", "tests `is_done`, and decides to wait: 0"),
        ("FINISHES", "after that test: 1"),
        ("SIGNALS", "nobody waits yet"),
        ("WAITS_LATE", "`changed`"),
    ];
    in_c().assert_hangs(
        Signal::SIGTERM,
        &[
            ("early_wake_up", 1, "lost_wake_up", &early),
            ("no_wake_up", 2, "missing_wake_up", &[("FINISHES_SILENTLY", "no wake-up follows")]),
            ("short_barrier", 3, "missing_wake_up", &[("SETS_BARRIER", "for 3 threads")]),
            (
                "early_signal",
                1,
                "lost_wake_up",
                &[("TESTS_FLAG", "tests"), ("HANDLES", "changes `is_done`")],
            ),
            ("endless_search", 0, "endless_loop", &[("STAYS", "again and again")]),
        ],
    );
}

#[test]
fn waits_are_followed_into_other_processes_after_the_recorder_is_killed() {
    in_c().assert_hangs(
        Signal::SIGKILL,
        &[
            (
                "open_pipe",
                2,
                "open_pipe",
                &[("READS_PIPE", "an empty pipe"), ("FORKS", "never uses or closes")],
            ),
            (
                "full_pipe",
                2,
                "deadlock",
                &[("FILLS_PIPE", "a full pipe"), ("WAITS_FOR_CHILD", "to end")],
            ),
            (
                "fork_with_lock",
                2,
                "unreleased_lock",
                &[("HOLDS_AT_FORK", "takes"), ("FORKS_LOCKED", "forks")],
            ),
        ],
    );
}

#[test]
fn an_idle_event_loop_is_no_cause() {
    let subject = in_c();
    subject.record_hangs(&[("event_loop", 1)], Signal::SIGTERM);
    let explained = subject.explain("event_loop");
    assert!(explained["cause"].is_null(), "{explained:#}");
    assert!(text(&explained["summary"]).contains("an idle async executor"), "{explained:#}");
}

#[test]
fn rust_locks_channels_and_barriers_are_understood() {
    let crossed = [
        ("TAKES_LEFT", "takes the mutex `left`"),
        ("WANTS_RIGHT", "which thread 2 holds"),
        ("TAKES_RIGHT", "takes"),
        ("WANTS_LEFT", "which thread 1 holds"),
    ];
    Subject::build("debugging/hangs.rs", "rustc --edition=2021 -O").assert_hangs(
        Signal::SIGTERM,
        &[
            ("opposite_orders", 2, "deadlock", &crossed),
            (
                "upgrade",
                1,
                "deadlock",
                &[("READS", "takes the read-write lock"), ("WRITES", "holds itself")],
            ),
            ("no_wake_up", 2, "missing_wake_up", &[("FINISHES_SILENTLY", "no wake-up follows")]),
            ("kept_sender", 1, "missing_wake_up", &[("RECEIVES", "still has a sender")]),
            (
                "dead_worker",
                1,
                "missing_wake_up",
                &[("ARRIVES", "at a barrier"), ("PANICS", "InvalidDigit")],
            ),
        ],
    );
}
