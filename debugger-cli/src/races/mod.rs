//! `replay races`, and what it shares with the prompt's `races`.

mod model;
mod plain;

use crate::opening::Opening;
use crate::status::Failure;
use crate::{messages, progress, replay, run, text};
use clap::{Args, ValueHint};
pub use model::Listing;
pub use plain::render;
use retake_debugger::Error;
use retake_debugger::analysis::budget::checkpoint_budget;
use retake_debugger::analysis::races::threaded_spaces;
use retake_debugger::source::Session;
use retake_trace_format::{Process, Trace};
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only these processes [default: all that have threads]
    #[arg(short, long = "process", value_name = "PID", value_delimiter = ',')]
    processes: Vec<u32>,
    #[command(flatten)]
    window: crate::history::window::Window,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

/// Those of `pids`, or of all, that have more than one thread.
pub fn threaded<'a>(trace: &'a Trace, pids: &[u32]) -> Vec<&'a Process> {
    let chosen = trace.processes().iter().filter(|it| pids.is_empty() || pids.contains(&it.pid));
    chosen.filter(|process| !threaded_spaces(trace, process).is_empty()).collect()
}

/// `opening` has the options that every command accepts.
pub fn open<'a>(
    trace: &'a Trace,
    process: &Process,
    opening: &Opening,
) -> Result<Session<'a>, Failure> {
    let opening = Opening { process: Some(process.pid), ..opening.clone() };
    Ok(opening.open(trace, &Default::default())?.0)
}

pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let trace = run::open(options.trace.as_deref(), &options.processes)?;
    let trace = options.window.apply(trace, &options.processes)?;
    let processes = threaded(&trace, &options.processes);
    let listing = match processes.first() {
        Some(first) => {
            let checkpoint_memory = Some(checkpoint_budget(&trace, processes.iter().copied()));
            let mut session =
                open(&trace, first, &Opening { checkpoint_memory, ..opening.clone() })?;
            let listing = find(&mut session, &processes);
            session.take_warnings().iter().for_each(messages::warning);
            listing.map_err(|it| run::failure(&trace, it))?
        }
        None => Listing::default(),
    };
    if options.json {
        return Ok(writeln!(out, "{}", text::json(&listing)?)?);
    }
    render(&listing).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    if let Some(race) = listing.races.first() {
        let moment = race.accesses[1].moment.to_string();
        let open = crate::report::open_command(trace.path(), &["--at", &moment]);
        writeln!(out, "Each [moment] opens in the debugger, as in: {}", text::escaped(open))?;
    }
    Ok(())
}

pub fn find<'a>(session: &mut Session<'a>, processes: &[&'a Process]) -> Result<Listing, Error> {
    let mut listing = Listing::default();
    for (index, process) in processes.iter().enumerate() {
        let label = match processes.len() {
            1 => "looking for races".into(),
            count => format!("looking for races in process {} of {count}", index + 1),
        };
        let races = progress::in_stages(&label, |tell| session.races_of(process, tell))?;
        listing.add(session, process, &races);
        if let Some(start) = retake_debugger::late_start(session.debugger.trace(), process)? {
            listing.notes.push(format!(
                "The history of process {} starts at {start}. A race with an access before that is not seen.",
                process.pid
            ));
        }
    }
    listing.races.sort_by_key(|race| !race.feeds_failure);
    Ok(listing)
}
