//! Decides which moments keep a dormant replica.
//!
//! Distances are the seconds that the first pass took. Near the current moment, the gap between
//! two checkpoints may be as long as its distance from there, so a motion costs about as much as
//! it is long, with a number of checkpoints that grows as the logarithm. Far away, gaps stay short
//! enough to go anywhere quickly. The memory budget overrides both.

use super::replica::Replica;
use crate::Error;
use retake_replay_runtime::debug::messages::{Moment, Place};
use std::sync::atomic::{AtomicBool, Ordering};

/// A fork costs about as much as replaying this long.
const SHORTEST_GAP: f64 = 0.001;
const LONGEST_GAP: f64 = 0.55;
/// Each takes a process and a descriptor.
const MAX_COUNT: usize = 400;

pub struct Checkpoints<'a> {
    /// In order. The first is the beginning, and stays.
    replicas: Vec<Replica<'a>>,
    /// Rising pairs of work and seconds.
    pace: Vec<(u64, f64)>,
    budget: u64,
    /// An upper bound on the memory of all replicas, apart from what is fresh in running ones.
    settled: u64,
}

/// Short recordings get shorter gaps, because there they are cheap.
fn far_gap(seconds: f64) -> f64 {
    (seconds / 4.0).clamp(0.02, LONGEST_GAP)
}

impl<'a> Checkpoints<'a> {
    pub fn new(mut beginning: Replica<'a>, budget: u64) -> Self {
        let (pace, settled) = (vec![(beginning.place().work, 0.0)], beginning.footprint.share());
        beginning.footprint.settle();
        Self { replicas: vec![beginning], pace, budget, settled }
    }

    pub fn count(&self) -> usize {
        self.replicas.len()
    }

    pub fn beginning(&self) -> Place {
        self.replicas[0].place()
    }

    /// Notes that a run from one place to another took `seconds`.
    pub fn note_pace(&mut self, from: Place, to: Place, seconds: f64) {
        let (frontier, so_far) = self.pace[self.pace.len() - 1];
        if to.work > frontier.max(from.work) {
            let new_part =
                (to.work - frontier.max(from.work)) as f64 / (to.work - from.work) as f64;
            self.pace.push((to.work, so_far + seconds * new_part));
        }
    }

    pub fn seconds(&self, work: u64) -> f64 {
        let after = self.pace.partition_point(|(at, _)| *at <= work).max(1);
        let (low, start) = self.pace[after - 1];
        self.pace.get(after).map_or(start, |(high, end)| {
            start + (end - start) * work.saturating_sub(low) as f64 / (high - low) as f64
        })
    }

    /// The latest of those for whose place `is_early` holds, or else the beginning.
    pub fn latest(&mut self, is_early: impl Fn(Place) -> bool) -> &mut Replica<'a> {
        let count = self.replicas.partition_point(|replica| is_early(replica.place()));
        &mut self.replicas[count.saturating_sub(1)]
    }

    /// The latest from which `moment` can be reached, or else the beginning.
    pub fn latest_before(&mut self, moment: Moment) -> Result<&mut Replica<'a>, Error> {
        let (mut low, mut high) = (0, self.replicas.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.replicas[middle].precedes(moment)? { &mut low } else { &mut high }) = middle;
        }
        Ok(&mut self.replicas[low])
    }

    /// Where a run towards `aim` should next pause for a checkpoint.
    pub fn next_pause(&self, here: Place, aim: u64) -> Option<u64> {
        let is_worth_it = self.seconds(aim) - self.seconds(here.work) > 2.0 * SHORTEST_GAP;
        is_worth_it.then(|| aim - (aim - here.work) / 4)
    }

    /// Keeps a copy of `running`, if its place needs one.
    pub fn offer(&mut self, running: &mut Replica<'a>, aim: Option<u64>) -> Result<(), Error> {
        let (here, now) = (running.place(), self.seconds(running.place().work));
        let previous = self.latest(|place| place <= here).place();
        let to_aim = aim.filter(|aim| *aim > here.work).map(|aim| self.seconds(aim) - now);
        let wanted =
            to_aim.map_or(f64::MAX, |left| (2.0 * left).max(SHORTEST_GAP)).min(far_gap(now));
        if now - self.seconds(previous.work) < wanted || running.footprint.overhead() > self.budget
        {
            return Ok(());
        }
        let copy = self.copy(running)?;
        self.settled += copy.footprint.overhead();
        self.replicas.insert(self.replicas.partition_point(|it| it.place() <= here), copy);
        while let Some((index, need)) = self.least_needed(aim.unwrap_or(here.work))
            && (need < 1.0 || self.replicas.len() > MAX_COUNT)
        {
            self.replicas.remove(index);
        }
        Ok(())
    }

    /// Forks a replica that has run. What it took is then held by both.
    pub fn copy(&mut self, running: &mut Replica<'a>) -> Result<Replica<'a>, Error> {
        self.settled += running.footprint.settle();
        running.fork()
    }

    /// The checkpoint whose loss hurts least, and the gap that would leave, relative to the one
    /// that is wanted there.
    fn least_needed(&self, focus: u64) -> Option<(usize, f64)> {
        let focus = self.seconds(focus);
        let time = |index: usize| self.replicas.get(index).map(|it| self.seconds(it.place().work));
        let need = |index: usize| {
            let (Some(start), Some(end)) = (time(index - 1), time(index + 1)) else {
                return f64::MAX;
            };
            let distance = (start - focus).max(focus - end);
            (end - start) / distance.clamp(SHORTEST_GAP, far_gap(start))
        };
        (1..self.replicas.len())
            .map(|index| (index, need(index)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Drops checkpoints until they fit. `running` is the one copy of the program that is free,
    /// and `waiting` are further replicas that cannot be dropped.
    pub fn fit_budget(
        &mut self,
        running: &mut Replica<'a>,
        waiting: &mut [&mut Replica<'a>],
        interrupt: &AtomicBool,
    ) {
        // One slice can take this much more before the next look.
        let limit = running.footprint.resident() + self.budget - (self.budget / 8).min(64 << 20);
        let fresh =
            running.footprint.fresh() + waiting.iter().map(|it| it.footprint.fresh()).sum::<u64>();
        if self.replicas.len() == 1 || self.settled + fresh <= limit {
            return;
        }
        let mut total = 0;
        for replica in self.replicas.iter().chain([&*running]).chain(waiting.iter().map(|it| &**it))
        {
            if interrupt.load(Ordering::Relaxed) {
                return;
            }
            total += replica.footprint.share();
        }
        running.footprint.settle();
        waiting.iter_mut().for_each(|replica| _ = replica.footprint.settle());
        // Measuring is slow, so it makes room for a while.
        while total > limit - self.budget / 16
            && !interrupt.load(Ordering::Relaxed)
            && let Some((index, _)) = self.least_needed(running.place().work)
        {
            total = total.saturating_sub(self.replicas.remove(index).footprint.private());
        }
        self.settled = total;
    }
}
