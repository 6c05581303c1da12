//! Snapshots, and the commands that keep, copy and add to a part of a recording.

mod agreement;
mod damage;
mod flight;
mod large;
mod parts;

use crate::harness::{Build, Outcome, Run, Sandbox, marked_line};
use serde_json::Value;

const SERVER: &str = "history/server.c";

fn line(marker: &str) -> String {
    marked_line(SERVER, marker)
}

/// It has `./server`.
fn server() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(SERVER, Build::Unoptimised);
    sandbox
}

/// `words` are split at spaces.
fn record(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.record(&["-o", "trace"]).args(words.split(' ')).run()
}

fn replay(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.replay(&[]).args(words.split(' ')).run()
}

fn info(sandbox: &Sandbox, trace: &str) -> Value {
    serde_json::from_slice(&replay(sandbox, &format!("info --json {trace}")).exits(0).stdout)
        .unwrap()
}

/// The moments of the first process's snapshots.
fn snapshots(sandbox: &Sandbox, trace: &str) -> Vec<String> {
    let all = info(sandbox, trace)["processes"][0]["snapshots"].take();
    all.as_array().unwrap().iter().map(|it| it["moment"].as_str().unwrap().into()).collect()
}

/// Runs commands at the prompt, whether or not they fail.
fn debug(sandbox: &Sandbox, options: &str, commands: &[&str]) -> Outcome {
    let mut replay = sandbox.replay(&["--batch"]);
    replay.args(options.split(' ')).args(commands.iter().flat_map(|it| ["-ex", it])).run()
}

/// The number of each request that the server printed, and its time in milliseconds.
fn requests(text: &str) -> Vec<(u64, u64)> {
    let parse = |line: &str| {
        let (number, rest) = line.strip_prefix("request ")?.split_once(" at ")?;
        Some((number.parse().ok()?, rest.split_once(':')?.0.parse().ok()?))
    };
    text.lines().filter_map(parse).collect()
}
