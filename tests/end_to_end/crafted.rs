//! Traces that are sound in form, with valid checksums, but wrong or unusable in content.

use crate::harness::{Outcome, Run, Sandbox};
use retake_runtime::layout::RESERVED;
use retake_trace_format::cpu::Features;
use retake_trace_format::index::{Entry, Header};
use retake_trace_format::record::{Effect, Event, EventKind, MAX_RECORD, Mapping, Record};
use retake_trace_format::{
    MAX_CHUNK, PAGE, Protection, Range, SpaceId, TaskId, Trace, TraceWriter, VERSION, digest,
};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// One record of a log.
#[derive(Clone)]
pub struct Frame {
    pub space: SpaceId,
    task: TaskId,
    bytes: Vec<u8>,
}

impl Frame {
    pub fn record(&self) -> Record<'_> {
        Record::decode(&self.bytes).unwrap().0
    }

    /// Another record for the same task.
    pub fn with(&self, record: Record) -> Self {
        let mut buffer = vec![0; MAX_RECORD + 2];
        let length = record.encode(&mut buffer).unwrap();
        Self { bytes: buffer[..length].to_vec(), ..*self }
    }
}

/// A finished trace, taken apart so that a test can change it and write it anew.
#[derive(Clone)]
pub struct Forgery<'a> {
    original: &'a Trace,
    header: Header,
    entries: Vec<Entry>,
    /// Each space's records, in replay order.
    pub frames: Vec<Frame>,
}

impl<'a> Forgery<'a> {
    pub fn of(original: &'a Trace) -> Self {
        let mut entries: Vec<_> = original.spaces().iter().cloned().map(Entry::Space).collect();
        entries.extend(original.tasks().iter().copied().map(Entry::Task));
        for process in original.processes() {
            entries.push(Entry::Ended { task: process.tasks[0], ending: process.ending.unwrap() });
        }
        let mut frames = Vec::new();
        for space in original.spaces().iter().map(|space| space.id) {
            let mut schedule = original.schedule(space).unwrap();
            while let Some((task, mut run)) = schedule.next_run().unwrap() {
                while !run.is_empty() {
                    let rest = Record::decode(run).unwrap().1;
                    let bytes = run[..run.len() - rest.len()].to_vec();
                    frames.push(Frame { space, task, bytes });
                    run = rest;
                }
            }
        }
        Self { original, header: original.header().clone(), entries, frames }
    }

    pub fn write(&self, folder: &Path) {
        let writer = TraceWriter::create(folder, &self.header).unwrap();
        self.entries.iter().for_each(|entry| writer.append(entry).unwrap());
        for file in self.original.files() {
            let contents = self.original.open_file(file.id).unwrap();
            assert_eq!(writer.snapshot(&contents, &file.path, None, None).unwrap(), file.id);
        }
        let mut chunks = BTreeMap::<_, Vec<u8>>::new();
        for Frame { space, task, bytes } in &self.frames {
            let chunk = chunks.entry((*space, *task)).or_default();
            if chunk.len() + bytes.len() > MAX_CHUNK {
                writer.append_chunk(*space, *task, &std::mem::take(chunk)).unwrap();
            }
            chunk.extend(bytes);
        }
        for ((space, task), chunk) in chunks {
            writer.append_chunk(space, task, &chunk).unwrap();
        }
        writer.close().unwrap();
    }

    /// The place and event of the last call of that number.
    fn last_call(&self, number: i64) -> (usize, Event<'_>) {
        let mut frames = self.frames.iter().enumerate().rev();
        let found = frames.find_map(|(place, frame)| match frame.record() {
            Record::Event(event @ Event { kind: EventKind::Syscall { call, .. }, .. }) => {
                (i64::from(call.number) == number).then_some((place, event))
            }
            _ => None,
        });
        found.expect("the program makes that call")
    }
}

/// Its second thread reports its own ids and its parent's.
const PROGRAM: &str = r#"
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *report(void *unused)
{
    dprintf(1, "process %d, thread %d\n", getpid(), gettid());
    dprintf(1, "parent %d\n", getppid());
    return NULL;
}

int main(void)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, report, NULL) || pthread_join(thread, NULL);
}
"#;

/// Records `PROGRAM`, and writes `./trace` as `change` leaves it.
fn forge(change: impl FnOnce(&mut Forgery)) -> (Sandbox, Outcome) {
    let sandbox = Sandbox::new();
    sandbox.write("ids.c", PROGRAM);
    sandbox.shell("gcc -pthread ids.c -o ids");
    let recorded = sandbox.record(&["-o", "original", "./ids"]).run().exits(0);
    let original = Trace::open(&sandbox.path("original")).unwrap();
    let mut forgery = Forgery::of(&original);
    change(&mut forgery);
    forgery.write(&sandbox.path("trace"));
    (sandbox, recorded)
}

