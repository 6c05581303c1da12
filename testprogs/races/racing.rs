//! Races in every run, marked as in racing.c.

use std::cell::UnsafeCell;
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

static mut COUNTER: u64 = 0;

struct Shared(UnsafeCell<Vec<u32>>);

// SAFETY: none. That is the bug.
unsafe impl Sync for Shared {}

impl Shared {
    fn push(&self) {
        // SAFETY: as above.
        unsafe { (*self.0.get()).push(1) } // CELL_1
    }

    fn length(&self) -> usize {
        // SAFETY: as above.
        unsafe { (*self.0.get()).len() } // CELL_2
    }
}

fn count() {
    // SAFETY: none.
    unsafe { COUNTER += black_box(1) } // COUNTER
}

/// Both have begun before either runs, or the scope's own counter could order them.
fn both(first: impl Fn() + Sync, second: impl Fn() + Sync) {
    let (begun, done) = (AtomicUsize::new(0), Barrier::new(2));
    let run = |body: &dyn Fn()| {
        begun.fetch_add(1, SeqCst);
        while begun.load(SeqCst) < 2 {
            thread::yield_now();
        }
        body();
        done.wait();
    };
    thread::scope(|scope| {
        scope.spawn(|| run(&first));
        scope.spawn(|| run(&second));
    });
}

fn main() {
    both(count, count);
    let shared = Shared(Vec::with_capacity(8).into());
    both(|| shared.push(), || _ = black_box(shared.length()));
    // SAFETY: the threads have ended.
    black_box(unsafe { COUNTER });
}
