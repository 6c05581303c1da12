//! `-ex`, `-x`, pipes and exit statuses.

use super::Subject;
use crate::harness::Run;

fn walk() -> Subject {
    Subject::recorded("walk.c", "gcc -O0")
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let subject = walk();
    subject.sandbox.write("windows", "\u{feff}# two\r\nprint 2\r\n\r\nprint \\\r\n 3");
    let arguments = ["-batch", "-ex", "print 1", "-x", "windows", "./trace", "--ex=print 4"];
    assert_eq!(subject.sandbox.replay(&arguments).run().exits(0).values(), ["1", "2", "3", "4"]);
    let piped = subject
        .sandbox
        .shell(r"printf 'start\r\n\nprint argc\nnonsense\nprint 5' | replay ./trace -q");
    assert_eq!(piped.values(), ["1", "5"]);
}

#[test]
fn a_failed_command_ends_its_file_and_gives_status_one() {
    let subject = walk();
    subject.sandbox.write("file", "print 1\npirnt 2\nprint 3\n");
    let outcome = subject.attempt(&["-x", "file", "-ex", "print 4"], "when").exits(1);
    assert_eq!(outcome.values(), ["1", "4"]);
    assert_eq!(outcome.stderr, "file:2: Undefined command: \"pirnt\". Did you mean \"print\"?\n");
    assert_eq!(subject.attempt(&[], "quit 7; print 1").exits(7).values(), [""; 0]);
    subject.sandbox.replay(&["rnu"]).run().exits(2).mentions("did you mean `replay run`");
    subject.sandbox.replay(&["./trace", "--tui"]).run().exits(2).mentions("needs a terminal");
    subject.sandbox.replay(&["./missing", "--batch"]).run().exits(4);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let subject = walk();
    subject.sandbox.write("again", "source again\n");
    let (long, deep) =
        (format!("print {}", "1+".repeat(40_000)), format!("print {}1", "(".repeat(10_000)));
    let cases = [
        ("source again", "more than 32 deep"),
        ("source program", "is not text"),
        ("source /dev/zero", "larger than 16 MiB"),
        ("source missing", "Cannot read the commands in missing"),
        (&long, "longer than 64 KiB"),
        (&deep, "more than 1000 tokens"),
        ("break walk.c:9999", "No line 9999"),
        ("break other.c:1", "No source file named other.c"),
        ("break nothing", "Function \"nothing\" not defined"),
        ("delete 3-1", "not a number"),
        ("disable 4", "No breakpoint number 4"),
        ("frame 99999999999", "No frame at level"),
        ("thread 2", "Unknown thread 2"),
        ("step -1", "not a count"),
        ("x/99999999999x 0", "The count must be"),
        ("x/x 0", "Cannot access memory at address 0x0"),
        ("disassemble 0,0xffffffffff", "more than 4 MiB"),
        ("list 4294967295,", "out of range"),
        ("print/q 1", "Undefined output format"),
        ("info lcoals", "Did you mean \"locals\""),
        ("set var sink = 1", "recording"),
        ("\x1b[2J", "Undefined command: \"\\x1b[2j\""),
    ];
    for (command, words) in cases {
        let outcome = subject.attempt(&["-q"], command).exits(1);
        assert!(outcome.stderr.contains(words), "{words}: {}", outcome.stderr);
    }
}

#[test]
fn every_command_has_help_and_survives_having_no_argument() {
    let subject = walk();
    let help = subject.debug("help").text();
    let names: Vec<_> = help
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|it| *it != "quit")
        .collect();
    assert!(names.len() > 50, "{help}");
    for start in ["goto start", "start", "goto end"] {
        let commands: Vec<_> =
            names.iter().map(|name| format!("help {name}; {start}; {name}")).collect();
        let outcome =
            subject.attempt(&["-q"], &format!("{}; print 42", commands.join(";"))).exits(1);
        assert_eq!(outcome.values().last().unwrap(), "42", "{outcome}");
    }
}

#[test]
fn what_the_program_prints_stays_text() {
    let sandbox = crate::harness::Sandbox::new();
    sandbox.record_script(r"printf 'a\033[2Jb'").run().exits(0);
    sandbox
        .replay(&["./trace", "--batch", "-ex", "continue"])
        .run()
        .exits(0)
        .shows(&["a\\x1b[2Jb\n"]);
}
