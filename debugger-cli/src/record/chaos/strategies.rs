//! Chooses what a run of a hunt tries.

use super::dice::{Dice, UNLIMITED};
use super::knowledge::{Knowledge, Site};
use super::places::Author;
use retake_recorder::chaos::{
    Code, ENTERS_KERNEL, LEADS_THERE, MEETS_HANDLER, Module, Plan, SHARES,
};
use retake_trace_format::chaos::{Action, Aim, Rules, Trigger};
use std::rc::Rc;

/// How many ticks a run is taken to have before one has been seen.
const GUESSED_TICKS: u64 = 2_000_000;
const SURVEY_QUOTAS: [u32; 4] = [100, 1600, 100, 400];
const MOST_SITES: u64 = 64;
/// Libraries have many sites and few bugs. Together they weigh at most this share of the program's own.
const OTHERS_SHARE: f64 = 0.08;
const BETWEEN_THREADS: u32 = SHARES | LEADS_THERE;
/// By then, most bugs that need one pause have shown.
const TRIES_PER_SITE: u64 = 4;

/// Whether it applies to the program, how often it is chosen, and what it does.
type Strategy = (bool, f64, fn(&mut Draft));

struct Draft<'a> {
    knowledge: &'a mut Knowledge,
    dice: &'a mut Dice,
    ticks: u64,
    has_threads: bool,
    rules: Rules,
    aims: Vec<(Aim, Option<Code>)>,
}

pub fn plan(knowledge: &mut Knowledge, dice: &mut Dice) -> Plan {
    let is_first = knowledge.runs == 0;
    let ticks = if is_first { GUESSED_TICKS } else { knowledge.ticks.usual().max(1) };
    let has_threads = is_first || knowledge.thread_starts.usual() > 0;
    let has_children = knowledge.process_starts.usual() > 0;
    let has_sites = !knowledge.sites.is_empty();
    let has_handler = knowledge.sites.values().any(|site| site.marks & MEETS_HANDLER != 0);
    let rules = dice.fair_rules(ticks);
    let mut draft = Draft { knowledge, dice, ticks, has_threads, rules, aims: Vec::new() };

    let is_deep = u64::from(draft.knowledge.runs) > 10 + TRIES_PER_SITE * draft.own_sites(SHARES);
    let strategies: [Strategy; 5] = [
        (has_sites || is_first, 8.0, |draft| draft.pauses()),
        (has_threads, 1.5, |draft| draft.priorities()),
        (has_threads && has_sites, if is_deep { 16.0 } else { 5.0 }, |draft| {
            draft.shifting_priorities()
        }),
        (has_threads || has_children, 3.0, |draft| draft.latecomers()),
        (has_handler, if has_threads { 5.0 } else { 16.0 }, |draft| draft.signals()),
    ];
    let weights = strategies.map(|(applies, weight, _)| if applies { weight } else { 0.0 });
    let chosen = draft.dice.rotated(&weights);
    chosen.inspect(|index| strategies[*index].2(&mut draft));
    let impromptu = (is_first && chosen == Some(0)).then(|| draft.impromptu());

    let Draft { rules, aims, .. } = draft;
    let (aims, codes): (Vec<_>, Vec<_>) = aims.into_iter().unzip();
    knowledge.aimed.insert(rules.seed, codes.clone());
    let offsets_in = move |module: &Module| {
        let aimed = codes.iter().enumerate().filter_map(|(at, code)| Some((code.as_ref()?, at)));
        aimed.filter(|it| it.0.module == *module).map(|(code, at)| (code.offset, at)).collect()
    };
    let quota = SURVEY_QUOTAS[knowledge.surveys % SURVEY_QUOTAS.len()];
    Plan {
        budget: dice.budget,
        rules,
        aims,
        locate: Rc::new(move |_, _, module| offsets_in(module)),
        survey_quota: if knowledge.wants_survey() { quota } else { 0 },
        impromptu,
    }
}

