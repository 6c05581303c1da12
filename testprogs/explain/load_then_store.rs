//! Lost update: an atomic counter is raised by a load and a store.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

static TICKETS: AtomicU32 = AtomicU32::new(0);

#[inline(never)]
fn issue() {
    let issued = TICKETS.load(SeqCst);
    thread::sleep(Duration::from_millis(40));
    TICKETS.store(issued + 1, SeqCst); // FAULT
}

fn main() {
    let clerks: Vec<_> = (0..2).map(|_| thread::spawn(issue)).collect();
    for clerk in clerks {
        clerk.join().unwrap();
    }
    assert_eq!(TICKETS.load(SeqCst), 2);
}
