//! Writes a block's host code.

use crate::assembler::{Condition, Short, SlotOp};
use crate::block::Action;
use crate::checks::{self, Check};
use crate::context::{REP_COUNTER, Slot, counter_for};
use crate::detours::{self, Legs, Way};
use crate::probes::{Trigger, Triggers};
use crate::{
    CHAIN_OFFSET, Entry, Exit, ExitKind, Flavour, MAX_HOST_BYTES, Output, Repair, Request, Span,
    TABLE_SLOTS, analysis, interrupt_return, operand,
};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind};
use retake_trace_format::Gpr::{R11, Rax, Rcx};
use retake_trace_format::PAGE;

impl Output<'_> {
    fn offset(&self, address: u64) -> u32 {
        (address - self.base) as u32
    }

    /// Ends a stub in the cold buffer.
    pub(crate) fn cold_exit(&mut self, kind: ExitKind, pc: u64) {
        self.cold.store_constant(Slot::EXIT, self.exits.len() as u32);
        self.cold.jump_through(Slot::LEAVE);
        self.exits.push(Exit { pc, site: 0, kind, flavour: Flavour::Plain });
    }

    fn set_site(&mut self, address: u64, flavour: Flavour) {
        let site = self.offset(address);
        let exit = self.exits.last_mut().expect("the exit was just added");
        (exit.site, exit.flavour) = (site, flavour);
    }
}

pub struct Emitter<'a, 'b> {
    request: &'a Request<'a>,
    miss: u64,
    out: &'a mut Output<'b>,
    /// The host address at which the latest run of copied bytes ends.
    copied_until: Option<u64>,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub fn new(request: &'a Request<'a>, miss: u64, out: &'a mut Output<'b>) -> Self {
        Self { request, miss, out, copied_until: None }
    }

    /// Whether the block must end for lack of room. Only filters and detours can take so much.
    pub fn is_crowded(&self) -> bool {
        self.out.hot.used.max(self.out.cold.used) > MAX_HOST_BYTES / 2
    }

    fn span(&mut self, host: u64, pc: u64, repair: Repair) {
        let host = self.out.offset(host);
        self.out.spans.push(Span { pc, host, repair });
    }

    pub fn jump(&mut self, kind: ExitKind, pc: u64) {
        self.out.hot.keep_whole(1);
        let site = self.out.hot.jump(self.out.cold.here());
        self.leave(kind, pc, site);
    }

    fn jump_if(&mut self, condition: Condition, kind: ExitKind, pc: u64) {
        self.out.hot.keep_whole(2);
        let site = self.out.hot.jump_if(condition, self.out.cold.here());
        self.leave(kind, pc, site);
    }

    fn leave(&mut self, kind: ExitKind, pc: u64, site: u64) {
        let flavour = self.request.flavour;
        self.out.cold_exit(kind, pc);
        self.out
            .set_site(site, if kind == ExitKind::Branch { flavour } else { flavour.after_tick() });
    }

    pub fn checks(&mut self, pc: u64, checks: &[Check], flags_are_live: bool) {
        let is_fine = self.request.flavour == Flavour::FinelyChecked;
        checks::emit(&mut self.out.hot, &mut self.out.cold, checks, flags_are_live, is_fine);
        if is_fine {
            return self.out.cold_exit(ExitKind::Miss, pc);
        }
        self.out.cold.keep_whole(1);
        let site = self.out.cold.jump(self.out.cold.here() + 5);
        self.out.cold_exit(ExitKind::Branch, pc);
        self.out.set_site(site, Flavour::FinelyChecked);
    }

    /// Emits what comes before the body. Returns the address to enter at, and that of the body.
    pub fn entry(&mut self, instructions: &[Instruction]) -> (u64, u64) {
        let entry = self.tick(instructions);
        let body = self.out.hot.here();
        if self.request.entry != Entry::Plain {
            self.out.set_site(body, self.request.flavour);
        }
        (entry, body)
    }

