//! The process that replays one address space.
//!
//! It is a program of its own, with nothing mapped but this runtime until the log maps the guest.
//! The supervisor feeds it the space's records in their one replay order, and it switches between
//! the guest's threads in user space. It makes none of the guest's system calls.

#![no_std]

extern crate alloc;

mod arrival;
mod boot;
mod channel;
pub mod debug;
mod effects;
mod injection;
mod keyframes;
mod library;
pub mod protocol;
mod replay;
mod sandbox;

pub use boot::start;
pub use channel::fail;
