//! Reads only as much of a record as the schedule needs, which is several times faster than
//! decoding it. The tests hold this to [`Record`].

use crate::record::Record;
use crate::{SpaceId, Stamp, TaskId, flat};

const EVENT: u64 = 0;
const EFFECT: u64 = 1;
const RELEASE: u64 = 2;
const ACQUIRE: u64 = 3;
const OUTPUT: u64 = 4;
const WAITING: u64 = 5;
/// Among the kinds of event.
const SPAWN: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// Always ready, and nothing waits for it.
    Plain,
    Release {
        number: u64,
    },
    Acquire {
        source: TaskId,
        release: u64,
    },
    Stamped {
        stamp: Stamp,
    },
    Spawn {
        stamp: Stamp,
        task: TaskId,
        space: SpaceId,
    },
}

/// The head and the size of the frame that `frames` starts with. `None` if it is malformed.
#[inline(always)]
pub fn peek(frames: &[u8]) -> Option<(Head, usize)> {
    let (mut body, _) = crate::record::split_frame(frames).ok()?;
    let size = body.len() + 2;
    match flat::decode(body) {
        Some(Record::Event(event)) => return Some((Head::Stamped { stamp: event.stamp }, size)),
        Some(_) => return Some((Head::Plain, size)),
        None => {}
    }
    let body = &mut body;
    let head = match varint(body)? {
        EFFECT | WAITING => Head::Plain,
        EVENT => {
            let stamp = Stamp(varint(body)?);
            let (_tick, _pc) = (varint(body)?, varint(body)?);
            *body = body.get(size_of::<u32>()..)?;
            match varint(body)? {
                SPAWN => Head::Spawn { stamp, task: TaskId(id(body)?), space: SpaceId(id(body)?) },
                _ => Head::Stamped { stamp },
            }
        }
        RELEASE => Head::Release { number: varint(body)? },
        ACQUIRE => Head::Acquire { source: TaskId(id(body)?), release: varint(body)? },
        OUTPUT => Head::Stamped { stamp: Stamp(varint(body)?) },
        _ => return None,
    };
    Some((head, size))
}

#[inline(always)]
fn id(bytes: &mut &[u8]) -> Option<u32> {
    varint(bytes)?.try_into().ok()
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28, 35, 42, 49, 56, 63] {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
