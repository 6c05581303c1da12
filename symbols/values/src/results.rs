//! The result of a function that has just returned, where that is certain.
//!
//! If an optimiser sees all callers of a function, it drops the parts of the result that they do
//! not need, and the debug information does not say so. What the caller reads was not dropped.

use crate::abi::{Class, Passing, passing, result_in};
use crate::types::{Origin, Type};
use crate::{Context, Value};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use retake_symbols::gimli::{self, AttributeValue, Operation};
use retake_symbols::{Die, Language, Scope};

/// Of the caller's instructions that are searched for a use of the result.
const MAX_INSTRUCTIONS: usize = 256;

impl Context<'_> {
    /// The frame stands just after `function` returned. `None` if it has no result, or if it is
    /// not certain where that is.
    pub fn returned(&mut self, function: &Scope) -> Option<Value> {
        let die = function.die();
        let is_unconventional = matches!(
            die.inherited(gimli::DW_AT_calling_convention),
            Some((_, AttributeValue::CallingConvention(gimli::DW_CC_nocall)))
        );
        let ty = Origin::new(die, self.program).its_type();
        if function.is_inlined()
            || is_unconventional
            || (self.may_be_trimmed(function) && !self.is_used(&ty))
        {
            return None;
        }
        let value = result_in(self.frame, &ty)?;
        Some(self.detach(&value))
    }

    fn may_be_trimmed(&self, function: &Scope) -> bool {
        let die = function.die();
        let symbol =
            self.program.symbol_at(function.entry()).map(|symbol| symbol.name).unwrap_or_default();
        match function.language() {
            Language::Rust => !die.flag(gimli::DW_AT_external) && !looks_unoptimised(&die),
            // gcc renames what it trims.
            _ => symbol.contains(".isra") || symbol.contains(".constprop"),
        }
    }

    fn is_used(&mut self, result: &Type) -> bool {
        let Passing::Registers(classes) = passing(result) else { return true };
        // If one of two is dropped, the other moves to the first register.
        let count = |class| classes.iter().filter(|own| **own == class).count();
        let integer =
            [Register::RAX, Register::RDX].into_iter().take(count(Class::Integer)).next_back();
        let vector =
            [Register::ZMM0, Register::ZMM1].into_iter().take(count(Class::Vector)).next_back();
        integer.into_iter().chain(vector).all(|register| self.is_read(register))
    }

    /// Whether some path from pc reads the register, or returns it, before it changes.
    fn is_read(&mut self, register: Register) -> bool {
        let (mut pending, mut seen) = (vec![self.frame.pc], Vec::new());
        let mut factory = InstructionInfoFactory::new();
        while let Some(pc) = pending.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
            if seen.contains(&pc) {
                continue;
            }
            seen.push(pc);
            let instruction =
                Decoder::with_ip(64, &self.read_some(pc, 15), pc, DecoderOptions::NONE).decode();
            let uses = factory.info(&instruction).used_registers().iter();
            let accesses: Vec<_> = uses
                .filter(|used| used.register().full_register() == register)
                .map(|used| used.access())
                .collect();
            let is_read =
                |access: &OpAccess| !matches!(access, OpAccess::Write | OpAccess::CondWrite);
            // A push can be there only to align the stack.
            if accesses.iter().any(is_read) && instruction.mnemonic() != Mnemonic::Push {
                return true;
            }
            match instruction.flow_control() {
                _ if accesses.contains(&OpAccess::Write) => {}
                FlowControl::Return if matches!(register, Register::RAX | Register::ZMM0) => {
                    return true;
                }
                FlowControl::Next => pending.push(instruction.next_ip()),
                FlowControl::UnconditionalBranch => pending.push(instruction.near_branch_target()),
                FlowControl::ConditionalBranch => {
                    pending.extend([instruction.near_branch_target(), instruction.next_ip()])
                }
                _ => {}
            }
        }
        false
    }
}

/// rustc does not say whether it optimised. If it did not, it keeps parameters on the stack.
fn looks_unoptimised(function: &Die) -> bool {
    let is_on_stack = |parameter: &Die| {
        let location = parameter
            .attribute(gimli::DW_AT_location)
            .and_then(|location| location.exprloc_value());
        let first = location
            .and_then(|location| location.operations(parameter.unit().encoding()).next().ok()?);
        matches!(first, Some(Operation::FrameOffset { .. }))
    };
    function
        .children()
        .iter()
        .filter(|child| child.tag() == gimli::DW_TAG_formal_parameter)
        .any(is_on_stack)
}
