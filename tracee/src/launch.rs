//! Starting the first tracee.

use crate::Tid;
use crate::stopped::{OPTIONS, ptrace};
use std::ffi::CString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsRawFd;

/// The calling thread's signals as they were before the tracer changed them.
#[derive(Clone, Copy)]
pub struct SignalState {
    pub mask: u64,
    pub ignored: u64,
}

impl SignalState {
    /// Blocks every signal, for the caller to wait for instead, and makes children waitable.
    pub fn take_over() -> Self {
        let (everything, mut mask) = (u64::MAX, 0u64);
        let is_ignored = |signal: &i64| {
            let mut action = [0usize; 4];
            // SAFETY: it writes only `action`, the kernel's structure, whose handler comes first.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, *signal, 0u64, &mut action, 8u64) };
            action[0] == libc::SIG_IGN
        };
        let ignored = (1..=64).filter(is_ignored).map(|signal| 1 << (signal - 1)).sum();
        // SAFETY: the first writes only `mask`, and the second installs no handler.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                i64::from(libc::SIG_BLOCK),
                &everything,
                &mut mask,
                8u64,
            );
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        Self { mask, ignored }
    }
}

pub struct Launch<'a> {
    /// The program is looked for as a shell would.
    pub command: &'a [CString],
    pub signals: SignalState,
}

pub struct Launched {
    pub tid: Tid,
    failure: PipeReader,
}

impl Launched {
    /// Once it has ended without an exec: why it could not.
    pub fn exec_error(&mut self) -> Option<io::Error> {
        let mut errno = [0; 4];
        self.failure.read_exact(&mut errno).ok()?;
        Some(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
    }
}

impl Launch<'_> {
    /// Starts the command, traced along with all that it starts. They die if the tracer does.
    pub fn start(&self) -> io::Result<Launched> {
        let words = self.command.iter().map(|word| word.as_ptr());
        let arguments: Vec<_> = words.chain([std::ptr::null()]).collect();
        let (gate, mut opener) = io::pipe()?;
        let (failure, reporter) = io::pipe()?;
        // SAFETY: the child makes only system calls, and `execvp`, which does not allocate.
        let tid = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: each pointer is to a local that is large enough, and the child never returns.
            0 => unsafe {
                libc::close(opener.as_raw_fd());
                if libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                    if self.signals.ignored >> (libc::SIGCHLD - 1) & 1 != 0 {
                        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                    }
                    libc::syscall(
                        libc::SYS_rt_sigprocmask,
                        i64::from(libc::SIG_SETMASK),
                        &self.signals.mask,
                        0u64,
                        8u64,
                    );
                    libc::execvp(arguments[0], arguments.as_ptr());
                    libc::write(reporter.as_raw_fd(), libc::__errno_location().cast(), 4);
                }
                libc::_exit(127)
            },
            child => Tid(child),
        };
        // SAFETY: the request takes its options as a number.
        let seized = unsafe {
            ptrace(libc::PTRACE_SEIZE, tid, 0, (OPTIONS | libc::PTRACE_O_EXITKILL) as usize)
        };
        if let Err(error) = seized.and_then(|()| opener.write_all(&[1])) {
            drop(opener);
            crate::wait();
            return Err(error);
        }
        Ok(Launched { tid, failure })
    }
}
