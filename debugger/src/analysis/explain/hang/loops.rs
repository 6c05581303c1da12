//! A thread that does not wait in the kernel: it spins, polls or is still at work.

use super::tested::{Load, Test, loads_tested};
use super::{Scene, Wait, Weight};
use crate::Error;
use crate::analysis::explain::sites::{Site, capitalised};
use crate::analysis::explain::trail::{Passage, Stretch, has_word};
use crate::analysis::explain::{Cause, Claim, Inquiry};
use crate::source::history::Horizon;
use crate::source::{Effort, StackFrame};
use crate::timeline::observation::OperandKind;
use crate::timeline::{Breakpoint, Moment, Place};
use crate::waits::Occupation;
use retake_trace_format::{Range, TaskId};
use retake_values::Style;
use std::collections::{BTreeMap, BTreeSet};

const STRETCHES: usize = 4000;
/// Code that ran fewer times in the trail came before the loop.
const LEAST_ROUNDS: usize = 3;
const MAX_LINES: usize = 6;
const MAX_TESTS: usize = 3;
/// How many earlier rounds are compared with the last, and in how many places in memory.
const MAX_PERIOD: usize = 64;
const MAX_WRITTEN: usize = 256;

/// The instructions that ran again and again.
fn repeated(trail: &[Stretch]) -> BTreeSet<u64> {
    let mut counts = BTreeMap::new();
    for run in trail.iter().map(Stretch::run) {
        for instruction in &run.code.instructions[..run.instructions] {
            *counts.entry(instruction.ip()).or_insert(0) += 1;
        }
    }
    counts.into_iter().filter(|(_, count)| *count >= LEAST_ROUNDS).map(|(pc, _)| pc).collect()
}

fn written(trail: &[Stretch]) -> BTreeSet<(u64, u16)> {
    let operands = trail.iter().flat_map(|it| it.run().code.operands.iter().zip(it.run().words));
    let stores = operands.filter_map(|(operand, word)| match operand.kind {
        OperandKind::Memory { size, writes: true, .. } => Some((*word, size)),
        _ => None,
    });
    stores.collect()
}

