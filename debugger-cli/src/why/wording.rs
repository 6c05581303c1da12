//! The words for the parts of a chain.

use crate::text;
use retake_debugger::analysis::why::{End, Input, Limit, Link, Origin, Role, Symptom, Unwritten};

const MAX_VALUE: usize = 200;

/// A noun phrase, such as `the bad address 0x8, which is read`.
pub fn symptom(symptom: &Symptom) -> String {
    match symptom {
        Symptom::Value { expression, text } => {
            format!("{expression} = {}", text::shortened(text, MAX_VALUE))
        }
        Symptom::BadAddress { address, is_write } => {
            let access = if *is_write { "write to" } else { "read of" };
            format!("the {access} the bad address {address:#x}")
        }
        Symptom::BadJump { target } => format!("the jump to the bad address {target:#x}"),
        Symptom::Division => "the division by zero, or one that overflows".into(),
        Symptom::StackOverflow => "the stack overflow".into(),
        Symptom::Condition => "the failure".into(),
        Symptom::ExitStatus(status) => format!("the exit status {status}"),
        Symptom::Branch => "this line".into(),
        Symptom::Memory(range) => format!("the {} bytes at {:#x}", range.length, range.start),
        Symptom::Output(bytes) => {
            format!("the output \"{}\"", text::shortened(&text::escaped(bytes), MAX_VALUE))
        }
    }
}

/// What a thread does at a link, such as `gives a value to #2`.
pub fn action(link: &Link, symptom: &Symptom) -> String {
    let other = link.feeds.map_or("it".into(), |other| format!("#{}", other + 1));
    match link.role {
        Role::Symptom if matches!(symptom, Symptom::ExitStatus(_)) => "exits".into(),
        Role::Symptom => "fails".into(),
        _ if link.is_declaration => format!("uses this variable for {other}"),
        Role::Value => format!("gives a value to {other}"),
        Role::Address => format!("gives an address or size to {other}"),
        Role::Control if link.is_copy => format!("makes the call that leads to {other}"),
        Role::Control => format!("takes the branch that leads to {other}"),
    }
}

pub fn syscall_name(number: u32) -> String {
    retake_syscalls::name(number.into()).map_or_else(|| number.to_string(), String::from)
}

fn input(input: Input) -> String {
    match input {
        Input::Syscall(number) => format!("input from the system call {}", syscall_name(number)),
        Input::Instruction(name) => format!("input from the instruction {name}"),
        Input::Signal => "input from a signal".into(),
        Input::SharedMemory => "input from another process, through shared memory".into(),
        Input::MappedFile => "input from a mapped file".into(),
        Input::Arguments => "input from the command line".into(),
        Input::Environment => "input from the environment".into(),
        Input::Startup => "input from the kernel, at the program's start".into(),
    }
}

/// Such as `a constant`, or `nobody had written total yet: it is a static variable's zero`.
pub fn origin(end: &End) -> String {
    let address = end.read.map(|(range, _)| format!("the memory at {:#x}", range.start));
    let memory = end.name.clone().or(address).unwrap_or_else(|| "it".into());
    match end.origin {
        Origin::Constant => "a constant".into(),
        Origin::Initial => format!("{memory} still has its first value"),
        Origin::Input(kind) => input(kind),
        Origin::Unwritten(kind) => {
            let contents = match kind {
                Unwritten::Static => "it is still zero from the program's start",
                Unwritten::Mapped => "it is still zero from being mapped",
                Unwritten::Cleared => "it is still zero from calloc",
                Unwritten::Stack => "it holds what an earlier call left on the stack",
                Unwritten::Heap => "it holds what was in the block before it was allocated",
            };
            format!("nobody had written {memory} yet: {contents}")
        }
        Origin::Allocation => "an address from the allocator".into(),
        Origin::Freed => format!("the allocator wrote {memory} as it freed the block"),
        Origin::Library(function) => format!("a value from within {function}"),
        Origin::Limit(Limit::Work) => "not followed further: the search reached its limit".into(),
        Origin::Limit(Limit::Loop) => "not followed further: it goes round a long loop".into(),
        Origin::Limit(Limit::Breadth) => {
            "followed only in part: too much memory has a part in the chain".into()
        }
        Origin::Limit(Limit::History) => {
            "not followed further: it is from before the start of the history".into()
        }
        Origin::Limit(Limit::X87) => "not followed further: it passes through x87 registers".into(),
    }
}
