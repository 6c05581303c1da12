//! Steps by lines, against gdb, against the unoptimised program, and against their own reverse.

use super::{Subject, lines_shown, repeated};
use crate::harness::Run;

const BUILDS: [&str; 5] =
    ["gcc -O0", "gcc -O2", "gcc -O2 -gdwarf-4 -static", "clang -O0", "clang -O2"];

/// The lines at which `command` stops, from `main` to the line before the `longjmp`.
fn walk(subject: &Subject, command: &str) -> Vec<u32> {
    let mut lines = lines_shown(&subject.debug(&format!("start;{}", repeated(command, 70))));
    lines.truncate(1 + lines.iter().position(|line| *line == subject.line("AFTER")).unwrap());
    lines
}

#[test]
fn unoptimised_steps_stop_where_gdb_does() {
    for compiler in ["gcc -O0", "clang -O0"] {
        let subject = Subject::recorded("walk.c", compiler);
        for command in ["next", "step"] {
            let ours = walk(&subject, command);
            let script = format!("start\n{}", format!("{command}\n").repeat(ours.len() - 1));
            subject.sandbox.write("script", script);
            let gdb = subject
                .sandbox
                .command("gdb")
                .args(["-q", "-nx", "-batch", "-x", "script", "program"])
                .run();
            assert_eq!(ours, lines_shown(&gdb), "{compiler}, {command}");
        }
    }
}

#[test]
fn optimised_steps_stop_where_unoptimised_ones_do() {
    let (plain, optimised) =
        (Subject::recorded("walk.c", "gcc -O0"), Subject::recorded("walk.c", "gcc -O2"));
    assert_eq!(walk(&optimised, "next"), walk(&plain, "next"));
    // Only unoptimised code stops at closing braces, and once more in the line of a call.
    let source = std::fs::read_to_string(plain.sandbox.path("walk.c")).unwrap();
    let is_brace = |line: u32| source.lines().nth(line as usize - 1) == Some("}");
    let mut expected = walk(&plain, "step");
    let mut has_returned = false;
    let calls = ["LOOP", "INLINED", "FACTORIAL"].map(|marker| plain.line(marker));
    expected.retain(|line| {
        !(std::mem::replace(&mut has_returned, is_brace(*line)) && calls.contains(line)
            || is_brace(*line))
    });
    assert_eq!(walk(&optimised, "step"), expected);
}

#[test]
fn steps_back_retrace_the_steps_forwards() {
    for compiler in BUILDS {
        let subject = Subject::recorded("walk.c", compiler);
        // clang scatters an inlined function's lines, and a step back may join two of the pieces.
        for command in
            ["next", "step"].into_iter().filter(|it| (*it, compiler) != ("step", "clang -O2"))
        {
            let forwards = walk(&subject, command);
            let count = forwards.len() - 1;
            let back = repeated(&format!("reverse-{command}"), count);
            let mut backwards =
                lines_shown(&subject.debug(&format!("start; {command} {count}; {back}")));
            backwards.reverse();
            assert_eq!(backwards[..=count], forwards, "{compiler}, {command}");
        }
    }
}

#[test]
fn next_and_finish_keep_to_one_call_of_a_recursive_function() {
    for compiler in BUILDS {
        let subject = Subject::recorded("walk.c", compiler);
        let commands = "tbreak @RECURSE; continue; next; print n; reverse-next; print n; \
            tbreak @BOTTOM; continue; up; finish; print n; reverse-stepi; reverse-finish; print n";
        assert_eq!(subject.debug(commands).values(), ["3", "3", "3", "3"], "{compiler}");
        subject.shows(
            "break @BOTTOM; continue; delete; up; finish",
            &["Run till exit from #1", "Value returned is $1 = 2"],
        );
    }
}

#[test]
fn a_step_follows_a_longjmp_and_an_exception() {
    for compiler in ["gcc -O0", "gcc -O2"] {
        let subject = Subject::recorded("walk.c", compiler);
        let lines = lines_shown(&subject.debug("break @JUMP; continue; next; next"));
        assert!(lines[1..].contains(&subject.line("PRINT")), "{compiler}: {lines:?}");
        let subject = Subject::build("failing.cc", &compiler.replace("cc", "++"));
        subject.record("./program quietly");
        let lines = lines_shown(&subject.debug("break @THROW; continue; next; next; next"));
        assert!(lines.contains(&subject.line("HANDLER")), "{compiler}: {lines:?}");
    }
}

#[test]
fn until_leaves_a_loop_in_either_direction() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let lines = lines_shown(&subject.debug("tbreak @LOOP; continue; until; until"));
    assert_eq!(lines.last(), Some(&subject.line("INLINED")));
    let lines =
        lines_shown(&subject.debug("tbreak @INLINED; continue; reverse-until; reverse-until"));
    assert_eq!(lines.last(), Some(&subject.line("FIRST")));
    let commands =
        "start; advance @BOTTOM; print n; up 3; until @PRINT; reverse-until @LOOP; print i";
    assert_eq!(subject.debug(commands).values(), ["1", "2"]);
}

#[test]
fn a_breakpoint_ends_a_step_in_either_direction() {
    let subject = Subject::recorded("walk.c", "gcc -O2");
    subject.shows(
        "tbreak @FACTORIAL; continue; break @BOTTOM; next; disable; advance @BOTTOM; up 3; until @AFTER; enable; reverse-next",
        &["Breakpoint 2, factorial (n=1) at @BOTTOM", "main (", "Breakpoint 2, factorial (n=1) at @BOTTOM"],
    );
}

#[test]
fn instruction_steps_are_taken_back_exactly() {
    let subject = Subject::recorded("walk.c", "gcc -O2");
    for (there, back) in [("stepi 60", "reverse-stepi 60"), ("nexti 30", "reverse-nexti 30")] {
        let text = subject.debug(&format!("start; when; {there}; when; {back}; when")).text();
        let moments: Vec<_> = text.lines().filter(|line| line.starts_with("0:")).collect();
        assert!(moments[0] == moments[2] && moments[0] != moments[1], "{text}");
    }
}

#[test]
fn a_step_from_either_end_goes_to_main() {
    let subject = Subject::recorded("walk.c", "gcc -O2");
    subject.shows(
        "next; goto end; reverse-next",
        &["main (argc=1", "at @FIRST", "main (", "at @LAST"],
    );
}

#[test]
fn a_search_backwards_finds_the_last_of_millions_of_hits() {
    let subject = Subject::recorded("many_calls.c", "gcc -O0");
    let commands = "tbreak finished; continue; reverse-finish; reverse-next 2; print index; \
        break visit if index < 6000000; reverse-continue; print index; reverse-continue; print index; \
        delete; watch total; reverse-continue; print index";
    assert_eq!(subject.debug(commands).values(), ["9999999", "5999999", "5999998", "5999997"]);
}
