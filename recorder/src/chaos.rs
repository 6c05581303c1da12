//! The supervisor's part in a chaotic run: it hands the plan over, and collects what was found.

use retake_record_runtime::board::{self, Board, SharedSpot, Spot, Tally};
use retake_trace_format::chaos::{Aim, Rules, Trigger};
use retake_trace_format::{Position, TaskId};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use retake_record_runtime::board::{
    ENTERS_KERNEL, IN_LIBRARY, LEADS_THERE, MAX_AIMS, MEETS_HANDLER, SHARES,
};
pub use retake_runtime::access::sites;

/// A program or a library. It is the same in the next run, even if that builds it anew elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Module {
    pub name: Vec<u8>,
    pub length: u64,
}

impl Module {
    pub fn new(path: &[u8], length: u64) -> Self {
        Self { name: path.rsplit(|byte| *byte == b'/').next().unwrap_or(path).into(), length }
    }
}

/// An instruction, by its offset in a module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Code {
    pub module: Module,
    pub offset: u64,
}

/// Given a module and its path: the offsets in it that are aimed at, each with the index of its aim.
pub type Locate = Rc<dyn Fn(&File, &[u8], &Module) -> Vec<(u64, usize)>>;

#[derive(Clone)]
pub struct Plan {
    /// The most for which threads and signals may be held back.
    pub budget: Duration,
    pub rules: Rules,
    /// At most [`MAX_AIMS`].
    pub aims: Vec<Aim>,
    pub locate: Locate,
    /// How many executions of each site are looked at, to find those that matter.
    pub survey_quota: u32,
    /// The survey pauses like this at about one in so many of the sites that it finds.
    pub impromptu: Option<(Aim, u32)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub sites: Vec<Site>,
    /// The plan's, in order, and then the impromptu ones.
    pub aims: Vec<AimResult>,
    pub thread_starts: u64,
    pub wake_ups: u64,
    pub process_starts: u64,
    /// The most that the threads of any one process ran.
    pub ticks: u64,
    pub delay: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub code: Code,
    pub marks: u32,
    /// How often it ran while its process had one thread, and more. The survey stops at its quota.
    pub hits: [u32; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AimResult {
    pub aim: Aim,
    pub reached: u64,
    pub made: u64,
    /// These tell of the first time that it was made.
    pub task: TaskId,
    pub at: Position,
    pub code: Option<Code>,
}

impl Plan {
    pub(crate) fn for_runtime(&self) -> board::Plan {
        let (impromptu, impromptu_odds) = self.impromptu.unwrap_or_default();
        board::Plan {
            budget: (self.budget.as_nanos().min(u64::MAX.into()) as u64).max(1),
            rules: self.rules,
            survey_quota: self.survey_quota,
            impromptu_odds,
            impromptu,
            aim_count: self.aims.len().min(MAX_AIMS),
            aims: std::array::from_fn(|index| self.aims.get(index).copied().unwrap_or_default()),
        }
    }
}

/// Whether the file comes with the system or a toolchain, so that a bug is unlikely to be in there.
pub fn is_library(path: &[u8]) -> bool {
    let folders: [&[u8]; 4] = [b"/usr/lib/", b"/usr/lib64/", b"/lib/", b"/lib64/"];
    let name = Module::new(path, 0).name;
    let is_shared_object = name.windows(3).any(|part| part == b".so");
    is_shared_object
        && (folders.iter().any(|it| path.starts_with(it)) || name.starts_with(b"libstd-"))
}

pub(crate) struct Director<'a> {
    plan: &'a Plan,
    board: &'a Board,
    /// By the identity of their files.
    modules: RefCell<HashMap<u64, Module>>,
}

impl<'a> Director<'a> {
    pub fn new(plan: &'a Plan, board: &'a Board) -> Self {
        Self { plan, board, modules: RefCell::default() }
    }

    /// An ELF file is about to be mapped.
    pub fn meet(&self, file: &File, path: &[u8], identity: u64, length: u64) {
        let module = Module::new(path, length);
        if self.modules.borrow_mut().insert(identity, module.clone()).is_some() {
            return;
        }
        if is_library(path) {
            self.board.add_library(identity);
        }
        for (offset, aim) in (self.plan.locate)(file, path, &module) {
            self.board.add_target(Spot { file: identity, offset }, aim);
        }
    }

    fn code(&self, spot: &SharedSpot) -> Option<Code> {
        let Spot { file, offset } = spot.get()?;
        Some(Code { module: self.modules.borrow().get(&file)?.clone(), offset })
    }

    fn result(&self, planned: Option<&Aim>, tally: &Tally) -> Option<AimResult> {
        let made = tally.made.load(Relaxed);
        let (aim, reached) = match planned {
            Some(aim) => (*aim, tally.reached.load(Relaxed)),
            None => {
                let (like, _) = self.plan.impromptu.filter(|_| made > 0)?;
                let (first, among_threads) =
                    (tally.occasion.load(Relaxed), tally.among_threads.load(Relaxed) != 0);
                (Aim { first, among_threads, count: 1, ..like }, first.saturating_add(1))
            }
        };
        let at = Position { tick: tally.tick.load(Relaxed), pc: tally.pc.load(Relaxed) };
        let task = TaskId(tally.task.load(Relaxed));
        Some(AimResult { aim, reached, made, task, at, code: self.code(&tally.spot) })
    }

    pub fn findings(self) -> Findings {
        let sites = self.board.sites().filter_map(|site| {
            let hits = site.hits.each_ref().map(|hits| hits.load(Relaxed));
            Some(Site { code: self.code(&site.spot)?, marks: site.marks.load(Relaxed), hits })
        });
        let tallies = self.board.tallies.iter().enumerate();
        let count = |trigger| self.board.occasions(trigger).load(Relaxed);
        Findings {
            sites: sites.collect(),
            aims: tallies.filter_map(|(at, it)| self.result(self.plan.aims.get(at), it)).collect(),
            thread_starts: count(Trigger::ThreadStart),
            wake_ups: count(Trigger::WakeUp),
            process_starts: count(Trigger::ProcessStart),
            ticks: self.board.ticks.load(Relaxed),
            delay: Duration::from_nanos(self.board.delay.load(Relaxed)),
        }
    }
}
