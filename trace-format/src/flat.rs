//! A second encoding for the records of which a log can have millions a second.
//!
//! Their fields have fixed places, so each takes one store to write and one load to read. The
//! zeros that this leaves cost little once they are compressed.

use crate::record::{Call, Effect, Event, EventKind, Record};
use crate::{Position, Range, Stamp};

/// The first byte of a body. These follow the numbers of [`Record`]'s variants.
pub const SYSCALL: u8 = 6;
pub const WRITE: u8 = 7;
pub const SENT: u8 = 8;

/// The room that each encoder needs, with the frame's length.
pub const SYSCALL_ROOM: usize = 2 + SYSCALL_HEAD + 6 * 8;
pub const WRITE_ROOM: usize = 2 + 9;
pub const SENT_ROOM: usize = 2 + 25;

/// What comes before a call's arguments.
const SYSCALL_HEAD: usize = 41;

#[inline(always)]
fn put<const N: usize>(room: &mut &mut [u8], field: [u8; N]) {
    room.split_off_mut(..N).expect("the room holds every field").copy_from_slice(&field);
}

#[inline(always)]
fn take<const N: usize>(body: &mut &[u8]) -> Option<[u8; N]> {
    let field;
    (field, *body) = body.split_first_chunk()?;
    Some(*field)
}

#[inline(always)]
fn word(body: &mut &[u8]) -> Option<u64> {
    take(body).map(u64::from_le_bytes)
}

#[inline(always)]
fn begin(room: &mut &mut [u8], size: usize, tag: u8) {
    put(room, ((size - 2) as u16).to_le_bytes());
    put(room, [tag]);
}

/// Writes the frame of an [`EventKind::Syscall`], and returns its size.
#[inline(always)]
pub fn syscall(
    room: &mut [u8; SYSCALL_ROOM],
    (stamp, at, digest): (Stamp, Position, u32),
    call: &Call,
    result: i64,
) -> usize {
    let count = call.arguments.iter().rposition(|value| *value != 0).map_or(0, |last| last + 1);
    let size = 2 + SYSCALL_HEAD + count * 8;
    let room = &mut &mut room[..];
    begin(room, size, SYSCALL);
    // Big-endian, so that the bytes which differ from the previous call's lie in one run. The
    // compressor's time goes by the number of runs.
    put(room, at.tick.to_be_bytes());
    put(room, digest.to_le_bytes());
    put(room, stamp.0.to_le_bytes());
    put(room, at.pc.to_le_bytes());
    put(room, call.number.to_le_bytes());
    put(room, result.to_le_bytes());
    for argument in call.arguments {
        put(room, argument.to_le_bytes());
    }
    size
}

/// Starts the frame of an [`Effect::Write`]. Its `length` bytes follow, and must fit a record.
#[inline(always)]
pub fn write(room: &mut [u8; WRITE_ROOM], address: u64, length: usize) {
    let room = &mut &mut room[..];
    begin(room, WRITE_ROOM + length, WRITE);
    put(room, address.to_le_bytes());
}

/// Writes the frame of an [`Effect::Sent`] that stages nothing.
#[inline(always)]
pub fn sent(room: &mut [u8; SENT_ROOM], range: Range, digest: u64) {
    let room = &mut &mut room[..];
    begin(room, SENT_ROOM, SENT);
    for field in [range.start, range.length, digest] {
        put(room, field.to_le_bytes());
    }
}

/// `None` if the body is malformed, or in the other encoding.
#[inline(always)]
pub fn decode(mut body: &[u8]) -> Option<Record<'_>> {
    let body = &mut body;
    match take(body)? {
        [SYSCALL] => {
            let (tick, digest) = (u64::from_be_bytes(take(body)?), u32::from_le_bytes(take(body)?));
            let (stamp, at) = (Stamp(word(body)?), Position { tick, pc: word(body)? });
            let (number, result) = (u32::from_le_bytes(take(body)?), word(body)? as i64);
            let (words, []) = body.as_chunks() else { return None };
            let argument = |index| words.get(index).copied().map_or(0, u64::from_le_bytes);
            let call = Call { number, arguments: [0, 1, 2, 3, 4, 5].map(argument) };
            let kind = EventKind::Syscall { call, result };
            (words.len() <= 6).then_some(Record::Event(Event { stamp, at, digest, kind }))
        }
        [WRITE] => Some(Record::Effect(Effect::Write { address: word(body)?, bytes: body })),
        [SENT] => {
            let (range, digest) = (Range::new(word(body)?, word(body)?), word(body)?);
            body.is_empty().then_some(Record::Effect(Effect::Sent { range, digest, stage: false }))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{MAX_RECORD, Malformed};

    fn encoded(record: &Record) -> Vec<u8> {
        let mut frame = vec![0xaa; 200];
        let size = record.encode(&mut frame).unwrap();
        frame[..size].to_vec()
    }

    #[test]
    fn both_encodings_give_the_record_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut any = || if rng.bool() { 0 } else { rng.u64(..) >> rng.u8(..64) };
        for _ in 0..2000 {
            let call = Call { number: any() as u32, arguments: [(); 6].map(|()| any()) };
            let kind = EventKind::Syscall { call, result: !any() as i64 };
            let (stamp, at) = (Stamp(any()), Position { tick: any(), pc: any() });
            let (range, bytes) = (Range::new(any(), any()), &[7; 99][..any() as usize % 100]);
            for (tag, record) in [
                (SYSCALL, Record::Event(Event { stamp, at, digest: any() as u32, kind })),
                (WRITE, Record::Effect(Effect::Write { address: any(), bytes })),
                (SENT, Record::Effect(Effect::Sent { range, digest: any(), stage: false })),
                (1, Record::Effect(Effect::Sent { range, digest: any(), stage: true })),
            ] {
                let frame = encoded(&record);
                assert_eq!((frame[2], Record::decode(&frame)), (tag, Ok((record, &[][..]))));
                assert_eq!(Record::from_body(&postcard::to_allocvec(&record).unwrap()), Ok(record));
            }
        }
    }

    #[test]
    fn a_body_of_another_length_is_malformed() {
        for length in 1..120 {
            let decodes = |tag| Record::from_body(&vec![tag; length]).is_ok();
            assert_eq!(decodes(SYSCALL), [41, 49, 57, 65, 73, 81, 89].contains(&length));
            assert_eq!((decodes(WRITE), decodes(SENT)), (length >= 9, length == 25));
        }
    }

    #[test]
    fn a_write_must_fit_its_frame_and_its_buffer() {
        let encode = |length, room| {
            let record = Record::Effect(Effect::Write { address: 1, bytes: &vec![0; length] });
            record.encode(&mut vec![0; room])
        };
        assert_eq!(encode(MAX_RECORD - 9, 1 << 17), Ok(MAX_RECORD + 2));
        assert_eq!(encode(MAX_RECORD - 8, 1 << 17), Err(Malformed));
        assert_eq!(encode(10, 20), Err(Malformed));
    }
}