    fn tick(&mut self, instructions: &[Instruction]) -> u64 {
        let Request { pc, entry: kind, guarded, flavour, .. } = *self.request;
        let counter = Slot::counter(counter_for(pc));
        if kind == Entry::Plain {
            return self.out.hot.here();
        }
        // A guarded block may be stale, and the code that replaced it may need the flags.
        let may_clobber = kind == Entry::Ticking
            && flavour != Flavour::Stepping
            && !guarded
            && !self.request.probes.exact_flags;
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
    pub fn guard(&mut self, code: &[u8]) {
        let pc = self.request.pc;
        if self.request.flavour.is_checked() {
            checks::emit(
                &mut self.out.hot,
                &mut self.out.cold,
                &[Check::of_code(pc, code.len())],
                true,
                false,
            );
            self.out.cold_exit(ExitKind::Miss, pc);
        }
        self.span(self.out.hot.here(), pc, Repair::Spilled(Some(R11), Some(Rax)));
        self.out.hot.store(Slot::FIRST_SPILL, R11);
        self.out.hot.save_flags();
        self.compare_code(pc, code, ExitKind::Stale);
        // A replay runs what the shadow holds, so the runtime must first bring that up to date.
        if let Some(distance_of) = self.request.detours.distance_of {
            let (first, rest) = code.split_at(code.len().min((PAGE - pc % PAGE) as usize));
            for (start, part) in [(pc, first), (pc + first.len() as u64, rest)] {
                let distance = distance_of(start);
                if distance != 0 && !part.is_empty() {
                    self.compare_code(start.wrapping_add(distance), part, ExitKind::Miss);
                }
            }
        }
        self.out.hot.restore_flags();
        self.out.hot.load(R11, Slot::FIRST_SPILL);
    }

    /// The part of a guard that leaves with `kind` unless the bytes at `address` are `code`.
    fn compare_code(&mut self, address: u64, code: &[u8], kind: ExitKind) {
        let differs = self.out.cold.here();
        self.out.cold.restore_flags();
        self.out.cold.load(R11, Slot::FIRST_SPILL);
        self.out.cold_exit(kind, self.request.pc);

        let hot = &mut self.out.hot;
        hot.load_constant(R11, address);
        let (width, opcode) = if code.len() < 4 { (1, 0x80) } else { (4, 0x81) };
        for start in (0..code.len()).step_by(width) {
            let start = start.min(code.len() - width);
            hot.put(&[0x41, opcode, 0xbb]); // cmp [r11 + start], bytes
            hot.put(&(start as u32).to_le_bytes());
            hot.put(&code[start..start + width]);
            hot.jump_if(Condition::NOT_EQUAL, differs);
        }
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

    fn probe(&mut self, pc: u64, trigger: &Trigger) {
        if let Trigger::If(filter) = trigger {
            self.span(self.out.hot.here(), pc, Repair::Filter(filter.borrowed));
        }
        trigger.emit(&mut self.out.hot, &mut self.out.cold, pc);
        self.out.cold_exit(ExitKind::Probe, pc);
        self.out.set_site(self.out.hot.here(), self.request.flavour);
    }

    /// Returns whether control can fall through.
    pub fn instruction(
        &mut self,
        instruction: &Instruction,
        action: Action,
        triggers: &Triggers,
        legs: Option<&Legs>,
    ) -> bool {
        let pc = instruction.ip();
        if self.request.flavour == Flavour::Stepping {
            self.stop_check(pc);
        }
        for trigger in triggers.iter().flatten() {
            self.probe(pc, trigger);
        }
        let start = (pc - self.request.pc) as usize;
        let bytes = &self.request.code[start..start + instruction.len()];
        if let Some(legs) = legs {
            return self.detour(instruction, bytes, action, legs);
        }
        let addend = operand::addend(instruction, self.request.flavour);
        match action {
            Action::Run => {
                self.ordinary(instruction, bytes, addend);
                if instruction.flow_control() == FlowControl::Interrupt {
                    // `int 4` traps with rip past itself, which must not be in the next span.
                    self.out.hot.put(&[0x90]);
                }
                return true;
            }
            Action::Branch => return self.branch(instruction, bytes, addend),
            Action::RunAndLeave(kind) => {
                self.ordinary(instruction, bytes, addend);
                self.jump(kind, if kind == ExitKind::Paused { instruction.next_ip() } else { pc });
            }
            Action::Leave(kind) => self.jump(kind, pc),
            Action::Undefined => self.copy(pc, &[0x0f, 0x0b]),
        }
        false
    }

    /// Returns whether control can fall through. `action` is to run or to branch.
    fn detour(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        action: Action,
        legs: &Legs,
    ) -> bool {
        let counts = self.request.flavour == Flavour::FinelyChecked;
        self.span(self.out.hot.here(), instruction.ip(), detours::repair());
        for leg in legs.iter().flatten() {
            leg.approach(&mut self.out.hot, &mut self.out.cold, counts);
            self.out.cold_exit(ExitKind::Miss, instruction.ip());
        }
        let moved = legs.iter().flatten().find(|leg| leg.way != Way::Private);
        let in_place = operand::addend(instruction, self.request.flavour);
        let addend = moved.map(|_| Slot::REDIRECTION).or(in_place);
        if action == Action::Branch {
            return self.branch(instruction, bytes, addend);
        }
        // The real store comes first, since only that can fault.
        if moved.is_some_and(|leg| leg.way == Way::Store) {
            self.ordinary(instruction, bytes, in_place);
        }
        self.ordinary(instruction, bytes, addend);
        if let Some(update) = moved.filter(|leg| leg.way == Way::Update) {
            self.span(self.out.hot.here(), instruction.next_ip(), detours::repair());
            update.publish(&mut self.out.hot);
        }
        true
    }

    /// `addend` is added to the address of its operand.
    fn ordinary(&mut self, instruction: &Instruction, bytes: &[u8], addend: Option<Slot>) {
        if addend.is_some() || instruction.is_ip_rel_memory_operand() {
            let start = self.out.hot.here();
            let spilled = operand::rewrite(&mut self.out.hot, instruction, bytes, addend);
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
        self.out.cold_exit(ExitKind::Repeating, instruction.ip());
        self.out.cold.land(counted_out);
        if let Some(stopped) = stopped {
            self.out.cold.land(stopped);
        }
        self.out.cold_exit(ExitKind::Poll, instruction.next_ip());
    }

    /// Returns whether control can fall through.
    fn branch(&mut self, instruction: &Instruction, bytes: &[u8], addend: Option<Slot>) -> bool {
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
            _ => self.indirect(instruction, addend),
        }
        false
    }

    fn indirect(&mut self, instruction: &Instruction, addend: Option<Slot>) {
        self.span(self.out.hot.here(), instruction.ip(), Repair::Spilled(Some(R11), None));
        self.out.hot.store(Slot::FIRST_SPILL, R11);
        let flow = instruction.flow_control();
        if flow != FlowControl::Return {
            operand::load_target(&mut self.out.hot, instruction, addend);
        } else if instruction.code() == Code::Iretq {
            self.out.hot.store(Slot::SECOND_SPILL, Rcx);
            interrupt_return::pop_frame(&mut self.out.hot, &mut self.out.cold);
            self.out.cold_exit(ExitKind::Special, instruction.ip());
        } else {
            let hot = &mut self.out.hot;
            hot.put(&[0x41, 0x5b]); // pop r11
            if instruction.code() == Code::Retnq_imm16 {
                hot.put(&[0x48, 0x8d, 0xa4, 0x24]); // lea rsp, [rsp + n]
                hot.put(&u32::from(instruction.immediate16()).to_le_bytes());
            }
        }
        let hot = &mut self.out.hot;
        let return_address = (flow == FlowControl::IndirectCall).then(|| hot.push_literal());
        hot.store(Slot::SECOND_SPILL, Rcx);
        if let Some(table) = self.request.flavour.table() {
            hot.load_constant(Rcx, self.out.table / 8 + (table * TABLE_SLOTS) as u64);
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
