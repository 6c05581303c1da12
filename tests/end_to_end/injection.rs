//! Proves the divergence checks. A replay with one flipped bit must either report a divergence,
//! having delivered only true output, or end with the output and memory of a clean replay.

use crate::crafted::{Forgery, Frame};
use crate::harness::{Build, Run, Sandbox};
use fastrand::Rng;
use retake_replayer::{Error, Injection, Observer, Options, Target};
use retake_runtime::layout::{RESERVED, USER_END};
use retake_trace_format::record::{Effect, Event, EventKind, Record, Stream};
use retake_trace_format::{Gpr, PAGE, Range, SpaceId, Trace};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

const FAULTS: usize = 1000;

/// Sources in `testprogs/`. None calls exec, which discards memory without a check.
const PROGRAMS: [(&str, Build); 7] = [
    ("condvar_order.c", Build::Static),
    ("entropy_sources.c", Build::Pie),
    ("timer_rip.c", Build::Static),
    ("processor_entropy.c", Build::Static),
    ("realtime_signals.c", Build::Static),
    ("scattered_io.c", Build::Static),
    ("vector_state.c", Build::Static),
];

/// Only a hang should reach this, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Register,
    Vector,
    Stack,
    Memory,
    CallResult,
    WrittenByte,
    InstructionResult,
}

const KINDS: [Kind; 7] = {
    use Kind::*;
    [Register, Vector, Stack, Memory, CallResult, WrittenByte, InstructionResult]
};

/// What a replay produced, seen without the help of Retake's own digests.
#[derive(Default)]
struct Witness {
    output: Vec<(Stream, u8)>,
    /// The final pages that are not all zeros.
    pages: BTreeMap<(SpaceId, u64), Vec<u8>>,
}

impl Observer for Witness {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.output.extend(bytes.iter().map(|byte| (stream, *byte)));
        Ok(())
    }

    fn finished(&mut self, space: SpaceId, pid: i32) {
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        for address in guest_pages(pid) {
            let mut page = vec![0; PAGE as usize];
            memory.read_exact_at(&mut page, address).unwrap();
            if page != [0; PAGE as usize] {
                self.pages.insert((space, address), page);
            }
        }
    }
}

/// The addresses of a replay process's guest pages, but for anonymous ones never touched.
fn guest_pages(pid: i32) -> Vec<u64> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let page_map = File::open(format!("/proc/{pid}/pagemap")).unwrap();
    let mut pages = Vec::new();
    for line in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
        let is_file = fields[4] != "0";
        let below = Range::between(start, end.min(RESERVED.start));
        let above = Range::between(start.max(RESERVED.end()), end.min(USER_END));
        for part in [below, above] {
            let mut entries = vec![0; (part.length / PAGE * 8) as usize];
            page_map.read_exact_at(&mut entries, part.start / PAGE * 8).unwrap();
            for (index, entry) in (0..).zip(entries.as_chunks().0) {
                if is_file || u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED != 0 {
                    pages.push(part.start + index * PAGE);
                }
            }
        }
    }
    pages
}

struct Trial {
    description: String,
    trace: PathBuf,
    injection: Option<(SpaceId, Injection)>,
}

impl Trial {
    fn replay(&self) -> (Result<(), Error>, Witness) {
        let trace = Trace::open(&self.trace).unwrap();
        let options = Options { injection: self.injection, ..Options::default() };
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut witness = Witness::default();
            let result = retake_replayer::replay(&trace, &options, &mut witness);
            let _ = sender.send((result, witness));
        });
        let answer = receiver.recv_timeout(PATIENCE);
        answer.unwrap_or_else(|why| panic!("{}: the replay did not end: {why}", self.description))
    }

    /// Whether the fault was reported. The error says how the checks fell short.
    fn judge(&self, clean: &Witness) -> Result<bool, String> {
        let (result, seen) = self.replay();
        let mut places = clean.pages.keys().chain(seen.pages.keys());
        match result {
            Err(Error::Diverged(_)) if clean.output.starts_with(&seen.output) => Ok(true),
            Err(Error::Diverged(_)) => Err("false output came before the report".into()),
            Err(other) => Err(format!("it ended with {other:?}")),
            Ok(()) if seen.output != clean.output => Err("the output changed, unreported".into()),
            Ok(()) => match places.find(|it| clean.pages.get(it) != seen.pages.get(it)) {
                Some((_, address)) => Err(format!("the page at {address:#x} changed, unreported")),
                None => Ok(false),
            },
        }
    }
}

