//! The quick tests that generated code makes must never hide a hit.

use super::{Scene, breaking, breakpoint, resume, watching};
use fastrand::Rng;
use retake_debugger::timeline::{
    Binary, Breakpoint, Direction, Op, Place, StopCause, Timeline, Traps, WatchKind,
};
use retake_trace_format::{Gpr, Range};

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Writes random conditions.
struct Author {
    random: Rng,
    arena: u64,
    ops: Vec<Op>,
}

impl Author {
    fn constant(&mut self) -> Op {
        let edges = [0, 1, 2, 7, 63, 64, 0x80, 0x8000, 0xffff_ffff, 1 << 31, 1 << 63, u64::MAX];
        Op::Constant(pick(&mut self.random, &edges))
    }

    fn leaf(&mut self) {
        let register = Op::Register(pick(&mut self.random, &Gpr::ALL));
        let load = Op::Load(pick(&mut self.random, &[1, 1, 2, 2, 4, 4, 8, 8, 3]));
        let (offset, constant) = (self.random.u64(..200), self.constant());
        let below = |base| vec![base, Op::Constant(offset), Op::Binary(Binary::Subtract), load];
        self.ops.extend(match self.random.u8(..20) {
            0..3 => vec![Op::Constant(self.arena + offset), load],
            3..5 => below(Op::Register(Gpr::Rsp)),
            5 => below(register),
            6 => vec![pick(&mut self.random, &[Op::Pc, Op::FsBase])],
            7..12 => vec![constant],
            _ => vec![register],
        });
    }

    fn binary(&mut self) {
        use Binary::*;
        let kinds: [&[Binary]; 4] = [
            &[Add, Subtract, Multiply, And, Or, Xor],
            &[Divide, DivideSigned, Remainder, RemainderSigned],
            &[ShiftLeft, ShiftRight, ShiftRightSigned],
            &[Equal, Below, Less],
        ];
        self.ops.push(Op::Binary(pick(&mut self.random, &kinds.concat())));
    }

    /// Leaves one word on the stack.
    fn expression(&mut self, depth: u8) {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf() };
        self.expression(depth);
        let bits = pick(&mut self.random, &[0, 1, 5, 8, 8, 16, 16, 32, 32, 47, 64]);
        match self.random.u8(..10) {
            0 => self.ops.push(Op::SignExtend(bits)),
            1 => self.ops.push(Op::ZeroExtend(bits)),
            2 => self.ops.push(Op::Not),
            3 | 4 => {
                let branch = self.ops.len();
                self.ops.push(Op::Pop);
                self.expression(depth);
                let jump = self.ops.len();
                self.ops.push(Op::Pop);
                self.expression(depth);
                self.ops[branch] = Op::JumpIf(jump as u16 + 1);
                self.ops[jump] = Op::Jump(self.ops.len() as u16);
            }
            5 => {
                self.expression(depth);
                self.ops.extend([Op::Pick(self.random.u8(..2)), Op::Sink(self.random.u8(..3))]);
                self.binary();
                // A word that is dropped still counts, if it cannot be read.
                if self.random.bool() { self.ops.push(Op::Pop) } else { self.binary() }
            }
            _ => {
                self.expression(depth);
                self.binary();
            }
        }
    }

    /// It depends on one bit of a word, so that a wrong value is likely to hide a hit.
    fn condition(&mut self) -> Vec<Op> {
        let depth = pick(&mut self.random, &[1, 1, 2, 2, 2, 3, 3, 4, 7]);
        self.expression(depth);
        if self.random.u8(..4) > 0 {
            let bit = pick(&mut self.random, &[0, 0, 0, 1, 4, 9, 33, 63]);
            self.ops.extend([Op::Constant(1 << bit), Op::Binary(Binary::And)]);
        }
        self.ops.extend(self.random.bool().then_some(Op::Not));
        if self.random.u8(..16) == 0 {
            let (at, to) = (self.random.usize(..self.ops.len()), self.random.u16(..8));
            self.ops[at] = pick(&mut self.random, &[Op::Pop, Op::Pick(3), Op::JumpIf(to)]);
        }
        std::mem::take(&mut self.ops)
    }
}

/// The same condition for the interpreter alone, since no filter gets past a use of the flags.
fn interpreted(condition: &[Op]) -> Vec<Op> {
    let shifted = condition.iter().map(|op| match *op {
        Op::Jump(target) => Op::Jump(target + 2),
        Op::JumpIf(target) => Op::JumpIf(target + 2),
        other => other,
    });
    [Op::Flags, Op::Pop].into_iter().chain(shifted).collect()
}

#[test]
fn a_compiled_condition_stops_where_the_interpreted_one_does() {
    const MOST_HITS: usize = 40;
    let scene = Scene::record("strings");
    let (arena, mark) = (scene.address("arena"), scene.address("mark"));
    let mut author = Author { random: Rng::with_seed(1), arena, ops: Vec::new() };
    let mut timeline = scene.open();
    timeline.set_traps(breaking(breakpoint(0, mark)));
    resume(&mut timeline, Direction::Forward);
    let (start, mut outcomes) = (timeline.place(), [0; 2]);
    for round in 0..600 {
        // A probe on every instruction also stands where the flags are live.
        let range = if round % 3 == 0 { Range::new(mark, 1) } else { Range::new(0, 1 << 47) };
        let compiled: Vec<_> = (0..1 + round % 5 / 4).map(|_| author.condition()).collect();
        let plain = compiled.iter().map(|it| interpreted(it)).collect();
        let [expected, actual] = [plain, compiled.clone()].map(|conditions: Vec<_>| {
            timeline.go_to_place(start).unwrap();
            let on_range = |(id, condition)| Breakpoint { range, condition, ..breakpoint(id, 0) };
            let breakpoints = (0..).zip(conditions).map(on_range).collect();
            timeline.set_traps(Traps { breakpoints, ..Traps::default() });
            let hit = |_| {
                let stop = resume(&mut timeline, Direction::Forward);
                let registers = timeline.recorded_state(stop.task).unwrap().map(|it| it.registers);
                (stop.cause == StopCause::Trapped)
                    .then(|| (timeline.place().moment, stop.traps, registers))
            };
            (0..MOST_HITS).map_while(hit).collect::<Vec<_>>()
        });
        assert_eq!(actual, expected, "{compiled:x?}");
        outcomes[usize::from(actual.is_empty())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 60), "{outcomes:?}");
}

#[test]
fn a_long_condition_fits_before_every_instruction() {
    let scene = Scene::record("strings");
    let mark = scene.address("mark");
    let flip = [Op::Constant(1 << 40), Op::Binary(Binary::Xor)];
    let is_mark = [Op::Constant(mark), Op::Binary(Binary::Equal)];
    let condition = [&[Op::Pc][..], &flip.repeat(70), &is_mark].concat();
    let everywhere = Breakpoint { range: Range::new(0, 1 << 47), condition, ..breakpoint(0, 0) };
    let [expected, actual] = [breakpoint(0, mark), everywhere].map(|breakpoint| {
        let mut timeline = scene.open();
        timeline.set_traps(breaking(breakpoint));
        assert_eq!(resume(&mut timeline, Direction::Forward).cause, StopCause::Trapped);
        timeline.place().moment
    });
    assert_eq!(actual, expected);
}

/// Compares the first hits from `start` with those found when every instruction is looked at.
fn assert_sieves_hide_nothing(timeline: &mut Timeline, start: Place, range: Range) -> usize {
    let never = interpreted(&[Op::Constant(0)]);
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
