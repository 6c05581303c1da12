//! What a debugger asks of generated code: to leave before chosen instructions, and before those
//! that may touch watched memory.
//!
//! A probe may fire for nothing, and the runtime then resumes after it. It never fails to fire,
//! and it changes no register, flag or guest byte.

use crate::assembler::{Condition, Short};
use crate::context::{SIEVES, Slot};
use crate::operand::gpr;
use crate::{Buffer, access};
use alloc::vec::Vec;
use iced_x86::{Instruction, InstructionInfoFactory, Register, UsedMemory};
use retake_trace_format::Gpr::{self, R11, Rcx};
use retake_trace_format::Range;

/// The widest access that a sieve can judge.
const WIDEST: u64 = 64;
/// A sieve has an entry for each value of 16 bits of the address. A load may run over the end.
const SIEVE_SIZE: usize = (1 << 16) + 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    /// Even flags that are about to be overwritten are kept, since someone may look.
    pub exact_flags: bool,
    pub code: Vec<CodeProbe>,
    pub memory: Option<MemoryProbe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeProbe {
    pub range: Range,
    pub filter: Option<Filter>,
}

/// One comparison, which generated code makes itself. The probe fires only if it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub source: Source,
    /// The low 1, 2, 4 or 8 bytes of the source are extended to 64 bits.
    pub size: u8,
    pub is_signed: bool,
    pub relation: Relation,
    pub constant: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(Gpr),
    Relative(Gpr, i32),
    Absolute(u64),
}

/// Numbered as `jcc` encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Below = 2,
    NotBelow = 3,
    Equal = 4,
    NotEqual = 5,
    NotAbove = 6,
    Above = 7,
    Less = 12,
    NotLess = 13,
    NotGreater = 14,
    Greater = 15,
}

