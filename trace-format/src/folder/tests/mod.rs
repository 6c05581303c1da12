//! What the tests share: a recording held in memory, and a generator of consistent ones.

mod crafted;
mod damage;
mod forgetting;
mod mappings;
mod order;
mod snapshots;

use crate::index::{Birth, Entry, Header, Origin, Space, Task};
use crate::record::{Call, Effect, Event, EventKind, Record, Stream};
use crate::{Codec, Position, SpaceId, Stamp, TaskId, Trace, TraceError, TraceWriter};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const SPACE: SpaceId = SpaceId(7);
const AT: Position = Position { tick: 300, pc: 0x7fff_1234_5678 };

type Logs = BTreeMap<TaskId, Vec<Record<'static>>>;
/// Frames in replay order.
type Order = Vec<(TaskId, Vec<u8>)>;

/// A path for a trace, which is removed with this.
struct Scratch {
    root: TempDir,
    trace: PathBuf,
}

impl Scratch {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        Self { trace: root.path().join("trace"), root }
    }

    fn writer(&self) -> TraceWriter {
        TraceWriter::create(&self.trace, &Header::default()).unwrap()
    }

    /// Writes one space whose first task is `first`, in chunks of random size and order.
    fn write(&self, first: TaskId, logs: &Logs, rng: &mut Rng) -> TraceWriter {
        let writer = self.writer();
        writer.append(&space(SPACE, first)).unwrap();
        for id in logs.keys() {
            let birth = if *id == first { Birth::Root } else { Birth::Thread { creator: first } };
            writer.append(&task(*id, SPACE, birth)).unwrap();
        }
        let mut left: Vec<_> = logs.iter().map(|(id, log)| (*id, &log[..])).collect();
        while !left.is_empty() {
            let pick = rng.usize(..left.len());
            let (id, log) = left[pick];
            let (chunk, rest) = log.split_at(rng.usize(1..12).min(log.len()));
            let codec = if rng.bool() { Codec::Zstd } else { Codec::Lz4 };
            writer.append_chunk_as(codec, SPACE, id, &frames(chunk)).unwrap();
            left[pick].1 = rest;
            if rest.is_empty() {
                left.swap_remove(pick);
            }
        }
        writer
    }

    /// Does all that a replay would.
    fn read(&self) -> Result<Order, TraceError> {
        let trace = Trace::open(&self.trace)?;
        trace.verify(&mut |_, _| {})?;
        let mut order = Order::new();
        for space in trace.spaces() {
            order.extend(drain(trace.schedule(space.id)?)?);
        }
        Ok(order)
    }

    fn files(&self) -> Vec<PathBuf> {
        let list = |name| fs::read_dir(self.trace.join(name)).unwrap().map(|it| it.unwrap().path());
        ["", "logs", "files"].into_iter().flat_map(list).filter(|path| path.is_file()).collect()
    }
}

fn drain(mut schedule: crate::Schedule<'_>) -> Result<Order, TraceError> {
    let mut order = Order::new();
    while let Some((task, mut run)) = schedule.next_run()? {
        assert!(!run.is_empty() && run.len() <= (64 << 10) + 2);
        while !run.is_empty() {
            let (_, rest) = crate::record::split_frame(run).unwrap();
            order.push((task, run[..run.len() - rest.len()].to_vec()));
            run = rest;
        }
    }
    Ok(order)
}

fn overwrite(path: &Path, bytes: &[u8]) {
    use std::io::Write;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    // Truncating to nothing first would make ext4 flush the file on closing.
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
}

fn frames(records: &[Record<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for record in records {
        let mut frame = vec![0; postcard::to_allocvec(record).unwrap().len() + 128];
        let size = record.encode(&mut frame).unwrap();
        bytes.extend(&frame[..size]);
    }
    bytes
}

fn space(id: SpaceId, first_task: TaskId) -> Entry {
    let origin = Origin::Exec { stamp: Stamp(0), executable: b"/x".into(), arguments: vec![] };
    Entry::Space(Space { id, first_task, origin })
}

fn task(id: TaskId, space: SpaceId, birth: Birth) -> Entry {
    Entry::Task(Task { id, space, pid: 100, tid: 100 + id.0, birth })
}

fn flushed(stamp: u64) -> Entry {
    Entry::Flushed { stamp: Stamp(stamp), wall_time: 1, grown: Vec::new() }
}

fn event(stamp: u64, kind: EventKind<'static>) -> Record<'static> {
    Record::Event(Event { stamp: Stamp(stamp), at: AT, digest: 0x8383_8383, kind })
}

fn heartbeat(stamp: u64) -> Record<'static> {
    event(stamp, EventKind::Heartbeat { wall_time: 3 })
}

fn spawn(stamp: u64, task: u32) -> Record<'static> {
    event(stamp, EventKind::Spawn { task: TaskId(task), space: SPACE })
}

