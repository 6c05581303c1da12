//! Why a trace cannot be read.

use std::io;
use std::path::{Path, PathBuf};

/// Every variant names the file at fault.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("there is no trace at {}", path.display())]
    NotFound { path: PathBuf },
    #[error("cannot read {}: {cause}{}", path.display(), remedy_for_shortage(cause).unwrap_or(""))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "the trace is damaged: {}{}: {problem}",
        path.display(),
        offset.map_or(String::new(), |offset| format!(", at byte {offset}"))
    )]
    Damaged { path: PathBuf, offset: Option<u64>, problem: String },
    #[error(
        "{} is from a later version of Retake: it has {novelty}; upgrade Retake to read it",
        path.display()
    )]
    LaterVersion { path: PathBuf, novelty: String },
}

fn remedy_for_shortage(cause: &io::Error) -> Option<&'static str> {
    match cause.raw_os_error()? {
        libc::EMFILE => Some("; raise `ulimit -n`"),
        libc::ENFILE => Some("; raise fs.file-max"),
        libc::ENOMEM => Some("; free some memory, or raise `ulimit -v`"),
        _ => None,
    }
}

impl TraceError {
    /// Whether this machine has run out of something, so that the trace may well be sound.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Unreadable { cause, .. } if remedy_for_shortage(cause).is_some())
    }

    pub fn damaged(path: &Path, problem: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), offset: None, problem: problem.into() }
    }

    pub(super) fn damaged_at(path: &Path, offset: u64, problem: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), offset: Some(offset), problem: problem.into() }
    }

    /// For a failure on a file that the trace must have.
    pub(super) fn from_io(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "the file is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "the file shrank while being read"),
            _ => Self::Unreadable { path: path.into(), cause },
        }
    }
}
