//! The quick tests that generated code makes must never hide a hit.

use super::{Scene, breaking, breakpoint, resume, watching};
use fastrand::Rng;
use retake_debugger::timeline::{
    Binary, Breakpoint, Direction, Op, Place, StopCause, Timeline, Traps, WatchKind,
};
use retake_trace_format::{Gpr, Range};

fn constant(random: &mut Rng) -> Op {
    let edges = [0, 1, 2, 3, 0x7f, 0x80, 0xff, 0x8000, 0xffff_ffff, 1 << 31, 1 << 63, u64::MAX];
    Op::Constant(edges[random.usize(..edges.len())])
}

fn value(random: &mut Rng, arena: u64) -> Vec<Op> {
    let registers =
        [Gpr::Rax, Gpr::Rcx, Gpr::Rdx, Gpr::Rsi, Gpr::Rdi, Gpr::Rsp, Gpr::R11, Gpr::R12];
    let register = Op::Register(registers[random.usize(..registers.len())]);
    let load = Op::Load(1 << random.u8(..4));
    let mut ops = match random.u8(..4) {
        0 => vec![Op::Constant(arena + random.u64(..200)), load],
        1 => vec![register, Op::Constant(random.u64(..16)), Op::Binary(Binary::Subtract), load],
        _ => vec![register],
    };
    for _ in 0..random.u8(..3) {
        let bits = [1, 8, 16, 32, 64][random.usize(..5)];
        ops.push(if random.bool() { Op::SignExtend(bits) } else { Op::ZeroExtend(bits) });
    }
    ops
}

fn condition(random: &mut Rng, arena: u64) -> Vec<Op> {
    // A word that is left on the stack still counts, if it cannot be read.
    let mut ops = if random.u8(..6) == 0 { value(random, arena) } else { Vec::new() };
    ops.extend(value(random, arena));
    if random.u8(..5) > 0 {
        ops.push(constant(random));
        ops.extend(random.bool().then_some(Op::Sink(1)));
        ops.push(Op::Binary([Binary::Equal, Binary::Below, Binary::Less][random.usize(..3)]));
    }
    ops.extend(random.bool().then_some(Op::Not));
    if random.bool() {
        let (end, taken) = (ops.len() as u16 + 4, Op::Constant(random.u64(..2)));
        ops.extend([Op::JumpIf(end - 1), Op::Constant(random.u64(..2)), Op::Jump(end), taken]);
    }
    ops
}

#[test]
fn a_filtered_condition_stops_where_the_plain_one_does() {
    let scene = Scene::record("strings");
    let (arena, mark) = (scene.address("arena"), scene.address("mark"));
    let (mut timeline, mut random) = (scene.open(), Rng::with_seed(1));
    let (beginning, mut outcomes) = (timeline.beginning(), [0; 2]);
    for _ in 0..200 {
        let filtered = condition(&mut random, arena);
        // No filter is made from a condition that begins with a jump.
        let shifted = filtered.iter().map(|op| match *op {
            Op::Jump(target) => Op::Jump(target + 1),
            Op::JumpIf(target) => Op::JumpIf(target + 1),
            other => other,
        });
        let plain = [Op::Jump(1)].into_iter().chain(shifted).collect();
        let [expected, actual] = [plain, filtered.clone()].map(|condition| {
            timeline.go_to_place(beginning).unwrap();
            timeline.set_traps(breaking(Breakpoint { condition, ..breakpoint(0, mark) }));
            let mut hits = Vec::new();
            while resume(&mut timeline, Direction::Forward).cause == StopCause::Trapped {
                hits.push(timeline.place().moment);
            }
            hits
        });
        assert_eq!(actual, expected, "{filtered:x?}");
        outcomes[usize::from(actual.is_empty())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?}");
}

/// Compares the first hits from `start` with those found when every instruction is looked at.
fn assert_sieves_hide_nothing(timeline: &mut Timeline, start: Place, range: Range) -> usize {
    let never = vec![Op::Constant(0)];
    let everywhere =
        Breakpoint { range: Range::new(0, 1 << 47), condition: never, ..breakpoint(0, 0) };
    let count = |kind| {
        let [expected, actual] = [vec![everywhere.clone()], Vec::new()].map(|breakpoints| {
            timeline.go_to_place(start).unwrap();
            timeline.set_traps(Traps { breakpoints, ..watching(range, kind) });
            let hit = |_| {
                let stop = resume(timeline, Direction::Forward);
                (stop.cause == StopCause::Trapped).then(|| (timeline.place(), stop.traps))
            };
            (0..300).map_while(hit).collect::<Vec<_>>()
        });
        assert_eq!(actual, expected, "{kind:?} {range:x?}");
        actual.len()
    };
    [WatchKind::Read, WatchKind::Write].map(count).iter().sum()
}

#[test]
fn a_watchpoint_stops_where_a_look_at_every_instruction_does() {
    let scene = Scene::record("loads");
    let mut timeline = scene.open();
    let start = timeline.beginning();
    let top = timeline.recorded_state(start.moment.task).unwrap().unwrap().registers[Gpr::Rsp];
    for (depth, length) in [(13, 1), (301, 7), (1500, 64), (4000, 2000), (4 << 20, (4 << 20) - 900)]
    {
        let range = Range::new(top - depth, length);
        assert!(assert_sieves_hide_nothing(&mut timeline, start, range) > 0, "{depth}");
    }
}
