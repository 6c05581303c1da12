//! The digests by which a replay notices that it differs from the recording.

use crate::Registers;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Covers the general registers and both segment bases. Flags are left out, because
/// processors disagree about the undefined ones.
#[inline]
pub fn registers(registers: &Registers) -> u32 {
    const SIZE: usize = core::mem::offset_of!(Registers, pc);
    const _: () = assert!(SIZE == 18 * 8 && cfg!(target_endian = "little"));
    // SAFETY: the structure has C's layout, and begins with those words. A copy would stall on the
    // stores that have just saved them.
    xxh3_64(unsafe { &*core::ptr::from_ref(registers).cast::<[u8; SIZE]>() }) as u32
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
