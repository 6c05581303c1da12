//! What a number of failures says about their rate.

/// The chance that a statement is wrong.
const DOUBT: f64 = 0.05;

/// With no failure in `runs`, the rate is below this.
pub fn upper_bound(runs: u64) -> f64 {
    1.0 - DOUBT.powf(1.0 / runs as f64)
}

/// Clopper and Pearson's interval, which is never too narrow.
pub fn interval(failures: u64, runs: u64) -> [f64; 2] {
    let highest = |failures: u64| {
        let (mut low, mut high) = (0.0, 1.0);
        for _ in 0..50 {
            let rate = f64::midpoint(low, high);
            if at_most(failures, runs, rate) > DOUBT / 2.0 { low = rate } else { high = rate }
        }
        if failures == runs { 1.0 } else { high }
    };
    [1.0 - highest(runs - failures), highest(failures)]
}

/// The chance of no more than so many failures.
fn at_most(failures: u64, runs: u64, rate: f64) -> f64 {
    let log_odds = rate.ln() - (-rate).ln_1p();
    let mut log_chance = runs as f64 * (-rate).ln_1p();
    let mut sum = log_chance.exp();
    for count in 1..=failures {
        log_chance += ((runs - count + 1) as f64 / count as f64).ln() + log_odds;
        sum += log_chance.exp();
    }
    sum
}

/// With two significant digits.
pub fn percent(rate: f64) -> String {
    let decimals = if rate > 0.0 { (-1.0 - rate.log10().floor()).max(0.0) } else { 0.0 };
    format!("{:.*}%", decimals as usize, rate * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_beta_distribution() {
        for (failures, runs, wanted) in [
            (0, 10, [0.0, 0.30850]),
            (1, 10, [0.00253, 0.44502]),
            (5, 10, [0.18709, 0.81291]),
            (10, 10, [0.69150, 1.0]),
            (50, 100, [0.39832, 0.60168]),
        ] {
            let found = interval(failures, runs);
            assert!(found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?}");
        }
        let [low, high] = interval(30_000, 100_000);
        assert!((0.0056..0.0058).contains(&(high - low)), "{low} to {high}");
    }

    #[test]
    fn no_failure_gives_the_rule_of_three() {
        assert_eq!([1, 300, 30_000].map(upper_bound).map(percent), ["95%", "0.99%", "0.0100%"]);
        assert_eq!([0.0, 0.05, 1.0].map(percent), ["0%", "5.0%", "100%"]);
    }
}
