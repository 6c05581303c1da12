//! `--only`.

use super::{build_leaky, names_in};
use crate::harness::{Ending, Run, Sandbox};
use nix::sys::signal::Signal;

#[test]
fn each_matching_program_is_kept_by_its_own_status() {
    let sandbox = Sandbox::new();
    sandbox.write("script", "#!/bin/sh\necho \"$0 $1 $KEPT $LOST\"; date +%N; exit $1\n");
    let recipes = "\t./test_script 0\n\t-cd sub && ../test_script 3\n\t./test_echo linked\n\t-./test_sleep 60\n\t./other 5\n";
    sandbox.write("Makefile", format!("check:\n{recipes}"));
    sandbox.shell("mkdir sub; install script test_script; install script other; ln -s /bin/echo test_echo; ln -s /bin/sleep test_sleep");
    let options = "--keep failed --timeout 2 --scrub-env --pass-env KEPT --label a=b --only test_* -o traces make check";
    let recorded = sandbox
        .record(&[])
        .args(options.split(' '))
        .env("KEPT", "k")
        .env("LOST", "l")
        .run()
        .exits(2);
    let recorded = recorded.shows(&[
        "./test_script 0 k \n",
        "../test_script 3 k \n",
        "linked\n",
        "./other 5 k l\n",
    ]);
    assert!(
        recorded.stderr.contains("Error 3") && recorded.stderr.contains("Error 124"),
        "{recorded}"
    );

    let names = names_in(&sandbox, "traces");
    assert!(
        names.len() == 2
            && names[0].starts_with("test_script-")
            && names[1].starts_with("test_sleep-"),
        "{names:?}"
    );
    let replayed = sandbox.replay(&["run", &format!("traces/{}", names[0])]).run().exits(0).text();
    assert!(
        replayed.starts_with("../test_script 3") && recorded.text().contains(&replayed),
        "{replayed}"
    );
    sandbox.shell("replay ls --json traces").shows(&["\"a\": \"b\""]);
}

#[test]
fn the_others_run_as_they_do_natively() {
    let sandbox = Sandbox::new();
    build_leaky(&sandbox, "-fsanitize=address");
    let script = "grep -c '^550000000000' /proc/self/maps; ./leaky 2>&1 | grep -c 'Direct leak'; exec -a name sh -c 'echo $0'";
    let native = sandbox.command("bash").args(["-c", script]).run().exits(0);
    let outcome =
        sandbox.record(&["--only", "absent", "-o", "traces", "bash", "-c", script]).run().exits(0);
    outcome.prints(&native.text()).mentions("no program matched --only absent");
    assert!(!sandbox.path("traces").exists());
    sandbox
        .record(&["--only", "sh", "-o", "traces", "bash", "-c", script])
        .run()
        .exits(0)
        .prints(&native.text());
    assert_eq!(names_in(&sandbox, "traces").len(), 1);
    sandbox.record(&["--only", "x", "absent"]).run().exits(127);
}

#[test]
fn a_signal_for_the_recorder_reaches_the_command_even_if_that_matches() {
    let sandbox = Sandbox::new();
    for pattern in ["sh", "absent"] {
        let job =
            sandbox.record(&["--only", pattern, "sh", "-c", "echo up; exec sleep 600"]).start();
        job.wait_for_output("up");
        job.signal(Signal::SIGTERM);
        job.wait().ends(Ending::Signal(libc::SIGTERM));
    }
    assert_eq!(names_in(&sandbox, "store").len(), 1);
}
