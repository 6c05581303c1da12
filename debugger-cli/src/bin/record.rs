//! Records a program.
//!
//! It has a C `main`, because Rust's would ignore SIGPIPE and open closed standard streams, and
//! the recorded program would inherit both.

#![no_main]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the C library passes this many strings, which last as long as the process.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) };
    retake::record::main((0..count as usize).map(|index| OsStr::from_bytes(word(index).to_bytes())))
}
