//! The values of options, git's files, and the output in which `replay report` looks for clues.

use super::mutate::{self, pick};
use super::{assert_reached, behaves, campaign, status, survives};
use crate::harness::{Build, Run, Sandbox};
use std::fs;

const RECORD: &str = "--label=key=value --cpu=+sha,+adx --cpu=native --ok-status=0-3,77 --timeout=100.5 \
    --max-size=1.5G --store-limit=500M --keep-if-output=^a(b|c)+$ --pass-env=A[B-D]*? --only=t*[a-z] \
    -o{exe}-{pid}-{env:LANG}{{";
const REPLAY: &str = "--at=0:12:401000+1 --at=failure --checkpoint-memory=1.5G --source-map=old=new -p12 \
    events|--kind=openat,signal events|-t1,2 order|--from=3 order|--limit=5 pack|--encrypt-to=age1qq";
const WORDS: &str = "{ } {env: = , - + : . e99 K T nan inf [ ] ( ) *";

const OUTPUT: &str = "___ test_a ___\n>  f()\nmain.py:3: \nE   KeyError: 1\nmain.py:1: in f\n=== short ===\n\
    === RUN   TestB\n    main.go:1: bad\n--- FAIL: TestB (0.00s)\npanic: boom\n\tmain.go:2 +0x1d\n\
    Timeout (0:00:01)!\nThread 0x1 (most recent call first):\n  File \"main.py\", line 1, in f\n\
    Traceback (most recent call last):\n  File \"main.py\", line 2, in g\nValueError: x\n\
    \x1b[1;31mmain.py:1:2: error: no\x1b[0m\n./main.py: line 2: not found\n::error ##[group]\n";
const GIT_FILES: [(&str, &str); 3] = [
    ("HEAD", "ref: refs/heads/main\n"),
    ("commondir", ".\n"),
    ("packed-refs", "# sorted\n0123456789012345678901234567890123456789 refs/heads/main\n"),
];

#[test]
fn options() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/walk.c", Build::Musl).exits(0);
    let tally = campaign(&sandbox, 100, |dice| {
        let records = dice.bool();
        let words = mutate::word(dice, if records { RECORD } else { REPLAY });
        let (command, option) =
            words.split_once('|').filter(|_| !records).unwrap_or(("--batch", words));
        let (name, value) = option.split_at(option.find('=').map_or(2, |at| at + 1));
        // A slash could lead a trace out of the folder, which goes when the case is over.
        let value = mutate::some_text(dice, value, WORDS, 3).replace('/', "");
        let option = format!("{name}{value}");
        let mut command = match records {
            true => sandbox.record(&[&option, "../walk"]),
            false => sandbox.replay(&[command, &option, "../trace"]),
        };
        let folder = tempfile::tempdir_in(sandbox.path("")).unwrap();
        let outcome = survives(command.current_dir(&folder).env("RETAKE_DIR", folder.path()))?;
        Ok(status(&outcome))
    });
    assert_reached(&tally, &[0, 2, 125]);
}

#[test]
fn checkouts_and_clues() {
    let sandbox = Sandbox::new();
    sandbox.write("cat.c", "main(c) { while ((c = getchar()) >= 0) putchar(c); return 1; }");
    sandbox
        .shell("musl-gcc -std=c89 -static cat.c -o cat; mkdir .git; seq 3 | tee main.py >main.go");
    let lines: Vec<_> = OUTPUT.lines().collect();
    let tally = campaign(&sandbox, 20, |dice| {
        for (name, text) in GIT_FILES {
            sandbox.write(&format!(".git/{name}"), mutate::some_text(dice, text, WORDS, 1));
        }
        let start = dice.usize(..lines.len());
        let chosen = lines.iter().cycle().skip(start).take(pick(dice, &[2, 6, 20]));
        let text: String = chosen.map(|it| mutate::some_text(dice, it, WORDS, 1) + "\n").collect();
        let mut bytes = text.into_bytes();
        dice.bool().then(|| mutate::bytes(dice, &mut bytes));
        sandbox.write("output", bytes);
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        let output = fs::File::open(sandbox.path("output")).unwrap();
        sandbox.record(&["-o", "trace", "./cat"]).stdin(output).run().exits(1);
        let report = behaves(&mut sandbox.replay(&["report", "--github", "./trace"]))?;
        Ok(if report.text().contains("the output names") { "clue" } else { "no clue" }.into())
    });
    assert!(tally.contains_key("clue"));
}
