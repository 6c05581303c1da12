//! Tests whether an access may touch watched memory, by looking its address up in a table.

use super::Trigger;
use crate::assembler::Short;
use crate::context::{SIEVES, Slot};
use crate::operand::gpr;
use crate::{Buffer, access};
use iced_x86::{Instruction, InstructionInfoFactory, Register, UsedMemory};
use retake_trace_format::Gpr::{R11, Rcx};
use retake_trace_format::Range;

/// The widest access that a sieve can judge.
const WIDEST: u64 = 64;
/// A sieve has an entry for each value of 16 bits of the address. A load may run over the end.
const SIEVE_SIZE: usize = (1 << 16) + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryProbe {
    pub reads: bool,
    /// How many low bytes of an address the sieves ignore, so that large ranges do not fill them.
    coarseness: u8,
}

/// Tables that are zero wherever no watched byte lies. They stand [`SIEVES`] bytes from the context.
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

impl MemoryProbe {
    pub(super) fn trigger(
        self,
        factory: &mut InstructionInfoFactory,
        instruction: &Instruction,
    ) -> Option<Trigger<'static>> {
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

    pub(super) fn emit(self, hot: &mut Buffer, cold: &mut Buffer, accesses: &[Option<UsedMemory>]) {
        hot.store(Slot::SECOND_SPILL, Rcx);
        for memory in accesses.iter().flatten() {
            let modifies = access::writes(memory);
            // An instruction that writes may read too.
            let kinds = [(true, modifies), (false, self.reads)];
            for (writes, _) in kinds.into_iter().filter(|(_, applies)| *applies) {
                look_up(hot, memory, writes, self.coarseness);
                let clear = hot.skip(Short::RcxZero);
                hot.jump(cold.here());
                hot.land(clear);
                hot.load(Rcx, Slot::SECOND_SPILL);
            }
        }
        cold.load(Rcx, Slot::SECOND_SPILL);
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
        hot.put(&Slot(Slot::FIRST_SPILL.0 + u32::from(coarseness)).displacement());
    }
    let size = memory.memory_size().size();
    let is_blurred = coarseness > 0 || !matches!(size, 1 | 2 | 4 | 8);
    hot.put(match if is_blurred { 1 } else { size } {
        1 => &[0x65, 0x0f, 0xb6, 0x89], // movzx ecx, byte gs:[rcx + constant]
        2 => &[0x65, 0x0f, 0xb7, 0x89],
        4 => &[0x65, 0x8b, 0x89],
        _ => &[0x65, 0x48, 0x8b, 0x89],
    });
    hot.put(&Slot(SIEVES + (sieve(writes, is_blurred) * SIEVE_SIZE) as u32).displacement());
}
