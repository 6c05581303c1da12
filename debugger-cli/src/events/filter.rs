//! What `--kind` selects.

use clap::ValueEnum;
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use std::ffi::OsStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Class {
    Syscall,
    Signal,
    Instruction,
    Exit,
    Task,
    Output,
    Order,
    Load,
    Heartbeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Class(Class),
    /// The system call with this number.
    Call(u64),
}

impl Kind {
    /// With no `wanted` kinds, what the program did is shown, and not how it was recorded.
    pub fn is_among(self, wanted: &[Self]) -> bool {
        use Class::{Exit, Instruction, Signal, Syscall};
        let class = match self {
            Self::Class(class) => class,
            Self::Call(_) => Syscall,
        };
        match wanted {
            [] => matches!(class, Syscall | Signal | Instruction | Exit),
            _ => wanted.contains(&self) || wanted.contains(&Self::Class(class)),
        }
    }
}

/// Offers the classes to help and completion, and accepts the names of system calls too.
#[derive(Clone)]
pub struct KindParser;

impl TypedValueParser for KindParser {
    type Value = Kind;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Kind, clap::Error> {
        StringValueParser::new().try_map(|name| parse(&name)).parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(classes()))
    }
}

fn classes() -> impl Iterator<Item = PossibleValue> {
    Class::value_variants().iter().filter_map(Class::to_possible_value)
}

fn parse(name: &str) -> Result<Kind, String> {
    let class = Class::from_str(name, false).ok().map(Kind::Class);
    class.or_else(|| retake_syscalls::number(name).map(Kind::Call)).ok_or_else(|| {
        let names: Vec<_> = classes().map(|class| class.get_name().to_owned()).collect();
        format!("give the name of a system call, or one of {}", names.join(", "))
    })
}
