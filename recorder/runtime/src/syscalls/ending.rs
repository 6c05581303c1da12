//! The ways in which a task leaves its address space.

use super::{Invocation, for_guest};
use crate::protocol::{Inherited, Request, VIRTUAL_LIMITS};
use crate::supervisor;
use crate::task::Task;
use core::sync::atomic::Ordering;
use retake_runtime::sys;
use retake_runtime::vectors::Vectors;
use retake_trace_format::record::{Effect, EventKind};

impl Task {
    pub fn exit(&mut self, invocation: &Invocation) {
        if !self.hold_signals() {
            return;
        }
        self.leave(invocation.arguments[0] as i32, invocation.number == libc::SYS_exit_group)
    }

    /// Ends the thread, or its whole `group`. Signals must be held.
    pub fn leave(&mut self, status: i32, group: bool) -> ! {
        self.event(EventKind::Exit { status, group });
        if group || self.is_alone() {
            self.end_process();
        } else {
            if for_guest(libc::SYS_gettid, [0; 6]) == for_guest(libc::SYS_getpid, [0; 6]) {
                supervisor::ask(Request::LeaderExits, [0; 3]);
            }
            self.log_vector_digest();
            self.retire();
        }
        let number = if group { libc::SYS_exit_group } else { libc::SYS_exit };
        for_guest(number, [status as u64, 0, 0, 0, 0, 0]);
        unreachable!("exit returned");
    }

    /// Logs the final checks, and makes sure that no other thread is running when it is killed.
    pub fn end_process(&mut self) {
        self.stop_the_others();
        self.reap();
        self.dismiss_twin();
        self.log_vector_digest();
        let process = self.process.clone();
        if !self.space().outlives(&process) {
            self.log_memory_digests();
            if !self.is_alone() {
                self.quieten_output();
            }
            return;
        }
        drop(process);
        self.process.ended_by.set(Some(self.id));
        self.retire();
    }

    /// The x87 state is left out: its status word has bits that are undefined.
    fn log_vector_digest(&mut self) {
        let components = self.live_components() & !retake_runtime::vectors::X87;
        let digest = Vectors::capture(self.machine).digest(components);
        self.log.effect(Effect::VectorDigest { components, digest });
    }

    /// Does what the kernel does to the memory that a thread leaves behind, and passes the turn on.
    fn retire(&mut self) {
        self.abandon_robust_futexes();
        self.abandon_priority_futexes();
        if self.clear_tid != 0 {
            self.store_word(self.clear_tid, 0);
            sys::futex_wake(self.clear_tid, 1);
        }
        self.mailbox.retired.store(true, Ordering::Relaxed);
        self.space().active -= 1;
        self.release();
    }

    pub fn exec(&mut self, invocation: &Invocation) {
        self.reap();
        self.dismiss_twin();
        self.enter(invocation);
        let real_limits = self.bequeath();
        let process = self.process.clone();
        let shares_space = self.space().outlives(&process);
        drop(process);
        if shares_space {
            self.process.ended_by.set(Some(self.id));
            self.release();
        } else if !self.is_alone() {
            self.quieten_output();
        }
        // The new program inherits the guest's mask in full. No guest memory is touched under it.
        let result = self.try_mask(self.signals.mask()).then(|| {
            // SAFETY: the kernel only reads.
            unsafe { self.mailbox.call(invocation.number, &invocation.arguments) }
        });
        self.hold_signals();
        self.unlock_outputs();
        if let Some(limits) = real_limits {
            swap_limits(limits);
        }
        if shares_space {
            self.acquire(true);
            self.process.ended_by.set(None);
        }
        if let Some(result) = result.flatten() {
            self.finish(invocation.call, result);
        }
        self.apply_mask();
    }

    /// Hands what the runtime keeps for the kernel to the next runtime or, if there will be none,
    /// to the kernel. Then it returns the real limits, for the case that exec fails.
    fn bequeath(&mut self) -> Option<[[u64; 2]; 2]> {
        let limits = self.process.limits.get();
        let Some(slot) = self.log.slot() else {
            self.filters.hand_to_kernel();
            return Some(swap_limits(limits));
        };
        // SAFETY: the supervisor reads it only when the task has stopped.
        let boot = unsafe { &mut *slot.boot.get() };
        let filters = self.filters.words();
        boot.filters[..filters.len()].copy_from_slice(filters);
        boot.inherited = Inherited {
            outputs: self.descriptors.borrow().bequeath(),
            ignored_faults: self.signals.ignored_faults(),
            limits,
            filter_words: filters.len(),
        };
        None
    }
}

/// Sets the real soft limits, and returns them as they were. Hard limits could not be restored.
fn swap_limits(limits: [[u64; 2]; 2]) -> [[u64; 2]; 2] {
    core::array::from_fn(|index| {
        let resource = VIRTUAL_LIMITS[index].into();
        let mut real = [0; 2];
        // SAFETY: the kernel writes only `real`.
        unsafe {
            sys::call(libc::SYS_getrlimit, [resource, sys::output(&mut real)]);
            sys::call(libc::SYS_setrlimit, [resource, sys::input(&[limits[index][0], real[1]])]);
        }
        real
    })
}
