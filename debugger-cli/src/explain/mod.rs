//! `replay explain`: what went wrong in a run, and the lines at fault.

pub mod model;
pub mod plain;

use crate::opening::Opening;
use crate::progress::Progress;
use crate::status::Failure;
use crate::{messages, replay, run, text};
use clap::{Args, ValueHint};
use model::Explained;
use retake_debugger::Error;
use retake_debugger::analysis::explain::Explanation;
use retake_debugger::source::Session;
use retake_trace_format::Process;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const REDRAW: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The process to explain [default: the one whose end led to the command's failure]
    #[arg(short, long, value_name = "PID")]
    process: Option<u32>,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

/// `opening` has the options that every command accepts.
pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let opening =
        Opening { trace: options.trace.clone(), process: options.process, ..opening.clone() };
    let trace = opening.trace()?;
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
        lines.push(format!("Each [moment] opens in the debugger, as in: {open}"));
    }
    lines.iter().try_for_each(|line| writeln!(out, "{}", text::escaped(line)))?;
    Ok(())
}

/// A plain replay reports no progress, so a thread keeps the line on the screen.
pub fn with_progress<'a>(
    session: &mut Session<'a>,
    process: &'a Process,
) -> Result<Explanation, Error> {
    let (sender, receiver) = mpsc::channel::<(&str, u64, u64)>();
    let draw = move || {
        let (mut progress, mut latest) = (Progress::new("explaining"), ("starting", 0, 0));
        loop {
            match receiver.recv_timeout(REDRAW) {
                Ok(news) => latest = news,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            progress.show(|| match latest {
                (stage, _, 0) => format!(": {stage}"),
                (stage, done, total) => {
                    format!(": {stage} {}%", crate::progress::percent(done, total))
                }
            });
        }
    };
    thread::scope(|scope| {
        // If no thread is to be had, no progress is shown.
        let _ = thread::Builder::new().spawn_scoped(scope, draw);
        session
            .explain(process, &mut move |stage, done, total| _ = sender.send((stage, done, total)))
    })
}
