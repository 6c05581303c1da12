//! What every supervisor of a replay process does for it: feed it, hand it files, and explain
//! its end.

use crate::feed::Feed;
use crate::process::{Process, socket_pair};
use crate::restoring::Restoration;
use crate::{Divergence, Error, Injection};
use retake_replay_runtime::protocol::{Report, Setup};
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::{FileId, KeyframeId, SpaceId, Trace, TraceError};
use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Why a conversation stopped early.
pub enum Trouble {
    Error(Error),
    /// The space's log makes no sense.
    Damaged(String),
    /// The process is gone.
    Socket,
}

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// For what no runtime would say by itself.
pub fn nonsense() -> Trouble {
    Trouble::Damaged("the replayed code has tampered with its replay process".into())
}

pub fn lost(error: io::Error) -> Trouble {
    if error.kind() == io::ErrorKind::InvalidData { nonsense() } else { Trouble::Socket }
}

/// What a report means when the supervisor has no other use for it.
pub fn unexpected(report: Report, feed: &Feed) -> Trouble {
    match report {
        Report::Diverged { offset, at, cause } => {
            Divergence::new(feed.recent(), offset as usize, at, cause)
                .map_or_else(nonsense, |divergence| Error::Diverged(Box::new(divergence)).into())
        }
        Report::Damaged(problem) => Trouble::Damaged(problem.into()),
        Report::Unsupported(problem) => Error::Unsupported(problem.into()).into(),
        Report::Failed(text) => {
            let text = String::from_utf8_lossy(text);
            Error::Failed(format!("internal error in a replay process: {text}")).into()
        }
        _ => nonsense(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    RunWithBundles,
    Debug,
}

pub struct Connection<'a> {
    pub trace: &'a Trace,
    pub space: SpaceId,
    pub process: Process,
    pub feed: Feed<'a>,
    /// The keyframes with which this replay, or a copy of it, has been found to agree.
    pub agreed: Arc<Mutex<HashSet<KeyframeId>>>,
}

impl<'a> Connection<'a> {
    /// Sets `process` to replay `space` from a keyframe, or else from its origin.
    pub fn begin(
        trace: &'a Trace,
        space: SpaceId,
        start: Option<&Keyframe>,
        process: Process,
        injection: Option<Injection>,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let restoration = start.map(|keyframe| Restoration { trace, space, keyframe });
        // A checkpoint of a large process costs far more than its batches.
        let saves_room = purpose == Purpose::Debug && !restoration.is_some_and(|it| it.is_large());
        let mut connection = Self {
            trace,
            space,
            process,
            feed: Feed::new(trace.schedule_from(space, start)?, saves_room)?,
            agreed: Arc::default(),
        };
        let setup = Setup {
            space,
            first_task: trace.space(space).expect("it has a schedule").first_task,
            components: trace.header().features.xsave_components(),
            library: (purpose == Purpose::RunWithBundles).then_some(trace.header().features),
            injection,
            is_debugged: purpose == Purpose::Debug,
            is_resumed: start.is_some(),
        };
        // If this fails, the process has left a last report that says why.
        let _ = connection
            .process
            .send(postcard::to_slice(&setup, &mut [0; 128]).expect("a setup is short"));
        match restoration.map(|it| connection.restore(it)) {
            Some(Err(trouble)) => Err(connection.explain(trouble)),
            _ => Ok(connection),
        }
    }

    fn restore(&mut self, restoration: Restoration) -> Result<(), Trouble> {
        let message = postcard::to_allocvec(restoration.keyframe).expect("it is plain data");
        let _ = self.process.send(&message);
        loop {
            match self.process.receive().map_err(lost)? {
                Report::File(id) => self.send_file(id)?,
                Report::Pages => return Ok(restoration.give_pages(&mut self.process)?),
                report => return Err(unexpected(report, &self.feed)),
            }
        }
    }

    pub fn agreed(&self) -> MutexGuard<'_, HashSet<KeyframeId>> {
        self.agreed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answer to [`Report::Keyframe`].
    pub fn send_keyframe(&mut self, id: KeyframeId) -> Result<(), Trouble> {
        let is_known = self.agreed().contains(&id);
        let keyframe =
            if is_known { None } else { self.trace.keyframe_if_present(self.space, id)? };
        let keyframe = keyframe.filter(|it| it.is_recorded);
        let message = postcard::to_allocvec(&keyframe).expect("it is plain data");
        self.process.send(&message).map_err(lost)
    }

    /// Also ends the process, as the conversation cannot be taken up again.
    pub fn explain(&mut self, trouble: Trouble) -> Error {
        if self.process.is_ended() {
            return Error::Failed("the replay cannot go on after its earlier error".into());
        }
        let signal = self.process.end();
        let damaged =
            |problem: &str| TraceError::damaged(&self.trace.log_path(self.space), problem).into();
        match trouble {
            Trouble::Error(error) => error,
            Trouble::Damaged(problem) => damaged(&problem),
            Trouble::Socket => match signal {
                Some(libc::SIGSYS) => damaged("the replayed code tried to leave its sandbox"),
                Some(libc::SIGKILL) => {
                    Error::Failed("a replay process was killed, perhaps for want of memory".into())
                }
                Some(signal) => Error::Failed(format!("a replay process died of signal {signal}")),
                None => Error::Failed("a replay process ended without a word".into()),
            },
        }
    }

    pub fn send_batch(&mut self) -> Result<(), Trouble> {
        self.process.send(self.feed.advance()).map_err(lost)?;
        Ok(self.feed.prepare()?)
    }

    pub fn send_file(&mut self, id: FileId) -> Result<(), Trouble> {
        let missing = || Trouble::Damaged("it maps a file that the index lacks".into());
        let length = self.trace.file(id).ok_or_else(missing)?.length;
        self.process.send_descriptor(Some(self.trace.open_file(id)?.as_fd()), length).map_err(lost)
    }

    /// One of two answers to [`Report::Fork`].
    pub fn decline_child(&mut self) -> Result<(), Trouble> {
        self.process.send_descriptor(None, 0).map_err(lost)
    }

    pub fn make_child(&mut self) -> Result<Process, Trouble> {
        let (ours, theirs) = socket_pair()?;
        self.process.send_descriptor(Some(theirs.as_fd()), 0).map_err(lost)?;
        loop {
            match self.process.receive().map_err(lost)? {
                Report::Forked(pid) => return Ok(self.process.adopt(pid, ours)?),
                Report::Reached(_) => {}
                report => return Err(unexpected(report, &self.feed)),
            }
        }
    }
}
