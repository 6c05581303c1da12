//! Rewrites of instructions that this processor may lack, checked by decoding the output.

use crate::instructions::{self, Encoded};
use crate::lab::ANYTHING;
use fastrand::Rng;
use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, Instruction, InstructionInfoFactory, Mnemonic,
    OpKind, Register,
};
use retake_runtime::Engine;
use retake_translator::context::{Context, PERMISSIONS};
use retake_translator::{
    Buffer, Entry, Flavour, MAX_HOST_BYTES, Output, Request, Routines, Translator,
};
use std::collections::HashMap;
use std::mem::offset_of;

const GS_BASE: u64 = 0x1234_5000_0000;

/// The host instructions for one guest instruction, without the jump that ends the block.
fn translate(pc: u64, code: &[u8], room: &mut [Vec<u8>; 2]) -> Vec<Instruction> {
    let [hot, cold] = room;
    let mut out = Output {
        base: 0,
        host: Engine::host_at(0),
        routines: Routines::default(),
        hot: Buffer::new(hot, 0),
        cold: Buffer::new(cold, 1 << 20),
        branches: &mut Vec::new(),
        spans: &mut Vec::new(),
    };
    let request = Request {
        pc,
        code,
        entry: Entry::Plain,
        flavour: Flavour::Plain,
        guarded: false,
        policy: ANYTHING,
        probes: &Default::default(),
        detours: &Default::default(),
    };
    Translator::default().translate(&request, &mut out).unwrap();
    let length = out.hot.here() as usize;
    let mut host: Vec<_> =
        Decoder::new(64, &hot[..length], DecoderOptions::NONE).into_iter().collect();
    assert_eq!(host.pop().map(|last| last.code()), Some(Code::Jmp_rel32_64));
    // The jump is padded, so that its displacement can be changed at one stroke.
    while host.pop_if(|last| last.mnemonic() == Mnemonic::Nop).is_some() {}
    host
}

fn initial_value(register: Register) -> u64 {
    (register as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn address(instruction: &Instruction, registers: &HashMap<Register, u64>) -> u64 {
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory).unwrap();
    let value = |register: Register, _, _| {
        Some(match register {
            Register::GS => GS_BASE,
            Register::FS => !GS_BASE,
            _ if register.is_segment_register() => 0,
            _ => registers[&register.full_register()],
        })
    };
    instruction.virtual_address(operand as u32, 0, value).unwrap()
}

fn without_address(mut instruction: Instruction) -> Instruction {
    instruction.set_segment_prefix(Register::None);
    instruction.set_memory_base(Register::None);
    instruction.set_memory_index(Register::None);
    instruction.set_memory_index_scale(1);
    instruction.set_memory_displacement64(0);
    instruction.set_memory_displ_size(0);
    instruction
}

/// Interprets the moves around the rewritten instruction.
fn assert_equivalent(guest: &Instruction, host: &[Instruction]) {
    let initial: HashMap<_, _> = Register::values()
        .filter(|register| register.is_gpr64())
        .map(|register| (register, initial_value(register)))
        .collect();
    let mut registers = initial.clone();
    let mut slots = HashMap::from([(offset_of!(Context, registers.gs_base) as u64, GS_BASE)]);
    let home = |number: usize| (offset_of!(Context, registers.gpr) + 8 * number) as u64;
    slots.extend([Register::R10, Register::R11].map(|it| (home(it.number()), initial[&it])));
    let mut copies = 0;
    for instruction in host {
        let (first, slot) = (
            instruction.op0_register(),
            instruction.memory_displacement64().wrapping_add(PERMISSIONS.into()),
        );
        match instruction.code() {
            Code::Mov_rm64_r64 => _ = slots.insert(slot, registers[&instruction.op1_register()]),
            Code::Mov_r64_rm64 => _ = registers.insert(first, slots[&slot]),
            Code::Mov_r64_imm64 => _ = registers.insert(first, instruction.immediate64()),
            Code::Lea_r64_m => _ = registers.insert(first, address(instruction, &registers)),
            _ => {
                copies += 1;
                assert_eq!(without_address(*instruction), without_address(*guest));
                assert!(!instruction.is_ip_rel_memory_operand());
                assert_ne!(instruction.segment_prefix(), Register::GS);
                assert_eq!(address(instruction, &registers), address(guest, &initial));
                for used in
                    InstructionInfoFactory::new().info(&without_address(*guest)).used_registers()
                {
                    let register = used.register().full_register();
                    assert_eq!(
                        registers.get(&register),
                        initial.get(&register),
                        "{register:?} is borrowed"
                    );
                }
            }
        }
    }
    assert_eq!(copies, 1);
    assert_eq!(registers, initial);
}

#[test]
fn evex_vex_and_xop_operands_keep_their_meaning() {
    let mut rng = Rng::with_seed(1);
    let mut room = [vec![0; MAX_HOST_BYTES], vec![0; MAX_HOST_BYTES]];
    let mut evex_rewrites = 0;
    for code in Code::values() {
        if !matches!(code.encoding(), EncodingKind::EVEX | EncodingKind::VEX | EncodingKind::XOP) {
            continue;
        }
        for _ in 0..60 {
            let pc = rng.choice([0x40_0000, 0x7fff_fff8, 0x7f12_3456_7000]).unwrap();
            let Some(Encoded { bytes, instruction, .. }) = instructions::encode(&mut rng, code, pc)
            else {
                continue;
            };
            let through_gs = instruction.segment_prefix() == Register::GS
                && instructions::has_memory_operand(&instruction)
                && !instruction.is_vsib();
            if instruction.is_ip_rel_memory_operand() || through_gs {
                let host = translate(pc, &bytes, &mut room);
                let checked = std::panic::catch_unwind(|| assert_equivalent(&instruction, &host));
                assert!(checked.is_ok(), "{code:?} at {pc:#x}: {bytes:02x?}");
                evex_rewrites += u32::from(code.encoding() == EncodingKind::EVEX);
            }
        }
    }
    assert!(evex_rewrites > 5000, "only {evex_rewrites} EVEX instructions were rewritten");
}
