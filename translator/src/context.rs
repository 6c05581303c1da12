//! The per-task state that generated code reaches through gs.

use core::mem::offset_of;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use retake_trace_format::{Gpr, Registers};

/// One counter would serialise every branch on its own store, so the target picks among these.
pub const BRANCH_COUNTERS: usize = 16;
/// The counter for iterations of `rep` instructions follows them.
pub const REP_COUNTER: usize = BRANCH_COUNTERS;
pub const COUNTERS: usize = BRANCH_COUNTERS + 1;

/// Memory is owned in units of 4 KiB. Addresses that agree in their low 32 bits share a unit.
pub const UNIT_BITS: u32 = 12;
pub const UNITS: u32 = 1 << (32 - UNIT_BITS);
/// Checked code finds a byte of these bits for each unit, this far from the context. That is where
/// gs points, so that a test needs no displacement, and fuses with its branch.
pub const PERMISSIONS: u32 = 4096;
pub const MAY_READ: u8 = 1;
pub const MAY_WRITE: u8 = 2;
/// A unit that has shared memory is never given with those two. These say how it is held.
pub const HOLDS_TO_READ: u8 = 4;
pub const HOLDS_TO_WRITE: u8 = 8;
/// The first two, moved up this far, say that the next unit allows the same. Then one test does for
/// an access that may reach into it.
pub(crate) const AND_NEXT: u32 = 4;
/// Code that probes memory finds its [`crate::probes::Sieves`] there instead.
pub const SIEVES: u32 = PERMISSIONS;

pub const fn unit_of(address: u64) -> u32 {
    address as u32 >> UNIT_BITS
}

/// Sets a unit's permission in a task's table, and returns what it was. The task must not be running.
pub fn permit(table: &[AtomicU8; UNITS as usize], unit: u32, permission: u8) -> u8 {
    const OWN: u8 = (1 << AND_NEXT) - 1;
    let [before, this, next] =
        [UNITS - 1, 0, 1].map(|step| &table[((unit + step) % UNITS) as usize]);
    let with = |own: u8, next: u8| own & OWN | (own & next & (MAY_READ | MAY_WRITE)) << AND_NEXT;
    let old = this.load(Relaxed) & OWN;
    this.store(with(permission, next.load(Relaxed)), Relaxed);
    if let neighbour @ 1.. = before.load(Relaxed) {
        before.store(with(neighbour, permission), Relaxed);
    }
    old
}

#[derive(Clone, Debug, Default)]
#[repr(C, align(64))]
pub struct Context {
    /// A processor tells a load from earlier stores by the low 12 bits of their addresses, and
    /// programs keep their busiest words at the starts of pages.
    padding: [[u64; 20]; 17],
    /// Each tick takes one from a counter, and the task polls when one reaches zero. All are
    /// at least 1 while generated code runs.
    pub counters: [u64; COUNTERS],
    pub spill: [u64; 2],
    /// The iterations of the running `rep` instruction that were held back from rcx.
    pub rep_excess: u64,
    pub stop_pc: u64,
    /// Holds the flags during a check that needs rax.
    pub flags: u64,
    /// Finely checked code counts this down, and misses when it reaches zero.
    pub accesses_left: u64,
    /// How many more wrong entries indirect branches may meet before one of them leaves.
    pub chain_steps_left: u64,
    pub redirection: u64,
    /// Generated code leaves by jumping here, with the address of an exit's record in r11.
    pub leave: u64,
    /// Where the runtime enters generated code.
    pub resume: u64,
    /// The runtime's stack pointer while generated code runs.
    pub host_stack: u64,
    /// The guest's registers while the runtime runs. The segment bases are always current, and so
    /// are r10 and r11.
    pub registers: Registers,
    /// Likewise. The runtime uses no other vector state, so the rest stays in the processor.
    pub xmm: [u128; 16],
    /// The guest's values of the registers that a probe's filter works in.
    pub borrowed: [u64; 16],
    /// The address of the update that a detour is making.
    pub updated: u64,
    /// Where a detour takes 16 bytes apart.
    pub pair: u128,
    /// Where observed code writes its next run.
    pub cursor: u64,
}

/// The counter that branches to `pc` draw on.
pub const fn counter_for(pc: u64) -> usize {
    (pc ^ pc >> 4 ^ pc >> 8) as usize % BRANCH_COUNTERS
}

/// A word of the context, by its offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(pub u32);

impl Slot {
    pub const REP_EXCESS: Self = Self(offset_of!(Context, rep_excess) as u32);
    pub const STOP_PC: Self = Self(offset_of!(Context, stop_pc) as u32);
    pub const FLAGS: Self = Self(offset_of!(Context, flags) as u32);
    pub const ACCESSES_LEFT: Self = Self(offset_of!(Context, accesses_left) as u32);
    pub const CHAIN_STEPS_LEFT: Self = Self(offset_of!(Context, chain_steps_left) as u32);
    pub const REDIRECTION: Self = Self(offset_of!(Context, redirection) as u32);
    pub const UPDATED: Self = Self(offset_of!(Context, updated) as u32);
    pub const PAIR: Self = Self(offset_of!(Context, pair) as u32);
    pub const CURSOR: Self = Self(offset_of!(Context, cursor) as u32);
    pub const XMM0: Self = Self(offset_of!(Context, xmm) as u32);
    pub const FS_BASE: Self = Self(offset_of!(Context, registers.fs_base) as u32);
    pub const LEAVE: Self = Self(offset_of!(Context, leave) as u32);
    pub const PC: Self = Self(offset_of!(Context, registers.pc) as u32);
    pub const GS_BASE: Self = Self(offset_of!(Context, registers.gs_base) as u32);
    pub const FIRST_SPILL: Self = Self(offset_of!(Context, spill) as u32);
    pub const SECOND_SPILL: Self = Self(Self::FIRST_SPILL.0 + 8);

    pub const fn displacement(self) -> [u8; 4] {
        self.0.wrapping_sub(PERMISSIONS).to_le_bytes()
    }

    /// Where a scratch register's value is kept.
    pub const fn home(register: Gpr) -> Self {
        Self((offset_of!(Context, registers.gpr) + 8 * register as usize) as u32)
    }

    pub const fn borrowed(register: Gpr) -> Self {
        Self((offset_of!(Context, borrowed) + 8 * register as usize) as u32)
    }

    pub const fn counter(index: usize) -> Self {
        Self((offset_of!(Context, counters) + 8 * index) as u32)
    }
}
