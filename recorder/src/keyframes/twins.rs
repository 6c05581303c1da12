//! The supervisor's part: it grants keyframes, and sees each twin from its birth to its end.

use super::storing::{self, Archive, Job, Outcome, Sources};
use crate::drain::Drain;
use crate::with_remedy;
use retake_keyframes::Memory;
use retake_record_runtime::keyframes::{Description, Source};
use retake_trace_format::keyframe::State;
use retake_trace_format::{KeyframeId, PAGE, Range, SpaceId, TaskId};
use retake_tracee::{Cause, Stopped, Tid};
use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::{fs, io};

/// Each may come to hold a copy of its process's memory.
const MAX_TWINS: usize = 8;
/// These are read while the process waits.
const MAX_CHANGING: u64 = 256 << 20;
const MAX_DESCRIPTION: u64 = 64 << 20;

/// The task that asks for a keyframe.
pub struct Applicant<'a> {
    pub tracee: &'a Stopped,
    pub task: TaskId,
    pub space: SpaceId,
    pub pid: u32,
    /// The threads of its address space.
    pub threads: HashMap<TaskId, Tid>,
}

/// A process, and why it lacks a keyframe.
pub type Complaint = (u32, String);

pub struct Twins<'scope> {
    pub archive: &'scope Archive<'scope>,
    /// By the task that is about to fork the twin.
    granted: HashMap<TaskId, Job>,
    /// The process of each, and its job until it has stopped for good.
    alive: HashMap<Tid, (u32, Option<Job>)>,
    jobs: Option<Sender<(Job, Tid, Memory)>>,
    outcomes: Receiver<Outcome>,
    thread: Option<ScopedJoinHandle<'scope, ()>>,
}

fn auxiliary_vector(tid: Tid) -> Vec<(u64, u64)> {
    let bytes = fs::read(tid.proc("auxv")).unwrap_or_default();
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let pairs = words.as_chunks().0.iter().map(|&[key, value]| (key, value));
    // The program was not told of the vDSO.
    pairs.filter(|(key, _)| ![libc::AT_NULL, libc::AT_SYSINFO_EHDR].contains(key)).collect()
}

/// Only the end of a file makes a page unreadable, and a replay has zeros there.
fn read_changing(memory: &Memory, range: Range) -> Vec<u8> {
    let mut bytes = vec![0; range.length as usize];
    let pages = (range.start..).step_by(PAGE as usize).zip(bytes.chunks_mut(PAGE as usize));
    let count = pages.map_while(|(address, page)| memory.read(address, page).ok()).count();
    bytes.truncate(count * PAGE as usize);
    bytes
}

/// The error says why this process can have no keyframe.
fn examine(tracee: &Stopped, at: Range) -> Result<(State, Sources), String> {
    let tid = tracee.tid();
    let namespace = |name| fs::read_link(tid.proc(name)).ok();
    if namespace("ns/pid") != namespace("ns/pid_for_children") {
        return Err("its next child belongs in another PID namespace".into());
    }
    let memory =
        Memory::open(tid.0).map_err(|error| format!("/proc denies its memory: {error}"))?;
    let mut bytes = vec![0; at.length.min(MAX_DESCRIPTION) as usize];
    let read = memory.read(at.start, &mut bytes).ok();
    let Description { state, sources } = (read.and_then(|()| postcard::from_bytes(&bytes).ok()))
        .ok_or("it has too many threads or mappings")?;
    let regions =
        || state.regions.iter().zip(&sources).map(|((range, _), source)| (*range, *source));
    let changing = regions().filter(|(_, source)| *source == Source::Changing);
    if changing.fold(0, |sum: u64, (range, _)| sum.saturating_add(range.length)) > MAX_CHANGING {
        return Err(format!(
            "it has over {} MiB of private mappings of files that are sparse or have changed",
            MAX_CHANGING >> 20
        ));
    }
    let sources = regions().map(|(range, source)| match source {
        Source::Changing => (source, read_changing(&memory, range)),
        Source::Frozen { .. } => (source, Vec::new()),
    });
    let sources = sources.collect();
    Ok((state, sources))
}

