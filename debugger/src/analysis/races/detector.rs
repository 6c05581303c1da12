//! The observer that finds the conflicts which no synchronisation orders.

use super::channels::Channels;
use super::memory::Memory;
use super::plans::{Ending, Owner, Plan, Planner, Step};
use super::recent::table_of;
use super::shadow::{Cell, GRANULE, Kind};
use super::suspects::Suspects;
use super::threads::Thread;
use crate::analysis::allocator::{Allocator, Block, Change};
use crate::timeline::observation::{Access, Code, Observer, Outline, Probe, Run, Tags};
use crate::timeline::{Moment, Place};
use foldhash::HashMap;
use iced_x86::Instruction;
use retake_symbols::Sources;
use retake_trace_format::record::{Call, Record};
use retake_trace_format::{Range, TaskId, Trace};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::rc::Rc;

pub struct Detector<'d> {
    pub planner: &'d mut Planner,
    sources: &'d Sources,
    pub trace: &'d Trace,
    progress: &'d mut dyn FnMut(Place),
    plans: Vec<Plan>,
    /// The owner and the site of each instruction that is not in a run.
    irregular_sites: HashMap<u64, (Owner, u32)>,
    pub core: Core,
}

/// All that a run changes.
pub struct Core {
    pub task: TaskId,
    pub thread: Thread,
    /// The owner of the code that needs no closer look now.
    routine: Owner,
    /// A second thread has been made.
    pub is_threaded: bool,
    pub others: HashMap<TaskId, Thread>,
    pub memory: Memory,
    pub allocator: Allocator,
    pub channels: Channels,
    /// The number of threads for which each waits.
    pub barriers: HashMap<u64, usize>,
    /// The ends of the anonymous mappings, by their starts. Stacks are among them.
    pub mappings: BTreeMap<u64, u64>,
    /// The system call to which the next effects belong, and its result.
    pub call: Option<(Call, i64)>,
    pub is_exiting: bool,
    pub suspects: Suspects,
    /// The past has been forgotten, for lack of room.
    pub has_restarted: bool,
}

impl<'d> Detector<'d> {
    pub fn new(
        planner: &'d mut Planner,
        allocator: Allocator,
        (sources, trace): (&'d Sources, &'d Trace),
        first: TaskId,
        progress: &'d mut dyn FnMut(Place),
    ) -> Self {
        let mut memory = Memory::new();
        let slot = memory.clocks.start(first, Default::default());
        memory.switch_to(slot);
        let core = Core {
            task: first,
            thread: Thread::new(slot),
            routine: Owner::Linkage,
            is_threaded: false,
            others: HashMap::default(),
            memory,
            allocator,
            channels: Channels::default(),
            barriers: HashMap::default(),
            mappings: BTreeMap::new(),
            call: None,
            is_exiting: false,
            suspects: Suspects::default(),
            has_restarted: false,
        };
        let (plans, irregular_sites) = Default::default();
        Self { planner, sources, trace, progress, plans, irregular_sites, core }
    }

    pub fn taps(&self) -> Vec<u64> {
        self.planner.primitives.keys().copied().chain(self.core.allocator.taps()).collect()
    }
}

