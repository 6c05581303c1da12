//! The line on which commands are typed. It shares its history with the plain prompt.

use crate::prompt::{self, Prompt};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent};
use rustyline::history::{FileHistory, History, SearchDirection};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

pub struct Entry {
    pub input: Input,
    history: FileHistory,
    /// How many lines back in the history the input is from.
    age: usize,
}

impl Entry {
    pub fn new() -> Self {
        let mut history = FileHistory::new();
        let _ = history.set_max_len(prompt::HISTORY_SIZE);
        prompt::history_path().iter().for_each(|path| _ = history.load(path));
        Self { input: Input::default(), history, age: 0 }
    }

    pub fn take(&mut self) -> String {
        let line = self.input.value_and_reset();
        let _ = self.history.add(&line);
        prompt::history_path().iter().for_each(|path| _ = self.history.append(path));
        self.age = 0;
        line
    }

    pub fn edit(&mut self, key: KeyEvent) {
        self.age = match key.code {
            KeyCode::Up => (self.age + 1).min(self.history.len()),
            KeyCode::Down => self.age.saturating_sub(1),
            _ => {
                self.input.handle_event(&Event::Key(key));
                return;
            }
        };
        let earlier = self.history.get(self.history.len() - self.age, SearchDirection::Reverse);
        self.input = Input::new(
            earlier.ok().flatten().map_or(String::new(), |it| crate::text::escaped(&*it.entry)),
        );
    }

    /// Adds what all completions share, or else lists them.
    pub fn complete(&mut self, prompt: &mut Prompt) {
        let typed: String = self.input.value().chars().take(self.input.cursor()).collect();
        let (start, words) = prompt.complete(&typed);
        let shared = rustyline::completion::longest_common_prefix(&words).unwrap_or_default();
        let added = shared.get(typed.len() - start..).unwrap_or_default();
        added
            .chars()
            .for_each(|character| _ = self.input.handle(InputRequest::InsertChar(character)));
        if added.is_empty() && words.len() > 1 {
            prompt.say(crate::text::shortened(&words.join("  "), 400));
        }
    }
}
