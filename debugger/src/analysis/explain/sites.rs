//! Where in the user's own code a thread stands, and the words for threads.

use super::{Claim, Inquiry};
use crate::analysis::races::threaded_spaces;
use crate::source::activation::{instruction, register_is};
use crate::source::history::Horizon;
use crate::source::{StackFrame, is_of_library};
use crate::timeline::{Breakpoint, Moment, Place};
use crate::{Error, Start};
use retake_symbols::Line;
use retake_trace_format::index::Birth;
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Gpr, TaskId};

/// The user's own frames are looked for among this many.
const SEARCHED: usize = 128;
const MAX_OWN_FRAMES: usize = 4;

/// A thread at a moment.
#[derive(Clone)]
pub struct Site {
    /// At the call by which it left the user's own code, if it has. If that was before the history,
    /// it is the start of the history, and can be another thread's.
    pub moment: Moment,
    task: TaskId,
    pub actor: String,
    pid: u32,
    thread: usize,
    /// The user's innermost frames.
    pub frames: Vec<StackFrame>,
    /// The names of the functions within the first of those, innermost first.
    pub library: Vec<String>,
}

impl Site {
    pub fn task(&self) -> TaskId {
        self.task
    }

    pub fn line(&self) -> Option<&Line> {
        self.frames.first()?.line.as_ref()
    }

    pub fn is_within(&self, parts: &[&str]) -> bool {
        self.library.iter().any(|name| parts.iter().any(|part| name.contains(part)))
    }

    pub fn claim(&self, text: impl Into<String>) -> Claim {
        let frame = self.frames.first();
        Claim {
            actor: self.actor.clone(),
            text: text.into(),
            values: None,
            moment: self.moment,
            pid: self.pid,
            thread: self.thread,
            function: frame.map_or(self.library.first(), |it| it.name.as_ref()).cloned(),
            line: self.line().cloned(),
        }
    }

    /// The calls that led here, innermost first.
    pub fn callers(&self) -> Vec<Claim> {
        let call = |pair: &[StackFrame]| Claim {
            function: pair[1].name.clone(),
            line: pair[1].line.clone(),
            ..self.claim(format!("calls {}", short_name(pair[0].name.as_deref().unwrap_or("it"))))
        };
        self.frames.windows(2).map(call).collect()
    }
}

/// Without the arguments of templates, which can run to pages.
pub fn short_name(name: &str) -> String {
    let mut depth = 0u32;
    let is_kept = |character: &char| {
        depth += u32::from(*character == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(*character == '>'));
        is_outside
    };
    match name.starts_with('<') || name.contains("operator") {
        true => name.into(),
        false => name.chars().filter(is_kept).collect(),
    }
}

/// Such as `a, b and c`.
pub fn listed(words: &[String]) -> String {
    const SHOWN: usize = 4;
    match words {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] if words.len() <= SHOWN + 1 => {
            format!("{} and {last}", first.join(", "))
        }
        _ => format!("{} and {} more", words[..SHOWN].join(", "), words.len() - SHOWN),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().iter().flat_map(|it| it.to_uppercase()).chain(characters).collect()
}

pub fn is_own(line: &Line) -> bool {
    line.number != 0 && !is_of_library(line)
}

impl Inquiry<'_, '_> {
    pub(super) fn place(&self) -> Place {
        self.session.debugger.timeline.place()
    }

    pub(super) fn go(&mut self, goal: Start) -> Result<(), Error> {
        self.session.jump(goal)?;
        self.session.debugger.check_interrupt()
    }

    pub(super) fn go_to(&mut self, moment: Moment) -> Result<(), Error> {
        self.go(Start::Moment(moment))
    }

    /// Whether the trace has dropped the beginning of this process.
    pub(super) fn starts_late(&self) -> bool {
        self.session.debugger.timeline.begins_late()
    }

    pub(super) fn go_back_by(&mut self, work: u64) -> Result<(), Error> {
        let stop = self.session.debugger.timeline.go_back_by(work)?;
        self.session.arrive(&stop);
        self.session.debugger.check_interrupt()
    }

