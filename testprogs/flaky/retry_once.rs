//! Two preemptions of one thread: an optimistic update that meets a conflict recomputes its value
//! and then stores it unchecked, so a second conflict loses an update. Fails with exit status 101.

use std::sync::Mutex;
use std::thread;

const DELIVERIES: u64 = 12;
const RETURNS: u64 = 3;

static STOCK: Mutex<u64> = Mutex::new(0);

fn get() -> u64 {
    *STOCK.lock().unwrap()
}

fn put(value: u64, if_still: Option<u64>) -> bool {
    let mut stock = STOCK.lock().unwrap();
    let accepted = if_still.is_none_or(|expected| *stock == expected);
    if accepted {
        *stock = value;
    }
    accepted
}

fn restock() {
    for attempt in 0.. {
        let seen = get();
        let checked = attempt == 0 || cfg!(fixed);
        if put(seen + 1, checked.then_some(seen)) {
            return;
        }
    }
}

fn main() {
    let warehouse = thread::spawn(|| {
        for delivery in 0..DELIVERIES {
            work(delivery, 590);
            *STOCK.lock().unwrap() += 1;
        }
    });
    for parcel in 0..RETURNS {
        work(parcel, 1370);
        restock();
    }
    warehouse.join().unwrap();
    assert_eq!(get(), DELIVERIES + RETURNS);
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
