//! Replay under a debugger. The runtime stops between steps, and serves requests where it stands,
//! so a fork of it is a checkpoint.

pub mod condition;
pub mod messages;
mod names;
mod observing;
mod requests;
mod stray;
pub mod stream;
mod stride;
mod traps;

use crate::protocol::Report;
use crate::replay::Replay;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use messages::{Hit, Moment, News, Place, Reason, Run, Stopped, Trap, WORK_OF_RECORD};
use retake_runtime::memory;
use retake_runtime::probes::Sieves;
use retake_trace_format::keyframe::{Keyframe, Thread};
use retake_trace_format::record::{Call, Effect, Event, EventKind, Stream};
use retake_trace_format::{Position, Range, TaskId};
use traps::{Armed, Touch};

/// What is kept about each task.
#[derive(Default)]
pub struct TaskNotes {
    has_started: bool,
    /// Just before its latest event, to which its effects belong.
    last_event: Option<Place>,
    /// It has stood here between two iterations of a `rep` instruction.
    repeating_at: Option<Position>,
    signal: Option<Box<[u8]>>,
    /// The task that its current system call has made.
    offspring: Option<TaskId>,
}

impl TaskNotes {
    pub fn resumed(keyframe: &Keyframe, thread: &Thread) -> Self {
        let last_event = thread.past.steps.and_then(|(position, count)| {
            let moment = Moment { task: thread.task, position, events: count.checked_sub(1)? };
            Some(Place { moment, ..Place::of(keyframe) })
        });
        Self {
            has_started: thread.past.steps.is_some(),
            last_event,
            repeating_at: thread.is_repeating.then(|| thread.position()),
            signal: thread.past.signal.as_deref().map(Box::from),
            offspring: thread.past.offspring,
        }
    }

    pub fn is_repeating_at(&self, position: Position) -> bool {
        self.repeating_at == Some(position)
    }

    fn moment(&self, task: TaskId, position: Position) -> Moment {
        let here = self.last_event.map(|it| it.moment).filter(|it| it.position == position);
        Moment { task, position, events: here.map_or(0, |it| it.events + 1) }
    }
}

pub struct Session {
    /// Those of the current task.
    pub notes: TaskNotes,
    /// The ticks of all other tasks, dead or alive.
    pub other_ticks: u64,
    armed: Armed,
    run: Run,
    /// In cycles.
    deadline: u64,
    records: u64,
    /// The latest place whose traps have been looked at.
    examined: Option<Place>,
    hits: Vec<Hit>,
    trail: Vec<Place>,
    ended: BTreeSet<TaskId>,
    /// The newest task at the keyframe from which the replay started.
    newest_at_start: Option<TaskId>,
    printed: u64,
    open_name: Option<names::OpenName>,
    observed: Option<observing::Observed>,
}

/// The kind of step that comes next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Ordinary,
    Signal { number: i32, is_fatal: bool },
    Exit,
    Nothing,
}

impl Next {
    fn is_fatal(self) -> bool {
        matches!(self, Self::Exit | Self::Signal { is_fatal: true, .. })
    }
}

/// Whether the call returns only when its child has left the address space.
fn is_vfork(call: &Call) -> bool {
    let mut flags = call.arguments[0].to_le_bytes();
    let has_flags = match i64::from(call.number) {
        libc::SYS_vfork => return true,
        libc::SYS_clone3 => memory::read(call.arguments[0], &mut flags).is_ok(),
        number => number == libc::SYS_clone,
    };
    has_flags && u64::from_le_bytes(flags) & libc::CLONE_VFORK as u64 != 0
}

fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

impl Session {
    pub fn new(sieves: &'static mut Sieves) -> Self {
        Self {
            notes: TaskNotes::default(),
            other_ticks: 0,
            armed: Armed::new(sieves),
            run: Run::default(),
            deadline: 0,
            records: 0,
            examined: None,
            hits: Vec::new(),
            trail: Vec::new(),
            ended: BTreeSet::new(),
            newest_at_start: None,
            printed: 0,
            open_name: None,
            observed: None,
        }
    }

    /// The runtime then stops at the keyframe's moment. `tick` is the current task's.
    pub fn resume(&mut self, keyframe: &Keyframe, tick: u64) {
        (self.records, self.printed) = (keyframe.id.0, keyframe.printed);
        self.other_ticks = keyframe.ticks.wrapping_sub(tick);
        self.newest_at_start = Some(keyframe.newest_task);
        self.run = Run { is_one_step: true, ..Run::default() };
    }

