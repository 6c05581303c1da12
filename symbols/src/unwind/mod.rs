//! Physical frames, and finding the caller of each.

mod analysis;
mod signal;
mod tables;

use std::rc::Rc;

use retake_trace_format::{Gpr, Range, Registers};

pub use self::tables::Tables;
use crate::Memory;
use crate::program::Program;

#[rustfmt::skip]
const BY_DWARF_NUMBER: [Gpr; 16] = {
    use Gpr::*;
    [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15]
};
const CALLEE_SAVED: [Gpr; 6] = [Gpr::Rbx, Gpr::Rbp, Gpr::R12, Gpr::R13, Gpr::R14, Gpr::R15];

/// Within `range`, the canonical frame address is a register plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CfaRule {
    pub range: Range,
    pub register: Gpr,
    pub offset: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub pc: u64,
    /// By [`Gpr`]. `None` where a callee did not keep it.
    pub gpr: [Option<u64>; 16],
    pub cfa: Option<u64>,
    pub flags: Option<u64>,
    pub fs_base: u64,
    /// A standard `xsave` image.
    pub vectors: Option<Rc<[u8]>>,
    /// It is innermost, or a signal interrupted it, so `pc` is no return address.
    pub is_exact: bool,
    pub is_signal_trampoline: bool,
    /// The location view, if it stands at a statement.
    pub view: Option<u32>,
}

impl Frame {
    /// An address within the instruction that the frame is executing.
    pub fn lookup_pc(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.is_exact && !self.is_signal_trampoline))
    }

    pub fn dwarf_register(&self, number: u16) -> Option<Vec<u8>> {
        let number = usize::from(number);
        let (offset, length) = match number {
            17..=32 => (160 + 16 * (number - 17), 16),
            33..=40 => (32 + 16 * (number - 33), 10),
            41..=48 => (32 + 16 * (number - 41), 8),
            64 => (24, 4),
            67..=82 => (1664 + 64 * (number - 67), 16),
            118..=125 => (1088 + 8 * (number - 118), 8),
            _ => return Some(self.integer_register(number)?.to_le_bytes().to_vec()),
        };
        Some(self.vectors.as_ref()?.get(offset..offset + length)?.to_vec())
    }

    fn integer_register(&self, dwarf_number: usize) -> Option<u64> {
        match dwarf_number {
            16 => Some(self.pc),
            49 => self.flags,
            58 => Some(self.fs_base),
            _ => self.get(*BY_DWARF_NUMBER.get(dwarf_number)?),
        }
    }

    fn get(&self, register: Gpr) -> Option<u64> {
        self.gpr[register as usize]
    }

    /// The caller, as far as the calling convention alone tells.
    fn returning_to(&self, pc: u64, cfa: u64) -> Frame {
        let mut caller = Frame { pc, fs_base: self.fs_base, ..Frame::default() };
        CALLEE_SAVED.iter().for_each(|&it| caller.gpr[it as usize] = self.get(it));
        caller.gpr[Gpr::Rsp as usize] = Some(cfa);
        caller
    }
}

fn read_word(memory: &mut dyn Memory, address: u64) -> Option<u64> {
    let mut word = [0; 8];
    (memory.read(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
}

fn unreadable(address: u64) -> String {
    format!("cannot access memory at address {address:#x}")
}

/// How to get from a frame to its caller.
enum Method<'a> {
    Signal,
    Table(tables::Rules<'a>),
    Layout(Box<analysis::Layout>),
}

impl Program {
    pub fn innermost_frame(
        &self,
        registers: &Registers,
        vectors: Option<Rc<[u8]>>,
        memory: &mut dyn Memory,
    ) -> Frame {
        let frame = Frame {
            pc: registers.pc,
            gpr: registers.gpr.map(Some),
            flags: Some(registers.flags),
            fs_base: registers.fs_base,
            vectors,
            is_exact: true,
            ..Frame::default()
        };
        self.completed(frame, memory)
    }

    /// `Ok(None)` for the outermost frame. An error says why the stack cannot be followed.
    pub fn caller(&self, frame: &Frame, memory: &mut dyn Memory) -> Result<Option<Frame>, String> {
        let caller = match self.method(frame, memory) {
            Method::Signal => {
                let interrupted = signal::interrupted(frame, memory)?;
                return Ok(Some(self.completed(interrupted, memory)));
            }
            Method::Table(rules) => rules.caller(frame, memory)?,
            Method::Layout(layout) => layout.caller(frame, memory)?,
        };
        let Some(caller) = caller.filter(|caller| caller.pc != 0) else { return Ok(None) };
        // Only a frame that was stopped can have its return address in a register, as vfork has.
        let (inner, outer) = (frame.get(Gpr::Rsp), caller.get(Gpr::Rsp));
        if outer < inner || outer == inner && (!frame.is_exact || caller.is_exact) {
            return Err("the previous frame is not outside this one (corrupt stack?)".to_owned());
        }
        Ok(Some(self.completed(caller, memory)))
    }

    /// How the canonical frame address is found at `pc`, unless that takes an expression.
    pub fn cfa_rule(&self, pc: u64) -> Option<CfaRule> {
        match self.rules_at(pc) {
            Some(rules) => rules.cfa_rule(),
            None => {
                let layout = self.analysed_layout(pc, pc)?;
                Some(CfaRule {
                    range: Range::new(pc, 1),
                    register: layout.base,
                    offset: layout.offset,
                })
            }
        }
    }

    fn rules_at(&self, pc: u64) -> Option<tables::Rules<'_>> {
        let loaded = self.module_at(pc)?;
        loaded.module.tables().rules_at(loaded, pc)
    }

    fn method(&self, frame: &Frame, memory: &mut dyn Memory) -> Method<'_> {
        if frame.is_signal_trampoline {
            return Method::Signal;
        }
        match self.rules_at(frame.lookup_pc()) {
            Some(rules) => Method::Table(rules),
            None => Method::Layout(self.layout(frame, memory).into()),
        }
    }

    fn completed(&self, mut frame: Frame, memory: &mut dyn Memory) -> Frame {
        frame.is_signal_trampoline = self.is_trampoline(&frame, memory);
        frame.cfa = match self.method(&frame, memory) {
            // Between the handler's and the interrupted frame's, if they are on one stack.
            Method::Signal => frame.get(Gpr::Rsp).map(|top| top.wrapping_add(8)),
            Method::Table(rules) => rules.cfa(&frame, memory),
            Method::Layout(layout) => layout.cfa(&frame),
        };
        frame
    }

    /// Reads code from its file if it has one, which is quicker than from memory.
    fn read_code(&self, address: u64, buffer: &mut [u8], memory: &mut dyn Memory) -> usize {
        let Some(loaded) = self.module_at(address) else { return memory.read(address, buffer) };
        let code =
            loaded.module.elf.loaded(Range::new(loaded.file_address(address), buffer.len() as u64));
        buffer[..code.len()].copy_from_slice(&code);
        code.len()
    }
}
