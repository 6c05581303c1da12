//! Writes a part of a trace as a trace of its own, in which moments keep their names.
//!
//! The bounds fall at the same stamps in every space. One that is under way at the first is replayed
//! up to there, and begins with a keyframe.

mod copying;

use crate::Error;
use crate::timeline::pass::Pass;
use crate::timeline::{Moment, Place};
use copying::{Copier, End};
use retake_trace_format::index::{Birth, Origin, Space};
use retake_trace_format::record::{Event, EventKind};
use retake_trace_format::{KeyframeId, Schedule, SpaceId, Stamp, Trace, digest};
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Moment(Moment),
    /// This long before the end of the recording.
    BeforeEnd(Duration),
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub from: Option<Bound>,
    pub to: Option<Bound>,
    /// The recorded ids of the processes to keep. None means all.
    pub processes: Vec<u32>,
}

/// A bound, in terms of the trace.
struct Edge<'a> {
    stamp: Stamp,
    /// It stands at the bound, if that is a moment.
    pass: Option<Pass<'a>>,
}

impl<'a> Edge<'a> {
    fn find(trace: &'a Trace, bound: Bound, interrupt: &Arc<AtomicBool>) -> Result<Self, Error> {
        match bound {
            Bound::Moment(moment) => {
                let mut pass = Pass::at(trace, moment, interrupt)?;
                Ok(Self { stamp: pass.stamp()?, pass: Some(pass) })
            }
            Bound::BeforeEnd(time) => {
                let nanoseconds = time.as_nanos().try_into().unwrap_or(u64::MAX);
                let end = trace.last_flushed().unwrap_or(0);
                Ok(Self { stamp: trace.stamp_at(end.saturating_sub(nanoseconds)), pass: None })
            }
        }
    }

    fn place(&self) -> Option<(SpaceId, Place)> {
        self.pass.as_ref().map(|pass| (pass.space(), pass.place()))
    }

    /// A heartbeat leads the replay on from the last record to the moment itself.
    fn into_end(self) -> Result<(Stamp, Option<(SpaceId, End)>), Error> {
        let Some(mut pass) = self.pass else { return Ok((self.stamp, None)) };
        let (Place { moment, records, .. }, kind) =
            (pass.place(), EventKind::Heartbeat { wall_time: 0 });
        let digest = digest::registers(&pass.registers()?);
        let last = Event { stamp: self.stamp, at: moment.position, digest, kind };
        // A thread gets its registers from its first record, and takes no step before that.
        let last = (!pass.is_at_birth()?).then_some((moment.task, last));
        let records = records.saturating_add(last.is_none().into());
        let end = End { stamp: Stamp(u64::MAX), records, last };
        Ok((self.stamp, Some((pass.space(), end))))
    }
}

fn stamp_of_origin(space: &Space) -> Stamp {
    let (Origin::Exec { stamp, .. } | Origin::Fork { stamp, .. }) = space.origin;
    stamp
}

struct Trimmer<'a> {
    trace: &'a Trace,
    interrupt: &'a Arc<AtomicBool>,
    from: Edge<'a>,
    /// The stamps at which spaces were left for other programs.
    execs: HashMap<SpaceId, Stamp>,
    copier: Copier<'a>,
}

