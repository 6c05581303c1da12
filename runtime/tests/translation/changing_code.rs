//! Code that changes, by the guest's own stores or behind its back.

use crate::builder::{BANK, BANKS, Builder, Program};
use crate::host::Fault;
use crate::lab::{FLAVOURS, Lab, PLACES};
use iced_x86::code_asm::{qword_ptr, rax, rbx, rdx};
use retake_runtime::{Engine, Flavour, Stop, memory};
use retake_trace_format::Gpr::{Rax, Rbx, Rcx, Rdi, Rsp};
use retake_trace_format::{PAGE, Protection, Range};

/// `lea rbx, [rbx + 2 * rbx + n]`, without `n`. It folds each value into rbx, and keeps the flags.
const FOLD: [u8; 4] = [0x48, 0x8d, 0x5c, 0x5b];

fn assert_exact_when_guarded(variants: u64, write: impl Fn(&mut Builder, u64)) {
    for place in PLACES {
        let mut lab = Lab::new(place);
        for variant in 0..variants {
            let mut builder = Builder::started(lab.arena, variant);
            write(&mut builder, variant);
            let program = builder.finish();
            let _note = program.blame(String::new());
            let oracle = lab.native(&program, true);
            assert_eq!(oracle.outcome.fault, Fault::UNDEFINED, "the program is at fault");
            lab.assert_exact(&program, &oracle, &[true]);
        }
    }
}

#[test]
fn a_store_reaches_the_very_next_instruction() {
    assert_exact_when_guarded(4, |builder, variant| {
        builder.set(Rcx, 5);
        let top = builder.here();
        match variant {
            0 => builder.relative(&[0x88, 0x0d], top + 6 + 4, &[]), // mov [n], cl
            1 => builder.relative(&[0x00, 0x0d], top + 6 + 4, &[]), // add [n], cl
            2 => {
                builder.set(Rdi, top + 10 + 7 + 4);
                builder.put(&[0x89, 0xc8, 0xb1, 1, 0xfc]); // mov eax, ecx; mov cl, 1; cld
                builder.put(&[0xf3, 0xaa]); // rep stosb
                builder.put(&FOLD);
                builder.put(&[0, 0x89, 0xc1]); // mov ecx, eax
            }
            _ => {
                // The push writes the operand, and the zero after it.
                builder.set(Rsp, top + 10 + 2 + 6);
                builder.put(&[0x66, 0x51]); // push cx
                builder.put(&FOLD);
                builder.put(&[0, 0, 0xd2]); // add dl, dl
            }
        }
        if variant < 2 {
            builder.put(&FOLD);
            builder.put(&[0]);
        }
        builder.short(&[0xe2], top);
    });
}

#[test]
fn any_byte_of_a_function_may_change_between_calls() {
    assert_exact_when_guarded(30, |builder, variant| {
        let (function, folds) = (builder.here(), builder.pick(&[1, 2, 20, 90]));
        for _ in 0..folds {
            builder.put(&FOLD);
            builder.put(&[1]);
        }
        builder.put(&[0xc3]);
        builder.begin(builder.arena.code.start + (variant & 2) * BANK);
        builder.set(Rax, function);
        builder.set(Rcx, 4);
        let top = builder.here();
        match variant & 1 {
            0 => builder.relative(&[0xe8], function, &[]),
            _ => builder.assemble(|a| a.call(rax)),
        }
        let operand = function + 5 * builder.rng.u64(..folds) + 4;
        builder.relative(&[0x88, 0x0d], operand, &[]); // mov [n], cl
        builder.short(&[0xe2], top);
    });
}

/// Runs `program`, changes one byte behind its back, and runs it again on the same blocks.
fn assert_change_is_seen(
    lab: &mut Lab,
    mut program: Program,
    piece: usize,
    offset: usize,
    guarded: bool,
) {
    let original = program.code[piece].1[offset];
    for flavour in FLAVOURS {
        program.code[piece].1[offset] = !original;
        let oracle = lab.native(&program, true);
        program.code[piece].1[offset] = original;
        lab.start(&program, guarded);
        lab.finish(flavour, 1000);

        let address = program.code[piece].0 + offset as u64;
        memory::write(address, &[!original]).unwrap();
        if !guarded {
            lab.engine.invalidate(Range::new(address, 1));
        }
        lab.restart(&program);
        let outcome = lab.finish(flavour, 1000);
        let _note = program.blame(format!("{address:#x} changed, {flavour:?}, guarded {guarded}"));
        lab.assert_ended_like(&outcome, &oracle);
    }
}

