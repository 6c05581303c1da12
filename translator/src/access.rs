//! The memory that an instruction is about to touch, for a runtime whose check has failed.

use crate::analysis::is_repeated;
use crate::operand::{self, gpr};
use crate::special::value_of;
use alloc::vec::Vec;
use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register, UsedMemory,
};
use retake_trace_format::{Gpr, PAGE, Range, Registers};

/// How much a `rep` instruction takes at a time. One that compares may stop early, and takes less.
const CHUNK: u64 = 16 * PAGE;
/// What is claimed for an access whose size the decoder does not know.
const UNKNOWN_SIZE: u64 = 4 * PAGE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// A masked access claims its full width.
    pub range: Range,
    /// It reads, or may leave some of the bytes as they are.
    pub reads: bool,
    pub writes: bool,
    pub route: Route,
}

/// How an access can be made to go elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By [`crate::Flavour::Redirected`].
    Operand,
    /// By moving this register, which the instruction uses for nothing else.
    Register(Gpr),
    Fixed,
}

/// One instruction's accesses.
pub struct Accesses {
    pub list: Vec<Access>,
    /// No check can pass for it, so it has to be stepped.
    pub is_irregular: bool,
    pub is_atomic: bool,
    /// For a `rep` instruction, the iterations that the list covers, and the size of each.
    pub repeats: Option<(u64, u64)>,
    factory: InstructionInfoFactory,
}

impl Default for Accesses {
    fn default() -> Self {
        Self {
            list: Vec::new(),
            is_irregular: false,
            is_atomic: false,
            repeats: None,
            factory: InstructionInfoFactory::new(),
        }
    }
}

/// An instruction before which a pause can change what other threads, or processes, see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub pc: u64,
    pub next_pc: u64,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// It names memory that is not thread-local.
    Access,
    Locked,
    /// A tail call is only a jump.
    Call,
    Syscall,
}

fn is_atomic(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg
}

pub(crate) fn site_kind(instruction: &Instruction) -> Option<SiteKind> {
    use Mnemonic::*;
    let names_memory = instruction.is_string_instruction()
        || instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    match instruction.mnemonic() {
        Syscall => Some(SiteKind::Syscall),
        Call => Some(SiteKind::Call),
        Lea | Nop | Jmp | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw => None,
        _ if !names_memory || instruction.segment_prefix() == Register::FS => None,
        _ if is_atomic(instruction) => Some(SiteKind::Locked),
        _ => Some(SiteKind::Access),
    }
}

/// Those in `code`, which begins with an instruction at `pc`.
pub fn sites(code: &[u8], pc: u64) -> impl Iterator<Item = Site> {
    Decoder::with_ip(64, code, pc, DecoderOptions::NONE)
        .into_iter()
        .filter_map(|it| Some(Site { pc: it.ip(), next_pc: it.next_ip(), kind: site_kind(&it)? }))
}

pub(crate) fn touches(memory: &UsedMemory) -> bool {
    memory.access() != OpAccess::NoMemAccess
}

pub(crate) fn writes(memory: &UsedMemory) -> bool {
    !matches!(memory.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

/// Or it may leave some of the bytes as they are.
pub(crate) fn reads(instruction: &Instruction, memory: &UsedMemory) -> bool {
    let is_whole_write =
        memory.access() == OpAccess::Write || (is_repeated(instruction) && writes(memory));
    !is_whole_write
        || instruction.op_mask() != Register::None
        || is_masked_store(instruction.mnemonic())
}

/// `bt` and its kin with the bit's number in a register, which reaches beyond the operand.
fn has_bit_offset(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && (instruction.op0_kind(), instruction.op1_kind()) == (OpKind::Memory, OpKind::Register)
}

pub(crate) fn is_irregular(instruction: &Instruction, used: &[UsedMemory]) -> bool {
    used.len() > 2
        || is_repeated(instruction)
        || instruction.is_vsib()
        || has_bit_offset(instruction)
        || instruction.mnemonic() == Mnemonic::Xlatb
        || used.iter().any(|memory| touches(memory) && memory.memory_size().size() == 0)
}

pub(crate) fn route(instruction: &Instruction, memory: &UsedMemory) -> Route {
    let is_implicit_stack = instruction.is_stack_instruction()
        && writes(memory) == (instruction.stack_pointer_increment() < 0);
    let is_wide = memory.base().is_gpr64();
    if is_implicit_stack || memory.segment() == Register::GS {
        Route::Fixed
    } else if operand::can_redirect(instruction) {
        Route::Operand
    } else if is_wide
        && !instruction.is_stack_instruction()
        && instruction.mnemonic() != Mnemonic::Leave
    {
        Route::Register(gpr(memory.base()))
    } else {
        Route::Fixed
    }
}

impl Accesses {
    /// `code` holds the bytes at `registers.pc`. `vector` gives a vector register by its number.
    pub fn find(&mut self, code: &[u8], registers: &Registers, vector: impl Fn(usize) -> [u8; 64]) {
        let instruction = Decoder::with_ip(64, code, registers.pc, DecoderOptions::NONE).decode();
        let used = self.factory.info(&instruction).used_memory();
        self.list.clear();
        self.is_irregular = is_irregular(&instruction, used);
        self.is_atomic = is_atomic(&instruction);
        self.repeats = is_repeated(&instruction).then(|| {
            let size = instruction.memory_size().size().max(1) as u64;
            let chunk = if used.iter().any(writes) { CHUNK } else { PAGE };
            let is_narrow = used.iter().any(|memory| memory.base().is_gpr32());
            let count =
                if is_narrow { registers[Gpr::Rcx] & 0xffff_ffff } else { registers[Gpr::Rcx] };
            (count.min(chunk / size), size)
        });
        for memory in used.iter().filter(|memory| touches(memory)) {
            let index = instruction.is_vsib().then(|| vector(memory.index().number()));
            let lanes = index.map_or(1, |_| memory.index().size() / memory.vsib_size() as usize);
            for lane in 0..lanes {
                let value = |register: Register, lane: usize, size: usize| match &index {
                    Some(bytes) if register.is_vector_register() => Some(
                        bytes[lane * size..][..size]
                            .iter()
                            .rev()
                            .fold(0, |value, byte| value << 8 | u64::from(*byte)),
                    ),
                    _ => Some(value_of(register, registers)),
                };
                let start = memory.virtual_address(lane, value).unwrap_or(0);
                let size = memory.memory_size().size() as u64;
                let range = match self.repeats {
                    Some((count, size)) => repeated_range(start, count, size, registers),
                    None if has_bit_offset(&instruction) => {
                        let unused = 64 - 8 * size as u32;
                        let bit =
                            (registers[gpr(instruction.op1_register())] << unused) as i64 >> unused;
                        Range::new(start.wrapping_add_signed((bit >> 3) & -(size as i64)), size)
                    }
                    None => Range::new(start, if size == 0 { UNKNOWN_SIZE } else { size }),
                };
                self.list.push(Access {
                    range,
                    reads: reads(&instruction, memory),
                    writes: writes(memory),
                    route: route(&instruction, memory),
                });
            }
        }
    }
}

fn is_masked_store(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Maskmovq | Maskmovdqu | Vmaskmovdqu | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
    )
}

/// What `count` iterations cover, beginning with the element at `start`.
pub fn repeated_range(start: u64, count: u64, size: u64, registers: &Registers) -> Range {
    let goes_down = registers.flags & Registers::DIRECTION_FLAG != 0;
    Range::new(
        if goes_down { start.wrapping_add(size).wrapping_sub(count * size) } else { start },
        count * size,
    )
}
