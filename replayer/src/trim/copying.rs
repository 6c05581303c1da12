//! Writes the logs, files and index of a trimmed trace.

use crate::Error;
use crate::timeline::pass::Pass;
use retake_trace_format::index::{Birth, Entry, Space, Stretch};
use retake_trace_format::record::{Effect, Event, EventKind, Record};
use retake_trace_format::{
    Attachment, Dropping, FileId, MAX_CHUNK, Schedule, SpaceId, Stamp, TaskId, Trace, TraceWriter,
    prune,
};
use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

/// The frames of all tasks are written out once they take this much memory.
const MAX_HELD: usize = 32 << 20;

/// Where a space's log is to stop.
#[derive(Clone, Copy)]
pub struct End {
    /// Before this one.
    pub stamp: Stamp,
    /// After this many with a position.
    pub records: u64,
    /// It is added.
    pub last: Option<(TaskId, Event<'static>)>,
}

pub struct Copier<'a> {
    trace: &'a Trace,
    writer: TraceWriter,
    kept: BTreeMap<SpaceId, Stretch>,
    /// Parents and children.
    forks: HashSet<(SpaceId, SpaceId)>,
    files: HashSet<FileId>,
    /// The first tasks of the processes that go on past the end.
    unended: HashSet<TaskId>,
}

fn cannot_write(error: io::Error) -> Error {
    Error::Failed(format!(
        "cannot write the trimmed trace: {error}; free some space, or choose another place"
    ))
}

impl<'a> Copier<'a> {
    pub fn create(trace: &'a Trace, output: &Path) -> Result<Self, Error> {
        let writer = TraceWriter::create(output, trace.header()).map_err(cannot_write)?;
        let (kept, forks, files, unended) = Default::default();
        Ok(Self { trace, writer, kept, forks, files, unended })
    }

    pub fn has_fork(&self, parent: SpaceId, child: SpaceId) -> bool {
        self.forks.contains(&(parent, child))
    }

    fn process_of(&self, task: TaskId) -> Option<TaskId> {
        self.trace.process_of(task).map(|process| process.tasks[0])
    }

    /// For a space whose history begins after the end.
    pub fn leave_out_later(&mut self, space: &Space) {
        let is_exec = |birth| matches!(birth, Birth::Exec { .. });
        if self.trace.task(space.first_task).is_some_and(|task| is_exec(task.birth)) {
            self.unended.extend(self.process_of(space.first_task));
        }
    }

    /// The space's history is to begin where `pass` stands.
    pub fn add_keyframe(&mut self, pass: &mut Pass) -> Result<(), Error> {
        let (space, mut keyframe) = (pass.space(), pass.keyframe()?);
        keyframe.state.threads.iter_mut().for_each(|thread| thread.cursor = Default::default());
        self.files.extend(keyframe.state.regions.iter().filter_map(|(_, it)| Some(it.file?.id)));
        self.kept.insert(space, Stretch { start: keyframe.id, stamp: keyframe.stamp, end: None });
        self.writer.begin_segment((space, keyframe.id)).map_err(cannot_write)?;
        let stored = pass.store(keyframe, self.writer.folder(), None)?;
        self.writer.add_keyframe(space, &stored).map_err(cannot_write)
    }

    pub fn add_log(
        &mut self,
        space: SpaceId,
        mut schedule: Schedule,
        End { stamp, mut records, last }: End,
        interrupt: &AtomicBool,
    ) -> Result<(), Error> {
        self.kept.entry(space).or_insert(Stretch::WHOLE);
        let mut chunks = Chunks { space, held: BTreeMap::new(), size: 0 };
        while let Some((task, frames)) = schedule.next_run_before(stamp, &mut records)? {
            if interrupt.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            self.note_mentions(space, frames);
            chunks.add(&self.writer, task, frames).map_err(cannot_write)?;
        }
        if let Some((task, mut event)) = last {
            let (mut frame, wall_time) = ([0; 128], self.trace.flushed_after(event.stamp));
            event.kind = EventKind::Heartbeat { wall_time: wall_time.unwrap_or(0) };
            let length = Record::Event(event).encode(&mut frame).expect("the record is short");
            chunks.add(&self.writer, task, &frame[..length]).map_err(cannot_write)?;
        }
        if schedule.next_run()?.is_some() {
            let tasks = self.trace.tasks().iter().filter(|task| task.space == space);
            let processes: Vec<_> = tasks.filter_map(|task| self.process_of(task.id)).collect();
            self.unended.extend(processes);
        }
        chunks.flush(&self.writer).map_err(cannot_write)
    }