#[test]
fn a_block_depends_on_all_its_bytes_even_across_pages() {
    let mut lab = Lab::new(PLACES[2]);
    for fold in 0..40 {
        let mut builder = Builder::new(lab.arena, 0);
        builder.begin(lab.arena.code.start + PAGE - 50);
        for _ in 0..40 {
            builder.put(&FOLD);
            builder.put(&[1]);
        }
        assert_change_is_seen(&mut lab, builder.finish(), 0, 5 * fold + 4, fold % 2 == 0);
    }
}

#[test]
fn any_of_the_targets_that_share_a_slot_can_be_replaced() {
    let mut lab = Lab::new(PLACES[2]);
    let functions: Vec<u64> = (0..BANKS).map(|bank| lab.arena.code.start + bank * BANK).collect();
    for (changed, guarded) in (0..functions.len()).flat_map(|index| [(index, false), (index, true)])
    {
        let mut builder = Builder::new(lab.arena, 0);
        for (function, value) in functions.iter().zip(1..) {
            builder.begin(*function);
            builder.put(&FOLD);
            builder.put(&[value, 0xc3]);
        }
        builder.begin(lab.arena.code.start + PAGE);
        for function in functions.iter().chain(&functions) {
            builder.set(Rax, *function);
            builder.assemble(|a| a.call(rax));
            builder.relative(&[0xe8], *function, &[]);
        }
        assert_change_is_seen(&mut lab, builder.finish(), changed, 4, guarded);
    }
}

#[test]
fn code_that_stops_being_executable_stops_running() {
    let mut lab = Lab::new(PLACES[2]);
    let mut builder = Builder::started(lab.arena, 0);
    let top = builder.here();
    builder.set(Rbx, 0);
    builder.assemble(|a| a.lea(rdx, qword_ptr(rbx + rdx)));
    builder.short(&[0xeb], top);
    let program = builder.finish();
    let page = Range::new(top, PAGE);
    for way in 0..3 {
        lab.start(&program, false);
        lab.machine.set_budget(10, 10);
        assert_eq!(lab.run(Flavour::Plain), Stop::Poll);
        match way {
            0 => lab.engine.unmap(page),
            1 => lab.engine.protect(page, Protection::READ_WRITE),
            _ => lab.engine.relocate(page, top + BANK),
        }
        assert_eq!(lab.finish(Flavour::Plain, 10).fault, Fault::access(top));
        assert_eq!(lab.machine.position().tick, 10);
    }
}

#[test]
fn a_full_cache_starts_again() {
    /// Each round translates the loop anew, into more host code than this.
    const BYTES_PER_ROUND: u64 = 2000;
    let mut lab = Lab::new(PLACES[2]);
    let mut builder = Builder::started(lab.arena, 0);
    builder.set(Rcx, Engine::SIZE / 2 / BYTES_PER_ROUND);
    let top = builder.here();
    builder.put(&FOLD);
    builder.put(&[0]);
    for _ in 0..55 {
        builder.relative(&[0x03, 0x15], lab.arena.scratch.start, &[]); // add edx, [m]
    }
    builder.relative(&[0x88, 0x0d], top + 4, &[]); // mov [n], cl
    builder.put(&[0xff, 0xc9]); // dec ecx
    builder.relative(&[0x0f, 0x85], top, &[]);
    let program = builder.finish();
    let oracle = lab.native(&program, false);
    lab.start(&program, true);
    let outcome = lab.finish(Flavour::Plain, 1000);
    lab.assert_ended_like(&outcome, &oracle);
    assert_eq!(lab.machine.position().tick, Engine::SIZE / 2 / BYTES_PER_ROUND - 1);
}
