//! Turns guest machine code into host code that does the same and keeps a clock.
//!
//! Bytes go in and bytes come out: this crate runs nothing and does no I/O.
//!
//! A task's clock ticks at every taken direct jump or call whose target is not above the
//! instruction itself, at every indirect jump, indirect call and return, and after every
//! iteration of a `rep` instruction. The runtimes add system calls and signals. That rule is
//! part of the trace format; nothing else here is, and no choice here may change a position.
//!
//! The tick of a branch is counted where it lands, by the target block's [`Entry`]. That block
//! knows from its own bytes whether the flags are live, so no translation depends on another's
//! code, unless both are in one [`bundle`]. Generated code works in registers whose values the
//! context has, so a fault has exact state.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod access;
mod analysis;
mod assembler;
mod block;
pub mod bundle;
mod checks;
pub mod context;
pub mod detours;
mod emitter;
mod exit;
mod features;
mod interrupt_return;
pub mod observing;
mod operand;
mod output;
pub mod probes;
mod scratch;
pub mod special;

pub use block::Translator;
pub use exit::{Exit, ExitKind};
pub use output::{Block, Buffer, Host, Output, Repair, Routines, Span};

use iced_x86::Instruction;
use retake_trace_format::cpu::Features;
use scratch::Scratch;

/// A block covers at most this many guest bytes.
pub const MAX_GUEST_BYTES: usize = 384;
/// A block needs at most this much room in each of the two buffers.
pub const MAX_HOST_BYTES: usize = 32 << 10;
/// And it adds fewer spans than this.
pub const MAX_SPANS: usize = 512;
pub const TABLES: usize = 2;
/// Each table for indirect branches has a slot for each value of a target's low 16 bits.
pub const TABLE_SLOTS: usize = 1 << 16;
/// An indirect entry that is not the wanted one jumps on, through a 32-bit displacement this
/// far before it, to a stub.
pub const CHAIN_DISTANCE: u64 = 4;
/// That jumps on, through a displacement this far into it, to the next entry of the same slot.
pub const CHAIN_OFFSET: u64 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Plain,
    /// Leaves before the instruction at [`context::Context::stop_pc`], and clobbers no flags.
    Stepping,
    /// Tests the task's permission before memory is touched, for several accesses at a time. If
    /// that fails, it goes on in the next flavour.
    Checked,
    /// Tests before each access, and leaves with [`ExitKind::Miss`]. It lasts until the next tick.
    FinelyChecked,
    /// One instruction, with no check, and then back to the runtime.
    Single,
    /// The same, with the context's `redirection` added to the address of the memory operand.
    Redirected,
    /// Like the first and the third, but they leave at every branch.
    Sampled,
    SampledChecked,
}

impl Flavour {
    pub const ALL: [Self; 8] = {
        use Flavour::*;
        [Plain, Stepping, Checked, FinelyChecked, Single, Redirected, Sampled, SampledChecked]
    };

    /// What stands in for it while samples are taken. Only those that have one are bundled.
    pub const fn sampled(self) -> Option<Self> {
        match self {
            Self::Plain => Some(Self::Sampled),
            Self::Checked => Some(Self::SampledChecked),
            _ => None,
        }
    }

    const fn unsampled(self) -> Self {
        match self {
            Self::Sampled => Self::Plain,
            Self::SampledChecked => Self::Checked,
            other => other,
        }
    }

    /// The scratch registers that are whole between blocks. Checks would only overwrite r11.
    const fn scratch(self) -> Scratch {
        if self.is_checked() { Scratch::R10 } else { Scratch::BOTH }
    }

    /// Which of the tables its indirect branches go through. Without one, they leave.
    pub const fn table(self) -> Option<usize> {
        match self {
            Self::Plain => Some(0),
            Self::Checked | Self::FinelyChecked => Some(1),
            _ => None,
        }
    }

    /// The flavour in which a branch that ticks goes on.
    pub const fn after_tick(self) -> Self {
        if matches!(self, Self::FinelyChecked) { Self::Checked } else { self }
    }

    pub const fn is_checked(self) -> bool {
        matches!(self, Self::Checked | Self::FinelyChecked | Self::SampledChecked)
    }

    pub const fn is_single(self) -> bool {
        matches!(self, Self::Single | Self::Redirected)
    }
}

/// How control arrives at a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// By falling through or branching forwards.
    Plain,
    /// By a direct branch that ticks.
    Ticking,
    /// Through the table, with the target in r11, and the guest's rcx in r10.
    Indirect,
    /// Like the first two, but with neither scratch register whole.
    Bare,
    TickingBare,
}

impl Entry {
    const ALL: [Self; 5] =
        [Self::Plain, Self::Ticking, Self::Indirect, Self::Bare, Self::TickingBare];

    /// For a direct jump or call.
    fn of(branch: &Instruction) -> Self {
        if branch.near_branch_target() <= branch.ip() { Self::Ticking } else { Self::Plain }
    }

    pub const fn ticks(self) -> bool {
        !matches!(self, Self::Plain | Self::Bare)
    }

    const fn bare(self) -> Self {
        if self.ticks() { Self::TickingBare } else { Self::Bare }
    }
}

/// What may run without a word to the runtime. The cache must be emptied when this changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Instructions of other features leave with [`ExitKind::Needs`].
    pub features: Features,
    /// Otherwise, instructions that differ between processors leave with
    /// [`ExitKind::NeedsThisProcessor`].
    pub this_processor: bool,
    /// Otherwise, `rcpps` and its kin leave with [`ExitKind::After`].
    pub estimates: bool,
    /// Otherwise, `pause` leaves with [`ExitKind::Paused`].
    pub spinning: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub pc: u64,
    /// The executable bytes from `pc` on.
    pub code: &'a [u8],
    pub entry: Entry,
    pub flavour: Flavour,
    /// The bytes can change without a system call. The block then compares them on each entry,
    /// and ends after its first store, which makes self-modifying code exact without a log.
    pub guarded: bool,
    pub policy: Policy,
    /// They apply to every flavour that is not [single](Flavour::is_single).
    pub probes: &'a probes::Probes,
    pub detours: &'a detours::Detours,
}

impl<'a> Request<'a> {
    fn observation(&self) -> Option<&'a observing::Observation> {
        self.probes.observation.as_ref().filter(|_| !self.flavour.is_single())
    }
}

/// The first instruction runs past the end of the executable bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truncated;
