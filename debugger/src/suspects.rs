//! Chooses the failures and the killed processes that a report or an explanation is about.

use crate::source::{Failure, FailureKind, Relevance, Session};
use crate::waits::Waits;
use crate::{Error, culprit, has_begun};
use retake_trace_format::index::Ending;
use retake_trace_format::{Process, Trace};

/// Of those that are searched for failures, and of those that were killed. Each takes a replay.
pub const MAX_PROCESSES: usize = 32;
/// A process that was killed within this many nanoseconds of the command went with it.
const SAME_BLOW: u64 = 1_000_000_000;

/// Unlike [`Session::failures`], this replays no process that cannot matter, such as a compiler.
pub fn failures<'a>(
    session: &mut Session<'a>,
    culprit: &'a Process,
) -> Result<Vec<Failure>, Error> {
    let (trace, has_passed) = (session.debugger.trace(), !culprit::has_failed(culprit));
    let mut can_matter = Vec::new();
    for process in trace.processes() {
        let parent_can = process.parent.is_none_or(|parent| can_matter[parent]);
        can_matter.push(parent_can && culprit::has_failed(process));
    }
    let others = trace.processes().iter().zip(can_matter);
    let others = others.filter(|(it, can)| *can && !std::ptr::eq(*it, culprit)).map(|it| it.0);
    let mut all = Vec::new();
    let others = others.filter(|it| has_begun(trace, it));
    for process in [culprit].into_iter().chain(others).take(MAX_PROCESSES) {
        let mut failures = session.failures_of(process)?;
        failures.retain(|failure| match failure.kind {
            // A process that was killed has a part of the report to itself.
            FailureKind::Signal(_) | FailureKind::Timeout => culprit::has_crashed(trace, process),
            // Such a report is why `--keep-if-output` keeps a run that passed.
            FailureKind::Sanitizer if has_passed => true,
            _ => failure.relevance != Relevance::Harmless,
        });
        // The abort that follows an assertion is the same failure again.
        if failures.iter().filter(|it| it.relevance == Relevance::Led).count() > 1 {
            failures.retain(|it| it.kind != FailureKind::Signal(libc::SIGABRT));
        }
        all.extend(failures);
    }
    all.sort_by_key(|failure| failure.relevance);
    Ok(all)
}

/// The culprit, if something else ended it; all that went with it or with the command; and the
/// tests that a runner gave up on.
pub fn killed<'a>(trace: &'a Trace, culprit: &'a Process) -> Result<Vec<&'a Process>, Error> {
    let was_killed = |process: &Process| match process.ending {
        Some(Ending::Signalled { .. }) => Ok(!culprit::has_crashed(trace, process)),
        Some(Ending::Exited { status: 1.. }) => {
            Waits::of(trace, process).map(|it| it.moment().is_some())
        }
        Some(_) => Ok(false),
        None => Ok(true),
    };
    let mut blows = Vec::new();
    for process in [culprit].into_iter().chain(trace.processes().first()) {
        if was_killed(process)? {
            blows.push(process.last_seen.unwrap_or(0));
        }
    }
    let mut killed = Vec::new();
    for process in trace.processes() {
        let seen = process.last_seen.unwrap_or(0);
        let was_there = blows.iter().any(|blow| seen.saturating_add(SAME_BLOW) >= *blow);
        let parent = process.parent.map(|parent| &trace.processes()[parent]);
        let is_test =
            parent.is_some_and(|it| culprit::has_failed(it) && culprit::is_runner(trace, it));
        if (was_there || (is_test && !process.let_go)) && (process.let_go || was_killed(process)?) {
            killed.push(process);
        }
    }
    killed.retain(|process| has_begun(trace, process));
    killed.sort_by_key(|process| !std::ptr::eq(*process, culprit));
    Ok(killed)
}