    pub fn has_ended(&self, task: TaskId) -> bool {
        self.ended.contains(&task)
    }

    /// Collecting keeps only the hits of the latest step that had any.
    fn add_hit(&mut self, hit: Hit) {
        self.run.hit_limit = self.run.hit_limit.map(|left| left.saturating_sub(1));
        if self.run.collects && self.hits.last().is_some_and(|last| last.place != hit.place) {
            self.hits.clear();
        }
        let id =
            |hit: &Hit| if let Trap::Watchpoint { id, .. } = hit.trap { Some(id) } else { None };
        if id(&hit).is_none() || !self.hits.iter().any(|other| id(other) == id(&hit)) {
            self.hits.push(hit);
        }
    }

    fn extend_trail(&mut self, place: Place) {
        let Moment { task, position, .. } = place.moment;
        if self.run.trail.is_some_and(|(wanted, tick)| wanted == task && tick <= position.tick) {
            self.trail.push(place);
        }
    }

    fn add_touches(&mut self, touches: &[Touch], place: Place) {
        for touch in touches.iter().filter(|touch| touch.counts()) {
            let trap = Trap::Watchpoint { id: touch.id, address: touch.range.start };
            self.add_hit(Hit { trap, place });
        }
    }
}

impl Replay {
    /// At the start of a space. The runtime then stops at its first moment.
    pub fn begin_session(&mut self) {
        let session = &mut self.session;
        (session.records, session.other_ticks, session.printed, session.deadline) = (0, 0, 0, 0);
        (session.notes, session.run, session.examined) = Default::default();
        session.ended.clear();
        session.newest_at_start = None;
        session.armed.components = self.setup.components;
        self.engine.set_probes(session.armed.set(Default::default()));
    }

    fn place(&self) -> Place {
        let (session, position) = (&self.session, self.machine.position());
        let ticks = session.other_ticks.wrapping_add(position.tick);
        Place {
            moment: session.notes.moment(self.current, position),
            records: session.records,
            work: ticks.wrapping_add(WORK_OF_RECORD.wrapping_mul(session.records)),
        }
    }

    /// Stands before a step for as long as the debugger wants to.
    fn visit(&mut self, next: Next) -> Place {
        let place = self.place();
        self.session.extend_trail(place);
        while let Some(reason) = self.reason_to_stop(place, next) {
            self.send_observed();
            let session = &mut self.session;
            let (hits, trail) =
                (core::mem::take(&mut session.hits), core::mem::take(&mut session.trail));
            let signal = if let Next::Signal { number, .. } = next { Some(number) } else { None };
            let (is_dying, is_last) = (next.is_fatal(), next == Next::Nothing);
            self.answer(&Stopped { place, reason, hits, signal, is_dying, is_last, trail });
            let run = self.serve();
            let session = &mut self.session;
            session.run = run;
            session.deadline = run.cycles.map_or(u64::MAX, |more| cycles().saturating_add(more));
            session.examined = (!run.includes_start).then_some(place);
            session.extend_trail(place);
        }
        place
    }

    fn reason_to_stop(&mut self, place: Place, next: Next) -> Option<Reason> {
        let (run, here) = (self.session.run, place.moment);
        if run.until == Some(here)
            || run.until_work.is_some_and(|work| place.work >= work)
            || run.until_records.is_some_and(|records| place.records >= records)
        {
            return Some(Reason::Arrived);
        }
        let is_new = self.session.examined.replace(place) != Some(place);
        if is_new {
            self.look_for_hits(place, next);
        }
        let has_passed = |goal: Moment| {
            goal.task == here.task && (goal.position, goal.events) < (here.position, here.events)
        };
        let wanted = run.until.map(|goal| goal.task).or(run.step.map(|step| step.task));

        Some(if self.has_stepped(here) || (run.is_one_step && is_new) {
            Reason::Arrived
        } else if (!run.collects || run.hit_limit == Some(0)) && !self.session.hits.is_empty() {
            Reason::Hit
        } else if run.until.is_some_and(has_passed)
            || wanted.is_some_and(|task| self.session.ended.contains(&task))
        {
            Reason::Missed
        } else if next == Next::Nothing {
            Reason::End
        } else if is_new && next.is_fatal() {
            Reason::Dying
        } else if is_new
            && (run.work_limit.is_some_and(|limit| place.work >= limit)
                // Just past a heartbeat is a moment that no step would come back to.
                || (here.events == 0 && cycles() >= self.session.deadline))
        {
            Reason::Paused
        } else {
            return None;
        })
    }

