//! Many blocks of one stretch of code, translated together.
//!
//! A **bundle** is made from the code's bytes and a list of **heads**: the places at which blocks
//! are wanted. Any list gives correct code. Knowing all its blocks, a bundle has each instruction
//! once, in the guest's order or along its likely paths, links its branches beforehand, and knows across them which flags
//! and scratch registers are needed. It is plain bytes, so it can be kept for other processes.

mod build;
mod draft;
mod format;
mod head;
mod heads;
mod layout;
mod loops;
mod passages;
mod traffic;

pub use build::{MAX_HEADS, Recipe};
pub use format::{Bundle, Index};
pub use head::{Favourite, Head};
pub(crate) use heads::{Facts, Heads};

/// A place in a bundle's code that depends on where something will be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Note {
    pub at: u32,
    pub kind: NoteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    /// Eight bytes that move with the guest's code.
    Address,
    /// Eight bytes that move against it.
    NegatedAddress,
    /// The displacement of the permission for a unit that moves with it.
    Permission,
    /// A displacement from the hot buffer to the cold one, or back.
    Crossing,
}

/// Where the cold buffer is while a bundle is being made. The hot one is at 0.
pub(crate) const COLD_START: u64 = 1 << 30;
