//! Access to guest memory.

use crate::lab::{Lab, Place};
use retake_runtime::layout::RESERVED;
use retake_runtime::memory::{self, Inaccessible};

#[test]
fn copy_moves_exactly_its_bytes() {
    let mut from = vec![0; 2200];
    fastrand::Rng::with_seed(1).fill(&mut from);
    for (length, offset) in
        (0..300).chain(2030..2070).flat_map(|length| (0..17).map(move |offset| (length, offset)))
    {
        let mut to = vec![0xaa; length + 64];
        let destination = to[offset..].as_mut_ptr();
        // SAFETY: both buffers are long enough, and they do not overlap.
        assert_eq!(unsafe { memory::copy(destination, from[3..].as_ptr(), length) }, destination);
        // This process's `memcpy` is the routine under test, so the check goes byte by byte.
        for (index, byte) in to.iter().enumerate() {
            let is_copied = (offset..offset + length).contains(&index);
            let expected = if is_copied { from[3 + index - offset] } else { 0xaa };
            assert_eq!(*byte, expected, "byte {index} of {length} at offset {offset}");
        }
    }
}

#[test]
fn an_access_fails_if_and_only_if_it_leaves_mapped_memory() {
    let lab = Lab::new(Place::High);
    let data = lab.arena.data;
    for length in (1..70).chain([2047, 2048, 5000]) {
        let mut buffer = vec![7; length as usize];
        let last = data.end() - length;
        for (address, result) in [
            (data.start, Ok(())),
            (last, Ok(())),
            (data.start - 1, Err(Inaccessible)),
            (last + 1, Err(Inaccessible)),
        ] {
            assert_eq!(memory::write(address, &buffer), result, "{length} bytes at {address:#x}");
            assert_eq!(
                memory::read(address, &mut buffer),
                result,
                "{length} bytes at {address:#x}"
            );
        }
        assert_eq!(memory::read_prefix(last + 1, &mut buffer), buffer.len() - 1);
    }
    for address in [0, RESERVED.start, 1 << 63, u64::MAX - 3] {
        assert_eq!(memory::read_u64(address), Err(Inaccessible));
        assert_eq!(memory::write(address, &[0; 8]), Err(Inaccessible));
        assert_eq!(memory::write(address, &[]), Ok(()));
        assert_eq!(memory::read_prefix(address, &mut [0; 8]), 0);
    }
}
