//! Following values back to their origins.

use super::Subject;
use crate::harness::{Outcome, Run};
use serde_json::{Value, json};

impl Subject {
    fn why(&self, options: &[&str]) -> Outcome {
        self.sandbox.replay(&["why", "./trace"]).args(options).run()
    }

    /// Records `scene`. Its first five lines must have `parts` in this order, and none of `absent`.
    #[track_caller]
    fn follows(&self, scene: &str, parts: &[&str], absent: &[&str]) {
        self.record(&format!("./program {scene}"));
        let parts: Vec<_> = parts.iter().map(|part| self.expand(part)).collect();
        let parts: Vec<_> = parts.iter().map(String::as_str).collect();
        let chain = self.why(&["--limit", "5"]).exits(0).shows(&parts);
        for part in absent {
            assert!(!chain.text().contains(&self.expand(part)), "{part} has no part in {chain}");
        }
    }
}

fn follows_c(compiler: &str) {
    let it = Subject::build("origins.c", compiler);
    it.follows(
        "copies",
        &["@COPIES ", "@COPY ", "@RIGHT ", "first.right = 15"],
        &["@LEFT ", "@LAST "],
    );
    it.follows("resized", &["division", "@RESIZED ", "@ZERO ", "numbers[5] = 0"], &["@BESIDE "]);
    it.follows("choice", &["@CHOICE ", "@LARGER ", "@LARGE ", "large = 27"], &[]);
    it.follows("floats", &["@TOTAL ", "4.5", "@PRICE ", "price = 1.5"], &["@UNRELATED "]);
    it.follows("input", &["@DIVIDE ", "@READ ", "divisor = 0", "the system call read"], &[]);
    it.follows("missing", &["@MISSING ", "@OPEN ", "the system call openat"], &[]);
    it.follows("unset", &["@USE_UNSET ", "@UNSET ", "nobody had written total"], &["scribble:"]);
    it.follows("fresh", &["@FRESH ", "nobody had written block[5]"], &["@EARLIER_OWNER "]);
    it.follows("interrupted", &["0x2c", "@HANDLER ", "0x14", "from a signal", "@OFFSET "], &[]);
    it.follows(
        "threads",
        &["@AFTER_JOIN ", "@CLEAR in clear: thread 2", "@CREATE ", "24"],
        &["system call", "in threads: thread 2"],
    );
    it.follows("forked", &["@IN_CHILD ", "@BEFORE_FORK ", "of process", "shared = 0x18"], &[]);
    it.follows("smash", &["jump to the bad address 0x4141414141414141", "@SMASH "], &[]);
    it.follows(
        "wild",
        &["jump to the bad address 0x10", "@WILD ", "@ACTION ", "action = 0x10"],
        &[],
    );
    it.follows("distant", &["0x5c", "@KEPT ", "@LONG_AGO ", "shared = 0x8"], &["@BURN "]);
    it.follows("status", &["exit status 7", "@TOO_FEW ", "@LIMIT:", "limit = 41"], &[]);
    it.follows(
        "choice 8",
        &["large = 72", "@KNOB ", "knob = 8", "the command line"],
        &["environment"],
    );
}

#[test]
fn symptoms_lead_to_their_origins_in_plain_c() {
    follows_c("gcc -O0 -pthread -fno-stack-protector");
}

#[test]
fn symptoms_lead_to_their_origins_in_optimised_c() {
    follows_c("clang -O2 -pthread -fno-stack-protector");
}

#[test]
fn the_cpp_library_is_folded_into_its_callers() {
    let it = Subject::build("origins.cc", "g++ -std=c++17 -O2 -pthread");
    it.follows("grown", &["@GROWN ", "@COPIED ", ": 21", "@PUSHED ", ": 21"], &["stl_"]);
    it.follows("mapped", &["@MAPPED ", "@COFFEE ", "9"], &["stl_"]);
    it.follows("beyond", &["@BEYOND ", "index = 9", "@INDEX ", "@SIZED "], &["stl_"]);
    it.follows("dropped", &["bad address 0x0", "@RESET ", "@SHOULD_DROP ", "knob = 3"], &[]);
    it.follows("promised", &["@PROMISED ", "@PROMISE ", "thread 2", ": 33"], &[]);
    it.follows("sorted", &["@SORTED ", "@LEAST ", "numbers[17] = -3"], &[]);
    it.follows("absent", &["@ABSENT ", "@ODD ", "number = 7", "@NUMBER "], &[]);
    it.follows("caught", &["@CAUGHT ", "@THROWN ", ": 15"], &[]);
    it.follows("text", &["@TEXT ", "@DIGIT "], &[]);
}

