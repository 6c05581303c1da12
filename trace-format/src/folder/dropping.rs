//! What remains of an index when parts of the recording are dropped.

use super::catalog::{creator, parent_space};
use crate::index::{Birth, Entry, Segment, Space, Stretch, Task};
use crate::{FileId, SpaceId, TaskId};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

#[derive(Debug, Default)]
pub struct Dropping {
    /// What is left of the spaces that change.
    pub kept: BTreeMap<SpaceId, Vec<Stretch>>,
    /// The logs, and with each its keyframe.
    pub segments: BTreeSet<Segment>,
    pub packs: BTreeSet<Segment>,
    /// Those that no log or keyframe will mention any more.
    pub tasks: BTreeSet<TaskId>,
    pub files: BTreeSet<FileId>,
}

impl Dropping {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.segments.is_empty() && self.files.is_empty()
    }
}

struct Family {
    tasks: HashMap<TaskId, Task>,
    spaces: HashMap<SpaceId, Space>,
}

impl Family {
    /// `task`, its creator, that one's, and so on.
    fn ancestry(&self, task: TaskId) -> impl Iterator<Item = &Task> {
        let line = std::iter::successors(self.tasks.get(&task), |it| self.tasks.get(&creator(it)?));
        line.take(self.tasks.len())
    }

    /// Threads that have been dropped hand their offspring to their own creators, so that a program
    /// whose threads start one another does not keep them all.
    fn reborn(&self, task: Task, dropped: &BTreeSet<TaskId>) -> Task {
        let stays =
            |it: &&Task| !(dropped.contains(&it.id) && matches!(it.birth, Birth::Thread { .. }));
        let Some(parent) = self.ancestry(task.id).skip(1).find(stays) else { return task };
        let birth = match task.birth {
            Birth::Root => Birth::Root,
            Birth::Thread { .. } => Birth::Thread { creator: parent.id },
            Birth::Process { .. } => Birth::Process { creator: parent.id },
            Birth::Exec { .. } => Birth::Exec { caller: parent.id },
        };
        Task { birth, ..task }
    }

    /// The tasks that are not dropped, and all that those descend from.
    fn needed(&self, dropped: &BTreeSet<TaskId>) -> HashMap<TaskId, Task> {
        let mut needed = HashMap::new();
        let mut wanted: Vec<_> =
            self.tasks.keys().filter(|it| !dropped.contains(it)).copied().collect();
        while let Some(id) = wanted.pop() {
            let Some(task) = self.tasks.get(&id).filter(|_| !needed.contains_key(&id)) else {
                continue;
            };
            let task = self.reborn(*task, dropped);
            let space = self.spaces.get(&task.space);
            let parent = space.and_then(parent_space).and_then(|it| self.spaces.get(&it));
            wanted.extend(space.into_iter().chain(parent).map(|it| it.first_task));
            wanted.extend(creator(&task));
            needed.insert(id, task);
        }
        needed
    }

    /// The task that is left to stand for the process of `task`.
    fn survivor(&self, task: TaskId, needed: &HashMap<TaskId, Task>) -> Option<TaskId> {
        let is_first = |it: &Task| matches!(it.birth, Birth::Root | Birth::Process { .. });
        let found = self.ancestry(task).find(|it| needed.contains_key(&it.id) || is_first(it))?;
        needed.contains_key(&found.id).then_some(found.id)
    }
}

/// A dropped task stays in the entries for as long as one that is kept descends from it.
pub fn prune(entries: Vec<Entry>, dropping: &Dropping) -> Vec<Entry> {
    let mut family = Family { tasks: HashMap::new(), spaces: HashMap::new() };
    let mut kept = BTreeMap::new();
    for entry in &entries {
        match entry {
            Entry::Task(task) => _ = family.tasks.insert(task.id, *task),
            Entry::Space(space) => _ = family.spaces.insert(space.id, space.clone()),
            Entry::Kept { space, stretches } => _ = kept.insert(*space, stretches.clone()),
            _ => {}
        }
    }
    kept.extend(dropping.kept.clone());
    let needed = family.needed(&dropping.tasks);
    let spaces: HashSet<_> = needed.values().map(|task| task.space).collect();
    let last_total = entries.iter().rposition(|it| matches!(it, Entry::Conflicts(_)));
    let mut pruned = Vec::new();
    for (place, entry) in entries.into_iter().enumerate() {
        match entry {
            Entry::Task(task) => pruned.extend(needed.get(&task.id).copied().map(Entry::Task)),
            // Its first task may be about to follow.
            Entry::Space(Space { id, first_task, .. })
                if spaces.contains(&id) || !family.tasks.contains_key(&first_task) =>
            {
                pruned.push(entry);
                // At once, so that no cut through the index can make the log seem whole.
                let stretches = kept.remove(&id).filter(|it| *it != [Stretch::WHOLE]);
                pruned.extend(stretches.map(|stretches| Entry::Kept { space: id, stretches }));
            }
            Entry::Ended { task, ending } => pruned
                .extend(family.survivor(task, &needed).map(|task| Entry::Ended { task, ending })),
            Entry::Flushed { stamp, wall_time, mut grown } => {
                grown.retain(|(segment, _)| !dropping.segments.contains(segment));
                pruned.push(Entry::Flushed { stamp, wall_time, grown });
            }
            Entry::File(ref file) if dropping.files.contains(&file.id) => {}
            Entry::Conflicts(_) if Some(place) != last_total => {}
            Entry::Space(_) | Entry::Kept { .. } => {}
            entry => pruned.push(entry),
        }
    }
    pruned
}

/// Leaves out the flushes that tell neither when a record was logged nor when a process ended.
pub(super) fn thin_out_flushes(entries: &mut Vec<Entry>) {
    let is_idle = |entry: &Entry| matches!(entry, Entry::Flushed { grown, .. } if grown.is_empty());
    let is_flush = |entry: &Entry| matches!(entry, Entry::Flushed { .. });
    let last = entries.iter().rposition(is_flush);
    let mut follows_growth = false;
    let is_needed: Vec<_> = (0..entries.len())
        .map(|place| {
            let entry = &entries[place];
            let precedes_end = || matches!(entries.get(place + 1), Some(Entry::Ended { .. }));
            let is_needed =
                !is_idle(entry) || follows_growth || precedes_end() || Some(place) == last;
            follows_growth = if is_flush(entry) { !is_idle(entry) } else { follows_growth };
            is_needed
        })
        .collect();
    let mut is_needed = is_needed.into_iter();
    entries.retain(|_| is_needed.next() == Some(true));
}
