//! One debugger, for every front end. It returns plain data, and prints nothing.

pub mod activity;
pub mod analysis;
mod calls;
pub mod culprit;
mod images;
mod link_map;
pub mod source;
pub mod suspects;
pub mod waits;

use retake_replayer::timeline::{
    Direction, Moment, Motion, Near, Settings, Stop, TaskState, Timeline,
};
use retake_trace_format::index::{Birth, Origin, Task};
use retake_trace_format::{Process, Range, SpaceId, TaskId, Trace};
use std::sync::atomic::Ordering;

pub use calls::CallEnd;
pub use images::Image;
pub use link_map::Library;
pub use retake_replayer::{Error, timeline};

/// The kernel keeps this many bytes of a thread's name.
const MAX_NAME: usize = 15;

/// Where a debugger stands when it opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// The first instruction after the process's last exec, or else after its fork. In a trace that
    /// has dropped that, where its history begins.
    #[default]
    Beginning,
    /// The nearest to the end that needs no replay. Without a keyframe, it is the beginning.
    LastKeyframe,
    End,
    Moment(Moment),
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub task: Task,
    pub name: Vec<u8>,
    /// When it takes its next step.
    pub next: Moment,
}

pub struct Debugger<'a> {
    trace: &'a Trace,
    process: &'a Process,
    settings: Settings,
    pub timeline: Timeline<'a>,
    images: images::Cache,
}

/// The task with which a process began its last program.
fn first_task<'a>(trace: &'a Trace, process: &Process, space: Option<SpaceId>) -> &'a Task {
    let mut tasks = process.tasks.iter().filter_map(|task| trace.task(*task));
    let space = space.or(tasks.clone().next_back().map(|task| task.space));
    tasks
        .find(|task| Some(task.space) == space)
        .expect("a process has a task in each of its spaces")
}

/// The index can list a task that was born past the cut, or killed before it ran.
fn has_run(trace: &Trace, task: &Task) -> bool {
    // Damage is left for the replay to report.
    let first = || trace.find_record(task.space, |id, _| (id == task.id).then_some(()));
    let is_first = trace.space(task.space).is_some_and(|space| space.first_task == task.id);
    let begins_late = trace.history(task.space).is_some() && !trace.has_origin(task.space);
    (is_first && begins_late) || !matches!(first(), Ok(None))
}

/// Whether the recording has any moment of it.
pub fn has_begun(trace: &Trace, process: &Process) -> bool {
    process.tasks.first().and_then(|task| trace.task(*task)).is_some_and(|it| has_run(trace, it))
}

/// Where the trace's history of the last program of `process` begins, unless that is its start.
pub fn late_start(trace: &Trace, process: &Process) -> Result<Option<Moment>, Error> {
    let space = last_space(trace, process);
    let keyframe = trace.history_start(space)?;
    Ok(keyframe.map(|it| timeline::Place::of(&it).moment))
}

/// Whether the trace has dropped all of it, and lists it only for the sake of its descendants.
pub fn is_dropped(trace: &Trace, process: &Process) -> bool {
    let mut tasks = process.tasks.iter().filter_map(|task| trace.task(*task));
    tasks.all(|task| trace.history(task.space).is_none())
}

/// Of the spaces in which `process` has run, the last.
fn last_space_with_moments(trace: &Trace, process: &Process) -> Option<SpaceId> {
    let tasks = process.tasks.iter().filter_map(|task| trace.task(*task));
    let mut starters = tasks.filter(|task| !matches!(task.birth, Birth::Thread { .. }));
    starters.rfind(|task| has_run(trace, task)).map(|task| task.space)
}

pub fn process_of_moment(trace: &Trace, moment: Moment) -> Result<&Process, Error> {
    trace.process_of(moment.task).ok_or(Error::NoMoment(moment))
}

impl<'a> Debugger<'a> {
    /// A moment says itself which process it is in.
    pub fn open(
        trace: &'a Trace,
        process: &'a Process,
        start: Start,
        settings: Settings,
    ) -> Result<(Self, Stop), Error> {
        let (process, space) = match start {
            Start::Moment(moment) => {
                (process_of_moment(trace, moment)?, trace.task(moment.task).map(|it| it.space))
            }
            _ => (process, last_space_with_moments(trace, process)),
        };
        let space = first_task(trace, process, space).space;
        let near = match start {
            Start::Beginning => Near::Beginning,
            Start::LastKeyframe | Start::End => Near::End,
            Start::Moment(moment) => Near::Moment(moment),
        };
        let mut debugger = Self::near(trace, process, space, settings, near)?;
        let stop = match start {
            Start::Beginning => debugger.restart()?,
            Start::LastKeyframe => debugger.go_to_keyframe(0)?,
            Start::End => debugger.timeline.go_to_end()?,
            Start::Moment(moment) => debugger.timeline.go_to(moment)?,
        };
        Ok((debugger, stop))
    }

