//! How the runtime and the supervisor talk.
//!
//! Every recorded process attaches one System V segment, which needs no descriptor. It holds a
//! [`Shared`] and then a [`Slot`] for each live task, and ends with room for bundles. What cannot wait for the log is a
//! [`Request`], which costs a ptrace stop.

use crate::chaos::board::Board;
use crate::library::Library;
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};
use retake_trace_format::cpu::Features;
use retake_trace_format::record::Call;
use retake_trace_format::{FileId, Position, Protection, Range, Registers, SpaceId, Stamp, TaskId};
use xxhash_rust::xxh3::xxh3_64;

/// The most tasks that can be alive at once.
pub const MAX_SLOTS: usize = 16384;
pub const RING_SIZE: usize = 512 << 10;
pub const MAX_IMAGE_REGIONS: usize = 256;
pub const MAX_FILTER_WORDS: usize = 8192;

const SNAPSHOT_PLACES: usize = 1 << 12;
pub(crate) const FILE_BUCKETS: usize = 1 << 14;
pub(crate) const RECENT_CHANGES: usize = 1 << 10;

/// Keeps a word that every task writes away from words that every task reads.
#[repr(C, align(128))]
pub struct OwnLine<T>(pub T);

/// Valid when zeroed, as is all of the segment.
#[repr(C, align(4096))]
pub struct Shared {
    stamp: OwnLine<AtomicU64>,
    /// Written before the program starts.
    pub settings: Settings,
    /// Nobody reads the logs any more, and no supervisor answers.
    pub let_go: AtomicBool,
    /// Advances when it is time for running tasks to log a heartbeat.
    pub beat: AtomicU32,
    /// How many changes to mapped files there have been.
    pub(crate) change_count: AtomicU64,
    /// A futex: a ring wants draining.
    pub doorbell: OwnLine<AtomicU32>,
    /// See `Entry::Conflicts`.
    pub conflicts: OwnLine<AtomicU64>,
    next_task: AtomicU32,
    next_space: AtomicU32,
    /// For each standard stream, a futex that holds [`lock_value`] of the task writing to it.
    pub output_locks: [AtomicU32; 2],
    /// Whole files that are in the trace: a [`FileStatus::version`], and its snapshot.
    snapshots: [(AtomicU64, AtomicU32); SNAPSHOT_PLACES],
    pub(crate) recent_changes: [Change; RECENT_CHANGES],
    /// By a file's identity: 0 if none was mapped, else 1, or 2 more than its last change's number.
    pub(crate) file_buckets: [AtomicU64; FILE_BUCKETS],
    pub chaos: Board,
    pub library: Library,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Settings {
    pub seed: u64,
    pub shown_features: Features,
    pub host_features: Features,
    /// The [`FileStatus::identity`] of standard output and error, by which a descriptor that was
    /// opened anew is recognised. 0 if that should not happen, as for `/dev/null`.
    pub streams: [u64; 2],
    pub threads: Threads,
    /// How many the command may run on.
    pub processors: u32,
    /// Output goes into the log, so that it can be read with no replay.
    pub stores_output: bool,
    pub audit: Audit,
    /// The supervisor answers [`Request::Shelf`].
    pub has_library: bool,
    /// Tasks are asked for keyframes now and then.
    pub takes_keyframes: bool,
}

/// Which system calls are checked for writes that their rows do not declare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Audit {
    #[default]
    Off,
    /// The first few of each kind, and ever fewer after those.
    Sample,
    All,
    /// All, and each output of the call with this number is declared a byte too short.
    Understate(u64),
}

/// The kind of the notices by which an audit fails.
pub const AUDIT_NOTICE: &str = "unlogged-write";

/// How the threads of one process are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Threads {
    /// Whichever of the others is faster at the time.
    #[default]
    Auto,
    Serial,
    Parallel,
}

#[repr(C)]
pub(crate) struct Change {
    /// One more than the change's number, once the rest is written.
    pub written: AtomicU64,
    pub identity: AtomicU64,
    pub start: AtomicU64,
    pub length: AtomicU64,
}

/// How many bytes of code follow a `syscall` before its result is in [`Writing::result`].
pub const AFTER_CALL: u64 = 4;

/// Set in an output lock while tasks may be asleep on it.
pub const LOCK_CONTENDED: u32 = 1 << 31;

pub const fn lock_value(task: TaskId) -> u32 {
    task.0 + 1
}

impl Shared {
    #[inline]
    pub fn draw_stamp(&self) -> Stamp {
        Stamp(self.stamp.0.fetch_add(1, Ordering::AcqRel))
    }

    pub fn new_task(&self) -> TaskId {
        TaskId(self.next_task.fetch_add(1, Ordering::Relaxed))
    }

    pub fn new_space(&self) -> SpaceId {
        SpaceId(self.next_space.fetch_add(1, Ordering::Relaxed))
    }

    fn snapshot_places(&self, version: u64) -> impl Iterator<Item = &(AtomicU64, AtomicU32)> {
        (0..8).map(move |step| {
            &self.snapshots[(version as usize).wrapping_add(step) % SNAPSHOT_PLACES]
        })
    }

