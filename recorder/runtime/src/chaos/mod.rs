//! Perturbs the schedule, in order to find one that fails. `docs/hunting.md` has the design.
//!
//! All that it ever does is hold a thread or a signal back, as a kernel may at any time. The log
//! shows that as ordinary hand-overs, so a replay knows nothing of it.

mod aims;
pub mod board;
mod calls;
mod gate;
mod survey;

use crate::clock;
use crate::protocol::Threads;
use crate::supervisor::{is_let_go, shared};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use board::Board;
use core::sync::atomic::Ordering::Relaxed;
use gate::{Gate, Outcome, Pause};
use retake_ordering::{Scheduler, State};
use retake_trace_format::chaos::Trigger;
use retake_trace_format::{Gpr, Position, TaskId};

/// The most ticks between two polls, over all counters.
const POLL_INTERVAL: u64 = 100_000;
/// A thread that has run `pause` this often is waiting for another.
const SPINS_PER_TURN: u32 = 64;

pub fn shared_board() -> &'static Board {
    &shared().chaos
}

/// An address space's part in it.
pub struct Stage {
    scheduler: Scheduler,
    gates: BTreeMap<TaskId, Weak<Gate>>,
    /// There is something to race with: another thread or process, or a signal handler.
    has_begun: bool,
    /// The addresses that are aimed at, each with the index of its aim.
    targets: Vec<(u64, usize)>,
    survey: Option<survey::Survey>,
    /// The latest task to have asked for a child.
    creator: TaskId,
    /// Aims at ticks up to this one are done with.
    aimed_until: u64,
    /// How long tasks have waited in vain for one that was expected, in nanoseconds.
    wasted: u64,
}

/// A task's part in it.
#[derive(Default)]
pub struct Actor {
    gate: Rc<Gate>,
    creator: TaskId,
    /// The task's clock, when the scheduler last heard of it.
    counted_ticks: u64,
    /// And at its latest poll.
    polled_at: u64,
    /// What the task will be if it gives up the turn within the current system call.
    leaving: Option<State>,
    /// The probe here has been dealt with.
    pub passed: Option<Position>,
    /// The aim that a probe has found due, and the occasion.
    due: Option<(usize, u64)>,
    /// When it began to keep a signal waiting.
    postponed_since: Option<u64>,
    /// The stack pointer with which the running signal handler began.
    handler_frame: Option<u64>,
    calls: Vec<survey::Call>,
    spins: u32,
}

impl Stage {
    pub fn new() -> Option<Box<Self>> {
        (shared_board().plan.budget != 0).then(|| {
            Box::new(Self {
                scheduler: new_scheduler(),
                gates: BTreeMap::new(),
                has_begun: false,
                targets: Vec::new(),
                survey: None,
                creator: TaskId(0),
                aimed_until: 0,
                wasted: 0,
            })
        })
    }

    pub fn admit(&mut self, task: TaskId) -> Box<Actor> {
        let actor = Box::new(Actor { creator: self.creator, ..Actor::default() });
        self.gates.insert(task, Rc::downgrade(&actor.gate));
        self.scheduler.add(task);
        actor
    }

    fn set_gates(&mut self) {
        let Self { scheduler, gates, .. } = self;
        // A program that makes many short calls would otherwise use the whole budget this way.
        scheduler.is_strict &= self.wasted < shared_board().plan.budget / 4
            && shared_board().delay_left() > 0
            && !is_let_go();
        gates.retain(|_, gate| gate.strong_count() > 0);
        if gates.len() < scheduler.tasks() {
            scheduler.retain(|task| gates.contains_key(&task));
        }
        scheduler.decide(|task, permit| {
            gates.get(&task).and_then(Weak::upgrade).inspect(|gate| gate.set(permit));
        });
    }
}

fn new_scheduler() -> Scheduler {
    let rules = shared_board().plan.rules;
    let runs_in_turns = shared().settings.threads != Threads::Parallel;
    Scheduler::new(rules, runs_in_turns || rules.ranked_from != u64::MAX)
}

impl Task {
    fn stage(&mut self) -> &mut Stage {
        self.space().stage.as_mut().expect("the run is chaotic")
    }

    fn actor(&mut self) -> &mut Actor {
        self.actor.as_mut().expect("the run is chaotic")
    }

    /// Before the task's first instruction.
    #[cold]
    pub fn begin_chaotically(&mut self) {
        self.await_permit(None);
        if self.stage().scheduler.tasks() > 1 {
            self.occasion(Trigger::ThreadStart);
        } else if self.id != TaskId(0) {
            self.begin_races();
            self.occasion(Trigger::ProcessStart);
        }
    }

