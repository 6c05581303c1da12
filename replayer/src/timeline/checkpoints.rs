//! The dormant replicas, and the memory budget that overrides their [`Spacing`].

use super::replica::Replica;
use super::spacing::Spacing;
use super::starts::Starts;
use crate::Error;
use retake_replay_runtime::debug::messages::{Moment, Place, Reason};
use retake_trace_format::keyframe::Keyframe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Each takes a process and a descriptor.
const MAX_COUNT: usize = 400;
/// About the seconds for each byte of a fork, and for each that is copied when it is next written.
const FORK_COST: f64 = 1.5e-11;
const COPY_COST: f64 = 5e-10;
/// A byte takes up to this long in a virtual machine whose host has to find memory first.
const COLD_COPY_COST: f64 = 1e-8;
/// About the seconds that a replica takes to begin at a keyframe, and for each byte of its memory.
const RESTORE_COST: (f64, f64) = (0.01, 1.5e-9);

/// A checkpoint at a keyframe is given up once a run has copied this many bytes away from it, and
/// this share of its memory. Each run from it would soon cost as much as a restore.
const OUTGROWN: (u64, f64) = (64 << 20, 0.125);

/// What a replica is wanted for.
#[derive(Clone, Copy)]
pub enum Goal<'g> {
    /// It must stand at a place for which this holds, as it does for all earlier ones.
    After(&'g dyn Fn(Place) -> bool),
    /// It must be able to reach this.
    Moment(Moment),
}

impl Goal<'_> {
    fn suits(self, replica: &mut Replica) -> Result<bool, Error> {
        match self {
            Self::After(is_early) => Ok(is_early(replica.place())),
            Self::Moment(moment) => replica.precedes(moment),
        }
    }

    fn follows(self, keyframe: &Keyframe) -> bool {
        match self {
            Self::After(is_early) => is_early(Place::of(keyframe)),
            Self::Moment(moment) => moment.follows(keyframe),
        }
    }
}

pub struct Checkpoints<'a> {
    pub starts: Starts<'a>,
    beginning: Place,
    /// In order. The first stays, unless a keyframe can stand in for it.
    replicas: Vec<Replica<'a>>,
    spacing: Spacing,
    budget: u64,
    /// An upper bound on the memory of all replicas, apart from what is fresh in running ones.
    settled: u64,
    /// Where a replica waits during a motion, and the memory that it alone was last seen to hold.
    second_copy: Option<(Place, u64)>,
    /// What the last fork took. Some machines are ten times as slow as [`FORK_COST`] says.
    fork_seconds: f64,
    /// The checkpoint that was last outgrown, and the bytes of log that were left there.
    given_up: Option<(Place, u64)>,
}

/// The memory that all replicas may take, beyond one copy of the program.
///
/// A replica that waits cannot be dropped. If it crowded out every checkpoint, each step back in a
/// program larger than the budget would replay from the beginning, so they keep a quarter.
fn room(budget: u64, second_copy: u64) -> u64 {
    // One slice can take this much more before the next look.
    let margin = (budget / 8).min(64 << 20);
    (budget - margin).max(second_copy + budget / 4)
}

fn timed_fork<'a>(replica: &mut Replica<'a>, seconds: &mut f64) -> Result<Replica<'a>, Error> {
    let began = Instant::now();
    replica.fork().inspect(|_| *seconds = began.elapsed().as_secs_f64())
}

impl<'a> Checkpoints<'a> {
    /// Begins at the start that is nearest to `goal`.
    pub fn new(mut starts: Starts<'a>, goal: Goal, budget: u64) -> Result<Self, Error> {
        let start = starts.latest(|keyframe| goal.follows(keyframe));
        let replica = starts.begin(start)?;
        let beginning =
            if start == starts.first() { replica.place() } else { starts.beginning()? };
        let mut spacing = Spacing::new(beginning.work);
        starts
            .keyframes
            .last()
            .inspect(|it| spacing.assume_pace_until(Place::of(&it.keyframe).work));
        let (replicas, settled, second_copy, fork_seconds, given_up) = Default::default();
        let mut checkpoints = Self {
            starts,
            beginning,
            replicas,
            spacing,
            budget,
            settled,
            second_copy,
            fork_seconds,
            given_up,
        };
        checkpoints.admit(replica);
        Ok(checkpoints)
    }

    /// For one that shares no memory with the others. Returns its index.
    fn admit(&mut self, mut replica: Replica<'a>) -> usize {
        self.settled += replica.footprint.measure().share;
        replica.footprint.settle();
        let index = self.replicas.partition_point(|it| it.place() <= replica.place());
        self.replicas.insert(index, replica);
        index
    }

