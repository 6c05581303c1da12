//! Random instructions, drawn from iced's opcode tables.
//!
//! They are put together as bytes and then decoded, because an encoder never emits the redundant
//! prefixes and stray bits that a rewrite must cope with.

use crate::builder::Builder;
use crate::host;
use fastrand::Rng;
use iced_x86::{
    Code, ConstantOffsets, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl,
    Instruction, MandatoryPrefix, Mnemonic, OpCodeOperandKind, OpCodeTableKind, OpKind, Register,
};
use retake_trace_format::Gpr;
use std::sync::LazyLock;

/// Every opcode that this processor has, and that does the same each time it runs.
pub static OPCODES: LazyLock<Vec<Code>> =
    LazyLock::new(|| Code::values().filter(|code| is_repeatable(*code)).collect());

pub static INTEGER_OPCODES: LazyLock<Vec<Code>> = LazyLock::new(|| {
    use CpuidFeature::*;
    let is_integer =
        |code: &Code| matches!(code.cpuid_features()[0], INTEL8086 | INTEL386 | X64 | CMOV);
    OPCODES.iter().copied().filter(is_integer).collect()
});

fn host_has(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    macro_rules! detect {
        ($($feature:ident $name:tt)*) => {
            match feature {
                INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CLFSH
                | FPU | FPU287 | FPU387 | MMX | SSE | SSE2 | PAUSE | MULTIBYTENOP => true,
                $($feature => is_x86_feature_detected!($name),)*
                _ => false,
            }
        };
    }
    detect!(SSE3 "sse3" SSSE3 "ssse3" SSE4_1 "sse4.1" SSE4_2 "sse4.2" POPCNT "popcnt" AVX "avx"
        AVX2 "avx2" BMI1 "bmi1" BMI2 "bmi2" F16C "f16c" FMA "fma" LZCNT "lzcnt" MOVBE "movbe"
        AES "aes" PCLMULQDQ "pclmulqdq" ADX "adx" SHA "sha" CMPXCHG16B "cmpxchg16b")
}

fn is_repeatable(code: Code) -> bool {
    use Mnemonic::*;
    let opcode = code.op_code();
    #[rustfmt::skip]
    let is_left_out = matches!(
        code.mnemonic(),
        // The runtimes step in.
        Cpuid | Pushf | Pushfq | Popf | Popfq | Lahf | Lsl | Lfs | Lgs | Fnstenv | Fstenv | Fnsave | Fsave
        // They concern segments or the system.
        | Lss | Lar | Verr | Verw | Sgdt | Sidt | Sldt | Str | Smsw | Reservednop
        // They could unmask exceptions.
        | Ldmxcsr | Vldmxcsr | Fldcw | Fldenv | Frstor
        // Their addresses are implicit.
        | Enter | Leave | Xlatb | Maskmovq | Maskmovdqu | Vmaskmovdqu
    );
    opcode.is_instruction()
        && opcode.mode64()
        && opcode.decoder_option() == DecoderOptions::NONE
        && !opcode.fwait()
        && !is_left_out
        && !code.is_privileged()
        && !code.is_string_instruction()
        && code.flow_control() == FlowControl::Next
        && code.cpuid_features().iter().all(|feature| host_has(*feature))
        && !opcode.op_kinds().iter().any(|kind| {
            use OpCodeOperandKind::*;
            matches!(
                kind,
                seg_reg | fs | gs | mem_vsib32x | mem_vsib32y | mem_vsib64x | mem_vsib64y
            )
        })
}

pub struct Encoded {
    pub bytes: Vec<u8>,
    pub instruction: Instruction,
    pub offsets: ConstantOffsets,
}

