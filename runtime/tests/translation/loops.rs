//! Unrolled loops count their ticks in advance. Every way out must leave the clock exact.

use crate::builder::{Arena, Builder, Program};
use crate::instructions::INTEGER_OPCODES;
use crate::lab::{EVERYTHING, Lab, Oracle, for_stepped_programs};
use crate::{bundles, clock, ownership};
use fastrand::Rng;
use retake_runtime::Flavour;
use retake_runtime::context::MAY_READ;

const JUMP: [u8; 1] = [0xe9];
const JUMP_IF_EQUAL: [u8; 2] = [0x0f, 0x84];
const JUMP_UNLESS_EQUAL: [u8; 2] = [0x0f, 0x85];

/// Short loops of up to three blocks, the last of which may walk off the end of the data.
fn tight_loops(arena: Arena, seed: u64) -> Program {
    let mut builder = Builder::started(arena, seed);
    for last in [false, false, true] {
        let faults = last && builder.rng.bool();
        builder.tight_loop(faults);
        if builder.rng.bool() {
            builder.observe_flags();
        }
    }
    builder.finish()
}

impl Builder {
    fn tight_loop(&mut self, faults: bool) {
        let trips = self.rng.u64(5..24);
        let left = self.variable(trips);
        // Otherwise it walks from one unit into the next, where a check may fail.
        let edge = if faults { self.arena.data.end() } else { self.arena.variables.start };
        let start = edge - self.rng.u64(2..trips);
        let cursor = self.variable(start);
        let top = self.here();
        for _ in 0..self.rng.u8(..3) {
            self.any_of(&INTEGER_OPCODES);
        }
        if faults || self.rng.bool() {
            self.relative(&[0x4c, 0x8b, 0x1d], cursor, &[]); // mov r11, [cursor]
            self.put(&[0x45, 0x02, 0x13]); // add r10b, [r11]
            self.relative(&[0x48, 0xff, 0x05], cursor, &[]); // inc [cursor]
        }
        // `dec` lets the carry go round the loop.
        let count_down = |this: &mut Self| match this.rng.u8(..4) {
            0 => this.relative(&[0xff, 0x0d], left, &[]),
            _ => this.relative(&[0x83, 0x2d], left, &[1]), // sub [left], 1
        };
        let compare_midway = |this: &mut Self| {
            let midway = this.rng.u8(1..trips as u8);
            this.relative(&[0x83, 0x3d], left, &[midway]); // cmp [left], midway
        };
        count_down(self);
        match self.rng.u8(..5) {
            0 => self.skip(&JUMP_IF_EQUAL, |this| this.relative(&JUMP, top, &[])),
            // One round goes back by the first branch, or else by the second.
            form @ (1 | 2) => self.skip(&JUMP_IF_EQUAL, |this| {
                compare_midway(this);
                this.relative(&[0x0f, 0x83 + form], top, &[]); // je or jne
                this.relative(&JUMP, top, &[]);
            }),
            _ => self.relative(&JUMP_UNLESS_EQUAL, top, &[]),
        }
    }
}

/// Gives each program the heads and weights that sampling all of it would find.
fn for_profiled_loops(
    seeds: std::ops::Range<u64>,
    mut check: impl FnMut(&mut Lab, &Program, &Oracle, &mut Rng),
) {
    for_stepped_programs(tight_loops, seeds, |lab, program, oracle, rng| {
        let mut heads = bundles::profile(lab.arena.code, &oracle.steps);
        // Some ways out then leave the bundle.
        let keeps_all = rng.bool();
        heads.retain(|head| keeps_all || head.weight > bundles::SAMPLES_PER_RUN || rng.bool());
        lab.heads = Some(heads);
        check(lab, program, oracle, rng);
    });
}

#[test]
fn polls_faults_and_exits_have_the_exact_clock() {
    let mut early_polls = 0;
    for_profiled_loops(0..600, |lab, program, oracle, rng| {
        lab.start(program, false);
        for most in [2, 5, 12, 1000] {
            let mut earliest_poll = 0;
            let outcome = lab.finish_with(|lab| {
                lab.assert_at_start_of_tick(oracle);
                let tick = lab.machine.position().tick;
                early_polls += u32::from(tick < earliest_poll);
                let budget = rng.u64(most / 2..=most);
                earliest_poll = tick + budget;
                lab.machine.set_budget(budget, 1000);
                Flavour::Plain
            });
            lab.assert_ended_like(&outcome, oracle);
            lab.restart(program);
        }
    });
    assert!(early_polls > 1000, "only {early_polls} polls came from a loop that could not pay");
}

#[test]
fn no_tick_is_passed() {
    for_profiled_loops(1000..1300, |lab, program, oracle, rng| {
        lab.start(program, false);
        for _ in 0..8 {
            let step = rng.choice(&oracle.steps[1..]).unwrap();
            clock::advance_to(lab, step, Flavour::Plain);
            lab.assert_at(step);
            lab.restart(program);
        }
    });
}

#[test]
fn misses_have_the_exact_clock() {
    for_profiled_loops(2000..2300, |lab, program, oracle, rng| {
        ownership::run_checked(lab, program, oracle, rng, &[EVERYTHING]);
        for _ in 0..3 {
            ownership::run_checked(
                lab,
                program,
                oracle,
                rng,
                &[0, MAY_READ, EVERYTHING, EVERYTHING],
            );
        }
    });
}
