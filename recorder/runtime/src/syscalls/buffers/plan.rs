//! Finds a call's buffers from its row.

use super::{Buffer, Buffers, Holder, MAX_TRANSFER, MESSAGE_SIZE, MULTI_MESSAGE_SIZE, Role, Total};
use crate::protocol::Audit;
use crate::syscalls::Invocation;
use retake_runtime::layout::page_up;
use retake_runtime::memory;
use retake_syscalls::{Argument, Length, MAX_ADDRESS};
use retake_trace_format::{PAGE, Range};

/// No structure is larger. Where a length says more, the kernel gets a copy that faults here.
const MAX_STRUCTURE: u64 = 64 << 20;
const MAX_VECTOR: u64 = 1024;

/// `structure` is the address of the argument that the length belongs to.
fn length(length: Length, structure: u64, arguments: &[u64; 6]) -> u64 {
    let value = |index: u8| arguments[usize::from(index)];
    let int = |number: u64| (number as i32).max(0) as u64;
    let scaled = |count: u64, unit: u32, header: u32| {
        count.saturating_mul(unit.into()).saturating_add(header.into())
    };
    let word_at = |address| memory::read_u32(address).map_or(0, u64::from);
    let field = |offset: u32| structure.wrapping_add(offset.into());
    match length {
        Length::Fixed(size) | Length::Unstated { most: size } => size.into(),
        Length::Counted { argument, unit, header } => scaled(value(argument), unit, header),
        Length::CountedInt { argument, unit, header } => scaled(int(value(argument)), unit, header),
        // Some options take a negative length as a large one, and some write an `int` whatever it is.
        Length::Behind { argument, unit } => match word_at(value(argument)) {
            count if count > i32::MAX as u64 => PAGE * u64::from(unit),
            count => scaled(count, unit, 0).max(4),
        },
        Length::AddressBehind { argument } => int(word_at(value(argument))).min(MAX_ADDRESS),
        Length::Bits { argument } => int(value(argument)).div_ceil(64) * 8,
        Length::Pages { argument } => value(argument).div_ceil(PAGE),
        Length::Encoded => (arguments[1] & Length::ENCODED_BITS) >> 16,
        Length::Inside { offset, unit, header } => scaled(word_at(field(offset)), unit, header),
        Length::InsideLong { offset, unit, header } => {
            scaled(memory::read_u64(field(offset)).unwrap_or(0), unit, header)
        }
    }
}

impl Buffers {
    /// Must come before the call, which may change the lengths that it reads.
    #[inline]
    pub fn plan(&mut self, invocation: &Invocation) {
        const BYTES: Total = Total::Result { unit: 1, header: 0 };
        self.list.clear();
        (self.may_skip, self.needs_scratch) = (invocation.row.may_skip, false);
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
                    _ = self.add_output(holder, address, size, address, arguments)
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
                Argument::Nested { size, pointers } => {
                    let index = self.add_output(holder, address, size, address, arguments);
                    for &(offset, size) in pointers {
                        let offset = u64::from(offset);
                        if let Ok(start @ 1..) = memory::read_u64(address.wrapping_add(offset)) {
                            let holder = Holder::Buffer { index, offset };
                            self.add_output(holder, start, size, address, arguments);
                        }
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
    fn add_output(
        &mut self,
        holder: Holder,
        start: u64,
        size: Length,
        structure: u64,
        arguments: &[u64; 6],
    ) -> usize {
        let length = length(size, structure, arguments);
        let index = self.add(holder, start, length, Role::Anywhere);
        let buffer = &mut self.list[index];
        if matches!(size, Length::Pages { .. }) {
            // It is as large as the address space makes it.
            buffer.guest = Range::new(start, length);
        } else if matches!(size, Length::Unstated { .. }) || length > MAX_STRUCTURE {
            buffer.guest = Range::between(start, page_up(buffer.guest.end()));
            (buffer.is_open_ended, self.needs_scratch) = (true, true);
        }
        index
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
            is_open_ended: false,
            copy: None,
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
            [(0, name, MAX_ADDRESS.min(name_length as u32 as u64)), (32, control, control_length)]
        {
            if !sends && address != 0 {
                self.add(field(at), address, length, Role::Anywhere);
            }
        }
    }
}
