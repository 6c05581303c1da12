//! Analyses of a whole run, or of the way to one moment.

pub mod allocator;
pub mod budget;
pub mod explain;
pub mod naming;
pub mod races;
pub mod why;
