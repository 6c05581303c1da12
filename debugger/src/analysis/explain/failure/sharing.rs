//! What other threads did to the memory on a chain at the wrong time.

use super::diagnosis::Diagnosis;
use super::intrusions::{Intrusion, Intrusions, Touch};
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::sites::{Site, capitalised};
use crate::analysis::explain::variables::quoted;
use crate::analysis::explain::{Cause, Claim, Inquiry, Section};
use crate::analysis::races::{AccessKind, Race, Search};
use crate::analysis::why::{Chain, Hop};
use crate::timeline::Moment;
use iced_x86::Mnemonic;
use retake_trace_format::Range;
use std::cmp::Reverse;

const MAX_VISITS: usize = 12;
const MAX_RACES: usize = 2;
/// A race that lies further from the symptom is mentioned, but not blamed.
const MAX_DISTANCE: u32 = 30;
/// Parts of the names of functions that are made for several threads to be in at once.
const MACHINERY: [&str; 12] = [
    "mutex",
    "Mutex::",
    "rwlock",
    "futex",
    "pthread_",
    "mpmc",
    "parking",
    "Arc::",
    "_Sp_counted",
    "once::",
    "condvar",
    "_IO_",
];

/// A race, and the nearest hop that it touches.
pub struct Suspect {
    pub race: Race,
    hop: Hop,
}

impl Suspect {
    pub fn is_near(&self) -> bool {
        self.hop.is_direct || self.hop.distance <= MAX_DISTANCE
    }
}

/// How the failure depends on an intrusion. The first is the surest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bearing {
    /// On what was read before it, and also on any read after it.
    Both,
    /// Only on what it wrote.
    Outcome,
}

/// Also returns how far from the symptom it is.
fn bearing(chain: &Chain, intrusion: &Intrusion) -> Option<(Bearing, u32)> {
    let read_of = |touch: Touch| {
        let hops = chain.hops.iter().map(|it| (it.range, it.read, it.distance));
        let ends = chain.ends.iter().filter_map(|it| Some((it.read?.0, it.read?.1, it.distance)));
        let reads = hops.chain(ends).filter(|(range, read, _)| {
            range.overlaps(intrusion.range) && read.moment.position.pc == touch.moment.position.pc
        });
        reads.map(|(_, read, distance)| (read.moment != touch.moment, distance)).min()
    };
    let is_outcome = |hop: &&Hop| {
        hop.is_direct
            && hop.distance <= MAX_DISTANCE
            && hop.read.moment == intrusion.usage.moment
            && hop.write.is_some_and(|it| it.moment == intrusion.write.moment)
    };
    match (read_of(intrusion.check), read_of(intrusion.usage)) {
        (Some((_, distance)), _) if !intrusion.usage.reads => Some((Bearing::Both, distance)),
        // To read a variable again is usual, so this very time must have led to the failure.
        (Some((_, check)), Some((false, usage))) => Some((Bearing::Both, check.midpoint(usage))),
        _ => chain.hops.iter().find(is_outcome).map(|it| (Bearing::Outcome, it.distance)),
    }
}

pub fn is_handed_over(hop: &Hop) -> bool {
    hop.write.is_some_and(|it| it.moment.task != hop.read.moment.task)
}

fn is_same_code(one: &Site, other: &Site) -> bool {
    one.frames.iter().map(|it| &it.line).eq(other.frames.iter().map(|it| &it.line))
}