    pub fn find_snapshot(&self, version: u64) -> Option<FileId> {
        let is_it = |key: &AtomicU64| key.load(Ordering::Acquire) == version;
        let (key, id) = self.snapshot_places(version).find(|(key, _)| is_it(key))?;
        // The place may have passed to another file in between.
        Some(FileId(id.load(Ordering::Acquire))).filter(|_| is_it(key))
    }

    /// Whoever maps these files next asks for new snapshots.
    pub fn withdraw_snapshots(&self, is_withdrawn: impl Fn(FileId) -> bool) {
        for (key, id) in &self.snapshots {
            if key.load(Ordering::Acquire) != 0 && is_withdrawn(FileId(id.load(Ordering::Acquire)))
            {
                key.store(0, Ordering::Release);
            }
        }
    }

    /// For the supervisor alone. A full table only costs further requests.
    pub fn publish_snapshot(&self, version: u64, file: FileId) {
        if let Some((key, id)) =
            self.snapshot_places(version).find(|(key, _)| key.load(Ordering::Relaxed) == 0)
        {
            id.store(file.0, Ordering::Release);
            key.store(version, Ordering::Release);
        }
    }

    pub(crate) fn file_bucket(&self, identity: u64) -> &AtomicU64 {
        &self.file_buckets[identity as usize % FILE_BUCKETS]
    }

    /// From now on, those who write to this file say so.
    pub fn watch_file(&self, identity: u64) {
        self.file_bucket(identity).fetch_max(1, Ordering::SeqCst);
    }

    /// Frees the output locks that `task` holds, and calls `wake` for each that has sleepers.
    pub fn unlock_outputs(&self, task: TaskId, wake: impl Fn(&AtomicU32)) {
        for lock in &self.output_locks {
            let free = |value| (value & !LOCK_CONTENDED == lock_value(task)).then_some(0);
            let before = lock.fetch_update(Ordering::Release, Ordering::Relaxed, free);
            if before.is_ok_and(|value| value & LOCK_CONTENDED != 0) {
                wake(lock);
            }
        }
    }
}

/// What `stat` says that tells files, and their states, apart.
pub struct FileStatus<'a>(pub &'a libc::stat);

fn hash_words<const N: usize>(words: [u64; N]) -> u64 {
    xxh3_64(words.map(u64::to_le_bytes).as_flattened()).max(1)
}

impl FileStatus<'_> {
    /// Never 0.
    pub fn identity(&self) -> u64 {
        hash_words([self.0.st_dev, self.0.st_ino])
    }

    /// Never 0.
    pub fn version(&self) -> u64 {
        let stat = self.0;
        let state =
            [stat.st_size, stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec];
        hash_words([self.identity(), hash_words(state.map(|value| value as u64))])
    }
}

/// What keeps output in order when a task is stopped between taking a stream's lock and logging
/// its write. The task clears the first two before it takes the lock.
#[repr(C)]
pub struct Writing {
    /// What the kernel last returned from a call of the guest's.
    pub result: AtomicI64,
    /// If the task was stopped after its write: the stamp for that. Otherwise 0.
    pub stamp: AtomicU64,
    /// If it was stopped before: a bit for each lock that it is to get back.
    pub lent_locks: AtomicU32,
}

#[repr(C, align(4096))]
pub struct Slot {
    /// How many bytes of whole frames the task has ever put in the ring.
    pub head: AtomicU64,
    /// One more than `head` was when the task entered the call in `waiting_call`.
    waiting_since: AtomicU64,
    waiting_call: [AtomicU64; 10],
    pub writing: Writing,
    /// How many bytes the supervisor has taken out.
    pub tail: OwnLine<AtomicU64>,
    /// A futex: advances with `tail`.
    pub drained: AtomicU32,
    pub wants_room: AtomicBool,
    /// The task's address space is due for a keyframe.
    pub is_invited: AtomicBool,
    /// How many signals the supervisor has passed to this task, ignored ones included.
    pub signals_seen: AtomicU32,
    pub ring: UnsafeCell<[u8; RING_SIZE]>,
    /// Written by a task before it calls exec, and by the supervisor before a runtime starts.
    pub boot: UnsafeCell<Boot>,
}

// SAFETY: `head` and `tail` hand parts of the ring back and forth, and the supervisor touches
// `boot` only while the task is stopped.
unsafe impl Sync for Slot {}

/// How far into the segment a slot lies.
pub const fn slot_offset(index: usize) -> usize {
    size_of::<Shared>() + index * size_of::<Slot>()
}

impl Slot {
    /// Shows a call that may block, for less than logging it would cost.
    #[inline]
    pub(crate) fn show_waiting(&self, at: Position, digest: u32, call: &Call) {
        let [a, b, c, d, e, f] = call.arguments;
        let words = [at.tick, at.pc, digest.into(), call.number.into(), a, b, c, d, e, f];
        for (place, word) in self.waiting_call.iter().zip(words) {
            place.store(word, Ordering::Release);
        }
        self.waiting_since.store(self.head.load(Ordering::Relaxed) + 1, Ordering::Release);
    }

