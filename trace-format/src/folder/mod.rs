//! A trace as a folder of files: writing it, and reading it without trusting it.

mod cache;
mod catalog;
mod chunk;
mod error;
mod layout;
mod order_size;
mod peek;
mod schedule;
mod section;
mod snapshot;
#[cfg(test)]
mod tests;
mod trace;
mod verify;
mod writer;

pub use cache::SnapshotCache;
pub use catalog::Process;
pub use chunk::MAX_CHUNK;
pub use error::TraceError;
pub use layout::is_trace;
pub use order_size::OrderSize;
pub use schedule::Schedule;
pub use trace::{Sizes, Trace};
pub use writer::{SizeLimit, TraceWriter};
