//! One guest thread, and the loop that runs it.

use crate::chaos::Actor;
use crate::descriptors::Descriptors;
use crate::log::Log;
use crate::mailbox::Mailbox;
use crate::order::{self, Handle};
use crate::signals::Signals;
use crate::space::{Process, Space};
use crate::supervisor::shared;
use crate::syscalls::buffers::Buffers;
use crate::syscalls::dispatch::Dispatch;
use crate::syscalls::seccomp::Filters;
use crate::turns;
use crate::{audit, clock};
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::RefCell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering;
use retake_runtime::special::Special;
use retake_runtime::{Engine, Machine, Stop};
use retake_trace_format::record::{Event, EventKind, Record};
use retake_trace_format::{Stamp, TaskId};

/// How many ticks one counter takes between polls. A poll costs about as much as fifty ticks,
/// and a signal waits for the next one.
const BUDGET: core::ops::Range<u64> = 4_000..16_000;
/// A thread that ends within one slice would never overlap with another, as it does natively. So for
/// this many ticks it polls at intervals that grow with its age, and gives way at every second poll.
const YOUTH: u64 = 1 << 19;
const FIRST_BUDGET: u64 = 100;
/// Iterations of a `rep` instruction are much quicker than other ticks.
const ITERATIONS_PER_TICK: u64 = 64;

pub struct Task {
    pub machine: &'static mut Machine,
    pub id: TaskId,
    pub log: Log,
    pub mailbox: &'static Mailbox,
    pub random: fastrand::Rng,
    pub signals: Signals,
    pub buffers: Buffers,
    pub process: Rc<Process>,
    pub descriptors: Rc<RefCell<Descriptors>>,
    pub filters: Filters,
    pub filter_generation: u32,
    pub dispatch: Option<Dispatch>,
    /// The word that is zeroed, and woken, when the thread exits.
    pub clear_tid: u64,
    pub robust_list: u64,
    /// `PR_SET_TSC` made `rdtsc` fault.
    pub forbids_tsc: bool,
    /// Flags that the guest has set, and that only `pushf` shows.
    pub idle_flags: u64,
    pub has_turn: bool,
    pub handle: Option<Handle>,
    /// It goes on in finely checked code.
    pub has_missed: bool,
    /// Until this time it keeps what others want.
    pub tenure_end: u64,
    /// The most that its next budget in parallel mode may be.
    pub budget_ramp: u64,
    /// Until this time it keeps the turn in parallel mode.
    pub burst_end: u64,
    /// When it last took a unit from another task, and how often since the last calm.
    pub last_contest: u64,
    pub recent_contests: u32,
    /// The units that it took last, the latest first.
    pub last_takings: [u32; 4],
    /// How often it has taken a unit from another.
    pub contests: u64,
    /// Those of them that did not continue a buffer.
    pub scattered_takings: u64,
    /// An instruction that has run, and whose result is still to be logged.
    pub finished: Option<Special>,
    /// When this turn first kept another task waiting, and how much of a slice it gets, of 256.
    pub contested_since: Option<(u64, u8)>,
    pub last_beat: u32,
    /// The tick of its last poll.
    pub sampled_at: u64,
    /// In a chaotic run.
    pub actor: Option<Box<Actor>>,
    space: NonNull<Space>,
}

impl Task {
    pub fn new(
        id: TaskId,
        mut space: NonNull<Space>,
        process: Rc<Process>,
        descriptors: Rc<RefCell<Descriptors>>,
        signals: Signals,
    ) -> Self {
        let (mailbox, machine) = Mailbox::allocate();
        // SAFETY: the caller has the turn, or the space has no task yet.
        let actor = unsafe { space.as_mut() }.stage.as_mut().map(|stage| stage.admit(id));
        Self {
            machine,
            id,
            log: Log(&mailbox.cursor),
            mailbox,
            random: Self::generator(id),
            signals,
            buffers: Buffers::default(),
            filter_generation: process.filter_generation.get(),
            process,
            descriptors,
            filters: Filters::default(),
            dispatch: None,
            clear_tid: 0,
            robust_list: 0,
            forbids_tsc: false,
            idle_flags: 0,
            has_turn: false,
            handle: None,
            has_missed: false,
            tenure_end: 0,
            budget_ramp: u64::MAX,
            burst_end: 0,
            last_contest: 0,
            recent_contests: 0,
            last_takings: [0; 4],
            contests: 0,
            scattered_takings: 0,
            finished: None,
            contested_since: None,
            last_beat: shared().beat.load(Ordering::Relaxed),
            sampled_at: 0,
            actor,
            space,
        }
    }

