//! Finding what failed.

use super::Subject;
use crate::harness::Run;

const LED: &str = "Led to the command's status:\n  1 ";

#[test]
fn the_first_lines_say_what_failed_and_how_to_go_there() {
    let subject = Subject::recorded("corrupt.c", "gcc -O2 -pthread");
    // Which of its two forms they take depends on how quickly this machine replays.
    subject.attempt(&[], "when").exits(0).shows(&["which was killed by SIGSEGV", "`failures 1`"]);
    let crash = subject.expand("@CRASH");
    subject.attempt(&["--at", "failure"], "frame").exits(0).shows(&[
        "received signal SIGSEGV",
        "#0 ",
        &crash,
    ]);
    subject
        .sandbox
        .shell("replay gdb ./trace --at failure -- -q -nx -batch -ex frame")
        .shows(&["#0 ", &crash]);
}

#[test]
fn assertions_and_exceptions_come_before_the_abort_that_they_cause() {
    let subject = Subject::build("failing.cc", "g++ -O2 -pthread");
    let cases = [
        ("assert", "failed assertion in thread 2, in ", "@ASSERT: argc == 7"),
        (
            "throw",
            "uncaught exception in thread 1, in shop::withdraw",
            "@THROW: 'std::runtime_error' what(): overdrawn",
        ),
        ("forget", "std::terminate in thread 1, in main", "without an active exception"),
    ];
    for (how, kind, detail) in cases {
        subject.record(&format!("./program {how}"));
        subject.shows("failures", &[LED, kind, detail, "\n  2 ", "fatal signal SIGABRT"]);
    }
    subject.record("./program throw");
    assert_eq!(
        subject.debug("failures 1; print balance").values(),
        ["1"],
        "the throw that was caught had 0"
    );
}

#[test]
fn a_plain_status_is_no_failure() {
    let subject = Subject::build("failing.cc", "g++ -O2 -pthread");
    subject.record("./program quietly").exits(3);
    subject.shows("failures", &["No failures"]);
    assert!(subject.attempt(&[], "failures 1").exits(1).stderr.contains("There is no failure 1"));
    subject.attempt(&["--at", "failure"], "when").exits(0).mentions("opens at the end");
}

#[test]
fn sanitizer_reports_lead_to_the_line_at_fault() {
    for (sanitizer, how, words) in [
        ("address", "overrun", "@OVERRUN: AddressSanitizer: heap-buffer-overflow"),
        ("undefined", "overflow", "@OVERFLOW: signed integer overflow"),
    ] {
        let subject =
            Subject::build("failing.cc", &format!("g++ -O1 -pthread -fsanitize={sanitizer}"));
        subject.record(&format!("./program {how}"));
        let listed = subject.shows("failures", &["  1 ", "sanitizer report", words]);
        assert!(!listed.text().contains("\n  2 "), "{listed}");
    }
}

#[test]
fn googletest_failures_are_found_and_its_successes_are_not() {
    let subject = Subject::recorded("expectations.cc", "g++ -O2 -pthread -lgtest -lgtest_main");
    let listed = subject
        .shows("failures", &[LED, "@EXPECT: Expected equality", "\n  2 ", "@THROW: C++ exception"]);
    assert!(!listed.text().contains("\n  3 "), "{listed}");
    assert_eq!(subject.debug("failures 1; print sum").values(), ["5"]);
}

#[test]
fn a_panic_on_a_worker_outranks_its_echo_and_an_expected_panic() {
    let subject = Subject::build("panics.rs", "rustc -O --test");
    subject.record("./program").exits(101);
    let parts = [
        LED,
        "@UNLUCKY: job 13 is unlucky for ann",
        "\n  2 ",
        "@JOIN",
        "Did not lead",
        "@PLANNED: as planned",
    ];
    subject.shows("failures", &parts);
    let values =
        subject.debug("failures 1; print job; print self.queue[0]; print self.pair.0").values();
    assert_eq!(values, ["13", "14", "2"]);
    subject.shows("goto-output is unlucky", &["Worker::drain", "at @UNLUCKY"]);
    subject
        .sandbox
        .shell("replay gdb ./trace --at failure -- -q -nx -batch -ex frame")
        .shows(&[&subject.expand("@UNLUCKY")]);

    subject.sandbox.shell("strip program");
    subject.record("./program").exits(101);
    subject.shows("failures", &[LED, "Rust panic", "job 13 is unlucky"]);
}

#[test]
fn errors_that_rust_tests_and_main_return_are_failures() {
    let subject = Subject::build("errors.rs", "rustc -O --test");
    let parts = [LED, "returned error", "a_word", "ten is no", "\n  2 ", "too_large", "1000 is no"];
    for options in ["", "--nocapture"] {
        subject.record(&format!("./program --test-threads 1 {options}")).exits(101);
        let listed = subject.shows("failures", &parts);
        assert!(!listed.text().contains("\n  3 "), "{listed}");
    }
    let subject = Subject::build("errors.rs", "rustc -O");
    subject.record("./program").exits(1);
    subject.shows("failures", &[LED, "returned error", "-1 is no byte"]);
}

#[test]
fn failures_are_ranked_across_processes() {
    let subject = Subject::build("failing.cc", "g++ -O2 -pthread");
    let script = "sh -c './program assert; true'; ./program forget; ./program throw; exit $?";
    subject.sandbox.record_script(script).run().exits(134);
    let parts = [
        LED,
        "uncaught exception",
        "May have",
        "std::terminate",
        "Did not lead",
        "failed assertion",
    ];
    subject.shows("failures", &parts);
    subject.shows(
        "failures 5; undo",
        &["[Switching to process", "@ASSERT", "[Switching to process", "_start"],
    );
}
