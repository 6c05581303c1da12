//! Inlined functions, tail calls and variables that have been optimised out.

use super::Subject;

const COMPILERS: [&str; 3] = ["gcc -O2", "clang -O2", "gcc -O2 -gsplit-dwarf -fno-plt"];

/// Also returns the numbers that it printed.
fn hidden(compiler: &str) -> (Subject, Vec<String>) {
    let subject = Subject::build("hidden.c", compiler);
    let output = subject.record("./program").exits(0).text();
    let last_words = output.lines().filter_map(|line| Some(line.rsplit_once(' ')?.1.to_owned()));
    (subject, last_words.collect())
}

#[test]
fn backtraces_are_those_of_the_unoptimised_program() {
    let stops = [
        ("hidden.c", "break deepest; continue; backtrace; continue; backtrace"),
        ("walk.c", "break twice; continue; backtrace; continue; backtrace"),
    ];
    for (source, commands) in stops {
        let expected = Subject::recorded(source, "gcc -O0").frames(commands);
        assert!(expected.len() >= 6, "{expected:?}");
        for compiler in COMPILERS {
            let frames = Subject::recorded(source, compiler).frames(commands);
            let unmarked: Vec<_> =
                frames.iter().map(|it| it.trim_start_matches("[tail call] ")).collect();
            assert_eq!(unmarked, expected, "{compiler}");
        }
    }
}

#[test]
fn a_tail_caller_is_marked_and_has_the_arguments_that_it_had() {
    for compiler in COMPILERS {
        let (subject, _) = hidden(compiler);
        let cycle =
            ["ping (left=0)", "pong (left=0)", "ping (left=1)", "pong (left=1)", "ping (left=2)"];
        let cycle = cycle.map(|frame| format!("[tail call] {frame}"));
        subject
            .shows("break deepest; continue 2; backtrace", &cycle.each_ref().map(String::as_str));
        let values = subject
            .debug("break deepest; continue; print sum; up; print $1 - sum; up; print $1 - sum")
            .values();
        assert_eq!(values[1..], ["1", "11"], "{compiler}");
        subject.shows(
            "break puts; continue; backtrace",
            &["#1  [tail call] announce (text=0x", "at @ANNOUNCE", "main ()"],
        );
        subject.shows(
            "break deepest; continue; reverse-finish; reverse-finish",
            &["at @INDIRECT", "at @DIRECT"],
        );
    }
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let (subject, numbers) = hidden("gcc -O2");
    let outcome = subject.shows(
        "break deepest; continue; set search-limit 0; backtrace; up 2; info locals; print ticket",
        &[
            "Tail calls may be missing after #1",
            "ticket = <optimized out>  <`print` looks further back>",
        ],
    );
    assert_eq!(outcome.values(), numbers[..1]);
}

#[test]
fn a_variable_is_recovered_from_its_own_call() {
    for compiler in COMPILERS {
        let (subject, numbers) = hidden(compiler);
        let commands = "break @LOWEST; continue; up 3; print ticket; down; print own; down; print own; down; print own";
        let outcome = subject.shows(
            commands,
            &["ticket is optimized out here; this is as it was last seen, at @TICKET, moment "],
        );
        assert_eq!(outcome.values(), numbers, "{compiler}");

        let text = outcome.text();
        let moment = text.split("moment ").nth(1).unwrap().split('.').next().unwrap();
        let there = subject.debug(&format!("goto {moment}; print ticket"));
        assert!(
            there.values() == numbers[..1] && !there.text().contains("optimized out"),
            "{there}"
        );
    }
}

#[test]
fn nothing_is_recovered_from_an_earlier_call() {
    let (subject, _) = hidden("gcc -O2");
    let commands = "break @OWN; continue 2; print own; continue; stepi; print own";
    assert_eq!(subject.debug(commands).values(), ["<optimized out>"; 2]);
}

#[test]
fn a_variable_in_registers_has_a_last_write_and_a_history() {
    let (subject, numbers) = hidden("gcc -O2");
    let written = format!("New value = {}", numbers[0]);
    subject.shows("break @CALL; continue; last-write ticket", &[&written, "long ticket = draw();"]);
    let subject = Subject::recorded("walk.c", "gcc -O2");
    subject.shows(
        "break @AFTER; continue; history total",
        &["@LOOP: 11\n", "@LOOP: 34\n", "@LOOP: 80\n", "@FACTORIAL: 408\n"],
    );
}

#[test]
fn an_inlined_function_is_finished_as_a_call() {
    for compiler in ["gcc -O2", "clang -O2"] {
        let subject = Subject::recorded("walk.c", compiler);
        let start = "tbreak twice; continue";
        for (motions, function) in
            [("finish", "outer"), ("reverse-finish", "outer"), ("up; finish", "main")]
        {
            let frames = subject.frames(&format!("{start}; {motions}; frame"));
            assert!(
                frames.last().unwrap().starts_with(function),
                "{compiler}, {motions}: {frames:?}"
            );
        }
    }
}

#[test]
fn a_loop_counter_is_never_shown_as_it_was_rounds_ago() {
    let (subject, _) = hidden("gcc -O2 -fno-peel-loops --param max-completely-peel-times=0");
    let changed = format!("but line {} has assigned to it since", subject.line("COUNT"));
    let outcome =
        subject.shows("break @COUNTED; continue 3; print round", &["round was 0 at ", &changed]);
    assert_eq!(outcome.values(), ["<optimized out>"]);
}

#[test]
fn next_passes_over_a_tail_call_that_comes_back_to_its_function() {
    let (subject, _) = hidden("gcc -O2");
    let frames = subject.frames("tbreak @PING; continue; next; frame");
    assert!(frames[0].starts_with("main:"), "{frames:?}");
}
