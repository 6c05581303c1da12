//! A fault leaves the guest's registers, memory and clock as the processor would.

use crate::builder::{BANK, Builder, Program};
use crate::host::Fault;
use crate::lab::{FLAVOURS, Lab, PLACES, region};
use iced_x86::code_asm::{byte_ptr, ecx, qword_ptr, r11, rbx, rcx};
use retake_trace_format::Gpr::{R11, Rax, Rbx, Rcx, Rdi, Rsi, Rsp};
use retake_trace_format::{PAGE, Range};

/// Runs what `write` adds after a few ticks. It returns the fault that it is meant to raise.
fn assert_faults(variants: u64, write: impl Fn(&mut Builder, u64) -> Fault) {
    for place in PLACES {
        let mut lab = Lab::new(place);
        for variant in 0..variants {
            let mut builder = Builder::started(lab.arena, variant);
            builder.set(Rcx, 3);
            builder.short(&[0xe2], builder.here()); // loop
            let fault = write(&mut builder, variant);
            assert_program_faults(&mut lab, &builder.finish(), fault);
        }
    }
}

fn assert_program_faults(lab: &mut Lab, program: &Program, fault: Fault) {
    let _note = program.blame(String::new());
    let oracle = lab.native(program, true);
    assert_eq!(oracle.outcome.fault, fault, "the program is at fault");
    lab.assert_exact(program, &oracle, &[false, true]);
}

fn bad_address(builder: &Builder) -> u64 {
    builder.arena.data.end() + 64
}

#[test]
fn in_copied_instructions() {
    assert_faults(4, |builder, variant| {
        let bad = bad_address(builder);
        builder.set(Rbx, bad);
        builder.assemble(|a| a.lea(rcx, qword_ptr(rcx + r11)));
        match variant {
            0 => builder.assemble(|a| a.mov(rbx, qword_ptr(rbx))),
            1 => builder.assemble(|a| a.lock().inc(byte_ptr(rbx))),
            2 => {
                builder.set(Rcx, 0);
                builder.assemble(|a| a.div(ecx));
                return Fault { signal: libc::SIGFPE, address: None };
            }
            _ => {
                builder.put(&[0xf4]); // hlt
                return Fault::access(0);
            }
        }
        Fault::access(bad)
    });
}

#[test]
fn in_rip_relative_instructions() {
    const FORMS: [(&[u8], &[u8]); 8] = [
        (&[0x48, 0x8b, 0x05], &[]),             // mov rax, [m]
        (&[0x44, 0x8b, 0x2d], &[]),             // mov r13d, [m]
        (&[0x48, 0x8b, 0x25], &[]),             // mov rsp, [m]
        (&[0x48, 0x01, 0x35], &[]),             // add [m], rsi
        (&[0xc4, 0xe2, 0xc3, 0xf6, 0x35], &[]), // mulx rsi, rdi, [m]
        (&[0x81, 0x05], &[1, 2, 3, 4]),         // add [m], immediate
        (&[0xff, 0x35], &[]),                   // push [m]
        (&[0xff, 0x15], &[]),                   // call [m]
    ];
    assert_faults(FORMS.len() as u64, |builder, variant| {
        let (head, immediate) = FORMS[variant as usize];
        builder.relative(head, bad_address(builder), immediate);
        Fault::access(bad_address(builder))
    });
}

#[test]
fn in_loading_a_branch_target() {
    assert_faults(4, |builder, variant| {
        let bad = bad_address(builder);
        builder.set(R11, bad);
        builder.set(Rcx, bad - builder.program.registers.gs_base);
        match variant {
            0 => builder.assemble(|a| a.jmp(qword_ptr(r11))),
            1 => builder.assemble(|a| a.call(qword_ptr(r11))),
            2 => builder.assemble(|a| a.call(qword_ptr(rcx).gs())),
            _ => builder.assemble(|a| a.add(rcx, qword_ptr(rcx).gs())),
        }
        Fault::access(bad)
    });
}

#[test]
fn on_the_stack_of_calls_and_returns() {
    assert_faults(5, |builder, variant| {
        let (bad, start) = (bad_address(builder), builder.program.registers.pc);
        let pointer = builder.variable(start);
        builder.set(Rsp, bad);
        builder.set(R11, start);
        match variant {
            0 => builder.relative(&[0xe8], start, &[]),
            1 => builder.assemble(|a| a.call(r11)),
            2 => builder.relative(&[0xff, 0x15], pointer, &[]),
            3 => builder.assemble(|a| a.ret()),
            _ => builder.assemble(|a| a.ret_1(24)),
        }
        Fault::access(if variant < 3 { bad - 8 } else { bad })
    });
}

