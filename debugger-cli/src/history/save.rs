//! `replay save`. It only reads the recorder's files, and keeps it from dropping any meanwhile.

use super::output::{NewTrace, cannot_write};
use crate::status::{Failure, Status};
use crate::{messages, store, text};
use clap::{Args, ValueHint};
use retake_recorder::Tid;
use retake_trace_format::{Part, Trace, TraceWriter};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What has happened reaches the recorder's files within this time.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub struct Options {
    /// The id of `record`, or of any process that it is recording
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Write the trace to this new folder [default: a new one in the store]
    #[arg(short, long, value_name = "TRACE", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
}

/// A recorder keeps the index open, or for an instant the one that replaces it.
fn folder_written_by(recorder: Tid) -> io::Result<Option<PathBuf>> {
    let links =
        fs::read_dir(recorder.proc("fd"))?.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    let is_index =
        |path: &PathBuf| path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"index"));
    let mut folders = links.filter(is_index).filter_map(|path| {
        let folder = path.parent()?;
        // It may be in a container.
        let inside = recorder.proc("root").join(folder.strip_prefix("/").ok()?);
        [folder.into(), inside].into_iter().find(|it| TraceWriter::is_writing(it))
    });
    Ok(folders.next())
}

fn find_recording(pid: i32) -> Result<PathBuf, Failure> {
    let tracer = Tid(pid).status_field("TracerPid").and_then(|it| it.parse().ok());
    let problem = match folder_written_by(Tid(tracer.filter(|it| *it != 0).unwrap_or(pid))) {
        Ok(Some(folder)) => return Ok(folder),
        Ok(None) => format!(
            "process {pid} is neither `record` nor recorded by it; a recording that has ended needs no saving"
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            format!("there is no process {pid}; a recording that has ended needs no saving")
        }
        Err(error) => {
            format!("cannot look at process {pid}: {error}; run this as the user who runs `record`")
        }
    };
    Err(Failure::new(Status::Usage, problem))
}

fn copy(part: &Part, folder: &Path) -> io::Result<()> {
    let path = folder.join(&part.name);
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(folder))?;
    if part.path_if_final().is_some_and(|source| fs::hard_link(source, &path).is_ok()) {
        return Ok(());
    }
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    io::copy(&mut part.open().map_err(io::Error::other)?.take(part.length), &mut copy).map(drop)
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let folder = find_recording(options.pid)?;
    let in_store = || {
        let program = Trace::read_header(&folder)?.command.into_iter().next().unwrap_or_default();
        let store = store::folder().map_err(|error| Failure::new(Status::Failed, error))?;
        Ok::<_, Failure>(store.join(store::fresh_name(OsStr::from_bytes(&program))))
    };
    let output = NewTrace::at(options.output.clone().map_or_else(in_store, Ok)?)?;
    let _hold = TraceWriter::hold(&folder);
    std::thread::sleep(FLUSH_DELAY);
    for part in Trace::open(&folder)?.parts()? {
        copy(&part, &output.draft()).map_err(|error| cannot_write(output.path(), error))?;
    }
    let size = text::size(Trace::open(&output.draft())?.sizes().total());
    messages::note(format_args!(
        "saved {size} in {}; the recording goes on",
        output.finish()?.display()
    ));
    Ok(())
}
