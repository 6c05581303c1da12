//! `replay index`, `replay trim`, `--from` and `--to`.

use super::{debug, info, line, record, replay, requests, server, snapshots};
use crate::harness::{Ending, Sandbox};
use retake_debugger::timeline::{Settings, Timeline};
use retake_trace_format::{SpaceId, Trace};
use std::fs;

/// The moment at which the server prints the line of a request.
pub fn moment_of(sandbox: &Sandbox, request: u64) -> String {
    let commands = [&format!("goto-output \"request {request} at\""), "when"];
    let text = debug(sandbox, "trace", &commands).exits(0).text();
    let is_moment = |word: &&str| word.parse::<retake_debugger::timeline::Moment>().is_ok();
    text.split([' ', '\n', ',']).rfind(is_moment).unwrap_or_else(|| panic!("{text}")).into()
}

fn numbers(sandbox: &Sandbox, command: &str) -> Vec<u64> {
    requests(&replay(sandbox, command).exits(0).text()).into_iter().map(|it| it.0).collect()
}

/// With at least 60 requests, however slow the machine is.
fn crash(sandbox: &Sandbox) -> u64 {
    let served = (1..).map(|attempt| {
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        let recorded = record(sandbox, &format!("./server {} crash", 500 * attempt));
        requests(&recorded.ends(Ending::Signal(libc::SIGSEGV)).text()).len() as u64
    });
    served.into_iter().find(|count| *count >= 60).unwrap()
}

#[test]
fn an_index_changes_no_answer_and_travels_with_the_trace() {
    let sandbox = server();
    crash(&sandbox);
    let commands = [
        "bt",
        "info threads",
        "print total",
        "last-write divisor",
        "when",
        "goto-output \"request 30 at\"",
        "print total",
        "watch total",
        "reverse-continue",
        "when",
    ];
    let answers =
        |trace: &str| debug(&sandbox, &format!("--at failure {trace}"), &commands).exits(0).text();
    let (before, output) = (answers("trace"), replay(&sandbox, "run trace").exits(0).stdout);
    replay(&sandbox, "index --every 1ms trace").exits(0).mentions("added");
    let moments = snapshots(&sandbox, "trace");
    assert_eq!(answers("trace"), before);
    assert!(replay(&sandbox, "run trace").exits(0).stdout == output);

    replay(&sandbox, "pack trace -o packed.retake").exits(0);
    assert_eq!(
        (snapshots(&sandbox, "packed.retake"), answers("packed.retake")),
        (moments.clone(), before)
    );
    replay(&sandbox, "index packed.retake").exits(2).mentions("is packed");

    // Without the pages it cannot start there, which shows that it did.
    sandbox.shell("rm trace/keyframes/*.pages");
    debug(&sandbox, &format!("--at {} trace", moments.last().unwrap()), &[])
        .exits(4)
        .mentions("missing");
}

#[test]
fn a_trimmed_trace_has_the_same_moments_and_nothing_outside_them() {
    let sandbox = server();
    let served = crash(&sandbox);
    let [from, middle, to] = [20, 30, 40].map(|request| moment_of(&sandbox, request));
    replay(&sandbox, &format!("trim --from {from} --to {to} trace"))
        .exits(0)
        .mentions("trace-trimmed");
    assert_eq!(numbers(&sandbox, "run trace-trimmed"), Vec::from_iter(20..40));
    assert_eq!(
        numbers(&sandbox, &format!("run --from {from} --to {to} trace")),
        Vec::from_iter(20..40)
    );
    assert_eq!(numbers(&sandbox, &format!("run --from {to} trace")), Vec::from_iter(40..=served));
    assert_eq!(numbers(&sandbox, "run --from -1h --to end trace"), Vec::from_iter(1..=served));
    for moment in [&from, &middle, &to] {
        let look = |trace| {
            let commands = ["bt", "print total", "print table[20]", "info threads"];
            debug(&sandbox, &format!("-q --at {moment} {trace}"), &commands).exits(0).text()
        };
        assert_eq!(look("trace-trimmed"), look("trace"));
    }
    let (whole, part) = (info(&sandbox, "trace"), info(&sandbox, "trace-trimmed"));
    assert!(part["bytes"]["logs"].as_u64() < whole["bytes"]["logs"].as_u64());
    assert!(
        part["ending"].is_null() && part["processes"][0]["history_start"]["moment"] == from[..]
    );

    // It can be trimmed again, and needs nothing of its source.
    fs::remove_dir_all(sandbox.path("trace")).unwrap();
    replay(&sandbox, &format!("trim --from {middle} -o again trace-trimmed")).exits(0);
    assert_eq!(numbers(&sandbox, "run again"), Vec::from_iter(30..40));
    replay(&sandbox, &format!("--batch --at {from} again"))
        .exits(2)
        .mentions("before the start of the history");
}

