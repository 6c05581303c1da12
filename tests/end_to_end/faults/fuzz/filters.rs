//! A program's own seccomp filters, which the recorder interprets. The kernel is the oracle.

use super::mutate::{self, pick};
use super::{Finding, campaign, survives};
use crate::harness::{Build, Run, Sandbox};
use fastrand::Rng;
use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_OR, BPF_RET};
use std::fs::{self, File};

/// As in `filtered.c`.
const LENGTH: usize = 16;
const REFUSED: &str = "255";
const FILTERS_IN_A_CASE: usize = 20;

fn instruction(code: u32, [if_true, if_false]: [u8; 2], constant: u32) -> [u8; 8] {
    let jumps = u64::from(if_true) << 16 | u64::from(if_false) << 24;
    (u64::from(code) | jumps | u64::from(constant) << 32).to_le_bytes()
}

/// Most are valid. No jump passes the end of the filter, unless it is one of the others.
fn any_instruction(dice: &mut Rng) -> [u8; 8] {
    let (source, number) = (pick(dice, &[0, libc::BPF_X]), mutate::number(dice, 0) as u32);
    let (code, constant) = match dice.u8(..40) {
        0 => (dice.u32(..256), number),
        1..=8 => (BPF_LD | BPF_ABS, 4 * dice.u32(..16)),
        9..=14 => (dice.u32(..2) | pick(dice, &[libc::BPF_IMM, libc::BPF_LEN]), number),
        15 | 16 => (pick(dice, &[libc::BPF_ST, libc::BPF_STX]), dice.u32(..2)),
        17 => (dice.u32(..2) | libc::BPF_MEM, dice.u32(..2)),
        18..=20 => (libc::BPF_MISC | pick(dice, &[0, 0x80]), 0),
        21..=26 => (BPF_JMP | dice.u32(1..5) << 4 | source, number),
        _ => (BPF_ALU | pick(dice, &[0, 1, 2, 3, 4, 5, 6, 7, 10]) << 4 | source, 1 + number % 31),
    };
    instruction(code, [dice.u8(..2), dice.u8(..2)], constant)
}

/// It judges only `splice`, and gives a few bits of its result as the error.
fn filter(dice: &mut Rng) -> Vec<u8> {
    let plain = |code, constant| instruction(code, [0, 0], constant);
    let mut filter = vec![
        plain(BPF_LD | BPF_ABS, 0),
        instruction(BPF_JMP | BPF_JEQ, [1, 0], libc::SYS_splice as u32),
        plain(BPF_RET, libc::SECCOMP_RET_ALLOW),
    ];
    filter.resize_with(LENGTH - 3, || any_instruction(dice));
    filter.extend([
        plain(BPF_ALU | BPF_AND, 0x7f),
        plain(BPF_ALU | BPF_OR, libc::SECCOMP_RET_ERRNO),
        plain(BPF_RET | BPF_A, 0),
    ]);
    filter.concat()
}

#[test]
fn seccomp_filters() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("faults/filtered.c", Build::Static);
    let tally = campaign(&sandbox, 5, |dice| {
        let filters: Vec<_> = (0..FILTERS_IN_A_CASE).flat_map(|_| filter(dice)).collect();
        sandbox.write("filters", filters);
        let input = || File::open(sandbox.path("filters")).unwrap();
        let native = sandbox.command(&program).stdin(input()).run().exits(0).text();
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        let recorded = survives(sandbox.record(&["-o", "trace", &program]).stdin(input()))?;
        let text = recorded.text();
        let agrees = |(native, recorded)| native == REFUSED || native == recorded;
        if text.lines().count() < FILTERS_IN_A_CASE || !native.lines().zip(text.lines()).all(agrees)
        {
            return Err(Finding("another verdict".into(), format!("{native}{recorded}")));
        }
        Ok(if native.lines().any(|it| it != REFUSED) { "accepted" } else { "all refused" }.into())
    });
    assert!(tally.contains_key("accepted"));
}
