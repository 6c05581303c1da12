//! What a translation produces.

use crate::Flavour;
use crate::probes::Borrowed;
use alloc::vec::Vec;
use retake_trace_format::Gpr;
use retake_trace_format::cpu::Feature;

/// Room for host code that will run at `address`.
#[derive(Debug)]
pub struct Buffer<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) address: u64,
    pub(crate) used: usize,
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a mut [u8], address: u64) -> Self {
        Self { bytes, address, used: 0 }
    }

    /// The address of the next byte.
    pub fn here(&self) -> u64 {
        self.address + self.used as u64
    }
}

/// Where a translation goes. Both buffers lie within 2 GiB above `base`.
#[derive(Debug)]
pub struct Output<'a> {
    /// The code cache's first address, from which 32-bit offsets count.
    pub base: u64,
    /// The first table for indirect branches. The others follow, each aligned to its size.
    pub table: u64,
    pub hot: Buffer<'a>,
    /// The stubs that leave for the runtime, kept apart so that they take no instruction cache.
    pub cold: Buffer<'a>,
    /// An exit's number is its index here.
    pub exits: &'a mut Vec<Exit>,
    /// In rising order of host address.
    pub spans: &'a mut Vec<Span>,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The entry that was asked for.
    pub entry: u64,
    /// The entry that does not tick, which every block has.
    pub body: u64,
    pub guest_length: u32,
}

/// A way out of generated code. The guest's registers are whole, and `pc` is its next instruction.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub pc: u64,
    /// For a branch, the offset of the 32-bit displacement that can be pointed at its target.
    /// For a poll or a probe, that of the code that goes on from `pc`, or 0.
    pub site: u32,
    pub kind: ExitKind,
    /// For a direct branch, the flavour of its target.
    pub flavour: Flavour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    Branch,
    /// A direct branch whose tick is still to be counted.
    TickingBranch,
    /// The same for an indirect one. Its target is in the context's `pc`.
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

/// Maps a fault in host code, from `host` up to the next span, back to the guest.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub pc: u64,
    pub host: u32,
    pub repair: Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// A copy of the guest's bytes: `pc` advances as the host address does.
    Copied,
    /// One instruction, for which these registers are in the two spill slots.
    Spilled(Option<Gpr>, Option<Gpr>),
    /// A `rep` instruction. Its counter was charged for the iterations that are still in rcx,
    /// and more may have been held back.
    Rep,
    /// The filter of a probe. The guest did nothing wrong.
    Filter(Borrowed),
    /// A detour, which has not run its instruction yet or has finished it.
    Detour(Borrowed),
}
