//! Shorthand that fits a row on one line. A row is plain and never blocks until it says otherwise.

pub use crate::Argument::{self, *};
pub use crate::Length::{self, *};
pub use crate::names::*;
use crate::{Blocking, Handling, Returns, Row};
pub use crate::{Custom, Variant};

pub type Calls = &'static [(usize, Row)];
pub type Variants = &'static [Variant];

/// Rows of the form `number name(arguments).modifier();`.
macro_rules! calls {
    ($($number:literal $name:ident $arguments:tt $(.$modifier:ident $with:tt)*;)*) => {
        &[$(($number, row!($name () $arguments) $(.$modifier $with)*)),*]
    };
}

/// The call's name and the arguments that all its variants begin with, and then rows of the form
/// `NAME = selector => (further arguments).modifier();`.
macro_rules! variants {
    (
        $call:ident $common:tt:
        $($name:ident = $selector:expr => $arguments:tt $(.$modifier:ident $with:tt)*;)*
    ) => {
        &[$(Variant::new(
            $selector,
            stringify!($name),
            row!($call $common $arguments) $(.$modifier $with)*,
        )),*]
    };
}

macro_rules! row {
    ($name:ident ($($common:expr),*) ($($further:expr),*)) => {
        $crate::Row::plain(stringify!($name), &[$($common,)* $($further),*])
    };
}

/// The selector for every value that has no variant of its own.
pub const ANY: u64 = Variant::OTHER;
/// The kernel ignores the upper half of a register that holds an `int`.
pub const INT: u64 = 0xffff_ffff;

pub const TIMESPEC: Argument = out(16);
pub const RUSAGE: Argument = out(144);
pub const SIGINFO: Argument = out(128);

pub const fn out(size: u32) -> Argument {
    Out(Fixed(size))
}

/// As many bytes as that 64-bit argument says.
pub const fn bytes(argument: u8) -> Length {
    Counted { argument, unit: 1, header: 0 }
}

/// As many items of `unit` bytes as that 32-bit argument says.
pub const fn items(argument: u8, unit: u32) -> Length {
    CountedInt { argument, unit, header: 0 }
}

/// A buffer with its 64-bit size in that argument, where the result counts the bytes filled.
pub const fn filled(argument: u8) -> Argument {
    Filled { capacity: bytes(argument), unit: 1, header: 0 }
}

/// An array with its 32-bit count in that argument, where the result counts the items filled.
pub const fn filled_items(argument: u8, unit: u32) -> Argument {
    Filled { capacity: items(argument, unit), unit, header: 0 }
}

/// An array of `u64` with its 64-bit count in that argument, where the result counts those filled.
pub const fn filled_longs(argument: u8) -> Argument {
    Filled { capacity: Counted { argument, unit: 8, header: 0 }, unit: 8, header: 0 }
}

/// A buffer whose size that argument points to.
pub const fn behind(argument: u8) -> Argument {
    Out(Behind { argument, unit: 1 })
}

/// A socket address whose size that argument points to.
pub const fn address(argument: u8) -> Argument {
    Out(AddressBehind { argument })
}

/// As many items of `unit` bytes as the `u32` at that offset of the structure says.
pub const fn inside(offset: u32, unit: u32) -> Length {
    Inside { offset, unit, header: 0 }
}

/// A structure of `size` bytes that points to further outputs.
pub const fn nested(size: u32, pointers: &'static [(u32, Length)]) -> Argument {
    Nested { size: Fixed(size), pointers }
}

impl Row {
    pub(super) const fn plain(name: &'static str, arguments: &'static [Argument]) -> Self {
        Self {
            name,
            arguments,
            returns: Returns::Number,
            blocking: Blocking::Never,
            handling: Handling::Plain,
            may_skip: false,
        }
    }

    pub(super) const fn blocks(self) -> Self {
        Self { blocking: Blocking::Maybe, ..self }
    }

    pub(super) const fn on_stream(self) -> Self {
        Self { blocking: Blocking::OnStream, ..self }
    }

    pub(super) const fn may_skip(self) -> Self {
        Self { may_skip: true, ..self }
    }

    pub(super) const fn returns_address(self) -> Self {
        Self { returns: Returns::Address, ..self }
    }

    pub(super) const fn custom(self, custom: Custom) -> Self {
        Self { handling: Handling::Custom(custom), ..self }
    }

    pub(super) const fn refused(self, errno: i32, reason: &'static str) -> Self {
        Self { handling: Handling::Refused { errno, reason, notice: true }, ..self }
    }

    /// For a refusal that programs meet natively too.
    pub(super) const fn refused_quietly(self, errno: i32, reason: &'static str) -> Self {
        Self { handling: Handling::Refused { errno, reason, notice: false }, ..self }
    }

    /// For what Linux itself answers with this error.
    pub(super) const fn absent(self, errno: i32) -> Self {
        self.refused_quietly(errno, "Linux does not implement it on x86-64")
    }

    pub(super) const fn select(
        self,
        argument: u8,
        mask: u64,
        variants: Variants,
        otherwise: i32,
    ) -> Self {
        Self { handling: Handling::Select { argument, mask, variants, otherwise }, ..self }
    }

    /// For variants that end in [`ANY`], so that no value is unknown.
    pub(super) const fn split(self, argument: u8, mask: u64, variants: Variants) -> Self {
        assert!(matches!(variants, [.., Variant { selector: ANY, .. }]));
        self.select(argument, mask, variants, libc::EINVAL)
    }
}
