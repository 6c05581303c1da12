//! The process group that holds the processes of one replay, and nothing else.
//!
//! A runtime that has been taken over can fork unasked, drop its parent-death signal, and name any
//! process as its child. It cannot leave its group. So only members are ever signalled, and all end
//! with the replay: here, or if the supervisor is killed, by the hand of the group's **keeper**.

use retake_replay_runtime::protocol::KEEPER_ARGUMENT;
use std::collections::HashSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Group {
    /// The keeper's process id. It is reaped only at the end, so no other group can have it.
    id: i32,
    /// The keeper waits for this to close.
    _lifeline: Option<ChildStdin>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// Each has one owner, and is not yet reaped, so its id has not passed to another process.
    owned: HashSet<i32>,
    /// Those of them that have been killed, and that nobody waits for.
    dying: Vec<i32>,
}

impl Members {
    fn reap_the_dead(&mut self) {
        let Self { owned, dying } = self;
        dying.retain(|pid| !(reap(*pid) && owned.remove(pid)));
    }
}

impl Group {
    pub fn new(mut runtime: Command) -> io::Result<Self> {
        runtime.arg(KEEPER_ARGUMENT).process_group(0).stdin(Stdio::piped());
        let keeper = runtime.spawn()?;
        Ok(Self { id: keeper.id() as i32, _lifeline: keeper.stdin, members: Mutex::default() })
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The caller owns the process, until it calls [`Group::dismiss`].
    pub fn spawn(&self, runtime: &mut Command) -> io::Result<i32> {
        // It is held throughout, or another runtime could claim the newcomer first.
        let mut members = self.members();
        let pid = runtime.process_group(self.id).spawn()?.id() as i32;
        members.owned.insert(pid);
        Ok(pid)
    }

    /// The same for a process that a runtime says it has forked. Returns whether that can be so.
    pub fn adopt(&self, pid: i32) -> bool {
        let mut members = self.members();
        // SAFETY: it touches no memory.
        let is_inside = pid > 0 && pid != self.id && unsafe { libc::getpgid(pid) } == self.id;
        is_inside && members.owned.insert(pid)
    }

    /// Kills a process, and perhaps waits until the kernel has freed its memory.
    pub fn dismiss(&self, pid: i32, waits: bool) {
        kill(pid);
        if waits {
            wait_for_end(pid);
        }
        let mut members = self.members();
        members.dying.push(pid);
        members.reap_the_dead();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        kill(-self.id);
        // SAFETY: it takes no status.
        while unsafe { libc::waitpid(-self.id, std::ptr::null_mut(), 0) } > 0 {}
    }
}

/// `id` is that of an owned process, or of the group and negative.
pub fn kill(id: i32) {
    // SAFETY: signalling touches no memory.
    unsafe { libc::kill(id, libc::SIGKILL) };
}

/// Looks at a child's end without using it up.
pub fn wait_for_end(pid: i32) -> Option<libc::siginfo_t> {
    // SAFETY: zeros are a valid `siginfo_t`, which is all that the kernel writes.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::waitid(libc::P_PID, pid as u32, &mut info, libc::WEXITED | libc::WNOWAIT) == 0)
            .then_some(info)
    }
}

/// Returns whether the process is gone.
fn reap(pid: i32) -> bool {
    // SAFETY: it takes no status.
    unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WNOHANG) != 0 }
}