    /// In the child of a fork, whose other threads are gone.
    fn begin_as_forked(&mut self) {
        let (id, stage) = (self.id, self.stage());
        (stage.scheduler, stage.aimed_until, stage.wasted) = (new_scheduler(), 0, 0);
        stage.gates.clear();
        stage.survey.iter_mut().for_each(survey::Survey::forget_memory);
        self.actor = Some(stage.admit(id));
        self.begin_chaotically();
    }

    #[cold]
    pub fn poll_chaotically(&mut self) {
        self.actor().polled_at = self.machine.position().tick;
        if self.keeps_others_waiting() && self.stage().scheduler.is_strict {
            // They are back from the kernel, and will only say so.
            self.yield_turn();
        }
        self.take_place();
        self.aim_at_ticks();
        self.postpone_signal();
    }

    /// After a `pause` instruction.
    #[cold]
    pub fn spin_chaotically(&mut self) {
        self.actor().spins += 1;
        if self.actor().spins.is_multiple_of(SPINS_PER_TURN) {
            self.reschedule(Scheduler::demote);
        }
    }

    #[cold]
    pub fn deliver_chaotically(&mut self) {
        let before = self.machine.registers()[Gpr::Rsp];
        self.end_postponement();
        self.deliver_queued();
        let frame = self.machine.registers()[Gpr::Rsp];
        if frame != before {
            self.actor().handler_frame = Some(frame);
        }
    }

    /// As the task gives up the turn.
    #[cold]
    pub fn leave_stage(&mut self) {
        let (id, joiners) = (self.id, self.clear_tid);
        if self.mailbox.retired.load(Relaxed) {
            let stage = self.stage();
            stage.gates.remove(&id);
            stage.scheduler.wake(joiners, usize::from(joiners != 0));
            stage.set_gates();
        } else if let Some(state) = self.actor().leaving.take() {
            self.stage().scheduler.set_state(id, state);
            self.stage().set_gates();
        }
    }

    /// Returns whether a permit may have changed.
    fn count_ticks(&mut self) -> bool {
        let tick = self.machine.position().tick;
        let ticks = tick - core::mem::replace(&mut self.actor().counted_ticks, tick);
        let scheduler = &mut self.stage().scheduler;
        let has_changed = scheduler.advance(ticks);
        shared_board().ticks.fetch_max(scheduler.now(), Relaxed);
        has_changed
    }

    fn reschedule(&mut self, change: impl FnOnce(&mut Scheduler, TaskId)) {
        let id = self.id;
        self.count_ticks();
        change(&mut self.stage().scheduler, id);
        self.await_permit(None);
    }

    /// Returns when the task may run guest code.
    fn take_place(&mut self) {
        if self.count_ticks() || !self.actor().gate.is_open() {
            self.await_permit(None);
        } else {
            self.plan_poll();
        }
    }

    fn await_permit(&mut self, mut pause: Option<Pause>) {
        let id = self.id;
        loop {
            let stage = self.stage();
            stage.scheduler.arrive(id);
            stage.set_gates();
            pause.take_if(|_| !matches!(stage.scheduler.state(id), Some(State::Paused(_))));
            if self.actor().gate.is_open() {
                return self.plan_poll();
            }
            self.release();
            let mailbox = self.mailbox;
            let outcome = self.actor().gate.wait(pause, mailbox);
            self.acquire(false);
            match outcome {
                Outcome::Ended => self.stage().scheduler.resume(id),
                Outcome::Stalled => self.stage().scheduler.is_strict = false,
                Outcome::Impatient { version, patience }
                    if self.actor().gate.version() == version =>
                {
                    if pause.is_none() {
                        let now = clock::monotonic();
                        shared_board().count_delay(now - patience, now);
                        self.stage().wasted += patience;
                    }
                    self.stage().scheduler.insist(id);
                }
                Outcome::Opened | Outcome::Impatient { .. } => {}
            }
        }
    }

    /// Makes the task poll at the very tick at which there is something to decide.
    fn plan_poll(&mut self) {
        gate::note_progress();
        let (aimed, scheduler) = (self.next_aimed_tick(), &self.stage().scheduler);
        let ticks = scheduler.next_event().min(aimed).saturating_sub(scheduler.now());
        // A task that keeps making calls comes here each time, and must still let others in.
        let unpolled = self.machine.position().tick - self.actor().polled_at;
        self.machine.poll_within(ticks.min(POLL_INTERVAL.saturating_sub(unpolled)).max(1));
    }
}
