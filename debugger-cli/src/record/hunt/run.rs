//! One run of a hunt.

use super::jobs::{Job, Signals};
use super::streams::Capture;
use crate::record::arguments::Cli;
use crate::record::chaos::{Following, Located};
use crate::record::{FAILED, complaint, verdict};
use anyhow::{Context, Result};
use retake_recorder::chaos::{Findings, Plan};
use retake_recorder::{Options, Status};
use retake_trace_format::index::Notice;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub struct Run {
    /// From 1.
    pub number: u64,
    pub seed: u64,
    pub trace: PathBuf,
    pub plan: Option<Plan>,
    pub capture: Capture,
    pub started: Instant,
}

/// What a run's process tells the hunt.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// A status, or a signal negated.
    status: i32,
    pub has_timed_out: bool,
    pub has_failed: bool,
    pub took: Duration,
    pub notices: Vec<Notice>,
    /// Why the trace is incomplete, if it is.
    pub failure: Option<String>,
    pub findings: Option<Findings>,
    pub located: Vec<Located>,
}

/// The run says nothing about the program, and the next would fare no better.
#[derive(Serialize, Deserialize)]
pub struct Trouble {
    pub status: i32,
    pub message: String,
}

impl Answer {
    pub fn status(&self) -> Status {
        match self.status {
            _ if self.has_timed_out => Status::Exited(crate::record::TIMED_OUT),
            signal @ ..0 => Status::Signalled { signal: -signal, core_dumped: false },
            status => Status::Exited(status),
        }
    }

    /// Such as `exited with 1`.
    pub fn ending(&self) -> String {
        match self.status {
            _ if self.has_timed_out => "timed out".into(),
            signal @ ..0 => format!("was killed by {}", crate::describe::signal(-signal)),
            0 => "printed a line that counts as a failure".into(),
            status => format!("exited with {status}"),
        }
    }
}

impl Run {
    pub fn start(
        cli: &Cli,
        number: u64,
        options: Options,
        following: Option<&Following>,
        (scratch, signals): (&Path, &Signals),
    ) -> Result<(Self, Job)> {
        let capture = Capture::new(scratch).context("cannot create a file for a run's output")?;
        let started = Instant::now();
        let job = Job::start(scratch, || {
            let trouble = |message| Trouble { status: FAILED, message };
            signals.give_back();
            capture
                .install()
                .map_err(|it| trouble(format!("cannot redirect a run's streams: {it}")))?;
            let outcome = retake_recorder::record(&options).map_err(|error| {
                let (status, message) = complaint(cli, error);
                Trouble { status, message }
            })?;
            let failure = outcome.failure.as_ref().map(|it| format!("{it:#}"));
            if let Some(failure) =
                failure.as_ref().filter(|_| outcome.has_lost_process || cli.strict)
            {
                return Err(trouble(format!(
                    "the recording of run {number} is incomplete: {failure}"
                )));
            }
            Ok(Answer {
                status: match outcome.status {
                    Status::Exited(status) => status,
                    Status::Signalled { signal, .. } => -signal,
                },
                has_timed_out: outcome.has_timed_out,
                took: started.elapsed(),
                has_failed: verdict::has_failed(cli, &outcome, &options.trace),
                notices: outcome.notices,
                failure,
                findings: outcome.findings,
                located: following.map(Following::located).unwrap_or_default(),
            })
        })?;
        let Options { seed, trace, chaos: plan, .. } = options;
        Ok((Self { number, seed, trace, plan, capture, started }, job))
    }
}
