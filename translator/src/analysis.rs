//! Facts about guest instructions that decide how they are translated.

use crate::block::{Action, Decoded};
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpKind,
    RflagsBits,
};

/// A set of these two.
pub type Flags = u8;
pub const CARRY: Flags = 1;
/// The other arithmetic flags, which are those that `dec` changes.
pub const OTHERS: Flags = 2;
pub const ALL_FLAGS: Flags = CARRY | OTHERS;

fn flags_read(instruction: &Instruction) -> Flags {
    let read = instruction.rflags_read() & !RflagsBits::DF;
    (Flags::from(read & RflagsBits::CF != 0) * CARRY)
        | (Flags::from(read & !RflagsBits::CF != 0) * OTHERS)
}

/// Not shifts, which keep the flags when the count is zero, nor instructions that leave flags
/// undefined, which some processors then keep. The one exception is the auxiliary carry after a
/// logical operation: only `pushf` and `lahf` can see it, and they are logged.
fn flags_overwritten(instruction: &Instruction) -> Flags {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Add | Adc | Sub | Sbb | Cmp | Neg | And | Or | Xor | Test | Xadd | Cmpxchg | Popcnt
        | Comiss | Comisd | Ucomiss | Ucomisd | Vcomiss | Vcomisd | Vucomiss | Vucomisd => {
            ALL_FLAGS
        }
        Inc | Dec => OTHERS,
        _ => 0,
    }
}

/// Whether the flags are of no use before it.
pub fn replaces_flags(instruction: &Instruction) -> bool {
    flags_overwritten(instruction) == ALL_FLAGS && flags_read(instruction) == 0
}

/// The flags that may be read, from the block's instruction `from` on, before they are overwritten.
///
/// `beyond` is asked the same about each place at which control may leave by a direct branch, with
/// the flags that are not yet overwritten there. Anywhere else they all count as read.
#[inline]
pub fn flags_needed(
    block: &Decoded,
    from: usize,
    mut beyond: impl FnMut(u64, Flags) -> Flags,
) -> Flags {
    let (mut intact, mut needed) = (ALL_FLAGS, 0);
    for (instruction, action) in block.instructions.iter().zip(&block.actions).skip(from) {
        needed |= intact & flags_read(instruction);
        let mut at_target = || beyond(instruction.near_branch_target(), intact) & intact;
        match (action, instruction.flow_control()) {
            (Action::Run, FlowControl::Next) => intact &= !flags_overwritten(instruction),
            (Action::Branch, FlowControl::ConditionalBranch) => needed |= at_target(),
            (Action::Branch, FlowControl::UnconditionalBranch | FlowControl::Call) => {
                return needed | at_target();
            }
            _ => return needed | intact,
        }
        if intact & !needed == 0 {
            return needed;
        }
    }
    needed | beyond(block.end, intact) & intact
}

/// Whether the block overwrites the flags that `dec` changes before anything can read them, or can
/// fault and so show them to a handler.
pub fn begins_by_overwriting_flags(block: &Decoded) -> bool {
    let is_harmless = |(instruction, action): &(&Instruction, &Action)| {
        let touches_memory = instruction.mnemonic() != Mnemonic::Lea
            && (instruction.op_kinds().any(|kind| kind == OpKind::Memory)
                || instruction.is_stack_instruction()
                || instruction.is_string_instruction());
        **action == Action::Run
            && instruction.flow_control() == FlowControl::Next
            && flags_read(instruction) & OTHERS == 0
            && !touches_memory
            && !matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
    };
    let mut harmless = block.instructions.iter().zip(&block.actions).take_while(is_harmless);
    harmless.any(|(instruction, _)| flags_overwritten(instruction) & OTHERS != 0)
}

pub fn writes_memory(factory: &mut InstructionInfoFactory, instruction: &Instruction) -> bool {
    let info = factory.info_options(instruction, InstructionInfoOptions::NO_REGISTER_USAGE);
    info.used_memory().iter().any(crate::access::writes)
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    (instruction.has_rep_prefix() || instruction.has_repne_prefix())
        && instruction.is_string_instruction()
}
