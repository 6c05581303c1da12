//! What observed code tells about itself.
//!
//! Its blocks end at every branch. Each begins by appending a **run** to a buffer: its number, and
//! room for a word for each of its [operands], which it fills in as it goes. It first touches the
//! run's end, so a full buffer shows as a fault in the page behind it, before anything has changed.

use crate::access;
use alloc::collections::BTreeSet;
use iced_x86::{
    CodeSize, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind,
    UsedMemory,
};
use retake_trace_format::Gpr::{self, Rax, Rcx, Rdi, Rdx, Rsi, Rsp};

/// A run leaves room for this many more words, in which the runtime says how far it got.
pub const SPARE_WORDS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    /// A block begins at each of these, and tells some registers there.
    pub taps: BTreeSet<u64>,
    /// The number of the next block that tells anything.
    pub next_number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandKind {
    /// The word is the address. A masked store claims its full width, and counts as a read too.
    Memory { size: u16, reads: bool, writes: bool },
    /// Its low byte says whether a `cmov` moved, or a `cmpxchg` succeeded.
    Outcome,
    /// Before the instruction: rdi, rsi, rdx, rcx and rsp at a tap, and rax at every `ret`.
    Register(Gpr),
}

/// The same, with what it takes to work the word out.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Memory(UsedMemory),
    Before(ConditionCode),
    After(ConditionCode),
    Register(Gpr),
}

/// Whether the runtime has to step it, and to work out its accesses.
pub(crate) fn is_irregular(info: &mut InstructionInfoFactory, instruction: &Instruction) -> bool {
    let used = info.info(instruction).used_memory();
    let is_narrow = |memory: &UsedMemory| memory.address_size() != CodeSize::Code64;
    access::is_irregular(instruction, used)
        || used.iter().any(|memory| access::touches(memory) && is_narrow(memory))
}

fn outcome(instruction: &Instruction) -> Option<Source> {
    use Mnemonic::{Cmpxchg, Cmpxchg8b, Cmpxchg16b};
    let is_cmov = instruction.condition_code() != ConditionCode::None
        && instruction.op_count() == 2
        && instruction.op0_kind() == OpKind::Register;
    match instruction.mnemonic() {
        Cmpxchg | Cmpxchg8b | Cmpxchg16b => Some(Source::After(ConditionCode::e)),
        _ => is_cmov.then(|| Source::Before(instruction.condition_code())),
    }
}

pub(crate) fn sources<'a>(
    info: &'a mut InstructionInfoFactory,
    instruction: &Instruction,
    is_tapped: bool,
) -> impl Iterator<Item = Source> + use<'a> {
    let tapped = [Rdi, Rsi, Rdx, Rcx, Rsp].into_iter().filter(move |_| is_tapped);
    let result = (instruction.flow_control() == FlowControl::Return).then_some(Rax);
    let memory = info.info(instruction).used_memory().iter().copied().filter(access::touches);
    let registers = tapped.chain(result).map(Source::Register);
    registers.chain(memory.map(Source::Memory)).chain(outcome(instruction))
}

/// What an instruction adds to its run, in order.
pub fn operands<'a>(
    info: &'a mut InstructionInfoFactory,
    instruction: &'a Instruction,
    is_tapped: bool,
) -> impl Iterator<Item = OperandKind> {
    sources(info, instruction, is_tapped).map(|source| match source {
        Source::Memory(memory) => OperandKind::Memory {
            size: memory.memory_size().size() as u16,
            reads: access::reads(instruction, &memory),
            writes: access::writes(&memory),
        },
        Source::Before(_) | Source::After(_) => OperandKind::Outcome,
        Source::Register(register) => OperandKind::Register(register),
    })
}
