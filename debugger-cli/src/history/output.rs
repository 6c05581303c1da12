//! A new trace that gets its name only when it is complete, and never takes another's.

use crate::status::{Failure, Status};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct NewTrace {
    path: PathBuf,
    /// It holds the draft, so that no listing takes that for a trace.
    workshop: TempDir,
}

fn taken(path: &Path) -> Failure {
    let message =
        format!("{} already exists; remove it, or choose another path with -o", path.display());
    Failure::new(Status::Usage, message)
}

pub fn cannot_write(path: &Path, error: io::Error) -> Failure {
    let message = format!("cannot write {}: {error}; choose another place with -o", path.display());
    Failure::new(Status::Failed, message)
}

impl NewTrace {
    pub fn at(path: PathBuf) -> Result<Self, Failure> {
        if path.symlink_metadata().is_ok() {
            return Err(taken(&path));
        }
        let folder = path.parent().filter(|it| *it != "").unwrap_or(".".as_ref());
        let workshop = fs::create_dir_all(folder)
            .and_then(|()| tempfile::Builder::new().prefix(".retake-draft.").tempdir_in(folder))
            .map_err(|error| cannot_write(&path, error))?;
        Ok(Self { path, workshop })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// It does not exist yet.
    pub fn draft(&self) -> PathBuf {
        self.workshop.path().join("trace")
    }

    pub fn finish(self) -> Result<PathBuf, Failure> {
        let (draft, path) = (self.draft(), self.path.clone());
        match renameat2(AT_FDCWD, &draft, AT_FDCWD, &path, RenameFlags::RENAME_NOREPLACE) {
            Ok(()) => Ok(path),
            Err(nix::Error::EEXIST) => Err(taken(&path)),
            // Not every file system has the flag. Without it, only an empty folder is replaced.
            Err(_) => fs::rename(draft, &path).map_err(|it| cannot_write(&path, it)).map(|()| path),
        }
    }
}
