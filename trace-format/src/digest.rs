//! The digests by which a replay notices that it differs from the recording.

use crate::Registers;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Covers the general registers and both segment bases. Flags are left out, because
/// processors disagree about the undefined ones.
///
/// Every event takes one, so this is XXH3's mixing step written out for the one length.
#[inline(always)]
pub fn registers(registers: &Registers) -> u32 {
    let fold = |pair: u64, a: u64, b: u64| {
        let key = |word: u64| GOLDEN.wrapping_mul(word + 1);
        let product = u128::from(a ^ key(2 * pair)) * u128::from(b ^ key(2 * pair + 1));
        product as u64 ^ (product >> 64) as u64
    };
    let mut sum = fold(8, registers.fs_base, registers.gs_base);
    for (pair, [a, b]) in (0..).zip(registers.gpr.as_chunks().0) {
        sum = sum.wrapping_add(fold(pair, *a, *b));
    }
    ((sum ^ sum >> 32).wrapping_mul(GOLDEN) >> 32) as u32
}

/// [`chain`] takes its input in pieces of this size, the last one excepted.
pub const PIECE: usize = 4096;

/// Extends the digest of a run of bytes, which starts at zero, by its next piece.
pub fn chain(so_far: u64, piece: &[u8]) -> u64 {
    xxh3_64(piece) ^ so_far.rotate_left(23).wrapping_mul(GOLDEN)
}

/// The digest of a run of bytes that is at hand as a whole.
pub fn bytes(bytes: &[u8]) -> u64 {
    bytes.chunks(PIECE).fold(0, chain)
}

/// One page's share of a memory digest, which is the wrapping sum of the shares.
///
/// A page of zeros has none, so pages that were never touched need not be read.
pub fn page(address: u64, contents: &[u8; 4096]) -> u64 {
    if is_blank(contents) { 0 } else { hashed_page(address, xxh3_64(contents)) }
}

pub fn is_blank(contents: &[u8; 4096]) -> bool {
    contents.as_chunks::<64>().0.iter().all(|line| line.iter().fold(0, |a, b| a | b) == 0)
}

/// The same for a page that is not all zeros, from the XXH3 of its contents.
pub fn hashed_page(address: u64, hash: u64) -> u64 {
    xxh3_64_with_seed(&hash.to_le_bytes(), address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(words: [u64; 18]) -> u32 {
        let [gpr @ .., fs_base, gs_base] = words;
        registers(&Registers { gpr, fs_base, gs_base, ..Registers::default() })
    }

    #[test]
    fn flipping_one_or_two_bits_changes_the_register_digest() {
        let flipped = |mut words: [u64; 18], bit: usize| {
            words[bit / 64] ^= 1 << (bit % 64);
            words
        };
        for words in [[0; 18], [u64::MAX; 18], core::array::from_fn(|index| index as u64)] {
            let digest = of(words);
            for first in 0..18 * 64 {
                let once = flipped(words, first);
                assert_ne!(of(once), digest);
                assert!((0..first).all(|second| of(flipped(once, second)) != digest));
            }
        }
    }

    #[test]
    fn swapping_two_registers_changes_their_digest() {
        let words = core::array::from_fn(|index| index as u64);
        for (first, second) in (0..18).flat_map(|first| (0..first).map(move |it| (first, it))) {
            let mut swapped = words;
            swapped.swap(first, second);
            assert_ne!(of(swapped), of(words));
        }
    }
}
