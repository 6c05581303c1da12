//! Turns the merged records into lines.
//!
//! A call takes one line, printed when it returns. So a task's open call is kept from its entry
//! on, and a line is held back until the effects that complete it have passed.

use super::Options;
use super::call::GatheredCall;
use super::filter::{Class, Kind};
use crate::describe;
use crate::merge::Visitor;
use crate::status::Failure;
use retake_trace_format::index::{Birth, Origin, Task};
use retake_trace_format::record::{Call, Effect, EventKind, Record};
use retake_trace_format::{Position, Process, SpaceId, TaskId, Trace};
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

/// No instruction changes more registers than this.
const MAX_RESULTS: usize = 6;

pub struct Printer<'a> {
    trace: &'a Trace,
    options: &'a Options,
    out: &'a mut dyn Write,
    held: Option<(&'a Task, Held)>,
    /// The calls that were entered and have not returned.
    open: HashMap<TaskId, GatheredCall>,
    /// The tasks that left their space by a successful exec.
    exec_callers: HashSet<TaskId>,
    tasks_in: HashMap<SpaceId, Vec<&'a Task>>,
    /// The processes whose last program ran in each space.
    ending_in: HashMap<SpaceId, Vec<&'a Process>>,
}

enum Held {
    Call(Box<GatheredCall>),
    /// The name of an instruction, then its results.
    Instruction(Vec<String>),
}

impl Visitor for Printer<'_> {
    type Error = Failure;

    fn record(&mut self, task: TaskId, record: &Record<'_>) -> Result<(), Failure> {
        let Some(task) = self.trace.task(task).filter(|task| self.options.selects(task)) else {
            return Ok(());
        };
        if !matches!(record, Record::Effect(_)) {
            self.print_held()?;
        }
        match *record {
            Record::Effect(ref effect) => self.add_effect(task, effect),
            Record::Event(ref event) => self.event(task, event.at, &event.kind)?,
            Record::Waiting { at, call, .. } => self.enter(task, call, at)?,
            Record::Output { .. } => {
                self.print(task, Class::Output, || describe::record(record))?
            }
            Record::Release { number, at, .. } => {
                self.print(task, Class::Order, || format!("release {number} at {at}"))?;
            }
            Record::Acquire { source, release, at } => {
                let source = self.trace.task(source).map_or(0, |source| source.tid);
                let line = || format!("acquire release {release} of thread {source} at {at}");
                self.print(task, Class::Order, line)?;
            }
        }
        Ok(())
    }

    fn end_of_space(&mut self, space: SpaceId) -> Result<(), Failure> {
        self.print_held()?;
        for task in self.tasks_in.remove(&space).unwrap_or_default() {
            // The entry to an exec stays open, for the new program's first event to complete.
            if !self.exec_callers.contains(&task.id) {
                self.abandon(task, "unfinished")?;
            }
        }
        for process in self.ending_in.remove(&space).unwrap_or_default() {
            let leader = process.tasks.first().and_then(|id| self.trace.task(*id));
            if let Some(leader) = leader.filter(|leader| self.options.selects(leader))
                && let Some(ending) = process.ending
            {
                self.print(leader, Class::Exit, || {
                    format!("+++ {} +++", describe::ending(ending))
                })?;
            }
        }
        Ok(())
    }
}

impl<'a> Printer<'a> {
    pub fn new(trace: &'a Trace, options: &'a Options, out: &'a mut dyn Write) -> Self {
        let (mut tasks_in, mut ending_in) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        let mut exec_callers = HashSet::new();
        for task in trace.tasks() {
            tasks_in.entry(task.space).or_default().push(task);
            if let Birth::Exec { caller } = task.birth {
                exec_callers.insert(caller);
            }
        }
        for process in trace.processes() {
            let tasks = process.tasks.iter().filter_map(|id| trace.task(*id));
            if let Some(last) = tasks.rev().find(|it| !matches!(it.birth, Birth::Thread { .. })) {
                ending_in.entry(last.space).or_default().push(process);
            }
        }
        let open = HashMap::new();
        Self { trace, options, out, held: None, open, exec_callers, tasks_in, ending_in }
    }

