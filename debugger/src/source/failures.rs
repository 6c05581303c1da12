//! Finds the moments at which something failed, by replaying with breakpoints on the functions
//! that report failures.

use super::activation::instruction;
use super::history::Horizon;
use super::output::Transcript;
use super::ranking::{self, Relevance};
use super::{Cause, Mark, Report, Session, Stand};
use crate::timeline::{Breakpoint, Place, Stop, StopCause};
use crate::{Error, culprit};
use retake_symbols::Line;
use retake_trace_format::index::{Ending, TIMEOUT_NOTICE};
use retake_trace_format::{Gpr, Process, Registers, TaskId};

/// A process's later failures are not listed, apart from its end.
pub const MAX_FAILURES: usize = 500;
const MAX_MESSAGE: usize = 400;
/// A report takes no more than this, even with a backtrace.
const WORK_OF_REPORT: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Signal(i32),
    /// The recorder killed it.
    Timeout,
    Assertion,
    Panic,
    /// A Rust test or `main` returned `Err`.
    ReturnedError,
    Exception,
    /// `std::terminate`, with no exception.
    Terminate,
    Expectation,
    Sanitizer,
}

#[derive(Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub relevance: Relevance,
    pub pid: u32,
    pub task: TaskId,
    /// In the user's own code: at the call that reported it, or at the signal.
    pub mark: Mark,
    pub function: Option<String>,
    pub line: Option<Line>,
    /// That is only the last line that is certain.
    pub is_in_shared_code: bool,
    /// The program's own words. It can be empty.
    pub message: String,
    /// Something shows that the program dealt with it.
    pub(super) is_handled: bool,
    /// It is known only from the output, so the thread and moment are those that printed it.
    pub(super) is_hearsay: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reporter {
    /// The register holds the condition.
    Assert(Option<Gpr>),
    Panic,
    ReturnedError,
    Terminate,
    GoogleTest,
    Summary,
    UndefinedBehaviour,
}

const REPORTERS: [(&str, Reporter); 12] = [
    ("__assert_fail", Reporter::Assert(Some(Gpr::Rdi))),
    ("__assert_perror_fail", Reporter::Assert(None)),
    ("std::__glibcxx_assert_fail", Reporter::Assert(Some(Gpr::Rcx))),
    ("std::panicking::panic_with_hook", Reporter::Panic),
    ("std::panicking::rust_panic_with_hook", Reporter::Panic),
    // Only the `Termination` of a `Result` calls it.
    ("std::io::stdio::attempt_print_to_stderr", Reporter::ReturnedError),
    ("std::terminate", Reporter::Terminate),
    ("__gnu_cxx::__verbose_terminate_handler", Reporter::Terminate),
    ("testing::UnitTest::AddTestPartResult", Reporter::GoogleTest),
    ("__sanitizer_report_error_summary", Reporter::Summary),
    ("__ubsan_on_report", Reporter::UndefinedBehaviour),
    ("__sanitizer::Die", Reporter::Summary),
];
const THROWERS: [&str; 3] = ["__cxa_throw", "__cxa_rethrow", "std::rethrow_exception"];

/// How much of a process's history is searched.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    Whole,
    /// From the last keyframe on, which has what led to a signal.
    End,
}

/// A report, as it was seen in passing.
struct Sighting {
    place: Place,
    reporter: Reporter,
    /// What the arguments say: the message, or for a panic its location.
    text: String,
    /// The failure is the exception that was thrown last.
    follows_throw: bool,
}