    /// Goes back to the latest call of any of `names`, by `task` or with this first argument.
    pub(super) fn go_back_to_call(
        &mut self,
        names: &[&str],
        task: Option<TaskId>,
        argument: Option<u64>,
    ) -> Result<Option<u64>, Error> {
        let program = self.session.program()?;
        let condition = argument.map(|it| register_is(Gpr::Rdi, it));
        let entries = names.iter().flat_map(|name| program.symbols_named(name));
        let breakpoints = entries.map(|it| Breakpoint {
            id: 0,
            range: instruction(it.range.start),
            task,
            condition: condition.clone().unwrap_or_default(),
        });
        if self.session.go_back_to(breakpoints.collect(), Horizon::NONE)?.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.session.debugger.state(self.session.task())?.registers[Gpr::Rdi]))
    }

    pub(super) fn is_at_beginning(&self) -> bool {
        self.place() <= self.session.debugger.timeline.beginning()
    }

    /// Whether it is in the current address space.
    pub(super) fn is_here(&self, moment: Moment) -> bool {
        let debugger = &self.session.debugger;
        debugger.trace().task(moment.task).is_some_and(|it| it.space == debugger.timeline.space())
    }

    pub(super) fn is_forked(&self) -> bool {
        let debugger = &self.session.debugger;
        debugger.trace().lineage(debugger.timeline.space()).count() > 1
    }

    pub(super) fn has_threads(&self) -> bool {
        let debugger = &self.session.debugger;
        threaded_spaces(debugger.trace(), debugger.process()).contains(&debugger.timeline.space())
    }

    /// The call that made a thread or a process.
    pub(super) fn creation_of(&self, wanted: TaskId) -> Result<Option<Moment>, Error> {
        let trace = self.session.debugger.trace();
        let creator = match trace.task(wanted).map(|it| it.birth) {
            Some(Birth::Thread { creator } | Birth::Process { creator }) => trace.task(creator),
            _ => None,
        };
        let Some(creator) = creator else { return Ok(None) };
        Ok(trace.find_record(creator.space, |task, record| match record {
            Record::Event(event) if matches!(event.kind, EventKind::Spawn { task, .. } if task == wanted) => {
                Some(Moment { task, position: event.at, events: 0 })
            }
            _ => None,
        })?)
    }

    pub(super) fn is_alive(&mut self, task: TaskId) -> Result<bool, Error> {
        Ok(self.session.debugger.timeline.view().state(task)?.is_some())
    }

    pub(super) fn actor(&self, task: TaskId) -> String {
        let (trace, thread) = (self.session.debugger.trace(), self.session.thread_number(task));
        let Some(process) = trace.process_of(task) else { return format!("thread {thread}") };
        let space = |task: TaskId| trace.task(task).map(|it| it.space);
        let is_alone = process.tasks.iter().filter(|it| space(**it) == space(task)).count() == 1;
        match (is_alone, process.pid == self.home) {
            (true, _) if trace.processes().len() == 1 => "the program".into(),
            (true, _) => format!("process {}", process.pid),
            (false, true) => format!("thread {thread}"),
            (false, false) => format!("thread {thread} of process {}", process.pid),
        }
    }

    /// With no frames, for a claim whose line is known already.
    pub(super) fn bare_site(&self, moment: Moment) -> Site {
        Site {
            moment,
            task: moment.task,
            actor: self.actor(moment.task),
            pid: self.session.debugger.trace().task(moment.task).map_or(0, |it| it.pid),
            thread: self.session.thread_number(moment.task),
            frames: Vec::new(),
            library: Vec::new(),
        }
    }

    /// Where `task` stands now. Nothing moves, so its moment can be within a library.
    pub(super) fn glance_at(&mut self, task: TaskId) -> Result<Site, Error> {
        let next = self.session.debugger.timeline.view().tasks()?;
        let moment = next.into_iter().find(|it| it.task == task);
        let mut site = self.bare_site(moment.unwrap_or(Moment { task, ..self.session.moment() }));
        for number in 0..SEARCHED {
            let Some(frame) = self.session.frame(task, number)? else { break };
            // The compiler writes the `main` of a Rust test, and gives it the crate's first line.
            if frame.name.as_deref() == Some("test::test_main_static") {
                break;
            } else if frame.line.as_ref().is_some_and(is_own) {
                site.frames.push(frame);
            } else if site.frames.is_empty() {
                site.library.extend(frame.name.as_deref().map(short_name));
            }
            if site.frames.len() == MAX_OWN_FRAMES {
                break;
            }
        }
        Ok(site)
    }

    /// The same, but it goes back to the call by which the thread left the user's own code.
    pub(super) fn site_of(&mut self, task: TaskId) -> Result<Site, Error> {
        let mut site = self.glance_at(task)?;
        let own = site.frames.first();
        if let Some(departure) = own.and_then(|it| it.departure) {
            self.session.go_quietly_to(departure)?;
        } else if let Some(callee) = own.and_then(|it| it.depth.checked_sub(1)) {
            let outside = self.session.outside(task, callee, 0)?;
            self.session.go_back_to(outside, Horizon::NONE)?;
        }
        let here = self.session.moment();
        if here.task == task || (self.starts_late() && self.is_at_beginning()) {
            site.moment = here;
        }
        Ok(site)
    }

    /// It may be in any process.
    pub(super) fn site_at(&mut self, moment: Moment) -> Result<Site, Error> {
        if !self.is_here(moment) {
            let trace = self.session.debugger.trace();
            let space = trace.task(moment.task).ok_or(Error::NoMoment(moment))?.space;
            return self
                .visit(crate::process_of_moment(trace, moment)?, space, |it| it.site_at(moment));
        }
        self.go_to(moment)?;
        self.site_of(moment.task)
    }

    /// Trimmed, or empty if there is no source.
    pub(super) fn source_text(&self, line: &Line, offset: u32) -> String {
        let index = (line.number.saturating_add(offset) as usize).saturating_sub(1);
        let text = self.session.sources.text(&line.file).ok();
        text.and_then(|it| Some(it.lines.get(index)?.trim().into())).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_lists_stay_short() {
        assert_eq!(short_name("std::vector<std::pair<int, int>>::at"), "std::vector::at");
        assert_eq!(short_name("Key::operator<"), "Key::operator<");
        let numbers =
            |count: u32| listed(&(1..=count).map(|it| it.to_string()).collect::<Vec<_>>());
        assert_eq!([1, 3, 9].map(numbers), ["1", "1, 2 and 3", "1, 2, 3, 4 and 5 more"]);
    }
}
