//! Chooses the memory that a failure depends on, and has it watched.

use super::census::{Census, HEADER};
use super::dangling::STACK_REACH;
use super::intrusions::Intrusions;
use super::symptom::Symptom;
use super::watch::{MAX_RANGES, Mask, Watch};
use crate::analysis::allocator::Allocator;
use crate::analysis::explain::Inquiry;
use crate::analysis::explain::trail::Stretch;
use crate::analysis::why::Chain;
use crate::timeline::Moment;
use crate::timeline::observation::OperandKind;
use crate::{Error, Start};
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Range, TaskId};

/// Of a call of the allocator that fails, up to the message that it prints.
const ALLOCATOR_STRETCHES: usize = 3000;
const MAX_ALLOCATOR_READS: usize = 64;
const MAX_CHAIN_RANGES: usize = MAX_RANGES - MAX_ALLOCATOR_READS;
/// No heap lies below this.
const LOWEST_BLOCK: u64 = 1 << 20;

pub struct Survey {
    pub census: Census,
    pub intrusions: Intrusions,
    /// If the failure is in the allocator: what that had read of the heap, latest first.
    pub allocator_reads: Option<Vec<Range>>,
}

impl Inquiry<'_, '_> {
    pub(super) fn is_in_allocator(
        &mut self,
        task: TaskId,
        allocator: &Allocator,
    ) -> Result<bool, Error> {
        const SEARCHED: usize = 16;
        let program = self.session.program()?;
        for depth in 0..SEARCHED {
            let Some(frame) = self.session.physical_frame(task, depth)? else { break };
            let Some(function) = program.function_at(frame.lookup_pc()) else { continue };
            let name = function.name.as_deref().unwrap_or_default();
            // `free` leaves by a tail call.
            if allocator.entries().contains_key(&function.entry)
                || name.starts_with("_int_")
                || name == "malloc_printerr"
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn reads_of_allocator(
        &mut self,
        task: TaskId,
        allocator: &Allocator,
    ) -> Result<Vec<Range>, Error> {
        let (trail, mut reads) = (self.trail_behind(task, ALLOCATOR_STRETCHES)?, Vec::new());
        for run in trail.iter().rev().map(Stretch::run) {
            for (operand, word) in run.code.operands.iter().zip(run.words).rev() {
                if let OperandKind::Memory { size, reads: true, .. } = operand.kind {
                    reads.push(Range::new(*word, size.into()));
                }
            }
            if allocator.entries().contains_key(&run.moment(0).position.pc) {
                break;
            }
        }
        Ok(reads)
    }

    /// Whether anything can come between two of a thread's accesses.
    fn is_concurrent(&self) -> Result<bool, Error> {
        let (trace, space) =
            (self.session.debugger.trace(), self.session.debugger.timeline.space());
        let is_handled = |_, record: Record| {
            matches!(record, Record::Event(it) if matches!(it.kind, EventKind::Signal { fatal: false, .. })).then_some(())
        };
        Ok(self.has_threads() || trace.find_record(space, is_handled)?.is_some())
    }

    /// Of the `window` of work before the symptom, or of the whole run. It is `None` if nothing is
    /// to be learnt, which spares the time.
    pub(super) fn survey(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        window: Option<u64>,
    ) -> Result<Option<Survey>, Error> {
        self.go_to_symptom(symptom)?;
        let (task, program) = (symptom.site.task(), self.session.program()?);
        let allocator = Allocator::new(&self.session.programs_of_all_time()?);
        let stacks = self.stack_pointers()?;
        let may_be_heap = |address: u64| {
            address >= LOWEST_BLOCK
                && stacks.iter().all(|top| top.abs_diff(address) > STACK_REACH)
                && program.module_at(address).is_none()
        };
        let is_concurrent = self.is_concurrent()?;
        let mut ranges: Vec<(Range, Vec<Moment>)> = Vec::new();
        let hops = chain.hops.iter().map(|it| (it.range, it.read));
        for (range, read) in hops.chain(chain.ends.iter().filter_map(|it| it.read)) {
            if !self.is_here(read.moment) || !(is_concurrent || may_be_heap(range.start)) {
            } else if let Some((_, reads)) = ranges.iter_mut().find(|it| it.0 == range) {
                reads.push(read.moment);
            } else if ranges.len() < MAX_CHAIN_RANGES {
                ranges.push((range, vec![read.moment]));
            }
        }
        let mut allocator_reads = None;
        // Without its symbols, only its message shows that the allocator has failed.
        if self.is_in_allocator(task, &allocator)? || symptom.is_allocator_message() {
            let mut own = Vec::new();
            for range in self.reads_of_allocator(task, &allocator)? {
                // The size before a link of a free block shows whether an overrun came that way.
                for range in [range, Range::new(range.start.wrapping_sub(HEADER), HEADER)] {
                    if own.len() < MAX_ALLOCATOR_READS
                        && may_be_heap(range.start)
                        && !own.contains(&range)
                    {
                        own.push(range);
                    }
                }
            }
            let new: Vec<_> =
                own.iter().filter(|own| ranges.iter().all(|it| it.0 != **own)).collect();
            ranges.extend(new.into_iter().map(|it| (*it, Vec::new())));
            allocator_reads = Some(own);
        }
        if ranges.is_empty()
            && allocator_reads.is_none()
            && !symptom.address.is_some_and(may_be_heap)
        {
            return Ok(None);
        }

        let watched: Vec<_> = ranges.iter().map(|it| it.0).collect();
        let heeded = watched.iter().enumerate().filter(|(_, it)| may_be_heap(it.start));
        let heeded = heeded.fold(0 as Mask, |mask, (index, _)| mask | 1 << index);
        let taps = allocator.taps();
        let mut census = Census::new(allocator, task, ranges, heeded);
        census.is_incomplete = self.is_forked() || window.is_some();
        match window {
            Some(work) => self.go_back_by(work)?,
            None => self.go(Start::Beginning)?,
        }
        let (start, end) = (self.place().work, symptom.place.work);
        let mut tell = |work: u64| {
            (self.progress)(
                "watching the memory",
                work.saturating_sub(start),
                end.saturating_sub(start),
            )
        };
        let mut watch = Watch::new(&watched, census, &mut tell);
        self.session.debugger.timeline.observe(Some(symptom.place.moment), &taps, &mut watch)?;
        Ok(Some(Survey { census: watch.census, intrusions: watch.intrusions, allocator_reads }))
    }
}
