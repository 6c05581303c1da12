//! The system calls that set up signals.

use super::{AlternateStack, IGNORE, SS_AUTODISARM, UNBLOCKABLE, requeue};
use crate::syscalls::{Errno, Invocation, put_words};
use crate::task::Task;
use retake_runtime::signals::{Action, FAULTS, Mask, bit};
use retake_runtime::{memory, sys};
use retake_trace_format::{Gpr, Range};

/// The flags that the kernel keeps. It drops the others, so that programs can probe for them.
const KNOWN_FLAGS: u64 = 0xdc00_0807;
const MINSIGSTKSZ: u64 = 2048;

impl Task {
    pub fn sigaction(&mut self, [signal, new, old, size, ..]: [u64; 6]) -> Result<i64, Errno> {
        let signal = signal as i32;
        let new = (size == 8 && new != 0).then(|| memory::read_words(new)).transpose()?;
        if size != 8
            || !(1..=64).contains(&signal)
            || (new.is_some() && bit(signal) & UNBLOCKABLE != 0)
        {
            return Err(Errno(libc::EINVAL));
        }
        let before = self.signals.action(signal);
        if let Some([handler, flags, restorer, mask]) = new {
            let action =
                Action { handler, flags: flags & KNOWN_FLAGS, restorer, mask: mask & !UNBLOCKABLE };
            self.signals.set_action(signal, action);
            self.signals.deferred.retain(|info| info.signal != signal || handler != IGNORE);
        }
        put_words(old, [before.handler, before.flags, before.restorer, before.mask])
    }

    pub fn sigprocmask(&mut self, invocation: &Invocation) {
        let [how, new, old, size, ..] = invocation.arguments;
        let before = self.signals.mask;
        let wanted = match (memory::read_u64(new), how as i32) {
            _ if size != 8 => Err(Errno(libc::EINVAL)),
            _ if new == 0 => Ok(before),
            (Err(problem), _) => Err(problem.into()),
            (Ok(set), libc::SIG_BLOCK) => Ok(before | set),
            (Ok(set), libc::SIG_UNBLOCK) => Ok(before & !set),
            (Ok(set), libc::SIG_SETMASK) => Ok(set),
            _ => Err(Errno(libc::EINVAL)),
        };
        let mask = wanted.unwrap_or(before) & !UNBLOCKABLE;
        if mask == before || self.try_mask(mask & !FAULTS) {
            self.emulate(invocation, |_, _| wanted.and_then(|_| put_words(old, [before])));
            self.mask_changed(mask);
        }
    }

    /// The real mask has just been set to match `mask`.
    pub(super) fn mask_changed(&mut self, mask: Mask) {
        self.signals.mask = mask;
        if !self.signals.deferred.is_empty() {
            self.apply_mask();
        }
    }

    pub fn sigpending(&mut self, [set, size, ..]: [u64; 6]) -> Result<i64, Errno> {
        if size > 8 {
            return Err(Errno(libc::EINVAL));
        }
        let mut pending: Mask = 0;
        // SAFETY: the kernel writes only `pending`.
        unsafe { sys::call(libc::SYS_rt_sigpending, [sys::output(&mut pending), 8]) };
        pending |= self.signals.deferred.iter().map(|info| bit(info.signal)).sum::<Mask>();
        memory::write(set, &(pending & self.signals.mask).to_le_bytes()[..size as usize])?;
        Ok(0)
    }

    /// Hands the kernel the fault signals that wait here for the length of a call, which may be
    /// `sigwait`, `sigsuspend` or a read of a signalfd. `call` must not touch guest memory.
    #[inline]
    pub fn with_deferred_pending(
        &mut self,
        call: impl FnOnce(&Self) -> Option<i64>,
    ) -> Option<i64> {
        if self.signals.deferred.is_empty() {
            return call(self);
        }
        let lent: Mask = self.signals.deferred.iter().map(|info| bit(info.signal)).sum();
        let change_mask = |how: i32| {
            // SAFETY: the kernel only reads.
            unsafe { sys::call(libc::SYS_rt_sigprocmask, [how as u64, sys::input(&lent), 0, 8]) }
        };
        change_mask(libc::SIG_BLOCK);
        self.signals.deferred.drain(..).for_each(|info| requeue(&info));
        let result = call(self);
        // What is left comes back through the mailbox.
        change_mask(libc::SIG_UNBLOCK);
        result
    }

    pub fn sigaltstack(&mut self, [new, old, ..]: [u64; 6]) -> Result<i64, Errno> {
        let stack = self.signals.stack;
        let before = stack.describe(stack.is_in_use(self.machine.registers()[Gpr::Rsp]));
        if new != 0 {
            self.set_alternate_stack(memory::read_words(new)?)?;
        }
        put_words(old, before)
    }

    pub(super) fn set_alternate_stack(
        &mut self,
        [start, flags, size]: [u64; 3],
    ) -> Result<(), Errno> {
        if self.signals.stack.is_in_use(self.machine.registers()[Gpr::Rsp]) {
            return Err(Errno(libc::EPERM));
        }
        let range = match (flags as u32 & !SS_AUTODISARM) as i32 {
            libc::SS_DISABLE => Range::default(),
            0 | libc::SS_ONSTACK if size < MINSIGSTKSZ => return Err(Errno(libc::ENOMEM)),
            0 | libc::SS_ONSTACK => Range::new(start, size),
            _ => return Err(Errno(libc::EINVAL)),
        };
        self.signals.stack = AlternateStack { range, disarms: flags as u32 & SS_AUTODISARM != 0 };
        Ok(())
    }
}
