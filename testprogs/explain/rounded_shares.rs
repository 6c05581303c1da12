//! Rounding: a bill is split by whole division, and an assertion finds money missing.

#[inline(never)]
fn split(cents: u64, people: u64) -> Vec<u64> {
    let share = cents / people; // FAULT
    (0..people).map(|_| share).collect()
}

#[inline(never)]
fn collect(shares: &[u64]) -> u64 {
    shares.iter().sum()
}

fn main() {
    for (cents, people) in std::hint::black_box([(900, 3), (1000, 4), (1000, 3)]) {
        let shares = split(cents, people);
        let paid = collect(&shares);
        assert_eq!(paid, cents, "the bill is not settled");
    }
}
