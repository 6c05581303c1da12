//! The guest's signals. The kernel still queues them, picks their thread and interrupts calls;
//! the runtime keeps the guest's handlers and builds its frames.
//!
//! The real mask is the guest's without the fault signals, or blocks everything but those while
//! a signal is in the mailbox.

mod calls;
mod delivery;
mod faults;
mod frame;

use crate::mailbox::on_signal;
use crate::task::Task;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use retake_runtime::signals::{self, Action, FAULTS, Info, Mask, bit};
use retake_runtime::sys;
use retake_trace_format::Range;

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

const UNBLOCKABLE: Mask = bit(libc::SIGKILL) | bit(libc::SIGSTOP);
const IGNORED_BY_DEFAULT: Mask =
    bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
const STOPPING: Mask =
    bit(libc::SIGSTOP) | bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);

const SS_AUTODISARM: u32 = 1 << 31;

#[derive(Clone, Copy, Default)]
struct AlternateStack {
    /// Empty if there is none.
    range: Range,
    disarms: bool,
}

impl AlternateStack {
    fn holds(&self, stack_pointer: u64) -> bool {
        self.range.contains(stack_pointer.wrapping_sub(1))
    }

    /// The kernel treats a stack that disarms itself as never in use.
    fn is_in_use(&self, stack_pointer: u64) -> bool {
        !self.disarms && self.holds(stack_pointer)
    }

    /// As a `stack_t`.
    fn describe(&self, is_in_use: bool) -> [u64; 3] {
        let state = match self.range.is_empty() {
            true => libc::SS_DISABLE as u32,
            false => is_in_use.into(),
        };
        let flags = state | if self.disarms { SS_AUTODISARM } else { 0 };
        [self.range.start, flags.into(), self.range.length]
    }
}

pub struct Signals {
    actions: Rc<RefCell<[Action; 64]>>,
    mask: Mask,
    /// The mask of the call that a signal has just interrupted, such as `sigsuspend`.
    pub interrupted_mask: Option<Mask>,
    stack: AlternateStack,
    /// Fault signals that were sent while the guest blocks them, which the kernel does not know.
    pub deferred: Vec<Info>,
    /// Memory that a failed write may have changed in part. The next signal's event logs it.
    spoiled: Vec<Range>,
}

impl Signals {
    pub fn new(mask: Mask) -> Self {
        Self::with(Rc::new(RefCell::new([Action::default(); 64])), mask, AlternateStack::default())
    }

    fn with(actions: Rc<RefCell<[Action; 64]>>, mask: Mask, stack: AlternateStack) -> Self {
        Self {
            actions,
            mask,
            interrupted_mask: None,
            stack,
            deferred: Vec::new(),
            spoiled: Vec::new(),
        }
    }

    /// What a child made with these `clone` flags starts with.
    pub fn for_child(&self, flags: u64) -> Self {
        let has = |flag: i32| flags & flag as u64 != 0;
        let actions = if has(libc::CLONE_SIGHAND) {
            self.actions.clone()
        } else {
            Rc::new((*self.actions).clone())
        };
        let runs_alongside = has(libc::CLONE_VM) && !has(libc::CLONE_VFORK);
        Self::with(
            actions,
            self.mask,
            if runs_alongside { AlternateStack::default() } else { self.stack },
        )
    }

    pub fn mask(&self) -> Mask {
        self.mask
    }

    pub fn ignored_faults(&self) -> Mask {
        (1..=64).filter(|signal| self.action(*signal).handler == IGNORE).map(bit).sum::<Mask>()
            & FAULTS
    }

    fn action(&self, signal: i32) -> Action {
        self.actions.borrow()[signal as usize - 1]
    }

    fn set_action(&self, signal: i32, action: Action) {
        self.actions.borrow_mut()[signal as usize - 1] = action;
        // SAFETY: the only handler that it can name is the runtime's.
        unsafe { real_action(signal, &action).install(signal) };
    }
}

/// A signal that kills by default is caught too, so that the log can say where it struck.
fn real_action(signal: i32, guest: &Action) -> Action {
    let kept_flags = guest.flags & (libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
    let restart = libc::SA_RESTART as u64;
    let kernel_can = match guest.handler {
        IGNORE => bit(signal) & FAULTS == 0,
        DEFAULT => bit(signal) & (IGNORED_BY_DEFAULT | STOPPING | UNBLOCKABLE) != 0,
        _ => return Action::calling(on_signal, kept_flags | guest.flags & restart),
    };
    match kernel_can {
        true => Action { handler: guest.handler, flags: kept_flags, ..Action::default() },
        false => Action::calling(on_signal, restart),
    }
}

/// Makes `info` pending for the calling thread again.
fn requeue(info: &Info) {
    // SAFETY: the kernel only reads. A thread may send itself any code.
    unsafe {
        let [pid, tid] =
            [libc::SYS_getpid, libc::SYS_gettid].map(|number| sys::call(number, []) as u64);
        if sys::call(libc::SYS_rt_tgsigqueueinfo, [pid, tid, info.signal as u64, sys::input(info)])
            != 0
        {
            sys::call(libc::SYS_tgkill, [pid, tid, info.signal as u64]);
        }
    }
}

impl Task {
    /// After exec, when each signal is either ignored or has its default action.
    pub fn take_over_signals(&mut self, ignored_faults: Mask) {
        for signal in (1..=64).filter(|signal| bit(*signal) & UNBLOCKABLE == 0) {
            let mut inherited = Action::default();
            let wanted = real_action(signal, &inherited);
            // Setting the default action would discard a pending signal that it ignores.
            let new = if wanted.handler == DEFAULT { 0 } else { sys::input(&wanted) };
            // SAFETY: the handler is the runtime's, and the kernel writes only `inherited`.
            unsafe {
                sys::call(
                    libc::SYS_rt_sigaction,
                    [signal as u64, new, sys::output(&mut inherited), 8],
                )
            };
            if inherited.handler == IGNORE || ignored_faults & bit(signal) != 0 {
                self.signals.set_action(signal, Action { handler: IGNORE, ..Action::default() });
            }
        }
        signals::set_mask(!FAULTS);
    }

    /// Sets the real mask, unless a signal is queued. Returns whether it did.
    pub fn try_mask(&self, mask: Mask) -> bool {
        let arguments = [libc::SIG_SETMASK as u64, sys::input(&mask), 0, 8, 0, 0];
        // SAFETY: the kernel only reads.
        unsafe { self.mailbox.call(libc::SYS_rt_sigprocmask, &arguments) }.is_some()
    }

    /// Brings the real mask in line with the guest's. If a signal is queued, its delivery will.
    pub fn apply_mask(&mut self) {
        let mask = self.signals.mask;
        self.try_mask(mask & !FAULTS);
        for info in self.signals.deferred.extract_if(.., |info| bit(info.signal) & mask == 0) {
            requeue(&info);
        }
    }

    /// Holds signals off until [`Task::apply_mask`]. If one is already queued, this returns
    /// false, and the caller must let it be delivered first.
    pub fn hold_signals(&mut self) -> bool {
        signals::set_mask(!FAULTS);
        !self.mailbox.has_signal()
    }
}
