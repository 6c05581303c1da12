//! Turns Ctrl-C into a flag, for work that can stop in good order.

use crate::status::Failure;
use nix::sys::signal::{SigSet, Signal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Threads and replay processes that start later inherit the mask.
pub fn watch(interrupt: Arc<AtomicBool>) -> Result<(), Failure> {
    let signals = SigSet::from(Signal::SIGINT);
    let _ = signals.thread_block();
    let watching = std::thread::Builder::new().spawn(move || {
        while signals.wait().is_ok() {
            interrupt.store(true, Ordering::Relaxed);
        }
    });
    watching.map(drop).map_err(Failure::no_thread)
}
