//! The instructions at which generated code leaves for the runtime.

use crate::builder::{Builder, Program};
use crate::host::Fault;
use crate::lab::{ANYTHING, FLAVOURS, Lab, PLACES, Place};
use crate::native::COMPONENTS;
use iced_x86::code_asm::{eax, ecx, ptr, qword_ptr, rbx, rdi, rdx, xmm3, xmm4, ymm9};
use retake_runtime::special::Special;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Flavour, Policy, Stop, emulate};
use retake_trace_format::Gpr::{Rax, Rbx, Rcx, Rdx};
use retake_trace_format::cpu::{Feature, Features};

const NOTHING: Policy =
    Policy { features: Features(0), this_processor: false, estimates: false, spinning: false };

/// A program of a `nop` and one more instruction, and that instruction's address and length.
fn program_of(lab: &Lab, write: impl FnOnce(&mut Builder)) -> (Program, u64, u64) {
    let mut builder = Builder::started(lab.arena, 0);
    builder.put(&[0x90]);
    let pc = builder.here();
    write(&mut builder);
    let length = builder.here() - pc;
    (builder.finish(), pc, length)
}

#[test]
fn a_need_is_reported_before_the_instruction_until_it_is_granted() {
    let mut lab = Lab::new(Place::High);
    let popcnt = Policy { features: Features::of(Feature::Popcnt), ..NOTHING };
    let cases: [(&[u8], _, _); 2] = [
        (&[0xf3, 0x0f, 0xb8, 0xc1], Stop::Needs(Feature::Popcnt), popcnt),
        (&[0xd9, 0xfe], Stop::NeedsThisProcessor, Policy { this_processor: true, ..NOTHING }),
    ];
    for ((bytes, stop, granted), flavour) in
        cases.into_iter().flat_map(|case| FLAVOURS.map(|flavour| (case, flavour)))
    {
        let (program, pc, _) = program_of(&lab, |builder| builder.put(bytes));
        let oracle = lab.native(&program, true);
        lab.engine.set_policy(NOTHING);
        lab.start(&program, false);
        assert_eq!(lab.run(flavour), stop);
        assert_eq!(lab.machine.registers().pc, pc);
        assert_eq!(lab.machine.registers().gpr, program.registers.gpr);
        lab.engine.set_policy(granted);
        let outcome = lab.finish(flavour, 1);
        lab.assert_ended_like(&outcome, &oracle);
    }
}

#[test]
fn an_instruction_that_is_jumped_over_needs_nothing() {
    let mut lab = Lab::new(Place::High);
    let (program, ..) = program_of(&lab, |builder| {
        builder.set(Rcx, 0);
        builder.put(&[0xe3, 6, 0x62, 0xf1, 0x7d, 0x48, 0xef, 0xc0]); // jrcxz over vpxord
    });
    let oracle = lab.native(&program, true);
    lab.engine.set_policy(NOTHING);
    lab.assert_exact(&program, &oracle, &[false, true]);
}

#[test]
fn an_estimate_leaves_after_it_has_run() {
    let mut lab = Lab::new(Place::High);
    for (register, size) in [(3, 16), (9, 32)] {
        let (program, pc, length) = program_of(&lab, |builder| match size {
            16 => builder.assemble(|a| a.rcpps(xmm3, xmm4)),
            _ => builder.relative(&[0xc5, 0x7c, 0x52, 0x0d], builder.arena.scratch.start, &[]), // vrsqrtps
        });
        let oracle = lab.native(&program, true);
        lab.engine.set_policy(Policy { estimates: false, ..ANYTHING });
        lab.start(&program, false);
        assert_eq!(lab.run(Flavour::Plain), Stop::After);
        assert_eq!(lab.machine.registers().pc, pc);
        assert_eq!(
            emulate::decode(lab.machine),
            (Special::Estimate { register, size }, length as u8)
        );
        assert_ne!(
            Vectors::capture(lab.machine).register(register),
            program.vectors.register(register)
        );
        lab.machine.registers_mut().pc += length;
        let outcome = lab.finish(Flavour::Plain, 1);
        lab.assert_ended_like(&outcome, &oracle);
    }
}

