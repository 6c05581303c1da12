//! A trace as a folder of files: writing it, and reading it without trusting it.

mod attachments;
mod cache;
mod catalog;
mod chunk;
mod codec;
mod dropping;
mod error;
mod history;
mod keyframe_writer;
mod keyframes;
mod layout;
mod mappings;
mod order_size;
mod parts;
mod peek;
mod schedule;
mod section;
mod snapshot;
#[cfg(test)]
mod tests;
mod trace;
mod verify;
mod writer;

pub use attachments::Attachment;
pub use cache::{SnapshotCache, private_folder};
pub use catalog::Process;
pub use chunk::MAX_CHUNK;
pub use codec::Codec;
pub use dropping::{Dropping, prune};
pub use error::TraceError;
pub use keyframe_writer::KeyframeWriter;
pub use keyframes::{Pages, StoredKeyframe};
pub use layout::{is_confined, is_trace};
pub use order_size::OrderSize;
pub use parts::Part;
pub use schedule::Schedule;
pub use trace::{Sizes, Trace};
pub use writer::{SizeLimit, TraceWriter};
