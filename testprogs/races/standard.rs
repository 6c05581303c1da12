//! No races: it is safe Rust, but for a lock of its own making.

use std::cell::{RefCell, UnsafeCell};
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Condvar, LazyLock, Mutex, OnceLock, RwLock, mpsc};
use std::thread;
use std::time::Duration;

const CREW: usize = 3;
const ROUNDS: usize = 20;

fn in_threads(body: impl Fn(usize, usize) + Sync) {
    thread::scope(|scope| {
        for own in 0..CREW {
            let body = &body;
            scope.spawn(move || {
                for round in 0..ROUNDS {
                    body(own, round);
                    thread::yield_now();
                }
            });
        }
    });
}

fn use_locks() {
    let (table, barrier) = (RwLock::new(HashMap::new()), Barrier::new(CREW));
    in_threads(|own, round| {
        table.write().unwrap().insert((own, round), round.to_string());
        assert!(!table.read().unwrap()[&(own, round)].is_empty());
        barrier.wait();
    });
    let (turns, changed) = (Mutex::new(Vec::new()), Condvar::new());
    in_threads(|own, _| {
        changed.wait_while(turns.lock().unwrap(), |it| it.len() % CREW != own).unwrap().push(own);
        changed.notify_all();
    });
}

fn use_channels() {
    let (sender, receiver) = mpsc::channel();
    let consumer = thread::spawn(move || receiver.iter().collect::<String>());
    in_threads(move |own, round| sender.send(format!("{own} {round}")).unwrap());
    assert!(!consumer.join().unwrap().is_empty());
    for bound in [0, 2] {
        let (sender, receiver) = mpsc::sync_channel::<Vec<usize>>(bound);
        let consumer = thread::spawn(move || {
            let mut sum = 0;
            loop {
                match receiver.recv_timeout(Duration::from_micros(200)) {
                    Ok(numbers) => sum += numbers[1],
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return sum,
                }
            }
        });
        in_threads(move |own, round| sender.send(vec![own, round]).unwrap());
        assert!(consumer.join().unwrap() > 0);
    }
}

struct SpinLock(AtomicBool, UnsafeCell<Vec<usize>>);

// SAFETY: the flag guards the cell.
unsafe impl Sync for SpinLock {}

impl SpinLock {
    fn push(&self, number: usize) {
        while self.0.load(Relaxed) || self.0.swap(true, Acquire) {
            thread::yield_now();
        }
        // SAFETY: this thread holds the flag.
        unsafe { (*self.1.get()).push(number) };
        self.0.store(false, Release);
    }
}

fn use_atomics() {
    let (lock, level) = (SpinLock(false.into(), Vec::new().into()), AtomicUsize::new(0));
    in_threads(|own, round| {
        level.store(level.load(Relaxed) + round, Relaxed);
        level.fetch_max(own, Relaxed);
        lock.push(own);
    });
}

fn use_library() {
    static TEXT: LazyLock<String> = LazyLock::new(|| "text".repeat(9));
    thread_local!(static OWN: RefCell<String> = RefCell::new(TEXT.clone()));
    let first = OnceLock::new();
    in_threads(|own, round| {
        OWN.with_borrow_mut(|text| text.push_str(first.get_or_init(|| own.to_string())));
        println!("{own} {round} {:?}", std::env::var("HOME").is_ok());
    });
    let shared = Arc::new(vec![TEXT.clone(); CREW]);
    let threads: Vec<_> = (0..CREW)
        .map(|own| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                thread::park_timeout(Duration::from_millis(2));
                assert!(own != 1, "this panic is expected");
                shared[own].clone()
            })
        })
        .collect();
    drop(shared);
    for thread in threads {
        thread.thread().unpark();
        drop(thread.join());
    }
}

fn main() {
    use_locks();
    use_channels();
    use_atomics();
    use_library();
}
