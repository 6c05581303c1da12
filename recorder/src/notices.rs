//! What the user should know about a recording.

use retake_trace_format::TraceWriter;
use retake_trace_format::index::{Entry, Notice};
use std::io;

/// A trace keeps no more than this many of one kind.
const MAX_OF_A_KIND: usize = 100;

#[derive(Default)]
pub struct Notices(Vec<Notice>);

impl Notices {
    pub fn add(
        &mut self,
        writer: &TraceWriter,
        kind: &str,
        pid: u32,
        message: String,
    ) -> io::Result<()> {
        let notice = Notice { kind: kind.into(), pid: Some(pid), message };
        let mut of_its_kind = self.0.iter().filter(|other| other.kind == kind);
        if of_its_kind.clone().count() >= MAX_OF_A_KIND || of_its_kind.any(|other| *other == notice)
        {
            return Ok(());
        }
        self.0.push(notice.clone());
        writer.append(&Entry::Notice(notice))
    }

    pub fn into_vec(self) -> Vec<Notice> {
        self.0
    }
}
