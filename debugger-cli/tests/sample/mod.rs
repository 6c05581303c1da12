//! Traces that no program made.

use retake_trace_format::cpu::{Feature, Features, Model};
use retake_trace_format::index::{Birth, Ending, Entry, Header, Notice, Origin, Space, Task};
use retake_trace_format::record::{
    Call, Effect, Event, EventKind, FileSlice, Instruction, Mapping, Protection, Range, Record,
};
use retake_trace_format::{Gpr, Position, Registers, SpaceId, Stamp, TaskId, TraceWriter};
use std::collections::HashMap;
use std::path::Path;

const SECOND: u64 = 1_000_000_000;

pub struct Builder {
    writer: TraceWriter,
    stamp: Stamp,
    /// Each task's space and clock.
    tasks: HashMap<u32, (SpaceId, u64)>,
}

impl Builder {
    pub fn new(folder: &Path, started_second: u64) -> Self {
        let header = Header {
            recorder: "0.1.0".into(),
            command: vec!["sh".into(), "-c".into(), "cat \x1b[2J".into()],
            working_folder: b"/home/\xff".into(),
            labels: vec![("job".into(), "7".into())],
            seed: u64::MAX,
            started: started_second * SECOND,
            features: Features::of(Feature::Avx2),
            processor: Model { vendor: *b"AuthenticAMD", signature: 1 },
        };
        let writer = TraceWriter::create(folder, &header).unwrap();
        Self { writer, stamp: Stamp(0), tasks: HashMap::new() }
    }

    pub fn close(self) {
        self.writer.close().unwrap();
    }

    fn entry(&self, entry: Entry) {
        self.writer.append(&entry).unwrap();
    }

    /// A space takes the number of its first task.
    fn space(&self, first_task: u32, origin: Origin) {
        let (id, first_task) = (SpaceId(first_task), TaskId(first_task));
        self.entry(Entry::Space(Space { id, first_task, origin }));
    }

    fn exec(&self, first_task: u32, executable: &str, arguments: &[&str]) {
        let arguments = arguments.iter().map(|word| word.as_bytes().into()).collect();
        let executable = executable.into();
        self.space(first_task, Origin::Exec { stamp: self.stamp, executable, arguments });
    }

    fn start(&mut self, id: u32, space: u32, (pid, tid): (u32, u32), birth: Birth) {
        self.entry(Entry::Task(Task { id: TaskId(id), space: SpaceId(space), pid, tid, birth }));
        self.tasks.insert(id, (SpaceId(space), 0));
        self.event(id, EventKind::Start { registers: Registers::default() });
    }

    /// Each record is a chunk of its own, so effects always lie in a later run than their event.
    fn record(&self, task: u32, record: Record<'_>) {
        let mut frame = [0; 512];
        let size = record.encode(&mut frame).unwrap();
        self.writer.append_chunk(self.tasks[&task].0, TaskId(task), &frame[..size]).unwrap();
    }

    fn at(&self, task: u32) -> Position {
        Position { tick: self.tasks[&task].1, pc: 0x400 }
    }

    fn event(&mut self, task: u32, kind: EventKind<'_>) {
        let event = Event { stamp: self.stamp, at: self.at(task), digest: 0, kind };
        self.record(task, Record::Event(event));
        self.stamp.0 += 1;
        if matches!(kind, EventKind::Syscall { .. } | EventKind::Signal { .. }) {
            self.tasks.get_mut(&task).unwrap().1 += 1;
        }
    }

    fn wait(&self, task: u32, call: Call) {
        self.record(task, Record::Waiting { at: self.at(task), digest: 0, call });
    }
}

fn call(name: &str, given: &[u64]) -> Call {
    let arguments = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    Call { number: retake_syscalls::number(name).unwrap() as u32, arguments }
}

/// A shell (task 0) forks (1) and execs `cat` (2), starts a thread (3) that hangs, and is killed.
pub fn build_session(folder: &Path) -> Builder {
    let mut it = Builder::new(folder, 5);
    let creator = TaskId(0);
    it.exec(0, "/bin/sh", &["sh", "-c", "a \"b\""]);
    it.start(0, 0, (10, 10), Birth::Root);
    for _ in 0..2 {
        it.writer.snapshot_bytes(b"\x7fELF", b"/bin/sh").unwrap();
    }
    it.event(0, EventKind::Instruction { name: Instruction::Rdtsc, length: 2 });
    it.record(0, Record::Effect(Effect::Register { register: Gpr::Rax, value: 42 }));
    it.event(0, EventKind::Heartbeat { wall_time: 6 * SECOND });
    it.event(0, EventKind::Load);
    it.record(0, Record::Effect(Effect::Write { address: 0x3000, bytes: b"new" }));

    it.event(0, EventKind::Spawn { task: TaskId(1), space: SpaceId(1) });
    it.space(1, Origin::Fork { parent: SpaceId(0), stamp: Stamp(0) });
    it.start(1, 1, (11, 11), Birth::Process { creator });
    it.event(0, EventKind::Syscall { call: call("fork", &[]), result: 11 });
    it.event(1, EventKind::Enter { call: call("execve", &[1, 2, 3]) });
    it.exec(2, "/bin/cat", &["/bin/cat"]);
    it.start(2, 2, (11, 11), Birth::Exec { caller: TaskId(1) });

    let (read, chdir) = (call("read", &[0, 0x1000, 99]), call("chdir", &[0x2000]));
    it.wait(2, read);
    it.event(0, EventKind::Enter { call: chdir });
    it.record(0, Record::Effect(Effect::Argument { index: 0, bytes: b"/tmp" }));
    it.event(0, EventKind::Syscall { call: chdir, result: -2 });
    it.event(2, EventKind::Syscall { call: read, result: 3 });
    it.record(2, Record::Effect(Effect::Write { address: 0x1000, bytes: b"hi\n" }));
    it.event(2, EventKind::Exit { status: 3, group: true });
    it.entry(Entry::Ended { task: TaskId(2), ending: Ending::Exited { status: 3 } });

    it.event(0, EventKind::Spawn { task: TaskId(3), space: SpaceId(0) });
    it.start(3, 0, (10, 12), Birth::Thread { creator });
    it.wait(0, call("pause", &[]));
    it.record(0, Record::Release { number: 1, at: it.at(0), digest: 0 });
    it.record(3, Record::Acquire { source: creator, release: 1, at: it.at(3) });
    it.wait(3, call("read", &[5, 0x1000, 1]));
    it.event(0, EventKind::Signal { info: &[10], fatal: false });
    it.event(0, EventKind::Signal { info: &[15], fatal: true });
    let ending = Ending::Signalled { signal: 15, core_dumped: false };
    it.entry(Entry::Ended { task: creator, ending });

    let (kind, message) = ("unknown-syscall".into(), "bell\x07".into());
    it.entry(Entry::Notice(Notice { kind, pid: Some(11), message }));
    it.entry(Entry::Conflicts(64));
    it.entry(Entry::Conflicts(128));
    it.entry(Entry::Flushed {
        stamp: it.stamp,
        wall_time: 6 * SECOND + SECOND / 2,
        grown: Vec::new(),
    });
    it
}

