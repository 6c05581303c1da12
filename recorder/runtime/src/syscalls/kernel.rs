//! Passes a call to the kernel, as its row describes it.

use super::Invocation;
use crate::descriptors::{self, Descriptor, Kind};
use crate::output::Until;
use crate::task::Task;
use crate::{audit, clock, file_changes, mirrors, order};
use core::sync::atomic::Ordering;
use retake_runtime::{memory, sys};
use retake_syscalls::{Argument, Blocking};
use retake_trace_format::Range;
use retake_trace_format::record::{EventKind, Stream};

pub const INTERRUPTED: i64 = sys::error(libc::EINTR);

/// A call that the kernel has returned from.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub result: i64,
    pub signals_before: u32,
    /// If it has a timeout: when it was made.
    pub began: u64,
}

impl Task {
    /// Returns the call's result, or `None` if a signal comes first.
    #[inline]
    pub fn forward(&mut self, invocation: &Invocation) -> Option<i64> {
        self.execute(invocation, |task, arguments| task.call_kernel(invocation, arguments))
    }

    /// Like [`Task::forward`], with `kernel` in place of the call. That may run without the turn.
    #[inline]
    pub fn execute(
        &mut self,
        invocation: &Invocation,
        kernel: impl FnOnce(&mut Self, [u64; 6]) -> Option<i64>,
    ) -> Option<i64> {
        self.buffers.plan(invocation);
        let sends = self.buffers.sends();
        let blocking = invocation.row.blocking;
        let descriptor = (sends || blocking == Blocking::OnStream)
            .then(|| self.descriptors.borrow_mut().get(invocation.arguments[0]))
            .flatten();
        let may_block = descriptors::may_block(blocking, || descriptor);
        let output = descriptor.filter(|_| sends).and_then(|descriptor| descriptor.output);
        let mask = waiting_mask(invocation);
        // Output from shared memory is kept, and only a copy can be both kept and written.
        let needs_copy = self.buffers.needs_scratch()
            || (output.is_some()
                && self.buffers.ranges().any(|(range, _)| mirrors::overlap(range)));
        let result = if needs_copy || (may_block && !self.is_alone()) {
            self.execute_without_turn(invocation, output, kernel)?
        } else {
            if let Some(slot) = self.log.slot().filter(|_| may_block) {
                slot.show_waiting(self.machine.position(), self.machine.digest(), &invocation.call);
            }
            if order::with(|order| order.is_parallel()) {
                self.claim_buffers(descriptor.filter(|_| sends));
            }
            let result = self.execute_in_turn(invocation, output, kernel)?;
            if self.buffers.fell_short(result) {
                self.log_uncounted(invocation, result, descriptor.is_some() && !may_block);
            }
            result
        };
        if result == INTERRUPTED && self.mailbox.has_signal() {
            self.signals.interrupted_mask = mask;
        } else if let Some(descriptor) = descriptor.filter(|_| sends && result > 0) {
            self.wrote(invocation, descriptor, result as u64);
        }
        Some(result)
    }

    /// Takes what the kernel is about to touch, which includes any mapping of a file that it writes.
    fn claim_buffers(&mut self, destination: Option<Descriptor>) {
        match destination.map(|descriptor| descriptor.kind) {
            Some(Kind::File(identity)) if file_changes::may_be_mapped(identity) => {
                self.stop_the_others()
            }
            Some(Kind::ProcessMemory) => self.stop_the_others(),
            _ => self.buffers.ranges().for_each(|(range, writes)| {
                order::with(|order| order.claim_for_runtime(range, writes))
            }),
        }
    }

    #[inline]
    fn execute_in_turn(
        &mut self,
        invocation: &Invocation,
        output: Option<Stream>,
        kernel: impl FnOnce(&mut Self, [u64; 6]) -> Option<i64>,
    ) -> Option<i64> {
        if output.is_some_and(|stream| !self.lock_output(stream, Until::Signalled)) {
            return None;
        }
        let Some(result) = kernel(self, invocation.arguments) else {
            self.unlock_outputs();
            return None;
        };
        match output {
            Some(_) => self.complete_write(invocation, result),
            None => self.complete(invocation, result),
        }
        self.buffers.log_outputs(self.log, result);
        let sent = self.buffers.log_sent(self.log, Some(result), output.is_some());
        if let Some(stream) = output {
            self.finish_output(stream, sent);
        }
        Some(result)
    }

