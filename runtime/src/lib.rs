//! What the recording and the replaying runtime share.
//!
//! A runtime lives in the guest's address space, with no C library, no thread-local storage and
//! no descriptors of its own. It touches no vector state but xmm0 to xmm15, and uses no floating
//! point, so that leaving guest code has little to save.

#![no_std]

extern crate alloc;

pub mod allocator;
pub mod atomic;
mod code_cache;
pub mod emulate;
mod engine;
mod freestanding;
pub mod layout;
mod machine;
pub mod memory;
mod memory_digest;
mod modules;
mod observed;
mod pace;
pub mod regions;
mod resumptions;
mod runner;
mod sampling;
pub mod signals;
pub mod sys;
pub mod vectors;

pub use engine::{Engine, Stop, Unfetchable};
pub use machine::Machine;
pub use memory_digest::Coverage;
pub use modules::{Library, Shelf};
pub use observed::ObservedCode;
pub use resumptions::Resumptions;
pub use retake_translator::{
    Flavour, Host, MAX_GUEST_BYTES, Policy, access, bundle, context, detours, observing, probes,
    special,
};
pub use runner::{Departure, Runner};
