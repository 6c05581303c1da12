//! The futex operations for which the kernel would write guest memory out of turn.

use super::{Errno, Invocation, for_guest};
use crate::task::Task;
use crate::{mirrors, order};
use retake_runtime::{atomic, memory, sys};
use retake_trace_format::Range;

const WAITERS: u32 = 1 << 31;
const OWNER_DIED: u32 = 1 << 30;
const OWNER: u32 = OWNER_DIED - 1;
/// The kernel follows a robust list no further.
const ROBUST_LIST_LIMIT: usize = 2048;
const ROBUST_HEAD_SIZE: u64 = 24;
const FUTEX_LOCK_PI2: i32 = 13;
const FUTEX2_NUMA: u32 = 4;
const MAX_WAITERS: u64 = 128;

fn own_tid() -> u32 {
    for_guest(libc::SYS_gettid, [0; 6]) as u32
}

impl Task {
    pub fn set_tid_address(&mut self, [address, ..]: [u64; 6]) -> Result<i64, Errno> {
        self.clear_tid = address;
        Ok(own_tid().into())
    }

    /// The kernel is told too, for `get_robust_list` and for the death of the whole process.
    pub fn set_robust_list(&mut self, arguments: [u64; 6]) -> Result<i64, Errno> {
        let result = for_guest(libc::SYS_set_robust_list, arguments);
        if result == 0 {
            self.robust_list = arguments[0];
        }
        self.note_robust_list();
        Ok(result)
    }

    /// Marks a futex as having lost its owner, if that is this thread.
    fn disown(&mut self, address: u64) {
        let range = Range::new(address, 4);
        order::with(|order| order.claim_for_runtime(range, true));
        let region = self.space().engine.regions().at(address);
        if !address.is_multiple_of(4)
            || !region.is_some_and(|(_, region)| region.protection.writable())
        {
            return;
        }
        // Another process may be adding itself as a waiter.
        while let Some(word) =
            memory::read_u32(address).ok().filter(|word| word & OWNER == own_tid())
        {
            let orphaned = word & WAITERS | OWNER_DIED;
            // SAFETY: the word is aligned and writable, and has just been read.
            if unsafe {
                atomic::compare_exchange(address, &word.to_le_bytes(), &orphaned.to_le_bytes())
            } {
                return self.log.memory(range);
            }
        }
    }

    /// Marks the robust futexes that an exiting thread holds, and wakes their waiters.
    pub fn abandon_robust_futexes(&mut self) {
        let head = self.robust_list;
        let Some([first, offset, pending]) =
            (head != 0).then(|| memory::read_words(head).ok()).flatten()
        else {
            return;
        };
        for_guest(libc::SYS_set_robust_list, [0, ROBUST_HEAD_SIZE, 0, 0, 0, 0]);
        // The lowest bit of a link marks a priority-inheriting futex.
        let links = core::iter::successors(Some(first), |link| memory::read_u64(link & !1).ok());
        let held = links.take_while(|link| link & !1 != head).take(ROBUST_LIST_LIMIT);
        for link in held.chain([pending]).filter(|link| *link != 0) {
            let address = (link & !1).wrapping_add(offset);
            let Ok(word) = memory::read_u32(address) else { continue };
            self.disown(address);
            // A waiter that was woken for a lock that this thread then never took must pass it on.
            if word & OWNER == own_tid() || word & OWNER == 0 {
                sys::futex_wake(address, if link & 1 != 0 { i32::MAX } else { 1 });
            }
        }
    }

    /// The kernel hands a contended futex on when its owner exits, robust or not.
    pub fn abandon_priority_futexes(&mut self) {
        for address in self.space().awaited_futexes.clone() {
            self.disown(address);
            sys::futex_wake(address, i32::MAX);
        }
    }

    /// The kernel writes a node's number beside a futex that has `FUTEX2_NUMA`, also while its call
    /// waits. Linux before 6.16 rejects that flag.
    pub fn futex2(&mut self, invocation: &Invocation) {
        let [waiters, count, _, flags, ..] = invocation.arguments;
        let any_waiter = |count: u64| {
            let flags = |index: u64| memory::read_u32(waiters.wrapping_add(24 * index + 16));
            (0..count).map_while(|index| flags(index).ok()).fold(0, |all, flags| all | flags)
        };
        let flags = match invocation.row.name {
            "futex_waitv" => any_waiter(MAX_WAITERS.min(count as u32 as u64)),
            "futex_requeue" => any_waiter(2),
            _ => flags as u32,
        };
        if flags & FUTEX2_NUMA == 0 {
            self.forward(invocation);
            return;
        }
        let name = invocation.row.name;
        self.notice(
            "refused-syscall",
            format_args!("{name} failed with EINVAL because FUTEX2_NUMA cannot be recorded"),
        );
        self.complete(invocation, sys::error(libc::EINVAL));
    }

    /// Priority-inheriting futexes, as ordinary ones. No priority is inherited.
    pub fn priority_futex(&mut self, invocation: &Invocation) {
        let [address, operation, _, deadline, ..] = invocation.arguments;
        let command = operation as i32 & libc::FUTEX_CMD_MASK;
        if mirrors::overlap(Range::new(address, 4)) {
            // Other processes take part, and what the kernel writes there is logged when it is read.
            self.forward(invocation);
            return;
        }
        let tid = own_tid();
        let (errno, word) = loop {
            let word = match memory::read_u32(address) {
                _ if !address.is_multiple_of(4) => break (libc::EINVAL, None),
                Err(_) => break (libc::EFAULT, None),
                Ok(word) => word,
            };
            match (command, word & OWNER) {
                (libc::FUTEX_UNLOCK_PI, owner) if owner == tid => break (0, Some(0)),
                (libc::FUTEX_UNLOCK_PI, _) => break (libc::EPERM, None),
                (_, 0) => break (0, Some(tid | word & !OWNER)),
                (_, owner) if owner == tid => break (libc::EDEADLK, None),
                (libc::FUTEX_TRYLOCK_PI, _) => break (libc::EAGAIN, None),
                (_, owner)
                    if for_guest(libc::SYS_sched_getscheduler, [owner.into(), 0, 0, 0, 0, 0])
                        < 0 =>
                {
                    break (libc::ESRCH, None);
                }
                _ => {}
            }
            self.space().awaited_futexes.push(address);
            self.enter(invocation);
            self.store_word(address, word | WAITERS);
            self.release();
            let clock = if command == FUTEX_LOCK_PI2 {
                operation as i32 & libc::FUTEX_CLOCK_REALTIME
            } else {
                libc::FUTEX_CLOCK_REALTIME
            };
            let wait = [
                address,
                (libc::FUTEX_WAIT_BITSET | clock) as u64,
                (word | WAITERS).into(),
                deadline,
                0,
                u32::MAX.into(),
            ];
            // SAFETY: the kernel only reads.
            let result = unsafe { self.mailbox.call(libc::SYS_futex, &wait) };
            self.acquire(true);
            let awaited = &mut self.space().awaited_futexes;
            if let Some(index) = awaited.iter().position(|other| *other == address) {
                awaited.swap_remove(index);
            }
            match result.map(|result| -result as i32) {
                _ if self.mailbox.has_signal() => return,
                None | Some(0 | libc::EAGAIN | libc::EINTR) => {}
                Some(errno) => break (errno, None),
            }
        };
        self.complete(invocation, sys::error(errno));
        if let Some(word) = word {
            self.store_word(address, word);
        }
        if word == Some(0) {
            sys::futex_wake(address, i32::MAX);
        }
    }
}
