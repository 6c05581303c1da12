//! The processor that the guest sees: this one's make and caches, with only the chosen features.

use retake_runtime::vectors;
use retake_trace_format::cpu::{Feature, Features, cpuid};

const EXTENDED: u32 = 0x8000_0000;
const HYPERVISOR: u32 = 0x4000_0000;
const LAST_LEAF: u32 = 0xd;
const LAST_EXTENDED_LEAF: u32 = EXTENDED + 0x1e;

/// What every x86-64 processor has in edx of leaf 1, up to SSE2 and hyper-threading.
const BASELINE: u32 = 0x178b_fbff;
const OSXSAVE: u32 = 1 << 27;
const IN_VIRTUAL_MACHINE: u32 = 1 << 31;
/// `syscall`, no-execute, large pages and long mode.
const EXTENDED_BASELINE: u32 = 1 << 11 | 1 << 20 | 1 << 26 | 1 << 29;
/// That AMD's topology leaves are valid.
const TOPOLOGY: u32 = 1 << 1 | 1 << 22;
const INVARIANT_TSC: u32 = 1 << 8;

pub fn answer(features: Features, leaf: u32, subleaf: u32) -> [u32; 4] {
    let keep = |masks: [u32; 4]| {
        let host = cpuid(leaf, subleaf);
        core::array::from_fn(|register| host[register] & masks[register])
    };
    let mut answer = match leaf {
        0 | EXTENDED => {
            let [last, ebx, ecx, edx] = cpuid(leaf, 0);
            [last.min(if leaf == 0 { LAST_LEAF } else { LAST_EXTENDED_LEAF }), ebx, ecx, edx]
        }
        1 => keep([!0, !0, OSXSAVE | IN_VIRTUAL_MACHINE, BASELINE]),
        7 => [(subleaf == 0).into(), 0, 0, 0],
        0xd => xsave_leaf(features.xsave_components(), subleaf),
        0x8000_0001 => keep([!0, !0, TOPOLOGY, EXTENDED_BASELINE]),
        0x8000_0007 => keep([0, 0, 0, INVARIANT_TSC]),
        0x8000_0008 => keep([!0, 0, !0, 0]),
        // Names, caches and topology.
        2 | 4 | 0xb | HYPERVISOR | 0x8000_0002..=0x8000_0006 | 0x8000_001d | 0x8000_001e => {
            cpuid(leaf, subleaf)
        }
        _ => [0; 4],
    };
    for place in features.iter().map(Feature::cpuid_bit) {
        if place.leaf == leaf && (leaf != 7 || place.subleaf == subleaf) {
            answer[place.register] |= 1 << place.bit;
        }
    }
    answer
}

/// Describes the canonical image. Neither `xsaveopt` nor `xsavec` is offered.
fn xsave_leaf(components: u64, subleaf: u32) -> [u32; 4] {
    let size = vectors::size(components) as u32;
    match vectors::place_of(subleaf) {
        _ if subleaf == 0 => [components as u32, size, size, 0],
        Some(place) if components >> subleaf & 1 != 0 => {
            [place.len() as u32, place.start as u32, 0, 0]
        }
        _ => [0; 4],
    }
}
