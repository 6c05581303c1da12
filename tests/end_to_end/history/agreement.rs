//! A replay from a snapshot reaches the same registers, memory and output as one from the start.
//!
//! Each program of `testprogs/` is recorded with snapshots at a seeded interval, and trimmed at a
//! seeded moment. A round takes every second program, so `RETAKE_TEST_ROUNDS=2` takes them all, and
//! more rounds have further seeds.

use super::replay;
use crate::harness::{Build, MODES, Run, Sandbox, expected_ending, rounds};
use crate::programs::pie::SOURCES;
use fastrand::Rng;
use retake_debugger::timeline::{
    Direction, Moment, Motion, Near, Place, Settings, StopCause, Timeline,
};
use retake_trace_format::index::Ending;
use retake_trace_format::{PAGE, Range, Registers, SpaceId, TaskId, Trace, digest};
use std::collections::BTreeMap;
use std::fs;

/// Of a larger region only this much at each end is read. An exit's digest covers the rest.
const REGION_END: u64 = 256 << 10;
const GROUPS: usize = 8;

#[derive(Debug, PartialEq)]
struct State {
    moment: Moment,
    threads: Vec<(Moment, Registers, Vec<u8>)>,
    /// The digests of those that are not all zeros.
    pages: BTreeMap<u64, u64>,
}

/// A task that was killed within a shared space has no exit, so only a snapshot knows it is gone.
fn was_killed_alone(trace: &Trace, task: TaskId) -> bool {
    let first = trace.space(trace.task(task).unwrap().space).unwrap().first_task;
    let process = trace.process_of(task).unwrap();
    !process.tasks.contains(&first) && matches!(process.ending, Some(Ending::Signalled { .. }))
}

fn state(trace: &Trace, timeline: &mut Timeline) -> State {
    let (moment, view) = (timeline.place().moment, timeline.view());
    let (mut threads, mut pages) = (Vec::new(), BTreeMap::new());
    for next in view.tasks().unwrap().into_iter().filter(|it| !was_killed_alone(trace, it.task)) {
        let state = view.state(next.task).unwrap().unwrap();
        // Dead flags may differ, as may the undefined bits of the x87 status word.
        threads.push((next, Registers { flags: 0, ..state.registers }, state.vectors[24..].into()));
    }
    let mut regions = view.regions().unwrap();
    regions.dedup_by(|next, last| {
        let is_more = last.range.end() == next.range.start && last.protection == next.protection;
        last.range.length += if is_more { next.range.length } else { 0 };
        is_more
    });
    for region in regions.iter().filter(|it| it.protection.writable()).map(|it| it.range) {
        let last = Range::between(region.end().saturating_sub(REGION_END), region.end());
        for part in [Range::new(region.start, REGION_END), last].map(|it| it.intersection(region)) {
            let bytes = view.read(part).unwrap();
            let all = (part.start..).step_by(PAGE as usize).zip(bytes.as_chunks().0);
            pages.extend(all.map(|(at, page)| (at, digest::page(at, page))).filter(|it| it.1 != 0));
        }
    }
    // Stacks grow in steps, so where one begins depends on where the replay did.
    let top_of_stack = pages.keys().next_back().copied().unwrap_or(0);
    pages.retain(|at, _| !(REGION_END..1 << 30).contains(&(top_of_stack - at + 8 * PAGE)));
    State { moment, threads, pages }
}

/// The state at the end, and the output from `since` on.
fn finish(trace: &Trace, timeline: &mut Timeline, since: Place) -> (State, Vec<u8>) {
    while timeline.go(Motion::Continue, Direction::Forward).unwrap().cause != StopCause::End {}
    let output = timeline.journal().output().filter(|it| it.place > since);
    let output = output.flat_map(|it| it.bytes.clone()).collect();
    (state(trace, timeline), output)
}

