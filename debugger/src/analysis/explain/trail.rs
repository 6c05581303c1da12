//! The instructions and the lines that one thread ran, just before or just after a moment.

use super::sites::is_own;
use super::{Claim, Inquiry};
use crate::Error;
use crate::source::FailureKind;
use crate::source::stack::line_at_depth;
use crate::timeline::observation::{Access, Code, Observer, Run};
use crate::timeline::{Moment, Place};
use iced_x86::Instruction;
use retake_symbols::{Line, Program, Scope};
use retake_trace_format::record::Record;
use retake_trace_format::{Process, TaskId};
use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::rc::Rc;

const FIRST_WINDOW: u64 = 20_000;
/// Other threads can run for long in between, and all of that has to be observed.
const MAX_WINDOW: u64 = 100_000_000;
const LAST_STRETCHES: usize = 20_000;
const MAX_RUNS_AHEAD: usize = 200_000;
/// How a line leaves a function or a round of a loop early.
const EXITS: [&str; 7] = ["return", "throw", "goto", "continue", "break", "pthread_exit", "panic"];

/// One execution of straight-line code.
pub struct Stretch {
    first: Moment,
    code: Rc<Code>,
    instructions: usize,
    words: Vec<u64>,
}

impl Stretch {
    pub fn run(&self) -> Run<'_> {
        Run {
            task: self.first.task,
            tick: self.first.position.tick,
            events: self.first.events,
            code: &self.code,
            instructions: self.instructions,
            words: &self.words,
        }
    }
}

/// A thread came to one of the user's lines.
#[derive(Clone)]
pub struct Passage {
    pub moment: Moment,
    pub line: Line,
    /// Outermost first, up to the function that has the line.
    pub scopes: Rc<[Scope]>,
}

struct Follower {
    task: TaskId,
    stretches: VecDeque<Stretch>,
    room: usize,
    /// With this much work to stop at, it keeps the first stretches instead of the last.
    ahead: Option<u64>,
}

impl Observer for Follower {
    #[inline]
    fn run(&mut self, run: Run<'_>) {
        let is_full = self.stretches.len() == self.room;
        if run.task != self.task || (is_full && self.ahead.is_some()) {
            return;
        }
        let oldest = if is_full { self.stretches.pop_front() } else { None };
        let mut words = oldest.map_or(Vec::new(), |it| it.words);
        run.words.clone_into(&mut words);
        let (first, code) = (run.moment(0), Rc::clone(run.code));
        self.stretches.push_back(Stretch { first, code, instructions: run.instructions, words });
    }

    fn irregular(&mut self, _: Moment, _: &Instruction, _: &[Access]) {}

    fn record(&mut self, _: Moment, _: &Record) {}

    fn progress(&mut self, place: Place) -> ControlFlow<()> {
        match self.ahead {
            Some(end) if place.work >= end || self.stretches.len() == self.room => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// The user's lines that begin at `pc`. Optimised code can have several, or none.
fn lines_at(program: &Program, pc: u64) -> Vec<(Line, Rc<[Scope]>)> {
    let Some(function) = program.function_at(pc) else { return Vec::new() };
    let statements = function.statements_at(pc).iter();
    let own = statements.filter_map(|statement| {
        (1..=statement.scopes.len()).rev().find_map(|depth| {
            let line = line_at_depth(&statement.scopes, Some(&statement.line), depth);
            let is_of_user = statement.scopes[depth - 1].declared().is_none_or(|it| is_own(&it));
            Some((line.filter(|it| is_own(it) && is_of_user)?, statement.scopes[..depth].into()))
        })
    });
    own.collect()
}

pub fn has_word(text: &str, word: &str) -> bool {
    let code = text.split("//").next().unwrap_or(text).split("/*").next().unwrap_or(text);
    code.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word)
}

fn leaves_early(text: &str) -> bool {
    EXITS.iter().any(|word| has_word(text, word)) || text.contains("?;") || text.contains(")?")
}

fn is_brace(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_alphanumeric)
}

impl<'a> Inquiry<'_, 'a> {
    /// The last `count` stretches of `task` before now, or as many as are in reach. Nothing moves.
    pub(super) fn trail_behind(
        &mut self,
        task: TaskId,
        count: usize,
    ) -> Result<Vec<Stretch>, Error> {
        let (end, mut window) = (self.place(), FIRST_WINDOW);
        let mut trail = VecDeque::new();
        while trail.len() < count && window <= MAX_WINDOW && !self.is_at_beginning() {
            let until = self.place();
            self.go_back_by(window)?;
            let room = count - trail.len();
            let mut follower = Follower { task, stretches: VecDeque::new(), room, ahead: None };
            self.session.debugger.timeline.observe(Some(until.moment), &[], &mut follower)?;
            follower.stretches.append(&mut trail);
            (trail, window) = (follower.stretches, window * 8);
            if !self.is_alive(task)? {
                break;
            }
        }
        self.session.go_quietly_to(end)?;
        Ok(trail.into())
    }

