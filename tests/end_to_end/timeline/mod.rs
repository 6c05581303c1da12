//! Moves through recordings with the debugger's library.

mod filters;
mod observing;
mod promises;
mod reference;
mod walk;

use crate::harness::{Run, Sandbox};
use retake_debugger::timeline::{
    Breakpoint, Direction, Motion, Settings, Stop, Timeline, Traps, WatchKind, Watchpoint,
};
use retake_trace_format::{Range, Trace};

/// A recording of one of the programs in `scenes.c`.
struct Scene {
    sandbox: Sandbox,
    trace: Trace,
}

impl Scene {
    /// musl starts a program in a few hundred instructions.
    fn build(name: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("scenes.c", include_str!("scenes.c"));
        let compiler = if name == "loads" { "gcc -no-pie" } else { "musl-gcc -static" };
        sandbox.shell(&format!("{compiler} -O1 -w -pthread scenes.c -o program"));
        sandbox
    }

    fn record(name: &str) -> Self {
        let sandbox = Self::build(name);
        sandbox.record(&["--threads", "parallel", "-o", "trace", "./program", name]).run();
        Self::recorded_in(sandbox)
    }

    fn recorded_in(sandbox: Sandbox) -> Self {
        Self { trace: Trace::open(&sandbox.path("trace")).unwrap(), sandbox }
    }

    fn address(&self, symbol: &str) -> u64 {
        let symbols = self.sandbox.shell("nm program").text();
        let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(symbol)).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    }

    fn open_with(&self, settings: &Settings) -> Timeline<'_> {
        Timeline::open(&self.trace, self.trace.spaces()[0].id, settings).unwrap()
    }

    fn open(&self) -> Timeline<'_> {
        self.open_with(&Settings::default())
    }
}

fn breakpoint(id: u32, address: u64) -> Breakpoint {
    Breakpoint { id, range: Range::new(address, 1), task: None, condition: Vec::new() }
}

fn breaking(breakpoint: Breakpoint) -> Traps {
    Traps { breakpoints: vec![breakpoint], ..Traps::default() }
}

fn watching(range: Range, kind: WatchKind) -> Traps {
    Traps { watchpoints: vec![Watchpoint { id: 0, range, kind }], ..Traps::default() }
}

#[track_caller]
fn resume(timeline: &mut Timeline, direction: Direction) -> Stop {
    timeline.go(Motion::Continue, direction).unwrap()
}
