//! Branches whose tails the compiler has merged.

use super::Subject;

const GCC: [&str; 3] = ["gcc -O0", "gcc -O2", "gcc -Os"];
const CERTAIN: &str = " [last certain line]";

/// A frame must show the `right` line, or else one of its own branch's from before, and say so.
#[track_caller]
fn assert_true(subject: &Subject, frame: &str, right: &str, earlier: &[u32]) {
    let line = frame.split_once(':').unwrap().1;
    let is_true = match line.strip_suffix(CERTAIN) {
        Some(line) => earlier.contains(&line.parse().unwrap()),
        None => line.parse() == Ok(subject.line(right)),
    };
    assert!(is_true, "{frame} is not {right}");
}

#[test]
fn a_backtrace_never_shows_the_other_branch() {
    for compiler in GCC.into_iter().chain(["clang -O2"]) {
        let subject = Subject::build("merged.c", compiler);
        for way in ["LEFT", "RIGHT"] {
            let record =
                |ending| subject.record(&format!("./program {} {ending}", way.to_lowercase()));
            let check = |frame: &str, marker: &str, back: u32| {
                let (marker, way_marker) =
                    (marker.replace("WAY", way), subject.line(&marker.replace("WAY", way)));
                assert_true(
                    &subject,
                    frame,
                    &marker,
                    &Vec::from_iter(way_marker - back..=way_marker),
                );
            };
            record(0);
            let calls = subject
                .frames("break note; continue; up; continue; up; continue; up; continue; frame");
            check(&calls[0], "SAME_WAY_1", 1);
            check(&calls[1], "SAME_WAY_2", 2);
            check(&calls[2], "OTHER_WAY", 1);
            check(&calls[3], "CRASH_WAY", 1);
            record(1);
            check(&subject.frames("continue; frame function give_up")[0], "ABORT_WAY", 1);
            record(2);
            check(&subject.frames("continue; frame function check_twice")[0], "REQUIRE_WAY", 0);
            record(3);
            check(&subject.frames("continue; frame function check_in_line")[0], "MACRO_WAY", 0);
            record(4);
            check(&subject.frames("break note if number == 2; continue; up")[0], "CASE_WAY", 1);
        }
    }
}

#[test]
fn a_line_that_the_table_still_has_is_shown_without_doubt() {
    let subject = Subject::build("merged.c", "gcc -Os");
    for way in ["LEFT", "RIGHT"] {
        subject.record(&format!("./program {} 0", way.to_lowercase()));
        let frames = subject.frames("break note; continue 3; up; continue; frame");
        let expected = [("other_arguments", "OTHER"), ("crash", "CRASH")];
        assert_eq!(
            frames,
            expected.map(|(name, it)| format!("{name}:{}", subject.line(&format!("{it}_{way}"))))
        );
    }
}

#[test]
fn a_lost_line_is_named_as_the_alternative() {
    let subject = Subject::build("merged.c", "gcc -O2");
    subject.record("./program right 1");
    let alternative = format!("it may be line {}.", subject.line("ABORT_RIGHT"));
    subject.shows(
        "continue; frame function give_up",
        &["at @TEST_RIGHT [last certain line]", &alternative],
    );

    std::fs::remove_file(subject.sandbox.path("merged.c")).unwrap();
    subject.shows("continue; frame function give_up", &["at @TEST_RIGHT [last certain line]"]);
}

#[test]
fn a_breakpoint_stops_only_on_its_own_branch() {
    for compiler in GCC.into_iter().chain(["clang -O2"]) {
        let subject = Subject::build("merged.c", compiler);
        let lines = [
            "SAME_LEFT_1",
            "SAME_RIGHT_1",
            "OTHER_LEFT",
            "OTHER_RIGHT",
            "ABORT_LEFT",
            "ABORT_RIGHT",
        ];
        let breaks = lines.map(|line| format!("break @{line};")).concat();
        for (way, expected) in [("left", "135"), ("right", "246")] {
            subject.record(&format!("./program {way} 1"));
            let text =
                subject.debug(&format!("{breaks} continue; continue; continue; continue")).text();
            let hits = text.lines().filter_map(|line| {
                line.strip_prefix("Breakpoint ")?.split_once(", ")?.0.parse::<u8>().ok()
            });
            assert_eq!(
                hits.map(|it| it.to_string()).collect::<String>(),
                expected,
                "{compiler}: {text}"
            );
        }
    }
}
