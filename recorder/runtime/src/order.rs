//! This address space's ledger of who holds which memory, and the edges that it puts in the logs.
//!
//! The runtime's own accesses to guest memory are ordered from deep inside other work, so this
//! state stands apart from the task's and the space's, which are borrowed then.

use crate::log::Log;
use crate::mailbox::Mailbox;
use crate::mirrors;
use crate::supervisor::shared;
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicPtr, Ordering};
use retake_ordering::{Edge, Holder, Ledger, Member, Permission};
use retake_runtime::context::{
    HOLDS_TO_READ, HOLDS_TO_WRITE, MAY_READ, MAY_WRITE, UNIT_BITS, UNITS, permit, unit_of,
};
use retake_runtime::{Machine, memory};
use retake_trace_format::record::Record;
use retake_trace_format::{Position, Range};

/// A range of more units than this is cheaper to take by taking everything.
const MOST_UNITS: u64 = 4096;
const LINES_PER_UNIT: u64 = (1 << UNIT_BITS) / 64;

pub type Handle = Member<&'static Mailbox>;

impl Holder for &'static Mailbox {
    fn want(&self) {
        self.seat.want();
    }

    fn await_rest(&self) -> u64 {
        if self.seat.await_rest() {
            crate::turns::note_slow_rest();
        }
        self.releases.load(Ordering::Acquire)
    }

    fn permit(&self, unit: u32, permission: Permission) {
        let (held, allowed) = match permission {
            Permission::Write => (HOLDS_TO_READ | HOLDS_TO_WRITE, MAY_READ | MAY_WRITE),
            Permission::Read => (HOLDS_TO_READ, MAY_READ),
            Permission::None => (0, 0),
        };
        let bits = if mirrors::cover_unit(unit) { held } else { held | allowed };
        if permit(self.permissions(), unit, bits) & !bits != 0 {
            self.signposts().take_down(unit);
        }
    }
}

/// The task that has the turn.
pub struct Current {
    pub handle: Handle,
    pub mailbox: &'static Mailbox,
    pub log: Log,
    pub at: Position,
}

impl Current {
    fn logger(&self) -> impl FnMut(Edge) {
        |Edge { source, release }| {
            self.log.push(&Record::Acquire { source, release, at: self.at }, 0)
        }
    }
}

#[derive(Default)]
pub struct Order {
    pub ledger: Ledger<&'static Mailbox>,
    current: Option<Current>,
    is_parallel: bool,
    /// No other task runs, and whichever runs next comes after this one's next release.
    holds_everything: bool,
}

struct Global(UnsafeCell<Option<Order>>);

// SAFETY: only the task that has the turn uses it.
unsafe impl Sync for Global {}

static ORDER: Global = Global(UnsafeCell::new(None));
/// The machine of the task that has the turn.
static CURRENT_MACHINE: AtomicPtr<Machine> = AtomicPtr::new(core::ptr::null_mut());

/// For the task that has the turn. `action` must not touch guest memory.
#[inline]
pub fn with<T>(action: impl FnOnce(&mut Order) -> T) -> T {
    // SAFETY: one task has the turn, and nothing that `action` does comes back here.
    action(unsafe { &mut *ORDER.0.get() }.get_or_insert_with(Order::default))
}

/// For the only task of a new address space. After a fork, the old state names threads that are gone.
pub fn start_afresh() {
    with(|order| core::mem::forget(core::mem::take(order)));
    memory::set_observer(None);
}

fn observe(range: Range, writes: bool) {
    // SAFETY: a thread installs its machine before it touches guest memory. One without the turn
    // reads only what no replay depends on, or writes only what it holds.
    if CURRENT_MACHINE.load(Ordering::Relaxed) == unsafe { Machine::current() } {
        with(|order| order.claim_for_runtime(range, writes));
    }
}

fn units(range: Range) -> impl Iterator<Item = u32> + Clone {
    let count = if range.is_empty() {
        0
    } else {
        (((range.end() - 1) >> UNIT_BITS) - (range.start >> UNIT_BITS)) + 1
    };
    (0..count.min(UNITS.into()) as u32).map(move |step| (unit_of(range.start) + step) % UNITS)
}

/// Whether checked code can never be given all of `range`.
pub fn is_withheld(range: Range) -> bool {
    units(range).any(mirrors::cover_unit)
}

impl Order {
    #[inline]
    pub fn is_parallel(&self) -> bool {
        self.is_parallel
    }

    pub fn set_parallel(&mut self, is_parallel: bool) {
        self.claim_everything();
        self.is_parallel = is_parallel;
        memory::set_observer(is_parallel.then_some(observe));
    }

    pub fn holds_everything(&self) -> bool {
        self.holds_everything
    }

    pub fn begin_turn(&mut self, current: Current) {
        CURRENT_MACHINE.store(current.mailbox.machine_address(), Ordering::Relaxed);
        self.ledger.resume(&current.handle, current.logger());
        (self.current, self.holds_everything) = (Some(current), !self.is_parallel);
    }

    /// If the task holds everything, it must just have logged a release.
    pub fn end_turn(&mut self) {
        CURRENT_MACHINE.store(core::ptr::null_mut(), Ordering::Relaxed);
        if let Some(current) = self.current.take().filter(|_| self.holds_everything) {
            self.ledger.release_everything(
                &current.handle,
                current.mailbox.releases.load(Ordering::Relaxed),
            );
        }
    }

    pub fn claim_everything(&mut self) {
        if let (Some(current), false) = (&self.current, self.holds_everything) {
            self.ledger.acquire_everything(&current.handle, current.logger());
            self.holds_everything = true;
        }
    }

    /// Makes every task miss again for what it holds, because what is shared is about to change.
    pub fn forget_permissions(&mut self) {
        self.claim_everything();
        self.ledger.for_each_holder(|mailbox| mailbox.clear_permissions());
    }

    /// Takes ranges, each for writing or for reading, all at once. Returns whether any came from
    /// another task.
    pub fn claim(
        &mut self,
        at: Option<Position>,
        ranges: impl Iterator<Item = (Range, bool)>,
    ) -> bool {
        let Some(current) = &mut self.current else { return false };
        current.at = at.unwrap_or(current.at);
        let wants = ranges.flat_map(|(range, writes)| {
            let permission = if writes { Permission::Write } else { Permission::Read };
            units(range).map(move |unit| (unit, permission))
        });
        let needed = |permission| {
            if permission == Permission::Write { HOLDS_TO_WRITE } else { HOLDS_TO_READ }
        };
        let permissions = current.mailbox.permissions();
        let lacking = wants.filter(|(unit, permission)| {
            permissions[*unit as usize].load(Ordering::Relaxed) & needed(*permission) == 0
        });
        let taken = self.ledger.acquire(&current.handle, lacking, current.logger());
        if taken != 0 && self.is_parallel {
            shared().conflicts.0.fetch_add(taken * LINES_PER_UNIT, Ordering::Relaxed);
        }
        taken != 0
    }

    /// Before the runtime, or the kernel, touches guest memory for the task.
    pub fn claim_for_runtime(&mut self, range: Range, writes: bool) {
        if range.length >> UNIT_BITS > MOST_UNITS {
            self.claim_everything();
        } else if !self.holds_everything {
            self.claim(None, [(range, writes)].into_iter());
        }
    }
}
