//! The exit statuses of `replay`, which scripts rely on.

use crate::messages;
use retake_trace_format::TraceError;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Anything else, such as output that cannot be written.
    Failed = 1,
    Usage = 2,
    Diverged = 3,
    /// The trace is damaged, missing or from a later version.
    BadTrace = 4,
    /// This machine cannot replay the trace.
    Unsupported = 5,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Why a command stopped early.
#[derive(Debug)]
pub enum Failure {
    Error(Status, String),
    /// The user has been told already.
    Reported(Status),
    /// The user asked for this status.
    Chosen(u8),
    /// The reader has seen enough, as `head` does. That is no error.
    ClosedPipe,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self::Error(status, format!("{message:#}"))
    }

    /// For a thread that could not be started.
    pub fn no_thread(error: io::Error) -> Self {
        let message =
            format_args!("cannot start a thread: {error}; check `ulimit -u` and free memory");
        Self::new(Status::Unsupported, message)
    }

    /// Tells the user.
    pub fn report(self) -> ExitCode {
        match self {
            Self::Error(status, message) => {
                messages::error(message);
                status.into()
            }
            Self::Reported(status) => status.into(),
            Self::Chosen(status) => status.into(),
            Self::ClosedPipe => ExitCode::SUCCESS,
        }
    }
}

impl From<TraceError> for Failure {
    fn from(error: TraceError) -> Self {
        Self::new(if error.is_shortage() { Status::Unsupported } else { Status::BadTrace }, error)
    }
}

/// For errors in writing to standard output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::new(
                Status::Failed,
                format_args!(
                    "cannot write the output: {error}; free some space, or send it elsewhere"
                ),
            ),
            _ => Self::new(Status::Failed, format_args!("cannot write the output: {error}")),
        }
    }
}
