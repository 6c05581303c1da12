//! The digests by which a replay notices that it differs from the recording.

use crate::Registers;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Covers the general registers and both segment bases. Flags are left out, because
/// processors disagree about the undefined ones.
#[inline]
pub fn registers(registers: &Registers) -> u32 {
    let mut bytes = [0; 18 * 8];
    let (words, _) = bytes.as_chunks_mut::<8>();
    for (word, value) in words.iter_mut().zip(registers.gpr) {
        *word = value.to_le_bytes();
    }
    words[16] = registers.fs_base.to_le_bytes();
    words[17] = registers.gs_base.to_le_bytes();
    xxh3_64(&bytes) as u32
}

/// [`chain`] takes its input in pieces of this size, the last one excepted.
pub const PIECE: usize = 4096;

/// Extends the digest of a run of bytes, which starts at zero, by its next piece.
pub fn chain(so_far: u64, piece: &[u8]) -> u64 {
    xxh3_64(piece) ^ so_far.rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The digest of a run of bytes that is at hand as a whole.
pub fn bytes(bytes: &[u8]) -> u64 {
    bytes.chunks(PIECE).fold(0, chain)
}

/// One page's share of a memory digest, which is the wrapping sum of the shares.
///
/// A page of zeros has none, so pages that were never touched need not be read.
pub fn page(address: u64, contents: &[u8; 4096]) -> u64 {
    if contents.as_chunks::<64>().0.iter().all(|line| line.iter().fold(0, |a, b| a | b) == 0) {
        return 0;
    }
    xxh3_64_with_seed(&xxh3_64(contents).to_le_bytes(), address)
}
