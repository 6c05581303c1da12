//! Backtraces of live processes.

use retake_symbols::{Frame, Program};
use retake_trace_format::Gpr;

use crate::fixture::Fixture;
use crate::process::Process;

const OWN_FUNCTIONS: [&str; 6] = ["trap", "handler", "compare", "leaf", "middle", "main"];

/// The frames, and why they end if they end early.
fn backtrace(process: &mut Process, program: &Program) -> (Vec<Frame>, Option<String>) {
    let mut frames = vec![program.innermost_frame(&process.registers(), None, process)];
    loop {
        assert!(frames.len() < 50, "{frames:x?}");
        match program.caller(frames.last().unwrap(), process) {
            Ok(Some(caller)) => frames.push(caller),
            ending => return (frames, ending.err()),
        }
    }
}

/// The fixture's own frames and the signal frames, without those of the C library.
fn outline(frames: &[Frame], program: &Program) -> String {
    let names = frames.iter().filter_map(|frame| match frame.pc {
        0 => Some("null".to_owned()),
        _ if frame.is_signal_trampoline => Some("signal".to_owned()),
        _ => {
            let name = program.function_at(frame.lookup_pc())?.name.clone()?;
            let name = name.split('.').next()?;
            OWN_FUNCTIONS.contains(&name).then(|| name.to_owned())
        }
    });
    names.collect::<Vec<_>>().join(" ")
}

fn assert_unwinds(command: &str) {
    let fixture = Fixture::build("stacks.c", command);
    for (kind, inner) in [
        ("plain", "trap"),
        ("qsort", "trap compare"),
        ("raise", "trap handler signal"),
        ("fault", "trap handler signal"),
        ("alternate", "trap handler signal"),
        ("null", "trap handler signal null"),
    ] {
        let mut process = Process::start(&fixture, kind);
        let program = process.program();
        let (frames, error) = backtrace(&mut process, &program);
        let expected = format!("{inner} leaf middle main");
        assert_eq!((outline(&frames, &program), error), (expected, None), "{command}: {kind}");
        if kind == "fault" {
            let interrupted = frames.iter().skip(1).find(|frame| frame.is_exact).unwrap();
            assert_eq!(interrupted.gpr[Gpr::R11 as usize], Some(0x1234));
            assert_eq!(interrupted.dwarf_register(17 + 3).unwrap(), 0x1234u128.to_le_bytes());
            assert_eq!(frames[1].gpr[Gpr::R11 as usize], None);
        }
    }
}

#[test]
fn by_eh_frame() {
    for command in ["gcc -g", "gcc -O2", "gcc -O2 -static", "clang -g -O2"] {
        assert_unwinds(command);
    }
}

#[test]
fn by_debug_frame() {
    assert_unwinds("gcc -g -O2 -fno-asynchronous-unwind-tables");
}

#[test]
fn with_no_tables() {
    assert_unwinds("gcc -O2 -fno-asynchronous-unwind-tables");
    assert_unwinds("musl-gcc -O2 -static -fno-asynchronous-unwind-tables -Wl,--strip-debug");
}

#[test]
fn by_frame_pointer_alone() {
    let fixture = Fixture::build("stacks.c", "gcc -fno-asynchronous-unwind-tables");
    fixture.run("cp program named; strip program");
    let mut process = Process::start(&fixture, "plain");
    let program = process.program();
    let (frames, _) = backtrace(&mut process, &program);
    let named =
        crate::fixture::load(&fixture.path("named"), program.modules[0].bias, Default::default());
    assert_eq!(outline(&frames, &Program { modules: vec![named] }), "trap leaf middle main");
}

/// This passes through prologues, epilogues, stubs and the dynamic linker's resolver.
#[test]
fn at_every_instruction() {
    for command in ["gcc -O2 -Wl,-z,lazy", "musl-gcc -O2 -static -fno-asynchronous-unwind-tables"] {
        let fixture = Fixture::build("calls.c", command);
        let mut process = Process::start(&fixture, "");
        let program = process.program();
        let main = program.function_at(process.registers().pc).unwrap();
        let main_cfa = backtrace(&mut process, &program).0[0].cfa;
        for _ in 0..5000 {
            let (frames, _) = backtrace(&mut process, &program);
            let found = frames.iter().find(|frame| main.contains(frame.lookup_pc()));
            let place = program.symbol_at(frames[0].pc);
            assert_eq!(found.and_then(|it| it.cfa), main_cfa, "{command}: {place:x?} {frames:x?}");
            if let Some(rule) = program.cfa_rule(frames[0].pc) {
                let base = frames[0].gpr[rule.register as usize].unwrap();
                assert!(rule.range.contains(frames[0].pc));
                assert_eq!(Some(base.wrapping_add_signed(rule.offset)), frames[0].cfa);
            }
            process.step();
        }
    }
}

#[test]
fn a_stack_that_loops_ends_with_an_error() {
    let fixture = Fixture::build("stacks.c", "gcc -g");
    let mut process = Process::start(&fixture, "plain");
    let frame_pointer = process.registers()[Gpr::Rbp];
    process.write(frame_pointer, &frame_pointer.to_le_bytes());
    let program = process.program();
    let (frames, error) = backtrace(&mut process, &program);
    assert_eq!(outline(&frames, &program), "trap leaf");
    assert!(error.unwrap().contains("corrupt stack"));
}