/// `plain` is the recording without its snapshots. `late` stands at one.
#[track_caller]
fn assert_agree(plain: &Trace, mut late: Timeline, what: &str) {
    let (start, mut whole) = (late.place(), open(plain, late.space(), Near::Beginning));
    whole.go_to(start.moment).unwrap();
    assert_eq!((whole.place(), whole.place().work), (start, start.work), "{what}");
    assert_eq!(
        state(plain, &mut whole).threads,
        state(plain, &mut late).threads,
        "{what}, at {}",
        start.moment
    );
    assert!(
        finish(plain, &mut whole, start) == finish(plain, &mut late, start),
        "{what}, from {}",
        start.moment
    );
}

fn open(trace: &Trace, space: SpaceId, near: Near) -> Timeline<'_> {
    Timeline::open_near(trace, space, &Settings::default(), near).unwrap()
}

/// Returns how many snapshots the recorder took.
fn check(source: &str, dice: &mut Rng) -> usize {
    let sandbox = Sandbox::new();
    let (program, interval) = (sandbox.build(source, Build::Pie), dice.u32(300..6000));
    let (mode, interval) = (dice.choice(MODES).unwrap(), format!("{interval}us"));
    let what = format!("{source} with --threads {mode} --snapshot-every {interval}");
    let options = ["--threads", mode, "--snapshot-every", &interval, "-o", "trace", &program];
    let recorded = sandbox.record(&options).run().ends(expected_ending(source));
    sandbox.replay_trace().repeats(&recorded);

    sandbox.shell("cp -rl trace plain; rm -rf plain/keyframes");
    let (trace, plain) =
        (Trace::open(&sandbox.path("trace")), Trace::outline(&sandbox.path("plain")));
    let (trace, plain) = (trace.unwrap(), plain.unwrap());
    let taken = trace.keyframe_ids().unwrap();
    for (space, id) in dice.choose_multiple(taken.iter().copied(), 2) {
        let moment = Place::of(&trace.keyframe(space, id).unwrap().keyframe).moment;
        let late = open(&trace, space, Near::Moment(moment));
        assert_eq!(late.place().moment, moment, "{what}");
        assert_agree(&plain, late, &what);
    }

    let space = dice.choice(trace.spaces()).unwrap().id;
    let space = if trace.log_length(space) > 0 { space } else { trace.spaces()[0].id };
    let mut timeline = open(&trace, space, Near::End);
    timeline.go_to_end().unwrap();
    timeline.go_back_by(dice.u64(..=timeline.place().work)).unwrap();
    let moment = timeline.place().moment;
    replay(&sandbox, &format!("trim --from {moment} -o late trace")).exits(0);
    let late = Trace::open(&sandbox.path("late")).unwrap();
    assert_agree(&plain, open(&late, space, Near::Beginning), &format!("{what}, trimmed"));
    let after = replay(&sandbox, "run late").exits(0).stdout;
    let before = replay(&sandbox, &format!("run --to {moment} trace")).exits(0).stdout;
    if trace.spaces().len() == 1 {
        assert!([before, after].concat() == recorded.stdout, "{what}, split at {moment}");
    }
    fs::remove_dir_all(sandbox.path("trace")).unwrap();
    taken.len()
}

fn check_group(group: usize) {
    let mut taken = 0;
    for round in 0..rounds() {
        let first = group + round % 2 * GROUPS;
        for (number, source) in SOURCES.iter().enumerate().skip(first).step_by(2 * GROUPS) {
            println!("{source}, round {round}");
            taken += check(source, &mut Rng::with_seed((round * SOURCES.len() + number) as u64));
        }
    }
    assert!(taken > 0, "the recorder took no snapshot");
}

macro_rules! groups {
    ($($name:ident: $group:literal),*) => {$(
        #[test]
        fn $name() {
            check_group($group);
        }
    )*};
}

groups!(first: 0, second: 1, third: 2, fourth: 3, fifth: 4, sixth: 5, seventh: 6, eighth: 7);
