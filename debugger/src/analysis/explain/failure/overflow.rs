//! A stack that ran out: the calls that recur, or the frame that is too large.

use super::diagnosis::Diagnosis;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::sites::{is_own, short_name};
use crate::analysis::explain::trail::has_word;
use crate::analysis::explain::{Cause, Claim, Inquiry};
use crate::source::history::Horizon;
use crate::source::{Effort, FailureKind, StackFrame};
use crate::timeline::{Trap, Traps};
use retake_trace_format::{Gpr, PAGE, TaskId};
use retake_values::Style;

/// Recursion shows within this many frames.
const SEARCHED: usize = 200;
const LEAST_REPEATS: usize = 4;
const MAX_CALLS: usize = 4;
const LAST_STRETCHES: usize = 300;

impl Inquiry<'_, '_> {
    /// Whether the stack pointer has come to memory that cannot be written.
    fn is_out_of_stack(&mut self, task: TaskId) -> Result<bool, Error> {
        let state = self.session.debugger.state(task)?;
        let top = state.registers[Gpr::Rsp];
        let address =
            state.signal.and_then(|it| Some(u64::from_le_bytes(*it.get(16..)?.first_chunk()?)));
        let Some(address) = address else { return Ok(false) };
        let cfa = self.session.physical_frame(task, 0)?.and_then(|it| it.cfa);
        let caller_is_sound = cfa.map(|it| self.session.is_writable(it)).transpose()?;
        let is_in_frame = (top.saturating_sub(PAGE)..cfa.unwrap_or(0).max(top)).contains(&address);
        // The caller's own frame can be the one that reaches too far.
        Ok(is_in_frame && (caller_is_sound == Some(true) || address.abs_diff(top) <= PAGE))
    }

    pub(super) fn stack_overflow(&mut self, symptom: &Symptom) -> Result<Option<Diagnosis>, Error> {
        let task = symptom.site.task();
        self.go_to_symptom(symptom)?;
        match symptom.kind {
            Some(FailureKind::Signal(libc::SIGSEGV)) if symptom.address.is_some() => {}
            // Rust's handler of the fault says so, and aborts.
            Some(FailureKind::Signal(libc::SIGABRT))
                if symptom.site.is_within(&["stack_overflow"]) =>
            {
                let traps = Traps { signals: 1 << (libc::SIGSEGV - 1), ..Traps::default() };
                let stop = self.session.go_back_to_trap(traps, Horizon::NONE)?;
                if !stop.is_some_and(|it| it.traps.contains(&Trap::Signal(libc::SIGSEGV))) {
                    return Ok(None);
                }
            }
            _ => return Ok(None),
        }
        if !self.is_out_of_stack(task)? {
            return Ok(None);
        }
        let mut frames = Vec::new();
        for number in 0..SEARCHED {
            let Some(frame) = self.session.frame(task, number)? else { break };
            frames.extend(Some(frame).filter(|it| it.line.as_ref().is_some_and(is_own)));
        }
        let recurs = |frame: &StackFrame| {
            frames.iter().filter(|it| it.line == frame.line).count() >= LEAST_REPEATS
        };
        let (site, mut claims) = (self.bare_site(self.session.moment()), Vec::<Claim>::new());
        for (callee, frame) in
            frames.iter().zip(&frames[1.min(frames.len())..]).filter(|(_, it)| recurs(it))
        {
            if claims.len() < MAX_CALLS && claims.iter().all(|it| it.line != frame.line) {
                let name = short_name(callee.name.as_deref().unwrap_or("a function"));
                let claim = site.claim(format!("calls {name} again and again"));
                let values = self.arguments_of(frame)?;
                claims.push(Claim {
                    function: frame.name.clone(),
                    line: frame.line.clone(),
                    values,
                    ..claim
                });
            }
        }
        let Some(first) = claims.first() else {
            let summary = "A stack overflow without recursion: a function's local variables are larger than the stack.";
            return Ok(Some(Diagnosis::new(Cause::StackOverflow, summary, symptom.site.callers())));
        };
        let summary = format!(
            "A stack overflow: {} recurses without end, or too deeply.",
            short_name(first.function.as_deref().unwrap_or("a function"))
        );
        // What should have ended it is among the tests of the last call.
        let trail = self.trail_behind(task, LAST_STRETCHES)?;
        let functions: Vec<_> = claims.iter().map(|it| it.function.clone()).collect();
        let mut passages = self.passages(&trail)?;
        passages.retain(|it| functions.contains(&it.scopes.last().map(|scope| scope.name())));
        passages.sort_by_key(|it| it.line.number);
        for passage in passages {
            let text = self.source_text(&passage.line, 0);
            let is_test = ["if", "match", "switch", "while"].iter().any(|it| has_word(&text, it));
            if is_test
                && claims.len() < 2 * MAX_CALLS
                && claims.iter().all(|it| it.line.as_ref() != Some(&passage.line))
            {
                claims.push(self.claim_at(&passage, "passes this test in each call"));
            }
        }
        Ok(Some(Diagnosis::new(Cause::StackOverflow, summary, claims)))
    }

    fn arguments_of(&mut self, frame: &StackFrame) -> Result<Option<String>, Error> {
        let style = Style { is_brief: true, is_nested: true, ..Style::default() };
        let shown = self.session.arguments(frame, style, Effort::None)?;
        let known = shown.iter().filter(|it| !it.text.starts_with(['<', '.']));
        let known: Vec<_> = known.map(|it| format!("{} = {}", it.name, it.text)).collect();
        Ok(Some(known.join(", ")).filter(|it| !it.is_empty()))
    }
}
