//! Chooses between serial and parallel recording, by trying both.
//!
//! Checks slow each thread down by a factor that depends on the code, and sharing costs more, so
//! whether several cores pay is measured, as ticks for each unit of time.

/// All times are in nanoseconds.
const MILLISECOND: u64 = 1_000_000;
/// How long one measurement takes.
const PERIOD: u64 = 4 * MILLISECOND;
/// The wait before the next trial starts here, and grows each time that a trial changes nothing.
const FIRST_WAIT: u64 = 40 * MILLISECOND;
const LONGEST_WAIT: u64 = 2000 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Settled,
    /// The other mode has just begun, and is still translating and missing. With the rate to beat.
    WarmingUp(u64),
    OnTrial(u64),
}

#[derive(Debug)]
pub struct Governor {
    is_parallel: bool,
    phase: Phase,
    /// The time and the tick count at which this measurement began.
    since: (u64, u64),
    /// For how much of it a thread ran while another wanted to.
    contested: u64,
    next_trial: u64,
    wait: u64,
}

impl Default for Governor {
    fn default() -> Self {
        Self {
            is_parallel: false,
            phase: Phase::Settled,
            since: (0, 0),
            contested: 0,
            next_trial: 0,
            wait: FIRST_WAIT,
        }
    }
}

impl Governor {
    pub fn is_parallel(&self) -> bool {
        self.is_parallel
    }

    pub fn note_contest(&mut self, length: u64) {
        self.contested += length;
    }

    pub fn next_review(&self) -> u64 {
        self.since.0 + PERIOD
    }

    /// `ticks` is the sum of the tasks' clocks.
    pub fn review(&mut self, now: u64, ticks: u64) {
        let (began, ticks_before) = core::mem::replace(&mut self.since, (now, ticks));
        let elapsed = now.saturating_sub(began).max(1);
        let rate = ticks.saturating_sub(ticks_before).saturating_mul(MILLISECOND) / elapsed;
        let is_crowded = core::mem::take(&mut self.contested) > elapsed / 2;
        match self.phase {
            Phase::Settled if now >= self.next_trial && (self.is_parallel || is_crowded) => {
                self.is_parallel ^= true;
                self.phase = Phase::WarmingUp(rate);
            }
            Phase::Settled => {}
            Phase::WarmingUp(before) => self.phase = Phase::OnTrial(before),
            Phase::OnTrial(before) => {
                let (serial, parallel) =
                    if self.is_parallel { (before, rate) } else { (rate, before) };
                // Serial recording wins a tie, and any period in which threads did not compete.
                let winner = parallel > serial + serial / 8 && (self.is_parallel || is_crowded);
                self.wait = if winner == self.is_parallel {
                    FIRST_WAIT
                } else {
                    LONGEST_WAIT.min(self.wait * 3)
                };
                (self.is_parallel, self.phase, self.next_trial) =
                    (winner, Phase::Settled, now + self.wait);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of `periods` spent in parallel, in percent, at these ticks a period.
    fn simulate(
        governor: &mut Governor,
        periods: u64,
        [serial, parallel]: [u64; 2],
        is_crowded: bool,
    ) -> u64 {
        let in_parallel = (0..periods).filter(|_| {
            let was_parallel = governor.is_parallel();
            governor.note_contest(if is_crowded && !was_parallel { PERIOD } else { 0 });
            governor.review(
                governor.next_review(),
                governor.since.1 + if was_parallel { parallel } else { serial },
            );
            was_parallel
        });
        in_parallel.count() as u64 * 100 / periods
    }

    #[test]
    fn it_follows_the_faster_mode_in_both_directions() {
        let governor = &mut Governor::default();
        assert_eq!(simulate(governor, 1000, [100, 900], false), 0);
        assert!(simulate(governor, 1000, [100, 180], true) >= 97);
        assert!(simulate(governor, 10_000, [100, 60], true) <= 6);
        assert!(simulate(governor, 10_000, [100, 180], true) >= 93);
        assert!(simulate(governor, 10_000, [100, 180], false) <= 50);
    }
}
