//! Decodes one block, and emits it.
//!
//! A block runs on through conditional branches, up to an instruction that always leaves.

use crate::assembler::{Condition, Short, SlotOp};
use crate::context::{REP_COUNTER, Slot, counter_for};
use crate::special::{self, Intervention};
use crate::{
    Block, CHAIN_OFFSET, Entry, Exit, ExitKind, Flavour, MAX_GUEST_BYTES, Output, Repair, Request,
    Span, Truncated, analysis, features, operand,
};
use alloc::vec::Vec;
use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpKind,
};
use retake_trace_format::Gpr::{R11, Rax, Rcx};

const MAX_INSTRUCTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Run,
    RunAndLeave(ExitKind),
    Leave(ExitKind),
    Branch,
    Undefined,
}

pub struct Translator {
    instructions: Vec<Instruction>,
    actions: Vec<Action>,
    info: InstructionInfoFactory,
}

impl Default for Translator {
    fn default() -> Self {
        Self { instructions: Vec::new(), actions: Vec::new(), info: InstructionInfoFactory::new() }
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
        let mut emitter = Emitter { request, miss, out, copied_until: None };
        let entry = emitter.entry(&self.instructions);
        let body = emitter.out.hot.here();
        if request.guarded {
            emitter.guard(&request.code[..guest_length]);
        }
        let mut falls_through = true;
        for (instruction, action) in self.instructions.iter().zip(&self.actions) {
            falls_through = emitter.instruction(instruction, *action);
        }
        if falls_through {
            emitter.jump(ExitKind::Branch, request.pc + guest_length as u64);
        }
        Ok(Block { entry, body, guest_length: guest_length as u32 })
    }

