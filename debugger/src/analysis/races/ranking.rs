//! Searches a whole process, and puts first the races that feed its failure.

use super::{Race, Races, Search, threaded_spaces};
use crate::analysis::explain::Progress;
use crate::analysis::why::{Bounds, Chain, Question};
use crate::source::{Relevance, Session};
use crate::{Error, Start, culprit};
use retake_trace_format::Process;

/// A race may lie further from the symptom than a reader would follow.
const MAX_LINKS: usize = 60;

/// How far from the symptom the race touches the chain.
fn distance(chain: &Chain, race: &Race) -> Option<u32> {
    let is_racing = |link: Option<usize>| {
        let line = link.and_then(|it| chain.links.get(it)?.line.as_ref());
        line.is_some() && race.accesses.iter().any(|access| access.line() == line)
    };
    let is_same_code = |pc: u64| race.accesses.iter().any(|it| it.place.moment.position.pc == pc);
    let scores = chain.hops.iter().filter_map(|hop| {
        let ends = [Some(hop.read), hop.write].into_iter().flatten();
        let shared =
            ends.filter(|it| is_racing(it.link) || is_same_code(it.moment.position.pc)).count();
        let is_in_block = race.allocation.as_ref().is_some_and(|it| it.range.overlaps(hop.range));
        let is_same_memory = hop.range.overlaps(race.range) || is_in_block && shared > 0;
        // Both lines on one hop, or one of them, or only the variable.
        (is_same_memory || shared == 2).then(|| hop.distance.saturating_add(2 - shared as u32))
    });
    scores.min()
}

impl<'a> Session<'a> {
    /// Those of each of its programs. Races that feed its failure come first, nearest first.
    pub fn races_of(&mut self, process: &'a Process, progress: Progress) -> Result<Races, Error> {
        let (trace, mut all) = (self.debugger.trace(), Races::default());
        for space in threaded_spaces(trace, process) {
            let has_failed =
                culprit::has_failed(process) && space == crate::last_space(trace, process);
            let search = Search { prefers_latest: has_failed, ..Search::default() };
            let mut races = self.races_in(process, space, &search, progress)?;
            if has_failed && !races.list.is_empty() {
                let chain =
                    self.visit(process, space, |it| it.chain_of_failure(process, progress))?;
                let distance = |race: &Race| distance(chain.as_ref()?, race);
                races
                    .list
                    .iter_mut()
                    .for_each(|race| race.feeds_failure = distance(race).is_some());
                races.list.sort_by_cached_key(|race| distance(race).unwrap_or(u32::MAX));
            }
            all.list.append(&mut races.list);
            all.has_more |= races.has_more;
            all.has_forgotten |= races.has_forgotten;
            all.lacks_sources |= races.lacks_sources;
        }
        all.list.sort_by_key(|race| !race.feeds_failure);
        Ok(all)
    }

    /// `None` if its end has no symptom to start from.
    fn chain_of_failure(
        &mut self,
        process: &'a Process,
        progress: Progress,
    ) -> Result<Option<Chain>, Error> {
        progress("tracing the failure", 0, 0);
        let failures = self.failures_of(process)?;
        match failures.first().filter(|it| it.relevance != Relevance::Harmless) {
            Some(failure) => drop(self.go_to_failure(failure)?),
            None => drop(self.jump(Start::End)?),
        }
        let bounds = Bounds { links: MAX_LINKS, ..Bounds::default() };
        match self.why(&Question::Symptom, bounds, &mut |_, _| {}) {
            Err(Error::Failed(_)) => Ok(None),
            chain => chain.map(Some),
        }
    }
}
