//! Finds data races: conflicting accesses that the program's own synchronisation leaves unordered.
//!
//! One observation keeps vector clocks, and a little about the latest accesses of each word. It
//! yields suspects, and each of those is then visited: to find the earlier access, to name the
//! variable, and to see by its type whether it is atomic after all. If it is, the observation is
//! repeated with that knowledge.

mod atomics;
mod channels;
mod clocks;
mod detector;
mod functions;
mod kernel;
mod memory;
mod model;
mod operations;
mod plans;
mod primitives;
mod ranking;
mod recent;
mod shadow;
mod suspects;
mod threads;
mod verification;

pub use model::{Access, AccessKind, Allocation, Caller, Race, Races, Search};
pub use operations::Operation;

use super::allocator::Allocator;
use crate::activity::Activity;
use crate::analysis::explain::Progress;
use crate::source::Session;
use crate::timeline::Place;
use crate::{Error, Start};
use detector::Detector;
use plans::Planner;
use retake_trace_format::index::Birth;
use retake_trace_format::{Process, SpaceId, Trace};
use suspects::{Sighting, Suspects};
use verification::Verdict;

/// Of the observations of one address space.
const MAX_PASSES: usize = 6;
/// Of the suspects that are visited after each.
const MAX_VISITS: usize = 400;
/// How many ticks back tail calls are looked for, in the stack of each access.
const SEARCH_LIMIT: u64 = 200_000;

/// The address spaces in which `process` has more than one thread.
pub fn threaded_spaces(trace: &Trace, process: &Process) -> Vec<SpaceId> {
    let tasks = process.tasks.iter().filter_map(|task| trace.task(*task));
    let threads = tasks.filter(|task| matches!(task.birth, Birth::Thread { .. }));
    let mut spaces: Vec<_> = threads.map(|task| task.space).collect();
    spaces.dedup();
    spaces.retain(|space| trace.history(*space).is_some());
    spaces
}

impl<'a> Session<'a> {
    /// Those of the current address space, in the order of time. The session does not move.
    pub fn races(&mut self, search: &Search, progress: Progress) -> Result<Races, Error> {
        self.races_in(self.debugger.process(), self.debugger.timeline.space(), search, progress)
    }

    fn races_in(
        &mut self,
        process: &'a Process,
        space: SpaceId,
        search: &Search,
        progress: Progress,
    ) -> Result<Races, Error> {
        if !threaded_spaces(self.debugger.trace(), process).contains(&space) {
            return Ok(Races::default());
        }
        self.visit_briskly(process, space, |session| session.search_for_races(search, progress))
    }

    /// A visit on which stacks are made without long searches.
    fn visit_briskly<T>(
        &mut self,
        process: &'a Process,
        space: SpaceId,
        explore: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let limit = self.search_limit;
        self.search_limit = limit.min(SEARCH_LIMIT);
        let outcome = self.visit(process, space, explore);
        self.search_limit = limit;
        outcome
    }

    fn search_for_races(&mut self, search: &Search, progress: Progress) -> Result<Races, Error> {
        let total = match search.until {
            Some(moment) => {
                progress("replaying", 0, 0);
                self.jump(Start::Moment(moment))?;
                self.debugger.timeline.place().work
            }
            // A run without suspects is then replayed only once, and leaves no checkpoints.
            None => Activity::of(self.debugger.trace(), self.debugger.timeline.space())?.total_work,
        };
        self.debugger.check_interrupt()?;
        let mut planner = Planner::new(self.programs_of_all_time()?);
        let mut races = Races::default();
        for _ in 0..MAX_PASSES {
            let (suspects, has_forgotten) =
                self.find_suspects(&mut planner, search, &mut |place| {
                    progress("following accesses", place.work, total)
                })?;
            let has_more = suspects.has_more || suspects.all.len() > MAX_VISITS;
            races = Races { has_more, has_forgotten, ..Races::default() };
            let mut suspects: Vec<_> = suspects.all.into_values().collect();
            if search.prefers_latest {
                suspects.iter_mut().for_each(|sightings| sightings.reverse());
                suspects.sort_by_key(|[last, _]| std::cmp::Reverse(last.number));
            } else {
                suspects.sort_by_key(|[first, _]| first.number);
            }
            suspects.truncate(MAX_VISITS);
            suspects.sort_by_key(|[preferred, _]| preferred.number);
            let mut has_learnt = false;
            for (index, sightings) in (0..).zip(&suspects) {
                progress("visiting conflicts", index, suspects.len() as u64);
                match self.judge_suspect(&mut planner, sightings, &races.list)? {
                    Verdict::Race(race) => races.list.push(*race),
                    Verdict::Atomic => has_learnt = true,
                    Verdict::Repeated | Verdict::Dismissed => {}
                }
            }
            // More order can only take races away.
            if !has_learnt || races.list.is_empty() && !has_more {
                break;
            }
        }
        races.lacks_sources = planner.lacks_sources && !races.list.is_empty();
        Ok(races)
    }

    fn find_suspects(
        &mut self,
        planner: &mut Planner,
        search: &Search,
        progress: &mut dyn FnMut(Place),
    ) -> Result<(Suspects, bool), Error> {
        let allocator = Allocator::new(&self.programs_of_all_time()?);
        let first = self.jump(Start::Beginning)?.task;
        self.debugger.check_interrupt()?;
        let surroundings = (&self.sources, self.debugger.trace());
        let mut detector = Detector::new(planner, allocator, surroundings, first, progress);
        detector.core.suspects.ranges.clone_from(&search.ranges);
        self.debugger.timeline.observe(search.until, &detector.taps(), &mut detector)?;
        Ok((detector.core.suspects, detector.core.has_restarted))
    }

    fn judge_suspect(
        &mut self,
        planner: &mut Planner,
        [preferred, other]: &[Sighting; 2],
        known: &[Race],
    ) -> Result<Verdict, Error> {
        match self.verify(planner, preferred, known)? {
            Verdict::Dismissed if other.number != preferred.number => {
                self.verify(planner, other, known)
            }
            verdict => Ok(verdict),
        }
    }
}
