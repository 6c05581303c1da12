//! `record --keep-last`, `--snapshot-every` and `replay save`.

use super::{debug, info, line, record, replay, requests, server, snapshots};
use crate::harness::{Ending, Job, Outcome, Run, Sandbox, files_under, wait_until};
use nix::sys::signal::Signal;
use retake_trace_format::{KeyframeId, SpaceId, Trace};
use std::fs;
use std::os::unix::fs::MetadataExt;

/// The replay must print a run of the recorded requests. Returns those.
#[track_caller]
fn replayed_requests(sandbox: &Sandbox, trace: &str, printed: &str) -> Vec<(u64, u64)> {
    let replayed = replay(sandbox, &format!("run {trace}")).exits(0);
    assert!(printed.contains(&replayed.text()), "{replayed}");
    requests(&replayed.text())
}

/// Whether the first request is gone. The ways to recent forks can keep it for longer than the origin.
fn has_dropped(sandbox: &Sandbox) -> bool {
    let start = Trace::open(&sandbox.path("trace")).and_then(|it| it.history_start(SpaceId(0)));
    start.is_ok_and(|keyframe| keyframe.is_some_and(|it| it.printed > 0))
}

fn start(sandbox: &Sandbox, options: &str) -> Job {
    let mut record = sandbox.record(&["-o", "trace"]);
    record.args(options.split(' ')).args(["./server", "600000"]).start()
}

#[test]
fn the_last_part_stays_and_all_else_goes() {
    let sandbox = server();
    let recorded = record(&sandbox, "--keep-last 0.4 ./server 7000").exits(0).shows(&["done"]);
    assert_eq!(recorded.messages(), [""; 0]);
    let (all, kept) =
        (requests(&recorded.text()), replayed_requests(&sandbox, "trace", &recorded.text()));
    let [first, last] = [kept[0], kept[kept.len() - 1]];
    assert!(last == all[all.len() - 1] && kept.len() < all.len() / 2, "{first:?} to {last:?}");
    // No request that was served in the last 0.4 s is missing.
    assert!(all[first.0 as usize - 2].1 <= last.1 - 400 + 50, "{first:?} to {last:?}");
    replay(&sandbox, "run trace").shows(&["the idle child saw 0"]).mentions("before its history");

    // Each request has a thread, each eighth a file, and each sixteenth a process.
    let trace = Trace::open(&sandbox.path("trace")).unwrap();
    assert!(trace.tasks().len() < all.len() * 2 / 3, "{} of {}", trace.tasks().len(), all.len());
    assert!(trace.processes().len() < all.len() / 16 * 3 / 4 + 2);
    assert!(trace.files().len() < all.len() / 8 * 3 / 4 + 12, "{}", trace.files().len());
    let listed = trace.parts().unwrap().into_iter().map(|it| sandbox.path("trace").join(it.name));
    let mut listed: Vec<_> = listed.collect();
    listed.sort();
    assert_eq!(files_under(&sandbox.path("trace")), listed);
    for command in ["events", "order", "order --sync --limit 50", "info --inputs", "report"] {
        replay(&sandbox, &format!("{command} trace")).exits(0);
    }
}

#[test]
fn a_size_keeps_that_much_of_the_log() {
    let sandbox = server();
    let job = start(&sandbox, "--keep-last 30k");
    job.wait_for_output("request 400 ");
    wait_until("the start has been dropped", || has_dropped(&sandbox));
    job.signal(Signal::SIGTERM);
    let recorded = job.wait().ends(Ending::Signal(libc::SIGTERM));
    assert!(replayed_requests(&sandbox, "trace", &recorded.text())[0].0 > 1);
    assert!(info(&sandbox, "trace")["bytes"]["logs"].as_u64().unwrap() >= 30_000);
}

#[test]
fn a_snapshot_holds_changed_pages_only() {
    let sandbox = server();
    let recorded = record(&sandbox, "--snapshot-every 50ms ./server 1000").exits(0);
    sandbox.replay_trace().repeats(&recorded);
    let packs = files_under(&sandbox.path("trace/keyframes"));
    let packs = packs.iter().filter(|it| it.extension().unwrap() == "pages");
    let sizes: Vec<_> = packs.map(|it| it.metadata().unwrap().len()).collect();
    // Two megabytes that cannot be compressed are written once. A snapshot may find half of them.
    let large = sizes.iter().filter(|it| **it > 900 << 10).count();
    assert!(sizes.len() > 3 && (1..=2).contains(&large), "{sizes:?}");
}

