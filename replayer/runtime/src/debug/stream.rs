//! The words in which an observed replay tells what it does.
//!
//! Each item begins with a word whose top byte is its kind. Every message ends with a whole item
//! that is not a run, and a run that may have been cut short is followed by a mark.

use super::messages::Moment;
use retake_trace_format::{Position, TaskId};

/// The most words in a message.
pub const MAX_WORDS: usize = 16 << 10;

/// The rest is the number of some code. A word for each of its operands follows.
pub const RUN: u8 = 0;
/// Three words in all: the moment at which the replay stands.
pub const MARK: u8 = 1;
/// The rest is a count of accesses. Two words of code follow, and then two for each access: its
/// start, and its length with [`READS`] and [`WRITES`].
pub const IRREGULAR: u8 = 2;
/// The rest is a length. A mark follows, for the record's event, and then the record's body.
pub const RECORD: u8 = 3;

pub const READS: u64 = 1 << 62;
pub const WRITES: u64 = 1 << 63;

const KIND_SHIFT: u32 = 56;

pub const fn head(kind: u8, rest: u64) -> u64 {
    (kind as u64) << KIND_SHIFT | rest
}

#[inline]
pub const fn split(head: u64) -> (u8, u64) {
    ((head >> KIND_SHIFT) as u8, head & ((1 << KIND_SHIFT) - 1))
}

pub fn mark(Moment { task, position, events }: Moment) -> [u64; 3] {
    let events = u64::from(events).min((1 << (KIND_SHIFT - 32)) - 1);
    [head(MARK, events << 32 | u64::from(task.0)), position.tick, position.pc]
}

#[inline]
pub fn marked([head, tick, pc]: [u64; 3]) -> Moment {
    let (task, events) = (TaskId(head as u32), (split(head).1 >> 32) as u32);
    Moment { task, position: Position { tick, pc }, events }
}
