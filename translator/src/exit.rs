//! The ways out of generated code.
//!
//! Each is a stub in the cold buffer, followed by a record that describes it. The stub leaves with
//! the record's address in r11, so there is no list of exits to keep, or to load with a bundle.

use crate::context::Slot;
use crate::{Entry, Flavour, Output};
use retake_trace_format::Gpr::R10;
use retake_trace_format::cpu::Feature;

/// The guest's registers are whole, and `pc` is its next instruction.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub pc: u64,
    /// For a branch, the address of the 32-bit displacement that can be pointed at its target.
    /// For a poll or a probe, that of the code that goes on from `pc`. Either may be 0.
    pub site: u64,
    pub kind: ExitKind,
    /// For a direct branch, the flavour of its target, and the entry that it needs.
    pub flavour: Flavour,
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// A direct branch. If its entry ticks, that is still to be counted.
    Branch,
    /// Its tick is still to be counted too. Its target is in the context's `pc`.
    IndirectBranch,
    /// A counter ran out.
    Poll,
    /// The same, between two iterations of the `rep` instruction at `pc`.
    Repeating,
    Syscall,
    /// The instruction at `pc` is [`crate::special::Special`], and has not run.
    Special,
    /// The instruction at `pc` has run, and its result needs correcting.
    After,
    Needs(Feature),
    NeedsThisProcessor,
    /// A `pause` has run.
    Paused,
    /// A guarded block's bytes have changed.
    Stale,
    /// The stepping flavour reached its stop.
    Arrived,
    /// The task may lack a permission that the instruction at `pc` needs.
    Miss,
    /// The instruction at `pc` may be of interest to a debugger.
    Probe,
}

/// A record numbers these first, and then the features that may be needed.
const SIMPLE_KINDS: [ExitKind; 13] = {
    use ExitKind::*;
    #[rustfmt::skip]
    let kinds = [
        Branch, Poll, IndirectBranch, Repeating, Syscall, Special, After, NeedsThisProcessor,
        Paused, Stale, Arrived, Miss, Probe,
    ];
    kinds
};

impl ExitKind {
    #[inline]
    fn number(self) -> u8 {
        match self {
            Self::Needs(feature) => SIMPLE_KINDS.len() as u8 + feature as u8,
            _ => SIMPLE_KINDS.iter().position(|kind| *kind == self).expect("it is listed") as u8,
        }
    }

    #[inline]
    fn from_number(number: usize) -> Self {
        let needs = || Self::Needs(Feature::ALL[number - SIMPLE_KINDS.len()]);
        SIMPLE_KINDS.get(number).copied().unwrap_or_else(needs)
    }
}

/// A record holds `pc`, a displacement to the site, and a byte for each of the other fields.
const SITE: usize = 8;
const SITE_END: u64 = 12;

impl Exit {
    pub const SIZE: usize = 16;

    /// [`Exit::decode`] for a system call alone, which needs few of the fields.
    #[inline(always)]
    pub fn decode_syscall(record: &[u8; Self::SIZE], moved: u64) -> Option<Self> {
        let [pc @ .., _, _, _, _, kind, _, _, _] = record;
        (*kind == ExitKind::Syscall.number()).then(|| Self {
            pc: u64::from_le_bytes(*pc).wrapping_add(moved),
            site: 0,
            kind: ExitKind::Syscall,
            flavour: Flavour::Plain,
            entry: Entry::Plain,
        })
    }

    /// Reads the record at `address`. `moved` is what r10 held when the code left.
    #[inline]
    pub fn decode(record: [u8; Self::SIZE], address: u64, moved: u64) -> Self {
        let [pc @ .., a, b, c, d, kind, flavour, entry, _] = record;
        Self {
            pc: u64::from_le_bytes(pc).wrapping_add(moved),
            site: match i32::from_le_bytes([a, b, c, d]) {
                0 => 0,
                distance => (address + SITE_END).wrapping_add_signed(distance.into()),
            },
            kind: ExitKind::from_number(kind.into()),
            flavour: Flavour::ALL[usize::from(flavour)],
            entry: Entry::ALL[usize::from(entry)],
        }
    }
}

impl Output<'_> {
    /// The routine through which all stubs leave. It tells how far a bundle has been moved.
    pub(crate) fn emit_leave(&mut self) -> u64 {
        let start = self.cold.here();
        self.cold.load_address(R10, 0);
        self.cold.jump_through(Slot::LEAVE);
        start
    }

    /// Ends a stub in the cold buffer.
    #[inline]
    pub(crate) fn cold_exit(&mut self, kind: ExitKind, pc: u64) {
        self.exit_to(kind, pc, Flavour::Plain, Entry::Plain);
    }

    /// An exit that is taken so often that its code stands in the hot buffer, and jumps only once.
    pub(crate) fn hot_exit(&mut self, kind: ExitKind, pc: u64) {
        self.hot.put(&[0x4c, 0x8d, 0x1d]); // lea r11, [the record]
        self.hot.displacement_to(self.cold.here());
        self.hot.load_address(R10, 0);
        self.hot.jump_through(Slot::LEAVE);
        self.record(kind, pc, Flavour::Plain, Entry::Plain);
    }

    /// The same as the first for a direct branch. It can be linked if its displacement's address is given.
    #[inline]
    pub(crate) fn branch_exit(
        &mut self,
        pc: u64,
        flavour: Flavour,
        entry: Entry,
        site: Option<u64>,
    ) {
        self.exit_to(ExitKind::Branch, pc, flavour, entry);
        if let Some(site) = site {
            self.set_site(site);
            self.branches.push(Exit { pc, site, kind: ExitKind::Branch, flavour, entry });
        }
    }

    #[inline]
    fn exit_to(&mut self, kind: ExitKind, pc: u64, flavour: Flavour, entry: Entry) {
        let cold = &mut self.cold;
        cold.put(&[0x4c, 0x8d, 0x1d, 5, 0, 0, 0]); // lea r11, [past the jump]
        cold.jump(self.routines.leave);
        self.record(kind, pc, flavour, entry);
    }

    #[inline]
    fn record(&mut self, kind: ExitKind, pc: u64, flavour: Flavour, entry: Entry) {
        let cold = &mut self.cold;
        cold.put(&pc.to_le_bytes());
        cold.put(&[0, 0, 0, 0, kind.number(), flavour as u8, entry as u8, 0]);
    }

    /// For the exit with which the cold buffer ends.
    #[inline]
    pub(crate) fn set_site(&mut self, address: u64) {
        self.cold.aim(self.cold.used - Exit::SIZE + SITE, address);
    }
}
