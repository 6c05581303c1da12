//! The order of a bundle's blocks.

use super::Heads;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

/// A loop of one block is repeated up to this many instructions, and at most so many times. Each
/// round then ticks on another counter, and so need not wait for the store of the round before.
const UNROLLED_LENGTH: usize = 32;
const MOST_ROUNDS: usize = 4;

#[derive(Clone, Copy)]
pub struct Slot {
    pub head: usize,
    /// Above 0 it is a copy, which only the block before falls into.
    pub round: usize,
}

/// The heads that have blocks. Without weights they keep the guest's order. With them, the
/// heaviest come first, each followed by the way that it most often goes.
pub fn order(heads: &Heads) -> Vec<Slot> {
    let facts = &heads.facts;
    let mut seeds: Vec<_> = (0..facts.len()).filter(|head| !facts[*head].is_left_out).collect();
    if !heads.is_weighted {
        return seeds.into_iter().map(|head| Slot { head, round: 0 }).collect();
    }
    // The block that each is best reached from, so that a chain is laid from its beginning.
    let mut before: Vec<Option<usize>> = vec![None; facts.len()];
    seeds.sort_by_key(|head| Reverse(facts[*head].weight));
    for head in &seeds {
        if let [Some(next), _] = facts[*head].next {
            before[next as usize].get_or_insert(*head);
        }
    }
    let is_free = |from: usize, next: usize| {
        !facts[next].is_left_out && before[next].is_none_or(|best| best == from)
    };

    let (mut order, mut is_placed) = (Vec::new(), vec![false; facts.len()]);
    for seed in seeds {
        if is_placed[seed] {
            continue;
        }
        // A loop is opened at its lowest address, where the guest's own jump back leads.
        let (mut first, mut lowest) = (seed, seed);
        while let Some(earlier) = before[first] {
            if earlier == seed {
                first = lowest;
                break;
            }
            (first, lowest) = (earlier, lowest.min(earlier));
        }
        let mut next = Some(first);
        while let Some(head) = next.filter(|head| !is_placed[*head]) {
            is_placed[head] = true;
            let is_loop = facts[head].next[0] == Some(head as u32);
            let rounds =
                if is_loop { UNROLLED_LENGTH / usize::from(facts[head].length) } else { 1 };
            order.extend((0..rounds.clamp(1, MOST_ROUNDS)).map(|round| Slot { head, round }));
            let mut choices = facts[head].next.into_iter().flatten().map(|next| next as usize);
            next = choices.find(|next| !is_placed[*next] && is_free(head, *next));
        }
    }
    order
}
