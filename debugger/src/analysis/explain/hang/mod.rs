//! A hang: what each thread waits for, and which of those waits the others follow from.

mod conditions;
mod locks;
mod loops;
mod processes;
mod tested;
mod threads;

use super::descriptors::Descriptors;
use super::sites::{Site, capitalised, listed};
use super::{Cause, Claim, Explanation, Inquiry, Section};
use crate::timeline::Place;
use crate::waits::Waits;
use crate::{Error, Start, culprit};
use retake_trace_format::{Process, TaskId};
use std::cmp::Reverse;
use std::collections::VecDeque;

/// Each takes a replay.
const MAX_PROCESSES: usize = 8;

/// How surely a wait is the fault, and not a thread that rests or suffers from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Possible,
    Likely,
    Sure,
}

struct Verdict {
    cause: Cause,
    weight: Weight,
    summary: String,
    evidence: Vec<Claim>,
}

/// What one thread is doing.
struct Wait {
    site: Site,
    /// Such as `waits for thread 2 to end`.
    text: String,
    /// It cannot go on before each of these does, or with `needs_all` unset, before any.
    on: Vec<TaskId>,
    needs_all: bool,
    /// Where each of those came by what it waits for, and in what words.
    holds: Vec<(Site, String)>,
    /// Where what it waits on was made.
    origin: Option<Claim>,
    verdict: Option<Verdict>,
    /// Other threads with the same stack and the same wait.
    twins: Vec<TaskId>,
    is_idle_executor: bool,
    is_running: bool,
}

impl Wait {
    fn new(site: Site, text: impl Into<String>) -> Self {
        Self {
            site,
            text: text.into(),
            on: Vec::new(),
            needs_all: true,
            holds: Vec::new(),
            origin: None,
            verdict: None,
            twins: Vec::new(),
            is_idle_executor: false,
            is_running: false,
        }
    }

    fn is_of(&self, task: TaskId) -> bool {
        self.site.task() == task || self.twins.contains(&task)
    }

    fn claim(&self) -> Claim {
        self.site.claim(match self.twins.len() {
            0 => self.text.clone(),
            1 => format!("{}, as one more thread does", self.text),
            more => format!("{}, as {more} more threads do", self.text),
        })
    }

    fn with_twins(mut self, twins: &[TaskId]) -> Self {
        self.twins = twins.into();
        let (own, evidence) =
            (self.claim(), self.verdict.iter_mut().flat_map(|it| &mut it.evidence));
        evidence.filter(|it| it.text == self.text).for_each(|it| *it = own.clone());
        self
    }

    fn hold_of(&self, holder: &Wait) -> Option<&(Site, String)> {
        self.holds.iter().find(|(site, _)| holder.is_of(site.task()))
    }

    fn judged(self, cause: Cause, weight: Weight, summary: String, evidence: Vec<Claim>) -> Self {
        Self { verdict: Some(Verdict { cause, weight, summary, evidence }), ..self }
    }
}

/// One process, as it was when it was killed.
struct Scene<'s, 'a> {
    process: &'a Process,
    end: Place,
    waits: Waits<'a>,
    alive: Vec<TaskId>,
    /// All the processes that were there then.
    killed: &'s [&'a Process],
    descriptors: &'s Descriptors,
}

impl<'a> Inquiry<'_, 'a> {
    /// `killed` begins with the process to explain.
    pub(super) fn explain_hang(&mut self, killed: &[&'a Process]) -> Result<Explanation, Error> {
        let trace = self.session.debugger.trace();
        let descriptors = Descriptors::of(trace)?;
        let others = killed[1..].iter().filter(|it| !culprit::is_runner(trace, it));
        let mut queue: VecDeque<_> = killed[..1].iter().chain(others).copied().collect();
        let (mut waits, mut seen, mut notes) = (Vec::<Wait>::new(), Vec::new(), Vec::new());
        while let Some(process) = queue.pop_front() {
            if seen.contains(&process.tasks[0]) || process.let_go {
                continue;
            } else if seen.len() == MAX_PROCESSES {
                notes.push(format!("Only {MAX_PROCESSES} processes were looked at."));
                break;
            }
            seen.push(process.tasks[0]);
            let found = self.visit(process, crate::last_space(trace, process), |inquiry| {
                let waits = Waits::of(trace, process)?;
                if !waits.has_begun() {
                    return Ok(Vec::new());
                }
                inquiry.stage("replaying to the hang");
                inquiry.go(waits.moment().map_or(Start::End, Start::Moment))?;
                let threads = inquiry.session.debugger.threads()?.into_iter().map(|it| it.task);
                let alive =
                    threads.filter(|it| it.pid == process.pid && waits.exit_of(it.id).is_none());
                let (alive, end) = (alive.map(|it| it.id).collect(), inquiry.place());
                let scene = Scene { process, end, waits, alive, killed, descriptors: &descriptors };
                inquiry.waits_in(&scene, &mut notes)
            })?;
            for task in found.iter().flat_map(|it| &it.on) {
                let needed = trace
                    .process_of(*task)
                    .filter(|it| killed.iter().any(|other| std::ptr::eq(*it, *other)));
                needed.into_iter().for_each(|it| queue.push_front(it));
            }
            waits.extend(found);
        }
        Ok(Explanation { notes, ..conclude(self.home, &waits) })
    }
}

