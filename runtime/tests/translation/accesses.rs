//! `Accesses` covers all that the processor reads and writes.
//!
//! Each program runs natively twice, the second time with every byte inverted that it is not said
//! to read. A read of one changes the result, and a stray write shows in at least one of the runs.

use crate::builder::{Arena, Builder, Program};
use crate::host::Fault;
use crate::instructions::OPCODES;
use crate::lab::{assert_bytes, assert_registers, for_stepped_programs};
use crate::native::Step;
use crate::programs;
use iced_x86::code_asm::*;
use retake_runtime::access::Accesses;
use retake_trace_format::Gpr;

/// The vector registers are taken to be as `program` started with them.
pub fn of(step: &Step, program: &Program) -> Accesses {
    let mut accesses = Accesses::default();
    accesses.find(&step.code, &step.registers, |index| program.vectors.wide_register(index));
    accesses
}

fn assert_covered(write: impl Fn(Arena, u64) -> Program, programs: u64) {
    let mut completed = 0;
    for_stepped_programs(write, 700_000..700_000 + programs, |lab, program, oracle, _| {
        let data = lab.arena.data;
        let (mut read, mut written) =
            (vec![false; program.data.len()], vec![false; program.data.len()]);
        // What is said before the first iteration of a `rep` instruction must hold for them all.
        for steps in oracle.steps.chunk_by(|a, b| a.registers.pc == b.registers.pc) {
            for access in of(&steps[0], program).list {
                let inside = data.intersection(access.range);
                for offset in (inside.start..inside.end()).map(|at| (at - data.start) as usize) {
                    read[offset] |= access.reads;
                    written[offset] |= access.writes;
                }
            }
        }
        let mut inverted = program.clone();
        for (byte, is_read) in inverted.data.iter_mut().zip(read) {
            *byte ^= if is_read { 0 } else { 0xff };
        }
        let (first, second) = (&oracle.outcome, lab.native(&inverted, false).outcome);
        let flags = oracle.steps.last().unwrap().flags_that_matter;
        assert_registers(&second.registers, &first.registers, flags);
        assert_eq!(second.fault, first.fault);
        assert_bytes("vector state", &second.vectors, &first.vectors);

        let has_completed = first.fault == Fault::UNDEFINED;
        completed += u64::from(has_completed);
        for (offset, is_written) in written.into_iter().enumerate() {
            let after = (first.data[offset], second.data[offset]);
            if !is_written {
                let before = (program.data[offset], inverted.data[offset]);
                assert_eq!(after, before, "offset {offset:#x} was written");
            } else if has_completed {
                assert_eq!(after.0, after.1, "offset {offset:#x} depends on what was not read");
            }
        }
    });
    assert!(completed > programs * 3 / 4, "only {completed} programs ran to their end");
}

#[test]
fn every_opcode_is_covered() {
    assert_covered(programs::one_instruction, 3 * OPCODES.len() as u64);
}

#[test]
fn string_instructions_are_covered() {
    let write = |arena, seed| {
        let mut builder = Builder::started(arena, seed);
        builder.string_instruction();
        builder.finish()
    };
    assert_covered(write, 600);
}

type Form = fn(&mut CodeAssembler) -> Result<(), IcedError>;

/// Runs each form with rbx, rbp and rdi pointing at data, a small signed number in rcx, and small
/// signed indices in the 32-bit lanes of ymm1 and the 64-bit lanes of ymm2.
fn assert_forms_are_covered(forms: &[Form]) {
    let write = |arena, seed| {
        let mut builder = Builder::started(arena, seed);
        for register in [Gpr::Rbx, Gpr::Rbp, Gpr::Rdi] {
            builder.program.registers[register] = builder.scratch_address();
        }
        let (rng, program) = (&mut builder.rng, &mut builder.program);
        program.registers[Gpr::Rcx] = rng.i64(-2000..2000) as u64;
        program
            .vectors
            .set_register(1, [(); 8].map(|()| rng.i32(-60..60).to_le_bytes()).as_flattened());
        program
            .vectors
            .set_register(2, [(); 4].map(|()| rng.i64(-60..60).to_le_bytes()).as_flattened());
        builder.assemble(forms[seed as usize % forms.len()]);
        builder.finish()
    };
    assert_covered(write, 12 * forms.len() as u64);
}

#[test]
fn implicit_and_unusual_operands_are_covered() {
    assert_forms_are_covered(&[
        |a| a.enter(16, 0),
        |a| a.enter(16, 1),
        |a| a.enter(8, 5),
        |a| a.leave(),
        |a| a.xlatb(),
        |a| a.maskmovq(mm0, mm1),
        |a| a.maskmovdqu(xmm3, xmm4),
        |a| a.bts(word_ptr(rbx), cx),
        |a| a.btc(dword_ptr(rbx), ecx),
        |a| a.btr(qword_ptr(rbx), rcx),
        |a| a.bt(qword_ptr(rbx), rcx),
        |a| a.fnstenv(ptr(rbx)),
        |a| a.fnsave(ptr(rbx)),
        |a| a.db(&[0xe8, 2, 0, 0, 0, 0x0f, 0x0b, 0xc3]), // call, to a ret
    ]);
}

#[test]
fn gathers_scatters_and_masks_are_covered() {
    let mut forms: Vec<Form> = Vec::new();
    if is_x86_feature_detected!("avx2") {
        forms.extend::<[Form; _]>([
            |a| a.vmaskmovdqu(xmm3, xmm4),
            |a| a.vpgatherdd_3(ymm3, ptr(rbx + ymm1 * 4), ymm4),
            |a| a.vpgatherdq_3(ymm3, ptr(rbx + xmm1 * 8 + 3), ymm4),
            |a| a.vpgatherqd_3(xmm3, ptr(rbx + ymm2 * 2), xmm4),
            |a| a.vgatherqpd_3(xmm3, ptr(rbx + xmm2 * 8), xmm4),
        ]);
    }
    if is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512bw") {
        forms.extend::<[Form; _]>([
            |a| a.kmovd(k1, eax).and_then(|()| a.vmovdqu8(ymmword_ptr(rbx + 32).k1(), ymm3)),
            |a| a.kmovd(k1, eax).and_then(|()| a.vpcompressd(ymmword_ptr(rbx + 4).k1(), ymm3)),
            |a| a.kmovd(k1, eax).and_then(|()| a.vpexpandd(ymm3.k1(), ymmword_ptr(rbx + 4))),
            |a| a.kmovd(k1, eax).and_then(|()| a.vpscatterdd(ptr(rbx + ymm1 * 4).k1(), ymm3)),
            |a| a.kmovd(k1, eax).and_then(|()| a.vpgatherqq(ymm3.k1(), ptr(rbx + ymm2 * 8))),
            |a| a.vpaddd(ymm3, ymm4, dword_bcst(rbx + 8)),
            |a| a.vpmovdb(qword_ptr(rbx + 8), ymm3),
        ]);
    }
    assert_forms_are_covered(&forms);
}
