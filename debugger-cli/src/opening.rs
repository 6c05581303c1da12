//! What all the debuggers' command lines share: which process to open, where, and at what cost.

use crate::status::{Failure, Status};
use crate::{describe, messages, replay, run, text};
use clap::{Args, ValueHint};
use retake_debugger::timeline::{DEFAULT_BUDGET, Settings, Stop};
use retake_debugger::{Debugger, Start, culprit};
use retake_trace_format::{Process, Trace};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Debug, Args)]
pub struct Opening {
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::DirPath)]
    pub trace: Option<PathBuf>,
    /// The process to debug [default: the one whose end led to the command's failure]
    #[arg(short, long, value_name = "PID")]
    pub process: Option<u32>,
    /// Where to stand at first: start, end or a moment
    #[arg(long, value_name = "WHERE", default_value = "start", value_parser = parse_start)]
    pub at: Start,
    /// The most memory that checkpoints may take, such as 500M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = text::parse_size)]
    pub checkpoint_memory: Option<u64>,
}

pub fn parse_start(text: &str) -> Result<Start, String> {
    match text.trim() {
        "start" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        moment => moment
            .parse()
            .map(Start::Moment)
            .map_err(|it| format!("give start, end or a moment; {it}")),
    }
}

/// Such as `process 4242 (./test), which exited with status 1`.
pub fn describe_process(trace: &Trace, process: &Process) -> String {
    let program = text::escaped(retake_debugger::last_program(trace, process));
    let ending = match process.ending {
        Some(ending @ retake_trace_format::index::Ending::Signalled { .. }) => {
            format!("was {}", describe::ending(ending))
        }
        Some(ending) => describe::ending(ending),
        None => "was still running when the recording was cut short".into(),
    };
    format!("process {} ({program}), which {ending}", process.pid)
}

/// A line for the user who has come to the end.
pub fn describe_end(debugger: &Debugger) -> String {
    let process = debugger.process();
    match debugger.ends_in_exec() {
        true => format!("Process {} starts another program here.\n", process.pid),
        false => format!("This is the end of {}.\n", describe_process(debugger.trace(), process)),
    }
}

impl Opening {
    pub fn trace(&self) -> Result<Trace, Failure> {
        run::open(self.trace.as_deref(), self.process.as_slice())
    }

    fn choose<'a>(&self, trace: &'a Trace) -> Result<&'a Process, Failure> {
        let usage = |message: String| Failure::new(Status::Usage, message);
        if let Start::Moment(moment) = self.at {
            let process = retake_debugger::process_of_moment(trace, moment)
                .map_err(|it| usage(it.to_string()))?;
            return match self.process {
                Some(pid) if pid != process.pid => Err(usage(format!(
                    "moment {moment} is in process {}; leave out -p",
                    process.pid
                ))),
                _ => Ok(process),
            };
        } else if let Some(process) =
            trace.processes().iter().rfind(|it| Some(it.pid) == self.process)
        {
            return Ok(process);
        }
        let empty = || {
            Failure::new(Status::BadTrace, "the recording was cut short before its program began")
        };
        let process = culprit::find(trace).ok_or_else(empty)?;
        if trace.processes().len() > 1 {
            messages::note(format_args!(
                "of {} processes, this opens {}; -p PID chooses another, and `replay info` lists them",
                trace.processes().len(),
                describe_process(trace, process)
            ));
        }
        Ok(process)
    }

    pub fn open<'a>(
        &self,
        trace: &'a Trace,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<(Debugger<'a>, Stop), Failure> {
        let budget = self.checkpoint_memory.unwrap_or(DEFAULT_BUDGET);
        let settings = Settings { budget, interrupt: Arc::clone(interrupt) };
        Debugger::open(trace, self.choose(trace)?, self.at, settings)
            .map_err(|error| run::failure(trace, error))
    }
}
