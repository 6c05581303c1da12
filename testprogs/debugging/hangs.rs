//! Ways to hang under every schedule, for `replay explain`: the first argument names one.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Barrier, Condvar, Mutex, RwLock};
use std::thread;

fn opposite_orders() {
    let (left, right, both) = (Mutex::new(1), Mutex::new(2), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            let first = right.lock().unwrap(); /* TAKES_RIGHT */
            both.wait();
            black_box(*first + *left.lock().unwrap()); /* WANTS_LEFT */
        });
        let first = left.lock().unwrap(); /* TAKES_LEFT */
        both.wait();
        black_box(*first + *right.lock().unwrap()); /* WANTS_RIGHT */
    });
}

fn upgrade() {
    let table = RwLock::new(vec![1]);
    let seen = table.read().unwrap(); /* READS */
    table.write().unwrap().push(seen[0]); /* WRITES */
}

fn no_wake_up() {
    let shared = Arc::new((Mutex::new(false), Condvar::new(), AtomicBool::new(false)));
    let theirs = Arc::clone(&shared);
    let waiter = thread::spawn(move || {
        let mut is_done = theirs.0.lock().unwrap();
        theirs.2.store(true, SeqCst);
        while !*is_done { /* TESTS */
            is_done = theirs.1.wait(is_done).unwrap();
        }
    });
    while !shared.2.load(SeqCst) {
        thread::yield_now();
    }
    *shared.0.lock().unwrap() = true; /* FINISHES_SILENTLY */
    waiter.join().unwrap();
}

fn kept_sender() {
    let (sender, receiver) = mpsc::channel();
    let theirs = sender.clone();
    thread::spawn(move || theirs.send(1).unwrap());
    for number in receiver { /* RECEIVES */
        black_box(number);
    }
}

fn dead_worker() {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&barrier);
    thread::spawn(move || {
        black_box("x").parse::<u32>().unwrap(); /* PANICS */
        theirs.wait();
    });
    barrier.wait(); /* ARRIVES */
}

fn main() {
    println!("begins");
    match std::env::args().nth(1).as_deref() {
        Some("opposite_orders") => opposite_orders(),
        Some("upgrade") => upgrade(),
        Some("no_wake_up") => no_wake_up(),
        Some("kept_sender") => kept_sender(),
        Some("dead_worker") => dead_worker(),
        _ => std::process::exit(2),
    }
}
