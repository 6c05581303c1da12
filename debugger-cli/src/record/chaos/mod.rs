//! `--chaos` and `--chaos-from`: a plan for each run, and what each run teaches.

mod dice;
mod following;
mod knowledge;
mod places;
mod strategies;

use super::arguments::Cli;
use anyhow::Result;
use dice::Dice;
pub use following::{Following, Located, Reach};
use knowledge::Knowledge;
use retake_recorder::chaos::{Findings, Plan};
use retake_trace_format::chaos::{Perturbation, Perturbations};
use std::path::Path;
use std::time::Duration;

const BUDGET_WITHOUT_TIMEOUT: Duration = Duration::from_millis(200);
const DELAY_PER_RUN_TIME: u32 = 3;

pub struct Chaos {
    budget: Duration,
    knowledge: Knowledge,
    pub following: Option<Following>,
}

impl Chaos {
    /// `None` if the user wants none.
    pub fn new(cli: &Cli) -> Result<Option<Self>> {
        let following = cli.chaos_from.as_deref().map(Following::open).transpose()?;
        let budget = cli.timeout.map_or(BUDGET_WITHOUT_TIMEOUT, |timeout| timeout / 10);
        let is_wanted = cli.chaos || following.is_some();
        Ok(is_wanted.then(|| Self { budget, knowledge: Knowledge::default(), following }))
    }

    pub fn plan(&mut self, seed: u64) -> Plan {
        // A generous time-out must not make a quick program's hunt slow.
        let usual = self.following.as_ref().map_or(self.knowledge.run_time(), Following::delay);
        let useful = usual.saturating_mul(DELAY_PER_RUN_TIME).max(BUDGET_WITHOUT_TIMEOUT);
        let mut dice = Dice::new(seed, self.budget.min(useful));
        match &mut self.following {
            Some(following) => following.plan(&mut dice),
            None => strategies::plan(&mut self.knowledge, &mut dice),
        }
    }

    pub fn learn(
        &mut self,
        plan: &Plan,
        findings: &Findings,
        has_failed: bool,
        trace: &Path,
        took: Duration,
    ) {
        match &mut self.following {
            Some(following) => following.learn(plan, findings, has_failed),
            None => {
                self.knowledge.learn(plan, findings, trace, took.saturating_sub(findings.delay))
            }
        }
    }
}

/// Stores in a trace what was done to its run.
pub fn attach(folder: &Path, plan: &Plan, findings: &Findings) -> Result<()> {
    let mut namer = places::Namer::default();
    let applied = findings.aims.iter().filter(|it| it.made > 0).map(|it| Perturbation {
        aim: it.aim,
        reached: it.reached,
        made: it.made,
        task: it.task,
        at: it.at,
        place: it.code.as_ref().and_then(|code| namer.place(folder, code)),
    });
    let (rules, delay) = (plan.rules, findings.delay.as_nanos() as u64);
    Ok(Perturbations { rules, delay, applied: applied.collect() }.attach_to(folder)?)
}
