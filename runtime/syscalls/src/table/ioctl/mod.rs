//! Device requests.
//!
//! The size that a request encodes is no guide to an unlisted one: old requests encode none, and
//! many structures hold pointers. So an unlisted request gets `ENOTTY`.

mod network;
mod storage;
mod system;
mod terminals;

use super::notation::*;

pub const CALLS: Calls = calls! {
    16 ioctl(Fd, Hex, Hex).select(1, INT, REQUESTS, libc::ENOTTY);
};

/// The search is linear, so the frequent requests come first.
const FAMILIES: [Variants; 4] =
    [terminals::REQUESTS, network::REQUESTS, storage::REQUESTS, system::REQUESTS];
const COUNT: usize = FAMILIES[0].len() + FAMILIES[1].len() + FAMILIES[2].len() + FAMILIES[3].len();

const REQUESTS: Variants = &{
    let mut all = [FAMILIES[0][0]; COUNT];
    let (mut families, mut rest) = (FAMILIES.as_slice(), all.as_mut_slice());
    while let [family, later @ ..] = families {
        let (place, after) = rest.split_at_mut(family.len());
        place.copy_from_slice(family);
        (families, rest) = (later, after);
    }
    all
};
