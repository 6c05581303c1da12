//! The guest's system calls.
//!
//! A handler either completes its call, which logs it and steps over the instruction, or leaves
//! the task where it stands because a signal must be delivered first. The guest then makes the
//! call again, as after a restart.

mod advice;
mod async_io;
pub mod buffers;
pub mod dispatch;
mod ending;
mod files;
mod futex;
mod kernel;
pub mod locking;
mod memory_map;
mod neighbours;
mod quick;
mod remote_memory;
pub mod seccomp;
mod settings;
mod shape;
mod spawn;
mod transfer;

use crate::task::Task;

use core::mem::MaybeUninit;
use retake_runtime::memory::{self, Inaccessible};
use retake_runtime::sys;
use retake_syscalls::{Argument, Blocking, Custom, Handling, Lookup, MAX_ADDRESS, Row};
use retake_trace_format::record::{Call, Effect, EventKind};
use retake_trace_format::{Gpr, Range};

#[derive(Clone, Copy)]
pub struct Invocation {
    /// What the log shows.
    pub call: Call,
    /// What the kernel is asked, which a handler may change.
    pub number: i64,
    pub arguments: [u64; 6],
    pub row: &'static Row,
}

#[derive(Clone, Copy, Debug)]
pub struct Errno(pub i32);

impl From<Inaccessible> for Errno {
    fn from(_: Inaccessible) -> Self {
        Self(libc::EFAULT)
    }
}

/// Stores a call's optional output.
pub fn put_words<const N: usize>(address: u64, words: [u64; N]) -> Result<i64, Errno> {
    if address != 0 {
        memory::write(address, words.map(u64::to_le_bytes).as_flattened())?;
    }
    Ok(0)
}

/// Makes a call that the guest asked for, while the task has the turn.
pub fn for_guest(number: i64, arguments: [u64; 6]) -> i64 {
    // SAFETY: the call changes only what the guest could natively. Handlers keep calls that
    // change mappings away from the runtime's range.
    unsafe { sys::call(number, arguments) }
}

impl Task {
    pub fn syscall(&mut self) {
        if self.mailbox.has_signal() && self.machine.registers()[Gpr::Rax] != libc::SYS_pause as u64
        {
            return;
        }
        let registers = self.machine.registers();
        let (number, arguments) = (registers[Gpr::Rax] as u32, registers.syscall_arguments());
        let (mut call, pc) = (Call { number, arguments }, registers.pc);
        if self.dispatch.is_some_and(|dispatch| self.is_dispatched(dispatch, &call))
            || self.is_filtered(&call)
        {
            return;
        }
        let row = match retake_syscalls::lookup(number.into(), &arguments) {
            Lookup::Known(row) => row,
            Lookup::UnknownCall => {
                self.notice(
                    "unknown-syscall",
                    format_args!(
                        "system call {} is unknown to Retake, so it failed with ENOSYS",
                        number as i32
                    ),
                );
                return self.finish(call, sys::error(libc::ENOSYS));
            }
            Lookup::UnknownVariant { row, selector, errno } => {
                self.notice(
                    "unknown-syscall",
                    format_args!(
                        "{} {selector:#x} is unknown to Retake, so it failed with {}",
                        row.name,
                        errno_name(errno)
                    ),
                );
                return self.finish(call, sys::error(errno));
            }
        };
        for (index, argument) in call.arguments.iter_mut().enumerate() {
            *argument = if index < row.arguments.len() { *argument } else { 0 };
        }
        let invocation = &Invocation { call, number: number.into(), arguments, row };
        match row.handling {
            Handling::Plain | Handling::Select { .. } => self.plain(invocation),
            Handling::Custom(custom) => self.custom(custom, invocation),
            Handling::Refused { errno, reason, notice } => {
                if notice || self.wants_rseq(invocation.number) {
                    self.notice(
                        "refused-syscall",
                        format_args!(
                            "{} failed with {} because it cannot be recorded: {reason}",
                            row.name,
                            errno_name(errno)
                        ),
                    );
                }
                self.complete(invocation, sys::error(errno));
            }
        }
        if self.machine.registers().pc != pc {
            self.catch_up_with_files();
        }
    }

    fn plain(&mut self, invocation: &Invocation) {
        match invocation.number {
            number if !shape::needs_more_than_its_row(number) => _ = self.forward(invocation),
            // It would have slept for good, had the signal waited in the mailbox too long.
            libc::SYS_pause if self.mailbox.has_signal() => {
                self.complete(invocation, sys::error(libc::EINTR))
            }
            libc::SYS_unshare if invocation.arguments[0] & libc::CLONE_FILES as u64 != 0 => {
                self.unshare_descriptors();
                self.forward(invocation);
            }
            libc::SYS_futex if invocation.row.blocking == Blocking::Never => self.wake(invocation),
            libc::SYS_kill | libc::SYS_tkill | libc::SYS_tgkill | libc::SYS_pidfd_send_signal => {
                self.kill(invocation)
            }
            _ => _ = self.forward(invocation),
        }
    }

