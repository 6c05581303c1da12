//! An engine and some guest memory, in which to run a program both ways and compare.

use crate::builder::{Arena, Program};
use crate::host::{self, Fault, Mapped};
use crate::native::{self, COMPONENTS, Step};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use retake_runtime::regions::Region;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Engine, Flavour, Machine, Policy, Stop, memory};
use retake_trace_format::cpu::Features;
use retake_trace_format::record::Mapping;
use retake_trace_format::{Protection, Range, Registers};
use std::sync::atomic::{AtomicU64, Ordering};

pub const ANYTHING: Policy =
    Policy { features: Features::ALL, this_processor: true, estimates: true, spinning: true };
pub const FLAVOURS: [Flavour; 2] = [Flavour::Plain, Flavour::Stepping];
const MAX_TICKS: u64 = 1 << 20;

/// Where a program lives, which decides how its rip-relative operands are rewritten.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Below2GiB,
    Below4GiB,
    High,
}

pub const PLACES: [Place; 3] = [Place::Below2GiB, Place::Below4GiB, Place::High];

pub fn region(protection: u8) -> Region {
    let protection = Protection(protection);
    Region::new(&Mapping { protection, shared: false, grows_down: false, file: None }, None)
}

/// The state in which a run ended.
pub struct Outcome {
    pub registers: Registers,
    pub fault: Fault,
    data: Vec<u8>,
    vectors: Vec<u8>,
}

/// A native run. It has steps only if they were asked for.
pub struct Oracle {
    pub outcome: Outcome,
    pub steps: Vec<Step>,
}

pub struct Lab {
    pub engine: Engine,
    pub machine: Box<Machine>,
    pub arena: Arena,
    _memory: [Mapped; 2],
}

impl Lab {
    pub fn new(place: Place) -> Self {
        static LABS: AtomicU64 = AtomicU64::new(0);
        let offset = LABS.fetch_add(1, Ordering::Relaxed) << 20;
        let hint = match place {
            Place::Below2GiB => 0x4000_0000,
            Place::Below4GiB => 0xc000_0000,
            Place::High => 0x7123_c000_0000,
        };
        let guest = Mapped::new(hint + offset, Arena::SIZE, PROT_NONE);
        assert_eq!(guest.0.start, hint + offset, "the address for {place:?} is taken");
        let arena = Arena::at(guest.0.start);
        guest.protect(arena.code, PROT_READ | PROT_WRITE | PROT_EXEC);
        guest.protect(arena.data, PROT_READ | PROT_WRITE);

        let cache = Mapped::new(0, Engine::SIZE + Engine::ALIGNMENT, PROT_NONE);
        let base = cache.0.start.next_multiple_of(Engine::ALIGNMENT);
        host::catch_faults(Range::new(base, Engine::SIZE));
        // SAFETY: the range was just reserved, and lives as long as the engine.
        let mut engine = unsafe { Engine::new(base, ANYTHING) };
        engine.map(arena.data, region(3));
        Self { engine, machine: Box::default(), arena, _memory: [guest, cache] }
    }

    fn load(&self, program: &Program) {
        for (address, code) in &program.code {
            memory::write(*address, code).unwrap();
        }
        memory::write(self.arena.data.start, &program.data).unwrap();
    }

    fn outcome(&self, registers: Registers, fault: Fault, state: &Vectors) -> Outcome {
        let mut data = vec![0; self.arena.data.length as usize];
        memory::read(self.arena.data.start, &mut data).unwrap();
        let mut vectors = state.image(COMPONENTS).to_vec();
        // The last x87 opcode and its pointers, and the processor's own MXCSR mask.
        vectors[5..24].fill(0);
        vectors[28..32].fill(0);
        Outcome { registers, fault, data, vectors }
    }

    pub fn native(&mut self, program: &Program, stepped: bool) -> Oracle {
        self.load(program);
        let mut state = program.vectors.clone();
        let (end, steps) = native::run(&program.registers, self.arena.code, &mut state, stepped);
        Oracle { outcome: self.outcome(end, host::take_fault(), &state), steps }
    }

