//! What is known of one trace, as `--json` prints it and the other forms lay it out. Scripts depend
//! on it, so fields may be added, but none may be renamed, removed or given another meaning.
//!
//! Strings are as the program had them. Each form makes them safe in its own way.

use crate::describe;
use crate::explain::model::Explained;
use crate::info::json::{Ending, Notice, Summary};
use crate::status::Status;
use retake_debugger::waits::Occupation;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub path: String,
    /// Why the report is incomplete.
    pub error: Option<String>,
    #[serde(flatten)]
    pub summary: Option<Summary>,
    pub headline: String,
    pub location: Option<Location>,
    pub open: Option<String>,
    pub explanation: Option<Explained>,
    pub failures: Vec<Finding>,
    pub more_failures: usize,
    pub killed: Vec<Killed>,
    pub more_killed: usize,
    pub output: Vec<String>,
    pub notices: Vec<Notice>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub status: Option<Status>,
    #[serde(skip)]
    pub has_passed: bool,
    /// The test's name, or else the program's.
    #[serde(skip)]
    pub title: String,
    /// The summary and the notices in words, each with a name.
    #[serde(skip)]
    pub facts: Vec<(&'static str, String)>,
    /// The option that finds the sources in another checkout.
    #[serde(skip)]
    pub source_map: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    /// Relative to the checkout if it is in there.
    pub file: String,
    pub line: u32,
    pub in_checkout: bool,
    pub source: Option<String>,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub description: String,
    pub message: String,
    pub pid: u32,
    pub location: Option<Location>,
    pub open: String,
    /// The one that failed is first. There are none for a failure that only the output shows.
    pub threads: Vec<Thread>,
    pub more_threads: usize,
}

#[derive(Serialize)]
pub struct Killed {
    pub pid: u32,
    pub command: Vec<String>,
    pub ending: Option<Ending>,
    pub description: String,
    pub threads: Vec<Thread>,
    pub more_threads: usize,
}

#[derive(Serialize)]
pub struct Thread {
    pub number: usize,
    pub tid: u32,
    pub name: String,
    #[serde(flatten)]
    pub activity: Option<Activity>,
    pub frames: Vec<Frame>,
    pub has_more_frames: bool,
}

/// What a thread was doing when its process was killed.
#[derive(Clone, Serialize)]
pub struct Activity {
    pub state: State,
    pub seconds: f64,
    /// The name of the system call in which it waited.
    pub call: Option<String>,
    pub polling: Option<Polling>,
    #[serde(skip)]
    pub call_with_arguments: String,
}

impl From<Occupation> for Activity {
    fn from(occupation: Occupation) -> Self {
        let call = occupation.call.map(|(call, _)| call);
        let polling = Polling { calls: occupation.idle_calls, seconds: occupation.idle_seconds };
        Self {
            state: if call.is_some() { State::Waiting } else { State::Running },
            seconds: occupation.seconds,
            call: call.map(retake_debugger::waits::name_of_call),
            polling: occupation.is_polling().then_some(polling),
            call_with_arguments: call.map_or(String::new(), |call| {
                describe::bare_call(call, None).trim_end_matches(" = ?").into()
            }),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Running,
}

/// A stretch in which it only slept, yielded, waited or read the clock, again and again.
#[derive(Clone, Copy, Serialize)]
pub struct Polling {
    pub calls: u64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub location: Option<Location>,
    pub module: Option<String>,
    pub own: bool,
}

impl Thread {
    pub fn own_frame(&self) -> Option<&Frame> {
        self.frames.iter().find(|frame| frame.own)
    }

    pub fn own_location(&self) -> Option<Location> {
        self.own_frame()?.location.clone()
    }
}