fn release(number: u64) -> Record<'static> {
    Record::Release { number, at: AT, digest: 1 }
}

fn acquire(source: u32, release: u64) -> Record<'static> {
    Record::Acquire { source: TaskId(source), release, at: AT }
}

/// Simulates `steps` records of racing tasks. Gives the first task and the logs.
fn simulate(rng: &mut Rng, steps: u64) -> (TaskId, Logs) {
    let mut unborn: Vec<u32> = (0..rng.u32(1..8)).map(|id| id * 50).collect();
    rng.shuffle(&mut unborn);
    let first = unborn.pop().unwrap();
    let mut logs = Logs::from([(TaskId(first), vec![heartbeat(0)])]);
    let mut releases = vec![(first, 0)];
    for stamp in 1..steps {
        let (actor, other) = (rng.usize(..releases.len()), releases[rng.usize(..releases.len())]);
        let record = match rng.u32(..10) {
            0 if !unborn.is_empty() => {
                let child = unborn.pop().unwrap();
                releases.push((child, 0));
                logs.insert(TaskId(child), Vec::new());
                spawn(stamp, child)
            }
            // A failed clone, and a fork: neither brings a task of this space to life.
            0 => spawn(stamp, 9999),
            1 => event(stamp, EventKind::Spawn { task: TaskId(other.0), space: SpaceId(8) }),
            2 | 3 => {
                releases[actor].1 += 1;
                release(releases[actor].1)
            }
            4 | 5 if other.1 > 0 => acquire(other.0, rng.u64(other.1.div_ceil(2)..=other.1)),
            6 => Record::Output { stamp: Stamp(stamp), stream: Stream::Stderr, length: 3 },
            7 => Record::Waiting { at: AT, digest: 2, call: Call::default() },
            8 => event(stamp, EventKind::Syscall { call: Call::default(), result: -3 }),
            9 if rng.bool() => event(stamp, EventKind::Load),
            _ => Record::Effect(Effect::Write { address: rng.u64(..), bytes: b"data" }),
        };
        logs.get_mut(&TaskId(releases[actor].0)).unwrap().push(record);
    }
    (TaskId(first), logs)
}

/// The linearisation, word for word as the specification has it.
fn model(first: TaskId, logs: &Logs, cut: u64) -> Order {
    let stamp = |record: &Record<'_>| match record {
        Record::Event(Event { stamp, .. }) | Record::Output { stamp, .. } => Some(stamp.0),
        _ => None,
    };
    let mut emitted: Vec<(TaskId, Record<'_>)> = Vec::new();
    loop {
        let is_live = |id: TaskId| {
            let birth = EventKind::Spawn { task: id, space: SPACE };
            id == first
                || emitted.iter().any(|(_, it)| matches!(it, Record::Event(e) if e.kind == birth))
        };
        let heads: Vec<_> = (logs.iter().filter(|(id, _)| is_live(**id)))
            .filter_map(|(id, log)| {
                Some((*id, *log.get(emitted.iter().filter(|(by, _)| by == id).count())?))
            })
            .filter(|(_, record)| stamp(record).is_none_or(|stamp| stamp < cut))
            .collect();
        let ready = heads.iter().filter(|(_, record)| match *record {
            Record::Acquire { source, release: n, .. } => emitted.contains(&(source, release(n))),
            _ => stamp(record).is_none(),
        });
        let current = emitted.last().map(|(id, _)| *id);
        let stamped = heads.iter().filter(|(_, record)| stamp(record).is_some());
        let next = (ready.clone().find(|(id, _)| Some(*id) == current))
            .or(ready.min_by_key(|(id, _)| *id))
            .or(stamped.min_by_key(|(_, record)| stamp(record)));
        match next {
            Some(next) => emitted.push(*next),
            None => return emitted.iter().map(|(id, record)| (*id, frames(&[*record]))).collect(),
        }
    }
}

#[track_caller]
fn assert_blames<T>(result: Result<T, TraceError>, file: &Path, problem: &str) {
    let Err(error @ TraceError::Damaged { .. }) = result else {
        panic!("{}: expected damage, got {:?}", file.display(), result.map(drop));
    };
    let message = error.to_string();
    assert!(message.contains(file.to_str().unwrap()) && message.contains(problem), "{message}");
}