    /// Puts the machine at the program's start. The engine is told that the code is writable if
    /// it should be `guarded`.
    pub fn start(&mut self, program: &Program, guarded: bool) {
        self.load(program);
        self.engine.map(self.arena.code, region(if guarded { 7 } else { 5 }));
        self.restart(program);
    }

    /// Likewise, but keeps the code and its translations.
    pub fn restart(&mut self, program: &Program) {
        memory::write(self.arena.data.start, &program.data).unwrap();
        *self.machine = Machine::default();
        // SAFETY: the machine is boxed, and lives as long as the engine.
        unsafe { self.machine.install() };
        *self.machine.registers_mut() = program.registers;
        self.machine.set_budget(MAX_TICKS, MAX_TICKS);
        program.vectors.restore(&mut self.machine);
    }

    pub fn run(&mut self, flavour: Flavour) -> Stop {
        // SAFETY: `start` installed the machine, and test programs write only to the arena.
        unsafe { self.engine.run(&mut self.machine, flavour) }
    }

    /// Runs to the program's fault. `prepare` is called first and after each poll.
    pub fn finish_with(&mut self, mut prepare: impl FnMut(&mut Self) -> Flavour) -> Outcome {
        let fault = loop {
            let flavour = prepare(self);
            match self.run(flavour) {
                Stop::Poll if self.machine.position().tick < MAX_TICKS => {}
                Stop::Fault => break host::take_fault(),
                Stop::Unfetchable(problem) => break Fault::access(problem.address),
                stop => panic!("{stop:?} at {}", self.machine.position()),
            }
        };
        self.outcome(*self.machine.registers(), fault, &Vectors::capture(&self.machine))
    }

    pub fn finish(&mut self, flavour: Flavour, budget: u64) -> Outcome {
        self.finish_with(|lab| {
            lab.machine.set_budget(budget, budget);
            flavour
        })
    }

    /// Checks how a translated run ended, and its clock if the oracle has one.
    #[track_caller]
    pub fn assert_ended_like(&self, actual: &Outcome, oracle: &Oracle) {
        let expected = &oracle.outcome;
        let last = oracle.steps.last();
        let flags = last.map_or(u64::MAX, |step| step.flags_that_matter);
        assert_registers(&actual.registers, &expected.registers, flags);
        assert_eq!(actual.fault, expected.fault);
        assert_bytes("memory", &actual.data, &expected.data);
        assert_bytes("vector state", &actual.vectors, &expected.vectors);
        if let Some(last) = last {
            assert_eq!(self.machine.position().tick, last.tick, "the clock differs");
        }
    }

    /// Runs `program` in every way that it can be translated.
    pub fn assert_exact(&mut self, program: &Program, oracle: &Oracle, guarded: &[bool]) {
        for flavour in FLAVOURS {
            for guarded in guarded {
                for budget in [1, 3, MAX_TICKS] {
                    let _note =
                        program.blame(format!("{flavour:?}, guarded {guarded}, budget {budget}"));
                    self.start(program, *guarded);
                    let outcome = self.finish(flavour, budget);
                    self.assert_ended_like(&outcome, oracle);
                }
            }
        }
    }
}

#[track_caller]
pub fn assert_registers(actual: &Registers, expected: &Registers, flags: u64) {
    let [actual, expected] =
        [actual, expected].map(|all| Registers { flags: all.flags & flags, ..*all });
    assert!(actual == expected, "registers differ:\n  actual {actual:x?}\nexpected {expected:x?}");
}

#[track_caller]
pub fn assert_bytes(what: &str, actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len());
    if let Some(at) = actual.iter().zip(expected).position(|(left, right)| left != right) {
        let [actual, expected] = [actual, expected].map(|all| &all[at..all.len().min(at + 16)]);
        panic!("{what} differs at offset {at:#x}: {actual:02x?}, expected {expected:02x?}");
    }
}
