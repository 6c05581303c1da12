//! Serves one replay process, on a thread of its own.

use crate::bundles::Bundles;
use crate::connection::{Connection, Purpose, Trouble, lost, unexpected};
use crate::order::Order;
use crate::plan::Plan;
use crate::process::Process;
use crate::{Error, Options};
use retake_replay_runtime::protocol::Report;
use retake_trace_format::index::Origin;
use retake_trace_format::{SpaceId, Stamp, Trace};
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

impl Shared<'_, '_> {
    /// Replays an admitted space in `process`.
    pub fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        space: SpaceId,
        process: Process,
    ) {
        let work = move || {
            let injection =
                self.options.injection.filter(|(target, _)| *target == space).map(|(_, it)| it);
            let purpose = self.bundles.as_ref().map_or(Purpose::Run, |_| Purpose::RunWithBundles);
            let connection = match Connection::begin(self.trace, space, process, injection, purpose)
            {
                Ok(connection) => connection,
                Err(error) => return self.order.end(space, Err(error)),
            };
            let mut worker =
                Worker { shared: self, scope, connection, forked: HashSet::new(), progress: 0 };
            let result = worker.serve().map_err(|trouble| worker.connection.explain(trouble));
            self.order.add_progress(self.trace.log_length(space).saturating_sub(worker.progress));
            self.order.end(space, result);
        };
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
            let problem = format!("it cannot start a thread ({error}); check `ulimit -u`");
            self.order.end(space, Err(Error::Unsupported(problem)));
        }
    }
}

struct Worker<'scope, 'env, 'a, 'o> {
    shared: &'scope Shared<'a, 'o>,
    scope: &'scope Scope<'scope, 'env>,
    connection: Connection<'a>,
    forked: HashSet<SpaceId>,
    /// How many bytes of the log have been reported as done.
    progress: u64,
}

impl Worker<'_, '_, '_, '_> {
    fn serve(&mut self) -> Result<(), Trouble> {
        let Shared { plan, order, .. } = *self.shared;
        let (space, need) = (self.connection.space, plan.spaces[&self.connection.space]);
        while need.to_its_end || self.forked.len() < need.forks {
            let connection = &mut self.connection;
            let goes_on = match connection.process.receive().map_err(lost)? {
                Report::More { reached } => {
                    connection.send_batch()?;
                    let read = connection.feed.log_bytes_read();
                    order.add_progress(
                        read.saturating_sub(std::mem::replace(&mut self.progress, read)),
                    );
                    order.reached(space, reached)
                }
                Report::Reached(stamp) => order.reached(space, stamp),
                Report::Output { stamp, task, stream, bytes } => {
                    !plan.tasks.contains(&task) || order.output(space, stamp, stream, bytes)
                }
                Report::File(id) => connection.send_file(id).map(|()| true)?,
                Report::Bundle { file, range } => {
                    let bundles = self.shared.bundles.as_ref();
                    let found = bundles.and_then(|it| it.find(connection.trace, file, range));
                    let (file, length) = found.as_deref().map(|it| (it.0.as_fd(), it.1)).unzip();
                    connection.process.send_descriptor(file, length.unwrap_or(0)).map_err(lost)?;
                    true
                }
                Report::Fork { stamp, space: child } => self.fork(stamp, child)?,
                Report::Finished if connection.feed.recent()[1].is_empty() => {
                    order.finished(space, connection.process.pid());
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
        let parent = self.connection.space;
        let is_ours =
            trace.space(child).is_some_and(|child| child.origin == Origin::Fork { parent });
        if !(is_ours && plan.spaces.contains_key(&child) && self.forked.insert(child)) {
            self.connection.decline_child()?;
            return Ok(true);
        } else if !order.admit_child(parent, stamp, child) {
            return Ok(false);
        }
        let process = self.connection.make_child().inspect_err(|_| order.end(child, Ok(())))?;
        self.shared.start(self.scope, child, process);
        Ok(true)
    }
}
