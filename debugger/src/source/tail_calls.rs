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
        let activation = frame.and_then(|frame| Activation::of(&program, task, &frame));
        let (Some(activation), Some(caller)) = (activation, self.physical_frame(task, depth + 1)?)
        else {
            return Ok((Vec::new(), true));
        };
        if activation.function.is_stub || self.is_called_directly(&activation, &caller)? {
            return Ok((Vec::new(), true));
        }
        let horizon = self.horizon(self.search_limit);
        self.excursion(|session| session.follow_tail_calls(activation, depth, horizon))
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

    fn follow_tail_calls(
        &mut self,
        mut activation: Activation,
        depth: usize,
        horizon: Horizon,
    ) -> Result<(Vec<StackFrame>, bool), Error> {
        let (mut frames, task) = (Vec::new(), activation.task);
        for _ in 0..MAX_TAIL_CALLS {
            match self.go_back_to_entry(&activation, horizon)? {
                Found::Here => {}
                found => return Ok((frames, found == Found::Never)),
            }
            let Some(earlier) = self.step_back_to_jump(&activation, horizon)? else {
                return Ok((frames, true));
            };
            let departure = Some(self.debugger.timeline.place());
            let registers = self.innermost_frame(task)?;
            for frame in self.frames_within(task, registers, 0)? {
                frames.push(StackFrame { depth, departure, is_at_statement: false, ..frame });
            }
            activation = earlier;
        }
        Ok((frames, false))
    }

    /// From the entry of `callee`, goes back to the call or jump that led there, past stubs and the
    /// loader's lazy binding. Returns the activation that jumped, if it was a tail call.
    pub(super) fn step_back_to_jump(
        &mut self,
        callee: &Activation,
        horizon: Horizon,
    ) -> Result<Option<Activation>, Error> {
        for _ in 0..MAX_STUB_STEPS {
            if !self.step_quietly(callee.task, Direction::Backward)? {
                break;
            }
            let Some(earlier) = self.activation()? else { break };
            let registers = self.debugger.state(callee.task)?.registers;
            let has_same_top = registers[Gpr::Rsp] == callee.cfa.wrapping_sub(8);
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