    /// Fills the lists, and returns how many guest bytes they depend on.
    fn decode(&mut self, request: &Request) -> Result<usize, Truncated> {
        self.instructions.clear();
        self.actions.clear();
        let code = &request.code[..request.code.len().min(MAX_GUEST_BYTES)];
        let mut decoder = Decoder::with_ip(64, code, request.pc, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        while self.instructions.len() < MAX_INSTRUCTIONS {
            let length = decoder.position();
            decoder.decode_out(&mut instruction);
            if instruction.is_invalid() && length > 0 {
                return Ok(length);
            } else if decoder.last_error() == DecoderError::NoMoreBytes {
                return Err(Truncated);
            }
            let action = choose(&instruction, request);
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
        _ if instruction.code() == Code::Pause && !policy.spinning => {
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

impl Output<'_> {
    fn offset(&self, address: u64) -> u32 {
        (address - self.base) as u32
    }

    /// Ends a stub in the cold buffer.
    fn cold_exit(&mut self, kind: ExitKind, pc: u64) {
        self.cold.store_constant(Slot::EXIT, self.exits.len() as u32);
        self.cold.jump_through(Slot::LEAVE);
        self.exits.push(Exit { pc, site: 0, kind });
    }

    fn set_site(&mut self, address: u64) {
        let site = self.offset(address);
        self.exits.last_mut().expect("the exit was just added").site = site;
    }
}

struct Emitter<'a, 'b> {
    request: &'a Request<'a>,
    miss: u64,
    out: &'a mut Output<'b>,
    /// The host address at which the latest run of copied bytes ends.
    copied_until: Option<u64>,
}

impl Emitter<'_, '_> {
    fn span(&mut self, host: u64, pc: u64, repair: Repair) {
        let host = self.out.offset(host);
        self.out.spans.push(Span { pc, host, repair });
    }

    fn jump(&mut self, kind: ExitKind, pc: u64) {
        let site = self.out.hot.jump(self.out.cold.here());
        self.out.cold_exit(kind, pc);
        self.out.set_site(site);
    }

    fn jump_if(&mut self, condition: Condition, kind: ExitKind, pc: u64) {
        let site = self.out.hot.jump_if(condition, self.out.cold.here());
        self.out.cold_exit(kind, pc);
        self.out.set_site(site);
    }

    /// Emits what comes before the body, and returns the address to enter at.
    fn entry(&mut self, instructions: &[Instruction]) -> u64 {
        let Request { pc, entry: kind, guarded, flavour, .. } = *self.request;
        let counter = Slot::counter(counter_for(pc));
        if kind == Entry::Plain {
            return self.out.hot.here();
        }
        // A guarded block may be stale, and the code that replaced it may need the flags.
        let may_clobber = kind == Entry::Ticking && flavour == Flavour::Plain && !guarded;
        if may_clobber && analysis::decrement_is_harmless(instructions) {
            self.out.hot.align(32, 0);
            let entry = self.out.hot.here();
            self.out.hot.decrement(counter);
            self.jump_if(Condition::EQUAL, ExitKind::Poll, pc);
            return entry;
        }

        // Only jrcxz branches without flags, and it cannot reach the cold buffer by itself.
        self.out.hot.align(16, 5);
        let to_poll = self.out.hot.here();
        self.out.hot.jump(self.out.cold.here());
        self.out.cold.load(Rcx, Slot::SECOND_SPILL);
        self.out.cold_exit(ExitKind::Poll, pc);

        let hot = &mut self.out.hot;
        let entry = hot.here();
        if kind == Entry::Indirect {
            hot.load_constant(Rcx, pc.wrapping_neg());
            hot.add_quietly(Rcx, R11);
            let wanted = hot.skip(Short::RcxZero);
            let chain = hot.jump(self.miss);
            debug_assert_eq!(chain, entry + CHAIN_OFFSET);
            hot.land(wanted);
            hot.load(R11, Slot::FIRST_SPILL);
        } else {
            hot.store(Slot::SECOND_SPILL, Rcx);
        }
        hot.load(Rcx, counter);
        hot.put(&[0x48, 0x8d, 0x49, 0xff]); // lea rcx, [rcx - 1]
        hot.store(counter, Rcx);
        hot.jump_back(Short::RcxZero, to_poll);
        hot.load(Rcx, Slot::SECOND_SPILL);
        entry
    }

    /// Leaves unless the guest's bytes are still `code`.
    fn guard(&mut self, code: &[u8]) {
        let pc = self.request.pc;
        let (body, stale) = (self.out.hot.here(), self.out.cold.here());
        self.out.cold.restore_flags();
        self.out.cold.load(R11, Slot::FIRST_SPILL);
        self.out.cold_exit(ExitKind::Stale, pc);

        self.span(body, pc, Repair::Spilled(Some(R11), Some(Rax)));
        let hot = &mut self.out.hot;
        hot.store(Slot::FIRST_SPILL, R11);
        hot.save_flags();
        hot.load_constant(R11, pc);
        let (width, opcode) = if code.len() < 4 { (1, 0x80) } else { (4, 0x81) };
        for start in (0..code.len()).step_by(width) {
            let start = start.min(code.len() - width);
            hot.put(&[0x41, opcode, 0xbb]); // cmp [r11 + start], bytes
            hot.put(&(start as u32).to_le_bytes());
            hot.put(&code[start..start + width]);
            hot.jump_if(Condition::NOT_EQUAL, stale);
        }
        hot.restore_flags();
        hot.load(R11, Slot::FIRST_SPILL);
    }

    /// Leaves if `pc` is where the runtime wants to stop.
    fn stop_check(&mut self, pc: u64) {
        let hot = &mut self.out.hot;
        hot.store(Slot::FIRST_SPILL, R11);
        hot.store(Slot::SECOND_SPILL, Rcx);
        hot.load(R11, Slot::STOP_PC);
        hot.load_constant(Rcx, pc.wrapping_neg());
        hot.add_quietly(Rcx, R11);
        hot.load(R11, Slot::FIRST_SPILL);
        let arrived = hot.skip(Short::RcxZero);
        let elsewhere = hot.skip(Short::Always);
        hot.land(arrived);
        hot.jump(self.out.cold.here());
        hot.land(elsewhere);
        hot.load(Rcx, Slot::SECOND_SPILL);
        self.out.cold.load(Rcx, Slot::SECOND_SPILL);
        self.out.cold_exit(ExitKind::Arrived, pc);
    }

    /// Returns whether control can fall through.
    fn instruction(&mut self, instruction: &Instruction, action: Action) -> bool {
        let pc = instruction.ip();
        if self.request.flavour == Flavour::Stepping {
            self.stop_check(pc);
        }
        let start = (pc - self.request.pc) as usize;
        let bytes = &self.request.code[start..start + instruction.len()];
        match action {
            Action::Run => {
                self.ordinary(instruction, bytes);
                if instruction.flow_control() == FlowControl::Interrupt {
                    // `int 4` traps with rip past itself, which must not be in the next span.
                    self.out.hot.put(&[0x90]);
                }
                return true;
            }
            Action::Branch => return self.branch(instruction, bytes),
            Action::RunAndLeave(kind) => {
                self.ordinary(instruction, bytes);
                self.jump(kind, if kind == ExitKind::Paused { instruction.next_ip() } else { pc });
            }
            Action::Leave(kind) => self.jump(kind, pc),
            Action::Undefined => self.copy(pc, &[0x0f, 0x0b]),
        }
        false
    }

    fn ordinary(&mut self, instruction: &Instruction, bytes: &[u8]) {
        if operand::needs_rewriting(instruction) {
            let start = self.out.hot.here();
            let spilled = operand::rewrite(&mut self.out.hot, instruction, bytes);
            self.span(start, instruction.ip(), Repair::Spilled(spilled, None));
        } else if analysis::is_repeated(instruction) {
            self.repeated(instruction, bytes);
        } else {
            self.copy(instruction.ip(), bytes);
        }
    }

    fn copy(&mut self, pc: u64, bytes: &[u8]) {
        let start = self.out.hot.here();
        if self.copied_until != Some(start) {
            self.span(start, pc, Repair::Copied);
        }
        self.out.hot.put(bytes);
        self.copied_until = Some(self.out.hot.here());
    }

    /// Runs a `rep` instruction for at most as many iterations as its counter allows.
    fn repeated(&mut self, instruction: &Instruction, bytes: &[u8]) {
        let counter = Slot::counter(REP_COUNTER);
        self.span(self.out.hot.here(), instruction.ip(), Repair::Rep);
        let hot = &mut self.out.hot;
        let narrow = |operand| {
            matches!(instruction.op_kind(operand), OpKind::MemoryESEDI | OpKind::MemorySegESI)
        };
        if narrow(0) || narrow(1) {
            hot.put(&[0x89, 0xc9]); // mov ecx, ecx
        }
        hot.save_flags();
        hot.store_constant(Slot::REP_EXCESS, 0);
        hot.with_slot(SlotOp::Compare, Rcx, counter);
        let within_budget = hot.skip(Short::BelowOrEqual);
        hot.with_slot(SlotOp::SubtractFromRegister, Rcx, counter);
        hot.store(Slot::REP_EXCESS, Rcx);
        hot.load(Rcx, counter);
        hot.land(within_budget);
        hot.with_slot(SlotOp::SubtractFromSlot, Rcx, counter);
        hot.restore_flags();
        hot.put(bytes);
        hot.save_flags();
        hot.with_slot(SlotOp::AddToSlot, Rcx, counter);
        hot.with_slot(SlotOp::AddToRegister, Rcx, Slot::REP_EXCESS);
        hot.compare_with_zero(counter);
        hot.jump_if(Condition::EQUAL, self.out.cold.here());
        hot.restore_flags();

        use Mnemonic::{Cmpsb, Cmpsd, Cmpsq, Cmpsw, Scasb, Scasd, Scasq, Scasw};
        let compares = matches!(
            instruction.mnemonic(),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq
        );
        let stops_when =
            if instruction.has_repne_prefix() { Short::Equal } else { Short::NotEqual };
        self.out.cold.restore_flags();
        let counted_out = self.out.cold.skip(Short::RcxZero);
        let stopped = compares.then(|| self.out.cold.skip(stops_when));
        self.out.cold_exit(ExitKind::Poll, instruction.ip());
        self.out.cold.land(counted_out);
        if let Some(stopped) = stopped {
            self.out.cold.land(stopped);
        }
        self.out.cold_exit(ExitKind::Poll, instruction.next_ip());
    }

    /// Returns whether control can fall through.
    fn branch(&mut self, instruction: &Instruction, bytes: &[u8]) -> bool {
        let (pc, target) = (instruction.ip(), instruction.near_branch_target());
        let kind = if target <= pc { ExitKind::TickingBranch } else { ExitKind::Branch };
        match instruction.flow_control() {
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                self.jump_if(Condition(instruction.condition_code() as u8 - 1), kind, target);
                return true;
            }
            // `loop` and `jrcxz` have only a short form.
            FlowControl::ConditionalBranch => {
                // Of the prefixes, only the one that picks ecx is kept. On AMD processors, an
                // operand-size prefix would cut the host's rip to 16 bits.
                let (prefixes, opcode) = bytes.split_at(bytes.len() - 2);
                if prefixes.contains(&operand::ADDRESS_SIZE_PREFIX) {
                    self.out.hot.put(&[operand::ADDRESS_SIZE_PREFIX]);
                }
                self.out.hot.put(&[opcode[0], 2]);
                let not_taken = self.out.hot.skip(Short::Always);
                self.jump(kind, target);
                self.out.hot.land(not_taken);
                return true;
            }
            FlowControl::UnconditionalBranch => self.jump(kind, target),
            FlowControl::Call => {
                self.span(self.out.hot.here(), pc, Repair::Spilled(None, None));
                let return_address = self.out.hot.push_literal();
                self.jump(kind, target);
                self.out.hot.supply(return_address, instruction.next_ip());
            }
            _ => self.indirect(instruction),
        }
        false
    }

    fn indirect(&mut self, instruction: &Instruction) {
        self.span(self.out.hot.here(), instruction.ip(), Repair::Spilled(Some(R11), None));
        let hot = &mut self.out.hot;
        hot.store(Slot::FIRST_SPILL, R11);
        let flow = instruction.flow_control();
        if flow != FlowControl::Return {
            operand::load_target(hot, instruction);
        } else {
            hot.put(&[0x41, 0x5b]); // pop r11
            if instruction.code() == Code::Retnq_imm16 {
                hot.put(&[0x48, 0x8d, 0xa4, 0x24]); // lea rsp, [rsp + n]
                hot.put(&u32::from(instruction.immediate16()).to_le_bytes());
            }
        }
        let return_address = (flow == FlowControl::IndirectCall).then(|| hot.push_literal());
        hot.store(Slot::SECOND_SPILL, Rcx);
        if self.request.flavour == Flavour::Plain {
            hot.load_constant(Rcx, self.out.table / 8);
            hot.put(&[0x66, 0x44, 0x89, 0xd9]); // mov cx, r11w
            hot.put(&[0xff, 0x24, 0xcd, 0, 0, 0, 0]); // jmp [rcx * 8]
        } else {
            hot.jump(self.miss);
        }
        if let Some(return_address) = return_address {
            hot.supply(return_address, instruction.next_ip());
        }
    }
}
