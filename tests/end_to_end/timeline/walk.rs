//! A random walk of motions must stop where the reference says, in the state that it saw there.

use super::reference::{Reference, Sample};
use super::{Scene, breakpoint};
use fastrand::Rng;
use retake_debugger::timeline::{
    Binary, DEFAULT_BUDGET, Direction, Moment, Motion, Op, Place, Settings, Stop, StopCause,
    Timeline, Trap, Traps, WatchKind, Watchpoint,
};
use retake_trace_format::index::Origin;
use retake_trace_format::{Gpr, Position, Range, TaskId};

const MOTIONS: usize = 120;
const MOST_STEPS: usize = 20_000;

/// The index of a sample, and the traps reported there. `None` lies outside the reference.
type Forecast = Option<(usize, Vec<Trap>)>;

struct Walk<'a, 'b> {
    timeline: Timeline<'a>,
    reference: &'b Reference,
    random: Rng,
    traps: Traps,
    here: usize,
    /// The task of the latest stop.
    focus: TaskId,
    has_told_signal: bool,
}

impl<'b> Walk<'_, 'b> {
    fn any_sample(&mut self) -> &'b Sample {
        &self.reference.samples[self.random.usize(..self.reference.samples.len())]
    }

    fn choose_traps(&mut self) {
        let (mut traps, arena) = (Traps::default(), self.reference.arena);
        for id in 0..self.random.u32(..4) {
            let (sample, random) = (self.any_sample(), &mut self.random);
            let mut it = breakpoint(id, sample.registers.pc);
            it.range.length = [1, 1, 1, 40][random.usize(..4)];
            it.task = (random.u8(..4) == 0).then_some(sample.task());
            let register = [Gpr::Rax, Gpr::Rcx, Gpr::Rdi, Gpr::Rsp, Gpr::R11][random.usize(..5)];
            let test = Op::Binary([Binary::Equal, Binary::Less, Binary::And][random.usize(..3)]);
            let offset = random.usize(..8);
            it.condition = match (random.u8(..4), sample.arena.get(offset)) {
                (0, _) => {
                    vec![Op::Register(register), Op::Constant(sample.registers[register]), test]
                }
                (1, Some(&byte)) => {
                    let address = Op::Constant(arena.start + offset as u64);
                    vec![address, Op::Load(1), Op::Constant(byte.into()), test]
                }
                _ => Vec::new(),
            };
            traps.breakpoints.push(it);
        }
        for id in 0..self.random.u32(..3) {
            let start = arena.start + (self.random.u64(..arena.length) >> self.random.u8(..6));
            let range = Range::new(start, 1 << self.random.u8(..8)).intersection(arena);
            traps.watchpoints.push(Watchpoint { id, range, kind: WatchKind::Change });
        }
        traps.signals = if self.random.bool() { u64::MAX } else { 0 };
        self.timeline.set_traps(traps.clone());
        self.traps = traps;
    }

    /// `step` is a task and the position that it must get past.
    fn forecast_forwards(&self, step: Option<(TaskId, Position)>) -> Forecast {
        let (reference, traps) = (self.reference, &self.traps);
        for (index, sample) in reference.samples.iter().enumerate().skip(self.here) {
            let has_moved = index > self.here;
            let mut hits = if has_moved { reference.changes(traps, index - 1) } else { Vec::new() };
            let is_new = has_moved || (self.focus != sample.task() && !sample.is_end);
            if is_new && (hits.is_empty() || reference.samples[index - 1].task() == sample.task()) {
                hits.extend(reference.breakpoints(traps, index));
            }
            let has_arrived = step.is_some_and(|(task, from)| {
                task == sample.task() && sample.place.moment.position > from
            });
            if hits.is_empty() && !has_arrived && (has_moved || !self.has_told_signal) {
                if sample.is_end {
                    hits.extend(sample.signal.map(Trap::Signal));
                } else if step.is_none() {
                    hits = reference.signal(traps, index);
                }
            }
            if has_arrived || sample.is_end || !hits.is_empty() {
                return Some((index, hits));
            }
        }
        None
    }

    fn forecast_backwards(&self, step: Option<(TaskId, Position)>) -> Forecast {
        let (reference, traps) = (self.reference, &self.traps);
        (0..self.here).rev().find_map(|index| {
            let moment = reference.samples[index].place.moment;
            let has_arrived = step.is_some_and(|(task, from)| {
                task == moment.task && moment.position < from && moment.events == 0
            });
            let mut hits =
                [reference.breakpoints(traps, index), reference.changes(traps, index)].concat();
            if step.is_none() {
                hits.extend(reference.signal(traps, index));
            }
            (has_arrived || !hits.is_empty()).then_some((index, hits))
        })
    }

    #[track_caller]
    fn assert_at(&mut self, index: usize, stop: &Stop, story: &str) {
        let (expected, place) = (&self.reference.samples[index], self.timeline.place());
        let facts = |it: Place| (it.moment.to_string(), it.records, it.work);
        assert_eq!(facts(place), facts(expected.place), "{story}");
        assert_eq!(&Sample::take(&mut self.timeline, self.reference.arena), expected, "{story}");
        self.has_told_signal = stop.traps.iter().any(|trap| matches!(trap, Trap::Signal(_)));
        (self.here, self.focus) = (index, stop.task);
    }

    fn jump(&mut self, index: usize) {
        let place = self.reference.samples[index].place;
        let stop = match self.random.bool() {
            true => self.timeline.go_to(place.moment.to_string().parse().unwrap()),
            false => self.timeline.go_to_place(place),
        };
        self.assert_at(index, &stop.unwrap(), "after a jump");
    }

    fn travel(&mut self, direction: Direction, is_step: bool) {
        let samples = &self.reference.samples;
        let origin = samples[self.here].place.moment;
        let tasks = self.timeline.view().tasks().unwrap();
        let next =
            if self.random.u8(..4) == 0 { tasks[self.random.usize(..tasks.len())] } else { origin };
        let step = is_step.then_some((next.task, next.position));
        let forecast = match direction {
            Direction::Forward => self.forecast_forwards(step),
            Direction::Backward => self.forecast_backwards(step),
        };
        let motion = if is_step { Motion::Step(next.task) } else { Motion::Continue };
        let stop = self.timeline.go(motion, direction).unwrap();
        let story = format!("{motion:?} {direction:?} from {origin}: {stop:x?}, {:x?}", self.traps);
        let place = self.timeline.place();
        match (stop.cause, forecast) {
            (StopCause::TaskEnded, forecast) => {
                let live = self.timeline.view().tasks().unwrap();
                assert!(
                    live.iter().all(|it| it.task != next.task) || self.timeline.is_at_end(),
                    "{story}"
                );
                assert!(forecast.is_none_or(|(index, _)| place <= samples[index].place), "{story}");
            }
            (StopCause::Beginning, _) if is_step => {
                let is_earlier = |it: &Sample| {
                    it.task() == next.task && it.place.moment.position < next.position
                };
                assert!(place.moment == origin && !samples.iter().any(is_earlier), "{story}");
            }
            (_, Some((index, expected))) => {
                let was_told = self.has_told_signal && index == self.here;
                self.assert_at(index, &stop, &story);
                self.has_told_signal |= was_told;
                return assert_eq!(in_order(&stop.traps), in_order(&expected), "{story}");
            }
            (StopCause::Beginning, None) => assert_eq!(place, self.timeline.beginning(), "{story}"),
            (_, None) => {
                assert!(
                    place < samples[0].place || place > samples[samples.len() - 1].place,
                    "{story}"
                );
            }
        }
        let index = self.random.usize(..samples.len());
        self.jump(index);
    }

    /// The two other ways to step forwards, with no traps.
    fn step_otherwise(&mut self) {
        let samples = &self.reference.samples;
        let Moment { task, position, .. } = samples[self.here].place.moment;
        let within = Range::new(position.pc.saturating_sub(20), 60);
        let is_past = |it: &Sample| it.task() == task && it.place.moment.position > position;
        let Some(next) = samples.iter().position(is_past) else { return };
        let (motion, index) = if self.random.bool() {
            let last = samples[..next].iter().rposition(|it| it.task() == task);
            (Motion::StepAlone(task), last.map(|last| last + 1))
        } else {
            let has_left = |it: &Sample| is_past(it) && !within.contains(it.registers.pc);
            (Motion::StepWithin(task, within), samples.iter().position(has_left))
        };
        let Some(index) = index else { return };
        self.timeline.set_traps(Traps::default());
        let stop = self.timeline.go(motion, Direction::Forward).unwrap();
        self.timeline.set_traps(self.traps.clone());
        self.assert_at(index, &stop, &format!("{motion:?} from {position:x?}"));
    }

    fn take_a_turn(&mut self) {
        let count = self.reference.samples.len();
        let direction = if self.random.bool() { Direction::Forward } else { Direction::Backward };
        match self.random.u8(..20) {
            0..3 => self.choose_traps(),
            3..5 => {
                let index = self.random.usize(..count);
                self.jump(index);
            }
            // The rare places: just before an event, a signal or another task's turn.
            5..8 => {
                let samples = &self.reference.samples;
                let is_rare = |index: &usize| {
                    samples[*index].place.records != samples[index + 1].place.records
                };
                let rare: Vec<_> = (0..count - 1).filter(is_rare).collect();
                let index = self.random.choice(rare).unwrap_or(0);
                self.jump(index);
            }
            8 if self.reference.samples[count - 1].is_end => {
                let stop = self.timeline.go_to_end().unwrap();
                assert_eq!(stop.cause, StopCause::End);
                self.assert_at(count - 1, &stop, "at the end");
            }
            9 => self.step_otherwise(),
            8..14 => self.travel(direction, false),
            _ => (0..self.random.u8(1..4)).for_each(|_| self.travel(direction, true)),
        }
    }
}

