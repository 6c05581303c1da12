//! `replay info`. Only the size of the order needs the logs, and the rest is shown without them.

mod history;
pub mod inputs;
pub mod json;

use crate::progress::Progress;
use crate::status::Failure;
use crate::{describe, messages, perturbations, text};
use retake_debugger::source::symbols::Role;
use retake_trace_format::chaos::Perturbations;
use retake_trace_format::index::{Birth, Ending, Origin, Task};
use retake_trace_format::{OrderSize, Process, Trace};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

/// Deeper processes are not indented further, or a long chain of forks would print a square.
const MAX_DEPTH: usize = 24;
/// The JSON has every thread and whole command lines.
const MAX_THREADS: usize = 12;
const COMMAND_WIDTH: usize = 200;

pub fn print(trace: &Trace, json: bool, out: &mut dyn Write) -> Result<(), Failure> {
    if json {
        return Ok(writeln!(out, "{}", text::json(&json::Info::of(trace, order_size(trace)))?)?);
    }
    print_facts(trace, out)?;
    writeln!(out, "\nProcesses:")?;
    print_tree(trace, out)?;
    if !trace.notices().is_empty() {
        writeln!(out, "\nNotices:")?;
    }
    for notice in trace.notices() {
        writeln!(out, "  {} [{}]", describe::notice(notice), text::escaped(&notice.kind))?;
    }
    if let Some(stored) = chaos(trace) {
        writeln!(out, "\nChaos:\n  {}", perturbations::lines(&stored).join("\n  "))?;
    }
    if !trace.spaces_with_threads().is_empty() {
        // It comes last, because counting takes a while on a large trace.
        out.flush()?;
        let logged = order_size(trace).map_or("unknown".into(), |size| {
            format!("{} in {}", size.edges, text::size(size.bytes))
        });
        writeln!(out, "\nOrder:\n  edges      {logged}\n  conflicts  {}", trace.conflicts())?;
    }
    Ok(())
}

/// `None`, with a notice, if a log cannot be read.
fn order_size(trace: &Trace) -> Option<OrderSize> {
    let mut progress = Progress::new("counting edges");
    let size = trace.order_size(&mut |done, total| progress.set(done, total));
    size.inspect_err(|error| messages::note(format!("cannot count the edges: {error}"))).ok()
}

/// `None`, with a notice, if they cannot be read.
fn chaos(trace: &Trace) -> Option<Perturbations> {
    Perturbations::of(trace).inspect_err(|error| messages::note(error)).ok()?
}

/// How the recorded command itself ended.
pub fn ending(trace: &Trace) -> Option<Ending> {
    trace.processes().first()?.ending
}

pub fn ending_words(ending: Option<Ending>) -> String {
    ending.map_or("no end recorded".into(), describe::ending)
}

/// Nanoseconds from the start to the last flush.
pub fn duration(trace: &Trace) -> Option<u64> {
    trace.last_flushed()?.checked_sub(trace.header().started)
}

fn tasks<'a>(trace: &'a Trace, process: &'a Process) -> impl Iterator<Item = &'a Task> {
    process.tasks.iter().filter_map(|id| trace.task(*id))
}

/// The executable and the arguments of each exec.
fn execs<'a>(
    trace: &'a Trace,
    process: &'a Process,
) -> impl Iterator<Item = (&'a [u8], &'a [Vec<u8>])> {
    tasks(trace, process).filter_map(|task| {
        match &trace.space(task.space).filter(|space| space.first_task == task.id)?.origin {
            Origin::Exec { executable, arguments, .. } => Some((&executable[..], &arguments[..])),
            Origin::Fork { .. } => None,
        }
    })
}

/// An exec makes a new task of a thread that is already there.
fn threads(trace: &Trace, process: &Process) -> Vec<u32> {
    let is_new = |task: &&Task| !matches!(task.birth, Birth::Exec { .. });
    tasks(trace, process).filter(is_new).map(|task| task.tid).collect()
}

