//! Steps by lines, backwards.
//!
//! A step first goes back to the latest statement, and then to the place at which a step forwards
//! would have come to that statement's line.

use super::joins::statements_before;
use super::running::{Goal, Halt, OUTSIDE};
use super::stepping::{Gait, Origin, Stride, is_opening, line_of};
use super::{Session, Spot};
use crate::Error;
use crate::timeline::Direction;
use retake_symbols::Statement;
use retake_symbols::flow::Transfer;

impl Session<'_> {
    pub(super) fn step_line_back(&mut self, stride: Stride) -> Result<Halt, Error> {
        let includes_here = match self.run_into_main(Direction::Backward)? {
            Some(Halt::Stopped(causes)) => return Ok(Halt::Stopped(causes)),
            arrival => arrival.is_some(),
        };
        let gait = self.gait(stride)?;
        if !self.leave_inlined_start(gait)? {
            match self.go_back_to_statement(gait, includes_here)? {
                Halt::Arrived if self.stand.spot.is_some() => {}
                halt => return Ok(halt),
            }
        }
        let gait =
            Gait { stride: if stride == Stride::Into { stride } else { Stride::Over }, ..gait };
        if self.is_surely_at_line_start(gait)? {
            return Ok(Halt::Arrived);
        }
        let stand = self.stand.clone();
        let start = self.excursion(|session| {
            session.stand = stand;
            let is_found = session.go_to_start_of_line(gait)?;
            Ok(is_found.then(|| (session.debugger.timeline.place(), session.stand.clone())))
        })?;
        start.map_or(Ok(Halt::Arrived), |(place, stand)| self.go_back_heeding(place, stand))
    }

    /// Whether the code shows that the statement before is of another line, on every path.
    fn is_surely_at_line_start(&mut self, gait: Gait) -> Result<bool, Error> {
        let (Some(origin), Some(spot)) = (self.origin()?, &self.stand.spot) else {
            return Ok(false);
        };
        let before = statements_before(&origin.activation.function, &spot.statement);
        Ok(before.is_some_and(|all| {
            all.iter().all(|(it, _)| self.next_spot(gait, &origin, it).is_some())
        }))
    }

    /// Passes back over the statements here that show the same line. If they begin an inlined
    /// function, looks at its call instead, and returns true.
    fn leave_inlined_start(&mut self, gait: Gait) -> Result<bool, Error> {
        let (Some(origin), Some(mut spot)) = (self.origin()?, self.stand.spot.clone()) else {
            return Ok(false);
        };
        let (function, Statement { address, view, .. }) =
            (&origin.activation.function, spot.statement.clone());
        let earlier =
            function.statements().iter().rev().filter(|it| it.address == address && it.view < view);
        let mut inside =
            earlier.take_while(|it| origin.common(it) == origin.scopes.len()).peekable();
        while let Some(statement) =
            inside.next_if(|it| origin.includes(it) || is_opening(function, it))
        {
            spot.statement = statement.clone();
        }
        let is_start = inside.peek().is_none()
            && origin.scopes.last().is_some_and(|it| it.is_inlined() && it.entry() == address)
            && self.can_stop(gait, function, &spot.statement, spot.depth - 1)
            && function.flow().jumps_to(address).iter().all(|jump| jump.address < address);
        spot.depth -= usize::from(is_start);
        self.look_at(Some(spot));
        Ok(is_start)
    }

    /// Where a step back from `origin` ends, if it comes to `statement`.
    fn previous_spot(&self, gait: Gait, origin: &Origin, statement: &Statement) -> Option<Spot> {
        let goes_down = |depth| {
            let lines = line_of(statement, depth).zip(origin.line_at(depth));
            gait.stride == Stride::Onward
                && lines.is_some_and(|(to, from)| to.number >= from.number)
        };
        let function = &origin.activation.function;
        let mut depths = Self::depths(gait, origin, statement);
        let depth =
            depths.rfind(|it| self.can_stop(gait, function, statement, *it) && !goes_down(*it))?;
        // In unoptimised code most statements only go on with their line.
        let goes_on = |(before, has_call): &(&Statement, bool)| {
            (&before.scopes, &before.line) == (&statement.scopes, &statement.line)
                && !(is_opening(function, before) || (*has_call && gait.stride == Stride::Into))
        };
        let is_later_part = function.scope.is_some()
            && statements_before(function, statement).is_some_and(|all| all.iter().all(goes_on));
        (!is_later_part).then(|| Spot { statement: statement.clone(), depth })
    }

    /// A goal with the spots that `spot_of` gives, the start of the activation, and the returns
    /// from those calls that a step does not pass over, or that are `foreign` to the line.
    fn goal_behind(
        &mut self,
        gait: Gait,
        origin: &Origin,
        spot_of: fn(&Self, Gait, &Origin, &Statement) -> Option<Spot>,
        foreign: bool,
    ) -> Result<Goal, Error> {
        let function = &origin.activation.function;
        let spots: Vec<_> =
            function.statements().iter().filter_map(|it| spot_of(self, gait, origin, it)).collect();
        let (flow, mut landmarks) = (function.flow(), Vec::new());
        if flow.jumps_to(function.entry).is_empty() {
            landmarks.push(function.entry);
        }
        let enters = gait.stride == Stride::Into && (foreign || !spots.is_empty());
        for (call, target) in flow.calls().filter(|_| enters || foreign) {
            let is_near = foreign && self.is_in_line(origin, call.address)?;
            if !is_near || (enters && self.may_enter(gait, target)?) {
                landmarks.push(call.next);
            }
        }
        let outside = self.outside(self.stand.task, 0, OUTSIDE)?;
        Ok(Goal {
            activation: Some(origin.activation.clone()),
            spots,
            landmarks,
            outside,
            ..Goal::default()
        })
    }

    /// Arrives with no spot if there is no earlier statement in this thread.
    fn go_back_to_statement(&mut self, gait: Gait, mut includes_here: bool) -> Result<Halt, Error> {
        loop {
            let halt = match self.origin()? {
                Some(origin) if origin.activation.function.is_stub => Halt::Landmark,
                origin => {
                    let goal = match origin {
                        Some(origin) => {
                            self.goal_behind(gait, &origin, Self::previous_spot, false)?
                        }
                        None => Goal {
                            outside: self.outside(self.stand.task, 0, OUTSIDE)?,
                            ..Goal::default()
                        },
                    };
                    self.seek(Direction::Backward, &Goal { includes_here, ..goal })?
                }
            };
            match halt {
                Halt::Landmark => {
                    if let Halt::Stopped(causes) = self.step_instruction(Direction::Backward)? {
                        return Ok(Halt::Stopped(causes));
                    }
                }
                Halt::Outside => {}
                halt => return Ok(halt),
            }
            if self.is_past_all_lines(gait)? {
                return Ok(Halt::Arrived);
            }
            includes_here = true;
        }
    }

    /// From a statement, goes back to what came before its line, and on to the first of the line.
    fn go_to_start_of_line(&mut self, gait: Gait) -> Result<bool, Error> {
        let Some(origin) = self.origin()? else { return Ok(false) };
        let (latest, function) = (self.debugger.timeline.place(), &origin.activation.function);
        let before = self.goal_behind(gait, &origin, Self::next_spot, true)?;
        let includes_here = match self.seek(Direction::Backward, &before)? {
            Halt::Arrived => false,
            Halt::Landmark | Halt::Outside => true,
            _ => return self.debugger.check_interrupt().map(|()| false),
        };
        let depth = origin.scopes.len();
        let is_part =
            |it: &&Statement| origin.includes(it) && self.can_stop(gait, function, it, depth);
        let parts = function.statements().iter().filter(is_part);
        let spots = parts.map(|it| Spot { statement: it.clone(), depth }).collect();
        let line = Goal { activation: before.activation, spots, includes_here, ..Goal::default() };
        let has_arrived = matches!(self.seek(Direction::Forward, &line)?, Halt::Arrived);
        self.debugger.check_interrupt()?;
        Ok(has_arrived && self.debugger.timeline.place() <= latest)
    }

    /// Steps one instruction back, and over the whole call if that has just returned.
    pub(super) fn next_instruction_back(&mut self) -> Result<Halt, Error> {
        let before = self.activation()?;
        match self.step_instruction(Direction::Backward)? {
            Halt::Arrived => {}
            halt => return Ok(halt),
        }
        let Some(now) = self.activation()?.filter(|now| Some(now) != before.as_ref()) else {
            return Ok(Halt::Arrived);
        };
        let pc = self.pc()?;
        if now.function.flow().at(pc).is_none_or(|it| it.transfer != Transfer::Return) {
            return Ok(Halt::Arrived);
        }
        let outside = self.outside(self.stand.task, 0, OUTSIDE)?;
        self.seek(Direction::Backward, &Goal { outside, ..Goal::default() })
    }
}
