//! Which traces are kept, and under what names.

use super::{build_leaky, names_in};
use crate::harness::{Ending, Run, Sandbox};

#[test]
fn a_pass_leaves_and_prints_nothing() {
    let sandbox = Sandbox::new();
    for place in [&["-o", "a/b/{exe}"][..], &["-o", "trace"], &[]] {
        let mut record = sandbox.record(place);
        record
            .args(["--keep", "failed", "sh", "-c", "echo fine; sleep 1 >&- 2>&- &"])
            .env("API_TOKEN", "x");
        assert_eq!(record.run().exits(0).prints("fine\n").stderr, "");
    }
    assert_eq!(names_in(&sandbox, "."), ["cache", "home"]);
}

#[test]
fn a_run_is_judged_by_its_status_and_its_output() {
    let sandbox = Sandbox::new();
    let split = "printf 'ok\\nFAI'; printf 'LED: 3\\r\\n'";
    let long = "(head -c 3000000 /dev/zero; echo needle) | tr '\\0' x";
    let cases = [
        ("--keep=failed", "exit 3", Ending::Status(3), true),
        ("--keep=failed", "kill -9 $$", Ending::Signal(9), true),
        ("--ok-status=0,70-77", "exit 77", Ending::Status(77), false),
        ("--ok-status=1", "exit 0", Ending::Status(0), true),
        ("--ok-status=143", "kill $$", Ending::Signal(15), false),
        (r"--keep-if-output=^FAILED: \d$", split, Ending::Status(0), true),
        ("--keep-if-output=^LED", split, Ending::Status(0), false),
        ("--keep-if-output=late", "/bin/echo -n late >&2", Ending::Status(0), true),
        ("--keep-if-output=inner", "echo inner | wc -c", Ending::Status(0), false),
        ("--keep-if-output=xneedle", long, Ending::Status(0), true),
        ("--keep-if-output=nothing", "exit 1", Ending::Status(1), true),
    ];
    for (option, script, ending, is_kept) in cases {
        let recorded =
            sandbox.record(&[option, "-o", "trace", "sh", "-c", script]).run().ends(ending);
        assert_eq!(sandbox.path("trace").exists(), is_kept, "{recorded}");
        if is_kept {
            assert_eq!(sandbox.replay_trace().exits(0).stdout, recorded.stdout);
            sandbox.shell("replay rm ./trace");
        }
    }
}

#[test]
fn a_leak_check_is_turned_off_and_even_a_pass_says_so() {
    let sandbox = Sandbox::new();
    for flags in ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=address -static-libasan"] {
        build_leaky(&sandbox, flags);
        for command in [&["./leaky"][..], &["sh", "-c", "./leaky && printenv LSAN_OPTIONS"]] {
            let mut record = sandbox.record(&["--keep", "failed"]);
            let recorded =
                record.args(command).env("LSAN_OPTIONS", "detect_leaks=1").run().exits(0);
            assert!(
                ["", "detect_leaks=1\n"].contains(&&*recorded.text()),
                "only that program's changes: {recorded}"
            );
            recorded.mentions("LeakSanitizer");
        }
    }
    let chosen =
        sandbox.record(&["-o", "trace", "./leaky"]).env("ASAN_OPTIONS", "detect_leaks=0").run();
    assert_eq!(chosen.exits(0).stderr, "");
    sandbox.record(&["./leaky"]).run().exits(0);
    sandbox.replay(&["run"]).run().exits(0);
}

#[test]
fn recorders_that_share_a_template_never_collide() {
    let sandbox = Sandbox::new();
    let start = |status: usize| {
        let mut record = sandbox.record(&[
            "--keep=failed",
            "-o",
            "traces/new/{exe}-{env:TEST}",
            "/bin/sh",
            "-c",
        ]);
        record.arg(format!("exit {}", status % 2)).env("TEST", "a::b/c").start()
    };
    let jobs: Vec<_> = (0..12).map(start).collect();
    jobs.iter().enumerate().for_each(|(status, job)| _ = job.wait().exits(status as i32 % 2));
    let names = names_in(&sandbox, "traces/new");
    assert!(
        names.len() == 6 && names.iter().all(|name| name.starts_with("sh-a__b_c")),
        "{names:?}"
    );

    let pid = sandbox.shell("echo $$; exec record -o 'run-{pid}' true").text();
    assert!(sandbox.path(format!("run-{}", pid.trim())).exists());
    sandbox.record(&["-o", "{test}", "echo", "ran"]).run().exits(125).prints("").mentions("{exe}");
}

#[test]
fn labels_come_from_the_user_and_from_nextest() {
    let sandbox = Sandbox::new();
    let mut record =
        sandbox.record(&["-o", "trace", "--label", "job=a=b", "--label=git.revision=mine"]);
    record
        .args(["true", "--exact", "tests::sums", "--nocapture"])
        .env("NEXTEST", "1")
        .env("NEXTEST_BINARY_ID", "app");
    record.run().exits(0);
    let labels = &sandbox.info()["labels"];
    let found = ["job", "git.revision", "nextest.test", "nextest.binary"]
        .map(|key| labels[key].as_str().unwrap());
    assert_eq!(found, ["a=b", "mine", "tests::sums", "app"]);
}

#[test]
fn a_wrong_option_runs_nothing_and_says_what_is_right() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--ok-status=256", "0,77"),
        ("--timeout=0", "above zero"),
        ("--timeout=1e300", "above zero"),
        ("--keep-if-output=(", "unclosed group"),
        ("--only=a**", "wildcards"),
        ("--label=job", "job=linux"),
        ("--max-size=big", "500M"),
        ("--pass-env=A", "--scrub-env"),
    ];
    for (option, words) in cases {
        let refusal = sandbox.record(&[option, "echo", "ran"]).run().exits(125).prints("");
        assert!(refusal.stderr.contains(words), "{refusal}");
    }
}
