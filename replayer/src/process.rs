//! A process that runs the replay runtime, and the socket to it.

use crate::Error;
use crate::group::{self, Group};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use retake_replay_runtime::protocol::{MAX_REPORT, Report};
use std::fs::File;
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

pub struct Launcher {
    /// The runtime, in a file that has no name.
    image: File,
    group: Arc<Group>,
}

fn command(image: &File) -> Command {
    let mut command = Command::new(format!("/proc/self/fd/{}", image.as_raw_fd()));
    command.arg0("retake-replay").env_clear();
    command
}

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
        let image = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        drop(file);
        let image = image.map_err(cannot_start)?;
        let group = Arc::new(Group::new(command(&image)).map_err(cannot_start)?);
        Ok(Self { image, group })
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
        let mut command = command(&self.image);
        adjust(&mut command);
        let pid = self.group.spawn(command.stdin(Stdio::from(theirs))).map_err(cannot_start)?;
        // A trace says how much memory its replay takes, so no other process should pay for that.
        let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
        Ok(Process::new(pid, &self.group, ours))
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
    group: Arc<Group>,
    socket: BufReader<UnixStream>,
    report: Vec<u8>,
    is_reaped_later: bool,
    is_ended: bool,
}

impl Process {
    fn new(pid: i32, group: &Arc<Group>, socket: UnixStream) -> Self {
        Self {
            pid,
            group: Arc::clone(group),
            socket: BufReader::with_capacity(4 * MAX_REPORT, socket),
            report: Vec::new(),
            is_reaped_later: false,
            is_ended: false,
        }
    }

    /// For a process that this one says it has forked.
    pub fn adopt(&self, pid: i32, socket: UnixStream) -> Result<Self, Error> {
        if !self.group.adopt(pid) {
            return Err(Error::Failed(format!(
                "a replay process claims to have made process {pid}, which is not one of this replay's; the trace may be hostile"
            )));
        }
        Ok(Self::new(pid, &self.group, socket))
    }

    /// Dropping it will not wait while the kernel frees its memory.
    pub fn reaped_later(mut self) -> Self {
        self.is_reaped_later = true;
        self
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn is_ended(&self) -> bool {
        self.is_ended
    }

    pub fn receive(&mut self) -> io::Result<Report<'_>> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        self.report.resize(MAX_REPORT.min(u32::from_le_bytes(length) as usize), 0);
        self.socket.read_exact(&mut self.report)?;
        postcard::from_bytes(&self.report).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    /// What follows a [`Report::Observed`].
    pub fn receive_words(&mut self, words: &mut [u64]) -> io::Result<()> {
        self.socket.read_exact(bytemuck::cast_slice_mut(words))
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

    /// Kills it, and returns the signal of which it died, which may have been an earlier one.
    pub fn end(&mut self) -> Option<i32> {
        self.is_ended = true;
        group::kill(self.pid);
        // SAFETY: `waitid` gives a status.
        group::wait_for_end(self.pid)
            .filter(|info| info.si_code != libc::CLD_EXITED)
            .map(|info| unsafe { info.si_status() })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group.dismiss(self.pid, !self.is_reaped_later);
    }
}
