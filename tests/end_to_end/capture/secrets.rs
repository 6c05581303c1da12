//! Variables that must not get into a trace.

use crate::harness::{Run, Sandbox};

const VARIABLES: [(&str, &str); 6] = [
    ("DEPLOY_TOKEN", "hunter2"),
    ("DATABASE_URL", "postgres://ann:hunter2@db"),
    ("TEST_PASSWORD", "hunter2"),
    ("ASAN_OPTIONS", "kept"),
    ("APP_MODE", "passed"),
    ("EMPTY_TOKEN", ""),
];

#[test]
fn a_kept_trace_names_its_secrets_but_does_not_show_them() {
    let recorded =
        Sandbox::new().record(&["--keep=failed", "false"]).envs(VARIABLES).run().exits(1);
    let recorded =
        recorded.mentions("secrets: DATABASE_URL, DEPLOY_TOKEN, TEST_PASSWORD; use --scrub-env");
    assert!(!recorded.stderr.contains("hunter2"));
}

#[test]
fn a_scrubbed_program_never_has_them() {
    let sandbox = Sandbox::new();
    let mut record = sandbox.record(&[
        "--scrub-env",
        "--pass-env",
        "APP_*",
        "-o",
        "trace",
        "cat",
        "/proc/self/environ",
    ]);
    let recorded = record.envs(VARIABLES).run().exits(0);
    let text = recorded.text();
    let names: Vec<_> =
        text.split_terminator('\0').map(|it| it.split('=').next().unwrap()).collect();
    assert_eq!(
        (names, &*recorded.stderr),
        (vec!["APP_MODE", "ASAN_OPTIONS", "HOME", "LANG", "PATH"], "")
    );
    sandbox.replay_trace().repeats(&recorded);
}
