//! Takes keyframes, in the same way for a recording and for a replay.
//!
//! A runtime describes its threads and regions, a [`Tally`] adds what follows from the log, and
//! [`capture`] stores the pages of a process that stands still.

mod capture;
mod memory;
mod tally;

pub use capture::{Area, Contents, Pace, Unpaced, capture};
pub use memory::Memory;
pub use tally::Tally;
