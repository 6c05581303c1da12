//! A finished trace with anything wrong is refused; one that was cut short still replays.

use crate::harness::{Ending, Outcome, Run, Sandbox, files_under, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const CLOSING_RECORD: &str = "end";

/// Records several processes into `./trace`, and returns the files of a copy that is safe to harm.
/// The original's snapshots may be links into the cache.
fn finished_trace(sandbox: &Sandbox) -> (Outcome, Vec<PathBuf>) {
    let recorded = sandbox.record_script("date +%N | cat; echo $$").run().exits(0);
    fs::rename(sandbox.path("trace"), sandbox.path("original")).unwrap();
    sandbox.copy("original", "trace");
    let files = files_under(&sandbox.path("trace"));
    for file in &files {
        fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    }
    (recorded, files)
}

#[track_caller]
fn assert_blames(sandbox: &Sandbox, file: &Path) {
    sandbox.replay_trace().exits(4).mentions(file.file_name().unwrap().to_str().unwrap());
}

/// Harms each file of a finished trace in turn, a few times over.
fn assert_each_is_noticed(harm: impl Fn(&mut Vec<u8>, &mut fastrand::Rng)) {
    let sandbox = Sandbox::new();
    let (recorded, files) = finished_trace(&sandbox);
    let mut dice = fastrand::Rng::with_seed(1);
    for file in files {
        let intact = fs::read(&file).unwrap();
        for _ in 0..intact.len().min(3) {
            let mut bytes = intact.clone();
            harm(&mut bytes, &mut dice);
            fs::write(&file, bytes).unwrap();
            assert_blames(&sandbox, &file);
        }
        fs::write(&file, intact).unwrap();
    }
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn a_flipped_bit_gives_4_and_names_the_file() {
    assert_each_is_noticed(|bytes, dice| {
        let place = dice.usize(..bytes.len());
        bytes[place] ^= 1 << dice.u8(..8);
    });
}

#[test]
fn a_truncated_file_gives_4_and_names_the_file() {
    assert_each_is_noticed(|bytes, dice| bytes.truncate(dice.usize(..bytes.len())));
}

#[test]
fn a_missing_file_gives_4_and_names_the_file() {
    let sandbox = Sandbox::new();
    let (recorded, files) = finished_trace(&sandbox);
    for file in &files {
        fs::rename(file, sandbox.path("aside")).unwrap();
        assert_blames(&sandbox, file);
        fs::rename(sandbox.path("aside"), file).unwrap();
    }
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn what_is_not_a_trace_gives_4() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir empty; echo text >plain");
    for subcommand in ["run", "info", "events"] {
        for name in ["absent", "empty", "plain"] {
            let mut command = sandbox.replay(&[subcommand, &format!("./{name}")]);
            command.run().exits(4).mentions(name).prints("");
        }
    }
}

/// Replays a trace that was cut short, which must give a beginning of the recorded output.
#[track_caller]
fn assert_replays_a_prefix(sandbox: &Sandbox, recorded: &[u8]) -> Outcome {
    let replayed = sandbox.replay_trace().exits(0).mentions("cut short");
    assert_eq!(sandbox.info()["cut_short"], true);
    assert!(recorded.starts_with(&replayed.stdout), "{replayed}");
    replayed
}

#[test]
fn a_trace_with_no_closing_record_replays_to_its_last_complete_cut() {
    let sandbox = Sandbox::new();
    let (recorded, files) = finished_trace(&sandbox);
    // As if the recorder had been killed while closing: the index announces the closing record last.
    fs::remove_file(sandbox.path("trace").join(CLOSING_RECORD)).unwrap();
    let index = fs::read(sandbox.path("trace/index")).unwrap();
    fs::write(sandbox.path("trace/index"), &index[..index.len() - 1]).unwrap();
    assert_replays_a_prefix(&sandbox, &recorded.stdout).repeats(&recorded);

    let mut dice = fastrand::Rng::with_seed(2);
    for log in files.iter().filter(|file| file.extension().is_some_and(|it| it == "log")) {
        let intact = fs::read(log).unwrap();
        for length in [intact.len() - 1, dice.usize(..intact.len())] {
            fs::write(log, &intact[..length]).unwrap();
            assert_replays_a_prefix(&sandbox, &recorded.stdout);
        }
        fs::write(log, intact).unwrap();
    }
}

/// Kills the recorder once the script's first line has reached the trace.
fn assert_survives_sigkill(script: &str) {
    let sandbox = Sandbox::new();
    let job = sandbox.record_script(&format!("echo first $$; {script}")).start();
    job.wait_for_output("first");
    let flushed = || sandbox.replay_trace().text().contains("first");
    wait_until("the first line reaches the trace", flushed);
    job.signal(Signal::SIGKILL);
    job.wait().ends(Ending::Signal(libc::SIGKILL));
    let replayed = assert_replays_a_prefix(&sandbox, job.stdout_so_far().as_bytes());
    assert!(replayed.text().starts_with("first"), "{replayed}");
}

#[test]
fn killing_the_recorder_of_a_blocked_program_leaves_a_usable_trace() {
    assert_survives_sigkill("sleep 600");
}

#[test]
fn killing_the_recorder_of_a_spinning_program_leaves_a_usable_trace() {
    assert_survives_sigkill("while :; do :; done");
}

#[test]
fn killing_the_recorder_of_a_busy_process_tree_leaves_a_usable_trace() {
    assert_survives_sigkill("while :; do date +%N | cat; done");
}
