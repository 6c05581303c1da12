//! The entries of a trace's index: everything about a recording that is not a task's log.
//!
//! The supervisor appends them as things happen. Paths and arguments are bytes, because Linux
//! promises no encoding for them.

use crate::cpu::{Features, Model};
use crate::{FileId, KeyframeId, SpaceId, Stamp, TaskId};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The BLAKE3 hash of a stored file, which is also its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The version of Retake that recorded.
    pub recorder: String,
    pub command: Vec<Vec<u8>>,
    pub working_folder: Vec<u8>,
    pub labels: Vec<(String, String)>,
    /// Seeds the recorder's choices of when to preempt.
    pub seed: u64,
    /// Nanoseconds since 1970.
    pub started: u64,
    /// What `cpuid` showed the program.
    pub features: Features,
    pub processor: Model,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Space(Space),
    Task(Task),
    File(File),
    /// The last thread of a process ended, or the recording of it did. `task` is any task of it.
    Ended {
        task: TaskId,
        ending: Ending,
    },
    Notice(Notice),
    /// The program ran instructions of these features without having been shown them.
    Uses(Features),
    /// The program ran instructions whose results are particular to the header's processor.
    TiedToProcessor,
    /// Every record that a task had committed when the counter stood at `stamp` is in the files.
    /// `wall_time` is in nanoseconds since 1970.
    Flushed {
        stamp: Stamp,
        wall_time: u64,
        /// The lengths of the log files that have grown since the previous flush.
        grown: Vec<(Segment, u64)>,
    },
    /// The bytes that tasks have taken over from one another so far, divided by 64. It is a
    /// running total, so the last one counts.
    Conflicts(u64),
    /// Only these parts of the space's log are in the trace, in order. The last such entry counts.
    Kept {
        space: SpaceId,
        stretches: Vec<Stretch>,
    },
    /// The recording went on past the end of the logs, although the trace is closed.
    Excerpt,
}

/// One file of a space's log: the space, and where the file begins. It also names a keyframe.
pub type Segment = (SpaceId, KeyframeId);

/// A run of segments that can be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    /// The origin, or a keyframe that the trace has.
    pub start: KeyframeId,
    /// That keyframe's.
    pub stamp: Stamp,
    /// The first segment past it. The stretch without one is the space's history, and the others
    /// are kept only to reach the forks in them.
    pub end: Option<KeyframeId>,
}

impl Stretch {
    pub const WHOLE: Self = Self { start: KeyframeId::ORIGIN, stamp: Stamp(0), end: None };

    pub fn contains(&self, id: KeyframeId) -> bool {
        self.start <= id && self.end.is_none_or(|end| id < end)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub id: SpaceId,
    pub first_task: TaskId,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// It replays alone. `stamp` is that of its first event.
    Exec { stamp: Stamp, executable: Vec<u8>, arguments: Vec<Vec<u8>> },
    /// A copy of `parent`, made at the `Spawn` event that names it, which has `stamp`.
    Fork { parent: SpaceId, stamp: Stamp },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub space: SpaceId,
    /// The process and thread ids that the recorder saw. The kernel may reuse them.
    pub pid: u32,
    pub tid: u32,
    pub birth: Birth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Birth {
    /// The recorded command.
    Root,
    /// A new thread of its creator's process.
    Thread { creator: TaskId },
    /// The first thread of a new process. After a vfork it shares its creator's space.
    Process { creator: TaskId },
    /// What `caller` became by calling exec. The process stays the same.
    Exec { caller: TaskId },
}

/// A snapshot of a mapped file. Several may share one hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub id: FileId,
    pub hash: Hash,
    pub length: u64,
    /// Where it was when recorded.
    pub path: Vec<u8>,
    /// Where in that file the snapshot starts. Of a large data file, only the mapped part is kept.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited {
        status: i32,
    },
    Signalled {
        signal: i32,
        core_dumped: bool,
    },
    /// It ran on, unrecorded.
    LetGo,
}

/// The kind of [`Notice`] which says that the recorder killed the command for taking too long.
pub const TIMEOUT_NOTICE: &str = "timeout";

/// Something that the user should know, such as a way in which the run was not native.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A name for scripts to match, such as `unknown-syscall`.
    pub kind: String,
    pub pid: Option<u32>,
    pub message: String,
}

impl Notice {
    /// Whether it only says why the recording was slow. A trace has at most one of each such kind.
    pub fn is_about_speed(&self) -> bool {
        self.kind.starts_with("slow-")
    }
}
