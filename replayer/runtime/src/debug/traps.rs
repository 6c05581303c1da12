//! Decides whether the instruction that a task stands at hits a breakpoint or a watchpoint.

use super::condition;
use super::messages::{Traps, WatchKind, Watchpoint};
use alloc::vec::Vec;
use retake_runtime::access::Accesses;
use retake_runtime::probes::{CodeProbe, Filter, Probes, Sieves};
use retake_runtime::vectors::{self, Vectors};
use retake_runtime::{Machine, memory};
use retake_trace_format::{Gpr, Range, Registers, TaskId};

pub struct Armed {
    /// The breakpoints are sorted by address.
    traps: Traps,
    longest_breakpoint: u64,
    /// Those that the guest's `xsave` can store.
    pub components: u64,
    sieves: &'static mut Sieves,
    accesses: Accesses,
    stack: Vec<u64>,
}

/// The watched bytes that one step is about to touch.
pub struct Touch {
    pub id: u32,
    pub range: Range,
    /// What they hold, if only a change counts.
    before: Option<Vec<u8>>,
}

fn contents(range: Range) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in memory::pages(range) {
        let mut page = [0; retake_trace_format::PAGE as usize];
        let length = memory::read_prefix(part.start, &mut page[..part.length as usize]);
        bytes.extend_from_slice(&page[..length]);
    }
    bytes
}

/// Those of the instruction at pc. `components` are those that the guest's `xsave` can store.
pub fn find_accesses(accesses: &mut Accesses, machine: &Machine, components: u64) {
    let (registers, mut code) = (machine.registers(), [0; 15]);
    let length = memory::read_prefix(registers.pc, &mut code);
    accesses.find(&code[..length], registers, |n| Vectors::capture(machine).wide_register(n));
    // The decoder does not know how much the `xsave` family covers.
    for access in accesses.list.iter_mut().filter(|_| accesses.repeats.is_none()) {
        if access.range.length >= vectors::MAX_SIZE as u64 {
            let length = vectors::size(registers[Gpr::Rax] & components) as u64;
            access.range = Range::new(access.range.start, length);
        }
    }
}

impl Touch {
    fn new(watchpoint: &Watchpoint, range: Range, reads: bool, writes: bool) -> Option<Self> {
        let range = range.intersection(watchpoint.range);
        (!range.is_empty() && watchpoint.kind.concerns(reads, writes)).then(|| Self {
            id: watchpoint.id,
            range,
            before: (watchpoint.kind == WatchKind::Change).then(|| contents(range)),
        })
    }

    /// To be asked after the step.
    pub fn counts(&self) -> bool {
        self.before.as_ref().is_none_or(|before| *before != contents(self.range))
    }
}

impl WatchKind {
    fn concerns(self, reads: bool, writes: bool) -> bool {
        match self {
            Self::Change | Self::Write => writes,
            Self::Read => reads,
            Self::Access => reads || writes,
        }
    }
}

impl Armed {
    pub fn new(sieves: &'static mut Sieves) -> Self {
        let (traps, accesses, stack) = Default::default();
        Self { traps, longest_breakpoint: 0, components: vectors::ALL, sieves, accesses, stack }
    }

    /// Returns the probes that generated code needs for them.
    pub fn set(&mut self, mut traps: Traps) -> Probes {
        traps.breakpoints.sort_by_key(|it| it.range.start);
        self.longest_breakpoint =
            traps.breakpoints.iter().map(|it| it.range.length).max().unwrap_or(0);
        let code = traps
            .breakpoints
            .iter()
            .map(|it| CodeProbe { range: it.range, filter: Filter::compile(&it.condition) })
            .collect();
        let watched: Vec<_> = traps
            .watchpoints
            .iter()
            .map(|it| (it.range, it.kind.concerns(true, false), it.kind.concerns(false, true)))
            .collect();
        self.traps = traps;
        Probes { exact_flags: true, code, memory: self.sieves.fill(&watched), ..Probes::default() }
    }

    pub fn stops_for(&self, signal: i32) -> bool {
        self.traps.has_signal(signal)
    }

    #[inline]
    pub fn is_watching(&self) -> bool {
        !self.traps.watchpoints.is_empty()
    }

    #[inline]
    fn watches(&self, task: TaskId) -> bool {
        self.is_watching() && self.traps.watcher.is_none_or(|only| only == task)
    }

    #[inline]
    pub fn breakpoints_hit(
        &mut self,
        task: TaskId,
        registers: &Registers,
    ) -> impl Iterator<Item = u32> {
        let (all, pc, stack) = (&self.traps.breakpoints, registers.pc, &mut self.stack);
        let longest = self.longest_breakpoint;
        all[..all.partition_point(|it| it.range.start <= pc)]
            .iter()
            .rev()
            .take_while(move |it| pc - it.range.start < longest)
            .filter(move |it| it.range.contains(pc) && it.task.is_none_or(|only| only == task))
            .filter(move |it| condition::holds(&it.condition, registers, stack))
            .map(|it| it.id)
    }

    /// For an access that an event makes.
    pub fn touches_of(&self, task: TaskId, range: Range, writes: bool) -> Vec<Touch> {
        self.traps
            .watchpoints
            .iter()
            .filter(|_| self.watches(task))
            .filter_map(|it| Touch::new(it, range, !writes, writes))
            .collect()
    }

    /// How many iterations of the instruction at pc pass before one touches watched memory. An
    /// ordinary instruction is its own first iteration.
    pub fn iterations_before_touch(&mut self, task: TaskId, machine: &Machine) -> Option<u64> {
        if !self.watches(task) {
            return None;
        }
        let registers = machine.registers();
        find_accesses(&mut self.accesses, machine, self.components);
        let repeats = self.accesses.repeats;
        let goes_down = registers.flags & Registers::DIRECTION_FLAG != 0;
        let mut first = None;
        for access in self.accesses.list.iter_mut().filter(|access| !access.range.is_empty()) {
            let range = &mut access.range;
            // From here on the list describes one iteration.
            *range = match repeats {
                Some((_, size)) if goes_down => Range::new(range.end() - size, size),
                Some((_, size)) => Range::new(range.start, size),
                None => *range,
            };
            let concerned = |it: &&Watchpoint| it.kind.concerns(access.reads, access.writes);
            for watched in self.traps.watchpoints.iter().filter(concerned).map(|it| it.range) {
                let gap = match repeats {
                    _ if access.range.overlaps(watched) => Some(0),
                    None => None,
                    Some(_) if goes_down => access.range.end().checked_sub(watched.end()),
                    Some(_) => watched.start.checked_sub(access.range.start),
                };
                let iterations = gap.map(|gap| gap / access.range.length);
                let in_time = iterations.filter(|it| *it == 0 || *it < registers[Gpr::Rcx]);
                first = first.into_iter().chain(in_time).min();
            }
        }
        first
    }

    /// After [`Armed::iterations_before_touch`] gave 0.
    pub fn touches(&self) -> Vec<Touch> {
        let of_watchpoint = |watchpoint| {
            let accesses = self.accesses.list.iter();
            accesses.filter_map(move |it| Touch::new(watchpoint, it.range, it.reads, it.writes))
        };
        self.traps.watchpoints.iter().flat_map(of_watchpoint).collect()
    }
}
