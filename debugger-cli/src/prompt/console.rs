//! Where the debugger's words go. All are escaped here, since most come from the trace.

use crate::text;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::rc::Rc;

/// A full-screen view keeps this many lines.
const MAX_KEPT: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Complaint,
    /// What the user typed.
    Command,
}

#[derive(Default)]
struct State {
    /// `None` if lines go to the standard streams.
    kept: Option<VecDeque<(Tone, String)>>,
    is_mid_line: bool,
    error: Option<io::Error>,
}

#[derive(Clone, Default)]
pub struct Console(Rc<RefCell<State>>);

impl Console {
    pub fn new(keeps_lines: bool) -> Self {
        Self(Rc::new(RefCell::new(State {
            kept: keeps_lines.then(VecDeque::new),
            ..State::default()
        })))
    }

    /// As whole lines, each on its own.
    pub fn say(&self, text: impl AsRef<str>) {
        self.say_in(Tone::Plain, text.as_ref());
    }

    pub fn say_in(&self, tone: Tone, text: &str) {
        self.end_line();
        let text = text::escaped_lines(text.as_bytes());
        let mut state = self.0.borrow_mut();
        match &mut state.kept {
            Some(kept) => {
                kept.extend(text.split('\n').map(|line| (tone, line.into())));
                kept.drain(..kept.len().saturating_sub(MAX_KEPT));
            }
            None if tone == Tone::Complaint => crate::messages::write(&format!("{text}\n")),
            None => state.write(&format!("{text}\n")),
        }
    }

    /// What the program prints, which need not end its line.
    pub fn pass_on(&self, bytes: &[u8]) {
        let mut state = self.0.borrow_mut();
        if state.kept.is_none() && !bytes.is_empty() {
            state.write(&text::escaped_lines(bytes));
            state.is_mid_line = !bytes.ends_with(b"\n");
        }
    }

    pub fn end_line(&self) {
        let mut state = self.0.borrow_mut();
        if std::mem::take(&mut state.is_mid_line) {
            state.write("\n");
        }
    }

    /// The last `count` of the kept lines, apart from the very last `skipped`.
    pub fn last_lines(&self, count: usize, skipped: usize) -> Vec<(Tone, String)> {
        let state = self.0.borrow();
        let Some(kept) = &state.kept else { return Vec::new() };
        let end = kept.len().saturating_sub(skipped).max(count.min(kept.len()));
        kept.range(end.saturating_sub(count)..end).cloned().collect()
    }

    pub fn is_broken(&self) -> bool {
        self.0.borrow().error.is_some()
    }

    pub fn take_error(&self) -> Option<io::Error> {
        self.0.borrow_mut().error.take()
    }
}

impl State {
    fn write(&mut self, text: &str) {
        let mut out = io::stdout().lock();
        if self.error.is_none() {
            self.error = out.write_all(text.as_bytes()).and_then(|()| out.flush()).err();
        }
    }
}
