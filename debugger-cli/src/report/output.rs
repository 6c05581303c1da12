//! The end of what the recorded command printed.

use crate::text;
use regex::Regex;
use retake_replayer::{Error, Observer};
use retake_trace_format::Trace;
use retake_trace_format::record::Stream;
use std::collections::VecDeque;
use std::io;

/// How much is searched for a failing line.
const KEPT: usize = 1 << 20;
const SHOWN_LINES: usize = 40;
const LINE_WIDTH: usize = 300;

/// Both streams, in the order in which they were written.
#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Observer for Tail {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> io::Result<()> {
        self.0.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
        Ok(())
    }
}

/// Also says how the replay ended. If it diverged, this is the output up to there.
pub fn of(trace: &Trace) -> (String, Result<(), Error>) {
    let mut tail = Tail::default();
    let outcome = retake_replayer::replay(trace, &Default::default(), &mut tail);
    (String::from_utf8_lossy(&Vec::from(tail.0)).into(), outcome)
}

pub fn without_colours(text: &str) -> String {
    Regex::new("\x1b\\[[0-9;]*[mK]").expect("it is a constant").replace_all(text, "").into()
}

pub fn last_lines(text: &str) -> Vec<String> {
    let lines = text.trim_end().lines().rev().take(SHOWN_LINES);
    let mut lines: Vec<_> = lines.map(|line| text::shortened(line, LINE_WIDTH)).collect();
    lines.reverse();
    lines
}
