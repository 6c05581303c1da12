//! The guest memory that a call reads and writes, and how it gets into the log.

mod plan;
mod redirect;
mod scratch;

use crate::log::Log;
use crate::mirrors;
use alloc::vec::Vec;
use redirect::Duplicate;
use retake_runtime::regions::Regions;
use retake_runtime::{memory, sys};
use retake_trace_format::record::{Effect, MAX_DATA};
use retake_trace_format::{Protection, Range};
use scratch::Scratch;

/// The kernel moves no more than this in one call.
pub const MAX_TRANSFER: u64 = 0x7fff_f000;
/// A pipe or socket copies no more than this at a time, and counts none of a copy that faults.
const MAX_UNCOUNTED: u64 = 1 << 20;
/// Direct input and output move whole multiples of this.
const SECTOR: u64 = 512;
/// How much of what goes to a file, pipe or socket carries a digest.
pub const CHECKED_BYTES: u64 = 64 << 10;
const MESSAGE_SIZE: u64 = 56;
const MULTI_MESSAGE_SIZE: u64 = 64;

/// How many bytes of a vector the kernel took or filled.
#[derive(Clone, Copy)]
enum Total {
    Result {
        unit: u32,
        header: u32,
    },
    /// The `msg_len` of this message of an array, which is that buffer.
    Message {
        array: usize,
        index: u64,
    },
}

#[derive(Clone, Copy)]
enum Role {
    /// It holds pointers that may have to be replaced.
    Pointers,
    Anywhere,
    /// A part of a vector, after `before` bytes of other parts.
    Filled {
        total: Total,
        before: u64,
    },
    Sent {
        total: Total,
        before: u64,
    },
}

/// Where the pointer to a buffer is.
#[derive(Clone, Copy)]
enum Holder {
    Argument(usize),
    Buffer { index: usize, offset: u64 },
}

#[derive(Clone, Copy)]
struct Buffer {
    guest: Range,
    role: Role,
    holder: Holder,
    /// Nothing but the end of its copy tells the kernel where to stop.
    is_open_ended: bool,
    copy: Option<Duplicate>,
}

#[derive(Default)]
pub struct Buffers {
    list: Vec<Buffer>,
    may_skip: bool,
    needs_scratch: bool,
    scratch: Scratch,
}

/// The start of `range`, as far as its pages have a protection that `allows` the access.
#[inline]
fn accessible(regions: &Regions, range: Range, allows: fn(Protection) -> bool) -> Range {
    let mut end = range.start;
    while end < range.end() {
        // A stack may have grown since the map last heard of it.
        match regions.at(end).or_else(|| regions.stack_gap(end)) {
            Some((whole, region)) if allows(region.protection) => end = whole.end(),
            _ => break,
        }
    }
    Range::between(range.start, end.min(range.end()))
}

/// Whether [`Buffers::log_uncounted`] could find anything in a call's only buffer, which is not full.
pub fn may_hold_uncounted(buffer: Range, filled: u64, reads_file: bool, regions: &Regions) -> bool {
    let rest = Range::new(buffer.start.saturating_add(filled), MAX_UNCOUNTED).intersection(buffer);
    (reads_file && buffer.length.is_multiple_of(SECTOR))
        || (filled != 0 && accessible(regions, rest, Protection::writable) != rest)
}

impl Buffers {
    pub fn sends(&self) -> bool {
        self.list.iter().any(|buffer| matches!(buffer.role, Role::Sent { .. }))
    }

    /// Whether the call is safe only on copies, even if it cannot block.
    pub fn needs_scratch(&self) -> bool {
        self.needs_scratch
    }

    /// Each buffer, and whether the kernel may write it.
    pub fn ranges(&self) -> impl Iterator<Item = (Range, bool)> {
        self.list.iter().map(|buffer| {
            (buffer.guest, matches!(buffer.role, Role::Anywhere | Role::Filled { .. }))
        })
    }

    /// Where the kernel finds a buffer.
    fn address(&self, buffer: &Buffer) -> u64 {
        buffer.copy.map_or(buffer.guest.start, |copy| self.scratch.address(copy.offset))
    }

    /// The part of a vector's buffer that the kernel used.
    #[inline]
    fn used(&self, buffer: &Buffer, total: Total, before: u64, result: i64) -> Range {
        let total = match total {
            _ if result < 0 => 0,
            Total::Result { unit, header } => {
                (result as u64).saturating_mul(unit.into()).saturating_add(header.into())
            }
            Total::Message { index, .. } if index >= result as u64 => 0,
            Total::Message { array, index } => {
                let array = &self.list[array];
                let length = self.address(array) + index * MULTI_MESSAGE_SIZE + MESSAGE_SIZE;
                match array.copy {
                    // SAFETY: the kernel has just written it, in our copy of the array.
                    Some(_) => unsafe { (length as *const u32).read() }.into(),
                    None => memory::read_u32(length).map_or(0, u64::from),
                }
            }
        };
        Range::new(buffer.guest.start, buffer.guest.length.min(total.saturating_sub(before)))
    }

