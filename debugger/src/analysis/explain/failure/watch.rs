//! One observation of the whole past, for what happened to the memory that a failure depends on.

use super::census::Census;
use super::intrusions::Intrusions;
use crate::timeline::observation::{Access, Code, Observer, OperandKind, Run};
use crate::timeline::{Moment, Place};
use iced_x86::{Instruction, Mnemonic};
use retake_trace_format::Range;
use retake_trace_format::record::{Effect, Record};
use std::ops::ControlFlow;
use std::rc::Rc;

/// A set of the watched ranges, with a bit for each.
pub type Mask = u128;
pub const MAX_RANGES: usize = Mask::BITS as usize;

const SLOTS: usize = 1 << 16;
const GRAIN: u64 = 8;
/// The widest operand. One that begins this far below a range can reach into it.
const REACH: u64 = 64;

pub fn members(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(index)
    })
}

/// Spares most accesses the search through the ranges.
struct Filter {
    ranges: Vec<Range>,
    is_near: Box<[bool; SLOTS]>,
    masks: Vec<Mask>,
}

fn slot(address: u64) -> usize {
    (address / GRAIN) as usize % SLOTS
}

fn slots(start: u64, end: u64) -> impl Iterator<Item = usize> {
    (start / GRAIN..end.div_ceil(GRAIN)).take(SLOTS).map(|grain| grain as usize % SLOTS)
}

impl Filter {
    fn new(ranges: &[Range]) -> Self {
        let (mut is_near, mut masks) = (Box::new([false; SLOTS]), vec![0; SLOTS]);
        for (index, range) in ranges.iter().enumerate() {
            slots(range.start.saturating_sub(REACH), range.end()).for_each(|it| is_near[it] = true);
            slots(range.start, range.end()).for_each(|it| masks[it] |= 1 << index);
        }
        Self { ranges: ranges.into(), is_near, masks }
    }

    #[inline]
    fn touched_by(&self, range: Range) -> Mask {
        let near = slots(range.start, range.end()).fold(0, |mask, it| mask | self.masks[it]);
        let touched = members(near).filter(|index| self.ranges[*index].overlaps(range));
        touched.fold(0, |mask, index| mask | 1 << index)
    }
}

pub struct Watch<'p> {
    pub census: Census,
    pub intrusions: Intrusions,
    filter: Filter,
    progress: &'p mut dyn FnMut(u64),
}

impl<'p> Watch<'p> {
    /// There are at most [`MAX_RANGES`].
    pub fn new(ranges: &[Range], census: Census, progress: &'p mut dyn FnMut(u64)) -> Self {
        Self { census, intrusions: Intrusions::new(ranges), filter: Filter::new(ranges), progress }
    }

    fn touch(&mut self, touched: Mask, at: Moment, access: Access, is_of_allocator: bool) {
        self.census.touch(touched, at, access, is_of_allocator);
        if !is_of_allocator {
            self.intrusions.touch(touched, at, access);
        }
    }

    fn touch_anywhere(&mut self, at: Moment, access: Access) {
        let is_of_allocator = self.census.allocator.is_inside(at.task);
        self.touch(self.filter.touched_by(access.range), at, access, is_of_allocator);
    }

    fn look_closely(&mut self, run: Run<'_>, is_of_allocator: bool) {
        let operands = run.code.operands.iter().zip(run.words);
        for (operand, word) in operands.clone() {
            let OperandKind::Memory { size, reads, mut writes } = operand.kind else { continue };
            let (range, index) = (Range::new(*word, size.into()), usize::from(operand.instruction));
            let touched =
                if self.filter.is_near[slot(*word)] { self.filter.touched_by(range) } else { 0 };
            if touched == 0 {
                continue;
            }
            // A compare-and-swap that fails only reads.
            let mnemonic = run.code.instructions[index].mnemonic();
            if matches!(mnemonic, Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b) {
                let mut own = operands.clone().filter(|it| it.0.instruction == operand.instruction);
                writes = own.any(|(it, word)| it.kind == OperandKind::Outcome && *word as u8 != 0);
            }
            let access = Access { range, reads, writes };
            self.touch(touched, run.moment(index), access, is_of_allocator);
        }
    }
}

impl Observer for Watch<'_> {
    fn learn(&mut self, code: &Rc<Code>) {
        self.census.learn(code);
    }

    #[inline]
    fn run(&mut self, run: Run<'_>) {
        let (filter, intrusions) = (&self.filter, &mut self.intrusions);
        let is_of_allocator =
            self.census.run(run, |block| intrusions.forget(filter.touched_by(block)));
        if run.words.iter().any(|word| self.filter.is_near[slot(*word)]) {
            self.look_closely(run, is_of_allocator);
        }
    }

    fn irregular(&mut self, at: Moment, _: &Instruction, accesses: &[Access]) {
        accesses.iter().for_each(|access| self.touch_anywhere(at, *access));
    }

    fn record(&mut self, at: Moment, record: &Record) {
        self.census.record(at, record);
        self.intrusions.record(at, record);
        if let Record::Effect(Effect::Write { address, bytes }) = *record {
            let range = Range::new(address, bytes.len() as u64);
            self.touch_anywhere(at, Access { range, reads: false, writes: true });
        }
    }

    fn progress(&mut self, place: Place) -> ControlFlow<()> {
        (self.progress)(place.work);
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ranges_that_overlap_are_touched() {
        let alias = 0x1000 + GRAIN * SLOTS as u64;
        let filter = Filter::new(&[0x1000, 0x1004, alias].map(|start| Range::new(start, 4)));
        let touched = |start, length| filter.touched_by(Range::new(start, length));
        assert_eq!([touched(0x1000, 4), touched(0xff8, 16), touched(0x1008, 8)], [1, 3, 0]);
        assert_eq!(members(touched(0x1004, alias)).collect::<Vec<_>>(), [1, 2]);
    }
}
