//! The commands that add snapshots to a trace, or copy a part of its history.

pub mod index;
mod output;
pub mod save;
pub mod trim;
pub mod window;
