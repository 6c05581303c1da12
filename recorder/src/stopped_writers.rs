//! Keeps output in order when a task is stopped while it holds the lock of a standard stream.
//!
//! Others must be able to write meanwhile. So a write that has been made gets its stamp now, and
//! for one that is still to come the task gets the lock back when it is continued.

use crate::segment::{Segment, SlotIndex, futex_wake};
use retake_record_runtime::protocol::{AFTER_CALL, LOCK_CONTENDED, lock_value};
use retake_trace_format::TaskId;
use retake_tracee::Stopped;
use std::sync::atomic::Ordering::SeqCst;

impl Segment {
    pub fn lend_outputs(&self, task: TaskId, slot: SlotIndex, tracee: &Stopped) {
        let (shared, writing) = (self.shared(), &self.slot(slot).writing);
        let is_returning = tracee
            .registers()
            .is_ok_and(|it| it.rip.wrapping_sub(it.rcx) < AFTER_CALL && it.rax as i64 > 0);
        if is_returning || writing.result.load(SeqCst) > 0 {
            let _ = writing.stamp.compare_exchange(0, shared.draw_stamp().0, SeqCst, SeqCst);
        } else {
            for (index, lock) in shared.output_locks.iter().enumerate() {
                let is_held = lock.load(SeqCst) & !LOCK_CONTENDED == lock_value(task);
                writing.lent_locks.fetch_or(u32::from(is_held) << index, SeqCst);
            }
        }
        shared.unlock_outputs(task, futex_wake);
    }

    /// The supervisor cannot wait, so a lock that another task has just then stays with that one.
    pub fn return_outputs(&self, task: TaskId, slot: SlotIndex) {
        let lent = self.slot(slot).writing.lent_locks.swap(0, SeqCst);
        for (index, lock) in self.shared().output_locks.iter().enumerate() {
            if lent >> index & 1 != 0 {
                let _ = lock.compare_exchange(0, lock_value(task), SeqCst, SeqCst);
            }
        }
    }
}
