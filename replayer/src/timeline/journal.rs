//! What has been learnt about a space on the way through it: its output, and its threads' names.

use retake_replay_runtime::debug::messages::{News, Place};
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::record::Stream;
use retake_trace_format::{SpaceId, TaskId, Trace};
use std::collections::{BTreeMap, HashMap};

/// Of more output than this, the oldest is forgotten.
const MAX_OUTPUT: usize = 64 << 20;

/// `None` is the name that the space began with.
type Name = Option<Vec<u8>>;

/// One write to a standard stream.
pub struct Printed {
    /// Just before the system call returned.
    pub place: Place,
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

/// The space may be gone through in any order, and any number of times.
#[derive(Default)]
pub struct Journal {
    /// By how much the space had written before.
    output: BTreeMap<u64, Printed>,
    output_size: usize,
    names: HashMap<TaskId, BTreeMap<Place, Name>>,
    /// These hold from their places on, and those above from just after theirs.
    names_at_keyframes: HashMap<TaskId, BTreeMap<Place, Name>>,
}

impl Journal {
    pub(super) fn with_names_from<'k>(keyframes: impl Iterator<Item = &'k Keyframe>) -> Self {
        let mut journal = Self::default();
        for keyframe in keyframes {
            for thread in &keyframe.state.threads {
                let names = journal.names_at_keyframes.entry(thread.task).or_default();
                names.insert(Place::of(keyframe), thread.name.clone());
            }
        }
        journal
    }

    pub(super) fn note(&mut self, trace: &Trace, space: SpaceId, place: Place, news: News) {
        let (task, name) = match news {
            News::Printed { offset, .. } if self.output.contains_key(&offset) => return,
            News::Printed { stream, offset, bytes } => {
                return self.add_output(offset, Printed { place, stream, bytes: bytes.into() });
            }
            News::Spawned(task) => (Some(task), self.name(place.moment.task, place).map(Vec::from)),
            News::Named { tid: None, name } => (Some(place.moment.task), Some(name.into())),
            News::Named { tid: Some(tid), name } => {
                let named = trace.tasks().iter().filter(|it| (it.space, it.tid) == (space, tid));
                let first = trace.space(space).map(|space| space.first_task);
                let is_born =
                    |task: &TaskId| self.entry(*task, place).is_some() || Some(*task) == first;
                (named.map(|task| task.id).filter(is_born).max(), Some(name.into()))
            }
        };
        if let Some(task) = task {
            self.names.entry(task).or_default().insert(place, name);
        }
    }

    fn add_output(&mut self, offset: u64, printed: Printed) {
        let cost = |printed: &Printed| size_of::<Printed>() + printed.bytes.len();
        self.output_size += cost(&printed);
        self.output.insert(offset, printed);
        while self.output_size > MAX_OUTPUT {
            self.output_size -= self.output.pop_first().map_or(0, |(_, oldest)| cost(&oldest));
        }
    }

    /// From wherever any replica has been, oldest first.
    pub fn output(&self) -> impl DoubleEndedIterator<Item = &Printed> {
        self.output.values()
    }

    fn entry(&self, task: TaskId, at: Place) -> Option<&Name> {
        let given = self.names.get(&task).and_then(|names| names.range(..at).next_back());
        let found = self.names_at_keyframes.get(&task).and_then(|it| it.range(..=at).next_back());
        found.into_iter().chain(given).max_by_key(|(since, _)| **since).map(|(_, name)| name)
    }

    /// `None` if the task still has the name that its space began with.
    pub fn name(&self, task: TaskId, at: Place) -> Option<&[u8]> {
        self.entry(task, at)?.as_deref()
    }
}
