//! Frames, memory, listings and sources.

use super::{Subject, lines_shown};
use crate::harness::Run;

#[test]
fn values_and_memory_are_shown_as_gdb_shows_them() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let commands = subject.expand(
        "break @RETURNED\ncontinue\necho =\\n\ninfo locals\ninfo args\nprint n * smaller\nprint/x sink\nprint &sink\n\
        print chosen\nprint $1 + 1\nx/2dw &sink\nx/9xb classify\nx/2gx &chosen\nx/3c &sink\nx/a &chosen\nwhatis n\n\
        list factorial\nlist\nlist 3,5\nup 2\ninfo locals\nx/s argv[0]\nprint *argv[0]\nprint classify(2)\ninfo registers rip\n",
    );
    subject.sandbox.write("commands", commands);
    let shown = |script: &str| {
        let text = subject.sandbox.shell(script).text();
        text.split_once("\n=\n").unwrap().1.lines().map(String::from).collect::<Vec<_>>()
    };
    let theirs = shown("replay gdb ./trace -- -q -nx -batch -x commands");
    assert_eq!(shown("replay ./trace --batch -x commands"), theirs);
    assert!(theirs.len() > 40, "{theirs:?}");
}

#[test]
fn displays_are_shown_at_each_stop_in_their_function() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let commands = "tbreak @LOOP; continue; display (total); display/i $pc; next; undisplay 2; next 2; step; info display";
    let parts = [
        "1: (total) = 1\n",
        "2: x/i $pc\n=> 0x",
        "1: (total) = 11\n2: x/i",
        "classify (kind=1)",
        "switch (kind) {\n1: (total)\n",
    ];
    subject.shows(commands, &parts);
}

#[test]
fn stripped_code_has_frames_and_machine_code() {
    let subject = Subject::recorded("walk.c", "gcc -O2 -s -rdynamic");
    let commands = "break classify; continue; backtrace; disassemble; set disassembly-flavor intel; x/2i $pc; finish; nexti";
    subject.shows(
        commands,
        &[
            "#0  0x",
            "in classify () from ",
            "#1 ",
            "in main ()",
            "for function classify",
            "=> 0x",
            "ret",
            "<classify>:",
            "in main ()",
        ],
    );
    subject.shows("break classify; continue; info locals", &["No symbol table info"]);
}

#[test]
fn sources_are_found_through_a_map_and_compared_with_their_hash() {
    let subject = Subject::recorded("walk.c", "clang -O0 -fdebug-compilation-dir=/elsewhere/build");
    subject.shows("start", &["/elsewhere/build/walk.c was not found", "--source-map"]);
    let map = ["-q", "--source-map", "/elsewhere/build=."];
    let found = subject.attempt(&map, "start").shows(&["int total = argc;"]);
    assert_eq!(found.stderr, "");
    subject.sandbox.shell("replay gdb ./trace --source-map /elsewhere/build=sources -- -q -nx -batch -ex 'show substitute-path'").shows(&["`/elsewhere/build' -> `sources'"]);
    subject.sandbox.replay(&["info", "./trace"]).args(&map[1..]).run().exits(0);

    subject.sandbox.shell(
        r"printf '\357\273\277' > copy; sed 's/$/\r/' walk.c | head -c -2 >> copy; mv copy walk.c",
    );
    let converted = subject.attempt(&map, "list 1,999").exits(0);
    assert!(
        converted.text().starts_with("1\t/* Loops")
            && converted.text().ends_with("\t}\n")
            && !converted.text().contains("\\r"),
        "{converted}"
    );
    assert_eq!(converted.stderr, "");
    subject.sandbox.shell("sed -i 's/int total/int \x1b[2Jsum/' walk.c");
    let changed = subject.attempt(&map, "start").shows(&["int \u{fffd}[2Jsum"]);
    assert!(
        changed.stderr.starts_with("warning: ") && changed.stderr.contains("walk.c"),
        "{changed}"
    );
    assert_eq!(lines_shown(&changed), [subject.line("FIRST")]);
}

#[test]
fn a_checkout_at_another_revision_gets_a_warning() {
    let subject = Subject::build("walk.c", "gcc -O0");
    let git = |arguments: &str| {
        subject
            .sandbox
            .shell(&format!("git -c user.name=T -c user.email=t@example.org {arguments}"))
            .text()
    };
    git("init -q . && git add walk.c");
    git("commit -qm one && git pack-refs --all");
    let revision = git("rev-parse HEAD").trim().to_owned();
    subject.record("./program");
    assert_eq!(subject.sandbox.info()["labels"]["git.revision"], revision);
    assert_eq!(subject.debug("when").stderr, "");

    git("worktree add -q --detach old");
    git("commit -qm two --allow-empty");
    assert!(subject.debug("when").stderr.contains(&format!("`git checkout {}`", &revision[..12])));
    let map = format!("{}=old", subject.sandbox.path("").display());
    assert_eq!(subject.attempt(&["--source-map", &map], "when").stderr, "");
}