/// A recording, and what its clean replay produces.
struct Subject {
    name: &'static str,
    sandbox: Sandbox,
    trace: Trace,
    clean: Witness,
}

impl Subject {
    fn record(name: &'static str, sandbox: Sandbox, command: &[&str]) -> Self {
        let recorded = sandbox.record(&["-o", "trace"]).args(command).run().exits(0);
        let trace = Trace::open(&sandbox.path("trace")).unwrap();
        // The clean replay is of a rewritten trace, so rewriting alone is known to harm nothing.
        let copy = sandbox.path("copy");
        Forgery::of(&trace).write(&copy);
        let (result, clean) =
            Trial { description: name.into(), trace: copy, injection: None }.replay();
        result.unwrap_or_else(|error| panic!("{name}: {error:?}"));
        let stdout = clean.output.iter().filter(|(stream, _)| *stream == Stream::Stdout);
        assert!(stdout.map(|(_, byte)| byte).eq(&recorded.stdout), "{recorded}");
        assert!(!clean.output.is_empty() && !clean.pages.is_empty(), "{name}: nothing to compare");
        Self { name, sandbox, trace, clean }
    }

    fn trial(&self, intact: &Forgery, kind: Kind, dice: &mut Rng) -> Trial {
        let target = match kind {
            Kind::Register => Target::Register(dice.choice(Gpr::ALL).unwrap()),
            Kind::Vector => Target::Vector(dice.u8(..16)),
            Kind::Stack => Target::Stack,
            Kind::Memory => Target::Region(dice.u32(..)),
            _ => return self.with_flipped_record(intact, kind, dice),
        };
        let space = dice.choice(self.trace.spaces()).unwrap().id;
        let is_event = |it: &&Frame| it.space == space && matches!(it.record(), Record::Event(_));
        let events = intact.frames.iter().filter(is_event).count() as u64;
        let injection = Injection { after_events: dice.u64(1..events), target, bit: dice.u64(..) };
        Trial {
            description: format!("{}, space {space}: {injection:?}", self.name),
            trace: self.trace.folder().into(),
            injection: Some((space, injection)),
        }
    }

    fn with_flipped_record(&self, intact: &Forgery, kind: Kind, dice: &mut Rng) -> Trial {
        let place = dice.choice(places_for(kind, &intact.frames)).expect("every program has some");
        let mut forgery = intact.clone();
        let change;
        (forgery.frames[place], change) = flip(&intact.frames[place], dice);
        let trace = self.sandbox.path("copy");
        fs::remove_dir_all(&trace).unwrap();
        forgery.write(&trace);
        let description = format!("{}, record {place}: {change}", self.name);
        Trial { description, trace, injection: None }
    }
}

/// The records that hold a logged result of that kind.
fn places_for(kind: Kind, frames: &[Frame]) -> Vec<usize> {
    let mut after_instruction = false;
    let mut kind_of = |record| match record {
        Record::Event(event) => {
            after_instruction = matches!(event.kind, EventKind::Instruction { .. });
            matches!(event.kind, EventKind::Syscall { .. }).then_some(Kind::CallResult)
        }
        Record::Effect(Effect::Write { bytes: [_, ..], .. }) => Some(Kind::WrittenByte),
        Record::Effect(Effect::Register { .. }) if after_instruction => {
            Some(Kind::InstructionResult)
        }
        _ => None,
    };
    (0..frames.len()).filter(|place| kind_of(frames[*place].record()) == Some(kind)).collect()
}

