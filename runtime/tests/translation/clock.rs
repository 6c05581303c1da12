//! Positions depend on the guest's code alone, and can be reached exactly.

use crate::lab::{FLAVOURS, Lab, for_stepped_programs};
use crate::native::Step;
use crate::programs;
use retake_runtime::{Flavour, Machine, Stop};
use retake_trace_format::Range;

#[test]
fn ticks_do_not_depend_on_budget_flavour_or_guards() {
    for_stepped_programs(programs::random, 100_000..100_120, |lab, program, oracle, _| {
        lab.assert_exact(program, oracle, &[false, true]);
    });
}

#[test]
fn polls_are_exact_while_blocks_come_and_go() {
    for_stepped_programs(programs::random, 200_000..200_120, |lab, program, oracle, rng| {
        for _ in 0..4 {
            lab.start(program, rng.bool());
            let outcome = lab.finish_with(|lab| {
                lab.assert_at_start_of_tick(oracle);
                let somewhere = oracle.steps[rng.usize(..oracle.steps.len())].registers.pc;
                match rng.u8(..16) {
                    0 => lab.engine.set_policy(lab.engine.policy()),
                    1..6 => lab.engine.invalidate(Range::new(somewhere, rng.u64(1..64))),
                    _ => {}
                }
                lab.machine.set_budget(rng.u64(1..4), rng.u64(1..8));
                if rng.u8(..4) == 0 { Flavour::Stepping } else { Flavour::Plain }
            });
            lab.assert_ended_like(&outcome, oracle);
        }
    });
}

pub fn advance_to(lab: &mut Lab, step: &Step, flavour: Flavour) {
    lab.machine.set_stop(0);
    while lab.machine.position().tick < step.tick {
        let ticks = step.tick - lab.machine.position().tick;
        let aim = [Machine::poll_within, Machine::close_in][step.tick as usize % 2];
        aim(lab.machine, ticks);
        assert_eq!(lab.run(flavour), Stop::Poll);
    }
    lab.machine.poll_within(1);
    lab.machine.set_stop(step.registers.pc);
    assert_eq!(lab.run(Flavour::Stepping), Stop::Arrived);
    lab.machine.set_stop(0);
}

/// Each stop also starts a block where none would start otherwise.
#[test]
fn any_position_can_be_reached_exactly() {
    let mut stops_inside_rep = 0;
    for_stepped_programs(programs::random, 300_000..300_120, |lab, program, oracle, rng| {
        for rarity in [1, 8, 64, 256] {
            lab.start(program, rng.bool());
            for pair in oracle.steps.windows(2) {
                if rng.u32(..rarity) == 0 {
                    advance_to(lab, &pair[1], FLAVOURS[usize::from(rng.u8(..4) == 0)]);
                    lab.assert_at(&pair[1]);
                    stops_inside_rep += u32::from(pair[0].is_repeated() && pair[1].is_repeated());
                }
            }
            let outcome = lab.finish(Flavour::Plain, 1000);
            lab.assert_ended_like(&outcome, oracle);
        }
    });
    assert!(stops_inside_rep > 100);
}
