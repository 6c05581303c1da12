//! The child processes that do a hunt's work. A recording takes over its process, so each has one.

use anyhow::{Context, Result};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::time::TimeSpec;
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

const ENDINGS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// The signals that the hunt waits for, and how they were before, which is how programs get them.
pub struct Signals {
    awaited: SigSet,
    old_mask: SigSet,
    old_child_action: SigHandler,
}

impl Signals {
    pub fn take_over() -> Result<Self> {
        // SAFETY: `record` installs no handlers, so each of these is ignored or has its default.
        let swap = |it, action| unsafe { signal::signal(it, action) };
        let mut awaited = SigSet::from_iter(ENDINGS) | Signal::SIGCHLD;
        let old_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        for ending in ENDINGS {
            // As under nohup.
            if matches!(swap(ending, SigHandler::SigDfl)?, SigHandler::SigIgn) {
                swap(ending, SigHandler::SigIgn)?;
                awaited.remove(ending);
            }
        }
        Ok(Self { awaited, old_mask, old_child_action: swap(Signal::SIGCHLD, SigHandler::SigDfl)? })
    }

    /// Sleeps until a job may have ended. Returns a signal that asks the hunt to end.
    pub fn wait(&self, limit: Duration) -> Option<i32> {
        let limit = TimeSpec::from(limit);
        // SAFETY: it only reads the set and the time.
        let signal = unsafe {
            libc::sigtimedwait(self.awaited.as_ref(), std::ptr::null_mut(), limit.as_ref())
        };
        (signal > 0 && signal != libc::SIGCHLD).then_some(signal)
    }

    pub fn give_back(&self) {
        // SAFETY: it was ignored or had its default.
        let _ = unsafe { signal::signal(Signal::SIGCHLD, self.old_child_action) };
        let _ = self.old_mask.thread_set_mask();
    }
}

/// Dropping it kills it.
pub struct Job {
    /// `None` once it has been waited for.
    pid: Option<Pid>,
    answer: File,
}

impl Job {
    /// The child has a session of its own, so that a program's signals reach no other run.
    pub fn start<T: Serialize>(scratch: &Path, work: impl FnOnce() -> T) -> Result<Self> {
        let answer = tempfile::tempfile_in(scratch).context("cannot create a scratch file")?;
        let parent = getpid();
        // SAFETY: the hunt has one thread.
        match unsafe { fork() }.context("cannot start a process; lower --jobs")? {
            ForkResult::Parent { child } => Ok(Self { pid: Some(child), answer }),
            ForkResult::Child => {
                let _ = (setsid(), nix::sys::prctl::set_pdeathsig(Signal::SIGKILL));
                // A panic must not unwind into the hunt's own frames.
                let answered = (getppid() == parent).then(|| {
                    let (value, mut out) =
                        (catch_unwind(AssertUnwindSafe(work)).ok()?, BufWriter::new(&answer));
                    serde_json::to_writer(&mut out, &value).ok().and(out.flush().ok())
                });
                // SAFETY: it ends the process, and runs nothing of the parent's.
                unsafe { libc::_exit(answered.flatten().is_none().into()) }
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.pid
            .is_none_or(|pid| waitid(Id::Pid(pid), flags).ok().is_none_or(|it| it.pid().is_some()))
    }

    /// Of a job that has ended. `None` if it was killed, or could not write.
    pub fn answer<T: DeserializeOwned>(mut self) -> Option<T> {
        self.pid.take().map(|pid| waitpid(pid, None));
        self.answer.rewind().ok()?;
        serde_json::from_reader(BufReader::new(&self.answer)).ok()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            // Its id is still its own. What it traces dies with it, even outside its group.
            let _ = (signal::kill(pid, Signal::SIGKILL), signal::killpg(pid, Signal::SIGKILL));
            let _ = waitpid(pid, None);
        }
    }
}
