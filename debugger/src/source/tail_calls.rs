//! Finds the functions that have left the stack by a tail call, from the execution's history.

use super::Session;
use super::activation::Activation;
use super::history::{Found, Horizon};
use super::stack::StackFrame;
use crate::Error;
use crate::timeline::Direction;
use retake_symbols::Frame;
use retake_symbols::flow::Transfer;
use retake_trace_format::{Gpr, TaskId};

/// An interpreter can make millions in a row.
const MAX_TAIL_CALLS: usize = 16;
/// A stub is a few jumps and pushes.
const MAX_STUB_STEPS: usize = 16;

impl Session<'_> {
    /// Those between a physical frame and its caller, latest first, and whether they are all.
    pub(super) fn tail_callers(
        &mut self,
        task: TaskId,
        depth: usize,
    ) -> Result<(Vec<StackFrame>, bool), Error> {
        let program = self.program()?;
        let frame = self.physical_frame(task, depth)?.filter(|it| !it.is_signal_trampoline);
        // A jump through a bad pointer has come to no function at all.
        if depth == 0 && frame.as_ref().is_some_and(|it| self.read(it.pc, 1).is_empty()) {
            let horizon = self.horizon(self.search_limit);
            return self.excursion(|session| {
                let top = session.debugger.state(task)?.registers[Gpr::Rsp];
                let jumper = session.step_back_to_jump(task, top.wrapping_add(8), horizon)?;
                session.follow_tail_calls(jumper, depth, horizon)
            });
        }
        let activation = frame.and_then(|frame| Activation::of(&program, task, &frame));
        let (Some(activation), Some(caller)) = (activation, self.physical_frame(task, depth + 1)?)
        else {
            return Ok((Vec::new(), true));
        };
        if activation.function.is_stub || self.is_called_directly(&activation, &caller)? {
            return Ok((Vec::new(), true));
        }
        let horizon = self.horizon(self.search_limit);
        self.excursion(|session| match session.go_back_to_entry(&activation, horizon)? {
            Found::Here => {
                let jumper = session.step_back_to_jump(task, activation.cfa, horizon)?;
                session.follow_tail_calls(jumper, depth, horizon)
            }
            found => Ok((Vec::new(), found == Found::Never)),
        })
    }

    /// Whether the code alone shows it.
    fn is_called_directly(&mut self, callee: &Activation, caller: &Frame) -> Result<bool, Error> {
        let Some(function) = self.program()?.function_at(caller.lookup_pc()) else {
            return Ok(false);
        };
        let call = function.flow().ending_at(caller.pc).map(|it| it.transfer);
        let Some(Transfer::Call(target)) = call else { return Ok(false) };
        if self.callee(target)? != Some(callee.function.entry) {
            return Ok(false);
        }
        // It could still have come back to itself, through others.
        Ok(self.exits(&callee.function)?.is_empty())
    }

    /// The thread stands at the tail call of `jumper`, if there is one.
    fn follow_tail_calls(
        &mut self,
        mut jumper: Option<Activation>,
        depth: usize,
        horizon: Horizon,
    ) -> Result<(Vec<StackFrame>, bool), Error> {
        let mut frames = Vec::new();
        for _ in 0..MAX_TAIL_CALLS {
            let Some(activation) = &jumper else { break };
            let (task, departure) = (activation.task, Some(self.debugger.timeline.place()));
            let registers = self.innermost_frame(task)?;
            for frame in self.frames_within(task, registers, 0)? {
                frames.push(StackFrame { depth, departure, is_at_statement: false, ..frame });
            }
            jumper = match self.go_back_to_entry(activation, horizon)? {
                Found::Here => self.step_back_to_jump(task, activation.cfa, horizon)?,
                found => return Ok((frames, found == Found::Never)),
            };
        }
        Ok((frames, jumper.is_none()))
    }

    /// From the entry of a frame at `cfa`, goes back to the call or jump that led there, past stubs and the
    /// loader's lazy binding. Returns the activation that jumped, if it was a tail call.
    pub(super) fn step_back_to_jump(
        &mut self,
        task: TaskId,
        cfa: u64,
        horizon: Horizon,
    ) -> Result<Option<Activation>, Error> {
        for _ in 0..MAX_STUB_STEPS {
            if !self.step_quietly(task, Direction::Backward)? {
                break;
            }
            let Some(earlier) = self.activation()? else { break };
            let registers = self.debugger.state(task)?.registers;
            let has_same_top = registers[Gpr::Rsp] == cfa.wrapping_sub(8);
            let jump = earlier.function.flow().at(registers.pc).and_then(|it| it.jump_target());
            if earlier.function.is_stub {
                continue;
            } else if jump.is_none() || !has_same_top {
                break;
            } else if !self.is_lazy_binding(&earlier)? {
                return Ok(Some(earlier));
            } else if self.go_back_to_entry(&earlier, horizon)? != Found::Here {
                break;
            }
        }
        Ok(None)
    }

    /// Stubs enter the loader's resolver with two more words on the stack.
    fn is_lazy_binding(&mut self, activation: &Activation) -> Result<bool, Error> {
        let rule = self.program()?.cfa_rule(activation.function.entry);
        Ok(rule.is_some_and(|rule| (rule.register, rule.offset) == (Gpr::Rsp, 24)))
    }
}