#[test]
fn a_trace_can_be_cut_at_the_first_moment_of_a_thread() {
    let sandbox = server();
    crash(&sandbox);
    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    let mut threads = trace.tasks().iter().filter(|it| it.space == SpaceId(0));
    let mut timeline = Timeline::open(&trace, SpaceId(0), &Settings::default()).unwrap();
    // After the first thread and the two that sleep, each request has one.
    timeline.go_to_start_of(threads.nth(2 + 10).unwrap().id).unwrap();
    let birth = timeline.place().moment;
    assert_eq!(numbers(&sandbox, &format!("run --to {birth} trace")), Vec::from_iter(1..10));
    assert_eq!(numbers(&sandbox, &format!("run --from {birth} trace"))[..2], [10, 11]);
}

#[test]
fn one_process_can_be_kept_without_its_parent() {
    let sandbox = server();
    record(&sandbox, "./server 300").exits(0);
    let idler = info(&sandbox, "trace")["processes"][1]["pid"].to_string();
    replay(&sandbox, &format!("trim -p {idler} -o child trace")).exits(0);
    replay(&sandbox, "run child").exits(0).prints("the idle child saw 0\n");
    debug(&sandbox, "--at end child", &["bt"]).exits(0).shows(&[&idler, "main"]);
    let processes = info(&sandbox, "child")["processes"].take();
    let has_history: Vec<_> =
        processes.as_array().unwrap().iter().map(|it| &it["has_history"]).collect();
    assert_eq!(has_history, [false, true]);
    let parent = &processes[0]["pid"];
    debug(&sandbox, &format!("-p {parent} child"), &[])
        .exits(2)
        .mentions("before the start of the history");
}

#[test]
fn analyses_keep_to_their_window() {
    let sandbox = server();
    let served = crash(&sandbox);
    let [early, late] = [20, served].map(|request| moment_of(&sandbox, request));
    let explained = replay(&sandbox, &format!("explain --from {late} trace")).exits(0);
    explained.shows(&[
        &line("CRASHES"),
        &line("CORRUPTS"),
        &format!("The history starts at {late}"),
        "replay ./trace --at",
    ]);
    let explained = replay(&sandbox, &format!("explain --to {early} trace")).exits(0);
    assert!(!explained.text().contains(&line("CORRUPTS")), "{explained}");
    replay(&sandbox, &format!("races --from {early} --to {late} trace"))
        .exits(0)
        .shows(&["Race on `unguarded`"]);
    replay(&sandbox, &format!("races --from {early} --to {early} trace"))
        .exits(0)
        .shows(&["No races"]);
}

#[test]
fn a_window_that_makes_no_sense_is_refused_and_leaves_nothing() {
    let sandbox = server();
    crash(&sandbox);
    let [early, late] = [5, 10].map(|request| moment_of(&sandbox, request));
    let entries = || fs::read_dir(sandbox.path(".")).unwrap().count();
    let before = entries();
    for (options, words) in [
        (format!("--from {late} --to {early}"), "--to lies before --from"),
        ("--from 0:5:1".into(), "has no moment"),
        ("--from 99999:5:1".into(), "has no moment"),
        (format!("--from {early} -p 1"), "has no process 1"),
        (format!("--from {early} -o server"), "already exists"),
        ("-o nothing".into(), "say what to keep"),
    ] {
        replay(&sandbox, &format!("trim {options} trace")).exits(2).mentions(words);
    }
    assert!(replay(&sandbox, "run --from soon trace").exits(2).stderr.contains("such as -30s"));
    assert_eq!(entries(), before);
}
