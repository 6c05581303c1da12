//! Debugs recordings with the real gdb.

mod launching;
mod protocol;
mod showing;
mod stepping;

use crate::harness::{Build, Outcome, Sandbox};

/// Runs `commands` in `replay gdb ./trace`, with both streams on standard output.
#[track_caller]
fn debug_with(sandbox: &Sandbox, options: &str, commands: &str) -> Outcome {
    sandbox.write("commands", commands);
    sandbox.shell(&format!("replay gdb ./trace {options} -- -q -nx -batch -x commands 2>&1"))
}

#[track_caller]
fn debug(sandbox: &Sandbox, commands: &str) -> Outcome {
    debug_with(sandbox, "", commands)
}

/// Records `tour.c`, and returns the process id and the secret that it printed.
fn record_tour(sandbox: &Sandbox) -> (u32, u32) {
    sandbox.build("debugging/plugin.c", Build::Unoptimised);
    let recorded = sandbox.record_program("debugging/tour.c", Build::Unoptimised).exits(0).text();
    let words: Vec<_> = recorded.split_whitespace().collect();
    (words[1].parse().unwrap(), words[3].parse().unwrap())
}

fn tour() -> Sandbox {
    let sandbox = Sandbox::new();
    record_tour(&sandbox);
    sandbox
}

fn tour_line(marker: &str) -> String {
    crate::harness::marked_line("debugging/tour.c", marker)
}
