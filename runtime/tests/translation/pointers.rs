//! Random programs that reach across the edges of units through a few moving registers, which is
//! where one check stands for several accesses.

use crate::builder::{Arena, Builder, Program};
use crate::host;
use iced_x86::code_asm::*;
use retake_trace_format::{Gpr, PAGE};

/// Checks borrow rax and r8 to r11. The stack pointer comes first.
const POINTERS: [(Gpr, AsmRegister64, AsmRegister32); 5] = [
    (Gpr::Rsp, rsp, esp),
    (Gpr::Rax, rax, eax),
    (Gpr::Rbp, rbp, ebp),
    (Gpr::R10, r10, r10d),
    (Gpr::R11, r11, r11d),
];

struct Writer {
    builder: Builder,
    /// What the pointers hold at this place in the program.
    values: [u64; POINTERS.len()],
    /// Only the first few of them are used, so that they come up again and again.
    in_use: usize,
}

pub fn random(arena: Arena, seed: u64) -> Program {
    let mut builder = Builder::started(arena, seed);
    let in_use = builder.rng.usize(1..=POINTERS.len());
    let mut writer = Writer { builder, values: [0; POINTERS.len()], in_use };
    (0..in_use).for_each(|pointer| writer.reload(pointer));
    for _ in 0..40 {
        writer.statement();
    }
    writer.builder.finish()
}

impl Writer {
    /// An address near one of the two edges between pages of data, or midway.
    fn target(&mut self) -> u64 {
        let middle = self.builder.arena.data.start + PAGE / 2 * self.builder.pick(&[2, 2, 3, 4, 4]);
        middle.wrapping_add_signed(self.builder.rng.i64(-40..24))
    }

    fn pointer(&mut self) -> usize {
        self.builder.rng.usize(..self.in_use)
    }

    fn reload(&mut self, pointer: usize) {
        self.values[pointer] = self.target();
        self.builder.set(POINTERS[pointer].0, self.values[pointer]);
    }

    fn statement(&mut self) {
        let (pointer, other) = (self.pointer(), self.pointer());
        let (register, by) = (POINTERS[pointer].1, self.builder.rng.i32(-32..32));
        let mut moved = (pointer, 0);
        match self.builder.rng.u8(..22) {
            0 => self.reload(pointer),
            1 => {
                self.builder.assemble(|a| a.add(register, by));
                moved.1 = by;
            }
            2 => {
                self.builder.assemble(|a| a.sub(register, by));
                moved.1 = -by;
            }
            3 => {
                self.builder.assemble(|a| a.lea(register, qword_ptr(register + by)));
                moved.1 = by;
            }
            4 => {
                self.builder.assemble(|a| a.xchg(register, POINTERS[other].1));
                self.values.swap(pointer, other);
            }
            5 | 6 => {
                let (operand, form) = (qword_ptr(self.operand()), self.builder.rng.u8(..3));
                self.builder.assemble(|a| match form {
                    0 => a.push(rdx),
                    1 => a.push(by),
                    _ => a.push(operand),
                });
                moved = (0, -8);
            }
            7 => {
                self.builder.assemble(|a| a.pop(rdx));
                moved = (0, 8);
            }
            8 => {
                // The operand's address is formed from the new stack pointer.
                self.values[0] += 8;
                let operand = qword_ptr(self.operand());
                self.builder.assemble(|a| a.pop(operand));
            }
            9 | 10 => {
                let condition = self.builder.rng.u8(..16);
                let operands = [self.operand(), self.operand()];
                self.builder.skip(&[0x0f, 0x80 | condition], |builder| {
                    operands.into_iter().for_each(|operand| access(builder, operand));
                });
            }
            11 => self.builder.observe_flags(),
            12 => self.call(),
            _ => {
                let operand = self.operand();
                access(&mut self.builder, operand);
            }
        }
        self.values[moved.0] = self.values[moved.0].wrapping_add_signed(moved.1.into());
    }

    /// Of a function that stands just before. Its return address may be all that is in one unit.
    fn call(&mut self) {
        if self.builder.rng.bool() {
            self.values[0] = self.builder.arena.variables.start;
            self.builder.set(Gpr::Rsp, self.values[0]);
        }
        self.values[0] -= 8;
        let (operand, function) = (self.operand(), self.builder.here() + 5);
        self.builder.skip(&[0xe9], |builder| {
            // It only reads, as it might reach its return address.
            builder.assemble(|a| a.add(rdx, qword_ptr(operand)).and(a.ret()));
        });
        self.values[0] += 8;
        if self.builder.rng.bool() {
            self.builder.relative(&[0xe8], function, &[]);
        } else {
            self.builder.set(Gpr::Rbx, function);
            self.builder.assemble(|a| a.call(rbx));
        }
        self.builder.assemble(|a| a.mov(byte_ptr(rsp), dl));
    }

    fn operand(&mut self) -> AsmMemoryOperand {
        let (base, index, target) = (self.pointer(), self.pointer(), self.target());
        let ((_, wide, narrow), value) = (POINTERS[base], self.values[base]);
        let distance = |from: u64| target.wrapping_sub(from) as i32;
        let is_low = self.builder.arena.is_below(1 << 32);
        match self.builder.rng.u8(..12) {
            0 => (wide + distance(value + self.builder.program.registers.gs_base)).gs(),
            1 => {
                self.builder.set(Gpr::R9, host::fs_base().wrapping_neg());
                (wide + r9 + distance(value)).fs()
            }
            2 if is_low => narrow + distance(value),
            3 | 4 if is_low && index != 0 => {
                let sum = value + 4 * self.values[index];
                narrow + POINTERS[index].2 * 4 + distance(sum)
            }
            5..8 => wide + distance(value),
            _ => wide + self.builder.rng.i32(-24..24),
        }
    }
}

fn access(builder: &mut Builder, operand: AsmMemoryOperand) {
    let form = builder.rng.u8(..8);
    builder.assemble(|a| match form {
        0 => a.mov(byte_ptr(operand), dl),
        1 => a.mov(qword_ptr(operand), rdx),
        2 => a.adc(dword_ptr(operand), edx),
        3 => a.movups(xmmword_ptr(operand), xmm1),
        4 => a.movups(xmm1, xmmword_ptr(operand)),
        5 => a.cmovc(rdx, qword_ptr(operand)),
        6 => a.movzx(ebx, byte_ptr(operand)),
        _ => a.add(rdx, qword_ptr(operand)),
    });
}
