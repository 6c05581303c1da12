//! The two runtimes, as static ELF programs linked to [`retake_runtime::layout::IMAGE`].

/// For the supervisor to copy into each recorded process.
pub static RECORD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/record"));
/// Runs as a process of its own.
pub static REPLAY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/replay"));
/// Differs between any two builds of them, and so of the translator.
pub const FINGERPRINT: u64 =
    u64::from_le_bytes(*include_bytes!(concat!(env!("OUT_DIR"), "/fingerprint")));
