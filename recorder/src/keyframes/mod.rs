//! Takes keyframes while the program runs, and drops the history that is no longer wanted.
//!
//! The drain invites a space that is due, and one of its tasks asks to take the keyframe. The drain
//! cuts the log there, the task forks a twin, and a thread of its own stores the twin's pages.

mod retention;
mod storing;
mod twins;

pub use retention::Retention;
pub use storing::Archive;
pub use twins::{Applicant, Complaint, Twins};

use std::time::Duration;

/// Without an interval of their own, this many keyframes fall within the history that is kept.
const KEYFRAMES_IN_HISTORY: u32 = 4;

/// An amount of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Time(Duration),
    /// Of the logs of all processes, as stored.
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    pub keyframe_every: Option<Duration>,
    /// `None` keeps everything.
    pub keep_last: Option<Extent>,
}

impl History {
    /// `None` if no keyframes are taken.
    fn interval(self) -> Option<Extent> {
        self.keyframe_every.map(Extent::Time).or(self.keep_last.map(|kept| match kept {
            Extent::Time(time) => Extent::Time(time / KEYFRAMES_IN_HISTORY),
            Extent::Bytes(bytes) => Extent::Bytes(bytes / u64::from(KEYFRAMES_IN_HISTORY)),
        }))
    }
}
