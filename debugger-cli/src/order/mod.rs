//! `replay order`.

mod dot;
mod edges;
mod file_map;
mod sync;
mod walk;

use crate::opening::Opening;
use crate::replay::{TRACE_HELP, check_processes};
use crate::status::{Failure, Status};
use crate::{messages, run, store, text};
use clap::{Args, ValueHint};
use edges::{Edge, Selection};
use retake_trace_format::{Stamp, TaskId, Trace};
use std::io::{self, Write};
use std::path::PathBuf;
use walk::Place;

/// A drawing is held in memory, and Graphviz takes minutes over a large one.
const DRAWN_BY_DEFAULT: u64 = 200;
const MOST_DRAWN: u64 = 100_000;
/// Operations are held in memory too, until they have been named.
const LISTED_BY_DEFAULT: u64 = 10_000;
const MOST_LISTED: u64 = 1_000_000;

#[derive(Debug, Args)]
pub struct Options {
    #[arg(help = TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
    /// Only these processes
    #[arg(short, long = "process", value_name = "PID", value_delimiter = ',')]
    processes: Vec<u32>,
    /// Only the edges with this stamp or a later one
    #[arg(long, value_name = "STAMP")]
    from: Option<u64>,
    /// Only the edges with this stamp or an earlier one
    #[arg(long, value_name = "STAMP")]
    to: Option<u64>,
    /// Stop after this many edges [default: no limit, 200 with --dot, or 10,000 with --sync]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print a Graphviz graph, with one lane for each thread
    #[arg(long)]
    dot: bool,
    /// List the program's own locks, waits and atomic operations instead, with names and lines
    #[arg(long, conflicts_with = "dot")]
    sync: bool,
}

impl Options {
    fn selection(&self) -> Result<Selection<'_>, Failure> {
        let (from, to) = (self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX));
        let limit = self.limit.unwrap_or(match (self.dot, self.sync) {
            (true, _) => DRAWN_BY_DEFAULT,
            (_, true) => LISTED_BY_DEFAULT,
            _ => u64::MAX,
        });
        if from > to {
            let message = format!("--from {from} lies after --to {to}; swap them");
            return Err(Failure::new(Status::Usage, message));
        }
        if self.dot && limit > MOST_DRAWN {
            let message = format!("--dot draws at most {MOST_DRAWN} edges; lower --limit");
            return Err(Failure::new(Status::Usage, message));
        }
        if self.sync && limit > MOST_LISTED {
            let message = format!(
                "--sync lists at most {MOST_LISTED} operations at once; lower --limit, and go on with --from"
            );
            return Err(Failure::new(Status::Usage, message));
        }
        Ok(Selection { processes: &self.processes, stamps: Stamp(from)..=Stamp(to), limit })
    }
}

/// `opening` has the options that every command accepts.
pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let selection = options.selection()?;
    if options.sync {
        let trace = run::open(options.trace.as_deref(), &options.processes)?;
        return sync::print(&trace, &selection, opening, out);
    }
    let trace = store::open(options.trace.as_deref())?;
    check_processes(&trace, &options.processes)?;
    let (mut count, mut drawn) = (0u64, Vec::new());
    let left_off = edges::find(&trace, &selection, &mut |edge| {
        count += 1;
        if options.dot {
            drawn.push(edge);
            return Ok(());
        }
        if count == 1 {
            writeln!(out, "{:<9} RELEASE -> ACQUIRE", "STAMP")?;
        }
        print_line(&trace, &edge, out)
    })?;
    if options.dot {
        dot::draw(&trace, &drawn, out)?;
    }
    out.flush()?;
    if let Some(stamp) = left_off {
        messages::note(format!("more edges follow, from stamp {stamp}; raise --limit to see them"));
    } else if count == 0 {
        messages::note("there are no edges to show");
    }
    if !trace.is_finished() {
        messages::note("the trace was cut short, and its edges end at its last complete cut");
    }
    Ok(())
}

fn print_line(trace: &Trace, edge: &Edge, out: &mut dyn Write) -> io::Result<()> {
    let end = |place: &Place| {
        let code = code(trace, place).map_or(String::new(), |code| format!(" ({code})"));
        format!("thread {}, {}{code}", thread(trace, place.task), place.at)
    };
    writeln!(out, "{:<9} {} -> {}", edge.stamp, end(&edge.release), end(&edge.acquire))
}

fn thread(trace: &Trace, task: TaskId) -> u32 {
    trace.task(task).map_or(0, |task| task.tid)
}

/// Such as `libc.so.6+0x8f2c0`, where the number is an offset in the file.
fn code(trace: &Trace, place: &Place) -> Option<String> {
    let slice = place.code?;
    let file = trace.file(slice.id)?;
    let name = file.path.rsplit(|byte| *byte == b'/').next()?;
    Some(format!("{}+{:#x}", text::escaped(name), file.offset.checked_add(slice.offset)?))
}
