//! What merely came before a failure, for when its chain says little.

use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::{Claim, Inquiry};
use crate::analysis::why::Chain;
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

    /// How a thread ended that wrote what the symptom depends on in none of the user's lines. That
    /// is how a channel is closed, or a promise broken.
    pub(super) fn endings_behind(&mut self, chain: &Chain) -> Result<Vec<Claim>, Error> {
        let handed = chain.hops.iter().filter(|it| it.is_direct).find_map(|hop| {
            hop.write.filter(|it| it.link.is_none() && it.moment.task != hop.read.moment.task)
        });
        let Some(write) = handed.filter(|it| self.is_here(it.moment)) else { return Ok(Vec::new()) };
        let process = self.session.debugger.process();
        let exit = Waits::of(self.session.debugger.trace(), process)?.exit_of(write.moment.task);
        exit.map_or(Ok(Vec::new()), |exit| self.last_words(process, exit))
    }
}
