//! The runtime inside a recorded process. It runs the guest from the code cache, makes its
//! system calls, delivers its signals, and logs whatever a replay could not work out itself.
//!
//! Recording is serial: one task of an address space has the turn, and only that task runs guest
//! code, touches guest memory, allocates, or uses anything that tasks share. The kernel, too,
//! writes guest memory only for the task that has the turn.

#![no_std]

extern crate alloc;

mod boot;
mod clock;
mod cpuid;
mod descriptors;
mod file_changes;
mod instructions;
mod log;
mod mailbox;
mod mappings;
mod output;
pub mod protocol;
mod signals;
mod space;
mod supervisor;
mod syscalls;
mod task;
mod turns;

pub use boot::start;
pub use supervisor::fail;
