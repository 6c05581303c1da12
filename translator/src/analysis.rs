//! Facts about guest instructions that decide how they are translated.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, RflagsBits,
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

/// The same for all the arithmetic flags, which a check changes.
pub fn flags_are_dead(code: &[Instruction]) -> bool {
    use Mnemonic::*;
    let keeps = |instruction: &&Instruction| {
        !matches!(instruction.mnemonic(), Add | Sub | Cmp | Neg | And | Or | Xor | Test)
    };
    let before = code.iter().take_while(keeps);
    before.clone().count() < code.len()
        && before.into_iter().all(|it| {
            it.flow_control() == FlowControl::Next && it.rflags_read() & !RflagsBits::DF == 0
        })
}

pub fn writes_memory(factory: &mut InstructionInfoFactory, instruction: &Instruction) -> bool {
    let info = factory.info_options(instruction, InstructionInfoOptions::NO_REGISTER_USAGE);
    info.used_memory().iter().any(crate::access::writes)
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    (instruction.has_rep_prefix() || instruction.has_repne_prefix())
        && instruction.is_string_instruction()
}