/// How much a site is worth for `marks`. The rarer it is, the less ordinary runs have tried it.
fn promise(site: &Site, marks: u32, has_children: bool) -> f64 {
    let has = |mark| site.marks & marks & mark != 0;
    let has_company = site.hits(true) > 0;
    let kind = match () {
        _ if has(MEETS_HANDLER) || (has(SHARES) && has_company) => 1.0,
        _ if has(ENTERS_KERNEL) && (has_children || marks & SHARES == 0) => 0.7,
        _ if has(LEADS_THERE) && has_company => 0.7,
        _ if has(ENTERS_KERNEL) && has_company => 0.3,
        _ if has(u32::MAX) => 0.03,
        _ => 0.0,
    };
    let author = match site.author {
        Author::User => 1.0,
        Author::Unsure => 0.3,
        Author::Toolchain => 0.02,
        Author::System => 0.01,
    };
    kind * author / (1.0 + (site.hits(false).max(1) as f64).log2() / 8.0).powi(2)
}

impl Draft<'_> {
    /// Up to `count` different sites that have one of `marks`, with how often each runs and whether
    /// that is among threads. Those that have been tried least come first.
    fn choose_sites(&mut self, marks: u32, count: u64, is_a_try: bool) -> Vec<(Code, u64, bool)> {
        let has_children = self.knowledge.process_starts.usual() > 0;
        let mut sites: Vec<_> = self.knowledge.sites.iter_mut().collect();
        let weight = |site: &Site| {
            let promise = promise(site, marks, has_children);
            let tries = if is_a_try { f64::from(site.tries) } else { 0.0 };
            promise / (1.0 + tries / promise.max(0.01) / 2.0).powi(2)
        };
        let mut weights: Vec<_> = sites.iter().map(|(_, site)| weight(site)).collect();
        let total = |own| -> f64 {
            sites.iter().zip(&weights).filter(|it| it.0.1.is_own() == own).map(|it| it.1).sum()
        };
        let scale = OTHERS_SHARE * total(true) / total(false);
        for ((_, site), weight) in
            sites.iter().zip(&mut weights).filter(|_| 0.0 < scale && scale < 1.0)
        {
            *weight *= if site.is_own() { 1.0 } else { scale };
        }
        let mut chosen = Vec::new();
        while let Some(index) =
            self.dice.weighted(&weights).filter(|_| (chosen.len() as u64) < count)
        {
            let (code, site) = &mut sites[index];
            let among_threads = site.marks & marks & MEETS_HANDLER == 0 && site.hits(true) > 0;
            chosen.push(((*code).clone(), site.hits(among_threads), among_threads));
            (site.tries, weights[index]) = (site.tries + u32::from(is_a_try), 0.0);
        }
        chosen
    }

    /// How many sites of the program's own have one of `marks`.
    fn own_sites(&self, marks: u32) -> u64 {
        let sites = self.knowledge.sites.values();
        sites.filter(|site| site.marks & marks != 0 && site.is_own()).count() as u64
    }

    /// Of a process with one thread, only real time passes.
    fn pause(&mut self, trigger: Trigger, total: u64, among_threads: bool) -> Aim {
        let aim = self.dice.pause(trigger, total, self.ticks);
        let alone = self.dice.real_time(self.knowledge.run_time());
        Aim { nanoseconds: if among_threads { aim.nanoseconds } else { alone }, ..aim }
    }

    fn pauses(&mut self) {
        let marks = SHARES | MEETS_HANDLER | ENTERS_KERNEL | LEADS_THERE;
        let count = self.dice.spread(2, (self.own_sites(marks) / 3).clamp(3, MOST_SITES));
        for (code, hits, among_threads) in self.choose_sites(marks, count, true) {
            let aim = Aim { among_threads, ..self.pause(Trigger::Code, hits, among_threads) };
            self.aims.push((aim, Some(code)));
        }
    }

    fn impromptu(&mut self) -> (Aim, u32) {
        let aim = self.pause(Trigger::Code, 1, true);
        let nanoseconds = aim.nanoseconds / 4;
        (Aim { first: 0, stride: 1, count: 1, nanoseconds, ..aim }, self.dice.spread(3, 30) as u32)
    }

    /// Late in a long run, priorities would otherwise have used up the budget.
    fn rank(&mut self) {
        let is_long = self.knowledge.run_time() > self.dice.budget;
        let starts_late = self.dice.chance(if is_long { 0.8 } else { 0.15 });
        self.rules.ranked_from = if starts_late { self.dice.random.u64(..self.ticks) } else { 0 };
    }

    /// PCT, with some of its change points at sites.
    fn priorities(&mut self) {
        self.rank();
        let once = Aim { action: Action::Demote, stride: 1, count: 1, ..Aim::default() };
        for _ in 0..self.dice.random.u32(1..=4) {
            let site =
                self.dice.chance(0.8).then(|| self.choose_sites(BETWEEN_THREADS, 1, false).pop());
            self.aims.push(match site.flatten() {
                Some((code, hits, among_threads)) => {
                    let first = self.dice.occasions(hits).0;
                    (Aim { first, among_threads, ..once }, Some(code))
                }
                None => {
                    let first = self.dice.random.u64(1..=self.ticks);
                    (Aim { trigger: Trigger::Tick, first, ..once }, None)
                }
            });
        }
    }

    /// Change points at many sites make any order of them likely, however far apart they are in time.
    fn shifting_priorities(&mut self) {
        self.rank();
        let count = self.own_sites(BETWEEN_THREADS).clamp(1, MOST_SITES);
        let (action, usual_odds) = match self.dice.chance(0.3) {
            true => (Action::Reshuffle, 1),
            false => (Action::Demote, self.dice.spread(2, count.clamp(3, 8))),
        };
        for (code, hits, among_threads) in self.choose_sites(BETWEEN_THREADS, count, false) {
            let odds = (usual_odds * self.dice.spread(1, hits / 32)) as u32;
            let (seed, count) = (self.dice.random.u64(..), UNLIMITED);
            let aim = Aim { action, among_threads, stride: 1, count, odds, seed, ..Aim::default() };
            self.aims.push((aim, Some(code)));
        }
    }

    fn latecomers(&mut self) {
        let unknown = u64::from(self.knowledge.runs == 0);
        let kinds = [
            (Trigger::ThreadStart, &self.knowledge.thread_starts),
            (Trigger::WakeUp, &self.knowledge.wake_ups),
            (Trigger::ProcessStart, &self.knowledge.process_starts),
        ]
        .map(|(trigger, seen)| (trigger, seen.usual() + unknown));
        let mut weights = kinds.map(|(_, total)| (1.0 + total as f64).ln().min(2.0));
        self.rules.overlaps = self.dice.chance(0.6);
        for _ in 0..self.dice.random.u32(1..=2) {
            let Some(index) = self.dice.weighted(&weights) else { break };
            let (trigger, total) = kinds[index];
            let aim =
                self.pause(trigger, total, self.has_threads && trigger != Trigger::ProcessStart);
            self.aims.push((aim, None));
            weights[index] /= 2.0;
        }
    }

    fn signals(&mut self) {
        let marks =
            if self.dice.chance(0.7) { MEETS_HANDLER } else { MEETS_HANDLER | ENTERS_KERNEL };
        let count = self.dice.spread(1, (self.own_sites(marks) / 3).clamp(2, MOST_SITES));
        for (code, hits, _) in self.choose_sites(marks, count, true) {
            let aim = Aim {
                action: Action::Signal,
                ticks: UNLIMITED,
                ..self.pause(Trigger::Code, hits, false)
            };
            self.aims.push((aim, Some(code)));
        }
        self.rules.grace = UNLIMITED;
    }
}
