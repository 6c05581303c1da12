//! Merges the spaces' output by stamp, and keeps them from running too far ahead of each other.
//!
//! Each space has a mark, below which it will produce nothing more. Output below the lowest mark
//! is final. The space with the lowest mark never waits, so the replay always advances.

use crate::plan::{Leg, Plan};
use crate::{Error, Observer};
use retake_trace_format::Stamp;
use retake_trace_format::record::Stream;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Spaces that are ahead wait when this much output is held back.
const MAX_HELD_BYTES: usize = 64 << 20;
/// What holding one write costs beyond its bytes.
const HELD_OVERHEAD: usize = 96;
/// Spaces that are ahead start no others beyond this many for each processor.
const RUNNING_PER_PROCESSOR: usize = 4;

pub struct Order<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
    max_running: usize,
}

struct State<'a> {
    observer: &'a mut dyn Observer,
    marks: HashMap<Leg, Stamp>,
    by_mark: BTreeSet<(Stamp, Leg)>,
    held: BTreeMap<Stamp, (Stream, Vec<u8>)>,
    held_bytes: usize,
    running: usize,
    sleepers: usize,
    progress: (u64, u64),
    /// The earliest failure so far. Nothing later matters.
    failure: Option<(Stamp, Error)>,
}

impl State<'_> {
    fn set_mark(&mut self, leg: Leg, mark: Option<Stamp>) -> Option<Stamp> {
        let old = self.marks.remove(&leg).inspect(|old| _ = self.by_mark.remove(&(*old, leg)));
        if let Some(mark) = mark.map(|mark| mark.max(old.unwrap_or(mark))) {
            self.marks.insert(leg, mark);
            self.by_mark.insert((mark, leg));
        }
        old
    }

    fn lowest_mark(&self) -> Stamp {
        self.by_mark.first().map_or(Stamp(u64::MAX), |(mark, _)| *mark)
    }

    fn matters(&self, stamp: Stamp) -> bool {
        self.failure.as_ref().is_none_or(|(failed_at, _)| stamp <= *failed_at)
    }

    fn fail(&mut self, stamp: Stamp, error: Error) {
        if self.failure.as_ref().is_none_or(|(failed_at, _)| stamp < *failed_at) {
            self.failure = Some((stamp, error));
        }
    }

    fn write(&mut self, stamp: Stamp, stream: Stream, bytes: &[u8]) {
        if self.matters(stamp)
            && let Err(error) = self.observer.output(stream, bytes)
        {
            self.fail(Stamp(0), Error::Output(error));
        }
    }

    fn write_final_output(&mut self) {
        let lowest = self.lowest_mark();
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() <= lowest) {
            let (stamp, (stream, bytes)) = entry.remove_entry();
            self.held_bytes -= bytes.len() + HELD_OVERHEAD;
            self.write(stamp, stream, &bytes);
        }
    }
}

impl<'a> Order<'a> {
    pub fn new(plan: &Plan, observer: &'a mut dyn Observer) -> Self {
        let state = State {
            observer,
            marks: plan.roots.iter().map(|(stamp, leg)| (*leg, *stamp)).collect(),
            by_mark: plan.roots.iter().copied().collect(),
            held: BTreeMap::new(),
            held_bytes: 0,
            running: 0,
            sleepers: 0,
            progress: (0, plan.log_bytes),
            failure: None,
        };
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            max_running: RUNNING_PER_PROCESSOR * processors,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves a space's mark, and then waits while it is ahead and `must_wait` holds. Returns
    /// `None` if a failure has made the rest of that space pointless.
    fn advance(
        &self,
        leg: Leg,
        mark: Stamp,
        must_wait: impl Fn(&State) -> bool,
    ) -> Option<MutexGuard<'_, State<'a>>> {
        let mut state = self.lock();
        let was_lowest = state.marks.get(&leg) == Some(&state.lowest_mark());
        state.set_mark(leg, Some(mark));
        state.write_final_output();
        if was_lowest && state.sleepers > 0 {
            self.changed.notify_all();
        }
        while state.matters(mark) && state.lowest_mark() < mark && must_wait(&state) {
            state.sleepers += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        state.matters(mark).then_some(state)
    }

    /// These all return whether the space should go on.
    pub fn reached(&self, leg: Leg, stamp: Stamp) -> bool {
        self.advance(leg, stamp, |_| false).is_some()
    }

    pub fn output(&self, leg: Leg, stamp: Stamp, stream: Stream, bytes: &[u8]) -> bool {
        let Some(mut state) = self.advance(leg, stamp, |state| state.held_bytes > MAX_HELD_BYTES)
        else {
            return false;
        };
        if stamp <= state.lowest_mark() {
            state.write(stamp, stream, bytes);
        } else {
            state.held_bytes +=
                bytes.len() + if state.held.contains_key(&stamp) { 0 } else { HELD_OVERHEAD };
            state.held.entry(stamp).or_insert((stream, Vec::new())).1.extend_from_slice(bytes);
        }
        true
    }

    pub fn admit_root(&self, stamp: Stamp, leg: Leg) -> bool {
        self.admit_child(leg, stamp, leg)
    }

    /// An admitted space must be given to [`Order::end`].
    pub fn admit_child(&self, parent: Leg, stamp: Stamp, child: Leg) -> bool {
        let Some(mut state) =
            self.advance(parent, stamp, |state| state.running >= self.max_running)
        else {
            return false;
        };
        state.running += 1;
        state.set_mark(child, Some(stamp));
        true
    }

    pub fn end(&self, leg: Leg, result: Result<(), Error>) {
        let mut state = self.lock();
        state.running -= 1;
        let mark = state.set_mark(leg, None).unwrap_or_default();
        if let Err(error) = result {
            state.fail(mark, error);
        }
        state.write_final_output();
        self.changed.notify_all();
    }

    pub fn add_progress(&self, bytes: u64) {
        let mut state = self.lock();
        state.progress.0 += bytes;
        let (done, total) = state.progress;
        state.observer.progress(done, total);
    }

    pub fn finished(&self, Leg(space, _): Leg, pid: i32) {
        self.lock().observer.finished(space, pid);
    }

    pub fn conclude(self) -> Result<(), Error> {
        self.lock().failure.take().map_or(Ok(()), |(_, error)| Err(error))
    }
}
