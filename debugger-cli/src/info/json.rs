//! What `--json` prints. Scripts depend on it, so fields may be added, but none may be renamed,
//! removed or given another meaning. That is why it shares no type with the trace format.

use super::history::{self, Snapshot};
use crate::{describe, text};
use retake_trace_format::{OrderSize, Trace, index};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

#[derive(Serialize)]
pub struct Info {
    path: String,
    #[serde(flatten)]
    summary: Summary,
    processor: Processor,
    order: Order,
    processes: Vec<Process>,
    files: Vec<File>,
    attachments: Vec<Attachment>,
    chaos: Option<crate::perturbations::Json>,
    notices: Vec<Notice>,
}

/// The part that `replay ls` shares.
#[derive(Serialize)]
pub struct Summary {
    recorder_version: String,
    command: Vec<String>,
    working_directory: String,
    labels: BTreeMap<String, String>,
    /// In decimal. Many readers of JSON round a number of 64 bits.
    seed: String,
    started: String,
    duration_seconds: Option<f64>,
    cut_short: bool,
    ending: Option<Ending>,
    bytes: Bytes,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    Exited { status: i32 },
    Signalled { signal: i32, signal_name: String, core_dumped: bool },
    LetGo,
}

#[derive(Serialize)]
struct Bytes {
    total: u64,
    index: u64,
    logs: u64,
    files: u64,
    snapshots: u64,
}

#[derive(Serialize)]
struct Processor {
    vendor: String,
    signature: u32,
    tied: bool,
    needed_features: Vec<&'static str>,
}

#[derive(Serialize)]
struct Order {
    /// Both are null if a log cannot be read.
    edges: Option<u64>,
    bytes: Option<u64>,
    conflicts: u64,
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    parent_pid: Option<u32>,
    /// An index into `processes`, since the kernel reuses process ids.
    parent: Option<usize>,
    execs: Vec<Exec>,
    threads: Vec<Thread>,
    ending: Option<Ending>,
    has_history: bool,
    history_start: Option<Snapshot>,
    snapshots: Vec<Snapshot>,
}

#[derive(Serialize)]
struct Exec {
    executable: String,
    arguments: Vec<String>,
}

#[derive(Serialize)]
struct Thread {
    tid: u32,
}

#[derive(Serialize)]
struct File {
    path: String,
    offset: u64,
    bytes: u64,
    blake3: String,
}

#[derive(Serialize)]
struct Attachment {
    kind: String,
    path: String,
    bytes: u64,
    blake3: String,
}

#[derive(Serialize)]
pub struct Notice {
    kind: String,
    pid: Option<u32>,
    message: String,
}

impl Info {
    pub fn of(trace: &Trace, order: Option<OrderSize>) -> Self {
        let model = trace.header().processor;
        let attachment = |attachment: &retake_trace_format::Attachment| Attachment {
            kind: attachment.kind.clone(),
            path: string(&attachment.path),
            bytes: attachment.length,
            blake3: attachment.hash.to_string(),
        };
        Self {
            path: absolute(trace.path()),
            summary: Summary::of(trace),
            processor: Processor {
                vendor: string(&model.vendor),
                signature: model.signature,
                tied: trace.is_tied_to_processor(),
                needed_features: trace.needed_features().iter().map(|it| it.name()).collect(),
            },
            order: Order {
                edges: order.map(|size| size.edges),
                bytes: order.map(|size| size.bytes),
                conflicts: trace.conflicts(),
            },
            processes: trace.processes().iter().map(|it| Process::of(trace, it)).collect(),
            files: files(trace),
            chaos: super::chaos(trace).map(Into::into),
            attachments: trace.attachments().iter().map(attachment).collect(),
            notices: trace.notices().iter().map(Notice::from).collect(),
        }
    }
}

impl Summary {
    pub fn of(trace: &Trace) -> Self {
        let (header, sizes) = (trace.header(), trace.sizes());
        Self {
            recorder_version: header.recorder.clone(),
            command: strings(&header.command),
            working_directory: string(&header.working_folder),
            labels: header.labels.iter().cloned().collect(),
            seed: header.seed.to_string(),
            started: text::time(header.started),
            duration_seconds: super::duration(trace).map(|nanoseconds| nanoseconds as f64 / 1e9),
            cut_short: !trace.is_finished(),
            ending: super::ending(trace).map(Ending::from),
            bytes: Bytes {
                total: sizes.total(),
                index: sizes.index,
                logs: sizes.logs,
                files: sizes.snapshots,
                snapshots: sizes.keyframes,
            },
        }
    }
}

impl Process {
    fn of(trace: &Trace, process: &retake_trace_format::Process) -> Self {
        let exec = |(executable, arguments)| Exec {
            executable: string(executable),
            arguments: strings(arguments),
        };
        Self {
            pid: process.pid,
            parent_pid: process.parent.map(|parent| trace.processes()[parent].pid),
            parent: process.parent,
            execs: super::execs(trace, process).map(exec).collect(),
            threads: super::threads(trace, process).into_iter().map(|tid| Thread { tid }).collect(),
            ending: process.ending.map(Ending::from),
            has_history: !retake_debugger::is_dropped(trace, process),
            history_start: history::late_start(trace, process),
            snapshots: history::snapshots(trace, process),
        }
    }
}

impl From<&index::Notice> for Notice {
    fn from(notice: &index::Notice) -> Self {
        Self { kind: notice.kind.clone(), pid: notice.pid, message: notice.message.clone() }
    }
}

impl From<index::Ending> for Ending {
    fn from(ending: index::Ending) -> Self {
        match ending {
            index::Ending::Exited { status } => Self::Exited { status },
            index::Ending::Signalled { signal, core_dumped } => {
                Self::Signalled { signal, signal_name: describe::signal(signal), core_dumped }
            }
            index::Ending::LetGo => Self::LetGo,
        }
    }
}

/// Each once, however many processes mapped it.
fn files(trace: &Trace) -> Vec<File> {
    let distinct: BTreeMap<_, _> =
        trace.files().iter().map(|it| ((&it.path, it.offset, it.hash), it.length)).collect();
    let file = |((path, offset, hash), bytes): ((&Vec<u8>, u64, index::Hash), u64)| File {
        path: string(path),
        offset,
        bytes,
        blake3: hash.to_string(),
    };
    distinct.into_iter().map(file).collect()
}

pub fn absolute(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into()
}

fn string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn strings(words: &[Vec<u8>]) -> Vec<String> {
    words.iter().map(|word| string(word)).collect()
}
