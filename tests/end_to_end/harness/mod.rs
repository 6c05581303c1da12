//! What the tests share: private folders, supervised commands and the round trip.

mod job;
mod pty;
mod round_trip;
mod sandbox;

pub use job::{Ending, Job, Outcome, Run, poll, wait_until};
pub use pty::Shell;
pub use round_trip::{
    Build, MODES, assert_replays, expected_ending, marked_line, rounds, testprogs,
};
pub use sandbox::{NOBODY, Sandbox, files_under, is_root};
