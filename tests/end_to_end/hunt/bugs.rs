//! A bug of each kind is caught, and its fix is not blamed. `bench/hunt.py` tries them all.

use super::{build_flaky, last_line, record};
use crate::harness::{Ending, Sandbox};

/// Far more than the hardest of these needs, so that no run of the test is unlucky.
const RUNS: u32 = 2000;

fn is_caught(name: &str, options: &str, ending: Ending) {
    let sandbox = Sandbox::new();
    build_flaky(&sandbox, name, "buggy", false);
    let hunt = format!("--chaos {options} -o trace");
    let caught = record(&sandbox, &format!("{hunt} --until-fail {RUNS} ./buggy")).ends(ending);
    let seed = sandbox.info()["seed"].as_str().unwrap().to_owned();
    assert!(last_line(&caught).ends_with(&format!("with seed {seed}")), "{caught}");
    assert_eq!(sandbox.replay_trace().exits(0).program_stderr(), caught.program_stderr());

    sandbox.shell("replay rm ./trace");
    build_flaky(&sandbox, name, "fixed", true);
    record(&sandbox, "--chaos --until-fail 12 ./fixed").exits(0).mentions("no failure in 12 runs");
}

#[test]
fn a_window_between_two_stores_of_one_block() {
    is_caught("torn_totals.c", "", Ending::Status(1));
}

#[test]
fn a_window_between_two_critical_sections_with_threads_in_parallel() {
    is_caught("last_seat.c", "--threads parallel --jobs 2", Ending::Status(1));
}

#[test]
fn a_use_after_free() {
    is_caught("shutdown_use_after_free.c", "", Ending::Signal(libc::SIGSEGV));
}

#[test]
fn a_lost_wake_up() {
    is_caught("lost_wakeup.c", "--timeout 3", Ending::Status(124));
}

#[test]
fn aba_in_rust() {
    is_caught("idle_reaper_aba.rs", "", Ending::Status(101));
}

#[test]
fn two_preemptions_in_cxx() {
    is_caught("double_buffer_lapped.cc", "", Ending::Status(1));
}

#[test]
fn a_signal_between_a_load_and_a_store() {
    is_caught("signal_tick_lost.c", "", Ending::Status(1));
}

#[test]
fn a_late_child_process() {
    is_caught("empty_pid_file.c", "", Ending::Status(1));
}
