//! The records of many address spaces, merged by stamp.
//!
//! A space is open only from its first record to its last, so memory follows the number of
//! processes that were alive at once.

use retake_trace_format::record::{Event, Record};
use retake_trace_format::{Schedule, SpaceId, Stamp, TaskId, Trace, TraceError};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

pub trait Visitor {
    type Error: From<TraceError>;

    fn record(&mut self, task: TaskId, record: &Record<'_>) -> Result<(), Self::Error>;

    /// Follows the last record of `space`.
    fn end_of_space(&mut self, space: SpaceId) -> Result<(), Self::Error>;
}

/// Keeps the replay order within each space. Unstamped records stay with the stamped one before.
pub fn merge<V: Visitor>(
    trace: &Trace,
    spaces: impl Iterator<Item = SpaceId>,
    visitor: &mut V,
) -> Result<(), V::Error> {
    let mut queue = BinaryHeap::new();
    for space in spaces {
        // A space with no records has no place in time, so it comes last.
        let first = match Reader::new(trace, space)?.peek()? {
            Some((_, record, _)) => stamp(&record).unwrap_or_default(),
            None => Stamp(u64::MAX),
        };
        queue.push(Reverse((first, space)));
    }
    let mut paused = HashMap::new();
    while let Some(Reverse((_, space))) = queue.pop() {
        let mut reader = paused.remove(&space).map_or_else(|| Reader::new(trace, space), Ok)?;
        let rival = queue.peek().map(|Reverse(rival)| *rival);
        loop {
            let Some((task, record, size)) = reader.peek()? else {
                visitor.end_of_space(space)?;
                break;
            };
            if let Some(stamp) = stamp(&record)
                && rival.is_some_and(|rival| rival < (stamp, space))
            {
                queue.push(Reverse((stamp, space)));
                paused.insert(space, reader);
                break;
            }
            visitor.record(task, &record)?;
            reader.offset += size;
        }
    }
    Ok(())
}

pub fn stamp(record: &Record<'_>) -> Option<Stamp> {
    match record {
        Record::Event(Event { stamp, .. }) | Record::Output { stamp, .. } => Some(*stamp),
        _ => None,
    }
}

struct Reader<'a> {
    trace: &'a Trace,
    space: SpaceId,
    schedule: Schedule<'a>,
    task: TaskId,
    run: Vec<u8>,
    offset: usize,
}

impl<'a> Reader<'a> {
    fn new(trace: &'a Trace, space: SpaceId) -> Result<Self, TraceError> {
        let schedule = trace.schedule(space)?;
        Ok(Self { trace, space, schedule, task: TaskId(0), run: Vec::new(), offset: 0 })
    }

    /// The next record, with its task and the size of its frame.
    fn peek(&mut self) -> Result<Option<(TaskId, Record<'_>, usize)>, TraceError> {
        if self.offset == self.run.len() {
            let Some((task, run)) = self.schedule.next_run()? else { return Ok(None) };
            run.clone_into(&mut self.run);
            (self.task, self.offset) = (task, 0);
        }
        let frames = &self.run[self.offset..];
        let (record, rest) = Record::decode(frames).map_err(|_| {
            let problem = format!("task {} has a malformed record", self.task);
            TraceError::damaged(&self.trace.log_path(self.space), problem)
        })?;
        Ok(Some((self.task, record, frames.len() - rest.len())))
    }
}