#[test]
fn in_the_middle_of_rep() {
    assert_faults(48, |builder, variant| {
        let (width, prefix) = builder.pick(&[(1, &[0xf3][..]), (4, &[0xf3]), (8, &[0xf3, 0x48])]);
        let backwards = variant & 1 != 0;
        let done = builder.pick(&[0, 1, 3, 7, 150, 3000 / width]);
        let data = builder.arena.data;
        let (first, bad) = match backwards {
            true => (data.start + done * width - width, data.start - width),
            false => (data.end() - done * width, data.end()),
        };
        let elsewhere = builder.arena.variables.start + PAGE / 2;
        let (opcode, source, destination) = match variant / 2 % 6 {
            0 => (0xa4, first, elsewhere),
            1 => (0xa4, elsewhere, first),
            2 => (0xa6, first, first),
            3 => (0xaa, elsewhere, first),
            4 => (0xac, first, elsewhere),
            _ => (0xae, elsewhere, first),
        };
        // `repe scas` goes on over zeros.
        if opcode == 0xae {
            builder.program.data.fill(0);
            builder.set(Rax, 0);
        }
        let count = builder.pick(&[done + 1, done + 1000, u64::MAX]);
        for (register, value) in [(Rsi, source), (Rdi, destination), (Rcx, count)] {
            builder.set(register, value);
        }
        builder.put(&[if backwards { 0xfd } else { 0xfc }]);
        builder.put(prefix);
        builder.put(&[opcode | u8::from(width > 1)]);
        Fault::access(bad)
    });
}

#[test]
fn at_undefined_instructions() {
    const FORMS: [&[u8]; 5] = [
        &[0x0f, 0x0b],
        &[0x06],
        &[0xf0, 0x90],
        &[0x0f, 0xb9, 0x05, 0, 0, 0, 0],
        &[0x66, 0xc5, 0xf8, 0x77],
    ];
    assert_faults(FORMS.len() as u64, |builder, variant| {
        builder.put(FORMS[variant as usize]);
        builder.put(&[0x90; 16]);
        Fault::UNDEFINED
    });
}

#[test]
fn at_branches_to_unexecutable_memory() {
    assert_faults(5, |builder, variant| {
        let (above, below) = (builder.arena.scratch.start, 0x1000);
        builder.set(R11, below);
        match variant {
            0 => builder.relative(&[0xe9], above, &[]),
            1 => builder.relative(&[0xe8], above, &[]),
            2 => builder.assemble(|a| a.call(r11)),
            3 => builder.assemble(|a| a.jmp(r11)),
            _ => builder.assemble(|a| a.push(r11).and_then(|()| a.ret())),
        }
        Fault::access(if variant < 2 { above } else { below })
    });
}

#[test]
fn at_instructions_that_cross_into_unexecutable_memory() {
    const MOVE: [u8; 10] = [0x48, 0xb8, 1, 2, 3, 4, 5, 6, 7, 8];
    let mut lab = Lab::new(PLACES[2]);
    let end = lab.arena.code.end();
    for fitting in 0..=MOVE.len() {
        let mut builder = Builder::new(lab.arena, 0);
        builder.begin(end - 3 - fitting as u64);
        builder.put(&[0x48, 0x11, 0xcb]); // adc rbx, rcx
        builder.put(&MOVE[..fitting]);
        assert_program_faults(&mut lab, &builder.program, Fault::access(end));
    }
}

#[test]
fn an_instruction_may_span_two_executable_regions() {
    let mut lab = Lab::new(PLACES[2]);
    let boundary = lab.arena.code.start + BANK;
    let mut builder = Builder::new(lab.arena, 0);
    builder.begin(boundary - 4);
    builder.set(Rax, 0x1122_3344_5566_7788);
    let program = builder.finish();
    let oracle = lab.native(&program, true);
    lab.start(&program, false);
    lab.engine.map(Range::new(boundary, PAGE), region(3));
    assert_eq!(lab.finish(FLAVOURS[0], 1).fault, Fault::access(boundary));
    lab.engine.map(Range::new(boundary, PAGE), region(7));
    let outcome = lab.finish(FLAVOURS[0], 1);
    lab.assert_ended_like(&outcome, &oracle);
}

#[test]
fn the_overflow_trap_stops_past_its_instruction() {
    let mut lab = Lab::new(PLACES[2]);
    let mut builder = Builder::started(lab.arena, 0);
    builder.put(&[0xcd, 4]);
    builder.relative(&[0x48, 0x01, 0x05], lab.arena.scratch.start, &[]); // add [m], rax
    let program = builder.finish();
    let oracle = lab.native(&program, false);
    assert_eq!(oracle.outcome.registers.pc, program.registers.pc + 2);
    lab.assert_exact(&program, &oracle, &[false, true]);
}
