//! Follows the calls of the allocator in an observation, and keeps the blocks that they make.
//!
//! Only the outermost call counts, so `operator new` and the `malloc` beneath it are one allocation.

use crate::source::Session;
use crate::timeline::observation::{Access, Code, Observer, OperandKind, Run};
use crate::timeline::{Moment, Place};
use crate::{Error, Start};
use iced_x86::{FlowControl, Instruction};
use retake_symbols::Program;
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{PAGE, Range, TaskId};
use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::rc::Rc;

/// Of calls that signal handlers have broken into. A handler need not return to its call.
const MAX_INTERRUPTED: usize = 256;

/// What a function does with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `(size, ..)`
    Allocate,
    /// `(count, size)`
    AllocateArray,
    /// `(alignment, size)`
    AllocateAligned,
    /// `(&result, alignment, size)`
    AllocateThroughPointer,
    /// `(block, size)`
    Resize,
    /// `(block, count, size)`
    ResizeArray,
    /// `(block, old size, alignment, size)`
    ResizeRust,
    /// `(block, ..)`
    Free,
    /// It looks into the heap, and changes no block.
    Inspect,
}

const FUNCTIONS: [(Service, &str); 9] = [
    (
        Service::Allocate,
        "malloc valloc pvalloc _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t \
         _ZnwmSt11align_val_t _ZnamSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t \
         _ZnamSt11align_val_tRKSt9nothrow_t __rust_alloc __rust_alloc_zeroed \
         __rustc::__rust_alloc __rustc::__rust_alloc_zeroed mallocx __libc_malloc_impl",
    ),
    (Service::AllocateArray, "calloc"),
    (Service::AllocateAligned, "memalign aligned_alloc"),
    (Service::AllocateThroughPointer, "posix_memalign"),
    (Service::Resize, "realloc rallocx"),
    (Service::ResizeArray, "reallocarray"),
    (Service::ResizeRust, "__rust_realloc __rustc::__rust_realloc"),
    (
        Service::Free,
        "free free_sized free_aligned_sized _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvSt11align_val_t \
         _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t __rust_dealloc \
         __rustc::__rust_dealloc dallocx sdallocx __libc_free",
    ),
    (
        Service::Inspect,
        "malloc_usable_size malloc_trim malloc_stats mallinfo mallinfo2 mallopt \
         __malloc_arena_thread_freeres",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub range: Range,
    /// At the first instruction of the allocator's function, as is `freed`.
    pub allocated: Moment,
    pub freed: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is told when the call returns.
    Allocated(Block),
    /// It is told when the call begins. Blocks from before the observation are not known.
    Freed(Block),
    /// A block was allocated whose address the stream does not show.
    AllocatedUnseen,
}

/// The live blocks, and the freed ones whose memory has not been given out again.
#[derive(Default)]
pub struct Heap(BTreeMap<u64, Block>);

impl Heap {
    pub fn block_at(&self, address: u64) -> Option<Block> {
        self.block_at_or_below(address).filter(|block| block.range.contains(address))
    }

    pub fn block_at_or_below(&self, address: u64) -> Option<Block> {
        self.0.range(..=address).next_back().map(|(_, block)| *block)
    }

    fn insert(&mut self, block: Block) {
        let Range { start, length } = block.range;
        if let Some(same) = self.0.get_mut(&start).filter(|it| it.range.length >= length) {
            *same = block;
            return;
        }
        let last = block.range.end().saturating_sub(1).max(start);
        while let Some(old) = self.block_at_or_below(last)
            && (old.range.end() > start || old.range.start == start)
        {
            self.0.remove(&old.range.start);
        }
        self.0.insert(start, block);
    }

    fn free(&mut self, start: u64, at: Moment) -> Option<Block> {
        let block = self.0.get_mut(&start).filter(|block| block.freed.is_none())?;
        block.freed = Some(at);
        Some(*block)
    }
}

struct Call {
    service: Service,
    at: Moment,
    /// Where its return address lies.
    stack: u64,
    size: u64,
    /// The block that it resizes.
    old: Option<Block>,
    /// What the last of its own callees returned.
    inner_result: u64,
}

/// Pass it an observer's `learn`, `run` and `record`, and its taps to the observation.
pub struct Allocator {
    pub heap: Heap,
    entries: HashMap<u64, Service>,
    /// By the id of the code.
    services: Vec<Option<Service>>,
    calls: Vec<Call>,
    interrupted: Vec<(TaskId, Option<Call>)>,
}

impl Allocator {
    /// `programs` are [those of all time](Session::programs_of_all_time).
    pub fn new(programs: &[Program]) -> Self {
        let mut entries = HashMap::new();
        for (service, names) in FUNCTIONS {
            for (program, name) in programs
                .iter()
                .flat_map(|program| names.split_whitespace().map(move |name| (program, name)))
            {
                let starts = program.symbols_named(name).into_iter().map(|it| it.range.start);
                entries.extend(starts.map(|start| (start, service)));
            }
        }
        let (heap, services, calls, interrupted) = Default::default();
        Self { heap, entries, services, calls, interrupted }
    }

    /// The first instruction of each of its functions.
    pub fn entries(&self) -> &HashMap<u64, Service> {
        &self.entries
    }

    pub fn taps(&self) -> Vec<u64> {
        self.entries.keys().copied().collect()
    }

    pub fn learn(&mut self, code: &Code) {
        self.services.push(self.entries.get(&code.instructions[0].ip()).copied());
    }

    pub fn is_inside(&self, task: TaskId) -> bool {
        self.calls.iter().any(|call| call.at.task == task)
    }

    /// Returns whether the run is the allocator's. It may be left out for a run that starts at no
    /// entry, unless its task [is inside](Self::is_inside) and it ends with a call or a return.
    #[inline]
    pub fn run(&mut self, run: Run<'_>, mut tell: impl FnMut(Change)) -> bool {
        let service = self.services[run.code.id as usize];
        if self.calls.is_empty() && service.is_none() {
            return false;
        }
        let index = match (self.calls.iter().position(|it| it.at.task == run.task), service) {
            (Some(index), _) => index,
            (None, Some(service)) => self.enter(run, service, &mut tell),
            (None, None) => return false,
        };
        if run.instructions == run.code.instructions.len() {
            self.follow_branch(run, index, &mut tell);
        }
        true
    }

    /// A signal handler runs outside the call that it breaks into.
    pub fn record(&mut self, at: Moment, record: &Record) {
        let Record::Event(event) = record else { return };
        match event.kind {
            EventKind::Signal { .. } => {
                let index = self.calls.iter().position(|call| call.at.task == at.task);
                if self.interrupted.len() == MAX_INTERRUPTED {
                    self.interrupted.remove(0);
                }
                self.interrupted.push((at.task, index.map(|it| self.calls.swap_remove(it))));
            }
            EventKind::Syscall { call, .. } if i64::from(call.number) == libc::SYS_rt_sigreturn => {
                if let Some(index) = self.interrupted.iter().rposition(|it| it.0 == at.task) {
                    self.calls.extend(self.interrupted.remove(index).1);
                }
            }
            _ => {}
        }
    }

    fn enter(&mut self, run: Run<'_>, service: Service, tell: &mut impl FnMut(Change)) -> usize {
        let [first, second, third, fourth, stack] =
            run.words.first_chunk().copied().unwrap_or([0; 5]);
        let (block, size) = match service {
            Service::Allocate => (0, first),
            Service::AllocateArray => (0, first.saturating_mul(second)),
            Service::AllocateAligned => (0, second),
            Service::AllocateThroughPointer => (0, third),
            Service::Resize => (first, second),
            Service::ResizeArray => (first, second.saturating_mul(third)),
            Service::ResizeRust => (first, fourth),
            Service::Free => (first, 0),
            Service::Inspect => (0, 0),
        };
        // Another thread can be given the memory before this call returns.
        let old = self.heap.free(block, run.moment(0));
        old.into_iter().for_each(|block| tell(Change::Freed(block)));
        self.calls.push(Call { service, at: run.moment(0), stack, size, old, inner_result: 0 });
        self.calls.len() - 1
    }

    fn follow_branch(&mut self, run: Run<'_>, index: usize, tell: &mut impl FnMut(Change)) {
        let call = &mut self.calls[index];
        let Some(last) = run.code.instructions.last() else { return };
        match (last.flow_control(), run.words) {
            (FlowControl::Return, &[.., result, stack]) if stack < call.stack => {
                call.inner_result = result;
            }
            (FlowControl::Return, &[.., result, stack]) => {
                let call = self.calls.swap_remove(index);
                if stack == call.stack {
                    self.finish(&call, result, tell);
                }
            }
            // An exception has left the function.
            (FlowControl::Call | FlowControl::IndirectCall, _)
                if pushed_at(run).is_some_and(|stack| stack >= call.stack) =>
            {
                self.calls.swap_remove(index);
            }
            _ => {}
        }
    }

    fn finish(&mut self, call: &Call, result: u64, tell: &mut impl FnMut(Change)) {
        let new =
            |start| Block { range: Range::new(start, call.size), allocated: call.at, freed: None };
        let block = match call.service {
            Service::Free | Service::Inspect => return,
            Service::AllocateThroughPointer if result as u32 != 0 => return,
            // The stream has no values, but the usual implementations pass on a callee's result.
            Service::AllocateThroughPointer => match call.inner_result {
                start if start >= PAGE && start.is_multiple_of(8) => new(start),
                _ => return tell(Change::AllocatedUnseen),
            },
            _ if result != 0 => new(result),
            _ => match call.old.filter(|_| call.size != 0) {
                Some(old) => Block { freed: None, ..old },
                None => return,
            },
        };
        self.heap.insert(block);
        tell(Change::Allocated(block));
    }
}

/// Where the call that ends a run puts its return address.
fn pushed_at(run: Run<'_>) -> Option<u64> {
    let last = run.code.instructions.len() - 1;
    let mut words = run.code.operands.iter().zip(run.words).rev();
    let (_, address) = words.find(|(operand, _)| {
        usize::from(operand.instruction) == last
            && matches!(operand.kind, OperandKind::Memory { writes: true, .. })
    })?;
    Some(*address)
}

struct Census<'p> {
    allocator: Allocator,
    progress: &'p mut dyn FnMut(u64, u64),
    total: u64,
}

