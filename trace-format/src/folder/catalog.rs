//! What the entries of an index add up to, with every reference between them checked.

use crate::cpu::Features;
use crate::index::{Birth, Ending, Entry, File, Notice, Origin, Space, Stretch, Task};
use crate::{FileId, SpaceId, Stamp, TaskId};
use std::collections::HashMap;
use std::fmt;

/// The tasks that shared a process id, across threads and execs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// An index into [`super::Trace::processes`], below this process's own.
    pub parent: Option<usize>,
    /// By id, which is the order of creation. None precedes its creator, whatever the ids say, so
    /// the first began the process.
    pub tasks: Vec<TaskId>,
    /// `None` if the trace was cut short first.
    pub ending: Option<Ending>,
    /// Its recording ended before it did, even if the recorder later learnt its `ending`.
    pub let_go: bool,
    /// The wall time of the last flush before its first ending, or before the trace's own end.
    pub last_seen: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    Space(SpaceId),
    Task(TaskId),
    File(FileId),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Space(id) => write!(f, "address space {id}"),
            Self::Task(id) => write!(f, "task {id}"),
            Self::File(id) => write!(f, "file {id}"),
        }
    }
}

fn defines(entry: &Entry) -> Option<Name> {
    match entry {
        Entry::Space(space) => Some(Name::Space(space.id)),
        Entry::Task(task) => Some(Name::Task(task.id)),
        Entry::File(file) => Some(Name::File(file.id)),
        _ => None,
    }
}

fn mentions(entry: &Entry) -> impl Iterator<Item = Name> {
    let (space, task) = match entry {
        Entry::Space(space) => (parent_space(space), Some(space.first_task)),
        Entry::Task(task) => (Some(task.space), creator(task)),
        Entry::Ended { task, .. } => (None, Some(*task)),
        Entry::Kept { space, .. } => (Some(*space), None),
        _ => (None, None),
    };
    space.map(Name::Space).into_iter().chain(task.map(Name::Task))
}

pub fn parent_space(space: &Space) -> Option<SpaceId> {
    match space.origin {
        Origin::Fork { parent, .. } => Some(parent),
        Origin::Exec { .. } => None,
    }
}

pub fn creator(task: &Task) -> Option<TaskId> {
    match task.birth {
        Birth::Root => None,
        Birth::Thread { creator } | Birth::Process { creator } => Some(creator),
        Birth::Exec { caller } => Some(caller),
    }
}

/// How many of the first entries mention only each other. A cut may fall between a space and
/// its first task, which name one another.
pub fn closed_prefix(entries: &[Entry]) -> usize {
    let mut places = HashMap::new();
    for (place, entry) in entries.iter().enumerate().rev() {
        places.extend(defines(entry).map(|name| (name, place)));
    }
    let (mut closed, mut furthest) = (0, 0);
    for (place, entry) in entries.iter().enumerate() {
        for name in mentions(entry) {
            furthest = furthest.max(places.get(&name).copied().unwrap_or(usize::MAX));
        }
        if furthest <= place {
            closed = place + 1;
        }
    }
    closed
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub spaces: Vec<Space>,
    pub tasks: Vec<Task>,
    pub files: Vec<File>,
    pub processes: Vec<Process>,
    pub notices: Vec<Notice>,
    pub uses: Features,
    pub tied_to_processor: bool,
    /// The stamp and wall time of each flush.
    pub flushes: Vec<(Stamp, u64)>,
    pub conflicts: u64,
    /// The spaces whose logs are not whole.
    pub kept: HashMap<SpaceId, Vec<Stretch>>,
    pub is_excerpt: bool,
    /// Where each named thing is in its own list.
    places: HashMap<Name, usize>,
    /// Parallel to `tasks`.
    task_processes: Vec<usize>,
    /// Parallel to `spaces`: whether any of its processes was let go.
    spaces_let_go: Vec<bool>,
}

impl Catalog {
    /// The error says what is inconsistent.
    pub fn new(entries: Vec<Entry>) -> Result<Self, String> {
        let mut catalog = Self::default();
        let mentioned: Vec<Name> = entries.iter().flat_map(mentions).collect();
        let mut endings = Vec::new();
        for entry in entries {
            if let Some(name) = defines(&entry) {
                let place = match name {
                    Name::Space(_) => catalog.spaces.len(),
                    Name::Task(_) => catalog.tasks.len(),
                    Name::File(_) => catalog.files.len(),
                };
                if catalog.places.insert(name, place).is_some() {
                    return Err(format!("{name} is defined twice"));
                }
            }
            match entry {
                Entry::Space(space) => catalog.spaces.push(space),
                Entry::Task(task) => catalog.tasks.push(task),
                Entry::File(file) => catalog.files.push(file),
                Entry::Ended { task, ending } => {
                    endings.push((task, ending, catalog.last_flushed()))
                }
                Entry::Notice(notice) => catalog.notices.push(notice),
                Entry::Uses(features) => catalog.uses = catalog.uses.union(features),
                Entry::TiedToProcessor => catalog.tied_to_processor = true,
                Entry::Flushed { stamp, wall_time, .. } => catalog.flushes.push((stamp, wall_time)),
                Entry::Conflicts(total) => catalog.conflicts = total,
                Entry::Kept { space, stretches } => {
                    let is_sound = stretches.iter().all(|it| it.contains(it.start))
                        && stretches.is_sorted_by(|a, b| a.end.is_some_and(|end| end <= b.start));
                    if !is_sound {
                        return Err(format!("the stretches of address space {space} overlap"));
                    }
                    catalog.kept.insert(space, stretches);
                }
                Entry::Excerpt => catalog.is_excerpt = true,
            }
        }
        if let Some(name) = mentioned.iter().find(|name| !catalog.places.contains_key(name)) {
            return Err(format!("{name} is mentioned but never defined"));
        }
        catalog.check_spaces()?;
        catalog.gather_processes()?;
        catalog.end_processes(&endings);
        Ok(catalog)
    }

