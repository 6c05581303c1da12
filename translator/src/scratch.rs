//! The two registers that generated code works in.
//!
//! The guest's r10 and r11 are always in the context too: each instruction that writes one is
//! followed by a store. So generated code can overwrite them at no cost, and loads them again only
//! where they are needed. Compilers use these two least.

use core::ops::{BitAnd, BitOr, BitOrAssign, Not};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use retake_trace_format::Gpr;

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scratch(pub u8);

impl Scratch {
    pub const NONE: Self = Self(0);
    pub const R10: Self = Self(1);
    pub const R11: Self = Self(2);
    pub const BOTH: Self = Self(3);

    pub fn of(register: Gpr) -> Self {
        match register {
            Gpr::R10 => Self::R10,
            Gpr::R11 => Self::R11,
            _ => Self::NONE,
        }
    }

    #[inline]
    fn holding(register: Register) -> Self {
        const SETS: [u8; 256] = {
            use Register::*;
            let (mut sets, mut part) = ([0; 256], 0);
            while part < 4 {
                sets[[R10, R10D, R10W, R10L][part] as usize] = Scratch::R10.0;
                sets[[R11, R11D, R11W, R11L][part] as usize] = Scratch::R11.0;
                part += 1;
            }
            sets
        };
        Self(SETS[register as usize])
    }

    /// No instruction that runs in generated code uses either without naming it.
    #[inline]
    pub fn named_by(instruction: &Instruction) -> Self {
        Self::holding(instruction.op0_register())
            | Self::holding(instruction.op1_register())
            | Self::holding(instruction.op2_register())
            | Self::holding(instruction.memory_base())
            | Self::holding(instruction.memory_index())
    }

    /// Those whose old values it needs.
    #[inline]
    pub fn read_by(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let first = instruction.op0_register();
        let is_replaced =
            matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Lea | Pop)
                && (first.is_gpr32() || first.is_gpr64());
        Self::holding(if is_replaced { Register::None } else { first })
            | Self::holding(instruction.op1_register())
            | Self::holding(instruction.op2_register())
            | Self::holding(instruction.memory_base())
            | Self::holding(instruction.memory_index())
    }

    /// It may include one that is only read.
    pub fn written_by(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let [first, second] =
            [instruction.op0_register(), instruction.op1_register()].map(Self::holding);
        match instruction.mnemonic() {
            Cmp | Test | Push | Bt => Self::NONE,
            Xchg | Xadd | Mulx => first | second,
            // `cmpccxadd` returns what memory held.
            _ if instruction.op_count() == 3 && instruction.op0_kind() == OpKind::Memory => second,
            _ => first,
        }
    }

    /// One that is not in the set.
    pub fn spare(self) -> Option<Gpr> {
        (!self).registers().next()
    }

    pub fn registers(self) -> impl Iterator<Item = Gpr> {
        [Gpr::R11, Gpr::R10].into_iter().filter(move |it| self & Self::of(*it) != Self::NONE)
    }
}

impl BitOr for Scratch {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Scratch {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Scratch {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Scratch {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ Self::BOTH.0)
    }
}
