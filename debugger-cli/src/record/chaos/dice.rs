//! The random choices that plans are made of.

use retake_trace_format::chaos::{Aim, Rules, Trigger};
use std::time::Duration;

/// Stands for "until no other thread can run", and for "on every occasion".
pub const UNLIMITED: u64 = u64::MAX;

pub struct Dice {
    pub seed: u64,
    pub budget: Duration,
    pub random: fastrand::Rng,
}

impl Dice {
    pub fn new(seed: u64, budget: Duration) -> Self {
        let mixed = blake3::hash(&seed.to_le_bytes()).as_bytes().first_chunk().copied();
        let random = fastrand::Rng::with_seed(u64::from_le_bytes(mixed.unwrap_or_default()));
        Self { seed, budget, random }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    /// Every order of magnitude is as likely.
    pub fn spread(&mut self, low: u64, high: u64) -> u64 {
        let low = low.clamp(1, high.max(1)) as f64;
        (low * ((high as f64 + 1.0) / low).powf(self.random.f64())) as u64
    }

    /// An index, by weight. `None` if all weigh nothing.
    pub fn weighted(&mut self, weights: &[f64]) -> Option<usize> {
        at_fraction(weights, self.random.f64())
    }

    /// The same, but successive seeds go through the choices evenly, whatever their stride.
    pub fn rotated(&self, weights: &[f64]) -> Option<usize> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        at_fraction(weights, (self.seed.wrapping_mul(GOLDEN_RATIO) >> 11) as f64 / 2f64.powi(53))
    }

    fn share_of_budget(&self, parts: u32) -> u64 {
        (self.budget / parts).as_nanos().min(u64::MAX.into()) as u64
    }

    /// Threads take fair turns. A run takes about `ticks`.
    pub fn fair_rules(&mut self, ticks: u64) -> Rules {
        let grace = [200_000, 200_000, 3_000_000, UNLIMITED][self.random.usize(..4)];
        Rules {
            seed: self.random.u64(..),
            first_turn: self.spread(3_000, 100_000),
            ranked_from: UNLIMITED,
            longest_turn: self.spread(ticks / 4, 2 * ticks).clamp(100_000, 20_000_000),
            grace,
            overlaps: self.chance(0.3),
        }
    }

    /// On which of about `total` occasions: the first, a stride and a count. The first and the last
    /// are where programs start up and shut down.
    pub fn occasions(&mut self, total: u64) -> (u64, u64, u64) {
        let total = total.max(1);
        let from_an_end = self.spread(1, total.min(8)) - 1;
        match self.random.u32(..10) {
            0 | 1 => (from_an_end, 1, 1),
            2..=4 => (total - 1 - from_an_end, 1, UNLIMITED),
            5 | 6 => (self.random.u64(..total), 1, self.spread(1, 4)),
            7 => (self.random.u64(..total), 1, UNLIMITED),
            _ => (0, self.spread(1, total / 16), UNLIMITED),
        }
    }

    /// A pause at a trigger that comes about `total` times, in a run of about `ticks`.
    pub fn pause(&mut self, trigger: Trigger, total: u64, ticks: u64) -> Aim {
        let (first, stride, count) = self.occasions(total);
        let times = (total.saturating_sub(first) / stride).clamp(1, count);
        // A series of pauses is spread over the run, and one alone may outlast the other threads.
        let longest = (2 * ticks / times).max(1000);
        let ticks = if self.chance(0.4) { UNLIMITED } else { self.spread(longest / 16, longest) };
        Aim {
            trigger,
            first,
            stride,
            count,
            ticks,
            nanoseconds: self.share_of_budget(3),
            ..Aim::default()
        }
    }

    /// How long to wait for something that ticks do not measure: a signal, or another process.
    pub fn real_time(&mut self, run: Duration) -> u64 {
        let longest = self.share_of_budget(3).min(4 * run.as_nanos().max(5_000_000) as u64);
        self.spread(longest / 8, longest)
    }
}

fn at_fraction(weights: &[f64], fraction: f64) -> Option<usize> {
    let mut left = fraction * weights.iter().sum::<f64>();
    let reaches = |weight: &f64| {
        left -= weight;
        left < 0.0
    };
    weights.iter().position(reaches).or_else(|| weights.iter().rposition(|it| *it > 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shard_rotates_through_every_choice() {
        for stride in 1..=16 {
            let mut counts = [0; 4];
            for seed in (7..).step_by(stride).take(100) {
                counts[Dice::new(seed, Duration::ZERO).rotated(&[2.0, 0.0, 1.0, 1.0]).unwrap()] +=
                    1;
            }
            let is_near = |count: i32, wanted: i32| (count - wanted).abs() <= 5;
            assert!(
                counts.into_iter().zip([50, 0, 25, 25]).all(|(a, b)| is_near(a, b)),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn an_aim_can_always_be_met() {
        let mut dice = Dice::new(1, Duration::from_millis(200));
        for total in [0, 1, 2, 9, 1000, u64::from(u32::MAX)].repeat(200) {
            let aim = dice.pause(Trigger::Code, total, total);
            assert!(aim.first < total.max(1) && aim.takes(aim.first), "{aim:?} of {total}");
        }
    }
}
