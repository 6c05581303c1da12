//! The quick path for simple calls, which logs the same records as the general one.
//!
//! It is all inlined into the loop that runs guest code. A call or a return of ours between the
//! guest's would upset the prediction of those, and a return after the kernel has run is always
//! mispredicted. Whatever is unusual goes to the general path, before the call or after it.

use super::buffers::{self, CHECKED_BYTES, MAX_TRANSFER};
use super::kernel::{Attempt, INTERRUPTED};
use super::shape::{Buffer, SHAPES, Shape};
use super::{Invocation, settings};
use crate::descriptors::Kind;
use crate::protocol::Slot;
use crate::supervisor::shared;
use crate::task::Task;
use crate::{audit, clock, file_changes, turns};
use core::sync::atomic::Ordering::Acquire;
use retake_runtime::{Departure, Resumptions, Runner, Stop, memory, sys};
use retake_syscalls::{Blocking, Lookup};
use retake_trace_format::flat::{self, SENT_ROOM, SYSCALL_ROOM, WRITE_ROOM};
use retake_trace_format::record::{Call, MAX_DATA};
use retake_trace_format::{Gpr, Range};

const FAULTED: i64 = sys::error(libc::EFAULT);

enum Quickly {
    /// The call is still to be made.
    Declined,
    /// It is logged and stepped over, and the engine is as it was.
    Done,
    /// The general path has completed it.
    HandedOver,
}

impl Task {
    /// Whether nothing has a say in the task's calls. No quick call changes that.
    #[inline(always)]
    pub fn may_call_quickly(&self) -> bool {
        !audit::is_on() && !self.is_chaotic() && self.dispatch.is_none() && self.is_unfiltered()
    }

    /// Runs plain code, and its simple calls, until it leaves for anything else. An error is what
    /// [`Task::run_guest`] is to return.
    #[inline(never)]
    pub fn run_with_quick_calls(&mut self, mut runner: Runner) -> Result<Departure, Option<Stop>> {
        let mut resumptions = Resumptions::default();
        loop {
            // SAFETY: the task's machine and handlers are installed, and it keeps the turn.
            let departure = unsafe { runner.run(self.machine, |_| false) };
            if !departure.is_syscall() {
                return Ok(departure);
            }
            match self.call_quickly() {
                Quickly::Declined => return Err(Some(Stop::Syscall)),
                Quickly::Done if !self.has_news() => {}
                Quickly::Done | Quickly::HandedOver => {
                    self.catch_up_with_files();
                    self.after_call();
                    return Err(None);
                }
            }
            let (engine, machine) = self.engine();
            runner = resumptions.enter(engine, machine)?;
        }
    }

    /// Whether anything has come up that the task must see to before it goes on from a call.
    #[inline(always)]
    fn has_news(&mut self) -> bool {
        self.mailbox.has_signal()
            || turns::turn().anyone_waits()
            || self.is_behind_on_files()
            || self.is_invited()
    }

    #[inline(always)]
    fn call_quickly(&mut self) -> Quickly {
        // The commonest calls each get a copy of the code, with the shape compiled into it.
        macro_rules! specialise {
            ($($name:ident),*) => {
                match self.machine.registers()[Gpr::Rax] as u32 as i64 {
                    $(libc::$name => {
                        self.call_in_shape(libc::$name, &const { SHAPES[libc::$name as usize].unwrap() })
                    })*
                    number => match SHAPES.get(number as usize) {
                        Some(Some(shape)) => self.call_in_shape(number, shape),
                        _ => Quickly::Declined,
                    },
                }
            };
        }
        specialise!(SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_clock_gettime)
    }

    #[inline(always)]
    fn call_in_shape(&mut self, number: i64, shape: &Shape) -> Quickly {
        let is_simple = shape.admits(|index| self.argument(index));
        let Some(slot) = self.log.slot().filter(|_| is_simple) else { return Quickly::Declined };
        let sends = matches!(shape.buffer, Buffer::Sent { .. });
        let mut kind = None;
        if sends || shape.blocking == Blocking::OnStream {
            match self.descriptors.borrow_mut().get(self.argument(0)) {
                Some(it) if !(sends && it.output.is_some()) => kind = Some(it.kind),
                _ => return Quickly::Declined,
            }
        }
        let mut attempt = Attempt { result: 0, signals_before: 0, began: 0 };
        if shape.blocking != Blocking::Never {
            if !self.signals.deferred.is_empty() {
                return Quickly::Declined;
            }
            if shape.blocking == Blocking::Maybe || kind == Some(Kind::MayWait) {
                if !self.is_alone() {
                    return Quickly::Declined;
                }
                let call = self.logged_call(shape);
                slot.show_waiting(self.machine.position(), self.machine.digest(), &call);
            }
            if shape.timeout.is_some_and(|index| self.argument(index) as i32 > 0) {
                attempt.began = clock::monotonic();
            }
        }
        attempt.signals_before = slot.signals_seen.load(Acquire);
        let arguments = self.machine.registers().syscall_arguments();
        let result = match shape.is_clock {
            true if self.mailbox.has_signal() => None,
            true => settings::read_clock(number, arguments[0], arguments[1]),
            // SAFETY: the row says that the call only writes the guest's memory.
            false => unsafe { self.mailbox.call_noting::<false>(number, &arguments) },
        };
        let Some(result) = result else { return Quickly::Declined };
        if self.log_quickly(slot, shape, kind, Attempt { result, ..attempt }).is_none() {
            return self.conclude(shape, Attempt { result, ..attempt });
        }
        self.machine.registers_mut().complete_syscall(result);
        self.machine.tick();
        Quickly::Done
    }

