//! Moves a call's buffers to scratch memory, and what it wrote there back.
//!
//! While a task is blocked, others run. Had the kernel written to guest memory then, no log could
//! say when they began to see it.

use super::{Buffer, Buffers, Holder, Role, accessible};
use crate::audit;
use crate::log::Log;
use retake_runtime::layout::{USER_END, page_down, page_up};
use retake_runtime::regions::Regions;
use retake_runtime::{memory, sys};
use retake_trace_format::record::MAX_DATA;
use retake_trace_format::{PAGE, Protection, Range};

/// Stands in for a pointer that the kernel should find bad.
const BAD_POINTER: u64 = 1 << 63;
/// An audit marks this many bytes after each copy, and so much of a buffer that is to be filled.
const MARGIN: u64 = 256;
const MARKED: u64 = 64 << 10;
const MARK: u8 = 0xa5;

/// A buffer's place in scratch memory.
#[derive(Clone, Copy)]
pub struct Duplicate {
    pub offset: u64,
    /// Where a second copy keeps what it held, if the kernel may leave some of it alone.
    original: Option<u64>,
    /// How much of it the kernel may write, if it is followed by a page that faults. So the
    /// kernel meets a fault just where it would have in the guest's memory.
    writable: Option<u64>,
}

/// The first index from `from` on at which the two differ.
fn next_difference(one: &[u8], other: &[u8], from: usize) -> Option<usize> {
    let words = one[from..].as_chunks::<8>().0.iter().zip(other[from..].as_chunks::<8>().0);
    let same = words.take_while(|(one, other)| one == other).count();
    (from + 8 * same..one.len()).find(|at| one[*at] != other[*at])
}

impl Buffers {
    /// Points `arguments` at copies of what the kernel may write and, with `sent`, of what it sends.
    pub fn redirect(&mut self, arguments: &mut [u64; 6], sent: bool, regions: &Regions) {
        let size = self.lay_out(sent, regions);
        self.scratch.reserve(size);
        for index in 0..self.list.len() {
            let Buffer { holder, copy: Some(copy), .. } = self.list[index] else { continue };
            let address = self.copy_in(index, copy);
            match holder {
                Holder::Argument(index) => arguments[index] = address,
                Holder::Buffer { index, offset } => {
                    let Buffer { guest, copy, .. } = self.list[index];
                    let outer = copy.expect("whatever holds a pointer is copied");
                    // Otherwise the kernel cannot read the pointer either.
                    let places = [Some(outer.offset), outer.original].into_iter().flatten();
                    for place in places.filter(|_| offset + 8 <= guest.length) {
                        // SAFETY: nothing is protected yet.
                        unsafe { self.scratch.room(place + offset, 8) }
                            .copy_from_slice(&address.to_le_bytes());
                    }
                }
            }
        }
        for buffer in &self.list {
            if let Some(Duplicate { offset, writable: Some(writable), .. }) = buffer.copy {
                let boundary =
                    |length| if length == 0 { page_down(offset) } else { page_up(offset + length) };
                let (read_only, end) = (boundary(writable), boundary(buffer.guest.length));
                let read = Protection::from_bits(libc::PROT_READ as u64);
                self.scratch.protect(Range::between(read_only, end), read);
                self.scratch.protect(Range::new(end, PAGE), Protection(0));
            }
        }
    }

    /// Cuts each buffer down to what is there, and gives it a place. Returns the size of them all.
    fn lay_out(&mut self, sent: bool, regions: &Regions) -> u64 {
        let margin = if audit::is_on() { MARGIN } else { 0 };
        let mut size = 0;
        for buffer in &mut self.list {
            let whole = buffer.guest;
            let readable = || accessible(regions, whole, Protection::readable);
            let writable = || accessible(regions, whole, Protection::writable);
            let (usable, is_compared) = match buffer.role {
                Role::Sent { .. } if !sent => continue,
                Role::Sent { .. } | Role::Pointers => (readable(), false),
                Role::Filled { .. } => (writable(), self.may_skip),
                Role::Anywhere => (writable(), true),
            };
            let is_walled = usable != whole || buffer.is_open_ended;
            if is_walled {
                buffer.guest =
                    if matches!(buffer.role, Role::Anywhere) { readable() } else { usable };
                size = page_up(size) + whole.start % PAGE;
            }
            let (offset, length) = (size, buffer.guest.length);
            size = match is_walled {
                true => page_up(offset + length) + PAGE,
                false => offset + length + margin,
            };
            let original = is_compared.then_some(size);
            size = (size + if is_compared { length } else { 0 }).next_multiple_of(16);
            buffer.copy =
                Some(Duplicate { offset, original, writable: is_walled.then_some(usable.length) });
        }
        size
    }

