//! Records a program.
//!
//! It has a C `main`, because Rust's would ignore SIGPIPE and open closed standard streams, and
//! the recorded program would inherit both.

#![no_main]

use retake::allocator::Allocator;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator {
    complaint: "record: error: the recorder ran out of memory, which ends the program and cuts its trace short",
    status: 125,
};

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the C library passes this many strings, which last as long as the process.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) };
    retake::record::main((0..count as usize).map(|index| OsStr::from_bytes(word(index).to_bytes())))
}
