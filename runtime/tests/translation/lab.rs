//! An engine and some guest memory, in which to run a program both ways and compare.

use crate::builder::{Arena, Program};
use crate::bundles;
use crate::host::{self, Fault, Mapped};
use crate::native::{self, COMPONENTS, Step};
use fastrand::Rng;
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use retake_runtime::bundle::Head;
use retake_runtime::context::{MAY_READ, MAY_WRITE, PERMISSIONS, UNITS, permit, unit_of};
use retake_runtime::detours::{SIGNPOSTS, Signposts};
use retake_runtime::regions::Region;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Engine, Flavour, Machine, Policy, Stop, memory};
use retake_trace_format::cpu::Features;
use retake_trace_format::record::{FileSlice, Mapping};
use retake_trace_format::{FileId, Protection, Range, Registers};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

pub const ANYTHING: Policy =
    Policy { features: Features::ALL, this_processor: true, estimates: true, spinning: true };
pub const FLAVOURS: [Flavour; 2] = [Flavour::Plain, Flavour::Stepping];
pub const CHECKED: [Flavour; 2] = [Flavour::Checked, Flavour::FinelyChecked];
pub const EVERYTHING: u8 = MAY_READ | MAY_WRITE;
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
    pub data: Vec<u8>,
    pub vectors: Vec<u8>,
}

/// A native run. It has steps only if they were asked for.
pub struct Oracle {
    pub outcome: Outcome,
    pub steps: Vec<Step>,
}

#[repr(C, align(4096))]
struct Paged<T>(T);

#[repr(C)]
struct Task {
    machine: Paged<Machine>,
    permissions: [AtomicU8; UNITS as usize],
    signposts: Signposts,
}

const _: () = assert!(std::mem::offset_of!(Task, permissions) == PERMISSIONS as usize);
const _: () = assert!(std::mem::offset_of!(Task, signposts) == SIGNPOSTS as usize);

pub struct Lab {
    pub engine: Engine,
    pub machine: &'static mut Machine,
    /// By unit. They lie where checked code expects them, after the machine.
    permissions: &'static [AtomicU8; UNITS as usize],
    pub signposts: &'static Signposts,
    pub arena: Arena,
    /// With these, code that is not guarded runs from bundles.
    pub heads: Option<Vec<Head>>,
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
        engine.set_library(bundles::LIBRARY);
        // SAFETY: a task is all integers and raw pointers.
        let Task { machine, permissions, signposts } =
            Box::leak(unsafe { Box::new_zeroed().assume_init() });
        Self {
            engine,
            machine: &mut machine.0,
            permissions,
            signposts,
            arena,
            heads: None,
            _memory: [guest, cache],
        }
    }

    /// Says what checked code may do with `range`. At first it may do nothing anywhere.
    pub fn permit(&mut self, range: Range, permission: u8) {
        for page in memory::pages(range) {
            permit(self.permissions, unit_of(page.start), permission);
        }
    }

    pub fn is_permitted(&self, range: Range, permission: u8) -> bool {
        memory::pages(range).all(|it| {
            self.permissions[unit_of(it.start) as usize].load(Ordering::Relaxed) & permission != 0
        })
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
        let file = self.heads.clone().map(|heads| {
            bundles::order(self.arena.code, heads);
            FileSlice { id: FileId(0), offset: 0 }
        });
        let protection = Protection(if guarded { 7 } else { 5 });
        let mapping = Mapping { protection, shared: false, grows_down: false, file };
        self.engine.map_as_logged(self.arena.code, &mapping, None);
        self.restart(program);
    }

    /// Likewise, but keeps the code and its translations.
    pub fn restart(&mut self, program: &Program) {
        memory::write(self.arena.data.start, &program.data).unwrap();
        *self.machine = Machine::default();
        // SAFETY: the machine is leaked.
        unsafe { self.machine.install() };
        *self.machine.registers_mut() = program.registers;
        self.machine.set_budget(MAX_TICKS, MAX_TICKS);
        program.vectors.restore(self.machine);
    }

    pub fn run(&mut self, flavour: Flavour) -> Stop {
        // SAFETY: `start` installed the machine, and test programs write only to the arena.
        unsafe { self.engine.run(self.machine, flavour) }
    }

    /// Runs the instruction of `step`, as far as the processor did before `next`.
    #[track_caller]
    pub fn step(&mut self, flavour: Flavour, step: &Step, next: &Step) {
        self.machine.set_budget(1 + next.tick % 2, next.tick - step.tick);
        // SAFETY: as in `run`.
        let stop = unsafe { self.engine.step(self.machine, flavour) };
        assert!(matches!(stop, None | Some(Stop::Poll)), "{stop:?} at {}", step.position());
    }

    #[track_caller]
    pub fn assert_at(&self, step: &Step) {
        assert_eq!(self.machine.position(), step.position());
        assert_registers(self.machine.registers(), &step.registers, step.flags_that_matter);
    }

    /// Checks that the machine stands where its tick began natively, as it must at a poll.
    #[track_caller]
    pub fn assert_at_start_of_tick(&self, oracle: &Oracle) {
        let tick = self.machine.position().tick;
        let first_of_tick = oracle.steps.iter().find(|step| step.tick == tick);
        self.assert_at(first_of_tick.expect("the clock has run past the end"));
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
        self.outcome(*self.machine.registers(), fault, &Vectors::capture(self.machine))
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
        let rng = &mut Rng::with_seed(program.registers.gpr[0]);
        self.engine.set_quick_loop(rng.bool());
        for flavour in FLAVOURS {
            for guarded in guarded {
                for budget in [1, 3, MAX_TICKS, 2, MAX_TICKS - 1] {
                    self.heads = (budget == 2 || budget == MAX_TICKS - 1)
                        .then(|| bundles::random_heads(self.arena.code, &oracle.steps, rng));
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

/// Writes a program for each seed, in all places by turns, and steps it natively. Half of them run
/// from bundles.
pub fn for_stepped_programs(
    write: impl Fn(Arena, u64) -> Program,
    seeds: std::ops::Range<u64>,
    mut check: impl FnMut(&mut Lab, &Program, &Oracle, &mut Rng),
) {
    for (first, place) in PLACES.into_iter().enumerate() {
        let mut lab = Lab::new(place);
        for seed in seeds.clone().skip(first).step_by(PLACES.len()) {
            let program = write(lab.arena, seed);
            let _note = program.blame(format!("{place:?}"));
            let oracle = lab.native(&program, true);
            assert!(oracle.steps.is_sorted_by(|a, b| a.position() < b.position()));
            let rng = &mut Rng::with_seed(seed);
            lab.heads =
                rng.bool().then(|| bundles::random_heads(lab.arena.code, &oracle.steps, rng));
            if rng.u8(..16) == 0 {
                lab.engine.set_quick_loop(rng.bool());
            }
            check(&mut lab, &program, &oracle, rng);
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
