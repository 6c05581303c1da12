//! Logs in which every system call is another, with any arguments. No replay gets far in them, but
//! the commands that describe calls read them to the end.

use super::mutate::{self, pick};
use super::{assert_reached, behaves, campaign, status};
use crate::faults::raw_trace::RawTrace;
use crate::harness::{Build, Sandbox};
use fastrand::Rng;
use retake_trace_format::record::{Call, Effect, Event, EventKind, Record};

/// Past the last that Linux has.
const NUMBERS: u32 = 480;

/// Paths, socket addresses and signals' details are told apart by their first bytes.
fn any_bytes(dice: &mut Rng) -> Vec<u8> {
    let starts: [&[u8]; 7] =
        [b"", b"/a/../b\0", b"./a", b"\x01\0\0", b"\x02\0", b"\x0a\0", b"\x10\0"];
    let mut bytes = pick(dice, &starts).to_vec();
    let (length, most) = (pick(dice, &[0, 1, 6, 14, 26, 128]), pick(dice, &[1, 40, 255]));
    bytes.extend((0..length).map(|_| dice.u8(..=most)));
    bytes
}

fn any_call(dice: &mut Rng, old: Call) -> Call {
    // Most of those that name a file or a peer are among the first.
    let numbers = [old.number, dice.u32(..60), dice.u32(..NUMBERS), libc::SYS_openat as u32];
    let argument = |old| if dice.bool() { old } else { mutate::number(dice, old) };
    Call { arguments: old.arguments.map(argument), number: pick(dice, &numbers) }
}

fn scrambled(dice: &mut Rng, body: &[u8]) -> Vec<Vec<u8>> {
    let encode = |record: Record| postcard::to_allocvec(&record).unwrap();
    let Ok(Record::Event(event @ Event { kind: EventKind::Syscall { call, result }, .. })) =
        Record::from_body(body)
    else {
        return vec![body.into()];
    };
    let (call, info) = (any_call(dice, call), any_bytes(dice));
    let kind = match dice.u8(..10) {
        0 => EventKind::Enter { call },
        1 => EventKind::Signal { info: &info, fatal: dice.bool() },
        _ => EventKind::Syscall { call, result: mutate::number(dice, result as u64) as i64 },
    };
    let mut records = vec![encode(Record::Event(Event { kind, ..event }))];
    for _ in 0..dice.u8(..4) {
        let (bytes, address) = (&any_bytes(dice), pick(dice, &call.arguments));
        let effects =
            [Effect::Argument { index: dice.u8(..7), bytes }, Effect::Write { address, bytes }];
        records.push(encode(Record::Effect(pick(dice, &effects))));
    }
    records
}

#[test]
fn calls_of_any_shape() {
    let sandbox = Sandbox::new();
    sandbox.record_program("vfork_spawn.c", Build::Musl).exits(0);
    sandbox.shell("mv trace seed");
    let seed = RawTrace::read(&sandbox.path("seed"));
    let tally = campaign(&sandbox, 20, |dice| {
        let mut trace = seed.clone();
        for chunk in &mut trace.chunks {
            chunk.records = chunk.records.iter().flat_map(|it| scrambled(dice, it)).collect();
        }
        trace.write(&sandbox.path("trace"));
        behaves(&mut sandbox.replay(&["info", "--inputs", "./trace"]))?;
        behaves(&mut sandbox.replay(&["report", "./trace"]))?;
        Ok(status(&behaves(&mut sandbox.replay(&["events", "./trace"]))?))
    });
    assert_reached(&tally, &[0]);
}
