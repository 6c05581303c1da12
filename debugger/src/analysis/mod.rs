//! Analyses of a whole run, or of the way to one moment.

pub mod explain;
