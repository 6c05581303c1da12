//! Debugs recordings with `replay`'s own prompt.

mod failures;
mod looking;
mod merged;
mod optimised;
mod recording;
mod screen;
mod scripts;
mod stepping;
mod stopping;
mod why;

use crate::harness::{Outcome, Run, Sandbox, marked_line, testprogs};
use std::process::Command;

/// A program of `testprogs/debugging/`, built as `./program` in a sandbox of its own.
struct Subject {
    sandbox: Sandbox,
    source: &'static str,
}

impl Subject {
    /// `compiler` is a command line, to which the source and `-g` are added.
    #[track_caller]
    fn build(source: &'static str, compiler: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.copy(testprogs().join("debugging").join(source), source);
        let (name, options) = compiler.split_once(' ').unwrap();
        // The sandbox has no home for rustup.
        let name = match name {
            "rustc" => {
                Command::new(name).args(["--print", "sysroot"]).run().text().trim().to_owned()
                    + "/bin/rustc"
            }
            _ => name.into(),
        };
        sandbox.shell(&format!("{name} -g {source} -o program {options}"));
        Self { sandbox, source }
    }

    #[track_caller]
    fn recorded(source: &'static str, compiler: &str) -> Self {
        let subject = Self::build(source, compiler);
        subject.record("./program");
        subject
    }

    /// Replaces `./trace`.
    fn record(&self, command: &str) -> Outcome {
        let _ = std::fs::remove_dir_all(self.sandbox.path("trace"));
        self.sandbox.record(&["-o", "trace", "--"]).args(command.split(' ')).run()
    }

    /// Replaces each `@MARKER` by `file:line`.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split('@');
        let mut expanded = parts.next().unwrap().to_owned();
        for part in parts {
            let end = part
                .find(|it: char| !(it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_'));
            let (marker, rest) = part.split_at(end.unwrap_or(part.len()));
            expanded += &(marked_line(&format!("debugging/{}", self.source), marker) + rest);
        }
        expanded
    }

    fn line(&self, marker: &str) -> u32 {
        self.expand(&format!("@{marker}")).rsplit(':').next().unwrap().parse().unwrap()
    }

    /// The commands are separated by semicolons.
    fn attempt(&self, options: &[&str], commands: &str) -> Outcome {
        let mut replay = self.sandbox.replay(&["./trace", "--batch"]);
        for command in self.expand(commands).split(';') {
            replay.args(["-ex", command.trim()]);
        }
        replay.args(options).run()
    }

    #[track_caller]
    fn debug(&self, commands: &str) -> Outcome {
        self.attempt(&["-q"], commands).exits(0)
    }

    /// Asserts that `commands` print each of `parts`, in this order.
    #[track_caller]
    fn shows(&self, commands: &str, parts: &[&str]) -> Outcome {
        let parts: Vec<_> = parts.iter().map(|part| self.expand(part)).collect();
        self.debug(commands).shows(&parts.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// The frames that `commands` list, each as `name:line`, with any mark before or after.
    #[track_caller]
    fn frames(&self, commands: &str) -> Vec<String> {
        let frame = |line: &str| {
            let line = line.strip_prefix('#')?.split_once(' ')?.1.trim_start();
            let (name, rest) = line.split_once(" (")?;
            let name = name.split_once(" in ").map_or(name, |(_, name)| name);
            Some(format!("{name}:{}", rest.rsplit_once(&format!(" at {}:", self.source))?.1))
        };
        self.debug(commands).text().lines().filter_map(frame).collect()
    }
}

/// The numbers of the source lines that a debugger showed at its stops.
fn lines_shown(outcome: &Outcome) -> Vec<u32> {
    let number = |line: &str| {
        line.split('\t')
            .find(|it| !it.starts_with("0x"))?
            .parse()
            .ok()
            .filter(|_| line.contains('\t'))
    };
    outcome.text().lines().filter_map(number).collect()
}

fn repeated(command: &str, count: usize) -> String {
    vec![command; count].join(";")
}
