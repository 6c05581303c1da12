//! What the log of an address space adds up to so far.

use retake_trace_format::keyframe::{Keyframe, Past, State};
use retake_trace_format::record::{Effect, Event, EventKind, Mapping, Record};
use retake_trace_format::{FileId, KeyframeId, Position, Range, SpaceId, Stamp, TaskId};
use std::collections::{BTreeMap, BTreeSet};

/// Of more mappings of code, the oldest are forgotten.
const MAX_CODE: usize = 4096;

#[derive(Default)]
struct TaskTally {
    past: Past,
    stamp: Stamp,
    tick: u64,
    staged: Vec<u8>,
}

impl TaskTally {
    fn step(&mut self, at: Position) {
        let before = self.past.steps.filter(|(last, _)| *last == at).map_or(0, |(_, count)| count);
        (self.past.steps, self.tick) = (Some((at, before.saturating_add(1))), at.tick);
    }
}

/// It does not depend on how the tasks' logs are interleaved.
#[derive(Default)]
pub struct Tally {
    space: SpaceId,
    first_task: TaskId,
    newest_task: TaskId,
    positions: u64,
    next_stamp: Stamp,
    ended_ticks: u64,
    printed: u64,
    code: Vec<(Range, Mapping)>,
    files: BTreeSet<FileId>,
    tasks: BTreeMap<TaskId, TaskTally>,
}

impl Tally {
    /// At the space's origin.
    pub fn new(space: SpaceId, first_task: TaskId) -> Self {
        Self { space, first_task, newest_task: first_task, ..Self::default() }
    }

    pub fn resume(&mut self, keyframe: &Keyframe) {
        (self.positions, self.next_stamp) = (keyframe.id.0, keyframe.stamp);
        (self.printed, self.newest_task) = (keyframe.printed, keyframe.newest_task);
        (self.ended_ticks, self.code) = (keyframe.ticks, keyframe.code.clone());
        for thread in &keyframe.state.threads {
            let (past, staged) = (thread.past.clone(), thread.staged.clone());
            let task = TaskTally { past, stamp: keyframe.stamp, tick: thread.tick, staged };
            self.ended_ticks = self.ended_ticks.wrapping_sub(thread.tick);
            self.tasks.insert(thread.task, task);
        }
    }

    pub fn here(&self) -> KeyframeId {
        KeyframeId(self.positions)
    }

    /// Above every stamp so far.
    pub fn next_stamp(&self) -> Stamp {
        self.next_stamp
    }

    /// The files that have been mapped since the last call.
    pub fn take_files(&mut self) -> BTreeSet<FileId> {
        std::mem::take(&mut self.files)
    }

    /// The output that a task has put in its log, and not yet written.
    pub fn staged(&self, task: TaskId) -> &[u8] {
        self.tasks.get(&task).map_or(&[], |it| &it.staged)
    }

    pub fn has_started(&self, task: TaskId) -> bool {
        self.tasks.get(&task).is_some_and(|it| it.past.steps.is_some())
    }

    /// For a task whose log has ended.
    pub fn retire(&mut self, task: TaskId) {
        let ticks = self.tasks.remove(&task).map_or(0, |it| it.tick);
        self.ended_ticks = self.ended_ticks.wrapping_add(ticks);
    }

    pub fn add(&mut self, id: TaskId, mut frames: &[u8]) {
        let mut task = self.tasks.remove(&id).unwrap_or_default();
        while let Ok((record, rest)) = Record::decode(frames) {
            frames = rest;
            match record {
                Record::Event(ref event) => self.add_event(id, &mut task, event),
                Record::Effect(Effect::Stage { bytes }) => task.staged.extend_from_slice(bytes),
                Record::Effect(Effect::Map { range, mapping }) => self.add_mapping(range, mapping),
                Record::Effect(_) | Record::Acquire { .. } => {}
                Record::Release { number, at, .. } => {
                    (task.past.released, task.tick) = (number, at.tick);
                    self.positions = self.positions.wrapping_add(1);
                }
                Record::Output { stamp, length, .. } => {
                    task.staged = Vec::new();
                    self.printed = self.printed.wrapping_add(length);
                    self.pass(stamp);
                }
                Record::Waiting { at, call, .. } => {
                    task.step(at);
                    task.past.wait.get_or_insert((task.stamp, call));
                    self.positions = self.positions.wrapping_add(1);
                }
            }
        }
        self.tasks.insert(id, task);
    }

    fn pass(&mut self, stamp: Stamp) {
        self.next_stamp = self.next_stamp.max(Stamp(stamp.0.saturating_add(1)));
    }

    fn add_event(&mut self, id: TaskId, task: &mut TaskTally, event: &Event) {
        self.positions = self.positions.wrapping_add(1);
        self.pass(event.stamp);
        task.step(event.at);
        (task.stamp, task.past.wait) = (event.stamp, None);
        match event.kind {
            // It builds the space, and is no step.
            EventKind::Start { .. } if id == self.first_task => {
                task.past.steps = Some((event.at, 0))
            }
            EventKind::Enter { call } => task.past.wait = Some((event.stamp, call)),
            EventKind::Syscall { .. } => {
                (task.past.offspring, task.tick) = (None, task.tick.wrapping_add(1))
            }
            EventKind::Signal { info, .. } => {
                (task.past.signal, task.tick) = (Some(info.into()), task.tick.wrapping_add(1))
            }
            EventKind::Spawn { task: child, space } => {
                task.past.offspring = Some(child);
                if space == self.space {
                    self.newest_task = self.newest_task.max(child);
                }
            }
            _ => {}
        }
    }

    fn add_mapping(&mut self, range: Range, mapping: Mapping) {
        let Some(file) = mapping.file else { return };
        self.files.insert(file.id);
        if mapping.protection.executable() && !self.code.contains(&(range, mapping)) {
            self.code.drain(..self.code.len().saturating_sub(MAX_CODE - 1));
            self.code.push((range, mapping));
        }
    }

    /// Completes what a runtime has said, apart from the threads' names and cursors.
    pub fn keyframe(&self, mut state: State) -> Keyframe {
        state.threads.sort_by_key(|thread| thread.task);
        let mut ticks: BTreeMap<_, _> = self.tasks.iter().map(|(id, it)| (*id, it.tick)).collect();
        for thread in &mut state.threads {
            thread.past =
                self.tasks.get(&thread.task).map(|it| it.past.clone()).unwrap_or_default();
            let length = thread.vectors.iter().rposition(|byte| *byte != 0).map_or(0, |it| it + 1);
            thread.vectors.truncate(length);
            ticks.insert(thread.task, thread.tick);
        }
        Keyframe {
            id: self.here(),
            stamp: self.next_stamp,
            ticks: ticks.into_values().fold(self.ended_ticks, u64::wrapping_add),
            printed: self.printed,
            newest_task: self.newest_task,
            state,
            auxiliary_vector: Vec::new(),
            code: self.code.clone(),
            is_recorded: false,
            digests: Vec::new(),
        }
    }
}
