//! Feeds mutated input to the binaries, under limits on memory, time and output.
//!
//! Each target runs a few cases, or as many as fit in `RETAKE_FUZZ_SECONDS`.

mod archives;
mod arguments;
mod calls;
mod commands;
mod debug_information;
mod filters;
mod mutate;
mod packets;
mod reports;
mod traces;

use crate::harness::{Ending, Outcome, Run, Sandbox};
use fastrand::Rng;
use nix::sys::resource::{Resource, setrlimit};
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// For each process. The inputs are a few megabytes at most, and a replay process reserves 400.
const LIMITS: [(Resource, u64); 3] = [
    (Resource::RLIMIT_DATA, 1 << 30),
    (Resource::RLIMIT_CPU, 20),
    (Resource::RLIMIT_FSIZE, 200 << 20),
];
/// A panic, and what passing each of the limits looks like.
const SYMPTOMS: [&str; 6] = [
    "panicked at",
    "internal error",
    "ran out of memory",
    "the kernel refused memory",
    "a replay process was killed",
    "File too large (os error",
];

/// What went wrong, in a line that is the same each time, and then in full.
struct Finding(String, String);

impl Finding {
    fn new(what: &str, outcome: &Outcome) -> Self {
        Self(what.into(), outcome.to_string())
    }
}

fn limited(command: &mut Command) -> &mut Command {
    let limit = || LIMITS.into_iter().try_for_each(|(it, most)| Ok(setrlimit(it, most, most)?));
    // SAFETY: `setrlimit` is async-signal-safe.
    unsafe { command.pre_exec(limit) }
}

fn judge(outcome: Outcome) -> Result<Outcome, Finding> {
    let text = outcome.text() + &outcome.stderr;
    if let Some(line) = SYMPTOMS.iter().find_map(|it| text[text.find(it)?..].lines().next()) {
        return Err(Finding::new(line, &outcome));
    }
    match outcome.ending {
        Ending::Signal(signal) => Err(Finding::new(&format!("signal {signal}"), &outcome)),
        Ending::Status(_) => Ok(outcome),
    }
}

/// For a command that passes a program's bytes on as they are.
fn survives(command: &mut Command) -> Result<Outcome, Finding> {
    judge(limited(command).run())
}

/// For a command whose output is fit for a terminal, whatever it was given.
fn behaves(command: &mut Command) -> Result<Outcome, Finding> {
    let outcome = survives(command)?;
    let is_raw = |line: &&str| line.contains(|it: char| it.is_control() && it != '\t');
    match (outcome.text() + &outcome.stderr).split('\n').find(is_raw) {
        Some(line) => Err(Finding("a control character".into(), format!("{line:?}\n{outcome}"))),
        None => Ok(outcome),
    }
}

fn seconds() -> Option<u64> {
    Some(super::setting("RETAKE_FUZZ_SECONDS", 0)).filter(|it| *it > 0)
}

/// Runs `case`, which returns a word for how its input fared. The answer counts those words.
fn campaign(
    sandbox: &Sandbox,
    quick_cases: usize,
    mut case: impl FnMut(&mut Rng) -> Result<String, Finding>,
) -> BTreeMap<String, usize> {
    let deadline = seconds().map(|it| Instant::now() + Duration::from_secs(it));
    let goes_on = |done: &usize| {
        *done < quick_cases || deadline.is_some_and(|deadline| Instant::now() < deadline)
    };
    let (mut dice, mut tally, mut findings) = (super::dice(), BTreeMap::new(), BTreeMap::new());
    for _ in (0..).take_while(goes_on) {
        match case(&mut dice.fork()) {
            Ok(word) => *tally.entry(word).or_default() += 1,
            Err(Finding(what, details)) => {
                let describe = || format!("{details}\n{}", super::keep(sandbox));
                findings.entry(what).or_insert_with(describe);
            }
        }
    }
    println!("{} cases: {tally:?}", tally.values().sum::<usize>());
    findings.iter().for_each(|(what, details)| println!("=== {what}\n{details}"));
    assert!(findings.is_empty(), "{:#?}", findings.keys());
    tally
}

fn status(outcome: &Outcome) -> String {
    format!("{:?}", outcome.ending)
}

/// A fuzzer whose input is all refused at the door, or all harmless, proves nothing.
#[track_caller]
fn assert_reached(tally: &BTreeMap<String, usize>, statuses: &[i32]) {
    for status in statuses {
        assert!(tally.contains_key(&format!("{:?}", Ending::Status(*status))), "{tally:?}");
    }
}

#[test]
fn each_symptom_is_noticed() {
    let sandbox = Sandbox::new();
    let is_found = |script: &str| behaves(sandbox.command("sh").args(["-c", script])).is_err();
    assert!(!is_found("echo fine; exit 4"));
    assert!(is_found("echo 'thread panicked at a.rs:1' >&2; exit 101"));
    assert!(is_found("kill -ABRT $$"));
    assert!(is_found(r"printf '\033[2J'"));
    assert!(is_found("trap '' XFSZ; truncate -s 200M large; replay completions bash >>large"));
}
