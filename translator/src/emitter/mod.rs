//! Writes a block's host code.

mod branches;
mod entries;
mod guards;
mod prepayment;
mod runs;

use crate::analysis::{self, ALL_FLAGS, Flags};
use crate::assembler::{Condition, Short, SlotOp};
use crate::block::{Action, Decoded};
use crate::bundle::Heads;
use crate::checks::{self, Check};
use crate::context::{REP_COUNTER, Slot};
use crate::detours::{self, Legs, Way};
use crate::probes::Trigger;
use crate::scratch::Scratch;
use crate::{Entry, ExitKind, Flavour, MAX_HOST_BYTES, Output, Repair, Request, Span, operand};
use alloc::vec::Vec;
use branches::Onward;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind};
pub use prepayment::EarlyExit;
use retake_trace_format::Gpr::{R11, Rcx};

#[derive(Clone, Copy)]
pub struct Next {
    pub pc: u64,
    /// Of an unrolled loop, or 0.
    pub copy: u8,
}

pub struct Emitter<'a, 'b> {
    request: &'a Request<'a>,
    block: &'a Decoded,
    /// In a bundle.
    heads: Option<&'a Heads>,
    /// The bundle's block that will follow.
    pub next: Option<Next>,
    /// The indirect branch at its end most likely leads there.
    pub guesses: bool,
    pub out: &'a mut Output<'b>,
    /// The host address at which the latest run of copied bytes ends.
    copied_until: Option<u64>,
    /// The scratch registers that may not hold the guest's values here.
    pub lost: Scratch,
    /// In a copy of a loop: the ticks that have been counted and are still to come.
    pub prepaid: u8,
    pub early_exits: Vec<EarlyExit>,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub fn new(
        request: &'a Request<'a>,
        block: &'a Decoded,
        heads: Option<&'a Heads>,
        out: &'a mut Output<'b>,
    ) -> Self {
        Self {
            request,
            block,
            heads,
            next: None,
            guesses: false,
            out,
            copied_until: None,
            lost: Scratch::NONE,
            prepaid: 0,
            early_exits: Vec::new(),
        }
    }

    /// Emits the instructions. Returns where control goes on, unless they always leave.
    pub fn body(&mut self, info: &mut InstructionInfoFactory) -> Option<Onward> {
        let (block, request) = (self.block, self.request);
        let is_probed = !request.flavour.is_single() && !request.probes.is_empty();
        let mut checks = block.plan.checks.chunk_by(|a, b| a.before == b.before).peekable();
        let words = request.observation().map_or(Vec::new(), |it| self.begin_run(info, it));
        for (index, instruction) in block.instructions.iter().enumerate() {
            if let Some(checks) = checks.next_if(|checks| checks[0].before == index) {
                self.checks(instruction.ip(), checks, self.flags_needed(index) != 0);
            }
            if request.flavour == Flavour::Stepping {
                self.stop_check(instruction.ip());
            }
            if is_probed {
                for trigger in request.probes.triggers(info, instruction).iter().flatten() {
                    self.probe(instruction.ip(), trigger);
                }
            }
            self.fill_run(&words, index, false);
            let onward = self.instruction(index)?;
            self.fill_run(&words, index, true);
            if index + 1 == block.instructions.len() || self.is_crowded() {
                return Some(onward);
            }
        }
        unreachable!("a block has instructions")
    }

    /// Whether the block must end for lack of room. Only filters and detours can take so much.
    fn is_crowded(&self) -> bool {
        self.out.hot.used.max(self.out.cold.used) > MAX_HOST_BYTES / 2
    }

    /// The flags that must be the guest's before the block's instruction `index`.
    fn flags_needed(&self, index: usize) -> Flags {
        let Request { guarded, flavour, probes, .. } = *self.request;
        // A guarded block may be stale, and the code that replaced it may need the flags.
        if guarded || flavour == Flavour::Stepping || probes.exact_flags {
            return ALL_FLAGS;
        }
        analysis::flags_needed(self.block, index, |pc, _| {
            self.head_at(pc).map_or(ALL_FLAGS, |it| it.flags)
        })
    }

    #[inline]
    pub fn reload(&mut self, wanted: Scratch) {
        self.out.hot.reload(&mut self.lost, wanted);
    }

    fn span(&mut self, host: u64, pc: u64, repair: Repair) {
        let (host, prepaid) = ((host - self.out.base) as u32, self.prepaid);
        self.out.spans.push(Span { pc, host, repair, prepaid });
    }

    fn leave(&mut self, kind: ExitKind, pc: u64) {
        self.out.hot.jump(self.out.cold.here());
        self.out.cold_exit(kind, pc);
    }

