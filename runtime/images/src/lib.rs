//! The two runtimes, as static ELF programs linked to [`retake_runtime::layout::IMAGE`].

/// For the supervisor to copy into each recorded process.
pub static RECORD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/record"));
/// Runs as a process of its own.
pub static REPLAY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/replay"));
