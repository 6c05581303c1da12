//! What has been learnt about a space on the way through it: its output, and its threads' names.

use retake_replay_runtime::debug::messages::{News, Place};
use retake_trace_format::record::Stream;
use retake_trace_format::{SpaceId, TaskId, Trace};
use std::collections::{HashMap, VecDeque};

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

#[derive(Default)]
pub struct Journal {
    output: VecDeque<Printed>,
    output_size: usize,
    /// How much the space is known to have written.
    printed: u64,
    /// In order.
    names: HashMap<TaskId, Vec<(Place, Name)>>,
    last_naming: Option<Place>,
}

impl Journal {
    pub(super) fn note(&mut self, trace: &Trace, space: SpaceId, place: Place, news: News) {
        let (task, name) = match news {
            News::Printed { offset, .. } if offset < self.printed => return,
            News::Printed { stream, offset, bytes } => {
                self.printed = offset.saturating_add(bytes.len() as u64);
                return self.add_output(Printed { place, stream, bytes: bytes.into() });
            }
            _ if self.last_naming >= Some(place) => return,
            News::Spawned(task) => (Some(task), self.name(place.moment.task, place).map(Vec::from)),
            News::Named { tid: None, name } => (Some(place.moment.task), Some(name.into())),
            News::Named { tid: Some(tid), name } => {
                let named = trace.tasks().iter().filter(|it| (it.space, it.tid) == (space, tid));
                let first = trace.space(space).map(|space| space.first_task);
                let is_born = |task: &TaskId| self.names.contains_key(task) || Some(*task) == first;
                (named.map(|task| task.id).filter(is_born).max(), Some(name.into()))
            }
        };
        self.last_naming = Some(place);
        if let Some(task) = task {
            self.names.entry(task).or_default().push((place, name));
        }
    }

    fn add_output(&mut self, printed: Printed) {
        let cost = |printed: &Printed| size_of::<Printed>() + printed.bytes.len();
        self.output_size += cost(&printed);
        self.output.push_back(printed);
        while self.output_size > MAX_OUTPUT {
            self.output_size -= self.output.pop_front().as_ref().map_or(0, cost);
        }
    }

    /// As far as any replica has come, oldest first.
    pub fn output(&self) -> &VecDeque<Printed> {
        &self.output
    }

    /// `None` if the task still has the name that its space began with.
    pub fn name(&self, task: TaskId, at: Place) -> Option<&[u8]> {
        self.names.get(&task)?.iter().rfind(|(since, _)| *since < at)?.1.as_deref()
    }
}
