//! `--chaos-from`: perturbs runs where an earlier one was perturbed.

use super::dice::{Dice, UNLIMITED};
use super::places::Symbols;
use crate::{messages, perturbations, store};
use anyhow::{Context, Result, ensure};
use retake_recorder::chaos::{self, Findings, MAX_AIMS, Module, Plan};
use retake_trace_format::chaos::{Action, Aim, Perturbations, Place, Rules, Trigger};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

const MAX_LISTED: usize = 12;

/// Where one module has the places. Finding that out is slow, so one run passes it on to the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct Located {
    module: Module,
    /// The index of a perturbation, its offsets, and the line that they are on if that may be new.
    found: Vec<(usize, Vec<u64>, Option<u32>)>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    runs_reached: u64,
    reached: u64,
    made: u64,
}

/// A perturbation, as `--runs --json` shows it.
#[derive(Serialize)]
pub struct Reach {
    #[serde(flatten)]
    what: perturbations::What,
    /// False if the program no longer has the place.
    found: bool,
    line_now: Option<u32>,
    runs_reached: u64,
    reached: u64,
    made: u64,
}

pub struct Following {
    stored: Rc<Perturbations>,
    located: Rc<RefCell<Vec<Located>>>,
    counts: Vec<Count>,
    runs: u64,
    /// The latest plan to have failed, which is at first that of the trace.
    best: (Rules, Vec<Aim>),
    /// How many runs have had that very plan, and how many of those failed.
    exact: [u64; 2],
}

impl Following {
    pub fn open(path: &Path) -> Result<Self> {
        let trace = store::open_path(&store::resolve(path)).context("--chaos-from")?;
        let stored = Perturbations::of(&trace).context("--chaos-from")?.with_context(|| {
            format!(
                "{} was not recorded with --chaos; hunt with --chaos --until-fail N",
                path.display()
            )
        })?;
        let count = stored.applied.len();
        ensure!(
            count <= MAX_AIMS,
            "{} has {count} perturbations, and a run can have {MAX_AIMS}",
            path.display()
        );
        let (counts, located) = (vec![Count::default(); count], Rc::default());
        let best = (stored.rules, stored.applied.iter().map(|it| it.aim).collect());
        Ok(Self { stored: Rc::new(stored), located, counts, runs: 0, best, exact: [0; 2] })
    }

    /// A plan is repeated while it fails. Once it passes, repeating it shows little, and a
    /// fix may only have moved the window, so most runs then vary it.
    pub fn plan(&mut self, dice: &mut Dice) -> Plan {
        let [runs, failures] = self.exact;
        let is_exact = runs < 2 || 2 * failures >= runs || dice.chance(0.15);
        let (mut rules, mut aims) = self.best.clone();
        if !is_exact {
            let Rules { seed, first_turn, grace, .. } = dice.fair_rules(1);
            rules = Rules { seed, first_turn, grace: grace.max(rules.grace), ..rules };
            for ((aim, stored), count) in
                aims.iter_mut().zip(&self.stored.applied).zip(&self.counts)
            {
                let total = count.reached.checked_div(count.runs_reached).unwrap_or(stored.reached);
                *aim = varied(stored.aim, total, dice);
            }
        }
        let (stored, located) = (Rc::clone(&self.stored), Rc::clone(&self.located));
        let locate = Rc::new(move |file: &File, path: &[u8], module: &Module| {
            let mut located = located.borrow_mut();
            if located.iter().all(|it| it.module != *module) {
                located.push(locate(&stored, file, path, module));
            }
            let here = located.iter().filter(|it| it.module == *module).flat_map(|it| &it.found);
            here.flat_map(|(aim, offsets, _)| offsets.iter().map(|it| (*it, *aim))).collect()
        });
        Plan { budget: dice.budget, rules, aims, locate, survey_quota: 0, impromptu: None }
    }

