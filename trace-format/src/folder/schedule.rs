//! The one order in which the records of an address space replay.
//!
//! The rule is part of the format, because moments depend on it:
//!
//! 1. Stay with the current task while its next record is unstamped and ready.
//! 2. Otherwise take the lowest-numbered live task whose next record is unstamped and ready.
//! 3. Otherwise take the live task whose next record has the lowest stamp.
//!
//! Every live task but the current one waits in exactly one queue, chosen by its next record.

use super::chunk::{Chunk, Log};
use super::peek::{Head, peek};
use super::{Trace, TraceError};
use crate::index::Space;
use crate::keyframe::{self, Keyframe};
use crate::record::{Effect, Event, EventKind, Record, has_position};
use crate::{KeyframeId, SpaceId, Stamp, TaskId};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// A run passes this size only if it is a single frame.
const MAX_RUN: usize = 64 << 10;
/// Past this many decompressed bytes, a task that waits gives up its chunk and loads it again.
const MEMORY_BUDGET: usize = 256 << 20;

/// A task's place among those that have a log. Slots sort as task ids do.
type Slot = usize;
type MinHeap<T> = BinaryHeap<Reverse<T>>;

/// A position in the replay order of one address space. It holds no descriptor, and clones share
/// their decompressed chunks. After an error it is of no further use.
#[derive(Clone)]
pub struct Schedule<'a> {
    trace: &'a Trace,
    space: SpaceId,
    logs: Arc<Logs>,
    cursors: Vec<Cursor>,
    current: Option<Slot>,
    ready: MinHeap<Slot>,
    stamped: MinHeap<(Stamp, Slot)>,
    cut: Option<Stamp>,
    /// The logs may stop at any record.
    is_open_ended: bool,
    /// Frames from before the start, which come first: the earliest is last.
    recalled: Vec<(TaskId, Vec<u8>)>,
    recalling: Vec<u8>,
    loaded_bytes: usize,
    bytes_read: u64,
    pub(super) memory_budget: usize,
}

#[derive(Default)]
struct Logs {
    paths: Vec<PathBuf>,
    /// Sorted by task, then by number.
    chunks: Vec<Chunk>,
    /// By slot.
    tasks: Vec<TaskId>,
    /// A task up to this one that has no slot ended before the start.
    newest_at_start: Option<TaskId>,
    /// The stored size of `chunks`.
    bytes: u64,
}

#[derive(Clone, Default)]
struct Cursor {
    /// The chunks not yet used up, as indices into [`Logs::chunks`].
    chunks: std::ops::Range<usize>,
    /// The first of them, decompressed.
    frames: Option<Arc<Vec<u8>>>,
    offset: usize,
    live: bool,
    /// The number of the last release that the task emitted.
    released: u64,
    /// The tasks whose next record acquires a later one.
    waiters: MinHeap<(u64, Slot)>,
}

impl<'a> Schedule<'a> {
    pub(super) fn empty(trace: &'a Trace, space: SpaceId) -> Self {
        Self {
            trace,
            space,
            logs: Arc::default(),
            cursors: Vec::new(),
            current: None,
            ready: MinHeap::new(),
            stamped: MinHeap::new(),
            cut: trace.cut(),
            is_open_ended: trace.is_open_ended(space),
            recalled: Vec::new(),
            recalling: Vec::new(),
            loaded_bytes: 0,
            bytes_read: 0,
            memory_budget: MEMORY_BUDGET,
        }
    }

