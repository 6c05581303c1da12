//! `--until-fail` and `--runs`: many runs of one command, each with its own seed.

mod conclusion;
mod groups;
mod jobs;
mod run;
mod shelf;
mod statistics;
mod streams;

use super::arguments::Cli;
use super::chaos::Chaos;
use crate::progress::Progress;
use crate::report::Signature;
use crate::{describe, messages};
use anyhow::Result;
use groups::Groups;
use jobs::{Job, Signals};
use retake_recorder::{Options, Status};
use retake_trace_format::index::Notice;
use run::{Answer, Run, Trouble};
use shelf::Shelf;
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(100);
/// A run seems to hang when it has taken this long, and ten times as long as any that has ended.
const SUSPICIOUS: Duration = Duration::from_secs(3);
const MAX_NOTICES: usize = 100;

struct Busy {
    /// First, so that it is killed before its files go.
    job: Job,
    run: Run,
    /// Once the run has failed, a second job finds out where.
    answer: Option<Answer>,
}

enum End {
    Exhausted,
    Caught(Box<(Run, Answer)>),
    Interrupted { signal: i32, hanging: Option<Box<Run>> },
    Trouble(Trouble),
}

struct Hunt<'a> {
    cli: &'a Cli,
    total: u64,
    first_seed: u64,
    chaos: Option<Chaos>,
    signals: Signals,
    busy: Vec<Busy>,
    shelf: Shelf<'a>,
    started: u64,
    finished: u64,
    longest: Duration,
    has_warned_of_hang: bool,
    groups: Groups,
    /// Those that every run would repeat are said once.
    notices: Vec<Notice>,
}

pub fn hunt(cli: &Cli, total: u64) -> Result<Status> {
    let mut hunt = Hunt {
        cli,
        total,
        first_seed: cli.first_seed(),
        chaos: Chaos::new(cli)?,
        signals: Signals::take_over()?,
        busy: Vec::new(),
        shelf: Shelf::new(cli)?,
        started: 0,
        finished: 0,
        longest: Duration::ZERO,
        has_warned_of_hang: false,
        groups: Groups::default(),
        notices: Vec::new(),
    };
    streams::warn_of_unread_input();
    let end = hunt.pursue();
    hunt.busy.clear();
    let end = end.unwrap_or_else(|error| {
        End::Trouble(Trouble { status: super::FAILED, message: format!("{error:#}") })
    });
    hunt.conclude(end)
}

