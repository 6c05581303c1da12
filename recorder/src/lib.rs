//! The supervisor of a recording.
//!
//! It launches the command under ptrace, loads the runtime at each exec, follows threads and
//! processes, stores mapped files, and drains the tasks' logs to the trace. Nothing frequent
//! passes through it: the runtime handles system calls and signals by itself.

pub mod checkout;
mod drain;
mod environment;
mod exec;
mod job_control;
mod notices;
mod requests;
mod segment;
mod snapshots;
mod supervisor;
mod vdso;

use anyhow::anyhow;
use retake_trace_format::TraceWriter;
use retake_trace_format::cpu::{Feature, Features, Model};
use retake_trace_format::index::{Header, Notice};
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

pub use retake_record_runtime::protocol::Threads;
pub use retake_tracee::Status;

pub struct Options {
    pub command: Vec<CString>,
    /// A folder that does not exist yet.
    pub trace: PathBuf,
    /// Where copies of mapped files are kept between recordings.
    pub cache: Option<PathBuf>,
    /// What the program is shown. The processor must have all of it.
    pub features: Features,
    /// Go on until the last descendant has ended.
    pub wait: bool,
    pub threads: Threads,
}

pub struct Outcome {
    /// How the command ended.
    pub status: Status,
    pub notices: Vec<Notice>,
    /// Why the trace is incomplete, if it is.
    pub failure: Option<anyhow::Error>,
}

/// The command did not run, and there is no trace.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it cannot be executed")]
    Exec(#[source] io::Error),
    #[error(transparent)]
    Recorder(#[from] anyhow::Error),
}

/// Records a command. This takes over the process's signals and children, so it must be called
/// once, from the only thread.
pub fn record(options: &Options) -> Result<Outcome, Error> {
    let signals = retake_tracee::SignalState::take_over();
    let host_features = Features::host();
    if !(host_features.contains(Feature::Xsave) && host_features.contains(Feature::Sahf)) {
        return Err(anyhow!("this processor lacks xsave, which Retake needs; in a virtual machine, choose a newer model").into());
    }
    let header = Header {
        recorder: env!("CARGO_PKG_VERSION").into(),
        command: options.command.iter().map(|word| word.as_bytes().to_vec()).collect(),
        working_folder: std::env::current_dir().unwrap_or_default().into_os_string().into_vec(),
        labels: checkout::Checkout::around(".".as_ref()).map_or(Vec::new(), |it| it.labels()),
        seed: RandomState::new().hash_one(0),
        started: wall_time(),
        features: options.features,
        processor: Model::host(),
    };
    let path = options.trace.display();
    let writer = match TraceWriter::create(&options.trace, &header) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(anyhow!("{path} already exists; remove it, or choose another path with -o"))
        }
        Err(error) => Err(anyhow!("cannot create the trace {path}: {}", with_remedy(&error))),
        Ok(writer) => Ok(writer),
    }?;
    supervisor::supervise(options, &header, host_features, signals, &writer).inspect_err(|_| {
        // It is ours, and holds nothing that ran.
        let _ = std::fs::remove_dir_all(&options.trace);
    })
}

/// Why the trace cannot be written, and what to do about it.
fn with_remedy(error: &io::Error) -> String {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let remedy = match error.kind() {
        StorageFull | QuotaExceeded => "free some space, or choose another place with -o",
        FileTooLarge => "raise `ulimit -f`, or choose another place with -o",
        _ => "choose another place with -o",
    };
    format!("{error}; {remedy}")
}

fn wall_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