    fn custom(&mut self, custom: Custom, invocation: &Invocation) {
        if changes_memory_at_large(custom) {
            self.stop_the_others();
        }
        match custom {
            Custom::Mmap => self.mmap(invocation),
            Custom::Munmap => self.munmap(invocation),
            Custom::Mprotect => self.mprotect(invocation),
            Custom::Mremap => self.mremap(invocation),
            Custom::Madvise => self.madvise(invocation),
            Custom::Brk => self.brk(invocation),
            Custom::Shmat => self.shmat(invocation),
            Custom::Shmdt => self.shmdt(invocation),
            Custom::Mlockall => self.mlockall(invocation),
            Custom::Munlockall => self.munlockall(invocation),
            Custom::RemapFilePages => self.remap_file_pages(invocation),
            Custom::AsyncSetup => self.async_setup(invocation),
            Custom::AsyncDestroy => self.async_destroy(invocation),
            Custom::AsyncSubmit => self.async_submit(invocation),
            Custom::Dispatch => self.emulate(invocation, Self::set_dispatch),
            Custom::Clone => self.spawn(invocation),
            Custom::Exec => self.exec(invocation),
            Custom::Exit => self.exit(invocation),
            Custom::SetTidAddress => self.emulate(invocation, Self::set_tid_address),
            Custom::GetTidAddress => {
                self.emulate(invocation, |task, [_, place, ..]| put_words(place, [task.clear_tid]))
            }
            Custom::SetRobustList => self.emulate(invocation, Self::set_robust_list),
            Custom::PiFutex => self.priority_futex(invocation),
            Custom::Futex2 => self.futex2(invocation),
            Custom::ArchPrctl => self.arch_prctl(invocation),
            Custom::Sigaction => self.emulate(invocation, Self::sigaction),
            Custom::Sigprocmask => self.sigprocmask(invocation),
            Custom::Sigpending => self.emulate(invocation, Self::sigpending),
            Custom::Sigaltstack => self.emulate(invocation, Self::sigaltstack),
            Custom::Sigreturn => self.sigreturn(invocation),
            Custom::SchedYield => self.give_way(invocation),
            Custom::Clock => self.clock(invocation),
            Custom::Close => self.close(invocation),
            Custom::Dup => self.dup(invocation),
            Custom::Open => self.open(invocation),
            Custom::Resize => self.resize(invocation),
            Custom::Rewrite => self.rewrite(invocation),
            Custom::Transfer => self.transfer(invocation),
            Custom::Vmsplice => self.vmsplice(invocation),
            Custom::Rlimit => self.rlimit(invocation),
            Custom::Dumpable => self.emulate(invocation, Self::dumpable),
            Custom::Tsc => self.emulate(invocation, Self::time_stamp_counter),
            Custom::Seccomp => self.seccomp(invocation),
            Custom::ProcessVm => self.process_vm(invocation),
            Custom::SemaphoreValues => self.semaphore_values(invocation),
        }
    }

    /// Completes a call that the runtime answers itself, logging the outputs that its row declares.
    pub fn emulate(
        &mut self,
        invocation: &Invocation,
        answer: impl FnOnce(&mut Self, [u64; 6]) -> Result<i64, Errno>,
    ) {
        self.buffers.plan(invocation);
        let result =
            answer(self, invocation.arguments).unwrap_or_else(|Errno(errno)| sys::error(errno));
        self.complete(invocation, result);
        self.buffers.log_outputs(self.log, result);
    }

    /// Logs that a call returned, and steps over it. Its effects follow.
    #[inline]
    pub fn complete(&mut self, invocation: &Invocation, result: i64) {
        self.finish(invocation.call, result);
        self.log_arguments(invocation);
    }

    #[inline]
    pub fn finish(&mut self, call: Call, result: i64) {
        self.event(EventKind::Syscall { call, result });
        self.machine.registers_mut().complete_syscall(result);
        self.machine.tick();
    }

    /// Logs that a call begins. [`Task::finish`] completes it.
    pub fn enter(&mut self, invocation: &Invocation) {
        self.event(EventKind::Enter { call: invocation.call });
        self.log_arguments(invocation);
    }

    #[inline]
    fn log_arguments(&mut self, invocation: &Invocation) {
        for (index, argument) in invocation.row.arguments.iter().enumerate() {
            match *argument {
                Argument::Path => self.log_argument(index, invocation.arguments[index], None),
                Argument::Address { length } => {
                    let length =
                        MAX_ADDRESS.min(invocation.arguments[usize::from(length)] as u32 as u64);
                    self.log_argument(index, invocation.arguments[index], Some(length));
                }
                _ => {}
            }
        }
    }

    /// Without a length, it is a string.
    #[inline(never)]
    fn log_argument(&mut self, index: usize, address: u64, length: Option<u64>) {
        const STEP: u64 = 128;
        let mut room = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
        // An aligned step cannot cross into a page that the string does not reach.
        let string_length = || {
            let mut start = address;
            while start - address < libc::PATH_MAX as u64 - STEP {
                let part = Range::between(start, (start | (STEP - 1)).checked_add(1)?);
                let mut bytes = [MaybeUninit::uninit(); STEP as usize];
                let bytes = memory::read_into(start, &mut bytes[..part.length as usize]).ok()?;
                match bytes.iter().position(|byte| *byte == 0) {
                    Some(end) => return Some(start + end as u64 - address),
                    None => start = part.end(),
                }
            }
            Some(start - address)
        };
        if address != 0
            && let Some(length) = length.or_else(string_length)
            && let Ok(bytes) = memory::read_into(address, &mut room[..length as usize])
        {
            self.log.data(bytes, |bytes| Effect::Argument { index: index as u8, bytes });
        }
    }
}

/// Whether the call changes mappings, or memory that its row does not name.
fn changes_memory_at_large(custom: Custom) -> bool {
    use Custom::*;
    matches!(
        custom,
        Mmap | Munmap
            | Mprotect
            | Mremap
            | Brk
            | Shmat
            | Shmdt
            | RemapFilePages
            | AsyncSetup
            | AsyncDestroy
            | AsyncSubmit
            | Exec
            | Resize
            | Rewrite
            | ProcessVm
            | SemaphoreValues
    )
}

fn errno_name(errno: i32) -> &'static str {
    retake_syscalls::errno_name(errno).unwrap_or("an error")
}
