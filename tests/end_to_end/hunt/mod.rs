//! Hunting for rare schedules: `--until-fail`, `--runs`, `--chaos` and `--chaos-from`.

mod bugs;
mod following;
mod many_runs;
mod transparency;

use crate::harness::{Outcome, Run, Sandbox, testprogs};
use serde_json::Value;
use std::path::Path;

/// Builds `source` as `program`. With `is_fixed`, it is the variant without the bug.
fn compile(sandbox: &Sandbox, source: &Path, program: &str, is_fixed: bool) {
    let (compiler, flags, fix) = match source.extension().unwrap().to_str().unwrap() {
        "rs" => ("rustc", &["-O", "-g", "--edition=2021"], "--cfg=fixed"),
        "cc" => ("g++", &["-O2", "-g", "-pthread"], "-DFIXED"),
        _ => ("gcc", &["-O2", "-g", "-pthread"], "-DFIXED"),
    };
    // With the test's own variables, by which rustup finds its toolchain.
    let mut command = std::process::Command::new(compiler);
    command.args(flags).args(is_fixed.then_some(fix)).arg(source);
    command.arg("-o").arg(sandbox.path(program)).run().exits(0);
}

fn build_flaky(sandbox: &Sandbox, name: &str, program: &str, is_fixed: bool) {
    compile(sandbox, &testprogs().join("flaky").join(name), program, is_fixed);
}

/// Runs `record` with words that hold no spaces.
fn record(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.record(&Vec::from_iter(words.split_whitespace())).run()
}

fn json(outcome: &Outcome) -> Value {
    serde_json::from_slice(&outcome.stdout).unwrap_or_else(|_| panic!("no JSON: {outcome}"))
}

fn last_line(outcome: &Outcome) -> &str {
    outcome.stderr.lines().last().unwrap_or_default()
}
