//! Branches, calls and returns, and the end of a block.

use super::{Emitter, Next};
use crate::assembler::{Condition, Short};
use crate::bundle::Facts;
use crate::context::Slot;
use crate::scratch::Scratch;
use crate::{
    Buffer, Entry, Exit, ExitKind, Output, Repair, Routines, Translator, interrupt_return, operand,
};
use iced_x86::{Code, FlowControl, Instruction};
use retake_trace_format::Gpr::{R10, R11, Rcx, Rsp};

/// Where control goes after the code so far, with no jump emitted for it yet.
#[derive(Clone, Copy)]
pub struct Onward {
    pub pc: u64,
    pub entry: Entry,
}

impl Onward {
    pub fn past(instruction: &Instruction) -> Self {
        Self { pc: instruction.next_ip(), entry: Entry::Plain }
    }
}

impl Translator {
    /// Must come before any block, and says what [`Output::routines`] is to be from then on.
    pub fn emit_routines(out: &mut Output) -> Routines {
        out.routines.leave = out.emit_leave();
        out.routines.miss = out.cold.here();
        out.cold.store(Slot::PC, R11);
        out.cold.copy(Rcx, R10);
        out.cold_exit(ExitKind::IndirectBranch, 0);
        out.routines
    }
}

impl<'a> Emitter<'a, '_> {
    /// If the bundle has a block at `pc`.
    pub(super) fn head_at(&self, pc: u64) -> Option<&'a Facts> {
        self.heads?.find(pc)
    }

    /// Ends the block. Returns whether it falls into the block that comes next.
    pub fn finish(&mut self, onward: Onward) -> bool {
        let next = self.next.filter(|next| next.pc == onward.pc);
        let (head, copy) = (self.head_at(onward.pc), next.map_or(0, |next| next.copy));
        if let Some(head) = head.filter(|_| copy != 0) {
            if onward.entry.ticks() && !head.prepays {
                self.tick_in_passing(onward.pc, copy, head.flags);
            }
            self.reload(head.scratch);
            return true;
        }
        let Onward { pc, mut entry } = self.refund(onward);
        if let Some(head) = head.filter(|head| next.is_some() || !head.prepays) {
            let first = head.first_entry();
            if next.is_some() && first == entry {
                self.reload(head.scratch);
                return true;
            } else if core::mem::replace(&mut entry, Entry::Plain).ticks() {
                // Rare paths jump back to common ones, which are so spared a prologue.
                self.tick_in_passing(pc, 0, head.flags);
            }
            if next.is_some() && self.pass_through(pc, first, head) {
                return true;
            }
        }
        let onward = self.prepare(Onward { pc, entry });
        self.transfer(None, onward);
        false
    }

    /// Readies the scratch registers for a direct branch, and says which entry that then needs.
    fn prepare(&mut self, onward: Onward) -> Onward {
        let usual = self.request.flavour.scratch();
        match self.head_at(onward.pc) {
            Some(head) => self.reload(head.scratch),
            // This branch has not been seen taken, so the work is left to its target.
            None if self.heads.is_some() => {
                return Onward { entry: onward.entry.bare(), ..onward };
            }
            None => self.reload(usual),
        }
        onward
    }

    fn transfer(&mut self, condition: Option<Condition>, Onward { pc, entry }: Onward) {
        let own = self.request.flavour;
        let flavour = if entry.ticks() { own.after_tick() } else { own }.unsampled();
        let opcode = match condition {
            None => &[0xe9][..],
            Some(condition) => &[0x0f, 0x80 | condition.0],
        };
        let is_inside = self.head_at(pc).is_some();
        let hot = &mut self.out.hot;
        if is_inside {
            hot.put(opcode);
            let site = hot.here();
            hot.put(&[0; 4]);
            return self.out.branches.push(Exit {
                pc,
                site,
                kind: ExitKind::Branch,
                flavour,
                entry,
            });
        }
        hot.keep_whole(opcode.len() as u64);
        hot.put(opcode);
        let site = hot.displacement_to(self.out.cold.here());
        let can_link = !own.is_single() && own == own.unsampled();
        self.out.branch_exit(pc, flavour, entry, can_link.then_some(site));
    }

    /// `addend` is added to the address of its operand.
    pub(super) fn branch(
        &mut self,
        instruction: &Instruction,
        addend: Option<Slot>,
    ) -> Option<Onward> {
        let taken = Onward { pc: instruction.near_branch_target(), entry: Entry::of(instruction) };
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => return Some(self.conditional(instruction, taken)),
            FlowControl::UnconditionalBranch => {}
            FlowControl::Call => {
                self.span(self.out.hot.here(), instruction.ip(), Repair::Spilled(None, None));
                self.push_return_address(instruction);
            }
            _ => return self.indirect(instruction, addend),
        }
        Some(taken)
    }

    fn conditional(&mut self, instruction: &Instruction, taken: Onward) -> Onward {
        let passed = Onward::past(instruction);
        if instruction.is_jcc_short_or_near() {
            let condition = Condition(instruction.condition_code() as u8 - 1);
            let (condition, aside, onward) = match self.next.is_some_and(|next| next.pc == taken.pc)
                && passed.pc == self.block.end
            {
                true => (condition.negated(), passed, taken),
                false => (condition, taken, passed),
            };
            if self.prepaid == 0 {
                let aside = self.prepare(aside);
                self.transfer(Some(condition), aside);
            } else {
                self.exit_early(condition, aside);
            }
            return onward;
        }
        // `loop` and `jrcxz` have only a short form. Of the prefixes, only the one that picks ecx is
        // kept. On AMD processors, an operand-size prefix would cut the host's rip to 16 bits.
        let taken = self.prepare(taken);
        let (prefixes, opcode) = self.bytes_of(instruction).split_at(instruction.len() - 2);
        if prefixes.contains(&operand::ADDRESS_SIZE_PREFIX) {
            self.out.hot.put(&[operand::ADDRESS_SIZE_PREFIX]);
        }
        self.out.hot.put(&[opcode[0], 2]);
        let not_taken = self.out.hot.skip(Short::Always);
        self.transfer(None, taken);
        self.out.hot.land(not_taken);
        passed
    }

    fn push_return_address(&mut self, instruction: &Instruction) {
        let hot = &mut self.out.hot;
        if let Ok(address) = i32::try_from(instruction.next_ip()) {
            hot.put(&[0x68]);
            hot.put(&address.to_le_bytes());
        } else {
            // Two pushes of half a word each would stall the load that pops it.
            self.lost |= Scratch::R10;
            hot.load_address(R10, instruction.next_ip());
            hot.put(&[0x41, 0x52]); // push r10
        }
    }

    /// Goes onward only if it guesses.
    fn indirect(&mut self, instruction: &Instruction, addend: Option<Slot>) -> Option<Onward> {
        let flow = instruction.flow_control();
        self.reload(Scratch::named_by(instruction));
        self.span(self.out.hot.here(), instruction.ip(), Repair::Spilled(None, None));
        if flow != FlowControl::Return {
            operand::load_target(&mut self.out.hot, instruction, addend);
        } else if instruction.code() == Code::Iretq {
            self.out.hot.store(Slot::SECOND_SPILL, Rcx);
            interrupt_return::pop_frame(&mut self.out.hot, &mut self.out.cold);
            self.out.cold_exit(ExitKind::Special, instruction.ip());
        } else {
            self.out.hot.put(&[0x41, 0x5b]); // pop r11
        }
        if instruction.code() == Code::Retnq_imm16 {
            let popped = instruction.immediate16().into();
            self.out.hot.with_address(0x8d, Rsp, Some(Rsp), None, popped); // lea
        } else if flow == FlowControl::IndirectCall {
            self.push_return_address(instruction);
        }
        self.out.hot.copy(R10, Rcx);
        let table = self.request.flavour.table().map(|table| self.out.host.tables[table]);
        match (table, self.next.filter(|_| self.guesses)) {
            (None, _) => _ = self.out.hot.jump(self.out.routines.miss),
            (Some(table), None) => look_up(&mut self.out.hot, table),
            (Some(table), Some(Next { pc, .. })) => {
                let otherwise = self.out.cold.here();
                look_up(&mut self.out.cold, table);
                self.guess(pc, otherwise);
                return Some(Onward { pc, entry: Entry::Plain });
            }
        }
        None
    }
}

/// Jumps to the first entry in the slot of r11. It overwrites rcx.
fn look_up(out: &mut Buffer, table: u64) {
    out.load_constant(Rcx, table / 8);
    out.put(&[0x66, 0x44, 0x89, 0xd9]); // mov cx, r11w
    out.put(&[0xff, 0x24, 0xcd, 0, 0, 0, 0]); // jmp [rcx * 8]
}
