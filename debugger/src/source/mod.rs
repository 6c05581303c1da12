//! Debugging in terms of the source: frames, lines, variables and breakpoints.
//!
//! What the optimiser has thrown away is looked up in the execution's history, on excursions from
//! which the session comes back unchanged.

pub(crate) mod activation;
mod assignments;
mod breakpoints;
mod callees;
mod calling;
mod failures;
mod finishing;
pub(crate) mod history;
mod inspection;
mod joins;
mod locations;
mod lost_lines;
mod merged_tails;
mod modules;
mod motions;
pub(crate) mod output;
mod paths;
mod present;
mod ranking;
mod running;
pub(crate) mod stack;
mod stepping;
mod stepping_back;
mod tail_calls;
mod watches;
mod writes;

use crate::timeline::{Moment, Near, Settings, Stop, StopCause};
use crate::{Debugger, Error, Start};
use retake_symbols::{SourceMap, Sources, Statement};
use retake_trace_format::record::Stream;
use retake_trace_format::{Process, SpaceId, TaskId};
use retake_values::Value;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub use breakpoints::{Point, PointKind, Resolved};
pub use failures::{Failure, FailureKind, MAX_FAILURES};
pub use inspection::{Effort, Recovery, Shown};
pub use locations::Location;
pub use merged_tails::SharedCode;
pub use modules::{has_sources, with_attachments};
pub use motions::{Command, Report};
pub use ranking::Relevance;
pub use retake_symbols as symbols;
pub use retake_values as values;
pub use running::Cause;
pub use stack::{FrameKind, LIBRARY_FOLDERS, StackFrame, is_of_library, is_of_system};
pub use watches::Watch;
pub use writes::Change;

/// About a second of replay.
pub const DEFAULT_SEARCH_LIMIT: u64 = 300_000_000;
const MAX_UNDO: usize = 10_000;

/// Takes what the program prints during a motion forwards.
pub type Printer<'a> = Rc<dyn Fn(Stream, &[u8]) + 'a>;

/// A statement, seen from one of the functions that are inlined there. Optimised code can have many
/// at one address, and steps between them run no instruction.
#[derive(Clone)]
struct Spot {
    statement: Statement,
    /// How many of its scopes have been entered.
    depth: usize,
}

impl Spot {
    fn innermost(statement: Statement) -> Self {
        Self { depth: statement.scopes.len(), statement }
    }
}

/// What the user looks at.
#[derive(Clone)]
struct Stand {
    task: TaskId,
    /// `None` unless the task was stopped for a statement.
    spot: Option<Spot>,
    frame: usize,
}

impl Stand {
    fn in_task(task: TaskId) -> Self {
        Self { task, spot: None, frame: 0 }
    }
}

/// A moment, with the thread and frame that were looked at.
#[derive(Clone)]
pub struct Mark {
    pub moment: Moment,
    stand: Stand,
}

pub struct Session<'a> {
    pub debugger: Debugger<'a>,
    pub sources: Sources,
    /// The signals that stop a motion. Signal `n` is bit `n - 1`.
    pub signals: u64,
    /// How many ticks back to look for what the user has not asked for by name.
    pub(crate) search_limit: u64,
    modules: modules::Modules,
    points: breakpoints::Points,
    stand: Stand,
    present: present::Present,
    earlier_marks: Vec<Mark>,
    /// `$1`, `$2` and so on.
    printed: Vec<Value>,
    convenience: HashMap<String, Value>,
    printer: Option<Printer<'a>>,
    /// Of the processes that have been searched, by their first tasks.
    failures: HashMap<(TaskId, failures::Reach), Vec<Failure>>,
    /// The next visit to this process need not come back.
    is_roaming: bool,
}

/// Programs get these in the ordinary course of things. The last two are glibc's own.
const ROUTINE_SIGNALS: [i32; 9] = [
    libc::SIGALRM,
    libc::SIGURG,
    libc::SIGCHLD,
    libc::SIGWINCH,
    libc::SIGIO,
    libc::SIGVTALRM,
    libc::SIGPROF,
    32,
    33,
];

pub(crate) fn failed<T>(problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Failed(problem.into()))
}

impl<'a> Session<'a> {
    /// `stop` is how `debugger` came to where it stands.
    pub fn new(debugger: Debugger<'a>, stop: &Stop, map: Rc<SourceMap>) -> Self {
        let map = Rc::new(with_attachments(&map, debugger.trace()));
        Self {
            debugger,
            sources: Sources::new(Rc::clone(&map)),
            signals: ROUTINE_SIGNALS.iter().fold(u64::MAX, |all, it| all & !(1 << (it - 1))),
            search_limit: DEFAULT_SEARCH_LIMIT,
            modules: modules::Modules::new(map),
            points: Default::default(),
            stand: Stand::in_task(stop.task),
            present: Default::default(),
            earlier_marks: Vec::new(),
            printed: Vec::new(),
            convenience: HashMap::new(),
            printer: None,
            failures: HashMap::new(),
            is_roaming: false,
        }
    }

    pub fn set_printer(&mut self, printer: Option<Printer<'a>>) {
        self.printer = printer.clone();
        self.debugger.timeline.set_echo(
            printer.map(|print| Box::new(move |stream, bytes: &[u8]| print(stream, bytes)) as _),
        );
    }

