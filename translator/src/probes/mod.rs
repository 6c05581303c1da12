//! What a debugger or a hunt asks of generated code: to leave before chosen instructions, and before those
//! that may touch watched memory.
//!
//! A probe may fire for nothing, and the runtime then resumes after it. It never fails to fire,
//! and it changes no register, flag or guest byte.

mod compiler;
mod filter;
mod ops;
mod sieves;

pub use filter::{Borrowed, Filter};
pub use ops::{Binary, Op, extend};
pub use sieves::{MemoryProbe, Sieves};

use crate::observing::Observation;
use crate::{Buffer, access};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use iced_x86::{Instruction, InstructionInfoFactory, UsedMemory};
use retake_trace_format::Range;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    /// Even flags that are about to be overwritten are kept, since someone may look.
    pub exact_flags: bool,
    pub code: Vec<CodeProbe>,
    pub memory: Option<MemoryProbe>,
    /// There is one before every [site](access::Site) too, but for those at these addresses.
    pub sites_except: Option<BTreeSet<u64>>,
    /// It goes with none of the above, and with no checks.
    pub observation: Option<Observation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeProbe {
    pub range: Range,
    pub filter: Option<Filter>,
}

/// When a probe before an instruction fires.
pub(crate) enum Trigger<'a> {
    Always,
    If(&'a Filter),
    Touching(MemoryProbe, [Option<UsedMemory>; 2]),
}

/// An instruction has room for two filters and a test of its accesses.
pub(crate) type Triggers<'a> = [Option<Trigger<'a>>; 3];

impl Probes {
    pub(crate) fn is_empty(&self) -> bool {
        self.code.is_empty() && self.memory.is_none() && self.sites_except.is_none()
    }

    /// Whether any code may get a probe, and not only that of the code probes.
    pub fn are_everywhere(&self) -> bool {
        self.memory.is_some() || self.sites_except.is_some() || self.observation.is_some()
    }

    /// The part of `range` that comes before any code probe.
    pub fn before_first(&self, range: Range) -> Range {
        let within = self.code.iter().filter(|probe| probe.range.overlaps(range));
        let end = within.map(|probe| probe.range.start).min().unwrap_or(range.end());
        Range::between(range.start, end)
    }

    pub(crate) fn triggers(
        &self,
        factory: &mut InstructionInfoFactory,
        instruction: &Instruction,
    ) -> Triggers<'_> {
        let here = self.code.iter().filter(|probe| probe.range.contains(instruction.ip()));
        let mut on_code = here.map(|it| it.filter.as_ref().map_or(Trigger::Always, Trigger::If));
        let on_memory = self.memory.and_then(|probe| probe.trigger(factory, instruction));
        let triggers = [on_code.next(), on_code.next(), on_memory];
        let is_certain = triggers.iter().any(|it| matches!(it, Some(Trigger::Always)));
        let is_surveyed = self.sites_except.as_ref().is_some_and(|spared| {
            access::site_kind(instruction).is_some() && !spared.contains(&instruction.ip())
        });
        if is_certain || is_surveyed || on_code.next().is_some() {
            return [Some(Trigger::Always), None, None];
        }
        triggers
    }
}

impl Trigger<'_> {
    /// Emits the test, which leaves through the cold buffer. The caller ends that stub.
    pub(crate) fn emit<'a>(&self, hot: &mut Buffer<'a>, cold: &mut Buffer<'a>, pc: u64) {
        match self {
            Self::Always => _ = hot.jump(cold.here()),
            Self::If(filter) => filter.emit(hot, cold, pc),
            Self::Touching(probe, accesses) => probe.emit(hot, cold, accesses),
        }
    }
}
