//! The thread that stores twins' pages, and drops what is old.

use super::Retention;
use super::pacing::Pacer;
use super::retention::Time;
use retake_keyframes::{Area, Contents, Memory, capture};
use retake_record_runtime::keyframes::Source;
use retake_record_runtime::protocol::Shared;
use retake_runtime::layout::IMAGE;
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::record::Mapping;
use retake_trace_format::{KeyframeWriter, Range, SpaceId, StoredKeyframe, TraceWriter};
use retake_tracee::Tid;
use std::fs::File;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The program comes first, but not so much that a busy machine would keep its history for ever.
const NICENESS: i32 = 5;
const DROP_INTERVAL: Duration = Duration::from_secs(1);
/// The index grows even while nothing happens, and is rewritten at least this often.
const TIDY_INTERVAL: Duration = Duration::from_secs(20);
/// Larger regions are not compared. Those of zeros are reservations, and a replay would spend
/// seconds on finding their pages. Those of a file would have to be read whole.
const MAX_CHECKED_ZEROS: u64 = 16 << 30;
const MAX_CHECKED_FILE: u64 = 64 << 20;

/// What all the threads that take part in a keyframe share.
pub struct Archive<'a> {
    pub writer: &'a TraceWriter,
    pub shared: &'a Shared,
    retention: Mutex<Retention>,
}

impl<'a> Archive<'a> {
    pub fn new(writer: &'a TraceWriter, shared: &'a Shared, retention: Retention) -> Self {
        Self { writer, shared, retention: Mutex::new(retention) }
    }

    pub fn retention(&self) -> MutexGuard<'_, Retention> {
        self.retention.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Time {
        Time { instant: Instant::now(), logged: self.writer.logged() }
    }

    pub fn give_up(&self, space: SpaceId) {
        let now = self.now();
        self.retention().conclude(space, None, now);
    }
}

/// One for each region, with the contents of those that are changing.
pub type Sources = Vec<(Source, Vec<u8>)>;

/// A keyframe that lacks only its pages.
pub struct Job {
    pub space: SpaceId,
    pub pid: u32,
    pub keyframe: Keyframe,
    pub sources: Sources,
}

pub enum Outcome {
    /// The twin has served. The process is the one that it was made from.
    Stored {
        twin: Tid,
        pid: u32,
        result: io::Result<()>,
    },
    CannotDrop(io::Error),
}

pub fn serve(archive: &Archive, jobs: &Receiver<(Job, Tid, Memory)>, outcomes: &Sender<Outcome>) {
    // SAFETY: it touches no memory, and on Linux concerns this thread alone.
    unsafe { libc::nice(NICENESS) };
    let tell = |outcome| {
        let _ = outcomes.send(outcome);
        let _ = nix::sys::signal::kill(nix::unistd::getpid(), nix::sys::signal::SIGCHLD);
    };
    let mut last_rewrite = Instant::now();
    loop {
        match jobs.recv_timeout(DROP_INTERVAL) {
            Ok((job, twin, memory)) => {
                let (space, pid) = (job.space, job.pid);
                let stored = store(archive, job, &memory);
                let packs = stored.as_ref().ok().map(|it| it.packs().collect());
                let now = archive.now();
                archive.retention().conclude(space, packs, now);
                // A twin dies with its process, which is nothing to tell of.
                let result = stored
                    .map(drop)
                    .or_else(|it| check_alive(&memory).map_or(Ok(()), |()| Err(it)));
                tell(Outcome::Stored { twin, pid, result });
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        match drop_old(archive, last_rewrite.elapsed() >= TIDY_INTERVAL) {
            Ok(true) => last_rewrite = Instant::now(),
            Ok(false) => {}
            Err(error) => tell(Outcome::CannotDrop(error)),
        }
    }
}

fn check_alive(memory: &Memory) -> io::Result<()> {
    memory.read(IMAGE, &mut [0])
}

fn area(
    writer: &TraceWriter,
    (range, mapping): (Range, Mapping),
    source: (Source, Vec<u8>),
) -> Area {
    let (Source::Frozen { distance, was_writable }, _) = source else {
        let contents = Contents::Copied(source.1);
        return Area { range, mapping, contents, is_checked: false, file: None };
    };
    let limit = if mapping.file.is_some() { MAX_CHECKED_FILE } else { MAX_CHECKED_ZEROS };
    let is_checked = was_writable && mapping.protection.readable() && range.length <= limit;
    let slice = mapping.file.filter(|_| is_checked);
    let file = slice.and_then(|it| File::open(writer.snapshot_of(it.id)?.1).ok());
    let is_checked = is_checked && file.is_some() == mapping.file.is_some();
    Area { range, mapping, contents: Contents::At { distance }, is_checked, file }
}

fn store(archive: &Archive, job: Job, memory: &Memory) -> io::Result<StoredKeyframe> {
    let (Job { space, mut keyframe, sources, .. }, trace) = (job, archive.writer);
    let previous = archive.retention().previous(space);
    let mut writer = KeyframeWriter::create(trace.folder(), space, keyframe.id, previous)?;
    let regions = keyframe.state.regions.iter().zip(sources);
    let areas = regions.map(|(region, source)| area(trace, *region, source));
    keyframe.digests = capture(memory, areas, &mut writer, &mut Pacer::start())?;
    check_alive(memory)?;
    let stored = writer.finish(keyframe)?;
    trace.add_keyframe(space, &stored)?;
    Ok(stored)
}

/// Returns whether the index was rewritten.
fn drop_old(archive: &Archive, must_rewrite: bool) -> io::Result<bool> {
    let (now, mut retention) = (archive.now(), archive.retention());
    if !retention.drops() {
        return Ok(false);
    }
    let mut dropping = retention.plan(now);
    archive.shared.withdraw_snapshots(|file| retention.is_unused(file));
    drop(retention);
    let is_done = (must_rewrite || !dropping.is_empty()) && archive.writer.forget(&mut dropping)?;
    if is_done {
        archive.retention().commit(&dropping);
    }
    Ok(is_done)
}
