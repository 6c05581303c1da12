//! A futex at whose every operation shuttle may switch threads.
//!
//! Shuttle runs its threads on one real thread, so plain cells are atomic between switches.

use retake_ordering::Futex;
use shuttle::thread::{self, Thread};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

thread_local! {
    /// Timeouts serve only to notice a death. Without one, a lost wake-up is a deadlock.
    pub static WAITS_TIME_OUT: Cell<bool> = const { Cell::new(false) };
}

shuttle::thread_local! {
    /// Called when this thread is about to sleep.
    pub static BEFORE_SLEEP: Cell<Option<Box<dyn FnOnce()>>> = Cell::new(None);
}

/// Another thread may run here.
pub fn switch() {
    thread::sleep(Duration::ZERO);
}

#[derive(Default)]
pub struct Word {
    value: Cell<u32>,
    sleeper: RefCell<Option<Thread>>,
}

impl Futex for Word {
    /// Short scripts must be able to reach it.
    const MOST_OVERTAKINGS: u32 = 1;

    fn load(&self) -> u32 {
        switch();
        self.value.get()
    }

    fn swap(&self, value: u32) -> u32 {
        switch();
        self.value.replace(value)
    }

    fn replace(&self, current: u32, new: u32) -> bool {
        let matches = self.load() == current;
        if matches {
            self.value.set(new);
        }
        matches
    }

    /// Shuttle also ends a `park` early now and then, as a signal ends a real wait.
    fn wait(&self, expected: u32) -> bool {
        if self.load() != expected {
            return false;
        }
        if let Some(action) = BEFORE_SLEEP.with(Cell::take) {
            action();
        }
        if WAITS_TIME_OUT.get() {
            thread::yield_now();
            return true;
        }
        assert!(self.sleeper.replace(Some(thread::current())).is_none(), "a second sleeper");
        thread::park();
        self.sleeper.take();
        false
    }

    fn wake(&self) {
        switch();
        if let Some(sleeper) = self.sleeper.take() {
            sleeper.unpark();
        }
    }

    /// One look can succeed or fail, and more would add no other outcome.
    fn spin(mut done: impl FnMut() -> bool) -> bool {
        done()
    }

    fn yield_now() {
        thread::yield_now();
    }

    /// Never the same, as a spin that is left out is like one that fails.
    fn processor() -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }
}
