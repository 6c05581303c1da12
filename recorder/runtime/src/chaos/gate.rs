//! Where a task sleeps, without the turn, until the scheduler lets it run.

use super::shared_board;
use crate::clock;
use crate::mailbox::Mailbox;
use crate::supervisor::is_let_go;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};
use retake_ordering::Permit;
use retake_runtime::sys;

/// Delay is counted this often, in nanoseconds, so that all processes see what is left.
const STEP: u64 = 1_000_000;
/// If no task has run for this long, the one that should may have been killed.
const STALL: u64 = 100_000_000;

const CLOSED: u64 = 0;
const BARRED: u64 = 1;
const OPEN: u64 = u64::MAX;

static PROGRESS: AtomicU64 = AtomicU64::new(0);

pub fn note_progress() {
    PROGRESS.fetch_add(1, Relaxed);
}

#[derive(Default)]
pub struct Gate {
    /// A futex, which advances with each new permit.
    version: AtomicU32,
    /// [`OPEN`], [`CLOSED`], [`BARRED`], or the nanoseconds of [`Permit::RunAfter`].
    permit: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Pause {
    /// When it ends at the latest.
    pub deadline: u64,
    pub ends_on_signal: bool,
}

pub enum Outcome {
    Opened,
    /// By its own terms, or because the budget is spent.
    Ended,
    /// The time of a [`Permit::RunAfter`] is up. The gate had this version all along.
    Impatient {
        version: u32,
        patience: u64,
    },
    Stalled,
}

impl Gate {
    pub fn version(&self) -> u32 {
        self.version.load(SeqCst)
    }

    fn permit(&self) -> Permit {
        match self.permit.load(SeqCst) {
            OPEN => Permit::Run,
            CLOSED => Permit::Wait,
            BARRED => Permit::HeldBack,
            patience => Permit::RunAfter(patience),
        }
    }

    pub fn is_open(&self) -> bool {
        self.permit() == Permit::Run
    }

    pub fn set(&self, permit: Permit) {
        let value = match permit {
            Permit::Run => OPEN,
            Permit::RunAfter(patience) => patience.clamp(BARRED + 1, OPEN - 1),
            Permit::HeldBack => BARRED,
            Permit::Wait => CLOSED,
        };
        if self.permit.swap(value, SeqCst) != value {
            self.version.fetch_add(1, SeqCst);
            if value != CLOSED {
                sys::futex_wake(sys::input(&self.version), 1);
            }
        }
    }

    pub fn wait(&self, pause: Option<Pause>, mailbox: &Mailbox) -> Outcome {
        let mut now = clock::monotonic();
        let (mut seen, mut since) = (None, now);
        loop {
            let (version, permit) = (self.version(), self.permit());
            let progress = if permit == Permit::Wait { PROGRESS.load(Relaxed) } else { 0 };
            if seen.replace((version, progress)) != Some((version, progress)) {
                since = now;
            }
            let patience = match permit {
                Permit::Run => return Outcome::Opened,
                Permit::RunAfter(patience) => patience,
                Permit::HeldBack => u64::MAX,
                Permit::Wait => STALL,
            };
            let is_delay = pause.is_some() || permit == Permit::HeldBack;
            let allowed = if is_delay { shared_board().delay_left().min(STEP) } else { STALL };
            let left = pause.map_or(allowed, |it| allowed.min(it.deadline.saturating_sub(now)));
            let patience_left = patience.saturating_sub(now - since);
            let awaited = pause.filter(|pause| pause.ends_on_signal).map(|_| mailbox);
            if left == 0 || awaited.is_some_and(Mailbox::has_signal) || is_let_go() {
                return Outcome::Ended;
            } else if patience_left == 0 && permit == Permit::Wait {
                return Outcome::Stalled;
            } else if patience_left == 0 {
                return Outcome::Impatient { version, patience };
            }
            self.sleep(version, left.min(patience_left), awaited);
            let start = core::mem::replace(&mut now, clock::monotonic());
            if is_delay {
                shared_board().count_delay(start, now);
            }
        }
    }

    /// For less than a second. With a mailbox, a signal in there ends it.
    fn sleep(&self, version: u32, nanoseconds: u64, mailbox: Option<&Mailbox>) {
        let (operation, timeout) = (libc::FUTEX_WAIT as u64, [0, nanoseconds]);
        let arguments =
            [sys::input(&self.version), operation, version.into(), sys::input(&timeout), 0, 0];
        // SAFETY: the kernel only reads.
        unsafe {
            match mailbox {
                Some(mailbox) => _ = mailbox.call(libc::SYS_futex, &arguments),
                None => _ = sys::call(libc::SYS_futex, arguments),
            }
        }
    }
}
