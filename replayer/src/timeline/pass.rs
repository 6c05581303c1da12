//! One run forwards through a space, with no checkpoints, that can leave a keyframe wherever it stands.

use super::replica::{Replica, SLICE_CYCLES};
use super::starts::Starts;
use super::{Journal, Moment, Place};
use crate::Error;
use retake_keyframes::{Area, Contents, Memory, Tally, Unpaced, capture};
use retake_replay_runtime::debug::messages::{Reason, Run};
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::{
    KeyframeId, KeyframeWriter, Registers, Schedule, SpaceId, Stamp, StoredKeyframe, Trace,
};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Pass<'a> {
    trace: &'a Trace,
    space: SpaceId,
    starts: Starts<'a>,
    replica: Replica<'a>,
    journal: Journal,
    interrupt: Arc<AtomicBool>,
    /// These two follow the replica when they are needed.
    schedule: Schedule<'a>,
    tally: Tally,
}

fn cannot_store(error: io::Error) -> Error {
    Error::Failed(format!(
        "cannot store a snapshot: {error}; check that the folder is writable and has room, and that /proc is mounted"
    ))
}

impl<'a> Pass<'a> {
    /// Begins at the latest keyframe that `is_early`, or else where the history does.
    pub fn open(
        trace: &'a Trace,
        space: SpaceId,
        interrupt: &Arc<AtomicBool>,
        is_early: impl Fn(&Keyframe) -> bool,
    ) -> Result<Self, Error> {
        let mut starts = Starts::new(trace, space, interrupt)?;
        let start = starts.latest(is_early);
        let replica = starts.begin(start)?;
        let start = start.map(|index| starts.keyframe(index));
        let schedule = trace.schedule_from(space, start)?;
        let mut tally =
            Tally::new(space, trace.space(space).expect("it has a schedule").first_task);
        start.inspect(|keyframe| tally.resume(keyframe));
        let (journal, interrupt) =
            (Journal::with_names_from(start.into_iter()), Arc::clone(interrupt));
        Ok(Self { trace, space, starts, replica, journal, interrupt, schedule, tally })
    }

    /// Stands at `moment`.
    pub fn at(
        trace: &'a Trace,
        moment: Moment,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let space = trace.task(moment.task).ok_or(Error::NoMoment(moment))?.space;
        let mut pass = Self::open(trace, space, interrupt, |keyframe| moment.follows(keyframe))?;
        pass.starts.check(moment)?;
        pass.run_to(Run { until: Some(moment), ..Run::default() })?;
        if pass.place().moment == moment { Ok(pass) } else { Err(Error::NoMoment(moment)) }
    }

    pub fn space(&self) -> SpaceId {
        self.space
    }

    pub fn place(&self) -> Place {
        self.replica.place()
    }

    pub fn registers(&mut self) -> Result<Registers, Error> {
        let moment = self.place().moment;
        Ok(self.replica.state(moment.task)?.ok_or(Error::NoMoment(moment))?.registers)
    }

    /// The last that the trace had when the pass opened, of those up to here.
    pub fn keyframe_behind(&self) -> Option<KeyframeId> {
        let ids = self.starts.keyframes.iter().map(|it| it.keyframe.id);
        ids.take_while(|id| id.0 <= self.place().records).last()
    }

    pub fn is_at_end(&self) -> bool {
        self.replica.stopped.is_last
    }

    pub fn is_dying(&self) -> bool {
        self.replica.stopped.is_dying
    }

    /// Runs for a short while. Returns whether it only paused.
    pub fn run_slice(&mut self, run: Run) -> Result<bool, Error> {
        if self.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let (run, journal) = (Run { cycles: Some(SLICE_CYCLES), ..run }, &mut self.journal);
        let (trace, space) = (self.trace, self.space);
        let stopped =
            self.replica.run(run, &mut |at, news| journal.note(trace, space, at, news))?;
        Ok(matches!(stopped.reason, Reason::Paused | Reason::Dying))
    }

    fn run_to(&mut self, run: Run) -> Result<(), Error> {
        while self.run_slice(run)? {}
        Ok(())
    }

    /// Goes to the first moment after this many records with a position, or else to the end.
    pub fn run_past(&mut self, records: u64) -> Result<(), Error> {
        self.run_to(Run { until_records: Some(records), ..Run::default() })
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        let mut left = self.place().records.saturating_sub(self.tally.here().0);
        while let Some((task, frames)) =
            self.schedule.next_run_before(Stamp(u64::MAX), &mut left)?
        {
            self.tally.add(task, frames);
        }
        Ok(())
    }

    /// Above the stamps of all the records that it has passed.
    pub fn stamp(&mut self) -> Result<Stamp, Error> {
        self.catch_up().map(|()| self.tally.next_stamp())
    }

    /// Whether it stands at a thread's first moment, whose record it has yet to pass.
    pub fn is_at_birth(&mut self) -> Result<bool, Error> {
        self.catch_up().map(|()| !self.tally.has_started(self.place().moment.task))
    }

    /// The records that lie ahead.
    pub fn rest(&mut self) -> Result<Schedule<'a>, Error> {
        self.catch_up().map(|()| self.schedule.clone())
    }

    /// Its cursors lead into this trace's log.
    pub fn keyframe(&mut self) -> Result<Keyframe, Error> {
        self.catch_up()?;
        let mut keyframe = self.tally.keyframe(self.replica.describe()?);
        keyframe.auxiliary_vector = self.starts.auxiliary_vector.clone();
        for thread in &mut keyframe.state.threads {
            thread.name = self.journal.name(thread.task, self.replica.place()).map(Vec::from);
            thread.cursor = self.schedule.cursor(thread.task).unwrap_or_default();
        }
        let is_sound = keyframe.is_consistent() && Place::of(&keyframe) == self.place();
        is_sound.then_some(keyframe).ok_or_else(|| {
            Error::Failed("the replayed code has tampered with its replay process".into())
        })
    }

    /// Writes the keyframe of this moment into the trace in `folder`, which has `previous`.
    pub fn store(
        &mut self,
        keyframe: Keyframe,
        folder: &Path,
        previous: Option<KeyframeId>,
    ) -> Result<StoredKeyframe, Error> {
        let areas = keyframe.state.regions.iter().map(|&(range, mapping)| {
            let contents = Contents::At { distance: 0 };
            Area { range, mapping, contents, is_checked: false, file: None }
        });
        let writer = Memory::open(self.replica.pid()).and_then(|memory| {
            let mut writer = KeyframeWriter::create(folder, self.space, keyframe.id, previous)?;
            capture(&memory, areas, &mut writer, &mut Unpaced).map(|_| writer)
        });
        // It would have seemed to have no pages if it had died.
        self.replica.tasks()?;
        writer.and_then(|writer| writer.finish(keyframe)).map_err(cannot_store)
    }
}