impl Observer for Detector<'_> {
    fn learn(&mut self, code: &Rc<Code>) {
        let pc = code.instructions[0].ip();
        let is_tapped = self.core.allocator.entries().contains_key(&pc)
            || self.planner.primitives.contains_key(&pc);
        self.core.allocator.learn(code);
        self.plans.push(self.planner.plan(code, self.sources, is_tapped));
    }

    fn outline(&self, code: &Code) -> Option<Outline> {
        let plan = &self.plans[code.id as usize];
        let probe = |step: &Step| Probe {
            word: step.word,
            tags: (table_of(step.traits.into()), step.bytes),
        };
        let owner = plan.routine.filter(|_| plan.ending == Ending::Other)?;
        Some(Outline { class: owner as u8, probes: plan.steps.iter().map(probe).collect() })
    }

    #[inline(always)]
    fn sieve(&self) -> Option<(u8, impl Fn(u64, Tags) -> bool)> {
        let (core, recent) = (&self.core, self.core.memory.recent.view());
        let is_repeated = move |address, (table, bytes)| recent.has(address, bytes, table);
        (core.is_threaded && core.thread.context.keeps_kinds())
            .then_some((core.routine as u8, is_repeated))
    }

    #[inline(always)]
    fn run(&mut self, run: Run<'_>) {
        let (plan, core) = (&self.plans[run.code.id as usize], &mut self.core);
        if plan.routine != Some(core.routine)
            || run.task != core.task
            || run.instructions != plan.instructions
        {
            // A copy that is made only here keeps the run in registers.
            let Run { task, tick, events, code, instructions, words } = run;
            return core.run_closely(&Run { task, tick, events, code, instructions, words }, plan);
        }
        if core.is_threaded {
            for step in &plan.steps {
                core.step(run.words, step, || run.moment(step.instruction.into()));
            }
        }
        if plan.ending != Ending::Other {
            core.follow_branch(run.words, plan);
            core.routine = core.thread.context.owner;
        }
    }

    fn irregular(&mut self, at: Moment, instruction: &Instruction, accesses: &[Access]) {
        let (core, pc) = (&mut self.core, instruction.ip());
        core.switch_to(at.task);
        let &mut (owner, site) = self.irregular_sites.entry(pc).or_insert_with(|| {
            let owner = self.planner.owner_of(pc);
            (owner, self.planner.site_of(pc, owner))
        });
        if !core.is_threaded || core.is_muted() || owner == Owner::Linkage {
            return;
        }
        let context = core.thread.context;
        let (site, manner) = (context.site(site), context.manner(false));
        for access in accesses {
            if instruction.has_lock_prefix() {
                core.memory.atomic(access.range, site, [true; 2], manner);
                continue;
            }
            let direction = if access.writes { Cell::WRITE } else { 0 };
            let traits = Cell::kind_bits(context.kind_of_deputy()) | Cell::site_bits(site);
            core.memory.access(access.range, traits | direction, manner);
        }
        core.collect(at, site);
    }

    fn record(&mut self, at: Moment, record: &Record) {
        self.core.switch_to(at.task);
        self.core.allocator.record(at, record);
        self.core.apply(self.trace, at, record);
        self.core.routine = Owner::Linkage;
    }

    fn progress(&mut self, place: Place) -> ControlFlow<()> {
        if self.core.memory.is_exhausted() {
            self.core.memory.restart();
            self.core.channels.restart();
            self.core.has_restarted = true;
        }
        (self.progress)(place);
        ControlFlow::Continue(())
    }
}

impl Core {
    pub fn switch_to(&mut self, task: TaskId) {
        if task != self.task {
            let thread = self.others.remove(&task).unwrap_or_else(|| {
                let known = self.memory.clocks.release_all();
                Thread::new(self.memory.clocks.start(task, known))
            });
            let (old, thread) = (self.task, std::mem::replace(&mut self.thread, thread));
            if !std::mem::take(&mut self.is_exiting) {
                self.others.insert(old, thread);
            } else {
                self.memory.clocks.end(thread.slot);
            }
            (self.task, self.routine) = (task, Owner::Linkage);
            self.memory.switch_to(self.thread.slot);
            self.suspects.turn += 1;
        }
    }

    /// Whether the thread is in the allocator or a primitive, whose accesses do not count.
    pub fn is_muted(&self) -> bool {
        self.thread.pending.is_some() || self.allocator.is_inside(self.task)
    }

    /// An access that is not atomic.
    #[inline(always)]
    fn step(&mut self, words: &[u64], step: &Step, moment: impl FnOnce() -> Moment) {
        let (address, traits) =
            (words[usize::from(step.word)], self.thread.context.traits_of(step));
        let recent = &mut self.memory.recent;
        if step.is_narrow() && recent.view().has(address, step.bytes, table_of(traits)) {
            return;
        }
        let offset = address % GRANULE;
        if offset + u64::from(step.size) <= GRANULE
            && let Some(cell) = self.memory.shadow.nearby(address, step.cell().home())
            && cell.absorbs(Cell(self.memory.epoch | traits | step.bytes << offset))
        {
            return recent.note_within_span(address - offset, cell.bytes(), traits);
        }
        if self.step_anew(address, step, traits) {
            self.collect(moment(), self.thread.context.site(step.site));
        }
    }