fn successors(waits: &[Wait], index: usize) -> Vec<usize> {
    let index_of = |task: &TaskId| waits.iter().position(|it| it.is_of(*task));
    waits[index].on.iter().filter_map(index_of).collect()
}

/// Those that wait only for one another, and so for ever.
fn stuck(waits: &[Wait]) -> Vec<bool> {
    let mut stuck: Vec<_> = waits.iter().map(|it| !it.is_running).collect();
    loop {
        let is_stuck = |index: usize| {
            let count = successors(waits, index).into_iter().filter(|it| stuck[*it]).count();
            count > 0 && (waits[index].needs_all || count == waits[index].on.len())
        };
        match (0..waits.len()).find(|index| stuck[*index] && !is_stuck(*index)) {
            Some(index) => stuck[index] = false,
            None => return stuck,
        }
    }
}

/// Each waits for the next, and the last for the first.
fn cycle(waits: &[Wait]) -> Option<Vec<usize>> {
    let stuck = stuck(waits);
    let mut path = vec![stuck.iter().position(|it| *it)?];
    loop {
        let next = successors(waits, *path.last()?).into_iter().find(|it| stuck[*it])?;
        if let Some(start) = path.iter().position(|it| *it == next) {
            return Some(path.split_off(start));
        }
        path.push(next);
    }
}

/// Whether the first thread waits for this one, directly or not.
fn is_awaited(waits: &[Wait], goal: usize) -> bool {
    let (mut reached, mut done) = (vec![0], 0);
    while let Some(&index) = reached.get(done) {
        let fresh: Vec<_> =
            successors(waits, index).into_iter().filter(|it| !reached.contains(it)).collect();
        reached.extend(fresh);
        done += 1;
    }
    reached.contains(&goal)
}

fn deadlock(waits: &[Wait], cycle: &[usize]) -> Verdict {
    let mut evidence = Vec::new();
    for (turn, wait) in cycle.iter().map(|it| &waits[*it]).enumerate() {
        let waiter = &waits[cycle[(turn + cycle.len() - 1) % cycle.len()]];
        evidence.extend(waiter.hold_of(wait).map(|(site, text)| site.claim(text)));
        evidence.push(wait.claim());
    }
    let actors: Vec<_> = cycle.iter().map(|it| waits[*it].site.actor.clone()).collect();
    let summary = match actors.len() {
        1 => format!("A deadlock: {} waits for something that it holds itself.", actors[0]),
        2 => format!("A deadlock: {} wait for each other.", listed(&actors)),
        _ => format!("A deadlock: {} each wait for the next, in a circle.", listed(&actors)),
    };
    // A lock or a pipe that was left behind says more than the cycle that it closes.
    let verdicts = cycle.iter().filter_map(|it| waits[*it].verdict.as_ref());
    match verdicts
        .into_iter()
        .find(|it| matches!(it.cause, Cause::OpenPipe | Cause::UnreleasedLock))
    {
        Some(first) => {
            evidence.retain(|claim| first.evidence.iter().all(|it| it.moment != claim.moment));
            let evidence = [first.evidence.clone(), evidence].concat();
            Verdict {
                cause: first.cause,
                weight: Weight::Sure,
                summary: first.summary.clone(),
                evidence,
            }
        }
        None => Verdict { cause: Cause::Deadlock, weight: Weight::Sure, summary, evidence },
    }
}

