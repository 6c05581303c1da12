//! Replays one trace, and finds what its report says.

use super::model::{Finding, Killed, Location, Report, State, Thread};
use super::project::{self, Project};
use super::{clues, output, plain, stacks};
use crate::explain::{self, model::Explained};
use crate::info::json::{self, Summary};
use crate::opening::{self, Opening};
use crate::patience::patiently;
use crate::status::Failure;
use crate::{describe, info, prompt, run, text};
use retake_debugger::source::{self, FailureKind, Relevance, Session};
use retake_debugger::suspects::{self, MAX_PROCESSES};
use retake_debugger::waits::Waits;
use retake_debugger::{Error, Start, culprit, has_begun};
use retake_trace_format::index::{Ending, TIMEOUT_NOTICE};
use retake_trace_format::{Process, Trace};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

const MAX_FAILURES: usize = 10;
const MAX_NOTICES: usize = 20;
const TEXT_WIDTH: usize = 500;
/// For this long, failures are placed with the help of the history, as the debugger places them.
const PATIENCE: Duration = Duration::from_secs(5);
/// A look back for one frame's tail calls can take a second, and there may be thousands of frames.
const SEARCH_LIMIT: u64 = 0;

/// It has whatever was found before anything went wrong. `explains` is how long an explanation may
/// take, if one is wanted.
pub fn report(path: &Path, opening: &Opening, explains: Option<Duration>) -> Report {
    let title = path.file_name().unwrap_or_default().to_string_lossy().into();
    let mut report = Report { path: json::absolute(path), title, ..Report::default() };
    let outcome = run::open(Some(path), &[]).and_then(|trace| {
        add_facts(&mut report, &trace);
        examine(&mut report, &trace, path, opening, explains)
    });
    if let Err(failure) = outcome {
        let (status, error) = super::problem(failure);
        if report.headline.is_empty() {
            report.headline = error.lines().next().unwrap_or_default().into();
        }
        (report.status, report.error) = (Some(status), Some(error));
    }
    report
}

fn add_facts(report: &mut Report, trace: &Trace) {
    let header = trace.header();
    let program = header.command.first().and_then(|it| it.rsplit(|byte| *byte == b'/').next());
    report.title = match project::label(trace, "nextest.test") {
        Some(test) => test.into(),
        None => String::from_utf8_lossy(program.unwrap_or_default()).into(),
    };
    report.summary = Some(Summary::of(trace));
    report.has_passed = trace.processes().first().is_some_and(|it| !culprit::has_failed(it));
    let notices = trace.notices().iter().take(MAX_NOTICES);
    report.notices = notices.clone().map(Into::into).collect();
    let time = info::duration(trace).map(|it| format!(", after {:.1} s", it as f64 / 1e9));
    let facts = &mut report.facts;
    facts.push(("Command", text::command_line(&header.command)));
    facts.push(("Folder", text::escaped(&header.working_folder)));
    let labels = header.labels.iter().take(MAX_NOTICES);
    facts.extend(labels.map(|(key, value)| ("Label", format!("{key}={value}"))));
    facts.push(("Ending", ending(trace) + &time.unwrap_or_default()));
    facts.extend(notices.map(|notice| ("Notice", describe::notice(notice))));
    if trace.notices().len() > MAX_NOTICES {
        facts.push(("Notice", "there are more; `replay info` lists them".into()));
    }
}

fn ending(trace: &Trace) -> String {
    match info::ending(trace) {
        _ if trace.notices().iter().any(|it| it.kind == TIMEOUT_NOTICE) => "timed out".into(),
        None => "cut short".into(),
        Some(ending) => describe::ending(ending),
    }
}

