//! How much of a trace goes to ordering its threads.

use super::peek::{Head, peek};
use super::{Trace, TraceError};
use crate::SpaceId;
use std::collections::{BTreeSet, HashSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderSize {
    /// The number of Acquire records.
    pub edges: u64,
    /// The size of the frames of Acquire and Release records, before compression.
    pub bytes: u64,
}

impl Trace {
    /// Reads the logs of every space that has several tasks. `progress` is told how many bytes
    /// are done, and of how many.
    pub fn order_size(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<OrderSize, TraceError> {
        let spaces = self.spaces_with_threads();
        let total = spaces.iter().map(|id| self.log_length(*id)).fold(0, u64::saturating_add);
        let (mut size, mut done) = (OrderSize::default(), 0u64);
        for space in spaces {
            let (mut schedule, mut reported) = (self.schedule(space)?, 0);
            while let Some((_, mut run)) = schedule.next_run()? {
                while let Some((head, length)) = peek(run) {
                    if matches!(head, Head::Acquire { .. } | Head::Release { .. }) {
                        size.edges += u64::from(matches!(head, Head::Acquire { .. }));
                        size.bytes += length as u64;
                    }
                    run = &run[length..];
                }
                if schedule.bytes_read() != reported {
                    reported = schedule.bytes_read();
                    progress(done.saturating_add(reported), total);
                }
            }
            done = done.saturating_add(self.log_length(space));
        }
        Ok(size)
    }

    /// The spaces that have more than one task, which alone can have edges.
    pub fn spaces_with_threads(&self) -> BTreeSet<SpaceId> {
        let mut seen = HashSet::new();
        self.tasks().iter().map(|task| task.space).filter(|space| !seen.insert(*space)).collect()
    }
}
