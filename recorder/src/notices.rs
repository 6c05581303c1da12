//! What the user should know about a recording.

use retake_trace_format::TraceWriter;
use retake_trace_format::index::{Entry, Notice};
use std::io;

/// A trace keeps no more than this many of one kind.
const MAX_OF_A_KIND: usize = 100;

pub struct Notices {
    list: Vec<Notice>,
    /// It is used once.
    warn: Option<fn(&str)>,
}

impl Notices {
    pub fn new(warn: fn(&str)) -> Self {
        Self { list: Vec::new(), warn: Some(warn) }
    }

    /// A process that asks to be traced stops for its tracer next, often whatever the answer was.
    pub fn process_stopped(&mut self, pid: u32) {
        let wanted_tracer =
            |notice: &Notice| notice.pid == Some(pid) && notice.message.starts_with("ptrace ");
        if let Some(warn) = self.warn.take_if(|_| self.list.iter().any(wanted_tracer)) {
            warn(&format!(
                "process {pid} has stopped, and may wait for ever for a tracer, since ptrace cannot be recorded"
            ));
        }
    }

    pub fn add(
        &mut self,
        writer: &TraceWriter,
        kind: &str,
        pid: u32,
        message: String,
    ) -> io::Result<()> {
        let notice = Notice { kind: kind.into(), pid: Some(pid), message };
        let mut of_its_kind = self.list.iter().filter(|other| other.kind == kind);
        let most = if notice.is_about_speed() { 1 } else { MAX_OF_A_KIND };
        if of_its_kind.clone().count() >= most || of_its_kind.any(|other| *other == notice) {
            return Ok(());
        }
        self.list.push(notice.clone());
        writer.append(&Entry::Notice(notice))
    }

    pub fn into_vec(self) -> Vec<Notice> {
        self.list
    }
}
