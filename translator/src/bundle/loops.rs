//! Unrolls the short loops of a weighted bundle.
//!
//! The blocks of a loop stand once as they are, and then several times as **copies**. The branch into
//! the first copy **prepays** the ticks of all of them, and whatever leaves a copy early takes a
//! **refund** of those that did not happen. If the counter cannot pay, the task polls, and goes on
//! in the blocks as they are.

use super::Heads;
use super::traffic::Traffic;
use alloc::vec::Vec;

/// The copies of a loop have at most this many instructions together.
const UNROLLED_LENGTH: usize = 32;
pub const MOST_COPIES: u8 = 4;
/// Copies take room, and a refund costs more than a tick. So they are only for a loop that was seen
/// this often, and that goes round so many times on average.
const LEAST_WEIGHT: u32 = 24;
const LEAST_TRIPS: u32 = 4;

/// A block in the order of a bundle's code.
#[derive(Clone, Copy)]
pub struct Step {
    pub head: usize,
    /// Above 0 it is in that copy of a loop.
    pub copy: u8,
    /// How many ticks have been counted there that are still to come.
    pub prepaid: u8,
}

/// Adds the copies to `order`, and marks the heads that prepay.
pub fn unroll(order: &[usize], heads: &mut Heads) -> Vec<Step> {
    let (mut steps, mut unclaimed) = (Vec::with_capacity(order.len()), 0);
    for (place, head) in order.iter().enumerate() {
        steps.push(Step { head: *head, copy: 0, prepaid: 0 });
        let Some(lap) = lap_at_end_of(&order[unclaimed..=place], &heads.traffic) else { continue };
        let copies = copies_for(lap, &heads.traffic);
        if copies < 2 {
            continue;
        }
        unclaimed = place + 1;
        // Paying overwrites the flags. Without it each copy ticks on another counter, and so at least
        // need not wait for the store of the one before.
        let prepays = heads.facts[lap[0]].flags == 0;
        heads.facts[lap[0]].prepays = prepays;
        for copy in 1..=copies - u8::from(!prepays) {
            let prepaid = if prepays { copies - copy } else { 0 };
            steps.extend(lap.iter().map(|head| Step { head: *head, copy, prepaid }));
        }
    }
    steps
}

/// The last blocks of `order`, if they run in a circle that ticks only where it closes.
fn lap_at_end_of<'a>(order: &'a [usize], traffic: &[Traffic]) -> Option<&'a [usize]> {
    let last = traffic.get(*order.last()?)?;
    let top = last.ticks_to.filter(|top| last.next[0] == Some(*top))? as usize;
    let blocks = 1 + order.iter().rev().take(UNROLLED_LENGTH).position(|head| *head == top)?;
    let lap = &order[order.len() - blocks..];
    let leads_on = |pair: &[usize]| {
        let (from, to) = (&traffic[pair[0]], Some(pair[1] as u32));
        from.next.contains(&to) && from.ticks_to != to
    };
    (lap.windows(2).all(leads_on) && lap.iter().all(|head| traffic[*head].is_simple)).then_some(lap)
}

fn copies_for(lap: &[usize], traffic: &[Traffic]) -> u8 {
    let (weight, repeats) = (traffic[lap[0]].weight, traffic[lap[lap.len() - 1]].ticking_weight);
    if weight < LEAST_WEIGHT || weight.saturating_sub(repeats) > weight / LEAST_TRIPS {
        return 0;
    }
    let length: usize = lap.iter().map(|head| traffic[*head].length).sum();
    (UNROLLED_LENGTH / length).min(MOST_COPIES.into()) as u8
}