fn examine(
    report: &mut Report,
    trace: &Trace,
    path: &Path,
    opening: &Opening,
    explains: Option<Duration>,
) -> Result<(), Failure> {
    let Some(culprit) = culprit::find(trace).filter(|it| has_begun(trace, it)) else {
        report.headline = "the recording was cut short before its program began".into();
        return Ok(());
    };
    let project = Project::of(trace);
    let rule = [project.root.as_os_str().as_bytes(), b"=."].concat();
    report.source_map = Some(text::command_line(&["--source-map".into(), rule]));
    let opening = Opening { process: Some(culprit.pid), ..opening.clone() };
    let cannot = |error| run::failure(trace, error);

    // Each is a whole replay, which for a run that spun until its time-out is long.
    let ((printed, replayed), searched) = std::thread::scope(|scope| {
        let printing = std::thread::Builder::new().spawn_scoped(scope, || output::of(trace));
        let searched = opening.open(trace, &Default::default()).and_then(|(session, _)| {
            let mut examiner = Examiner { report: &mut *report, trace, path, session, project };
            let found = examiner.search(culprit).map_err(cannot)?;
            Ok((examiner, found))
        });
        let printed = match printing {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => output::of(trace),
        };
        (printed, searched)
    });
    let examined = searched.and_then(|(mut examiner, found)| {
        let outcome = examiner.describe(culprit, found, &printed);
        let outcome =
            outcome.and_then(|()| explains.map_or(Ok(()), |it| examiner.explain(culprit, it)));
        let warnings = examiner.session.take_warnings();
        examiner.report.warnings.extend(warnings.into_iter().take(MAX_NOTICES));
        outcome.map_err(cannot)
    });
    report.output = output::last_lines(&output::without_colours(&printed));
    replayed.map_err(cannot).and(examined)
}

struct Found<'a> {
    failures: Vec<source::Failure>,
    killed: Vec<&'a Process>,
}

struct Examiner<'r, 'a> {
    report: &'r mut Report,
    trace: &'a Trace,
    path: &'r Path,
    session: Session<'a>,
    project: Project,
}

