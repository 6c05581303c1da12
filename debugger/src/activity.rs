//! When each thread of an address space runs, from its log alone.

use crate::Error;
use crate::timeline::{Place, WORK_OF_RECORD};
use retake_trace_format::record::Record;
use retake_trace_format::{SpaceId, TaskId, Trace};
use std::collections::BTreeMap;
use std::ops::Range;

/// A lane has between half this many cells and all of them.
const MAX_CELLS: usize = 2048;

#[derive(Default)]
pub struct Lane {
    /// From its first step to its last, in [`crate::timeline::Place::work`].
    pub life: Range<u64>,
    has_run: Vec<bool>,
    ticks: u64,
}

pub struct Activity {
    pub lanes: BTreeMap<TaskId, Lane>,
    pub total_work: u64,
    work_of_cell: u64,
}

impl Activity {
    pub fn of(trace: &Trace, space: SpaceId) -> Result<Self, Error> {
        let mut activity = Self { lanes: BTreeMap::new(), total_work: 0, work_of_cell: 1 };
        if let Some(start) = trace.history_start(space)? {
            activity.total_work = Place::of(&start).work;
            for thread in &start.state.threads {
                let life = activity.total_work..activity.total_work;
                activity
                    .lanes
                    .insert(thread.task, Lane { life, ticks: thread.tick, ..Lane::default() });
            }
        }
        trace.find_record(space, |task, record| {
            match record {
                Record::Event(event) => activity.add(task, event.at.tick),
                Record::Release { at, .. } | Record::Waiting { at, .. } => {
                    activity.add(task, at.tick)
                }
                _ => {}
            }
            None::<()>
        })?;
        Ok(activity)
    }

    /// `task` runs up to a record at `tick`.
    fn add(&mut self, task: TaskId, tick: u64) {
        let start = self.total_work;
        let ticks = tick.saturating_sub(self.lanes.get(&task).map_or(0, |lane| lane.ticks));
        self.total_work = start.saturating_add(ticks).saturating_add(WORK_OF_RECORD);
        while self.total_work / self.work_of_cell >= MAX_CELLS as u64 {
            self.work_of_cell *= 2;
            for lane in self.lanes.values_mut() {
                lane.has_run = lane.has_run.chunks(2).map(|pair| pair.contains(&true)).collect();
            }
        }
        let cells = self.cells(start..self.total_work);
        let lane = self
            .lanes
            .entry(task)
            .or_insert_with(|| Lane { life: start..start, ..Lane::default() });
        (lane.ticks, lane.life.end) = (lane.ticks.max(tick), self.total_work);
        lane.has_run.resize(cells.end.max(lane.has_run.len()), false);
        lane.has_run[cells].fill(true);
    }

    fn cells(&self, work: Range<u64>) -> Range<usize> {
        (work.start / self.work_of_cell) as usize..work.end.div_ceil(self.work_of_cell) as usize
    }

    pub fn runs_during(&self, lane: &Lane, work: Range<u64>) -> bool {
        self.cells(work).any(|cell| lane.has_run.get(cell) == Some(&true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_keep_their_shape_as_they_grow_coarser() {
        let mut activity = Activity { lanes: BTreeMap::new(), total_work: 0, work_of_cell: 1 };
        for (task, tick) in [(1, 1_000_000), (2, 2_000_000), (1, 2_000_000)] {
            activity.add(TaskId(task), tick);
        }
        let shape = |task| {
            let during =
                |million: u64| million * 1_000_000 + 100_000..million * 1_000_000 + 900_000;
            [0, 1, 2, 3].map(|it| activity.runs_during(&activity.lanes[&TaskId(task)], during(it)))
        };
        assert_eq!([shape(1), shape(2)], [[true, false, false, true], [false, true, true, false]]);
    }
}