    /// Returns the pointer that the kernel is to be given.
    fn copy_in(&mut self, index: usize, copy: Duplicate) -> u64 {
        let Buffer { guest, role, .. } = self.list[index];
        if matches!(role, Role::Filled { .. }) && copy.original.is_none() {
            let marked = if audit::is_on() { guest.length.min(MARKED) } else { 0 };
            // SAFETY: nothing is protected yet.
            unsafe { self.scratch.room(copy.offset, marked) }.fill(MARK);
        } else {
            // SAFETY: nothing is protected yet, and what cannot be read is cut off.
            let room = unsafe { self.scratch.room(copy.offset, guest.length) };
            // Only the end of a mapped file, or of a stack, can still make it shorter.
            let length = memory::read_prefix(guest.start, room);
            self.list[index].guest.length = length as u64;
            if let Some(original) = copy.original {
                let distance = original - copy.offset;
                // SAFETY: only what was just written is read.
                unsafe { self.scratch.room(copy.offset, distance + length as u64) }
                    .copy_within(..length, distance as usize);
            }
            if length == 0 && !guest.is_empty() {
                return BAD_POINTER;
            }
        }
        if audit::is_on() && copy.writable.is_none() {
            let end = copy.offset + self.list[index].guest.length;
            // SAFETY: nothing is protected yet.
            unsafe { self.scratch.room(end, MARGIN) }.fill(MARK);
        }
        if guest.start < USER_END { self.scratch.address(copy.offset) } else { guest.start }
    }

    /// For an audit: the guest's address of a byte whose copy the kernel wrote, undeclared.
    #[cold]
    pub fn overrun(&self, result: i64) -> Option<u64> {
        let has_wall = |buffer: &Buffer| buffer.copy.is_some_and(|copy| copy.writable.is_some());
        // What a fault cuts short is not counted, and natively holds anything.
        if result == sys::error(libc::EFAULT) || self.list.iter().any(has_wall) {
            return None;
        }
        self.list.iter().find_map(|buffer| {
            let (copy, length) = (buffer.copy?, buffer.guest.length);
            let unused = match buffer.role {
                Role::Filled { total, before } if copy.original.is_none() => {
                    self.used(buffer, total, before, result).length..length.min(MARKED)
                }
                _ => 0..0,
            };
            // SAFETY: `copy_in` marked these.
            let is_written =
                |at: &u64| unsafe { self.scratch.bytes(copy.offset + at, 1) } != [MARK];
            let at = unused.chain(length..length + MARGIN).find(is_written)?;
            Some(buffer.guest.start + at)
        })
    }

    /// Calls `visit` with each run of bytes that the kernel wrote to scratch memory.
    ///
    /// Of a structure, only the bytes that changed count: another thread may have written the rest.
    fn each_written(&self, result: i64, mut visit: impl FnMut(u64, &[u8])) {
        for buffer in &self.list {
            let Some(copy) = buffer.copy else { continue };
            let Range { start: address, length } = match buffer.role {
                Role::Filled { total, before } => self.used(buffer, total, before, result),
                Role::Anywhere => buffer.guest,
                Role::Pointers | Role::Sent { .. } => continue,
            };
            // SAFETY: either the kernel says that it wrote these, or `copy_in` did.
            let bytes = |offset| unsafe { self.scratch.bytes(offset, length) };
            let now = bytes(copy.offset);
            let Some(before) = copy.original.map(bytes) else {
                visit(address, now);
                continue;
            };
            let mut from = 0;
            while let Some(start) = next_difference(now, before, from) {
                from = (start..now.len()).find(|at| now[*at] == before[*at]).unwrap_or(now.len());
                visit(address + start as u64, &now[start..from]);
            }
        }
    }

    /// Copies a redirected call's outputs to the guest. Returns whether all of them fitted.
    pub fn copy_back(&mut self, result: i64) -> bool {
        let mut fitted = true;
        self.each_written(result, |address, bytes| {
            fitted &= bytes.is_empty() || memory::write(address, bytes).is_ok()
        });
        fitted
    }

    /// Logs what [`Buffers::copy_back`] did.
    pub fn log_copies(&mut self, log: Log, result: i64, fitted: bool) {
        /// Runs this close share a record. What lies between is as the guest left it.
        const GAP: u64 = 32;
        let mut pending = Range::default();
        self.each_written(result, |address, bytes| {
            let run = Range::new(address, bytes.len() as u64);
            if fitted
                && !pending.is_empty()
                && address.wrapping_sub(pending.end()) < GAP
                && bytes.len() < MAX_DATA
            {
                pending = Range::between(pending.start, run.end());
            } else {
                log.memory(core::mem::replace(&mut pending, run));
            }
        });
        log.memory(pending);
        self.scratch.shrink();
    }
}
