//! `replay [TRACE]`: our own debugger's command line.

mod banner;
mod commands;
mod completion;
mod console;
mod editor;
mod interpreter;
mod reports;
mod script;
mod table;

use crate::opening::Opening;
use crate::status::{Failure, Status};
use crate::{interrupts, tui};
use clap::{ArgMatches, Args, ValueHint};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

pub use commands::history::describe_failure;
pub use console::Tone;
pub use editor::{HISTORY_SIZE, history_path};
pub use interpreter::Prompt;

pub const PROMPT: &str = "(replay) ";

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    pub opening: Opening,
    /// Run this command first; also written -ex
    #[arg(long = "ex", alias = "eval-command", value_name = "COMMAND", allow_hyphen_values = true)]
    commands: Vec<String>,
    /// Run the commands in this file first
    #[arg(short = 'x', long = "command", value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// End after those commands, with status 1 if one failed
    #[arg(long)]
    batch: bool,
    /// Fill the terminal with source, stack, variables, output and threads
    #[arg(long, conflicts_with = "batch")]
    tui: bool,
    /// Do not look for what failed, or say where the debugger stands
    #[arg(short, long)]
    quiet: bool,
}

/// gdb's long options have one dash.
pub fn accept_gdb_spelling(arguments: &mut [OsString]) {
    let mut is_value = false;
    for argument in arguments.iter_mut().take_while(|it| *it != "--") {
        if !is_value && ["-ex", "-batch", "-tui"].iter().any(|it| argument == it) {
            *argument = OsString::from_iter(["-".as_ref(), argument.as_os_str()]);
        }
        is_value = !is_value && argument == "--ex";
    }
}

/// `matches` has the order in which `-ex` and `-x` were given.
pub fn run(options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    if options.tui && !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Failure::new(
            Status::Usage,
            "--tui needs a terminal; leave it out, or use --batch",
        ));
    }
    let trace = options.opening.trace()?;
    let interrupt = Arc::default();
    let (session, stop) = options.opening.open(&trace, &interrupt)?;
    if !options.batch {
        interrupts::watch(Arc::clone(&interrupt))?;
    }
    let mut prompt = Prompt::new(session, options.tui);
    banner::warn_of_revision(&prompt, &options.opening.source_map());
    if !options.quiet {
        prompt.attempt(|prompt| banner::greet(prompt, &stop, options.opening.at));
    }

    let places = |id| matches.indices_of(id).into_iter().flatten();
    let commands = places("commands").zip(options.commands.iter().map(Ok));
    let mut first: Vec<_> =
        commands.chain(places("files").zip(options.files.iter().map(Err))).collect();
    first.sort_by_key(|(place, _)| *place);
    for (_, command_or_file) in first {
        prompt.attempt(|prompt| match command_or_file {
            Ok(text) => script::commands_in(text).iter().try_for_each(|(_, it)| prompt.execute(it)),
            Err(file) => prompt.execute_file(file),
        });
    }

    if options.batch {
        return prompt.conclude(true);
    } else if options.tui {
        tui::run(&mut prompt)?;
        return prompt.conclude(false);
    }
    editor::converse(prompt)?.conclude(false)
}