    pub fn space(&self, id: SpaceId) -> Option<&Space> {
        self.places.get(&Name::Space(id)).map(|place| &self.spaces[*place])
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.places.get(&Name::Task(id)).map(|place| &self.tasks[*place])
    }

    pub fn file(&self, id: FileId) -> Option<&File> {
        self.places.get(&Name::File(id)).map(|place| &self.files[*place])
    }

    pub fn process_of(&self, id: TaskId) -> Option<&Process> {
        self.places.get(&Name::Task(id)).map(|place| &self.processes[self.task_processes[*place]])
    }

    pub fn last_flushed(&self) -> Option<u64> {
        self.flushes.last().map(|(_, wall_time)| *wall_time)
    }

    pub fn was_let_go(&self, id: SpaceId) -> bool {
        self.places.get(&Name::Space(id)).is_some_and(|place| self.spaces_let_go[*place])
    }

    fn check_spaces(&self) -> Result<(), String> {
        let mut parents = Vec::new();
        for space in &self.spaces {
            if self.task(space.first_task).map(|task| task.space) != Some(space.id) {
                return Err(format!("the first task of address space {} is not in it", space.id));
            }
            parents.push(parent_space(space).map(|id| self.places[&Name::Space(id)]));
        }
        let order = parents_first(&parents, 0..parents.len());
        order.map(drop).ok_or("an address space descends from itself".into())
    }

    fn gather_processes(&mut self) -> Result<(), String> {
        let place_of = |id| self.places[&Name::Task(id)];
        let creators: Vec<_> = self.tasks.iter().map(|task| creator(task).map(place_of)).collect();
        self.task_processes = vec![0; self.tasks.len()];
        // The index has tasks in the order in which the supervisor happened to hear of them.
        let mut by_id: Vec<usize> = (0..self.tasks.len()).collect();
        by_id.sort_unstable_by_key(|place| self.tasks[*place].id);
        for place in parents_first(&creators, by_id).ok_or("a task descends from itself")? {
            let task = self.tasks[place];
            let process = match (task.birth, creators[place].map(|it| self.task_processes[it])) {
                (Birth::Thread { .. } | Birth::Exec { .. }, Some(process)) => process,
                (_, parent) => {
                    let (pid, tasks) = (task.pid, Vec::new());
                    self.processes.push(Process {
                        pid,
                        parent,
                        tasks,
                        ending: None,
                        let_go: false,
                        last_seen: self.last_flushed(),
                    });
                    self.processes.len() - 1
                }
            };
            self.task_processes[place] = process;
            self.processes[process].tasks.push(task.id);
        }
        Ok(())
    }

    fn end_processes(&mut self, endings: &[(TaskId, Ending, Option<u64>)]) {
        for (task, ending, last_seen) in endings {
            let process = &mut self.processes[self.task_processes[self.places[&Name::Task(*task)]]];
            if process.ending.is_none() {
                process.last_seen = *last_seen;
            }
            process.ending = Some(*ending);
            process.let_go |= *ending == Ending::LetGo;
        }
        self.spaces_let_go = vec![false; self.spaces.len()];
        for (task, process) in self.tasks.iter().zip(&self.task_processes) {
            self.spaces_let_go[self.places[&Name::Space(task.space)]] |=
                self.processes[*process].let_go;
        }
    }
}

/// The nodes of a forest in the order of `nodes`, except that none precedes its parent. `None` if
/// there is a cycle.
fn parents_first(
    parents: &[Option<usize>],
    nodes: impl IntoIterator<Item = usize>,
) -> Option<Vec<usize>> {
    let mut order = Vec::with_capacity(parents.len());
    let mut reached_from = vec![None; parents.len()];
    for start in nodes {
        let known = order.len();
        let mut next = Some(start);
        while let Some(node) = next {
            match reached_from[node] {
                Some(walk) if walk == start => return None,
                Some(_) => break,
                None => reached_from[node] = Some(start),
            }
            order.push(node);
            next = parents[node];
        }
        order[known..].reverse();
    }
    Some(order)
}
