//! Runs in either direction until a motion's goal is reached, or something of the user's stops it.

use super::activation::{Activation, instruction};
use super::watches::Watch;
use super::{Session, Spot, Stand};
use crate::Error;
use crate::timeline::{Breakpoint, Direction, Motion, Place, Stop, StopCause, Trap, Traps};
use retake_symbols::Statement;
use retake_trace_format::{Position, TaskId};

/// The ids of a goal's breakpoints. The user's have their numbers.
const INSIDE: u32 = u32::MAX;
pub const OUTSIDE: u32 = u32::MAX - 1;

/// Why a motion ended where it did.
#[derive(Clone)]
pub enum Cause {
    Breakpoint {
        number: u32,
        is_temporary: bool,
    },
    /// `old` is the value from before the motion, in either direction.
    Watch {
        number: u32,
        watch: Box<Watch>,
        old: String,
        new: String,
    },
    /// Its frame is gone, and it has been deleted.
    WatchEnded {
        number: u32,
    },
    BadCondition {
        number: u32,
        problem: String,
    },
    Signal(i32),
    /// The value is remembered under this number.
    Returned {
        number: usize,
        text: String,
    },
    Interrupted,
    /// Of the recording, or of the thread that was stepped.
    Beginning,
    End,
    ThreadEnded,
}

#[derive(Default)]
pub struct Goal {
    /// That of the spots and landmarks.
    pub activation: Option<Activation>,
    pub spots: Vec<Spot>,
    /// Instructions at which the motion has to decide how to go on. At one address, spots come first.
    pub landmarks: Vec<u64>,
    /// With the id [`OUTSIDE`].
    pub outside: Vec<Breakpoint>,
    /// The statements at the current address have not been passed yet.
    pub includes_here: bool,
    /// Backwards, the search ends just short of here.
    pub floor: Option<Place>,
}

pub enum Halt {
    Stopped(Vec<Cause>),
    /// At a spot, which is now looked at, or after one instruction.
    Arrived,
    Landmark,
    Outside,
    /// Nothing lies between here and the floor, and nothing has moved.
    Floor,
}

/// The order in which a motion passes the statements at one address, and which of them count.
#[derive(Clone, Copy)]
pub struct Order {
    direction: Direction,
    after: i64,
    last: i64,
}

impl Order {
    pub fn all(direction: Direction) -> Self {
        Self { direction, after: i64::MIN, last: i64::MAX }
    }

    /// An address itself comes before its statements.
    fn key(self, statement: Option<&Statement>) -> i64 {
        let rank = statement.map_or(0, |it| i64::from(it.view) + 1);
        if self.direction == Direction::Forward { rank } else { -rank }
    }

    pub fn up_to(self, spot: Option<&Spot>) -> Self {
        Self { last: spot.map_or(i64::MAX, |it| self.key(Some(&it.statement))), ..self }
    }

    /// Returns what to sort it by.
    pub fn admit(self, statement: Option<&Statement>) -> Option<i64> {
        Some(self.key(statement)).filter(|key| self.after < *key && *key <= self.last)
    }
}

