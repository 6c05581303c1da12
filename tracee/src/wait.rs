//! Learning what tracees have done.

use crate::stopped::ptrace;
use crate::{Stopped, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(i32),
    Signalled { signal: i32, core_dumped: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// This signal is about to be delivered.
    Signal(i32),
    /// Its process is stopping for job control, by this signal.
    JobControl(i32),
    /// It is new, was interrupted, or was continued.
    Attention,
    Cloned,
    Exec,
}

#[derive(Debug)]
pub enum Event {
    Stopped(Stopped, Cause),
    Ended(Tid, Status),
}

/// The next event, if there is one already.
pub fn poll() -> Option<Event> {
    next(libc::WNOHANG)
}

/// The next event, or `None` if there is no child or tracee left.
pub fn wait() -> Option<Event> {
    next(0)
}

fn next(flags: i32) -> Option<Event> {
    let mut status = 0;
    let tid = loop {
        // SAFETY: it writes only `status`.
        match unsafe { libc::waitpid(-1, &mut status, libc::__WALL | flags) } {
            tid @ 1.. => break Tid(tid),
            -1 if std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted => {}
            _ => return None,
        }
    };
    if libc::WIFEXITED(status) {
        return Some(Event::Ended(tid, Status::Exited(libc::WEXITSTATUS(status))));
    } else if libc::WIFSIGNALED(status) {
        let status = Status::Signalled {
            signal: libc::WTERMSIG(status),
            core_dumped: libc::WCOREDUMP(status),
        };
        return Some(Event::Ended(tid, status));
    }
    Some(Event::Stopped(Stopped(tid), cause(status >> 8)))
}

/// `code` is a stop's signal, with its ptrace event above that.
pub(crate) fn cause(code: i32) -> Cause {
    match (code >> 8, code & 0xff) {
        (0, signal) => Cause::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Cause::Attention,
        (libc::PTRACE_EVENT_STOP, signal) => Cause::JobControl(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Cause::Exec,
        _ => Cause::Cloned,
    }
}

/// Makes a running or listening tracee stop soon.
pub fn interrupt(tid: Tid) {
    // SAFETY: the request takes no arguments. It fails only for a thread that is gone.
    let _ = unsafe { ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0) };
}