impl Observer for Census<'_> {
    fn learn(&mut self, code: &Rc<Code>) {
        self.allocator.learn(code);
    }

    fn run(&mut self, run: Run<'_>) {
        self.allocator.run(run, drop);
    }

    fn irregular(&mut self, _: Moment, _: &Instruction, _: &[Access]) {}

    fn record(&mut self, at: Moment, record: &Record) {
        self.allocator.record(at, record);
    }

    fn progress(&mut self, place: Place) -> ControlFlow<()> {
        (self.progress)(place.work, self.total);
        ControlFlow::Continue(())
    }
}

impl Session<'_> {
    /// As it is at this moment, without the blocks from before a fork. It observes the whole past,
    /// and tells `progress` how much of how much it has done.
    pub fn heap(&mut self, progress: &mut dyn FnMut(u64, u64)) -> Result<Heap, Error> {
        let (now, programs) = (self.debugger.timeline.place(), self.programs_of_all_time()?);
        let mut census = Census { allocator: Allocator::new(&programs), progress, total: now.work };
        self.excursion(|session| {
            session.jump(Start::Beginning)?;
            session.debugger.check_interrupt()?;
            let taps = census.allocator.taps();
            session.debugger.timeline.observe(Some(now.moment), &taps, &mut census)
        })?;
        Ok(census.allocator.heap)
    }
}
