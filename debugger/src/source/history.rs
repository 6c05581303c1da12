//! Searches through the history that heed none of the user's traps. They move, so they are for
//! excursions.

use super::activation::{Activation, instruction};
use super::{Session, Stand};
use crate::Error;
use crate::timeline::{Breakpoint, Direction, Motion, Place, Stop, StopCause, Trap, Traps};
use retake_symbols::Scope;
use retake_trace_format::{Range, TaskId};

const WANTED: u32 = 0;
const BOUNDARY: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Here,
    /// The search came to the start of the activation, or of the recording.
    Never,
    OutOfReach,
}

/// The least [`Place::work`] to which a search goes back.
#[derive(Clone, Copy)]
pub struct Horizon(pub u64);

impl Horizon {
    pub const NONE: Self = Self(0);
}

fn breakpoints_hit(stop: &Stop) -> impl Iterator<Item = u32> {
    stop.traps
        .iter()
        .filter_map(|trap| if let Trap::Breakpoint(id) = trap { Some(*id) } else { None })
}

impl Session<'_> {
    pub(crate) fn horizon(&self, ticks: u64) -> Horizon {
        Horizon(self.debugger.timeline.place().work.saturating_sub(ticks))
    }

    /// Goes back to the latest hit of any of `breakpoints`, and returns the ids that were hit.
    /// If there is none, nothing moves.
    pub(crate) fn go_back_to(
        &mut self,
        breakpoints: Vec<Breakpoint>,
        horizon: Horizon,
    ) -> Result<Vec<u32>, Error> {
        let stop = self.go_back_to_trap(Traps { breakpoints, ..Traps::default() }, horizon)?;
        Ok(stop.iter().flat_map(breakpoints_hit).collect())
    }

    pub(crate) fn go_back_to_trap(
        &mut self,
        traps: Traps,
        horizon: Horizon,
    ) -> Result<Option<Stop>, Error> {
        self.debugger.timeline.set_traps(traps);
        let stop = self.debugger.timeline.go_back_to_hit(&|place| place.work >= horizon.0)?;
        stop.map(|stop| self.arrive_unless_interrupted(stop)).transpose()
    }

    /// Goes on to the next hit of any of `breakpoints`, or to the end, and returns the id of one.
    pub(crate) fn go_on_to(&mut self, breakpoints: Vec<Breakpoint>) -> Result<Option<u32>, Error> {
        self.debugger.timeline.set_traps(Traps { breakpoints, ..Traps::default() });
        let stop = self.debugger.go(Motion::Continue, Direction::Forward)?;
        Ok(breakpoints_hit(&self.arrive_unless_interrupted(stop)?).next())
    }

    fn arrive_unless_interrupted(&mut self, stop: Stop) -> Result<Stop, Error> {
        self.arrive(&stop);
        if stop.cause == StopCause::Interrupted { Err(Error::Interrupted) } else { Ok(stop) }
    }

    /// One instruction of `task`, past any trap. False if there is none.
    pub(crate) fn step_quietly(
        &mut self,
        task: TaskId,
        direction: Direction,
    ) -> Result<bool, Error> {
        self.debugger.timeline.set_traps(Traps::default());
        let stop = self.debugger.go(Motion::Step(task), direction)?;
        Ok(self.arrive_unless_interrupted(stop)?.cause == StopCause::Arrived)
    }

    pub(crate) fn go_quietly_to(&mut self, place: Place) -> Result<(), Error> {
        let stop = self.debugger.timeline.go_to_place(place)?;
        self.arrive_unless_interrupted(stop).map(drop)
    }

    fn not_found(&self, horizon: Horizon) -> Found {
        match horizon.0 > self.debugger.timeline.beginning().work {
            true => Found::OutOfReach,
            false => Found::Never,
        }
    }

    /// Breakpoints that end a search at the start of `activation`.
    fn boundary(&mut self, activation: &Activation) -> Result<Vec<Breakpoint>, Error> {
        let (program, entry) = (self.program()?, activation.function.entry);
        let mut breakpoints = match self.depth_of(activation)? {
            Some(depth) => self.outside(activation.task, depth, BOUNDARY)?,
            None => Vec::new(),
        };
        // A loop that begins at the entry passes it again and again.
        if activation.function.flow().jumps_to(entry).is_empty() {
            breakpoints.extend(activation.within(&program, BOUNDARY, [instruction(entry)]));
        }
        Ok(breakpoints)
    }

    /// Goes back to the latest instruction in `ranges` that `activation` ran, but not past one at
    /// any of `barriers`.
    pub(crate) fn go_back_within(
        &mut self,
        activation: &Activation,
        ranges: &[Range],
        barriers: &[u64],
        horizon: Horizon,
    ) -> Result<Found, Error> {
        let program = self.program()?;
        let here = self.debugger.state(activation.task)?.registers.pc;
        if (here == activation.function.entry || barriers.contains(&here))
            && activation.function.flow().jumps_to(here).is_empty()
            && self.depth_of(activation)? == Some(0)
        {
            return Ok(Found::Never);
        }
        let mut breakpoints = self.boundary(activation)?;
        breakpoints.extend(activation.within(&program, WANTED, ranges.iter().copied()));
        breakpoints.extend(activation.within(
            &program,
            BOUNDARY,
            barriers.iter().copied().map(instruction),
        ));
        loop {
            let ids = self.go_back_to(breakpoints.clone(), horizon)?;
            if ids.is_empty() {
                return Ok(self.not_found(horizon));
            } else if ids.contains(&WANTED) && self.activation()?.as_ref() == Some(activation) {
                return Ok(Found::Here);
            } else if ids.contains(&BOUNDARY) && !matches!(self.depth_of(activation)?, Some(1..)) {
                return Ok(Found::Never);
            }
        }
    }

    /// The addresses before which lies another call of the last of `scopes`, if that is inlined.
    pub(crate) fn start_of_inlined_call(
        &mut self,
        activation: &Activation,
        scopes: &[Scope],
    ) -> Result<Vec<u64>, Error> {
        let Some(scope) = scopes.last().filter(|it| it.is_inlined()) else { return Ok(Vec::new()) };
        let (flow, ranges) = (activation.function.flow(), scope.ranges());
        let is_own = |address| ranges.iter().any(|range| range.contains(address));
        if !flow.jumps_to(scope.entry()).iter().any(|jump| is_own(jump.address)) {
            return Ok(vec![scope.entry()]);
        }
        // It begins with a loop, so its entry says nothing.
        let statements = activation.function.statements().iter();
        let others =
            statements.filter(|it| !it.scopes.starts_with(scopes) && it.address != scope.entry());
        Ok(others.map(|it| it.address).collect())
    }

    /// Goes back to the first instruction of `activation`.
    pub(crate) fn go_back_to_entry(
        &mut self,
        activation: &Activation,
        horizon: Horizon,
    ) -> Result<Found, Error> {
        let entry = [instruction(activation.function.entry)];
        if activation.function.flow().jumps_to(entry[0].start).is_empty() {
            self.stand_at(Stand::in_task(activation.task));
            let is_there = self.debugger.state(activation.task)?.registers.pc == entry[0].start;
            return match is_there && self.depth_of(activation)? == Some(0) {
                true => Ok(Found::Here),
                false => self.go_back_within(activation, &entry, &[], horizon),
            };
        }
        // Its first pass is the first after the call.
        let (now, program) = (self.debugger.timeline.place(), self.program()?);
        let boundary = self.boundary(activation)?;
        if self.go_back_to(boundary, horizon)?.is_empty() {
            return Ok(self.not_found(horizon));
        }
        let hit = self.go_on_to(activation.within(&program, WANTED, entry))?;
        let is_found = hit.is_some() && self.debugger.timeline.place() <= now;
        Ok(if is_found { Found::Here } else { Found::Never })
    }
}
