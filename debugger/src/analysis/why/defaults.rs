//! Finds the branches that leave a constant in a register.
//!
//! Compilers set one outcome ahead of a branch, and the other behind it. Nothing that runs then
//! depends on the branch, and yet it has decided the value.

use super::flows::written_registers;
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic};
use retake_symbols::Function;
use retake_symbols::flow::Transfer;
use std::collections::HashMap;

const CALLER_SAVED: u64 = 0b1111_1100_0111;
/// Of the instructions between a branch and the place where the outcomes meet.
const MAX_STRETCH: usize = 64;

/// For each general register, the one instruction whose constant it holds on every way here.
type Constants = [Option<u32>; 16];

fn sets_constant(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Mov => instruction.try_immediate(1).is_ok(),
        Mnemonic::Xor => instruction.op0_register() == instruction.op1_register(),
        _ => false,
    }
}

/// For each step, the registers that it writes and whether it puts a constant there.
fn effects(function: &Function) -> Vec<(u64, bool)> {
    let (mut factory, mut found) = (InstructionInfoFactory::new(), HashMap::new());
    for (start, code) in function.code() {
        for it in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
            found.insert(it.ip(), (written_registers(&mut factory, &it), sets_constant(&it)));
        }
    }
    let steps = function.flow().steps().iter();
    steps
        .map(|step| match step.transfer {
            Transfer::Call(_) => (CALLER_SAVED, false),
            _ => found.get(&step.address).copied().unwrap_or((u64::MAX, false)),
        })
        .collect()
}

/// Before each step that can be reached.
fn constants(
    effects: &[(u64, bool)],
    successors: &[Vec<usize>],
    entry: usize,
) -> Vec<Option<Constants>> {
    let (mut before, mut pending) = (vec![None; effects.len()], vec![(entry, [None; 16])]);
    while let Some((index, new)) = pending.pop() {
        let old: Option<Constants> = before[index];
        let met =
            old.map_or(new, |old| std::array::from_fn(|it| old[it].filter(|_| old[it] == new[it])));
        if before[index].replace(met) != Some(met) {
            let (writes, is_constant) = effects[index];
            let after = std::array::from_fn(|it| match writes >> it & 1 {
                0 => met[it],
                _ => is_constant.then_some(index as u32),
            });
            pending.extend(successors[index].iter().map(|next| (*next, after)));
        }
    }
    before
}

/// By a branch's address, the registers whose constant meets another value right after it.
pub fn of(function: &Function, predecessors: &[Vec<usize>]) -> HashMap<u64, u64> {
    let (steps, effects) = (function.flow().steps(), effects(function));
    let mut successors = vec![Vec::new(); steps.len()];
    for (index, own) in predecessors.iter().enumerate() {
        own.iter().for_each(|it| successors[*it].push(index));
    }
    let entry = steps.iter().position(|step| step.address == function.entry);
    let before = entry.map_or(Vec::new(), |entry| constants(&effects, &successors, entry));
    let meeting = |own: &Constants, first: usize| {
        let only_next =
            |it: &usize| successors[*it].first().copied().filter(|_| successors[*it].len() == 1);
        let (mut met, mut written) = (0, 0);
        for index in std::iter::successors(Some(first), only_next).take(MAX_STRETCH) {
            let there = before[index].unwrap_or(*own);
            let differing = (0..16).filter(|it| own[*it].is_some() && own[*it] != there[*it]);
            met |= differing.fold(0, |all, it| all | 1 << it) & !written;
            written |= effects[index].0;
        }
        met
    };
    let branches = before.iter().zip(steps).zip(&successors);
    branches
        .filter(|((_, step), _)| matches!(step.transfer, Transfer::Branch(_)))
        .filter_map(|((own, step), next)| {
            let own = own.as_ref()?;
            Some((step.address, next.iter().fold(0, |all, it| all | meeting(own, *it))))
        })
        .collect()
}
