//! Where control can go from each instruction of a function.

use super::Session;
use crate::{Debugger, Error};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use retake_symbols::Function;
use retake_trace_format::Gpr;
use std::collections::HashMap;

/// Of a longer piece of a function, the rest is taken to have no branches.
const MAX_CODE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The word at this address.
    Slot(u64),
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    None,
    Padding,
    Call(Target),
    Jump(Target),
    Branch(u64),
    Return,
    Trap,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub next: u64,
    pub transfer: Transfer,
}

impl Instruction {
    pub fn falls_through(&self) -> bool {
        !matches!(self.transfer, Transfer::Jump(_) | Transfer::Return | Transfer::Trap)
    }

    pub fn jump_target(&self) -> Option<Target> {
        match self.transfer {
            Transfer::Jump(target) => Some(target),
            Transfer::Branch(address) => Some(Target::Direct(address)),
            _ => None,
        }
    }
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(|it| {
        let target = match it.op0_kind() {
            OpKind::NearBranch64 => Target::Direct(it.near_branch_target()),
            _ if it.is_ip_rel_memory_operand() => Target::Slot(it.ip_rel_memory_address()),
            _ => Target::Computed,
        };
        let transfer = match it.flow_control() {
            _ if it.mnemonic() == Mnemonic::Syscall => Transfer::None,
            _ if matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) => Transfer::Padding,
            FlowControl::Call | FlowControl::IndirectCall => Transfer::Call(target),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                Transfer::Jump(target)
            }
            FlowControl::ConditionalBranch => Transfer::Branch(it.near_branch_target()),
            FlowControl::Return => Transfer::Return,
            FlowControl::Exception => Transfer::Trap,
            _ => Transfer::None,
        };
        Instruction { address: it.ip(), next: it.next_ip(), transfer }
    })
}

pub struct Flow {
    /// By address.
    pub instructions: Vec<Instruction>,
    /// For each address, the function's own jumps to it.
    jumps: HashMap<u64, Vec<Instruction>>,
}

impl Flow {
    pub fn read(debugger: &mut Debugger, function: &Function) -> Result<Self, Error> {
        let mut instructions = Vec::new();
        for range in &function.ranges {
            let code = debugger.read(range.start, range.length.min(MAX_CODE))?;
            instructions.extend(decode(&code, range.start));
        }
        instructions.sort_by_key(|it| it.address);
        let mut jumps: HashMap<_, Vec<_>> = HashMap::new();
        for instruction in &instructions {
            if let Some(Target::Direct(address)) = instruction.jump_target() {
                jumps.entry(address).or_default().push(*instruction);
            }
        }
        Ok(Self { instructions, jumps })
    }

    /// The instruction that holds this byte.
    pub fn at(&self, address: u64) -> Option<Instruction> {
        let index = self.instructions.partition_point(|it| it.next <= address);
        self.instructions.get(index).copied().filter(|it| it.address <= address)
    }

    pub fn ending_at(&self, address: u64) -> Option<Instruction> {
        self.at(address.checked_sub(1)?).filter(|it| it.next == address)
    }

    pub fn jumps_to(&self, address: u64) -> &[Instruction] {
        self.jumps.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn calls(&self) -> impl Iterator<Item = (Instruction, Target)> {
        self.instructions.iter().filter_map(|it| match it.transfer {
            Transfer::Call(target) => Some((*it, target)),
            _ => None,
        })
    }
}

impl Session<'_> {
    /// The jumps by which `function` may make a tail call.
    pub(super) fn exits(
        &mut self,
        function: &Function,
    ) -> Result<Vec<(Instruction, Target)>, Error> {
        let (flow, program) = (self.flow(function)?, self.program()?);
        let leaves = |(jump, target): &(Instruction, Target)| match *target {
            Target::Direct(address) => flow.at(address).is_none(),
            Target::Slot(_) => true,
            // A jump while the frame is still there belongs to a `switch`.
            Target::Computed => program
                .cfa_rule(jump.address)
                .is_none_or(|rule| (rule.register, rule.offset) == (Gpr::Rsp, 8)),
        };
        let jumps = flow.instructions.iter().filter_map(|it| Some((*it, it.jump_target()?)));
        Ok(jumps.filter(leaves).collect())
    }

    /// The function to which a call leads, past any stub, if that does not depend on the moment.
    pub(super) fn callee(&mut self, target: Target) -> Result<Option<u64>, Error> {
        let program = self.program()?;
        let is_stub = |address| program.function_at(address).is_some_and(|it| it.is_stub);
        let slot = match target {
            Target::Direct(address) if is_stub(address) => {
                let code = self.read(address, 16);
                match decode(&code, address).find_map(|it| it.jump_target()) {
                    Some(Target::Slot(slot)) => slot,
                    _ => return Ok(None),
                }
            }
            Target::Direct(address) => return Ok(Some(address)),
            Target::Slot(slot) if !self.is_writable(slot)? => slot,
            _ => return Ok(None),
        };
        Ok(self.read_word(slot).filter(|address| !is_stub(*address)))
    }
}