#[test]
fn pause_leaves_unless_spinning_is_allowed() {
    let mut lab = Lab::new(Place::High);
    let (program, pc, length) = program_of(&lab, |builder| builder.assemble(|a| a.pause()));
    for (spinning, stop) in [(false, Stop::Paused), (true, Stop::Fault)] {
        lab.engine.set_policy(Policy { spinning, ..ANYTHING });
        lab.start(&program, false);
        assert_eq!(lab.run(Flavour::Plain), stop);
        assert_eq!(lab.machine.registers().pc, pc + length);
    }
}

#[test]
fn system_calls_and_special_instructions_do_not_run() {
    let mut lab = Lab::new(Place::High);
    let cases: [(&[u8], _); 14] = [
        (&[0x0f, 0x05], None),
        (&[0x0f, 0xa2], Some(Special::Cpuid)),
        (&[0x0f, 0x01, 0xd0], Some(Special::Xgetbv)),
        (&[0x0f, 0x31], Some(Special::Rdtsc)),
        (&[0x0f, 0x01, 0xf9], Some(Special::Rdtscp)),
        (&[0x9c], Some(Special::Pushf { size: 8 })),
        (&[0x9f], Some(Special::Lahf)),
        (&[0xcc], Some(Special::Breakpoint)),
        (&[0xcd, 0x80], Some(Special::Int80)),
        (&[0x8e, 0xe8], Some(Special::Unsupported)), // mov gs, eax
        (&[0x0f, 0xa9], Some(Special::Unsupported)), // pop gs
        (&[0x65, 0xa4], Some(Special::Unsupported)), // movsb through gs
        (&[0xff, 0x28], Some(Special::Unsupported)), // jmp far
        (&[0x48, 0xcf], Some(Special::Unsupported)), // iretq
    ];
    for (bytes, special) in cases {
        let (program, pc, length) = program_of(&lab, |builder| builder.put(bytes));
        let _note = program.blame(String::new());
        lab.start(&program, false);
        assert_eq!(lab.run(Flavour::Plain), special.map_or(Stop::Syscall, |_| Stop::Special));
        assert_eq!(lab.machine.registers().pc, pc);
        assert_eq!(lab.machine.registers().gpr, program.registers.gpr);
        if let Some(special) = special {
            assert_eq!(emulate::decode(lab.machine), (special, length as u8));
        }
    }
}

#[test]
fn emulated_instructions_match_the_processor() {
    for (seed, place) in (0..).zip(PLACES) {
        let mut lab = Lab::new(place);
        let mut builder = Builder::started(lab.arena, seed);
        let area = lab.arena.scratch.start;
        builder.program.data.fill(0);
        builder.set(Rbx, area);
        builder.set(Rax, COMPONENTS);
        builder.set(Rdx, 0);
        builder.assemble(|a| {
            a.push(0xcc5)?;
            a.popfq()?;
            a.xsavec(ptr(rbx))?;
            a.vpcmpeqb(ymm9, ymm9, ymm9)?;
            a.fninit()?;
            a.xrstor(ptr(rbx))?;
            // The images differ where they are undefined.
            a.cld()?;
            a.lea(rdi, qword_ptr(rbx))?;
            a.mov(ecx, 1024)?;
            a.mov(eax, 0)?;
            a.rep().stosb()?;
            a.rdgsbase(rdx)
        });
        let program = builder.finish();
        let oracle = lab.native(&program, false);
        assert_eq!(oracle.outcome.fault, Fault::UNDEFINED);
        lab.start(&program, false);
        let mut emulated = 0;
        while lab.run(Flavour::Plain) == Stop::Special {
            let (special, length) = emulate::decode(lab.machine);
            assert_eq!(emulate::run(lab.machine, special, COMPONENTS), Some(Ok(())));
            lab.machine.registers_mut().pc += u64::from(length);
            emulated += 1;
        }
        assert_eq!(emulated, 4);
        let outcome = lab.finish(Flavour::Plain, 1);
        lab.assert_ended_like(&outcome, &oracle);
    }
}
