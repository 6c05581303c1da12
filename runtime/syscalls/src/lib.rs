//! What each Linux x86-64 system call reads and writes, as data.
//!
//! One row drives recording, printing and the reference page. A row may declare more than the
//! kernel writes, which costs a few bytes of log, but never less.

#![no_std]

mod names;
mod print;
mod row;
mod table;

pub use names::{errno_name, signal_name};
pub use print::Printed;
pub use row::{
    Argument, Blocking, Custom, Handling, Length, MAX_ADDRESS, Mixed, Returns, Row, Variant,
};
pub use table::{LIMIT, row};

/// The row for a call, after its request, command or option has chosen among the variants.
#[inline]
pub fn lookup(number: u64, arguments: &[u64; 6]) -> Lookup {
    let Some(mut row) = table::row(number) else {
        return Lookup::UnknownCall;
    };
    while let Handling::Select { argument, mask, variants, otherwise } = row.handling {
        let selector = arguments[usize::from(argument)] & mask;
        match Variant::find(variants, selector) {
            Some(variant) => row = &variant.row,
            None => return Lookup::UnknownVariant { row, selector, errno: otherwise },
        }
    }
    Lookup::Known(row)
}

/// Every call in order of number, before any variant is chosen.
pub fn calls() -> impl Iterator<Item = (u64, &'static Row)> {
    (0..table::LIMIT as u64).filter_map(|number| Some((number, table::row(number)?)))
}

pub fn name(number: u64) -> Option<&'static str> {
    table::row(number).map(|row| row.name)
}

pub fn number(name: &str) -> Option<u64> {
    calls().find(|(_, row)| row.name == name).map(|(number, _)| number)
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
