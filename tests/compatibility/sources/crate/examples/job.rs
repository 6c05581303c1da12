//! Sorting, reducing and splitting on rayon's pool, and a panic that crosses it.

use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

fn fibonacci(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = rayon::join(|| fibonacci(n - 1), || fibonacci(n - 2));
    a + b
}

fn main() {
    let scramble = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
    let mut numbers: Vec<u64> = (0..3_000_000).into_par_iter().map(scramble).collect();
    numbers.par_sort();
    let digits: usize = numbers.par_iter().step_by(7).map(|n| n.to_string().len()).sum();
    println!("{} {digits} {}", numbers[numbers.len() / 2], fibonacci(25));

    let racy = AtomicU64::new(0);
    numbers.par_iter().for_each(|n| racy.store(racy.load(Relaxed).rotate_left(1) ^ n, Relaxed));
    println!("~ {racy:?} {:?}", numbers.par_iter().find_any(|n| *n % 1000 == 7));

    let failed = std::panic::catch_unwind(|| (0..1000).into_par_iter().for_each(|n| assert!(n != 777)));
    println!("{}", failed.is_err());
}