impl Relation {
    pub fn negated(self) -> Self {
        use Relation::*;
        let pairs = [
            (Below, NotBelow),
            (Equal, NotEqual),
            (Above, NotAbove),
            (Less, NotLess),
            (Greater, NotGreater),
        ];
        let opposite = |(a, b)| [(a, b), (b, a)].into_iter().find(|(it, _)| *it == self);
        pairs.into_iter().find_map(opposite).expect("every relation is in a pair").1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryProbe {
    pub reads: bool,
    /// How many low bytes of an address the sieves ignore, so that large ranges do not fill them.
    coarseness: u8,
}

/// Tables that are zero wherever no watched byte lies. They stand [`SIEVES`] bytes from gs.
///
/// For each of reading and writing, one marks the watched bytes, and is loaded as widely as the
/// access. Another marks every address from which a wider access could reach them.
#[repr(C)]
pub struct Sieves([[u8; SIEVE_SIZE]; 4]);

fn sieve(writes: bool, is_blurred: bool) -> usize {
    2 * usize::from(writes) + usize::from(is_blurred)
}

impl Sieves {
    /// Each range comes with whether reading it, and writing it, is of interest. Returns what
    /// generated code must be made with.
    pub fn fill(&mut self, watched: &[(Range, bool, bool)]) -> Option<MemoryProbe> {
        let total = watched.iter().map(|(range, ..)| range.length).reduce(u64::saturating_add)?;
        let coarseness = u8::from(total > 1 << 10) + u8::from(total > 1 << 21);
        self.0.iter_mut().for_each(|table| table.fill(0));
        for (range, reads, writes) in watched.iter().filter(|(range, ..)| !range.is_empty()) {
            for (writes, _) in [(false, reads), (true, writes)].into_iter().filter(|(_, is)| **is) {
                for (is_blurred, margin) in [(false, 0), (true, WIDEST - 1)] {
                    let [first, last] = [range.start.saturating_sub(margin), range.end() - 1]
                        .map(|address| address >> (8 * coarseness));
                    let table = &mut self.0[sieve(writes, is_blurred)];
                    (first..=last).take(1 << 16).for_each(|at| table[at as u16 as usize] = 1);
                    table.copy_within(..8, 1 << 16);
                }
            }
        }
        Some(MemoryProbe { reads: watched.iter().any(|(_, reads, _)| *reads), coarseness })
    }
}

/// When the probe before an instruction fires.
pub(crate) enum Trigger {
    Always,
    If(Filter),
    Touching(MemoryProbe, [Option<UsedMemory>; 2]),
}

impl Probes {
    pub(crate) fn trigger(
        &self,
        factory: &mut InstructionInfoFactory,
        instruction: &Instruction,
    ) -> Option<Trigger> {
        let mut here = self.code.iter().filter(|probe| probe.range.contains(instruction.ip()));
        let on_memory = self.memory.and_then(|probe| probe.trigger(factory, instruction));
        match (here.next(), here.next(), on_memory) {
            (None, _, on_memory) => on_memory,
            (Some(CodeProbe { filter: Some(filter), .. }), None, None) => {
                Some(Trigger::If(*filter))
            }
            _ => Some(Trigger::Always),
        }
    }
}

impl MemoryProbe {
    fn trigger(
        self,
        factory: &mut InstructionInfoFactory,
        instruction: &Instruction,
    ) -> Option<Trigger> {
        let used = factory.info(instruction).used_memory();
        let mut wanted =
            used.iter().filter(|it| access::touches(it) && (self.reads || access::writes(it)));
        let accesses = [Some(*wanted.next()?), wanted.next().copied()];
        let is_wide = |memory: &UsedMemory| memory.memory_size().size() as u64 > WIDEST;
        let has_short_address = |memory: &UsedMemory| {
            self.coarseness > 0 && (memory.base().is_gpr32() || memory.index().is_gpr32())
        };
        let is_hard = access::is_irregular(instruction, used)
            || used.iter().any(|memory| is_wide(memory) || has_short_address(memory));
        Some(if is_hard { Trigger::Always } else { Trigger::Touching(self, accesses) })
    }
}

/// Emits the test, which leaves through the cold buffer. The caller ends that stub. A fault in
/// the test has r11 in the first spill slot.
pub(crate) fn emit<'a>(hot: &mut Buffer<'a>, cold: &mut Buffer<'a>, trigger: &Trigger) {
    match trigger {
        Trigger::Always => _ = hot.jump(cold.here()),
        Trigger::If(filter) => compare(hot, cold, filter),
        Trigger::Touching(probe, accesses) => {
            hot.store(Slot::SECOND_SPILL, Rcx);
            for memory in accesses.iter().flatten() {
                let modifies = access::writes(memory);
                // An instruction that writes may read too.
                let kinds = [(true, modifies), (false, probe.reads)];
                for (writes, _) in kinds.into_iter().filter(|(_, applies)| *applies) {
                    look_up(hot, memory, writes, probe.coarseness);
                    let clear = hot.skip(Short::RcxZero);
                    hot.jump(cold.here());
                    hot.land(clear);
                    hot.load(Rcx, Slot::SECOND_SPILL);
                }
            }
            cold.load(Rcx, Slot::SECOND_SPILL);
        }
    }
}

/// Loads rcx from the sieve.
fn look_up(hot: &mut Buffer, memory: &UsedMemory, writes: bool, coarseness: u8) {
    const LEA: u8 = 0x8d;
    let general = |register: Register| register.is_gpr().then(|| gpr(register));
    let index = general(memory.index()).map(|index| (index, memory.scale()));
    hot.with_address(LEA, Rcx, general(memory.base()), index, memory.displacement() as i32);
    if let segment @ (Register::FS | Register::GS) = memory.segment() {
        hot.store(Slot::FIRST_SPILL, R11);
        hot.load(R11, if segment == Register::FS { Slot::FS_BASE } else { Slot::GS_BASE });
        hot.add_quietly(Rcx, R11);
        hot.load(R11, Slot::FIRST_SPILL);
    }
    if coarseness == 0 {
        hot.put(&[0x0f, 0xb7, 0xc9]); // movzx ecx, cx
    } else {
        // A shift would change the flags.
        hot.store(Slot::FIRST_SPILL, Rcx);
        hot.put(&[0x65, 0x0f, 0xb7, 0x0c, 0x25]); // movzx ecx, word gs:[constant]
        hot.put(&(Slot::FIRST_SPILL.0 + u32::from(coarseness)).to_le_bytes());
    }
    let size = memory.memory_size().size();
    let is_blurred = coarseness > 0 || !matches!(size, 1 | 2 | 4 | 8);
    hot.put(match if is_blurred { 1 } else { size } {
        1 => &[0x65, 0x0f, 0xb6, 0x89], // movzx ecx, byte gs:[rcx + constant]
        2 => &[0x65, 0x0f, 0xb7, 0x89],
        4 => &[0x65, 0x8b, 0x89],
        _ => &[0x65, 0x48, 0x8b, 0x89],
    });
    hot.put(&(SIEVES + (sieve(writes, is_blurred) * SIEVE_SIZE) as u32).to_le_bytes());
}

fn compare<'a>(hot: &mut Buffer<'a>, cold: &mut Buffer<'a>, filter: &Filter) {
    hot.store(Slot::FIRST_SPILL, R11);
    match filter.source {
        Source::Register(register) => hot.copy(R11, register),
        Source::Relative(base, offset) => hot.with_address(0x8d, R11, Some(base), None, offset),
        Source::Absolute(address) => hot.load_constant(R11, address),
    }
    hot.put(match (filter.size, filter.is_signed) {
        (1, false) => &[0x4d, 0x0f, 0xb6], // movzx
        (2, false) => &[0x4d, 0x0f, 0xb7],
        (1, true) => &[0x4d, 0x0f, 0xbe], // movsx
        (2, true) => &[0x4d, 0x0f, 0xbf],
        (4, false) => &[0x45, 0x8b],
        (4, true) => &[0x4d, 0x63],
        _ => &[0x4d, 0x8b],
    });
    // Into r11, from r11 or from where it points.
    hot.put(&[if matches!(filter.source, Source::Register(_)) { 0xdb } else { 0x1b }]);
    hot.save_flags();
    hot.put(&[0x4c, 0x3b, 0x1d]); // cmp r11, [rip + constant]
    hot.displacement_to(cold.here());
    cold.put(&filter.constant.to_le_bytes());
    hot.jump_if(Condition(filter.relation as u8), cold.here());
    for out in [hot, cold] {
        out.restore_flags();
        out.load(R11, Slot::FIRST_SPILL);
    }
}
