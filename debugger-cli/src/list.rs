//! `replay ls`.

use crate::info::{self, json::Summary};
use crate::status::Failure;
use crate::{store, text};
use retake_trace_format::{Trace, TraceError, is_trace};
use serde::Serialize;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const COMMAND_WIDTH: usize = 60;

/// A trace that does not open has `error` in place of the summary's fields.
#[derive(Serialize)]
struct Listed {
    name: String,
    path: String,
    error: Option<String>,
    #[serde(flatten)]
    summary: Option<Summary>,
}

pub fn print(folder: Option<&Path>, json: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let paths = match folder {
        Some(folder) if is_trace(folder) => vec![folder.into()],
        Some(folder) => store::traces_in(folder)?,
        None => store::traces()?,
    };
    if json {
        let listed: Vec<_> = paths.iter().map(|path| listed(path)).collect();
        return Ok(writeln!(out, "{}", text::json(&listed)?)?);
    }
    if paths.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["NAME", "STARTED (UTC)", "SIZE", "ENDING", "COMMAND"].map(String::from)];
    rows.extend(paths.iter().map(|path| row(path)));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
    for [name, started, size, ending, command] in &rows {
        writeln!(out, "{name:a$}  {started:b$}  {size:>c$}  {ending:d$}  {command}")?;
    }
    Ok(())
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or(path.as_os_str()).as_bytes()
}

fn listed(path: &Path) -> Listed {
    let trace = Trace::open(path);
    Listed {
        name: String::from_utf8_lossy(name(path)).into(),
        path: info::json::absolute(path),
        error: trace.as_ref().err().map(TraceError::to_string),
        summary: trace.as_ref().ok().map(Summary::of),
    }
}

fn row(path: &Path) -> [String; 5] {
    let unknown = || String::from("-");
    let (started, command) = match Trace::read_header(path) {
        Ok(header) => (text::short_time(header.started), text::command_line(&header.command)),
        Err(_) => (unknown(), unknown()),
    };
    let (size, ending) = match Trace::open(path) {
        Ok(trace) if trace.is_finished() => {
            (text::size(trace.sizes().total()), info::ending_words(info::ending(&trace)))
        }
        Ok(trace) => (text::size(trace.sizes().total()), "cut short".into()),
        Err(TraceError::LaterVersion { .. }) => (unknown(), "later version".into()),
        Err(_) => (unknown(), "damaged".into()),
    };
    [text::escaped(name(path)), started, size, ending, text::shortened(&command, COMMAND_WIDTH)]
}