    fn has_stepped(&self, here: Moment) -> bool {
        self.session.run.step.is_some_and(|step| {
            let position = match self.parked.get(&step.task) {
                _ if here.task == step.task => here.position,
                Some(parked) if step.is_eager && parked.notes.has_started => parked.position(),
                _ => return false,
            };
            position > step.from && !step.within.contains(position.pc)
        })
    }

    fn look_for_hits(&mut self, place: Place, next: Next) {
        let (session, Moment { position, events, .. }) = (&mut self.session, place.moment);
        if events == 0 && session.notes.repeating_at != Some(position) {
            let hit: Vec<_> =
                session.armed.breakpoints_hit(self.current, self.machine.registers()).collect();
            hit.into_iter()
                .for_each(|id| session.add_hit(Hit { trap: Trap::Breakpoint(id), place }));
        }
        if let Next::Signal { number, .. } = next
            && session.armed.stops_for(number)
            && !session.run.ignores_signals
        {
            session.add_hit(Hit { trap: Trap::Signal(number), place });
        }
    }

    /// The task has arrived at an event, or with `None` at a call in which it waits.
    pub fn before_event(&mut self, event: Option<&Event>) {
        let next = match event.map(|event| event.kind) {
            Some(EventKind::Start { .. }) => {
                self.session.notes.has_started = true;
                // The first task's start builds the space. A later one's is a step, as the kernel
                // may write the task's id then.
                if self.session.records == 0 {
                    return self.pass_record();
                }
                Next::Ordinary
            }
            Some(EventKind::Signal { info, fatal }) => {
                self.session.notes.signal = Some(info.into());
                let number = info.first_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes));
                Next::Signal { number, is_fatal: fatal }
            }
            Some(EventKind::Exit { group, .. }) if group || self.parked.is_empty() => Next::Exit,
            _ => Next::Ordinary,
        };
        self.session.notes.last_event = Some(self.visit(next));
        self.pass_record();
        match event.map(|event| event.kind) {
            Some(EventKind::Exit { .. } | EventKind::Signal { fatal: true, .. }) => {
                self.session.ended.insert(self.current);
            }
            Some(EventKind::Spawn { task, .. }) => {
                self.session.notes.offspring = Some(task);
                self.tell(News::Spawned(task));
            }
            Some(EventKind::Syscall { call, result }) => {
                // A child that leaves by exec has no event for that in this log.
                let child = self.session.notes.offspring.take().filter(|_| is_vfork(&call));
                self.session.ended.extend(child);
                self.follow_names(&call, result);
            }
            _ => {}
        }
    }

    pub fn pass_record(&mut self) {
        self.session.records += 1;
    }

    /// The log has ended.
    pub fn stay_at_end(&mut self) -> ! {
        let is_alive = |task: &TaskId| !self.session.ended.contains(task);
        let mut started =
            self.parked.iter().filter(|(_, it)| it.notes.has_started).map(|(task, _)| *task);
        if let Some(task) = started.find(is_alive).filter(|_| !is_alive(&self.current)) {
            let _ = self.switch_to(task);
        }
        loop {
            self.visit(Next::Nothing);
        }
    }

    /// Carries out an effect, and notes the watchpoints that it hits.
    pub fn watched_effect(&mut self, effect: &Effect) -> Result<(), crate::replay::Interruption> {
        let (range, writes) = match *effect {
            Effect::Write { address, bytes } => (Range::new(address, bytes.len() as u64), true),
            Effect::Map { range, .. } | Effect::Unmap { range } | Effect::Discard { range } => {
                (range, true)
            }
            Effect::Move { range, to } => (Range::new(to, range.length), true),
            Effect::Sent { range, .. } => (range, false),
            _ => return self.effect(effect),
        };
        let mut touches = self.session.armed.touches_of(self.current, range, writes);
        if let Effect::Move { range, .. } = *effect {
            touches.extend(self.session.armed.touches_of(self.current, range, true));
        }
        self.effect(effect)?;
        if let Some(place) = self.session.notes.last_event {
            self.session.add_touches(&touches, place);
        }
        Ok(())
    }

    pub fn tell_output(&mut self, stream: Stream, bytes: &[u8]) {
        let offset = self.session.printed;
        self.session.printed += bytes.len() as u64;
        self.tell(News::Printed { stream, offset, bytes });
    }

    fn tell(&mut self, news: News) {
        let place = self.session.notes.last_event.unwrap_or_default();
        self.channel.queue(&Report::News(place, news));
    }
}