impl<'a> Trimmer<'a> {
    /// Goes to the last moment before the first bound, unless the space has ended by then.
    fn pass_to_start(&self, space: &Space) -> Result<Option<Pass<'a>>, Error> {
        let (trace, from) = (self.trace, self.from.stamp);
        let history = *trace.history(space.id).expect("only spaces with a history are trimmed");
        let start = trace.keyframe_before(space.id, from.max(history.stamp))?;
        let id = start.as_ref().map_or(KeyframeId::ORIGIN, |keyframe| keyframe.id);
        let (mut schedule, mut left) = (trace.schedule_from(space.id, start.as_ref())?, u64::MAX);
        while schedule.next_run_before(from, &mut left)?.is_some() {}
        let process = trace.process_of(space.first_task).filter(|it| it.ending.is_some());
        let has_ended = self.execs.get(&space.id).is_some_and(|exec| *exec < from)
            || process
                .is_some_and(|it| it.last_seen < trace.flushed_after(from).or(Some(u64::MAX)));
        if has_ended && schedule.next_run()?.is_none() {
            return Ok(None);
        }
        let mut pass = Pass::open(trace, space.id, self.interrupt, |keyframe| keyframe.id <= id)?;
        pass.run_past(id.0.saturating_add(u64::MAX - left))?;
        Ok(Some(pass))
    }

    /// Returns the records that follow, and how many with a position came before.
    fn begin(&mut self, space: &Space) -> Result<Option<(Schedule<'a>, u64)>, Error> {
        let (trace, origin) = (self.trace, stamp_of_origin(space));
        let is_reached = match space.origin {
            Origin::Exec { .. } => true,
            Origin::Fork { parent, .. } => self.copier.has_fork(parent, space.id),
        };
        let mut pass = match self.from.pass.take_if(|pass| pass.space() == space.id) {
            Some(pass) => pass,
            None if trace.has_origin(space.id) && is_reached && origin >= self.from.stamp => {
                return Ok(Some((trace.schedule_from(space.id, None)?, 0)));
            }
            None => match self.pass_to_start(space)? {
                Some(pass) => pass,
                None => return Ok(None),
            },
        };
        self.copier.add_keyframe(&mut pass)?;
        Ok(Some((pass.rest()?, pass.place().records)))
    }
}

/// Makes the folder `output`, which the caller is to remove if this fails. `progress` is told how
/// many spaces are done, and of how many.
pub fn write(
    trace: &Trace,
    window: &Window,
    output: &Path,
    interrupt: &Arc<AtomicBool>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), Error> {
    let find = |bound: Option<Bound>| bound.map(|it| Edge::find(trace, it, interrupt)).transpose();
    let (to, from) = (find(window.to)?, find(window.from)?);
    let from = from.unwrap_or(Edge { stamp: Stamp(0), pass: None });
    let is_backwards = to.as_ref().is_some_and(|to| match from.place().zip(to.place()) {
        Some(((a, first), (b, last))) if a == b => last < first,
        _ => to.stamp < from.stamp,
    });
    if is_backwards {
        return Err(Error::EmptyWindow("--to lies before --from; swap them"));
    }
    let (to, last) = to.map(Edge::into_end).transpose()?.unzip();
    let (to, last) = (to.unwrap_or(Stamp(u64::MAX)), last.flatten());

    let is_chosen = |pid| window.processes.is_empty() || window.processes.contains(&pid);
    let chosen: HashSet<_> =
        trace.tasks().iter().filter(|it| is_chosen(it.pid)).map(|it| it.space).collect();
    let mut spaces: Vec<_> = trace.spaces().iter().filter(|it| chosen.contains(&it.id)).collect();
    spaces.sort_unstable_by_key(|space| space.id);
    let execs =
        trace.spaces().iter().filter_map(|space| match trace.task(space.first_task)?.birth {
            Birth::Exec { caller } => {
                let caller = trace.task(caller)?;
                // A vfork child leaves its parent's space as it was.
                let owner = trace.task(trace.space(caller.space)?.first_task)?;
                (caller.pid == owner.pid).then(|| (caller.space, stamp_of_origin(space)))
            }
            _ => None,
        });
    let copier = Copier::create(trace, output)?;
    let mut trimmer = Trimmer { trace, interrupt, from, execs: execs.collect(), copier };
    for (done, space) in spaces.iter().enumerate() {
        progress(done as u64, spaces.len() as u64);
        let Some(history) = trace.history(space.id) else { continue };
        let end = last.filter(|(it, _)| *it == space.id).map(|(_, end)| end);
        if end.is_none() && history.stamp.max(stamp_of_origin(space)) >= to {
            trimmer.copier.leave_out_later(space);
        } else if let Some((schedule, passed)) = trimmer.begin(space)? {
            let end = end.unwrap_or(End { stamp: to, records: u64::MAX, last: None });
            let end = End { records: end.records.saturating_sub(passed), ..end };
            trimmer.copier.add_log(space.id, schedule, end, interrupt)?;
        }
    }
    trimmer.copier.finish(trimmer.from.stamp, to)
}
