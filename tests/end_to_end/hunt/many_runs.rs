//! The loop of `--until-fail` and `--runs`, with programs that fail when they are told to.

use super::{json, last_line, record};
use crate::harness::{Ending, Outcome, Run, Sandbox, Shell, wait_until};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;
use std::fs;

/// Sets `n` to the number of the run, given one job.
const COUNT: &str = "echo >>count; n=$(wc -l <count)";

fn hunt(sandbox: &Sandbox, options: &str, script: &str) -> Outcome {
    let mut command = sandbox.record(&Vec::from_iter(options.split_whitespace()));
    command.args(["sh", "-c", &format!("{COUNT}; {script}")]).run()
}

fn entries(sandbox: &Sandbox, folder: &str) -> BTreeSet<String> {
    let names = fs::read_dir(sandbox.path(folder)).unwrap().map(|it| it.unwrap().file_name());
    names.map(|name| name.into_string().unwrap()).collect()
}

#[test]
fn the_first_failure_alone_is_shown_and_kept() {
    let sandbox = Sandbox::new();
    let script = "echo out $n; printf 'error %s' $n >&2; [ $n != 4 ] || exit 7";
    let caught =
        hunt(&sandbox, "--until-fail 9 --seed 100 -o a/trace", script).exits(7).prints("out 4\n");
    assert_eq!(caught.program_stderr(), "error 4\n");
    assert_eq!(last_line(&caught), "record: run 4 of 9 exited with 7, with seed 103");
    assert_eq!(entries(&sandbox, "a"), ["trace".into()].into());
    sandbox.replay(&["run", "a/trace"]).run().exits(0).prints("out 4\n");
}

#[test]
fn failure_means_what_it_does_for_one_run() {
    for (options, script, ending) in [
        ("--timeout 2", "[ $n != 2 ] || sleep 1000", Ending::Status(124)),
        ("", "[ $n != 2 ] || kill -TERM $$", Ending::Signal(15)),
        ("--ok-status 1", "exit $n", Ending::Status(2)),
        ("--keep-if-output ^2$", "echo $n", Ending::Status(0)),
    ] {
        let sandbox = Sandbox::new();
        hunt(&sandbox, &format!("--until-fail 5 -o trace {options}"), script)
            .ends(ending)
            .mentions("run 2 of 5");
        sandbox.replay_trace().exits(0);
    }
}

#[test]
fn finding_nothing_leaves_nothing_and_says_what_that_shows() {
    let sandbox = Sandbox::new();
    let passed =
        hunt(&sandbox, "--until-fail 30 --jobs 4 -o a/b/trace", "echo $n").exits(0).prints("");
    passed
        .mentions("fewer than 9.5% of runs")
        .mentions("store buffering")
        .mentions("no failure in 30 runs");
    assert_eq!(fs::read(sandbox.path("count")).unwrap().len(), 30);
    assert!(!sandbox.path("a").exists());
}

#[test]
fn other_jobs_are_ended_when_one_fails() {
    let sandbox = Sandbox::new();
    let script = "if mkdir first; then echo $$ >pid; exec sleep 1000; fi; until [ -s pid ]; do :; done; exit 3";
    hunt(&sandbox, "--until-fail 2 --jobs 2 -o trace", script).exits(3);
    let stat = format!("/proc/{}/stat", fs::read_to_string(sandbox.path("pid")).unwrap().trim());
    wait_until("the other run is gone", || {
        fs::read_to_string(&stat).ok().is_none_or(|it| it.contains(") Z"))
    });
}

#[test]
fn each_run_reads_the_same_file_and_gets_the_same_signals() {
    let sandbox = Sandbox::new();
    sandbox.write("input", "skipped\nwanted\n");
    let script = r#"trap '' HUP; grep ^SigBlk /proc/self/status >blocked; read first
        record --until-fail 3 sh -c 'read line; [ $line = wanted ] && kill -HUP $$ && grep -qf blocked /proc/self/status'"#;
    sandbox.shell(&format!("exec <input; {script}")).mentions("no failure in 3 runs");
    sandbox
        .shell("echo lost | { sleep 1; record --until-fail 1 cat; }")
        .mentions("read nothing from the pipe");
}

#[test]
fn shards_share_no_seed() {
    let seeds = |shard: &str| {
        let outcome =
            record(&Sandbox::new(), &format!("--runs 3 --json --seed 10 --shard {shard} false"));
        json(&outcome.exits(1))["groups"][0]["seeds"].clone()
    };
    assert_eq!(
        [seeds("1/2"), seeds("2/2")],
        [["10", "12", "14"], ["11", "13", "15"]].map(serde_json::Value::from)
    );
}

