//! Checked code stops exactly before the first access that it may not make.
//!
//! What each step touches comes from `Accesses`, which `accesses.rs` holds to the processor.

use crate::accesses;
use crate::builder::{Arena, Program};
use crate::bundles::SAMPLES_PER_RUN;
use crate::instructions::OPCODES;
use crate::lab::{CHECKED, EVERYTHING, Lab, Oracle, for_stepped_programs};
use crate::{bundles, pointers, programs};
use fastrand::Rng;
use retake_runtime::access::{Access, Accesses};
use retake_runtime::bundle::Head;
use retake_runtime::context::{MAY_READ, MAY_WRITE};
use retake_runtime::{Flavour, Stop, memory};

fn must_miss(lab: &Lab, accesses: &Accesses) -> bool {
    let lacks = |access: &Access| {
        !lab.is_permitted(access.range, if access.writes { MAY_WRITE } else { MAY_READ })
    };
    accesses.is_irregular || accesses.list.iter().any(lacks)
}

/// Runs the program in checked code, and draws the permissions for its data from `choices` at each
/// stop. Returns the number of misses that a permission caused.
pub fn run_checked(
    lab: &mut Lab,
    program: &Program,
    oracle: &Oracle,
    rng: &mut Rng,
    choices: &[u8],
) -> u32 {
    let (steps, last) = (&oracle.steps, oracle.steps.len() - 1);
    let touched: Vec<_> = steps.iter().map(|step| accesses::of(step, program)).collect();
    lab.start(program, rng.u8(..4) == 0);
    lab.permit(lab.arena.code, MAY_READ);
    let (mut at, mut misses) = (0, 0);
    while at < last {
        for page in memory::pages(lab.arena.data) {
            lab.permit(page, *rng.choice(choices).unwrap());
        }
        let barrier = (at..=last).find(|index| must_miss(lab, &touched[*index]));
        let budget = rng.choice([1, 3, 1000]).unwrap();
        lab.machine.set_budget(budget, budget);
        lab.machine.count_down((rng.u8(..4) == 0).then(|| rng.u64(1..10)));
        if rng.u8(..8) == 0 {
            lab.engine.sample(rng.usize(1..20));
        }
        let stop = lab.run(CHECKED[usize::from(rng.u8(..4) == 0)]);
        let has_counted_down = lab.machine.count_down(None);

        let position = lab.machine.position();
        at =
            steps.binary_search_by_key(&position, |step| step.position()).expect("a real position");
        assert!(at <= barrier.unwrap_or(last), "step {barrier:?} ran without permission");
        lab.assert_at(&steps[at]);
        match stop {
            Stop::Miss if has_counted_down => assert!(!touched[at].list.is_empty()),
            Stop::Miss => {
                assert_eq!(Some(at), barrier, "a miss has no cause");
                misses += u32::from(!touched[at].is_irregular);
                if at < last && (touched[at].is_irregular || rng.bool()) {
                    lab.step(Flavour::Single, &steps[at], &steps[at + 1]);
                    at += 1;
                }
            }
            Stop::Fault => assert_eq!(at, last),
            stop => assert_eq!(stop, Stop::Poll),
        }
    }
    let outcome = lab.finish(Flavour::Plain, 1000);
    lab.assert_ended_like(&outcome, oracle);
    misses
}

fn assert_misses_are_exact(write: fn(Arena, u64) -> Program, programs: u64, rounds: u32) {
    let mut misses = 0;
    for_stepped_programs(write, 400_000..400_000 + programs, |lab, program, oracle, rng| {
        assert_eq!(run_checked(lab, program, oracle, rng, &[EVERYTHING]), 0);
        for _ in 0..rounds {
            misses +=
                run_checked(lab, program, oracle, rng, &[0, MAY_READ, EVERYTHING, EVERYTHING]);
        }
    });
    assert!(u64::from(misses) > programs / 2, "only {misses} misses");
}

#[test]
fn misses_are_exact_for_every_opcode() {
    assert_misses_are_exact(programs::one_instruction, 3 * OPCODES.len() as u64, 3);
}

#[test]
fn misses_are_exact_under_any_control_flow() {
    assert_misses_are_exact(programs::random, 120, 3);
}

#[test]
fn misses_are_exact_where_checks_are_merged() {
    assert_misses_are_exact(pointers::random, 600, 6);
}

#[test]
fn misses_are_exact_where_checks_stand_for_later_blocks() {
    for (write, programs) in [(pointers::random as fn(_, _) -> _, 400), (programs::random, 60)] {
        for_stepped_programs(write, 450_000..450_000 + programs, |lab, program, oracle, rng| {
            let mut heads = bundles::profile(lab.arena.code, &oracle.steps);
            // A branch that is taken is made to look as if it seldom were.
            for pair in oracle.steps.windows(2).filter(|_| rng.bool()) {
                let instruction = pair[0].instruction();
                let [passed, taken] = [instruction.next_ip(), pair[1].registers.pc]
                    .map(|pc| (pc - lab.arena.code.start) as u32);
                if instruction.is_jcc_short_or_near() && passed != taken {
                    heads.iter_mut().filter(|it| it.offset == taken).for_each(|it| it.weight = 0);
                    heads.push(Head { weight: SAMPLES_PER_RUN, ..Head::new(passed, false) });
                }
            }
            heads.retain(|_| rng.u8(..16) != 0);
            lab.heads = Some(heads);
            for _ in 0..6 {
                run_checked(lab, program, oracle, rng, &[0, MAY_READ, EVERYTHING, EVERYTHING]);
            }
        });
    }
}

#[test]
fn code_that_can_change_runs_only_if_it_may_be_read() {
    for_stepped_programs(pointers::random, 0..12, |lab, program, oracle, _| {
        lab.permit(lab.arena.data, EVERYTHING);
        for flavour in CHECKED {
            lab.start(program, true);
            assert_eq!(lab.run(flavour), Stop::Miss);
            lab.assert_at(&oracle.steps[0]);

            lab.start(program, false);
            let outcome = lab.finish(flavour, 1000);
            lab.assert_ended_like(&outcome, oracle);
        }
    });
}
