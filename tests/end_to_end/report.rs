//! `replay report`.

use crate::harness::{Build, Ending, Outcome, Run, Sandbox, marked_line, poll, testprogs};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::fs;

const STUCK: &str = "debugging/stuck.c";

#[track_caller]
pub fn parsed(outcome: &Outcome) -> Vec<Value> {
    serde_json::from_slice(&outcome.stdout).unwrap_or_else(|why| panic!("{why}: {outcome}"))
}

#[track_caller]
fn only_report(sandbox: &Sandbox) -> Value {
    parsed(&sandbox.replay(&["report", "--json", "trace"]).run().exits(0)).remove(0)
}

/// As `marked_line` gives it.
pub fn line_of(location: &Value) -> String {
    let file = location["file"].as_str().unwrap_or_default();
    format!("{}:{}", file.rsplit('/').next().unwrap(), location["line"])
}

pub fn own_line(thread: &Value) -> String {
    let own = thread["frames"].as_array().unwrap().iter().find(|frame| frame["own"] == true);
    own.map_or(String::new(), |frame| line_of(&frame["location"]))
}

#[track_caller]
fn assert_opens_at(sandbox: &Sandbox, report: &Value, line: &str) {
    let open = report["open"].as_str().unwrap();
    sandbox.shell(&format!("{open} --batch -ex 'echo stack:' -ex bt")).shows(&["stack:", line]);
}

/// Records the script until the first thread of its last process has waited for half a second.
fn kill_when_stuck(sandbox: &Sandbox, script: &str, signal: Signal) -> Value {
    let job = sandbox.record_script(script).start();
    job.wait_for_output("stuck");
    let has_waited = || {
        let reports = parsed(&sandbox.replay(&["report", "--json", "trace"]).run());
        let thread = &reports[0]["killed"][0]["threads"][0];
        (thread["call"] == "read" && thread["seconds"].as_f64() > Some(0.5)).then_some(())
    };
    poll(has_waited).expect("the trace should show the wait while it grows");
    job.signal(signal);
    assert_ne!(job.wait().ending, Ending::Status(0));
    only_report(sandbox)
}

#[test]
fn a_crash_has_its_backtrace_and_the_command_that_goes_there() {
    let (sandbox, source) = (Sandbox::new(), "debugging/corrupt.c");
    sandbox.record_program(source, Build::Pie).ends(Ending::Signal(libc::SIGSEGV));
    let line = marked_line(source, "CRASH");
    let parts = [
        "=== corrupt: fatal signal SIGSEGV in thread 1",
        "Command: ./corrupt",
        "Ending:  killed by SIGSEGV",
        "#0  main at ",
        &line,
        "/* CRASH */",
        "replay ./trace --at failure",
    ];
    sandbox.replay(&["report", "trace"]).run().exits(0).shows(&parts);
    let report = only_report(&sandbox);
    assert_eq!(report["failures"][0]["kind"], "signal");
    assert_eq!(line_of(&report["location"]), line);
    assert_opens_at(&sandbox, &report, &line);
}

