//! Puts writes to the standard streams in one order, across all processes.
//!
//! A stamp taken before or after a write need not match the order in which the kernel took the
//! bytes. So a task holds the stream's lock from before its write until it has logged it. The
//! supervisor frees the lock of a task that dies, and lends out that of one that is stopped.

use crate::clock;
use crate::protocol::{LOCK_CONTENDED, lock_value};
use crate::supervisor::{is_let_go, shared};
use crate::task::Task;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use retake_runtime::sys;
use retake_trace_format::Stamp;
use retake_trace_format::record::{Record, Stream};

/// How long an ending process waits for its other threads' writes, in nanoseconds. They may be
/// blocked for good.
const PATIENCE: u64 = 200_000_000;

/// When a task stops waiting for a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Signalled,
    Time(u64),
    Forever,
}

impl Task {
    /// Returns whether the task may write. It need not have the turn.
    pub fn lock_output(&mut self, stream: Stream, until: Until) -> bool {
        let [stdout, stderr] = shared().settings.streams;
        let lock = &shared().output_locks[if stdout == stderr { 0 } else { stream as usize }];
        let mut mine = lock_value(self.id);
        if let Some(slot) = self.log.slot() {
            slot.writing.result.store(0, SeqCst);
            slot.writing.stamp.store(0, SeqCst);
        }
        while !is_let_go() {
            let Err(value) = lock.compare_exchange(0, mine, Acquire, Relaxed) else { break };
            let contended = value | LOCK_CONTENDED;
            if contended == mine | LOCK_CONTENDED {
                break;
            }
            match until {
                Until::Signalled if self.mailbox.has_signal() => return false,
                Until::Time(deadline) if clock::monotonic() > deadline => return false,
                _ if lock.compare_exchange(value, contended, Relaxed, Relaxed).is_ok() => {
                    sys::futex_wait(lock, contended, 20);
                    mine |= LOCK_CONTENDED;
                }
                _ => {}
            }
        }
        true
    }

    pub fn unlock_outputs(&mut self) {
        shared().unlock_outputs(self.id, |lock| sys::futex_wake(sys::input(lock), 1));
    }

    /// For the records of a write. If the task has been stopped since, others may have written.
    pub fn stamp_of_write(&self) -> Stamp {
        let now = shared().draw_stamp();
        match self.log.slot().map_or(0, |slot| slot.writing.stamp.load(SeqCst)) {
            0 => now,
            stopped => now.min(Stamp(stopped)),
        }
    }

    /// Logs that the first `length` staged bytes were written, and unlocks.
    pub fn finish_output(&mut self, stream: Stream, length: u64) {
        self.log.push(&Record::Output { stamp: self.stamp_of_write(), stream, length }, 0);
        self.unlock_outputs();
    }

    /// Keeps the process's other threads from being killed between a write and its record.
    pub fn quieten_output(&mut self) {
        let deadline = Until::Time(clock::monotonic() + PATIENCE);
        self.lock_output(Stream::Stdout, deadline);
        self.lock_output(Stream::Stderr, deadline);
    }
}