    fn near(
        trace: &'a Trace,
        process: &'a Process,
        space: SpaceId,
        settings: Settings,
        near: Near,
    ) -> Result<Self, Error> {
        let timeline = Timeline::open_near(trace, space, &settings, near)?;
        Ok(Self { trace, process, settings, timeline, images: images::Cache::default() })
    }

    pub fn trace(&self) -> &'a Trace {
        self.trace
    }

    pub fn process(&self) -> &'a Process {
        self.process
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn check_interrupt(&self) -> Result<(), Error> {
        match self.settings.interrupt.load(Ordering::Relaxed) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }

    pub fn interrupt(&self) {
        self.settings.interrupt.store(true, Ordering::Relaxed);
    }

    pub fn clear_interrupt(&self) {
        self.settings.interrupt.store(false, Ordering::Relaxed);
    }

    /// Goes to the process's first moment in this address space.
    pub fn restart(&mut self) -> Result<Stop, Error> {
        let (task, beginning) = (
            first_task(self.trace, self.process, Some(self.timeline.space())).id,
            self.timeline.beginning(),
        );
        let start = Moment { task, ..Moment::default() };
        if self.owns_space() || self.timeline.check_is_in_history(start).is_err() {
            self.timeline.go_to_place(beginning)
        } else {
            self.timeline.go_to_start_of(task)
        }
    }

    /// A vfork child is only a guest in its parent's.
    fn owns_space(&self) -> bool {
        let first = self.trace.space(self.timeline.space()).map(|space| space.first_task);
        first.is_some_and(|task| self.process.tasks.contains(&task))
    }

    /// Goes to the keyframe that has `later` others after it, or else to the beginning.
    pub fn go_to_keyframe(&mut self, later: usize) -> Result<Stop, Error> {
        let place = self.timeline.keyframes().nth_back(later).filter(|_| self.owns_space());
        match place {
            Some(place) => self.timeline.go_to_place(place),
            None => self.restart(),
        }
    }

    pub fn go(&mut self, motion: Motion, direction: Direction) -> Result<Stop, Error> {
        self.timeline.go(motion, direction)
    }

    /// Whether going there needs no other address space.
    pub fn has_moment(&self, moment: Moment) -> bool {
        self.trace.task(moment.task).is_some_and(|task| task.space == self.timeline.space())
    }

    /// The path of the program, as it was given to exec.
    pub fn program(&self) -> &'a [u8] {
        program_of(self.trace, self.timeline.space())
    }

    pub fn threads(&mut self) -> Result<Vec<Thread>, Error> {
        let inherited = self.program().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let inherited = &inherited[..inherited.len().min(MAX_NAME)];
        let tasks = self.timeline.view().tasks()?;
        let threads = tasks.into_iter().filter_map(|next| {
            let name = self.timeline.journal().name(next.task, self.timeline.place());
            Some(Thread {
                task: *self.trace.task(next.task)?,
                name: name.unwrap_or(inherited).into(),
                next,
            })
        });
        Ok(threads.collect())
    }

    pub fn state(&mut self, task: TaskId) -> Result<TaskState, Error> {
        let state = self.timeline.view().state(task)?;
        state.ok_or_else(|| Error::Failed("that thread does not exist at this moment".into()))
    }

    /// Up to the first byte that cannot be read.
    pub fn read(&mut self, address: u64, length: u64) -> Result<Vec<u8>, Error> {
        self.timeline.view().read(Range::new(address, length))
    }

    pub fn read_word(&mut self, address: u64) -> Result<Option<u64>, Error> {
        Ok(self.read(address, 8)?.try_into().ok().map(u64::from_le_bytes))
    }

    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.timeline.auxiliary_vector().iter().find(|(it, _)| *it == key).map(|(_, value)| *value)
    }

    /// Whether the process went on in another program after this one.
    pub fn ends_in_exec(&self) -> bool {
        last_space(self.trace, self.process) != self.timeline.space()
    }
}

/// The path and the arguments that were given to the exec from which `space` descends.
fn exec_of(trace: &Trace, space: SpaceId) -> (&[u8], &[Vec<u8>]) {
    match trace.lineage(space).last().and_then(|root| trace.space(root)).map(|it| &it.origin) {
        Some(Origin::Exec { executable, arguments, .. }) => (executable, arguments),
        _ => Default::default(),
    }
}

pub fn program_of(trace: &Trace, space: SpaceId) -> &[u8] {
    exec_of(trace, space).0
}

pub fn last_arguments<'a>(trace: &'a Trace, process: &Process) -> &'a [Vec<u8>] {
    exec_of(trace, last_space(trace, process)).1
}

/// The last program that `process` ran.
pub fn last_program<'a>(trace: &'a Trace, process: &Process) -> &'a [u8] {
    program_of(trace, last_space(trace, process))
}

fn last_space(trace: &Trace, process: &Process) -> SpaceId {
    first_task(trace, process, None).space
}