#[test]
fn a_trace_that_is_rewritten_unchanged_still_replays() {
    let (sandbox, recorded) = forge(|_| {});
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn a_divergence_gives_3_and_explains_itself() {
    let (sandbox, recorded) = forge(|forgery| {
        let (place, mut event) = forgery.last_call(libc::SYS_getppid);
        let EventKind::Syscall { result, .. } = &mut event.kind else { unreachable!() };
        *result ^= 1;
        forgery.frames[place] = forgery.frames[place].with(Record::Event(event));
    });
    let ids = recorded.text().lines().next().unwrap().to_owned();
    let replayed = sandbox.replay_trace().exits(3).prints(&format!("{ids}\n"));
    let report = replayed.messages();
    let [headline, expected, actual, heading, before @ ..] = &report[..] else {
        panic!("{replayed}")
    };
    assert!(headline.contains(&format!("diverged in {ids}, at tick ")), "{replayed}");
    assert!(headline.contains(", pc 0x"), "{replayed}");
    assert!(expected.trim().starts_with("expected: "), "{replayed}");
    assert!(actual.trim().starts_with("actual: "), "{replayed}");
    assert!(heading.contains("the events before"), "{replayed}");
    assert!(before.iter().any(|line| line.contains("getppid()")), "{replayed}");
}

#[test]
fn a_call_with_other_registers_is_shown_beside_the_recorded_one() {
    let mut position = String::new();
    let (sandbox, _) = forge(|forgery| {
        let (place, mut event) = forgery.last_call(libc::SYS_getppid);
        position = event.at.to_string();
        let EventKind::Syscall { call, .. } = &mut event.kind else { unreachable!() };
        call.number = libc::SYS_getuid as u32;
        event.digest ^= 1;
        forgery.frames[place] = forgery.frames[place].with(Record::Event(event));
    });
    let replayed = sandbox.replay_trace().exits(3);
    let [headline, expected, actual, ..] = replayed.messages()[..] else { panic!("{replayed}") };
    assert!(headline.contains(&position), "{replayed}");
    assert!(expected.contains("getuid()") && actual.contains("getppid()"), "{replayed}");
}

/// The refusal must come before the logs are read, so one is spoilt too.
fn assert_refuses_absent_feature(require: impl FnOnce(&mut Forgery, Features)) {
    // No processor has them all: some are AMD's alone, and some Intel's.
    let absent = Features::ALL.without(Features::NEVER_NEEDED).without(Features::host());
    let feature = absent.iter().next().unwrap();
    let (sandbox, _) = forge(|forgery| require(forgery, Features::of(feature)));
    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    let space = trace.spaces()[0].id;
    fs::write(trace.log_path(space), vec![0; trace.log_length(space) as usize]).unwrap();
    sandbox.replay_trace().exits(5).mentions(feature.name()).prints("");
}

#[test]
fn a_feature_that_was_shown_and_is_absent_gives_5_at_once() {
    assert_refuses_absent_feature(|forgery, feature| {
        forgery.header.features = forgery.header.features.union(feature);
    });
}

#[test]
fn a_feature_that_was_used_and_is_absent_gives_5_at_once() {
    assert_refuses_absent_feature(|forgery, feature| forgery.entries.push(Entry::Uses(feature)));
}

#[test]
fn a_later_version_gives_4_and_says_to_upgrade() {
    let (sandbox, _) = forge(|_| {});
    for name in ["trace/index", "trace/end"] {
        // The preamble is a magic number, the version, and a checksum of those.
        let mut bytes = fs::read(sandbox.path(name)).unwrap();
        bytes[8..12].copy_from_slice(&(VERSION + 1).to_le_bytes());
        let checksum = digest::bytes(&bytes[..12]) as u32;
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        sandbox.write(name, bytes);
    }
    for subcommand in ["run", "info", "events"] {
        let refusal = sandbox.replay(&[subcommand, "./trace"]).run().exits(4).prints("");
        refusal.mentions("later version").mentions("upgrade");
    }
}

#[test]
fn a_mapping_over_the_runtime_gives_4_and_names_the_log() {
    let protection = Protection::READ_WRITE;
    let mapping = Mapping { protection, shared: false, grows_down: false, file: None };
    let across_start = Range::new(RESERVED.start - PAGE, 2 * PAGE);
    let last_page = Range::new(RESERVED.end() - PAGE, PAGE);
    for effect in [
        Effect::Map { range: RESERVED, mapping },
        Effect::Map { range: across_start, mapping },
        Effect::Map { range: last_page, mapping },
        Effect::Unmap { range: RESERVED },
        Effect::Protect { range: across_start, protection },
    ] {
        let (sandbox, _) = forge(|forgery| {
            let (place, _) = forgery.last_call(libc::SYS_getpid);
            forgery.frames.insert(place + 1, forgery.frames[place].with(Record::Effect(effect)));
        });
        sandbox.replay_trace().exits(4).mentions(".log").mentions("impossible address").prints("");
    }
}
