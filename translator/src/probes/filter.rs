//! A breakpoint's condition as machine code, which a probe runs without leaving generated code.

use super::Op;
use super::compiler::Compiler;
use crate::Buffer;
use crate::context::{Context, Slot};
use alloc::vec::Vec;
use retake_trace_format::Gpr;

/// Lets a task pass only where the condition can be evaluated, and is false.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// It runs with the flags parked in rax, and falls off its end to pass.
    pub(super) code: Vec<u8>,
    /// Where it holds the displacement of a branch that fires.
    pub(super) firing_sites: Vec<usize>,
    /// Where it holds the probed instruction's address.
    pub(super) pc_sites: Vec<usize>,
    pub(crate) borrowed: Borrowed,
}

/// The registers that a filter works in, besides rax. Their values wait in the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowed(u16);

impl Borrowed {
    pub(crate) fn add(&mut self, register: Gpr) {
        self.0 |= 1 << register as u8;
    }

    fn registers(self) -> impl Iterator<Item = Gpr> {
        Gpr::ALL.into_iter().filter(move |register| self.0 & 1 << *register as u8 != 0)
    }

    /// Makes the context's registers the guest's again, after a load in the filter has faulted.
    pub fn give_back(self, context: &mut Context) {
        const FROM_LAHF: u64 = 0xd5;
        const OVERFLOW: u64 = 0x800;
        let registers = &mut context.registers;
        let parked = registers[Gpr::Rax];
        registers.flags &= !(FROM_LAHF | OVERFLOW);
        registers.flags |= (parked >> 8 & FROM_LAHF) | ((parked & 1) * OVERFLOW);
        registers[Gpr::Rax] = context.spill[1];
        for register in self.registers() {
            registers[register] = context.borrowed[register as usize];
        }
    }
}

impl Filter {
    /// `None` if it would never let a task pass.
    pub fn compile(condition: &[Op]) -> Option<Self> {
        Compiler::compile(condition)
    }

    pub(super) fn emit<'a>(&self, hot: &mut Buffer<'a>, cold: &mut Buffer<'a>, pc: u64) {
        for register in self.borrowed.registers() {
            hot.store(Slot::borrowed(register), register);
        }
        hot.save_flags();
        let start = hot.used;
        hot.put(&self.code);
        for site in &self.firing_sites {
            hot.aim(start + site, cold.here());
        }
        for site in &self.pc_sites {
            hot.bytes[start + site..][..8].copy_from_slice(&pc.to_le_bytes());
        }
        for out in [hot, cold] {
            out.restore_flags();
            for register in self.borrowed.registers() {
                out.load(register, Slot::borrowed(register));
            }
        }
    }
}
