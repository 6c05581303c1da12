//! Facts about guest instructions that decide how they are translated.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess,
    RflagsBits,
};

/// Whether straight-line `code` overwrites every flag that `dec` changes before anything could
/// read one. Flags count as live wherever control may leave.
pub fn decrement_is_harmless(code: &[Instruction]) -> bool {
    use Mnemonic::*;
    for instruction in code {
        if instruction.flow_control() != FlowControl::Next
            || instruction.rflags_read() & !(RflagsBits::CF | RflagsBits::DF) != 0
        {
            return false;
        }
        // Not shifts, which keep the flags when the count is zero, nor instructions that leave
        // flags undefined, which some processors then keep. The one exception is the auxiliary
        // carry after a logical operation: only pushf and lahf can see it, and they are logged.
        if matches!(
            instruction.mnemonic(),
            Add | Adc | Sub | Sbb | Cmp | Neg | Inc | Dec | And | Or | Xor | Test | Xadd | Cmpxchg
        ) {
            return true;
        }
    }
    false
}

pub fn writes_memory(factory: &mut InstructionInfoFactory, instruction: &Instruction) -> bool {
    let info = factory.info_options(instruction, InstructionInfoOptions::NO_REGISTER_USAGE);
    info.used_memory().iter().any(|memory| {
        !matches!(memory.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
    })
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    (instruction.has_rep_prefix() || instruction.has_repne_prefix())
        && instruction.is_string_instruction()
}
