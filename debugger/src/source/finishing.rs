//! Runs to the end of a frame, back to its call, or to a location within it.

use super::activation::{Activation, instruction};
use super::history::Horizon;
use super::running::{Cause, Goal, Halt, OUTSIDE};
use super::stepping::Origin;
use super::{Effort, FrameKind, Location, Session, Spot, StackFrame, Stand, failed};
use crate::Error;
use crate::timeline::{Breakpoint, Direction};
use retake_symbols::flow::Transfer;
use retake_values::Style;

impl Session<'_> {
    /// Out of the selected frame.
    pub(super) fn finish(&mut self, direction: Direction) -> Result<Halt, Error> {
        let mut frame = self.selected_frame()?;
        if frame.kind != FrameKind::Inlined
            && self.physical_frame(frame.task, frame.depth + 1)?.is_none()
        {
            return failed("\"finish\" not meaningful in the outermost frame.");
        }
        if let Some(departure) = frame.departure.filter(|_| direction == Direction::Backward) {
            match self.go_back_heeding(departure, Stand::in_task(frame.task))? {
                Halt::Arrived => frame = StackFrame { depth: 0, departure: None, ..frame },
                halt => return Ok(halt),
            }
        }
        let activation = frame.activation(&*self.program()?);
        let outside = self.outside(frame.task, frame.depth, OUTSIDE)?;
        let goal = Goal { outside, ..Goal::default() };
        match (activation, direction) {
            (Some(activation), _)
                if frame.kind == FrameKind::Inlined && frame.departure.is_none() =>
            {
                let origin = Origin { activation, scopes: frame.scopes, line: frame.line };
                self.finish_inlined(&origin, goal, direction)
            }
            (_, Direction::Forward) => self.run_to_return(&frame, &goal),
            (Some(activation), Direction::Backward) => self.run_to_call(activation, goal),
            (None, Direction::Backward) => self.seek(direction, &goal),
        }
    }

    fn run_to_return(&mut self, frame: &StackFrame, goal: &Goal) -> Result<Halt, Error> {
        let return_address = self.physical_frame(frame.task, frame.depth + 1)?.map(|it| it.pc);
        let halt = self.seek(Direction::Forward, goal)?;
        let has_returned = matches!(halt, Halt::Outside) && Some(self.pc()?) == return_address;
        let (true, [scope]) = (has_returned, &*frame.scopes) else { return Ok(halt) };
        let caller = self.selected_frame()?;
        let returned = self.inspect(&caller, Effort::None, |context| {
            let value = context.returned(scope);
            Ok(value
                .map(|value| (context.detach(&value), context.render(&value, Style::default()))))
        })?;
        Ok(returned.map_or(halt, |(value, text)| {
            Halt::Stopped(vec![Cause::Returned { number: self.remember(value), text }])
        }))
    }

    /// If a tail call led to it, that jump is its call.
    fn run_to_call(&mut self, activation: Activation, mut goal: Goal) -> Result<Halt, Error> {
        let entry = activation.function.entry;
        if activation.function.flow().jumps_to(entry).is_empty() {
            (goal.activation, goal.landmarks) = (Some(activation.clone()), vec![entry]);
        }
        let halt = self.seek(Direction::Backward, &goal)?;
        if matches!(halt, Halt::Landmark) {
            self.step_back_to_jump(activation.task, activation.cfa, Horizon::NONE)?;
        }
        Ok(halt)
    }

    /// Its code is mingled with its caller's, so it has ended at the first statement or call that
    /// is not its own.
    fn finish_inlined(
        &mut self,
        origin: &Origin,
        mut goal: Goal,
        direction: Direction,
    ) -> Result<Halt, Error> {
        let (program, function) = (self.program()?, &origin.activation.function);
        let depth = origin.scopes.len();
        let (own, others): (Vec<_>, Vec<_>) =
            function.statements().iter().partition(|it| origin.common(it) == depth);
        let spot = |it: &&retake_symbols::Statement| Spot {
            statement: (*it).clone(),
            depth: origin.common(it).min(depth - 1),
        };
        (goal.activation, goal.spots) =
            (Some(origin.activation.clone()), others.iter().map(spot).collect());
        let mut departures: Vec<_> = self.exits(function)?.into_iter().map(|it| it.0).collect();
        let flow = function.flow();
        departures.extend(
            flow.steps()
                .iter()
                .filter(|it| matches!(it.transfer, Transfer::Call(_) | Transfer::Return)),
        );
        departures.retain(|it| !program.scopes_at(it.address).starts_with(&origin.scopes));
        if direction == Direction::Forward {
            goal.landmarks = departures.iter().map(|it| it.address).collect();
            return self.seek(direction, &goal);
        }
        goal.landmarks = departures.iter().map(|it| it.next).collect();
        goal.landmarks.push(function.entry);
        let (latest, stand) = (self.debugger.timeline.place(), self.stand.clone());
        let start = self.excursion(|session| {
            session.stand = stand;
            let includes_here = !matches!(session.seek(direction, &goal)?, Halt::Arrived);
            let before = (session.debugger.timeline.place(), session.stand.clone());
            let spots = own.iter().map(spot).collect();
            let goal = Goal { spots, includes_here, landmarks: Vec::new(), ..goal };
            let has_arrived = matches!(session.seek(Direction::Forward, &goal)?, Halt::Arrived);
            session.debugger.check_interrupt()?;
            let first = (session.debugger.timeline.place(), session.stand.clone());
            Ok(if has_arrived && first.0 <= latest { first } else { before })
        })?;
        self.go_back_heeding(start.0, start.1)
    }

    /// Steps one instruction, and through the whole call if it is one.
    pub(super) fn next_instruction(&mut self) -> Result<Halt, Error> {
        let (before, pc) = (self.activation()?, self.pc()?);
        let halt = self.step_instruction(Direction::Forward)?;
        let (Halt::Arrived, Some(before)) = (&halt, before) else { return Ok(halt) };
        if !before.function.flow().at(pc).is_some_and(|it| matches!(it.transfer, Transfer::Call(_)))
        {
            return Ok(halt);
        }
        let outside = self.outside(self.stand.task, 0, OUTSIDE)?;
        self.seek(Direction::Forward, &Goal { outside, ..Goal::default() })
    }

    /// Runs until this thread comes to `location`, or the selected frame ends. Deeper calls of that
    /// frame's function count only if it `may_descend`.
    pub(super) fn run_to(
        &mut self,
        location: &Location,
        may_descend: bool,
        direction: Direction,
    ) -> Result<Halt, Error> {
        let (frame, sites) = (self.selected_frame()?, self.sites(location)?);
        let activation = frame.activation(&*self.program()?);
        let mut goal =
            Goal { outside: self.outside(frame.task, frame.depth, OUTSIDE)?, ..Goal::default() };
        let spot_of = |site: &retake_symbols::Site| site.statement.clone().map(Spot::innermost);
        for site in &sites {
            let is_own =
                |it: &Activation| it.function.ranges.iter().any(|it| it.contains(site.address));
            match spot_of(site) {
                Some(spot) if !may_descend && activation.as_ref().is_some_and(is_own) => {
                    goal.spots.push(spot)
                }
                _ => {
                    let (range, task) = (instruction(site.address), Some(frame.task));
                    goal.outside.push(Breakpoint {
                        id: OUTSIDE,
                        range,
                        task,
                        condition: Vec::new(),
                    });
                }
            }
        }
        goal.activation = activation;
        let halt = self.seek(direction, &goal)?;
        if matches!(halt, Halt::Outside) {
            let pc = self.pc()?;
            self.look_at(sites.iter().find(|site| site.address == pc).and_then(spot_of));
        }
        Ok(halt)
    }
}
