//! Calls that move data without the guest's memory in between.
//!
//! What reaches a standard stream this way cannot be regenerated, so the log keeps it.

use super::{Invocation, for_guest};
use crate::descriptors::{self, Kind};
use crate::file_changes;
use crate::output::Until;
use crate::task::Task;
use retake_runtime::{memory, sys};
use retake_syscalls::Lookup;
use retake_trace_format::Range;
use retake_trace_format::record::{Effect, MAX_DATA, Stream};

/// Where data comes from or goes to: a descriptor, and the offset if the call names one.
#[derive(Clone, Copy)]
struct End {
    fd: u64,
    offset_at: u64,
}

impl End {
    fn offset(self) -> Option<u64> {
        match self.offset_at {
            0 => descriptors::offset(self.fd),
            address => memory::read_u64(address).ok(),
        }
    }
}

impl Task {
    pub fn transfer(&mut self, invocation: &Invocation) {
        let [a, b, c, d, e, _] = invocation.arguments;
        let end = |fd, offset_at| End { fd, offset_at };
        let (from, to, length) = match invocation.number {
            libc::SYS_sendfile => (end(b, c), end(a, 0), d),
            libc::SYS_tee => (end(a, 0), end(b, 0), c),
            _ => (end(a, b), end(c, d), e),
        };
        let Some(target) = self.descriptors.borrow_mut().get(to.fd) else {
            self.forward(invocation);
            return;
        };
        let source = self.descriptors.borrow_mut().get(from.fd).map(|source| source.kind);
        let result = match (target.output, source) {
            (Some(stream), Some(Kind::File(_))) => {
                let start = from.offset().unwrap_or(0);
                self.execute(invocation, |task, arguments| {
                    task.lock_output(stream, Until::Signalled).then_some(())?;
                    let result = task.call_kernel(invocation, arguments);
                    let staged = task.stage_from_file(
                        from.fd,
                        Range::new(start, result.unwrap_or(0).max(0) as u64),
                    );
                    task.finish_output(stream, staged);
                    result
                })
            }
            (Some(stream), Some(_))
                if invocation.number == libc::SYS_tee && target.kind == Kind::MayWait =>
            {
                self.execute(invocation, |task, arguments| task.relay_copy(arguments, stream))
            }
            (Some(stream), Some(_))
                if invocation.number == libc::SYS_splice && to.offset_at == 0 && length != 0 =>
            {
                self.execute(invocation, |task, _| task.relay(from.fd, to.fd, length, stream))
            }
            (output, _) => {
                let result = self.forward(invocation);
                if output.is_some() && result > Some(0) {
                    self.notice(
                        "lost-output",
                        format_args!(
                            "the replay will lack what {} wrote to a standard stream",
                            invocation.row.name
                        ),
                    );
                }
                result
            }
        };
        if let (Kind::File(identity), Some(moved @ 1..)) = (target.kind, result)
            && file_changes::may_be_mapped(identity)
        {
            let start = to.offset().unwrap_or(0).saturating_sub(moved as u64);
            file_changes::publish(identity, Range::new(start, moved as u64));
        }
    }

    /// Returns how many bytes it staged.
    fn stage_from_file(&mut self, fd: u64, range: Range) -> u64 {
        let mut piece = [0u8; MAX_DATA];
        let mut done = 0;
        while done < range.length && self.log.slot().is_some() {
            let wanted = (range.length - done).min(MAX_DATA as u64);
            // SAFETY: the kernel writes only `piece`.
            let read @ 1.. = (unsafe {
                sys::call(
                    libc::SYS_pread64,
                    [fd, sys::output(&mut piece), wanted, range.start + done],
                )
            }) else {
                break;
            };
            self.log.data(&piece[..read as usize], |bytes| Effect::Stage { bytes });
            done += read as u64;
        }
        done
    }

    /// Moves data that cannot be read again, by reading it and then writing all of it.
    fn relay(&mut self, from: u64, to: u64, length: u64, stream: Stream) -> Option<i64> {
        let mut piece = [0u8; MAX_DATA];
        let arguments = [from, sys::output(&mut piece), length.min(MAX_DATA as u64), 0, 0, 0];
        // SAFETY: the kernel writes only `piece`.
        let read = unsafe { self.mailbox.call(libc::SYS_read, &arguments) }?;
        if read <= 0 {
            return Some(read);
        }
        self.lock_output(stream, Until::Forever);
        self.log.data(&piece[..read as usize], |bytes| Effect::Stage { bytes });
        let (mut done, mut result) = (0, 0);
        while done < read {
            result = for_guest(
                libc::SYS_write,
                [to, sys::input(&piece) + done as u64, (read - done) as u64, 0, 0, 0],
            );
            match -result as i32 {
                ..0 => done += result,
                libc::EAGAIN | libc::EINTR => {
                    let mut wait =
                        libc::pollfd { fd: to as i32, events: libc::POLLOUT, revents: 0 };
                    // SAFETY: the kernel writes only `wait`.
                    unsafe { sys::call(libc::SYS_poll, [sys::output(&mut wait), 1, u64::MAX]) };
                }
                _ => break,
            }
        }
        self.finish_output(stream, done as u64);
        Some(if done > 0 { done } else { result })
    }

    /// `tee`, by way of a pipe of our own.
    fn relay_copy(
        &mut self,
        [from, to, length, flags, ..]: [u64; 6],
        stream: Stream,
    ) -> Option<i64> {
        let mut pipe = [0u32; 2];
        // SAFETY: the kernel writes only `pipe`.
        let made =
            unsafe { sys::call(libc::SYS_pipe2, [sys::output(&mut pipe), libc::O_CLOEXEC as u64]) };
        if made != 0 {
            return Some(made);
        }
        let [reader, writer] = pipe.map(u64::from);
        // SAFETY: it touches no memory.
        let result = match unsafe {
            self.mailbox
                .call(libc::SYS_tee, &[from, writer, length.min(MAX_DATA as u64), flags, 0, 0])
        } {
            Some(copied @ 1..) => self.relay(reader, to, copied as u64, stream),
            result => result,
        };
        for fd in [reader, writer] {
            for_guest(libc::SYS_close, [fd, 0, 0, 0, 0, 0]);
        }
        result
    }

    /// `vmsplice` reads or writes, by which end of the pipe it is given.
    pub fn vmsplice(&mut self, invocation: &Invocation) {
        let fd = invocation.arguments[0];
        let writes =
            descriptors::query(fd, libc::F_GETFL) as i32 & libc::O_ACCMODE != libc::O_RDONLY;
        let mut invocation = *invocation;
        if writes
            && let Lookup::Known(row) = retake_syscalls::lookup(libc::SYS_writev as u64, &[0; 6])
        {
            invocation.row = row;
            // The pipe would go on referring to the pages, so the output could still change.
            if self
                .descriptors
                .borrow_mut()
                .get(fd)
                .is_some_and(|pipe| pipe.output.is_some() && pipe.kind == Kind::MayWait)
            {
                invocation.number = libc::SYS_writev;
            }
        }
        self.forward(&invocation);
    }

    pub fn semaphore_values(&mut self, invocation: &Invocation) {
        const COUNT_WORD: usize = 10;
        let [set, _, _, values, ..] = invocation.arguments;
        let mut description = [0u64; 13];
        // SAFETY: that is the size of a `semid64_ds`.
        unsafe {
            sys::call(
                libc::SYS_semctl,
                [set, 0, libc::IPC_STAT as u64, sys::output(&mut description)],
            )
        };
        if self.forward(invocation).is_some() {
            self.log.memory(Range::new(values, 2 * description[COUNT_WORD]));
        }
    }
}