impl Hunt<'_> {
    fn pursue(&mut self) -> Result<End> {
        let (mut progress, began) = (Progress::new(""), Instant::now());
        while self.finished < self.total {
            while self.busy.len() < self.cli.jobs as usize && self.started < self.total {
                self.start_run()?;
            }
            if let Some(signal) = self.signals.wait(REDRAW) {
                let hanging = self.hanging().map(|index| self.busy.remove(index).run.into());
                return Ok(End::Interrupted { signal, hanging });
            }
            while let Some(index) = self.busy.iter().position(|busy| busy.job.has_ended()) {
                let busy = self.busy.remove(index);
                if let Some(end) = self.collect(busy)? {
                    return Ok(end);
                }
            }
            self.warn_of_hang();
            progress.show(|| self.standing(began.elapsed()));
        }
        Ok(End::Exhausted)
    }

    fn start_run(&mut self) -> Result<()> {
        let seed = self.cli.seed_of_run(self.first_seed, self.started);
        self.started += 1;
        let (number, scratch) = (self.started, self.shelf.scratch());
        let plan = self.chaos.as_mut().map(|chaos| chaos.plan(seed));
        let options = super::options(self.cli, scratch.join(format!("run-{number}")), seed, plan)?;
        // A run that is not recorded is not perturbed, and could not be kept.
        let mut options = Options { is_strict: true, may_be_numbered: false, ..options };
        options.labels.push(("hunt.run".into(), number.to_string()));
        let following = self.chaos.as_ref().and_then(|chaos| chaos.following.as_ref());
        let (run, job) =
            Run::start(self.cli, number, options, following, (scratch, &self.signals))?;
        self.busy.push(Busy { job, run, answer: None });
        Ok(())
    }

    fn collect(&mut self, Busy { job, run, answer }: Busy) -> Result<Option<End>> {
        if let Some(answer) = answer {
            self.finished += 1;
            match self.groups.add(&run, &answer, job.answer().unwrap_or_default()) {
                Some(group) => {
                    group.trace =
                        Some(self.shelf.keep(&run, Some(&answer))?.to_string_lossy().into())
                }
                None => self.shelf.discard(&run),
            }
            return Ok(None);
        }
        let mut answer = match job.answer::<Result<Answer, Trouble>>() {
            Some(Ok(answer)) => answer,
            Some(Err(trouble)) => return Ok(Some(End::Trouble(trouble))),
            None => anyhow::bail!(
                "the recorder of run {} ended with no result; check that the disk has room, and that the program does not kill its parent or its process group",
                run.number
            ),
        };
        if let Some(finding) = answer.notices.iter().find(|it| super::audit::is_finding(it)) {
            let path = self.shelf.keep(&run, Some(&answer))?;
            messages::note(format_args!("the trace is in {}", path.display()));
            anyhow::bail!("the audit failed in run {}: {}", run.number, describe::notice(finding));
        }
        self.learn(&run, &mut answer);
        if answer.has_failed && self.cli.runs.is_some() {
            let job = Job::start(self.shelf.scratch(), || Signature::of(&run.trace))?;
            self.busy.push(Busy { job, run, answer: Some(answer) });
            return Ok(None);
        }
        self.finished += 1;
        if answer.has_failed {
            return Ok(Some(End::Caught(Box::new((run, answer)))));
        }
        self.shelf.discard(&run);
        Ok(None)
    }

    fn learn(&mut self, run: &Run, answer: &mut Answer) {
        self.longest = self.longest.max(answer.took);
        for notice in answer.notices.iter().filter(|it| super::verdict::may_be_changed_by(it)) {
            let is_new = self.notices.iter().all(|it| it.message != notice.message);
            let is_its_ending = notice.kind == retake_trace_format::index::TIMEOUT_NOTICE;
            if is_new && !is_its_ending && self.notices.len() < MAX_NOTICES {
                self.notices.push(notice.clone());
            }
        }
        if let (Some(chaos), Some(plan), Some(findings)) =
            (&mut self.chaos, &run.plan, &answer.findings)
        {
            chaos
                .following
                .iter_mut()
                .for_each(|it| it.remember(std::mem::take(&mut answer.located)));
            chaos.learn(plan, findings, answer.has_failed, &run.trace, answer.took);
        }
    }

    /// The index of a run that takes far longer than the others have.
    fn hanging(&self) -> Option<usize> {
        let patience = SUSPICIOUS.max(10 * self.longest);
        let is_late = |busy: &Busy| busy.answer.is_none() && busy.run.started.elapsed() > patience;
        self.busy.iter().position(is_late)
    }

    fn warn_of_hang(&mut self) {
        let can_tell = self.finished > 0 && self.cli.timeout.is_none() && !self.has_warned_of_hang;
        if let Some(index) = self.hanging().filter(|_| can_tell) {
            self.has_warned_of_hang = true;
            messages::warning(format_args!(
                "run {} seems to hang; Ctrl-C keeps its trace, and with --timeout a hang counts as a failure",
                self.busy[index].run.number
            ));
        }
    }

    /// Such as `run 120 of 300, 45 runs/s, 4s left`.
    fn standing(&self, elapsed: Duration) -> String {
        let mut line = format!("run {} of {}", self.started, self.total);
        if self.cli.runs.is_some() {
            line += &format!(", {} failed", self.groups.failures);
        }
        if self.finished > 0 {
            let speed = self.finished as f64 / elapsed.as_secs_f64();
            let left =
                Duration::from_secs(((self.total - self.finished) as f64 / speed).ceil() as u64);
            let decimals = (1.0 - speed.log10().floor()).max(0.0) as usize;
            line +=
                &format!(", {speed:.decimals$} runs/s, {} left", humantime::format_duration(left));
        }
        line
    }
}
