//! The questions that can be asked, and their answers.

use crate::timeline::{Moment, Place};
use retake_symbols::Line;
use retake_trace_format::{Gpr, Range};

/// Each is about the current moment, and the selected thread.
#[derive(Clone, Debug)]
pub enum Question {
    /// In the selected frame.
    Expression(String),
    /// The fault, failure or exit that is about to happen, or else [`Question::Branch`]. A failure
    /// is recognised at its own mark, where `go_to_failure` goes.
    Symptom,
    /// What led to the selected frame's line.
    Branch,
    Register(Gpr),
    Memory(Range),
    /// The latest time that this process wrote this text to its standard output or error.
    Output(Vec<u8>),
}

/// What a chain begins with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    Value {
        expression: String,
        text: String,
    },
    BadAddress {
        address: u64,
        is_write: bool,
    },
    /// A jump, call or return to where there is no code.
    BadJump {
        target: u64,
    },
    /// By zero, or one whose result does not fit.
    Division,
    StackOverflow,
    /// The condition that led to a call that never returns, such as `abort` or a panic.
    Condition,
    ExitStatus(u8),
    Branch,
    Memory(Range),
    Output(Vec<u8>),
}

/// What a line did for the one that it feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// It is the line of the symptom itself.
    Symptom,
    Value,
    /// It gave an address, an index or a system call's argument.
    Address,
    /// It decided that the other ran, or called its function.
    Control,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedValue {
    /// As the source spells it. Without one, the value is a register's or memory's raw contents.
    pub name: Option<String>,
    pub text: String,
}

/// One line of the user's, with the library code that it called. Without lines, one instruction.
#[derive(Clone)]
pub struct Link {
    pub line: Option<Line>,
    pub function: Option<String>,
    /// Of the user's own instruction.
    pub pc: u64,
    /// Just before the instruction that played the part, which may be a library's.
    pub place: Place,
    /// What it made or moved, or what a branch compared.
    pub values: Vec<NamedValue>,
    pub role: Role,
    /// An index into [`Chain::links`].
    pub feeds: Option<usize>,
    /// From the symptom. A line that computes a value adds 10.
    pub distance: u32,
    /// No address or branch lies between it and the symptom.
    pub is_direct: bool,
    /// It only passed a value on, or made a call.
    pub is_copy: bool,
    /// The line declares a variable whose first value counted, and the moment is that of its use.
    pub is_declaration: bool,
}

/// One execution of an instruction or a system call. The moment has its thread and its pc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub moment: Moment,
    /// Within a chain, what happened earlier has the greater age.
    pub age: u64,
    /// The index of the link into which it is folded, if that is listed.
    pub link: Option<usize>,
}

/// A value's way through memory, other than a function's use of its own frame. Of the hops between
/// two instructions, the latest within a thread and the latest between two threads are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub range: Range,
    pub read: Touch,
    /// `None` if nobody had written it.
    pub write: Option<Touch>,
    pub distance: u32,
    pub is_direct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Input {
    /// By its number.
    Syscall(u32),
    /// Such as `rdtsc`.
    Instruction(&'static str),
    Signal,
    /// Another process wrote it.
    SharedMemory,
    MappedFile,
    Arguments,
    Environment,
    /// The rest of what the kernel gives a new program.
    Startup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unwritten {
    /// A static variable that is still zero.
    Static,
    /// Zeros from `mmap` or `brk`.
    Mapped,
    /// Zeros from `calloc`.
    Cleared,
    /// Whatever an earlier call left on the stack.
    Stack,
    /// Whatever a block held when `malloc` returned it.
    Heap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    /// The search had looked at as many instructions as it may.
    Work,
    /// The value goes round a loop for longer than it was followed.
    Loop,
    /// It is made from more memory than is followed at once.
    Breadth,
    /// It passes through the x87 or MMX registers.
    X87,
    /// It was made before the start of the history that the trace has.
    History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// In an instruction, or in memory that cannot be written.
    Constant,
    /// A static variable's first value, other than zero.
    Initial,
    Input(Input),
    Unwritten(Unwritten),
    /// An address that the allocator returned.
    Allocation,
    /// `free` or `realloc` wrote it, for the allocator's own lists.
    Freed,
    /// This function of the allocator or of a lock returned or wrote it.
    Library(&'static str),
    Limit(Limit),
}

/// Where the search stopped following a value.
#[derive(Clone, Debug)]
pub struct End {
    pub origin: Origin,
    /// The last link on the way there.
    pub link: Option<usize>,
    pub distance: u32,
    pub is_direct: bool,
    /// The memory that the value was in, and the read of it.
    pub read: Option<(Range, Touch)>,
    /// The variable there, if it has a name.
    pub name: Option<String>,
}

#[derive(Clone)]
pub struct Chain {
    pub symptom: Symptom,
    /// Of the symptom.
    pub moment: Moment,
    /// Nearest first, and each line once.
    pub links: Vec<Link>,
    /// Nearest first.
    pub hops: Vec<Hop>,
    /// Nearest first.
    pub ends: Vec<End>,
    /// Lines that lie further from the symptom were left out.
    pub has_more: bool,
}

/// How much a search may do.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub links: usize,
    /// About how many instructions it looks at. Those that it jumps over do not count.
    pub instructions: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { links: 12, instructions: 300_000_000 }
    }
}
