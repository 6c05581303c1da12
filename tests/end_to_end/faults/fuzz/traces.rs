//! Traces that are changed under their checksums, and so reach the decoders, the scheduler, the
//! replay runtime and everything that describes a trace.

use super::mutate::{self, pick};
use super::{Finding, assert_reached, behaves, campaign, status, survives};
use crate::faults::raw_trace::{RawTrace, Section};
use crate::harness::{Build, Run, Sandbox};
use fastrand::Rng;
use retake_trace_format::Trace;
use retake_trace_format::record::Record;
use std::collections::BTreeMap;

/// Each replays in a few milliseconds. The first few serve the quick run.
const PROGRAMS: [(&str, Build, &str); 11] = [
    ("main_exits_first.c", Build::Musl, "--threads=parallel"),
    ("reshape_mappings.c", Build::Musl, "--wait"),
    ("edit_context.c", Build::Musl, "--wait"),
    ("loopback_sockets.c", Build::Musl, "--wait"),
    ("crash_in_thread.c", Build::Musl, "--threads=parallel"),
    ("crash_in_thread.c", Build::Musl, "--chaos"),
    ("vfork_spawn.c", Build::Musl, "--wait"),
    ("processor_entropy.c", Build::Musl, "--wait"),
    ("shared_system_v.c", Build::Musl, "--wait"),
    ("output_routes.c", Build::Musl, "--wait"),
    ("debugging/packed.c", Build::Pie, "--wait"),
];
const QUICK_PROGRAMS: usize = 5;

const READERS: [&str; 12] = [
    "events",
    "events --kind signal,exit",
    "info",
    "info --json",
    "info --inputs",
    "order",
    "order --dot",
    "report",
    "report --json",
    "pack --sources -o packed.retake",
    "--batch -x forwards",
    "--batch --at end -x backwards",
];
const FORWARDS: &str =
    "break main\nc\ninfo sharedlibrary\nnext 3\nbt full\nc\nc\ninfo threads\nprocess";
const BACKWARDS: &str =
    "thread apply all bt\nrsi 3\ninfo registers\nwatch -l *(long *)$sp\nrc\nfailures";

fn change_body(dice: &mut Rng, body: &mut Vec<u8>) {
    if dice.u8(..8) == 0 { mutate::bytes(dice, body) } else { mutate::varint(dice, body) }
}

/// Drops, repeats, moves or changes an item.
fn change_list<T: Clone>(
    dice: &mut Rng,
    list: &mut Vec<T>,
    at: usize,
    body: fn(&mut T) -> &mut Vec<u8>,
) {
    let other = dice.usize(..list.len());
    match dice.u8(..10) {
        0 => _ = list.remove(at),
        1 => list.insert(other, list[at].clone()),
        2 => list.swap(at, other),
        3 if dice.u8(..4) == 0 => list.truncate(at + 1),
        _ => change_body(dice, body(&mut list[at])),
    }
}

fn change_sections(dice: &mut Rng, sections: &mut Vec<Section>) {
    if let Some(at) = dice.choice(0..sections.len()) {
        change_list(dice, sections, at, |it| &mut it.body);
    }
}

/// A chunk, and a record in it. Rare kinds of record are chosen as often as common ones.
fn choose_record(dice: &mut Rng, trace: &RawTrace) -> (usize, usize) {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (chunk, records) in trace.chunks.iter().map(|it| &it.records).enumerate() {
        for (at, body) in records.iter().enumerate() {
            let kind = match Record::from_body(body) {
                Ok(Record::Event(event)) => [0, postcard::to_allocvec(&event.kind).unwrap()[0]],
                Ok(Record::Effect(effect)) => [1, postcard::to_allocvec(&effect).unwrap()[0]],
                _ => [2, body.first().copied().unwrap_or(0)],
            };
            by_kind.entry(kind).or_default().push((chunk, at));
        }
    }
    let places = dice.choice(by_kind.values()).unwrap();
    pick(dice, places)
}

