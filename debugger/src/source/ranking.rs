//! Judges whether a failure led to the status with which the recorded command ended.

use super::failures::{Failure, FailureKind};
use super::output::Transcript;
use crate::culprit;
use crate::timeline::Place;
use retake_trace_format::index::Ending;
use retake_trace_format::{Process, Trace};

/// With which a Rust program ends after a panic, and its test harness after a failed test.
pub const PANIC_STATUS: i32 = 101;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// It explains how the process ended whose end the command's follows from.
    Led,
    Possible,
    /// The program went on from it, or a process that succeeded stands between it and the command.
    Harmless,
}

/// Sorts the failures of `process`, which are in the order of time.
pub fn rank(trace: &Trace, process: &Process, failures: &mut [Failure]) {
    let mut lineage = std::iter::successors(Some(process), |it| trace.processes().get(it.parent?));
    let can_matter = lineage.all(culprit::has_failed);
    let is_culprit = culprit::find(trace).is_some_and(|it| std::ptr::eq(it, process));
    for index in 0..failures.len() {
        let (failure, later) = (&failures[index], &failures[index + 1..]);
        // A second panic while the first unwinds aborts, so otherwise the first was caught.
        let panics_again = |it: &Failure| {
            (it.kind, it.task) == (FailureKind::Panic, failure.task) && !it.is_hearsay
        };
        let is_caught = failure.kind == FailureKind::Panic
            && !has_aborted(process)
            && later.iter().any(panics_again);
        failures[index].relevance = if !can_matter || failure.is_handled || is_caught {
            Relevance::Harmless
        } else if is_culprit && explains_end(process, failure, later) {
            Relevance::Led
        } else {
            Relevance::Possible
        };
    }
    failures.sort_by_key(|failure| failure.relevance);
}

fn has_aborted(process: &Process) -> bool {
    matches!(process.ending, Some(Ending::Signalled { signal: libc::SIGABRT | libc::SIGILL, .. }))
}

fn explains_end(process: &Process, failure: &Failure, later: &[Failure]) -> bool {
    let is_aborting = |it: &Failure| {
        matches!(it.kind, FailureKind::Assertion | FailureKind::Exception | FailureKind::Terminate)
    };
    let leads_to_abort = has_aborted(process)
        && later.last().is_some_and(|end| end.task == failure.task)
        && (is_aborting(failure) || !later.iter().any(is_aborting));
    let status =
        if let Some(Ending::Exited { status }) = process.ending { Some(status) } else { None };
    match failure.kind {
        FailureKind::Signal(_) | FailureKind::Timeout => true,
        // A handler of the signal can turn it into a status.
        FailureKind::Assertion | FailureKind::Exception | FailureKind::Terminate => {
            leads_to_abort || status.is_some()
        }
        FailureKind::Panic => leads_to_abort || status == Some(PANIC_STATUS),
        FailureKind::Expectation | FailureKind::ReturnedError => status.is_some(),
        // Undefined behaviour is reported in passing, unless it is the last thing to happen.
        FailureKind::Sanitizer => {
            let is_fatal = failure.message.contains("Sanitizer")
                || later.iter().all(|it| matches!(it.kind, FailureKind::Signal(_)));
            is_fatal && (leads_to_abort || status.is_some())
        }
    }
}

/// Whether the output shows that a test passed in spite of its panic at `location`. Rust's harness
/// repeats the panics of the tests that fail, and no others.
pub fn is_expected_panic(transcript: &Transcript, place: Place, location: &str) -> bool {
    let has = |words: &str| transcript.occurrences(words.as_bytes()).next().is_some();
    if !has("\ntest result: ") {
        return false;
    }
    let report = format!(" panicked at {location}:\n");
    let mut reports = transcript.lines_with(report.as_bytes()).filter(|(at, _)| *at >= place);
    reports.all(|(_, before)| {
        let name =
            String::from_utf8_lossy(before.split(|byte| *byte == b'\'').nth(1).unwrap_or_default());
        // The list of failures is the one part that other output cannot break up.
        let is_test = has(&format!("test {name} "));
        is_test && !has(&format!("\n    {name}\n"))
    })
}

/// The error that a test returned, as Rust's harness repeats it at the end of the test's output.
/// `function` is the closure through which the harness calls the test.
pub fn error_of_test<'t>(transcript: &'t Transcript, function: &str) -> Option<&'t [u8]> {
    let (_crate, path) = function.split_once("::")?;
    let (name, _closure) = path.split_once("::{")?;
    let (_, rest) =
        transcript.occurrences(format!("---- {name} stdout ----\n").as_bytes()).next()?;
    let lines = rest.split(|byte| *byte == b'\n');
    let own = lines.take_while(|line| !line.ends_with(b" stdout ----") && *line != b"failures:");
    own.filter_map(|line| line.strip_prefix(b"Error: ")).last()
}
