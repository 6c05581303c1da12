//! `replay races`, the prompt's `races`, and `replay order --sync`.

use crate::harness::{Ending, Run, Sandbox, Shell, marked_line};
use serde_json::Value;
use std::collections::BTreeMap;

/// The variable and the kinds of the accesses, by the marked lines, in the order of those.
type Found = BTreeMap<[String; 2], (String, [String; 2])>;

fn record(source: &str, compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile(&format!("races/{source}"), compiler);
    sandbox.record(&["-o", "trace", "--", "./program"]).run().exits(0);
    sandbox
}

#[track_caller]
fn races(sandbox: &Sandbox) -> Vec<Value> {
    let outcome = sandbox.replay(&["races", "--json", "trace"]).run().exits(0);
    let listing: Value = serde_json::from_slice(&outcome.stdout).unwrap();
    listing["races"].as_array().unwrap().clone()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn line(place: &Value) -> String {
    text(&place["location"]).rsplit('/').next().unwrap().into()
}

#[track_caller]
fn assert_quiet(source: &str, compiler: &str) {
    let sandbox = record(source, compiler);
    sandbox.replay(&["races", "trace"]).run().exits(0).prints("No races were found in this run.\n");
}

/// Each row has a race's mark and its variable, or `?` for any. The kinds of its accesses follow,
/// unless one line races with itself.
#[track_caller]
fn assert_finds_exactly(source: &str, compiler: &str, rows: &[&str]) -> Vec<Value> {
    let races = races(&record(source, compiler));
    let mut found = Found::new();
    for race in &races {
        let [first, second] = &race["accesses"].as_array().unwrap()[..] else { panic!("{race:#}") };
        assert_ne!(first["thread"], second["thread"], "{race:#}");
        let mut ends = [first, second].map(|it| (line(it), text(&it["kind"])));
        ends.sort();
        let details = (text(&race["variable"]), ends.clone().map(|it| it.1));
        assert!(found.insert(ends.map(|it| it.0), details).is_none(), "repeated: {race:#}");
    }
    let marked = |mark: &str| marked_line(&format!("races/{source}"), mark);
    for row in rows {
        let words: Vec<_> = row.split(' ').collect();
        let mut ends = [1, 2].map(|end| match words.get(1 + end) {
            Some(kind) => (marked(&format!("{}_{end}", words[0])), *kind),
            None => (marked(words[0]), ""),
        });
        ends.sort();
        let race = found.remove(&ends.clone().map(|it| it.0));
        let (variable, kinds) = race.unwrap_or_else(|| panic!("no {row} in {found:#?}"));
        assert!([variable.as_str(), "?"].contains(&words[1]), "{row}: {variable}");
        assert!(words.len() == 2 || kinds == ends.map(|it| it.1), "{row}: {kinds:?}");
    }
    assert!(found.is_empty(), "also found {found:#?}");
    races
}

#[test]
fn posix_locks_order_what_they_guard() {
    assert_quiet("locks.c", "gcc -O2");
    assert_quiet("locks.c", "gcc -O0 -static");
}

#[test]
fn atomics_futexes_and_descriptors_order_what_they_guard() {
    assert_quiet("lock_free.c", "gcc -O2");
    assert_quiet("lock_free.c", "clang -O0");
    assert_quiet("lock_free.c", "gcc -O1 -static -gdwarf-4");
}

#[test]
fn without_debug_information_atomics_are_judged_by_use() {
    assert_quiet("lock_free.c", "gcc -O2 -g0");
    let races = races(&record("racing.c", "gcc -O2 -g0"));
    let counter = races.iter().find(|race| race["variable"] == "counter").expect("a lost update");
    assert_eq!(counter["judged_by_use"], true);
    assert_eq!(counter["accesses"][0]["location"], Value::Null);
    assert_eq!(counter["accesses"][0]["function"], "count");
    assert!(!races.iter().any(|race| race["variable"] == "published"), "{races:#?}");
}

#[test]
fn the_c_library_and_reused_memory_have_no_races() {
    assert_quiet("libraries.c", "gcc -O2");
}

#[test]
fn openmp_orders_what_it_guards() {
    assert_quiet("openmp.c", "gcc -O2 -fopenmp");
}

#[test]
fn the_standard_library_of_cpp_orders_what_it_guards() {
    assert_quiet("standard.cc", "g++ -O1 -std=c++20");
}

#[test]
fn the_standard_library_of_rust_orders_what_it_guards() {
    assert_quiet("standard.rs", "rustc --edition=2024 -Copt-level=1");
}

#[test]
fn each_race_in_c_is_found_once_with_its_variable() {
    let rows = [
        "COUNTER counter",
        "OTHER_LOCK account.balance",
        "READ_LOCK hits",
        "FLAG ready write read",
        "PAYLOAD payload write read",
        "TOO_SOON late write read",
        "MIXED mixed write read",
        "STRING ? write read",
        "PRINTED printed",
        "FREE job->state free read",
        "KERNEL input[3] write read",
        "STACK lent read write",
        "BITS ? write read",
    ];
    for compiler in ["gcc -O2", "clang -O0"] {
        let races = assert_finds_exactly("racing.c", compiler, &rows);
        let block = &races.iter().find(|it| it["variable"] == "job->state").unwrap()["allocation"];
        assert_eq!(line(block), marked_line("races/racing.c", "ALLOCATES"));
        assert_eq!([&block["bytes"], &block["offset"], &block["thread"]], [40, 32, 1]);
    }
}

#[test]
fn races_within_the_standard_library_of_cpp_have_the_callers_lines() {
    let rows = [
        "GETTER meter.total write read",
        "VECTOR numbers write read",
        "TEXT ? write read",
        "MAP ? write read",
        "POINTEE ?",
        "PRINTED lines",
    ];
    assert_finds_exactly("racing.cc", "g++ -O0", &rows);
}

#[test]
fn races_in_unsafe_rust_are_found() {
    let rows = ["COUNTER COUNTER", "CELL shared.0 write read"];
    assert_finds_exactly("racing.rs", "rustc --edition=2024", &rows);
}

#[test]
fn the_race_that_feeds_a_failure_is_first_and_its_moments_open() {
    let sandbox = Sandbox::new();
    sandbox.compile("races/torn.c", "gcc -O2");
    sandbox.record(&["-o", "trace", "./program"]).run().ends(Ending::Signal(libc::SIGABRT));
    let (races, marked) = (races(&sandbox), |mark| marked_line("races/torn.c", mark));
    let harmless = races.iter().find(|race| race["variable"] == "visits").unwrap();
    assert_eq!([&races[0]["feeds_failure"], &harmless["feeds_failure"]], [true, false]);
    assert_eq!(races[0]["variable"], "balance");
    let later = &races[0]["accesses"][1];
    assert_eq!(line(later), marked("WRITES"));
    assert_eq!(later["stack"][0]["function"], "withdraw");
    let (moment, thread) = (text(&later["moment"]), format!("#2  thread {}", later["thread"]));
    let commands = ["./trace", "--batch", "-ex", "races", "-ex", "goto #2", "-ex", "when"];
    let heading = "Race on `balance`, which feeds the failure";
    let parts = [heading, &thread, &moment, "Race on `visits`", "/* WRITES */", &moment];
    sandbox.replay(&commands).run().exits(0).shows(&parts);
}

#[test]
fn one_thread_has_no_races_and_nothing_to_synchronise() {
    let sandbox = Sandbox::new();
    sandbox.record_script("true").run().exits(0);
    assert!(races(&sandbox).is_empty());
    sandbox.replay(&["order", "--sync", "trace"]).run().exits(0).prints("").mentions("no second");
    sandbox.replay(&["races", "-p", "1", "trace"]).run().exits(2).mentions("no process 1");
}

#[test]
fn a_long_search_shows_progress_and_can_be_interrupted() {
    let sandbox = record("busy.c", "gcc -O1");
    let mut shell = Shell::start(&sandbox);
    shell.type_keys("replay -q ./trace\n");
    shell.expect("(replay)");
    shell.type_keys("races\n");
    shell.expect("looking for races");
    shell.type_keys("\x03");
    shell.expect("Interrupted.");
    shell.type_keys("print 6 * 7\n");
    shell.expect("= 42");
}

#[test]
fn synchronisation_is_listed_in_its_order_with_names_and_lines() {
    let sandbox = record("handover.c", "gcc -O2");
    let at =
        |what: &str, mark| [format!("{what} at "), marked_line("races/handover.c", mark) + "\n"];
    let parts = [
        at("locks queue.lock", "LOCKS"),
        at("starts thread 2", "STARTS"),
        at("waits on queue.filled", "WAITS"),
        at("locks queue.lock", "OTHER_LOCKS"),
        at("updates sent", "COUNTS"),
        at("signals queue.filled", "SIGNALS"),
        at("wakes from queue.filled", "WAITS"),
        at("joins thread 2", "JOINS"),
    ];
    let parts: Vec<_> = parts.as_flattened().iter().map(String::as_str).collect();
    let listed = sandbox.replay(&["order", "--sync", "trace"]).run().exits(0).shows(&parts);
    assert!(!listed.text().contains("_rtld"), "{listed}");
    let cut = sandbox.replay(&["order", "--sync", "--limit", "2", "trace"]).run().exits(0);
    assert_eq!(cut.mentions("more follow").text().lines().count(), 3);
}
