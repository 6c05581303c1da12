//! Calls the program's functions, in the timeline's scratch copy. No system call reaches the kernel.

use crate::timeline::Strayed;
use crate::{Debugger, Error};
use retake_trace_format::TaskId;
use retake_trace_format::record::Call;
use std::sync::atomic::Ordering;

const MAX_WRITE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    Returned,
    Signal(i32),
    /// It waits for another thread, and none runs.
    Blocked,
    Exited,
    Interrupted,
}

impl Debugger<'_> {
    /// Runs `task` alone from the state that it has been given, until its pc is `return_address`.
    pub fn finish_call(
        &mut self,
        task: TaskId,
        return_address: u64,
        print: &mut dyn FnMut(&[u8]),
    ) -> Result<CallEnd, Error> {
        while !self.settings.interrupt.load(Ordering::Relaxed) {
            let call = match self.timeline.scratch()?.stray(task, return_address)? {
                Strayed::Arrived => return Ok(CallEnd::Returned),
                Strayed::Fault(signal) => return Ok(CallEnd::Signal(signal)),
                Strayed::Paused => continue,
                Strayed::Syscall(call) => call,
            };
            let result = match self.pretend(task, &call, print)? {
                Ok(result) => result,
                Err(end) => return Ok(end),
            };
            let mut state = self.state(task)?;
            state.registers.complete_syscall(result);
            self.timeline.scratch()?.set_state(task, state)?;
        }
        Ok(CallEnd::Interrupted)
    }

    /// Enough for `malloc` and `printf`.
    fn pretend(
        &mut self,
        task: TaskId,
        call: &Call,
        print: &mut dyn FnMut(&[u8]),
    ) -> Result<Result<i64, CallEnd>, Error> {
        let [first, second, third, fourth, ..] = call.arguments;
        let ids = self.trace.task(task).map_or((0, 0), |task| (task.pid, task.tid));
        Ok(Ok(match i64::from(call.number) {
            libc::SYS_write if matches!(first, 1 | 2) => {
                let bytes = self.read(second, third.min(MAX_WRITE))?;
                print(&bytes);
                bytes.len() as i64
            }
            libc::SYS_mmap
                if fourth as i32 & (libc::MAP_ANONYMOUS | libc::MAP_FIXED)
                    == libc::MAP_ANONYMOUS =>
            {
                self.timeline
                    .scratch()?
                    .allocate(second)?
                    .map_or(-i64::from(libc::ENOMEM), |at| at as i64)
            }
            libc::SYS_futex
                if matches!(
                    second as i32 & libc::FUTEX_CMD_MASK,
                    libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI
                ) =>
            {
                return Ok(Err(CallEnd::Blocked));
            }
            libc::SYS_tgkill => return Ok(Err(CallEnd::Signal(third as i32))),
            libc::SYS_tkill => return Ok(Err(CallEnd::Signal(second as i32))),
            libc::SYS_exit | libc::SYS_exit_group => return Ok(Err(CallEnd::Exited)),
            libc::SYS_getpid => ids.0.into(),
            libc::SYS_gettid => ids.1.into(),
            // For `brk` this is a refusal, after which `malloc` turns to `mmap`.
            libc::SYS_brk
            | libc::SYS_munmap
            | libc::SYS_mprotect
            | libc::SYS_madvise
            | libc::SYS_futex
            | libc::SYS_rt_sigprocmask => 0,
            _ => -i64::from(libc::ENOSYS),
        }))
    }
}