    fn note_mentions(&mut self, parent: SpaceId, mut frames: &[u8]) {
        while let Ok((record, rest)) = Record::decode(frames) {
            match record {
                Record::Effect(Effect::Map { mapping, .. }) => {
                    self.files.extend(mapping.file.map(|it| it.id))
                }
                Record::Event(Event { kind: EventKind::Spawn { space, .. }, .. }) => {
                    self.forks.insert((parent, space));
                }
                _ => {}
            }
            frames = rest;
        }
    }

    fn dropping(&self) -> Dropping {
        let (trace, mut dropping) = (self.trace, Dropping::default());
        for space in trace.spaces() {
            dropping.kept.insert(space.id, self.kept.get(&space.id).copied().into_iter().collect());
        }
        let tasks = trace.tasks().iter().filter(|task| !self.kept.contains_key(&task.space));
        dropping.tasks = tasks.map(|task| task.id).collect();
        let files = trace.files().iter().map(|file| file.id);
        dropping.files = files.filter(|id| !self.files.contains(id)).collect();
        dropping
    }

    pub fn finish(self, from: Stamp, to: Stamp) -> Result<(), Error> {
        if self.kept.is_empty() {
            return Err(Error::EmptyWindow(
                "none of the chosen processes runs in that part of the recording; `replay info` lists them",
            ));
        }
        let mut entries = self.trace.entries()?;
        let is_unended = |task| self.process_of(task).is_some_and(|it| self.unended.contains(&it));
        // The flush that follows a record tells when that was.
        let mut is_past_end = false;
        entries.retain_mut(|entry| match entry {
            Entry::Ended { task, .. } => !is_unended(*task),
            Entry::Flushed { stamp, grown, .. } => {
                grown.clear();
                *stamp >= from && !std::mem::replace(&mut is_past_end, *stamp > to)
            }
            Entry::Excerpt => false,
            _ => true,
        });
        let mut entries = prune(entries, &self.dropping());
        entries
            .extend((to != Stamp(u64::MAX) || !self.trace.is_finished()).then_some(Entry::Excerpt));
        self.write_entries(&entries).map_err(cannot_write)
    }

    fn write_entries(&self, entries: &[Entry]) -> io::Result<()> {
        let mut owners = HashSet::from([&[][..]]);
        for entry in entries {
            if let Entry::File(file) = entry {
                self.writer.share_snapshot(file, &self.trace.snapshot_path(file))?;
                owners.insert(&file.path);
            }
            self.writer.append(entry)?;
        }
        let attachments =
            self.trace.attachments().iter().filter(|it| owners.contains(&it.owner[..]));
        let attachments: Vec<_> = attachments.cloned().collect();
        Attachment::copy(&attachments, self.trace.folder(), self.writer.folder())?;
        self.writer.close()
    }
}

/// Gathers the frames of a space's tasks into chunks.
struct Chunks {
    space: SpaceId,
    held: BTreeMap<TaskId, Vec<u8>>,
    size: usize,
}

impl Chunks {
    fn add(&mut self, writer: &TraceWriter, task: TaskId, frames: &[u8]) -> io::Result<()> {
        let chunk = self.held.entry(task).or_default();
        if chunk.len() + frames.len() > MAX_CHUNK {
            self.size -= chunk.len();
            writer.append_chunk(self.space, task, &std::mem::take(chunk))?;
        }
        chunk.extend_from_slice(frames);
        self.size += frames.len();
        if self.size > MAX_HELD { self.flush(writer) } else { Ok(()) }
    }

    fn flush(&mut self, writer: &TraceWriter) -> io::Result<()> {
        self.size = 0;
        let mut held = std::mem::take(&mut self.held).into_iter();
        held.try_for_each(|(task, chunk)| writer.append_chunk(self.space, task, &chunk))
    }
}
