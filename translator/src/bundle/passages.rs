//! Lets one check stand for accesses in later blocks of a weighted bundle.
//!
//! A **passage** is a series of blocks of which only the first can be entered. Each of the others is
//! reached only from the one before. Code that comes there from elsewhere is translated apart.

use super::Heads;
use super::loops::Step;
use crate::Entry;

/// A passage has at most this many instructions, since planning its checks is quadratic.
const LONGEST: usize = 128;

/// How many of `steps`, of which there is one at least, make up the first passage.
pub fn first_length(steps: &[Step], heads: &Heads) -> usize {
    let mut instructions = heads.traffic[steps[0].head].length;
    let joins = |pair: &&[Step]| {
        instructions += heads.traffic[pair[1].head].length;
        instructions <= LONGEST && is_only_fallen_into(pair[0], pair[1], heads)
    };
    1 + steps.windows(2).take_while(joins).count()
}

fn is_only_fallen_into(before: Step, step: Step, heads: &Heads) -> bool {
    let (from, to) = (&heads.traffic[before.head], &heads.traffic[step.head]);
    let facts = &heads.facts[step.head];
    if step.copy != 0 {
        return !(step.copy == 1 && facts.prepays);
    }
    let has_one_way_in = match from.ends_indirectly {
        true => to.ways_in == 0 && facts.is_guessed,
        false => to.ways_in == 1 && !facts.has(Entry::Indirect),
    };
    // More weight than the block before can explain has come from elsewhere.
    let explained = from.weight / 8..=from.weight.saturating_add(from.weight / 16);
    before.copy == 0
        && from.next.contains(&Some(step.head as u32))
        && has_one_way_in
        && !facts.has(Entry::Ticking)
        && explained.contains(&to.weight)
}
