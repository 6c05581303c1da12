//! `replay rm`.

use crate::messages;
use crate::pack::reading::{self as packed, is_packed};
use crate::status::{Failure, Status};
use retake_trace_format::is_trace;
use std::fs;
use std::path::{Path, PathBuf};

/// Goes on after a failure, as `rm` does.
pub fn remove(traces: Vec<PathBuf>) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for path in traces {
        if let Err((status, reason)) = remove_one(&path) {
            messages::error(format_args!("cannot remove {}: {reason}", path.display()));
            outcome = Err(Failure::Reported(status));
        }
    }
    outcome
}

fn remove_one(path: &Path) -> Result<(), (Status, String)> {
    // A trailing slash would make the kernel follow a link.
    let path: PathBuf = path.components().collect();
    let refuse = |reason: &str| Err((Status::BadTrace, reason.into()));
    match fs::symlink_metadata(&path) {
        Err(_) => refuse("there is no such trace; `replay ls` lists the stored ones"),
        Ok(metadata) if metadata.is_symlink() => refuse("it is a link; name the trace itself"),
        Ok(_) if is_packed(&path) => {
            packed::remove(&path).map_err(|it| (Status::Failed, it.to_string()))
        }
        Ok(_) if !is_trace(&path) => refuse("it is not a trace"),
        // The kernel removes no folder by the name `.` or `..`.
        Ok(_) => (path.canonicalize().and_then(fs::remove_dir_all))
            .map_err(|error| (Status::Failed, error.to_string())),
    }
}
