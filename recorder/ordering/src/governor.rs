//! Chooses between serial and parallel recording, by trying both.
//!
//! Checks slow each thread down by a factor that depends on the code, and sharing costs more, so
//! whether several cores pay is measured, as ticks for each unit of time.

/// All times are in nanoseconds.
const MILLISECOND: u64 = 1_000_000;
/// How long one measurement takes.
const PERIOD: u64 = 4 * MILLISECOND;
/// A trial that is close goes on for up to this many periods, since one alone is noisy.
const LONGEST_TRIAL: u64 = 4;
/// The wait before the next trial starts here, and grows each time that a trial changes nothing.
const FIRST_WAIT: u64 = 40 * MILLISECOND;
/// It is longer by this much while parallel mode stays ahead of what serial mode last did, unless
/// its threads only take turns. Its lead is then likelier to come from a serial mode that was not warm.
const RESPITE: u64 = 1000 * MILLISECOND;
const LONGEST_WAIT: u64 = 2000 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Settled,
    /// The other mode has just begun, and is still translating and missing.
    WarmingUp,
    /// With the sum of its rates so far.
    OnTrial {
        periods: u64,
        total: u64,
    },
}

#[derive(Debug)]
pub struct Governor {
    is_parallel: bool,
    phase: Phase,
    /// The time and the tick count at which this measurement began.
    since: (u64, u64),
    /// For how much of it a thread ran while another wanted to.
    contested: u64,
    /// Of the settled mode, averaged over its last few periods.
    rate: u64,
    /// Of the other mode, when it was last measured.
    beaten: u64,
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
            rate: 0,
            beaten: 0,
            next_trial: 0,
            // Threads that are only starting often lose the first trial, so the second comes soon.
            wait: PERIOD,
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
            Phase::Settled => {
                let is_first = self.rate == 0 || !(self.is_parallel || is_crowded);
                self.rate = if is_first { rate } else { self.rate - self.rate / 4 + rate / 4 };
                let is_ahead = self.is_parallel && !is_crowded && self.rate > self.beaten;
                let due = self.next_trial + if is_ahead { RESPITE } else { 0 };
                if now >= due && (self.is_parallel || is_crowded) {
                    (self.is_parallel, self.phase) = (!self.is_parallel, Phase::WarmingUp);
                }
            }
            Phase::WarmingUp => self.phase = Phase::OnTrial { periods: 0, total: 0 },
            Phase::OnTrial { periods, total } => {
                let (periods, total) = (periods + 1, total.saturating_add(rate));
                let tried = total / periods;
                // Only parallel mode is slow to begin, so only that may come from behind.
                let is_open = self.is_parallel || (is_crowded && tried > self.rate);
                if is_open && self.is_close(tried) && periods < LONGEST_TRIAL {
                    self.phase = Phase::OnTrial { periods, total };
                } else {
                    self.settle(now, tried, is_crowded);
                }
            }
        }
    }

    fn is_close(&self, tried: u64) -> bool {
        tried.abs_diff(self.rate) < tried.max(self.rate) / 3
    }

    fn settle(&mut self, now: u64, tried: u64, is_crowded: bool) {
        let (serial, parallel) =
            if self.is_parallel { (self.rate, tried) } else { (tried, self.rate) };
        // The settled mode wins a tie, and serial recording wins if threads did not compete.
        let winner = match self.is_parallel {
            true => parallel > serial + serial / 16,
            false => is_crowded && serial <= parallel + parallel / 16,
        };
        self.beaten = if winner { serial } else { parallel };
        if winner == self.is_parallel {
            (self.rate, self.wait) = (tried, FIRST_WAIT);
        } else {
            // Such a trial has cost little, and may have been too short.
            let was_near_miss = self.is_parallel && self.is_close(tried);
            let wait = if was_near_miss {
                self.wait + (self.wait / 4).max(3 * PERIOD)
            } else {
                self.wait * 4
            };
            self.wait = wait.min(LONGEST_WAIT);
        }
        (self.is_parallel, self.phase, self.next_trial) = (winner, Phase::Settled, now + self.wait);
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
    fn one_slow_period_does_not_lose_a_close_trial() {
        let governor = &mut Governor::default();
        let mut ticks = 0;
        for rate in [100, 50, 85, 130, 130, 130] {
            ticks += rate * 1000;
            governor.note_contest(PERIOD);
            governor.review(governor.next_review(), ticks);
        }
        assert_eq!((governor.phase, governor.is_parallel()), (Phase::Settled, true));
    }

    #[test]
    fn a_winner_is_left_in_peace_until_it_slows_down() {
        let governor = &mut Governor::default();
        simulate(governor, 3, [100_000, 150_000], true);
        assert_eq!(simulate(governor, 80, [100_000, 150_000], true), 100);
        assert!(simulate(governor, 12, [100_000, 50_000], true) <= 34);
    }

    #[test]
    fn threads_that_take_turns_in_parallel_mode_get_no_respite() {
        let governor = &mut Governor::default();
        simulate(governor, 3, [100_000, 150_000], true);
        let periods = (1..80).find(|_| {
            governor.note_contest(PERIOD);
            governor.review(governor.next_review(), governor.since.1 + 150_000);
            !governor.is_parallel()
        });
        assert_eq!(periods, Some(FIRST_WAIT / PERIOD));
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
