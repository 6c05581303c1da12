//! Each thing that a timeline promises, tried directly.

use super::reference::Sample;
use super::{Scene, breaking, breakpoint, resume, watching};
use crate::crafted::Forgery;
use crate::harness::{Run, wait_until};
use nix::sys::signal::Signal;
use retake_debugger::Error;
use retake_debugger::timeline::Direction::{Backward, Forward};
use retake_debugger::timeline::{
    Binary, Breakpoint, DEFAULT_BUDGET, Direction, Moment, Motion, Op, Settings, StopCause,
    Timeline, Trap, Traps, WatchKind, Watchpoint,
};
use retake_trace_format::record::{Event, EventKind, Record};
use retake_trace_format::{Gpr, Range, Registers, Trace};
use std::sync::atomic::Ordering;

fn registers(timeline: &mut Timeline) -> Registers {
    timeline.recorded_state(timeline.place().moment.task).unwrap().unwrap().registers
}

fn read(timeline: &mut Timeline, address: u64, length: u64) -> Vec<u8> {
    timeline.view().read(Range::new(address, length)).unwrap()
}

fn step(timeline: &mut Timeline, direction: Direction) -> StopCause {
    timeline.go(Motion::Step(timeline.place().moment.task), direction).unwrap().cause
}

/// Continues to one end, and looks at each stop on the way.
fn each_hit<T>(
    timeline: &mut Timeline,
    direction: Direction,
    mut look: impl FnMut(&mut Timeline) -> T,
) -> Vec<T> {
    let mut seen = Vec::new();
    loop {
        match (resume(timeline, direction).cause, direction) {
            (StopCause::Trapped, _) => seen.push(look(timeline)),
            (StopCause::End, Forward) | (StopCause::Beginning, Backward) => return seen,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn steps_back_undo_steps_forward() {
    for name in ["calls", "signals", "threads", "strings"] {
        let scene = Scene::record(name);
        let (mut timeline, arena) = (scene.open(), Range::new(scene.address("arena"), 256));
        timeline.set_traps(breaking(breakpoint(0, scene.address("mark"))));
        resume(&mut timeline, Forward);
        timeline.set_traps(Traps::default());
        let mut passed = Vec::new();
        for _ in 0..200 {
            passed.push(Sample::take(&mut timeline, arena));
            assert_eq!(step(&mut timeline, Forward), StopCause::Arrived, "{name}");
        }
        for expected in passed.iter().rev() {
            assert_eq!(step(&mut timeline, Backward), StopCause::Arrived, "{name}");
            assert_eq!(&Sample::take(&mut timeline, arena), expected, "{name}");
        }
    }
}

#[test]
fn watchpoints_of_any_size_tell_reads_writes_and_changes_apart() {
    let scene = Scene::record("far_apart");
    let (mut timeline, arena) = (scene.open(), scene.address("arena"));
    let (written, loaded) = (arena + (5 << 20), arena + (3 << 20));
    let counts = [
        (WatchKind::Change, 1, 0),
        (WatchKind::Write, 2, 0),
        (WatchKind::Read, 0, 1),
        (WatchKind::Access, 2, 1),
    ];
    for (kind, stores, loads) in counts {
        for (range, expected) in [
            (Range::new(written, 1), stores),
            (Range::new(loaded - 2, 3), loads),
            (Range::new(written - 5000, 5001), stores),
            (Range::new(written - 5000, 5000), 0),
            (Range::new(arena + 8, 7 << 20), stores + loads),
        ] {
            timeline.set_traps(watching(range, kind));
            for direction in [Forward, Backward] {
                let hits = each_hit(&mut timeline, direction, |_| ()).len();
                assert_eq!(hits, expected, "{kind:?} {range:x?} {direction:?}");
            }
        }
    }
    let one = |id| Watchpoint {
        id,
        range: Range::new(written - 9 * u64::from(999 - id), 1),
        kind: WatchKind::Write,
    };
    timeline.set_traps(Traps { watchpoints: (0..1000).map(one).collect(), ..Traps::default() });
    assert_eq!(
        resume(&mut timeline, Forward).traps,
        [Trap::Watchpoint { id: 999, address: written }]
    );
    let after = timeline.place();
    assert_eq!(read(&mut timeline, written, 1), [1]);
    resume(&mut timeline, Backward);
    assert_eq!(read(&mut timeline, written, 1), [0]);
    step(&mut timeline, Forward);
    assert_eq!(timeline.place(), after);
}

#[test]
fn system_calls_hit_watchpoints() {
    let scene = Scene::record("calls");
    let (mut timeline, watched) = (scene.open(), Range::new(scene.address("arena") + 40, 4));
    for (kind, calls) in [
        (WatchKind::Change, vec![libc::SYS_madvise, libc::SYS_read]),
        (WatchKind::Read, vec![libc::SYS_write]),
    ] {
        timeline.go_to_end().unwrap();
        timeline.set_traps(watching(watched, kind));
        let number = |timeline: &mut Timeline| {
            let registers = registers(timeline);
            assert_eq!(read(timeline, registers.pc, 2), [0x0f, 0x05]);
            registers[Gpr::Rax] as i64
        };
        assert_eq!(each_hit(&mut timeline, Backward, number), calls);
    }
}

#[test]
fn a_change_by_another_process_hits_at_the_load_that_sees_it() {
    let scene = Scene::record("shared");
    let (mut timeline, byte) = (scene.open(), scene.address("arena") + 100);
    timeline.set_traps(watching(Range::new(byte, 1), WatchKind::Change));
    let look = |timeline: &mut Timeline| (read(timeline, byte, 1)[0], registers(timeline).pc);
    let changes = each_hit(&mut timeline, Forward, look);
    timeline.set_traps(watching(Range::new(byte, 1), WatchKind::Read));
    let mut loads = each_hit(&mut timeline, Backward, look);
    loads.reverse();
    assert_eq!(changes.iter().map(|(value, _)| *value).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(changes, loads);
}

#[test]
fn breakpoints_change_no_byte_and_hold_in_rewritten_code() {
    let scene = Scene::record("rewritten");
    let (mut timeline, address) = (scene.open(), scene.address("code") + 4);
    timeline.set_traps(breaking(breakpoint(0, address)));
    let look = |timeline: &mut Timeline| {
        (registers(timeline)[Gpr::Rax] as u8, read(timeline, address, 1)[0])
    };
    let mut expected = [(2, 0xc3), (3, 0x90), (4, 0x90), (5, 0x90)];
    assert_eq!(each_hit(&mut timeline, Forward, look), expected);
    expected.reverse();
    assert_eq!(each_hit(&mut timeline, Backward, look), expected);
}

#[test]
fn breakpoints_hold_in_a_library_that_is_loaded_later() {
    let scene = Scene::record("loads");
    let mut timeline = scene.open();
    timeline.set_traps(breaking(breakpoint(0, scene.address("mark"))));
    let mut functions = each_hit(&mut timeline, Forward, |it| registers(it)[Gpr::Rdi]);
    assert_eq!(functions.len(), 2);
    timeline.go_to_place(timeline.beginning()).unwrap();
    assert!(read(&mut timeline, functions[0], 1).is_empty());
    let breakpoints = functions.iter().map(|address| breakpoint(0, *address)).collect();
    timeline.set_traps(Traps { breakpoints, ..Traps::default() });
    assert_eq!(each_hit(&mut timeline, Forward, |it| registers(it).pc), functions);
    functions.reverse();
    assert_eq!(each_hit(&mut timeline, Backward, |it| registers(it).pc), functions);
}

#[test]
fn going_back_from_a_crash_does_not_report_it_again() {
    let scene = Scene::record("crash");
    let mut timeline = scene.open();
    timeline.set_traps(Traps { signals: u64::MAX, ..Traps::default() });
    for (motion, cause) in [
        (Motion::Continue, StopCause::Beginning),
        (Motion::Step(timeline.place().moment.task), StopCause::Arrived),
    ] {
        assert_eq!(resume(&mut timeline, Forward).traps, [Trap::Signal(libc::SIGSEGV)]);
        assert_eq!(resume(&mut timeline, Forward).cause, StopCause::End);
        let stop = timeline.go(motion, Backward).unwrap();
        assert_eq!((stop.cause, stop.traps), (cause, Vec::new()));
    }
}

#[test]
fn a_vfork_child_is_gone_once_its_parent_goes_on() {
    let scene = Scene::record("children");
    let mut timeline = scene.open();
    timeline.set_traps(breaking(breakpoint(0, scene.address("mark"))));
    assert_eq!(each_hit(&mut timeline, Forward, |it| it.view().tasks().unwrap().len()), [2, 2, 1]);
}

fn in_round(mark: u64, round: u64) -> Traps {
    let condition = vec![Op::Register(Gpr::Rdi), Op::Constant(round), Op::Binary(Binary::Equal)];
    breaking(Breakpoint { condition, ..breakpoint(0, mark) })
}

#[test]
fn moments_mean_the_same_whatever_the_budget_and_the_way_there() {
    let scene = Scene::record("lengthy");
    let (mark, arena) = (scene.address("mark"), Range::new(scene.address("arena"), 8));
    let (mut first, rounds) = (scene.open(), [7, 9_000_001, 9_000_002, 29_999_999]);
    let samples = rounds.map(|round| {
        first.set_traps(in_round(mark, round));
        resume(&mut first, Forward);
        Sample::take(&mut first, arena)
    });
    for budget in [0, 1 << 20, DEFAULT_BUDGET] {
        let mut timeline = scene.open_with(&Settings { budget, ..Settings::default() });
        timeline.go_to(samples[3].place.moment).unwrap();
        assert_eq!(Sample::take(&mut timeline, arena), samples[3]);
        for (round, sample) in rounds.iter().zip(&samples).rev().skip(1) {
            timeline.set_traps(in_round(mark, *round));
            resume(&mut timeline, Backward);
            assert_eq!(timeline.place().moment, sample.place.moment);
            assert_eq!(&Sample::take(&mut timeline, arena), sample);
        }
        let missing = Moment { events: 9, ..samples[1].place.moment };
        assert!(matches!(timeline.go_to(missing), Err(Error::NoMoment(_))));
        assert_eq!(timeline.place(), samples[0].place);
    }
}

#[test]
fn an_interrupted_motion_can_be_taken_up_again() {
    let (scene, settings) = (Scene::record("lengthy"), Settings::default());
    let (mut timeline, mark) = (scene.open_with(&settings), scene.address("mark"));
    for (direction, round) in [(Forward, 29_000_000), (Backward, 5)] {
        timeline.set_traps(in_round(mark, round));
        settings.interrupt.store(true, Ordering::Relaxed);
        assert_eq!(resume(&mut timeline, direction).cause, StopCause::Interrupted);
        settings.interrupt.store(false, Ordering::Relaxed);
        let place = timeline.place();
        step(&mut timeline, Backward);
        step(&mut timeline, Forward);
        assert_eq!(timeline.place(), place);
        assert_eq!(resume(&mut timeline, direction).cause, StopCause::Trapped);
        assert_eq!(registers(&mut timeline)[Gpr::Rdi], round);
    }
}

#[test]
fn a_recording_that_was_cut_short_has_an_ordinary_end() {
    let sandbox = Scene::build("endless");
    let job = sandbox.record(&["-o", "trace", "./program", "endless"]).start();
    wait_until("the trace has output", || sandbox.replay_trace().text().contains("begun"));
    job.signal(Signal::SIGKILL);
    job.wait();
    drop(job);
    let scene = Scene::recorded_in(sandbox);
    let mut timeline = scene.open();
    assert_eq!(resume(&mut timeline, Forward).cause, StopCause::End);
    let end = timeline.place();
    assert_eq!(step(&mut timeline, Forward), StopCause::End);
    assert_eq!(step(&mut timeline, Backward), StopCause::Arrived);
    assert!(timeline.place() < end && !timeline.is_at_end());
    timeline.go_to(end.moment).unwrap();
    assert!(timeline.is_at_end());
}

#[test]
fn a_divergence_is_reported_and_what_precedes_it_stays_open() {
    let scene = Scene::record("calls");
    let mut forgery = Forgery::of(&scene.trace);
    let spoil = |record| match record {
        Record::Event(event @ Event { kind: EventKind::Syscall { call, .. }, .. })
            if i64::from(call.number) == libc::SYS_madvise =>
        {
            Some(Record::Event(Event { digest: !event.digest, ..event }))
        }
        _ => None,
    };
    let frames =
        forgery.frames.iter().map(|it| spoil(it.record()).map_or(it.clone(), |new| it.with(new)));
    let frames = frames.collect();
    forgery.frames = frames;
    forgery.write(&scene.sandbox.path("forged"));
    let trace = Trace::open(&scene.sandbox.path("forged")).unwrap();
    let mut timeline = Timeline::open(&trace, trace.spaces()[0].id, &Settings::default()).unwrap();
    assert!(matches!(timeline.go_to_end(), Err(Error::Diverged(_))));
    timeline.set_traps(breaking(breakpoint(0, scene.address("mark"))));
    (0..5).for_each(|_| assert_eq!(resume(&mut timeline, Forward).cause, StopCause::Trapped));
    for _ in 0..2 {
        assert!(matches!(timeline.go(Motion::Continue, Forward), Err(Error::Diverged(_))));
    }
    assert!(each_hit(&mut timeline, Backward, |_| ()).len() >= 4);
}

#[test]
fn the_kernel_hits_a_watchpoint_as_a_task_starts_and_ends() {
    let scene = Scene::record("ids");
    let (mut timeline, arena) = (scene.open(), scene.address("arena"));
    timeline.set_traps(watching(Range::new(arena, 4), WatchKind::Change));
    assert_eq!(each_hit(&mut timeline, Forward, |it| read(it, arena, 4) == [0; 4]), [false, true]);
}

#[test]
fn the_way_to_a_forked_space_can_be_interrupted() {
    let sandbox = crate::harness::Sandbox::new();
    let script = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done; (:); :";
    sandbox.record(&["-o", "trace", "sh", "-c", script]).run();
    let (scene, settings) = (Scene::recorded_in(sandbox), Settings::default());
    settings.interrupt.store(true, std::sync::atomic::Ordering::Relaxed);
    let child = scene.trace.spaces().last().unwrap().id;
    let error = Timeline::open(&scene.trace, child, &settings).err().unwrap();
    assert_eq!(error.to_string(), "interrupted before that process began");
}