/// A thread that sleeps with a lock keeps out the one that would wake it.
fn sleeping_holder(waits: &[Wait]) -> Option<(Vec<usize>, Verdict)> {
    let pairs =
        (0..waits.len()).flat_map(|it| successors(waits, it).into_iter().map(move |to| (it, to)));
    pairs.into_iter().find_map(|(from, to)| {
        let (waiter, holder) = (&waits[from], &waits[to]);
        let (site, text) =
            waiter.hold_of(holder).filter(|_| holder.on.is_empty() && !holder.is_running)?;
        let summary = format!(
            "{} went to sleep while it held what {} waits for, and nothing woke it.",
            capitalised(&holder.site.actor),
            waiter.site.actor
        );
        let evidence = vec![site.claim(text), holder.claim(), waiter.claim()];
        Some((
            vec![to, from],
            Verdict { cause: Cause::Deadlock, weight: Weight::Likely, summary, evidence },
        ))
    })
}

fn without_cause(waits: &[Wait]) -> &'static str {
    let is_passive = |it: &Wait| it.is_idle_executor || !it.on.is_empty();
    if waits.iter().any(|it| it.is_idle_executor) && waits.iter().all(is_passive) {
        "No cause was found. All that is visible is an idle async executor or event loop: its \
         tasks wait for events that did not come, and they are on no thread's stack."
    } else if waits.iter().any(|it| it.is_running) {
        "No cause was found. The program was still at work, so it may only have been slow."
    } else {
        "No cause was found. Every thread waits, for time to pass or for something that the \
         recording does not show."
    }
}

fn conclude(pid: u32, waits: &[Wait]) -> Explanation {
    let of_cycle = cycle(waits).map(|cycle| (deadlock(waits, &cycle), cycle));
    let of_holder = sleeping_holder(waits);
    let own = waits
        .iter()
        .enumerate()
        .filter_map(|(index, it)| Some((it.verdict.as_ref()?, vec![index])));
    let candidates = of_cycle.iter().map(|(verdict, cycle)| (verdict, cycle.clone()));
    let candidates = candidates.chain(of_holder.iter().map(|(pair, it)| (it, pair.clone())));
    let mut candidates: Vec<_> = candidates.chain(own).collect();
    candidates.sort_by_key(|(verdict, involved)| {
        let is_innermost = involved.len() > 1
            || successors(waits, involved[0]).iter().all(|it| *it == involved[0]);
        Reverse((verdict.weight, is_innermost, involved.iter().any(|it| is_awaited(waits, *it))))
    });
    let (mut explanation, involved) = match candidates.first() {
        None => (Explanation::new(pid, None, without_cause(waits)), Vec::new()),
        Some((verdict, involved)) => {
            let mut explanation = Explanation::new(pid, Some(verdict.cause), &verdict.summary);
            explanation.sections.push(Section::new("What happened", verdict.evidence.clone()));
            (explanation, involved.clone())
        }
    };
    let sites = involved.iter().map(|it| &waits[*it]);
    let sites =
        sites.flat_map(|it| [&it.site].into_iter().chain(it.holds.iter().map(|(site, _)| site)));
    let mut callers: Vec<_> = sites.flat_map(|it| it.callers().into_iter().enumerate()).collect();
    callers.sort_by_key(|(depth, _)| *depth);
    let origins = involved.iter().filter_map(|it| waits[*it].origin.clone());
    let callers: Vec<_> = origins.chain(callers.into_iter().map(|(_, claim)| claim)).collect();
    let rival = candidates.iter().skip(1).find(|(_, it)| !involved.contains(&it[0]));
    let rival = rival.filter(|(verdict, _)| verdict.weight == candidates[0].0.weight);
    let rest = (0..waits.len()).filter(|it| !involved.contains(it)).map(|it| &waits[it]);
    let mut rest: Vec<_> = rest.collect();
    rest.sort_by_key(|it| (it.site.line().is_none(), !it.is_running, !it.on.is_empty()));
    let rest: Vec<_> = rest.into_iter().map(Wait::claim).collect();

    explanation.add_new("What led there", callers, 3);
    if let Some((verdict, _)) = rival {
        explanation.add_new("Another possible cause", verdict.evidence.clone(), 4);
    }
    let title = if involved.is_empty() { "Where each thread stood" } else { "Meanwhile" };
    explanation.sections.push(Section::new(title, rest));
    explanation
}
