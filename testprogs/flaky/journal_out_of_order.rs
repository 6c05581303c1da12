//! Order violation: writers number a record and then send it, and the journal assumes that records
//! arrive in the order of their numbers. Fails with exit status 101.

use std::sync::mpsc::{channel, Sender};
use std::sync::Mutex;
use std::thread;

static LAST_NUMBER: Mutex<u64> = Mutex::new(0);

fn commit(journal: &Sender<u64>) {
    let mut last = LAST_NUMBER.lock().unwrap();
    *last += 1;
    let number = *last;
    #[cfg(not(fixed))]
    drop(last);
    journal.send(number).unwrap();
}

fn main() {
    let (journal, records) = channel();
    commit(&journal);
    thread::scope(|scope| {
        scope.spawn(|| {
            for transaction in 0..3 {
                work(transaction, 700);
                commit(&journal);
            }
        });
        work(3, 4000);
        commit(&journal);
    });
    drop(journal);
    assert_eq!(records.iter().collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
