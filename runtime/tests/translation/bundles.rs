//! Bundles: a library for the other tests, and what only a bundle could get wrong.

use crate::builder::{BANK, Builder};
use crate::lab::{ANYTHING, Lab, PLACES, Place, for_stepped_programs};
use crate::native::Step;
use crate::programs;
use fastrand::Rng;
use iced_x86::FlowControl;
use iced_x86::code_asm::{qword_ptr, r10, r11, rbx, rsp};
use retake_runtime::bundle::{Favourite, Head, Recipe};
use retake_runtime::probes::{CodeProbe, Probes};
use retake_runtime::{Flavour, Library, Policy, Shelf, Stop, memory};
use retake_trace_format::Gpr::{Rbx, Rcx};
use retake_trace_format::Range;
use retake_trace_format::cpu::{Feature, Features};
use retake_trace_format::record::FileSlice;
use std::cell::{Cell, RefCell};

thread_local! {
    /// Where the guest's code is, and the heads that its next bundles get.
    static ORDER: RefCell<(u64, Vec<Head>)> = RefCell::default();
    static MISSES: Cell<usize> = const { Cell::new(0) };
}

struct Made(&'static [u8]);

impl Shelf for Made {
    fn bundle(&self) -> Option<&'static [u8]> {
        Some(self.0)
    }

    fn miss(&self, _: Head) {
        MISSES.set(MISSES.get() + 1);
    }
}

fn open(_: FileSlice, recipe: &Recipe) -> Option<Box<dyn Shelf>> {
    let (start, heads) = ORDER.with_borrow(Clone::clone);
    let read = |offset, room: &mut [u8]| memory::read_prefix(start + u64::from(offset), room);
    Some(Box::new(Made(recipe.build(heads, read).expect("it is small").leak())))
}

pub const LIBRARY: Library = Library { features: Features::ALL, open };

pub fn order(code: Range, heads: Vec<Head>) {
    ORDER.set((code.start, heads));
}

/// Where the program's branches led, each with the given odds.
fn targets(code: Range, steps: &[Step], mut is_kept: impl FnMut() -> bool) -> Vec<Head> {
    let head = |step: &Step, is_indirect| {
        Head::new(step.registers.pc.wrapping_sub(code.start) as u32, is_indirect)
    };
    let jumped = steps.windows(2).filter_map(|pair| {
        let instruction = pair[0].instruction();
        let is_indirect = instruction.near_branch_target() == 0;
        (pair[1].registers.pc != instruction.next_ip() || pair[1].tick != pair[0].tick)
            .then(|| head(&pair[1], is_indirect))
    });
    steps
        .first()
        .map(|step| head(step, false))
        .into_iter()
        .chain(jumped)
        .filter(|_| is_kept())
        .collect()
}

/// The weight that [`profile`] gives to each run of a block.
pub const SAMPLES_PER_RUN: u32 = 10;

/// What sampling every block of a run would find.
pub fn profile(code: Range, steps: &[Step]) -> Vec<Head> {
    let offset = |step: &Step| step.registers.pc.wrapping_sub(code.start) as u32;
    let head = |step, is_indirect| Head {
        weight: SAMPLES_PER_RUN,
        ..Head::new(offset(step), is_indirect)
    };
    let mut heads = Vec::from_iter(steps.first().map(|first| head(first, false)));
    for pair in steps.windows(2) {
        let instruction = pair[0].instruction();
        if instruction.flow_control() != FlowControl::Next {
            let is_indirect = instruction.near_branch_target() == 0;
            heads.last_mut().unwrap().favourite =
                Favourite { offset: offset(&pair[1]), lead: SAMPLES_PER_RUN };
            heads.push(head(&pair[1], is_indirect));
        }
    }
    Head::merge(&mut heads);
    heads
}

/// All or some of the targets, other instructions, and places that are none.
pub fn random_heads(code: Range, steps: &[Step], rng: &mut Rng) -> Vec<Head> {
    if rng.u8(..6) == 0 {
        return profile(code, steps);
    }
    let share = rng.choice([2, 3, 4, 4]).unwrap();
    let mut heads = targets(code, steps, || rng.u8(..4) < share);
    for _ in 0..steps.len().min(rng.choice([0, 3, 30]).unwrap()) {
        let pc = steps[rng.usize(..steps.len())].registers.pc + rng.choice([0, 0, 1]).unwrap();
        heads.push(Head::new(pc.wrapping_sub(code.start) as u32, rng.bool()));
    }
    if rng.bool() {
        let offsets: Vec<u32> = heads.iter().map(|head| head.offset).collect();
        for head in &mut heads {
            head.weight = rng.u32(..100);
            head.favourite =
                Favourite { offset: *rng.choice(&offsets).unwrap(), lead: rng.u32(..200) };
        }
    }
    heads
}