impl<'a> Examiner<'_, 'a> {
    fn search(&mut self, culprit: &'a Process) -> Result<Found<'a>, Error> {
        let killed = suspects::killed(self.trace, culprit)?;
        if killed.is_empty() {
            match patiently(&mut self.session, PATIENCE, |session| {
                suspects::failures(session, culprit)
            }) {
                Err(Error::Interrupted) => {}
                failures => return Ok(Found { failures: failures?, killed }),
            }
        }
        self.session.set_search_limit(SEARCH_LIMIT);
        Ok(Found { failures: suspects::failures(&mut self.session, culprit)?, killed })
    }

    /// Whatever is added first gives the headline.
    fn describe(
        &mut self,
        culprit: &'a Process,
        found: Found<'a>,
        printed: &str,
    ) -> Result<(), Error> {
        let Found { failures, killed } = found;
        self.session.set_search_limit(SEARCH_LIMIT);
        let leads = failures.first().is_some_and(|it| it.relevance == Relevance::Led);
        if leads {
            self.add_failures(&failures, true)?;
        }
        if self.report.location.is_none() && !self.report.has_passed {
            // Of a hang, only an interpreter's own dump of its stack says more than ours.
            let is_hang = killed.first().is_some_and(|it| std::ptr::eq(*it, culprit));
            if !is_hang || printed.contains("(most recent call first)") {
                self.add_clues(culprit, printed);
            }
        }
        self.report.more_killed = killed.len().saturating_sub(MAX_PROCESSES);
        for process in killed.into_iter().take(MAX_PROCESSES) {
            self.add_killed(process)?;
        }
        if !leads {
            self.add_failures(&failures, false)?;
        }
        if self.report.open.is_none() {
            self.add_exit(culprit)?;
        }
        Ok(())
    }

    fn explain(&mut self, culprit: &'a Process, patience: Duration) -> Result<(), Error> {
        if self.report.has_passed && self.report.failures.is_empty() {
            return Ok(());
        }
        self.session.set_search_limit(source::DEFAULT_SEARCH_LIMIT);
        match patiently(&mut self.session, patience, |it| explain::with_progress(it, culprit)) {
            Err(Error::Interrupted) => self.report.warnings.push(format!(
                "the search for the cause was given up after {} s; `replay explain` has no limit",
                patience.as_secs()
            )),
            explanation => {
                let explained = Explained::new(&self.session, culprit, &explanation?);
                self.report.explanation = Some(explained.without_values());
            }
        }
        Ok(())
    }

    fn open_command(&self, options: &[&str]) -> String {
        super::open_command(self.path, options)
    }

    fn offer_headline(&mut self, headline: &str, location: Option<Location>, open: &str) {
        if self.report.open.is_none() {
            self.report.headline = headline.into();
            (self.report.location, self.report.open) = (location, Some(open.into()));
        }
    }

    fn add_finding(&mut self, finding: Finding) {
        self.offer_headline(&finding.description, finding.location.clone(), &finding.open);
        self.report.failures.push(finding);
    }

    fn add_failures(&mut self, failures: &[source::Failure], leads: bool) -> Result<(), Error> {
        let room = MAX_FAILURES - self.report.failures.len();
        self.report.more_failures += failures.len().saturating_sub(room);
        for (index, failure) in failures.iter().take(room).enumerate() {
            self.session.go_to_failure(failure)?;
            let (threads, more_threads) =
                stacks::threads(&mut self.session, &self.project, Some(failure.task))?;
            let mut threads: Vec<_> = threads.into_iter().map(|(_, thread)| thread).collect();
            let mut named = failure.clone();
            let frames = threads.first_mut().map_or(&mut [][..], |it| &mut it.frames);
            if let Some(line) = &failure.line
                && let Some(own) = frames.iter().position(|frame| frame.own)
            {
                if frames[own].function == failure.function {
                    // The failure's line was found from the history, which tells merged code apart.
                    frames[own].location = Some(self.project.locate(line, &self.session.sources));
                } else if !self.project.may_be_own(line)
                    && let Some(frame) = self.session.frame(failure.task, own)?
                {
                    (named.function, named.line) = (frame.name, frame.line);
                }
            }
            let location = named.line.as_ref().filter(|line| self.project.may_be_own(line));
            let moment = failure.mark.moment.to_string();
            let at = if leads && index == 0 { "failure" } else { &moment };
            self.add_finding(Finding {
                kind: kind_name(failure.kind),
                description: text::shortened(
                    &prompt::describe_failure(&self.session, &named),
                    2 * TEXT_WIDTH,
                ),
                message: failure.message.clone(),
                pid: failure.pid,
                location: location.map(|line| self.project.locate(line, &self.session.sources)),
                open: self.open_command(&["--at", at]),
                threads,
                more_threads,
            });
        }
        Ok(())
    }

    fn add_clues(&mut self, culprit: &Process, printed: &str) {
        let locate =
            |name: &str, line| self.project.locate_named(name, line, &self.session.sources);
        let clues = clues::find(&output::without_colours(printed), &locate);
        let room = MAX_FAILURES - self.report.failures.len();
        self.report.more_failures += clues.len().saturating_sub(room);
        for clue in clues.into_iter().take(room) {
            let message = text::shortened(&clue.message, TEXT_WIDTH);
            let colon = if message.is_empty() { "" } else { ": " };
            // Colours may break the words up, and then they cannot be searched for.
            let go = format!("goto-output {}", clue.mention);
            let open = match printed.contains(&clue.mention) {
                // The search for the tail calls of all the interpreter's frames takes a minute.
                true if clue.location.file.ends_with(".py") => {
                    self.open_command(&["-ex", "set search-limit 0", "-ex", &go])
                }
                true => self.open_command(&["-ex", &go]),
                false => self.open_command(&["--at", "end"]),
            };
            let place = plain::place(&clue.location);
            self.add_finding(Finding {
                kind: "output",
                description: format!("the output names {place}{colon}{message}"),
                message,
                pid: culprit.pid,
                location: Some(clue.location),
                open,
                threads: Vec::new(),
                more_threads: 0,
            });
        }
    }

    fn add_killed(&mut self, process: &'a Process) -> Result<(), Error> {
        let waits = Waits::of(self.trace, process)?;
        let (mut threads, mut more_threads) = (Vec::new(), 0);
        // A recording can be cut short between a process's birth and its first record.
        if waits.has_begun() {
            if !std::ptr::eq(process, self.session.debugger.process()) {
                self.session.change_process(process)?;
            }
            self.session.go_to(waits.moment().map_or(Start::End, Start::Moment))?;
            let found;
            (found, more_threads) = stacks::threads(&mut self.session, &self.project, None)?;
            let timed = |(task, thread)| Thread {
                activity: waits.occupation(task).map(Into::into),
                ..thread
            };
            threads.extend(found.into_iter().map(timed));
        }
        if let Some(thread) = threads.iter().max_by_key(|it| suspicion(it)) {
            let (pid, number) = (process.pid.to_string(), format!("thread {}", thread.number));
            let at = waits.moment().map_or("end".into(), |moment| moment.to_string());
            let open = self.open_command(&["-p", &pid, "--at", &at, "-ex", &number]);
            let ending = match process.parent.and(process.ending) {
                Some(own) if info::ending(self.trace) != Some(own) => {
                    format!("process {pid} {}", describe::ending(own))
                }
                _ => ending(self.trace),
            };
            let headline = format!("{ending}; {}", plain::standing(thread));
            self.offer_headline(&headline, thread.own_location(), &open);
        }
        let arguments = retake_debugger::last_arguments(self.trace, process);
        self.report.killed.push(Killed {
            pid: process.pid,
            command: json::strings(arguments),
            ending: process.ending.map(Into::into),
            description: opening::describe_process(self.trace, process),
            threads,
            more_threads,
        });
        Ok(())
    }

    /// With nothing else to go on, the call of `exit` may be in the user's own code.
    fn add_exit(&mut self, process: &'a Process) -> Result<(), Error> {
        let open = self.open_command(&["--at", "end"]);
        if let Some(Ending::Exited { status: status @ 1.. }) = process.ending
            && !process.let_go
        {
            self.session.go_to(Start::End)?;
            let task = self.session.task();
            let (threads, more_threads) =
                stacks::threads(&mut self.session, &self.project, Some(task))?;
            let threads: Vec<_> = threads.into_iter().map(|(_, thread)| thread).collect();
            if let Some(frame) = threads.first().and_then(Thread::own_frame) {
                self.add_finding(Finding {
                    kind: "exit",
                    description: format!("exit with status {status}, in {}", plain::code(frame)),
                    message: String::new(),
                    pid: process.pid,
                    location: frame.location.clone(),
                    open: open.clone(),
                    threads,
                    more_threads,
                });
            }
        }
        let process = opening::describe_process(self.trace, process);
        let headline = format!("no crash, panic or failed assertion was found in {process}");
        self.offer_headline(&headline, None, &open);
        Ok(())
    }
}

/// A thread that spins is likelier to be the hang than one that waits, and the first thread often
/// only waits for the others.
fn suspicion(thread: &Thread) -> impl Ord {
    let is_busy = thread.activity.as_ref().is_some_and(|it| it.state == State::Running);
    (thread.own_frame().is_some(), is_busy, thread.number > 1, std::cmp::Reverse(thread.number))
}

fn kind_name(kind: FailureKind) -> &'static str {
    match kind {
        FailureKind::Signal(_) | FailureKind::Timeout => "signal",
        FailureKind::Assertion => "assertion",
        FailureKind::Panic => "panic",
        FailureKind::ReturnedError => "error",
        FailureKind::Exception => "exception",
        FailureKind::Terminate => "terminate",
        FailureKind::Expectation => "expectation",
        FailureKind::Sanitizer => "sanitizer",
    }
}
