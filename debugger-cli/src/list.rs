//! `replay ls`.

use crate::info::{self, json::Summary};
use crate::pack::reading as packed;
use crate::status::Failure;
use crate::{store, text};
use retake_trace_format::index::Header;
use retake_trace_format::{Trace, TraceError, is_trace};
use serde::Serialize;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const COMMAND_WIDTH: usize = 60;
const LABEL_WIDTH: usize = 80;

/// A trace that does not open has `error` in place of the summary's fields.
#[derive(Serialize)]
struct Listed {
    name: String,
    path: String,
    /// The length of a packed file.
    packed_bytes: Option<u64>,
    encrypted: bool,
    error: Option<String>,
    #[serde(flatten)]
    summary: Option<Summary>,
}

pub fn print(folder: Option<&Path>, json: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let paths = match folder {
        Some(folder) if is_trace(folder) || packed::may_be_packed(folder) => vec![folder.into()],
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
    let titles = ["NAME", "STARTED (UTC)", "SIZE", "ENDING", "COMMAND"].map(String::from);
    let mut rows = vec![(titles, String::new())];
    rows.extend(paths.iter().map(|path| row(path)));
    let width = |column: usize| rows.iter().map(|(row, _)| row[column].chars().count()).max();
    let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0));
    for ([name, started, size, ending, command], labels) in &rows {
        let labels = if labels.is_empty() { String::new() } else { format!("  [{labels}]") };
        writeln!(out, "{name:a$}  {started:b$}  {size:>c$}  {ending:d$}  {command}{labels}")?;
    }
    Ok(())
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or(path.as_os_str()).as_bytes()
}

fn describe(path: &Path) -> Result<Trace, TraceError> {
    if path.is_file() { packed::outline(path) } else { Trace::open(path) }
}

fn packed_length(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len())
}

fn listed(path: &Path) -> Listed {
    let trace = describe(path);
    Listed {
        name: String::from_utf8_lossy(name(path)).into(),
        path: info::json::absolute(path),
        packed_bytes: packed_length(path),
        encrypted: packed::is_encrypted(path),
        error: trace.as_ref().err().map(TraceError::to_string),
        summary: trace.as_ref().ok().map(Summary::of),
    }
}

/// The columns, and the labels.
fn row(path: &Path) -> ([String; 5], String) {
    let unknown = || String::from("-");
    let trace = describe(path);
    let header = trace.as_ref().map(|it| it.header().clone()).or_else(|_| store::read_header(path));
    let (started, command, labels) = match header {
        Ok(it) => (text::short_time(it.started), text::command_line(&it.command), labels(&it)),
        Err(_) => (unknown(), unknown(), String::new()),
    };
    let size = packed_length(path).or(trace.as_ref().ok().map(|it| it.sizes().total()));
    let ending = match trace {
        Ok(trace) if trace.is_finished() => info::ending_words(info::ending(&trace)),
        Ok(_) => "cut short".into(),
        Err(TraceError::LaterVersion { .. }) => "later version".into(),
        Err(TraceError::Unreadable { .. }) if packed::is_encrypted(path) => "encrypted".into(),
        Err(TraceError::Unreadable { .. }) if path.is_file() => "unreadable".into(),
        Err(_) => "damaged".into(),
    };
    let (size, command) =
        (size.map_or_else(unknown, text::size), text::shortened(&command, COMMAND_WIDTH));
    ([text::escaped(name(path)), started, size, ending, command], labels)
}

/// Those that tell traces apart come first, and the checkout's place is left to the JSON.
fn labels(header: &Header) -> String {
    let mut labels: Vec<_> = header.labels.iter().filter(|(key, _)| key != "git.root").collect();
    labels.sort_by_key(|(key, _)| key.starts_with("git."));
    let shown = labels.iter().map(|(key, value)| {
        let value = if key == "git.revision" { value.get(..12).unwrap_or(value) } else { value };
        text::shortened(&text::escaped(format!("{key}={value}")), LABEL_WIDTH)
    });
    text::shortened(&shown.collect::<Vec<_>>().join(", "), 2 * LABEL_WIDTH)
}
