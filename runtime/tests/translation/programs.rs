//! Random programs with every kind of control flow. They always end, at a `ud2`.

use crate::builder::{Arena, BANK, BANKS, Builder, Program, UD2};
use crate::host;
use crate::instructions::{self, INTEGER_OPCODES, OPCODES};
use iced_x86::code_asm::{qword_ptr, r8, rax, rsp};
use iced_x86::{Code, Mnemonic};
use retake_trace_format::Gpr::{self, R11, Rax, Rcx, Rdi, Rsi, Rsp};
use retake_trace_format::PAGE;

const JUMP: [u8; 1] = [0xe9];

#[derive(Clone, Copy)]
struct Function {
    address: u64,
    /// What its `ret` pops besides the return address.
    popped: u16,
}

/// Functions whose addresses agree in their low 16 bits, each of which may call those before it.
pub fn random(arena: Arena, seed: u64) -> Program {
    let mut builder = Builder::new(arena, seed);
    let mut banks: Vec<u64> = (0..BANKS).collect();
    builder.rng.shuffle(&mut banks);
    let offset = builder.rng.u64(..2 * PAGE);
    let mut functions = Vec::new();
    for bank in &banks[1..] {
        let address = arena.code.start + bank * BANK + offset;
        builder.begin(address);
        builder.statements(3, 1, &functions);
        let popped = builder.pick(&[0, 0, 8, 0x8010]);
        match popped {
            0 => {
                let form = builder.pick(&[&[0xc3][..], &[0xf3, 0xc3], &[0xf2, 0xc3]]);
                builder.put(form);
            }
            _ => builder.put(&[0xc2, popped as u8, (popped >> 8) as u8]),
        }
        functions.push(Function { address, popped });
    }
    builder.begin(arena.code.start + banks[0] * BANK + offset);
    builder.statements(12, 2, &functions);
    builder.finish()
}

/// One instruction that may lie across two pages. Consecutive seeds go through all opcodes.
pub fn one_instruction(arena: Arena, seed: u64) -> Program {
    let mut builder = Builder::started(arena, seed);
    // The page before holds variables only at its start.
    let near_edge = arena.scratch.start - builder.rng.u64(..32);
    let choices = [near_edge, near_edge & !31, builder.scratch_address()];
    let target = builder.pick(&choices);
    builder.instruction(OPCODES[seed as usize % OPCODES.len()], target);
    builder.finish()
}

impl Builder {
    fn statements(&mut self, count: usize, depth: u32, functions: &[Function]) {
        for _ in 0..count {
            match self.rng.u8(..20) {
                0..3 if depth > 0 => self.repeat(|this| this.statements(3, depth - 1, functions)),
                3..5 if depth > 0 => {
                    let condition = self.rng.u8(..16);
                    self.skip(&[0x0f, 0x80 | condition], |this| {
                        this.statements(2, depth - 1, functions)
                    });
                }
                5..8 if !functions.is_empty() => {
                    let function = self.pick(functions);
                    self.call(function);
                }
                8 => self.short_branch(),
                9 => self.indirect_jump(),
                10 | 11 => self.string_instruction(),
                12 => self.across_red_zone(),
                13 | 14 => self.observe_flags(),
                15 => self.any_of(&OPCODES),
                16 => (0..self.rng.u8(..8)).for_each(|_| self.any_of(&OPCODES)),
                _ => self.any_of(&INTEGER_OPCODES),
            }
        }
    }

    pub fn any_of(&mut self, opcodes: &[Code]) {
        let (code, target) = (self.pick(opcodes), self.scratch_address());
        if !matches!(code.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
            self.instruction(code, target);
        }
    }

    /// Stores the overflow, carry, zero, sign and parity flags.
    pub fn observe_flags(&mut self) {
        let variable = self.variable(0);
        for (address, opcode) in (variable..).zip([0x90, 0x92, 0x94, 0x98, 0x9a]) {
            self.relative(&[0x0f, opcode, 0x05], address, &[]);
        }
    }