/// One try at a random encoding of `code`, to run at `pc`.
pub fn encode(rng: &mut Rng, code: Code, pc: u64) -> Option<Encoded> {
    let opcode = code.op_code();
    let mut bytes = match rng.u8(..16) {
        0 => vec![0x64],
        1 | 2 => vec![0x65],
        3 => vec![0x64, 0x65],
        4 => vec![0x2e; rng.usize(1..8)],
        // A REX prefix that is not the last one is ignored.
        5 => vec![0x40 | rng.u8(..16), 0x3e],
        _ => Vec::new(),
    };
    bytes.extend((rng.u8(..6) == 0).then_some(0x67));
    bytes.extend((opcode.can_use_lock_prefix() && rng.u8(..4) == 0).then_some(0xf0));
    let implied = match opcode.mandatory_prefix() {
        MandatoryPrefix::P66 => 1,
        MandatoryPrefix::PF3 => 2,
        MandatoryPrefix::PF2 => 3,
        _ => 0,
    };
    let (map, escape): (u8, &[u8]) = match opcode.table() {
        OpCodeTableKind::T0F => (1, &[0x0f]),
        OpCodeTableKind::T0F38 => (2, &[0x0f, 0x38]),
        OpCodeTableKind::T0F3A => (3, &[0x0f, 0x3a]),
        OpCodeTableKind::MAP5 => (5, &[]),
        OpCodeTableKind::MAP6 => (6, &[]),
        OpCodeTableKind::MAP8 => (8, &[]),
        OpCodeTableKind::MAP9 => (9, &[]),
        OpCodeTableKind::MAP10 => (10, &[]),
        _ => (0, &[]),
    };
    let wide = if opcode.is_wig() { rng.u8(..2) } else { opcode.w() as u8 } << 7;
    let third = if rng.bool() { 15 } else { rng.u8(..16) } << 3 | implied;
    let length = opcode.l() as u8;
    match opcode.encoding() {
        EncodingKind::VEX if map == 1 && rng.bool() => {
            bytes.extend([0xc5, rng.u8(..2) << 7 | third | length << 2]);
        }
        EncodingKind::VEX => {
            bytes.extend([0xc4, rng.u8(..8) << 5 | map, wide | third | length << 2])
        }
        EncodingKind::XOP => {
            bytes.extend([0x8f, rng.u8(..8) << 5 | map, wide | third | length << 2])
        }
        EncodingKind::EVEX => {
            bytes.extend([
                0x62,
                rng.u8(..16) << 4 | map,
                wide | third | 4,
                rng.u8(..) & 0x9f | length << 5,
            ]);
        }
        _ => {
            bytes.extend((opcode.operand_size() == 16).then_some(0x66));
            bytes.extend([None, Some(0x66), Some(0xf3), Some(0xf2)][usize::from(implied)]);
            let is_wide = opcode.operand_size() == 64;
            if is_wide || rng.bool() {
                bytes.push(0x40 | u8::from(is_wide) << 3 | rng.u8(..8));
            }
            bytes.extend(escape);
        }
    }
    let names_register = opcode.op_kinds().iter().any(|kind| {
        use OpCodeOperandKind::*;
        matches!(kind, r8_opcode | r16_opcode | r32_opcode | r64_opcode | sti_opcode)
    });
    let value = opcode.op_code() | if names_register { rng.u32(..8) } else { 0 };
    bytes.extend(&value.to_be_bytes()[4 - opcode.op_code_len() as usize..]);

    let reg = u8::try_from(opcode.group_index()).unwrap_or_else(|_| rng.u8(..8));
    let (mode, rm) = match rng.u8(..8) {
        0..3 => (0, 5),
        3 => (rng.u8(..3), 4),
        4 => (3, rng.u8(..8)),
        _ => (rng.u8(..4), rng.u8(..8)),
    };
    bytes.extend([mode << 6 | reg << 3 | rm, if rng.u8(..8) == 0 { 0x25 } else { rng.u8(..) }]);
    bytes.extend((0..8).map(|_| rng.u8(..)));

    let mut decoder = Decoder::with_ip(64, &bytes, pc, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let offsets = decoder.get_constant_offsets(&instruction);
    bytes.truncate(instruction.len());
    (instruction.code() == code).then_some(Encoded { bytes, instruction, offsets })
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn gpr(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| Gpr::ALL[register.full_register().number()])
}

impl Builder {
    /// Writes a random form of `code`, with its memory operand aimed at `target`. The stack
    /// pointer is the same afterwards. Returns whether a form was found.
    pub fn instruction(&mut self, code: Code, target: u64) -> bool {
        (0..200).any(|_| {
            let Some(encoded) = encode(&mut self.rng, code, 0) else { return false };
            self.aimed(encoded, target).is_some()
        })
    }

    /// An address in the scratch page that suits any instruction.
    pub fn scratch_address(&mut self) -> u64 {
        self.arena.scratch.start + 32 * self.rng.u64(32..96)
    }

    /// Writes `encoded` and what it needs around it, or nothing if its form cannot reach `target`.
    pub fn aimed(&mut self, encoded: Encoded, target: u64) -> Option<()> {
        let Encoded { mut bytes, instruction, offsets } = encoded;
        let (mut settings, mut displacement) = (Vec::new(), None);
        if has_memory_operand(&instruction) {
            displacement = self.aim(&instruction, &offsets, target, &mut settings)?;
        }
        let is_branch = instruction.flow_control() != FlowControl::Next;
        let sets_stack = settings.iter().any(|(register, _)| *register == Gpr::Rsp);
        let names_stack = (0..instruction.op_count())
            .any(|operand| gpr(instruction.op_register(operand)) == Some(Gpr::Rsp));
        if is_branch && sets_stack {
            return None;
        }
        let moves_stack = sets_stack || names_stack || instruction.is_stack_instruction();
        let saved_stack = (moves_stack && !is_branch).then(|| self.variable(0));
        if let Some(saved) = saved_stack {
            self.relative(&[0x48, 0x89, 0x25], saved, &[]); // mov [saved], rsp
        }
        for (register, value) in settings {
            self.set(register, value);
        }
        if let Some(mut value) = displacement {
            if instruction.is_ip_rel_memory_operand() {
                value = value.wrapping_sub(self.here() + bytes.len() as u64);
            }
            let size = offsets.displacement_size();
            bytes[offsets.displacement_offset()..][..size]
                .copy_from_slice(&value.to_le_bytes()[..size]);
        }
        self.put(&bytes);
        if let Some(saved) = saved_stack {
            self.relative(&[0x48, 0x87, 0x25], saved, &[]); // xchg [saved], rsp
        }
        Some(())
    }

    /// Adds the register values that the operand needs, and returns its new displacement if any.
    fn aim(
        &mut self,
        instruction: &Instruction,
        offsets: &ConstantOffsets,
        target: u64,
        settings: &mut Vec<(Gpr, u64)>,
    ) -> Option<Option<u64>> {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let segment = instruction.segment_prefix();
        let mut offset = target.wrapping_sub(match segment {
            Register::FS => host::fs_base(),
            Register::GS => self.program.registers.gs_base,
            _ => 0,
        });
        let is_moffs = instruction.op_code().op_kinds().contains(&OpCodeOperandKind::mem_offs);
        let is_narrow = base.size() == 4
            || index.size() == 4
            || (base == Register::None
                && index == Register::None
                && instruction.memory_displ_size() == 4);
        let is_far = segment == Register::FS;
        if (is_narrow && offset >> 32 != 0)
            || (is_moffs && segment == Register::GS)
            || (is_far && (base == Register::RIP || base == Register::RSP))
        {
            return None;
        }
        let ignored = if is_narrow && base != Register::ESP { self.rng.u64(..) << 32 } else { 0 };
        if let Some(index) = gpr(index) {
            let value = self.rng.i64(-16..16) as u64;
            settings.push((index, value ^ ignored));
            offset =
                offset.wrapping_sub(value.wrapping_mul(instruction.memory_index_scale().into()));
        }
        use Mnemonic::{Bt, Btc, Btr, Bts};
        if let (Bt | Btc | Btr | Bts, Some(bit)) =
            (instruction.mnemonic(), gpr(instruction.op1_register()))
        {
            settings.push((bit, self.rng.u64(..512)));
        }
        let displacement = match gpr(base) {
            Some(base) => {
                let range = if base == Gpr::Rsp || offsets.displacement_size() == 1 {
                    128
                } else {
                    1 << 31
                };
                let chosen = offsets.has_displacement().then(|| self.rng.i64(-range..range) as u64);
                settings.push((base, offset.wrapping_sub(chosen.unwrap_or(0)) ^ ignored));
                chosen
            }
            None if base != Register::None || is_narrow || is_moffs || offset >> 31 == 0 => {
                Some(offset)
            }
            None => return None,
        };
        let used = settings.iter().fold(0_u16, |all, (register, _)| all | 1 << *register as u8);
        (used.count_ones() as usize == settings.len()).then_some(displacement)
    }
}