    pub fn generator(id: TaskId) -> fastrand::Rng {
        fastrand::Rng::with_seed(shared().settings.seed ^ u64::from(id.0) << 32)
    }

    #[inline]
    pub fn space(&mut self) -> &mut Space {
        assert!(self.has_turn);
        // SAFETY: one task has the turn, and it cannot give it up while this borrow lasts.
        unsafe { self.space.as_mut() }
    }

    #[inline]
    pub fn engine(&mut self) -> (&mut Engine, &mut Machine) {
        assert!(self.has_turn);
        // SAFETY: as for `space`.
        (unsafe { &mut self.space.as_mut().engine }, self.machine)
    }

    /// With no other task in the address space, nobody needs the turn while this one blocks.
    #[inline]
    pub fn is_alone(&mut self) -> bool {
        self.space().active == 1
    }

    /// Logs an event at the task's position. It must come before the registers change.
    #[inline]
    pub fn event(&mut self, kind: EventKind) {
        self.stamped_event(shared().draw_stamp(), kind);
    }

    #[inline]
    pub fn stamped_event(&mut self, stamp: Stamp, kind: EventKind) {
        let event =
            Event { stamp, at: self.machine.position(), digest: self.machine.digest(), kind };
        self.log.push(&Record::Event(event), 0);
    }

    pub fn run(&mut self) -> ! {
        self.renew_budget();
        self.apply_mask();
        if self.is_chaotic() {
            self.begin_chaotically();
        }
        loop {
            while self.mailbox.has_signal() {
                if self.is_chaotic() { self.deliver_chaotically() } else { self.deliver_queued() }
            }
            let mut next = self.run_guest();
            while let Some(stop) = next {
                next = self.handle(stop);
            }
        }
    }

    /// Dealing with a miss can run an instruction, which can stop in turn.
    #[inline]
    fn handle(&mut self, stop: Stop) -> Option<Stop> {
        match stop {
            Stop::Miss => return self.miss(),
            Stop::Syscall if audit::is_on() => self.audited_syscall(),
            Stop::Syscall if self.is_chaotic() => self.call_chaotically(),
            Stop::Syscall => {
                if order::with(|order| order.is_parallel()) {
                    self.prepare_transfer();
                }
                self.syscall();
                self.after_call();
            }
            Stop::Poll => self.poll(),
            Stop::Paused if self.is_chaotic() => self.spin_chaotically(),
            Stop::Paused if self.keeps_others_waiting() => self.yield_turn(),
            Stop::Paused => {}
            Stop::Special => self.special_instruction(),
            Stop::After => self.correct_instruction(),
            Stop::Needs(feature) => self.allow_feature(feature),
            Stop::NeedsThisProcessor => self.tie_to_processor(),
            Stop::Fault => self.processor_fault(),
            Stop::Unfetchable(place) => self.fetch_fault(place.address),
            Stop::Probe => self.perturb_at_probe(),
            Stop::Arrived => unreachable!("a recording never steps"),
        }
        None
    }

    /// Calls can take long and tick little, so the next poll may be seconds away.
    pub fn after_call(&mut self) {
        self.heed_invitation();
        if self.keeps_others_waiting() {
            self.share_time();
        }
    }

    #[inline]
    pub fn is_chaotic(&self) -> bool {
        self.actor.is_some()
    }

    pub fn keeps_others_waiting(&self) -> bool {
        turns::turn().anyone_waits() && !order::with(|order| order.is_parallel())
    }

    /// In ticks. Chaos has a scheduler of its own.
    fn age_in_youth(&self) -> Option<u64> {
        Some(self.machine.position().tick).filter(|age| *age < YOUTH && !self.is_chaotic())
    }

    fn renew_budget(&mut self) {
        let budget = match self.age_in_youth() {
            Some(age) => self.random.u64(BUDGET).min(FIRST_BUDGET + self.random.u64(..=age / 8)),
            None => self.random.u64(BUDGET),
        };
        self.machine.set_budget(budget, budget * ITERATIONS_PER_TICK);
    }

    fn poll(&mut self) {
        self.renew_budget();
        let beat = shared().beat.load(Ordering::Relaxed);
        if core::mem::replace(&mut self.last_beat, beat) != beat {
            self.event(EventKind::Heartbeat { wall_time: clock::wall() });
            self.catch_up_with_files();
            self.reap_twin();
        }
        self.heed_invitation();
        self.sample_code();
        self.consult_governor();
        if self.keeps_others_waiting() {
            let is_young = self.age_in_youth().is_some();
            if is_young && self.random.bool() { self.yield_turn() } else { self.share_time() }
        }
        if self.is_chaotic() {
            self.poll_chaotically();
        }
    }
}