#[test]
fn a_crash_is_explained_from_what_is_kept() {
    let sandbox = server();
    record(&sandbox, "--keep-last 0.2 --timeout 60 ./server 3000 crash")
        .ends(Ending::Signal(libc::SIGSEGV));
    let start = info(&sandbox, "trace")["processes"][0]["history_start"]["moment"].take();
    let start = start.as_str().unwrap();
    let late = format!("The history starts at {start}");
    replay(&sandbox, "explain trace").exits(0).shows(&[&line("CRASHES"), &line("CORRUPTS"), &late]);
    replay(&sandbox, "why -e divisor trace").exits(0).shows(&["before the start of the history"]);

    let at_failure = |commands: &[&str]| debug(&sandbox, "--at failure trace", commands);
    at_failure(&["info threads", "thread apply all bt"]).exits(0).shows(&[
        &line("CRASHES"),
        "\"sleeper\"",
        "\"in-handler\"",
        "wait_in_handler",
    ]);
    at_failure(&["reverse-continue", "when"]).exits(0).shows(&["start of the history", start]);
    for command in ["last-write divisor", "goto 0:1:401000", "start"] {
        let outcome = at_failure(&[command]).exits(1);
        assert!(outcome.stderr.contains("before the start of the history"), "{outcome}");
    }
    replay(&sandbox, "run --from 0:1:401000 trace")
        .exits(2)
        .mentions("before the start of the history");

    let races = replay(&sandbox, "races --json trace").exits(0);
    let races: serde_json::Value = serde_json::from_slice(&races.stdout).unwrap();
    let names: Vec<_> =
        races["races"].as_array().unwrap().iter().map(|it| &it["variable"]).collect();
    assert!(!names.is_empty() && names.iter().all(|it| *it == "unguarded"), "{races:#}");
    assert!(races["notes"].to_string().contains(start), "{races:#}");
}

#[test]
fn a_hang_shows_who_has_waited_since_before_the_history() {
    let sandbox = server();
    record(&sandbox, "--keep-last 0.1 --timeout 5 ./server 3000 hang").exits(124);
    assert!(has_dropped(&sandbox));
    replay(&sandbox, "explain trace").exits(0).shows(&["wait_for_release", &line("HANGS")]);
    replay(&sandbox, "report trace").exits(0).shows(&["read"]);
}

#[test]
fn a_deadlock_from_before_the_history_is_found() {
    let sandbox = server();
    record(&sandbox, "--keep-last 0.1 --timeout 3 ./server 600000 deadlock").exits(124);
    let explained = replay(&sandbox, "explain --json trace").exits(0);
    let explained: serde_json::Value = serde_json::from_slice(&explained.stdout).unwrap();
    assert_eq!(explained["cause"], "deadlock", "{explained:#}");
    for claim in explained["sections"][0]["claims"].as_array().unwrap() {
        assert!(claim["text"].as_str().unwrap().contains("took before the history"), "{claim}");
        assert!(claim["location"].as_str().unwrap().ends_with(&line("CROSSES")), "{claim}");
        debug(&sandbox, &format!("--at {} trace", claim["moment"].as_str().unwrap()), &[]).exits(0);
    }
}

#[test]
fn a_copy_is_saved_while_the_recording_goes_on() {
    let sandbox = server();
    let job = start(&sandbox, "--keep-last 0.1");
    wait_until("the start has been dropped", || has_dropped(&sandbox));
    let server = Trace::open(&sandbox.path("trace")).map(|it| it.processes()[0].pid as i32);
    let mut last_saved = 0;
    for (pid, name) in
        [(job.pid().as_raw(), "first"), (server.unwrap_or(job.pid().as_raw()), "second")]
    {
        let served = requests(&job.stdout_so_far()).len() as u64;
        replay(&sandbox, &format!("save {pid} -o {name}"))
            .exits(0)
            .mentions("the recording goes on");
        last_saved = replayed_requests(&sandbox, name, &job.stdout_so_far()).pop().unwrap().0;
        assert!(last_saved >= served / 2, "{last_saved} of {served}");
    }
    replay(&sandbox, &format!("save {} -o first", job.pid())).exits(2).mentions("already exists");
    replay(&sandbox, &format!("save {}", std::process::id()))
        .exits(2)
        .mentions("neither `record` nor");
    job.wait_for_output(&format!("request {} ", last_saved + 50));
    job.signal(Signal::SIGTERM);
    let recorded = job.wait();
    replay(&sandbox, &format!("save {}", i32::MAX)).exits(2).mentions("there is no process");
    for name in ["first", "second", "trace"] {
        assert!(!replayed_requests(&sandbox, name, &recorded.text()).is_empty());
    }
}

