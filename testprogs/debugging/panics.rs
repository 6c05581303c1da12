//! A test suite with one panic that is expected, and one on a worker thread that is not.

use std::collections::VecDeque;

struct Worker {
    queue: VecDeque<u32>,
    pair: (u8, &'static str),
}

impl Worker {
    #[inline(never)]
    fn drain(&mut self) {
        while let Some(job) = self.queue.pop_front() {
            assert!(job != 13, "job {job} is unlucky for {}", self.pair.1); // UNLUCKY
            self.pair.0 += 1;
        }
    }
}

#[test]
#[should_panic]
fn an_expected_panic() {
    panic!("as planned"); // PLANNED
}

#[test]
fn the_worker_finishes() {
    let mut worker = Worker { queue: [11, 12, 13, 14].into(), pair: (0, "ann") };
    std::thread::spawn(move || worker.drain()).join().unwrap(); // JOIN
}

#[test]
fn zero_is_even() {
    assert_eq!(std::hint::black_box(0) % 2, 0);
}
