//! A safe wrapper around ptrace, for processes that the caller started.
//!
//! It waits and resumes through `libc`, because `nix` loses stops by real-time signals, which
//! glibc uses. All of it must be called from the thread that launched the first tracee.

mod image;
mod launch;
mod maps;
mod remote;
mod stopped;
mod wait;

pub use image::Image;
pub use launch::{Launch, Launched, SignalState, Tracing};
pub use maps::MapsEntry;
pub use stopped::{Error, Registers, Stopped};
pub use wait::{Cause, Event, Status, interrupt, poll, wait};

/// A kernel thread id, as the tracer sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub i32);

impl Tid {
    /// A file under `/proc/<tid>`.
    pub fn proc(self, name: &str) -> std::path::PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// The strings of `cmdline` or `environ`.
    pub fn words(self, name: &str) -> Vec<Vec<u8>> {
        let text = std::fs::read(self.proc(name)).unwrap_or_default();
        text.split_inclusive(|byte| *byte == 0)
            .map(|word| word[..word.len() - 1].to_vec())
            .collect()
    }

    /// Its whole process.
    pub fn kill(self) {
        // SAFETY: signalling touches no memory.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }

    /// The value of a line of `/proc/<tid>/status`, such as `State`.
    pub fn status_field(self, name: &str) -> Option<String> {
        let status = std::fs::read(self.proc("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }
}
