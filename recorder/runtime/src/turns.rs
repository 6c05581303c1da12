//! Taking and giving up the turn.
//!
//! In serial mode a task keeps the turn while it runs, and each hand-over is a release in one log
//! and an edge in another. In parallel mode it runs checked code without it.

use crate::clock;
use crate::order::{self, Current};
use crate::supervisor::shared;
use crate::task::Task;
use alloc::boxed::Box;
use core::arch::asm;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};
use retake_ordering::{Futex, Turn};
use retake_runtime::sys;
use retake_trace_format::record::Record;

/// How long a task runs on in serial mode while others wait, in nanoseconds. A hand-over across
/// cores costs tens of microseconds, so the usual slice is long enough to hide that.
const SLICE: core::ops::Range<u64> = 100_000..2_000_000;
/// The same while one of them is back from a system call, and may only want to make another.
const SHORT_SLICE: core::ops::Range<u64> = 10_000..200_000;
/// So many slices of 256 end at the first chance. A task that blocks more often than a slice lasts
/// would otherwise give way only then, and if it always holds some lock then, nobody else gets it.
const EMPTY_SLICES: u8 = 24;
/// How many waiters for each processor make a convoy.
const CONVOY: u32 = 2;
/// How long a task keeps the turn after it has had to sleep until another rested, in nanoseconds.
/// That one probably shares its processor, and each further miss would cost two more switches.
const BURST: u64 = 50_000;
/// How often a waiter looks before it sleeps, in serial and in parallel mode, given two processors.
const SPINS: [u32; 2] = [50, 1600];

static TURN: AtomicPtr<Turn<Word>> = AtomicPtr::new(core::ptr::null_mut());
static HURRIED: AtomicU32 = AtomicU32::new(0);
static WAS_REST_SLOW: AtomicBool = AtomicBool::new(false);
static IS_PARALLEL: AtomicBool = AtomicBool::new(false);
static SPIN_LIMIT: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU32);

impl Futex for Word {
    #[inline]
    fn load(&self) -> u32 {
        self.0.load(SeqCst)
    }

    fn swap(&self, value: u32) -> u32 {
        self.0.swap(value, SeqCst)
    }

    fn replace(&self, current: u32, new: u32) -> bool {
        self.0.compare_exchange(current, new, SeqCst, SeqCst).is_ok()
    }

    fn wait(&self, expected: u32) -> bool {
        sys::futex_wait(&self.0, expected, 100) == sys::error(libc::ETIMEDOUT)
    }

    fn wake(&self) {
        sys::futex_wake(sys::input(self), 1);
    }

    fn spin(mut done: impl FnMut() -> bool) -> bool {
        (0..SPIN_LIMIT.load(Relaxed)).any(|_| {
            core::hint::spin_loop();
            done()
        })
    }

    fn yield_now() {
        // SAFETY: yielding touches no memory.
        unsafe { sys::call(libc::SYS_sched_yield, []) };
    }

    #[inline]
    fn processor() -> u32 {
        /// Linux keeps the number in the limit of this segment, for the vDSO's `getcpu`.
        const SELECTOR: u32 = 0x7b;
        let mut limit = 0u32;
        // SAFETY: it touches no memory, and with no such segment it leaves its output alone.
        unsafe {
            asm!("lsl {:e}, {:e}", inout(reg) limit, in(reg) SELECTOR, options(nomem, nostack));
        }
        limit
    }
}

#[inline]
pub fn turn() -> &'static Turn<Word> {
    // SAFETY: the first task of the address space leaked one before anything else ran.
    unsafe { &*TURN.load(Relaxed) }
}

fn part_of(slice: core::ops::Range<u64>, fraction: u8) -> u64 {
    slice.start + (slice.end - slice.start) * u64::from(fraction) / 256
}

/// For the task that has the turn.
pub fn note_slow_rest() {
    WAS_REST_SLOW.store(true, Relaxed);
}

pub fn tune_spinning(is_parallel: bool) {
    IS_PARALLEL.store(is_parallel, Relaxed);
    SPIN_LIMIT.store(
        if shared().settings.processors > 1 { SPINS[usize::from(is_parallel)] } else { 0 },
        Relaxed,
    );
}

impl Task {
    /// For the only task of a new address space.
    pub fn take_first_turn(&mut self) {
        TURN.store(Box::leak(Box::default()), Relaxed);
        HURRIED.store(0, Relaxed);
        tune_spinning(false);
        order::start_afresh();
        self.handle = Some(order::with(|order| order.ledger.join(self.id, self.mailbox, None)));
        self.acquire(false);
    }

