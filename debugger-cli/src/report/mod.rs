//! `replay report`: what a CI log needs to know of each trace.

mod clues;
mod gather;
mod github;
mod model;
mod output;
mod plain;
mod project;
mod signature;
mod stacks;

use crate::opening::Opening;
use crate::status::{Failure, Status};
use crate::{messages, store, text};
use clap::{Args, ValueHint};
pub use model::Location;
use model::Report;
pub use project::Project;
use retake_debugger::culprit;
use retake_trace_format::is_trace;
pub use signature::Signature;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, Args)]
pub struct Options {
    /// Print one JSON array, with an object for each trace
    #[arg(long)]
    json: bool,
    /// Also give GitHub Actions its annotations, and append to $GITHUB_STEP_SUMMARY
    #[arg(long)]
    github: bool,
    /// Also look for each failure's cause, as `replay explain` does, for at most this long
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "60", value_parser = clap::value_parser!(u32).range(1..))]
    explain: Option<u32>,
    /// Report on at most this many traces of a folder, those of failed commands first
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// A trace, or a folder of traces [default: the latest stored trace]
    #[arg(value_name = "TRACE|FOLDER", value_hint = ValueHint::AnyPath)]
    target: Option<PathBuf>,
}

/// `opening` has the options that every command accepts.
pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let mut paths = traces(options.target.as_deref())?;
    let (count, limit) = (paths.len(), options.limit as usize);
    if count > limit {
        paths.sort_by_cached_key(|path| has_passed(path));
        paths.truncate(limit);
    }
    let explains = options.explain.map(|seconds| Duration::from_secs(seconds.into()));
    let mut reports: Vec<Report> = Vec::new();
    for path in paths {
        let report = gather::report(&path, opening, explains);
        if !options.json {
            let gap = if reports.is_empty() { "" } else { "\n" };
            write!(out, "{gap}{}", plain::render(&report))?;
            // A job that is cancelled now keeps the reports so far.
            out.flush()?;
        }
        reports.push(report);
    }
    if options.json {
        writeln!(out, "{}", github::disarmed_json(&text::json(&reports)?))?;
    }
    if options.github {
        // The runner reads both streams, and JSON must have its own to itself.
        match github::annotations(&reports) {
            annotations if options.json => messages::write(&annotations),
            annotations => out.write_all(annotations.as_bytes())?,
        }
    }
    out.flush()?;
    if count > limit {
        messages::note(format_args!("this is {limit} of {count} traces; --limit N shows more"));
    }
    if options.github {
        github::append_summary(&reports, count)?;
    }
    let mut statuses = reports.iter().filter_map(|report| report.status);
    let Some(first) = statuses.next() else { return Ok(()) };
    let (bad, all) = (1 + statuses.count(), reports.len());
    Err(Failure::new(first, format_args!("{bad} of {all} reports are incomplete; each says why")))
}

fn traces(target: Option<&Path>) -> Result<Vec<PathBuf>, Failure> {
    let Some(target) = target else {
        return match store::traces()?.pop() {
            Some(latest) => Ok(vec![latest]),
            None => store::open(None).map(|trace| vec![trace.path().into()]),
        };
    };
    let path = store::resolve(target);
    let is_missing = path.try_exists().is_ok_and(|exists| !exists);
    // With `--keep failed`, a job that passes never makes its folder.
    let paths = match is_missing {
        true if path.extension().is_none_or(|it| it != "retake" && it != "trace") => Vec::new(),
        _ if is_trace(&path) || !path.is_dir() => vec![path.clone()],
        _ => store::traces_in(&path)?,
    };
    if paths.is_empty() {
        let reason = if is_missing { "does not exist" } else { "holds no trace" };
        messages::note(format_args!("{} {reason}, so there is nothing to report", path.display()));
    }
    Ok(paths)
}

/// The shell command that opens the debugger on a trace.
pub fn open_command(trace: &Path, options: &[&str]) -> String {
    // A bare name could be that of a command, or look like an option.
    let path = Path::new(".").join(trace.strip_prefix(".").unwrap_or(trace));
    let words = [b"replay", path.as_os_str().as_bytes()].into_iter();
    let words = words.chain(options.iter().map(|it| it.as_bytes()));
    text::command_line(&words.map(Vec::from).collect::<Vec<_>>())
}

fn has_passed(path: &Path) -> bool {
    let trace = store::open(Some(path));
    trace.is_ok_and(|trace| trace.processes().first().is_some_and(|it| !culprit::has_failed(it)))
}

/// The status and the words of what stopped a report.
fn problem(failure: Failure) -> (Status, String) {
    match failure {
        Failure::Error(status, message) => (status, message),
        _ => (Status::Failed, "the replay stopped early".into()),
    }
}
