//! What a replay that only ever takes single steps forwards sees, and where that puts each hit.

use retake_debugger::timeline::{Binary, Breakpoint, Op, Place, TaskState, Timeline, Trap, Traps};
use retake_trace_format::{Gpr, Range, Registers, TaskId, digest};
use std::collections::HashMap;

/// The state before one step.
#[derive(Debug, PartialEq)]
pub struct Sample {
    pub place: Place,
    pub registers: Registers,
    pub signal: Option<i32>,
    pub is_end: bool,
    pub arena: Vec<u8>,
    vectors: u64,
    stack: u64,
}

impl Sample {
    pub fn take(timeline: &mut Timeline, arena: Range) -> Self {
        let place = timeline.place();
        let TaskState { registers, vectors, .. } =
            timeline.view().state(place.moment.task).unwrap().unwrap();
        let stack = Range::new(registers[Gpr::Rsp].saturating_sub(128), 512);
        Self {
            place,
            registers,
            signal: timeline.pending_signal(),
            is_end: timeline.is_at_end(),
            arena: timeline.view().read(arena).unwrap(),
            vectors: digest::bytes(&vectors),
            stack: digest::bytes(&timeline.view().read(stack).unwrap()),
        }
    }

    pub fn task(&self) -> TaskId {
        self.place.moment.task
    }
}

/// A stretch of consecutive steps.
pub struct Reference {
    pub samples: Vec<Sample>,
    /// The memory in which watchpoints may lie.
    pub arena: Range,
    /// For each sample, whether an instruction begins there.
    begins: Vec<bool>,
}

impl Reference {
    pub fn take(timeline: &mut Timeline, arena: Range, most_steps: usize) -> Self {
        let mut samples = vec![Sample::take(timeline, arena)];
        while samples.len() < most_steps && !timeline.is_at_end() {
            timeline.advance().unwrap();
            samples.push(Sample::take(timeline, arena));
        }
        assert!(samples.is_sorted_by(|a, b| a.place < b.place));
        let mut latest = HashMap::new();
        let begins = samples.iter().map(|sample| {
            let now = sample.registers;
            // A `loop` onto itself looks the same as `rep`, so no scene may have one.
            let repeats = latest.insert(sample.task(), now).is_some_and(|before| {
                before.pc == now.pc && before[Gpr::Rcx] == now[Gpr::Rcx].wrapping_add(1)
            });
            sample.place.moment.events == 0 && !repeats
        });
        Self { begins: begins.collect(), samples, arena }
    }

    pub fn breakpoints(&self, traps: &Traps, index: usize) -> Vec<Trap> {
        let sample = &self.samples[index];
        let is_hit = |it: &&Breakpoint| {
            self.begins[index]
                && it.range.contains(sample.registers.pc)
                && it.task.is_none_or(|task| task == sample.task())
                && self.holds(&it.condition, sample)
        };
        traps.breakpoints.iter().filter(is_hit).map(|it| Trap::Breakpoint(it.id)).collect()
    }

    /// Knows only the forms that the walk makes.
    fn holds(&self, condition: &[Op], sample: &Sample) -> bool {
        let (value, rest) = match condition {
            [] => return true,
            [Op::Register(register), rest @ ..] => (sample.registers[*register], rest),
            [Op::Constant(address), Op::Load(1), rest @ ..] => {
                let Some(byte) = sample.arena.get((address - self.arena.start) as usize) else {
                    return true;
                };
                (u64::from(*byte), rest)
            }
            _ => unreachable!(),
        };
        match *rest {
            [Op::Constant(other), Op::Binary(Binary::Equal)] => value == other,
            [Op::Constant(other), Op::Binary(Binary::Less)] => (value as i64) < other as i64,
            [Op::Constant(other), Op::Binary(Binary::And)] => value & other != 0,
            _ => unreachable!(),
        }
    }

    /// The watchpoints whose bytes differ after that step. Addresses are left out.
    pub fn changes(&self, traps: &Traps, index: usize) -> Vec<Trap> {
        let [before, after] = [index, index + 1].map(|index| &self.samples[index].arena);
        let differs = |range: Range| {
            let mut offsets = (range.start..range.end()).map(|it| (it - self.arena.start) as usize);
            before != after && offsets.any(|offset| before.get(offset) != after.get(offset))
        };
        let hit = traps.watchpoints.iter().filter(|it| differs(it.range));
        hit.map(|it| Trap::Watchpoint { id: it.id, address: 0 }).collect()
    }

    pub fn signal(&self, traps: &Traps, index: usize) -> Vec<Trap> {
        let signal = self.samples[index].signal.filter(|it| traps.has_signal(*it));
        signal.map(Trap::Signal).into_iter().collect()
    }
}