    fn repeat(&mut self, body: impl FnOnce(&mut Self)) {
        let (counter, times) = (self.variable(0), self.rng.u32(1..4));
        self.relative(&[0xc7, 0x05], counter, &times.to_le_bytes()); // mov [counter], times
        let top = self.here();
        match self.rng.u8(..4) {
            0 => self.observe_flags(),
            1 => self.put(&[0x48, 0x11, 0xd8]), // adc rax, rbx
            _ => {}
        }
        body(self);
        if self.rng.u8(..3) == 0 {
            self.relative(&[0xff, 0x0d], counter, &[]); // dec [counter]
            return self.relative(&[0x0f, 0x85], top, &[]);
        }
        // These forms carry the body's flags round the loop.
        self.relative(&[0x8b, 0x0d], counter, &[]); // mov ecx, [counter]
        self.put(&[0x8d, 0x49, 0xff]); // lea ecx, [rcx - 1]
        self.relative(&[0x89, 0x0d], counter, &[]); // mov [counter], ecx
        if self.rng.bool() {
            self.put(&[0xe3, 5]); // jrcxz
            return self.relative(&JUMP, top, &[]);
        }
        self.put(&[0x8d, 0x49, 0x01, 0xeb, 5]); // lea ecx, [rcx + 1]; jmp
        let trampoline = self.here();
        self.relative(&JUMP, top, &[]);
        let form = self.pick(&[&[0xe2][..], &[0xe1], &[0xe0], &[0x67, 0xe2]]);
        self.short(form, trampoline);
    }

    fn short_branch(&mut self) {
        let count = self.pick(&[0, 1, 2, 1 << 32, (1 << 32) + 1]);
        self.set(Rcx, count);
        let condition = 0x70 | self.rng.u8(..16);
        let opcode = self.pick(&[0xe0, 0xe1, 0xe2, 0xe3, 0xe3, 0xeb, condition]);
        let prefix = self.pick(&[&[][..], &[0x67], &[0x3e]]);
        self.put(prefix);
        self.put(&[opcode, 4, 0x48, 0x8d, 0x52, 0x01]); // over lea rdx, [rdx + 1]
        if self.rng.bool() {
            // A branch to itself ticks.
            let count = self.rng.u64(1..5);
            self.set(Rcx, count);
            self.short(&[0xe2], self.here());
        }
    }

    fn call(&mut self, function: Function) {
        if self.rng.u8(..3) == 0 {
            // The second form is the padded call of a thread-local access.
            let form =
                self.pick(&[&[0xe8][..], &[0x66, 0x66, 0x48, 0xe8], &[0x67, 0xe8], &[0xf2, 0xe8]]);
            self.relative(form, function.address, &[]);
        } else {
            let pointer = self.variable(function.address);
            self.branch_through(Code::Call_rm64, pointer);
        }
        if function.popped != 0 {
            self.assemble(|a| a.lea(rsp, qword_ptr(rsp - i32::from(function.popped))));
        }
    }

    fn indirect_jump(&mut self) {
        let pointer = self.variable(0);
        self.branch_through(Code::Jmp_rm64, pointer);
        self.put(&UD2);
        self.set_variable(pointer, self.here());
    }

    /// An indirect jump or call to the address that `pointer` holds.
    fn branch_through(&mut self, code: Code, pointer: u64) {
        let reg = if code == Code::Call_rm64 { 2 << 3 } else { 4 << 3 };
        match self.rng.u8(..5) {
            0 | 1 => {
                let any = self.pick(&Gpr::ALL.map(|any| if any == Rsp { Rax } else { any }));
                let register = self.pick(&[R11, Rcx, any]) as u8;
                self.relative(
                    &[0x48 | register >> 3 << 2, 0x8b, (register & 7) << 3 | 5],
                    pointer,
                    &[],
                );
                self.put(&[0x3e, 0x40 | register >> 3, 0xff, 0xc0 | reg | register & 7]);
            }
            2 => {
                // The call's own push overwrites the pointer.
                self.relative(&[0xff, 0x35], pointer, &[]); // push [pointer]
                self.assemble(|a| a.lea(rsp, qword_ptr(rsp + 8)));
                self.put(&[0xff, 0x44 | reg, 0x24, 0xf8]); // [rsp - 8]
            }
            _ => loop {
                let encoded = instructions::encode(&mut self.rng, code, 0)
                    .filter(|encoded| instructions::has_memory_operand(&encoded.instruction));
                if encoded.and_then(|encoded| self.aimed(encoded, pointer)).is_some() {
                    break;
                }
            },
        }
    }

