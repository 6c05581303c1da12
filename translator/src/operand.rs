//! Memory operands that cannot be copied: those relative to rip, which has moved, and those
//! relative to gs, which the runtime has taken.

use crate::context::Slot;
use crate::scratch::Scratch;
use crate::{Buffer, Flavour};
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use retake_trace_format::Gpr;

const FS_PREFIX: u8 = 0x64;
const GS_PREFIX: u8 = 0x65;
pub const ADDRESS_SIZE_PREFIX: u8 = 0x67;
const LEA: u8 = 0x8d;
const LOAD: u8 = 0x8b;

pub fn gpr(register: Register) -> Gpr {
    Gpr::ALL[register.full_register().number() % 16]
}

fn has_operand(instruction: &Instruction, kind: OpKind) -> bool {
    (0..instruction.op_count()).any(|operand| instruction.op_kind(operand) == kind)
}

fn reads_through_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS
        && has_operand(instruction, OpKind::Memory)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
}

/// Uses of gs whose address is not one ModRM operand with general registers.
pub fn is_unsupported_use_of_gs(instruction: &Instruction) -> bool {
    use OpKind::{MemorySegEDI, MemorySegESI, MemorySegRDI, MemorySegRSI};
    instruction.segment_prefix() == Register::GS
        && (instruction.is_vsib()
            || instruction.mnemonic() == Mnemonic::Xlatb
            || [MemorySegRSI, MemorySegESI, MemorySegRDI, MemorySegEDI]
                .into_iter()
                .any(|kind| has_operand(instruction, kind))
            || is_moffs(instruction.code()))
}

fn is_moffs(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Mov_AL_moffs8
            | Mov_AX_moffs16
            | Mov_EAX_moffs32
            | Mov_RAX_moffs64
            | Mov_moffs8_AL
            | Mov_moffs16_AX
            | Mov_moffs32_EAX
            | Mov_moffs64_RAX
    )
}

/// Whether it has a ModRM operand whose address is one number.
pub fn can_redirect(instruction: &Instruction) -> bool {
    has_operand(instruction, OpKind::Memory)
        && !(instruction.is_vsib() || is_moffs(instruction.code()))
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Xlatb)
}

/// The word of the context that must be added to the operand's address.
#[inline]
pub fn addend(instruction: &Instruction, flavour: Flavour) -> Option<Slot> {
    if reads_through_gs(instruction) {
        return Some(Slot::GS_BASE);
    }
    (flavour == Flavour::Redirected && can_redirect(instruction)).then_some(Slot::REDIRECTION)
}

/// Emits `instruction`, whose encoding is `bytes`, with its operand rewritten. Returns the
/// register that is in the first spill slot if it faults.
pub fn rewrite(
    out: &mut Buffer,
    lost: &mut Scratch,
    instruction: &Instruction,
    bytes: &[u8],
    addend: Option<Slot>,
) -> Option<Gpr> {
    if let Some(addend) = addend {
        let scratch = unused_register(instruction);
        out.store(Slot::FIRST_SPILL, scratch);
        address_plus(out, instruction, addend, scratch);
        let dropped = [FS_PREFIX, GS_PREFIX, ADDRESS_SIZE_PREFIX];
        let keeps_fs = instruction.segment_prefix() == Register::FS;
        reencode(out, bytes, Place::At(scratch), &dropped[keeps_fs.into()..]);
        out.load(scratch, Slot::FIRST_SPILL);
        return Some(scratch);
    }
    let address = instruction.ip_rel_memory_address();
    if let Some(address) = i32::try_from(address).ok().filter(|_| bytes.len() < 15) {
        reencode(out, bytes, Place::Absolute(address), &[]);
    } else if instruction.code() == Code::Lea_r64_m {
        out.load_address(gpr(instruction.op0_register()), address);
    } else if let Some(scratch) = spare_scratch(instruction) {
        *lost |= Scratch::of(scratch);
        out.load_address(scratch, address);
        reencode(out, bytes, Place::At(scratch), &[]);
    } else {
        let scratch = unused_register(instruction);
        out.store(Slot::FIRST_SPILL, scratch);
        out.load_address(scratch, address);
        reencode(out, bytes, Place::At(scratch), &[]);
        out.load(scratch, Slot::FIRST_SPILL);
        return Some(scratch);
    }
    None
}

/// One that can hold the operand's address. That takes a REX prefix, with which ah to bh cannot be named.
fn spare_scratch(instruction: &Instruction) -> Option<Gpr> {
    let is_high_byte = |register| (Register::AH..=Register::BH).contains(&register);
    let can_have_rex =
        !is_high_byte(instruction.op0_register()) && !is_high_byte(instruction.op1_register());
    Scratch::named_by(instruction).spare().filter(|_| can_have_rex)
}

/// Loads an indirect branch's target into r11.
pub fn load_target(out: &mut Buffer, instruction: &Instruction, addend: Option<Slot>) {
    if instruction.op0_kind() == OpKind::Register {
        return out.copy(Gpr::R11, gpr(instruction.op0_register()));
    }
    let segment: &[u8] =
        if instruction.segment_prefix() == Register::FS { &[FS_PREFIX] } else { &[] };
    if let Some(addend) = addend {
        address_plus(out, instruction, addend, Gpr::R11);
    } else if !instruction.is_ip_rel_memory_operand() {
        out.put(segment);
        return with_operand(out, LOAD, Gpr::R11, instruction);
    } else {
        out.load_address(Gpr::R11, instruction.ip_rel_memory_address());
    }
    out.put(segment);
    out.put(&[0x4d, LOAD, 0x1b]); // mov r11, [r11]
}

