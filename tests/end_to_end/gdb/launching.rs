//! How `replay gdb` starts and ends, and which process it opens.

use super::{debug, debug_with, tour};
use crate::harness::{Build, Run, Sandbox, Shell, wait_until};
use nix::sys::signal::Signal;
use std::fs;

#[track_caller]
fn assert_opens(script: &str, words: &str) {
    let sandbox = Sandbox::new();
    sandbox.build("debugging/corrupt.c", Build::Unoptimised);
    sandbox.record_script(script).run();
    debug(&sandbox, "").shows(&["this opens", words]);
}

#[test]
fn the_process_that_led_to_the_failure_is_opened() {
    assert_opens("/bin/true; ./corrupt; status=$?; /bin/true; exit $status", "corrupt), which was");
    assert_opens("/bin/false; ls /missing || exit 1", "ls), which exited with 2");
    assert_opens("printf 'a:\\n\\t./corrupt\\n' | make -f -", "corrupt), which was");
}

#[test]
fn a_child_that_a_passing_test_killed_is_not_opened() {
    let passing = "sh -c 'sleep 9 & kill -SEGV $!; wait; exit 0'";
    assert_opens(&format!("{passing}; /bin/false; exit $?"), "false), which exited with 1");
    assert_opens(&format!("{passing}; exit 3"), "sh), which exited with 3");
}

#[test]
fn a_forked_process_can_be_chosen() {
    let sandbox = Sandbox::new();
    sandbox.record_script("(true; echo forked) & echo $! >pid; wait").run().exits(0);
    let pid = fs::read_to_string(sandbox.path("pid")).unwrap().trim().to_owned();
    debug_with(&sandbox, &format!("-p {pid}"), "backtrace\ncontinue").shows(&[
        "ork",
        "forked",
        &format!("end of process {pid}"),
    ]);
    sandbox.replay(&["gdb", "./trace", "-p", "1"]).run().exits(2).mentions("no process 1");
}

#[test]
fn mistakes_are_explained() {
    let sandbox = tour();
    let open = |options: &[&str]| sandbox.replay(&[&["gdb", "./trace"], options].concat()).run();
    open(&["--at", "0:99999999999:1"]).exits(2).mentions("no moment");
    open(&["--gdb", "missing-gdb"]).exits(1).mentions("install gdb");
    assert!(open(&["--at", "noon"]).exits(2).stderr.contains("a moment looks like"));
}

#[test]
fn an_editor_reads_nothing_but_gdb_s_records() {
    let sandbox = tour();
    sandbox.write("input", "-break-insert square\n-exec-continue\n-exec-finish --reverse\n");
    let session = sandbox.shell("replay gdb ./trace --interpreter=mi -q -nx <input");
    for line in session.text().lines() {
        assert!(line.starts_with(['^', '*', '=', '~', '&', '@', '(']), "{session}");
    }
    session.shows(&["breakpoint-hit", "func=\"square\"", "*stopped", "func=\"main\""]);
}

#[test]
fn ctrl_c_ends_a_motion() {
    let sandbox = Sandbox::new();
    sandbox.record_script("exec timeout 3 sh -c 'echo started; while :; do :; done'").run();
    let pid = sandbox.info()["processes"][1]["pid"].to_string();
    let mut shell = Shell::start(&sandbox);
    shell.type_keys(&format!("replay gdb ./trace -p {pid} -q -nx -iex 'set style enabled off'\n"));
    shell.expect("(gdb)");
    shell.type_keys("continue\n");
    shell.expect("started");
    shell.type_keys("\x03");
    shell.expect("SIGINT");
    shell.type_keys("print 40 + 2\nstepi\nreverse-stepi\nprint 40 + 3\n");
    shell.expect("$2 = 43");
}

#[test]
fn nothing_outlives_a_gdb_that_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.record_program("debugging/many_calls.c", Build::Pie).exits(0);
    // Only gdb can evaluate this, which takes it hours.
    let slow = "break visit if $_isvoid(index)";
    fs::create_dir(sandbox.path("temporary")).unwrap();
    let mut gdb = sandbox.replay(&["gdb", "./trace", "--at", "end", "-q", "-nx", "-batch"]);
    gdb.args(["-ex", slow, "-ex", "shell echo ready", "-ex", "reverse-continue"]);
    let job = gdb.env("TMPDIR", sandbox.path("temporary")).start();
    job.wait_for_output("ready");
    assert!(job.session_size() > 3, "gdb, its server and checkpoints should be running");
    job.signal(Signal::SIGKILL);
    wait_until("the session is empty", || job.session_size() == 0);
    assert_eq!(fs::read_dir(sandbox.path("temporary")).unwrap().count(), 0);
}
