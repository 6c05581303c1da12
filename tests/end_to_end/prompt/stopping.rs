//! Breakpoints, watchpoints and signals.

use super::Subject;
use crate::harness::Build;

const VICTIM: &str = "((struct node *)((char *)head - 499 * 48))->next";

#[test]
fn a_watchpoint_finds_the_writer_in_another_thread() {
    let subject = Subject::recorded("corrupt.c", "gcc -O2 -pthread");
    subject.shows(
        &format!("continue; watch -l {VICTIM}; reverse-continue; backtrace; info threads"),
        &[
            "SIGSEGV",
            "@CRASH",
            "Thread 2 \"program\" hit Watchpoint 1",
            "#0 ",
            "set_name",
            "@WRITER",
            "rename_all",
            "* 2 ",
        ],
    );
}

#[test]
fn conditions_hold_in_both_directions() {
    let subject = Subject::recorded("many_calls.c", "gcc -O2");
    let commands = "break finished; continue; break visit if index == 1000; reverse-continue; print total; \
        condition 2 index % 1000 == 7; continue; print index; reverse-continue; print index";
    assert_eq!(subject.debug(commands).values(), ["499500", "1007", "7"]);
    // This one cannot be compiled, so each hit comes to the debugger.
    assert_eq!(
        subject
            .debug("set $wanted = 20; break visit if index * 0.5 == $wanted; continue; print index")
            .values(),
        ["40"]
    );
    assert!(
        subject.attempt(&[], "break visit if nothing == 1").exits(1).stderr.contains("nothing")
    );
    subject.shows(
        "break visit if *(int *)0 == 1; continue",
        &["Error in testing the condition of 1", "visit (index=0)"],
    );
}

#[test]
fn breakpoints_are_counted_disabled_and_deleted() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let commands = "break classify; tbreak factorial; ignore 1 1; continue; print kind; disable 1; continue; print n; \
        enable; reverse-continue; print kind; info breakpoints; clear classify; info breakpoints";
    let parts = [
        "Temporary breakpoint 2, ",
        "keep y",
        "in classify at walk.c:",
        "hit 3 times",
        "Deleted breakpoint 1",
        "No breakpoints",
    ];
    assert_eq!(subject.shows(commands, &parts).values(), ["1", "3", "2"]);
    assert_eq!(subject.debug("break *classify; continue; print $pc == classify").values(), ["1"]);
}

#[test]
fn a_watchpoint_on_a_local_follows_its_call_and_ends_with_it() {
    for compiler in ["gcc -O0", "gcc -O2"] {
        let subject = Subject::recorded("walk.c", compiler);
        let forwards = [
            "Old value = 1\nNew value = 11",
            "Old value = 11\nNew value = 34",
            "Old value = 34\nNew value = 11",
        ];
        subject.shows(
            "tbreak @LOOP; continue; watch total; continue; continue; reverse-continue",
            &forwards,
        );
        subject.shows(
            "tbreak @RETURNED; continue; watch smaller + 1; continue",
            &["Watchpoint 2 deleted because", "factorial (n=3"],
        );
    }
}

#[test]
fn a_read_watchpoint_and_a_condition_on_a_watchpoint() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    subject.shows(
        "start; rwatch sink; continue",
        &["Read watchpoint 1: sink", "Value = 10", "classify"],
    );
    subject.shows("start; watch sink if sink == 23; continue", &["Old value = 11\nNew value = 23"]);
    assert!(subject.attempt(&[], "watch 1 + 1").exits(1).stderr.contains("Cannot watch constant"));
}

fn tour(compiler: &str) -> Subject {
    let subject = Subject::build("tour.c", &format!("{compiler} -pthread"));
    subject.sandbox.build("debugging/plugin.c", Build::Unoptimised);
    subject.record("./program").exits(0);
    subject
}

#[test]
fn a_breakpoint_can_be_in_a_library_that_comes_and_goes() {
    let commands = "handle SIGUSR1 nostop; break greet; continue; next; print greetings; goto end; reverse-continue";
    let outcome = tour("gcc -O0").shows(commands, &["Breakpoint 1, greet (number=81)"; 2]);
    assert_eq!(outcome.values(), ["42"]);
}

#[test]
fn a_signal_stops_and_its_handler_has_the_interrupted_frames() {
    for compiler in ["gcc -O0", "gcc -O2"] {
        let subject = tour(compiler);
        subject.shows(
            "break @HANDLER; continue; continue; backtrace; reverse-continue",
            &[
                "received signal SIGUSR1, User defined signal 1.",
                "#0  handler (signal=10)",
                "#1  <signal handler called>",
                "main (",
                "SIGUSR1",
            ],
        );
    }
}

#[test]
fn each_thread_has_its_own_breakpoints_variables_and_steps() {
    let subject = tour("gcc -O0");
    let commands = "break @VISIT thread 3 if round == 1; continue; print own_number; thread apply 1-2 print own_number; print own_number";
    assert_eq!(
        subject
            .shows(commands, &["Thread 3 \"second\" hit Breakpoint 1, visit (round=1)"])
            .values(),
        ["2", "-1", "1", "2"]
    );
    // The main thread waits in `pthread_join`, or has yet to get there.
    let commands = "tbreak @VISIT; continue; thread 1; frame function main; until @JOINED; print visits; reverse-next 6; print $_thread";
    assert_eq!(subject.debug(commands).values(), ["6", "1"]);
}

#[test]
fn a_call_runs_in_a_copy() {
    let commands = "start; print square(12); print announce(5); print visits; next; print visits";
    assert_eq!(
        tour("gcc -O0").shows(commands, &["called with 5"]).values(),
        ["144", "1", "1", "0"]
    );
}
