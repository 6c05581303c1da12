//! The numbers by which a trace names things.

use core::fmt;
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// One guest thread within one address space. Unlike thread ids, these are never reused.
    TaskId(u32)
}
number! {
    /// One address space, from the exec or fork that made it to the exec or exit that ends it.
    SpaceId(u32)
}
number! {
    /// One snapshot of a mapped file.
    FileId(u32)
}
number! {
    /// A draw from the one counter that all tasks of a recording share, so it follows real time.
    Stamp(u64)
}

number! {
    /// A point in the replay of one address space: how many records with a position come before it.
    /// It names the keyframe that is taken there, and the segment of the log that begins there.
    KeyframeId(u64)
}

impl KeyframeId {
    /// The exec or fork that made the address space, which needs no keyframe.
    pub const ORIGIN: Self = Self(0);
}

/// One execution of one instruction by one task. The task stands just before it.
///
/// `pc` only rises within a tick, so positions sort as pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub tick: u64,
    pub pc: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tick {}, pc {:#x}", self.tick, self.pc)
    }
}
