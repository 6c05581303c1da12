//! What a trace says of its perturbations, and `--chaos-from`.

use super::{build_flaky, compile, json, record};
use crate::harness::{Sandbox, testprogs};
use std::fs;

/// A sandbox with `trace`, in which a copy of `torn_totals.c` has failed by a perturbation.
/// The seed is fixed, so that the tests meet the same places each time.
fn caught() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(testprogs().join("flaky"), "flaky");
    sandbox.copy(testprogs().join("check.h"), "check.h");
    compile(&sandbox, &sandbox.path("flaky/torn_totals.c"), "first", false);
    record(&sandbox, "--chaos --seed 1000 --until-fail 2000 -o trace ./first")
        .exits(1)
        .mentions("torn_totals.c:");
    sandbox
}

#[test]
fn the_same_places_fail_in_a_build_whose_lines_and_code_have_moved() {
    let sandbox = caught();
    let stored = sandbox.info()["chaos"]["perturbations"].as_array().unwrap().clone();
    let own =
        stored.iter().find(|it| it["file"].as_str().is_some_and(|it| it.ends_with("totals.c")));
    let own = own.unwrap_or_else(|| panic!("{stored:?}"));
    assert!(own["function"].is_string(), "{own}");

    let source = sandbox.path("flaky/torn_totals.c");
    let added = "\n\n\n\nint padding(int x) { return x * x + 7; }\n";
    fs::write(&source, format!("{added}{}", fs::read_to_string(&source).unwrap())).unwrap();
    compile(&sandbox, &source, "second", false);
    sandbox.shell("replay pack -o packed.retake ./trace");
    let again =
        record(&sandbox, "--chaos-from packed.retake --runs 20 --json -o again ./second").exits(1);
    let result = json(&again);
    assert!(result["failures"].as_u64() > Some(10), "{again}");
    let places = result["places"].as_array().unwrap();
    let moved = places.iter().find(|it| it["line"] == own["line"]).unwrap();
    assert_eq!(moved["line_now"], own["line"].as_u64().unwrap() + 5, "{again}");
    assert!(moved["runs_reached"].as_u64() > Some(10), "{again}");
}

#[test]
fn a_fix_passes_with_its_places_reached() {
    let sandbox = caught();
    build_flaky(&sandbox, "torn_totals.c", "fixed", true);
    let hunted = record(&sandbox, "--chaos-from trace --until-fail 10 ./fixed").exits(0);
    hunted.mentions("reached in 10 of 10 runs").mentions("no failure in 10 runs");
    record(&sandbox, "--chaos-from trace --keep failed ./fixed")
        .exits(0)
        .mentions("reached in 1 of 1 runs");
}

#[test]
fn places_that_are_gone_are_no_proof() {
    let sandbox = caught();
    let other = record(&sandbox, "--chaos-from trace --until-fail 2 true").exits(0);
    other.mentions("were never reached").mentions("not found in this program");
}

#[test]
fn a_trace_without_perturbations_or_with_damaged_ones_is_refused() {
    let sandbox = Sandbox::new();
    record(&sandbox, "-o plain true").exits(0);
    record(&sandbox, "--chaos-from plain true")
        .exits(125)
        .mentions("was not recorded with --chaos");
    record(&sandbox, "--chaos-from none true").exits(125).mentions("there is no trace at none");
    record(&sandbox, "--chaos -o trace true").exits(0);
    let mut files = crate::harness::files_under(&sandbox.path("trace/attachments"));
    files.retain(|file| !file.ends_with("list"));
    let file = sandbox.path("trace/attachments").join(&files[0]);
    fs::write(&file, Vec::from_iter(fs::read(&file).unwrap().iter().map(|byte| byte ^ 1))).unwrap();
    record(&sandbox, "--chaos-from trace true").exits(125).mentions("damaged");
}
