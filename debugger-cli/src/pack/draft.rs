//! A private file that gets its name only when it is complete, and never takes another's.

use nix::fcntl::{AT_FDCWD, AtFlags};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

pub enum Draft {
    /// Nothing is left of it if this process is killed.
    Nameless(File),
    /// For the file systems that lack `O_TMPFILE`.
    Hidden(NamedTempFile),
}

impl Draft {
    /// Makes the folder of `path` if need be.
    pub fn beside(path: &Path) -> io::Result<Self> {
        let folder = path.parent().filter(|it| *it != "").unwrap_or(".".as_ref());
        fs::create_dir_all(folder).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
        match File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder) {
            Ok(file) if fs::exists(link_to(&file)).unwrap_or(false) => Ok(Self::Nameless(file)),
            _ => NamedTempFile::new_in(folder).map(Self::Hidden),
        }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Nameless(file) => file,
            Self::Hidden(file) => file.as_file(),
        }
    }

    pub fn name(self, path: &Path) -> io::Result<()> {
        self.file().sync_all()?;
        match self {
            Self::Nameless(file) => {
                let (link, follow) = (link_to(&file), AtFlags::AT_SYMLINK_FOLLOW);
                Ok(nix::unistd::linkat(AT_FDCWD, Path::new(&link), AT_FDCWD, path, follow)?)
            }
            Self::Hidden(file) => file.persist_noclobber(path).map(drop).map_err(|it| it.error),
        }
    }
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
