//! The state of an address space between two steps, from which a replay can start.
//!
//! The manual calls a keyframe a snapshot. In this crate that word means a stored copy of a file.

use crate::record::{Call, Mapping};
use crate::{KeyframeId, Position, Range, Registers, Stamp, TaskId};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// All but the contents of memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyframe {
    pub id: KeyframeId,
    /// Above the stamp of every record of the space that comes before it.
    pub stamp: Stamp,
    /// The sum of the clocks of the space's tasks, dead or alive.
    pub ticks: u64,
    /// How many bytes the space has written to the standard streams.
    pub printed: u64,
    /// The highest that has been created. One up to this that is not among the threads has ended.
    pub newest_task: TaskId,
    pub state: State,
    /// What the kernel told the program at its exec.
    pub auxiliary_vector: Vec<(u64, u64)>,
    /// The files that the space has mapped as code so far, even if they are gone again.
    pub code: Vec<(Range, Mapping)>,
    /// The recorder took it, at the event that names it. One that a replay has added can have the
    /// same id and lie earlier, on the way to that event.
    pub is_recorded: bool,
    /// Checks: the sum of [`crate::digest::page`] over each of these ranges.
    pub digests: Vec<(Range, u64)>,
}

/// What a runtime knows of its address space.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The task that takes the next step.
    pub current: TaskId,
    /// [`crate::record::Effect::NativeEstimates`] has been passed.
    pub has_native_estimates: bool,
    /// Sorted by task.
    pub threads: Vec<Thread>,
    /// Sorted by address.
    pub regions: Vec<(Range, Mapping)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub task: TaskId,
    pub registers: Registers,
    pub tick: u64,
    /// The canonical `xsave` image. Zeros may be left off its end.
    pub vectors: Vec<u8>,
    /// The components of that which a replay must agree with.
    pub checked_components: u64,
    /// It stands between two iterations of a `rep` instruction.
    pub is_repeating: bool,
    /// Output that has yet to reach its stream.
    pub staged: Vec<u8>,
    /// `None` if it has the name of the program.
    pub name: Option<Vec<u8>>,
    pub past: Past,
    pub cursor: Cursor,
}

/// What follows from a task's log so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    /// The number of its last release.
    pub released: u64,
    /// Where its latest event or wait was, and how many it has had there. `None` before its start.
    pub steps: Option<(Position, u32)>,
    /// The system call that it has entered there and not left.
    pub wait: Option<(Stamp, Call)>,
    /// The `siginfo_t` of its latest signal.
    pub signal: Option<Vec<u8>>,
    /// The task that its current system call has made.
    pub offspring: Option<TaskId>,
}

/// Where a task's log goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub chunk: u32,
    /// Within the decompressed chunk.
    pub offset: u32,
}

impl Keyframe {
    pub fn thread(&self, task: TaskId) -> Option<&Thread> {
        let threads = &self.state.threads;
        threads.binary_search_by_key(&task, |it| it.task).ok().map(|place| &threads[place])
    }

    /// The files that are mapped there, and all code that was before.
    pub fn file_mappings(&self) -> impl DoubleEndedIterator<Item = (Range, Mapping)> {
        self.code.iter().chain(&self.state.regions).copied().filter(|it| it.1.file.is_some())
    }

    pub fn has_ended(&self, task: TaskId) -> bool {
        task <= self.newest_task && self.thread(task).is_none()
    }

    /// Whether its parts agree, and are in order.
    pub fn is_consistent(&self) -> bool {
        let State { current, threads, regions, .. } = &self.state;
        self.id != KeyframeId::ORIGIN
            && threads.is_sorted_by(|a, b| a.task < b.task)
            && threads.last().is_some_and(|last| last.task <= self.newest_task)
            && regions.is_sorted_by(|(a, _), (b, _)| a.end() <= b.start)
            && self.thread(*current).is_some()
    }
}

impl Thread {
    pub fn position(&self) -> Position {
        Position { tick: self.tick, pc: self.registers.pc }
    }

    /// How many events and waits it has had where it stands.
    pub fn steps_here(&self) -> u32 {
        self.past.steps.filter(|(at, _)| *at == self.position()).map_or(0, |(_, count)| count)
    }
}
