//! Where control goes from each head of a weighted bundle, and how often.

use super::{Favourite, Heads};
use crate::block::{Action, Decoded};
use crate::{Entry, analysis};
use iced_x86::OpKind;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// How often it was seen to run.
    pub weight: u32,
    /// How much of that was by a conditional branch that ticks.
    pub looping_weight: u32,
    pub favourite: Favourite,
    /// How many direct branches and blocks of the bundle lead to it.
    pub ways_in: u32,
    /// The heads that can run after it, the likelier first.
    pub next: [Option<u32>; 2],
    /// The head to which its last instruction branches with a tick, and how often it was seen to.
    pub ticks_to: Option<u32>,
    pub ticking_weight: u32,
    /// How many instructions its block has.
    pub length: usize,
    /// It can leave only by a fault, a failed check or a plain jump, and nothing else in it ticks.
    pub is_simple: bool,
    pub ends_indirectly: bool,
}

impl Heads {
    /// Finds what follows a block that has no branch before its end.
    pub(super) fn weigh(&mut self, from: usize, block: &Decoded, falls_through: bool) {
        let Some(last) = block.instructions.last() else { return };
        let is_branch = block.actions.last() == Some(&Action::Branch);
        let is_direct = is_branch && last.op0_kind() == OpKind::NearBranch64;
        let taken = self.index_of(last.near_branch_target()).filter(|_| is_direct);
        let passed = self.index_of(block.end).filter(|_| falls_through);
        let Traffic { weight, favourite, .. } = self.traffic[from];
        let favoured = self.index_of(self.start + u64::from(favourite.offset));
        let all = &mut self.traffic;
        [taken, passed].into_iter().flatten().for_each(|to| all[to].ways_in += 1);
        if let Some(next) = passed.filter(|_| !is_branch) {
            // Samples count only the arrivals by a branch.
            all[next].weight = all[next].weight.saturating_add(weight);
            all[next].favourite.add(favourite);
        }
        if let Some(target) = taken.filter(|_| Entry::of(last).ticks()) {
            let times = weight.saturating_sub(passed.map_or(0, |next| all[next].weight));
            let looping = &mut all[target].looping_weight;
            *looping = looping.saturating_add(if falls_through { times } else { 0 });
            (all[from].ticks_to, all[from].ticking_weight) = (Some(target as u32), times);
        }

        // The target's weight says little, as other paths often join there.
        let is_mostly_passed = |next: usize| taken.is_none() || all[next].weight > weight / 2;
        let next = if is_branch && !is_direct {
            [favoured.filter(|_| favourite.lead > weight - weight / 4), None]
        } else if passed.is_some_and(is_mostly_passed) {
            [passed, taken]
        } else {
            [taken, passed]
        };
        let own = &mut all[from];
        own.next = next.map(|next| Some(next? as u32));
        (own.length, own.ends_indirectly) = (block.instructions.len(), is_branch && !is_direct);
        own.is_simple =
            block.instructions.iter().zip(&block.actions).all(|(it, action)| match action {
                Action::Run => !analysis::is_repeated(it),
                Action::Branch => it.is_jcc_short_or_near() || it.is_jmp_short_or_near(),
                _ => false,
            });
    }

    /// Decides, once the order is known, which blocks guess and which prologues stand apart.
    pub fn arrange(&mut self, order: &[usize]) {
        for (facts, traffic) in self.facts.iter_mut().zip(&self.traffic) {
            facts.seldom_loops = traffic.looping_weight < traffic.weight / 2;
        }
        for &[from, to] in order.array_windows() {
            let Some(own) = self.traffic.get(from) else { return };
            let is_likely =
                own.next[0] == Some(to as u32) && own.weight > self.traffic[to].weight / 2;
            if own.ends_indirectly && is_likely {
                (self.facts[from].guesses, self.facts[to].is_guessed) = (true, true);
            }
        }
    }
}