/// `opcode register, operand`, for an operand that is not relative to rip.
fn with_operand(out: &mut Buffer, opcode: u8, register: Gpr, instruction: &Instruction) {
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    let absolute = base == Register::None && index == Register::None;
    if base.is_gpr32() || index.is_gpr32() || (absolute && instruction.memory_displ_size() == 4) {
        out.put(&[ADDRESS_SIZE_PREFIX]);
    }
    // `pop` forms its address after it has moved the stack pointer.
    let pops = instruction.mnemonic() == Mnemonic::Pop && base.full_register() == Register::RSP;
    let moved = if pops { instruction.stack_pointer_increment() } else { 0 };
    out.with_address(
        opcode,
        register,
        base.is_gpr().then(|| gpr(base)),
        index.is_gpr().then(|| (gpr(index), instruction.memory_index_scale())),
        (instruction.memory_displacement32() as i32).wrapping_add(moved),
    );
}

/// Puts the operand's address, with `addend` added, in `to`, which is not rcx.
fn address_plus(out: &mut Buffer, instruction: &Instruction, addend: Slot, to: Gpr) {
    if instruction.is_ip_rel_memory_operand() {
        out.load_constant(to, instruction.ip_rel_memory_address());
    } else {
        with_operand(out, LEA, to, instruction);
    }
    out.store(Slot::SECOND_SPILL, Gpr::Rcx);
    out.load(Gpr::Rcx, addend);
    out.add_quietly(to, Gpr::Rcx);
    out.load(Gpr::Rcx, Slot::SECOND_SPILL);
}

/// An instruction with a memory operand names at most two general registers. None uses rsi or
/// rdi implicitly, and the one that uses rbx, `cmpxchg16b`, names none.
fn unused_register(instruction: &Instruction) -> Gpr {
    let is_named = |candidate: Gpr| {
        (0..instruction.op_count()).any(|operand| {
            let register = instruction.op_register(operand);
            register.is_gpr() && gpr(register) == candidate
        })
    };
    [Gpr::Rsi, Gpr::Rdi].into_iter().find(|candidate| !is_named(*candidate)).unwrap_or(Gpr::Rbx)
}

enum Place {
    At(Gpr),
    Absolute(i32),
}

/// Copies an instruction, with its ModRM operand replaced and the `dropped` prefixes left out.
fn reencode(out: &mut Buffer, bytes: &[u8], place: Place, dropped: &[u8]) {
    let is_rex = |byte: u8| byte & 0xf0 == 0x40;
    let is_prefix = |byte: u8| {
        is_rex(byte) || matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
    };
    let (prefixes, rest) =
        bytes.split_at(bytes.iter().take_while(|byte| is_prefix(**byte)).count());
    for prefix in prefixes.iter().filter(|byte| !is_rex(**byte) && !dropped.contains(byte)) {
        out.put(&[*prefix]);
    }

    // The operand's registers are extended by the X and B bits of whichever prefix has them.
    let high = u8::from(matches!(place, Place::At(base) if base as u8 >= 8));
    let (opcode_length, is_legacy) = match *rest {
        [0xc5, ..] => (3, false),
        [0xc4, ..] => (4, false),
        [0x8f, map, ..] if map & 0x1f >= 8 => (4, false),
        [0x62, ..] => (5, false),
        [0x0f, 0x38 | 0x3a, ..] => (3, true),
        [0x0f, ..] => (2, true),
        _ => (1, true),
    };
    match prefixes.last() {
        Some(rex) if is_rex(*rex) => out.put(&[rex & !3 | high]),
        _ if is_legacy && high != 0 => out.put(&[0x41]),
        _ => {}
    }
    let inverted_bits = 0x60 ^ high << 5;
    match rest[0] {
        // The short form of VEX has no B bit.
        0xc5 if high != 0 => {
            out.put(&[0xc4, rest[1] & 0x80 | inverted_bits | 1, rest[1] & 0x7f, rest[2]])
        }
        _ if is_legacy || rest[0] == 0xc5 => out.put(&rest[..opcode_length]),
        first => {
            out.put(&[first, rest[1] & !0x60 | inverted_bits]);
            out.put(&rest[2..opcode_length]);
        }
    }

    let modrm = rest[opcode_length];
    let reg = modrm & 0x38;
    match place {
        Place::Absolute(address) => {
            out.put(&[reg | 4, 0x25]);
            out.put(&address.to_le_bytes());
        }
        Place::At(base) => match base as u8 & 7 {
            4 => out.put(&[reg | 4, 0x24]),
            5 => out.put(&[0x40 | reg | 5, 0]),
            low => out.put(&[reg | low]),
        },
    }

    let has_sib = modrm & 7 == 4;
    let base = if has_sib { rest[opcode_length + 1] } else { modrm } & 7;
    let displacement = match modrm >> 6 {
        0 if base != 5 => 0,
        1 => 1,
        _ => 4,
    };
    out.put(&rest[opcode_length + 1 + usize::from(has_sib) + displacement..]);
}
