//! Joins each acquire to its release, in bounded memory.
//!
//! Most releases are recent, and are remembered. An acquire may name one of any age, though. Its
//! edge and those after it then wait in a batch, until one more walk finds all that the batch lacks.

use super::walk::{Halt, Place, ReleaseId, Step, walk};
use crate::status::{Failure, Status};
use retake_trace_format::{Stamp, TaskId, Trace};
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::{io, mem};

/// The size of a batch, and of each of the two generations of remembered releases.
const CAPACITY: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// That of the last event of its address space before the acquire.
    pub stamp: Stamp,
    pub release: Place,
    pub acquire: Place,
}

pub struct Selection<'a> {
    /// Empty for all.
    pub processes: &'a [u32],
    pub stamps: RangeInclusive<Stamp>,
    pub limit: u64,
}

type Sink<'a> = dyn FnMut(Edge) -> io::Result<()> + 'a;

/// Passes the selected edges to `sink` in replay order. Returns the stamp of the first that the
/// limit left out.
pub fn find(
    trace: &Trace,
    selection: &Selection<'_>,
    sink: &mut Sink<'_>,
) -> Result<Option<Stamp>, Failure> {
    let is_selected = |task: TaskId| {
        let pids = selection.processes;
        pids.is_empty() || trace.task(task).is_some_and(|task| pids.contains(&task.pid))
    };
    let threaded = trace.spaces_with_threads();
    let selected = trace.tasks().iter().filter(|task| is_selected(task.id));
    let spaces = selected.map(|task| task.space).filter(|space| threaded.contains(space));

    let (mut recent, mut batch) = (Recent::default(), Vec::new());
    let (mut room, mut left_off) = (selection.limit, None);
    let walked = walk(trace, spaces, *selection.stamps.end(), &mut |step| {
        match step {
            Step::Release { number, place } => recent.insert((place.task, number), place),
            Step::Acquire { release: id, place: acquire, stamp } => {
                let concerns_them = is_selected(acquire.task) || is_selected(id.0);
                if !concerns_them || !selection.stamps.contains(&stamp) {
                    return Ok(());
                }
                if room == 0 {
                    left_off = Some(stamp);
                    return Err(Halt::Enough);
                }
                room -= 1;
                batch.push(Waiting { stamp, id, release: recent.get(id), acquire });
                if batch[0].release.is_some() || batch.len() == CAPACITY {
                    finish(trace, &mut batch, sink).map_err(Halt::Failed)?;
                }
            }
        }
        Ok(())
    });
    // The edges before any damage are still worth showing.
    let finished = finish(trace, &mut batch, sink);
    walked.and(finished).map(|()| left_off)
}

#[derive(Default)]
struct Recent {
    young: HashMap<ReleaseId, Place>,
    old: HashMap<ReleaseId, Place>,
}

impl Recent {
    fn insert(&mut self, id: ReleaseId, place: Place) {
        if self.young.len() == CAPACITY {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(id, place);
    }

    fn get(&self, id: ReleaseId) -> Option<Place> {
        self.young.get(&id).or_else(|| self.old.get(&id)).copied()
    }
}

struct Waiting {
    stamp: Stamp,
    id: ReleaseId,
    release: Option<Place>,
    acquire: Place,
}

/// Empties the batch into `sink`.
fn finish(trace: &Trace, batch: &mut Vec<Waiting>, sink: &mut Sink<'_>) -> Result<(), Failure> {
    let batch = mem::take(batch);
    let missing = batch.iter().filter(|edge| edge.release.is_none()).map(|edge| edge.id);
    let found = look_up(trace, missing.collect())?;
    for Waiting { stamp, id, release, acquire } in batch {
        let release = release.or_else(|| found.get(&id).copied());
        // It lies before the start of the history.
        if release.is_none()
            && trace.task(acquire.task).is_some_and(|it| !trace.has_origin(it.space))
        {
            continue;
        }
        let release = release.ok_or_else(|| {
            let message = format!("the trace is damaged: task {} has no release {}", id.0, id.1);
            Failure::new(Status::BadTrace, message)
        })?;
        sink(Edge { stamp, release, acquire })?;
    }
    Ok(())
}

/// As in a replay, a release also stands for any lower numbers that its task skipped.
fn look_up(
    trace: &Trace,
    mut wanted: BTreeSet<ReleaseId>,
) -> Result<HashMap<ReleaseId, Place>, Failure> {
    let mut found = HashMap::new();
    let spaces: Vec<_> = wanted.iter().filter_map(|id| Some(trace.task(id.0)?.space)).collect();
    walk(trace, spaces.into_iter(), Stamp(u64::MAX), &mut |step| {
        if let Step::Release { number, place } = step {
            let met = wanted.extract_if((place.task, 0)..=(place.task, number), |_| true);
            found.extend(met.map(|id| (id, place)));
        }
        if wanted.is_empty() { Err(Halt::Enough) } else { Ok(()) }
    })?;
    Ok(found)
}