impl Session<'_> {
    pub(super) fn look_at(&mut self, spot: Option<Spot>) {
        self.stand_at(Stand { spot, ..Stand::in_task(self.stand.task) });
    }

    pub(super) fn pc(&mut self) -> Result<u64, Error> {
        Ok(self.debugger.state(self.stand.task)?.registers.pc)
    }

    fn position_of(&mut self, task: TaskId) -> Result<Option<Position>, Error> {
        let current = self.moment();
        if current.task == task {
            return Ok(Some(current.position));
        }
        let tasks = self.debugger.timeline.view().tasks()?;
        Ok(tasks.into_iter().find(|it| it.task == task).map(|it| it.position))
    }

    fn arm(&mut self, goal: &[Breakpoint]) {
        let mut traps =
            Traps { breakpoints: goal.into(), signals: self.signals, ..Traps::default() };
        self.points.add_breakpoints(&mut traps);
        self.add_watch_traps(&mut traps);
        self.debugger.timeline.set_traps(traps);
        self.debugger.timeline.keep_checkpoints_close();
    }

    /// What stops a motion here, apart from breakpoints.
    fn causes_of(&mut self, stop: &Stop, direction: Direction) -> Result<Vec<Cause>, Error> {
        self.arrive(stop);
        // The thread that hit a watchpoint can have ended with that very step.
        if self.position_of(stop.task)?.is_none() {
            self.stand_at(Stand::in_task(self.moment().task));
        }
        let mut causes = self.stop_for_watches(stop, direction)?;
        causes.extend(Cause::of(stop));
        Ok(causes)
    }

    /// The first of the goal's spots at `pc` that `order` admits, and that is really run.
    fn spot_here(&mut self, goal: &Goal, pc: u64, order: Order) -> Result<Option<Spot>, Error> {
        let here = goal.spots.iter().filter(|spot| spot.statement.address == pc);
        let mut spots: Vec<_> =
            here.filter_map(|it| Some((order.admit(Some(&it.statement))?, it))).collect();
        spots.sort_by_key(|(key, _)| *key);
        for (_, spot) in spots {
            if self.is_passed(&spot.statement)? {
                return Ok(Some(spot.clone()));
            }
        }
        Ok(None)
    }

    /// Decides about the current address. `goal` is `None` unless this is its activation.
    fn halt_here(
        &mut self,
        goal: Option<&Goal>,
        order: Order,
        is_hit: impl Fn(u32) -> bool,
        mut causes: Vec<Cause>,
    ) -> Result<Option<Halt>, Error> {
        let pc = self.pc()?;
        let spot = goal.map_or(Ok(None), |goal| self.spot_here(goal, pc, order))?;
        causes.extend(self.stop_for_breakpoints(pc, order.up_to(spot.as_ref()), is_hit)?);
        Ok(if !causes.is_empty() {
            Some(Halt::Stopped(causes))
        } else if spot.is_some() {
            self.look_at(spot);
            Some(Halt::Arrived)
        } else {
            goal.filter(|goal| goal.landmarks.contains(&pc)).map(|_| Halt::Landmark)
        })
    }

    pub(super) fn seek(&mut self, direction: Direction, goal: &Goal) -> Result<Halt, Error> {
        let is_inside = goal.activation.is_some() && self.activation()? == goal.activation;
        let mut order = Order::all(direction);
        if !goal.includes_here {
            let spot = self.stand.spot.as_ref();
            order.after = spot.map_or(i64::MAX, |spot| order.key(Some(&spot.statement)));
        }
        let here = Some(goal).filter(|_| is_inside);
        if let Some(halt) = self.halt_here(here, order, |_| !goal.includes_here, Vec::new())? {
            return Ok(halt);
        }

        let mut breakpoints = goal.outside.clone();
        if let Some(activation) = &goal.activation {
            let spots = goal.spots.iter().map(|spot| spot.statement.address);
            let mut addresses: Vec<_> = spots.chain(goal.landmarks.iter().copied()).collect();
            addresses.sort_unstable();
            addresses.dedup();
            let ranges = addresses.into_iter().map(instruction);
            breakpoints.extend(activation.within(&*self.program()?, INSIDE, ranges));
        }
        // A thread that waits for its turn comes to its own position once more.
        let start = (self.stand.task, self.position_of(self.stand.task)?);
        loop {
            self.arm(&breakpoints);
            let stop = match goal.floor {
                Some(floor) => self.debugger.timeline.go_back_to_hit(&|place| place > floor)?,
                None => Some(self.debugger.go(Motion::Continue, direction)?),
            };
            let Some(stop) = stop else { return Ok(Halt::Floor) };
            let mut causes = self.causes_of(&stop, direction)?;
            if causes.is_empty() && self.debugger.check_interrupt().is_err() {
                causes.push(Cause::Interrupted);
            }
            let is_hit = |id| stop.traps.contains(&Trap::Breakpoint(id));
            let has_moved = start != (stop.task, self.position_of(stop.task)?);
            let is_inside = has_moved && is_hit(INSIDE) && self.activation()? == goal.activation;
            let here = Some(goal).filter(|_| is_inside);
            if let Some(halt) = self.halt_here(here, Order::all(direction), is_hit, causes)? {
                return Ok(halt);
            } else if is_hit(OUTSIDE) {
                return Ok(Halt::Outside);
            }
        }
    }

    /// One instruction of the selected thread. Others run in between, as they did.
    pub(super) fn step_instruction(&mut self, direction: Direction) -> Result<Halt, Error> {
        let task = self.stand.task;
        let start = self.position_of(task)?;
        loop {
            self.debugger.check_interrupt()?;
            self.arm(&[]);
            let stop = self.debugger.go(Motion::Step(task), direction)?;
            let causes = self.causes_of(&stop, direction)?;
            if !(stop.traps.is_empty() && causes.is_empty()) {
                let is_hit = |id| stop.traps.contains(&Trap::Breakpoint(id));
                if let Some(halt) = self.halt_here(None, Order::all(direction), is_hit, causes)? {
                    return Ok(halt);
                }
            }
            match self.position_of(task)? {
                None => return Ok(Halt::Stopped(vec![Cause::ThreadEnded])),
                position if position == start => {}
                _ => break,
            }
        }
        self.stand_at(Stand::in_task(task));
        Ok(Halt::Arrived)
    }

    /// Goes back to a place that an excursion has found, unless something stops it on the way.
    pub(super) fn go_back_heeding(&mut self, place: Place, stand: Stand) -> Result<Halt, Error> {
        let order = Order::all(Direction::Backward).up_to(stand.spot.as_ref());
        if place < self.debugger.timeline.place() {
            let goal = Goal { floor: Some(place), ..Goal::default() };
            if let Halt::Stopped(causes) = self.seek(Direction::Backward, &goal)? {
                return Ok(Halt::Stopped(causes));
            }
            self.go_quietly_to(place)?;
            self.stand_at(Stand::in_task(stand.task));
            let pc = self.pc()?;
            let causes = self.stop_for_breakpoints(pc, order, |_| true)?;
            if !causes.is_empty() {
                return Ok(Halt::Stopped(causes));
            }
        }
        self.stand_at(stand);
        Ok(Halt::Arrived)
    }
}

impl Cause {
    /// Those that need no look at the user's breakpoints.
    pub fn of(stop: &Stop) -> Vec<Self> {
        let signal =
            |trap: &Trap| if let Trap::Signal(it) = trap { Some(Self::Signal(*it)) } else { None };
        let own = match stop.cause {
            StopCause::Arrived | StopCause::Trapped => None,
            StopCause::Interrupted => Some(Self::Interrupted),
            StopCause::TaskEnded => Some(Self::ThreadEnded),
            StopCause::Beginning => Some(Self::Beginning),
            StopCause::End => Some(Self::End),
        };
        stop.traps.iter().filter_map(signal).chain(own).collect()
    }
}
