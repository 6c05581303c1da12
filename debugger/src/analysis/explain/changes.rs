//! The history of a few bytes, found with watchpoints. All of this moves the session.

use super::Inquiry;
use crate::Error;
use crate::source::history::Horizon;
use crate::timeline::{Direction, Motion, Place, StopCause, Trap, Traps, WatchKind, Watchpoint};
use retake_trace_format::Range;

/// Each takes a round trip to the replay.
const MAX_CHANGES: usize = 20_000;
const FIRST_WINDOW: u64 = 200_000;

#[derive(Clone, Copy)]
pub struct Change {
    /// Just before the write.
    pub place: Place,
    pub before: u64,
    pub after: u64,
}

fn watching(ranges: impl Iterator<Item = (usize, Range)>, kind: WatchKind) -> Traps {
    let watchpoints = ranges.map(|(id, range)| Watchpoint { id: id as u32, range, kind });
    Traps { watchpoints: watchpoints.collect(), ..Traps::default() }
}

impl Inquiry<'_, '_> {
    /// Of at most its first eight bytes. What cannot be read counts as zero.
    pub(super) fn number_in(&mut self, range: Range) -> u64 {
        let bytes = self.session.read(range.start, range.length.min(8) as usize);
        bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// If there is none, nothing moves.
    pub(super) fn go_back_to_change(&mut self, range: Range) -> Result<Option<Change>, Error> {
        let after = self.number_in(range);
        let traps = watching([(0, range)].into_iter(), WatchKind::Change);
        let stop = self.session.go_back_to_trap(traps, Horizon::NONE)?;
        Ok(stop.map(|_| Change { place: self.place(), before: self.number_in(range), after }))
    }

    /// The latest hit of each of `ranges`, in one pass backwards.
    pub(super) fn last_writes(
        &mut self,
        ranges: &[Range],
        kind: WatchKind,
    ) -> Result<Vec<Option<Place>>, Error> {
        let mut found = vec![None; ranges.len()];
        loop {
            let left = ranges.iter().copied().enumerate().filter(|(id, _)| found[*id].is_none());
            let Some(stop) = self.session.go_back_to_trap(watching(left, kind), Horizon::NONE)?
            else {
                return Ok(found);
            };
            for trap in stop.traps {
                if let Trap::Watchpoint { id, .. } = trap
                    && let Some(place) = found.get_mut(id as usize)
                {
                    *place = Some(self.place());
                }
            }
        }
    }

    /// Goes to just after the next change, or else to the end.
    pub(super) fn go_on_to_change(&mut self, range: Range) -> Result<Option<Change>, Error> {
        let before = self.number_in(range);
        let place = self.go_on_to_hit(range, WatchKind::Change)?;
        Ok(place.map(|place| Change { place, before, after: self.number_in(range) }))
    }

    /// The same for any hit, whose place it returns.
    pub(super) fn go_on_to_hit(
        &mut self,
        range: Range,
        kind: WatchKind,
    ) -> Result<Option<Place>, Error> {
        self.session.debugger.timeline.set_traps(watching([(0, range)].into_iter(), kind));
        let stop = self.session.debugger.go(Motion::Continue, Direction::Forward)?;
        self.session.arrive(&stop);
        if stop.cause == StopCause::Interrupted {
            return Err(Error::Interrupted);
        }
        let is_hit = stop.traps.iter().any(|it| matches!(it, Trap::Watchpoint { .. }));
        Ok(stop.trapped_at.filter(|_| is_hit))
    }

    /// The changes up to now, oldest first, from far enough back that they are `enough`. Also says
    /// whether they are that, or else all that there are.
    pub(super) fn latest_changes(
        &mut self,
        range: Range,
        enough: impl Fn(&[Change]) -> bool,
    ) -> Result<(Vec<Change>, bool), Error> {
        let Some(last) = self.go_back_to_change(range)? else { return Ok((Vec::new(), true)) };
        let (mut changes, mut start, mut window) = (vec![last], last.place, FIRST_WINDOW);
        while !enough(&changes) && !self.is_at_beginning() {
            self.go_back_by(window)?;
            let (from, mut earlier) = (self.place(), Vec::new());
            while let Some(change) = self.go_on_to_change(range)?.filter(|it| it.place < start) {
                if earlier.len() + changes.len() >= MAX_CHANGES {
                    return Ok((changes, false));
                }
                earlier.push(change);
            }
            changes.splice(..0, earlier);
            self.session.go_quietly_to(from)?;
            (start, window) = (from, window.saturating_mul(4));
        }
        Ok((changes, true))
    }
}
