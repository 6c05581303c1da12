//! Decodes one block, and decides what to do about each instruction.
//!
//! A block runs on through conditional branches, up to an instruction that always leaves.

use crate::bundle::Heads;
use crate::checks::Plan;
use crate::emitter::Emitter;
use crate::special::{self, Intervention};
use crate::{
    Block, ExitKind, Flavour, MAX_GUEST_BYTES, Output, Request, Truncated, analysis, features,
    observing,
};
use alloc::vec::Vec;
use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    OpKind, Register,
};

const MAX_INSTRUCTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Run,
    RunAndLeave(ExitKind),
    Leave(ExitKind),
    Branch,
    Undefined,
}

/// The latest block.
#[derive(Default)]
pub(crate) struct Decoded {
    pub instructions: Vec<Instruction>,
    pub actions: Vec<Action>,
    pub plan: Plan,
    /// The end of the guest bytes that the lists depend on.
    pub end: u64,
}

impl Decoded {
    /// The instructions that generated code carries out by itself, and so tells of if it is observed.
    pub fn observed(&self) -> &[Instruction] {
        let runs = |action: &&Action| matches!(action, Action::Run | Action::Branch);
        &self.instructions[..self.actions.iter().take_while(runs).count()]
    }
}

pub struct Translator {
    pub(crate) block: Decoded,
    pub(crate) info: InstructionInfoFactory,
}

impl Default for Translator {
    fn default() -> Self {
        Self { block: Decoded::default(), info: InstructionInfoFactory::new() }
    }
}

impl Translator {
    pub fn translate(&mut self, request: &Request, out: &mut Output) -> Result<Block, Truncated> {
        self.decode(request, None)?;
        let guest_length = (self.block.end - request.pc) as usize;
        let mut emitter = Emitter::new(request, &self.block, None, out);
        let entry = emitter.prologue(request.entry, true);
        let body = emitter.out.hot.here();
        if request.guarded {
            emitter.guard(&request.code[..guest_length]);
        }
        if let Some(onward) = emitter.body(&mut self.info) {
            emitter.finish(onward);
        }
        Ok(Block { entry, body, guest_length: guest_length as u32 })
    }

    /// How many instructions the runs of the latest block have, if it is observed.
    pub fn observed_instructions(&self) -> usize {
        self.block.observed().len()
    }

    /// Adds the latest block to a plan that has `first` instructions, and returns its length.
    pub(crate) fn add_checks_to(&mut self, plan: &mut Plan, first: usize) -> usize {
        let Decoded { instructions, actions, .. } = &self.block;
        for (index, (instruction, action)) in (first..).zip(instructions.iter().zip(actions)) {
            if !matches!(action, Action::Leave(_) | Action::Undefined) {
                plan.add(&mut self.info, index, instruction, true, false);
            }
        }
        instructions.len()
    }

    /// In a bundle, the block also ends at the next of its `heads`, and before an instruction that
    /// does not belong there. It may then be empty.
    pub(crate) fn decode(
        &mut self,
        request: &Request,
        heads: Option<&Heads>,
    ) -> Result<(), Truncated> {
        let Self { block, info } = self;
        block.instructions.clear();
        block.actions.clear();
        block.plan.clear();
        block.end = request.pc;
        let (flavour, observation) = (request.flavour, request.observation());
        let code = &request.code[..request.code.len().min(MAX_GUEST_BYTES)];
        let mut decoder = Decoder::with_ip(64, code, request.pc, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        while block.instructions.len() < if flavour.is_single() { 1 } else { MAX_INSTRUCTIONS } {
            decoder.decode_out(&mut instruction);
            if instruction.is_invalid() && (block.end != request.pc || heads.is_some()) {
                break;
            } else if decoder.last_error() == DecoderError::NoMoreBytes {
                return Err(Truncated);
            }
            let mut action = choose(&instruction, request);
            if heads.is_some() && !suits_a_bundle(&instruction, action) {
                break;
            }
            if flavour.is_checked()
                && !matches!(action, Action::Leave(_) | Action::Undefined)
                && !block.plan.add(
                    info,
                    block.instructions.len(),
                    &instruction,
                    flavour != Flavour::FinelyChecked,
                    matches!(action, Action::Run | Action::Branch)
                        && request.detours.is_at(instruction.ip()),
                )
            {
                action = Action::Leave(ExitKind::Miss);
            }
            if observation.is_some()
                && matches!(action, Action::Run | Action::Branch)
                && observing::is_irregular(info, &instruction)
            {
                action = Action::Leave(ExitKind::Miss);
            }
            block.instructions.push(instruction);
            block.actions.push(action);
            block.end = instruction.next_ip();
            let goes_on = match action {
                Action::Run => !(request.guarded && analysis::writes_memory(info, &instruction)),
                Action::Branch => {
                    instruction.flow_control() == FlowControl::ConditionalBranch
                        && flavour == flavour.unsampled()
                        && observation.is_none()
                        && !heads.is_some_and(|heads| heads.is_weighted)
                }
                // Any byte that an instruction could reach may make it a valid one.
                Action::Undefined if instruction.is_invalid() => {
                    block.end = request.pc + code.len().min(15) as u64;
                    false
                }
                Action::Undefined | Action::RunAndLeave(_) | Action::Leave(_) => false,
            };
            if !goes_on
                || heads.is_some_and(|heads| heads.contains(block.end))
                || observation.is_some_and(|it| it.taps.contains(&block.end))
            {
                break;
            }
        }
        if flavour != Flavour::FinelyChecked {
            block.plan.hoist(&block.instructions);
        }
        Ok(())
    }
}

/// A bundle serves every policy that allows its features, and may be moved to other addresses.
fn suits_a_bundle(instruction: &Instruction, action: Action) -> bool {
    let depends_on_policy = matches!(
        action,
        Action::RunAndLeave(_) | Action::Leave(ExitKind::Needs(_) | ExitKind::NeedsThisProcessor)
    );
    let is_hard_to_move = instruction.is_ip_rel_memory_operand()
        && (instruction.memory_base() == Register::EIP
            || matches!(instruction.segment_prefix(), Register::FS | Register::GS));
    !depends_on_policy && !is_hard_to_move
}

fn choose(instruction: &Instruction, request: &Request) -> Action {
    let policy = &request.policy;
    if matches!(instruction.code(), Code::INVALID | Code::Ud2) {
        return Action::Undefined;
    } else if instruction.code() == Code::Syscall {
        return Action::Leave(ExitKind::Syscall);
    }
    let intervention = special::intervention(instruction);
    if intervention == Some(Intervention::Instead) {
        return Action::Leave(ExitKind::Special);
    } else if let Some(objection) = features::objection(instruction, policy) {
        return Action::Leave(objection);
    }
    match intervention {
        Some(Intervention::AfterStore) => Action::RunAndLeave(ExitKind::After),
        Some(Intervention::AfterEstimate) if !policy.estimates => {
            Action::RunAndLeave(ExitKind::After)
        }
        _ if instruction.code() == Code::Pause
            && !policy.spinning
            && !request.flavour.is_checked() =>
        {
            Action::RunAndLeave(ExitKind::Paused)
        }
        _ => match instruction.flow_control() {
            FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => Action::Run,
            FlowControl::XbeginXabortXend => Action::Run,
            // What is left of this kind, such as `vmcall`, can only fault in user mode.
            FlowControl::Call if instruction.op0_kind() != OpKind::NearBranch64 => Action::Run,
            _ => Action::Branch,
        },
    }
}
