//! An observation against a replay that takes single steps.

use super::Scene;
use iced_x86::{Instruction, Mnemonic};
use retake_debugger::timeline::observation::{Access, Observer, OperandKind, Run};
use retake_debugger::timeline::{Moment, Place, Timeline};
use retake_runtime::access::Accesses;
use retake_trace_format::record::Record;
use retake_trace_format::{Gpr, Range, Registers};
use std::ops::ControlFlow;

const ZERO_FLAG: u64 = 1 << 6;

#[derive(Debug, Default)]
struct Step {
    at: Moment,
    /// `None` for an event.
    starts: Option<Vec<u64>>,
    registers: Vec<(Gpr, u64)>,
    has_exchanged: Option<bool>,
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Observer for Steps {
    fn run(&mut self, run: Run) {
        let first = self.0.len();
        let blank = |index| Step { at: run.moment(index), starts: Some(vec![]), ..Step::default() };
        self.0.extend((0..run.instructions).map(blank));
        for (operand, &word) in run.code.operands.iter().zip(run.words) {
            let index = usize::from(operand.instruction);
            let step = &mut self.0[first + index];
            match operand.kind {
                OperandKind::Memory { .. } => step.starts.as_mut().unwrap().push(word),
                OperandKind::Register(register) => step.registers.push((register, word)),
                OperandKind::Outcome => {
                    let exchanges = run.code.instructions[index].mnemonic() == Mnemonic::Cmpxchg;
                    step.has_exchanged = exchanges.then_some(word as u8 != 0);
                }
            }
        }
    }

    fn irregular(&mut self, mut at: Moment, instruction: &Instruction, accesses: &[Access]) {
        let size = instruction.memory_size().size() as u64;
        let repeated = accesses.first().filter(|_| instruction.is_string_instruction());
        let iterations = repeated.map_or(1, |it| it.range.length / size);
        // Only the scene's `rep movsq` goes down.
        let goes_down = instruction.mnemonic() == Mnemonic::Movsq && iterations == 12;
        for done in 0..iterations {
            let offset = size * if goes_down { iterations - 1 - done } else { done };
            let starts = Some(accesses.iter().map(|it| it.range.start + offset).collect());
            self.0.push(Step { at, starts, ..Step::default() });
            (at.position.tick, at.events) = (at.position.tick + 1, 0);
        }
    }

    fn record(&mut self, at: Moment, record: &Record) {
        if matches!(record, Record::Event(_) | Record::Waiting { .. }) {
            self.0.push(Step { at, ..Step::default() });
        }
    }
}

fn registers(timeline: &mut Timeline, at: Moment) -> Registers {
    timeline.view().state(at.task).unwrap().unwrap().registers
}

/// Takes `steps` one by one, from where the timeline stands.
fn assert_steps(timeline: &mut Timeline, steps: &[Step]) {
    let mut accesses = Accesses::default();
    for step in steps {
        assert_eq!(timeline.place().moment, step.at);
        let before = registers(timeline, step.at);
        let code = timeline.view().read(Range::new(before.pc, 15)).unwrap();
        timeline.advance().unwrap();
        let Some(starts) = &step.starts else { continue };

        accesses.find(&code, &before, |_| [0; 64]);
        let goes_down = before.flags & Registers::DIRECTION_FLAG != 0;
        let start = |range: Range| match accesses.repeats {
            Some((_, size)) if goes_down => range.end() - size,
            _ => range.start,
        };
        let ranges = accesses.list.iter().map(|it| it.range).filter(|it| !it.is_empty());
        assert_eq!(*starts, ranges.map(start).collect::<Vec<_>>(), "at {}", step.at);
        assert!(step.registers.iter().all(|&(it, value)| before[it] == value), "{step:?}");
        if let Some(has_exchanged) = step.has_exchanged {
            assert_eq!(has_exchanged, registers(timeline, step.at).flags & ZERO_FLAG != 0);
        }
    }
}

#[test]
fn it_tells_each_step_and_its_addresses() {
    for name in ["threads", "signals", "strings", "calls", "shared", "rewritten", "crash"] {
        let scene = Scene::record(name);
        let (mut timeline, mut steps) = (scene.open(), Steps::default());
        let end = timeline.observe(None, &[scene.address("mark")], &mut steps).unwrap();
        assert!(steps.0.iter().any(|step| step.registers.len() >= 5), "{name} was not tapped");
        assert_steps(&mut timeline, &steps.0);
        assert!(timeline.is_at_end() && timeline.place() == end, "{name}");
    }
}

#[test]
fn a_window_may_begin_and_end_anywhere() {
    let scene = Scene::record("loads");
    let (mut timeline, mut whole) = (scene.open(), Steps::default());
    timeline.observe(None, &[], &mut whole).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        let last = random.usize(2000..whole.0.len());
        let (until, mut window) = (whole.0[last].at, Steps::default());
        timeline.go_to(until).unwrap();
        timeline.go_back_by(random.u64(..40)).unwrap();
        assert_eq!(timeline.observe(Some(until), &[], &mut window).unwrap().moment, until);
        let moments = |steps: &[Step]| steps.iter().map(|step| step.at).collect::<Vec<_>>();
        assert!(!window.0.is_empty());
        assert_eq!(moments(&window.0), moments(&whole.0[last - window.0.len()..last]));
        assert_steps(&mut timeline, &window.0);
    }
}

/// Expects the argument at its tap to count up.
struct Counter(u64);

impl Observer for Counter {
    fn run(&mut self, run: Run) {
        if run.code.operands.first().is_some_and(|it| it.kind == OperandKind::Register(Gpr::Rdi)) {
            assert_eq!(run.words[0], self.0);
            self.0 += 1;
        }
    }

    fn irregular(&mut self, _: Moment, _: &Instruction, _: &[Access]) {}

    fn record(&mut self, _: Moment, _: &Record) {}

    fn progress(&mut self, _: Place) -> ControlFlow<()> {
        if self.0 < 1_000_000 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

#[test]
fn nothing_is_lost_when_the_buffer_fills() {
    let (scene, mut counter) = (Scene::record("lengthy"), Counter(0));
    scene.open().observe(None, &[scene.address("mark")], &mut counter).unwrap();
    assert!((1_000_000..30_000_000).contains(&counter.0), "{}", counter.0);
}