    /// [`Task::complete`], for a write to a standard stream.
    fn complete_write(&mut self, invocation: &Invocation, result: i64) {
        let kind = EventKind::Syscall { call: invocation.call, result };
        self.stamped_event(self.stamp_of_write(), kind);
        self.machine.registers_mut().complete_syscall(result);
        self.machine.tick();
        self.log_arguments(invocation);
    }

    #[inline(never)]
    fn log_uncounted(&mut self, invocation: &Invocation, result: i64, reads_file: bool) {
        let flags = || descriptors::query(invocation.arguments[0], libc::F_GETFL);
        let is_direct = || reads_file && flags() as i32 & libc::O_DIRECT != 0;
        let (buffers, log) = (core::mem::take(&mut self.buffers), self.log);
        buffers.log_uncounted(log, result, self.space().engine.regions(), is_direct);
        self.buffers = buffers;
    }

    #[inline(never)]
    fn execute_without_turn(
        &mut self,
        invocation: &Invocation,
        output: Option<Stream>,
        kernel: impl FnOnce(&mut Self, [u64; 6]) -> Option<i64>,
    ) -> Option<i64> {
        let mut arguments = invocation.arguments;
        let mut buffers = core::mem::take(&mut self.buffers);
        buffers.redirect(&mut arguments, output.is_some(), self.space().engine.regions());
        self.buffers = buffers;
        self.enter(invocation);
        let staged = self.buffers.log_sent(self.log, None, output.is_some());
        self.release();
        let may_write = output.is_none_or(|stream| self.lock_output(stream, Until::Signalled));
        let result = may_write.then(|| kernel(self, arguments)).flatten();
        if let Some(stream) = output {
            self.finish_output(stream, self.buffers.sent(result.unwrap_or(0)).min(staged));
        }
        self.acquire(true);
        let result = result?;
        let fitted = self.buffers.copy_back(result);
        let shown = if fitted { result } else { sys::error(libc::EFAULT) };
        self.finish(invocation.call, shown);
        if audit::is_on()
            && let Some(address) = self.buffers.overrun(result)
        {
            self.report_unlogged(&invocation.call, format_args!("wrote the byte at {address:#x}"));
        }
        self.buffers.log_copies(self.log, result, fitted);
        Some(shown)
    }

    /// Makes the call, and hides what ptrace does to it: a signal that the program ignores still
    /// reaches the tracer, and so interrupts a call that it would not natively.
    #[inline]
    pub fn call_kernel(&mut self, invocation: &Invocation, arguments: [u64; 6]) -> Option<i64> {
        if invocation.row.blocking == Blocking::Never {
            // SAFETY: the row says that the call only writes the guest's memory.
            return unsafe { self.mailbox.call(invocation.number, &arguments) };
        }
        self.persist(invocation, arguments, Timeout::of(invocation, clock::monotonic), None)
    }

    /// The rest of [`Task::call_kernel`], after a first attempt.
    pub fn follow_up(&mut self, invocation: &Invocation, first: Attempt) -> Option<i64> {
        if invocation.row.blocking == Blocking::Never {
            return Some(first.result);
        }
        let timeout = Timeout::of(invocation, || first.began);
        self.persist(invocation, invocation.arguments, timeout, Some(first))
    }

    #[inline(always)]
    fn persist(
        &mut self,
        invocation: &Invocation,
        mut arguments: [u64; 6],
        mut timeout: Option<Timeout>,
        mut made: Option<Attempt>,
    ) -> Option<i64> {
        loop {
            let (signals_before, result) = match made.take() {
                Some(attempt) => (attempt.signals_before, attempt.result),
                None => (
                    self.signals_seen(),
                    self.with_deferred_pending(|task| {
                        // SAFETY: the row says that the call only writes the guest's or scratch memory.
                        unsafe { task.mailbox.call(invocation.number, &arguments) }
                    })?,
                ),
            };
            if result > 0 && self.signals_seen() != signals_before {
                return Some(self.send_the_rest(invocation, result));
            } else if result != INTERRUPTED || self.mailbox.has_signal() {
                return Some(result);
            } else if let Some(timeout) = &mut timeout {
                timeout.shorten(&mut arguments);
            }
        }
    }