    /// Its first stretches from now on. Nothing moves.
    pub(super) fn trail_ahead(&mut self, task: TaskId) -> Result<Vec<Stretch>, Error> {
        let ahead = Some(self.place().work.saturating_add(MAX_WINDOW));
        let mut follower =
            Follower { task, stretches: VecDeque::new(), room: MAX_RUNS_AHEAD, ahead };
        self.session.debugger.timeline.observe(None, &[], &mut follower)?;
        Ok(follower.stretches.into())
    }

    /// No line comes twice in a row.
    pub(super) fn passages(&mut self, trail: &[Stretch]) -> Result<Vec<Passage>, Error> {
        let (program, mut known) = (self.session.program()?, HashMap::new());
        let mut passages: Vec<Passage> = Vec::new();
        for run in trail.iter().map(Stretch::run) {
            for moment in (0..run.instructions).map(|index| run.moment(index)) {
                let pc = moment.position.pc;
                for (line, scopes) in &*known.entry(pc).or_insert_with(|| lines_at(&program, pc)) {
                    if passages.last().is_none_or(|last| last.line != *line) {
                        passages.push(Passage {
                            moment,
                            line: line.clone(),
                            scopes: scopes.clone(),
                        });
                    }
                }
            }
        }
        Ok(passages)
    }

    pub(super) fn claim_at(&self, passage: &Passage, text: impl Into<String>) -> Claim {
        Claim {
            function: passage.scopes.last().map(Scope::name),
            line: Some(passage.line.clone()),
            ..self.bare_site(passage.moment).claim(text)
        }
    }

    /// How a thread that ended at `exit` came to do so: its panic, or its last lines.
    pub(super) fn last_words(
        &mut self,
        process: &'a Process,
        exit: Moment,
    ) -> Result<Vec<Claim>, Error> {
        let task = exit.task;
        self.go_to(exit)?;
        let is_rust = !self.session.program()?.symbols_named("rust_eh_personality").is_empty();
        let failures = if is_rust { self.session.failures_of(process)? } else { Vec::new() };
        if let Some(panic) =
            failures.iter().rfind(|it| (it.task, it.kind) == (task, FailureKind::Panic))
        {
            let claim = self.site_at(panic.mark.moment)?.claim("panics, and so ends");
            return Ok(vec![claim.with_values(Some(panic.message.clone()))]);
        }
        let trail = self.trail_behind(task, LAST_STRETCHES)?;
        let mut passages = self.passages(&trail)?;
        // Destructors run after the line that leaves, so only the outermost function counts.
        let last = passages.last().map(|it| it.scopes.clone());
        passages.retain(|it| Some(&it.scopes) == last.as_ref());
        let Some((exit, before)) = self.way_out(&passages) else { return Ok(Vec::new()) };
        let before = before.map(|it| self.claim_at(&it, "ran this just before"));
        Ok([self.claim_at(&exit, "ends")].into_iter().chain(before).collect())
    }

    pub(super) fn is_brace(&self, line: &Line) -> bool {
        is_brace(&self.source_text(line, 0))
    }

    /// Of the last lines of one function: the one by which it was left, and the one before that.
    pub(super) fn way_out(&self, passages: &[Passage]) -> Option<(Passage, Option<Passage>)> {
        const NEAR: usize = 8;
        let text = |passage: &Passage, offset| self.source_text(&passage.line, offset);
        let mut latest: Vec<_> =
            passages.iter().rev().filter(|it| !is_brace(&text(it, 0))).take(NEAR).collect();
        latest.dedup_by_key(|it| it.line.number);
        let last = *latest.first()?;
        // The optimiser leaves an early return no instruction of its own, or those of the last one.
        let guards_exit = |test: &&&Passage| {
            let skipped = 2..last.line.number.saturating_sub(test.line.number);
            let is_taken = test.line == last.line
                || skipped
                    .into_iter()
                    .any(|it| !is_brace(&text(test, it)) && !text(test, it).is_empty());
            has_word(&text(test, 0), "if") && leaves_early(&text(test, 1)) && is_taken
        };
        if let Some(&test) = latest.iter().take(2).find(guards_exit) {
            let line = Line { number: test.line.number + 1, ..test.line.clone() };
            return Some((Passage { line, ..test.clone() }, Some(test.clone())));
        }
        // A `break` comes before the `return` that ends the function.
        let early = latest.iter().take(3).rposition(|it| leaves_early(&text(it, 0)));
        let is_taken = |index: &usize| *index == 0 || !has_word(&text(latest[*index], 0), "if");
        let index = early.filter(is_taken).unwrap_or(0);
        Some((latest[index].clone(), latest.get(index + 1).map(|it| (*it).clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_leaves_a_function() {
        assert!(
            ["return -1;", "if (bad) goto out;", "let it = parse(text)?;"].map(leaves_early)
                == [true; 3]
        );
        assert!(
            ["returned++;", "step(); // return later", "a ? b : c"].map(leaves_early) == [false; 3]
        );
    }
}
