//! Finds a call's buffers from its row, and moves them to scratch memory if it may block.
//!
//! While a task is blocked, others run. Had the kernel written to guest memory then, no log could
//! say when they began to see it.

use super::Invocation;
use crate::log::Log;
use crate::mirrors;
use crate::protocol::Audit;
use alloc::vec::Vec;
use retake_runtime::regions::Regions;
use retake_runtime::{memory, sys};
use retake_syscalls::{Argument, Length};
use retake_trace_format::record::{Effect, MAX_DATA};
use retake_trace_format::{PAGE, Range};

/// The kernel moves no more than this in one call.
const MAX_TRANSFER: u64 = 0x7fff_f000;
/// No structure is larger. A length beyond it is wild, and the kernel will refuse it.
const MAX_STRUCTURE: u64 = 64 << 20;
const MAX_VECTOR: u64 = 1024;
/// Scratch memory beyond this is given back after each call.
const KEPT_SCRATCH: usize = 1 << 20;
/// How much of what goes to a file, pipe or socket carries a digest.
const CHECKED_BYTES: u64 = 64 << 10;
/// Stands in for a pointer that the kernel should find bad.
const BAD_POINTER: u64 = 1 << 63;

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
    /// Its offset in scratch memory. A structure's copy is followed by another, as it was before.
    scratch: Option<usize>,
}

#[derive(Default)]
pub struct Buffers {
    list: Vec<Buffer>,
    /// Only its capacity is used.
    scratch: Vec<u8>,
}

fn length(length: Length, address: u64, arguments: &[u64; 6]) -> u64 {
    let value = |index: u8| arguments[usize::from(index)];
    let int = |number: u64| (number as i32).max(0) as u64;
    let scaled = |count: u64, unit: u32, header: u32| {
        count.saturating_mul(unit.into()).saturating_add(header.into())
    };
    let word_at = |address| memory::read_u32(address).map_or(0, u64::from);
    match length {
        Length::Fixed(size) => size.into(),
        Length::Counted { argument, unit, header } => scaled(value(argument), unit, header),
        Length::CountedInt { argument, unit, header } => scaled(int(value(argument)), unit, header),
        Length::Behind { argument } => int(word_at(value(argument))),
        Length::Bits { argument } => int(value(argument)).div_ceil(64) * 8,
        Length::Pages { argument } => value(argument).div_ceil(PAGE),
        Length::Inside { offset, unit, header } => {
            scaled(word_at(address.wrapping_add(offset.into())), unit, header)
        }
    }
}

impl Buffers {
    /// Must come before the call, which may change the lengths that it reads.
    #[inline]
    pub fn plan(&mut self, invocation: &Invocation) {
        const BYTES: Total = Total::Result { unit: 1, header: 0 };
        self.list.clear();
        let arguments = &invocation.arguments;
        let value = |index: u8| arguments[usize::from(index)];
        for (index, (argument, &address)) in
            invocation.row.arguments.iter().zip(arguments).enumerate()
        {
            let holder = Holder::Argument(index);
            let sends = matches!(
                argument,
                Argument::SentVector { .. } | Argument::SentMessage | Argument::SentMessages { .. }
            );
            match *argument {
                _ if address == 0 => {}
                Argument::Out(size) => {
                    _ = self.add(holder, address, length(size, address, arguments), Role::Anywhere)
                }
                Argument::Filled { capacity, unit, header } => {
                    let role = Role::Filled { total: Total::Result { unit, header }, before: 0 };
                    self.add(holder, address, length(capacity, address, arguments), role);
                }
                Argument::Sent { length } => {
                    _ = self.add(
                        holder,
                        address,
                        value(length),
                        Role::Sent { total: BYTES, before: 0 },
                    )
                }
                Argument::FilledVector { count } | Argument::SentVector { count } => {
                    self.add_vector(holder, address, value(count) as u32 as u64, BYTES, sends);
                }
                Argument::FilledMessage | Argument::SentMessage => {
                    let role = if sends { Role::Pointers } else { Role::Anywhere };
                    let header = self.add(holder, address, MESSAGE_SIZE, role);
                    self.add_message(header, 0, BYTES, sends);
                }
                Argument::FilledMessages { count } | Argument::SentMessages { count } => {
                    let count = MAX_VECTOR.min(value(count) as u32 as u64);
                    let array =
                        self.add(holder, address, count * MULTI_MESSAGE_SIZE, Role::Anywhere);
                    for index in 0..count {
                        self.add_message(
                            array,
                            index * MULTI_MESSAGE_SIZE,
                            Total::Message { array, index },
                            sends,
                        );
                    }
                }
                Argument::Nested { size, pointer_at, count_at, unit } => {
                    let index = self.add(holder, address, size.into(), Role::Anywhere);
                    let inner = Length::Inside { offset: count_at, unit, header: 0 };
                    if let Ok(pointer @ 1..) =
                        memory::read_u64(address.wrapping_add(pointer_at.into()))
                    {
                        let holder = Holder::Buffer { index, offset: pointer_at.into() };
                        self.add(
                            holder,
                            pointer,
                            length(inner, address, arguments),
                            Role::Anywhere,
                        );
                    }
                }
                _ => {}
            }
        }
        if crate::supervisor::shared().settings.audit == Audit::Understate(invocation.number as u64)
        {
            for buffer in self.list.iter_mut().filter(|it| matches!(it.role, Role::Anywhere)) {
                buffer.guest.length = buffer.guest.length.saturating_sub(1);
            }
        }
    }

