//! Frames of code that has no unwind table, as all of musl can be.
//!
//! Where a symbol says where the function starts, its instructions are followed to see what they
//! do to the stack. Otherwise the frame pointer is trusted.

use std::collections::HashSet;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use retake_trace_format::Gpr;

use super::{CALLEE_SAVED, Frame, read_word, unreadable};
use crate::Memory;
use crate::program::Program;
use crate::symbols::Kind;

const INSTRUCTION_LIMIT: usize = 20_000;

#[derive(Clone)]
pub struct Layout {
    /// The canonical frame address is `base + offset`.
    pub base: Gpr,
    pub offset: i64,
    /// By register, how far below that address the caller's value is.
    saved: [Option<i64>; 16],
    /// Nothing says what became of the registers that are not in `saved`.
    is_guess: bool,
    is_outermost: bool,
}

impl Layout {
    const AT_ENTRY: Self =
        Self { base: Gpr::Rsp, offset: 8, saved: [None; 16], is_guess: false, is_outermost: false };

    fn by_frame_pointer() -> Self {
        let mut layout = Self { base: Gpr::Rbp, offset: 16, is_guess: true, ..Self::AT_ENTRY };
        layout.saved[Gpr::Rbp as usize] = Some(16);
        layout
    }

    pub fn cfa(&self, frame: &Frame) -> Option<u64> {
        let base = frame.get(self.base).filter(|&base| base != 0)?;
        Some(base.wrapping_add_signed(self.offset))
    }

    pub fn caller(&self, frame: &Frame, memory: &mut dyn Memory) -> Result<Option<Frame>, String> {
        if self.is_outermost || frame.get(self.base) == Some(0) {
            return Ok(None);
        }
        let lost = || format!("the code at {:#x} has no unwind table or frame pointer", frame.pc);
        let cfa = self.cfa(frame).ok_or_else(lost)?;
        let slot = cfa.wrapping_sub(8);
        let pc = read_word(memory, slot);
        let pc = pc.ok_or_else(|| if self.is_guess { lost() } else { unreadable(slot) })?;
        let mut caller = frame.returning_to(pc, cfa);
        for register in CALLEE_SAVED.map(|register| register as usize) {
            if let Some(depth) = self.saved[register] {
                caller.gpr[register] = read_word(memory, cfa.wrapping_sub(depth as u64));
            } else if self.is_guess {
                caller.gpr[register] = None;
            }
        }
        Ok(Some(caller))
    }
}

/// What is known on one path through a function.
#[derive(Clone)]
struct State {
    layout: Layout,
    /// How far rsp is below the canonical frame address.
    depth: Option<i64>,
}

impl State {
    fn apply(&mut self, instruction: &Instruction) {
        let operand = |index| {
            (instruction.op_kind(index) == OpKind::Register).then(|| instruction.op_register(index))
        };
        let (first, second) = (operand(0), operand(1));
        let saved = CALLEE_SAVED.into_iter().find(|&it| {
            first.is_some_and(|first| first.is_gpr64() && first.number() == it as usize)
        });
        let layout = &mut self.layout;
        let frame_depth = (layout.base == Gpr::Rbp).then_some(layout.offset);
        let moved = |by: i64| self.depth.and_then(|depth| depth.checked_add(by));
        let immediate = instruction.try_immediate(1).ok().map(|value| i64::from(value as i32));
        match (instruction.mnemonic(), first, second) {
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
                self.depth = moved(8);
                if let Some(slot) = saved.map(|it| &mut layout.saved[it as usize]) {
                    *slot = slot.or(self.depth);
                }
            }
            (Mnemonic::Pop | Mnemonic::Popfq, ..) => {
                if let Some(register) = saved.filter(|&it| layout.saved[it as usize] == self.depth)
                {
                    layout.saved[register as usize] = None;
                    layout.base = if register == Gpr::Rbp { Gpr::Rsp } else { layout.base };
                }
                self.depth = moved(-8);
            }
            (Mnemonic::Leave, ..) => {
                self.depth = frame_depth.map(|depth| depth.saturating_sub(8));
                (layout.base, layout.saved[Gpr::Rbp as usize]) = (Gpr::Rsp, None);
            }
            (Mnemonic::Mov, Some(Register::RBP), Some(Register::RSP)) if self.depth == Some(16) => {
                (layout.base, layout.offset) = (Gpr::Rbp, 16);
            }
            (Mnemonic::Mov, Some(Register::RSP), Some(Register::RBP)) => self.depth = frame_depth,
            (Mnemonic::Lea, Some(Register::RSP), _) => {
                let from = match instruction.memory_base() {
                    Register::RBP => frame_depth,
                    Register::RSP => self.depth,
                    _ => None,
                };
                let displacement = instruction.memory_displacement64() as i64;
                self.depth = from.and_then(|depth| depth.checked_sub(displacement));
            }
            (Mnemonic::Sub, Some(Register::RSP), _) => self.depth = immediate.and_then(moved),
            (Mnemonic::Add, Some(Register::RSP), _) => {
                self.depth = immediate.and_then(|amount| moved(-amount));
            }
            // The ABI marks the deepest frame by clearing a frame pointer that was never saved.
            (Mnemonic::Xor, Some(Register::EBP | Register::RBP), _) if first == second => {
                layout.is_outermost |= layout.saved[Gpr::Rbp as usize].is_none();
            }
            (Mnemonic::Cmp | Mnemonic::Test, ..) => {}
            (_, Some(Register::RSP), _) => self.depth = None,
            _ => {}
        }
    }

    fn into_layout(mut self) -> Option<Layout> {
        if self.layout.base == Gpr::Rsp && !self.layout.is_outermost {
            self.layout.offset = self.depth?;
        }
        Some(self.layout)
    }
}

