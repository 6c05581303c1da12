//! Steps by lines, forwards.
//!
//! A step puts breakpoints on the statements at which it may end, and runs at full speed. Inlined
//! functions count as calls.

use super::activation::Activation;
use super::running::{Goal, Halt, OUTSIDE};
use super::stack::{is_of_system, line_at_depth};
use super::{Session, Spot, failed};
use crate::Error;
use crate::timeline::{Breakpoint, Direction};
use retake_symbols::flow::{Target, Transfer};
use retake_symbols::{Function, Line, Scope, Statement};
use retake_trace_format::Range;
use std::rc::Rc;

/// How many frames are looked at to tell whether there is any code to step to.
const FRAMES_SEARCHED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    Into,
    Over,
    /// Over, and never against the order of the lines, so that it leaves a loop.
    Onward,
}

#[derive(Clone, Copy)]
pub struct Gait {
    pub stride: Stride,
    /// Code whose source is missing is passed over, unless all is.
    pub needs_source: bool,
}

/// The line that a step leaves.
#[derive(Clone)]
pub struct Origin {
    pub activation: Activation,
    pub scopes: Rc<[Scope]>,
    pub line: Option<Line>,
}

impl Origin {
    /// How many scopes it shares with `statement`.
    pub fn common(&self, statement: &Statement) -> usize {
        self.scopes.iter().zip(&*statement.scopes).take_while(|(a, b)| a == b).count()
    }

    pub fn line_at(&self, depth: usize) -> Option<Line> {
        line_at_depth(&self.scopes, self.line.as_ref(), depth)
    }

    /// Whether `statement` is part of this line, or of a function that is inlined there.
    pub fn includes(&self, statement: &Statement) -> bool {
        let depth = self.scopes.len();
        self.common(statement) == depth && line_of(statement, depth) == self.line
    }
}

pub fn line_of(statement: &Statement, depth: usize) -> Option<Line> {
    line_at_depth(&statement.scopes, Some(&statement.line), depth)
}

/// Whether it only opens its function, so that a step into that goes past it.
pub fn is_opening(function: &Function, statement: &Statement) -> bool {
    match statement.scopes.last().filter(|scope| scope.is_inlined()) {
        Some(scope) => {
            let is_other_line =
                |it: &Statement| it.scopes.last() == Some(scope) && it.line != statement.line;
            scope.declared().as_ref() == Some(&statement.line)
                && function.statements().iter().any(is_other_line)
        }
        None => {
            let body = function.body();
            let start = (body.address, body.statement.map_or(0, |it| it.view));
            statement.address >= function.entry && (statement.address, statement.view) < start
        }
    }
}