    #[inline]
    fn add(&mut self, holder: Holder, address: u64, length: u64, role: Role) -> usize {
        let most = match role {
            Role::Pointers | Role::Anywhere => MAX_STRUCTURE,
            Role::Filled { before, .. } | Role::Sent { before, .. } => {
                MAX_TRANSFER.saturating_sub(before)
            }
        };
        self.list.push(Buffer {
            guest: Range::new(address, length.min(most)),
            role,
            holder,
            scratch: None,
        });
        self.list.len() - 1
    }

    fn add_vector(&mut self, holder: Holder, address: u64, count: u64, total: Total, sends: bool) {
        if count > MAX_VECTOR {
            return;
        }
        let index = self.add(holder, address, count * 16, Role::Pointers);
        let mut before = 0u64;
        for offset in (0..count * 16).step_by(16) {
            let Ok([start, length]) = memory::read_words(address.wrapping_add(offset)) else {
                return;
            };
            let role =
                if sends { Role::Sent { total, before } } else { Role::Filled { total, before } };
            if length != 0 {
                self.add(Holder::Buffer { index, offset }, start, length, role);
            }
            before = before.saturating_add(length);
        }
    }

    /// Adds what the `msghdr` at `offset` of buffer `index` points to.
    fn add_message(&mut self, index: usize, offset: u64, total: Total, sends: bool) {
        let header = memory::read_words(self.list[index].guest.start.wrapping_add(offset));
        let Ok([name, name_length, vector, count, control, control_length]) = header else {
            return;
        };
        let field = |at| Holder::Buffer { index, offset: offset + at };
        self.add_vector(field(16), vector, count, total, sends);
        for (at, address, length) in
            [(0, name, name_length as u32 as u64), (32, control, control_length)]
        {
            if !sends && address != 0 {
                self.add(field(at), address, length, Role::Anywhere);
            }
        }
    }

    pub fn sends(&self) -> bool {
        self.list.iter().any(|buffer| matches!(buffer.role, Role::Sent { .. }))
    }

    /// Each buffer, and whether the kernel may write it.
    pub fn ranges(&self) -> impl Iterator<Item = (Range, bool)> {
        self.list.iter().map(|buffer| {
            (buffer.guest, matches!(buffer.role, Role::Anywhere | Role::Filled { .. }))
        })
    }

    fn scratch_address(&self, offset: usize) -> u64 {
        self.scratch.as_ptr() as u64 + offset as u64
    }

    /// Where the kernel finds a buffer.
    fn address(&self, buffer: &Buffer) -> u64 {
        buffer.scratch.map_or(buffer.guest.start, |offset| self.scratch_address(offset))
    }

    /// # Safety
    /// These bytes have been written, or are about to be.
    unsafe fn scratch_bytes(&mut self, offset: usize, length: u64) -> &mut [u8] {
        assert!(offset + length as usize <= self.scratch.capacity());
        // SAFETY: they lie within the allocation.
        unsafe {
            core::slice::from_raw_parts_mut(self.scratch.as_mut_ptr().add(offset), length as usize)
        }
    }

