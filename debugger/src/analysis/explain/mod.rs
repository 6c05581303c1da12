//! Says in a few claims what went wrong in a run, and which lines are at fault.

mod changes;
mod descriptors;
mod failure;
mod hang;
mod model;
mod sites;
mod trail;
mod variables;

use crate::source::{FailureKind, Session};
use crate::{Error, culprit, suspects};
use retake_trace_format::index::Ending;
use retake_trace_format::{Process, SpaceId};

pub use model::{Cause, Claim, Explanation, MAX_CLAIMS, MAX_NOTES, MAX_SECTIONS, Section};
pub use sites::short_name;

/// How far back to look for a frame's tail calls. There are many frames, and the calls that matter
/// are recent.
const SEARCH_LIMIT: u64 = 2_000_000;

/// Is told what is being done, and how much of that of how much. A total of 0 is unknown.
pub type Progress<'p> = &'p mut dyn FnMut(&'static str, u64, u64);

/// A session on an excursion, which all the parts of an explanation may move.
struct Inquiry<'s, 'a> {
    session: &'s mut Session<'a>,
    progress: Progress<'s>,
    /// The process whose threads go by their numbers alone.
    home: u32,
}

impl<'a> Session<'a> {
    /// How `process` came to fail or to hang. Nothing moves.
    pub fn explain(
        &mut self,
        process: &'a Process,
        progress: Progress,
    ) -> Result<Explanation, Error> {
        let (trace, limit) = (self.debugger.trace(), self.search_limit);
        if process.let_go || !crate::has_begun(trace, process) {
            let summary =
                "No cause was found, as the recording does not have the end of this process.";
            return Ok(Explanation::new(process.pid, None, summary));
        }
        let explanation =
            Inquiry { session: self, progress, home: process.pid }.explain_process(process);
        self.search_limit = limit;
        let mut explanation = explanation?;
        if let Some(start) = crate::late_start(trace, process)? {
            let note = format!(
                "The history starts at {start}. A cause that lies before that is not seen."
            );
            explanation.notes.insert(0, note);
        }
        Ok(explanation.trimmed())
    }
}

/// The signal comes of a process's own write, though it is no crash.
fn has_broken_pipe(process: &Process) -> bool {
    matches!(process.ending, Some(Ending::Signalled { signal: libc::SIGPIPE, .. }))
}

impl<'a> Inquiry<'_, 'a> {
    fn stage(&mut self, stage: &'static str) {
        (self.progress)(stage, 0, 0);
    }

    /// It starts anywhere in `space`.
    fn visit<T>(
        &mut self,
        process: &'a Process,
        space: SpaceId,
        explore: impl FnOnce(&mut Inquiry<'_, 'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (progress, home) = (&mut *self.progress, self.home);
        self.session
            .visit(process, space, |session| explore(&mut Inquiry { session, progress, home }))
    }

    fn explain_process(&mut self, process: &'a Process) -> Result<Explanation, Error> {
        let killed = suspects::killed(self.session.debugger.trace(), process)?;
        if has_broken_pipe(process) || !killed.first().is_some_and(|it| std::ptr::eq(*it, process))
        {
            return self.explain_end(process);
        }
        self.session.search_limit = self.session.search_limit.min(SEARCH_LIMIT);
        self.explain_hang(&killed)
    }

    /// Of a process that ended by its own doing.
    fn explain_end(&mut self, process: &'a Process) -> Result<Explanation, Error> {
        self.stage("replaying to the failure");
        let mut failures = suspects::failures(self.session, process)?;
        failures.retain(|it| it.pid == process.pid);
        if failures.is_empty() && has_broken_pipe(process) {
            failures.extend(
                self.session
                    .failures_of(process)?
                    .into_iter()
                    .filter(|it| it.kind == FailureKind::Signal(libc::SIGPIPE)),
            );
        }
        if failures.is_empty() && !culprit::has_failed(process) {
            let summary = "There is nothing to explain: no crash, failed assertion, panic or hang.";
            return Ok(Explanation::new(process.pid, None, summary));
        }
        self.session.search_limit = self.session.search_limit.min(SEARCH_LIMIT);
        let space = crate::last_space(self.session.debugger.trace(), process);
        self.visit(process, space, |inquiry| inquiry.explain_failure(&failures))
    }
}
