//! The order of a bundle's blocks.

use super::Heads;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

/// The heads that have blocks. Without weights they keep the guest's order. With them, the
/// heaviest come first, each followed by the way that it most often goes.
pub fn order(heads: &Heads) -> Vec<usize> {
    let Heads { facts, traffic, .. } = heads;
    let mut seeds: Vec<_> = (0..facts.len()).filter(|head| !facts[*head].is_left_out).collect();
    if !heads.is_weighted {
        return seeds;
    }
    // The block that each is best reached from, so that a chain is laid from its beginning.
    let mut before: Vec<Option<usize>> = vec![None; facts.len()];
    seeds.sort_by_key(|head| Reverse(traffic[*head].weight));
    for head in &seeds {
        if let [Some(next), _] = traffic[*head].next {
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
            order.push(head);
            let mut choices = traffic[head].next.into_iter().flatten().map(|next| next as usize);
            next = choices.find(|next| !is_placed[*next] && is_free(head, *next));
        }
    }
    order
}
