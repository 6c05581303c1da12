//! Motions, breakpoints and watchpoints.

use super::{debug, debug_with, record_tour, tour, tour_line};
use crate::harness::{Build, Sandbox, marked_line};

#[test]
fn source_lines_are_stepped_in_reverse() {
    let commands = "break main\ncontinue\nnext\nnext\nreverse-next\nreverse-step\nreverse-step\n\
        print number\nreverse-finish\nbacktrace";
    let order = ["FIRST", "SECOND", "RANDOM", "SECOND", "$1 = 3", &tour_line("FIRST"), "#0 "];
    debug(&tour(), commands).shows(&order);
}

#[test]
fn instruction_steps_back_undo_those_forwards() {
    let state = "print $pc\nprint $rsp\nprint $rax\nprint $eflags\n";
    let commands = format!(
        "break {}\ncontinue\n{state}stepi 400\n{state}reverse-stepi 400\n{state}",
        tour_line("JOINED")
    );
    let values = debug(&tour(), &commands).values();
    assert_eq!(values[..4], values[8..]);
    assert_ne!(values[0], values[4]);
}

#[test]
fn the_writer_of_a_bad_pointer_is_found_from_the_crash() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/corrupt.c", Build::Unoptimised);
    let commands = "continue\nwatch -l ((struct node *)((char *)head - 499 * 48))->next\n\
        reverse-continue\nbacktrace";
    let writer = marked_line("debugging/corrupt.c", "WRITER");
    let session = debug(&sandbox, commands).shows(&["SIGSEGV", "CRASH", &writer, "rename_all"]);
    assert_eq!(session.text().matches("SIGSEGV").count(), 1, "{session}");
}

#[test]
fn watchpoints_see_system_calls_and_reads() {
    let sandbox = Sandbox::new();
    let (_, secret) = record_tour(&sandbox);
    let commands = "break main\ncontinue\ndelete\nhandle SIGUSR1 nostop\nwatch secret\ncontinue\n\
        reverse-continue\nx/i $pc\ndelete\nrwatch limit\ncontinue";
    let (new, old) = (format!("New value = {secret}"), format!("Old value = {secret}"));
    debug(&sandbox, commands).shows(&[&new, &old, "syscall", "Value = 77", "LIMIT"]);
}

#[test]
fn a_watchpoint_may_be_larger_than_the_processor_allows() {
    let commands = "break main\ncontinue\nwatch barrier\nawatch visits\nwatch limit\n\
        watch -l *(long (*)[5])&barrier\ncontinue\nbacktrace";
    debug(&tour(), commands).shows(&["Hardware watchpoint 2: barrier", "pthread_barrier_init"]);
}

#[test]
fn conditions_are_evaluated_by_the_server() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/many_calls.c", Build::Pie).exits(0);
    // gdb itself would need hours for ten million hits.
    let commands = "break visit if index == 1000\nreverse-continue\nprint total\ndelete\n\
        break visit if index % 7000000 == 5 && total > 10\ncontinue\nprint index";
    assert_eq!(debug_with(&sandbox, "--at end", commands).values(), ["499500", "7000005"]);
}

#[test]
fn every_thread_hits_a_breakpoint_in_both_directions() {
    let visit = "print own_number * 10 + round\n";
    let commands = format!(
        "break {}\n{}tbreak {}\ncontinue\n{}",
        tour_line("VISIT"),
        format!("continue\n{visit}").repeat(6),
        tour_line("JOINED"),
        format!("reverse-continue\n{visit}").repeat(6),
    );
    let mut values = debug(&tour(), &commands).values();
    let backwards = values.split_off(6);
    assert!(values.iter().eq(backwards.iter().rev()), "{values:?} {backwards:?}");
    values.sort();
    assert_eq!(values, ["10", "11", "12", "20", "21", "22"]);
}

#[test]
fn going_back_past_a_breakpoint_loses_no_other_thread_and_none_of_its_hits() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/overtaken.c", Build::Unoptimised).exits(0);
    // gdb steps the waiter back past this breakpoint, and so past the other thread's whole life.
    let released = marked_line("debugging/overtaken.c", "RELEASED");
    let start = format!("tbreak {released}\ncontinue\nbreak *returned thread 2\n");
    let session = debug(&sandbox, &format!("{start}reverse-continue\nprint number"));
    assert_eq!(session.values(), [libc::SYS_getpid.to_string()], "{session}");
    debug(&sandbox, &format!("{start}reverse-next\nprint $_thread"))
        .shows(&["/* RELEASE */", "$1 = 2"]);
}

#[test]
fn steps_stay_in_their_thread_while_others_run() {
    let commands = format!(
        "tbreak {} if own_number == 1\ncontinue\n{}info threads\nthread apply all bt\n{}",
        tour_line("WORKING"),
        "next\nprint own_number\n".repeat(7),
        "reverse-next\nprint own_number\n".repeat(7) + "info line *$pc",
    );
    let session = debug(&tour(), &commands);
    assert_eq!(session.values(), ["1"; 14], "{session}");
    let line = tour_line("WORKING").replace("tour.c:", "Line ");
    session.shows(&[&line]);
}

#[test]
fn another_thread_can_be_stepped_back() {
    let commands = "break visit\ncontinue\ndelete\nthread 1\nprint $pc\nreverse-stepi\n\
        print $_thread\nstepi\nprint $pc";
    let values = debug(&tour(), commands).values();
    assert_eq!(values, [&*values[0], "1", &values[0]]);
}

#[test]
fn both_ends_are_ordinary_stops() {
    let commands = "handle SIGUSR1 nostop\nreverse-continue\nreverse-stepi\ncontinue\ncontinue\n\
        break square\nreverse-continue\nprint number";
    let no_more = "No more reverse-execution history";
    debug(&tour(), commands).shows(&[no_more, no_more, "exited with 0", no_more, "$1 = 9"]);
}

#[test]
fn moments_mean_the_same_in_another_replay() {
    let sandbox = tour();
    let state = "print $pc\nprint visits\nprint own_number\n";
    let first =
        debug(&sandbox, &format!("break visit\nignore 1 3\ncontinue\n{state}echo @\nmonitor when"));
    let moment = first.text().rsplit('@').next().unwrap().trim().to_owned();
    let opened = debug_with(&sandbox, &format!("--at {moment}"), state);
    assert_eq!(opened.values(), first.values());
    let moved = debug_with(&sandbox, "--at end", &format!("print $pc\ngoto {moment}\n{state}"));
    assert_eq!(moved.values()[1..], first.values(), "{moved}");
}