#[test]
fn the_rust_library_is_folded_into_its_callers() {
    let it = Subject::build("origins.rs", "rustc --edition=2021 -O");
    it.follows("grown", &["@GROWN ", "copy[1] = 21", "@PUSHED ", ": 21"], &["mod.rs"]);
    it.follows("beyond", &["@BEYOND ", "@INDEX ", "index = 9", "@SIZED ", "@KNOB "], &[]);
    it.follows("absent", &["@ABSENT ", "@ODD ", "@NUMBER ", "number = 7"], &[]);
    it.follows("mapped", &["@MAPPED ", "@COFFEE ", ": 9"], &[]);
    it.follows("sent", &["@SENT ", "@ANSWER ", "thread 2", "33"], &[]);
    it.follows("locked", &["@LOCKED ", "@WITHDRAW ", "thread 2", "-5"], &[]);
    it.follows("parsed", &["@PARSED ", "@FORMATTED "], &[]);
}

#[test]
fn a_stripped_program_has_instructions_for_lines() {
    let it = Subject::build("origins.c", "gcc -O2 -pthread -s");
    it.follows(
        "floats",
        &["fails", "| call", "takes the branch", "comisd", ": 4.5", "| mulsd"],
        &[],
    );
}

#[test]
fn the_prompt_follows_expressions_and_goes_to_entries() {
    let it = Subject::build("origins.c", "gcc -O0 -pthread");
    it.record("./program choice");
    let commands = "break larger; continue; why other; goto #1; print small; print knob";
    let parts = ["What led to other = 27", "@LARGE ", "large = 27", "$1 = 4", "$2 = 3"];
    assert!(!it.shows(commands, &parts).text().contains(&it.expand("@SMALL ")));
    let moments = it.debug("break larger; continue; when; why one; when").text();
    let last = moments.lines().last().unwrap();
    assert_eq!(moments.lines().filter(|line| *line == last).count(), 2, "it has moved: {moments}");

    it.record("./program status");
    it.shows("break @TOO_FEW; continue; next; why -n 1", &["this line", "@TOO_FEW ", "limit = 41"]);
    it.sandbox.shell("rm -r trace; MODE=x record -o trace ./program variable || test $? = 4");
    it.shows("goto end; why", &["exit status 4", "@VARIABLE ", "from the environment"]);
    for (commands, words) in [
        ("goto #1", "`why` lists some"),
        ("goto end; why -n 2; goto #3", "no entry #3"),
        ("goto #x", "not the number of an entry"),
        ("why -n 0", "from 1 to 1000"),
        ("why nothing", "No symbol"),
        ("why *(int *)0", "Cannot access memory"),
    ] {
        let outcome = it.attempt(&["-q"], commands).exits(1);
        assert!(outcome.stderr.contains(words), "{outcome}");
    }
}

#[test]
fn a_search_ends_at_its_limit_and_says_so() {
    let it = Subject::build("origins.c", "gcc -O2 -pthread");
    it.record("./program churn");
    let parts = ["@CHURN ", "@BURN ", "sink = 4499998500000", "not followed further"];
    it.shows("set search-limit 4000000; failures 1; why", &parts);
    it.follows("descend", &["stack overflow", "@BASE_CASE ", "depth = -"], &[]);
}

#[test]
fn the_json_has_lines_values_and_system_calls() {
    let it = Subject::build("origins.c", "gcc -O0 -pthread");
    it.record("./program input");
    let answer: Value = serde_json::from_slice(&it.why(&["--json"]).exits(0).stdout).unwrap();
    let entry = &answer["entries"][1];
    assert_eq!(answer["symptom"]["kind"], "division");
    assert!(entry["location"].as_str().unwrap().ends_with(&it.expand("@READ")));
    assert_eq!(
        [&entry["role"], &entry["feeds"], &entry["thread"]],
        [&json!("value"), &json!(1), &json!(1)]
    );
    assert_eq!(entry["values"], json!([{"name": "divisor", "text": "0 '\\000'"}]));
    assert_eq!(entry["origins"][0]["syscall"], "read");

    let moment = entry["moment"].as_str().unwrap();
    it.why(&["--at", moment, "-e", "knob"]).exits(0).shows(&["knob = 3", "its first value"]);
    it.why(&["--limit", "0"]).exits(2);
    it.why(&["-e", "1 +"]).exits(1);
}
