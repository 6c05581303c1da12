//! What the user can do about an error of the system's.

use retake_trace_format::SizeLimit;
use std::io::{self, ErrorKind};

/// `None` unless something other than the disk has run out.
pub fn for_shortage(error: &io::Error) -> Option<&'static str> {
    match error.raw_os_error() {
        Some(libc::EMFILE) => Some("raise `ulimit -n`"),
        Some(libc::ENFILE) => Some("raise fs.file-max"),
        Some(libc::EAGAIN) => {
            Some("check `ulimit -u`, the container's limit on processes, and free memory")
        }
        _ if error.kind() == ErrorKind::OutOfMemory => {
            Some("free some memory, or raise `ulimit -v` and `ulimit -d`")
        }
        _ => None,
    }
}

/// Why the trace cannot be written, and what to do about it.
pub fn with_remedy(error: &io::Error) -> String {
    let remedy = match error.kind() {
        _ if error.get_ref().is_some_and(|it| it.is::<SizeLimit>()) => {
            "raise --max-size or --store-limit"
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "free some space, or choose another place with -o"
        }
        ErrorKind::FileTooLarge => "raise `ulimit -f`, or choose another place with -o",
        _ => for_shortage(error).unwrap_or("choose another place with -o"),
    };
    format!("{error}; {remedy}")
}
