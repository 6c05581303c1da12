//! Checks the flows against the processor: a byte of a result must stay the same, whatever
//! happens to the bytes that are not among its sources.

use super::flows::{FLAGS, Home, Operands, Part, Semantics, VECTORS};
use fastrand::Rng;
use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, Register,
};
use std::collections::HashMap;

/// The rows of a machine are rax, rcx, rdx and rbx, ymm0 to ymm3, and these.
const MEMORY: usize = 8;
const FLAG_ROW: usize = 9;
const WIDTHS: [usize; 10] = [8, 8, 8, 8, 32, 32, 32, 32, 32, 6];
/// Where rflags has each flag, in the order of iced's bits.
const FLAG_BITS: [u32; 6] = [11, 7, 6, 4, 0, 2];
const ATTEMPTS: usize = 400_000;
const SAMPLES_OF_FORM: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Machine([[u8; 32]; 10]);

impl Machine {
    fn random(rng: &mut Rng) -> Self {
        let mut machine = Self([[0; 32]; 10]);
        rng.fill(machine.0.as_flattened_mut());
        machine.0[FLAG_ROW].iter_mut().for_each(|flag| *flag &= 1);
        machine
    }

    /// # Safety
    /// `code` must be an instruction that [`is_harmless`], and then a `ret`.
    unsafe fn after(mut self, code: *const u8) -> Self {
        let set = FLAG_BITS.iter().zip(self.0[FLAG_ROW]);
        let mut flags = set.fold(0u64, |all, (bit, flag)| all | u64::from(flag) << bit);
        // SAFETY: The instruction touches only the machine, and registers that are saved or declared.
        unsafe {
            std::arch::asm!(
                "push rbx",
                "mov rax, [rsi - 256]; mov rcx, [rsi - 224]; mov rdx, [rsi - 192]; mov rbx, [rsi - 160]",
                ".irp n, 0, 1, 2, 3; vmovdqu ymm\\n, [rsi - 128 + 32 * \\n]; .endr",
                "push r8; popfq; call rdi; pushfq; pop r8",
                ".irp n, 0, 1, 2, 3; vmovdqu [rsi - 128 + 32 * \\n], ymm\\n; .endr",
                "mov [rsi - 256], rax; mov [rsi - 224], rcx; mov [rsi - 192], rdx; mov [rsi - 160], rbx",
                "pop rbx",
                in("rsi") (&raw mut self).cast::<u8>().add(32 * MEMORY),
                in("rdi") code,
                inout("r8") flags,
                clobber_abi("C"),
            );
        }
        self.0[FLAG_ROW][..6].copy_from_slice(&FLAG_BITS.map(|bit| (flags >> bit & 1) as u8));
        self
    }
}

fn row_of(home: Home) -> Option<usize> {
    match home {
        Home::Memory(_) => Some(MEMORY),
        Home::Register(FLAGS) => Some(FLAG_ROW),
        Home::Register(number @ ..4) => Some(number.into()),
        Home::Register(number) => {
            number.checked_sub(VECTORS).filter(|it| *it < 4).map(|it| usize::from(it) + 4)
        }
    }
}

/// Most of these use only the machine's registers, and memory at rsi.
fn random_encoding(rng: &mut Rng) -> Vec<u8> {
    let (prefix, map, is_wide) = (rng.u8(..4), rng.u8(..4), rng.bool());
    let mut bytes = Vec::new();
    if map != 0 && rng.bool() {
        let rest = u8::from(is_wide) << 7 | (15 - rng.u8(..4)) << 3 | rng.u8(..2) << 2 | prefix;
        bytes.extend([0xc4, 0xe0 | map, rest]);
    } else {
        bytes.extend([None, Some(0x66), Some(0xf3), Some(0xf2)][usize::from(prefix)]);
        bytes.extend(is_wide.then_some(0x48));
        bytes.extend([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][usize::from(map)]);
    }
    let operand = [0xc0 | rng.u8(..8), 0xc0 | rng.u8(..4), 6, 4][rng.usize(..4)];
    bytes.extend([rng.u8(..), operand | rng.u8(..8) << 3]);
    bytes.extend((0..8).map(|_| [0, 0xff, 8 * rng.u8(..8), rng.u8(..)][rng.usize(..4)]));
    bytes
}

