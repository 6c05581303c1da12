//! The `record` and `replay` commands of the Retake debugger.

pub mod allocator;
pub mod describe;
mod divergence;
mod events;
mod explain;
mod gdb;
mod history;
mod info;
mod interrupts;
mod list;
mod merge;
pub mod messages;
mod opening;
mod order;
mod pack;
mod patience;
pub mod perturbations;
mod progress;
mod prompt;
mod races;
pub mod record;
mod remove;
pub mod replay;
mod report;
pub mod run;
pub mod status;
pub mod store;
pub mod text;
mod tui;
mod why;

pub use replay::RunOptions;