    /// `start` lies in the first of `segments`, which come with their lengths.
    pub(super) fn new(
        trace: &'a Trace,
        space: &Space,
        segments: &[(KeyframeId, u64)],
        start: Option<&Keyframe>,
        stops_early: bool,
    ) -> Result<Self, TraceError> {
        let Log { paths, mut chunks, .. } = Log::scan(trace, space.id, segments)?;
        let threads = start.map_or(&[][..], |keyframe| &keyframe.state.threads);
        let thread = |task| start.and_then(|keyframe| keyframe.thread(task));
        let first_chunk = |task| thread(task).map_or(0, |it| it.cursor.chunk);
        chunks.retain(|Chunk { header, .. }| {
            header.number >= first_chunk(header.task)
                && start.is_none_or(|keyframe| !keyframe.has_ended(header.task))
        });
        chunks.sort_by_key(|chunk| chunk.header.task);
        let mut tasks: Vec<_> = chunks.iter().map(|chunk| chunk.header.task).collect();
        tasks.dedup();
        tasks.extend(threads.iter().map(|thread| thread.task));
        tasks.sort_unstable();
        tasks.dedup();

        let mut schedule = Self::empty(trace, space.id);
        for task in &tasks {
            let place = |task| chunks.partition_point(|it| u64::from(it.header.task.0) < task);
            let own = place(task.0.into())..place(u64::from(task.0) + 1);
            let (released, offset) =
                thread(*task).map_or((0, 0), |it| (it.past.released, it.cursor.offset));
            if let Some(first) = chunks[own.clone()].first()
                && (first.header.number != first_chunk(*task) || first.header.raw_length < offset)
            {
                let problem = format!("the log of task {task} does not go on where it should");
                return Err(TraceError::damaged_at(&paths[first.file], first.offset, problem));
            }
            let offset = offset as usize;
            schedule.cursors.push(Cursor { chunks: own, offset, released, ..Cursor::default() });
        }
        let newest_at_start = start.map(|keyframe| keyframe.newest_task);
        let bytes = chunks.iter().map(|chunk| chunk.end() - chunk.offset).sum();
        schedule.logs = Arc::new(Logs { paths, chunks, tasks, newest_at_start, bytes });
        schedule.is_open_ended |= stops_early;
        schedule.current = start.and_then(|keyframe| schedule.slot(keyframe.state.current));
        threads.iter().try_for_each(|thread| schedule.bring_to_life(thread.task))?;
        if start.is_none() {
            schedule.bring_to_life(space.first_task)?;
        }
        Ok(schedule)
    }

    /// Begins with a `Map` for each file that `start` knows of, and an `Enter` for each task that is
    /// within a system call there.
    pub(super) fn recall(&mut self, start: &Keyframe) {
        let frame = |record: Record| {
            let mut room = [0; 128];
            let length = record.encode(&mut room).expect("the record is short");
            room[..length].to_vec()
        };
        let mut waits: Vec<_> = start.state.threads.iter().collect();
        waits.sort_by_key(|thread| Reverse(thread.past.wait.map(|(stamp, _)| stamp)));
        for thread in waits {
            if let Some(((stamp, call), (at, _))) = thread.past.wait.zip(thread.past.steps) {
                let event = Event { stamp, at, digest: 0, kind: EventKind::Enter { call } };
                self.recalled.push((thread.task, frame(Record::Event(event))));
            }
        }
        let maps = start
            .file_mappings()
            .map(|(range, mapping)| frame(Record::Effect(Effect::Map { range, mapping })));
        self.recalled.extend(maps.rev().map(|frame| (start.state.current, frame)));
    }

    /// All that it reads, and their files.
    pub(super) fn chunks(&self) -> (&[Chunk], &[PathBuf]) {
        (&self.logs.chunks, &self.logs.paths)
    }

    /// Where the log of `task` goes on, if it has one.
    pub fn cursor(&self, task: TaskId) -> Option<keyframe::Cursor> {
        let cursor = &self.cursors[self.slot(task)?];
        let own = |it: &&Chunk| it.header.task == task;
        let chunk = |place: Option<usize>| self.logs.chunks.get(place?).filter(own);
        let place = Some(cursor.chunks.start);
        let next = chunk(place).map(|it| (it.header.number, cursor.offset as u32));
        let past =
            || chunk(place?.checked_sub(1)).map(|it| (it.header.number.saturating_add(1), 0));
        next.or_else(past).map(|(chunk, offset)| keyframe::Cursor { chunk, offset })
    }

    /// The stored size of the chunks that have been used up, for showing progress.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The same of the others.
    pub fn bytes_left(&self) -> u64 {
        self.logs.bytes - self.bytes_read
    }

