//! Calls that act on the other tasks of the address space.

use super::{Invocation, for_guest};
use crate::order;
use crate::task::Task;
use retake_runtime::sys;

/// After one in this many wakes, the waker stands aside for about as long as a wake takes.
const WAKE_ODDS: u32 = 128;
const WAKE_TIME: [u64; 2] = [0, 20_000];

impl Task {
    /// Natively, a thread that is woken for a lock races the waker for it. Here the waker has the
    /// turn, and would always win.
    pub fn wake(&mut self, invocation: &Invocation) {
        if self.forward(invocation) > Some(0)
            && !self.is_alone()
            && !self.is_chaotic()
            && self.random.u32(..WAKE_ODDS) == 0
        {
            self.release();
            for_guest(libc::SYS_nanosleep, [sys::input(&WAKE_TIME), 0, 0, 0, 0, 0]);
            self.acquire(true);
        }
    }

    /// A thread that yields is waiting for another, which may need the turn or its memory.
    pub fn give_way(&mut self, invocation: &Invocation) {
        if self.keeps_others_waiting() {
            self.complete(invocation, 0);
            self.yield_turn();
        } else if order::with(|order| order.is_parallel()) {
            self.complete(invocation, 0);
            self.tenure_end = 0;
            self.release();
            for_guest(libc::SYS_sched_yield, [0; 6]);
            self.acquire(false);
        } else {
            self.forward(invocation);
        }
    }

    /// The victim may share this address space, and then must not die with its log behind.
    pub fn kill(&mut self, invocation: &Invocation) {
        let process = self.process.clone();
        if self.space().outlives(&process) {
            self.stop_the_others();
        }
        drop(process);
        self.forward(invocation);
    }
}
