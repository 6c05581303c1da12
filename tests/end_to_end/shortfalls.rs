//! Notices for what only some programs suffer from.

use crate::harness::{Build, MODES, Outcome, Run, Sandbox};
use std::fs;

/// Returns the kinds of the trace's notices too.
fn record(sandbox: &Sandbox, words: &[&str]) -> (Outcome, Vec<String>) {
    let _ = fs::remove_dir_all(sandbox.path("trace"));
    let recorded = sandbox.record(&["-o", "trace"]).args(words).run().exits(0);
    let info = sandbox.info();
    let notices = info["notices"].as_array().unwrap().iter();
    (recorded, notices.map(|it| it["kind"].as_str().unwrap().into()).collect())
}

#[test]
fn only_a_programs_own_rseq_gets_a_notice() {
    let sandbox = Sandbox::new();
    for build in [Build::Pie, Build::Static, Build::Musl] {
        let program = sandbox.build("notices/own_rseq.c", build);
        assert_eq!(record(&sandbox, &[&program]).1, [""; 0]);
        record(&sandbox, &[&program, "own"]).0.mentions("rseq failed with ENOSYS");
    }
}

/// `slow` must leave one notice for its two processes, unless it is brief, and `quick` none.
fn assert_slow(slow: &str, quick: &str, rounds: &str, kind: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build("notices/slow.c", Build::Pie);
    for mode in MODES {
        assert_eq!(record(&sandbox, &["--threads", mode, &program, slow, rounds]).1, [kind]);
    }
    assert_eq!(record(&sandbox, &[&program, slow, "10000"]).1, [""; 0]);
    assert_eq!(record(&sandbox, &[&program, quick, rounds]).1, [""; 0]);
    let passed = sandbox.record(&["--keep", "failed", &program, slow, rounds]).run().exits(0);
    assert_eq!(passed.stderr, "");
}

#[test]
fn much_code_in_writable_memory_leaves_a_notice() {
    assert_slow("writable", "read-only", "50000000", "slow-code");
}

#[test]
fn heavy_use_of_a_shared_mapping_leaves_a_notice() {
    assert_slow("shared", "private", "300000", "slow-sharing");
}
