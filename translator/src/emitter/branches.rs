//! Branches, calls and returns.
//!
//! The processor predicts a return only if a real `call` came before it. So a **paired** call is
//! one, made with rsp pointing into a table of return addresses, at the place that the low 16 bits
//! of the guest's rsp choose. The guest's stack only ever holds guest addresses. A return goes to
//! whatever the table holds there, and that code makes sure that it is the one which is wanted.

use super::Emitter;
use crate::assembler::{Condition, Short};
use crate::context::Slot;
use crate::scratch::Scratch;
use crate::{
    Buffer, Entry, Exit, ExitKind, Output, Repair, Routines, Translator, interrupt_return, operand,
};
use iced_x86::{Code, FlowControl, Instruction};
use retake_trace_format::Gpr::{R10, R11, Rcx, Rsp};

#[derive(Clone, Copy)]
enum Way {
    Jump,
    If(Condition),
    Call,
}

impl Translator {
    /// Must come before any block, and says what [`Output::routines`] is to be from then on.
    pub fn emit_routines(out: &mut Output) -> Routines {
        out.routines.leave = out.emit_leave();
        out.routines.miss = out.cold.here();
        out.cold.store(Slot::PC, R11);
        out.cold.copy(Rcx, R10);
        out.cold_exit(ExitKind::IndirectBranch, 0);
        out.routines.stray_return = out.cold.here();
        out.cold.copy(Rsp, Rcx);
        out.routines.look_up = out.cold.here();
        jump_through_table(&mut out.cold, out.host.tables[0]);
        out.routines
    }
}

/// With the target in r11, and the guest's rcx in r10.
fn jump_through_table(out: &mut Buffer, table: u64) {
    out.load_constant(Rcx, table / 8);
    out.put(&[0x66, 0x44, 0x89, 0xd9]); // mov cx, r11w
    out.put(&[0xff, 0x24, 0xcd, 0, 0, 0, 0]); // jmp [rcx * 8]
}

impl Emitter<'_, '_> {
    /// The scratch registers that a branch to `pc` must leave whole, if that is in the bundle.
    pub fn scratch_expected_at(&self, pc: u64) -> Option<Scratch> {
        Some(self.heads?.find(pc)?.scratch)
    }

    /// Readies the scratch registers for a direct branch, and returns the entry that it takes.
    fn prepare(&mut self, pc: u64, entry: Entry) -> Entry {
        let usual = self.request.flavour.scratch();
        match self.scratch_expected_at(pc) {
            Some(expected) => self.reload(expected),
            // This branch has never been taken, so the work is left to its target.
            None if self.heads.is_some() && usual != Scratch::NONE => return entry.bare(),
            None => self.reload(usual),
        }
        entry
    }

    /// For where the block's instructions end.
    pub fn continue_at(&mut self, pc: u64) {
        let entry = self.prepare(pc, Entry::Plain);
        self.transfer(Way::Jump, pc, entry);
    }

    fn transfer(&mut self, way: Way, pc: u64, entry: Entry) {
        let flavour = self.request.flavour;
        let flavour = if entry.ticks() { flavour.after_tick() } else { flavour };
        let head = self.heads.and_then(|heads| heads.find(pc));
        let hot = &mut self.out.hot;
        let opcode = match way {
            Way::Jump => &[0xe9][..],
            Way::If(condition) => &[0x0f, 0x80 | condition.0],
            Way::Call => &[0xe8],
        };
        if head.is_some() {
            hot.put(opcode);
            let (site, kind) = (hot.here(), ExitKind::Branch);
            hot.put(&[0; 4]);
            let exit = Exit { pc, site, kind, flavour, entry, is_bundled: true };
            return self.out.branches.push(exit);
        }
        hot.keep_whole(opcode.len() as u64);
        hot.put(opcode);
        let site = hot.displacement_to(self.out.cold.here());
        if entry.is_call() {
            self.out.cold.copy(Rsp, R10);
        }
        self.out.branch_exit(pc, flavour, entry, site);
    }

