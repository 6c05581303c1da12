//! Late thread start: a task adds itself to a wait group once it runs, so the group can look
//! finished before the task has begun. Fails with exit status 101.

use std::sync::{Condvar, Mutex, OnceLock};
use std::thread;

struct WaitGroup {
    active: Mutex<u32>,
    finished: Condvar,
}

impl WaitGroup {
    fn add(&self) {
        *self.active.lock().unwrap() += 1;
    }

    fn done(&self) {
        *self.active.lock().unwrap() -= 1;
        self.finished.notify_all();
    }

    fn wait(&self) {
        drop(self.finished.wait_while(self.active.lock().unwrap(), |active| *active > 0).unwrap());
    }
}

static TASKS: WaitGroup = WaitGroup { active: Mutex::new(0), finished: Condvar::new() };
static THUMBNAIL: OnceLock<u64> = OnceLock::new();

fn main() {
    #[cfg(fixed)]
    TASKS.add();
    thread::spawn(|| {
        #[cfg(not(fixed))]
        TASKS.add();
        THUMBNAIL.set(work(1, 2000)).unwrap();
        TASKS.done();
    });
    let image = work(2, 8000);
    TASKS.wait();
    assert_ne!(*THUMBNAIL.get().expect("no thumbnail"), image);
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
