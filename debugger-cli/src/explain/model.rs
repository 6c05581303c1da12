//! An explanation, as `--json` prints it and the text lays it out. Scripts depend on it, so fields
//! may be added, but none may be renamed, removed or given another meaning.

use crate::report::{Location, Project};
use crate::{describe, text};
use retake_debugger::analysis::explain::{self, Cause, Explanation};
use retake_debugger::source::Session;
use retake_trace_format::Process;
use retake_trace_format::index::{Ending, TIMEOUT_NOTICE};
use serde::Serialize;

const VALUES_WIDTH: usize = 200;

#[derive(Serialize)]
pub struct Explained {
    pub pid: u32,
    pub program: String,
    pub ending: String,
    pub cause: Option<&'static str>,
    pub summary: String,
    pub sections: Vec<Section>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Section {
    pub title: String,
    pub is_interleaving: bool,
    pub claims: Vec<Claim>,
}

#[derive(Serialize)]
pub struct Claim {
    pub text: String,
    pub values: Option<String>,
    pub location: Option<String>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub pid: u32,
    pub thread: usize,
    pub moment: String,
    #[serde(skip)]
    pub actor: String,
    #[serde(skip)]
    pub place: Option<Location>,
}

fn name_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Deadlock => "deadlock",
        Cause::UnreleasedLock => "unreleased_lock",
        Cause::LostWakeUp => "lost_wake_up",
        Cause::MissingWakeUp => "missing_wake_up",
        Cause::OpenPipe => "open_pipe",
        Cause::EndlessLoop => "endless_loop",
        Cause::DataRace => "data_race",
        Cause::AtomicityViolation => "atomicity_violation",
        Cause::UnwrittenValue => "unwritten_value",
        Cause::UseAfterFree => "use_after_free",
        Cause::UseAfterReturn => "use_after_return",
        Cause::FailedCall => "failed_call",
        Cause::DoubleFree => "double_free",
        Cause::InvalidFree => "invalid_free",
        Cause::Overrun => "overrun",
        Cause::StackOverflow => "stack_overflow",
        Cause::WrongValue => "wrong_value",
    }
}

impl Explained {
    pub fn new(session: &Session, process: &Process, explanation: &Explanation) -> Self {
        let trace = session.debugger.trace();
        let project = Project::of(trace);
        let claim = |claim: &explain::Claim| {
            let place = claim.line.as_ref().map(|line| project.locate(line, &session.sources));
            Claim {
                text: format!("{} {}", claim.actor, claim.text),
                values: claim.values.as_ref().map(|it| text::shortened(it, VALUES_WIDTH)),
                location: place.as_ref().map(|it| format!("{}:{}", it.file, it.line)),
                function: claim.function.as_deref().map(explain::short_name),
                source: place.as_ref().and_then(|it| it.source.clone()),
                pid: claim.pid,
                thread: claim.thread,
                moment: claim.moment.to_string(),
                actor: claim.actor.clone(),
                place,
            }
        };
        let section = |section: &explain::Section| Section {
            title: section.title.clone(),
            is_interleaving: section.is_interleaving,
            claims: section.claims.iter().map(claim).collect(),
        };
        let is_late = trace.notices().iter().any(|it| it.kind == TIMEOUT_NOTICE);
        Self {
            pid: process.pid,
            program: String::from_utf8_lossy(retake_debugger::last_program(trace, process)).into(),
            ending: match process.ending {
                Some(Ending::Signalled { signal: libc::SIGKILL, .. }) if is_late => {
                    "timed out".into()
                }
                Some(ending @ Ending::Signalled { .. }) => {
                    format!("was {}", describe::ending(ending))
                }
                Some(ending) => describe::ending(ending),
                None => "was still running when the recording was cut short".into(),
            },
            cause: explanation.cause.map(name_of),
            summary: explanation.summary.clone(),
            sections: explanation.sections.iter().map(section).collect(),
            notes: explanation.notes.clone(),
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.sections.iter().flat_map(|section| &section.claims)
    }

    /// A CI log has more readers than a trace, and values may be secrets.
    pub fn without_values(mut self) -> Self {
        let claims = self.sections.iter_mut().flat_map(|section| &mut section.claims);
        claims.for_each(|claim| claim.values = None);
        self
    }
}
