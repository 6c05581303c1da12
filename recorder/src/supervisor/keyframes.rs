//! Where the supervisor's tasks and spaces meet its [keyframes](crate::keyframes).

use super::Supervisor;
use crate::keyframes::{Applicant, Complaint};
use crate::remedy;
use retake_trace_format::index::{Entry, Origin, Space};
use retake_trace_format::{KeyframeId, Range};
use retake_tracee::{Cause, Stopped, Tid};
use std::io;

impl Supervisor<'_> {
    /// Makes a new address space known.
    pub(super) fn found(&mut self, space: Space) {
        if let Some(archive) = self.twins.as_ref().map(|twins| twins.archive) {
            let fork = match space.origin {
                Origin::Fork { parent, stamp } => Some((parent, stamp)),
                Origin::Exec { .. } => None,
            };
            let (now, mut retention) = (archive.now(), archive.retention());
            retention.add_space(space.id, space.first_task, fork, now);
            retention.permanent_file = self.loader.vdso_file();
        }
        self.append(&Entry::Space(space));
    }

    fn complain(&mut self, (pid, problem): Complaint) {
        self.notice("no-snapshot", pid, format!("a snapshot could not be taken: {problem}"));
    }

    pub fn grant_keyframe(&mut self, tracee: &Stopped, description: Range) -> Option<KeyframeId> {
        // A cut must know of every thread and every fork that precedes it.
        let live = *self.live.get(&tracee.tid()).filter(|_| self.awaited.is_empty())?;
        let threads = self.live.iter().filter(|(_, it)| it.space == live.space);
        let threads = threads.map(|(tid, it)| (it.task, *tid)).collect();
        let applicant =
            Applicant { tracee, task: live.task, space: live.space, pid: live.pid, threads };
        let granted = self.twins.as_mut()?.grant(applicant, description, &self.drain);
        granted.map_err(|complaint| self.complain(complaint)).ok()?
    }

    pub fn twin_failed(&mut self, creator: Tid, errno: i32) {
        let Some((live, twins)) = self.live.get(&creator).copied().zip(self.twins.as_mut()) else {
            return;
        };
        twins.revoke(live.task);
        let error = io::Error::from_raw_os_error(errno);
        let remedy = remedy::for_shortage(&error).map_or(String::new(), |it| format!("; {it}"));
        self.complain((live.pid, format!("the process cannot fork: {error}{remedy}")));
    }

    pub(super) fn is_twin(&self, tid: Tid) -> bool {
        self.twins.as_ref().is_some_and(|twins| twins.has(tid))
    }

    pub(super) fn twin_stopped(&mut self, twin: Stopped, cause: Cause) {
        if let Some(Err(complaint)) = self.twins.as_mut().map(|twins| twins.stopped(twin, cause)) {
            self.complain(complaint);
        }
    }

    pub(super) fn collect_keyframes(&mut self) {
        match self.twins.as_mut().map(|twins| twins.collect()) {
            Some(Ok(complaints)) => complaints.into_iter().for_each(|it| self.complain(it)),
            Some(Err(error)) => self.check_write(Err(error)),
            None => {}
        }
    }
}
