//! `replay pack`, and the packed files that it makes.

pub mod cache;
mod draft;
mod extract;
mod gather;
pub mod keys;
pub mod reading;
mod writing;

use crate::progress::Progress;
use crate::status::{Failure, Status};
use crate::{messages, opening, store, text};
use clap::{Args, ValueHint};
use draft::Draft;
use gather::Gathering;
use keys::Recipients;
use retake_debugger::source::symbols::SourceMap;
use retake_trace_format::{Trace, is_trace};
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const EXTENSION: &str = "retake";

#[derive(Debug, Args)]
pub struct Options {
    /// A trace, or a folder of traces, which may be absent if it ends in a slash
    /// [default: the latest trace]
    #[arg(value_name = "TRACE|FOLDER", value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
    /// The file to write, or the folder to write into [default: NAME.retake, here]
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath)]
    output: Option<PathBuf>,
    /// Add the source files that the debug information names
    #[arg(long)]
    sources: bool,
    /// Encrypt to this age or SSH public key, or to those in this file; may be repeated
    #[arg(long, value_name = "KEY")]
    encrypt_to: Vec<String>,
    /// Look under NEW for the sources and debug files that were under OLD; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = opening::parse_rule)]
    source_map: Vec<(PathBuf, PathBuf)>,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let recipients = keys::recipients(&options.encrypt_to);
    let recipients = recipients.map_err(|why| Failure::new(Status::Usage, why))?;
    let given = options.trace.as_deref();
    let Some(folder) = given.map(store::resolve).filter(|path| is_folder_of_traces(path)) else {
        if let Some(given) = given.filter(|it| !store::resolve(it).exists()) {
            let message = format!(
                "there is no trace at {0}; for a folder of traces that may be absent, write {0}/",
                given.display()
            );
            return Err(Failure::new(Status::BadTrace, message));
        }
        let trace = store::open(given)?;
        let output = match &options.output {
            Some(file) if !file.is_dir() && !ends_in_slash(file) => file.clone(),
            _ => options.place_for(trace.path()),
        };
        return options.pack(&trace, &output, &recipients);
    };

    let mut traces = if folder.exists() { store::traces_in(&folder)? } else { Vec::new() };
    traces.retain(|path| path.is_dir());
    if traces.is_empty() {
        messages::note(format_args!("there is no trace to pack in {}", folder.display()));
    }
    // One damaged trace must not keep the others from being uploaded.
    let mut outcome = Ok(());
    for path in traces {
        let trace = Trace::open(&path).map_err(Failure::from);
        let packed = trace.and_then(|it| options.pack(&it, &options.place_for(&path), &recipients));
        if let Err(Failure::Error(status, message)) = packed {
            messages::error(message);
            outcome = Err(Failure::Reported(status));
        }
    }
    outcome
}

fn is_folder_of_traces(path: &Path) -> bool {
    match path.canonicalize() {
        Ok(real) => real.is_dir() && !is_trace(&real),
        Err(error) => error.kind() == io::ErrorKind::NotFound && ends_in_slash(path),
    }
}

fn ends_in_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

impl Options {
    fn place_for(&self, trace: &Path) -> PathBuf {
        let real = trace.canonicalize().unwrap_or_default();
        let name = trace.file_name().or(real.file_name()).unwrap_or("trace".as_ref());
        let path = self.output.clone().unwrap_or_default().join(name);
        let is_named_so = trace.is_file() && path.extension().is_some_and(|it| it == EXTENSION);
        if is_named_so { path } else { path.with_added_extension(EXTENSION) }
    }

    fn pack(&self, trace: &Trace, output: &Path, recipients: &Recipients) -> Result<(), Failure> {
        let cannot = |error: io::Error| {
            let why = match error.kind() {
                io::ErrorKind::AlreadyExists => "it exists; remove it, or use another -o".into(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    format!("{error}; free some space, or use another -o")
                }
                _ => error.to_string(),
            };
            Failure::new(Status::Failed, format_args!("cannot write {}: {why}", output.display()))
        };
        if fs::symlink_metadata(output).is_ok() {
            return Err(cannot(io::ErrorKind::AlreadyExists.into()));
        }
        let mut progress = Progress::new("checking the trace");
        trace.verify(&mut |done, total| progress.set(done, total))?;
        drop(progress);
        let parts = trace.parts()?;
        let gathering =
            Gathering::of(trace, &SourceMap::new(self.source_map.clone()), self.sources);

        let draft = Draft::beside(output).map_err(cannot)?;
        writing::write(&parts, &gathering.files, recipients, draft.file()).map_err(cannot)?;
        let size = text::size(draft.file().metadata().map_err(cannot)?.len());
        draft.name(output).map_err(cannot)?;

        gathering.tell();
        let state = if trace.is_finished() { "" } else { ", which was cut short," };
        let secrecy = if recipients.is_empty() { "not encrypted" } else { "encrypted" };
        messages::note(format_args!(
            "packed {}{state} into {size}, {secrecy}",
            trace.path().display()
        ));
        Ok(writeln!(io::stdout(), "{}", text::escaped(output.as_os_str().as_bytes()))?)
    }
}

/// Shows `watch` all that is read.
struct Watched<R, F> {
    from: R,
    watch: F,
}

impl<R: Read, F: FnMut(&[u8])> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        (self.watch)(&buffer[..count]);
        Ok(count)
    }
}