fn one_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_MESSAGE)]);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl<'a> Session<'a> {
    /// Of all processes, the likeliest cause of the command's status first.
    pub fn failures(&mut self) -> Result<Vec<Failure>, Error> {
        self.failures_by(|session, process| session.failures_within(process, Reach::Whole))
    }

    fn failures_by(
        &mut self,
        search: impl Fn(&mut Self, &'a Process) -> Result<Vec<Failure>, Error>,
    ) -> Result<Vec<Failure>, Error> {
        let mut all = Vec::new();
        for process in self.debugger.trace().processes() {
            all.extend(search(self, process)?);
        }
        all.sort_by_key(|failure| failure.relevance);
        Ok(all)
    }

    /// The first of [`Session::failures`], without a look at what cannot have it.
    pub fn first_failure(&mut self) -> Result<Option<Failure>, Error> {
        let culprit = culprit::find(self.debugger.trace());
        let own = culprit.map_or(Ok(Vec::new()), |process| self.failures_of(process))?;
        match own.into_iter().next().filter(|it| it.relevance == Relevance::Led) {
            None => Ok(self.failures_by(Self::failures_of)?.into_iter().next()),
            first => Ok(first),
        }
    }

    /// Those of its last program, in the same order. Of a process that has keyframes and did not
    /// exit, only those near its end.
    pub fn failures_of(&mut self, process: &'a Process) -> Result<Vec<Failure>, Error> {
        let (trace, has_exited) =
            (self.debugger.trace(), matches!(process.ending, Some(Ending::Exited { .. })));
        let is_long =
            !has_exited && trace.last_keyframe(crate::last_space(trace, process))?.is_some();
        self.failures_within(process, if is_long { Reach::End } else { Reach::Whole })
    }

    fn failures_within(
        &mut self,
        process: &'a Process,
        reach: Reach,
    ) -> Result<Vec<Failure>, Error> {
        let (trace, key) = (self.debugger.trace(), (process.tasks[0], reach));
        let space = crate::last_space(trace, process);
        if let Some(known) = self.failures.get(&key) {
            return Ok(known.clone());
        } else if trace.history(space).is_none() {
            return Ok(Vec::new());
        }
        let mut failures = self.visit(process, space, |it| it.scan_for_failures(reach))?;
        failures.retain(|failure| failure.pid == process.pid);
        ranking::rank(trace, process, &mut failures);
        self.failures.insert(key, failures.clone());
        Ok(failures)
    }

    /// The one that is marked at the current moment, if failures have been searched for.
    pub(crate) fn known_failure_here(&self) -> Option<&Failure> {
        self.failures.values().flatten().find(|it| it.mark.moment == self.moment())
    }

    pub fn go_to_failure(&mut self, failure: &Failure) -> Result<Report, Error> {
        self.reporting(|session| {
            let causes = session.jump_to_mark(&failure.mark)?;
            if !(causes.is_empty() && session.debugger.timeline.is_at_end()) {
                return Ok(causes);
            }
            // So that the signal counts as reported.
            let stop = session.debugger.timeline.go_to_end()?;
            Ok(Cause::of(&Stop { cause: StopCause::Arrived, ..stop }))
        })
    }

    fn breakpoints_on(
        &mut self,
        name: &str,
        id: u32,
        task: Option<TaskId>,
    ) -> Result<Vec<Breakpoint>, Error> {
        let programs = self.programs_of_all_time()?;
        let symbols = programs.iter().flat_map(|program| program.symbols_named(name));
        let is_whole = |name: &str| !name.ends_with("@plt") && !name.contains(".cold");
        let entries = symbols.filter(|it| is_whole(&it.name)).map(|it| instruction(it.range.start));
        Ok(entries.map(|range| Breakpoint { id, range, task, condition: Vec::new() }).collect())
    }

    fn scan_for_failures(&mut self, reach: Reach) -> Result<Vec<Failure>, Error> {
        let process = self.debugger.process();
        let mut breakpoints = Vec::new();
        for (id, (name, reporter)) in REPORTERS.iter().enumerate() {
            let is_fatal = matches!(
                reporter,
                Reporter::Assert(_) | Reporter::Terminate | Reporter::ReturnedError
            );
            if !is_fatal || culprit::has_failed(process) {
                breakpoints.extend(self.breakpoints_on(name, id as u32, None)?);
            }
        }
        if breakpoints.is_empty() && !culprit::has_failed(process) {
            return Ok(Vec::new());
        }
        let later = if reach == Reach::End { 0 } else { usize::MAX };
        let mut sightings = self.sight_reports(breakpoints.clone(), later)?;
        // A keyframe can come between a report and the abort that follows it.
        let has_aborted =
            matches!(process.ending, Some(Ending::Signalled { signal: libc::SIGABRT, .. }));
        if reach == Reach::End
            && has_aborted
            && sightings.is_empty()
            && self.ends_soon_after_keyframe()
        {
            sightings = self.sight_reports(breakpoints, 1)?;
        }
        let mut failures = Vec::new();
        let last = match process.ending.filter(|_| !process.let_go) {
            Some(Ending::Signalled { signal, .. }) => {
                self.stand.frame = self.own_frame(self.stand.task)?;
                let is_late = signal == libc::SIGKILL
                    && self.debugger.trace().notices().iter().any(|it| it.kind == TIMEOUT_NOTICE);
                let kind = if is_late { FailureKind::Timeout } else { FailureKind::Signal(signal) };
                Some(self.failure_here(kind, String::new())?)
            }
            _ => None,
        };
        let transcript = Transcript::of(self.debugger.timeline.journal());
        for sighting in &sightings {
            failures.push(self.failure_of(sighting, &transcript)?);
        }
        // A stripped program has no symbol to stop at, but it still says that it panics.
        if !sightings.iter().any(|it| it.reporter == Reporter::Panic) && self.is_stripped_rust()? {
            for (place, after) in transcript.occurrences(b" panicked at ").take(MAX_FAILURES) {
                self.go_quietly_to(place)?;
                let message =
                    after.split(|byte| *byte == b'\n').take(2).collect::<Vec<_>>().join(&b' ');
                let failure = self.failure_here(FailureKind::Panic, one_line(&message))?;
                failures.push(Failure { is_hearsay: true, function: None, line: None, ..failure });
            }
        }
        Ok(failures.into_iter().chain(last).collect())
    }

    /// A runner that repeats a test's panic must not be taken to have had it.
    fn is_stripped_rust(&mut self) -> Result<bool, Error> {
        let has_status = self.debugger.process().ending
            == Some(Ending::Exited { status: ranking::PANIC_STATUS });
        let programs = self.programs_of_all_time()?;
        Ok(has_status && programs.iter().all(|it| it.symbols_named("main").is_empty()))
    }

    /// For a session that stands at the end.
    fn ends_soon_after_keyframe(&self) -> bool {
        let timeline = &self.debugger.timeline;
        let last = timeline.keyframes().next_back().map_or(0, |it| it.work);
        timeline.place().work.saturating_sub(last) < WORK_OF_REPORT
    }

    /// Runs to the end, from the keyframe that has `later` others after it or else the beginning.
    fn sight_reports(
        &mut self,
        mut breakpoints: Vec<Breakpoint>,
        later: usize,
    ) -> Result<Vec<Sighting>, Error> {
        let stop = self.debugger.go_to_keyframe(later)?;
        self.arrive(&stop);
        let mut sightings: Vec<Sighting> = Vec::new();
        loop {
            self.debugger.check_interrupt()?;
            breakpoints.truncate(if sightings.len() < MAX_FAILURES { usize::MAX } else { 0 });
            let Some(id) = self.go_on_to(breakpoints.clone())? else { return Ok(sightings) };
            let ((name, reporter), task) = (REPORTERS[id as usize], self.stand.task);
            let previous =
                sightings.iter().rfind(|it| it.place.moment.task == task).map(|it| it.reporter);
            let is_sanitizer =
                matches!(previous, Some(Reporter::Summary | Reporter::UndefinedBehaviour));
            let registers = self.debugger.state(task)?.registers;
            let is_repeat = match reporter {
                Reporter::Terminate => previous == Some(reporter),
                Reporter::Summary if name.ends_with("Die") => is_sanitizer,
                Reporter::Summary => {
                    self.text_at(registers[Gpr::Rdi]).contains("UndefinedBehavior") && is_sanitizer
                }
                _ => false,
            };
            if !is_repeat && self.is_mapped_as(name, registers.pc)? {
                sightings.extend(self.sighting(reporter, name, &registers)?);
            }
        }
    }

    /// Another library may have taken the place of the one with the reporter.
    fn is_mapped_as(&mut self, name: &str, pc: u64) -> Result<bool, Error> {
        Ok(self.programs_of_all_time()?.len() == 1
            || self.program()?.symbols_named(name).iter().any(|it| it.range.start == pc))
    }

    fn text_at(&mut self, address: u64) -> String {
        let bytes = self.read(address, MAX_MESSAGE);
        one_line(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
    }

    /// A pointer and a length, as both a `&str` and libstdc++'s `string` begin.
    fn string_at(&mut self, address: u64) -> Option<String> {
        let (start, length) = (self.read_word(address)?, self.read_word(address.wrapping_add(8))?);
        Some(self.bytes_as_line(start, length))
    }

    fn bytes_as_line(&mut self, start: u64, length: u64) -> String {
        one_line(&self.read(start, length.min(MAX_MESSAGE as u64) as usize))
    }

    fn sighting(
        &mut self,
        reporter: Reporter,
        name: &str,
        registers: &Registers,
    ) -> Result<Option<Sighting>, Error> {
        const FAILED_TEST_PARTS: [u32; 2] = [1, 2];
        let (text, follows_throw) = match reporter {
            Reporter::Assert(condition) => (condition.map(|it| self.text_at(registers[it])), false),
            Reporter::Panic => {
                let location = registers[Gpr::Rdx];
                let numbers = self.read_word(location.wrapping_add(16));
                let place = self.string_at(location).zip(numbers);
                (
                    place.map(|(file, numbers)| {
                        format!("{file}:{}:{}", numbers as u32, numbers >> 32)
                    }),
                    false,
                )
            }
            Reporter::Terminate => (None, self.has_active_exception()?),
            Reporter::GoogleTest if !FAILED_TEST_PARTS.contains(&(registers[Gpr::Rsi] as u32)) => {
                return Ok(None);
            }
            // A failure with no file is an exception that left the test.
            Reporter::GoogleTest => (self.string_at(registers[Gpr::R8]), registers[Gpr::Rdx] == 0),
            Reporter::Summary if !name.ends_with("Die") => (
                Some(self.text_at(registers[Gpr::Rdi]).trim_start_matches("SUMMARY: ").into()),
                false,
            ),
            Reporter::Summary | Reporter::UndefinedBehaviour | Reporter::ReturnedError => {
                (None, false)
            }
        };
        let (place, text) = (self.debugger.timeline.place(), text.unwrap_or_default());
        Ok(Some(Sighting { place, reporter, text, follows_throw }))
    }

    fn has_active_exception(&mut self) -> Result<bool, Error> {
        let function = self.breakpoints_on("__cxa_current_exception_type", 0, None)?.pop();
        let Some(function) = function else { return Ok(true) };
        let exception = self.call(self.stand.task, function.range.start, &[], &[]);
        Ok(exception.is_ok_and(|frame| frame.gpr[Gpr::Rax as usize] != Some(0)))
    }

    fn failure_of(
        &mut self,
        sighting: &Sighting,
        transcript: &Transcript,
    ) -> Result<Failure, Error> {
        self.go_quietly_to(sighting.place)?;
        let task = self.stand.task;
        let is_panic = sighting.reporter == Reporter::Panic;
        let payload =
            is_panic.then(|| self.excursion(Self::message_of_panic)).transpose()?.flatten();
        if sighting.follows_throw {
            let mut throws = Vec::new();
            for name in THROWERS {
                throws.extend(self.breakpoints_on(name, 0, Some(task))?);
            }
            self.go_back_to(throws, Horizon::NONE)?;
        }
        self.go_back_to_own_call()?;
        let said = |words: &str, lines: usize| {
            let (_, after) = transcript
                .occurrences(words.as_bytes())
                .find(|(place, _)| *place >= sighting.place)?;
            Some(one_line(
                &after.split(|byte| *byte == b'\n').take(lines).collect::<Vec<_>>().join(&b' '),
            ))
        };
        let (kind, message) = match sighting.reporter {
            Reporter::Assert(_) => (FailureKind::Assertion, None),
            Reporter::Panic => {
                let printed = || said(&format!(" panicked at {}:\n", sighting.text), 1);
                (FailureKind::Panic, Some(payload.or_else(printed).unwrap_or_default()))
            }
            Reporter::ReturnedError => {
                let function = self.selected_frame()?.name.unwrap_or_default();
                let captured = ranking::error_of_test(transcript, &function).map(one_line);
                (FailureKind::ReturnedError, captured.or_else(|| said("Error: ", 1)))
            }
            Reporter::Terminate => {
                let message = said("terminate called ", 2)
                    .map(|it| it.replace("after throwing an instance of ", ""));
                (
                    if sighting.follows_throw {
                        FailureKind::Exception
                    } else {
                        FailureKind::Terminate
                    },
                    message,
                )
            }
            Reporter::GoogleTest => (FailureKind::Expectation, None),
            Reporter::Summary => (FailureKind::Sanitizer, None),
            Reporter::UndefinedBehaviour => (FailureKind::Sanitizer, said("runtime error: ", 1)),
        };
        let is_handled =
            is_panic && ranking::is_expected_panic(transcript, sighting.place, &sighting.text);
        Ok(Failure {
            is_handled,
            ..self.failure_here(kind, message.unwrap_or(sighting.text.clone()))?
        })
    }

    /// Rust formats it only for the hook, which asks for it before the unwinding begins.
    fn message_of_panic(&mut self) -> Result<Option<String>, Error> {
        const ASKED: u32 = 0;
        let task = self.stand.task;
        let mut breakpoints =
            self.breakpoints_on("std::panicking::payload_as_str", ASKED, Some(task))?;
        if breakpoints.is_empty() {
            return Ok(None);
        }
        breakpoints.extend(self.breakpoints_on("_Unwind_RaiseException", ASKED + 1, Some(task))?);
        if self.go_on_to(breakpoints)? != Some(ASKED) {
            return Ok(None);
        }
        let callers = self.outside(task, 0, ASKED)?;
        self.go_on_to(callers)?;
        let registers = self.debugger.state(task)?.registers;
        Ok(Some(self.bytes_as_line(registers[Gpr::Rax], registers[Gpr::Rdx])))
    }

    fn failure_here(&mut self, kind: FailureKind, message: String) -> Result<Failure, Error> {
        let (frame, Stand { task, .. }) = (self.selected_frame()?, &self.stand);
        Ok(Failure {
            kind,
            relevance: Relevance::Possible,
            pid: self.debugger.trace().task(*task).map_or(0, |it| it.pid),
            task: *task,
            mark: self.mark(),
            function: frame.name,
            line: frame.line,
            is_in_shared_code: frame.shared_code.is_some(),
            message,
            is_handled: false,
            is_hearsay: false,
        })
    }
}
