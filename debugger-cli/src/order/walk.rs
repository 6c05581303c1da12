//! The releases and acquires of a trace in replay order, each with the file that its code is from.

use super::file_map::FileMap;
use crate::merge::{self, Visitor};
use crate::status::Failure;
use retake_trace_format::index::Origin;
use retake_trace_format::record::{Event, EventKind, FileSlice, Record};
use retake_trace_format::{Position, SpaceId, Stamp, TaskId, Trace, TraceError};
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub task: TaskId,
    pub at: Position,
    /// Where the instruction lies in a snapshot, as things were mapped at the time.
    pub code: Option<FileSlice>,
}

/// A task, and the number of one of its releases.
pub type ReleaseId = (TaskId, u64);

pub enum Step {
    Release {
        number: u64,
        place: Place,
    },
    /// `stamp` is the highest so far in the address space.
    Acquire {
        release: ReleaseId,
        place: Place,
        stamp: Stamp,
    },
}

/// Why a walk ends early.
pub enum Halt {
    Enough,
    Failed(Failure),
}

impl From<TraceError> for Halt {
    fn from(error: TraceError) -> Self {
        Self::Failed(error.into())
    }
}

/// Visits the steps of `spaces`, and of those that they were forked from, up to stamp `last`.
pub fn walk(
    trace: &Trace,
    spaces: impl Iterator<Item = SpaceId>,
    last: Stamp,
    visit: &mut dyn FnMut(Step) -> Result<(), Halt>,
) -> Result<(), Failure> {
    let spaces = with_ancestors(trace, spaces);
    let mut walker = Walker { trace, spaces: &spaces, last, open: HashMap::new(), visit };
    match merge::merge(trace, spaces.iter().copied(), &mut walker) {
        Ok(()) | Err(Halt::Enough) => Ok(()),
        Err(Halt::Failed(failure)) => Err(failure),
    }
}

/// A forked space inherits mappings that only its parent's logs describe.
fn with_ancestors(trace: &Trace, spaces: impl Iterator<Item = SpaceId>) -> BTreeSet<SpaceId> {
    let mut all = BTreeSet::new();
    for mut id in spaces {
        while all.insert(id)
            && let Some(Origin::Fork { parent, .. }) = trace.space(id).map(|space| &space.origin)
        {
            id = *parent;
        }
    }
    all
}

#[derive(Clone, Default)]
struct OpenSpace {
    files: FileMap,
    stamp: Stamp,
}

struct Walker<'a> {
    trace: &'a Trace,
    spaces: &'a BTreeSet<SpaceId>,
    last: Stamp,
    open: HashMap<SpaceId, OpenSpace>,
    visit: &'a mut dyn FnMut(Step) -> Result<(), Halt>,
}

impl Visitor for Walker<'_> {
    type Error = Halt;

    fn record(&mut self, task: TaskId, record: &Record<'_>) -> Result<(), Halt> {
        let Some(id) = self.trace.task(task).map(|task| task.space) else { return Ok(()) };
        let space = self.open.entry(id).or_default();
        space.stamp = space.stamp.max(merge::stamp(record).unwrap_or_default());
        if space.stamp > self.last {
            return Err(Halt::Enough);
        }
        let place = |at: Position| Place { task, at, code: space.files.find(at.pc) };
        match *record {
            Record::Release { number, at, .. } => {
                (self.visit)(Step::Release { number, place: place(at) })?;
            }
            Record::Acquire { source, release, at } => {
                let (release, stamp) = ((source, release), space.stamp);
                (self.visit)(Step::Acquire { release, place: place(at), stamp })?;
            }
            Record::Effect(ref effect) => space.files.apply(effect),
            Record::Event(Event { kind: EventKind::Spawn { space: child, .. }, .. })
                if child != id && self.spaces.contains(&child) =>
            {
                let copy = space.clone();
                self.open.insert(child, copy);
            }
            _ => {}
        }
        Ok(())
    }

    fn end_of_space(&mut self, space: SpaceId) -> Result<(), Halt> {
        self.open.remove(&space);
        Ok(())
    }
}
