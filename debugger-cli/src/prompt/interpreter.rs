//! Runs commands, and holds what they remember between them.

use super::commands::data::Display;
use super::commands::listing::Listing;
use super::commands::memory::Examining;
use super::console::{Console, Tone};
use super::{script, table};
use crate::run;
use crate::status::{Failure, Status};
use retake_debugger::Error;
use retake_debugger::source::symbols::Syntax;
use retake_debugger::source::{Mark, Session};
use retake_debugger::timeline::Moment;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_COMMAND: usize = 64 << 10;
/// Of files that run one another, and of commands that run commands.
const MAX_NESTING: usize = 32;

pub type Outcome = Result<(), Error>;

pub fn refuse<T>(problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Failed(problem.into()))
}

pub struct Prompt<'a> {
    pub session: Session<'a>,
    pub console: Console,
    pub syntax: Syntax,
    /// Where the next `list` goes on. It is forgotten when the frame changes.
    pub listing: Option<Listing>,
    pub(super) displays: Vec<Display>,
    pub(super) latest_display: u32,
    pub(super) examining: Examining,
    pub(super) bookmarks: Vec<(String, Mark)>,
    /// Of the latest numbered list, for `goto #N`.
    pub(super) entries: Vec<Moment>,
    /// Those of which the user has been told.
    pub(super) missing_sources: HashSet<PathBuf>,
    /// What an empty line runs.
    pub(super) repeated: Option<String>,
    /// The status with which the user has asked to end.
    pub(super) quit: Option<u8>,
    nesting: usize,
    has_failed: bool,
    has_diverged: bool,
}

impl<'a> Prompt<'a> {
    pub fn new(mut session: Session<'a>, is_full_screen: bool) -> Self {
        let console = Console::new(is_full_screen);
        let printer = console.clone();
        session.set_printer(Some(Rc::new(move |_, bytes| printer.pass_on(bytes))));
        Self {
            session,
            console,
            syntax: Syntax::Att,
            listing: None,
            displays: Vec::new(),
            latest_display: 0,
            examining: Examining::default(),
            bookmarks: Vec::new(),
            entries: Vec::new(),
            missing_sources: HashSet::new(),
            repeated: None,
            quit: None,
            nesting: 0,
            has_failed: false,
            has_diverged: false,
        }
    }

    pub fn is_over(&self) -> bool {
        self.quit.is_some() || self.console.is_broken()
    }

    pub fn say(&self, text: impl AsRef<str>) {
        self.console.say(text);
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.console.say_in(Tone::Complaint, &format!("warning: {}", text.as_ref()));
    }

    /// A line that the user has typed.
    pub fn enter(&mut self, line: &str) {
        let line = if line.trim().is_empty() {
            self.repeated.clone().unwrap_or_default()
        } else {
            line.into()
        };
        self.attempt(|prompt| {
            script::commands_in(&line).iter().try_for_each(|(_, it)| prompt.execute(it))
        });
    }

    /// Tells the user if `action` fails.
    pub fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Outcome) {
        self.session.debugger.clear_interrupt();
        let outcome = action(self);
        self.session.debugger.clear_interrupt();
        self.console.end_line();
        self.pass_on_warnings();
        if let Err(error) = outcome {
            self.has_failed = true;
            self.has_diverged |= matches!(error, Error::Diverged(_));
            let explanation = match error {
                Error::Interrupted => "Interrupted.".into(),
                error => run::explanation(self.session.debugger.trace(), &error),
            };
            self.console.say_in(Tone::Complaint, explanation.trim_end());
        }
    }

    pub fn pass_on_warnings(&mut self) {
        self.session.take_warnings().iter().for_each(|warning| self.warn(warning));
    }

    pub(super) fn execute(&mut self, line: &str) -> Outcome {
        if self.is_over() {
            return Ok(());
        } else if line.len() > MAX_COMMAND {
            return refuse("That command is longer than 64 KiB, which is the limit.");
        } else if self.nesting == MAX_NESTING {
            return refuse(format!(
                "Commands run one another more than {MAX_NESTING} deep. Does a file name itself?"
            ));
        }
        self.session.debugger.check_interrupt()?;
        self.repeated = None;
        let (word, arguments) = table::split(line);
        let command = table::find(table::commands(), word, "command").or_else(refuse)?;
        self.nesting += 1;
        let outcome = (command.run)(self, arguments);
        self.nesting -= 1;
        if outcome.is_ok() {
            self.repeated = command.repetition(line);
        }
        outcome
    }

    /// As in gdb, the first command that fails ends the file.
    pub(super) fn execute_file(&mut self, path: &Path) -> Outcome {
        for (number, command) in script::commands_in(&script::read(path).or_else(refuse)?) {
            let is_outermost = self.nesting == 0;
            self.execute(&command).map_err(|error| match error {
                Error::Failed(problem) if is_outermost || !command.starts_with("source") => {
                    Error::Failed(format!("{}:{number}: {problem}", path.display()))
                }
                error => error,
            })?;
            self.pass_on_warnings();
        }
        Ok(())
    }

    pub fn conclude(self, counts_failures: bool) -> Result<(), Failure> {
        match (self.console.take_error(), self.quit) {
            _ if self.has_diverged => Err(Failure::Reported(Status::Diverged)),
            (Some(error), _) => Err(error.into()),
            (_, Some(status @ 1..)) => Err(Failure::Chosen(status)),
            _ if counts_failures && self.has_failed => Err(Failure::Reported(Status::Failed)),
            _ => Ok(()),
        }
    }
}
