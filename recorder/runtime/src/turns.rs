//! Serial ordering: the whole address space is one unit, which tasks hold in turn.
//!
//! The turn passes in order of arrival, and straight to the next task, so that a task which is
//! preempted cannot take it back. Each hand-over is a release in one log and an edge in another.

use crate::clock;
use crate::mailbox::Mailbox;
use crate::task::Task;
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use retake_runtime::sys;
use retake_trace_format::record::Record;

/// How long a task runs on while others wait, in nanoseconds. A hand-over across cores costs
/// tens of microseconds, so the usual slice is long enough to hide that.
const SLICE: core::ops::Range<u64> = 100_000..2_000_000;
/// The same while one of them is back from a system call, and may only want to make another.
const SHORT_SLICE: core::ops::Range<u64> = 10_000..200_000;

type Waiter = Option<&'static Mailbox>;

#[derive(Default)]
struct Queue {
    holder: Waiter,
    first: Waiter,
    last: Waiter,
}

struct Turns {
    locked: AtomicBool,
    queue: UnsafeCell<Queue>,
    waiting: AtomicU32,
    hurried: AtomicU32,
}

// SAFETY: `locked` guards the queue.
unsafe impl Sync for Turns {}

static TURNS: Turns = Turns {
    locked: AtomicBool::new(false),
    queue: UnsafeCell::new(Queue { holder: None, first: None, last: None }),
    waiting: AtomicU32::new(0),
    hurried: AtomicU32::new(0),
};

fn with_queue<T>(action: impl FnOnce(&mut Queue) -> T) -> T {
    while TURNS.locked.swap(true, Acquire) {
        // SAFETY: yielding touches no memory.
        unsafe { sys::call(libc::SYS_sched_yield, []) };
    }
    // SAFETY: the lock is held.
    let result = action(unsafe { &mut *TURNS.queue.get() });
    TURNS.locked.store(false, Release);
    result
}

/// Gives the turn to the only task of a new address space.
pub fn begin(only: &'static Mailbox) {
    TURNS.locked.store(false, Relaxed);
    TURNS.waiting.store(0, Relaxed);
    TURNS.hurried.store(0, Relaxed);
    only.running.store(true, Relaxed);
    with_queue(|queue| *queue = Queue { holder: Some(only), ..Queue::default() });
}

#[inline]
pub fn anyone_waits() -> bool {
    TURNS.waiting.load(Relaxed) != 0
}

/// Whether the queue still refers to `mailbox`.
pub fn involves(mailbox: &Mailbox) -> bool {
    with_queue(|queue| {
        ptr::eq(queue.last.map_or(ptr::null(), ptr::from_ref), mailbox)
            || !mailbox.next_waiter.load(Relaxed).is_null()
    })
}

/// Passes the turn on, if `is_done` says so of its holder.
fn pass_on(is_done: impl FnOnce(&Mailbox) -> bool) {
    let next = with_queue(|queue| {
        queue.holder.filter(|holder| is_done(holder))?;
        queue.holder = queue.first;
        let next = queue.first?;
        // SAFETY: a mailbox is not freed while it is in the queue.
        queue.first = unsafe { next.next_waiter.swap(ptr::null_mut(), Relaxed).as_ref() };
        queue.last = queue.first.and(queue.last);
        TURNS.waiting.fetch_sub(1, Relaxed);
        next.granted.store(1, Release);
        Some(sys::input(&next.granted))
    });
    if let Some(futex) = next {
        sys::futex_wake(futex, 1);
    }
}

/// Returns whether a task was killed while it ran, and so left changes that no log explains.
fn wait_for_turn(mailbox: &'static Mailbox, hurried: bool) -> bool {
    let is_free = with_queue(|queue| {
        if queue.holder.is_none() {
            queue.holder = Some(mailbox);
            return true;
        }
        mailbox.granted.store(0, Relaxed);
        match queue.last.replace(mailbox) {
            Some(last) => last.next_waiter.store(ptr::from_ref(mailbox).cast_mut(), Relaxed),
            None => queue.first = Some(mailbox),
        }
        TURNS.waiting.fetch_add(1, Relaxed);
        false
    });
    let mut found_a_victim = false;
    if !is_free {
        TURNS.hurried.fetch_add(hurried.into(), Relaxed);
        while mailbox.granted.load(Acquire) == 0 {
            if sys::futex_wait(&mailbox.granted, 0, 100) == sys::error(libc::ETIMEDOUT) {
                // The holder can die alone if it is another process in this address space.
                pass_on(|holder| {
                    let is_dead = holder.alive.load(Acquire) == 0;
                    found_a_victim |= is_dead && holder.running.load(Relaxed);
                    is_dead
                });
            }
        }
        TURNS.hurried.fetch_sub(hurried.into(), Relaxed);
    }
    found_a_victim
}

impl Task {
    /// Gives up the turn. Until [`Task::acquire`], the task may use only what is its own.
    pub fn release(&mut self) {
        self.releases += 1;
        let (number, at) = (self.releases, self.machine.position());
        self.log.push(&Record::Release { number, at, digest: self.machine.digest() }, 0);
        self.space().last_release = Some((self.id, number));
        self.has_turn = false;
        self.mailbox.running.store(false, Relaxed);
        pass_on(|_| true);
    }

    pub fn acquire(&mut self, hurried: bool) {
        let mut found_a_victim = wait_for_turn(self.mailbox, hurried);
        // A thread must not be running when its process ends under it.
        while self.process.ended_by.get().is_some_and(|task| task != self.id) {
            pass_on(|_| true);
            sys::futex_wait(&AtomicU32::new(0), 0, 10);
            found_a_victim |= wait_for_turn(self.mailbox, hurried);
        }
        self.has_turn = true;
        self.mailbox.running.store(true, Relaxed);
        self.contested_since = None;
        let id = self.id;
        if let Some((source, release)) =
            self.space().last_release.filter(|(source, _)| *source != id)
        {
            self.log.push(&Record::Acquire { source, release, at: self.machine.position() }, 0);
        }
        if found_a_victim {
            self.notice(
                "killed-while-sharing-memory",
                format_args!("a process that shared this one's memory was killed while it ran, so the replay may diverge"),
            );
        }
    }

    pub fn yield_turn(&mut self) {
        self.release();
        self.acquire(false);
    }

    /// At a poll: yields if others have waited long enough.
    pub fn share_time(&mut self) {
        if !anyone_waits() {
            return;
        }
        let now = clock::monotonic();
        let random = &mut self.random;
        let (since, fraction) = *self.contested_since.get_or_insert_with(|| (now, random.u8(..)));
        let slice = if TURNS.hurried.load(Relaxed) != 0 { SHORT_SLICE } else { SLICE };
        if now - since >= slice.start + (slice.end - slice.start) * u64::from(fraction) / 256 {
            self.yield_turn();
        }
    }
}