    /// About missing or damaged debug information, and changed sources. Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        [self.modules.take_warnings(), self.sources.take_warnings()].concat()
    }

    pub fn moment(&self) -> Moment {
        self.debugger.timeline.place().moment
    }

    pub fn mark(&self) -> Mark {
        Mark { moment: self.moment(), stand: self.stand.clone() }
    }

    /// Selects the thread and frame of `mark` again, unless the program has moved since.
    pub fn look_as_at(&mut self, mark: &Mark) {
        if mark.moment == self.moment() {
            self.stand_at(mark.stand.clone());
        }
    }

    pub fn set_search_limit(&mut self, ticks: u64) {
        (self.search_limit, self.present, self.stand.frame) = (ticks, Default::default(), 0);
    }

    pub fn task(&self) -> TaskId {
        self.stand.task
    }

    pub fn select_task(&mut self, task: TaskId) -> Result<(), Error> {
        self.debugger.state(task)?;
        if task != self.stand.task {
            self.stand_at(Stand::in_task(task));
        }
        Ok(())
    }

    /// Threads count from 1 in each address space, in the order of their creation.
    pub fn thread_number(&self, task: TaskId) -> usize {
        let trace = self.debugger.trace();
        let space = trace.task(task).map(|it| it.space);
        trace.tasks().iter().filter(|it| Some(it.space) == space && it.id <= task).count()
    }

    pub fn task_numbered(&self, number: usize) -> Option<TaskId> {
        let space = self.debugger.timeline.space();
        let tasks = self.debugger.trace().tasks().iter().filter(|it| it.space == space);
        tasks.map(|it| it.id).collect::<BTreeSet<_>>().into_iter().nth(number.checked_sub(1)?)
    }

    fn stand_at(&mut self, stand: Stand) {
        self.present.forget_frames(self.stand.task);
        self.present.forget_frames(stand.task);
        self.stand = stand;
    }

    /// Does `motion`, and lets [`Session::undo`] take it back.
    fn undoably<T>(
        &mut self,
        motion: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.earlier_marks.len() == MAX_UNDO {
            self.earlier_marks.remove(0);
        }
        let mark = self.mark();
        let outcome = motion(self);
        if outcome.is_ok() || mark.moment != self.moment() {
            self.earlier_marks.push(mark);
        }
        outcome
    }

    /// Changes to another address space. Breakpoints are looked up again there.
    fn reopen(&mut self, process: &'a Process, start: Start) -> Result<Stop, Error> {
        let settings = Settings::clone(self.debugger.settings());
        let (debugger, stop) = Debugger::open(self.debugger.trace(), process, start, settings)?;
        self.debugger = debugger;
        self.modules.layers = None;
        self.points.change_space();
        self.arrive(&stop);
        self.set_printer(self.printer.clone());
        Ok(stop)
    }

    /// To be called after every motion of the timeline.
    pub(crate) fn arrive(&mut self, stop: &Stop) {
        self.present = Default::default();
        self.stand = Stand::in_task(stop.task);
    }

    /// Lets `explore` move about in silence, with none of the user's breakpoints, and comes back.
    pub(crate) fn excursion<T>(
        &mut self,
        explore: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let home = self.debugger.timeline.leave()?;
        let outcome = self.aside(explore);
        self.debugger.timeline.come_back(home);
        outcome
    }

    fn aside<T>(&mut self, explore: impl FnOnce(&mut Self) -> T) -> T {
        let (stand, present) = (self.stand.clone(), std::mem::take(&mut self.present));
        let (points, signals) =
            (std::mem::take(&mut self.points), std::mem::take(&mut self.signals));
        let outcome = explore(self);
        (self.stand, self.present, self.points, self.signals) = (stand, present, points, signals);
        outcome
    }

    /// For a session that has just opened, and is to go wherever `search` says: that may leave it
    /// anywhere. A copy that waited for its return would make a large process copy all it writes.
    pub fn roaming<T>(&mut self, search: impl FnOnce(&mut Self) -> T) -> T {
        self.is_roaming = true;
        let outcome = search(self);
        self.is_roaming = false;
        outcome
    }

    /// An excursion to any process, in one of its address spaces. It starts anywhere in there.
    pub(crate) fn visit<T>(
        &mut self,
        process: &'a Process,
        space: SpaceId,
        explore: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if space == self.debugger.timeline.space() && std::ptr::eq(process, self.debugger.process())
        {
            if !std::mem::take(&mut self.is_roaming) {
                return self.excursion(explore);
            }
            let outcome = self.aside(explore);
            self.arrive(&Stop::new(StopCause::Arrived, self.moment().task));
            return outcome;
        }
        let settings = Settings::clone(self.debugger.settings());
        // The origin costs least, and otherwise the end is what is most often wanted.
        let trace = self.debugger.trace();
        let near = if trace.has_origin(space) { Near::Beginning } else { Near::End };
        let away = Debugger::near(trace, process, space, settings, near)?;
        let (home, layers) =
            (std::mem::replace(&mut self.debugger, away), self.modules.layers.take());
        let outcome = self.aside(explore);
        (self.debugger, self.modules.layers) = (home, layers);
        outcome
    }
}
