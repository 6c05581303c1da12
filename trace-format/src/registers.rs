//! A task's integer registers.

use core::ops::{Index, IndexMut};
use serde::{Deserialize, Serialize};

/// A general-purpose register, numbered as instructions encode it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
#[rustfmt::skip]
pub enum Gpr { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15 }

impl Gpr {
    #[rustfmt::skip]
    pub const ALL: [Gpr; 16] = {
        use Gpr::*;
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Registers {
    pub gpr: [u64; 16],
    pub fs_base: u64,
    pub gs_base: u64,
    pub pc: u64,
    pub flags: u64,
}

impl Registers {
    /// The flags of a new program: interrupts enabled, and the bit that is always set.
    pub const INITIAL_FLAGS: u64 = 0x202;
    /// The flags that a guest can change: the arithmetic ones, direction and ID.
    pub const GUEST_FLAGS: u64 = 0x20_0cd5;
    pub const DIRECTION_FLAG: u64 = 0x400;

    pub fn set_flags(&mut self, flags: u64) {
        self.flags = flags & Self::GUEST_FLAGS | Self::INITIAL_FLAGS;
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::R10, Gpr::R8, Gpr::R9].map(|register| self[register])
    }

    /// Steps over a `syscall` instruction that returned `result`.
    ///
    /// The processor copies the flags to r11. Some are undefined, so a constant stands in.
    pub fn complete_syscall(&mut self, result: i64) {
        self.pc = self.pc.wrapping_add(2);
        self[Gpr::Rax] = result as u64;
        self[Gpr::Rcx] = self.pc;
        self[Gpr::R11] = 0x246;
    }
}

impl Index<Gpr> for Registers {
    type Output = u64;

    fn index(&self, register: Gpr) -> &u64 {
        &self.gpr[register as usize]
    }
}

impl IndexMut<Gpr> for Registers {
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.gpr[register as usize]
    }
}
