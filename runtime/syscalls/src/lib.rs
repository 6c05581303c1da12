//! What each Linux x86-64 system call reads and writes, as data.
//!
//! One row drives recording, printing and the reference page. A row may declare more than the
//! kernel writes, which costs a few bytes of log, but never less.

#![no_std]

mod row;

pub use row::{Argument, Blocking, Custom, Handling, Length, Returns, Row, Variant};

/// The row for a call, after its request, command or option has chosen among the variants.
#[inline]
pub fn lookup(_number: u64, _arguments: &[u64; 6]) -> Lookup {
    Lookup::UnknownCall
}

#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    Known(&'static Row),
    /// The program gets `ENOSYS`, as from an older kernel.
    UnknownCall,
    /// `row` is known, but not this `selector` of it. The program gets `errno`.
    UnknownVariant {
        row: &'static Row,
        selector: u64,
        errno: i32,
    },
}