impl Inquiry<'_, '_> {
    /// Those on `contested` memory or between the threads of `chains`, nearest first.
    pub(super) fn races_on(
        &mut self,
        symptom: &Symptom,
        chains: &[&Chain],
        contested: &[Range],
    ) -> Result<Vec<Suspect>, Error> {
        let is_shared = |hop: &&Hop| contested.contains(&hop.range) || is_handed_over(hop);
        let hops: Vec<_> = chains.iter().flat_map(|it| &it.hops).filter(is_shared).collect();
        if hops.is_empty() || !self.has_threads() {
            return Ok(Vec::new());
        }
        let ranges = hops.iter().map(|it| it.range).collect();
        let search = Search { until: Some(symptom.place.moment), ranges, prefers_latest: true };
        let races = self.session.races(&search, self.progress)?;
        let suspect = |race: Race| {
            let is_racing = |moment: Moment| {
                race.accesses.iter().any(|it| it.place.moment.position.pc == moment.position.pc)
            };
            let touches = |hop: &&&Hop| {
                hop.range.overlaps(race.range)
                    && (is_racing(hop.read.moment)
                        || hop.write.is_some_and(|it| is_racing(it.moment)))
            };
            let hop = **hops.iter().filter(touches).min_by_key(|it| it.distance)?;
            Some(Suspect { race, hop })
        };
        let mut suspects: Vec<_> = races.list.into_iter().filter_map(suspect).collect();
        suspects
            .sort_by_key(|it| (!it.is_near(), it.hop.distance, Reverse(it.race.accesses[1].place)));
        Ok(suspects)
    }

    /// One access, with the value that it reads or writes.
    pub(super) fn access(
        &mut self,
        moment: Moment,
        range: Range,
        writes: bool,
        text: String,
    ) -> Result<(Site, Claim), Error> {
        self.go_to(moment)?;
        let value = self.value_of(range, writes)?;
        let site = self.site_at(moment)?;
        let claim = site.claim(text).with_values(value);
        Ok((site, claim))
    }

    /// A thread acted on a value that another had changed since it was read.
    pub(super) fn intrusion_on(
        &mut self,
        chain: &Chain,
        intrusions: &Intrusions,
    ) -> Result<Option<(Range, Diagnosis)>, Error> {
        let mut found = Vec::new();
        for mut intrusion in intrusions.found().copied() {
            // An atomic store is an exchange, whose result nobody uses.
            let pc = intrusion.usage.moment.position.pc;
            intrusion.usage.reads &= !(intrusion.usage.writes
                && chain.hops.iter().all(|it| it.read.moment.position.pc != pc)
                && chain
                    .hops
                    .iter()
                    .any(|it| it.write.is_some_and(|it| it.moment.position.pc == pc))
                && self.instruction_at(pc).mnemonic() == Mnemonic::Xchg);
            found.extend(bearing(chain, &intrusion).map(|it| (it, intrusion)));
        }
        found.sort_by_key(|(distance, it)| {
            (*distance, Reverse(it.usage.number), it.range.start, it.range.length)
        });
        for ((bearing, _), intrusion) in found.into_iter().take(MAX_VISITS) {
            if let Some(diagnosis) = self.describe_intrusion(&intrusion, bearing)? {
                return Ok(Some((intrusion.range, diagnosis)));
            }
        }
        Ok(None)
    }

