//! One process that stands at some moment of a space, and can run on or be copied.

use super::footprint::Footprint;
use super::observation::Sink;
use crate::Error;
use crate::connection::{Connection, Purpose, Trouble, lost, nonsense, unexpected};
use crate::process::{Process, socket_pair};
use retake_replay_runtime::debug::messages::{
    MappedRange, Moment, News, Place, Reason, Request, Run, Stopped, Strayed, TaskState, Traps,
};
use retake_replay_runtime::debug::stream::MAX_WORDS;
use retake_replay_runtime::protocol::Report;
use retake_trace_format::keyframe::{Keyframe, State};
use retake_trace_format::{Range, SpaceId, TaskId, Trace};
use serde::de::DeserializeOwned;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

const MAX_ANSWER: usize = 64 << 20;
/// The most memory that one request moves.
const MAX_TRANSFER: u64 = 1 << 20;
/// About 10 ms. A runtime comes back this often, which is how it is interrupted.
pub(super) const SLICE_CYCLES: u64 = 1 << 25;

/// Takes what a running replica has to tell.
pub(super) type Listener<'l> = &'l mut dyn FnMut(Place, News);

pub struct Replica<'a> {
    connection: Connection<'a>,
    /// How it came to stand where it does. The hits and the trail have been taken out.
    pub(super) stopped: Stopped,
    traps: Rc<Traps>,
    pub(super) footprint: Footprint,
    /// A space that is to be followed when it is forked, and then its process.
    child: Option<(SpaceId, Option<Process>)>,
}

impl<'a> Replica<'a> {
    /// Runs `process` to a keyframe of `space`, or else to its first moment.
    pub(super) fn begin(
        trace: &'a Trace,
        space: SpaceId,
        start: Option<&Keyframe>,
        process: Process,
    ) -> Result<Self, Error> {
        let footprint = Footprint::new(process.pid());
        let connection = Connection::begin(trace, space, start, process, None, Purpose::Debug)?;
        let mut replica = Self {
            connection,
            stopped: Stopped::default(),
            traps: Rc::default(),
            footprint,
            child: None,
        };
        replica.stopped =
            replica.hear(&mut |_, _| {}).map_err(|it| replica.connection.explain(it))?;
        Ok(replica)
    }

    /// Runs on until `space` is forked, and goes over to that.
    pub(super) fn descend(mut self, space: SpaceId, interrupt: &AtomicBool) -> Result<Self, Error> {
        self.child = Some((space, None));
        loop {
            let run = Run { cycles: Some(SLICE_CYCLES), ..Run::default() };
            let reason = self.run(run, &mut |_, _| {})?.reason;
            if let Some((_, Some(process))) = self.child.take_if(|(_, process)| process.is_some()) {
                return Self::begin(self.connection.trace, space, None, process);
            } else if reason == Reason::End {
                let problem = "the recording ends before that process begins; choose another";
                return Err(Error::Failed(problem.into()));
            } else if interrupt.load(Ordering::Relaxed) {
                return Err(Error::Failed("interrupted before that process began".into()));
            }
        }
    }

    pub fn place(&self) -> Place {
        self.stopped.place
    }

    pub(super) fn log_bytes_left(&self) -> u64 {
        self.connection.feed.log_bytes_left()
    }

    fn hear<T: DeserializeOwned>(&mut self, listener: Listener) -> Result<T, Trouble> {
        self.hear_with(listener, None)
    }

    fn hear_with<T: DeserializeOwned>(
        &mut self,
        listener: Listener,
        mut sink: Option<&mut dyn Sink>,
    ) -> Result<T, Trouble> {
        let (connection, mut answer, mut observed) = (&mut self.connection, Vec::new(), Vec::new());
        loop {
            match connection.process.receive().map_err(lost)? {
                Report::Code { pc, instructions, bytes } => {
                    sink.as_mut().ok_or_else(nonsense)?.code(pc, instructions, bytes)?
                }
                Report::Observed { words } => {
                    observed.resize(MAX_WORDS.min(words as usize), 0);
                    connection.process.receive_words(&mut observed).map_err(lost)?;
                    sink.as_mut().ok_or_else(nonsense)?.words(&observed)?
                }
                Report::Part(part) if answer.len() < MAX_ANSWER => answer.extend_from_slice(part),
                Report::Answered => {
                    return postcard::from_bytes(&answer).map_err(|_| nonsense());
                }
                Report::News(place, news) => listener(place, news),
                Report::More { .. } => connection.send_batch()?,
                Report::Reached(_) => {}
                Report::File(id) => connection.send_file(id)?,
                Report::Keyframe(id) => connection.send_keyframe(id)?,
                Report::Agrees(id) => _ = connection.agreed().insert(id),
                Report::Fork { space, .. } => match &mut self.child {
                    Some((wanted, child)) if *wanted == space => {
                        *child = Some(connection.make_child()?)
                    }
                    _ => connection.decline_child()?,
                },
                report => return Err(unexpected(report, &connection.feed)),
            }
        }
    }

