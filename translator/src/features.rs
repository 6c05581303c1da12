//! What an instruction asks of the processor that replays it.

use crate::{ExitKind, Policy};
use iced_x86::{CpuidFeature, Instruction, Mnemonic};
use retake_trace_format::cpu::Feature;

enum Need {
    Nothing,
    Feature(Feature),
    /// Its result, or whether it runs at all, is particular to this processor.
    ThisProcessor,
}

/// The exit to take instead of running `instruction`, if `policy` does not allow it yet.
///
/// Blocks hold instructions that never run, such as those behind a `cpuid` test, so a need is
/// reported by reaching the instruction and not by translating it.
pub fn objection(instruction: &Instruction, policy: &Policy) -> Option<ExitKind> {
    use Mnemonic::*;
    let particular = matches!(
        instruction.mnemonic(),
        Fsin | Fcos
            | Fsincos
            | Fptan
            | Fpatan
            | F2xm1
            | Fyl2x
            | Fyl2xp1
            | Sgdt
            | Sidt
            | Sldt
            | Str
            | Smsw
            | Lar
            | Verr
            | Verw
    );
    if particular && !policy.this_processor {
        return Some(ExitKind::NeedsThisProcessor);
    }
    instruction.cpuid_features().iter().find_map(|feature| match need(*feature) {
        Need::Feature(feature) if !policy.features.contains(feature) => {
            Some(ExitKind::Needs(feature))
        }
        Need::ThisProcessor if !policy.this_processor => Some(ExitKind::NeedsThisProcessor),
        _ => None,
    })
}

fn need(feature: CpuidFeature) -> Need {
    use CpuidFeature::*;
    Need::Feature(match feature {
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CLFSH | FPU
        | FPU287 | FPU387 | FXSR | MMX | SSE | SSE2 | PAUSE | MULTIBYTENOP => return Need::Nothing,
        // Hints, which are no-ops where they are missing or switched off.
        CET_IBT | CET_SS | CLDEMOTE | PREFETCHW | PREFETCHITI => return Need::Nothing,
        SSE3 => Feature::Sse3,
        SSSE3 => Feature::Ssse3,
        SSE4_1 => Feature::Sse41,
        SSE4_2 => Feature::Sse42,
        POPCNT => Feature::Popcnt,
        CMPXCHG16B => Feature::Cx16,
        AVX => Feature::Avx,
        AVX2 => Feature::Avx2,
        BMI1 => Feature::Bmi,
        BMI2 => Feature::Bmi2,
        F16C => Feature::F16c,
        FMA => Feature::Fma,
        LZCNT => Feature::Lzcnt,
        MOVBE => Feature::Movbe,
        AES => Feature::Aes,
        PCLMULQDQ => Feature::Pclmul,
        ADX => Feature::Adx,
        SHA => Feature::Sha,
        VAES => Feature::Vaes,
        VPCLMULQDQ => Feature::Vpclmulqdq,
        GFNI => Feature::Gfni,
        SSE4A => Feature::Sse4a,
        CLFLUSHOPT => Feature::Clflushopt,
        CLWB => Feature::Clwb,
        MOVDIRI => Feature::Movdiri,
        MOVDIR64B => Feature::Movdir64b,
        SERIALIZE => Feature::Serialize,
        AVX_VNNI => Feature::AvxVnni,
        AVX512F => Feature::Avx512f,
        AVX512DQ => Feature::Avx512dq,
        AVX512CD => Feature::Avx512cd,
        AVX512BW => Feature::Avx512bw,
        AVX512VL => Feature::Avx512vl,
        AVX512_IFMA => Feature::Avx512ifma,
        AVX512_VBMI => Feature::Avx512vbmi,
        AVX512_VBMI2 => Feature::Avx512vbmi2,
        AVX512_VNNI => Feature::Avx512vnni,
        AVX512_BITALG => Feature::Avx512bitalg,
        AVX512_VPOPCNTDQ => Feature::Avx512vpopcntdq,
        AVX512_BF16 => Feature::Avx512bf16,
        AVX512_FP16 => Feature::Avx512fp16,
        AVX512_VP2INTERSECT => Feature::Avx512vp2intersect,
        _ => return Need::ThisProcessor,
    })
}
