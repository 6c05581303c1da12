//! Holds a recorder's supervising thread at a chosen system call. A kill by the clock would seldom
//! land in the few microseconds of an exec's set-up, or of closing the trace.

use crate::harness::{Job, Run};
use nix::sys::ptrace;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// It makes the trace's folder.
    Start,
    /// It hears of a fork, a new thread or an exec.
    Birth,
    /// It has read a tracee's registers, and so knows it to be alive.
    Registers,
    /// It hears that a thread or process has ended.
    Exit,
    /// It hears that the command has ended, and will close the trace.
    Closing,
}

/// A recorder that stands at the entry to a system call, or at the exit from one.
pub struct Stepper {
    recorder: Pid,
    /// The first that it has waited for.
    command: Option<u64>,
}

impl Stepper {
    pub fn start(record: &mut Command) -> (Job, Self) {
        // SAFETY: `ptrace` is async-signal-safe.
        let job = unsafe { record.pre_exec(|| Ok(ptrace::traceme()?)) }.start();
        waitpid(job.pid(), None).unwrap();
        ptrace::setoptions(job.pid(), ptrace::Options::PTRACE_O_TRACESYSGOOD).unwrap();
        let stepper = Self { recorder: job.pid(), command: None };
        (job, stepper)
    }

    /// Goes on to the next stop, and says what it marks. `None` if the recorder is about to exit.
    pub fn step(&mut self) -> Option<Vec<Landmark>> {
        let call = || ptrace::getregs(self.recorder).unwrap();
        if call().orig_rax as i64 == libc::SYS_exit_group {
            return None;
        }
        ptrace::syscall(self.recorder, None).unwrap();
        while let WaitStatus::Stopped(_, signal) = waitpid(self.recorder, None).unwrap() {
            ptrace::syscall(self.recorder, signal).unwrap();
        }
        let call = call();
        let is_entry = call.rax as i64 == -i64::from(libc::ENOSYS);
        Some(match call.orig_rax as i64 {
            libc::SYS_mkdir if is_entry => vec![Landmark::Start],
            libc::SYS_ptrace if is_entry && call.rdi == u64::from(libc::PTRACE_GETEVENTMSG) => {
                vec![Landmark::Birth]
            }
            libc::SYS_ptrace if !is_entry && call.rdi == u64::from(libc::PTRACE_GETREGS) => {
                vec![Landmark::Registers]
            }
            libc::SYS_wait4 if call.rax as i64 > 0 => {
                let status = ptrace::read(self.recorder, call.rsi as ptrace::AddressType).unwrap();
                match *self.command.get_or_insert(call.rax) {
                    _ if libc::WIFSTOPPED(status as i32) => vec![],
                    command if command == call.rax => vec![Landmark::Exit, Landmark::Closing],
                    _ => vec![Landmark::Exit],
                }
            }
            _ => vec![],
        })
    }

    /// Passes `count` of that landmark, or stops short at the closing.
    pub fn run_to(&mut self, landmark: Landmark, mut count: u32) {
        while count > 0
            && let Some(marks) = self.step().filter(|it| !it.contains(&Landmark::Closing))
        {
            count -= u32::from(marks.contains(&landmark));
        }
    }

    pub fn release(self) {
        // It fails if the recorder has been killed.
        let _ = ptrace::detach(self.recorder, None);
    }
}
