//! `replay explain`: what went wrong in a run, and the lines at fault.

pub mod model;
pub mod plain;

use crate::opening::{At, Opening};
use crate::status::Failure;
use crate::{messages, progress, replay, run, text};
use clap::{Args, ValueHint};
use model::Explained;
use retake_debugger::analysis::budget::checkpoint_budget;
use retake_debugger::analysis::explain::Explanation;
use retake_debugger::source::Session;
use retake_debugger::{Error, Start, culprit};
use retake_trace_format::Process;
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The process to explain [default: the one whose end led to the command's failure]
    #[arg(short, long, value_name = "PID")]
    process: Option<u32>,
    #[command(flatten)]
    window: crate::history::window::Window,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

/// `opening` has the options that every command accepts.
pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let (trace, at) = (options.trace.clone(), At::Start(Start::LastKeyframe));
    let opening = Opening { trace, process: options.process, at, ..opening.clone() };
    let trace = options.window.apply(opening.trace()?, &[])?;
    let chosen = trace.processes().iter().rfind(|it| Some(it.pid) == options.process);
    let budget = checkpoint_budget(&trace, chosen.or_else(|| culprit::find(&trace)));
    let opening = Opening { checkpoint_memory: Some(budget), ..opening };
    let (mut session, _) = opening.open(&trace, &Default::default())?;
    let process = session.debugger.process();
    let explanation =
        with_progress(&mut session, process).map_err(|it| run::failure(&trace, it))?;
    session.take_warnings().iter().for_each(messages::warning);
    let explained = Explained::new(&session, process, &explanation);
    if options.json {
        return Ok(writeln!(out, "{}", text::json(&explained)?)?);
    }
    let mut lines = plain::render(&explained);
    if let Some(claim) = explained.claims().next() {
        let open = crate::report::open_command(trace.path(), &["--at", &claim.moment]);
        lines.push(String::new());
        lines.push(format!("To debug at any [moment] above, as at #1: {open}"));
    }
    lines.iter().try_for_each(|line| writeln!(out, "{}", text::escaped(line)))?;
    Ok(())
}

pub fn with_progress<'a>(
    session: &mut Session<'a>,
    process: &'a Process,
) -> Result<Explanation, Error> {
    progress::in_stages("explaining", |tell| session.explain(process, tell))
}