#[test]
fn with_every_target_little_is_left_to_translate() {
    let (mut heads_wanted, mut misses) = (0, 0);
    for_stepped_programs(programs::random, 500_000..500_060, |lab, program, oracle, _| {
        let heads = targets(lab.arena.code, &oracle.steps, || true);
        heads_wanted += heads.len();
        lab.heads = Some(heads);
        lab.start(program, false);
        MISSES.set(0);
        let outcome = lab.finish(Flavour::Plain, 1000);
        lab.assert_ended_like(&outcome, oracle);
        misses += MISSES.get();
    });
    assert!(misses > 0 && misses < heads_wanted / 10, "{misses} misses, {heads_wanted} heads");
}

#[test]
fn a_guess_at_an_indirect_branch_may_be_right_or_wrong() {
    for_stepped_programs(programs::random, 900_000..900_150, |lab, program, oracle, rng| {
        lab.engine.set_quick_loop(rng.bool());
        let mut heads = profile(lab.arena.code, &oracle.steps);
        let targets = Vec::from_iter(heads.iter().filter(|it| it.is_indirect).map(|it| it.offset));
        for head in heads.iter_mut().filter(|_| rng.u8(..3) == 0).collect::<Vec<_>>() {
            let offset = rng.choice(&targets).copied().unwrap_or(0);
            head.favourite = Favourite { offset, lead: head.weight };
        }
        lab.heads = Some(heads);
        lab.start(program, false);
        for budget in [1, 2, 1000] {
            let outcome = lab.finish_with(|lab| {
                lab.assert_at_start_of_tick(oracle);
                lab.machine.set_budget(budget, 1000);
                Flavour::Plain
            });
            lab.assert_ended_like(&outcome, oracle);
            lab.restart(program);
        }
    });
}

#[test]
fn the_scratch_registers_survive_a_guess() {
    let mut lab = Lab::new(Place::High);
    let mut builder = Builder::started(lab.arena, 0);
    let function = builder.here();
    builder.assemble(|a| a.add(r10, r11).and(a.ret()));
    builder.begin(lab.arena.code.start);
    builder.relative(&[0xe8], function, &[]);
    builder.assemble(|a| a.lea(rbx, qword_ptr(r10 + r11 * 2)));
    let program = builder.finish();
    let oracle = lab.native(&program, true);
    lab.heads = Some(profile(lab.arena.code, &oracle.steps));
    lab.start(&program, false);
    let outcome = lab.finish(Flavour::Plain, 1000);
    lab.assert_ended_like(&outcome, &oracle);
}

#[test]
fn samples_can_be_taken_at_any_poll() {
    for_stepped_programs(programs::random, 600_000..600_090, |lab, program, oracle, rng| {
        lab.heads = Some(Vec::new());
        lab.start(program, false);
        for _ in 0..3 {
            let outcome = lab.finish_with(|lab| {
                if rng.u8(..8) == 0 {
                    lab.engine.sample(rng.usize(1..40));
                }
                lab.machine.set_budget(rng.u64(1..4), 100);
                Flavour::Plain
            });
            lab.assert_ended_like(&outcome, oracle);
            lab.restart(program);
        }
    });
}

#[test]
fn hot_code_is_bundled_by_itself() {
    let mut lab = Lab::new(Place::High);
    let mut builder = Builder::started(lab.arena, 0);
    builder.set(Rcx, 8_000_000);
    builder.short(&[0xe2], builder.here()); // loop
    let program = builder.finish();
    lab.heads = Some(Vec::new());
    lab.engine.set_library(Library { open: |_, _| None, ..LIBRARY });
    lab.start(&program, false);
    while lab.run(Flavour::Plain) == Stop::Poll {
        lab.machine.set_budget(10_000, 1);
    }
    assert_eq!(lab.machine.position().tick, 7_999_999);
    assert!(lab.engine.runs_from_bundle(program.registers.pc, Flavour::Plain));
}

