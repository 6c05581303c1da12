//! Types, values, expressions and printing, for C, C++ and Rust.
//!
//! It knows a program only through its debug information and a [`Target`]. Values are lazy: memory
//! is read when a part is used or shown, so a part that cannot be read spoils nothing else. All
//! text that leaves this crate is free of control characters, apart from `ptype`'s line ends.

/// Returns an [`Error`] with this message.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::Error::new(format!($($message)*)).into()) };
}

mod abi;
mod access;
mod complete;
mod condition;
mod evaluate;
mod floats;
mod library;
mod location;
mod names;
mod naming;
mod print;
mod registers;
mod results;
mod syntax;
mod types;
mod value;
mod variables;

pub use naming::{Named, Wanted};
pub use print::Style;
pub use value::Value;
pub use variables::Variable;

use retake_symbols::{Frame, Language, Memory, Program, Scope};
use retake_trace_format::Range;
use std::fmt;

/// What only the debugger can supply. Each method declines by default.
pub trait Target: Memory {
    /// Where this thread's variables lie, for the module that is loaded with `bias`.
    fn thread_local_base(&mut self, _bias: u64) -> Option<u64> {
        None
    }

    /// The physical frame as it was at its function's first instruction. Costly.
    fn entry_frame(&mut self) -> Option<Frame> {
        None
    }

    /// The variable's detached value at the last moment of this activation at which pc was in
    /// `ranges`. Costly, so it is asked only for a variable that is used and lacks a value here.
    fn recover(&mut self, _variable: &Variable, _ranges: &[Range]) -> Option<Value> {
        None
    }

    /// `name` is the text after the first `$`.
    fn convenience(&mut self, _name: &str) -> Option<Value> {
        None
    }

    fn set_convenience(&mut self, _name: &str, _value: Value) {}

    /// Calls a function in a throw-away copy. Returns the innermost frame just after it returned.
    fn call(
        &mut self,
        _function: u64,
        _integers: &[u64],
        _floats: &[u128],
    ) -> Result<Frame, String> {
        Err("Functions cannot be called here.".into())
    }

    /// Places bytes where the next call can reach them.
    fn allocate(&mut self, _bytes: &[u8]) -> Result<u64, String> {
        Err("Functions cannot be called here.".into())
    }
}

/// The place from which the program is looked at.
pub struct Context<'a> {
    pub program: &'a Program,
    pub frame: &'a Frame,
    /// Outermost first. The last is the selected one. Empty without debug information.
    pub scopes: &'a [Scope],
    pub target: &'a mut dyn Target,
}

impl Context<'_> {
    fn language(&self) -> Language {
        self.scopes.last().map_or(Language::C, Scope::language)
    }

    fn is_rust(&self) -> bool {
        matches!(self.language(), Language::Rust)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

impl Error {
    fn new(message: impl AsRef<str>) -> Self {
        Self(print::harmless(message.as_ref()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<retake_symbols::gimli::Error> for Error {
    fn from(error: retake_symbols::gimli::Error) -> Self {
        Self::new(format!("damaged debug information: {error}"))
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;
