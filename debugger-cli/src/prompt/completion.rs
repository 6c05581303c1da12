//! What Tab offers.

use super::interpreter::Prompt;
use super::table::{self, Command};
use retake_debugger::Error;
use retake_debugger::source::Effort;

const MAX_COMPLETIONS: usize = 200;

fn names(among: impl Iterator<Item = &'static Command>) -> Vec<String> {
    among.map(|command| command.name().into()).collect()
}

impl Prompt<'_> {
    /// Where in `line` the last word begins, and the words that can take its place.
    pub fn complete(&mut self, line: &str) -> (usize, Vec<String>) {
        let (word, _) = table::split(line);
        let is_first_word = line.trim_start().len() == word.len();
        let command =
            table::find(table::commands(), word, "command").ok().filter(|_| !is_first_word);
        let is_expression = command.is_some_and(|it| it.usage.contains("EXPR"))
            && command.is_some_and(|it| !it.usage.contains("LOCATION") || line.contains(" if "));
        let is_part = |it: char| {
            it.is_alphanumeric() || "_:.-".contains(it) || (is_expression && "[]>$".contains(it))
        };
        let mut start = line.trim_end_matches(is_part).len();
        // A minus is no part of an operand, unless it begins an arrow.
        let minus =
            line[start..].rmatch_indices('-').find(|(at, _)| !line[start + at..].starts_with("->"));
        start += minus.filter(|_| is_expression).map_or(0, |(at, _)| at + 1);
        let prefix = &line[start..];

        let mut found = match command {
            _ if is_first_word => names(table::commands()),
            None => Vec::new(),
            Some(command) => match command.name() {
                "help" => names(table::commands()),
                "info" => names(table::TOPICS.iter()),
                "set" => names(table::SETTINGS.iter()),
                "goto" => self
                    .bookmarks
                    .iter()
                    .map(|it| it.0.clone())
                    .chain(["start".into(), "end".into()])
                    .collect(),
                _ if is_expression || command.usage.contains("LOCATION") => {
                    self.symbols(prefix, is_expression).unwrap_or_default()
                }
                _ => Vec::new(),
            },
        };
        self.session.debugger.clear_interrupt();
        // What is completed goes to the terminal as it is.
        found.retain(|it| it.starts_with(prefix) && crate::text::escaped(it) == *it);
        found.sort();
        found.dedup();
        (start, found)
    }

    fn symbols(&mut self, prefix: &str, is_expression: bool) -> Result<Vec<String>, Error> {
        let mut found = Vec::new();
        if is_expression {
            let frame = self.session.selected_frame()?;
            found = self
                .session
                .inspect(&frame, Effort::None, |it| Ok(it.complete(prefix, MAX_COMPLETIONS)))?;
        }
        // A local variable is likelier to be meant than all the symbols of the libraries.
        if found.is_empty() || !prefix.is_empty() {
            for program in self.session.programs_of_all_time()?.iter() {
                found.extend(program.complete(prefix, MAX_COMPLETIONS));
            }
        }
        Ok(found)
    }
}
