//! One call of one function, and breakpoints that only it can hit.
//!
//! A call is known by its thread and its canonical frame address (CFA), which is the stack pointer
//! before the `call` instruction.

use super::Session;
use crate::Error;
use crate::timeline::{Binary, Breakpoint, Op};
use retake_symbols::{Frame, Function, Program};
use retake_trace_format::{Gpr, Range, TaskId};
use std::collections::BTreeMap;
use std::rc::Rc;

/// An exception or a `longjmp` that passes more frames than this escapes a step.
const MAX_CALLERS: usize = 1024;
/// A function may use this much below the stack pointer.
pub const RED_ZONE: u64 = 128;

#[derive(Clone)]
pub struct Activation {
    pub task: TaskId,
    pub cfa: u64,
    pub function: Rc<Function>,
}

impl PartialEq for Activation {
    fn eq(&self, other: &Self) -> bool {
        (self.task, self.cfa, self.function.entry) == (other.task, other.cfa, other.function.entry)
    }
}

pub fn register_is(register: Gpr, value: u64) -> Vec<Op> {
    vec![Op::Register(register), Op::Constant(value), Op::Binary(Binary::Equal)]
}

pub fn instruction(address: u64) -> Range {
    Range::new(address, 1)
}

impl Activation {
    pub fn of(program: &Program, task: TaskId, frame: &Frame) -> Option<Self> {
        Some(Self { task, cfa: frame.cfa?, function: program.function_at(frame.lookup_pc())? })
    }

    /// Breakpoints on the instructions in `ranges`. Where the CFA has no simple rule, other calls
    /// of the function hit them too.
    pub fn within(
        &self,
        program: &Program,
        id: u32,
        ranges: impl IntoIterator<Item = Range>,
    ) -> Vec<Breakpoint> {
        let mut breakpoints = Vec::new();
        for mut rest in ranges {
            while !rest.is_empty() {
                let rule = program.cfa_rule(rest.start).filter(|it| it.range.contains(rest.start));
                let range = rule.as_ref().map_or(rest, |rule| rest.intersection(rule.range));
                let condition = rule.map_or(Vec::new(), |rule| {
                    register_is(rule.register, self.cfa.wrapping_sub_signed(rule.offset))
                });
                breakpoints.push(Breakpoint { id, range, task: Some(self.task), condition });
                rest = Range::between(range.end(), rest.end());
            }
        }
        breakpoints
    }
}

impl Session<'_> {
    /// That of the selected thread's innermost frame.
    pub(crate) fn activation(&mut self) -> Result<Option<Activation>, Error> {
        let (task, program) = (self.stand.task, self.program()?);
        let frame = self.physical_frame(task, 0)?;
        Ok(frame.and_then(|frame| Activation::of(&program, task, &frame)))
    }

    /// The number of the physical frame of `activation`, if it is on its thread's stack.
    pub(crate) fn depth_of(&mut self, activation: &Activation) -> Result<Option<usize>, Error> {
        if self.debugger.timeline.view().state(activation.task)?.is_none() {
            return Ok(None);
        }
        let program = self.program()?;
        for depth in 0.. {
            let Some(frame) = self.physical_frame(activation.task, depth)? else { break };
            if frame.cfa == Some(activation.cfa)
                && Activation::of(&program, activation.task, &frame).as_ref() == Some(activation)
            {
                return Ok(Some(depth));
            }
        }
        Ok(None)
    }

    /// The activation in whose part of the stack `address` lies.
    pub(crate) fn frame_holding(
        &mut self,
        task: TaskId,
        address: u64,
    ) -> Result<Option<Activation>, Error> {
        let program = self.program()?;
        for depth in 0..MAX_CALLERS {
            let Some(frame) = self.physical_frame(task, depth)? else { break };
            let top = frame.gpr[Gpr::Rsp as usize].unwrap_or(u64::MAX);
            let top = top.saturating_sub(if frame.is_exact { RED_ZONE } else { 0 });
            if !frame.is_signal_trampoline
                && Range::between(top, frame.cfa.unwrap_or(0)).contains(address)
            {
                return Ok(Activation::of(&program, task, &frame));
            }
        }
        Ok(None)
    }

    /// Breakpoints on all that the callers of a physical frame run. Forwards they catch its end,
    /// be that a return, an exception or a `longjmp`. Backwards they catch the call.
    pub(crate) fn outside(
        &mut self,
        task: TaskId,
        depth: usize,
        id: u32,
    ) -> Result<Vec<Breakpoint>, Error> {
        let program = self.program()?;
        // By the start and end of some code, the stack pointers with which callers run it.
        let mut callers: BTreeMap<(u64, u64), (u64, u64)> = BTreeMap::new();
        for depth in depth + 1..=depth + MAX_CALLERS {
            let Some(frame) = self.physical_frame(task, depth)? else { break };
            let Some(top) = frame.gpr[Gpr::Rsp as usize] else { break };
            let cfa = frame.cfa.filter(|_| !frame.is_signal_trampoline);
            let end = cfa.unwrap_or(0).max(top.saturating_add(1));
            let function = program.function_at(frame.lookup_pc());
            let mut ranges = function.map_or(Vec::new(), |it| it.ranges.clone());
            if !ranges.iter().any(|range| range.contains(frame.pc)) {
                ranges.push(instruction(frame.pc));
            }
            for range in ranges {
                let tops = callers.entry((range.start, range.end())).or_insert((top, end));
                *tops = (tops.0.min(top), tops.1.max(end));
            }
        }
        let breakpoints = callers.into_iter().map(|((start, end), (low, high))| Breakpoint {
            id,
            range: Range::between(start, end),
            task: Some(task),
            condition: vec![
                Op::Register(Gpr::Rsp),
                Op::Constant(low),
                Op::Binary(Binary::Subtract),
                Op::Constant(high - low),
                Op::Binary(Binary::Below),
            ],
        });
        Ok(breakpoints.collect())
    }
}