    /// Points `arguments` at copies of what the kernel may write and, with `sent`, of what it sends.
    pub fn redirect(&mut self, arguments: &mut [u64; 6], sent: bool, regions: &Regions) {
        let mut size = 0;
        for buffer in &mut self.list {
            let copies = match buffer.role {
                Role::Sent { .. } if !sent => continue,
                Role::Anywhere => 2,
                _ => 1,
            };
            buffer.scratch = Some(size);
            size += (copies * buffer.guest.length as usize).next_multiple_of(16);
        }
        if size > self.scratch.capacity() {
            self.scratch = Vec::with_capacity(size.next_power_of_two());
        }
        for index in 0..self.list.len() {
            let Buffer { guest, role, holder, scratch: Some(offset) } = self.list[index] else {
                continue;
            };
            // SAFETY: they are about to be written, here or by the kernel.
            let copy = unsafe { self.scratch_bytes(offset, guest.length) };
            let is_good = match role {
                // A stack may have grown since the map last heard of it.
                Role::Filled { .. } => regions.at(guest.start).map_or_else(
                    || regions.stack_gap(guest.start).is_some(),
                    |(_, region)| region.protection.writable(),
                ),
                Role::Pointers | Role::Sent { .. } => memory::read(guest.start, copy).is_ok(),
                // A row may declare more than is there.
                Role::Anywhere => {
                    let readable = memory::read_prefix(guest.start, copy);
                    self.list[index].guest.length = readable as u64;
                    readable > 0
                }
            };
            let address = if is_good || guest.is_empty() {
                self.scratch_address(offset)
            } else {
                BAD_POINTER
            };
            match holder {
                Holder::Argument(index) => arguments[index] = address,
                Holder::Buffer { index, offset } => {
                    let outer =
                        self.list[index].scratch.expect("whatever holds a pointer is copied");
                    // SAFETY: they are about to be written.
                    unsafe { self.scratch_bytes(outer + offset as usize, 8) }
                        .copy_from_slice(&address.to_le_bytes());
                }
            }
        }
        for index in 0..self.list.len() {
            if let Buffer { guest, role: Role::Anywhere, scratch: Some(offset), .. } =
                self.list[index]
            {
                let length = guest.length as usize;
                // SAFETY: the first half was written above, and the second is about to be.
                unsafe { self.scratch_bytes(offset, 2 * guest.length) }
                    .copy_within(..length, length);
            }
        }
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
                match array.scratch {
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

    /// Calls `visit` with each run of bytes that the kernel wrote to scratch memory.
    ///
    /// Of a structure, only the bytes that changed count: another thread may have written the rest.
    fn each_written(&mut self, result: i64, mut visit: impl FnMut(u64, &[u8])) {
        for index in 0..self.list.len() {
            let buffer = self.list[index];
            match (buffer.role, buffer.scratch) {
                (Role::Filled { total, before }, Some(offset)) => {
                    let used = self.used(&buffer, total, before, result);
                    // SAFETY: the kernel says that it wrote these.
                    visit(used.start, unsafe { self.scratch_bytes(offset, used.length) });
                }
                (Role::Anywhere, Some(offset)) => {
                    // SAFETY: `redirect` wrote both halves.
                    let both = unsafe { self.scratch_bytes(offset, 2 * buffer.guest.length) };
                    let (now, before) = both.split_at(both.len() / 2);
                    let differs = |at: &usize| now[*at] != before[*at];
                    let mut from = 0;
                    while let Some(start) = (from..now.len()).find(differs) {
                        from = (start..now.len()).find(|at| !differs(at)).unwrap_or(now.len());
                        visit(buffer.guest.start + start as u64, &now[start..from]);
                    }
                }
                _ => {}
            }
        }
    }

    /// Copies a redirected call's outputs to the guest. Returns whether all of them fitted.
    pub fn copy_back(&mut self, result: i64) -> bool {
        let mut fitted = true;
        self.each_written(result, |address, bytes| fitted &= memory::write(address, bytes).is_ok());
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
        if self.scratch.capacity() > KEPT_SCRATCH {
            self.scratch = Vec::new();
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
                let Some(offset) = buffer.scratch.filter(|_| stage) else { continue };
                // SAFETY: `redirect` copied the buffer there.
                let copy = unsafe {
                    core::slice::from_raw_parts(
                        self.scratch.as_ptr().add(offset),
                        range.length as usize,
                    )
                };
                copy.chunks(MAX_DATA)
                    .for_each(|bytes| log.data(bytes, |bytes| Effect::Stage { bytes }));
                logged += range.length;
            } else if !range.is_empty() && log.slot().is_some() {
                let stores = stage && crate::supervisor::shared().settings.stores_output;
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