    fn event(&mut self, task: &'a Task, at: Position, kind: &EventKind<'_>) -> io::Result<()> {
        let plain = || describe::event(kind);
        match *kind {
            EventKind::Enter { call } => self.enter(task, call, at)?,
            EventKind::Syscall { call, result } => {
                self.enter(task, call, at)?;
                if let Some(mut call) = self.open.remove(&task.id) {
                    call.result = Some(result);
                    self.held = Some((task, Held::Call(Box::new(call))));
                }
            }
            EventKind::Signal { info, fatal } => {
                self.abandon(task, if fatal { "unfinished" } else { "interrupted" })?;
                self.print(task, Class::Signal, || format!("--- {} ---", describe::siginfo(info)))?;
            }
            EventKind::Instruction { .. } if self.wants(Kind::Class(Class::Instruction)) => {
                self.held = Some((task, Held::Instruction(vec![plain()])));
            }
            EventKind::Instruction { .. } => {}
            EventKind::Exit { group, .. } => {
                self.open.remove(&task.id);
                let number = retake_syscalls::number(if group { "exit_group" } else { "exit" });
                if number.is_some_and(|number| self.wants(Kind::Call(number))) {
                    self.write(task, &plain())?;
                } else {
                    self.print(task, Class::Exit, plain)?;
                }
            }
            EventKind::Start { .. } => {
                self.print_exec(task)?;
                self.print(task, Class::Task, plain)?;
            }
            EventKind::Spawn { task: child, .. } => {
                let line = match self.trace.task(child) {
                    Some(child) if child.pid == task.pid => format!("create thread {}", child.tid),
                    Some(child) => format!("create process {}", child.pid),
                    None => "fail to create a task".into(),
                };
                self.print(task, Class::Task, || line)?;
            }
            EventKind::Load => self.print(task, Class::Load, || format!("{} at {at}", plain()))?,
            EventKind::Heartbeat { .. } | EventKind::Keyframe { .. } => {
                self.print(task, Class::Heartbeat, || format!("{}, {at}", plain()))?;
            }
        }
        Ok(())
    }

    /// Opens a call, unless it is open already: one call may log its entry, a wait and its return.
    fn enter(&mut self, task: &Task, call: Call, at: Position) -> io::Result<()> {
        if !self.wants(Kind::Call(call.number.into())) {
            return self.abandon(task, "unfinished");
        }
        if self.open.get(&task.id).is_none_or(|open| open.at != at) {
            self.abandon(task, "unfinished")?;
            self.open.insert(task.id, GatheredCall::new(call, at));
        }
        Ok(())
    }

    fn add_effect(&mut self, task: &Task, effect: &Effect<'_>) {
        match self.held.as_mut().filter(|(owner, _)| owner.id == task.id) {
            Some((_, Held::Call(call))) => call.add(effect),
            Some((_, Held::Instruction(words))) if words.len() <= MAX_RESULTS => {
                words.push(describe::effect(effect));
            }
            Some(_) => {}
            None => {
                if let Some(call) = self.open.get_mut(&task.id) {
                    call.add(effect);
                }
            }
        }
    }

    /// A successful exec never returns, so the first event of the new program stands for it.
    fn print_exec(&mut self, task: &Task) -> io::Result<()> {
        let space = self.trace.space(task.space).filter(|space| space.first_task == task.id);
        let Some(Origin::Exec { executable, arguments, .. }) = space.map(|it| &it.origin) else {
            return Ok(());
        };
        let entry = match task.birth {
            Birth::Exec { caller } => self.open.remove(&caller),
            _ => None,
        };
        let wanted = entry.is_some()
            || retake_syscalls::number("execve").is_some_and(|it| self.wants(Kind::Call(it)));
        if !wanted {
            return Ok(());
        }
        let quoted = |bytes: &Vec<u8>| {
            // As in a C string, an apostrophe needs no escape.
            format!("\"{}\"", bytes.escape_ascii().to_string().replace("\\'", "'"))
        };
        let arguments = arguments.iter().map(quoted).collect::<Vec<_>>().join(", ");
        self.write(task, &format!("execve({}, [{arguments}]) = 0", quoted(executable)))
    }

    /// Prints the task's open call, which will not return.
    fn abandon(&mut self, task: &Task, why: &str) -> io::Result<()> {
        match self.open.remove(&task.id) {
            Some(call) => self.write(task, &format!("{} <{why}>", call.line())),
            None => Ok(()),
        }
    }

    fn print_held(&mut self) -> io::Result<()> {
        match self.held.take() {
            Some((task, Held::Call(call))) => self.write(task, &call.line()),
            Some((task, Held::Instruction(words))) => self.write(task, &words.join(" ")),
            None => Ok(()),
        }
    }

    fn wants(&self, kind: Kind) -> bool {
        kind.is_among(&self.options.kinds)
    }

    fn print(
        &mut self,
        task: &Task,
        class: Class,
        line: impl FnOnce() -> String,
    ) -> io::Result<()> {
        if self.wants(Kind::Class(class)) { self.write(task, &line()) } else { Ok(()) }
    }

    fn write(&mut self, task: &Task, line: &str) -> io::Result<()> {
        writeln!(self.out, "{:<7} {line}", task.tid)
    }
}