    /// The next run of whole frames of one task, of at most about 64 KiB. `None` at the end.
    ///
    /// Where one run ends and the next begins means nothing: an event's effects may be in the
    /// next. Frames are delimited, but [`crate::record::Record::decode`] may still refuse one.
    pub fn next_run(&mut self) -> Result<Option<(TaskId, &[u8])>, TraceError> {
        if let Some((task, frame)) = self.recalled.pop() {
            self.recalling = frame;
            return Ok(Some((task, &self.recalling)));
        }
        self.run_while(|_, _| true)
    }

    /// The same, but it ends before a stamp of `end` or more, or once `positions` records with a
    /// position have gone and another is next. It counts those down.
    pub fn next_run_before(
        &mut self,
        end: Stamp,
        positions: &mut u64,
    ) -> Result<Option<(TaskId, &[u8])>, TraceError> {
        let run = self.run_while(|head, frame| match head {
            Head::Stamped { stamp } | Head::Spawn { stamp, .. } if stamp >= end => false,
            _ if !has_position(&frame[2..]) => true,
            _ => positions.checked_sub(1).map(|left| *positions = left).is_some(),
        })?;
        Ok(run.filter(|(_, frames)| !frames.is_empty()))
    }

    #[inline(always)]
    fn run_while(
        &mut self,
        mut takes: impl FnMut(Head, &[u8]) -> bool,
    ) -> Result<Option<(TaskId, &[u8])>, TraceError> {
        let Some(slot) = self.choose()? else {
            return self.check_nothing_is_left().map(|()| None);
        };
        let frames = self.load(slot)?;
        let start = self.cursors[slot].offset;
        let mut end = start;
        while end < frames.len() {
            let (head, size) = peek(&frames[end..]).ok_or_else(|| self.malformed(slot))?;
            if (end > start && (end + size - start > MAX_RUN || !self.goes_next(slot, head)))
                || !takes(head, &frames[end..end + size])
            {
                break;
            }
            match head {
                Head::Release { number } => self.release(slot, number)?,
                Head::Spawn { task, space, .. } if space == self.space => {
                    self.bring_to_life(task)?;
                }
                _ => {}
            }
            end += size;
        }
        let cursor = &mut self.cursors[slot];
        cursor.offset = end;
        Ok(cursor.frames.as_ref().map(|frames| (self.logs.tasks[slot], &frames[start..end])))
    }

    /// Applies the rule, and makes the chosen task current.
    fn choose(&mut self) -> Result<Option<Slot>, TraceError> {
        if let Some(slot) = self.current
            && let Some(head) = self.head(slot)?
        {
            if self.goes_next(slot, head) {
                return Ok(Some(slot));
            }
            self.enqueue(slot, head);
        }
        self.current = match self.ready.pop() {
            Some(Reverse(slot)) => Some(slot),
            None => self.stamped.pop().map(|Reverse((_, slot))| slot),
        };
        Ok(self.current)
    }

    /// Whether the rule picks `head`, the next record of the current task.
    #[inline(always)]
    fn goes_next(&self, slot: Slot, head: Head) -> bool {
        match head {
            Head::Plain | Head::Release { .. } => true,
            Head::Acquire { source, release } => self.has_released(source, release),
            Head::Stamped { stamp } | Head::Spawn { stamp, .. } => {
                !self.is_cut(stamp)
                    && self.ready.is_empty()
                    && self.stamped.peek().is_none_or(|Reverse(first)| (stamp, slot) < *first)
            }
        }
    }

    /// Puts a task where its next record, `head`, has to wait. One that can never go on is in no
    /// queue.
    fn enqueue(&mut self, slot: Slot, head: Head) {
        match head {
            Head::Stamped { stamp } | Head::Spawn { stamp, .. } => {
                if !self.is_cut(stamp) {
                    self.stamped.push(Reverse((stamp, slot)));
                }
            }
            Head::Acquire { source, release } if !self.has_released(source, release) => {
                if let Some(source) = self.slot(source) {
                    self.cursors[source].waiters.push(Reverse((release, slot)));
                }
            }
            _ => self.ready.push(Reverse(slot)),
        }
        if self.loaded_bytes > self.memory_budget {
            self.unload(slot);
        }
    }

