//! How the runtime and its supervisor talk, over a stream socket that is descriptor 0.
//!
//! Each message is a four-byte length and a body. The supervisor sends a [`Setup`], and after
//! that only answers [`Report`]s. Guest code can take the runtime over, so the supervisor must
//! not trust what it reads.

use crate::debug::messages::{News, Place};
use retake_trace_format::cpu::Features;
use retake_trace_format::record::{Call, FileSlice, Stream};
use retake_trace_format::{FileId, Gpr, KeyframeId, Position, Range, SpaceId, Stamp, TaskId};
use serde::{Deserialize, Serialize};

/// The most output that one report carries.
pub const MAX_OUTPUT: usize = 64 << 10;
pub const MAX_REPORT: usize = MAX_OUTPUT + 256;
pub const MAX_BATCH: usize = 2 << 20;
/// With an argument, the runtime replays nothing. It leads a process group, and kills that when
/// descriptor 0 closes.
pub const KEEPER_ARGUMENT: &str = "keeper";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub space: SpaceId,
    pub first_task: TaskId,
    /// The XCR0 that the guest was shown.
    pub components: u64,
    /// The supervisor may have stored bundles, which use at most these features.
    pub library: Option<Features>,
    pub injection: Option<Injection>,
    /// The runtime stops at the first moment, and then follows [`crate::debug::messages`].
    pub is_debugged: bool,
    /// A keyframe follows, from which the replay starts.
    pub is_resumed: bool,
}

/// A deliberate fault, for proving that divergences are noticed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Injection {
    /// How many of the space's events pass first.
    pub after_events: u64,
    pub target: Target,
    /// Which bit of the target to flip, modulo its size.
    pub bit: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Target {
    Register(Gpr),
    Vector(u8),
    /// The kilobyte above the stack pointer.
    Stack,
    /// One of the private, writable regions, modulo their number.
    Region(u32),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Report<'a> {
    /// Asks for the next batch: [`runs`] of frames. An empty one ends the replay.
    More {
        reached: Stamp,
    },
    /// No later report concerns an earlier stamp.
    Reached(Stamp),
    Output {
        stamp: Stamp,
        task: TaskId,
        stream: Stream,
        bytes: &'a [u8],
    },
    /// Asks for eight bytes, the file's length, with a descriptor for it.
    File(FileId),
    /// The same for the stored bundle of some code, if there is one.
    Bundle {
        file: FileSlice,
        range: Range,
    },
    /// Asks for eight bytes, with the child's socket if that space is to be replayed.
    Fork {
        stamp: Stamp,
        space: SpaceId,
    },
    /// Asks for the pages of that keyframe, in messages of an address and the bytes there. An empty
    /// one follows the last.
    Pages,
    /// Asks for a keyframe to compare the replay with, as an option.
    Keyframe(KeyframeId),
    Agrees(KeyframeId),
    /// The child's real process id.
    Forked(i32),
    /// The answer to the empty batch. The runtime then waits to be killed.
    Finished,
    /// `offset` is that of the record in the latest batch.
    Diverged {
        offset: u32,
        at: Position,
        cause: Cause,
    },
    /// The records make no sense.
    Damaged(&'a str),
    /// This machine cannot do what they say.
    Unsupported(&'a str),
    /// A fault of the runtime's own.
    Failed(&'a [u8]),
    /// Some of the answer to a debugger's request.
    Part(&'a [u8]),
    Answered,
    News(Place, #[serde(borrow)] News<'a>),
    /// Observed code, which takes the next number.
    Code {
        pc: u64,
        instructions: u8,
        bytes: &'a [u8],
    },
    /// This many words of a [stream](crate::debug::stream) follow the message.
    Observed {
        words: u32,
    },
}

/// What the replay did instead of what was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// It ran past the recorded position.
    Passed,
    /// It got there with other registers. `call` is what they would ask of the kernel.
    Registers {
        digest: u32,
        call: Call,
    },
    Syscall(Call),
    /// It reached an instruction whose result must come from the log.
    Instruction,
    Fault {
        signal: i32,
        address: u64,
    },
    /// A digest of sent bytes, memory or vector state differs.
    Digest(u64),
    /// Memory that the record needs is missing.
    Inaccessible,
    /// This task's position or registers are not those in the keyframe.
    KeyframeThread(TaskId),
    /// Nor is this memory.
    KeyframeMemory(Range),
}

/// A batch is a series of runs, each a task, a length, and that many bytes of its frames.
pub fn run_header(task: TaskId, length: usize) -> [u8; 8] {
    (u64::from(task.0) | (length as u64) << 32).to_le_bytes()
}

/// Each run's task, its frames, and their offset in `batch`.
pub fn runs(batch: &[u8]) -> impl Iterator<Item = (TaskId, &[u8], usize)> {
    let mut rest = batch;
    core::iter::from_fn(move || {
        let (header, body) = rest.split_first_chunk()?;
        let (header, frames) = (u64::from_le_bytes(*header), batch.len() - body.len());
        let run;
        (run, rest) = body.split_at_checked((header >> 32) as usize)?;
        Some((TaskId(header as u32), run, frames))
    })
}
