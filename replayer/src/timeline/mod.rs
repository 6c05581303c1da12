//! Free movement through the replay of one address space.
//!
//! Time is one total order, so going backwards is copying an earlier checkpoint and running it
//! forwards. A replay process dies with the thread that opened its timeline.

mod backwards;
mod checkpoints;
mod driver;
mod footprint;
mod journal;
pub mod observation;
pub(crate) mod pass;
mod replica;
mod spacing;
mod starts;

use crate::Error;
use checkpoints::{Checkpoints, Goal};
use driver::{Driver, Errand};
use retake_replay_runtime::debug::messages::{Reason, Run, Step, Stopped};
use retake_trace_format::record::Stream;
use retake_trace_format::{Range, SpaceId, TaskId, Trace, TraceError};
use starts::Starts;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use backwards::Reach;
pub use journal::{Journal, Printed};
pub use replica::{Replica, Scratch};
pub use retake_replay_runtime::debug::condition::{Binary, Op};
pub use retake_replay_runtime::debug::messages::{
    Breakpoint, Hit, MappedRange, Moment, Place, Strayed, TaskState, Trap, Traps, WORK_OF_RECORD,
    WatchKind, Watchpoint,
};

pub const DEFAULT_BUDGET: u64 = 2_000_000_000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The bytes that checkpoints may take, beyond one copy of the program.
    pub budget: u64,
    /// Setting it ends a motion, or the way to a forked space. Whoever starts the next one clears it.
    pub interrupt: Arc<AtomicBool>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { budget: DEFAULT_BUDGET, interrupt: Arc::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Copy, Debug)]
pub enum Motion {
    Continue,
    /// One instruction of this task. Other tasks run in between as they did.
    Step(TaskId),
    /// Forwards, this ends as soon as the instruction has run, though another task may be next.
    StepAlone(TaskId),
    /// Forwards, steps until the task's pc leaves the range. Unlike the others, it stops for signals.
    StepWithin(TaskId, Range),
}

#[derive(Clone, Debug)]
pub struct Stop {
    pub cause: StopCause,
    /// The task that the stop is about. It may not be the one that runs next.
    pub task: TaskId,
    pub traps: Vec<Trap>,
    /// Just before the step that hit the first of them.
    pub trapped_at: Option<Place>,
}

impl Stop {
    pub fn new(cause: StopCause, task: TaskId) -> Self {
        Self { cause, task, traps: Vec::new(), trapped_at: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The motion is complete. It may have hit traps with its last step.
    Arrived,
    Trapped,
    Interrupted,
    /// The task that was stepped has ended.
    TaskEnded,
    /// Of the recording, or of the task that was stepped.
    Beginning,
    End,
}

/// Takes what the program prints during a motion forwards.
pub type Echo<'a> = Box<dyn FnMut(Stream, &[u8]) + 'a>;

pub struct Timeline<'a> {
    driver: Driver<'a>,
    current: Replica<'a>,
    scratch: Option<Scratch<'a>>,
    /// The task that the latest stop was about. Its breakpoint here does not count again.
    focus: TaskId,
    has_reported_signal: bool,
    /// Consecutive positions of one task, for stepping it back.
    trail: Vec<Place>,
}

/// What waits while the timeline is away on an excursion.
pub struct Home<'a> {
    replica: Replica<'a>,
    scratch: Option<Scratch<'a>>,
    traps: Rc<Traps>,
    echo: Option<Echo<'a>>,
    focus: TaskId,
    has_reported_signal: bool,
}

/// Where a timeline is first needed. It opens at the nearest keyframe before that, if there is one.
#[derive(Clone, Copy, Debug)]
pub enum Near {
    Beginning,
    End,
    Moment(Moment),
}

impl Near {
    fn goal(self) -> Goal<'static> {
        match self {
            Self::Beginning => Goal::After(&|_| false),
            Self::End => Goal::After(&|_| true),
            Self::Moment(moment) => Goal::Moment(moment),
        }
    }
}

impl<'a> Timeline<'a> {
    /// Stands at the first moment of the space's history.
    pub fn open(trace: &'a Trace, space: SpaceId, settings: &Settings) -> Result<Self, Error> {
        Self::open_near(trace, space, settings, Near::Beginning)
    }

