//! The standard streams of one run among many.

use crate::messages;
use nix::sys::stat::fstat;
use nix::unistd::{Whence, dup2_stderr, dup2_stdin, dup2_stdout, lseek};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

/// Files that take what a run prints. One serves for both streams if ours lead to one place.
pub struct Capture {
    output: File,
    error: Option<File>,
}

impl Capture {
    pub fn new(scratch: &Path) -> io::Result<Self> {
        let place = |fd| fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let are_apart = place(io::stdout().as_fd()) != place(io::stderr().as_fd());
        let file = || tempfile::tempfile_in(scratch);
        Ok(Self { output: file()?, error: are_apart.then(file).transpose()? })
    }

    /// In the run's own process.
    pub fn install(&self) -> io::Result<()> {
        dup2_stdin(input()?)?;
        dup2_stdout(&self.output)?;
        Ok(dup2_stderr(self.error.as_ref().unwrap_or(&self.output))?)
    }

    /// Passes on all that was printed, and ends its last line if our own messages will follow it.
    pub fn show(&mut self) -> io::Result<()> {
        let copy = |file: &mut File, to: &mut dyn Write| {
            file.rewind()?;
            io::copy(file, to).and_then(|_| to.flush())
        };
        copy(&mut self.output, &mut io::stdout())?;
        self.error.iter_mut().try_for_each(|file| copy(file, &mut io::stderr()))?;
        let (file, mut last) = (self.error.as_mut().unwrap_or(&mut self.output), [b'\n']);
        let _ = file.seek(SeekFrom::End(-1)).and_then(|_| io::Read::read(file, &mut last));
        io::stderr().write_all(if last == [b'\n'] { b"" } else { b"\n" })
    }
}

fn input_is(kind: libc::mode_t) -> bool {
    fstat(io::stdin()).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == kind)
}

/// Each run reads a file from the same offset. Anything else can be read only once.
fn input() -> io::Result<File> {
    if !input_is(libc::S_IFREG) {
        return File::open("/dev/null");
    }
    let mut file = File::open("/proc/self/fd/0")?;
    file.seek(SeekFrom::Start(lseek(io::stdin(), 0, Whence::SeekCur)? as u64))?;
    Ok(file)
}

pub fn warn_of_unread_input() {
    let mut waiting: libc::c_int = 0;
    if input_is(libc::S_IFIFO) {
        // SAFETY: it writes only `waiting`.
        unsafe { libc::ioctl(0, libc::FIONREAD, &mut waiting) };
    }
    if waiting > 0 {
        messages::warning(
            "the runs read nothing from the pipe on standard input; give them a file, as in `< FILE`",
        );
    }
}