    fn checks(&mut self, pc: u64, checks: &[Check], flags_are_live: bool) {
        let is_fine = self.request.flavour == Flavour::FinelyChecked;
        checks::emit(self.out, &mut self.lost, checks, flags_are_live, is_fine);
        if is_fine {
            return self.out.cold_exit(ExitKind::Miss, pc);
        }
        if self.prepaid != 0 {
            self.out.cold.add_to_slot_quietly(self.counter(), self.prepaid);
        }
        let site = self.out.cold.jump_to_next();
        self.out.branch_exit(pc, Flavour::FinelyChecked, Entry::Bare, Some(site));
    }

    /// Leaves if `pc` is where the runtime wants to stop.
    fn stop_check(&mut self, pc: u64) {
        let hot = &mut self.out.hot;
        self.lost |= Scratch::R11;
        hot.store(Slot::SECOND_SPILL, Rcx);
        hot.load(R11, Slot::STOP_PC);
        hot.load_constant(Rcx, pc.wrapping_neg());
        hot.add_quietly(Rcx, R11);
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
        self.reload(Scratch::BOTH);
        if let Trigger::If(filter) = trigger {
            self.span(self.out.hot.here(), pc, Repair::Filter(filter.borrowed));
        }
        trigger.emit(&mut self.out.hot, &mut self.out.cold, pc);
        self.out.cold_exit(ExitKind::Probe, pc);
        self.out.set_site(self.out.hot.here());
    }

    fn bytes_of(&self, instruction: &Instruction) -> &'a [u8] {
        &self.request.code[(instruction.ip() - self.request.pc) as usize..][..instruction.len()]
    }

    #[inline]
    fn instruction(&mut self, index: usize) -> Option<Onward> {
        let (instruction, action) = (&self.block.instructions[index], self.block.actions[index]);
        let pc = instruction.ip();
        if let Some(legs) = self.block.plan.detour_of(index) {
            return self.detour(index, legs);
        }
        let addend = operand::addend(instruction, self.request.flavour);
        match action {
            Action::Run => {
                self.ordinary(instruction, addend);
                if instruction.flow_control() == FlowControl::Interrupt {
                    // `int 4` traps with rip past itself, which must not be in the next span.
                    self.out.hot.put(&[0x90]);
                }
                return Some(Onward::past(instruction));
            }
            Action::Branch => return self.branch(instruction, addend),
            Action::RunAndLeave(kind) => {
                self.ordinary(instruction, addend);
                self.leave(kind, if kind == ExitKind::Paused { instruction.next_ip() } else { pc });
            }
            Action::Leave(kind @ ExitKind::Syscall) => self.out.hot_exit(kind, pc),
            Action::Leave(kind) => self.leave(kind, pc),
            Action::Undefined => self.copy(pc, &[0x0f, 0x0b]),
        }
        None
    }

    /// The instruction's action is to run or to branch.
    fn detour(&mut self, index: usize, legs: &Legs) -> Option<Onward> {
        let instruction = &self.block.instructions[index];
        let counts = self.request.flavour == Flavour::FinelyChecked;
        self.reload(Scratch::BOTH);
        self.span(self.out.hot.here(), instruction.ip(), detours::repair());
        for leg in legs.iter().flatten() {
            leg.approach(&mut self.out.hot, &mut self.out.cold, counts);
            self.out.cold_exit(ExitKind::Miss, instruction.ip());
        }
        let moved = legs.iter().flatten().find(|leg| leg.way != Way::Private);
        let in_place = operand::addend(instruction, self.request.flavour);
        let addend = moved.map(|_| Slot::REDIRECTION).or(in_place);
        if self.block.actions[index] == Action::Branch {
            return self.branch(instruction, addend);
        }
        // The real store comes first, since only that can fault.
        if moved.is_some_and(|leg| leg.way == Way::Store) {
            self.ordinary(instruction, in_place);
        }
        self.ordinary(instruction, addend);
        if let Some(update) = moved.filter(|leg| leg.way == Way::Update) {
            self.reload(Scratch::BOTH);
            self.span(self.out.hot.here(), instruction.next_ip(), detours::repair());
            update.publish(&mut self.out.hot);
        }
        Some(Onward::past(instruction))
    }

    /// `addend` is added to the address of its operand.
    #[inline]
    fn ordinary(&mut self, instruction: &Instruction, addend: Option<Slot>) {
        let (bytes, named) = (self.bytes_of(instruction), Scratch::named_by(instruction));
        if self.lost & named != Scratch::NONE {
            self.reload(Scratch::read_by(instruction));
            self.lost = self.lost & !named;
        }
        if addend.is_some() || instruction.is_ip_rel_memory_operand() {
            let (hot, lost) = (&mut self.out.hot, &mut self.lost);
            let start = hot.here();
            let spilled = operand::rewrite(hot, lost, instruction, bytes, addend);
            self.span(start, instruction.ip(), Repair::Spilled(spilled, None));
        } else if analysis::is_repeated(instruction) {
            self.repeated(instruction, bytes);
        } else {
            self.copy(instruction.ip(), bytes);
        }
        if named != Scratch::NONE {
            for register in Scratch::written_by(instruction).registers() {
                self.out.hot.store(Slot::home(register), register);
            }
        }
    }

    #[inline]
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
}
