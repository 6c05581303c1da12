//! Tests that drive the `record` and `replay` binaries as a user would.
//!
//! They form one binary, so that they link once and share one pool of test threads.

mod harness;

mod audit;
mod capture;
mod crafted;
mod damage;
mod descendants;
mod explain;
mod faults;
mod gdb;
mod history;
mod hunt;
mod injection;
mod inputs;
mod inspect;
mod oracle;
mod ordering;
mod pack;
mod programs;
mod prompt;
mod quick_calls;
mod races;
mod recipes;
mod record;
mod replay;
mod report;
mod resources;
mod sharing;
mod shortfalls;
mod store;
mod stored;
mod terminal;
mod timeline;
mod translations;
mod tutorial;
mod unsupported;
