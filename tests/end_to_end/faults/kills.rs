//! Whatever SIGKILL hits, and whenever, the trace replays to its cut and tells the truth.

use super::raw_trace::{RawTrace, Section};
use super::stepper::{Landmark, Stepper};
use crate::harness::{Build, Ending, Job, Outcome, Run, Sandbox, wait_until};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use retake_trace_format::Trace;
use retake_trace_format::index::{Birth, Entry, Task};
use retake_trace_format::record::{Record, Stream};
use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

/// Several flushes fit in it.
const MILLISECONDS: u64 = 150;

/// The arguments of `record`, and the most that one `write` of that program prints.
const PROGRAMS: [(&[&str], usize); 7] = [
    (&["--threads=serial", "./busy", "threads"], 40),
    (&["--threads=parallel", "./busy", "threads"], 40),
    (&["./busy", "forks"], 40),
    (&["./busy", "vforks"], 40),
    (&["./busy", "shared"], 40),
    (&["./busy", "flood"], 60_000),
    (&["sh", "-c", "for n in 1 2 3 4 5 6; do ./busy once 0 | cat | tr a-f A-F; done"], 40),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Recorder,
    Process,
    Group,
}

#[derive(Clone, Copy, Debug)]
enum Time {
    /// This long after the first output.
    Clock(Duration),
    /// This many stops after that many of a landmark.
    Call(Landmark, u32, u32),
}

fn choose_time(dice: &mut Rng, victim: Victim) -> Time {
    // Small numbers are the likelier, since what follows a landmark is often short.
    let below = |dice: &mut Rng, bits: u32| {
        let bits = dice.u32(1..=bits);
        dice.u32(..1 << bits)
    };
    match dice.u8(..8) {
        0 => Time::Call(Landmark::Start, 1, below(dice, 9)),
        1 if victim != Victim::Process => Time::Call(Landmark::Closing, 1, dice.u32(..32)),
        1..=3 => Time::Call(Landmark::Birth, 1 + below(dice, 5), below(dice, 8)),
        4 => Time::Call(Landmark::Exit, 1 + below(dice, 4), below(dice, 4)),
        _ => Time::Clock(Duration::from_micros(dice.u64(..MILLISECONDS * 1000))),
    }
}

/// Those that the recorder traces, oldest first. It cannot reap one while it is held, and ids are
/// not reused in the moment for which it is not.
fn recorded_processes(job: &Job) -> Vec<Pid> {
    let tracer = format!("TracerPid:\t{}\n", job.pid());
    let traced = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&tracer).then_some(Pid::from_raw(pid))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(traced).collect()
}

/// Returns whether there was anything to kill.
fn strike(job: &Job, victim: Victim, dice: &mut Rng) -> bool {
    match victim {
        Victim::Recorder => kill(job.pid(), Signal::SIGKILL).is_ok(),
        Victim::Group => killpg(job.pid(), Signal::SIGKILL).is_ok(),
        Victim::Process => {
            let processes = recorded_processes(job);
            // The newest is the one in the middle of its birth.
            let chosen = if dice.bool() { processes.last() } else { dice.choice(&processes) };
            let is_hit = chosen.is_some_and(|pid| kill(*pid, Signal::SIGKILL).is_ok());
            thread::sleep(Duration::from_millis(dice.u64(..3)));
            is_hit
        }
    }
}

/// `None` if the victim had not yet begun, or had ended.
fn record_and_kill(
    sandbox: &Sandbox,
    arguments: &[&str],
    victim: Victim,
    dice: &mut Rng,
) -> Option<Outcome> {
    let mut record = sandbox.record(&["-o", "trace"]);
    record.args(dice.bool().then_some("--wait")).args(arguments).arg(MILLISECONDS.to_string());
    let time = choose_time(dice, victim);
    println!("{victim:?} at {time:?}: {:?}", record.get_args());
    let (job, is_hit);
    match time {
        Time::Clock(delay) => {
            job = record.start();
            job.wait_for_output("\n");
            thread::sleep(delay);
            is_hit = job.ending().is_none() && strike(&job, victim, dice);
        }
        Time::Call(landmark, count, stops) => {
            let mut stepper;
            (job, stepper) = Stepper::start(&mut record);
            stepper.run_to(landmark, count);
            (0..stops).map_while(|_| stepper.step()).count();
            is_hit = strike(&job, victim, dice);
            stepper.release();
        }
    }
    wait_until("every process has ended", || job.session_size() == 0);
    is_hit.then(|| job.wait())
}

fn logged_output(trace: &Trace) -> u64 {
    let mut total = 0;
    for space in trace.spaces() {
        let add = |_, record: Record| {
            if let Record::Output { stream: Stream::Stdout, length, .. } = record {
                total += length;
            }
            None::<()>
        };
        trace.find_record(space.id, add).unwrap();
    }
    total
}

/// Whether `replayed` is `real` but for one gap of at most `longest_gap` bytes, which is the last
/// write of a process that was killed. Unless it `is_whole`, it may also end early.
fn is_consistent(real: &[u8], replayed: &[u8], longest_gap: usize, is_whole: bool) -> bool {
    let common = real.iter().zip(replayed).take_while(|(a, b)| a == b).count();
    (common..=real.len().min(common + longest_gap)).any(|resumed| {
        let (real, replayed) = (&real[resumed..], &replayed[common..]);
        if is_whole { real == replayed } else { real.starts_with(replayed) }
    })
}

