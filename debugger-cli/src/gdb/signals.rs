//! gdb has signal numbers of its own.

/// gdb's number for each of Linux's, from 1. SIGSTKFLT is its "unknown signal".
const STANDARD: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25,
    26, 27, 28, 23, 32, 12,
];

pub fn for_gdb(signal: i32) -> u8 {
    match signal {
        1..=31 => STANDARD[signal as usize - 1],
        32 => 77,
        33..=63 => signal as u8 + 12,
        64 => 78,
        _ => 143,
    }
}

/// All of Linux's signals but those that gdb lists, with signal `n` in bit `n - 1`.
pub fn all_except(passed: &[u8]) -> u64 {
    (1..=64)
        .filter(|signal| !passed.contains(&for_gdb(*signal)))
        .map(|signal| 1 << (signal - 1))
        .sum()
}