    pub fn open_near(
        trace: &'a Trace,
        space: SpaceId,
        settings: &Settings,
        near: Near,
    ) -> Result<Self, Error> {
        let starts = Starts::new(trace, space, &settings.interrupt)?;
        let journal = Journal::with_names_from(starts.keyframes.iter().map(|it| &it.keyframe));
        let mut checkpoints = Checkpoints::new(starts, near.goal(), settings.budget)?;
        let current = checkpoints.copy_for(near.goal(), None)?;
        let focus = current.place().moment.task;
        let unknown = || TraceError::damaged(&trace.log_path(space), "its first task is unknown");
        let first = trace.space(space).and_then(|it| trace.task(it.first_task));
        let pid = first.ok_or_else(unknown)?.pid;
        let driver = Driver {
            trace,
            space,
            pid,
            checkpoints,
            journal,
            traps: Rc::default(),
            interrupt: Arc::clone(&settings.interrupt),
            echo: None,
            has_checked_end: false,
            trails: false,
        };
        Ok(Self {
            driver,
            current,
            scratch: None,
            focus,
            has_reported_signal: false,
            trail: Vec::new(),
        })
    }

    pub fn space(&self) -> SpaceId {
        self.driver.space
    }

    pub fn place(&self) -> Place {
        self.current.place()
    }

    pub fn beginning(&self) -> Place {
        self.driver.checkpoints.beginning()
    }

    /// Whether the space's history begins after its exec or fork.
    pub fn begins_late(&self) -> bool {
        self.driver.checkpoints.starts.first().is_some()
    }

    /// Where the trace has keyframes of the space, in order.
    pub fn keyframes(&self) -> impl DoubleEndedIterator<Item = Place> {
        self.driver.checkpoints.starts.keyframes.iter().map(|it| Place::of(&it.keyframe))
    }

    /// Refuses a moment that lies before the space's history.
    pub fn check_is_in_history(&self, moment: Moment) -> Result<(), Error> {
        self.driver.checkpoints.starts.check(moment)
    }

    pub fn is_at_end(&self) -> bool {
        self.driver.is_at_end(&self.current.stopped)
    }

    /// The signal that the next step delivers.
    pub fn pending_signal(&self) -> Option<i32> {
        self.current.stopped.signal
    }

    pub fn journal(&self) -> &Journal {
        &self.driver.journal
    }

    /// What the kernel told the program at its exec.
    pub fn auxiliary_vector(&self) -> &[(u64, u64)] {
        &self.driver.checkpoints.starts.auxiliary_vector
    }

    /// Returns the one before.
    pub fn set_echo(&mut self, echo: Option<Echo<'a>>) -> Option<Echo<'a>> {
        std::mem::replace(&mut self.driver.echo, echo)
    }

    /// Makes motions forwards a little slower, and the first step back after them much quicker.
    pub fn keep_checkpoints_close(&mut self) {
        self.driver.trails = true;
    }

    pub fn set_traps(&mut self, traps: Traps) {
        self.driver.traps = Rc::new(traps);
    }

    /// The program as the user should see it, with their changes.
    pub fn view(&mut self) -> &mut Replica<'a> {
        self.scratch.as_mut().map_or(&mut self.current, |scratch| &mut scratch.0)
    }

    /// Without the user's changes.
    pub fn recorded_state(&mut self, task: TaskId) -> Result<Option<TaskState>, Error> {
        self.current.state(task)
    }

