//! What a search for races takes and gives.

use crate::timeline::{Moment, Place};
use retake_symbols::Line;
use retake_trace_format::Range;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Where it ends, if not at the end. The step from there is not looked at.
    pub until: Option<Moment>,
    /// If there are any, only races on this memory are wanted.
    pub ranges: Vec<Range>,
    /// Of each pair of lines, the last occurrence is wanted and not the first.
    pub prefers_latest: bool,
}

#[derive(Clone, Default)]
pub struct Races {
    /// Each pair of lines is there once.
    pub list: Vec<Race>,
    /// There were more suspects than are looked at.
    pub has_more: bool,
    /// The past was forgotten at some point for lack of room, and races across that are missing.
    pub has_forgotten: bool,
    /// Some of the user's C code has no source, by which to tell its atomic builtins.
    pub lacks_sources: bool,
}

#[derive(Clone)]
pub struct Race {
    /// As the source would spell it at one of the accesses.
    pub variable: Option<String>,
    /// Some of the bytes that both touch.
    pub range: Range,
    pub allocation: Option<Allocation>,
    /// The earlier one first.
    pub accesses: [Access; 2],
    /// There is no debug information for either access, so it may be an atomic one after all.
    pub is_judged_by_use: bool,
    pub feeds_failure: bool,
}

/// The heap block that holds the memory.
#[derive(Clone)]
pub struct Allocation {
    pub range: Range,
    pub moment: Moment,
    pub line: Option<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Free,
}

#[derive(Clone)]
pub struct Access {
    pub kind: AccessKind,
    pub is_atomic: bool,
    /// Just before the instruction, which may be a library's. The moment has the thread.
    pub place: Place,
    /// Innermost first, and never empty.
    pub stack: Vec<Caller>,
    /// The index of the innermost frame that is the user's, or else of the most telling one.
    pub own: usize,
}

#[derive(Clone)]
pub struct Caller {
    pub function: Option<String>,
    pub line: Option<Line>,
    pub pc: u64,
    /// The file that has the code, and the address in there.
    pub module: Option<(PathBuf, u64)>,
}

impl Access {
    pub fn own_frame(&self) -> &Caller {
        &self.stack[self.own]
    }

    pub fn line(&self) -> Option<&Line> {
        self.own_frame().line.as_ref()
    }

    /// Without lines, they must be at one instruction.
    pub(super) fn is_at_line_of(&self, other: &Self) -> bool {
        match (self.line(), other.line()) {
            (None, None) => self.own_frame().pc == other.own_frame().pc,
            (own, other) => own == other,
        }
    }
}
