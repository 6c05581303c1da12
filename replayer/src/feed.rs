//! Cuts a space's records into batches for its runtime.

use retake_replay_runtime::protocol::{MAX_BATCH, run_header};
use retake_trace_format::{Schedule, TraceError};
use std::sync::Arc;

/// Checkpoints keep their batches, and a short process should not wait for a long one.
const BATCH: usize = 128 << 10;
/// Otherwise batches grow to this, as the runtime stands idle for a round trip between them.
const LONG_BATCH: usize = 896 << 10;
const _: () = assert!(LONG_BATCH + retake_trace_format::MAX_CHUNK + 8 <= MAX_BATCH);

#[derive(Clone)]
pub struct Feed<'a> {
    schedule: Schedule<'a>,
    /// The batch before the one that was sent last, that one, and the next.
    batches: [Arc<Vec<u8>>; 3],
    next_size: usize,
    largest_size: usize,
}

impl<'a> Feed<'a> {
    pub fn new(schedule: Schedule<'a>, saves_room: bool) -> Result<Self, TraceError> {
        let largest_size = if saves_room { BATCH } else { LONG_BATCH };
        let mut feed =
            Self { schedule, batches: Default::default(), next_size: BATCH, largest_size };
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
        while next.len() < self.next_size
            && let Some((task, frames)) = self.schedule.next_run()?
        {
            next.extend(run_header(task, frames.len()));
            next.extend(frames);
        }
        self.next_size = self.largest_size.min(2 * self.next_size);
        Ok(())
    }

    pub fn log_bytes_read(&self) -> u64 {
        self.schedule.bytes_read()
    }

    pub fn log_bytes_left(&self) -> u64 {
        self.schedule.bytes_left()
    }

    /// The batch that was sent last, after the one before it.
    pub fn recent(&self) -> [&[u8]; 2] {
        [&self.batches[0], &self.batches[1]]
    }
}