impl Session<'_> {
    pub(super) fn gait(&mut self, stride: Stride) -> Result<Gait, Error> {
        let lines = self.lines_on_stack()?;
        if lines.is_empty() {
            return failed(
                "No line is known here, or in any caller. Was the program compiled with -g? Use `stepi`, or `break` and `continue`.",
            );
        }
        Ok(Gait { stride, needs_source: lines.iter().any(|line| self.has_source(line)) })
    }

    /// Before `main` and after it, the main thread has no code of the user's on its stack. A step
    /// then first runs to `main`.
    pub(super) fn run_into_main(&mut self, direction: Direction) -> Result<Option<Halt>, Error> {
        let task = self.stand.task;
        let is_main_thread = self.debugger.trace().task(task).is_some_and(|it| it.pid == it.tid);
        let lines = self.lines_on_stack()?;
        if !is_main_thread || lines.iter().any(|line| !is_of_system(line)) {
            return Ok(None);
        }
        let (site, program) =
            (self.main_site().ok().filter(|site| site.statement.is_some()), self.program()?);
        let Some(main) = site.and_then(|site| program.function_at(site.address)) else {
            return Ok(None);
        };
        let breakpoint = |range: &Range| Breakpoint {
            id: OUTSIDE,
            range: *range,
            task: Some(task),
            condition: Vec::new(),
        };
        let outside = main.ranges.iter().map(breakpoint).collect();
        self.seek(direction, &Goal { outside, ..Goal::default() }).map(Some)
    }

    /// From the innermost frame outwards, up to the first with a source of the user's.
    fn lines_on_stack(&mut self) -> Result<Vec<Line>, Error> {
        let (program, mut lines) = (self.program()?, Vec::new());
        for depth in 0..FRAMES_SEARCHED {
            let Some(frame) = self.physical_frame(self.stand.task, depth)? else { break };
            let row = program.row_at(frame.lookup_pc());
            lines.extend(row.map(|row| row.line));
            lines.extend(program.scopes_at(frame.lookup_pc()).iter().filter_map(Scope::call_line));
            if lines.iter().any(|line| self.is_own_source(line)) {
                break;
            }
        }
        Ok(lines)
    }

    /// Whether this thread has left for good the code that steps stop in.
    pub(super) fn is_past_all_lines(&mut self, gait: Gait) -> Result<bool, Error> {
        let lines = self.lines_on_stack()?;
        Ok(!lines.iter().any(|line| !gait.needs_source || self.has_source(line)))
    }

    /// Whether a step can end at `statement`, in the function that has `depth` scopes.
    pub(super) fn can_stop(
        &self,
        gait: Gait,
        function: &Function,
        statement: &Statement,
        depth: usize,
    ) -> bool {
        line_of(statement, depth).is_some_and(|line| !gait.needs_source || self.has_source(&line))
            && !(depth == statement.scopes.len() && is_opening(function, statement))
    }

    fn has_stops(&self, gait: Gait, function: &Function) -> bool {
        let can_stop = |it: &Statement| self.can_stop(gait, function, it, it.scopes.len());
        function.statements().iter().any(can_stop)
    }

    /// False if it is certain that a call of `target` has no line to stop at.
    pub(super) fn may_enter(&mut self, gait: Gait, target: Target) -> Result<bool, Error> {
        let Some(address) = self.callee(target)? else { return Ok(true) };
        let Some(function) = self.program()?.function_at(address) else { return Ok(false) };
        Ok(self.has_stops(gait, &function) || !self.exits(&function)?.is_empty())
    }

    pub(super) fn origin(&mut self) -> Result<Option<Origin>, Error> {
        let program = self.program()?;
        let origin = self.frame(self.stand.task, 0)?.and_then(|frame| {
            Some(Origin {
                activation: frame.activation(&program)?,
                scopes: frame.scopes,
                line: frame.line,
            })
        });
        Ok(origin)
    }

    /// The depths at which `statement` can be seen by a step from `origin`.
    pub(super) fn depths(
        gait: Gait,
        origin: &Origin,
        statement: &Statement,
    ) -> std::ops::RangeInclusive<usize> {
        let first = origin.common(statement).max(statement.scopes.len().min(1));
        first..=if gait.stride == Stride::Into { statement.scopes.len() } else { first }
    }

    /// Where a step from `origin` ends, if it comes to `statement`.
    pub(super) fn next_spot(
        &self,
        gait: Gait,
        origin: &Origin,
        statement: &Statement,
    ) -> Option<Spot> {
        let common = origin.common(statement);
        let has_returned = common < origin.scopes.len() && common == statement.scopes.len();
        let is_new = |depth: usize| {
            let (line, from) = (line_of(statement, depth), origin.line_at(depth));
            let goes_up =
                line.as_ref().zip(from.as_ref()).is_some_and(|(to, from)| to.number < from.number);
            (depth > common || has_returned || line != from)
                && !(gait.stride == Stride::Onward && goes_up)
        };
        let function = &origin.activation.function;
        let mut depths = Self::depths(gait, origin, statement);
        let depth = depths
            .find(|depth| is_new(*depth) && self.can_stop(gait, function, statement, *depth))?;
        Some(Spot { statement: statement.clone(), depth })
    }

    /// `is_new_here` says that the thread has just come into the activation.
    fn goal_of_step(
        &mut self,
        gait: Gait,
        origin: Option<&Origin>,
        is_new_here: bool,
    ) -> Result<Goal, Error> {
        let outside = self.outside(self.stand.task, 0, OUTSIDE)?;
        let mut goal = Goal { outside, includes_here: is_new_here, ..Goal::default() };
        let Some(origin) = origin else { return Ok(goal) };
        let function = &origin.activation.function;
        goal.activation = Some(origin.activation.clone());
        goal.spots = function
            .statements()
            .iter()
            .filter_map(|it| self.next_spot(gait, origin, it))
            .collect();
        let exits = self.exits(function)?;
        if gait.stride != Stride::Into {
            // A tail call can come back to this function, with this very frame address.
            goal.landmarks.extend(exits.iter().map(|(jump, _)| jump.address));
            return Ok(goal);
        }
        let has_stops = self.has_stops(gait, function);
        for (instruction, target) in
            exits.into_iter().chain(function.flow().calls().filter(|_| has_stops))
        {
            // Only this line's calls can come before the next line does.
            if !self.is_in_line(origin, instruction.address)? || self.may_enter(gait, target)? {
                goal.landmarks.push(instruction.address);
            }
        }
        Ok(goal)
    }

    pub(super) fn is_in_line(&mut self, origin: &Origin, address: u64) -> Result<bool, Error> {
        let program = self.program()?;
        let (scopes, row) = (program.scopes_at(address), program.row_at(address));
        let line = line_at_depth(&scopes, row.as_ref().map(|row| &row.line), origin.scopes.len());
        Ok(scopes.starts_with(&origin.scopes) && line == origin.line)
    }

    /// The origin of a step that has returned to a caller: the line of the call. As in gdb, it ends
    /// at once if a statement begins here.
    fn origin_after_return(&mut self, gait: Gait) -> Result<Result<Option<Origin>, Spot>, Error> {
        let Some(mut origin) = self.origin()? else { return Ok(Ok(None)) };
        let (program, pc) = (self.program()?, self.pc()?);
        let function = Rc::clone(&origin.activation.function);
        if let Some(call) = function.flow().ending_at(pc)
            && matches!(call.transfer, Transfer::Call(_))
        {
            origin.scopes = program.scopes_at(call.address).into();
            origin.line = program.row_at(call.address).map(|row| row.line);
        }
        let anywhere = Origin { line: None, ..origin.clone() };
        let mut here = function.statements().iter().filter(|it| it.address == pc);
        Ok(here.find_map(|it| self.next_spot(gait, &anywhere, it)).map_or(Ok(Some(origin)), Err))
    }

    pub(super) fn step_line(&mut self, stride: Stride) -> Result<Halt, Error> {
        let mut is_new_here = match self.run_into_main(Direction::Forward)? {
            Some(Halt::Stopped(causes)) => return Ok(Halt::Stopped(causes)),
            arrival => arrival.is_some(),
        };
        let (gait, mut origin) = (self.gait(stride)?, self.origin()?);
        origin.iter_mut().filter(|_| is_new_here).for_each(|origin| origin.line = None);
        if let (Some(origin), Some(spot)) = (&origin, &self.stand.spot)
            && let Some(deeper) =
                self.next_spot(gait, origin, &spot.statement).filter(|it| it.depth > spot.depth)
        {
            self.look_at(Some(deeper));
            return Ok(Halt::Arrived);
        }
        // The origins of the calls that have been entered on trial.
        let mut callers: Vec<Origin> = Vec::new();
        loop {
            let is_in_stub = origin.as_ref().is_some_and(|it| it.activation.function.is_stub);
            let is_at_signal = self.debugger.timeline.pending_signal().is_some()
                && self.moment().task == self.stand.task
                && !self.debugger.timeline.is_at_end();
            let halt = match (is_in_stub || is_at_signal) && stride == Stride::Into {
                true => Halt::Landmark,
                false => {
                    let goal = self.goal_of_step(gait, origin.as_ref(), is_new_here)?;
                    self.seek(Direction::Forward, &goal)?
                }
            };
            is_new_here = true;
            let is_entering = match halt {
                Halt::Landmark => match self.step_instruction(Direction::Forward)? {
                    Halt::Arrived => true,
                    halt => return Ok(halt),
                },
                Halt::Outside => false,
                halt => return Ok(halt),
            };
            callers.extend(origin.take().filter(|_| is_entering && !is_in_stub));
            let activation = self.activation()?;
            if let Some(index) =
                callers.iter().position(|it| Some(&it.activation) == activation.as_ref())
            {
                origin = callers.drain(index..).next();
            } else if is_entering {
                origin = activation.filter(|_| stride == Stride::Into).map(|activation| {
                    let scopes = activation.function.scope.iter().cloned().collect();
                    Origin { activation, scopes, line: None }
                });
            } else if self.is_past_all_lines(gait)? {
                return Ok(Halt::Arrived);
            } else {
                match self.origin_after_return(gait)? {
                    Ok(caller) => origin = caller,
                    Err(spot) => {
                        self.look_at(Some(spot));
                        return Ok(Halt::Arrived);
                    }
                }
            }
        }
    }
}
