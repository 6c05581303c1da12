//! Runs the commands of `docs/tutorial.md`, and compares what they print with the page.

use crate::harness::{Run, Sandbox, testprogs};
use regex::Regex;

const PAGE: &str = include_str!("../../docs/tutorial.md");
const PROMPT: &str = "(replay) ";

/// A shell command, what is typed into it, and the lines that the page shows of its output.
struct Step {
    command: &'static str,
    typed: String,
    shown: Vec<&'static str>,
}

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in blocks("console").flat_map(str::lines) {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step { command, typed: String::new(), shown: Vec::new() });
        } else if let Some(typed) = line.strip_prefix(PROMPT) {
            steps.last_mut().unwrap().typed += &format!("{typed}\n");
        } else if !matches!(line, "..." | "") {
            steps.last_mut().unwrap().shown.push(line);
        }
    }
    steps
}

/// Without what differs from run to run: moments, addresses, seeds and the widths of columns.
fn steady(line: &str) -> String {
    let varying = Regex::new(r"\[\d+:\d+:\w+\]|0x\w{2,}|(run|seed) \d+").unwrap();
    let line = varying.replace_all(line, "_");
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_tutorial_goes_as_its_page_says() {
    let sandbox = Sandbox::new();
    sandbox.copy(testprogs().join("tutorial/logger.c"), "logger.c");
    sandbox.write("fix.patch", blocks("diff").next().unwrap());
    // Paths are shown and patched relative to the nearest checkout, which would be ours.
    sandbox.command("git").args(["init", "-q"]).run().exits(0);
    let steps = steps();
    assert!(steps.iter().any(|step| step.typed.contains("reverse-")));
    for Step { command, typed, shown } in steps {
        sandbox.write("typed", typed);
        let outcome = sandbox.command("sh").args(["-c", &format!("{command} <typed 2>&1")]).run();
        let outcome = if command.contains("--until-fail") { outcome } else { outcome.exits(0) };
        let text = outcome.text();
        let mut printed = text.lines().map(steady);
        for line in shown.into_iter().map(steady) {
            assert!(
                printed.any(|it| it == line),
                "{line:?} is missing, or out of order: {outcome}"
            );
        }
    }
}
