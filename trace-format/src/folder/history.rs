//! Which parts of a space's log a trace has, and reading them in replay order.

use super::chunk::Log;
use super::{Schedule, Trace, TraceError, layout};
use crate::index::Stretch;
use crate::keyframe::Keyframe;
use crate::record::Record;
use crate::{KeyframeId, SpaceId, Stamp, TaskId};
use std::collections::HashMap;
use std::path::PathBuf;

impl Trace {
    pub fn stretches(&self, space: SpaceId) -> &[Stretch] {
        self.catalog.kept.get(&space).map_or(&[Stretch::WHOLE], Vec::as_slice)
    }

    /// The stretch that reaches to the space's end. `None` if all of that has been dropped.
    pub fn history(&self, space: SpaceId) -> Option<&Stretch> {
        self.stretches(space).last().filter(|stretch| stretch.end.is_none())
    }

    /// Whether the trace has the space's history from its exec or fork on.
    pub fn has_origin(&self, space: SpaceId) -> bool {
        self.history(space).is_some_and(|it| it.start == KeyframeId::ORIGIN)
    }

    /// Whether anything has been dropped from the start of the recording.
    pub fn begins_late(&self) -> bool {
        self.catalog.kept.keys().any(|space| !self.has_origin(*space))
    }

    /// The stretch in which the record of `space` with this stamp lies.
    pub fn stretch_with(&self, space: SpaceId, stamp: Stamp) -> Result<&Stretch, TraceError> {
        let found = self.stretches(space).iter().rfind(|stretch| stretch.stamp <= stamp);
        found.ok_or_else(|| self.undefined(format!("the log of a fork in address space {space}")))
    }

    /// With their lengths.
    pub(super) fn segments(&self, space: SpaceId, stretch: &Stretch) -> &[(KeyframeId, u64)] {
        let all = self.segments.get(&space).map_or(&[][..], Vec::as_slice);
        let rest = &all[all.partition_point(|(id, _)| *id < stretch.start)..];
        &rest[..rest.partition_point(|(id, _)| stretch.contains(*id))]
    }

    /// The file to name when a record of `space` makes no sense.
    pub fn log_path(&self, space: SpaceId) -> PathBuf {
        let start = self.history(space).map_or(KeyframeId::ORIGIN, |stretch| stretch.start);
        self.folder().join(layout::log_name((space, start)))
    }

    /// The compressed length of the history of `space`, in bytes.
    pub fn log_length(&self, space: SpaceId) -> u64 {
        let segments = self.history(space).map_or(&[][..], |it| self.segments(space, it));
        segments.iter().map(|(_, length)| *length).fold(0, u64::saturating_add)
    }

    /// The history of `space` in replay order, for those who read it without replaying. If it begins
    /// at a keyframe, the files that are mapped there and the calls in which tasks wait come first.
    pub fn schedule(&self, space: SpaceId) -> Result<Schedule<'_>, TraceError> {
        match self.history(space) {
            None => Ok(Schedule::empty(self, space)),
            Some(stretch) => self.reading_from(space, self.start_of(space, stretch)?.as_ref()),
        }
    }

    fn reading_from(
        &self,
        space: SpaceId,
        start: Option<&Keyframe>,
    ) -> Result<Schedule<'_>, TraceError> {
        let mut schedule = self.schedule_from(space, start)?;
        start.into_iter().for_each(|keyframe| schedule.recall(keyframe));
        Ok(schedule)
    }

    /// The records that follow a keyframe, or with `None` the origin, to the end of their stretch.
    pub fn schedule_from(
        &self,
        space: SpaceId,
        start: Option<&Keyframe>,
    ) -> Result<Schedule<'_>, TraceError> {
        let id = start.map_or(KeyframeId::ORIGIN, |keyframe| keyframe.id);
        let stretch = self.stretches(space).iter().find(|stretch| stretch.contains(id));
        let (Some(entry), Some(stretch)) = (self.space(space), stretch) else {
            return Err(self.undefined(format!("address space {space} at that point")));
        };
        let segments = self.segments(space, stretch);
        let passed = segments.partition_point(|(start, _)| *start <= id).saturating_sub(1);
        Schedule::new(self, entry, &segments[passed..], start, stretch.end.is_some())
    }

    /// Shows `look` the records of [`Trace::schedule`], until it returns something.
    pub fn find_record<T>(
        &self,
        space: SpaceId,
        look: impl FnMut(TaskId, Record) -> Option<T>,
    ) -> Result<Option<T>, TraceError> {
        find(self.schedule(space)?, look)
    }

    /// The same from `start` on.
    pub fn find_record_after<T>(
        &self,
        space: SpaceId,
        start: Option<&Keyframe>,
        look: impl FnMut(TaskId, Record) -> Option<T>,
    ) -> Result<Option<T>, TraceError> {
        match start {
            Some(_) => find(self.reading_from(space, start)?, look),
            None => self.find_record(space, look),
        }
    }

    /// The same for the last two chunks of each task, in no order. It finds how a task ended without
    /// reading a long log.
    pub fn find_closing_record<T>(
        &self,
        space: SpaceId,
        mut look: impl FnMut(TaskId, Record) -> Option<T>,
    ) -> Result<Option<T>, TraceError> {
        let Some(history) = self.history(space) else { return Ok(None) };
        let (log, mut seen) =
            (Log::scan(self, space, self.segments(space, history))?, HashMap::new());
        for chunk in log.chunks.iter().rev() {
            let task = chunk.header.task;
            if *seen.entry(task).and_modify(|count| *count += 1).or_insert(1u64) <= 2
                && let Some(found) = find_in(task, &chunk.load(&log.paths[chunk.file])?, &mut look)
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

fn find<T>(
    mut schedule: Schedule,
    mut look: impl FnMut(TaskId, Record) -> Option<T>,
) -> Result<Option<T>, TraceError> {
    while let Some((task, frames)) = schedule.next_run()? {
        if let Some(found) = find_in(task, frames, &mut look) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn find_in<T>(
    task: TaskId,
    mut frames: &[u8],
    look: &mut impl FnMut(TaskId, Record) -> Option<T>,
) -> Option<T> {
    while let Ok((record, rest)) = Record::decode(frames) {
        if let found @ Some(_) = look(task, record) {
            return found;
        }
        frames = rest;
    }
    None
}