#[test]
fn code_that_changes_during_a_call_is_returned_to_as_it_is_now() {
    for (place, is_bundled) in PLACES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut lab = Lab::new(place);
        let mut builder = Builder::started(lab.arena, 0);
        let function = builder.here();
        builder.put(&[0x0f, 0x05, 0xc3]); // syscall; ret
        builder.begin(lab.arena.code.start);
        builder.relative(&[0xe8], function, &[]);
        let operand = builder.here() + 2;
        builder.set(Rbx, 1);
        let program = builder.finish();
        let head = |offset: u64| Head::new(offset as u32, false);
        lab.heads = is_bundled.then(|| [0, BANK, BANK + 2].map(head).into());
        lab.start(&program, false);
        assert_eq!(lab.run(Flavour::Plain), Stop::Syscall);
        assert_eq!(lab.engine.runs_from_bundle(function, Flavour::Plain), is_bundled);
        memory::write(operand, &[2]).unwrap();
        lab.engine.invalidate(Range::new(operand, 1));
        lab.machine.registers_mut().pc += 2;
        assert_eq!(lab.finish(Flavour::Plain, 10).registers[Rbx], 2);
        assert!(!lab.engine.runs_from_bundle(function, Flavour::Plain));
    }
}

#[test]
fn a_return_to_elsewhere_keeps_the_flags() {
    for place in PLACES {
        let mut lab = Lab::new(place);
        for variant in 0..12 {
            let mut builder = Builder::started(lab.arena, variant);
            let function = builder.here();
            builder.assemble(|a| {
                a.mov(rbx, qword_ptr(rsp))?;
                a.lea(rbx, qword_ptr(rbx + 2))?;
                a.mov(qword_ptr(rsp), rbx)?;
                a.ret()
            });
            builder.begin(lab.arena.code.start);
            builder.relative(&[0xe8], function, &[]);
            builder.put(&[0x31, 0xc0]); // xor eax, eax
            builder.observe_flags();
            let program = builder.finish();
            let oracle = lab.native(&program, true);
            lab.assert_exact(&program, &oracle, &[false, true]);
        }
    }
}

#[test]
fn a_bundle_that_may_use_more_than_the_policy_allows_is_not_used() {
    let mut lab = Lab::new(Place::High);
    let mut builder = Builder::started(lab.arena, 0);
    builder.put(&[0xf3, 0x0f, 0xb8, 0xc1]); // popcnt
    let program = builder.finish();
    lab.heads = Some(vec![Head::new(BANK as u32, false)]);
    lab.engine.set_policy(Policy { features: Features(0), ..ANYTHING });
    lab.start(&program, false);
    assert_eq!(lab.run(Flavour::Plain), Stop::Needs(Feature::Popcnt));
}

#[test]
fn for_a_debugger_even_dead_flags_stay_exact() {
    for_stepped_programs(programs::random, 700_000..700_060, |lab, program, oracle, _| {
        let mut flags_at_polls = |is_bundled: bool| {
            lab.engine.set_probes(Probes { exact_flags: true, ..Probes::default() });
            lab.heads = is_bundled.then(Vec::new);
            lab.start(program, false);
            lab.engine.sample(if is_bundled { 30 } else { 0 });
            let mut seen = Vec::new();
            let outcome = lab.finish_with(|lab| {
                seen.push((lab.machine.position(), lab.machine.registers().flags));
                lab.machine.set_budget(1, 1000);
                Flavour::Plain
            });
            lab.assert_ended_like(&outcome, oracle);
            seen
        };
        assert_eq!(flags_at_polls(true), flags_at_polls(false));
    });
}

#[test]
fn a_hot_bundle_passes_no_breakpoint() {
    let mut bundled = 0;
    for_stepped_programs(programs::random, 800_000..800_060, |lab, program, oracle, rng| {
        let (seed, code) = (rng.u64(..), lab.arena.code.start);
        let mut hits = |is_bundled: bool| {
            let rng = &mut Rng::with_seed(seed);
            lab.heads = is_bundled.then(Vec::new);
            lab.start(program, false);
            let mut seen = Vec::new();
            for _ in 0..3 {
                let pcs = [(); 2].map(|()| rng.choice(&oracle.steps).unwrap().registers.pc);
                let probes = pcs.map(|pc| CodeProbe { range: Range::new(pc, 1), filter: None });
                let probes = Probes { exact_flags: true, code: probes.into(), ..Probes::default() };
                lab.engine.set_probes(probes);
                lab.engine.sample(if is_bundled { 20 } else { 0 });
                for _ in 0..2 {
                    lab.restart(program);
                    // SAFETY: `restart` installed the machine, and test programs write only to the arena.
                    while unsafe {
                        lab.engine.run_probed(lab.machine, Flavour::Plain, |machine| {
                            seen.push((machine.position(), machine.registers().flags));
                            true
                        })
                    } == Stop::Poll
                    {
                        lab.machine.set_budget(1000, 1000);
                    }
                }
                bundled += usize::from(lab.engine.runs_from_bundle(code, Flavour::Plain));
            }
            seen
        };
        assert_eq!(hits(true), hits(false));
    });
    assert!(bundled > 60, "only {bundled} rounds had a bundle");
}
