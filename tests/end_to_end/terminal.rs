//! Under an interactive shell, a recorded program behaves as a native one.

use crate::harness::{Run, Sandbox, Shell};

fn start_recording(sandbox: &Sandbox, script: &str) -> Shell {
    sandbox.write("script", script);
    let mut shell = Shell::start(sandbox);
    shell.type_keys("record -o trace sh script\n");
    shell.expect("ready");
    shell
}

#[test]
fn the_program_has_the_terminal() {
    let sandbox = Sandbox::new();
    let script = "[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo ready; read x </dev/tty; echo got-$x";
    let mut shell = start_recording(&sandbox, script);
    shell.type_keys("word\n");
    shell.expect("got-word");
    assert_eq!(shell.status(), 0);
    sandbox.replay_trace().exits(0).prints("ready\ngot-word\n");
}

#[test]
fn ctrl_c_ends_the_program() {
    let sandbox = Sandbox::new();
    let mut shell = start_recording(&sandbox, "echo ready; while :; do :; done");
    shell.type_keys("\x03");
    assert_eq!(shell.status(), 128 + libc::SIGINT);
    sandbox.replay_trace().exits(0).prints("ready\n");
}

#[test]
fn ctrl_c_reaches_a_handler_once() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo caught; hit=1' INT; echo ready
        until [ $hit ]; do :; done; date >/dev/null; echo survived; read x; exit 6";
    let mut shell = start_recording(&sandbox, script);
    shell.type_keys("\x03");
    shell.expect("survived");
    shell.type_keys("\n");
    assert_eq!(shell.status(), 6);
    sandbox.replay_trace().exits(0).prints("ready\ncaught\nsurvived\n");
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_it() {
    let sandbox = Sandbox::new();
    let script = "echo ready; while read x; do echo got-$x; done; exit 4";
    let mut shell = start_recording(&sandbox, script);
    for word in ["one", "two"] {
        shell.type_keys("\x1a");
        assert_eq!(shell.status(), 128 + libc::SIGTSTP);
        shell.type_keys("fg\n");
        shell.expect("sh script");
        shell.type_keys(&format!("{word}\n"));
        shell.expect(&format!("got-{word}"));
    }
    shell.type_keys("\x04");
    assert_eq!(shell.status(), 4);
    sandbox.replay_trace().exits(0).prints("ready\ngot-one\ngot-two\n");
}

#[test]
fn no_color_turns_colours_off() {
    let sandbox = Sandbox::new();
    sandbox.record_script("date").run().exits(0);
    let mut shell = Shell::start(&sandbox);
    shell.type_keys("export NO_COLOR=1\n");
    shell.expect_prompt();
    for command in
        ["record --help", "record ./absent", "replay info ./trace", "replay run ./absent"]
    {
        shell.type_keys(&format!("{command}\n"));
        let screen = shell.expect_prompt();
        let has_colour = screen
            .split("\x1b[")
            .skip(1)
            .any(|sequence| sequence.chars().find(char::is_ascii_alphabetic) == Some('m'));
        assert!(screen.lines().count() > 1 && !has_colour, "{screen:?}");
    }
}

#[test]
fn long_work_shows_no_progress_in_a_pipe() {
    let sandbox = Sandbox::new();
    let script = "i=0; while [ $i -lt 500000 ]; do i=$((i + 1)); done; echo $i";
    let recorded = sandbox.record_script(script).run_into_pipes().exits(0);
    let replayed = sandbox.replay(&["run", "./trace"]).run_into_pipes().repeats(&recorded);
    for outcome in [recorded, replayed] {
        assert!(!outcome.stderr.contains(['\r', '\x1b']), "{outcome}");
    }
}
