//! What a debugger's supervisor asks of a runtime that stands still, and the answers.
//!
//! A replay is a series of **steps**: an instruction, one iteration of a `rep` instruction, or an
//! event. A runtime stands only just before a step.

use super::condition::Op;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::fmt;
use retake_trace_format::keyframe::{Keyframe, Thread};
use retake_trace_format::record::Call;
use retake_trace_format::{FileId, Position, Protection, Range, Registers, TaskId};
use serde::{Deserialize, Serialize};

/// A record costs about as much to replay as this many ticks.
pub const WORK_OF_RECORD: u64 = 32;

/// Names the state just before one step. It depends on nothing but the trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub task: TaskId,
    pub position: Position,
    /// How many events the task has had at this position, such as entering a call that blocks.
    pub events: u32,
}

impl Moment {
    /// The thread's next.
    pub fn of(thread: &Thread) -> Self {
        Self { task: thread.task, position: thread.position(), events: thread.steps_here() }
    }

    /// Whether a replay from `keyframe` can reach it, if it exists.
    pub fn follows(self, keyframe: &Keyframe) -> bool {
        match keyframe.thread(self.task).filter(|it| it.past.steps.is_some()).map(Self::of) {
            Some(next) => (next.position, next.events) <= (self.position, self.events),
            None => !keyframe.has_ended(self.task),
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{:x}", self.task, self.position.tick, self.position.pc)?;
        if self.events > 0 { write!(f, "+{}", self.events) } else { Ok(()) }
    }
}

impl core::str::FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (rest, events) = text.trim().split_once('+').unwrap_or((text.trim(), "0"));
            let (task, rest) = rest.split_once(':')?;
            let (tick, pc) = rest.split_once(':')?;
            let pc = u64::from_str_radix(pc.strip_prefix("0x").unwrap_or(pc), 16).ok()?;
            let position = Position { tick: tick.parse().ok()?, pc };
            Some(Self { task: TaskId(task.parse().ok()?), position, events: events.parse().ok()? })
        };
        parse().ok_or("a moment looks like 2:1803:401136, as `when` prints it")
    }
}

/// A moment that has been visited, and so can be compared with others of its space.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub moment: Moment,
    /// How many records with a position have been passed.
    pub records: u64,
    /// Rises roughly as the time to replay up to here does.
    pub work: u64,
}

impl Place {
    pub fn of(keyframe: &Keyframe) -> Self {
        let records = keyframe.id.0;
        Self {
            moment: keyframe.thread(keyframe.state.current).map(Moment::of).unwrap_or_default(),
            records,
            work: keyframe.ticks.wrapping_add(WORK_OF_RECORD.wrapping_mul(records)),
        }
    }
}

impl Ord for Place {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.records, self.moment.position).cmp(&(other.records, other.moment.position))
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Place {}

/// What a replay may stop for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traps {
    pub breakpoints: Vec<Breakpoint>,
    pub watchpoints: Vec<Watchpoint>,
    /// The only task whose accesses hit them.
    pub watcher: Option<TaskId>,
    /// Signal `n` is bit `n - 1`.
    pub signals: u64,
}

