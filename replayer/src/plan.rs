//! Which parts of which address spaces a replay needs.

use retake_trace_format::index::Origin;
use retake_trace_format::{KeyframeId, SpaceId, Stamp, TaskId, Trace, TraceError};
use std::collections::{BTreeMap, HashMap, HashSet};

/// What one replay process goes through: a space, and the start of one of its stretches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Leg(pub SpaceId, pub KeyframeId);

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// A chosen process lives in it. Otherwise it is needed only up to its last needed fork.
    pub to_its_end: bool,
    pub forks: usize,
    first_fork: Option<Stamp>,
    /// Where it begins, which for one that only leads to forks is as late as can be.
    pub start: KeyframeId,
}

#[derive(Default)]
pub struct Plan {
    /// The needed legs that begin with an exec or a keyframe, in order.
    pub roots: Vec<(Stamp, Leg)>,
    pub legs: HashMap<Leg, Need>,
    /// The tasks whose output is wanted.
    pub tasks: HashSet<TaskId>,
    pub log_bytes: u64,
}

impl Plan {
    pub fn new(trace: &Trace, processes: &[u32]) -> Result<Self, TraceError> {
        let (mut plan, mut open) = (Self::default(), BTreeMap::<Leg, Need>::new());
        let is_chosen = |pid| processes.is_empty() || processes.contains(&pid);
        for task in trace.tasks().iter().filter(|task| is_chosen(task.pid)) {
            plan.tasks.insert(task.id);
            if let Some(history) = trace.history(task.space) {
                open.entry(Leg(task.space, history.start)).or_default().to_its_end = true;
            }
        }
        // Children come first, as their ids are higher.
        while let Some((leg @ Leg(space, first), mut need)) = open.pop_last() {
            if let Some(settled) = plan.legs.get_mut(&leg) {
                settled.forks += need.forks;
                continue;
            }
            let keyframe = match need.first_fork.filter(|_| !need.to_its_end) {
                Some(fork) => trace.keyframe_before(space, fork)?.map(|it| (it.id, it.stamp)),
                None => trace.history(space).map(|it| (first, it.stamp)),
            };
            let keyframe = keyframe.filter(|(id, _)| *id != KeyframeId::ORIGIN);
            match (keyframe, trace.space(space).map(|it| &it.origin)) {
                (Some((_, stamp)), _) | (None, Some(&Origin::Exec { stamp, .. })) => {
                    plan.roots.push((stamp, leg))
                }
                (None, Some(&Origin::Fork { parent, stamp })) => {
                    let way = Leg(parent, trace.stretch_with(parent, stamp)?.start);
                    let way = open.entry(way).or_default();
                    way.forks += 1;
                    way.first_fork = Some(way.first_fork.map_or(stamp, |it| it.min(stamp)));
                }
                (None, None) => {}
            }
            need.start = keyframe.map_or(KeyframeId::ORIGIN, |(id, _)| id);
            plan.log_bytes += Self::weight(trace, leg);
            plan.legs.insert(leg, need);
        }
        plan.roots.sort_unstable();
        Ok(plan)
    }

    /// Its share of the progress.
    pub fn weight(trace: &Trace, Leg(space, first): Leg) -> u64 {
        trace.history(space).filter(|it| it.start == first).map_or(0, |_| trace.log_length(space))
    }
}
