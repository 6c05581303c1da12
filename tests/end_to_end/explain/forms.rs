//! The text, the prompt, the report, and progress on a terminal.

use super::{MISTAKES, STATUSES, Subject, claims, text};
use crate::harness::{Run, Shell, marked_line};
use crate::report::parsed;

#[test]
fn each_moment_opens_at_its_line_in_its_thread() {
    let subject = Subject::mistakes("-O0");
    subject.record("lost_update");
    let explained = subject.explain("lost_update");
    let interleaving = explained["sections"][1]["claims"].as_array().unwrap();
    assert_eq!(interleaving.len(), 3, "{explained:#}");
    for claim in interleaving {
        let words =
            ["./lost_update", "-q", "--batch", "--at", text(&claim["moment"]), "-ex", "bt 1"];
        let line = text(&claim["location"]).rsplit('/').next().unwrap();
        subject.sandbox.replay(&words).run().exits(0).shows(&[line]);
    }

    let [reads, intrudes] = ["READS_HITS", "INTRUDES"].map(|it| marked_line(MISTAKES, it));
    let printed = subject.sandbox.replay(&["explain", "./lost_update"]).run().exits(0).text();
    let column = |part: &str| printed.lines().find_map(|it| it.find(part)).expect(&printed);
    assert!(
        column(&format!("{intrudes} changes")) > column(&format!("{reads} reads")) + 40,
        "{printed}"
    );

    let commands = ["-ex", "explain", "-ex", "goto #3", "-ex", "print hits"];
    let outcome = subject.sandbox.replay(&["./lost_update", "-q", "--batch"]).args(commands).run();
    outcome.exits(0).shows(&["A lost update", "goto #N", "hits++;", "$1 = 0"]);
}

#[test]
fn a_report_has_the_explanation_without_the_values() {
    let subject = Subject::mistakes("-O2");
    subject.record("bad_status");
    let report =
        |option| subject.sandbox.replay(&["report", "--explain", option, "./bad_status"]).run();
    let explanation = &parsed(&report("--json").exits(0))[0]["explanation"];
    assert_eq!(explanation["cause"], "wrong_value");
    assert!(claims(explanation).all(|it| it["values"].is_null()), "{explanation:#}");
    let line = marked_line(MISTAKES, "MISCOUNTS");
    let printed = report("--github").exits(0).shows(&["Explanation:", &line]).text();
    assert!(!printed.contains("length = 120"), "{printed}");
}

#[test]
fn no_form_of_a_report_lets_an_explanation_command_the_runner() {
    let subject = Subject::build(STATUSES, "gcc -O0");
    subject.record("late");
    let report = |options: &[&str]| {
        let mut command = subject.sandbox.replay(&["report", "--explain", "./late"]);
        let outcome = command.args(options).run().exits(0);
        assert!(!outcome.text().contains("##["), "{outcome}");
        outcome
    };
    report(&[]).shows(&["Explanation:", r"#\x23[error]"]);
    let annotated = report(&["--github"]).text();
    let is_cause = |line: &&str| line.starts_with("::error ") && line.contains("%0AHere ");
    assert_eq!(annotated.lines().filter(is_cause).count(), 1, "{annotated}");
    let reports = parsed(&report(&["--json"]));
    let mut sources = claims(&reports[0]["explanation"]).map(|it| text(&it["source"]));
    assert!(sources.any(|it| it.contains("##[error]")), "{reports:?}");
}

#[test]
fn hundreds_of_threads_take_a_few_lines() {
    let subject = Subject::mistakes("-O2");
    subject.record("crowd");
    let outcome = subject.sandbox.replay(&["explain", "./crowd"]).run().exits(0);
    let printed = outcome
        .shows(&["nobody had written", "Where the other threads stood", " more threads"])
        .text();
    assert!(printed.lines().count() <= 30, "{printed}");
}

#[test]
fn it_shows_progress_and_stops_for_ctrl_c() {
    let subject = Subject::mistakes("-O2");
    subject.record("long_run");
    let mut shell = Shell::start(&subject.sandbox);
    shell.type_keys("replay -q ./long_run\n");
    shell.expect("(replay)");
    shell.type_keys("explain\n");
    shell.expect("explaining: ");
    shell.type_keys("\x03");
    shell.expect("nterrupted");
    shell.type_keys("print 6 * 7\n");
    shell.expect("= 42");
}