#[test]
fn a_killed_recorder_leaves_what_each_thread_of_each_process_was_doing() {
    let sandbox = Sandbox::new();
    sandbox.build(STUCK, Build::Pie);
    let report = kill_when_stuck(&sandbox, "true | true; ./stuck threads; true", Signal::SIGKILL);
    let [program, shell] = &report["killed"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(shell["threads"][0]["call"], "wait4", "{report:#}");
    let threads = program["threads"].as_array().unwrap();
    let lines: Vec<_> = threads.iter().map(own_line).collect();
    assert_eq!(lines, ["WAITS", "SPINS", "POLLS"].map(|it| marked_line(STUCK, it)), "{report:#}");
    assert_eq!([&threads[0]["state"], &threads[1]["state"]], ["waiting", "running"]);
    for seconds in [&threads[0]["seconds"], &threads[1]["seconds"]] {
        let seconds = seconds.as_f64();
        assert!(
            seconds > Some(0.5) && seconds <= report["duration_seconds"].as_f64(),
            "{report:#}"
        );
    }
    let parts = ["cut short; thread 2 had spun for ", "had waited ", " s in read(", "  | stuck"];
    sandbox.replay(&["report", "trace"]).run().exits(0).shows(&parts);
    assert_opens_at(&sandbox, &report, &lines[1]);
}

#[test]
fn a_loop_of_short_sleeps_is_one_long_wait() {
    let sandbox = Sandbox::new();
    let job =
        sandbox.record(&["-o", "trace", &sandbox.build(STUCK, Build::Pie), "threads"]).start();
    job.wait_for_output("stuck");
    let has_polled = || {
        let reports = parsed(&sandbox.replay(&["report", "--json", "trace"]).run());
        (reports[0]["killed"][0]["threads"][2]["polling"]["seconds"].as_f64()? > 0.5).then_some(())
    };
    assert!(poll(has_polled).is_some());
}

#[test]
fn sigterm_does_not_hide_the_wait_that_it_ends() {
    for how in ["wait", "handle"] {
        let sandbox = Sandbox::new();
        sandbox.build(STUCK, Build::Pie);
        let report = kill_when_stuck(&sandbox, &format!("exec ./stuck {how}"), Signal::SIGTERM);
        let (thread, line) = (&report["killed"][0]["threads"][0], marked_line(STUCK, "WAITS"));
        assert!(thread["call"] == "read" && thread["seconds"].as_f64() > Some(0.5), "{report:#}");
        assert_eq!(line_of(&report["location"]), line);
        assert_opens_at(&sandbox, &report, &line);
    }
}

#[test]
fn a_plain_status_is_traced_to_the_exit_or_to_a_line_that_the_output_names() {
    let sandbox = Sandbox::new();
    sandbox.record(&["-o", "trace", &sandbox.build(STUCK, Build::Pie), "exit"]).run().exits(3);
    assert_eq!(line_of(&only_report(&sandbox)["location"]), marked_line(STUCK, "EXITS"));

    let sandbox = Sandbox::new();
    sandbox.write("check.py", "one\ntwo\n");
    let outside = tempfile::Builder::new().suffix(".py").tempfile().unwrap();
    fs::write(&outside, "private\n").unwrap();
    let script = format!("echo check.py:2: bad; echo {}:1: x; exit 1", outside.path().display());
    sandbox.record_script(&script).run().exits(1);
    let report = only_report(&sandbox);
    assert_eq!(report["location"]["source"], "two", "{report:#}");
    assert_eq!(report["failures"][0]["message"], "bad");
}

#[test]
fn a_programs_text_is_never_a_command_or_markup() {
    let sandbox = Sandbox::new();
    sandbox.write("a,b%.py", "::error::source ##[error]\n");
    let hostile = "::error::one\n  ::stop-commands::two\r::error::three ##[error]four\n\
        ````\n</details><img src=x>\n\x1b[2J\na,b%.py:1: `five` %0A::error::six ##vso[x]\n";
    sandbox.write("hostile", hostile);
    sandbox.write("summary", "before\n");
    let mut record = sandbox.record(&["-o", "trace", "sh", "-c", "cat hostile; exit 1", hostile]);
    record.run().exits(1);
    for form in [&["report", "--github", "trace"][..], &["report", "--github", "--json", "trace"]] {
        let outcome = sandbox.replay(form).env("GITHUB_STEP_SUMMARY", "summary").run().exits(0);
        let log = outcome.text() + &outcome.stderr;
        let commands: Vec<_> = log.lines().filter(|it| it.trim_start().starts_with("::")).collect();
        let [command] = commands[..] else { panic!("{log}") };
        assert!(command.starts_with("::error file="), "{command}");
        assert!(command.contains("a%2Cb%25.py,line=1,title=sh::") && command.contains("%250A"));
        assert!(["##[", "##vso[", "\r", "\x1b"].iter().all(|it| !log.contains(it)), "{log}");
    }
    assert_eq!(only_report(&sandbox)["location"]["source"], "::error::source ##[error]");

    let summary = fs::read_to_string(sandbox.path("summary")).unwrap();
    let outside_code: String = summary.split("\n`````").step_by(2).collect();
    assert!(summary.starts_with("before\n") && summary.contains("<img"), "{summary}");
    assert!(
        !outside_code.contains("<img") && outside_code.contains("\n`` the output"),
        "{summary}"
    );
}

#[test]
fn a_bad_trace_hides_no_other_and_no_trace_is_no_error() {
    let sandbox = Sandbox::new();
    sandbox.replay(&["report", "traces"]).run().exits(0).prints("").mentions("does not exist");
    sandbox.replay(&["report", "gone.retake"]).run().exits(4);
    fs::create_dir(sandbox.path("traces")).unwrap();
    sandbox.replay(&["report", "--json", "--github", "traces"]).run().exits(0).prints("[]\n");

    sandbox
        .shell("record -o traces/a true; record -o traces/b true; record -o traces/c false || :");
    sandbox.shell("truncate -s 20 traces/b/logs/*");
    let parts = ["=== true: no crash", "=== b: ", "Error: ", "traces/b/logs/", "=== false: "];
    sandbox.replay(&["report", "traces"]).run().exits(4).shows(&parts).mentions("1 of 3");
    let limited = sandbox.replay(&["report", "--json", "--limit", "2", "traces"]).run().exits(4);
    let errors: Vec<_> = parsed(&limited).iter().map(|it| it["error"].is_string()).collect();
    assert_eq!(errors, [true, false], "the one that passed is left out");
}

#[test]
fn endless_output_and_recursion_make_a_short_report() {
    let sandbox = Sandbox::new();
    sandbox.write("deep.c", "int f(int n) { return f(n + 1) + 1; } int main() { return f(0); }");
    sandbox.shell("gcc -g deep.c -o deep");
    sandbox.record_script("seq 400000; printf %900000s end; exec ./deep").run();
    let outcome = sandbox.replay(&["report", "trace"]).run().exits(0);
    let outcome = outcome.shows(&["#15 f at ", "more frames follow", "  | 400000"]);
    assert!(outcome.stdout.len() < 10_000, "{outcome}");
}

#[test]
fn sources_are_found_through_a_map() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("old")).unwrap();
    sandbox.copy(testprogs().join(STUCK), "old/stuck.c");
    sandbox.shell("cd old; gcc -g stuck.c -o ../stuck; cd ..; mv old new");
    sandbox.record(&["-o", "trace", "./stuck", "exit"]).run().exits(3);
    let rule = format!("{}/old=new", sandbox.path("").canonicalize().unwrap().display());
    sandbox
        .replay(&["report", "--source-map", &rule, "trace"])
        .run()
        .exits(0)
        .shows(&["/* EXITS */"]);
}

#[test]
fn a_time_out_is_reported_as_a_hang_and_not_as_a_signal() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(STUCK, Build::Pie);
    sandbox.record(&["--timeout", "3", "-o", "trace", &program]).run().exits(124);
    let parts = ["timed out; thread 1 had waited ", &marked_line(STUCK, "WAITS"), "Notice: "];
    sandbox.replay(&["report", "trace"]).run().exits(0).shows(&parts);
    assert_eq!(only_report(&sandbox)["failures"], Value::Array(Vec::new()));
}
