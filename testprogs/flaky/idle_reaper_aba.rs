//! ABA: a reaper finds a connection idle and expired, and closes it if it is still idle. In
//! between, a client can use it, renew its lease and leave it idle again. Fails with exit status
//! 101.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

const IDLE: u64 = 0;
const BUSY: u64 = 1;
const CLOSED: u64 = 2;
const PHASE_MASK: u64 = 3;
const NOW: u64 = 1000;

static STATE: AtomicU64 = AtomicU64::new(IDLE);
static LEASE_END: AtomicU64 = AtomicU64::new(NOW - 1);

/// Moves on from the state `seen`, unless somebody else has.
fn enter(phase: u64, seen: u64) -> bool {
    let generation = if cfg!(fixed) { (seen | PHASE_MASK) + 1 } else { 0 };
    STATE.compare_exchange(seen, generation | phase, SeqCst, SeqCst).is_ok()
}

fn reap() {
    work(1, 800);
    let seen = STATE.load(SeqCst);
    if seen & PHASE_MASK == IDLE && LEASE_END.load(SeqCst) < NOW {
        enter(CLOSED, seen);
    }
}

/// Reopens the connection if it is closed.
fn send_request() {
    while !enter(BUSY, STATE.load(SeqCst)) {}
    work(2, 600);
    LEASE_END.store(NOW + 60, SeqCst);
    assert!(enter(IDLE, STATE.load(SeqCst)));
}

fn main() {
    let reaper = thread::spawn(reap);
    work(3, 3500);
    send_request();
    reaper.join().unwrap();
    assert_eq!(STATE.load(SeqCst) & PHASE_MASK, IDLE, "closed despite its lease");
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
