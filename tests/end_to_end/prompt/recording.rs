//! The commands that only a recording allows.

use super::{Subject, lines_shown};
use crate::harness::Run;

const VICTIM: &str = "((struct node *)((char *)head - 499 * 48))->next";

#[test]
fn moments_bookmarks_and_undo_lead_back() {
    let subject = Subject::recorded("walk.c", "gcc -O2");
    let moment =
        subject.debug("break @BOTTOM; continue; when").text().lines().last().unwrap().to_owned();
    subject.shows(&format!("goto {moment}"), &["factorial (n=1) at @BOTTOM"]);
    let commands = "tbreak twice; continue; bookmark inner; up; until @AFTER; goto inner; undo; undo; goto end; undo";
    let lines = lines_shown(&subject.debug(&commands.replace("up;", "up 2;")));
    let expected = ["TWICE", "INLINED", "AFTER", "TWICE", "AFTER", "INLINED"]
        .map(|marker| subject.line(marker));
    assert_eq!((&lines[..6], lines.last()), (&expected[..], expected.last()));
    let refused =
        subject.attempt(&[], "undo; goto 0:1:1; goto nowhere; bookmark end").exits(1).stderr;
    assert!(
        ["no motion", "no moment 0:1:1", "neither a bookmark", "another name"]
            .iter()
            .all(|it| refused.contains(it)),
        "{refused}"
    );
}

#[test]
fn the_last_write_and_the_history_name_thread_and_line() {
    let subject = Subject::recorded("corrupt.c", "gcc -O2 -pthread");
    let parts = [
        "thread 2 writes",
        "New value = (struct node *) 0x4141414141414141",
        "set_name",
        "@WRITER",
    ];
    subject.shows(&format!("continue; last-write {VICTIM}"), &parts);
    let parts = [
        "thread 1 in main at ",
        "thread 2 in set_name at @WRITER",
        "-- now --",
        "@WRITER: (struct node *) 0x4141414141414141",
    ];
    let history =
        subject.shows(&format!("continue; last-write {VICTIM}; history {VICTIM}"), &parts);
    assert_eq!(
        history.text().matches("thread 2 in set_name").count(),
        8,
        "one for each byte: {history}"
    );
    assert!(
        subject
            .attempt(&[], "start; last-write head")
            .exits(1)
            .stderr
            .contains("Nothing wrote `head`")
    );
}

#[test]
fn output_leads_to_the_call_that_printed_it_and_not_to_the_flush() {
    for compiler in ["gcc -O2", "musl-gcc -O2 -static"] {
        let subject = Subject::recorded("hidden.c", compiler);
        subject.shows(
            "goto-output ticket; goto-output announced",
            &["at @TICKET", "announce (", "at @ANNOUNCE"],
        );
        let outcome = subject.shows(
            "goto-output -n 2 drew; print level; goto-output \"level 0\"; print level",
            &["2 of the 3 times"],
        );
        assert_eq!(outcome.values(), ["1", "0"], "{compiler}");
        assert!(
            subject.attempt(&[], "goto-output unsaid").exits(1).stderr.contains("No process wrote")
        );
    }
}

#[test]
fn breakpoints_follow_into_another_process() {
    let subject = Subject::build("walk.c", "gcc -O0");
    subject.sandbox.record_script("./program; ./program one; true").run().exits(0);
    let listed = subject.debug("process").text();
    let pid = |command: &str| {
        listed.lines().find(|it| it.ends_with(command)).unwrap().split_whitespace().next().unwrap()
    };
    let (first, second) = (pid("  ./program"), pid("  ./program one"));
    let commands = format!(
        "process {first}; break @LAST; continue; print argc; process {second}; continue; print argc"
    );
    assert_eq!(subject.debug(&commands).values(), ["1", "2"]);
    subject.shows(
        "goto-output walked 408",
        &[&format!("[Switching to process {first} "), "at @PRINT"],
    );
    assert!(subject.attempt(&[], "process 1").exits(1).stderr.contains("no process 1"));
}

#[test]
fn the_loader_saving_registers_is_no_write_to_a_variable_above() {
    let subject = Subject::recorded("walk.c", "gcc -O0 -Wl,-z,lazy");
    subject.shows("break @LAST; continue; last-write total", &["New value = 408", "at @FACTORIAL"]);
}
