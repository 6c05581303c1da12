//! Keeps the first and the last conflict of each pair of sites, to be visited later.

use super::clocks::Clocks;
use super::memory::Conflict;
use super::shadow::Cell;
use crate::analysis::allocator::{Block, Heap};
use crate::timeline::Moment;
use foldhash::HashMap;
use retake_trace_format::{Range, TaskId};

/// Of the pairs of sites that are kept.
const MAX_SUSPECTS: usize = 10_000;

/// One occurrence of a conflict.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub conflict: Conflict,
    /// Of the later access.
    pub moment: Moment,
    pub earlier_task: TaskId,
    pub block: Option<Block>,
    /// Counts the sightings.
    pub number: u64,
    turn: u64,
}

/// The first and the last sighting of one pair of sites.
pub type Suspect = [Sighting; 2];

/// The suspects, by the later site and the traits of both cells.
#[derive(Default)]
pub struct Suspects {
    pub all: HashMap<(u32, u32, bool), Suspect>,
    /// Conflicts outside these are of no interest, unless there are none.
    pub ranges: Vec<Range>,
    pub has_more: bool,
    /// Counts the changes of thread.
    pub turn: u64,
    sightings: u64,
}

impl Suspects {
    /// The later access is made at `moment`, and put down to `site`.
    pub fn add(
        &mut self,
        conflict: Conflict,
        (moment, site): (Moment, u32),
        clocks: &Clocks,
        heap: &Heap,
    ) {
        let Conflict { range, earlier, later } = conflict;
        let traits = earlier.0 & (Cell::SITE | Cell::KIND | Cell::WRITE);
        let (key, turn) = ((site, traits as u32, later.writes()), self.turn);
        let has_room = self.all.len() < MAX_SUSPECTS;
        let known = self.all.get_mut(&key);
        // Of a turn's repetitions, the first lies nearest to the other thread's access.
        if known.as_ref().is_some_and(|[_, last]| last.turn == turn && last.conflict.range == range)
            || !self.ranges.is_empty() && !self.ranges.iter().any(|it| it.overlaps(range))
        {
            return;
        }
        let Some(earlier_task) = clocks.task_of(earlier.epoch()) else { return };
        self.sightings += 1;
        let (block, number) = (heap.block_at(range.start), self.sightings);
        let sighting = Sighting { conflict, moment, earlier_task, block, number, turn };
        match known {
            Some([_, last]) => *last = sighting,
            None if has_room => drop(self.all.insert(key, [sighting; 2])),
            None => self.has_more = true,
        }
    }
}