    /// Keeps values below the stack pointer while control passes through the runtime.
    fn across_red_zone(&mut self) {
        let depth = 8 * self.rng.i32(2..=16);
        self.assemble(|a| a.mov(qword_ptr(rsp - depth), rax));
        self.indirect_jump();
        self.assemble(|a| a.xor(r8, qword_ptr(rsp - depth)));
    }

    pub fn string_instruction(&mut self) {
        const MOVS: u8 = 0xa4;
        const CMPS: u8 = 0xa6;
        const STOS: u8 = 0xaa;
        const LODS: u8 = 0xac;
        const SCAS: u8 = 0xae;
        let opcode = self.pick(&[MOVS, CMPS, CMPS, STOS, LODS, SCAS, SCAS]);
        let (width, size_prefix) =
            self.pick(&[(1, None), (2, Some(0x66)), (4, None), (8, Some(0x48))]);
        let repeat = self.pick(&[Some(0xf3), Some(0xf3), Some(0xf2), Some(0xf2), None]);
        let backwards = self.rng.bool();
        let mut source = self.arena.scratch.start + self.rng.u64(1024..1280);
        let mut destination = source + 1024;
        let mut count = self.rng.u64(..12);
        if matches!(opcode, CMPS | SCAS) {
            // The comparison goes on up to an element that ends it.
            let (length, value) = (self.rng.i64(0..8), self.rng.u64(..));
            for index in 0..=length {
                let distance = if backwards { -index } else { index } * width;
                let is_equal = (index == length) == (repeat == Some(0xf2));
                let other = if is_equal { value } else { !value };
                for (start, value) in [(source, value), (destination, other)] {
                    self.store(
                        start.wrapping_add_signed(distance),
                        &value.to_le_bytes()[..width as usize],
                    );
                }
            }
            self.set(Rax, value);
            count = self.pick(&[count, length as u64 + 1, u64::MAX, 1 << 63, (1 << 40) + 20]);
        } else if self.rng.bool() {
            destination = source.wrapping_add_signed(self.rng.i64(-9..10));
        }
        // Processors disagree on what becomes of the upper halves when ecx is zero.
        let is_narrow = self.arena.is_below(1 << 32) && count as u32 != 0 && self.rng.u8(..4) == 0;
        let through_fs = !is_narrow && self.rng.u8(..6) == 0;
        if is_narrow {
            count |= self.rng.u64(..) << 32;
        } else if through_fs {
            source = source.wrapping_sub(host::fs_base());
        }
        for (register, value) in [(Rsi, source), (Rdi, destination), (Rcx, count)] {
            self.set(register, value);
        }
        self.put(&[if backwards { 0xfd } else { 0xfc }]);
        let prefixes = [is_narrow.then_some(0x67), through_fs.then_some(0x64), repeat, size_prefix];
        prefixes.into_iter().flatten().for_each(|prefix| self.put(&[prefix]));
        self.put(&[opcode | u8::from(width > 1)]);
    }

    /// Writes 1, 2, 4 or 8 bytes, without using a register.
    pub fn store(&mut self, address: u64, bytes: &[u8]) {
        match bytes.len() {
            1 => self.relative(&[0xc6, 0x05], address, bytes),
            2 => self.relative(&[0x66, 0xc7, 0x05], address, bytes),
            4 => self.relative(&[0xc7, 0x05], address, bytes),
            _ => {
                self.store(address, &bytes[..4]);
                self.store(address + 4, &bytes[4..]);
            }
        }
    }
}