    /// After a call that was not redirected, logs what it may have written.
    #[inline]
    pub fn log_outputs(&self, log: Log, result: i64) {
        for buffer in &self.list {
            match buffer.role {
                Role::Anywhere => log.memory(buffer.guest),
                // It may have got some way before the fault.
                Role::Filled { .. } if result == sys::error(libc::EFAULT) => {
                    log.memory(buffer.guest)
                }
                Role::Filled { total, before } => {
                    log.memory(self.used(buffer, total, before, result))
                }
                Role::Pointers | Role::Sent { .. } => {}
            }
        }
    }

    /// Whether the call did something, but did not fill all that it could have.
    #[inline]
    pub fn fell_short(&self, result: i64) -> bool {
        result != 0 && self.unfilled(result).next().is_some()
    }

    /// The rest of each buffer that was not filled, and how far into its vector that ends.
    #[inline]
    fn unfilled(&self, result: i64) -> impl DoubleEndedIterator<Item = (Range, u64)> + Clone {
        self.list.iter().filter_map(move |buffer| {
            let Role::Filled { total, before } = buffer.role else { return None };
            let used = self.used(buffer, total, before, result);
            let rest = Range::between(used.end(), buffer.guest.end());
            (!rest.is_empty()).then_some((rest, before.saturating_add(buffer.guest.length)))
        })
    }

    /// After a call that was not redirected, logs what it may have written without counting it.
    /// `is_direct` says whether it read a file that was opened with `O_DIRECT`.
    #[inline]
    pub fn log_uncounted(
        &self,
        log: Log,
        result: i64,
        regions: &Regions,
        is_direct: impl FnOnce() -> bool,
    ) {
        let rests = self.unfilled(result);
        let Some((_, capacity)) = rests.clone().next_back() else { return };
        // A device fills whole blocks, also beyond the end of the file.
        if capacity.is_multiple_of(SECTOR) && is_direct() {
            return rests.for_each(|(rest, _)| log.memory(rest));
        }
        let near = rests.map(|(rest, _)| Range::new(rest.start, rest.length.min(MAX_UNCOUNTED)));
        let writable = |rest| accessible(regions, rest, Protection::writable);
        if result > 0 && near.clone().any(|rest| writable(rest) != rest) {
            near.for_each(|rest| log.memory(writable(rest)));
        }
    }

    /// Logs digests of what the call sent, or with no result yet, of all that it will try to.
    /// Output is staged and checked in full.
    #[inline]
    pub fn log_sent(&self, log: Log, result: Option<i64>, stage: bool) -> u64 {
        let mut logged = 0;
        for buffer in &self.list {
            let Role::Sent { total, before } = buffer.role else { continue };
            let mut range =
                result.map_or(buffer.guest, |result| self.used(buffer, total, before, result));
            if !stage {
                range.length = range.length.min(CHECKED_BYTES - logged);
            }
            if mirrors::overlap(range) {
                // A replay does not have what others wrote there.
                let Some(copy) = buffer.copy.filter(|_| stage) else { continue };
                // SAFETY: `redirect` copied the buffer there.
                let copy = unsafe { self.scratch.bytes(copy.offset, range.length) };
                copy.chunks(MAX_DATA)
                    .for_each(|bytes| log.data(bytes, |bytes| Effect::Stage { bytes }));
                logged += range.length;
            } else if !range.is_empty() && log.slot().is_some() {
                // A keyframe can come between this and a write that blocks, and needs the bytes.
                let settings = &crate::supervisor::shared().settings;
                let stores = stage
                    && (settings.stores_output || (settings.takes_keyframes && result.is_none()));
                let store = |piece: &[u8]| {
                    for bytes in piece.chunks(MAX_DATA).take_while(|_| stores) {
                        log.data(bytes, |bytes| Effect::Stage { bytes });
                    }
                };
                let Ok(digest) = memory::digest(range, store) else { break };
                log.effect(Effect::Sent { range, digest, stage: stage && !stores });
                logged += range.length;
            }
        }
        logged
    }

    /// How many bytes the call sent.
    pub fn sent(&self, result: i64) -> u64 {
        let sent = |buffer: &Buffer| match buffer.role {
            Role::Sent { total, before } => self.used(buffer, total, before, result).length,
            _ => 0,
        };
        self.list.iter().map(sent).sum()
    }

    /// The next run of a single message that has not gone, after `done` bytes have.
    pub fn unsent(&self, done: u64) -> Option<Range> {
        self.list.iter().find_map(|buffer| match buffer.role {
            Role::Sent { total: Total::Result { .. }, before }
                if done < before + buffer.guest.length =>
            {
                let skipped = done.saturating_sub(before);
                Some(Range::new(self.address(buffer) + skipped, buffer.guest.length - skipped))
            }
            _ => None,
        })
    }
}
