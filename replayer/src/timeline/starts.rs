//! The places of a space at which a new replica can begin: its origin and its keyframes.

use super::replica::Replica;
use crate::Error;
use crate::process::Launcher;
use retake_replay_runtime::debug::messages::{Moment, Place, WORK_OF_RECORD};
use retake_trace_format::index::Origin;
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::record::Record;
use retake_trace_format::{Gpr, Range, SpaceId, StoredKeyframe, Trace};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The kernel allows this much for the pointers to arguments and variables, at most.
const MAX_INITIAL_STACK: u64 = 8 << 20;

pub struct Starts<'a> {
    trace: &'a Trace,
    space: SpaceId,
    launcher: Launcher,
    interrupt: Arc<AtomicBool>,
    /// In order.
    pub keyframes: Vec<StoredKeyframe>,
    /// Known once a replica has begun.
    pub auxiliary_vector: Vec<(u64, u64)>,
}

fn read_auxiliary_vector(start: &mut Replica) -> Result<Vec<(u64, u64)>, Error> {
    let top = start.state(start.place().moment.task)?.map_or(0, |state| state.registers[Gpr::Rsp]);
    let stack = start.read(Range::new(top, MAX_INITIAL_STACK))?;
    let words: Vec<_> = stack.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    // The count of arguments, then two lists that each end with zero.
    let rest = words.get(1..).and_then(|words| words.splitn(3, |word| *word == 0).nth(2));
    let pairs = rest.unwrap_or_default().as_chunks().0.iter().map(|&[key, value]| (key, value));
    Ok(pairs.take_while(|(key, _)| *key != libc::AT_NULL).collect())
}

impl<'a> Starts<'a> {
    pub fn new(
        trace: &'a Trace,
        space: SpaceId,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        crate::check_processor(trace)?;
        let first = trace.space(space).and_then(|it| trace.task(it.first_task));
        let history = trace.history(space).ok_or(Error::NoHistory(first.map_or(0, |it| it.pid)))?;
        let mut keyframes = trace.keyframes_in(space, *history)?.collect::<Result<Vec<_>, _>>()?;
        keyframes.reverse();
        let (launcher, interrupt) = (Launcher::new()?, Arc::clone(interrupt));
        Ok(Self { trace, space, launcher, interrupt, keyframes, auxiliary_vector: Vec::new() })
    }

    pub fn keyframe(&self, index: usize) -> &Keyframe {
        &self.keyframes[index].keyframe
    }

    /// The keyframe at which the history begins. Here and below, `None` is the origin.
    pub fn first(&self) -> Option<usize> {
        (!self.trace.has_origin(self.space)).then_some(0)
    }

    /// The latest that `is_early`, or else the first.
    pub fn latest(&self, is_early: impl Fn(&Keyframe) -> bool) -> Option<usize> {
        self.keyframes.iter().rposition(|it| is_early(&it.keyframe)).or(self.first())
    }

    /// Where the history begins, without going there.
    pub fn beginning(&self) -> Result<Place, Error> {
        if let Some(index) = self.first() {
            return Ok(Place::of(self.keyframe(index)));
        }
        let moment = self.trace.find_record(self.space, |task, record| match record {
            Record::Event(start) => Some(Moment { task, position: start.at, events: 0 }),
            _ => None,
        })?;
        Ok(Place { moment: moment.unwrap_or_default(), records: 1, work: WORK_OF_RECORD })
    }

    /// Refuses a moment that the history has passed when it begins.
    pub fn check(&self, moment: Moment) -> Result<(), Error> {
        match self.first().map(|index| self.keyframe(index)).filter(|it| !moment.follows(it)) {
            Some(first) => Err(Error::BeforeHistory { moment, start: Place::of(first).moment }),
            None => Ok(()),
        }
    }

    /// A forked space's origin needs its ancestors replayed up to there.
    pub fn begin(&mut self, start: Option<usize>) -> Result<Replica<'a>, Error> {
        let (trace, mut space, mut children) = (self.trace, self.space, Vec::new());
        let mut keyframe = start.map(|index| self.keyframe(index).clone());
        while let (None, Some(&Origin::Fork { parent, stamp })) =
            (&keyframe, trace.space(space).map(|it| &it.origin))
        {
            children.push(std::mem::replace(&mut space, parent));
            keyframe = trace.keyframe_before(parent, stamp)?;
        }
        let process = self.launcher.launch_for_checkpoints()?;
        let mut replica = Replica::begin(trace, space, keyframe.as_ref(), process)?;
        self.auxiliary_vector = match keyframe {
            Some(keyframe) => keyframe.auxiliary_vector,
            None => read_auxiliary_vector(&mut replica)?,
        };
        while let Some(child) = children.pop() {
            replica = replica.descend(child, &self.interrupt)?;
        }
        Ok(replica)
    }
}