    /// That of the trace's run.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.stored.delay)
    }

    pub fn located(&self) -> Vec<Located> {
        self.located.borrow().clone()
    }

    pub fn remember(&mut self, located: Vec<Located>) {
        let mut known = self.located.borrow_mut();
        for new in located {
            if known.iter().all(|it| it.module != new.module) {
                known.push(new);
            }
        }
    }

    pub fn learn(&mut self, plan: &Plan, findings: &Findings, has_failed: bool) {
        self.runs += 1;
        if plan.rules == self.best.0 {
            self.exact = [self.exact[0] + 1, self.exact[1] + u64::from(has_failed)];
        } else if has_failed {
            (self.best, self.exact) = ((plan.rules, plan.aims.clone()), [1, 1]);
        }
        for (count, result) in self.counts.iter_mut().zip(&findings.aims) {
            count.runs_reached += u64::from(result.reached > 0);
            (count.reached, count.made) =
                (count.reached + result.reached, count.made + result.made);
        }
    }

    pub fn reach(&self) -> Vec<Reach> {
        let located = self.located.borrow();
        let all = self.stored.applied.iter().zip(&self.counts).enumerate();
        all.map(|(index, (stored, count))| {
            let found = located.iter().flat_map(|it| &it.found).find(|it| it.0 == index);
            let line = stored.place.as_ref().and_then(|it| Some(it.line.as_ref()?.number));
            Reach {
                what: perturbations::What::of(stored),
                found: found.is_some() || stored.aim.trigger != Trigger::Code,
                line_now: found.and_then(|it| it.2.or(line)),
                runs_reached: count.runs_reached,
                reached: count.reached,
                made: count.made,
            }
        })
        .collect()
    }

    /// Says how often the places were reached.
    pub fn tell(&self) {
        let mut all = self.reach();
        all.sort_by_key(|it| (it.found, it.runs_reached > 0));
        let line = |it: &Reach| {
            let moved = it.line_now.filter(|now| Some(*now) != it.what.line);
            let moved = moved.map_or(String::new(), |now| format!(" (now line {now})"));
            match it.found {
                true => format!(
                    "\n{}{moved}: reached in {} of {} runs, {} times; made {} times",
                    it.what, it.runs_reached, self.runs, it.reached, it.made
                ),
                false => format!("\n{}: not found in this program", it.what),
            }
        };
        let mut lines: String = all.iter().take(MAX_LISTED).map(line).collect();
        if all.len() > MAX_LISTED {
            lines +=
                &format!("\nand {} more; --runs N --json lists them all", all.len() - MAX_LISTED);
        }
        match all.iter().filter(|it| it.runs_reached == 0).count() {
            _ if all.is_empty() => messages::note(
                "the trace has no places to aim at, so only its order of threads was followed",
            ),
            0 => messages::note(format_args!("aimed at the places of the trace:{lines}")),
            missed => messages::warning(format_args!(
                "{missed} of the trace's {} places were never reached, so these runs show nothing about them:{lines}",
                all.len()
            )),
        }
    }
}

fn varied(aim: Aim, total: u64, dice: &mut Dice) -> Aim {
    let (first, stride, count) = match aim.action {
        _ if aim.trigger == Trigger::Tick => {
            (dice.spread(aim.first / 2, aim.first.saturating_mul(2)), 1, 1)
        }
        _ if aim.odds > 1 => return Aim { seed: dice.random.u64(..), ..aim },
        Action::Reshuffle => return aim,
        _ if dice.chance(0.4) => (aim.first, aim.stride, aim.count),
        _ => dice.occasions(total),
    };
    let ticks = match aim.ticks {
        ticks if ticks == UNLIMITED || dice.chance(0.3) => UNLIMITED,
        ticks => dice.spread(ticks / 4, ticks.saturating_mul(4)),
    };
    let nanoseconds = dice.spread(aim.nanoseconds, aim.nanoseconds.saturating_mul(8));
    Aim { first, stride, count, ticks, nanoseconds, ..aim }
}

fn locate(stored: &Perturbations, file: &File, path: &[u8], module: &Module) -> Located {
    // The program may have a new name, but a library's code is looked for in that library alone.
    let may_be_here = |place: &Place| match chaos::is_library(&place.path) {
        true => Module::new(&place.path, module.length) == *module,
        false => !chaos::is_library(path),
    };
    let aimed = stored.applied.iter().enumerate().filter(|it| it.1.aim.trigger == Trigger::Code);
    let places = aimed.filter_map(|(index, it)| Some((index, it.place.as_ref()?)));
    let hash = std::cell::LazyCell::new(|| hash_of(file).ok());
    let symbols = std::cell::LazyCell::new(|| Symbols::open(file.try_clone().ok()?, path));
    let found = places.filter(|(_, place)| may_be_here(place)).filter_map(|(index, place)| {
        if *hash == Some(place.hash.0) {
            return Some((index, vec![place.offset], None));
        }
        let (offsets, line) = symbols.as_ref()?.find(place)?;
        Some((index, offsets, (line != 0).then_some(line)))
    });
    Located { module: module.clone(), found: found.collect() }
}

/// The recorder reads the file too, so its offset is put back.
fn hash_of(mut file: &File) -> io::Result<[u8; 32]> {
    let offset = file.stream_position()?;
    file.rewind()?;
    let hash = blake3::Hasher::new().update_reader(file).map(|hasher| hasher.finalize());
    file.seek(SeekFrom::Start(offset))?;
    hash.map(Into::into)
}
