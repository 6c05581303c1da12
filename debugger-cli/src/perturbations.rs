//! What `--chaos` did to a run, in words and in JSON.

use crate::text;
use retake_trace_format::chaos::{Action, Perturbation, Perturbations, Trigger};
use serde::Serialize;
use std::fmt;

const MAX_LISTED: usize = 12;
const NAME_WIDTH: usize = 100;

#[derive(Serialize)]
pub struct What {
    kind: &'static str,
    module: Option<String>,
    function: Option<String>,
    file: Option<String>,
    pub line: Option<u32>,
    #[serde(skip)]
    offset: u64,
}

impl What {
    pub fn of(perturbation: &Perturbation) -> Self {
        let Perturbation { aim, place, .. } = perturbation;
        let place = place.as_ref().filter(|_| matches!(aim.trigger, Trigger::Code | Trigger::Tick));
        let line = place.and_then(|place| place.line.as_ref());
        Self {
            kind: match (aim.trigger, aim.action) {
                (Trigger::ThreadStart, _) => "late_thread",
                (Trigger::WakeUp, _) => "late_wakeup",
                (Trigger::ProcessStart, _) => "late_process",
                (_, Action::Pause) => "pause",
                (_, Action::Demote | Action::Reshuffle) => "priority_change",
                (_, Action::Signal) => "signal",
            },
            module: place.map(|place| String::from_utf8_lossy(&place.path).into()),
            function: place.and_then(|place| place.function.clone()),
            file: line.map(|line| line.file.clone()),
            line: line.map(|line| line.number),
            offset: place.map_or(0, |place| place.offset),
        }
    }
}

/// Such as `pause in sell_seat at seats.c:27`.
impl fmt::Display for What {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = |name: &str| text::shortened(&text::escaped(name), NAME_WIDTH);
        write!(f, "{}", self.kind.replace('_', " ").replace("wakeup", "wake-up"))?;
        self.function.iter().try_for_each(|function| write!(f, " in {}", shown(function)))?;
        match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => write!(f, " at {}:{line}", shown(file)),
            (_, _, Some(module)) => write!(f, " at {}+{:#x}", shown(module), self.offset),
            _ => Ok(()),
        }
    }
}

fn moment(perturbation: &Perturbation) -> String {
    format!("{}:{}:{:x}", perturbation.task, perturbation.at.tick, perturbation.at.pc)
}

/// A heading, and a line for each. Threads of equal priority take turns.
pub fn lines(stored: &Perturbations) -> Vec<String> {
    let order = if stored.rules.ranked_from == u64::MAX { "in turns" } else { "by priority" };
    let delay = stored.delay as f64 / 1e6;
    let mut lines = vec![format!("threads ran {order}, and were held back for {delay:.1} ms")];
    lines.extend(stored.applied.iter().take(MAX_LISTED).map(|it| {
        let (what, moment) = (What::of(it), moment(it));
        format!("{what}: made {}, reached {}, first at {moment}", it.made, it.reached)
    }));
    if stored.applied.len() > MAX_LISTED {
        let more = stored.applied.len() - MAX_LISTED;
        lines.push(format!("and {more} more; `replay info --json` lists them all"));
    }
    lines
}

#[derive(Serialize)]
pub struct Json {
    by_priority: bool,
    delay_seconds: f64,
    perturbations: Vec<Applied>,
}

#[derive(Serialize)]
struct Applied {
    #[serde(flatten)]
    what: What,
    reached: u64,
    made: u64,
    moment: String,
}

impl From<Perturbations> for Json {
    fn from(stored: Perturbations) -> Self {
        let applied = |it: &Perturbation| Applied {
            what: What::of(it),
            reached: it.reached,
            made: it.made,
            moment: moment(it),
        };
        Self {
            by_priority: stored.rules.ranked_from != u64::MAX,
            delay_seconds: stored.delay as f64 / 1e9,
            perturbations: stored.applied.iter().map(applied).collect(),
        }
    }
}