/// Returns what kind of trace was left.
fn check(sandbox: &Sandbox, recorded: &Outcome, victim: Victim, longest: usize) -> &'static str {
    let has_header = fs::metadata(sandbox.path("trace/index")).is_ok_and(|it| it.len() > 0);
    let complains = recorded.messages().iter().any(|it| {
        !["outlived the command", "killed before it could start"].iter().any(|ok| it.contains(ok))
    });
    assert!(!complains && recorded.ending != Ending::Signal(libc::SIGABRT), "{recorded}");
    if !has_header {
        assert_eq!(recorded.stdout, b"", "{recorded}");
        sandbox.replay_trace().exits(4);
        return "none, and the program never ran";
    }
    let replayed = sandbox.replay_trace().exits(0);
    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    assert!(trace.is_finished() || victim != Victim::Process, "{recorded}");
    assert_eq!(replayed.stdout.len() as u64, logged_output(&trace), "{replayed}");
    let is_whole = trace.is_finished() && trace.processes().iter().all(|it| !it.let_go);
    let gap = if victim == Victim::Process { longest } else { 0 };
    let is_true = is_consistent(&recorded.stdout, &replayed.stdout, gap, is_whole);
    assert!(is_true, "{replayed}\n{recorded}");
    sandbox.replay(&["events", "./trace"]).run().exits(0);
    sandbox.replay(&["report", "./trace"]).run().exits(0);
    match (trace.is_finished(), replayed.stdout.is_empty()) {
        (true, _) => "finished",
        (false, true) => "cut before any output",
        (false, false) => "cut after some output",
    }
}

#[test]
fn every_trace_replays_to_its_cut() {
    let sandbox = Sandbox::new();
    sandbox.build("faults/busy.c", Build::Pie);
    let (kills, mut dice) = (super::setting("RETAKE_TEST_KILLS", 21) as usize, super::dice());
    let (mut done, mut tally) = (0, BTreeMap::<_, u32>::new());
    while done < kills {
        // The two counts have no common factor, so each victim meets each program.
        let (arguments, longest) = PROGRAMS[done % PROGRAMS.len()];
        let victim = [Victim::Recorder, Victim::Process, Victim::Group][done % 3];
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        if let Some(recorded) = record_and_kill(&sandbox, arguments, victim, &mut dice.fork()) {
            let left =
                super::keeping_failure(&sandbox, || check(&sandbox, &recorded, victim, longest));
            *tally.entry((victim, left)).or_default() += 1;
            done += 1;
        }
    }
    tally.iter().for_each(|((victim, left), count)| println!("{count} x {victim:?}: {left}"));
}

#[test]
fn a_process_that_is_killed_in_its_exec_is_not_called_unreadable() {
    let sandbox = Sandbox::new();
    for readings in 1..=3 {
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        let (job, mut stepper) = Stepper::start(&mut sandbox.record_script("exec true"));
        stepper.run_to(Landmark::Birth, 2);
        stepper.run_to(Landmark::Registers, readings);
        let process = recorded_processes(&job)[0];
        kill(process, Signal::SIGKILL).unwrap();
        wait_until("it has died", || fs::read_link(format!("/proc/{process}/exe")).is_err());
        stepper.release();
        let recorded = job.wait().ends(Ending::Signal(libc::SIGKILL));
        assert!(recorded.messages().is_empty(), "{recorded}");
        sandbox.replay_trace().exits(0);
    }
}

/// The index runs ahead of the cut, by up to one flush.
#[test]
fn a_process_that_was_born_past_the_cut_is_not_the_one_to_debug() {
    let sandbox = Sandbox::new();
    let script = "echo $$; read -r line; (exit 1); exit 2";
    let (input, typed) = std::io::pipe().unwrap();
    let job = sandbox.record_script(script).stdin(input).start();
    job.wait_for_output("\n");
    wait_until("the line is flushed", || !sandbox.replay_trace().stdout.is_empty());
    drop(typed);
    let shell = job.wait().exits(2).text();

    let mut trace = RawTrace::read(&sandbox.path("trace"));
    let is_fork = |section: &Section| {
        let entry = postcard::from_bytes(&section.body);
        matches!(entry, Ok(Entry::Task(Task { birth: Birth::Process { .. }, .. })))
    };
    trace.index.truncate(trace.index.iter().rposition(is_fork).unwrap() + 1);
    trace.is_finished = false;
    trace.write(&sandbox.path("cut"));
    assert_eq!(Trace::open(&sandbox.path("cut")).unwrap().processes().len(), 2);
    let debugged = sandbox.replay(&["--batch", "--at", "end", "./cut"]).run().exits(0);
    debugged.shows(&[&format!("Debugging process {}", shell.trim())]);
    sandbox.replay(&["report", "./cut"]).run().exits(0);
}

#[test]
fn output_that_was_never_printed_is_inconsistent() {
    let real = b"one two three";
    assert!(is_consistent(real, b"one three", 4, true) && is_consistent(real, b"one t", 0, false));
    for (replayed, gap, is_whole) in [
        (&b"one three"[..], 3, true),
        (b"one two", 4, true),
        (b"one too", 4, false),
        (b"one two three four", 9, false),
    ] {
        assert!(!is_consistent(real, replayed, gap, is_whole), "{}", replayed.escape_ascii());
    }
}
