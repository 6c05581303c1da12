//! Vector clocks, which say what a task's log already implies.

use crate::Edge;
use alloc::rc::Rc;
use alloc::vec::Vec;

/// For each slot, the latest release that is known to come first. Releases share their task's
/// clock until it changes.
#[derive(Clone, Default)]
pub struct Clock(Rc<Vec<u64>>);

/// A release, with what its task knew then.
pub struct Release {
    pub edge: Edge,
    pub slot: usize,
    /// Counts on from one task of a slot to the next.
    pub epoch: u64,
    pub clock: Clock,
}

impl Clock {
    pub fn knows(&self, release: &Release) -> bool {
        self.0.get(release.slot).copied().unwrap_or(0) >= release.epoch
    }

    pub fn learn(&mut self, release: &Release) {
        let entries = Rc::make_mut(&mut self.0);
        entries.resize(entries.len().max(release.clock.0.len()).max(release.slot + 1), 0);
        for (entry, other) in entries.iter_mut().zip(release.clock.0.iter()) {
            *entry = (*entry).max(*other);
        }
        entries[release.slot] = entries[release.slot].max(release.epoch);
    }

    /// Learns all of `sources`, and gives `log` those that neither this clock nor another of them
    /// implies (Netzer's reduction).
    pub fn acquire(&mut self, sources: &mut Vec<Rc<Release>>, mut log: impl FnMut(Edge)) {
        sources.retain(|source| !self.knows(source));
        // A release knows more than any that it implies, so this puts it before them.
        sources.sort_by_cached_key(|source| core::cmp::Reverse(source.knowledge()));
        for source in sources.drain(..) {
            if !self.knows(&source) {
                log(source.edge);
                self.learn(&source);
            }
        }
    }
}

impl Release {
    /// How many releases come before it, itself included.
    fn knowledge(&self) -> u64 {
        let others = self.clock.0.iter().enumerate().filter(|(slot, _)| *slot != self.slot);
        others.map(|(_, epoch)| epoch).sum::<u64>() + self.epoch
    }
}
