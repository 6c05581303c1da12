//! What a translation produces.

use crate::Exit;
use crate::bundle::Note;
use crate::probes::Borrowed;
use alloc::vec::Vec;
use retake_trace_format::Gpr;

/// Room for host code that will run at `address`.
#[derive(Debug)]
pub struct Buffer<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) address: u64,
    pub(crate) used: usize,
    /// For a bundle: the places that depend on where it, or its guest code, will be.
    pub(crate) notes: Option<&'a mut Vec<Note>>,
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a mut [u8], address: u64) -> Self {
        Self { bytes, address, used: 0, notes: None }
    }

    /// The address of the next byte.
    pub fn here(&self) -> u64 {
        self.address + self.used as u64
    }
}

/// What generated code is made for, apart from the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// The tables for indirect branches, by [`crate::Flavour::table`]. Each is aligned to its size.
    pub tables: [u64; crate::TABLES],
    /// `loop` costs no more than another branch, as on AMD's processors.
    pub has_quick_loop: bool,
}

/// Code that all blocks of a cache, or of a bundle, share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routines {
    pub(crate) leave: u64,
    /// Where every chain of indirect entries ends.
    pub miss: u64,
}

/// Where a translation goes. Both buffers lie within 2 GiB above `base`.
#[derive(Debug)]
pub struct Output<'a> {
    /// The code cache's first address, from which 32-bit offsets count.
    pub base: u64,
    pub host: Host,
    pub routines: Routines,
    pub hot: Buffer<'a>,
    /// The stubs that leave for the runtime, kept apart so that they take no instruction cache.
    pub cold: Buffer<'a>,
    /// Gets the direct branches that lead to stubs.
    pub branches: &'a mut Vec<Exit>,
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

/// Maps a fault in host code, from `host` up to the next span, back to the guest.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub pc: u64,
    pub host: u32,
    pub repair: Repair,
    /// How many ticks have been counted here that have not happened.
    pub prepaid: u8,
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
