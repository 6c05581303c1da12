//! Lets one check stand for accesses in later blocks of a weighted bundle.
//!
//! A **run** is a series of blocks of which only the first can be entered. Each of the others is
//! reached by falling out of the one before. Code that comes to one from elsewhere is translated apart.

use super::Facts;
use super::loops::Step;
use crate::Entry;

/// A run has at most this many instructions, since planning its checks is quadratic.
const LONGEST: usize = 128;

/// How many of `steps`, of which there is one at least, make up the first run.
pub fn first_length(steps: &[Step], facts: &[Facts]) -> usize {
    let mut instructions = usize::from(facts[steps[0].head].length);
    let joins = |pair: &&[Step]| {
        instructions += usize::from(facts[pair[1].head].length);
        instructions <= LONGEST && is_only_fallen_into(pair[0], pair[1], facts)
    };
    1 + steps.windows(2).take_while(joins).count()
}

fn is_only_fallen_into(before: Step, step: Step, facts: &[Facts]) -> bool {
    let (from, to) = (&facts[before.head], &facts[step.head]);
    if step.copy != 0 {
        return !(step.copy == 1 && to.prepays);
    }
    let has_one_way_in = match from.guesses {
        true => to.ways_in == 0,
        false => to.ways_in == 1 && !to.has(Entry::Indirect),
    };
    // More weight than the block before can explain has come from elsewhere.
    let explained = from.weight / 8..=from.weight.saturating_add(from.weight / 16);
    before.copy == 0
        && from.next.contains(&Some(step.head as u32))
        && has_one_way_in
        && !to.has(Entry::Ticking)
        && explained.contains(&to.weight)
}
