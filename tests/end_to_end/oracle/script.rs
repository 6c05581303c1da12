//! Random scripts of accesses, as assembly and as a list of what each instruction does and when.
//!
//! Each operation has a slot of fixed size, and its ticks follow from the clock's rule. So the
//! position of every access is known without asking the recorder.

use fastrand::Rng;
use retake_trace_format::{PAGE, Position};
use std::fmt::Write;

pub const PAGES: u64 = 6;
const OPERATIONS: usize = 40;
const LAPS: u64 = 25;
/// A slot has three parts of this size: set-up, the instruction that matters, and the rest.
const PART: u64 = 32;
const MULTIPLIER: u64 = 0x2545_f491;
/// Long enough to reach a poll.
const SPINS: u64 = 2000;

/// The system call that begins a script. Its arguments are the arena and the script's number.
pub const MARKER: i64 = libc::SYS_getpriority;

/// The numbers are offsets into the arena. Whatever is stored is the thread's digest so far.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Load(u64),
    Store(u64),
    Add(u64),
    Exchange(u64),
    /// Two words, at once.
    VectorStore(u64),
    /// `bts`, which reaches this byte from the arena's start.
    SetBit(u64),
    /// `rep movsq`.
    Copy {
        from: u64,
        to: u64,
        words: u64,
    },
    /// The kernel writes a word of zeros.
    KernelStore(u64),
    /// `MADV_DONTNEED` of this page.
    Discard(u64),
    Sleep,
    Spin,
}

use Operation::*;

impl Operation {
    fn random(random: &mut Rng, discards: bool) -> Self {
        // Near the border of two pages, and often across it. Nothing writes the last page.
        let mut place = |borders| random.u64(1..=borders) * PAGE - 24 + random.u64(..32);
        let (from, to) = (place(PAGES - 1), place(PAGES - 2));
        match random.u8(..40) {
            0..14 => Load(from),
            14..22 => Store(to),
            22..25 => Add(to),
            25..28 => Exchange(to & !7),
            28..30 => VectorStore(to),
            30..32 => SetBit(to),
            32..34 => Copy { from, to, words: random.u64(1..5) },
            34..36 => KernelStore(to),
            36 if discards => Discard(to / PAGE * PAGE),
            _ => Spin,
        }
    }

    /// The arena is in r9, the digest in r8, and a descriptor of /dev/zero in r10.
    fn parts(self) -> [String; 3] {
        let fold = format!("xor r8, rax; imul r8, r8, {MULTIPLIER}; rol r8, 17; inc r8");
        let plain = |instruction| [String::new(), instruction, String::new()];
        let call = |number: i64, set_up: String| {
            [format!("mov eax, {number}; {set_up}"), "syscall".into(), String::new()]
        };
        match self {
            Load(at) => [String::new(), format!("mov rax, [r9 + {at}]"), fold],
            Store(at) => plain(format!("mov [r9 + {at}], r8")),
            Add(at) => plain(format!("add [r9 + {at}], r8")),
            Exchange(at) => ["mov rax, r8".into(), format!("xchg [r9 + {at}], rax"), fold],
            VectorStore(at) => {
                ["movq xmm0, r8".into(), format!("movdqu [r9 + {at}], xmm0"), String::new()]
            }
            SetBit(at) => [format!("mov eax, {}", at * 8), "bts [r9], rax".into(), String::new()],
            Copy { from, to, words } => [
                format!("lea rsi, [r9 + {from}]; lea rdi, [r9 + {to}]; mov ecx, {words}"),
                "rep movsq".into(),
                String::new(),
            ],
            KernelStore(at) => {
                call(libc::SYS_read, format!("mov rdi, r10; lea rsi, [r9 + {at}]; mov edx, 8"))
            }
            Discard(at) => call(
                libc::SYS_madvise,
                format!("lea rdi, [r9 + {at}]; mov esi, {PAGE}; mov edx, {}", libc::MADV_DONTNEED),
            ),
            Sleep => call(libc::SYS_nanosleep, "lea rdi, [rip + moment]; xor esi, esi".into()),
            Spin => [format!("mov ecx, {SPINS}"), "2: dec ecx; jnz 2b".into(), String::new()],
        }
    }

    fn ticks(self) -> u64 {
        match self {
            Copy { words, .. } => words,
            KernelStore(_) | Discard(_) | Sleep => 1,
            Spin => SPINS - 1,
            _ => 0,
        }
    }

