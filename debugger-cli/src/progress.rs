//! A line on the terminal that shows how far long work has come.

use crate::{messages, text};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// Work that is over sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

/// There is one terminal, and a message must be able to take the line away.
static ON_SCREEN: AtomicBool = AtomicBool::new(false);

/// Dropping it clears the line.
#[derive(Debug)]
pub struct Progress {
    label: String,
    /// `None` when standard error is no terminal.
    next_draw: Option<Instant>,
}

impl Progress {
    pub fn new(label: impl Into<String>) -> Self {
        let next_draw = messages::is_terminal().then(|| Instant::now() + DELAY);
        Self { label: text::escaped(label.into()), next_draw }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        self.show(|| format!(" {}%", percent(done, total)));
    }

    /// `rest` follows the label.
    pub fn show(&mut self, rest: impl FnOnce() -> String) {
        if self.next_draw.is_some() && self.is_due(Instant::now()) {
            let name = messages::program_name();
            ON_SCREEN.store(true, Ordering::Relaxed);
            messages::write(&format!("{ERASE_LINE}{name}: {}{}", self.label, rest()));
        }
    }

    /// Takes the line away, to make room for output. It returns only after another quiet spell.
    pub fn clear(&mut self) {
        erase();
        self.next_draw = self.next_draw.map(|_| Instant::now() + DELAY);
    }

    fn is_due(&mut self, now: Instant) -> bool {
        let due = self.next_draw.is_some_and(|next| next <= now);
        if due {
            self.next_draw = Some(now + INTERVAL);
        }
        due
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}

/// `work` tells what it is doing, and how much of how much, if it knows the total. A plain replay
/// tells nothing while it runs, so a thread keeps the line on the screen.
pub fn in_stages<T>(
    label: &str,
    work: impl FnOnce(&mut dyn FnMut(&'static str, u64, u64)) -> T,
) -> T {
    let (sender, receiver) = mpsc::channel::<(&str, u64, u64)>();
    let draw = move || {
        let (mut progress, mut latest) = (Progress::new(label), ("starting", 0, 0));
        loop {
            match receiver.recv_timeout(INTERVAL) {
                Ok(news) => latest = news,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            progress.show(|| match latest {
                (stage, _, 0) => format!(": {stage}"),
                (stage, done, total) => format!(": {stage} {}%", percent(done, total)),
            });
        }
    };
    thread::scope(|scope| {
        // If no thread is to be had, no progress is shown.
        let _ = thread::Builder::new().spawn_scoped(scope, draw);
        work(&mut move |stage, done, total| _ = sender.send((stage, done, total)))
    })
}

pub(crate) fn erase() {
    if ON_SCREEN.swap(false, Ordering::Relaxed) {
        messages::write(ERASE_LINE);
    }
}

pub(crate) fn percent(done: u64, total: u64) -> u128 {
    u128::from(done.min(total)) * 100 / u128::from(total.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_after_the_delay_and_then_at_intervals() {
        let start = Instant::now();
        let mut progress = Progress { label: String::new(), next_draw: Some(start + DELAY) };
        let due =
            [0, 299, 300, 399, 400].map(|ms| progress.is_due(start + Duration::from_millis(ms)));
        assert_eq!(due, [false, false, true, false, true]);
        assert_eq!([percent(0, 0), percent(9, 3), percent(u64::MAX / 2, u64::MAX)], [0, 100, 49]);
    }
}