/// In a program, headers and code come first, and its symbols and debug information last.
fn change_contents(dice: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..dice.usize(1..6) {
        let Some(last @ 1..) = bytes.len().checked_sub(8) else { return };
        let parts = [(0, 0x400), (0, 0x4000), (last.saturating_sub(0x2000), last), (0, last)];
        let (start, end) = pick(dice, &parts);
        let (at, width) = (dice.usize(start..end.min(last)), pick(dice, &[1, 2, 4, 8]));
        let field = &mut bytes[at / width * width..][..8];
        let value = mutate::number(dice, u64::from_le_bytes(field.try_into().unwrap()));
        field[..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

fn change(dice: &mut Rng, trace: &mut RawTrace) {
    let (chunk, at) = choose_record(dice, trace);
    match dice.u8(..20) {
        0..=3 => change_sections(dice, &mut trace.index),
        4 => change_sections(dice, &mut trace.attachments),
        choice @ (5 | 6) => {
            let names = trace.file_names();
            let name = if choice == 5 { &names[0] } else { dice.choice(&names).unwrap() };
            trace.change_file(name, |bytes| change_contents(dice, bytes));
        }
        7 => trace.is_finished = false,
        8..=10 => {
            let (mut stray, (to, before)) =
                (trace.chunks[chunk].records[at].clone(), choose_record(dice, trace));
            (0..dice.usize(..3)).for_each(|_| change_body(dice, &mut stray));
            trace.chunks[to].records.insert(before, stray);
        }
        _ => change_list(dice, &mut trace.chunks[chunk].records, at, |it| it),
    }
}

fn try_readers(sandbox: &Sandbox, readers: &[&str]) -> Result<String, Finding> {
    let replayed = survives(&mut sandbox.replay(&["run", "./trace"]))?;
    if replayed.stderr.contains("checksum") {
        return Err(Finding::new("the fuzzer has sealed something wrongly", &replayed));
    }
    // They would all refuse it alike.
    let opens = Trace::open(&sandbox.path("trace")).is_ok();
    for reader in readers.iter().filter(|_| opens) {
        let _ = std::fs::remove_file(sandbox.path("packed.retake"));
        behaves(sandbox.replay(&reader.split(' ').collect::<Vec<_>>()).arg("./trace"))?;
    }
    Ok(status(&replayed))
}

#[test]
fn resealed_traces() {
    let sandbox = Sandbox::new();
    sandbox.write("forwards", FORWARDS);
    sandbox.write("backwards", BACKWARDS);
    let programs = if super::seconds().is_some() { &PROGRAMS } else { &PROGRAMS[..QUICK_PROGRAMS] };
    let record = |(number, (source, build, option)): (usize, &(&str, Build, &str))| {
        let program = sandbox.build(source, *build);
        let recorded = sandbox.record(&[option, "-o", "trace", &program]).run();
        // Packing adds the attachments. The system's debug files would make each case slow.
        let copy = match build {
            Build::Musl => "replay pack --sources trace; tar -xf trace.retake -C",
            _ => "cp -r trace/.",
        };
        sandbox.shell(&format!("mkdir seed{number}; {copy} seed{number}"));
        let seed = RawTrace::read(&sandbox.path(format!("seed{number}")));
        seed.write(&sandbox.path("trace"));
        sandbox.replay_trace().repeats(&recorded);
        sandbox.shell("rm -rf trace trace.retake");
        seed
    };
    let seeds: Vec<_> = programs.iter().enumerate().map(record).collect();
    let tally = campaign(&sandbox, 100, |dice| {
        let mut trace = dice.choice(&seeds).unwrap().clone();
        (0..pick(dice, &[1, 1, 2, 4])).for_each(|_| change(dice, &mut trace));
        trace.write(&sandbox.path("trace"));
        try_readers(&sandbox, &[pick(dice, &READERS), pick(dice, &READERS)])
    });
    assert_reached(&tally, &[0, 3, 4]);
}