    fn release(&mut self, slot: Slot, number: u64) -> Result<(), TraceError> {
        if number <= self.cursors[slot].released {
            return Err(self.damaged(slot, "numbers its releases out of order"));
        }
        let cursor = &mut self.cursors[slot];
        cursor.released = number;
        while let Some(&Reverse((wanted, waiter))) = cursor.waiters.peek()
            && wanted <= number
        {
            cursor.waiters.pop();
            self.ready.push(Reverse(waiter));
        }
        Ok(())
    }

    fn bring_to_life(&mut self, task: TaskId) -> Result<(), TraceError> {
        let Some(slot) = self.slot(task) else { return Ok(()) };
        if std::mem::replace(&mut self.cursors[slot].live, true) {
            let problem = format!("task {task} is created twice");
            return Err(TraceError::damaged(&self.trace.log_path(self.space), problem));
        }
        if let Some(head) = self.head(slot)?.filter(|_| self.current != Some(slot)) {
            self.enqueue(slot, head);
        }
        Ok(())
    }

    /// The task's next record, which may be in its next chunk. `None` at the end of its log.
    fn head(&mut self, slot: Slot) -> Result<Option<Head>, TraceError> {
        let cursor = &self.cursors[slot];
        let first = cursor.chunks.clone().next().map(|place| &self.logs.chunks[place]);
        if first.is_some_and(|chunk| cursor.offset == chunk.header.raw_length as usize) {
            self.unload(slot);
            let used = &self.logs.chunks[self.cursors[slot].chunks.start];
            self.bytes_read += used.end() - used.offset;
            self.cursors[slot].chunks.start += 1;
            self.cursors[slot].offset = 0;
        }
        if self.cursors[slot].chunks.is_empty() {
            return Ok(None);
        }
        let frames = self.load(slot)?;
        let found = peek(&frames[self.cursors[slot].offset..]);
        found.map(|(head, _)| Some(head)).ok_or_else(|| self.malformed(slot))
    }

    fn load(&mut self, slot: Slot) -> Result<Arc<Vec<u8>>, TraceError> {
        let cursor = &mut self.cursors[slot];
        if let Some(frames) = &cursor.frames {
            return Ok(Arc::clone(frames));
        }
        let chunk = &self.logs.chunks[cursor.chunks.start];
        let frames = chunk.load(&self.logs.paths[chunk.file])?;
        self.loaded_bytes += frames.len();
        Ok(Arc::clone(cursor.frames.insert(Arc::new(frames))))
    }

    fn unload(&mut self, slot: Slot) {
        self.loaded_bytes -= self.cursors[slot].frames.take().map_or(0, |frames| frames.len());
    }

    /// Logs that were drained while their tasks ran may end anywhere. Others must be used up.
    fn check_nothing_is_left(&self) -> Result<(), TraceError> {
        if self.is_open_ended {
            return Ok(());
        }
        let left = || self.cursors.iter().enumerate().filter(|(_, it)| !it.chunks.is_empty());
        match left().find(|(_, cursor)| cursor.live).or_else(|| left().next()) {
            None => Ok(()),
            Some((slot, Cursor { live: true, .. })) => {
                Err(self.damaged(slot, "waits for a release that never comes"))
            }
            Some((slot, _)) => Err(self.damaged(slot, "has a log but is never created")),
        }
    }

    fn slot(&self, task: TaskId) -> Option<Slot> {
        self.logs.tasks.binary_search(&task).ok()
    }

    fn has_released(&self, source: TaskId, release: u64) -> bool {
        match self.slot(source) {
            Some(source) => self.cursors[source].released >= release,
            None => Some(source) <= self.logs.newest_at_start,
        }
    }

    fn is_cut(&self, stamp: Stamp) -> bool {
        self.cut.is_some_and(|cut| stamp >= cut)
    }

    #[cold]
    fn malformed(&self, slot: Slot) -> TraceError {
        self.damaged(slot, "has a malformed record")
    }

    /// Blames the chunk that the task stands in.
    #[cold]
    fn damaged(&self, slot: Slot, problem: &str) -> TraceError {
        let chunk = self.logs.chunks[self.cursors[slot].chunks.start];
        let problem = format!("task {} {problem}", chunk.header.task);
        TraceError::damaged_at(&self.logs.paths[chunk.file], chunk.offset, problem)
    }
}

impl fmt::Debug for Schedule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("space", &self.space).finish_non_exhaustive()
    }
}
