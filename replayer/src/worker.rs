//! Serves one replay process, on a thread of its own.

use crate::feed::Feed;
use crate::order::Order;
use crate::plan::Plan;
use crate::process::{Process, socket_pair};
use crate::{Divergence, Error, Options};
use retake_replay_runtime::protocol::{Report, Setup};
use retake_trace_format::index::Origin;
use retake_trace_format::{FileId, SpaceId, Stamp, Trace, TraceError};
use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::thread::{self, Scope};

pub struct Shared<'a, 'o> {
    pub trace: &'a Trace,
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub order: &'a Order<'o>,
}

/// Why a worker stopped early.
enum Trouble {
    Error(Error),
    /// The process is gone, or talks nonsense.
    Socket,
}

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

fn lost(_: io::Error) -> Trouble {
    Trouble::Socket
}

impl Shared<'_, '_> {
    /// Replays an admitted space in `process`.
    pub fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        space: SpaceId,
        process: Process,
    ) {
        let work = move || {
            let mut worker =
                Worker { shared: self, scope, space, process, forked: HashSet::new(), progress: 0 };
            let result = worker.serve().map_err(|trouble| worker.explain(trouble));
            self.order.add_progress(self.trace.log_length(space).saturating_sub(worker.progress));
            self.order.end(space, result);
        };
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
            self.order.end(
                space,
                Err(Error::Unsupported(format!(
                    "it cannot start a thread ({error}); check `ulimit -u`"
                ))),
            );
        }
    }
}

struct Worker<'scope, 'env, 'a, 'o> {
    shared: &'scope Shared<'a, 'o>,
    scope: &'scope Scope<'scope, 'env>,
    space: SpaceId,
    process: Process,
    forked: HashSet<SpaceId>,
    /// How many bytes of the log have been reported as done.
    progress: u64,
}

impl Worker<'_, '_, '_, '_> {
    fn damaged(&self, problem: &str) -> Error {
        TraceError::damaged(&self.shared.trace.log_path(self.space), problem).into()
    }

    fn explain(&self, trouble: Trouble) -> Error {
        match trouble {
            Trouble::Error(error) => error,
            Trouble::Socket => match self.process.fatal_signal() {
                Some(libc::SIGSYS) => self.damaged("the replayed code tried to leave its sandbox"),
                Some(libc::SIGKILL) => {
                    Error::Failed("a replay process was killed, perhaps for want of memory".into())
                }
                Some(signal) => Error::Failed(format!("a replay process died of signal {signal}")),
                None => Error::Failed("a replay process ended without a word".into()),
            },
        }
    }

    fn serve(&mut self) -> Result<(), Trouble> {
        let Shared { trace, options, plan, order } = *self.shared;
        let (space, need) = (self.space, plan.spaces[&self.space]);
        let setup = Setup {
            space,
            first_task: trace.space(space).expect("the plan has only known spaces").first_task,
            components: trace.header().features.xsave_components(),
            injection: options
                .injection
                .filter(|(target, _)| *target == space)
                .map(|(_, injection)| injection),
        };
        match self.process.send(postcard::to_slice(&setup, &mut [0; 128]).expect("it is short")) {
            // A runtime that could not start has left a report of why.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
            sent => sent.map_err(lost)?,
        }
        let mut feed = Feed::new(trace.schedule(space)?)?;
        while need.to_its_end || self.forked.len() < need.forks {
            let goes_on = match self.process.receive().map_err(lost)? {
                Report::More { reached } => {
                    self.process.send(feed.advance()).map_err(lost)?;
                    feed.prepare()?;
                    order.add_progress(feed.log_bytes_read().saturating_sub(self.progress));
                    self.progress = feed.log_bytes_read();
                    order.reached(space, reached)
                }
                Report::Reached(stamp) => order.reached(space, stamp),
                Report::Output { stamp, task, stream, bytes } => {
                    !plan.tasks.contains(&task) || order.output(space, stamp, stream, bytes)
                }
                Report::File(id) => self.send_file(id).map(|()| true)?,
                Report::Fork { stamp, space: child } => self.fork(stamp, child)?,
                Report::Finished if feed.recent()[1].is_empty() => {
                    order.finished(space, self.process.pid());
                    return self.check_forks(need.forks);
                }
                Report::Diverged { offset, at, cause } => {
                    let divergence = Divergence::new(feed.recent(), offset as usize, at, cause)
                        .ok_or(Trouble::Socket)?;
                    return Err(Error::Diverged(Box::new(divergence)).into());
                }
                Report::Damaged(problem) => {
                    let problem = problem.to_owned();
                    return Err(self.damaged(&problem).into());
                }
                Report::Unsupported(problem) => {
                    return Err(Error::Unsupported(problem.into()).into());
                }
                Report::Failed(text) => {
                    return Err(Error::Failed(format!(
                        "internal error in a replay process: {}",
                        String::from_utf8_lossy(text)
                    ))
                    .into());
                }
                Report::Finished | Report::Forked(_) => return Err(Trouble::Socket),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// A child that was never forked would go unreplayed, and unnoticed.
    fn check_forks(&self, expected: usize) -> Result<(), Trouble> {
        if self.forked.len() < expected && self.shared.trace.is_finished() {
            return Err(self.damaged("it lacks the fork of a process that the index lists").into());
        }
        Ok(())
    }

    fn send_file(&mut self, id: FileId) -> Result<(), Trouble> {
        let trace = self.shared.trace;
        let length = trace
            .file(id)
            .ok_or_else(|| self.damaged("it maps a file that the index lacks"))?
            .length;
        self.process.send_descriptor(Some(trace.open_file(id)?.as_fd()), length).map_err(lost)
    }

    /// Returns whether to go on.
    fn fork(&mut self, stamp: Stamp, child: SpaceId) -> Result<bool, Trouble> {
        let Shared { trace, plan, order, .. } = *self.shared;
        let is_ours = trace
            .space(child)
            .is_some_and(|child| child.origin == Origin::Fork { parent: self.space });
        if !(is_ours && plan.spaces.contains_key(&child) && self.forked.insert(child)) {
            self.process.send_descriptor(None, 0).map_err(lost)?;
            return Ok(true);
        } else if !order.admit_child(self.space, stamp, child) {
            return Ok(false);
        }
        let process = self.make_child().inspect_err(|_| order.end(child, Ok(())))?;
        self.shared.start(self.scope, child, process);
        Ok(true)
    }

    fn make_child(&mut self) -> Result<Process, Trouble> {
        let (ours, theirs) = socket_pair()?;
        self.process.send_descriptor(Some(theirs.as_fd()), 0).map_err(lost)?;
        loop {
            match self.process.receive().map_err(lost)? {
                Report::Forked(pid) => return Process::adopt(pid, ours).ok_or(Trouble::Socket),
                Report::Reached(_) => {}
                Report::Unsupported(problem) => {
                    return Err(Error::Unsupported(problem.into()).into());
                }
                _ => return Err(Trouble::Socket),
            }
        }
    }
}
