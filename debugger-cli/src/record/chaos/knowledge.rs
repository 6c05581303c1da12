//! What the runs of a hunt have shown of the program so far.

use super::places::{Author, Namer};
use retake_recorder::chaos::{Code, Findings, IN_LIBRARY, Plan};
use retake_trace_format::chaos::Trigger;
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

/// Perturbed runs vary, so sizes are the median of this many of the latest.
const REMEMBERED: usize = 9;
/// So many runs begin with a survey, whatever it costs.
const FIRST_SURVEYS: usize = 3;

#[derive(Default)]
pub struct Recent(VecDeque<u64>);

impl Recent {
    fn add(&mut self, value: u64) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }

    fn most(&self) -> u64 {
        self.0.iter().copied().max().unwrap_or(0)
    }

    pub fn usual(&self) -> u64 {
        let mut sorted = Vec::from(self.0.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Site {
    pub marks: u32,
    pub author: Author,
    /// In all, and while the process had more than one thread.
    hits: [Recent; 2],
    /// The same from runs that aimed at it, which count on past a survey's quota.
    counted: [Recent; 2],
    /// How many plans have aimed at it.
    pub tries: u32,
}

impl Site {
    pub fn is_own(&self) -> bool {
        matches!(self.author, Author::User | Author::Unsure)
    }

    pub fn hits(&self, among_threads: bool) -> u64 {
        let index = usize::from(among_threads);
        self.hits[index].usual().max(self.counted[index].usual())
    }
}

#[derive(Default)]
pub struct Knowledge {
    pub sites: BTreeMap<Code, Site>,
    pub runs: u32,
    pub surveys: usize,
    pub ticks: Recent,
    pub thread_starts: Recent,
    pub wake_ups: Recent,
    pub process_starts: Recent,
    nanoseconds: Recent,
    /// What the aims of each plan that is under way are at, by the seed of its rules.
    pub aimed: BTreeMap<u64, Vec<Option<Code>>>,
    namer: Namer,
    /// The time that runs have taken, without a survey and with one.
    spent: [Duration; 2],
}

impl Knowledge {
    pub fn run_time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.usual())
    }

    /// New schedules reach new code, so surveys go on, in a quarter of the time.
    pub fn wants_survey(&self) -> bool {
        self.surveys < FIRST_SURVEYS || self.spent[1] * 3 <= self.spent[0]
    }

    /// `took` is without the delay that was added.
    pub fn learn(&mut self, plan: &Plan, findings: &Findings, trace: &Path, took: Duration) {
        self.runs += 1;
        self.surveys += usize::from(plan.survey_quota > 0);
        self.spent[usize::from(plan.survey_quota > 0)] += took;
        self.nanoseconds.add(took.as_nanos() as u64);
        self.ticks.add(findings.ticks);
        self.thread_starts.add(findings.thread_starts);
        self.wake_ups.add(findings.wake_ups);
        self.process_starts.add(findings.process_starts);
        for found in &findings.sites {
            let site = self.sites.entry(found.code.clone()).or_insert_with(|| {
                let is_in_library = found.marks & IN_LIBRARY != 0;
                let author = if is_in_library {
                    Author::System
                } else {
                    self.namer.author(trace, &found.code)
                };
                Site { author, ..Site::default() }
            });
            let [alone, among_threads] = found.hits.map(u64::from);
            site.marks |= found.marks;
            for (recent, hits) in site.hits.iter_mut().zip([alone + among_threads, among_threads]) {
                let is_cut_short = hits >= plan.survey_quota.into();
                recent.add(if is_cut_short { hits.max(recent.most()) } else { hits });
            }
        }
        let aimed = self.aimed.remove(&plan.rules.seed).unwrap_or_default();
        for (code, result) in aimed.iter().zip(&findings.aims) {
            if let Some(site) = code.as_ref().and_then(|code| self.sites.get_mut(code))
                && result.aim.trigger == Trigger::Code
            {
                site.counted[usize::from(result.aim.among_threads)].add(result.reached);
            }
        }
    }
}
