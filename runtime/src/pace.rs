//! Shares ticks out among the counters by how fast each has been running down.
//!
//! A task stops at a tick by polling before it, again and again. With equal shares, a loop that
//! draws on one counter would get only a seventeenth of the way each time.

use retake_translator::context::COUNTERS;

/// The weights of one stretch add up to this.
const WHOLE: u64 = 1 << 10;
/// Each counter is given this much more, as the guest may turn to other code.
const FLOOR: u64 = WHOLE / 64;
/// No more ticks are shared out at once, so that nothing overflows.
const MOST_TICKS: u64 = 1 << 32;
const FRACTION_BITS: u32 = 16;

#[derive(Default)]
pub struct Pace {
    given: [u64; COUNTERS],
    weights: [u64; COUNTERS],
}

impl Pace {
    /// Sets `counters` so that one runs out after at most `ticks`, which is not 0.
    #[inline]
    pub fn share_out(&mut self, counters: &mut [u64; COUNTERS], ticks: u64) {
        // Wrong if the counters have been set otherwise since, which costs only a poll or two.
        let used: [u64; COUNTERS] =
            core::array::from_fn(|it| self.given[it].saturating_sub(counters[it]));
        let scale = (WHOLE << (2 * FRACTION_BITS)) / used.iter().sum::<u64>().max(1);
        for (weight, used) in self.weights.iter_mut().zip(used) {
            *weight = (*weight + ((used * scale) >> (2 * FRACTION_BITS)) + FLOOR) / 2;
        }
        // All but the one that runs out keep at least 1.
        let spare = ticks.min(MOST_TICKS) - 1;
        let unit = (spare << FRACTION_BITS) / self.weights.iter().sum::<u64>();
        self.given = self.weights.map(|weight| 1 + ((weight * unit) >> FRACTION_BITS));
        *counters = self.given;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many polls it takes to run exactly `ticks`.
    fn polls_for(pace: &mut Pace, mut ticks: u64, mut pick: impl FnMut() -> usize) -> u32 {
        let (mut counters, mut polls) = ([1; COUNTERS], 0);
        while ticks != 0 {
            pace.share_out(&mut counters, ticks);
            assert!(counters.iter().map(|counter| counter - 1).sum::<u64>() < ticks);
            while !counters.contains(&0) {
                counters[pick()] -= 1;
                ticks -= 1;
            }
            polls += 1;
        }
        polls
    }

    #[test]
    fn a_tick_is_reached_in_few_polls_and_never_passed() {
        let (mut rng, mut pace) = (fastrand::Rng::with_seed(1), Pace::default());
        for busy in [1, 2, 5, COUNTERS] {
            let first = rng.usize(..COUNTERS);
            let polls = polls_for(&mut pace, 100_000, || (first + rng.usize(..busy)) % COUNTERS);
            assert!(polls < 50, "{polls} polls with {busy} counters in use");
        }
    }

    #[test]
    fn any_distance_can_be_shared_out() {
        let (mut pace, mut counters) = (Pace::default(), [1; COUNTERS]);
        for ticks in [u64::MAX, 1, u64::MAX, u64::MAX, 2] {
            pace.share_out(&mut counters, ticks);
            assert!(counters.iter().map(|counter| counter - 1).sum::<u64>() < ticks);
            counters.fill(0);
        }
    }
}