    /// The bytes that it touches, as their offset, their number and whether it writes them.
    pub fn accesses(self) -> Vec<(u64, u64, bool)> {
        match self {
            Load(at) => vec![(at, 8, false)],
            Store(at) | Add(at) | Exchange(at) | KernelStore(at) => vec![(at, 8, true)],
            VectorStore(at) => vec![(at, 16, true)],
            SetBit(at) => vec![(at & !7, 8, true)],
            Copy { from, to, words } => vec![(from, 8 * words, false), (to, 8 * words, true)],
            Discard(at) => vec![(at, PAGE, true)],
            Sleep | Spin => Vec::new(),
        }
    }

    pub fn perform(self, arena: &mut [u8], digest: &mut u64) {
        let get = |arena: &[u8], at: u64| {
            u64::from_le_bytes(*arena[at as usize..].first_chunk().unwrap())
        };
        let put = |arena: &mut [u8], at: u64, value: u64| {
            arena[at as usize..][..8].copy_from_slice(&value.to_le_bytes());
        };
        let mine = *digest;
        if let Load(at) | Exchange(at) = self {
            let mixed = (mine ^ get(arena, at)).wrapping_mul(MULTIPLIER);
            *digest = mixed.rotate_left(17).wrapping_add(1);
        }
        match self {
            Store(at) | Exchange(at) => put(arena, at, mine),
            Add(at) => put(arena, at, get(arena, at).wrapping_add(mine)),
            VectorStore(at) => {
                put(arena, at, mine);
                put(arena, at + 8, 0);
            }
            SetBit(at) => arena[at as usize] |= 1,
            Copy { from, to, words } => {
                (0..words).for_each(|word| put(arena, to + 8 * word, get(arena, from + 8 * word)));
            }
            KernelStore(at) => put(arena, at, 0),
            Discard(at) => arena[at as usize..][..PAGE as usize].fill(0),
            Load(_) | Sleep | Spin => {}
        }
    }
}

pub struct Script(Vec<Operation>);

impl Script {
    pub fn random(random: &mut Rng, discards: bool) -> Self {
        let operations = (1..OPERATIONS).map(|_| Operation::random(random, discards));
        // The sleep makes threads interleave even on one processor.
        Self(operations.chain([Sleep]).collect())
    }

    /// The function `script<number>`, whose digest starts as its number.
    fn assembly(&self, number: usize) -> String {
        let slot =
            |parts: [String; 3]| parts.map(|part| format!("{part}\n.balign {PART}\n")).concat();
        let set_up = "push rbx; mov r9, rdi; mov r10d, esi";
        let mut text = format!("script{number}: {set_up}; mov ebx, {LAPS}\n.balign {PART}\n");
        let marker = format!("mov eax, {MARKER}; mov esi, {number}; mov r8d, esi");
        text += &slot([marker, "syscall".into(), "nop".into()]);
        text += "1:\n";
        for operation in &self.0 {
            text += &slot(operation.parts().map(|part| part + "; nop"));
        }
        text + "dec ebx; jnz 1b; mov rax, r8; pop rbx; ret\n"
    }

    /// Each execution of an operation, given the position of the marker. A `rep` instruction is
    /// listed once for each iteration.
    pub fn executions(&self, marker: Position) -> Vec<(Position, Operation)> {
        let (mut executions, mut tick) = (Vec::new(), marker.tick);
        for _ in 0..LAPS {
            // The marker's tick, or that of the jump back.
            tick += 1;
            for (operation, slot) in self.0.iter().zip(1..) {
                let at = |tick| Position { tick, pc: marker.pc + 3 * PART * slot };
                match *operation {
                    Copy { from, to, words } => executions.extend((0..words).map(|word| {
                        (
                            at(tick + word),
                            Copy { from: from + 8 * word, to: to + 8 * word, words: 1 },
                        )
                    })),
                    _ => executions.push((at(tick), *operation)),
                }
                tick += operation.ticks();
            }
        }
        executions
    }
}

/// A source file that defines the driver's `scripts`.
pub fn assembly(scripts: &[Script]) -> String {
    let mut text = String::from(".intel_syntax noprefix\n.section .note.GNU-stack\n.text\n");
    text.extend(scripts.iter().enumerate().map(|(number, script)| script.assembly(number)));
    text += ".data\nmoment: .quad 0, 1000\n.globl scripts\nscripts:\n";
    (0..scripts.len()).for_each(|number| writeln!(text, ".quad script{number}").unwrap());
    text
}
