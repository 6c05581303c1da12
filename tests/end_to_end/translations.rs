//! The cache of translations spares work, and changes nothing else.

use crate::harness::{Build, Outcome, Run, Sandbox, files_under};
use std::fs;
use std::path::PathBuf;

fn stored(sandbox: &Sandbox, extension: &str) -> Vec<PathBuf> {
    let mut files = files_under(&sandbox.path("cache/retake/translations"));
    files.retain(|path| path.extension().is_some_and(|it| it == extension));
    files
}

/// In bytes, which is four for each block that a process has had to translate.
fn wishes(sandbox: &Sandbox) -> u64 {
    stored(sandbox, "wishes").iter().map(|path| fs::metadata(path).unwrap().len()).sum()
}

fn record(sandbox: &Sandbox, command: &[&str]) -> Outcome {
    let _ = fs::remove_dir_all(sandbox.path("trace"));
    sandbox.record(&[&["-o", "trace"], command].concat()).run().exits(0)
}

const SCRIPT: [&str; 4] = ["--", "sh", "-c", "date +%N | sort"];

#[test]
fn a_third_run_translates_next_to_nothing_and_replays_with_or_without_the_cache() {
    let sandbox = Sandbox::new();
    record(&sandbox, &["date"]);
    let cold = wishes(&sandbox);
    assert!(cold > 4000 && stored(&sandbox, "bundle").is_empty(), "{cold}");
    record(&sandbox, &["date"]);
    let before = wishes(&sandbox);
    let recorded = record(&sandbox, &["date"]);
    assert!(wishes(&sandbox) - before < cold / 10, "{} of {cold}", wishes(&sandbox) - before);

    sandbox.replay_trace().repeats(&recorded);
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox.replay_trace().repeats(&recorded);
    assert!(!sandbox.path("cache").exists());
}

#[test]
fn damaged_entries_are_passed_over_and_replaced() {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(9));
    for _ in 0..2 {
        record(&sandbox, &SCRIPT);
    }
    let bundles = stored(&sandbox, "bundle");
    assert!(bundles.len() >= 3, "{bundles:?}");
    let damage = |path: &PathBuf| {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        rng.fill(&mut bytes[middle..]);
        fs::write(path, &bytes).unwrap();
        bytes
    };
    let damaged: Vec<_> = bundles.iter().map(damage).collect();
    sandbox.replay_trace().exits(0);
    for _ in 0..3 {
        let recorded = record(&sandbox, &SCRIPT);
        sandbox.replay_trace().repeats(&recorded);
    }
    assert!(bundles.iter().zip(damaged).all(|(path, bytes)| fs::read(path).unwrap() != bytes));
}

#[test]
fn a_rebuilt_program_does_not_get_the_old_one_s_code() {
    let sandbox = Sandbox::new();
    for answer in ["1", "2"] {
        let source = format!("int putchar(int); int main(void) {{ putchar('{answer}'); }}");
        sandbox.write("answer.c", source);
        sandbox.shell("gcc -O2 -static answer.c -o answer");
        for _ in 0..4 {
            let recorded = record(&sandbox, &["./answer"]);
            assert_eq!(recorded.stdout, answer.as_bytes());
            sandbox.replay_trace().repeats(&recorded);
        }
    }
    assert_eq!(stored(&sandbox, "bundle").len(), 2);
}

#[test]
fn recorders_share_the_cache_while_they_fill_it() {
    let sandbox = Sandbox::new();
    sandbox.shell(
        "for n in 1 2 3 4 5 6 7 8; do record -o t$n -- sh -c 'date +%N | sort' >out$n & done; wait
         for n in 1 2 3 4 5 6 7 8; do test -s out$n; replay run ./t$n >again; cmp again out$n; done",
    );
    assert!(!stored(&sandbox, "bundle").is_empty());
}

/// Its patches must not reach the cache, and the cache must not hide them.
#[test]
fn a_program_that_patches_itself_runs_from_a_warm_cache() {
    for (build, mode) in [(Build::Pie, "serial"), (Build::Static, "parallel")] {
        let sandbox = Sandbox::new();
        let program = sandbox.build("hot_code.c", build);
        for _ in 0..2 {
            record(&sandbox, &["--threads", mode, &program]);
        }
        assert!(!stored(&sandbox, "bundle").is_empty());
        let recorded = record(&sandbox, &["--threads", mode, &program]);
        sandbox.replay_trace().repeats(&recorded);
    }
}