/// The record with one bit of its result flipped, and a description of that.
fn flip(frame: &Frame, dice: &mut Rng) -> (Frame, String) {
    let bit = dice.u32(..64);
    match frame.record() {
        Record::Event(event @ Event { kind: EventKind::Syscall { call, result }, .. }) => {
            let kind = EventKind::Syscall { call, result: result ^ 1 << bit };
            let description = format!("bit {bit} of the result of call {}", call.number);
            (frame.with(Record::Event(Event { kind, ..event })), description)
        }
        Record::Effect(Effect::Write { address, bytes }) => {
            let (offset, mut bytes) = (dice.usize(..bytes.len()), bytes.to_vec());
            bytes[offset] ^= 1 << (bit % 8);
            let description = format!("bit {} written at {address:#x}+{offset}", bit % 8);
            (frame.with(Record::Effect(Effect::Write { address, bytes: &bytes })), description)
        }
        Record::Effect(Effect::Register { register, value }) => {
            let effect = Effect::Register { register, value: value ^ 1 << bit };
            (frame.with(Record::Effect(effect)), format!("bit {bit} of {register:?}"))
        }
        other => panic!("{other:?} holds no result"),
    }
}

fn subjects() -> Vec<Subject> {
    let built = PROGRAMS.map(|(source, build)| {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, build);
        Subject::record(source, sandbox, &[&program])
    });
    built.into_iter().chain([sorting_a_file()]).collect()
}

fn sorting_a_file() -> Subject {
    let sandbox = Sandbox::new();
    sandbox.shell("seq 2000 >input");
    Subject::record("sort", sandbox, &["sort", "-r", "input"])
}

#[test]
fn faults_are_seen_to_escape_when_the_trace_has_no_memory_checks() {
    let subject = sorting_a_file();
    let mut unchecked = Forgery::of(&subject.trace);
    unchecked
        .frames
        .retain(|it| !matches!(it.record(), Record::Effect(Effect::MemoryDigest { .. })));
    let escape = (0..100).find_map(|seed| {
        let trial = subject.trial(&unchecked, Kind::WrittenByte, &mut Rng::with_seed(seed));
        trial.judge(&subject.clean).err()
    });
    assert!(escape.as_ref().is_some_and(|it| it.starts_with("the page at")), "{escape:?}");
}

#[test]
fn every_fault_is_reported_or_harmless() {
    let subjects = subjects();
    let intact: Vec<_> = subjects.iter().map(|subject| Forgery::of(&subject.trace)).collect();
    let mut counts = BTreeMap::<Kind, [usize; 2]>::new();
    let mut escapes = Vec::new();
    for seed in 0..FAULTS {
        let (which, kind) = (seed / KINDS.len() % subjects.len(), KINDS[seed % KINDS.len()]);
        let trial = subjects[which].trial(&intact[which], kind, &mut Rng::with_seed(seed as u64));
        match trial.judge(&subjects[which].clean) {
            Ok(is_reported) => counts.entry(kind).or_default()[usize::from(is_reported)] += 1,
            Err(problem) => escapes.push(format!("seed {seed}, {}: {problem}", trial.description)),
        }
    }
    for (kind, [harmless, reported]) in &counts {
        println!("{kind:?}: {reported} reported, {harmless} harmless");
    }
    assert!(escapes.is_empty(), "{} faults escaped:\n{}", escapes.len(), escapes.join("\n"));

    // Faults that never landed would all be harmless, and prove nothing.
    for (kind, [harmless, reported]) in &counts {
        assert!(reported * 20 >= reported + harmless, "too few faults of {kind:?} mattered");
    }
    let reported: usize = counts.values().map(|[_, reported]| reported).sum();
    assert!(reported >= FAULTS / 3, "only {reported} of {FAULTS} faults mattered");
}
