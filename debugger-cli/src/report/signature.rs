//! How and where a run failed, in terms that are the same for each run with that bug.

use super::model::{Frame, Report, Thread};
use super::{gather, plain};
use crate::opening::{At, Opening};
use retake_debugger::Start;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;

const MAX_PLACES: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Signature {
    /// That of `replay report`, or `hang`.
    kind: Option<String>,
    /// Where it failed. For a hang, each place at which a thread waited.
    locations: Vec<String>,
    /// This has the numbers and addresses of one run.
    description: String,
}

impl Signature {
    /// It replays the trace.
    pub fn of(trace: &Path) -> Self {
        let (at, source_map) = (At::Start(Start::Beginning), Vec::new());
        let opening =
            Opening { trace: None, process: None, at, checkpoint_memory: None, source_map };
        Self::from(gather::report(trace, &opening, None))
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.kind, &self.locations) == (&other.kind, &other.locations)
    }

    pub fn lines(&self) -> Vec<String> {
        let places = self.locations.iter().filter(|it| !self.description.contains(*it));
        let description = Some(self.description.clone()).filter(|it| !it.is_empty());
        description.into_iter().chain(places.map(|it| format!("in {it}"))).collect()
    }
}

/// Without source, the program's own functions are still more telling than the C library's.
fn telling_frame(thread: &Thread) -> Option<&Frame> {
    let is_library = |path: &String| retake_recorder::chaos::is_library(path.as_bytes());
    let outside = || thread.frames.iter().find(|it| !it.module.as_ref().is_some_and(is_library));
    thread.own_frame().or_else(outside).or(thread.frames.first())
}

/// A thread that spins or polls is killed on any line of its loop.
fn standing(thread: &Thread) -> Option<String> {
    let frame = telling_frame(thread)?;
    let is_still =
        thread.activity.as_ref().is_some_and(|it| it.call.is_some() && it.polling.is_none());
    if is_still { Some(plain::code(frame)) } else { frame.function.clone() }
}

impl From<Report> for Signature {
    fn from(report: Report) -> Self {
        let first = report.failures.first().filter(|it| it.description == report.headline);
        let (kind, locations) = match first {
            Some(finding) => {
                let frame = finding.threads.first().and_then(telling_frame).map(plain::code);
                let place = finding.location.as_ref().map(plain::place).or(frame);
                (Some(finding.kind), Vec::from_iter(place))
            }
            None => {
                let threads = report.killed.iter().flat_map(|killed| &killed.threads);
                let places: BTreeSet<_> = threads.filter_map(standing).collect();
                (
                    (!report.killed.is_empty()).then_some("hang"),
                    places.into_iter().take(MAX_PLACES).collect(),
                )
            }
        };
        Self { kind: kind.map(Into::into), locations, description: report.headline }
    }
}