/// Whether it cannot fault on x86-64-v3, and touches nothing but a [`Machine`].
fn is_harmless(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
    use {CpuidFeature::*, Mnemonic::*};
    const FEATURES: [CpuidFeature; 20] = [
        INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, SSE, SSE2, SSE3, SSSE3, SSE4_1, SSE4_2,
        AVX, AVX2, FMA, BMI1, BMI2, LZCNT, POPCNT, MOVBE,
    ];
    const RISKY: [Mnemonic; 19] = [
        Div,
        Idiv,
        Bt,
        Btc,
        Btr,
        Bts,
        Std,
        Cld,
        Ldmxcsr,
        Vldmxcsr,
        Lar,
        Lsl,
        Sldt,
        Smsw,
        Str,
        Sgdt,
        Sidt,
        Vzeroall,
        Mnemonic::Rdpmc,
    ];
    let info = factory.info(instruction);
    let is_at_rsi = |it: &iced_x86::UsedMemory| {
        (it.base(), it.index(), it.displacement()) == (Register::RSI, Register::None, 0)
            && (1..=32).contains(&it.memory_size().size())
    };
    let is_foreign = |it: &&iced_x86::UsedRegister| {
        Part::register(it.register()).and_then(|part| row_of(part.home)).is_none()
    };
    let foreign: Vec<_> = info.used_registers().iter().filter(is_foreign).collect();
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_privileged()
        && !instruction.is_string_instruction()
        && !RISKY.contains(&instruction.mnemonic())
        && instruction.cpuid_features().iter().all(|it| FEATURES.contains(it))
        && info.used_memory().iter().all(is_at_rsi)
        && foreign.len() == info.used_memory().len()
        && foreign.iter().all(|it| it.access() == OpAccess::Read)
}

/// The walk learns the outcome of a `cmpxchg` from the stream, and takes no notice of `vzeroupper`.
/// The others read the control register, which has no flows.
fn is_modelled(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    !matches!(instruction.mnemonic(), Cmpxchg | Vzeroupper | Stmxcsr | Vstmxcsr)
}

/// Compilers do not use these flags, nor those after a shift that may be by nothing.
fn unused_flags(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => u32::MAX,
        _ => instruction.rflags_undefined(),
    }
}

/// For each row, the bytes that this one is said to be made from.
fn sources(semantics: &Semantics, row: usize, byte: usize) -> [u64; 10] {
    let (mut rows, mut is_kept) = ([0; 10], true);
    for flow in &semantics.flows {
        if row_of(flow.to.home) == Some(row) && flow.to.bytes >> byte & 1 != 0 {
            is_kept &= flow.when.is_some();
            let parts = flow.sources(1 << byte).chain(semantics.deciders.iter().copied());
            parts.for_each(|part| rows[row_of(part.home).unwrap()] |= part.bytes);
        }
    }
    rows[row] |= u64::from(is_kept) << byte;
    rows
}

/// A byte, as its row and its index, that depends on more than it is said to.
fn wrong_byte(
    semantics: &Semantics,
    unused_flags: u32,
    rng: &mut Rng,
    run: impl Fn(Machine) -> Machine,
) -> Option<(usize, usize)> {
    let before = Machine::random(rng);
    let after = run(before);
    let bytes = (0..10).flat_map(|row| (0..WIDTHS[row]).map(move |byte| (row, byte)));
    bytes.filter(|(row, byte)| *row != FLAG_ROW || unused_flags >> byte & 1 == 0).find(|it| {
        let (row, byte) = *it;
        let mut other = Machine::random(rng);
        for (row, kept) in sources(semantics, row, byte).into_iter().enumerate() {
            let kept = (0..32).take_while(|it| kept >> it != 0).filter(|it| kept >> it & 1 != 0);
            kept.for_each(|byte| other.0[row][byte] = before.0[row][byte]);
        }
        run(other).0[row][byte] != after.0[row][byte]
    })
}

#[test]
fn results_depend_on_nothing_but_their_sources() {
    let (protection, kind) = (
        libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: A new mapping disturbs nothing.
    let page = unsafe { libc::mmap(std::ptr::null_mut(), 4096, protection, kind, -1, 0) };
    assert_ne!(page, libc::MAP_FAILED);
    let (mut rng, mut factory) = (Rng::with_seed(1), InstructionInfoFactory::new());
    let (mut samples, mut wrong) = (HashMap::new(), Vec::new());
    for _ in 0..ATTEMPTS {
        let mut code = random_encoding(&mut rng);
        let instruction = Decoder::new(64, &code, DecoderOptions::NONE).decode();
        if !is_harmless(&instruction, &mut factory) || !is_modelled(&instruction) {
            continue;
        }
        let count = samples.entry((instruction.code(), instruction.memory_base())).or_insert(0);
        *count += 1;
        if *count > SAMPLES_OF_FORM {
            continue;
        }
        code.splice(instruction.len().., [0xc3]);
        // SAFETY: The page is this test's alone, and longer than any instruction.
        unsafe { page.cast::<u8>().copy_from(code.as_ptr(), code.len()) };
        let semantics = Operands::new(&instruction, factory.info(&instruction), false).semantics();
        // SAFETY: The page holds a harmless instruction and a `ret`.
        let run = |machine: Machine| unsafe { machine.after(page.cast()) };
        if let Some(byte) = wrong_byte(&semantics, unused_flags(&instruction), &mut rng, run) {
            wrong.push(format!("{:?} {code:02x?}: {byte:?}", instruction.code()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(samples.len() > 2000, "only {} forms were tried", samples.len());
}