fn in_order(traps: &[Trap]) -> Vec<String> {
    let name = |trap: &Trap| match trap {
        Trap::Watchpoint { id, .. } => format!("Watchpoint({id})"),
        other => format!("{other:?}"),
    };
    let mut names: Vec<_> = traps.iter().map(name).collect();
    names.sort();
    names
}

fn walk(timeline: Timeline, reference: &Reference, seed: u64, motions: usize) {
    let mut walk = Walk {
        timeline,
        reference,
        random: Rng::with_seed(seed),
        traps: Traps::default(),
        here: 0,
        focus: reference.samples[0].task(),
        has_told_signal: false,
    };
    walk.jump(0);
    (0..motions).for_each(|_| walk.take_a_turn());
}

/// Walks the first space, and the last one that was forked.
fn assert_walks(name: &str) {
    let scene = Scene::record(name);
    let (arena, spaces) = (Range::new(scene.address("arena"), 256), scene.trace.spaces());
    let forked = spaces.iter().rfind(|it| matches!(it.origin, Origin::Fork { .. }));
    for space in spaces.first().into_iter().chain(forked) {
        let open = |budget| {
            Timeline::open(&scene.trace, space.id, &Settings { budget, ..Settings::default() })
                .unwrap()
        };
        let reference = Reference::take(&mut open(0), arena, MOST_STEPS);
        assert!(reference.samples.last().unwrap().is_end);
        for (seed, budget) in [(1, DEFAULT_BUDGET), (2, 0)] {
            walk(open(budget), &reference, seed, MOTIONS);
        }
    }
}

macro_rules! walks {
    ($($scene:ident),*) => {$(
        #[test]
        fn $scene() {
            assert_walks(stringify!($scene));
        }
    )*};
}

walks!(threads, signals, strings, calls, shared, rewritten, children, ids, crash);