impl<'scope> Twins<'scope> {
    pub fn start(scope: &'scope Scope<'scope, '_>, archive: &'scope Archive) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, outcomes)) = (mpsc::channel(), mpsc::channel());
        let work = move || storing::serve(archive, &inbox, &outbox);
        let thread = Some(std::thread::Builder::new().spawn_scoped(scope, work)?);
        let (granted, alive) = Default::default();
        Ok(Self { archive, granted, alive, jobs: Some(jobs), outcomes, thread })
    }

    /// `description` is in the applicant's memory. `None` tells it to try again when it is invited.
    pub fn grant(
        &mut self,
        applicant: Applicant,
        description: Range,
        drain: &Drain,
    ) -> Result<Option<KeyframeId>, Complaint> {
        let (Applicant { tracee, task, space, pid, threads }, now) =
            (applicant, self.archive.now());
        // The process would stand still until its last twin had freed all its memory.
        if self.alive.values().any(|(owner, _)| *owner == pid)
            || self.granted.len() + self.alive.len() >= MAX_TWINS
            || !self.archive.retention().is_due(space, now)
        {
            return Ok(None);
        }
        let (state, sources) = examine(tracee, description).map_err(|problem| {
            self.archive.retention().postpone(space, now);
            (pid, problem)
        })?;
        let Some(mut keyframe) = drain.cut(space, state) else { return Ok(None) };
        keyframe.auxiliary_vector = auxiliary_vector(tracee.tid());
        for thread in &mut keyframe.state.threads {
            let name = threads.get(&thread.task).and_then(|tid| fs::read(tid.proc("comm")).ok());
            thread.name = name.map(|name| name.strip_suffix(b"\n").unwrap_or(&name).into());
        }
        let id = keyframe.id;
        self.granted.insert(task, Job { space, pid, keyframe, sources });
        Ok(Some(id))
    }

    /// The task will make no twin after all.
    pub fn revoke(&mut self, task: TaskId) {
        self.granted.remove(&task).inspect(|job| self.archive.give_up(job.space));
    }

    pub fn adopt(&mut self, twin: Tid, creator: TaskId) {
        let job = self.granted.remove(&creator);
        if job.is_none() {
            twin.kill();
        }
        self.alive.insert(twin, (job.as_ref().map_or(0, |job| job.pid), job));
    }

    pub fn has(&self, tid: Tid) -> bool {
        self.alive.contains_key(&tid)
    }

    /// It is resumed until it has given up its descriptors, and then left where it is.
    pub fn stopped(&mut self, twin: Stopped, cause: Cause) -> Result<(), Complaint> {
        let tid = twin.tid();
        if cause != Cause::Signal(libc::SIGTRAP) {
            twin.resume(0);
            return Ok(());
        }
        let Some(job) = self.alive.get_mut(&tid).and_then(|(_, job)| job.take()) else {
            return Ok(());
        };
        match Memory::open(tid.0) {
            Ok(memory) => _ = self.jobs.as_ref().map(|it| it.send((job, tid, memory)).ok()),
            Err(error) => {
                self.archive.give_up(job.space);
                tid.kill();
                // It has been killed already, if /proc has forgotten it.
                if !matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) {
                    return Err((job.pid, with_remedy(&error)));
                }
            }
        }
        Ok(())
    }

    /// Returns whether it was a twin.
    pub fn ended(&mut self, tid: Tid) -> bool {
        let Some((_, job)) = self.alive.remove(&tid) else { return false };
        job.inspect(|job| self.archive.give_up(job.space));
        true
    }

    pub fn process_ended(&self, pid: u32) {
        self.alive.iter().filter(|(_, it)| it.0 == pid).for_each(|(twin, _)| twin.kill());
    }

    /// Kills the twins that have served. An error means that the trace cannot be written.
    pub fn collect(&mut self) -> io::Result<Vec<Complaint>> {
        let mut complaints = Vec::new();
        for outcome in self.outcomes.try_iter() {
            match outcome {
                Outcome::CannotDrop(error) => return Err(error),
                Outcome::Stored { twin, pid, result } => {
                    self.has(twin).then(|| twin.kill());
                    complaints.extend(result.err().map(|error| (pid, with_remedy(&error))));
                }
            }
        }
        Ok(complaints)
    }

    /// Gives up the keyframes that are incomplete. Nothing is written to the trace afterwards.
    pub fn finish(&mut self) {
        self.alive.drain().for_each(|(twin, _)| twin.kill());
        self.jobs = None;
        self.thread.take().map(ScopedJoinHandle::join);
    }
}
