//! How much memory the checkpoints of an analysis may take.
//!
//! An analysis makes few jumps, so it does with far fewer checkpoints than a user who steps about.
//! But there must be room for some, and each can be as large as all that the program may write.

use crate::timeline::DEFAULT_BUDGET;
use retake_trace_format::record::{Effect, Record};
use retake_trace_format::{Process, Range, SpaceId, Trace};
use std::collections::BTreeMap;

const LEAST_BUDGET: u64 = 48 << 20;
const COPIES: u64 = 2;

/// The mappings that can be written: their ends by their starts.
#[derive(Default)]
struct Writable {
    ends: BTreeMap<u64, u64>,
    bytes: u64,
}

impl Writable {
    fn insert(&mut self, start: u64, end: u64) {
        if start < end {
            self.ends.insert(start, end);
            self.bytes += end - start;
        }
    }

    /// Returns whether any of it was writable before.
    fn set(&mut self, range: Range, is_writable: bool) -> bool {
        let before = self.bytes;
        while let Some((&start, &end)) = self.ends.range(..range.end()).next_back()
            && end > range.start
        {
            self.ends.remove(&start);
            self.bytes -= end - start;
            self.insert(start, range.start);
            self.insert(range.end(), end);
        }
        let was_writable = self.bytes < before;
        if is_writable {
            self.insert(range.start, range.end());
        }
        was_writable
    }

    fn apply(&mut self, effect: &Effect) {
        match *effect {
            Effect::Map { range, ref mapping } => self.set(range, mapping.protection.writable()),
            Effect::Protect { range, protection } => self.set(range, protection.writable()),
            Effect::Unmap { range } => self.set(range, false),
            Effect::Move { range, to } => {
                let is_writable = self.set(range, false);
                self.set(Range::new(to, range.length), is_writable)
            }
            _ => false,
        };
    }
}

/// A child is taken to inherit all that its parent ends with, and the last keyframe to stand for all
/// before it, which is close enough.
fn most_writable(trace: &Trace, space: SpaceId) -> u64 {
    let (mut writable, mut most) = (Writable::default(), 0);
    for space in trace.lineage(space).collect::<Vec<_>>().into_iter().rev() {
        // The replay reports any damage.
        let start = trace.last_keyframe(space).unwrap_or_default();
        if let Some(keyframe) = &start {
            writable = Writable::default();
            for (range, mapping) in &keyframe.state.regions {
                writable.set(*range, mapping.protection.writable());
            }
            most = writable.bytes.max(most);
        }
        let _ = trace.find_record_after(space, start.as_ref(), |_, record| {
            if let Record::Effect(effect) = record {
                writable.apply(&effect);
                most = writable.bytes.max(most);
            }
            None::<()>
        });
    }
    most
}

/// It depends on the size of the largest of `processes`, and not on how long they ran.
pub fn checkpoint_budget<'a>(
    trace: &Trace,
    processes: impl IntoIterator<Item = &'a Process>,
) -> u64 {
    let sizes = processes.into_iter().map(|it| most_writable(trace, crate::last_space(trace, it)));
    sizes.max().unwrap_or(0).saturating_mul(COPIES).clamp(LEAST_BUDGET, DEFAULT_BUDGET)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_each_writable_byte_once() {
        let mut writable = Writable::default();
        assert!(!writable.set(Range::between(10, 50), true));
        assert!(writable.set(Range::between(40, 60), true));
        assert_eq!(writable.bytes, 50);
        writable.apply(&Effect::Unmap { range: Range::between(20, 45) });
        assert_eq!(writable.bytes, 25);
        writable.apply(&Effect::Move { range: Range::between(45, 60), to: 5 });
        assert_eq!((writable.bytes, writable.ends), (15, BTreeMap::from([(5, 20)])));
    }
}