    /// Returns whether control can fall through.
    pub(super) fn branch(&mut self, index: usize, addend: Option<Slot>) -> bool {
        let instruction = &self.block.instructions[index];
        let target = instruction.near_branch_target();
        let entry = Entry::of_branch(instruction, self.request.flavour);
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => {
                let entry = self.prepare(target, entry);
                self.conditional(instruction, entry);
                return true;
            }
            FlowControl::UnconditionalBranch => {
                let entry = self.prepare(target, entry);
                self.transfer(Way::Jump, target, entry);
            }
            FlowControl::Call => {
                self.span(self.out.hot.here(), instruction.ip(), Repair::Spilled(None, None));
                self.push_return_address(instruction);
                if entry.is_call() {
                    self.paired_call(index, |this| this.transfer(Way::Call, target, entry));
                    return true;
                }
                let entry = self.prepare(target, entry);
                self.transfer(Way::Jump, target, entry);
            }
            _ => return self.indirect(index, addend),
        }
        false
    }

    fn conditional(&mut self, instruction: &Instruction, entry: Entry) {
        let target = instruction.near_branch_target();
        if instruction.is_jcc_short_or_near() {
            let condition = Condition(instruction.condition_code() as u8 - 1);
            return self.transfer(Way::If(condition), target, entry);
        }
        // `loop` and `jrcxz` have only a short form. Of the prefixes, only the one that picks ecx is
        // kept. On AMD processors, an operand-size prefix would cut the host's rip to 16 bits.
        let (prefixes, opcode) = self.bytes_of(instruction).split_at(instruction.len() - 2);
        if prefixes.contains(&operand::ADDRESS_SIZE_PREFIX) {
            self.out.hot.put(&[operand::ADDRESS_SIZE_PREFIX]);
        }
        self.out.hot.put(&[opcode[0], 2]);
        let not_taken = self.out.hot.skip(Short::Always);
        self.transfer(Way::Jump, target, entry);
        self.out.hot.land(not_taken);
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

    /// `call` emits the real call, whose target finds the guest's rsp in r10.
    fn paired_call(&mut self, index: usize, call: impl FnOnce(&mut Self)) {
        let hot = &mut self.out.hot;
        hot.load_constant(R10, self.out.host.returns / 8);
        hot.put(&[0x66, 0x41, 0x89, 0xe2]); // mov r10w, sp
        // The return looks once it has popped a word, and so 8 places further on.
        hot.with_address(0x8d, R10, None, Some((R10, 8)), 8 * 8 + 8); // lea
        let to_look_up = hot.stepping_stone(self.out.routines.look_up, false);
        hot.on_registers(&[0x87], R10 as u8, Rsp); // xchg
        call(self);
        self.return_entry(self.block.instructions[index].next_ip(), index + 1, to_look_up);
    }

    /// Returns whether control can fall through.
    fn indirect(&mut self, index: usize, addend: Option<Slot>) -> bool {
        let (instruction, flavour) = (&self.block.instructions[index], self.request.flavour);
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
            self.out.hot.with_address(0x8d, Rsp, Some(Rsp), None, instruction.immediate16().into());
        }
        if flow == FlowControl::IndirectCall {
            self.push_return_address(instruction);
        }
        let host = self.out.host;
        if flow == FlowControl::IndirectCall && flavour.pairs_returns() {
            self.paired_call(index, |this| {
                let Output { hot, cold, .. } = this.out;
                hot.put(&[0xe8]);
                hot.displacement_to(cold.here());
                cold.copy(Rsp, R10);
                cold.copy(R10, Rcx);
                jump_through_table(cold, host.tables[0]);
            });
            return true;
        }
        let hot = &mut self.out.hot;
        hot.copy(R10, Rcx);
        if instruction.code() == Code::Retnq && flavour.pairs_returns() {
            hot.load_constant(Rcx, host.returns / 8);
            hot.put(&[0x66, 0x89, 0xe1]); // mov cx, sp
            hot.with_address(0x8d, Rcx, None, Some((Rcx, 8)), 0); // lea
            hot.on_registers(&[0x87], Rcx as u8, Rsp); // xchg
            hot.put(&[0xc3]);
        } else if let Some(table) = flavour.table() {
            jump_through_table(hot, host.tables[table]);
        } else {
            hot.jump(self.out.routines.miss);
        }
        false
    }
}