    #[inline(always)]
    fn argument(&self, index: u8) -> u64 {
        use Gpr::*;
        let registers: &'static [Gpr; 6] = &[Rdi, Rsi, Rdx, R10, R8, R9];
        self.machine.registers()[registers[usize::from(index)]]
    }

    #[inline(always)]
    fn logged_call(&self, shape: &Shape) -> Call {
        let argument = |index| if index < shape.count { self.argument(index) } else { 0 };
        let arguments = [0, 1, 2, 3, 4, 5].map(argument);
        Call { number: self.machine.registers()[Gpr::Rax] as u32, arguments }
    }

    /// Logs the call and its effect, or nothing at all.
    #[inline(always)]
    fn log_quickly(
        &mut self,
        slot: &Slot,
        shape: &Shape,
        kind: Option<Kind>,
        Attempt { result, signals_before, .. }: Attempt,
    ) -> Option<()> {
        let stamp = shared().draw_stamp();
        if matches!(result, INTERRUPTED | FAULTED)
            || slot.signals_seen.load(Acquire) != signals_before
        {
            return None;
        }
        let (address, done) = (self.argument(shape.pointer), result.max(0) as u64);
        let (mut written, mut sent) = (0, None);
        match shape.buffer {
            Buffer::None => {}
            _ if address == 0 => {}
            Buffer::Out { size } => written = size.into(),
            Buffer::Filled { count, is_int, unit } => {
                let count = self.argument(count);
                let count = if is_int { (count as i32).max(0) as u64 } else { count };
                let capacity = count.saturating_mul(unit.into()).min(MAX_TRANSFER);
                written = done.saturating_mul(unit.into()).min(capacity);
                if result != 0 && written != capacity {
                    let reads_file = kind.is_some_and(|kind| kind != Kind::MayWait);
                    let (whole, regions) =
                        (Range::new(address, capacity), self.space().engine.regions());
                    if buffers::may_hold_uncounted(whole, written, reads_file, regions) {
                        return None;
                    }
                }
            }
            Buffer::Sent { length } => {
                match kind {
                    Some(Kind::File(file)) if file_changes::may_be_mapped(file) => return None,
                    Some(Kind::ProcessMemory) => return None,
                    _ => {}
                }
                let range = Range::new(address, done.min(self.argument(length)).min(CHECKED_BYTES));
                if !range.is_empty() {
                    sent = Some((range, memory::digest(range, |_| {}).ok()?));
                }
            }
        }
        let written = Some(written as usize).filter(|length| *length <= MAX_DATA)?;
        // SAFETY: nothing else is logged meanwhile, since memory has no observer in serial mode.
        let room = unsafe { self.log.room(slot, SYSCALL_ROOM + SENT_ROOM + written) }?;
        let place = (stamp, self.machine.position(), self.machine.digest());
        let call = self.logged_call(shape);
        let mut size = flat::syscall(room.first_chunk_mut()?, place, &call, result);
        if written != 0 {
            let (head, bytes) = room[size..].split_first_chunk_mut()?;
            flat::write(head, address, written);
            memory::read(address, &mut bytes[..written]).ok()?;
            size += WRITE_ROOM + written;
        } else if let Some((range, digest)) = sent {
            flat::sent(room[size..].first_chunk_mut()?, range, digest);
            size += SENT_ROOM;
        }
        self.log.commit(slot, size);
        Some(())
    }

    /// Hands a call that has been made to the general path. A simple call's buffers follow from its
    /// arguments alone, so they can still be planned.
    #[inline(never)]
    fn conclude(&mut self, shape: &Shape, attempt: Attempt) -> Quickly {
        let (call, arguments) =
            (self.logged_call(shape), self.machine.registers().syscall_arguments());
        let Lookup::Known(row) = retake_syscalls::lookup(call.number.into(), &arguments) else {
            unreachable!("a shape comes from a row")
        };
        let invocation = &Invocation { call, number: call.number.into(), arguments, row };
        let result = self.execute(invocation, |task, _| task.follow_up(invocation, attempt));
        result.map_or(Quickly::Declined, |_| Quickly::HandedOver)
    }
}
