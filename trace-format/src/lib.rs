//! What a trace holds, and how it is stored. `docs/trace-format.md` is the specification.
//!
//! The records of a task's log are `no_std`, because the runtimes inside traced processes
//! write and read them. Everything about files needs the `std` feature.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

pub mod chaos;
pub mod cpu;
pub mod digest;
pub mod flat;
mod ids;
pub mod keyframe;
pub mod record;
mod registers;

#[cfg(feature = "std")]
mod folder;
#[cfg(feature = "std")]
pub mod index;

#[cfg(feature = "std")]
pub use folder::{
    Attachment, Codec, Dropping, KeyframeWriter, MAX_CHUNK, OrderSize, Pages, Part, Process,
    Schedule, SizeLimit, Sizes, SnapshotCache, StoredKeyframe, Trace, TraceError, TraceWriter,
    is_confined, is_trace, private_folder, prune,
};
pub use ids::{FileId, KeyframeId, Position, SpaceId, Stamp, TaskId};
pub use record::{Protection, Range};
pub use registers::{Gpr, Registers};

/// The format version that this crate writes, and the latest that it reads.
pub const VERSION: u32 = 1;

/// The size of a guest page.
pub const PAGE: u64 = 4096;
