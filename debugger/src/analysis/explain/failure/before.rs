//! What merely came before a failure, for when its chain says little.

use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::{Claim, Inquiry};
use crate::waits::Waits;

/// The library's report of a failure can take many.
const STRETCHES: usize = 20_000;

impl Inquiry<'_, '_> {
    /// Those of the failing thread, latest first.
    pub(super) fn last_lines(&mut self, symptom: &Symptom) -> Result<Vec<Claim>, Error> {
        self.go_to(symptom.site.moment)?;
        let trail = self.trail_behind(symptom.site.task(), STRETCHES)?;
        let mut passages = self.passages(&trail)?;
        passages.retain(|it| !self.is_brace(&it.line));
        let latest = passages.iter().rev().take(STRETCHES / 100);
        Ok(latest.map(|it| self.claim_at(it, "ran this")).collect())
    }

    /// How the youngest thread ended, if that was before the symptom. That is how a channel comes to be
    /// closed, or a promise broken.
    pub(super) fn last_ending(&mut self, symptom: &Symptom) -> Result<Vec<Claim>, Error> {
        self.go_to_symptom(symptom)?;
        let process = self.session.debugger.process();
        let waits = Waits::of(self.session.debugger.trace(), process)?;
        let tasks = self.session.debugger.timeline.view().tasks()?.into_iter().map(|it| it.task);
        let alive: Vec<_> = tasks.collect();
        let mut gone = process.tasks.iter().rev().filter(|it| !alive.contains(it));
        let Some(exit) = gone.find_map(|it| waits.exit_of(*it)) else { return Ok(Vec::new()) };
        self.go_to(exit)?;
        if self.place() < symptom.place { self.last_words(process, exit) } else { Ok(Vec::new()) }
    }
}