    /// The call that the task is in, if it has logged nothing beyond `head`.
    pub fn waiting_at(&self, head: u64) -> Option<(Position, u32, Call)> {
        if self.waiting_since.load(Ordering::Acquire) != head + 1 {
            return None;
        }
        let [tick, pc, digest, number, arguments @ ..] =
            self.waiting_call.each_ref().map(|word| word.load(Ordering::Acquire));
        // The task logs something before it shows another call.
        (self.head.load(Ordering::Acquire) == head).then_some((
            Position { tick, pc },
            digest as u32,
            Call { number: number as u32, arguments },
        ))
    }

    /// Readies a slot whose task is gone for another.
    pub fn reset(&self) {
        for word in [&self.head, &self.tail.0, &self.waiting_since] {
            word.store(0, Ordering::Relaxed);
        }
        self.writing.lent_locks.store(0, Ordering::Relaxed);
        self.is_invited.store(false, Ordering::Relaxed);
    }
}

/// What a runtime starts from.
#[repr(C)]
pub struct Boot {
    pub task: TaskId,
    pub space: SpaceId,
    pub stamp: Stamp,
    pub registers: Registers,
    pub signal_mask: u64,
    /// The address of the vDSO's `clock_gettime`, or 0.
    pub clock_gettime: u64,
    pub inherited: Inherited,
    pub region_count: usize,
    pub regions: [ImageRegion; MAX_IMAGE_REGIONS],
    /// The first [`Inherited::filter_words`] of these.
    pub filters: [u64; MAX_FILTER_WORDS],
}

/// What survives exec natively, but the kernel does not know of.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Inherited {
    /// For each standard stream, descriptors that lead to it, each plus one.
    pub outputs: [[u32; 16]; 2],
    /// The fault signals that are ignored.
    pub ignored_faults: u64,
    /// The soft and hard value of each of [`VIRTUAL_LIMITS`].
    pub limits: [[u64; 2]; 2],
    pub filter_words: usize,
}

/// The runtime's own memory would count against these.
pub const VIRTUAL_LIMITS: [u32; 2] = [libc::RLIMIT_AS, libc::RLIMIT_DATA];

/// A mapping that exec made.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ImageRegion {
    pub range: Range,
    pub protection: Protection,
    pub is_stack: bool,
    /// The [`FileStatus::identity`] of the mapped file, or 0 for none.
    pub identity: u64,
    pub file: FileId,
    pub offset: u64,
    /// The part that differs from the file, or from zeros.
    pub written: Range,
}

/// A task asks by running `int3` with the request in rdi, and its arguments in rsi, rdx and rcx.
/// The supervisor answers in rax and rdx.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Stores what a descriptor holds at an offset, for a length. Answers with the snapshot and
    /// the file offset at which that begins.
    Snapshot,
    /// Takes a descriptor and an offset. Answers with the start and end of the next part of the file
    /// that is no hole, which are equal if there is none.
    NextData,
    /// Takes a [`crate::library::Wanted`], and gives that a shelf.
    Shelf,
    /// Takes the address and length of a text: the notice's kind, a space, and its message.
    Notice,
    /// Takes [`Features`].
    Uses,
    TiedToProcessor,
    /// A process's first thread is about to exit alone. A tracer cannot detach from what is left.
    LeaderExits,
    /// The runtime cannot go on. Takes a text.
    Failed,
    /// Takes the address and length of a [`crate::keyframes::Description`]. If the task is to make
    /// a twin, it answers with the keyframe's id.
    Keyframe,
    /// Takes the error number with which that has failed.
    NoTwin,
}

impl Request {
    pub fn from_number(number: u64) -> Option<Self> {
        use Request::*;
        [Snapshot, NextData, Shelf, Notice, Uses, TiedToProcessor, LeaderExits, Failed]
            .into_iter()
            .chain([Keyframe, NoTwin])
            .find(|request| *request as u64 == number)
    }
}

/// What rax holds when a request got no answer.
pub const UNANSWERED: u64 = u64::MAX;

/// A new thread or process first stops with this in r12 and r13, and a forked one with the stamp of
/// its `Spawn` in r15. The supervisor puts one more than the index of its slot in r14.
#[derive(Clone, Copy, Debug)]
pub struct Newborn {
    pub task: TaskId,
    pub space: SpaceId,
    pub creator: TaskId,
    pub is_thread: bool,
}

impl Newborn {
    /// It stands in for the task of a [twin](crate::keyframes), which has none.
    pub const TWIN: TaskId = TaskId(u32::MAX);

    pub(crate) fn pack(self) -> [u64; 2] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [pair(self.task.0, self.space.0), pair(self.creator.0, self.is_thread.into())]
    }

    pub fn unpack([first, second]: [u64; 2]) -> Self {
        Self {
            task: TaskId(first as u32),
            space: SpaceId((first >> 32) as u32),
            creator: TaskId(second as u32),
            is_thread: second >> 32 != 0,
        }
    }
}
