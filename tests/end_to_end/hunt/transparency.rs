//! Chaos breaks no correct program, keeps to its budget, and leaves traces that replay.

use super::{json, record};
use crate::harness::{Build, Run, Sandbox};
use retake_trace_format::chaos::{Action, Aim, Perturbation, Perturbations, Rules, Trigger};

const RUNS: usize = 6;
const MOST: u64 = u64::MAX;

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

/// Builds `./fixed`, and gives `./trace` perturbations that no hunt would plan.
fn forge(sandbox: &Sandbox, rules: Rules, aims: &[Aim]) {
    super::build_flaky(sandbox, "last_seat.c", "fixed", true);
    record(sandbox, "-o trace ./fixed").exits(0);
    let (task, at) = Default::default();
    let stored =
        |aim: &Aim| Perturbation { aim: *aim, reached: aim.count, made: 1, task, at, place: None };
    let applied = aims.iter().map(stored).collect();
    Perturbations { rules, delay: MOST, applied }.attach_to(&sandbox.path("trace")).unwrap();
}

#[test]
fn endless_pauses_end_when_the_budget_is_spent() {
    let sandbox = Sandbox::new();
    let (trigger, count, ticks, nanoseconds) = (Trigger::WakeUp, MOST, MOST, MOST);
    let aim = Aim { trigger, count, ticks, nanoseconds, ..Aim::default() };
    forge(&sandbox, Rules { grace: MOST, ranked_from: MOST, ..Rules::default() }, &[aim]);
    for (limit, budget) in [("", 0.2), ("--timeout 10", 1.0)] {
        record(&sandbox, &format!("--chaos-from trace {limit} -o late ./fixed")).exits(0);
        let info = json(&sandbox.replay(&["info", "--json", "./late"]).run().exits(0));
        assert!(info["chaos"]["delay_seconds"].as_f64().unwrap() > 0.9 * budget, "{info}");
        // In a run that passes every thread goes on, so its pause is a moment.
        let moment = info["chaos"]["perturbations"][0]["moment"].as_str().unwrap();
        sandbox.replay(&["./late", "--at", moment, "--batch", "-ex", "when"]).run().exits(0);
        sandbox.shell("replay rm ./late");
    }
}

#[test]
fn a_stranger_s_perturbations_can_only_delay() {
    use {Action::*, Trigger::*};
    for seed in 0..3 {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let mut extreme = || random.choice([0, 1, 1 << 63, MOST]).unwrap();
        let mut aims = Vec::new();
        for trigger in [Code, Tick, ThreadStart, WakeUp, ProcessStart] {
            for action in [Pause, Demote, Reshuffle, Signal] {
                let [first, stride, count, odds, seed, ticks, nanoseconds] =
                    [(); 7].map(|()| extreme());
                let (among_threads, odds) = (true, odds as u32);
                aims.push(Aim {
                    trigger,
                    action,
                    among_threads,
                    first,
                    stride,
                    count,
                    odds,
                    seed,
                    ticks,
                    nanoseconds,
                });
            }
        }
        let [first_turn, ranked_from, longest_turn, grace] = [(); 4].map(|()| extreme());
        forge(
            &sandbox,
            Rules { seed, first_turn, ranked_from, longest_turn, grace, overlaps: true },
            &aims,
        );
        record(&sandbox, "--chaos-from trace --until-fail 6 --jobs 2 ./fixed").exits(0);
        sandbox.replay(&["info", "./trace"]).run().exits(0).shows(&["Chaos:", "and 8 more"]);
    }
}
