//! Kills, shortages, and traces from strangers.

mod fuzz;
mod kills;
mod paths;
mod raw_trace;
mod shortages;
mod stepper;
mod takeover;

use crate::harness::Sandbox;
use fastrand::Rng;
use std::env;
use std::panic::{self, AssertUnwindSafe};

/// The number in a variable, with which `scripts/faults` asks for a longer run.
fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(default, parse)
}

fn dice() -> Rng {
    Rng::with_seed(setting("RETAKE_TEST_SEED", 1))
}

/// Copies the sandbox, as the same seed may not record the same run again, and says where to.
fn keep(sandbox: &Sandbox) -> String {
    let copy = tempfile::Builder::new().prefix("failed-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    let copy = copy.unwrap().keep();
    sandbox.copy(".", copy.to_str().unwrap());
    format!("its files are in {}", copy.display())
}

fn keeping_failure<T>(sandbox: &Sandbox, check: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|failure| {
        println!("{}", keep(sandbox));
        panic::resume_unwind(failure)
    })
}