    fn log_release(&mut self) {
        self.save_vectors_for(self.mailbox);
        let number = self.mailbox.releases.load(Relaxed) + 1;
        self.log.push(
            &Record::Release { number, at: self.machine.position(), digest: self.machine.digest() },
            0,
        );
        self.mailbox.releases.store(number, Release);
    }

    /// Gives up the turn, and rests. Until [`Task::acquire`], the task may use only what is its own.
    pub fn release(&mut self) {
        if self.is_chaotic() {
            self.leave_stage();
        }
        self.log_release();
        order::with(|order| {
            order.end_turn();
            if let Some(handle) =
                self.handle.as_ref().filter(|_| self.mailbox.retired.load(Relaxed))
            {
                order.ledger.leave(handle, self.mailbox.releases.load(Relaxed));
            }
        });
        self.has_turn = false;
        self.mailbox.seat.rest();
        turn().pass();
    }

    /// Gives up the turn in order to run checked code.
    pub fn step_out(&mut self) {
        if order::with(|order| order.holds_everything()) {
            self.log_release();
        }
        order::with(|order| order.end_turn());
        self.has_turn = false;
        turn().pass();
    }

    /// In parallel mode: until when the task keeps the turn while it runs, if it does. With more
    /// waiters than could run, each of its misses and calls would wait for all of them to wake.
    pub fn stay_in_convoy(&mut self) -> Option<u64> {
        let (waiters, processors) = (turn().waiters(), shared().settings.processors);
        let begins_burst = WAS_REST_SLOW.swap(false, Relaxed);
        if waiters == 0 || self.is_chaotic() {
            return None;
        }
        let now = clock::monotonic();
        if begins_burst {
            self.burst_end = now + BURST;
        }
        if now < self.burst_end {
            return Some(self.burst_end);
        } else if waiters < CONVOY * processors {
            return None;
        }
        let random = &mut self.random;
        let (since, fraction) = *self.contested_since.get_or_insert_with(|| (now, random.u8(..)));
        Some(since + part_of(SLICE, fraction)).filter(|end| now < *end)
    }

    /// Takes the turn again after [`Task::step_out`].
    pub fn step_in(&mut self) {
        if turn().try_take(&self.mailbox.seat) {
            return self.begin_turn();
        }
        self.log_release();
        self.mailbox.seat.rest();
        self.acquire(false);
    }

    pub fn acquire(&mut self, hurried: bool) {
        let seat = &self.mailbox.seat;
        HURRIED.fetch_add(hurried.into(), Relaxed);
        let mut found_a_victim = turn().take(seat, hurried && IS_PARALLEL.load(Relaxed));
        HURRIED.fetch_sub(hurried.into(), Relaxed);
        // A thread must not be running when its process ends under it.
        while self.process.ended_by.get().is_some_and(|task| task != self.id) {
            seat.rest();
            turn().pass();
            sys::futex_wait(&AtomicU32::new(0), 0, 10);
            found_a_victim |= turn().take(seat, false);
        }
        self.begin_turn();
        if found_a_victim {
            self.report_victim();
        }
    }

    fn begin_turn(&mut self) {
        (self.has_turn, self.contested_since) = (true, None);
        let handle = self.handle.clone().expect("a task joins the ledger before it starts");
        let current =
            Current { handle, mailbox: self.mailbox, log: self.log, at: self.machine.position() };
        order::with(|order| order.begin_turn(current));
    }

    /// Stops every other task until this one gives up the turn.
    pub fn stop_the_others(&mut self) {
        assert!(self.has_turn);
        order::with(|order| order.claim_everything());
    }

    pub fn yield_turn(&mut self) {
        self.release();
        self.acquire(false);
    }

    /// At a poll or after a call, while others wait in serial mode: yields if they have done so long enough.
    pub fn share_time(&mut self) {
        let now = clock::monotonic();
        let random = &mut self.random;
        let (since, fraction) = *self.contested_since.get_or_insert_with(|| (now, random.u8(..)));
        let slice = if HURRIED.load(Relaxed) != 0 { SHORT_SLICE } else { SLICE };
        if fraction < EMPTY_SLICES || now - since >= part_of(slice, fraction) {
            self.space().governor.note_contest(now - since);
            self.yield_turn();
        }
    }
}
