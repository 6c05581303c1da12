//! Which address spaces a replay needs.

use retake_trace_format::index::Origin;
use retake_trace_format::{SpaceId, Stamp, TaskId, Trace};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// A chosen process lives in it. Otherwise it is needed only up to its last needed fork.
    pub to_its_end: bool,
    pub forks: usize,
}

pub struct Plan {
    /// The needed spaces that began with exec, in order.
    pub roots: Vec<(Stamp, SpaceId)>,
    pub spaces: HashMap<SpaceId, Need>,
    /// The tasks whose output is wanted.
    pub tasks: HashSet<TaskId>,
    pub log_bytes: u64,
}

impl Plan {
    pub fn new(trace: &Trace, processes: &[u32]) -> Self {
        let mut plan =
            Self { roots: Vec::new(), spaces: HashMap::new(), tasks: HashSet::new(), log_bytes: 0 };
        for task in trace
            .tasks()
            .iter()
            .filter(|task| processes.is_empty() || processes.contains(&task.pid))
        {
            plan.tasks.insert(task.id);
            plan.include(trace, task.space);
            plan.spaces.entry(task.space).or_default().to_its_end = true;
        }
        plan.roots.sort_unstable();
        plan
    }

    fn include(&mut self, trace: &Trace, mut id: SpaceId) {
        let mut forks = 0;
        while let Some(space) = trace.space(id) {
            let is_new = !self.spaces.contains_key(&id);
            self.spaces.entry(id).or_default().forks += forks;
            if !is_new {
                return;
            }
            self.log_bytes += trace.log_length(id);
            match space.origin {
                Origin::Exec { stamp, .. } => return self.roots.push((stamp, id)),
                Origin::Fork { parent } => (id, forks) = (parent, 1),
            }
        }
    }
}