/// `count` processes that take three turns each at `getpid`, whose results count up from 0.
pub fn build_crowd(folder: &Path, count: u32) -> Builder {
    let mut it = Builder::new(folder, 0);
    for id in 0..count {
        let birth = if id == 0 { Birth::Root } else { Birth::Process { creator: TaskId(id - 1) } };
        it.exec(id, "/bin/true", &[]);
        it.start(id, id, (id + 1, id + 1), birth);
    }
    for turn in 0..3 * count {
        let kind = EventKind::Syscall { call: call("getpid", &[]), result: turn.into() };
        it.event(count - 1 - turn % count, kind);
    }
    it
}

/// Process 10 maps a file and forks 20. Each starts a thread, and they trade memory.
pub fn build_race(folder: &Path) -> Builder {
    let mut it = Builder::new(folder, 0);
    let at = |tick, pc| Position { tick, pc };
    let release = |number, at| Record::Release { number, at, digest: 0 };
    let acquire = |source, release, at| Record::Acquire { source: TaskId(source), release, at };
    it.exec(0, "/bin/race", &[]);
    it.start(0, 0, (10, 10), Birth::Root);
    let id = it.writer.snapshot_bytes(b"code", b"/lib/a\"\x1b&").unwrap();
    let (range, file) = (Range::new(0x7000, 0x2000), Some(FileSlice { id, offset: 0x1000 }));
    let mapping = Mapping { protection: Protection(5), shared: false, grows_down: false, file };
    it.record(0, Record::Effect(Effect::Map { range, mapping }));
    it.event(0, EventKind::Spawn { task: TaskId(2), space: SpaceId(2) });
    it.space(2, Origin::Fork { parent: SpaceId(0), stamp: Stamp(0) });
    it.start(2, 2, (20, 20), Birth::Process { creator: TaskId(0) });

    it.event(0, EventKind::Spawn { task: TaskId(1), space: SpaceId(0) });
    it.start(1, 0, (10, 11), Birth::Thread { creator: TaskId(0) });
    it.record(0, release(1, at(1, 0x7010)));
    it.record(0, release(2, at(2, 0x7020)));
    it.record(1, acquire(0, 1, at(3, 0x8030)));
    it.record(1, release(1, at(4, 0x8040)));
    it.event(0, EventKind::Syscall { call: call("munmap", &[0x7000, 0x2000]), result: 0 });
    it.record(0, Record::Effect(Effect::Unmap { range }));
    it.record(0, acquire(1, 1, at(5, 0x7050)));

    it.event(2, EventKind::Spawn { task: TaskId(3), space: SpaceId(2) });
    it.start(3, 2, (20, 21), Birth::Thread { creator: TaskId(2) });
    it.record(2, release(1, at(6, 0x7060)));
    it.record(3, acquire(2, 1, at(7, 0x9000)));
    it
}

/// Thread 10 makes `count` releases, each at the tick of its number, and only then does thread 11
/// acquire those in `acquired`.
pub fn build_backlog(folder: &Path, count: u64, acquired: &[u64]) -> Builder {
    let mut it = Builder::new(folder, 0);
    it.exec(0, "/bin/race", &[]);
    it.start(0, 0, (10, 10), Birth::Root);
    it.event(0, EventKind::Spawn { task: TaskId(1), space: SpaceId(0) });
    let (mut frames, mut frame) = (Vec::new(), [0; 64]);
    for number in 1..=count {
        let release = Record::Release { number, at: Position { tick: number, pc: 1 }, digest: 0 };
        let size = release.encode(&mut frame).unwrap();
        frames.extend(&frame[..size]);
        if frames.len() > 500_000 || number == count {
            it.writer.append_chunk(SpaceId(0), TaskId(0), &frames).unwrap();
            frames.clear();
        }
    }
    it.start(1, 0, (10, 11), Birth::Thread { creator: TaskId(0) });
    for &release in acquired {
        it.record(1, Record::Acquire { source: TaskId(0), release, at: it.at(1) });
    }
    it
}
