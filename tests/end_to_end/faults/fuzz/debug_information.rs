//! A program whose code is intact, so that it replays, and whose debug information is not. The
//! `symbols` crate has such tests of its own; these also go through the debugger's motions.

use super::{behaves, campaign, mutate};
use crate::faults::raw_trace::RawTrace;
use crate::harness::{Build, Sandbox};
use std::fs::File;
use std::ops::Range;

const COMMANDS: &str = "break factorial\nbreak walk.c:14 if value > 1\ncontinue\nbt full\ninfo frame\n\
    finish\nstep 3\nreverse-next 2\nup\ninfo locals\nwatch total\ncontinue\nlist\ndisassemble /s\n\
    ptype chosen\nprint escape\nhistory sink\nreverse-finish\nuntil\nreverse-continue\nlast-write sink\n";

/// The sections that are not loaded, from what `readelf` lists.
fn unloaded(listing: &str) -> Vec<Range<usize>> {
    let range = |line: &str| {
        let fields: Vec<_> = line.split_once("] ")?.1.split_whitespace().collect();
        let number = |index: usize| usize::from_str_radix(fields.get(index)?, 16).ok();
        let (address, offset, size) = (number(2)?, number(3)?, number(4)?);
        (address == 0 && size > 0 && fields[0].starts_with('.')).then_some(offset..offset + size)
    };
    listing.lines().filter_map(range).collect()
}

#[test]
fn damaged_debug_information() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/walk.c", Build::Musl).exits(0);
    let sections = unloaded(&sandbox.shell("mv trace seed; readelf -SW walk").text());
    let seed = RawTrace::read(&sandbox.path("seed"));
    sandbox.write("typed", COMMANDS);
    let tally = campaign(&sandbox, 20, |dice| {
        let mut trace = seed.clone();
        trace.change_file(&seed.file_names()[0], |bytes| {
            for _ in 0..mutate::pick(dice, &[1, 4, 16]) {
                let section = dice.choice(&sections).unwrap().clone();
                let (at, width) = (dice.usize(section.clone()), mutate::pick(dice, &[1, 1, 4, 8]));
                let value = mutate::number(dice, bytes[at].into()).to_le_bytes();
                bytes[at..section.end]
                    .iter_mut()
                    .zip(&value[..width])
                    .for_each(|(old, new)| *old = *new);
            }
        });
        trace.write(&sandbox.path("trace"));
        let typed = File::open(sandbox.path("typed")).unwrap();
        let outcome = behaves(sandbox.replay(&["-q", "./trace"]).stdin(typed))?;
        Ok(if outcome.text().contains("walk.c:") { "lines" } else { "no lines" }.into())
    });
    assert!(tally.contains_key("lines"));
}
