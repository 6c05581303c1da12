//! A process that runs the replay runtime, and the socket to it.

use crate::Error;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use retake_replay_runtime::protocol::{MAX_REPORT, Report};
use std::fs::File;
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

/// The runtime, in a file that has no name.
pub struct Launcher(File);

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!(
        "it cannot start a replay process ({error}); check `ulimit -u`, `ulimit -n`, `ulimit -f`, vm.memfd_noexec and that /proc is mounted"
    ))
}

impl Launcher {
    pub fn new() -> Result<Self, Error> {
        let mut file =
            File::from(memfd_create("retake-replay", MFdFlags::MFD_CLOEXEC).map_err(cannot_start)?);
        file.write_all(retake_runtime_images::REPLAY).map_err(cannot_start)?;
        // A file that is open for writing cannot be executed.
        File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).map(Self).map_err(cannot_start)
    }

    pub fn launch(&self) -> Result<Process, Error> {
        self.spawn(|_| {})
    }

    /// Without huge pages, each page fault takes one page, which is how checkpoints are costed.
    pub fn launch_for_checkpoints(&self) -> Result<Process, Error> {
        // SAFETY: `prctl` is safe after a fork, and this option touches no memory.
        self.spawn(|command| unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
                Ok(())
            });
        })
    }

    fn spawn(&self, adjust: impl FnOnce(&mut Command)) -> Result<Process, Error> {
        let (ours, theirs) = socket_pair()?;
        let mut command = Command::new(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        adjust(&mut command);
        command.arg0("retake-replay").env_clear().stdin(Stdio::from(theirs));
        let child = command.spawn().map_err(cannot_start)?;
        Ok(Process::new(child.id() as i32, ours))
    }
}

/// Our end, and the runtime's.
pub fn socket_pair() -> Result<(UnixStream, OwnedFd), Error> {
    let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
    Ok((ours, theirs.into()))
}

/// Dropping it kills the process.
pub struct Process {
    pid: i32,
    socket: BufReader<UnixStream>,
    report: Vec<u8>,
    is_reaped_later: bool,
}

impl Process {
    fn new(pid: i32, socket: UnixStream) -> Self {
        Self {
            pid,
            socket: BufReader::with_capacity(4 * MAX_REPORT, socket),
            report: Vec::new(),
            is_reaped_later: false,
        }
    }

    /// For a process that a runtime says it has forked. It must really be our child.
    pub fn adopt(pid: i32, socket: UnixStream) -> Option<Self> {
        (pid > 0 && wait(pid, libc::WNOHANG).is_some()).then(|| Self::new(pid, socket))
    }

    /// Dropping it will not wait while the kernel frees its memory.
    pub fn reaped_later(mut self) -> Self {
        self.is_reaped_later = true;
        self
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn receive(&mut self) -> io::Result<Report<'_>> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        self.report.resize(MAX_REPORT.min(u32::from_le_bytes(length) as usize), 0);
        self.socket.read_exact(&mut self.report)?;
        postcard::from_bytes(&self.report).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    /// Sends a message: its length, then its bytes.
    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let length = (message.len() as u32).to_le_bytes();
        self.send_parts(&mut [IoSlice::new(&length), IoSlice::new(message)], &[])
    }

    pub fn send_descriptor(&mut self, fd: Option<BorrowedFd>, value: u64) -> io::Result<()> {
        let fds = fd.map(|fd| [fd.as_raw_fd()]);
        let control = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        self.send_parts(&mut [IoSlice::new(&value.to_le_bytes())], control.as_slice())
    }

    fn send_parts(
        &mut self,
        mut parts: &mut [IoSlice],
        mut control: &[ControlMessage],
    ) -> io::Result<()> {
        while !parts.is_empty() {
            match sendmsg::<()>(
                self.socket.get_ref().as_raw_fd(),
                parts,
                control,
                MsgFlags::MSG_NOSIGNAL,
                None,
            ) {
                Err(nix::Error::EINTR) => continue,
                sent => IoSlice::advance_slices(&mut parts, sent?),
            }
            control = &[];
        }
        Ok(())
    }

    /// Once its socket has failed: the signal that killed it, unless it was still alive.
    pub fn fatal_signal(&self) -> Option<i32> {
        self.kill();
        // SAFETY: `waitid` gives a status.
        wait(self.pid, 0)
            .filter(|info| info.si_code != libc::CLD_EXITED)
            .map(|info| unsafe { info.si_status() })
    }

    fn kill(&self) {
        // SAFETY: signalling touches no memory, and the id is ours until it is waited for.
        unsafe { libc::kill(self.pid, libc::SIGKILL) };
    }
}

/// Looks at a child's end without using it up. `None` if it is no child of ours.
fn wait(pid: i32, flags: i32) -> Option<libc::siginfo_t> {
    // SAFETY: zeros are a valid `siginfo_t`, which is all that the kernel writes.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::waitid(libc::P_PID, pid as u32, &mut info, libc::WEXITED | libc::WNOWAIT | flags)
            == 0)
            .then_some(info)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let mut dying = DYING.lock().unwrap_or_else(PoisonError::into_inner);
        dying.retain(|pid| !reap(*pid, libc::WNOHANG));
        if self.is_reaped_later {
            dying.push(self.pid);
        } else {
            let others = std::mem::take(&mut *dying);
            drop(dying);
            others.into_iter().chain([self.pid]).for_each(|pid| _ = reap(pid, 0));
        }
    }
}

/// Processes that have been killed, and not yet waited for.
static DYING: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Returns whether the process is gone.
fn reap(pid: i32, flags: i32) -> bool {
    // SAFETY: it takes no status.
    unsafe { libc::waitpid(pid, std::ptr::null_mut(), flags) != 0 }
}
