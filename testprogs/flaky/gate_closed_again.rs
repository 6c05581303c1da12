//! Late wake-up: a gate is opened for those who wait at it, and closed again after a checkpoint. A
//! waiter that is slow to wake finds it closed and goes back to sleep. Fails by hanging.

use std::sync::{Condvar, Mutex};
use std::thread;

struct Gate {
    open: bool,
    openings: u32,
    waiting: u32,
}

static GATE: Mutex<Gate> = Mutex::new(Gate { open: false, openings: 0, waiting: 0 });
static ARRIVED: Condvar = Condvar::new();
static OPENED: Condvar = Condvar::new();

fn pass_gate() {
    let mut gate = GATE.lock().unwrap();
    gate.waiting += 1;
    ARRIVED.notify_one();
    let openings_before = gate.openings;
    while !(gate.open || cfg!(fixed) && gate.openings != openings_before) {
        gate = OPENED.wait(gate).unwrap();
    }
    gate.waiting -= 1;
}

fn open_once_someone_waits() {
    let mut gate = ARRIVED.wait_while(GATE.lock().unwrap(), |gate| gate.waiting == 0).unwrap();
    gate.open = true;
    gate.openings += 1;
    OPENED.notify_all();
}

fn main() {
    let compactor = thread::spawn(|| {
        work(1, 300);
        pass_gate();
        work(2, 1000);
    });
    work(3, 900);
    open_once_someone_waits();
    work(4, 8000);
    GATE.lock().unwrap().open = false;
    compactor.join().unwrap();
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
