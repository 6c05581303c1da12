//! One instruction at a time, in place or on a copy of its memory.

use crate::accesses;
use crate::builder::{Arena, Program};
use crate::host::Mapped;
use crate::instructions::OPCODES;
use crate::lab::{Lab, for_stepped_programs};
use crate::native::Step;
use crate::{pointers, programs};
use retake_runtime::access::{Access, Route};
use retake_runtime::{Flavour, memory};
use retake_trace_format::Range;

#[test]
fn single_steps_match_the_processor() {
    for_stepped_programs(programs::random, 500_000..500_060, |lab, program, oracle, rng| {
        lab.start(program, rng.bool());
        for pair in oracle.steps.windows(2) {
            lab.step(Flavour::Single, &pair[0], &pair[1]);
            lab.assert_at(&pair[1]);
        }
        let outcome = lab.finish(Flavour::Single, 1);
        lab.assert_ended_like(&outcome, oracle);
    });
}

fn bytes_of(range: Range) -> Vec<u8> {
    let mut bytes = vec![0; range.length as usize];
    memory::read(range.start, &mut bytes).unwrap();
    bytes
}

/// Runs a step with `access` sent `distance` away by its route, and leaves a decoy in its place.
fn step_elsewhere(lab: &mut Lab, pair: &[Step], access: &Access, distance: u64) {
    let copy = Range::new(access.range.start.wrapping_add(distance), access.range.length);
    let original = bytes_of(access.range);
    let decoy: Vec<u8> = original.iter().map(|byte| !byte).collect();
    memory::write(copy.start, &original).unwrap();
    memory::write(access.range.start, &decoy).unwrap();
    if let Route::Register(register) = access.route {
        let shift = |lab: &mut Lab, by| {
            let value = &mut lab.machine.registers_mut()[register];
            *value = value.wrapping_add(by);
        };
        shift(lab, distance);
        lab.step(Flavour::Single, &pair[0], &pair[1]);
        shift(lab, distance.wrapping_neg());
    } else {
        lab.machine.redirect(distance);
        lab.step(Flavour::Redirected, &pair[0], &pair[1]);
    }
    assert_eq!(bytes_of(access.range), decoy, "the original was written at {}", pair[0].position());
    memory::write(access.range.start, &bytes_of(copy)).unwrap();
}

fn assert_routes_lead_elsewhere(write: fn(Arena, u64) -> Program, programs: u64) {
    let mut detours = 0;
    for_stepped_programs(write, 600_000..600_000 + programs, |lab, program, oracle, rng| {
        let data = lab.arena.data;
        let copy = Mapped::new(0, data.length, libc::PROT_READ | libc::PROT_WRITE);
        let touched: Vec<_> =
            oracle.steps.iter().map(|it| accesses::of(it, program).list).collect();
        lab.start(program, rng.bool());
        for (pair, list) in oracle.steps.windows(2).zip(touched) {
            let can_move = |access: &&Access| {
                let meets = |other: &&Access| !other.range.intersection(access.range).is_empty();
                access.route != Route::Fixed
                    && data.intersection(access.range) == access.range
                    && list.iter().filter(meets).count() == 1
            };
            let movable: Vec<_> = list.iter().filter(can_move).collect();
            if let Some(access) = rng.choice(movable) {
                step_elsewhere(lab, pair, access, copy.0.start.wrapping_sub(data.start));
                detours += 1;
            } else {
                lab.step(Flavour::Single, &pair[0], &pair[1]);
            }
            lab.assert_at(&pair[1]);
        }
        let outcome = lab.finish(Flavour::Single, 1);
        lab.assert_ended_like(&outcome, oracle);
    });
    assert!(detours > programs / 3, "only {detours} accesses were moved");
}

#[test]
fn every_opcode_can_run_on_a_copy() {
    assert_routes_lead_elsewhere(programs::one_instruction, 3 * OPCODES.len() as u64);
}

#[test]
fn branches_and_string_instructions_can_run_on_a_copy() {
    assert_routes_lead_elsewhere(programs::random, 60);
}

#[test]
fn stack_instructions_can_run_on_a_copy() {
    assert_routes_lead_elsewhere(pointers::random, 60);
}
