//! Bounds a search that the user has not asked to wait for.

use retake_debugger::source::Session;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

/// Interrupts `search` if it takes longer than `patience`.
pub fn patiently<'a, T>(
    session: &mut Session<'a>,
    patience: Duration,
    search: impl FnOnce(&mut Session<'a>) -> T,
) -> T {
    let interrupt = Arc::clone(&session.debugger.settings().interrupt);
    let (done, waiting) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        // If no thread is to be had, the search takes as long as it takes.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let is_late = waiting.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout);
            interrupt.fetch_or(is_late, Ordering::Relaxed);
        });
        let _ends_the_wait = done;
        search(session)
    });
    session.debugger.clear_interrupt();
    outcome
}
