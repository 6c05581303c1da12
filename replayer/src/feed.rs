//! Cuts a space's records into batches for its runtime.

use retake_replay_runtime::protocol::{MAX_BATCH, run_header};
use retake_trace_format::{Schedule, TraceError};
use std::sync::Arc;

/// Large enough to hide a round trip, and small enough for a socket's buffer.
const BATCH: usize = 128 << 10;
const _: () = assert!(BATCH + retake_trace_format::MAX_CHUNK + 8 <= MAX_BATCH);

#[derive(Clone)]
pub struct Feed<'a> {
    schedule: Schedule<'a>,
    /// The batch before the one that was sent last, that one, and the next.
    batches: [Arc<Vec<u8>>; 3],
}

impl<'a> Feed<'a> {
    pub fn new(schedule: Schedule<'a>) -> Result<Self, TraceError> {
        let mut feed = Self { schedule, batches: Default::default() };
        feed.prepare()?;
        Ok(feed)
    }

    /// Empty at the end. [`Feed::prepare`] must follow, and can do so while the runtime works.
    pub fn advance(&mut self) -> &[u8] {
        self.batches.rotate_left(1);
        &self.batches[1]
    }

    pub fn prepare(&mut self) -> Result<(), TraceError> {
        // A checkpoint may still have the old one.
        if Arc::get_mut(&mut self.batches[2]).is_none() {
            self.batches[2] = Arc::default();
        }
        let next = Arc::make_mut(&mut self.batches[2]);
        next.clear();
        while next.len() < BATCH
            && let Some((task, frames)) = self.schedule.next_run()?
        {
            next.extend(run_header(task, frames.len()));
            next.extend(frames);
        }
        Ok(())
    }

    pub fn log_bytes_read(&self) -> u64 {
        self.schedule.bytes_read()
    }

    /// The batch that was sent last, after the one before it.
    pub fn recent(&self) -> [&[u8]; 2] {
        [&self.batches[0], &self.batches[1]]
    }
}