fn print_facts(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let (header, sizes) = (trace.header(), trace.sizes());
    let mut fact = |name: &str, value: &str| writeln!(out, "{:11}{value}", format!("{name}:"));
    fact("Trace", &text::escaped(trace.path().as_os_str().as_bytes()))?;
    fact("Command", &text::command_line(&header.command))?;
    fact("Folder", &text::escaped(&header.working_folder))?;
    for (key, value) in &header.labels {
        fact("Label", &text::escaped(format!("{key}={value}")))?;
    }
    let (started, recorder) = (text::short_time(header.started), text::escaped(&header.recorder));
    fact("Recorded", &format!("{started} UTC, by Retake {recorder}"))?;
    if let Some(nanoseconds) = duration(trace) {
        fact("Duration", &format!("{:.3} s", nanoseconds as f64 / 1e9))?;
    }
    fact("Ending", &ending_words(ending(trace)))?;
    if !trace.is_closed() {
        fact("State", "cut short: the recorder was killed, or was still running")?;
    } else if !trace.is_finished() {
        fact("State", "trimmed: the recording went on past its end")?;
    }
    let [total, logs, files, index] =
        [sizes.total(), sizes.logs, sizes.snapshots, sizes.index].map(text::size);
    fact("Size", &format!("{total} (logs {logs}, mapped files {files}, index {index})"))?;
    if sizes.keyframes > 0 {
        let count = trace.keyframe_ids().map_or(0, |ids| ids.len());
        fact("Snapshots", &format!("{count} ({})", text::size(sizes.keyframes)))?;
    }
    if let Some(attached) = attached(trace) {
        fact("Attached", &attached)?;
    }
    let tie = if trace.is_tied_to_processor() { " (the trace is tied to it)" } else { "" };
    fact("Processor", &format!("{}{tie}", header.processor))?;
    let needed = trace.needed_features();
    fact("Needs", &if needed.is_empty() { "plain x86-64".into() } else { needed.to_string() })
}

/// Such as `1 debug file, 12 sources (1.4 MB)`.
fn attached(trace: &Trace) -> Option<String> {
    let all =
        Vec::from_iter(trace.attachments().iter().filter(|it| it.kind != Perturbations::KIND));
    let sources = all.iter().filter(|it| it.kind == Role::Source.name()).count();
    let counted = |count, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let size = text::size(all.iter().map(|it| it.length).fold(0, u64::saturating_add));
    let (debug_files, sources) =
        (counted(all.len() - sources, "debug file"), counted(sources, "source"));
    (!all.is_empty()).then(|| format!("{debug_files}, {sources} ({size})"))
}

fn print_tree(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let processes = trace.processes();
    let mut children = vec![Vec::new(); processes.len()];
    let mut stack = Vec::new();
    for (place, process) in processes.iter().enumerate().rev() {
        match process.parent {
            Some(parent) => children[parent].push(place),
            None => stack.push((place, 1)),
        }
    }
    while let Some((place, depth)) = stack.pop() {
        print_process(trace, &processes[place], &"  ".repeat(depth.min(MAX_DEPTH)), out)?;
        stack.extend(children[place].iter().map(|child| (*child, depth + 1)));
    }
    Ok(())
}

fn print_process(
    trace: &Trace,
    process: &Process,
    indent: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut lines: Vec<String> = execs(trace, process)
        .enumerate()
        .map(|(count, (executable, arguments))| {
            let command = text::shortened(&text::command_line(arguments), COMMAND_WIDTH);
            let then = if count > 0 { "exec: " } else { "" };
            match arguments.first() {
                Some(name) if name == executable => format!("{then}{command}"),
                _ => format!("{then}{command}  ({})", text::escaped(executable)),
            }
        })
        .collect();
    if lines.is_empty() {
        lines.push("(forked, no exec)".into());
    }
    let threads = threads(trace, process);
    if threads.len() > 1 {
        let shown: Vec<_> = threads.iter().take(MAX_THREADS).map(u32::to_string).collect();
        let more = if threads.len() > MAX_THREADS { ", ..." } else { "" };
        lines.push(format!("{} threads: {}{more}", threads.len(), shown.join(", ")));
    }
    if retake_debugger::is_dropped(trace, process) {
        lines.push("none of its history is kept".into());
    } else if let Some(start) = history::late_start(trace, process) {
        let before_end = duration(trace).map(|all| all as f64 / 1e9 - start.seconds);
        lines.push(format!(
            "its history starts at {}, {:.3} s before the end",
            start.moment,
            before_end.unwrap_or(0.0)
        ));
    }
    let (pid, ending) = (process.pid.to_string(), ending_words(process.ending));
    writeln!(out, "{indent}{pid}  {}  [{ending}]", lines[0])?;
    for line in &lines[1..] {
        writeln!(out, "{indent}{:width$}  {line}", "", width = pid.len())?;
    }
    Ok(())
}
