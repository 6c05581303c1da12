//! A detour keeps a shadow in step with the real memory, and never reads one that is out of date.

use crate::accesses;
use crate::builder::{Arena, Program};
use crate::host::Mapped;
use crate::instructions::OPCODES;
use crate::lab::{CHECKED, Lab, Oracle, assert_bytes, for_stepped_programs};
use crate::{pointers, programs};
use fastrand::Rng;
use retake_runtime::access::Access;
use retake_runtime::context::{MAY_READ, unit_of};
use retake_runtime::{Flavour, Stop, memory};
use retake_trace_format::Range;
use std::cell::Cell;

fn bytes_of(range: Range) -> Vec<u8> {
    let mut bytes = vec![0; range.length as usize];
    memory::read(range.start, &mut bytes).unwrap();
    bytes
}

fn moved(range: Range, distance: u64) -> Range {
    Range::new(range.start.wrapping_add(distance), range.length)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Withheld,
    Private,
    Readable,
    Shared,
    /// Every byte of its shadow is wrong.
    Stale,
}

const PAGES: [Page; 8] = {
    use Page::*;
    [Withheld, Private, Private, Readable, Shared, Shared, Shared, Stale]
};

fn prepare(lab: &Lab, page: Range, state: Page, distance: u64) {
    let error = if state == Page::Stale { 0xff } else { 0 };
    let shadow: Vec<u8> = bytes_of(page).iter().map(|byte| byte ^ error).collect();
    memory::write(moved(page, distance).start, &shadow).unwrap();
    match state {
        Page::Withheld => lab.signposts.take_down(unit_of(page.start)),
        Page::Private => lab.signposts.put_up(page.start, 0, true),
        _ => lab.signposts.put_up(page.start, distance, state != Page::Readable),
    }
}

/// Returns how many accesses went through a shadow.
fn run_with_detours(lab: &mut Lab, program: &Program, oracle: &Oracle, rng: &mut Rng) -> usize {
    let (steps, last, data) = (&oracle.steps, oracle.steps.len() - 1, lab.arena.data);
    let shadow = Mapped::new(0, data.length, libc::PROT_READ | libc::PROT_WRITE);
    let distance = shadow.0.start.wrapping_sub(data.start);
    let touched: Vec<_> = steps.iter().map(|step| accesses::of(step, program).list).collect();
    lab.start(program, rng.u8(..4) == 0);
    lab.permit(lab.arena.code, MAY_READ);
    for step in steps {
        while !lab.engine.has_detour(step.registers.pc) {
            lab.engine.miss_detour(step.registers.pc);
        }
    }
    // A detour that faults there must miss.
    lab.signposts.put_up(data.end(), 0, true);

    let (mut at, mut shadowed) = (0, 0);
    while at < last {
        let pages: Vec<_> =
            memory::pages(data).map(|page| (page, rng.choice(PAGES).unwrap())).collect();
        pages.iter().for_each(|(page, state)| prepare(lab, *page, *state, distance));
        lab.machine.set_budget(1000, 1000);
        let stop = lab.run(CHECKED[usize::from(rng.u8(..4) == 0)]);
        let position = lab.machine.position();
        let reached =
            steps.binary_search_by_key(&position, |step| step.position()).expect("a real position");
        lab.assert_at(&steps[reached]);

        for (page, state) in pages {
            let on_page = |access: &&Access| access.range.overlaps(page);
            let mut made = touched[at..reached].iter().flatten().filter(on_page);
            match state {
                Page::Withheld => assert!(made.next().is_none(), "a page was not held"),
                Page::Readable => assert!(made.all(|access| !access.writes)),
                Page::Shared => {
                    shadowed += made.count();
                    assert_bytes("the shadow", &bytes_of(moved(page, distance)), &bytes_of(page));
                }
                Page::Private | Page::Stale => {}
            }
        }
        at = reached;
        if stop == Stop::Miss && at < last {
            lab.step(Flavour::Single, &steps[at], &steps[at + 1]);
            at += 1;
        }
    }
    let outcome = lab.finish(Flavour::Plain, 1000);
    lab.assert_ended_like(&outcome, oracle);
    shadowed
}

fn assert_detours_are_exact(write: fn(Arena, u64) -> Program, programs: u64) {
    let mut shadowed = 0;
    for_stepped_programs(write, 700_000..700_000 + programs, |lab, program, oracle, rng| {
        shadowed += (0..3).map(|_| run_with_detours(lab, program, oracle, rng)).sum::<usize>();
    });
    assert!(shadowed as u64 > programs / 3, "only {shadowed} accesses went through a shadow");
}

#[test]
fn every_opcode_can_take_a_detour() {
    assert_detours_are_exact(programs::one_instruction, 3 * OPCODES.len() as u64);
}

#[test]
fn detours_are_exact_under_any_control_flow() {
    assert_detours_are_exact(programs::random, 60);
}

#[test]
fn stack_instructions_can_take_detours() {
    assert_detours_are_exact(pointers::random, 150);
}

#[test]
fn shared_code_runs_only_while_its_shadow_is_the_same() {
    thread_local!(static DISTANCE: Cell<u64> = const { Cell::new(0) });
    for_stepped_programs(pointers::random, 0..6, |lab, program, oracle, _| {
        let code = lab.arena.code;
        let shadow = Mapped::new(0, code.length, libc::PROT_READ | libc::PROT_WRITE);
        DISTANCE.set(shadow.0.start.wrapping_sub(code.start));
        lab.engine.set_shadows(|_| DISTANCE.get());
        lab.start(program, true);
        assert_eq!(lab.run(Flavour::Plain), Stop::Miss);
        lab.assert_at(&oracle.steps[0]);

        memory::write(shadow.0.start, &bytes_of(code)).unwrap();
        let outcome = lab.finish(Flavour::Plain, 1000);
        lab.assert_ended_like(&outcome, oracle);
    });
}