    fn describe_intrusion(
        &mut self,
        intrusion: &Intrusion,
        bearing: Bearing,
    ) -> Result<Option<Diagnosis>, Error> {
        let Intrusion { range, check, write, usage } = *intrusion;
        self.go_to(usage.moment)?;
        let (later, name) =
            (self.session.read(range.start, range.length as usize), self.name_of(range.start)?);
        self.go_to(check.moment)?;
        let is_back = self.session.read(range.start, range.length as usize) == later;
        let name = name.or(self.name_of(range.start)?).unwrap_or("a variable".into());
        let act = match (usage.reads, usage.writes) {
            (false, _) => format!("overwrites {name} blindly"),
            (true, true) => format!("goes on to change {name}"),
            (true, false) => format!("goes on to use {name}"),
        };
        let (checker, checked) =
            self.access(check.moment, range, false, format!("reads {name}"))?;
        let (writer, mut written) =
            self.access(write.moment, range, true, format!("changes {name}"))?;
        let (user, used) = self.access(usage.moment, range, usage.writes, act)?;
        let is_swap = self.instruction_at(usage.moment.position.pc).mnemonic() == Mnemonic::Cmpxchg;
        let is_polling = usage.reads && !(is_swap && is_back) && is_same_code(&checker, &user);
        let is_foreign = |site: &&Site| site.line().is_none() || site.is_within(&MACHINERY);
        let is_harmless = match bearing {
            Bearing::Both => is_back && usage.reads && !(is_swap && usage.writes),
            Bearing::Outcome => !checker
                .frames
                .first()
                .zip(user.frames.first())
                .is_some_and(|(one, other)| one.is_same_call(other)),
        };
        if is_polling || is_harmless || [&checker, &writer, &user].iter().any(is_foreign) {
            return Ok(None);
        }
        if write.is_in_handler {
            written.actor = "a signal handler".into();
        }
        let (victim, intruder) = (&checker.actor, &written.actor);
        let summary = match (usage.reads, is_back) {
            _ if bearing == Bearing::Outcome => format!(
                "{} changed {name} after {victim} had looked at it, and {victim} went on with the new value, which led to the failure.",
                capitalised(intruder)
            ),
            (false, _) => format!(
                "A lost update: {intruder} changed {name} after {victim} had read it, and {victim} then wrote over that change."
            ),
            (true, true) => format!(
                "{} was changed and changed back after {victim} had read it, so its compare-and-swap noticed nothing.",
                capitalised(&name)
            ),
            (true, false) => format!(
                "{} changed {name} between two accesses by {victim}, and the failure depends on both. They probably have to be one step.",
                capitalised(intruder)
            ),
        };
        let mut diagnosis = Diagnosis::new(Cause::AtomicityViolation, summary, Vec::new());
        let mut callers = [user.callers(), checker.callers(), writer.callers()].map(Vec::into_iter);
        diagnosis.callers = callers.iter_mut().filter_map(Iterator::next).collect();
        diagnosis.sections =
            vec![Section::interleaving("How they interleaved", vec![checked, written, used])];
        Ok(Some(diagnosis))
    }

    /// Of the nearest, and the next if that is between the same threads.
    pub(super) fn describe_races(
        &mut self,
        suspects: &[Suspect],
    ) -> Result<Option<Diagnosis>, Error> {
        let Some(first) = suspects.first() else { return Ok(None) };
        let tasks = first.race.accesses.each_ref().map(|it| it.place.moment.task);
        let is_alike = |it: &&Suspect| {
            it.is_near() == first.is_near()
                && it.race.accesses.iter().all(|it| tasks.contains(&it.place.moment.task))
        };
        let races = suspects.iter().filter(is_alike).take(MAX_RACES).map(|it| &it.race);
        let mut accesses: Vec<_> =
            races.flat_map(|race| race.accesses.iter().map(move |it| (race, it))).collect();
        accesses.sort_by_key(|(_, it)| it.place);
        accesses.dedup_by_key(|(_, it)| it.place);
        let name_of =
            |race: &Race| race.variable.as_deref().map_or("the same memory".into(), quoted);
        let mut claims = Vec::new();
        for (race, access) in accesses {
            let verb = match access.kind {
                AccessKind::Read => "reads",
                AccessKind::Write => "writes",
                AccessKind::Free => "frees",
            };
            let (moment, writes) = (access.place.moment, access.kind == AccessKind::Write);
            let (_, claim) =
                self.access(moment, race.range, writes, format!("{verb} {}", name_of(race)))?;
            claims.push(if access.kind == AccessKind::Free {
                claim.with_values(None)
            } else {
                claim
            });
        }
        let name = name_of(&first.race);
        let [one, other] =
            [tasks[0].min(tasks[1]), tasks[0].max(tasks[1])].map(|it| self.actor(it));
        let summary = format!(
            "A data race: {one} and {other} use {name} with nothing to put them in order, and the failure depends on its value."
        );
        let mut diagnosis = Diagnosis::new(Cause::DataRace, summary, Vec::new());
        diagnosis.sections =
            vec![Section::interleaving("The data race, in the order that it took", claims)];
        Ok(Some(diagnosis))
    }
}
