//! The lock under which a task does anything but run checked code, and how its holder makes
//! others rest.
//!
//! The turn passes in order of arrival, straight to the next task, so the oldest request wins. Its
//! holder waits only for tasks that are running checked code, and those always reach a poll.
//!
//! A sleeper may not get a processor for milliseconds after it is woken, and everyone would wait.
//! So it is only **offered** the turn, and until it accepts, a task that is running may overtake it.

use core::cell::{Cell, UnsafeCell};
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A word that threads can sleep on. Every operation is sequentially consistent.
pub trait Futex: Default + 'static {
    /// After so many overtakings in a row, a sleeper is waited for.
    const MOST_OVERTAKINGS: u32 = 64;

    fn load(&self) -> u32;
    fn swap(&self, value: u32) -> u32;
    /// Returns whether it held `current`.
    fn replace(&self, current: u32, new: u32) -> bool;
    /// Sleeps if it holds `expected`. Returns whether that timed out.
    fn wait(&self, expected: u32) -> bool;
    fn wake(&self);
    /// Calls `done` until it says so, for about as long as a sleep and a wake would take.
    fn spin(done: impl FnMut() -> bool) -> bool;
    /// Lets other threads run.
    fn yield_now();
    /// The one on which the caller runs.
    fn processor() -> u32;
}

/// Where a task was last seen to run. It only says whether spinning for that task can pay.
#[derive(Default)]
struct Whereabouts(AtomicU32);

impl Whereabouts {
    #[inline]
    fn note<F: Futex>(&self) {
        let here = F::processor();
        if self.0.load(Relaxed) != here {
            self.0.store(here, Relaxed);
        }
    }

    /// A task that the caller has displaced does nothing until the caller sleeps.
    fn spin<F: Futex>(&self, done: impl FnMut() -> bool) -> bool {
        self.0.load(Relaxed) != F::processor() && F::spin(done)
    }
}

/// A seat's activity.
const RESTING: u32 = 0;
const ACTIVE: u32 = 1;
const WANTED: u32 = 2;
const WANTED_BY_SLEEPER: u32 = 3;

/// Its claim to the turn.
const WAITING: u32 = 0;
const GRANTED: u32 = 1;
const ASLEEP: u32 = 2;
const OFFERED: u32 = 3;

/// A task's place in the protocol. It starts out resting.
#[derive(Default)]
pub struct Seat<F> {
    activity: F,
    claim: F,
    /// Not 0 while the thread exists. Another process in the address space can die alone.
    pub alive: F,
    whereabouts: Whereabouts,
    /// Guarded by the queue's lock.
    next: Cell<Option<ptr::NonNull<Self>>>,
}

// SAFETY: the one cell is guarded by the queue's lock.
unsafe impl<F: Sync> Sync for Seat<F> {}

impl<F: Futex> Seat<F> {
    /// The task must have logged a release since its last access.
    pub fn rest(&self) {
        if self.activity.swap(RESTING) == WANTED_BY_SLEEPER {
            self.activity.wake();
        }
    }

    /// For the task itself, now and then while it runs.
    #[inline]
    pub fn note_processor(&self) {
        self.whereabouts.note::<F>();
    }

    /// The holder of the turn is waiting for this task to rest.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.activity.load() >= WANTED
    }

    /// The task is gone without having rested, so its log does not explain all that it did.
    pub fn died_active(&self) -> bool {
        self.alive.load() == 0 && self.activity.load() != RESTING
    }

    /// For the holder of the turn, about another task.
    pub fn want(&self) {
        if self.activity.load() == ACTIVE {
            self.activity.replace(ACTIVE, WANTED);
        }
    }

    /// For the holder of the turn, about another task, which then rests until it has the turn.
    /// Returns whether that took too long to spin for.
    pub fn await_rest(&self) -> bool {
        self.want();
        let rests = || self.activity.load() == RESTING;
        if rests() || self.whereabouts.spin::<F>(rests) {
            return false;
        }
        self.activity.replace(WANTED, WANTED_BY_SLEEPER);
        while !rests() && self.alive.load() != 0 {
            self.activity.wait(WANTED_BY_SLEEPER);
        }
        true
    }
}

struct Queue<F: 'static> {
    holder: Option<&'static Seat<F>>,
    first: Option<&'static Seat<F>>,
    last: Option<&'static Seat<F>>,
    overtakings: u32,
}

impl<F> Default for Queue<F> {
    fn default() -> Self {
        Self { holder: None, first: None, last: None, overtakings: 0 }
    }
}

#[derive(Default)]
pub struct Turn<F: 'static> {
    locked: F,
    queue: UnsafeCell<Queue<F>>,
    /// How many tasks have it or wait for it.
    demand: F,
    /// Not 0 if the turn may be on offer.
    is_offered: F,
    /// Of its holder.
    whereabouts: Whereabouts,
}

// SAFETY: `locked` guards the queue.
unsafe impl<F: Sync> Sync for Turn<F> {}

