//! Serves one replay process, on a thread of its own.

use crate::bundles::Bundles;
use crate::connection::{Connection, Purpose, Trouble, lost, unexpected};
use crate::order::Order;
use crate::plan::{Leg, Plan};
use crate::process::Process;
use crate::{Error, Options};
use retake_replay_runtime::protocol::Report;
use retake_trace_format::index::Origin;
use retake_trace_format::{KeyframeId, SpaceId, Stamp, Trace};
use std::collections::HashSet;
use std::os::fd::AsFd;
use std::thread::{self, Scope};

pub struct Shared<'a, 'o> {
    pub trace: &'a Trace,
    pub options: &'a Options,
    pub bundles: Option<Bundles>,
    pub plan: &'a Plan,
    pub order: &'a Order<'o>,
}

impl<'a> Shared<'a, '_> {
    /// Replays an admitted leg in `process`.
    pub fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        leg: Leg,
        process: Process,
    ) {
        let work = move || {
            let connection = match self.connect(leg, process) {
                Ok(connection) => connection,
                Err(error) => return self.order.end(leg, Err(error)),
            };
            let mut worker = Worker {
                shared: self,
                scope,
                leg,
                connection,
                forked: HashSet::new(),
                progress: 0,
            };
            let result = worker.serve().map_err(|trouble| worker.connection.explain(trouble));
            self.order.add_progress(Plan::weight(self.trace, leg).saturating_sub(worker.progress));
            self.order.end(leg, result);
        };
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
            let problem = format!("it cannot start a thread ({error}); check `ulimit -u`");
            self.order.end(leg, Err(Error::Unsupported(problem)));
        }
    }

    fn connect(&self, leg @ Leg(space, _): Leg, process: Process) -> Result<Connection<'a>, Error> {
        let injection = self.options.injection.filter(|(it, _)| *it == space).map(|(_, it)| it);
        let purpose = self.bundles.as_ref().map_or(Purpose::Run, |_| Purpose::RunWithBundles);
        let start = Some(self.plan.legs[&leg].start).filter(|id| *id != KeyframeId::ORIGIN);
        let start = start.map(|id| self.trace.keyframe(space, id)).transpose()?;
        let start = start.as_ref().map(|stored| &stored.keyframe);
        Connection::begin(self.trace, space, start, process, injection, purpose)
    }
}

struct Worker<'scope, 'env, 'a, 'o> {
    shared: &'scope Shared<'a, 'o>,
    scope: &'scope Scope<'scope, 'env>,
    leg: Leg,
    connection: Connection<'a>,
    forked: HashSet<SpaceId>,
    /// How many bytes of the log have been reported as done.
    progress: u64,
}

impl Worker<'_, '_, '_, '_> {
    fn serve(&mut self) -> Result<(), Trouble> {
        let Shared { plan, order, .. } = *self.shared;
        let (leg, need) = (self.leg, plan.legs[&self.leg]);
        while need.to_its_end || self.forked.len() < need.forks {
            let connection = &mut self.connection;
            let goes_on = match connection.process.receive().map_err(lost)? {
                Report::More { reached } => {
                    connection.send_batch()?;
                    let read = connection.feed.log_bytes_read();
                    order.add_progress(
                        read.saturating_sub(std::mem::replace(&mut self.progress, read)),
                    );
                    order.reached(leg, reached)
                }
                Report::Reached(stamp) => order.reached(leg, stamp),
                Report::Output { stamp, task, stream, bytes } => {
                    !(need.to_its_end && plan.tasks.contains(&task))
                        || order.output(leg, stamp, stream, bytes)
                }
                Report::File(id) => connection.send_file(id).map(|()| true)?,
                Report::Keyframe(id) => connection.send_keyframe(id).map(|()| true)?,
                Report::Agrees(_) => true,
                Report::Bundle { file, range } => {
                    let bundles = self.shared.bundles.as_ref();
                    let found = bundles.and_then(|it| it.find(connection.trace, file, range));
                    let (file, length) = found.as_deref().map(|it| (it.0.as_fd(), it.1)).unzip();
                    connection.process.send_descriptor(file, length.unwrap_or(0)).map_err(lost)?;
                    true
                }
                Report::Fork { stamp, space: child } => self.fork(stamp, child)?,
                Report::Finished if connection.feed.recent()[1].is_empty() => {
                    order.finished(leg, connection.process.pid());
                    return self.check_forks(need.forks);
                }
                report => return Err(unexpected(report, &connection.feed)),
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
            return Err(Trouble::Damaged(
                "it lacks the fork of a process that the index lists".into(),
            ));
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn fork(&mut self, stamp: Stamp, child: SpaceId) -> Result<bool, Trouble> {
        let Shared { trace, plan, order, .. } = *self.shared;
        let (parent, leg) = (self.connection.space, Leg(child, KeyframeId::ORIGIN));
        let origin = trace.space(child).map(|child| &child.origin);
        let is_ours = matches!(origin, Some(Origin::Fork { parent: it, .. }) if *it == parent);
        let is_needed = plan.legs.get(&leg).is_some_and(|need| need.start == KeyframeId::ORIGIN);
        if !(is_ours && is_needed && self.forked.insert(child)) {
            self.connection.decline_child()?;
            return Ok(true);
        } else if !order.admit_child(self.leg, stamp, leg) {
            return Ok(false);
        }
        let process = self.connection.make_child().inspect_err(|_| order.end(leg, Ok(())))?;
        self.shared.start(self.scope, leg, process);
        Ok(true)
    }
}
