//! Our own messages. They go to standard error, under our name, so that they cannot be taken
//! for the recorded program's.

use crate::{progress, text};
use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn note(message: impl Display) {
    say(None, &message);
}

pub fn warning(message: impl Display) {
    say(Some(("warning", "1;33")), &message);
}

pub fn error(message: impl Display) {
    say(Some(("error", "1;31")), &message);
}

/// `level` is a word and its colour. The lines of a message after the first are indented, so a
/// newline in a quoted name cannot forge a second message.
fn say(level: Option<(&str, &str)>, message: &dyn Display) {
    let coloured = is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let level = match level {
        Some((word, colour)) if coloured => format!("\x1b[{colour}m{word}:\x1b[0m "),
        Some((word, _)) => format!("{word}: "),
        None => String::new(),
    };
    // The alternate form gives an `anyhow` error's causes too.
    let message = format!("{message:#}");
    let lines: Vec<_> = message.trim_end_matches('\n').split('\n').map(text::escaped).collect();
    progress::erase();
    write(&format!("{}: {level}{}\n", program_name(), lines.join("\n  ")));
}

pub(crate) fn program_name() -> String {
    let first = env::args_os().next().unwrap_or_default();
    Path::new(&first).file_name().map_or("retake".into(), |name| text::escaped(name.as_bytes()))
}

/// Whether standard error understands escape sequences.
pub(crate) fn is_terminal() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// One write, so that the program's own output cannot land inside it.
pub(crate) fn write(text: &str) {
    // If standard error is closed, there is nobody left to tell.
    let _ = io::stderr().write_all(text.as_bytes());
}