/// Kills the recorder as soon as `is_time`, which is asked as often as can be.
fn kill_when(sandbox: &Sandbox, mut is_time: impl FnMut() -> bool) -> Outcome {
    let _ = fs::remove_dir_all(sandbox.path("trace"));
    let job = start(sandbox, "--keep-last 20ms");
    job.wait_for_output("request 20 ");
    while !is_time() {
        assert!(job.ending().is_none());
    }
    job.signal(Signal::SIGKILL);
    wait_until("every process has ended", || job.session_size() == 0);
    job.wait()
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).into_iter().flatten().flatten();
    entries.map(|it| it.file_name().into_string().unwrap()).collect()
}

/// Kills recorders until the traces of three show that they were `hit`. All must replay.
fn assert_survives<F: FnMut() -> bool>(
    sandbox: &Sandbox,
    trigger: impl Fn() -> F,
    is_hit: impl Fn() -> bool,
) {
    let mut hits = 0;
    for _ in 0..200 {
        let recorded = kill_when(sandbox, trigger());
        replayed_requests(sandbox, "trace", &recorded.text());
        debug(sandbox, "--at end trace", &["bt"]).exits(0);
        hits += usize::from(is_hit());
        if hits == 3 {
            return;
        }
    }
    panic!("only {hits} kills came at the right time");
}

#[test]
fn what_is_left_after_a_kill_during_a_snapshot_replays() {
    let sandbox = server();
    let has_draft = || names_in(&sandbox, "trace/keyframes").iter().any(|it| it.ends_with(".tmp"));
    assert_survives(&sandbox, || has_draft, has_draft);
}

#[test]
fn what_is_left_after_a_kill_during_a_drop_replays() {
    let sandbox = server();
    let index = || fs::metadata(sandbox.path("trace/index")).map_or(0, |it| it.ino());
    let has_draft = || sandbox.path("trace/index.tmp").exists();
    let has_stray_log = || {
        let trace = Trace::open(&sandbox.path("trace")).unwrap();
        let ids = names_in(&sandbox, "trace/logs").into_iter();
        let mut ids =
            ids.filter_map(|it| it.strip_prefix("0.")?.strip_suffix(".log")?.parse().ok());
        ids.any(|id| {
            !trace.stretches(trace.spaces()[0].id).iter().any(|it| it.contains(KeyframeId(id)))
        })
    };
    let trigger = || {
        let (mut first, index, has_draft) = (None, &index, &has_draft);
        move || has_draft() || *first.get_or_insert_with(index) != index()
    };
    assert_survives(&sandbox, trigger, || has_draft() || has_stray_log());
}

#[test]
fn a_process_that_cannot_fork_is_recorded_on_with_a_notice() {
    let sandbox = Sandbox::unprivileged();
    let script = "ulimit -p 1; i=0; while [ $i -lt 60000 ]; do i=$((i + 1)); done; echo $i";
    let recorded =
        sandbox.record(&["--keep-last", "8ms", "-o", "trace", "dash", "-c", script]).run();
    let recorded =
        recorded.exits(0).mentions("a snapshot could not be taken: the process cannot fork");
    sandbox.replay_trace().exits(0).prints(&recorded.text());
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    let sandbox = server();
    for options in [
        "--keep-last 0",
        "--keep-last soon",
        "--snapshot-every 5G",
        "--keep-last 1m --keep-if-output x",
    ] {
        assert!(!record(&sandbox, &format!("{options} ./server 1")).exits(125).stderr.is_empty());
    }
    record(&sandbox, "--keep-last 1h ./server 1").exits(0);
    assert_eq!(snapshots(&sandbox, "trace"), [""; 0]);
}
