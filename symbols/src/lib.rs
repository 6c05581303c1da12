//! What ELF files say about a program: symbols, functions, lines, unwinding and sources.
//!
//! Nothing here knows of traces or processes; memory is read through [`Memory`]. Everything is
//! loaded at first use and then kept. Files may be a stranger's, so damage spoils only what needs
//! the damaged part. Addresses are run-time addresses unless they are called file addresses.

mod bytes;
mod companions;
mod debug_files;
mod disassembly;
mod dwarf;
mod elf;
pub mod flow;
mod function;
mod module;
mod names;
mod ownership;
mod program;
mod scope;
mod search;
mod sites;
mod sources;
mod stubs;
mod symbols;
mod text;
mod unwind;

pub use bytes::Reader;
pub use companions::{Companion, Copies, Role};
pub use disassembly::{Instruction, Syntax, disassemble};
pub use dwarf::{Category, Die, Language, Line, SourceFile};
pub use function::{Function, Row, Site, Statement};
pub use gimli;
pub use module::{Error, Module};
pub use program::{Loaded, Program};
pub use scope::Scope;
pub use sources::{FoundSource, SourceMap, SourceText, Sources, Unread};
pub use symbols::Symbol;
pub use text::{printable, steers_terminal};
pub use unwind::{CfaRule, Frame};

/// The memory of the program that is being debugged.
pub trait Memory {
    /// Fills as much of `buffer` as can be read, and returns how much.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize;
}
