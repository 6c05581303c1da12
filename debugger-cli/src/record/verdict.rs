//! Judges whether a run has failed, and so whether its trace is kept.

use super::arguments::{Cli, Keep};
use regex::bytes::Regex;
use retake_recorder::{Outcome, Status};
use retake_trace_format::index::Notice;
use retake_trace_format::record::{Effect, Record, Stream};
use retake_trace_format::{SpaceId, Trace, TraceError};
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

/// A longer line is matched in pieces that overlap by half.
const MAX_LINE: usize = 1 << 20;
/// The kinds of notice that are about the trace alone. The program ran as it does natively.
const ABOUT_THE_TRACE: [&str; 7] = [
    "let-go",
    "no-snapshot",
    "unrecorded-program",
    "lost-output",
    "foreign-write",
    "shared-memory",
    "killed-while-sharing-memory",
];
/// Nobody wonders why a shorter run was slow.
const LONG_RUN: Duration = Duration::from_secs(10);

pub fn may_be_changed_by(notice: &Notice) -> bool {
    !ABOUT_THE_TRACE.contains(&&*notice.kind) && !notice.is_about_speed()
}

/// Whether a notice goes to standard error as well as into the trace.
pub fn is_worth_printing(notice: &Notice, is_kept: bool, took: Duration) -> bool {
    may_be_changed_by(notice) || (is_kept && (took >= LONG_RUN || !notice.is_about_speed()))
}

pub fn keeps_only_failures(cli: &Cli) -> bool {
    let has_criteria = !(cli.ok_status.is_empty() && cli.keep_if_output.is_empty());
    cli.keep.map_or(has_criteria, |keep| keep == Keep::Failed)
}

pub fn keeps(cli: &Cli, outcome: &Outcome, trace: &Path) -> bool {
    !keeps_only_failures(cli) || has_failed(cli, outcome, trace)
}

pub fn has_failed(cli: &Cli, outcome: &Outcome, trace: &Path) -> bool {
    let status = match outcome.status {
        Status::Exited(status) => status,
        Status::Signalled { signal, .. } => 128 + signal,
    };
    let is_ok = if cli.ok_status.is_empty() {
        status == 0
    } else {
        cli.ok_status.iter().any(|it| it.contains(&status))
    };
    // Output that was not recorded, or cannot be read, may have matched.
    let may_match =
        || outcome.failure.is_some() || output_matches(trace, &cli.keep_if_output).unwrap_or(true);
    outcome.has_timed_out || !is_ok || (!cli.keep_if_output.is_empty() && may_match())
}

fn output_matches(trace: &Path, patterns: &[Regex]) -> Result<bool, TraceError> {
    let trace = Trace::open(trace)?;
    let is_match = |line: &[u8]| {
        patterns.iter().any(|it| it.is_match(line.strip_suffix(b"\r").unwrap_or(line)))
    };
    for space in trace.spaces() {
        if has_line(&trace, space.id, is_match)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The log has all of the output, since the recorder was told to store it.
fn has_line(
    trace: &Trace,
    space: SpaceId,
    is_match: impl Fn(&[u8]) -> bool,
) -> Result<bool, TraceError> {
    let (mut staged, mut unended): (HashMap<_, Vec<u8>>, [Vec<u8>; 2]) = Default::default();
    let found = trace.find_record(space, |task, record| {
        let (stream, length) = match record {
            Record::Output { stream, length, .. } => (stream, length),
            Record::Effect(Effect::Stage { bytes }) => {
                staged.entry(task).or_default().extend_from_slice(bytes);
                return None;
            }
            _ => return None,
        };
        let (line, bytes) =
            (&mut unended[usize::from(stream == Stream::Stderr)], staged.remove(&task)?);
        let mut parts =
            bytes[..bytes.len().min(length as usize)].split_inclusive(|byte| *byte == b'\n');
        let has_match = parts.any(|part| {
            line.extend_from_slice(part);
            let kept = match line.pop_if(|byte| *byte == b'\n') {
                Some(_) => 0,
                None if line.len() > MAX_LINE => MAX_LINE / 2,
                None => return false,
            };
            let has_match = is_match(line);
            line.drain(..line.len() - kept);
            has_match
        });
        has_match.then_some(())
    })?;
    Ok(found.is_some() || unended.iter().any(|line| !line.is_empty() && is_match(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slowness_is_printed_only_for_a_long_run_that_is_kept() {
        let printed = |kind: &str| {
            let notice = Notice { kind: kind.into(), pid: None, message: String::new() };
            [(true, LONG_RUN), (true, LONG_RUN / 2), (false, LONG_RUN)]
                .map(|(is_kept, took)| is_worth_printing(&notice, is_kept, took))
        };
        assert_eq!(printed("slow-code"), [true, false, false]);
        assert_eq!(printed("let-go"), [true, true, false]);
        assert_eq!(printed("refused-syscall"), [true, true, true]);
    }
}
