//! `--runs`: the failures, grouped by how and where they happened.

use super::run::{Answer, Run};
use super::statistics::{self, percent};
use crate::record::chaos::Reach;
use crate::report::Signature;
use crate::text;
use retake_recorder::Status;
use serde::Serialize;
use std::fmt::Write;

/// Failures of further kinds are counted, but not told apart, and no trace is kept of them.
pub const MAX_GROUPS: usize = 50;
const MAX_SEEDS: usize = 20;

#[derive(Serialize)]
struct Rate {
    rate: f64,
    /// With 95% confidence.
    interval: [f64; 2],
}

impl Rate {
    fn new(failures: u64, runs: u64) -> Self {
        Self {
            rate: failures as f64 / runs.max(1) as f64,
            interval: statistics::interval(failures, runs),
        }
    }

    fn words(&self) -> String {
        let [low, high] = self.interval.map(percent);
        format!("{} (95% confidence: {low} to {high})", percent(self.rate))
    }
}

#[derive(Serialize)]
pub struct Group {
    ending: String,
    /// As a shell would give it.
    status: i32,
    #[serde(flatten)]
    signature: Signature,
    count: u64,
    #[serde(flatten)]
    rate: Option<Rate>,
    /// The run whose trace was kept.
    run: u64,
    /// In decimal. The first is that run's.
    seeds: Vec<String>,
    pub trace: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Groups {
    runs: u64,
    pub failures: u64,
    #[serde(flatten)]
    rate: Option<Rate>,
    /// With no failure, the rate is below this, with 95% confidence.
    upper_bound: Option<f64>,
    groups: Vec<Group>,
    ungrouped: u64,
    pub seed: String,
    pub chaos: bool,
    pub interrupted: bool,
    pub places: Option<Vec<Reach>>,
}

impl Groups {
    /// Returns the run's group if it is the first there.
    pub fn add(&mut self, run: &Run, answer: &Answer, signature: Signature) -> Option<&mut Group> {
        self.failures += 1;
        let (ending, seed) = (answer.ending(), run.seed.to_string());
        let is_like = |it: &&mut Group| it.ending == ending && it.signature.is_like(&signature);
        if let Some(group) = self.groups.iter_mut().find(is_like) {
            group.count += 1;
            group.seeds.extend((group.seeds.len() < MAX_SEEDS).then_some(seed));
            return None;
        } else if self.groups.len() == MAX_GROUPS {
            self.ungrouped += 1;
            return None;
        }
        let status = match answer.status() {
            Status::Exited(status) => status,
            Status::Signalled { signal, .. } => 128 + signal,
        };
        let (run, seeds) = (run.number, vec![seed]);
        self.groups.push(Group {
            ending,
            status,
            signature,
            count: 1,
            rate: None,
            run,
            seeds,
            trace: None,
        });
        self.groups.last_mut()
    }

    pub fn close(&mut self, runs: u64) {
        (self.runs, self.rate) = (runs, Some(Rate::new(self.failures, runs)));
        self.upper_bound = (self.failures == 0 && runs > 0).then(|| statistics::upper_bound(runs));
        self.groups.iter_mut().for_each(|group| group.rate = Some(Rate::new(group.count, runs)));
        self.groups.sort_by_key(|group| (std::cmp::Reverse(group.count), group.run));
    }

    pub fn table(&self) -> String {
        let rate = |rate: &Option<Rate>| rate.as_ref().map(Rate::words).unwrap_or_default();
        let mut table =
            format!("{} of {} runs failed: {}\n", self.failures, self.runs, rate(&self.rate));
        for Group { ending, signature, count, rate: own, run, seeds, trace, .. } in &self.groups {
            let _ = writeln!(table, "\n{count} {ending}: {}", rate(own));
            let kept = trace.iter().map(|it| format!("run {run}, seed {}: {it}", seeds[0]));
            for line in signature.lines().into_iter().chain(kept) {
                let _ = writeln!(table, "  {}", text::escaped(line));
            }
        }
        if self.ungrouped > 0 {
            let _ = writeln!(
                table,
                "\n{} failed in other ways than these {MAX_GROUPS}",
                self.ungrouped
            );
        }
        table
    }
}
