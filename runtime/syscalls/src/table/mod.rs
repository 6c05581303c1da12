//! The table, in one module for each family of calls, and its index by number.
//!
//! Sizes are those of the kernel's structures, which are not always those of the C library's.

#[macro_use]
mod notation;

mod async_io;
mod bpf;
mod descriptors;
mod files;
mod futex;
mod ioctl;
mod ipc;
mod memory;
mod prctl;
mod processes;
mod refused;
mod signals;
mod sockets;
mod system;
mod time;

use crate::{Argument, Row};

/// One more than the highest call number.
pub const LIMIT: usize = 473;

/// How a call that is not in the table is shown.
pub static UNKNOWN: Row = Row::plain("", &[Argument::Hex; 6]);

static BY_NUMBER: [Option<&Row>; LIMIT] = index(&[
    async_io::CALLS,
    bpf::CALLS,
    descriptors::CALLS,
    files::CALLS,
    futex::CALLS,
    ioctl::CALLS,
    ipc::CALLS,
    memory::CALLS,
    prctl::CALLS,
    processes::CALLS,
    refused::CALLS,
    signals::CALLS,
    sockets::CALLS,
    system::CALLS,
    time::CALLS,
]);

/// The row for a call, before any variant is chosen.
#[inline]
pub const fn row(number: u64) -> Option<&'static Row> {
    if number < LIMIT as u64 { BY_NUMBER[number as usize] } else { None }
}

const fn index(mut families: &[notation::Calls]) -> [Option<&'static Row>; LIMIT] {
    let mut by_number = [None; LIMIT];
    while let [family, later_families @ ..] = families {
        let mut calls = *family;
        while let [(number, row), later_calls @ ..] = calls {
            assert!(by_number[*number].is_none(), "two calls have the same number");
            by_number[*number] = Some(row);
            calls = later_calls;
        }
        families = later_families;
    }
    by_number
}