impl<'a> Inquiry<'_, 'a> {
    pub(super) fn loop_of(
        &mut self,
        scene: &Scene<'_, 'a>,
        task: TaskId,
        occupation: Option<Occupation>,
    ) -> Result<Wait, Error> {
        self.session.go_quietly_to(scene.end)?;
        let trail = self.trail_behind(task, STRETCHES)?;
        let (in_loop, mut passages) = (repeated(&trail), self.passages(&trail)?);
        let site = self.site_of(task)?;
        let is_polling = occupation.is_some_and(|it| {
            it.idle_calls >= LEAST_ROUNDS as u64 && it.idle_seconds > 2.0 * it.seconds
        });
        let mut wait = Wait {
            is_running: true,
            ..Wait::new(site, if is_polling { "polls" } else { "is running" })
        };
        let is_own_code = self.own_code(&wait.site)?;
        let has_own_code = in_loop.iter().any(|pc| is_own_code(*pc));
        let counts = |pc| in_loop.contains(&pc) && (is_own_code(pc) || !has_own_code);
        let mut loads = loads_tested(&trail, counts);
        loads.retain(|load| in_loop.contains(&load.moment.position.pc));
        let mut loads = self.without_restored(loads, &trail, scene.end)?;
        let is_stuck = self.comes_round(&trail, &in_loop)?;
        // A loop that sleeps usually counts its rounds, or reads the clock.
        if !is_stuck && !is_polling {
            passages.retain(|it| in_loop.contains(&it.moment.position.pc));
            let lines = self.lines_of_loop(&wait.site, &passages)?;
            let is_long = occupation.is_some_and(|it| it.seconds > 0.0 || it.idle_seconds > 0.0);
            if lines.is_empty() || !is_long {
                return Ok(wait);
            }
            let tests = self.tests_of(&loads, scene.end, false)?;
            let summary = format!(
                "{} was still in a loop. Its values keep changing, so it is either endless or only slow.",
                capitalised(&wait.site.actor)
            );
            let changes = tests.iter().take(MAX_TESTS).filter_map(|it| it.claim_of_change(""));
            let evidence = lines.into_iter().chain(changes).collect();
            return Ok(wait.judged(Cause::EndlessLoop, Weight::Possible, summary, evidence));
        }
        if loads.is_empty() && is_stuck && !is_polling {
            loads = self.loads_before_loop(&wait.site, &trail, &in_loop)?;
        }
        let mut tests = self.tests_of(&loads, scene.end, true)?;
        tests.truncate(MAX_TESTS);
        if !is_polling {
            wait.text = "spins".into();
        }
        let is_lock = |test: &&Test| test.load.is_exchange || test.site.is_within(&["spin_lock"]);
        if let Some(test) = tests.iter().find(is_lock)
            && let Some(hold) = self.spin_lock_holder(scene, test)?
        {
            let object = self.object("spin lock", test.load.range.start)?;
            let wait = Wait::new(wait.site, format!("{} on {object}", wait.text));
            return self.wait_for_holders(scene, wait, &object, vec![hold]);
        }
        passages.retain(|it| in_loop.contains(&it.moment.position.pc));
        let lines = self.lines_of_loop(&wait.site, &passages)?;
        self.judge_loop(scene, wait, &tests, lines, is_polling)
    }

    /// Leaves out what the loop stores again and again with the same value. That is its own, and the
    /// search for the last change would stop at every one of those stores.
    fn without_restored(
        &mut self,
        loads: Vec<Load>,
        trail: &[Stretch],
        end: Place,
    ) -> Result<Vec<Load>, Error> {
        let (written, mut kept) = (written(trail), Vec::new());
        for load in loads {
            let overlaps =
                |&(start, size): &(u64, u16)| load.range.overlaps(Range::new(start, size.into()));
            if !load.is_exchange && written.iter().any(overlaps) {
                self.go_to(load.moment)?;
                let value = self.number_in(load.range);
                self.session.go_quietly_to(end)?;
                if self.number_in(load.range) == value {
                    continue;
                }
            }
            kept.push(load);
        }
        Ok(kept)
    }

    fn judge_loop(
        &mut self,
        scene: &Scene<'_, 'a>,
        mut wait: Wait,
        tests: &[Test],
        lines: Vec<Claim>,
        is_polling: bool,
    ) -> Result<Wait, Error> {
        let actor = capitalised(&wait.site.actor);
        if let Some(test) = tests.first().filter(|it| it.is_outdated() && !is_polling) {
            let summary = format!(
                "{actor} read {} once, and its loop never reads it again. A compiler may do that to a variable that is not atomic.",
                test.name
            );
            let evidence = [Some(test.claim("")), test.claim_of_change(""), Some(wait.claim())];
            return Ok(wait.judged(
                Cause::EndlessLoop,
                Weight::Sure,
                summary,
                evidence.into_iter().flatten().collect(),
            ));
        }
        let mut values = Vec::new();
        for test in tests {
            values.push(test.claim(if test.change.is_none() {
                ", which nothing ever changes"
            } else {
                " in each round"
            }));
            values.extend(test.claim_of_change(""));
        }
        let has_company = scene.process.tasks.len() > 1;
        let waits_for_others = is_polling || (has_company && lines.len() <= 2);
        let (summary, evidence) = match tests.first() {
            Some(test) if waits_for_others => {
                wait.text += &format!(" until {} changes", test.name);
                let summary = format!("{actor} {}, and no thread changes it any more.", wait.text);
                (summary, [values, self.last_to_leave(scene)?, lines].concat())
            }
            None if is_polling => return Ok(wait),
            _ => {
                let summary = format!(
                    "An endless loop: {} comes back to the very same state again and again.",
                    wait.site.actor
                );
                let lines = if lines.is_empty() { vec![wait.claim()] } else { lines };
                // The fault of a short loop is often in its data, and that of a long one in itself.
                values.retain(|it| lines.iter().all(|line| line.line != it.line));
                let split = if lines.len() <= 3 { lines.len() } else { 4 };
                (summary, [&lines[..split], &values, &lines[split..]].concat())
            }
        };
        let weight =
            if waits_for_others && !tests.is_empty() { Weight::Possible } else { Weight::Sure };
        Ok(wait.judged(Cause::EndlessLoop, weight, summary, evidence))
    }

    /// The last thread to have changed the word, apart from the marks of those that spin on it.
    fn spin_lock_holder(&mut self, scene: &Scene, test: &Test) -> Result<Option<Site>, Error> {
        const MAX_MARKS: usize = 16;
        if !test.site.is_within(&["pthread_spin_lock"]) {
            return Ok(test.change.as_ref().map(|it| it.site.clone()));
        }
        // glibc's counts down from 1.
        self.session.go_quietly_to(scene.end)?;
        for _ in 0..MAX_MARKS {
            match self.go_back_to_change(test.load.range)? {
                Some(change) if change.before == 1 => {
                    return self.site_of(self.session.task()).map(Some);
                }
                Some(_) => {}
                None => break,
            }
        }
        Ok(None)
    }

    /// Whether the thread's registers, and all that it writes, are as they were some rounds ago.
    fn comes_round(&mut self, trail: &[Stretch], in_loop: &BTreeSet<u64>) -> Result<bool, Error> {
        let starts: Vec<_> = trail.iter().map(|it| it.run().moment(0)).collect();
        let count = |pc: u64| starts.iter().filter(|it| it.position.pc == pc).count();
        let latest: BTreeSet<_> =
            starts.iter().rev().take(STRETCHES / 4).map(|it| it.position.pc).collect();
        let head = latest.into_iter().filter(|pc| in_loop.contains(pc)).min_by_key(|pc| count(*pc));
        let written = written(&trail[trail.len() / 2..]);
        let Some(head) = head.filter(|_| written.len() <= MAX_WRITTEN) else { return Ok(false) };
        let mut rounds: Vec<Moment> = starts
            .iter()
            .rev()
            .filter(|it| it.position.pc == head)
            .take(MAX_PERIOD)
            .copied()
            .collect();
        rounds.reverse();
        let mut states = Vec::new();
        for moment in rounds {
            self.go_to(moment)?;
            let state = self.session.debugger.state(moment.task)?;
            let memory: Vec<_> = written
                .iter()
                .map(|(address, size)| self.session.read(*address, usize::from(*size)))
                .collect();
            let state = (state.registers.gpr, state.vectors, memory);
            if states.contains(&state) {
                return Ok(true);
            }
            states.push(state);
        }
        Ok(false)
    }

    /// The optimiser can move a load out of the loop that tests it.
    fn loads_before_loop(
        &mut self,
        site: &Site,
        trail: &[Stretch],
        in_loop: &BTreeSet<u64>,
    ) -> Result<Vec<Load>, Error> {
        const BEFORE: usize = 4;
        let Some(last) = trail.last().map(|it| it.run().moment(0)) else { return Ok(Vec::new()) };
        self.go_to(last)?;
        let Some(function) = self.session.program()?.function_at(last.position.pc) else {
            return Ok(Vec::new());
        };
        let outside = function.flow().steps().iter().filter(|it| !in_loop.contains(&it.address));
        let breakpoints = outside.map(|it| Breakpoint {
            id: 0,
            range: Range::new(it.address, 1),
            task: Some(site.task()),
            condition: Vec::new(),
        });
        if self.session.go_back_to(breakpoints.collect(), Horizon::NONE)?.is_empty() {
            return Ok(Vec::new());
        }
        self.session.step_quietly(site.task(), crate::timeline::Direction::Forward)?;
        let mut entering = self.trail_behind(site.task(), BEFORE)?;
        entering.extend(self.trail_ahead(site.task())?.into_iter().take(BEFORE));
        Ok(loads_tested(&entering, |pc| function.contains(pc)))
    }

    /// Those of the outermost function that takes part, in the order of the source, and then those of
    /// the functions that it calls.
    fn lines_of_loop(&mut self, site: &Site, passages: &[Passage]) -> Result<Vec<Claim>, Error> {
        let takes_part = |frame: &&StackFrame| passages.iter().any(|it| it.scopes == frame.scopes);
        let outermost = site.frames.iter().rfind(takes_part).map(|it| &it.scopes);
        let mut lines: Vec<&Passage> = Vec::new();
        for passage in passages.iter().rev() {
            if !self.is_brace(&passage.line) && lines.iter().all(|it| it.line != passage.line) {
                lines.push(passage);
            }
        }
        lines.sort_by_key(|it| (Some(&it.scopes) != outermost, it.line.number));
        let mut claims = Vec::new();
        for passage in lines.into_iter().take(MAX_LINES) {
            let values = self.variables_on(passage)?;
            claims.push(self.claim_at(passage, "runs this again and again").with_values(values));
        }
        Ok(claims)
    }

    /// The local variables that its line names.
    fn variables_on(&mut self, passage: &Passage) -> Result<Option<String>, Error> {
        self.go_to(passage.moment)?;
        let site = self.glance_at(passage.moment.task)?;
        let Some(frame) = site.frames.iter().find(|it| it.scopes == passage.scopes) else {
            return Ok(None);
        };
        let (text, style) = (
            self.source_text(&passage.line, 0),
            Style { is_brief: true, is_nested: true, ..Style::default() },
        );
        let mut shown = self.session.arguments(frame, style, Effort::None)?;
        shown.extend(self.session.locals(frame, style, Effort::None)?);
        shown.retain(|it| has_word(&text, &it.name) && !it.text.starts_with(['<', '.']));
        let shown: Vec<_> = shown.iter().map(|it| format!("{} = {}", it.name, it.text)).collect();
        Ok(Some(shown.join(", ")).filter(|it| !it.is_empty()))
    }
}
