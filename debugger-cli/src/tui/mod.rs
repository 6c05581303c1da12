//! `replay --tui`: the prompt, under panes that follow it.

mod drawing;
mod entry;
mod lanes;
mod scene;

use crate::prompt::{PROMPT, Prompt, Tone};
use crate::status::{Failure, Status};
use entry::Entry;
use nix::sys::termios::{self, LocalFlags, SetArg, SpecialCharacterIndices};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use scene::Scene;
use std::io;

const PAGE: i32 = 10;
/// With Shift, each goes backwards.
const MOTION_KEYS: [(u8, &str); 5] =
    [(5, "continue"), (6, "next"), (7, "step"), (8, "finish"), (9, "stepi")];

/// What the user has done to the screen, and not to the program.
#[derive(Default)]
struct View {
    shows_machine_code: bool,
    /// From the current line.
    code_scroll: i32,
    /// From the end.
    console_scroll: usize,
    is_busy: bool,
}

struct Screen<'p, 'a> {
    prompt: &'p mut Prompt<'a>,
    terminal: DefaultTerminal,
    scene: Scene,
    view: View,
    entry: Entry,
}

pub fn run(prompt: &mut Prompt) -> Result<(), Failure> {
    let outcome = ratatui::try_init().and_then(|terminal| {
        let (scene, view) = Default::default();
        Screen { prompt, terminal, scene, view, entry: Entry::new() }.converse()
    });
    // If the terminal has gone, there is nothing to restore.
    let _ = ratatui::try_restore();
    outcome.map_err(|error| {
        Failure::new(
            Status::Failed,
            format_args!("cannot use the terminal: {error}; leave out --tui"),
        )
    })
}

/// Lets Ctrl-C be a signal, which raw mode has turned into a key, while `work` reads no keys.
fn interruptibly(work: impl FnOnce()) -> io::Result<()> {
    let raw = termios::tcgetattr(io::stdin())?;
    let mut signalling = raw.clone();
    signalling.local_flags |= LocalFlags::ISIG;
    for key in [SpecialCharacterIndices::VSUSP, SpecialCharacterIndices::VQUIT] {
        signalling.control_chars[key as usize] = termios::_POSIX_VDISABLE;
    }
    termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &signalling)?;
    work();
    Ok(termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?)
}

impl Screen<'_, '_> {
    fn converse(&mut self) -> io::Result<()> {
        self.work(|_| {})?;
        while !self.prompt.is_over() {
            self.draw()?;
            if let Event::Key(key) = event::read()?
                && key.kind != KeyEventKind::Release
            {
                self.press(key)?;
            }
        }
        Ok(())
    }

    fn draw(&mut self) -> io::Result<()> {
        let Self { prompt, terminal, scene, view, entry } = self;
        terminal.draw(|frame| drawing::draw(frame, prompt, scene, view, entry)).map(drop)
    }

    /// Does `action`, and then finds out what the panes are to show.
    fn work(&mut self, action: impl FnOnce(&mut Prompt)) -> io::Result<()> {
        self.view = View {
            is_busy: true,
            shows_machine_code: self.view.shows_machine_code,
            ..View::default()
        };
        self.draw()?;
        self.view.is_busy = false;
        interruptibly(|| {
            action(self.prompt);
            self.prompt.attempt(|prompt| self.scene.refresh(prompt, self.view.shows_machine_code));
        })
    }

    fn enter(&mut self, line: &str) -> io::Result<()> {
        self.prompt.console.say_in(Tone::Command, &format!("{PROMPT}{line}"));
        self.work(|prompt| prompt.enter(line))
    }

    fn press(&mut self, key: KeyEvent) -> io::Result<()> {
        let (view, is_control) = (&mut self.view, key.modifiers == KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Enter => {
                let line = self.entry.take();
                self.enter(&line)?;
            }
            KeyCode::Char('d') if is_control && self.entry.input.value().is_empty() => {
                self.enter("quit")?
            }
            KeyCode::Char('c') if is_control => self.entry.input.reset(),
            KeyCode::Char('l') if is_control => self.terminal.clear()?,
            KeyCode::Tab => interruptibly(|| self.entry.complete(self.prompt))?,
            KeyCode::F(2) => {
                view.shows_machine_code = !view.shows_machine_code;
                self.work(|_| {})?;
            }
            KeyCode::F(3) => {
                view.console_scroll = view.console_scroll.saturating_add(PAGE as usize / 2)
            }
            KeyCode::F(4) => {
                view.console_scroll = view.console_scroll.saturating_sub(PAGE as usize / 2)
            }
            KeyCode::F(number) => {
                if let Some((_, motion)) = MOTION_KEYS.iter().find(|(it, _)| *it == number) {
                    let way =
                        if key.modifiers.contains(KeyModifiers::SHIFT) { "reverse-" } else { "" };
                    self.enter(&format!("{way}{motion}"))?;
                }
            }
            KeyCode::PageUp => view.code_scroll = self.scene.code.clamped(view.code_scroll - PAGE),
            KeyCode::PageDown => {
                view.code_scroll = self.scene.code.clamped(view.code_scroll + PAGE)
            }
            _ => self.entry.edit(key),
        }
        Ok(())
    }
}
