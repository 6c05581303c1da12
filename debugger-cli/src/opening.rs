//! What all the debuggers' command lines share: which process to open, where, and at what cost.

use crate::status::{Failure, Status};
use crate::{describe, messages, replay, run, text};
use clap::{Args, ValueHint};
use retake_debugger::source::Session;
use retake_debugger::source::symbols::SourceMap;
use retake_debugger::timeline::{DEFAULT_BUDGET, Settings, Stop, StopCause};
use retake_debugger::{Debugger, Error, Start, culprit};
use retake_trace_format::{Process, Trace};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Debug, Args)]
pub struct Opening {
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    pub trace: Option<PathBuf>,
    /// The process to debug [default: the one whose end led to the command's failure]
    #[arg(short, long, value_name = "PID")]
    pub process: Option<u32>,
    /// Where to stand at first: start, end, failure or a moment
    #[arg(long, value_name = "WHERE", default_value = "start", value_parser = parse_at)]
    pub at: At,
    /// The most memory that checkpoints may take, such as 500M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = text::parse_size)]
    pub checkpoint_memory: Option<u64>,
    /// Look under NEW for the sources and debug files that were under OLD; may be repeated
    #[arg(long, global = true, value_name = "OLD=NEW", value_parser = parse_rule)]
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Start(Start),
    /// The one that is likeliest to have led to the command's status.
    Failure,
}

pub fn parse_rule(text: &str) -> Result<(PathBuf, PathBuf), String> {
    match text.split_once('=') {
        Some((old, new)) if !old.is_empty() && !new.is_empty() => Ok((old.into(), new.into())),
        _ => Err("give two folders, as in /home/runner/work/app=.".into()),
    }
}

pub fn parse_at(text: &str) -> Result<At, String> {
    match text.trim() {
        "failure" => Ok(At::Failure),
        _ => parse_start(text)
            .map(At::Start)
            .map_err(|it| it.replacen("start, end", "start, end, failure", 1)),
    }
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
        if let At::Start(Start::Moment(moment)) = self.at {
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

    pub fn source_map(&self) -> SourceMap {
        SourceMap::new(self.source_map.clone())
    }

    /// The stop says how it came to where it stands.
    pub fn open<'a>(
        &self,
        trace: &'a Trace,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<(Session<'a>, Stop), Failure> {
        let budget = self.checkpoint_memory.unwrap_or(DEFAULT_BUDGET);
        let settings = Settings { budget, interrupt: Arc::clone(interrupt) };
        let (process, start) = (
            self.choose(trace)?,
            if let At::Start(it) = self.at { it } else { Start::LastKeyframe },
        );
        let opened =
            Debugger::open(trace, process, start, settings).and_then(|(debugger, stop)| {
                let mut session = Session::new(debugger, &stop, Rc::new(self.source_map()));
                let stop =
                    if self.at == At::Failure { self.go_to_failure(&mut session)? } else { stop };
                Ok((session, stop))
            });
        opened.map_err(|error| run::failure(trace, error))
    }

    fn go_to_failure(&self, session: &mut Session) -> Result<Stop, Error> {
        let failure = session.roaming(|session| match self.process {
            Some(_) => Ok(session.failures_of(session.debugger.process())?.into_iter().next()),
            None => session.first_failure(),
        })?;
        match failure {
            Some(failure) => session.go_to_failure(&failure)?,
            None => {
                messages::note(
                    "no crash, panic or failed assertion was found, so this opens at the end",
                );
                session.go_to(Start::End)?
            }
        };
        match session.debugger.timeline.is_at_end() {
            true => {
                Ok(Stop { cause: StopCause::Arrived, ..session.debugger.timeline.go_to_end()? })
            }
            false => Ok(Stop::new(StopCause::Arrived, session.task())),
        }
    }
}
