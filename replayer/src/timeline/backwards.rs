//! Motions backwards: find out where to stop by running forwards from earlier, and then go there.

use super::checkpoints::Goal;
use super::{Breakpoint, Errand, Hit, Moment, Place, Stop, StopCause, Timeline};
use crate::Error;
use retake_replay_runtime::debug::messages::{Reason, Run, Step};
use retake_trace_format::{Position, Range, TaskId};

/// How far back one trail reaches. Further steps along it need no search.
const TRAIL_TICKS: u64 = 128;
/// This many hits take about as long as a fork.
const CROWD: u32 = 4096;
/// In work. It is more than one record's, so that a window is never empty.
const NARROWEST_WINDOW: u64 = 64;

/// Says how far back a search may go.
pub type Reach<'r> = &'r dyn Fn(Place) -> bool;

/// How a search backwards ended.
enum Found<T> {
    It(T),
    Nothing,
    /// Everything from here on had been searched.
    InterruptedAt(Place),
}

impl Timeline<'_> {
    pub(super) fn continue_backwards(&mut self) -> Result<Stop, Error> {
        match self.go_back_to_hit(&|_| true)? {
            Some(stop) => Ok(stop),
            None => self.stop_at(self.beginning(), StopCause::Beginning, &[]),
        }
    }

    /// Continues backwards, but only through the places that are `in_reach`, which must be all
    /// those after some point. If no trap is hit there, nothing moves.
    pub fn go_back_to_hit(&mut self, in_reach: Reach) -> Result<Option<Stop>, Error> {
        let traps = &self.driver.traps;
        if traps.breakpoints.is_empty() && traps.watchpoints.is_empty() && traps.signals == 0 {
            return Ok(None);
        }
        let stop = match self.last_hits(in_reach, false)? {
            Found::It(hits) => self.stop_at(hits[0].place, StopCause::Trapped, &hits)?,
            Found::Nothing => return Ok(None),
            Found::InterruptedAt(place) => self.stop_at(place, StopCause::Interrupted, &[])?,
        };
        Ok(Some(self.report(stop)))
    }

    /// Goes back by about `work`, and by at least one step, or else to the beginning. It heeds no trap.
    pub fn go_back_by(&mut self, work: u64) -> Result<Stop, Error> {
        let end = self.place();
        // Some records are no steps, and a run can pass its goal by any number of those.
        let mut distance = work.max(NARROWEST_WINDOW);
        loop {
            let goal = end.work.saturating_sub(distance);
            let is_early = |place: Place| place < end && place.work <= goal;
            let mut replica = self.driver.checkpoints.copy_for(Goal::After(&is_early), None)?;
            let run = Run { until: Some(end.moment), until_work: Some(goal), ..Run::default() };
            let errand = Errand { run, aim: Some(goal), ..Errand::default() };
            let stopped = self.driver.drive(&mut replica, &mut [&mut self.current], errand)?;
            if stopped.reason == Reason::Paused {
                return Ok(self.stop(StopCause::Interrupted, &[]));
            } else if replica.place() < end || goal == 0 {
                let is_first = replica.place() == self.beginning();
                self.settle_at(replica);
                let cause = if is_first { StopCause::Beginning } else { StopCause::Arrived };
                return Ok(self.stop(cause, &[]));
            }
            distance = distance.saturating_mul(2);
        }
    }

    pub(super) fn step_backwards(&mut self, task: TaskId) -> Result<Stop, Error> {
        let stay = |cause| Stop::new(cause, task);
        let position = self.next_moment_of(task)?.position;
        let previous = match self.position_before(task, position)? {
            Found::It(place) => Place { moment: Moment { events: 0, ..place.moment }, ..place },
            Found::Nothing => return Ok(stay(StopCause::Beginning)),
            Found::InterruptedAt(_) => return Ok(stay(StopCause::Interrupted)),
        };
        let (replica, Reason::Arrived) = self.reach(previous.moment, Some(previous.work))? else {
            return Ok(stay(StopCause::Interrupted));
        };
        let (previous, traps) = (replica.place(), &self.driver.traps);
        let others_ran = previous.records != self.place().records;
        let may_hit =
            |it: &Breakpoint| others_ran || it.range.contains(previous.moment.position.pc);
        let needs_search = !traps.watchpoints.is_empty() || traps.breakpoints.iter().any(may_hit);
        let found = if needs_search {
            self.last_hits(&|place| place >= previous, true)?
        } else {
            Found::Nothing
        };
        let hits = match found {
            Found::It(hits) => hits,
            Found::Nothing => Vec::new(),
            Found::InterruptedAt(_) => return Ok(stay(StopCause::Interrupted)),
        };
        match hits.first().map(|hit| hit.place) {
            Some(place) if place.moment.task != task => {
                self.stop_at(place, StopCause::Trapped, &hits)
            }
            Some(place) if place != previous => self.stop_at(place, StopCause::Arrived, &hits),
            _ => {
                self.settle_at(replica);
                Ok(self.stop(StopCause::Arrived, &hits))
            }
        }
    }

    fn stop_at(&mut self, place: Place, cause: StopCause, hits: &[Hit]) -> Result<Stop, Error> {
        let stop = self.go_to_place(place)?;
        Ok(if stop.cause == StopCause::Arrived { self.stop(cause, hits) } else { stop })
    }

    /// The hits of the last step that had any, up to just before the current place.
    ///
    /// A hit costs as much as hundreds of ticks. So once a stretch turns out to be crowded with
    /// them, only its end is searched, in windows that widen, and then halve the rest.
    fn last_hits(
        &mut self,
        in_reach: Reach,
        ignores_signals: bool,
    ) -> Result<Found<Vec<Hit>>, Error> {
        let (mut end, mut aim) = (self.place(), Some(self.place().work));
        let (mut crowded_at, mut window): (Option<u64>, _) = (None, NARROWEST_WINDOW);
        while self.beginning() < end && in_reach(end) {
            let is_last = crowded_at
                .is_some_and(|work| end.work.saturating_sub(work) <= 4 * NARROWEST_WINDOW);
            let from = crowded_at.map(|work| match is_last {
                true => work.min(end.work).saturating_sub(NARROWEST_WINDOW),
                false => end.work - window.min((end.work - work) / 2),
            });
            let is_early = |place: Place| place < end && from.is_none_or(|work| place.work <= work);
            let mut replica = self.driver.checkpoints.copy_for(Goal::After(&is_early), None)?;
            if from > Some(replica.place().work) {
                let run = Run { until: Some(end.moment), until_work: from, ..Run::default() };
                let errand = Errand { run, aim: from, ..Errand::default() };
                if self.driver.drive(&mut replica, &mut [&mut self.current], errand)?.reason
                    == Reason::Paused
                {
                    return Ok(Found::InterruptedAt(end));
                }
            }
            let start = replica.place();
            let run = Run {
                until: Some(end.moment),
                collects: true,
                hit_limit: (!is_last).then_some(CROWD),
                includes_start: true,
                ignores_signals,
                ..Run::default()
            };
            let errand = Errand { run, aim: aim.take(), is_armed: true, echoes: false };
            let stopped = self.driver.drive(&mut replica, &mut [&mut self.current], errand)?;
            match stopped.hits.first() {
                _ if stopped.reason == Reason::Paused => return Ok(Found::InterruptedAt(end)),
                Some(hit) if stopped.reason == Reason::Hit => crowded_at = Some(hit.place.work),
                Some(hit) if in_reach(hit.place) => return Ok(Found::It(stopped.hits)),
                Some(_) => break,
                None if self.is_interrupted() => return Ok(Found::InterruptedAt(start)),
                None => {
                    (end, window) = (start, window.saturating_mul(16));
                    crowded_at = crowded_at.filter(|_| !is_last);
                }
            }
        }
        Ok(Found::Nothing)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.driver.interrupt.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// A place at which `task` stood last before it came to `position`.
    fn position_before(&mut self, task: TaskId, position: Position) -> Result<Found<Place>, Error> {
        let look_up = |trail: &[Place]| {
            let index = trail
                .iter()
                .position(|it| (it.moment.task, it.moment.position) == (task, position));
            index?.checked_sub(1).map(|index| trail[index])
        };
        if let Some(place) = look_up(&self.trail) {
            return Ok(Found::It(place));
        }
        // Nothing can lie between this and `position`.
        let from = match position.pc {
            0 => Position { tick: position.tick.saturating_sub(1), pc: u64::MAX },
            pc => Position { pc: pc - 1, ..position },
        };
        let goal = Goal::Moment(Moment { task, position: from, events: u32::MAX });
        let mut replica = self.driver.checkpoints.copy_for(goal, None)?;
        let run = Run {
            step: Some(Step { task, from, within: Range::default(), is_eager: true }),
            trail: Some((task, position.tick.saturating_sub(TRAIL_TICKS))),
            ..Run::default()
        };
        let errand = Errand { run, aim: Some(self.place().work), ..Errand::default() };
        let stopped = self.driver.drive(&mut replica, &mut [&mut self.current], errand)?;
        if stopped.reason == Reason::Paused {
            return Ok(Found::InterruptedAt(self.place()));
        }
        self.trail = stopped.trail;
        self.trail.push(Place { moment: Moment { task, position, events: 0 }, ..stopped.place });
        self.trail.dedup_by_key(|place| place.moment.position);
        Ok(look_up(&self.trail).map_or(Found::Nothing, Found::It))
    }
}
