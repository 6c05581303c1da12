//! Orders the memory accesses of threads that run at once. `docs/ordering.md` has the argument.
//!
//! Memory is split into units, each held by one writer or by many readers. Only the task that has
//! the [`Turn`] moves units, through the [`Ledger`], and only away from tasks that are *resting*:
//! they have logged a release, and will touch nothing until they have the turn themselves.
//!
//! The crate knows nothing of guests or logs, so that a model checker can run it as it is.

#![no_std]

extern crate alloc;

mod clock;
mod governor;
mod ledger;
mod scheduler;
mod turn;

pub use governor::Governor;
pub use ledger::{Edge, Holder, Ledger, Member, Permission};
pub use scheduler::{LONG_PATIENCE, Permit, Scheduler, State};
pub use turn::{Futex, Seat, Turn};
