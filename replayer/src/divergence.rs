//! What a replay knows when it differs from its recording.

use retake_replay_runtime::protocol::{Cause, runs};
use retake_trace_format::record::{Record, split_frame};
use retake_trace_format::{Position, TaskId};
use std::collections::VecDeque;

const EVENTS_BEFORE: usize = 6;

#[derive(Clone, Debug)]
pub struct LoggedRecord {
    pub task: TaskId,
    frame: Vec<u8>,
}

impl LoggedRecord {
    pub fn record(&self) -> Record<'_> {
        Record::decode(&self.frame).expect("it was decoded before it was kept").0
    }
}

#[derive(Clone, Debug)]
pub struct Divergence {
    /// The record that could not be followed.
    pub expected: LoggedRecord,
    /// Where its task stood instead, and what it did there.
    pub at: Position,
    pub actual: Cause,
    /// The space's last few events, oldest first.
    pub before: Vec<LoggedRecord>,
}

impl Divergence {
    /// `offset` is that of a record in the second batch.
    pub(crate) fn new(
        batches: [&[u8]; 2],
        offset: usize,
        at: Position,
        actual: Cause,
    ) -> Option<Self> {
        let mut before = VecDeque::new();
        for (is_latest, batch) in [false, true].into_iter().zip(batches) {
            for (task, run, start) in runs(batch) {
                let mut frames = run;
                while let Ok((_, rest)) = split_frame(frames) {
                    let frame = &frames[..frames.len() - rest.len()];
                    let (record, _) = Record::decode(frame).ok()?;
                    let logged = || LoggedRecord { task, frame: frame.to_vec() };
                    if is_latest && start + run.len() - frames.len() == offset {
                        return Some(Self {
                            expected: logged(),
                            at,
                            actual,
                            before: before.into(),
                        });
                    } else if matches!(record, Record::Event(_)) {
                        before.drain(..before.len().saturating_sub(EVENTS_BEFORE - 1));
                        before.push_back(logged());
                    }
                    frames = rest;
                }
            }
        }
        None
    }
}
