//! The translator and the engine, against the processor itself.
//!
//! Each program runs twice in this process, natively and translated, from the same addresses and
//! the same state. Single-stepping the native run gives the clock an independent oracle.

mod accesses;
mod builder;
mod bundles;
mod changing_code;
mod clock;
mod detours;
mod differential;
mod faults;
mod host;
mod instructions;
mod lab;
mod loops;
mod memory;
mod native;
mod ownership;
mod pointers;
mod policy;
mod programs;
mod regions;
mod rewriting;
mod single;
mod vectors;
