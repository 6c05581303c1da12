//! Guest memory's layout, and a way to write programs for it.

use crate::host;
use crate::native::Image;
use fastrand::Rng;
use iced_x86::code_asm::{CodeAssembler, IcedError};
use retake_runtime::sys;
use retake_runtime::vectors::{self, Vectors};
use retake_trace_format::{Gpr, PAGE, Range, Registers};

/// Code that is this far apart shares a slot in the table for indirect branches.
pub const BANK: u64 = 1 << 16;
pub const BANKS: u64 = 4;
pub const UD2: [u8; 2] = [0x0f, 0x0b];

/// Code, an inaccessible page, three pages of data and another inaccessible page.
#[derive(Clone, Copy)]
pub struct Arena {
    pub code: Range,
    pub data: Range,
    /// The first page of data.
    pub stack: Range,
    /// The second, for loop counters and pointers.
    pub variables: Range,
    /// The third, for random instructions to read and write.
    pub scratch: Range,
}

impl Arena {
    pub const SIZE: u64 = BANKS * BANK + 5 * PAGE;

    pub fn at(start: u64) -> Self {
        let code = Range::new(start, BANKS * BANK);
        let data = Range::new(code.end() + PAGE, 3 * PAGE);
        let [stack, variables, scratch] =
            [0, 1, 2].map(|page| Range::new(data.start + page * PAGE, PAGE));
        Self { code, data, stack, variables, scratch }
    }

    pub fn is_below(&self, limit: u64) -> bool {
        self.data.end() < limit
    }
}

#[derive(Clone)]
pub struct Program {
    seed: u64,
    pub code: Vec<(u64, Vec<u8>)>,
    pub data: Vec<u8>,
    pub registers: Registers,
    pub vectors: Vectors,
}

impl Program {
    /// Prints the program if the test fails while the result is alive.
    pub fn blame(&self, circumstances: String) -> impl Drop + '_ {
        struct Blame<'a>(&'a Program, String);
        impl Drop for Blame<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    eprintln!("seed {}; {}", self.0.seed, self.1);
                    for (address, code) in &self.0.code {
                        let bytes: String = code.iter().map(|byte| format!("{byte:02x}")).collect();
                        eprintln!("{address:#x}: {bytes}");
                    }
                }
            }
        }
        Blame(self, circumstances)
    }
}

/// Random x87, SSE and AVX registers, with exceptions masked.
pub fn random_vectors(rng: &mut Rng) -> Vectors {
    let mut state = Vectors::initial();
    let mut image = Image(state.image(vectors::ALL));
    rng.fill(&mut image.0[160..416]);
    rng.fill(&mut image.0[576..]);
    image.0[4] = rng.u8(..); // The x87 tags.
    image.0[25] |= rng.u8(..4) << 5; // The SSE rounding mode.
    for register in image.0[32..160].chunks_mut(16) {
        rng.fill(&mut register[..10]);
    }
    state.load(sys::input(&image), vectors::ALL, true).unwrap();
    state
}

/// Writes a program that starts from random registers and memory.
pub struct Builder {
    pub rng: Rng,
    pub arena: Arena,
    pub program: Program,
    next_variable: u64,
}

impl Builder {
    pub fn new(arena: Arena, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut registers = Registers {
            gpr: std::array::from_fn(|_| rng.u64(..) >> rng.choice([0, 0, 32, 60]).unwrap()),
            fs_base: host::fs_base(),
            gs_base: 32 * rng.u64(1..8),
            ..Registers::default()
        };
        registers[Gpr::Rsp] = arena.stack.start + PAGE * 3 / 4;
        registers.set_flags(rng.u64(..) & 0xfff);
        let mut data = vec![0; arena.data.length as usize];
        rng.fill(&mut data);
        let program =
            Program { seed, code: Vec::new(), data, registers, vectors: random_vectors(&mut rng) };
        Self { rng, arena, program, next_variable: arena.variables.start }
    }

    /// A builder whose program starts in the middle of the code.
    pub fn started(arena: Arena, seed: u64) -> Self {
        let mut builder = Self::new(arena, seed);
        builder.begin(arena.code.start + BANK);
        builder
    }

    /// Starts a piece of code. The program is entered at the last one.
    pub fn begin(&mut self, address: u64) {
        self.program.code.push((address, Vec::new()));
        self.program.registers.pc = address;
    }

    pub fn finish(mut self) -> Program {
        self.put(&UD2);
        self.program
    }

    pub fn here(&self) -> u64 {
        let (start, code) = self.program.code.last().unwrap();
        start + code.len() as u64
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.program.code.last_mut().unwrap().1.extend_from_slice(bytes);
    }

    pub fn patch(&mut self, address: u64, bytes: &[u8]) {
        let (start, code) = self.program.code.last_mut().unwrap();
        code[(address - *start) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn assemble(&mut self, write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) {
        let mut assembler = CodeAssembler::new(64).unwrap();
        write(&mut assembler).unwrap();
        self.put(&assembler.assemble(self.here()).unwrap());
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// The address of a new word of data.
    pub fn variable(&mut self, value: u64) -> u64 {
        let address = self.next_variable;
        self.next_variable += 8;
        assert!(self.arena.variables.contains(address));
        self.set_variable(address, value);
        address
    }

    pub fn set_variable(&mut self, address: u64, value: u64) {
        let offset = (address - self.arena.data.start) as usize;
        self.program.data[offset..][..8].copy_from_slice(&value.to_le_bytes());
    }

    /// `mov register, value`.
    pub fn set(&mut self, register: Gpr, value: u64) {
        self.put(&[0x48 | register as u8 >> 3, 0xb8 | register as u8 & 7]);
        self.put(&value.to_le_bytes());
    }

    /// An instruction with a 32-bit displacement to `target` between `head` and `immediate`.
    pub fn relative(&mut self, head: &[u8], target: u64, immediate: &[u8]) {
        self.put(head);
        let end = self.here() + 4 + immediate.len() as u64;
        self.put(&(target.wrapping_sub(end) as u32).to_le_bytes());
        self.put(immediate);
    }

    /// An instruction that ends in an 8-bit displacement to `target`.
    pub fn short(&mut self, head: &[u8], target: u64) {
        self.put(head);
        self.put(&[i8::try_from(target.wrapping_sub(self.here() + 1) as i64).unwrap() as u8]);
    }

    /// A branch with a 32-bit displacement, over whatever `body` writes.
    pub fn skip(&mut self, head: &[u8], body: impl FnOnce(&mut Self)) {
        self.relative(head, 0, &[]);
        let from = self.here();
        body(self);
        self.patch(from - 4, &((self.here() - from) as u32).to_le_bytes());
    }
}
