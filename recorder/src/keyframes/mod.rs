//! Takes keyframes while the program runs, and drops the history that is no longer wanted.
//!
//! The drain invites a space that is due, and one of its tasks asks to take the keyframe. The drain
//! cuts the log there, the task forks a twin, and a thread of its own stores the twin's pages.

mod pacing;
mod retention;
mod storing;
mod twins;

pub use retention::Retention;
pub use storing::Archive;
pub use twins::{Applicant, Complaint, Twins};

use std::time::Duration;

/// Without an interval of their own, this many keyframes fall within the history that is kept.
const KEYFRAMES_IN_HISTORY: u32 = 4;
/// Or as few as this, if storing one takes over a [`STORING_SHARE`] of the time. On a busy
/// machine the program pays for all of that.
const COSTLY_KEYFRAMES_IN_HISTORY: u32 = 2;
const STORING_SHARE: f64 = 0.1;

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

impl Extent {
    fn divided_by(self, parts: u32) -> Self {
        match self {
            Self::Time(time) => Self::Time(time / parts),
            Self::Bytes(bytes) => Self::Bytes(bytes / u64::from(parts)),
        }
    }
}

impl History {
    /// The usual one between keyframes, and the longest. `None` if none are taken.
    fn intervals(self) -> Option<[Extent; 2]> {
        let parts = [KEYFRAMES_IN_HISTORY, COSTLY_KEYFRAMES_IN_HISTORY];
        let given = self.keyframe_every.map(|it| [Extent::Time(it); 2]);
        given.or(self.keep_last.map(|kept| parts.map(|it| kept.divided_by(it))))
    }
}
