//! Decodes one block, and decides what to do about each instruction.
//!
//! A block runs on through conditional branches, up to an instruction that always leaves.

use crate::checks::Plan;
use crate::context::Slot;
use crate::emitter::Emitter;
use crate::special::{self, Intervention};
use crate::{
    Block, ExitKind, Flavour, MAX_GUEST_BYTES, Output, Request, Truncated, analysis, features,
};
use alloc::vec::Vec;
use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    OpKind,
};
use retake_trace_format::Gpr::{R11, Rcx};

const MAX_INSTRUCTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Run,
    RunAndLeave(ExitKind),
    Leave(ExitKind),
    Branch,
    Undefined,
}

pub struct Translator {
    instructions: Vec<Instruction>,
    actions: Vec<Action>,
    plan: Plan,
    info: InstructionInfoFactory,
}

impl Default for Translator {
    fn default() -> Self {
        Self {
            instructions: Vec::new(),
            actions: Vec::new(),
            plan: Plan::default(),
            info: InstructionInfoFactory::new(),
        }
    }
}

impl Translator {
    /// Emits the stub at which every chain of indirect entries ends, and returns its address.
    /// It must be the first thing in the cold buffer.
    pub fn emit_miss(out: &mut Output) -> u64 {
        let start = out.cold.here();
        out.cold.store(Slot::PC, R11);
        out.cold.load(R11, Slot::FIRST_SPILL);
        out.cold.load(Rcx, Slot::SECOND_SPILL);
        out.cold_exit(ExitKind::IndirectBranch, 0);
        start
    }

    /// `miss` is what [`Translator::emit_miss`] returned.
    pub fn translate(
        &mut self,
        request: &Request,
        miss: u64,
        out: &mut Output,
    ) -> Result<Block, Truncated> {
        let guest_length = self.decode(request)?;
        let mut emitter = Emitter::new(request, miss, out);
        let (entry, body) = emitter.entry(&self.instructions);
        if request.guarded {
            emitter.guard(&request.code[..guest_length]);
        }
        let (mut falls_through, mut end) = (true, request.pc + guest_length as u64);
        let mut checks = self.plan.checks.chunk_by(|a, b| a.before == b.before).peekable();
        for (index, (instruction, action)) in
            self.instructions.iter().zip(&self.actions).enumerate()
        {
            if let Some(checks) = checks.next_if(|checks| checks[0].before == index) {
                let flags_are_live =
                    request.guarded || !analysis::flags_are_dead(&self.instructions[index..]);
                emitter.checks(instruction.ip(), checks, flags_are_live);
            }
            let triggers = match request.flavour.is_single() {
                true => Default::default(),
                false => request.probes.triggers(&mut self.info, instruction),
            };
            falls_through =
                emitter.instruction(instruction, *action, &triggers, self.plan.detour_of(index));
            if emitter.is_crowded() {
                end = instruction.next_ip();
                break;
            }
        }
        if falls_through {
            emitter.jump(ExitKind::Branch, end);
        }
        Ok(Block { entry, body, guest_length: guest_length as u32 })
    }

    /// Fills the lists, and returns how many guest bytes they depend on.
    fn decode(&mut self, request: &Request) -> Result<usize, Truncated> {
        self.instructions.clear();
        self.actions.clear();
        self.plan.clear();
        let flavour = request.flavour;
        let code = &request.code[..request.code.len().min(MAX_GUEST_BYTES)];
        let mut decoder = Decoder::with_ip(64, code, request.pc, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        while self.instructions.len() < if flavour.is_single() { 1 } else { MAX_INSTRUCTIONS } {
            let length = decoder.position();
            decoder.decode_out(&mut instruction);
            if instruction.is_invalid() && length > 0 {
                return Ok(length);
            } else if decoder.last_error() == DecoderError::NoMoreBytes {
                return Err(Truncated);
            }
            let mut action = choose(&instruction, request);
            if flavour.is_checked()
                && !matches!(action, Action::Leave(_) | Action::Undefined)
                && !self.plan.add(
                    &mut self.info,
                    self.instructions.len(),
                    &instruction,
                    flavour == Flavour::Checked,
                    matches!(action, Action::Run | Action::Branch)
                        && request.detours.is_at(instruction.ip()),
                )
            {
                action = Action::Leave(ExitKind::Miss);
            }
            self.instructions.push(instruction);
            self.actions.push(action);
            let goes_on = match action {
                Action::Run => {
                    !(request.guarded && analysis::writes_memory(&mut self.info, &instruction))
                }
                Action::Branch => instruction.flow_control() == FlowControl::ConditionalBranch,
                // Any byte that an instruction could reach may make it a valid one.
                Action::Undefined if instruction.is_invalid() => return Ok(code.len().min(15)),
                Action::Undefined | Action::RunAndLeave(_) | Action::Leave(_) => false,
            };
            if !goes_on {
                break;
            }
        }
        Ok(decoder.position())
    }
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
