//! Chaos breaks no correct program, keeps to its budget, and leaves traces that replay.

use super::{json, record};
use crate::harness::{Build, Run, Sandbox};
use retake_trace_format::chaos::{Aim, Perturbation, Perturbations, Trigger};

const RUNS: usize = 8;

fn survives(source: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build(source, Build::Pie);
    for threads in ["auto", "parallel"] {
        // Each run ends in its own way, so every trace is kept.
        let script = format!("{program} && echo >>count && exit $(wc -l <count)");
        let options =
            format!("--chaos --threads {threads} --runs {RUNS} --json -o {threads} sh -c");
        let outcome =
            sandbox.record(&Vec::from_iter(options.split(' '))).arg(script).run().exits(1);
        assert_eq!(
            sandbox.shell("wc -l <count; rm count").text().trim(),
            RUNS.to_string(),
            "{outcome}"
        );
        let result = json(&outcome);
        let groups = result["groups"].as_array().unwrap();
        assert_eq!(groups.len(), RUNS, "{outcome}");
        for group in groups {
            sandbox.replay(&["run", group["trace"].as_str().unwrap()]).run().exits(0);
        }
    }
}

#[test]
fn condition_variables() {
    survives("condvar_order.c");
}

#[test]
fn spinning() {
    survives("spin_flag.c");
}

#[test]
fn polling_by_calls() {
    survives("poll_for_sleeper.c");
}

#[test]
fn interrupted_calls() {
    survives("eintr_restart.c");
}

#[test]
fn forks_from_threads() {
    survives("fork_from_thread.c");
}

#[test]
fn endless_pauses_end_when_the_budget_is_spent() {
    let sandbox = Sandbox::new();
    super::build_flaky(&sandbox, "last_seat.c", "fixed", true);
    record(&sandbox, "--chaos --keep always -o trace ./fixed").exits(0);
    // Every wake-up is made as late as it can be.
    let path = sandbox.path("trace");
    let trace = retake_trace_format::Trace::open(&path).unwrap();
    let mut stored = Perturbations::of(&trace).unwrap().unwrap();
    let forever = u64::MAX;
    let aim = Aim {
        trigger: Trigger::WakeUp,
        stride: 1,
        count: forever,
        ticks: forever,
        nanoseconds: forever,
        ..Aim::default()
    };
    let (task, at) = Default::default();
    stored.applied = vec![Perturbation { aim, reached: 1, made: 1, task, at, place: None }];
    stored.rules.grace = forever;
    std::fs::remove_dir_all(path.join("attachments")).unwrap();
    stored.attach_to(&path).unwrap();

    // Unbounded, these pauses would outlast the time limit, and the harness's patience.
    for (limit, budget) in [("", 0.2), ("--timeout 10", 1.0)] {
        record(&sandbox, &format!("--chaos-from trace {limit} -o late ./fixed")).exits(0);
        let info = json(&sandbox.replay(&["info", "--json", "./late"]).run().exits(0));
        assert!(info["chaos"]["delay_seconds"].as_f64().unwrap() > 0.9 * budget, "{info}");
        sandbox.shell("replay rm ./late");
    }
}
