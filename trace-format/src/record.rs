//! The records of a task's log.
//!
//! A log says where the task stood at each [`Event`] and, in the [`Effect`]s that follow it,
//! everything that the event did to the task. So a replay needs to know nothing about system
//! calls or signal frames, and an old trace does not depend on today's system call table.
//!
//! Variants and fields are numbered by their order. Changing either changes the format.

use crate::{FileId, Gpr, KeyframeId, Position, Registers, SpaceId, Stamp, TaskId, flat};
use serde::{Deserialize, Serialize};

/// The longest encoding of a record, without its two-byte length.
pub const MAX_RECORD: usize = u16::MAX as usize;
/// Writers split data into pieces of at most this size, so that every record fits.
pub const MAX_DATA: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record<'a> {
    Event(#[serde(borrow)] Event<'a>),
    /// Belongs to the task's latest event.
    Effect(#[serde(borrow)] Effect<'a>),
    /// The task gave up memory at `at`. A task numbers its releases from 1.
    Release {
        number: u64,
        at: Position,
        digest: u32,
    },
    /// An edge: the task went on from `at` only after that release of `source`.
    Acquire {
        source: TaskId,
        release: u64,
        at: Position,
    },
    /// The first `length` staged bytes reached a standard stream. The rest are dropped.
    Output {
        stamp: Stamp,
        stream: Stream,
        length: u64,
    },
    /// The task stands at a system call that may block. An [`EventKind::Syscall`] at the same
    /// position follows if it returns; a signal that restarts it follows instead.
    Waiting {
        at: Position,
        digest: u32,
        call: Call,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event<'a> {
    pub stamp: Stamp,
    pub at: Position,
    /// [`crate::digest::registers`] at `at`, before the event changes anything.
    #[serde(with = "postcard::fixint::le")]
    pub digest: u32,
    #[serde(borrow)]
    pub kind: EventKind<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind<'a> {
    /// A system call returned. [`Registers::complete_syscall`] applies, and the clock ticks.
    Syscall { call: Call, result: i64 },
    /// The task entered a system call during which other tasks may run, or which may not
    /// return. As with [`Record::Waiting`], nothing changes yet.
    Enter { call: Call },
    /// The task's first event, at tick 0. Here the digest is that of `registers`.
    Start { registers: Registers },
    /// The task is about to create `task`, which inherits its vector state. If `space` is not
    /// the task's own, it starts as a copy of the task's own. A failed attempt leaves no log.
    Spawn { task: TaskId, space: SpaceId },
    /// An instruction whose result comes from the log. `pc` advances by `length`.
    Instruction { name: Instruction, length: u8 },
    /// A signal was delivered, with this `siginfo_t`, and the clock ticks. If it is fatal, the
    /// task's log ends with this event's effects.
    Signal { info: &'a [u8], fatal: bool },
    /// The task was running at this wall time, in nanoseconds since 1970.
    Heartbeat { wall_time: u64 },
    /// The task called `exit` or, with `group`, `exit_group`.
    Exit { status: i32, group: bool },
    /// The instruction here finds shared memory changed from outside, as the effects say.
    Load,
    /// A check: the address space is in the state of this keyframe, if the trace has that.
    Keyframe { id: KeyframeId },
}

/// A system call. Arguments that it does not take are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub number: u32,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Instruction {
    Cpuid,
    Xgetbv,
    Rdtsc,
    Rdtscp,
    Rdpid,
    Rdrand,
    Rdseed,
    Lsl,
    Pushf,
    Lahf,
    /// `rcpps`, `rsqrtps` and their kin. The event stands just after the instruction, with
    /// length 0, and corrects its result.
    Estimate,
    /// `int 0x80`, which is refused.
    Int80,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect<'a> {
    /// Memory changed, whatever its protection.
    Write {
        address: u64,
        bytes: &'a [u8],
    },
    Register {
        register: Gpr,
        value: u64,
    },
    Flags {
        value: u64,
    },
    Registers {
        registers: Registers,
    },
    /// The low 16 or 32 bytes of a vector register.
    Vector {
        index: u8,
        bytes: &'a [u8],
    },
    /// The x87 and vector state returns to that of a new program.
    ResetVectors,
    /// These `xsave` components are loaded from a canonical image in guest memory, and the
    /// others are reset.
    LoadVectors {
        address: u64,
        components: u64,
    },
    /// Replaces whatever was mapped there.
    Map {
        range: Range,
        mapping: Mapping,
    },
    Unmap {
        range: Range,
    },
    Protect {
        range: Range,
        protection: Protection,
    },
    /// The pages move to `to`, and `range` is left unmapped.
    Move {
        range: Range,
        to: u64,
    },
    /// The pages return to what they held when they were mapped.
    Discard {
        range: Range,
    },
    /// A check: the kernel took these bytes, and [`crate::digest::bytes`] gave `digest`. With
    /// `stage` they are also appended to the task's staged output.
    Sent {
        range: Range,
        #[serde(with = "postcard::fixint::le")]
        digest: u64,
        stage: bool,
    },
    /// Appends output that never passed through guest memory to the task's staged output.
    Stage {
        bytes: &'a [u8],
    },
    /// A check: the sum of [`crate::digest::page`] over these pages.
    MemoryDigest {
        range: Range,
        digest: u64,
    },
    /// A check: [`crate::digest::bytes`] of the canonical image of these `xsave` components.
    VectorDigest {
        components: u64,
        digest: u64,
    },
    /// From here on, this address space logs no [`Instruction::Estimate`].
    NativeEstimates,
    /// What a system call's argument pointed to, such as a path. For display only.
    Argument {
        index: u8,
        bytes: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A range of guest addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub start: u64,
    pub length: u64,
}

impl Range {
    pub const fn new(start: u64, length: u64) -> Self {
        Self { start, length }
    }

    /// Empty if `end` lies below `start`.
    pub const fn between(start: u64, end: u64) -> Self {
        Self { start, length: end.saturating_sub(start) }
    }

    pub const fn end(self) -> u64 {
        self.start.saturating_add(self.length)
    }

    pub const fn is_empty(self) -> bool {
        self.length == 0
    }

    pub const fn contains(self, address: u64) -> bool {
        self.start <= address && address < self.end()
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end().min(other.end()))
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }
}

/// The `PROT_` bits of `mmap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection(pub u8);

impl Protection {
    pub const READ_WRITE: Self = Self(3);

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & 7)
    }

    /// On x86-64, every other permission implies this one.
    pub const fn readable(self) -> bool {
        self.0 != 0
    }

    pub const fn writable(self) -> bool {
        self.0 & 2 != 0
    }

    pub const fn executable(self) -> bool {
        self.0 & 4 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub protection: Protection,
    /// It was `MAP_SHARED` when recorded. A replay maps everything private.
    pub shared: bool,
    /// A stack, which extends downwards when the pages below it are touched.
    pub grows_down: bool,
    /// Where its contents come from. Without a file, and past a file's end, they are zeros.
    pub file: Option<FileSlice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSlice {
    pub id: FileId,
    /// Within the snapshot, and a multiple of the page size.
    pub offset: u64,
}

/// Bytes that are no record, or a record that is too long for its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl<'a> Record<'a> {
    /// Writes the record's frame, a two-byte length and then the body, and returns its size.
    #[inline]
    pub fn encode(&self, buffer: &mut [u8]) -> Result<usize, Malformed> {
        match *self {
            Self::Event(Event {
                stamp,
                at,
                digest,
                kind: EventKind::Syscall { ref call, result },
            }) => {
                let room = buffer.first_chunk_mut().ok_or(Malformed)?;
                Ok(flat::syscall(room, (stamp, at, digest), call, result))
            }
            Self::Effect(Effect::Write { address, bytes }) => {
                let size = flat::WRITE_ROOM + bytes.len();
                let frame = buffer.get_mut(..size).filter(|_| size - 2 <= MAX_RECORD);
                let (head, rest) =
                    frame.and_then(<[u8]>::split_first_chunk_mut).ok_or(Malformed)?;
                flat::write(head, address, bytes.len());
                rest.copy_from_slice(bytes);
                Ok(size)
            }
            Self::Effect(Effect::Sent { range, digest, stage: false }) => {
                flat::sent(buffer.first_chunk_mut().ok_or(Malformed)?, range, digest);
                Ok(flat::SENT_ROOM)
            }
            _ => self.serialise(buffer),
        }
    }

    fn serialise(&self, buffer: &mut [u8]) -> Result<usize, Malformed> {
        let (length, body) = buffer.split_first_chunk_mut::<2>().ok_or(Malformed)?;
        let used = postcard::to_slice(self, body).map_err(|_| Malformed)?.len();
        *length = u16::try_from(used).map_err(|_| Malformed)?.to_le_bytes();
        Ok(used + 2)
    }

    /// Reads the frame at the start of `frames`, and returns the record and what follows it.
    #[inline]
    pub fn decode(frames: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let (body, rest) = split_frame(frames)?;
        Ok((Self::from_body(body)?, rest))
    }

    #[inline]
    pub fn from_body(body: &'a [u8]) -> Result<Self, Malformed> {
        flat::decode(body).map_or_else(
            || match postcard::take_from_bytes(body) {
                Ok((record, [])) => Ok(record),
                _ => Err(Malformed),
            },
            Ok,
        )
    }
}

/// Splits `frames` into the first record's body and the frames after it.
#[inline]
pub fn split_frame(frames: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    let (length, rest) = frames.split_first_chunk::<2>().ok_or(Malformed)?;
    rest.split_at_checked(u16::from_le_bytes(*length).into()).ok_or(Malformed)
}

/// Whether the record with this body is an [`Event`], a release or a wait. A task runs up to those.
#[inline]
pub fn has_position(body: &[u8]) -> bool {
    matches!(body.first(), Some(0 | 2 | 5 | 6))
}
