//! `replay explain`.

mod failures;
mod forms;
mod hangs;

use crate::harness::{Outcome, Run, Sandbox, marked_line};
use serde_json::Value;

const MISTAKES: &str = "debugging/mistakes.c";
const STATUSES: &str = "debugging/statuses.c";

/// A program that goes wrong in the way that its argument names.
struct Subject {
    sandbox: Sandbox,
    source: &'static str,
}

/// What is expected of one claim: the marker of its line, and a part of its text and its values.
type Expected<'a> = (&'a str, &'a str);

impl Subject {
    #[track_caller]
    fn build(source: &'static str, compiler: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.compile(source, compiler);
        Self { sandbox, source }
    }

    fn mistakes(options: &str) -> Self {
        Self::build(MISTAKES, &format!("gcc -pthread -fno-builtin -w {options}"))
    }

    /// Into a trace of that name.
    fn record(&self, way: &str) -> Outcome {
        self.sandbox.record(&["-o", way, "--", "./program", way]).run()
    }

    #[track_caller]
    fn explain(&self, way: &str) -> Value {
        let outcome =
            self.sandbox.replay(&["explain", "--json", &format!("./{way}")]).run().exits(0);
        serde_json::from_slice(&outcome.stdout).unwrap_or_else(|why| panic!("{why}: {outcome}"))
    }

    /// The claims must come in this order, but others may come between.
    #[track_caller]
    fn assert_explains(&self, way: &str, cause: &str, expected: &[Expected]) -> Value {
        let explained = self.explain(way);
        assert_eq!(explained["cause"], cause, "{way}: {explained:#}");
        let mut claims = claims(&explained);
        for (marker, words) in expected {
            let line = marked_line(self.source, marker);
            let is_it = |claim: &Value| {
                let said = format!("{}: {}", text(&claim["text"]), text(&claim["values"]));
                text(&claim["location"]).ends_with(&line) && said.contains(words)
            };
            assert!(claims.any(is_it), "{way}: nothing at {line} says {words:?}: {explained:#}");
        }
        drop(claims);
        explained
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn claims(explained: &Value) -> impl Iterator<Item = &Value> {
    let sections = explained["sections"].as_array().unwrap();
    sections.iter().flat_map(|it| it["claims"].as_array().unwrap())
}