impl Traps {
    pub fn has_signal(&self, signal: i32) -> bool {
        self.signals.unbounded_shr((signal as u32).wrapping_sub(1)) & 1 != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakpoint {
    pub id: u32,
    /// It is on every instruction that starts in here.
    pub range: Range,
    pub task: Option<TaskId>,
    /// Empty, if there is none. One that cannot be evaluated counts as true.
    pub condition: Vec<Op>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watchpoint {
    pub id: u32,
    pub range: Range,
    pub kind: WatchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WatchKind {
    /// A write that changes a byte.
    Change,
    Write,
    Read,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    pub trap: Trap,
    /// Just before the step that made it.
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trap {
    Breakpoint(u32),
    /// `address` is the first watched byte that was touched.
    Watchpoint {
        id: u32,
        address: u64,
    },
    Signal(i32),
}

/// One slice of a motion forwards.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// Traps at this moment itself are not looked at.
    pub until: Option<Moment>,
    pub step: Option<Step>,
    /// Arrives after one step, whichever task takes it.
    pub is_one_step: bool,
    /// Runs past hits, and keeps the last.
    pub collects: bool,
    /// Collecting gives up, for [`Reason::Hit`], after this many hits in one slice.
    pub hit_limit: Option<u32>,
    /// Arrives as soon as [`Place::work`] has reached this.
    pub until_work: Option<u64>,
    /// The same for [`Place::records`].
    pub until_records: Option<u64>,
    /// Looks at the traps of the moment at which it starts, even if that has been done.
    pub includes_start: bool,
    pub ignores_signals: bool,
    /// Notes each position of this task, from this tick on.
    pub trail: Option<(TaskId, u64)>,
    /// Pauses once [`Place::work`] has reached this.
    pub work_limit: Option<u64>,
    /// Pauses after about this many of the processor's cycles.
    pub cycles: Option<u64>,
}

/// Ends when `task` is about to run an instruction past `from` and outside `within`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    pub task: TaskId,
    pub from: Position,
    pub within: Range,
    /// Ends as soon as the task has moved, even if it is another's turn then.
    pub is_eager: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stopped {
    pub place: Place,
    pub reason: Reason,
    pub hits: Vec<Hit>,
    /// The next step delivers this signal.
    pub signal: Option<i32>,
    /// The next step ends the task's process.
    pub is_dying: bool,
    /// The log has no further step.
    pub is_last: bool,
    pub trail: Vec<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    Paused,
    /// At [`Run::until`], or at the end of [`Run::step`].
    Arrived,
    Hit,
    /// The task of [`Run::until`] or [`Run::step`] has ended, or has passed without getting there.
    Missed,
    /// Only for [`Stopped::is_dying`].
    Dying,
    /// The log has no further step.
    End,
}

/// Each is followed by the type of its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// [`Stopped`].
    Run(Run),
    /// `()`.
    SetTraps(Traps),
    /// A descriptor follows, for the copy's socket. Its process id, or a negative error number.
    Fork,
    /// `bool`: whether running on can reach this moment, if it exists.
    Precedes(Moment),
    /// A `Vec` of [`Moment`]s: the next of each live task.
    Tasks,
    /// `Option` of [`TaskState`].
    State(TaskId),
    /// `Vec<u8>`, up to the first byte that cannot be read.
    Read(Range),
    /// A `Vec` of [`MappedRange`]s.
    Regions,
    /// The [`State`](retake_trace_format::keyframe::State) for a keyframe.
    Describe,
    /// `()`. From now on, runs send a [stream](super::stream). These are the taps.
    Observe(Vec<u64>),
    /// This and those below spoil the replay. `bool`: whether it worked.
    Write { address: u64, bytes: Vec<u8> },
    /// `bool`.
    SetState(TaskId, TaskState),
    /// `Option<u64>`: the address of this many fresh bytes.
    Allocate(u64),
    /// [`Strayed`]. Runs the task alone, with no log, until it is at `until`.
    Stray { task: TaskId, until: u64, cycles: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskState {
    pub registers: Registers,
    /// The canonical `xsave` image.
    pub vectors: Vec<u8>,
    /// The `siginfo_t` of the signal that is about to be delivered, or else of the last one.
    pub signal: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedRange {
    pub range: Range,
    pub protection: Protection,
    /// A snapshot, and the address at which it would begin.
    pub file: Option<(FileId, u64)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Strayed {
    Arrived,
    Paused,
    /// The task stands before it.
    Syscall(Call),
    Fault(i32),
}

/// Told as the replay passes it, however often that is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum News<'a> {
    Spawned(TaskId),
    /// A thread was renamed: the one with this id, or else the one that is running.
    Named {
        tid: Option<u32>,
        name: &'a [u8],
    },
    /// `offset` counts the bytes that the space has written before.
    Printed {
        stream: retake_trace_format::record::Stream,
        offset: u64,
        bytes: &'a [u8],
    },
}
