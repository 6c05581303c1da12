//! What gdb can show and change at a stop.

use super::{debug, record_tour, tour, tour_line};
use crate::harness::{Build, Sandbox, marked_line};

#[test]
fn threads_have_their_recorded_ids_and_names() {
    let sandbox = Sandbox::new();
    let (pid, _) = record_tour(&sandbox);
    let commands = "break visit\ncontinue\ninfo threads\ndelete\nbreak main\nreverse-continue\n\
        echo before\ninfo threads";
    let text = debug(&sandbox, commands).text();
    let (during, before) = text.split_once("before").unwrap();
    for words in [&format!("Thread {pid}.{pid} \"tour\""), "\"first <&>\"", "\"second\""] {
        assert!(during.contains(words), "{text}");
    }
    assert_eq!(before.matches("Thread").count(), 1, "{text}");
}

#[test]
fn libraries_come_from_the_trace_with_their_thread_local_variables() {
    let sandbox = tour();
    sandbox.shell("rm tour plugin");
    let commands = format!(
        "set breakpoint pending on\nhandle SIGUSR1 nostop\nbreak {}\ncontinue\nprint greetings\n\
        print own_number\ntbreak {}\ncontinue\nreverse-continue\nprint number",
        marked_line("debugging/plugin.c", "GREETED"),
        tour_line("LIMIT"),
    );
    let session = debug(&sandbox, &commands);
    assert_eq!(session.values(), ["42", "-1", "81"], "{session}");
}

#[test]
fn signals_and_vector_registers_are_shown() {
    let commands = format!(
        "continue\nprint $_siginfo._sifields._rt.si_sigval.sival_int\nbreak handler\ncontinue\n\
        backtrace\nbreak {}\ncontinue\nprint $ymm9.v8_int32",
        tour_line("LIMIT")
    );
    let lanes = "{1, 2, 3, 4, 5, 6, 7, 8}";
    debug(&tour(), &commands).shows(&["SIGUSR1", "$1 = 4711", "<signal handler called>", lanes]);
}

#[test]
fn calls_and_writes_last_until_the_next_motion() {
    let commands = "break main\ncontinue\nprint square(5)\nprint announce(3)\nset var limit = 5\n\
        set $r15 = 1234\nprint limit + visits + $r15\nnext\nprint limit + visits\n\
        handle SIGUSR1 nostop\ncontinue";
    let told = "the change lasts until the next motion";
    let order = [told, "$1 = 25", "called with 3", "$3 = 1240", "$4 = 77", "exited with 0"];
    debug(&tour(), commands).shows(&order);
}

#[test]
fn a_call_that_crashes_leaves_the_timeline_whole() {
    let sandbox = tour();
    let session = sandbox.shell(
        "replay gdb ./trace -- -q -nx -batch -ex 'break main' -ex continue \
        -ex 'print (int)puts((char *)1)' -ex 'break square' -ex continue -ex 'print number' 2>&1",
    );
    session.shows(&["SIGSEGV", "$1 = 3"]);
}

#[test]
fn static_programs_have_thread_local_variables() {
    let sandbox = Sandbox::new();
    sandbox.build("debugging/plugin.c", Build::Pie);
    sandbox.record_program("debugging/tour.c", Build::Static);
    let commands = "break pthread_barrier_wait\ncontinue\nprint own_number > 0";
    assert_eq!(debug(&sandbox, commands).values(), ["1"]);
}