    fn converse<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        listener: Listener,
        sink: Option<&mut dyn Sink>,
    ) -> Result<T, Error> {
        let message = postcard::to_allocvec(request).expect("a request is plain data");
        let sent = self.connection.process.send(&message).map_err(lost);
        let answer = sent.and_then(|()| self.hear_with(listener, sink));
        answer.map_err(|trouble| self.connection.explain(trouble))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Error> {
        self.converse(request, &mut |_, _| {}, None)
    }

    pub(super) fn run(&mut self, run: Run, listener: Listener) -> Result<Stopped, Error> {
        let stopped: Stopped = self.converse(&Request::Run(run), listener, None)?;
        self.stopped = Stopped { hits: Vec::new(), trail: Vec::new(), ..stopped };
        Ok(stopped)
    }

    /// After this it is good only for [`Replica::run_observed`].
    pub(super) fn begin_observing(&mut self, taps: &[u64]) -> Result<(), Error> {
        self.arm(&Rc::default())?;
        self.stopped.reason = Reason::Paused;
        self.ask(&Request::Observe(taps.into()))
    }

    pub(super) fn run_observed(&mut self, run: Run, sink: &mut dyn Sink) -> Result<(), Error> {
        self.stopped = self.converse(&Request::Run(run), &mut |_, _| {}, Some(sink))?;
        Ok(())
    }

    pub(super) fn arm(&mut self, traps: &Rc<Traps>) -> Result<(), Error> {
        if self.traps != *traps {
            self.ask::<()>(&Request::SetTraps(Traps::clone(traps)))?;
            self.traps = Rc::clone(traps);
        }
        Ok(())
    }

    pub(super) fn fork(&mut self) -> Result<Self, Error> {
        let (ours, theirs) = socket_pair()?;
        let message = postcard::to_allocvec(&Request::Fork).expect("a request is plain data");
        let process = &mut self.connection.process;
        let sent =
            process.send(&message).and_then(|()| process.send_descriptor(Some(theirs.as_fd()), 0));
        let answer = sent.map_err(lost).and_then(|()| self.hear(&mut |_, _| {}));
        let pid: i32 = answer.map_err(|trouble| self.connection.explain(trouble))?;
        if pid < 0 {
            let problem = "it cannot make a checkpoint; check `ulimit -u` and free memory";
            return Err(Error::Unsupported(problem.into()));
        }
        let process = self.connection.process.adopt(pid, ours)?;
        let Connection { trace, space, ref feed, ref agreed, .. } = self.connection;
        Ok(Self {
            connection: Connection {
                trace,
                space,
                process: process.reaped_later(),
                feed: feed.clone(),
                agreed: agreed.clone(),
            },
            stopped: self.stopped.clone(),
            traps: Rc::clone(&self.traps),
            footprint: Footprint::new(pid),
            child: None,
        })
    }

    pub(super) fn describe(&mut self) -> Result<State, Error> {
        self.ask(&Request::Describe)
    }

    pub(super) fn pid(&self) -> i32 {
        self.connection.process.pid()
    }

    pub(super) fn precedes(&mut self, moment: Moment) -> Result<bool, Error> {
        self.ask(&Request::Precedes(moment))
    }

    /// The next moment of each live task, in the order of their creation.
    pub fn tasks(&mut self) -> Result<Vec<Moment>, Error> {
        let mut tasks: Vec<Moment> = self.ask(&Request::Tasks)?;
        tasks.sort_by_key(|moment| moment.task);
        Ok(tasks)
    }

    pub fn state(&mut self, task: TaskId) -> Result<Option<TaskState>, Error> {
        self.ask(&Request::State(task))
    }

    /// Up to the first byte that cannot be read.
    pub fn read(&mut self, range: Range) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for start in (range.start..range.end()).step_by(MAX_TRANSFER as usize) {
            let part = Range::new(start, MAX_TRANSFER.min(range.end() - start));
            let got: Vec<u8> = self.ask(&Request::Read(part))?;
            bytes.extend(got.iter().take(part.length as usize));
            if got.len() < part.length as usize {
                break;
            }
        }
        Ok(bytes)
    }

    pub fn regions(&mut self) -> Result<Vec<MappedRange>, Error> {
        self.ask(&Request::Regions)
    }
}

/// A copy that may be changed, since nothing is replayed from it.
pub struct Scratch<'a>(pub(super) Replica<'a>);

/// Those that return a `bool` say whether they worked.
impl Scratch<'_> {
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<bool, Error> {
        self.0.ask(&Request::Write { address, bytes: bytes.into() })
    }

    pub fn set_state(&mut self, task: TaskId, state: TaskState) -> Result<bool, Error> {
        self.0.ask(&Request::SetState(task, state))
    }

    pub fn allocate(&mut self, length: u64) -> Result<Option<u64>, Error> {
        self.0.ask(&Request::Allocate(length))
    }

    /// Runs `task` alone for a short while, or until its pc is `until`.
    pub fn stray(&mut self, task: TaskId, until: u64) -> Result<Strayed, Error> {
        self.0.ask(&Request::Stray { task, until, cycles: SLICE_CYCLES })
    }
}