    /// Returns whether there are conflicts.
    #[inline(never)]
    fn step_anew(&mut self, address: u64, step: &Step, traits: u64) -> bool {
        const RUNTIME_STORE: u64 = (Kind::Runtime as u64) << 16 | Cell::WRITE;
        let range = Range::new(address, step.size.into());
        let manner = self.thread.context.manner(range.length <= GRANULE);
        self.memory.access(range, traits, manner);
        if traits & (Cell::KIND | Cell::WRITE) == RUNTIME_STORE {
            self.thread.may_have_released |= !step.is_in_frame && !manner.is_private;
        }
        !self.memory.conflicts.is_empty()
    }

    #[inline(always)]
    fn follow_branch(&mut self, words: &[u64], plan: &Plan) {
        match plan.ending {
            Ending::Call { word, site } => self.thread.call(words[usize::from(word)], site),
            Ending::Return => self.thread.return_from(words[words.len() - 1]),
            Ending::Other => return,
        }
        // If a store turns out to be a release, its epoch should hold nothing that came after.
        if self.thread.may_have_released && self.thread.context.owner != Owner::Runtime {
            self.thread.may_have_released = false;
            self.memory.advance();
        }
    }

    #[inline(never)]
    fn run_closely(&mut self, &run: &Run<'_>, plan: &Plan) {
        self.switch_to(run.task);
        let is_whole = run.instructions == run.code.instructions.len();
        let mut changes = [None; 2];
        let is_allocating = self.allocator.run(run, |it| changes = [Some(it), changes[0]]);
        changes.into_iter().rev().flatten().for_each(|change| self.change_heap(change));
        if let Some(primitive) = plan.primitive.filter(|_| !is_allocating && !self.is_muted()) {
            self.begin(primitive, &run);
        }
        if let Some(pending) = self.thread.pending.filter(|_| is_whole && !is_allocating) {
            self.end_if_left(pending, &run, plan);
        } else if !is_allocating && self.thread.pending.is_none() && plan.owner != Owner::Linkage {
            self.thread.context.enter(plan);
            let ran = plan.steps.iter().filter(|it| usize::from(it.instruction) < run.instructions);
            for step in ran.take(if self.is_threaded { usize::MAX } else { 0 }) {
                self.step_closely(&run, step);
            }
        }
        if is_whole {
            self.follow_branch(run.words, plan);
        }
        self.routine = if self.is_muted() { Owner::Linkage } else { self.thread.context.owner };
    }

    fn step_closely(&mut self, run: &Run<'_>, step: &Step) {
        let word = usize::from(step.word);
        let has_effect = !step.is_conditional || run.words[word + 1] as u8 != 0;
        if step.cell().kind() == Kind::Atomic {
            let (context, range) =
                (self.thread.context, Range::new(run.words[word], step.size.into()));
            let (site, writes) = (context.site(step.site), step.cell().writes() && has_effect);
            self.memory.atomic(range, site, [step.reads, writes], context.manner(true));
            self.collect(run.moment(step.instruction.into()), site);
        } else if has_effect {
            self.step(run.words, step, || run.moment(step.instruction.into()));
        }
    }

    fn change_heap(&mut self, change: Change) {
        let context = self.thread.context;
        match change {
            _ if !self.is_threaded => {}
            Change::Allocated(block) => self.memory.clear(block.range),
            Change::Freed(Block { range, freed: Some(at), .. })
                if context.kind_of_deputy() != Kind::Runtime && self.thread.pending.is_none() =>
            {
                self.memory.free(range, context.caller());
                self.collect(at, context.caller());
            }
            Change::Freed(_) => {}
            // Whoever had the memory before has finished with it.
            Change::AllocatedUnseen => {
                let all = self.memory.clocks.release_all();
                self.memory.acquire_from(&all);
                self.memory.switch_to(self.thread.slot);
            }
        }
    }

    /// Takes the conflicts of the access at `moment`.
    #[inline(never)]
    pub fn collect(&mut self, moment: Moment, site: u32) {
        while let Some(conflict) = self.memory.conflicts.pop() {
            self.suspects.add(conflict, (moment, site), &self.memory.clocks, &self.allocator.heap);
        }
    }
}
