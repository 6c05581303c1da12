//! Decides what a signal does to the guest, as the kernel would.

use super::{DEFAULT, IGNORE, IGNORED_BY_DEFAULT, STOPPING, requeue};
use crate::mailbox::Fault;
use crate::mirrors;
use crate::syscalls::for_guest;
use crate::task::Task;
use retake_runtime::signals::{self, Action, FAULTS, Info, bit};
use retake_runtime::sys;
use retake_trace_format::record::EventKind;

impl Task {
    pub fn deliver_queued(&mut self) {
        self.mailbox.take_signal().inspect(|info| self.deliver(*info));
    }

    /// Leaves the queued signal pending until [`Task::apply_mask`], as if it had been sent later.
    /// Returns whether it could: a sender that shares memory with this task could tell.
    pub fn put_signal_off(&mut self) -> bool {
        let Some(info) = self.mailbox.take_signal() else { return false };
        let is_from_process = matches!(info.code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL);
        let is_from_itself = info.address as u32 == for_guest(libc::SYS_getpid, [0; 6]) as u32;
        let is_noticed = (is_from_process && is_from_itself) || mirrors::exist();
        // Real-time signals would lose their place in the queue.
        let can_wait = !is_noticed && bit(info.signal) & FAULTS == 0 && info.signal < 32;
        if can_wait {
            requeue(&info)
        } else {
            self.deliver(info)
        }
        can_wait
    }

    fn deliver(&mut self, info: Info) {
        let signal = bit(info.signal);
        let mask = self.signals.interrupted_mask.take().unwrap_or(self.signals.mask);
        let action = self.signals.action(info.signal);
        // Another thread may have changed the action since the signal was queued.
        match action.handler {
            _ if signal & mask & FAULTS != 0 => {
                if self.signals.deferred.iter().all(|other| other.signal != info.signal) {
                    self.signals.deferred.push(info);
                }
            }
            _ if signal & mask != 0 => requeue(&info),
            IGNORE => {}
            DEFAULT if signal & IGNORED_BY_DEFAULT != 0 => {}
            DEFAULT if signal & STOPPING != 0 => requeue(&info),
            DEFAULT => self.die(&info),
            _ => self.call_handler(&Fault { info, ..Fault::default() }, &action, mask, 0),
        }
        self.apply_mask();
    }

    /// Delivers a signal that cannot be blocked or ignored. `skipped` is the length of an
    /// instruction that has trapped, and that the handler returns behind.
    pub fn force(&mut self, fault: &Fault, skipped: u8) {
        let action = self.signals.action(fault.info.signal);
        if matches!(action.handler, DEFAULT | IGNORE)
            || self.signals.mask & bit(fault.info.signal) != 0
        {
            self.die(&fault.info);
        }
        self.call_handler(fault, &action, self.signals.mask, skipped);
        self.apply_mask();
    }

    /// What the kernel does about a frame that it cannot write or read.
    pub(super) fn force_segv(&mut self) {
        let info = Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0);
        self.force(&Fault { info, ..Fault::default() }, 0);
    }

    fn call_handler(&mut self, fault: &Fault, action: &Action, mask: u64, skipped: u8) {
        let signal = fault.info.signal;
        let has = |flag: i32| action.flags & u64::from(flag as u32) != 0;
        if has(libc::SA_RESETHAND) {
            self.signals.set_action(signal, Action { handler: DEFAULT, ..*action });
        }
        match self.push_frame(fault, action, skipped) {
            Some(frame) => {
                self.log_signal(&fault.info, false);
                self.enter_handler(frame, signal, action.handler);
                self.signals.mask =
                    mask | action.mask | if has(libc::SA_NODEFER) { 0 } else { bit(signal) };
            }
            None if signal == libc::SIGSEGV => self.die(&Info::fault(signal, libc::SI_KERNEL, 0)),
            None => self.force_segv(),
        }
    }

    fn log_signal(&mut self, info: &Info, fatal: bool) {
        self.event(EventKind::Signal { info: info.as_bytes(), fatal });
        self.machine.tick();
        while let Some(range) = self.signals.spoiled.pop() {
            self.log.memory(range);
        }
        self.catch_up_with_files();
    }

    /// Ends the process by the signal.
    pub fn die(&mut self, info: &Info) -> ! {
        signals::set_mask(!FAULTS);
        self.log_signal(info, true);
        self.end_process();
        // SAFETY: this installs no handler.
        unsafe { Action::default().install(info.signal) };
        requeue(info);
        signals::set_mask(!bit(info.signal));
        // The first process of a namespace is immune to its own signals.
        sys::exit_group(128 + info.signal)
    }
}
