//! Starting the first tracee.

use crate::Tid;
use crate::stopped::{OPTIONS, ptrace};
use std::ffi::{CStr, CString};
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracing {
    None,
    /// It is traced along with all that it starts.
    Loose,
    /// The same, and they die if the tracer does.
    Bound,
}

pub struct Launch<'a> {
    /// It is looked for as a shell would.
    pub program: &'a CStr,
    pub arguments: &'a [CString],
    pub environment: &'a [CString],
    pub signals: SignalState,
    pub tracing: Tracing,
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
    pub fn start(&self) -> io::Result<Launched> {
        let [arguments, environment] = [self.arguments, self.environment].map(|words| {
            words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>()
        });
        let (gate, mut opener) = io::pipe()?;
        let (failure, reporter) = io::pipe()?;
        // SAFETY: the child makes only system calls, and `execvpe`, which does not allocate.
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
                    libc::execvpe(self.program.as_ptr(), arguments.as_ptr(), environment.as_ptr());
                    libc::write(reporter.as_raw_fd(), libc::__errno_location().cast(), 4);
                }
                libc::_exit(127)
            },
            child => Tid(child),
        };
        let options =
            OPTIONS | if self.tracing == Tracing::Bound { libc::PTRACE_O_EXITKILL } else { 0 };
        let seized = match self.tracing {
            Tracing::None => Ok(()),
            // SAFETY: the request takes its options as a number.
            _ => unsafe { ptrace(libc::PTRACE_SEIZE, tid, 0, options as usize) },
        };
        if let Err(error) = seized.and_then(|()| opener.write_all(&[1])) {
            drop(opener);
            crate::wait();
            return Err(error);
        }
        Ok(Launched { tid, failure })
    }
}
