//! `replay run`.

use crate::progress::Progress;
use crate::status::{Failure, Status};
use crate::{RunOptions, describe, divergence, messages, replay, store};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use retake_replayer::{Error, Observer, Options};
use retake_trace_format::cpu::Model;
use retake_trace_format::index::Ending;
use retake_trace_format::record::Stream;
use retake_trace_format::{Trace, TraceWriter};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

/// Writes to a file or pipe are gathered up to this size.
const BUFFER: usize = 64 << 10;
/// Less than a code cache. With much less still, a replay process could not even say what it lacks.
const LEAST_MEMORY: u64 = 128 << 20;

pub fn run(options: &RunOptions) -> ExitCode {
    replay(options).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Each process that is being replayed takes a socket, and reserves far more than it uses.
fn lift_limits() -> Result<(), Error> {
    // SAFETY: these install no handler.
    unsafe {
        // A write past `ulimit -f` now fails, and is reported.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        // If it were ignored, a replay process's id could be another's by the time that it is killed.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    let lift = |resource| {
        let (_, hard) = getrlimit(resource).unwrap_or((u64::MAX, u64::MAX));
        let _ = setrlimit(resource, hard, hard);
        hard
    };
    lift(Resource::RLIMIT_NOFILE);
    let memory = lift(Resource::RLIMIT_AS).min(lift(Resource::RLIMIT_DATA));
    if memory < LEAST_MEMORY {
        let problem =
            format!("memory is limited to {} KiB; raise `ulimit -v` and `ulimit -d`", memory >> 10);
        return Err(Error::Unsupported(problem));
    }
    Ok(())
}

/// Refuses a trace that is damaged, lacks one of `processes`, or that this machine cannot replay.
pub(crate) fn open(given: Option<&Path>, processes: &[u32]) -> Result<Trace, Failure> {
    let has_memory = lift_limits();
    let trace = store::open(given)?;
    has_memory.map_err(|error| failure(&trace, error))?;
    replay::check_processes(&trace, processes)?;
    retake_replayer::check_processor(&trace).map_err(|error| failure(&trace, error))?;
    if trace.begins_late() && TraceWriter::is_writing(trace.folder()) {
        messages::warning(
            "this recording is still running, and drops its oldest files; `replay save PID` makes a copy that stays",
        );
    }
    let mut progress = Progress::new("checking the trace");
    trace.verify(&mut |done, total| progress.set(done, total))?;
    drop(progress);
    let recorded_on = trace.header().processor;
    if trace.is_tied_to_processor() && recorded_on != Model::host() {
        messages::warning(format_args!(
            "the program used instructions whose results are particular to its processor, {recorded_on}; the replay may diverge on this one"
        ));
    }
    Ok(trace)
}

fn replay(options: &RunOptions) -> Result<(), Failure> {
    let trace = open(options.trace.as_deref(), &options.processes)?;
    let (was_finished, begins_late) = (trace.is_finished(), trace.begins_late());
    let is_trimmed = trace.is_closed();
    let trace = options.window.apply(trace, &options.processes)?;
    if begins_late {
        messages::note(
            "the trace lacks some of what came before its history; `replay info` says where that starts",
        );
    }
    let mut console = Console::new();
    let options = Options {
        processes: options.processes.clone(),
        injection: None,
        cache: store::cache_folder(),
    };
    let result = retake_replayer::replay(&trace, &options, &mut console);
    let flushed = console.flush();
    drop(console);
    result.map_err(|error| failure(&trace, error))?;
    flushed?;
    if !was_finished && is_trimmed {
        messages::note("the trace was trimmed; the recording went on past its end");
    } else if !was_finished {
        messages::note(
            "the recording was cut short; the replay is exact up to its last complete cut",
        );
    } else if trace.processes().iter().any(|process| process.let_go) {
        messages::note(
            "some processes ran on unrecorded, and are replayed only so far; `replay info` lists them",
        );
    }
    if let Some(ending @ Ending::Signalled { .. }) =
        trace.processes().first().and_then(|command| command.ending)
    {
        messages::note(format_args!("when recorded, the command was {}", describe::ending(ending)));
    }
    Ok(())
}

pub(crate) fn explanation(trace: &Trace, error: &Error) -> String {
    match error {
        Error::Diverged(details) => divergence::report(trace, details),
        _ => error.to_string(),
    }
}

pub(crate) fn failure(trace: &Trace, error: Error) -> Failure {
    match error {
        Error::Diverged(details) => {
            Failure::new(Status::Diverged, divergence::report(trace, &details))
        }
        Error::Trace(error) => error.into(),
        Error::Unsupported(_) => Failure::new(Status::Unsupported, error),
        Error::Output(error) => error.into(),
        Error::NoMoment(_)
        | Error::BeforeHistory { .. }
        | Error::NoHistory(_)
        | Error::EmptyWindow(_) => Failure::new(Status::Usage, error),
        Error::Failed(_) | Error::Interrupted => Failure::new(Status::Failed, error),
    }
}

/// Our standard streams. It holds bytes for one of them at a time, so that their order survives
/// when both lead to one file.
struct Console {
    held: (Stream, Vec<u8>),
    is_terminal: bool,
    progress: Progress,
    /// Drawing progress would erase the program's unfinished line.
    is_mid_line: bool,
}

impl Console {
    fn new() -> Self {
        Self {
            held: (Stream::Stdout, Vec::new()),
            is_terminal: io::stdout().is_terminal(),
            progress: Progress::new("replaying"),
            is_mid_line: false,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let (stream, bytes) = &mut self.held;
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let fd = if *stream == Stream::Stdout { stdout.as_fd() } else { stderr.as_fd() };
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            match nix::unistd::write(fd, rest) {
                Err(nix::Error::EINTR) => {}
                // Whoever shares the pipe may have made it non-blocking.
                Err(nix::Error::EAGAIN) => std::thread::sleep(std::time::Duration::from_millis(1)),
                written => rest = &rest[written?..],
            }
        }
        bytes.clear();
        Ok(())
    }
}

impl Observer for Console {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if stream != self.held.0 {
            self.flush()?;
            self.held.0 = stream;
        }
        self.held.1.extend_from_slice(bytes);
        if self.is_terminal || stream == Stream::Stderr {
            self.progress.clear();
            self.is_mid_line = !bytes.ends_with(b"\n");
        } else if self.held.1.len() < BUFFER {
            return Ok(());
        }
        self.flush()
    }

    fn progress(&mut self, done: u64, total: u64) {
        if !self.is_mid_line {
            self.progress.set(done, total);
        }
    }
}