impl Program {
    pub(super) fn layout(&self, frame: &Frame, memory: &mut dyn Memory) -> Layout {
        if let Some(layout) = self.analysed_layout(frame.lookup_pc(), frame.pc) {
            return layout;
        }
        if frame.is_exact && self.has_return_address_on_top(frame, memory) {
            return Layout::AT_ENTRY;
        }
        Layout::by_frame_pointer()
    }

    /// True after a call through a wild pointer, and at either end of a function.
    fn has_return_address_on_top(&self, frame: &Frame, memory: &mut dyn Memory) -> bool {
        let is_code = |address: u64| {
            self.module_at(address).is_some_and(|loaded| {
                let ranges = loaded.module.elf.code_ranges();
                ranges.iter().any(|range| range.contains(loaded.file_address(address)))
            })
        };
        let mut first_byte = [0];
        let (push_rbp, ret) = (0x55, 0xc3);
        self.read_code(frame.pc, &mut first_byte, memory) == 0
            || [push_rbp, ret].contains(&first_byte[0])
            || frame.get(Gpr::Rsp).and_then(|top| read_word(memory, top)).is_some_and(is_code)
    }

    /// Follows the function that holds `inside` until it is about to execute `pc`.
    pub(super) fn analysed_layout(&self, inside: u64, pc: u64) -> Option<Layout> {
        let loaded = self.module_at(inside)?;
        let symbols = loaded.module.symbols();
        let symbol = symbols.at(loaded.file_address(inside)).filter(|it| it.kind != Kind::Data)?;
        // A cold part is entered with its function's frame already built.
        if crate::names::split_clone(symbols.raw_name(&symbol)).1.starts_with(b".cold") {
            return None;
        }
        let (range, goal) = (symbols.extent(&symbol), loaded.file_address(pc));
        let code = loaded.module.elf.loaded(range);
        let mut pending = vec![(range.start, State { layout: Layout::AT_ENTRY, depth: Some(8) })];
        let (mut seen, mut at_jump_table) = (HashSet::new(), None);
        let mut after_jumps = Vec::new();
        while seen.len() < INSTRUCTION_LIMIT {
            // The cases of a jump table are among the places that nothing else leads to.
            let (address, mut state) =
                pending.pop().or_else(|| Some((after_jumps.pop()?, at_jump_table.clone()?)))?;
            if address == goal && inside == pc {
                return state.into_layout();
            }
            let rest = code.get(address.wrapping_sub(range.start) as usize..);
            let Some(rest) = rest.filter(|_| seen.insert(address)) else { continue };
            let instruction = Decoder::with_ip(64, rest, address, DecoderOptions::NONE).decode();
            let (flow, next) = (instruction.flow_control(), instruction.next_ip());
            // The code after a call that never returns is also reached by other paths.
            if next == goal && inside != pc {
                return state.into_layout();
            }
            state.apply(&instruction);
            match flow {
                FlowControl::ConditionalBranch => {
                    pending.push((next, state.clone()));
                    pending.push((instruction.near_branch_target(), state));
                    continue;
                }
                FlowControl::UnconditionalBranch => {
                    pending.push((instruction.near_branch_target(), state));
                }
                FlowControl::IndirectBranch
                    if state.depth != Some(8) || at_jump_table.is_none() =>
                {
                    at_jump_table = Some(state);
                }
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => {}
                _ => {
                    pending.push((next, state));
                    continue;
                }
            }
            after_jumps.push(next);
        }
        None
    }
}
