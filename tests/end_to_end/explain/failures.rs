//! Crashes, failed checks and bad statuses.

use super::{Expected, STATUSES, Subject, text};
use crate::harness::Run;

const PROTECTED: &str = "-fstack-protector-strong";

#[track_caller]
fn assert_all(subject: &Subject, cases: &[(&str, &str, &[Expected])]) {
    for (way, cause, expected) in cases {
        subject.record(way);
        subject.assert_explains(way, cause, expected);
    }
}

fn misuse_of_memory(options: &str) {
    let (allocates, frees) = (("ALLOCATES", "a block of 24 bytes"), ("FREES", "frees it"));
    let overruns = [("ALLOCATES_NAME", "24 bytes"), ("OVERRUNS", "writes past its end")];
    let lends = [("LENDS", "a pointer to `own"), ("USES_LOCAL", "after lend_account has returned")];
    assert_all(
        &Subject::mistakes(options),
        &[
            (
                "use_after_free",
                "use_after_free",
                &[allocates, frees, ("USES", "uses it afterwards")],
            ),
            ("double_free", "double_free", &[allocates, frees, ("FREES_AGAIN", "frees it again")]),
            (
                "invalid_free",
                "invalid_free",
                &[allocates, ("FREES_INSIDE", "16 bytes into a block")],
            ),
            ("heap_overrun", "overrun", &overruns),
            ("stack_overrun", "overrun", &[("SMASHES", "the stack protector")]),
            ("use_after_return", "use_after_return", &lends),
            ("recursion", "stack_overflow", &[("RECURS", "calls depth_of again and again")]),
            ("uninitialised", "unwritten_value", &[("ALLOCATES_AGAIN", "allocates")]),
        ],
    );
}

#[test]
fn misuse_of_memory_in_optimised_code() {
    misuse_of_memory(&format!("-O2 {PROTECTED}"));
}

#[test]
fn misuse_of_memory_in_unoptimised_code() {
    misuse_of_memory(&format!("-O0 {PROTECTED}"));
}

#[test]
fn an_overwritten_return_address_leads_to_the_write() {
    let subject = Subject::mistakes("-O1 -fno-stack-protector");
    assert_all(&subject, &[("stack_overrun", "overrun", &[("SMASHES", "is to return")])]);
}

#[test]
fn threads_that_come_between_are_shown_in_order_with_their_values() {
    let lost = [
        ("READS_HITS", "reads `hits`: 0"),
        ("INTRUDES", "thread 2 changes `hits`: 1"),
        ("WRITES_HITS", "overwrites `hits` blindly: 1"),
    ];
    let stale = [
        ("CHECKS", "reads `seats`: 1"),
        ("TAKES_FIRST", "changes `seats`: 0"),
        ("ACTS", "`seats`"),
    ];
    let race =
        [("DROPS", "thread 2 writes `current`: 0x0"), ("USES_DROPPED", "reads `current`: 0x0")];
    let late =
        [("TOO_EARLY", "`current`, which nobody has written"), ("TOO_LATE", "thread 2 had yet to")];
    assert_all(
        &Subject::mistakes("-O2"),
        &[
            ("lost_update", "data_race", &lost),
            ("check_then_act", "atomicity_violation", &stale),
            ("plain_race", "data_race", &race),
            ("unwritten", "unwritten_value", &late),
        ],
    );
}

#[test]
fn statuses_calls_and_children_lead_back_to_their_lines() {
    let subject = Subject::mistakes("-O2");
    let miscounts = ("MISCOUNTS", "length = 120");
    assert_all(
        &subject,
        &[
            ("bad_status", "wrong_value", &[miscounts]),
            ("closed_descriptor", "failed_call", &[("CLOSES", "closed that descriptor")]),
            ("broken_pipe", "failed_call", &[("CLOSES_READER", "closed the other end")]),
            ("skipped_assignment", "unwritten_value", &[("GIVES_UP", "makes this test")]),
            (
                "failing_child",
                "wrong_value",
                &[("DIVIDES", "SIGFPE"), miscounts, ("CHECKS_CHILD", "fails an assertion")],
            ),
        ],
    );
    let symptom = &subject.explain("bad_status")["sections"][0]["claims"][0];
    assert_eq!(symptom["text"], "the program exits with status 3");
    assert!(text(&symptom["values"]).contains("\"too long\""), "{symptom:#}");
}

#[test]
fn an_exit_is_at_the_line_by_which_main_returned() {
    for compiler in ["gcc -O0", "gcc -O2"] {
        let subject = Subject::build(STATUSES, compiler);
        for (way, marker) in [("early", "EARLY"), ("late", "LATE")] {
            subject.record(way);
            subject.assert_explains(way, "wrong_value", &[(marker, "exits with status")]);
        }
    }
}

#[test]
fn a_refused_allocation_leads_to_what_made_its_size() {
    for compiler in ["g++ -O0", "g++ -O2"] {
        let subject = Subject::build("debugging/huge_size.cc", compiler);
        subject.record("run");
        let expected = [("ASKS", "bad_alloc"), ("WRAPS", "makes a value")];
        subject.assert_explains("run", "wrong_value", &expected);
    }
}

#[test]
fn it_says_when_there_is_no_cause_to_be_found() {
    let subject = Subject::mistakes("-O2");
    subject.record("no_way").exits(0);
    let explained = subject.explain("no_way");
    assert!(
        text(&explained["summary"]).starts_with("There is nothing to explain"),
        "{explained:#}"
    );

    subject.sandbox.record(&["-o", "false", "false"]).run().exits(1);
    let explained = subject.explain("false");
    assert!(explained["cause"].is_null(), "{explained:#}");
    assert!(text(&explained["summary"]).starts_with("No cause was found"), "{explained:#}");
}