impl<F: Futex> Turn<F> {
    fn with_queue<T>(&self, action: impl FnOnce(&mut Queue<F>) -> T) -> T {
        let lock = || self.locked.load() == 0 && self.locked.replace(0, 1);
        while !lock() && !F::spin(lock) {
            F::yield_now();
        }
        // SAFETY: the lock is held.
        let result = action(unsafe { &mut *self.queue.get() });
        self.locked.swap(0);
        result
    }

    #[inline]
    pub fn anyone_waits(&self) -> bool {
        self.waiters() > 0
    }

    #[inline]
    pub fn waiters(&self) -> u32 {
        self.demand.load().saturating_sub(1)
    }

    /// Whether the queue still refers to the seat of a task that is gone.
    pub fn involves(&self, seat: &Seat<F>) -> bool {
        self.with_queue(|queue| {
            queue.last.is_some_and(|last| ptr::eq(last, seat)) || seat.next.get().is_some()
        })
    }

    /// For a task that is not resting: takes the turn if it is free now or very soon. If not, the
    /// task must rest before it waits, since the holder may be waiting for it.
    pub fn try_take(&self, seat: &'static Seat<F>) -> bool {
        let mut has_it = false;
        let mut settled = || {
            has_it = (self.demand.load() == 0 || self.is_offered.load() != 0)
                && self.with_queue(|queue| {
                    self.take_if_free(queue, seat) || self.overtake(queue, seat)
                });
            has_it || seat.is_wanted()
        };
        let _ = settled() || self.whereabouts.spin::<F>(settled);
        if has_it {
            self.whereabouts.note::<F>();
        }
        has_it
    }

    fn take_if_free(&self, queue: &mut Queue<F>, seat: &'static Seat<F>) -> bool {
        let is_free = queue.holder.is_none();
        if is_free {
            queue.holder = Some(seat);
            self.demand.swap(1);
        }
        is_free
    }

    fn overtake(&self, queue: &mut Queue<F>, seat: &'static Seat<F>) -> bool {
        if self.is_offered.swap(0) == 0 {
            return false;
        }
        let Some(sleeper) = queue.holder.filter(|it| it.claim.replace(OFFERED, ASLEEP)) else {
            queue.overtakings = 0;
            return false;
        };
        sleeper.next.set(queue.first.replace(sleeper).map(Into::into));
        queue.last = queue.last.or(Some(sleeper));
        (queue.holder, queue.overtakings) = (Some(seat), queue.overtakings + 1);
        self.demand.swap(self.demand.load() + 1);
        true
    }

    /// For a resting task, which is active afterwards. Returns whether a task was found killed
    /// while it was active, and so has left changes that no log explains.
    pub fn take(&self, seat: &'static Seat<F>, may_overtake: bool) -> bool {
        let is_free = self.with_queue(|queue| {
            if self.take_if_free(queue, seat) || (may_overtake && self.overtake(queue, seat)) {
                return true;
            }
            seat.claim.swap(WAITING);
            match queue.last.replace(seat) {
                Some(last) => last.next.set(Some(seat.into())),
                None => queue.first = Some(seat),
            }
            self.demand.swap(self.demand.load() + 1);
            false
        });
        let mut found_a_victim = false;
        if !is_free
            && !self.whereabouts.spin::<F>(|| seat.claim.load() == GRANTED)
            && seat.claim.replace(WAITING, ASLEEP)
        {
            while !seat.claim.replace(OFFERED, GRANTED) {
                if seat.claim.wait(ASLEEP) {
                    self.pass_if(|holder| {
                        let is_dead = holder.alive.load() == 0;
                        found_a_victim |= is_dead && holder.died_active();
                        is_dead
                    });
                }
            }
        }
        seat.note_processor();
        self.whereabouts.note::<F>();
        seat.activity.swap(ACTIVE);
        found_a_victim
    }

    pub fn pass(&self) {
        self.pass_if(|_| true);
    }

    fn pass_if(&self, is_done: impl FnOnce(&Seat<F>) -> bool) {
        let sleeper = self.with_queue(|queue| {
            queue.holder.filter(|holder| is_done(holder))?;
            self.demand.swap(self.demand.load() - 1);
            queue.holder = queue.first;
            let next = queue.first?;
            // SAFETY: only seats that live for as long as they are queued are linked in.
            queue.first = next.next.take().map(|seat| unsafe { seat.as_ref() });
            queue.last = queue.first.and(queue.last);
            self.whereabouts.0.store(next.whereabouts.0.load(Relaxed), Relaxed);
            let is_asleep = !next.claim.replace(WAITING, GRANTED);
            if is_asleep {
                next.claim.swap(OFFERED);
            }
            let may_be_overtaken = is_asleep && queue.overtakings < F::MOST_OVERTAKINGS;
            queue.overtakings = if may_be_overtaken { queue.overtakings } else { 0 };
            self.is_offered.swap(may_be_overtaken.into());
            is_asleep.then_some(next)
        });
        if let Some(sleeper) = sleeper {
            sleeper.claim.wake();
        }
    }
}