    #[inline]
    fn signals_seen(&self) -> u32 {
        self.log.slot().map_or(0, |slot| slot.signals_seen.load(Ordering::Acquire))
    }

    #[cold]
    fn send_the_rest(&mut self, invocation: &Invocation, mut done: i64) -> i64 {
        let [fd, _, message_flags, flags, ..] = invocation.arguments;
        let (number, flags) = match invocation.number {
            libc::SYS_write | libc::SYS_writev => (libc::SYS_write, 0),
            libc::SYS_sendto => (libc::SYS_sendto, flags),
            libc::SYS_sendmsg => (libc::SYS_sendto, message_flags),
            _ => return done,
        };
        while let Some(rest) = self.buffers.unsent(done as u64) {
            // SAFETY: the kernel only reads.
            match unsafe { self.mailbox.call(number, &[fd, rest.start, rest.length, flags, 0, 0]) }
            {
                Some(sent @ 1..) => done += sent,
                _ => break,
            }
        }
        done
    }

    /// After `length` bytes went to a descriptor, accounts for the memory that may have changed.
    #[inline]
    fn wrote(&mut self, invocation: &Invocation, descriptor: Descriptor, length: u64) {
        let [fd, _, _, offset, _, flags] = invocation.arguments;
        let offsets = || {
            let is_positioned = matches!(
                invocation.number,
                libc::SYS_pwrite64 | libc::SYS_pwritev | libc::SYS_pwritev2
            );
            let appends = || {
                let is_asked =
                    invocation.number == libc::SYS_pwritev2 && flags as i32 & libc::RWF_APPEND != 0;
                is_asked || descriptors::query(fd, libc::F_GETFL) as i32 & libc::O_APPEND != 0
            };
            match is_positioned && offset != u64::MAX {
                // The kernel then ignores the offset.
                true if descriptor.kind != Kind::ProcessMemory && appends() => {
                    file_changes::from(0)
                }
                true => Range::new(offset, length),
                false => {
                    Range::new(descriptors::offset(fd).unwrap_or(0).saturating_sub(length), length)
                }
            }
        };
        match descriptor.kind {
            Kind::File(identity) if file_changes::may_be_mapped(identity) => {
                file_changes::publish(identity, offsets())
            }
            Kind::ProcessMemory => self.wrote_to_memory_file(fd, offsets()),
            _ => {}
        }
    }
}

/// The signal mask that holds while the call waits, if it has its own.
#[inline]
fn waiting_mask(invocation: &Invocation) -> Option<u64> {
    let mut arguments = invocation.row.arguments.iter().zip(invocation.arguments);
    let address = arguments.find_map(|(argument, address)| match argument {
        Argument::Mask => Some(address),
        Argument::MaskPointer if address != 0 => memory::read_u64(address).ok(),
        _ => None,
    });
    memory::read_u64(address.filter(|address| *address != 0)?).ok()
}

/// A relative timeout that the kernel does not count down for us.
struct Timeout {
    argument: usize,
    in_milliseconds: bool,
    deadline: u64,
    remaining: [u64; 2],
}

impl Timeout {
    #[inline]
    fn of(invocation: &Invocation, began: impl FnOnce() -> u64) -> Option<Self> {
        let mut arguments = invocation.row.arguments.iter().zip(invocation.arguments).enumerate();
        let (argument, in_milliseconds, length) =
            arguments.find_map(|(index, (argument, value))| match argument {
                Argument::TimeoutMs if value as i32 > 0 => {
                    Some((index, true, u64::from(value as u32) * 1_000_000))
                }
                Argument::Timeout if value != 0 => {
                    Some((index, false, clock::nanoseconds(memory::read_words(value).ok()?)))
                }
                _ => None,
            })?;
        let deadline = began().saturating_add(length);
        Some(Self { argument, in_milliseconds, deadline, remaining: [0; 2] })
    }

    fn shorten(&mut self, arguments: &mut [u64; 6]) {
        let left = self.deadline.saturating_sub(clock::monotonic());
        self.remaining = [left / 1_000_000_000, left % 1_000_000_000];
        arguments[self.argument] = match self.in_milliseconds {
            true => left.div_ceil(1_000_000),
            false => sys::input(&self.remaining),
        };
    }
}