    pub fn beginning(&self) -> Place {
        self.beginning
    }

    /// Notes that a run from one place to another took `seconds`.
    pub fn note_pace(&mut self, from: Place, to: Place, seconds: f64) {
        self.spacing.note_pace(from.work, to.work, seconds);
    }

    /// The least work at which `goal` can lie, if that is known and has been visited.
    pub fn guess_aim(&self, here: Place, goal: Moment) -> Option<u64> {
        let ticks = goal.position.tick.checked_sub(here.moment.position.tick)?;
        let aim = here.work.checked_add(ticks)?;
        (goal.task == here.moment.task && aim <= self.spacing.frontier()).then_some(aim)
    }

    /// A new replica from which `goal` is reached soonest, or else one at the beginning. It is a copy
    /// of a checkpoint or of `current`, unless a keyframe is much nearer.
    pub fn copy_for(
        &mut self,
        goal: Goal,
        current: Option<&mut Replica<'a>>,
    ) -> Result<Replica<'a>, Error> {
        let (mut suitable, mut unsuitable) = (0, self.replicas.len());
        while suitable < unsuitable {
            let middle = suitable.midpoint(unsuitable);
            match goal.suits(&mut self.replicas[middle])? {
                true => suitable = middle + 1,
                false => unsuitable = middle,
            }
        }
        let at_beginning =
            self.replicas.first().filter(|it| it.place() <= self.beginning).map(|_| 0);
        let best = suitable.checked_sub(1).or(at_beginning);
        let mut nearest = best.map(|index| self.replicas[index].place());
        let mut current = current.filter(|it| nearest < Some(it.place()));
        if let Some(replica) = &mut current {
            match goal.suits(replica)? {
                true => nearest = Some(replica.place()),
                false => current = None,
            }
        }
        let start = self.starts.latest(|keyframe| goal.follows(keyframe));
        let is_worth_restoring = nearest.is_none_or(|place| self.is_shortcut(place, start));
        let index = match (current, best) {
            (Some(current), _) if !is_worth_restoring => return self.copy(current),
            (None, Some(best)) if !is_worth_restoring => best,
            _ => {
                let replica = self.starts.begin(start)?;
                self.admit(replica)
            }
        };
        timed_fork(&mut self.replicas[index], &mut self.fork_seconds)
    }

    fn is_shortcut(&self, from: Place, start: Option<usize>) -> bool {
        start.map(|index| &self.starts.keyframes[index]).is_some_and(|stored| {
            let saved = self.spacing.seconds(Place::of(&stored.keyframe).work)
                - self.spacing.seconds(from.work);
            saved > RESTORE_COST.0 + RESTORE_COST.1 * stored.memory() as f64
        })
    }

    /// Where a run towards `aim` should next pause for a checkpoint.
    pub fn next_pause(&self, here: Place, aim: u64) -> Option<u64> {
        self.spacing.next_pause(here.work, aim)
    }

    /// Keeps a copy of `running`, if its place needs one.
    pub fn offer(
        &mut self,
        running: &mut Replica<'a>,
        aim: Option<u64>,
        trails: bool,
    ) -> Result<(), Error> {
        let here = running.place();
        let before = self.replicas.partition_point(|it| it.place() <= here);
        let behind = before.checked_sub(1).map(|index| &self.replicas[index]);
        let previous = behind.map(|it| (it.place(), it.log_bytes_left()));
        let given_up = self.given_up.filter(|(place, _)| *place <= here);
        let (previous, log_at_previous) = (previous.into_iter().chain(given_up))
            .max_by_key(|(place, _)| *place)
            .unwrap_or((self.beginning, 0));
        let footprint = &running.footprint;
        let cost =
            || footprint.resident() as f64 * FORK_COST + footprint.fresh() as f64 * COPY_COST;
        let worst = || footprint.fresh() as f64 * COLD_COPY_COST;
        let has_keyframe = || self.starts.latest(|it| Place::of(it) <= here).is_some();
        let is_outgrown = given_up.is_some_and(|(place, _)| place == previous);
        // Ending a replica takes about as long as forking it.
        let forks = 2.0 * self.fork_seconds;
        let far_cost = || match running.stopped.reason {
            // Keyframes keep every way short enough, so dearer estimates do no harm. With no
            // checkpoint behind it, a run has copied nothing that could be timed.
            Reason::Paused if is_outgrown => worst() + forks,
            Reason::Paused if has_keyframe() => {
                cost().max(footprint.kernel_seconds().min(worst())) + forks
            }
            Reason::Paused => cost() + forks,
            // Where a run stops is where others are likeliest to start, whatever that costs.
            _ => 0.0,
        };
        let logs = [(previous.work, log_at_previous), (here.work, running.log_bytes_left())];
        let is_due = self.spacing.is_due(previous.work, here.work, aim, far_cost)
            || (aim.is_none() && self.spacing.is_due_before_end(logs, is_outgrown, forks))
            || (trails && self.spacing.is_due_behind(previous.work, here.work, cost));
        if !is_due || running.footprint.overhead() > self.budget {
            return Ok(());
        }
        let copy = self.copy(running)?;
        self.settled += copy.footprint.overhead();
        self.replicas.insert(before, copy);
        let focus = aim.unwrap_or(here.work);
        while let Some(index) = self.spacing.superfluous(&self.works(), focus) {
            self.replicas.remove(index);
        }
        if self.replicas.len() > MAX_COUNT {
            self.take_least_needed(focus);
        }
        Ok(())
    }

    /// Gives up the checkpoint behind `running`, if that is at a keyframe and is [`OUTGROWN`].
    pub fn shed(&mut self, running: &Replica) {
        let before = self.replicas.partition_point(|it| it.place() <= running.place());
        let Some(index) = before.checked_sub(1) else { return };
        let place = self.replicas[index].place();
        let stored = self.starts.keyframes.iter().find(|it| Place::of(&it.keyframe) == place);
        let least = stored.map(|it| OUTGROWN.0.max((it.memory() as f64 * OUTGROWN.1) as u64));
        if least.is_some_and(|least| running.footprint.fresh() >= least) {
            self.given_up = Some((place, self.replicas.remove(index).log_bytes_left()));
        }
    }

    /// Forks a replica that has run. What it took is then held by both.
    pub fn copy(&mut self, running: &mut Replica<'a>) -> Result<Replica<'a>, Error> {
        self.settled += running.footprint.settle();
        timed_fork(running, &mut self.fork_seconds)
    }

    fn works(&self) -> Vec<u64> {
        self.replicas.iter().map(|replica| replica.place().work).collect()
    }

    fn take_least_needed(&mut self, focus: u64) -> Option<Replica<'a>> {
        self.spacing.least_needed(&self.works(), focus).map(|index| self.replicas.remove(index))
    }

    /// Drops checkpoints until they fit. `running` is the one copy of the program that is free,
    /// and `waiting` are further replicas that cannot be dropped.
    pub fn fit_budget(
        &mut self,
        running: &mut Replica<'a>,
        waiting: &mut [&mut Replica<'a>],
        interrupt: &AtomicBool,
    ) {
        let program = running.footprint.resident();
        let waits_at = waiting.first().map(|replica| replica.place());
        let known = self.second_copy.filter(|(place, _)| Some(*place) == waits_at);
        let fresh =
            running.footprint.fresh() + waiting.iter().map(|it| it.footprint.fresh()).sum::<u64>();
        let limit = program + room(self.budget, known.map_or(0, |(_, bytes)| bytes));
        if self.replicas.len() <= 1 || self.settled + fresh <= limit {
            return;
        }
        let (mut total, mut second_copy) = (0, 0);
        for replica in self.replicas.iter().chain([&*running]) {
            if interrupt.load(Ordering::Relaxed) {
                return;
            }
            total += replica.footprint.measure().share;
        }
        for replica in waiting {
            let usage = replica.footprint.measure();
            (total, second_copy) = (total + usage.share, second_copy + usage.private);
            replica.footprint.settle();
        }
        running.footprint.settle();
        self.second_copy = waits_at.map(|place| (place, second_copy));
        // Measuring is slow, so it makes room for a while.
        let goal = program + room(self.budget, second_copy) - self.budget / 16;
        while total > goal
            && !interrupt.load(Ordering::Relaxed)
            && let Some(replica) = self.take_least_needed(running.place().work)
        {
            total = total.saturating_sub(replica.footprint.measure().private);
        }
        self.settled = total;
    }
}

#[cfg(test)]
mod tests {
    use super::room;

    #[test]
    fn a_second_copy_comes_out_of_the_budget_while_it_fits() {
        assert_eq!(room(800, 0), 700);
        assert_eq!(room(800, 500), 700);
        assert_eq!(room(800, 3000), 3200);
        assert_eq!(room(0, 0), 0);
    }
}
