//! The runtime inside a recorded process. It runs the guest from the code cache, makes its
//! system calls, delivers its signals, and logs whatever a replay could not work out itself.
//!
//! One task of an address space has the turn. Only that task allocates, uses anything that tasks
//! share, or has the kernel write guest memory. Others may run checked guest code meanwhile.

#![no_std]

extern crate alloc;

mod audit;
mod boot;
mod chaos;
mod clock;
mod cpuid;
mod descriptors;
mod file_changes;
mod instructions;
pub mod keyframes;
pub mod library;
mod log;
mod mailbox;
mod mappings;
mod mirrors;
mod order;
mod output;
pub mod protocol;
mod running;
mod sharing;
mod shortfalls;
mod signals;
mod space;
mod supervisor;
mod syscalls;
mod task;
mod turns;

pub use boot::start;
pub use chaos::board;
pub use supervisor::fail;