    pub fn has_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    /// A copy of the current moment, which the next motion throws away.
    pub fn scratch(&mut self) -> Result<&mut Scratch<'a>, Error> {
        let scratch = match self.scratch.take() {
            Some(scratch) => scratch,
            None => Scratch(self.driver.checkpoints.copy(&mut self.current)?),
        };
        Ok(self.scratch.insert(scratch))
    }

    /// Goes on in a copy, in silence and with no traps, until [`Timeline::come_back`].
    pub fn leave(&mut self) -> Result<Home<'a>, Error> {
        let copy = self.driver.checkpoints.copy(&mut self.current)?;
        Ok(Home {
            replica: std::mem::replace(&mut self.current, copy),
            scratch: self.scratch.take(),
            traps: std::mem::take(&mut self.driver.traps),
            echo: self.driver.echo.take(),
            focus: self.focus,
            has_reported_signal: self.has_reported_signal,
        })
    }

    pub fn come_back(&mut self, home: Home<'a>) {
        (self.current, self.scratch) = (home.replica, home.scratch);
        (self.driver.traps, self.driver.echo) = (home.traps, home.echo);
        (self.focus, self.has_reported_signal) = (home.focus, home.has_reported_signal);
    }

    pub fn go(&mut self, motion: Motion, direction: Direction) -> Result<Stop, Error> {
        self.scratch = None;
        let stop = match (direction, motion) {
            (Direction::Forward, _) => self.go_forward(motion)?,
            (Direction::Backward, Motion::Continue) => self.continue_backwards()?,
            (_, Motion::Step(task) | Motion::StepAlone(task) | Motion::StepWithin(task, _)) => {
                self.step_backwards(task)?
            }
        };
        Ok(self.report(stop))
    }

    fn report(&mut self, stop: Stop) -> Stop {
        self.has_reported_signal |= stop.traps.iter().any(|trap| matches!(trap, Trap::Signal(_)));
        self.focus = stop.task;
        stop
    }

    fn stop(&self, cause: StopCause, hits: &[Hit]) -> Stop {
        let task = hits.first().map_or(self.place(), |hit| hit.place).moment.task;
        let traps = hits.iter().filter(|hit| hit.place.moment.task == task).map(|hit| hit.trap);
        Stop { cause, task, traps: traps.collect(), trapped_at: hits.first().map(|hit| hit.place) }
    }

    fn go_forward(&mut self, motion: Motion) -> Result<Stop, Error> {
        let (origin, traps) = (self.place(), Rc::clone(&self.driver.traps));
        // A single step goes into a handler, so that a step back undoes it.
        let is_single = matches!(motion, Motion::Step(_) | Motion::StepAlone(_));
        let includes_start = self.focus != origin.moment.task;
        let unreported = self.pending_signal().filter(|_| !self.has_reported_signal);
        // A run that includes its start finds the signal itself, after any breakpoint.
        let is_due = |signal| !is_single && !includes_start && traps.has_signal(signal);
        if let Some(signal) = unreported.filter(|it| self.is_at_end() || is_due(*it)) {
            return Ok(
                self.stop(StopCause::Trapped, &[Hit { trap: Trap::Signal(signal), place: origin }])
            );
        }
        let step = match motion {
            Motion::Continue => None,
            Motion::Step(task) | Motion::StepAlone(task) => Some((task, Range::default())),
            Motion::StepWithin(task, within) => Some((task, within)),
        };
        let step = step.map(|(task, within)| {
            let is_eager = matches!(motion, Motion::StepAlone(_));
            self.next_moment_of(task).map(|from| Step {
                task,
                from: from.position,
                within,
                is_eager,
            })
        });

        let run = Run {
            step: step.transpose()?,
            includes_start,
            ignores_signals: is_single,
            ..Run::default()
        };
        let mut stopped = self.run_on(Errand { run, aim: None, is_armed: true, echoes: true })?;
        self.has_reported_signal &= stopped.place == origin;
        // A signal waits its turn, as it comes after whatever else is here.
        if stopped.hits.iter().any(|hit| !matches!(hit.trap, Trap::Signal(_))) {
            stopped.hits.retain(|hit| !matches!(hit.trap, Trap::Signal(_)));
        }
        let cause = match stopped.reason {
            Reason::Arrived => StopCause::Arrived,
            _ if !stopped.hits.is_empty() => StopCause::Trapped,
            Reason::Missed => StopCause::TaskEnded,
            Reason::End if stopped.signal.is_some() && !self.has_reported_signal => {
                return self.go_forward(motion);
            }
            Reason::End => StopCause::End,
            _ => StopCause::Interrupted,
        };
        let Some(step) = run.step.filter(|_| cause == StopCause::Arrived) else {
            return Ok(self.stop(cause, &stopped.hits));
        };
        // Another task's breakpoint is hit again when that task goes on. Its watchpoint is not.
        stopped.hits.retain(|hit| hit.place != stopped.place || hit.place.moment.task == step.task);
        Ok(match self.stop(cause, &stopped.hits) {
            stop if stop.traps.is_empty() => Stop { task: step.task, ..stop },
            stop if stop.task != step.task => Stop { cause: StopCause::Trapped, ..stop },
            stop => stop,
        })
    }

    fn run_on(&mut self, errand: Errand) -> Result<Stopped, Error> {
        let outcome = self.driver.drive(&mut self.current, &mut [], errand);
        if outcome.is_err() {
            // The replica is gone, but the last place that it came to can be reached again.
            let last = self.place();
            self.current = self.driver.checkpoints.copy_for(Goal::After(&|it| it <= last), None)?;
            self.go_to_place(last)?;
        }
        outcome
    }

    /// Goes to the very next moment, whichever task's it is, and heeds no trap.
    pub fn advance(&mut self) -> Result<Stop, Error> {
        let run = Run { is_one_step: true, ..Run::default() };
        let has_moved = self.run_on(Errand { run, ..Errand::default() })?.reason != Reason::End;
        (self.focus, self.scratch) = (self.place().moment.task, None);
        self.has_reported_signal &= !has_moved;
        Ok(self.stop(if has_moved { StopCause::Arrived } else { StopCause::End }, &[]))
    }

    fn next_moment_of(&mut self, task: TaskId) -> Result<Moment, Error> {
        if self.place().moment.task == task {
            return Ok(self.place().moment);
        }
        let found = self.current.tasks()?.into_iter().find(|moment| moment.task == task);
        found.ok_or_else(|| Error::Failed("that thread does not exist at this moment".into()))
    }

    /// Runs a copy of the nearest earlier replica to `moment`.
    fn reach(&mut self, moment: Moment, aim: Option<u64>) -> Result<(Replica<'a>, Reason), Error> {
        let mut replica =
            self.driver.checkpoints.copy_for(Goal::Moment(moment), Some(&mut self.current))?;
        let errand =
            Errand { run: Run { until: Some(moment), ..Run::default() }, aim, ..Errand::default() };
        let reason = self.driver.drive(&mut replica, &mut [&mut self.current], errand)?.reason;
        Ok((replica, reason))
    }

    fn settle_at(&mut self, replica: Replica<'a>) {
        (self.focus, self.has_reported_signal) = (replica.place().moment.task, false);
        (self.current, self.scratch) = (replica, None);
    }

    /// Arrives anew where it stands, without the fork, which is slow for a large process.
    fn stay(&mut self, cause: StopCause) -> Stop {
        (self.focus, self.has_reported_signal) = (self.place().moment.task, false);
        self.scratch = None;
        self.stop(cause, &[])
    }

    fn jump(&mut self, moment: Moment, aim: Option<u64>) -> Result<Stop, Error> {
        let unknown = || Error::NoMoment(moment);
        self.driver
            .trace
            .task(moment.task)
            .filter(|task| task.space == self.space())
            .ok_or_else(unknown)?;
        self.check_is_in_history(moment)?;
        if moment == self.place().moment {
            return Ok(self.stay(StopCause::Arrived));
        }
        match self.reach(moment, aim)? {
            (replica, Reason::Arrived) => self.settle_at(replica),
            (_, Reason::Paused) => {
                return Ok(Stop { task: self.focus, ..self.stop(StopCause::Interrupted, &[]) });
            }
            _ => return Err(unknown()),
        }
        Ok(self.stop(StopCause::Arrived, &[]))
    }

    /// If it fails or is interrupted, nothing moves.
    pub fn go_to(&mut self, moment: Moment) -> Result<Stop, Error> {
        self.jump(moment, None)
    }

    pub fn go_to_place(&mut self, place: Place) -> Result<Stop, Error> {
        self.jump(place.moment, Some(place.work))
    }

    /// Goes to the first moment of a task of this space.
    pub fn go_to_start_of(&mut self, task: TaskId) -> Result<Stop, Error> {
        let from = Default::default();
        let step = Step { task, from, within: Range::default(), is_eager: false };
        let goal = Goal::Moment(Moment { task, position: from, events: 0 });
        let replica = self.driver.checkpoints.copy_for(goal, None)?;
        self.travel(replica, Run { step: Some(step), ..Run::default() })
    }

    /// A fatal signal there counts as reported.
    pub fn go_to_end(&mut self) -> Result<Stop, Error> {
        let mut stop = if self.is_at_end() {
            self.stay(StopCause::End)
        } else {
            let replica =
                self.driver.checkpoints.copy_for(Near::End.goal(), Some(&mut self.current))?;
            self.travel(replica, Run::default())?
        };
        if let Some(signal) = self.pending_signal().filter(|_| stop.cause == StopCause::End) {
            self.has_reported_signal = true;
            stop.traps.push(Trap::Signal(signal));
        }
        Ok(stop)
    }

    /// The same from the beginning, and by no keyframe, so that the journal has all the output.
    pub fn go_through_everything(&mut self) -> Result<Stop, Error> {
        if self.keyframes().next().is_some() {
            let replica = self.driver.checkpoints.copy_for(Near::Beginning.goal(), None)?;
            let stop = self.travel(replica, Run::default())?;
            if stop.cause == StopCause::Interrupted {
                return Ok(stop);
            }
        }
        self.go_to_end()
    }

    fn travel(&mut self, mut replica: Replica<'a>, run: Run) -> Result<Stop, Error> {
        let errand = Errand { run, ..Errand::default() };
        let cause = match self.driver.drive(&mut replica, &mut [&mut self.current], errand)?.reason
        {
            Reason::Paused => StopCause::Interrupted,
            Reason::End => StopCause::End,
            _ => StopCause::Arrived,
        };
        self.settle_at(replica);
        Ok(self.stop(cause, &[]))
    }
}
