//! Checks the edges of real parallel recordings against every access of the program.
//!
//! The accesses are placed among the trace's records by their positions. Then a brute-force judge
//! looks for a conflict without a path and for an edge with one, and an interpreter shows that this
//! order yields the values that the threads really read. Neither the ledger nor a replay takes part.

#[path = "../../../recorder/ordering/tests/protocol/history.rs"]
mod history;
mod script;

use crate::harness::{Run, Sandbox, testprogs};
use history::{Flaw, Step, judge};
use retake_trace_format::record::{Event, EventKind, Record};
use retake_trace_format::{PAGE, Position, Trace};
use script::{MARKER, Operation, PAGES, Script};
use std::collections::{HashMap, HashSet, VecDeque};

/// `RACERS` in `testprogs/race.h`.
const THREADS: usize = 3;

/// Merges the scripts' accesses into the records of a trace.
struct Merger<'a> {
    scripts: &'a [Script],
    steps: Vec<(u32, Step)>,
    /// For each task that has begun a script, its number and what is left of it.
    running: HashMap<u32, (usize, VecDeque<(Position, Operation)>)>,
    arena: Vec<u8>,
    digests: [u64; THREADS],
    /// The tasks that hold everything, and the releases that have ended such a hold.
    stoppers: HashSet<u32>,
    barriers: HashSet<(u32, u64)>,
    /// Where the last step was logged, if it was an edge that the next may be grouped with.
    open_group: Option<(u32, Position)>,
    edges_in_scripts: usize,
}

impl<'a> Merger<'a> {
    fn new(scripts: &'a [Script]) -> Self {
        Self {
            scripts,
            steps: Vec::new(),
            running: HashMap::new(),
            arena: vec![0; (PAGES * PAGE) as usize],
            digests: std::array::from_fn(|number| number as u64),
            stoppers: HashSet::new(),
            barriers: HashSet::new(),
            open_group: None,
            edges_in_scripts: 0,
        }
    }

    /// Performs the task's operations before `end`. Returns whether it is within its script there.
    fn run_until(&mut self, task: u32, end: Position) -> bool {
        let Some((number, rest)) = self.running.get_mut(&task) else { return false };
        while let Some((_, operation)) = rest.pop_front_if(|(at, _)| *at < end) {
            operation.perform(&mut self.arena, &mut self.digests[*number]);
            for (offset, length, writes) in operation.accesses() {
                let units = offset / PAGE..=(offset + length - 1) / PAGE;
                let step = if writes { Step::Write } else { Step::Read };
                self.steps.extend(units.map(|unit| (task, step(unit))));
            }
            if matches!(operation, Operation::Discard(_)) {
                self.steps.push((task, Step::WriteEverything));
                self.stoppers.insert(task);
            }
        }
        !rest.is_empty()
    }

    fn add(&mut self, task: u32, record: Record) {
        let group = self.open_group.take();
        match record {
            Record::Release { number, at, .. } => {
                self.run_until(task, at);
                self.steps.push((task, Step::Release(number)));
                if self.stoppers.remove(&task) {
                    self.barriers.insert((task, number));
                }
            }
            Record::Acquire { source, release, at } => {
                let (edge, is_in_script) = ((source.0, release), self.run_until(task, at));
                match self.steps.last_mut() {
                    Some((_, Step::Acquire(edges))) if group == Some((task, at)) => {
                        edges.push(edge)
                    }
                    _ => self.steps.push((task, Step::Acquire(vec![edge]))),
                }
                // An instruction takes its units together. Coming after a barrier is a step of its own.
                let is_grouped = is_in_script && !self.barriers.contains(&edge);
                self.open_group = is_grouped.then_some((task, at));
                self.edges_in_scripts += usize::from(is_in_script);
            }
            Record::Event(Event { at, kind, .. }) => {
                self.run_until(task, at);
                match kind {
                    EventKind::Spawn { task: child, .. } => {
                        self.steps.push((task, Step::Spawn(child.0)));
                    }
                    EventKind::Syscall { call, .. } if i64::from(call.number) == MARKER => {
                        let number = call.arguments[1] as usize;
                        self.running
                            .insert(task, (number, self.scripts[number].executions(at).into()));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn add_trace(&mut self, trace: &Trace) {
        let mut schedule = trace.schedule(trace.spaces()[0].id).unwrap();
        while let Some((task, mut frames)) = schedule.next_run().unwrap() {
            while !frames.is_empty() {
                let record;
                (record, frames) = Record::decode(frames).unwrap();
                self.add(task.0, record);
            }
        }
    }
}

/// Records the scripts, and returns the digests that the threads printed.
fn record(sandbox: &Sandbox, scripts: &[Script]) -> Vec<u64> {
    sandbox.write("scripts.s", script::assembly(scripts));
    sandbox.write("driver.c", include_str!("driver.c"));
    let mut compiler = sandbox.command("gcc");
    compiler.args(["-pthread", "driver.c", "scripts.s", &format!("-DPAGES={PAGES}"), "-I"]);
    compiler.arg(testprogs()).run().exits(0);
    let mut record = sandbox.record(&["--threads", "parallel", "-o", "trace", "./a.out"]);
    let recorded = record.run().exits(0);
    sandbox.replay_trace().repeats(&recorded);
    recorded.text().lines().skip(1).map(|line| line.parse().unwrap()).collect()
}

fn check_seeds(seeds: std::ops::Range<u64>, discards: bool) {
    let mut edges = 0;
    for seed in seeds {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let scripts = [(); THREADS].map(|()| Script::random(&mut random, discards));
        let printed = record(&sandbox, &scripts);
        let mut merger = Merger::new(&scripts);
        merger.add_trace(&Trace::open(&sandbox.path("trace")).unwrap());
        assert_eq!(judge(&merger.steps), Ok(()), "seed {seed}");
        assert_eq!(printed, merger.digests, "seed {seed}: the log's order is not the real one");
        edges += merger.edges_in_scripts;

        merger.steps.retain(|(_, step)| !matches!(step, Step::Acquire(_)));
        assert!(
            matches!(judge(&merger.steps), Err(Flaw::Unordered(_))),
            "seed {seed}: no conflict"
        );
    }
    assert!(edges >= 50, "the threads hardly met: {edges} edges");
}

#[test]
fn edges_order_every_conflict_and_none_follows_from_the_others() {
    check_seeds(0..8, false);
}

#[test]
fn that_holds_while_threads_change_the_address_space() {
    check_seeds(8..12, true);
}
