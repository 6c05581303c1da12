//! Too little disk or memory gives a message with a remedy.

use crate::harness::{Build, Outcome, Run, Sandbox};

/// Runs `command` after `ulimit` with the arguments `limit`.
fn under(sandbox: &Sandbox, limit: &str, command: &str) -> Outcome {
    let script = format!("ulimit {limit}; exec {command}");
    let outcome = sandbox.command("bash").args(["-ec", &script]).run();
    assert!(!outcome.stderr.contains("panicked"), "{outcome}");
    outcome
}

#[test]
fn a_program_that_cannot_be_stored_runs_unrecorded_unless_that_is_strict() {
    let sandbox = Sandbox::new();
    let native = under(&sandbox, "-f 4 -S -v 900000", "record -o trace sh -c 'ulimit -v; exit 3'");
    native.exits(3).prints("900000\n").mentions("ran unrecorded").mentions("ulimit -f");
    let refusal = under(&sandbox, "-f 4", "record --strict -o trace echo ran");
    refusal.exits(125).prints("").mentions("ulimit -f");
    assert!(!sandbox.path("trace").exists());
}

#[test]
fn a_program_outlives_a_trace_that_has_no_more_room() {
    let sandbox = Sandbox::new();
    let script = "echo first; head -c 20000000 /dev/urandom | wc -c";
    let recorded = under(&sandbox, "-f 8000", &format!("record -o trace sh -c '{script}'"));
    let recorded = recorded.exits(0).prints("first\n20000000\n").mentions("ulimit -f");
    let replayed = sandbox.replay_trace().exits(0).mentions("cut short");
    assert!(recorded.stdout.starts_with(&replayed.stdout), "{replayed}");
}

#[test]
fn record_names_a_hard_limit_on_memory() {
    let sandbox = Sandbox::new();
    for limit in ["-v 32000", "-v 4000000", "-d 20000", "-d 300000"] {
        let remedy = format!("ulimit {}", &limit[..2]);
        under(&sandbox, limit, "record --strict echo ran").exits(125).prints("").mentions(&remedy);
    }
}

#[test]
fn replay_names_a_hard_limit() {
    let sandbox = Sandbox::new();
    sandbox.record_script("echo $$ | cat").run().exits(0);
    for limit in ["-v 32000", "-v 200000", "-v 300000", "-d 8000", "-d 200000", "-f 4"] {
        let remedy = format!("ulimit {}", &limit[..2]);
        under(&sandbox, limit, "replay run ./trace").exits(5).mentions(&remedy);
    }
}

#[test]
fn soft_limits_on_memory_bind_the_program_alone() {
    let sandbox = Sandbox::new();
    let limit = "-S -v 50000 -d 20000";
    let recorded = under(&sandbox, limit, "record -o trace sh -c 'ulimit -v; ulimit -d'");
    let recorded = recorded.exits(0).prints("50000\n20000\n");
    under(&sandbox, limit, "replay run ./trace").repeats(&recorded);
}

#[test]
fn the_holes_of_a_mapped_file_take_no_room_in_the_trace() {
    let sandbox = Sandbox::new();
    let recorded =
        sandbox.record_program("sparse_file.c", Build::Pie).exits(0).prints("data late 0\n");
    assert!(sandbox.info()["bytes"]["total"].as_u64() < Some(16 << 20), "{}", sandbox.info());
    sandbox.replay_trace().repeats(&recorded);
}