#[test]
fn failures_are_grouped_by_how_and_where() {
    let sandbox = Sandbox::new();
    let source = "#include <assert.h>\n#include <stdlib.h>\nint main(int count, char **words) {\n\
        int n = atoi(words[1]);\nassert(n % 4 != 0);\nassert(n != 3);\n\
        if (n == 5) *(volatile int *)0 = 1;\nreturn 0;\n}\n";
    sandbox.write("ways.c", source);
    sandbox.shell("git init -q; gcc -g ways.c -o ways");
    let outcome =
        hunt(&sandbox, "--runs 10 --json -o groups", "echo noise; exec ./ways $n").exits(1);
    let result = json(&outcome);
    assert_eq!([&result["runs"], &result["failures"]], [10, 4]);
    let groups = result["groups"].as_array().unwrap();
    let summary =
        |it: &serde_json::Value| format!("{} {} {}", it["count"], it["kind"], it["locations"]);
    let wanted = [
        r#"2 "assertion" ["ways.c:5"]"#,
        r#"1 "assertion" ["ways.c:6"]"#,
        r#"1 "signal" ["ways.c:7"]"#,
    ];
    assert_eq!(Vec::from_iter(groups.iter().map(summary)), wanted);
    let interval =
        [0, 1].map(|end| (groups[0]["interval"][end].as_f64().unwrap() * 1000.0).round());
    assert_eq!((groups[0]["rate"].as_f64(), interval), (Some(0.2), [25.0, 556.0]));
    assert_eq!(entries(&sandbox, "groups").len(), 3);
    for group in groups {
        sandbox.replay(&["run", group["trace"].as_str().unwrap()]).run().exits(0).prints("noise\n");
    }
    let table = record(&sandbox, "--runs 2 ./ways 3").exits(1);
    table.shows(&[
        "2 of 2 runs failed: 100% (95% confidence: 16% to 100%)",
        "SIGABRT",
        "ways.c:6",
        "run 1, seed",
    ]);
}

#[test]
fn hangs_are_grouped_by_where_threads_wait() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nint main(int count, char **words) {\n\
        if (*words[1] == '2') pause();\nelse sleep(1000);\nreturn 0;\n}\n";
    sandbox.write("hang.c", source);
    sandbox.shell("git init -q; gcc -g hang.c -o hang");
    let script = "for n in 1 2 3; do mkdir $n && exec ./hang $n; done";
    let result = json(&hunt(&sandbox, "--runs 3 -j 3 --json --timeout 3", script).exits(1));
    let summary =
        |it: &serde_json::Value| format!("{} {} {}", it["count"], it["kind"], it["locations"]);
    let groups = Vec::from_iter(result["groups"].as_array().unwrap().iter().map(summary));
    assert_eq!(groups, [r#"2 "hang" ["main at hang.c:4"]"#, r#"1 "hang" ["main at hang.c:3"]"#]);
}

#[test]
fn an_interrupt_is_no_failure_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let job =
        sandbox.record(&["--until-fail", "1000000", "-o", "a/trace", "sh", "-c", COUNT]).start();
    wait_until("runs have ended", || fs::read(sandbox.path("count")).is_ok_and(|it| it.len() > 2));
    job.signal(Signal::SIGTERM);
    job.wait().ends(Ending::Signal(libc::SIGTERM)).mentions("no failure in");
    assert!(!sandbox.path("a").exists());
}

#[test]
fn a_terminal_shows_progress_and_a_run_that_hangs_is_kept() {
    let sandbox = Sandbox::new();
    let mut shell = Shell::start(&sandbox);
    shell.type_keys(&format!(
        "record --until-fail 50 -o trace sh -c '{COUNT}; echo $n; [ $n != 3 ] || sleep 1000'\n"
    ));
    shell.expect("run 3 of 50, ");
    shell.expect(" runs/s, ");
    shell.expect("run 3 seems to hang");
    shell.type_keys("\x03");
    shell.expect("had not ended");
    assert_eq!(shell.status(), 130);
    sandbox.replay_trace().exits(0).prints("3\n");
}

#[test]
fn what_cannot_work_is_refused_before_any_run() {
    let sandbox = Sandbox::new();
    sandbox.write("taken", "");
    for (options, words) in [
        ("--until-fail 0", "from 1 to"),
        ("--until-fail 2 --runs 2", "cannot be used with"),
        ("--until-fail 2 --json", "cannot be used with"),
        ("--jobs 2", "--until-fail"),
        ("--runs 2 --jobs 0", "1..=256"),
        ("--runs 2 --shard 0/2", "as in 2/4"),
        ("--runs 2 --shard 3/2", "as in 2/4"),
        ("--until-fail 2 -o taken", "already exists"),
        ("--runs 2 -o taken", "a folder for traces"),
    ] {
        let refused = hunt(&sandbox, options, "true").exits(125);
        assert!(refused.stderr.contains(words), "{refused}");
    }
    assert!(!sandbox.path("count").exists());
    record(&sandbox, "--until-fail 5 ./absent").exits(127).mentions("was not found");
}
