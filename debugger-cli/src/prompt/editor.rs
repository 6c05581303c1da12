//! Reads commands from a terminal, with editing, history and completion, or else from a pipe.

use super::{PROMPT, Prompt};
use crate::status::{Failure, Status};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use std::cell::RefCell;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

/// Longer than any command that is accepted.
const MAX_LINE: u64 = 1 << 20;
pub const HISTORY_SIZE: usize = 1000;

pub fn history_path() -> Option<PathBuf> {
    let folder = crate::store::cache_folder()?;
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

struct Completer<'p, 'a>(&'p RefCell<Prompt<'a>>);

impl rustyline::completion::Completer for Completer<'_, '_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.borrow_mut().complete(&line[..cursor]))
    }
}

impl rustyline::hint::Hinter for Completer<'_, '_> {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completer<'_, '_> {}
impl rustyline::validate::Validator for Completer<'_, '_> {}
impl rustyline::Helper for Completer<'_, '_> {}

fn cannot_read(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        Status::Failed,
        format_args!("cannot read commands: {error}; give them with -ex and --batch"),
    )
}

/// Until the user quits, or the input ends.
pub fn converse(mut prompt: Prompt) -> Result<Prompt, Failure> {
    if io::stdin().is_terminal() {
        let prompt = RefCell::new(prompt);
        edit_lines(&prompt).map_err(cannot_read)?;
        return Ok(prompt.into_inner());
    }
    while !prompt.is_over() {
        let mut line = Vec::new();
        match io::stdin().lock().take(MAX_LINE).read_until(b'\n', &mut line).map_err(cannot_read)? {
            0 => break,
            length if length as u64 == MAX_LINE => {
                return Err(cannot_read("a line is longer than 1 MiB"));
            }
            _ => {}
        }
        // In a file, an empty line is only layout.
        prompt.repeated = None;
        prompt.enter(&String::from_utf8_lossy(&line));
    }
    Ok(prompt)
}

fn edit_lines(prompt: &RefCell<Prompt>) -> rustyline::Result<()> {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_SIZE)?;
    let mut editor = Editor::<_, FileHistory>::with_config(config.auto_add_history(true).build())?;
    editor.set_helper(Some(Completer(prompt)));
    // The debugger works as well without its history.
    let history = history_path();
    history.iter().for_each(|path| _ = editor.load_history(path));
    while !prompt.borrow().is_over() {
        match editor.readline(PROMPT) {
            Ok(line) => {
                history.iter().for_each(|path| _ = editor.append_history(path));
                prompt.borrow_mut().enter(&line);
            }
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => break,
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                prompt.borrow().warn("that line is not UTF-8");
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
