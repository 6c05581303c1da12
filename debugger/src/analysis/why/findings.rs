//! Keeps the lines, hops and ends that the walk comes to, and measures their distance.
//!
//! A way back from the symptom pays a toll for each kind of thing that it does on each line, but
//! only the first time. So a loop costs no more than one round of it.

use super::atlas::SiteId;
use super::chain::{Origin, Role};
use super::flows::Part;
use super::wants::{Piece, Read, Visit, Want};
use retake_trace_format::Range;
use std::collections::HashMap;

/// Together, these two are what a line costs that computes a value.
const LINE: u16 = 3;
const WORK: u16 = 7;
pub const INDEX: u16 = 12;
pub const BASE: u16 = 20;
pub const CONTROL: u16 = 18;
/// Nothing but the way there explains a constant.
pub const CONTROL_OF_CONSTANT: u16 = 6;
/// A branch that has left a constant in its register is nearly as good.
pub const DEFAULT: u16 = 12;
/// What led to a call says less about one of its instructions than the callee's own branches do.
pub const CALLER: u16 = 14;
pub const LOOSE: u16 = 4;
/// A line that only copies a value ranks this much later, though what lies behind it does not.
const COPY: u16 = 14;
/// A line ranks this much earlier if another thread read what it wrote.
const OTHER_THREAD: u16 = 3;
const MAX_COST: u16 = 140;

const MAX_TOLLS: usize = 1 << 20;
const MAX_HOPS: usize = 1024;
const MAX_ENDS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Toll {
    Line,
    Work,
    Address,
    Control,
    Loose,
}

/// What a link has to show.
#[derive(Clone, Copy, Debug)]
pub enum Product {
    Stored(Range),
    Loaded(Range),
    Register(Part),
    /// Whatever the line names.
    Operands,
    /// The first value of the static variable there.
    Declared(Range),
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub site: SiteId,
    pub rank: u16,
    /// The way by which it was reached.
    pub want: Want,
    pub visit: Visit,
    pub product: Product,
    pub is_copy: bool,
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub origin: Origin,
    pub want: Want,
    pub read: Option<Read>,
}

type HopKey = (u64, Option<SiteId>, Option<(u64, Option<SiteId>, bool)>);

pub struct Findings {
    /// Each is a path: the one before it, and one more toll. The first is the empty path.
    tolls: Vec<(u32, Option<SiteId>, Toll)>,
    longer: HashMap<(u32, Option<SiteId>, Toll), u32>,
    pub candidates: HashMap<SiteId, Candidate>,
    pub hops: HashMap<HopKey, (Piece, Option<Visit>)>,
    pub ends: HashMap<(Option<SiteId>, Origin), Ending>,
    wanted_links: usize,
    /// A way that costs this much leads to nothing that would be listed.
    pub cutoff: u16,
    pub has_more: bool,
    /// Rises whenever a line is found, or found to be nearer.
    pub news: u64,
}

impl Findings {
    pub fn new(wanted_links: usize) -> Self {
        let (longer, candidates, hops, ends) = Default::default();
        let tolls = vec![(0, None, Toll::Line)];
        let (cutoff, has_more, news) = (MAX_COST, false, 0);
        Self { tolls, longer, candidates, hops, ends, wanted_links, cutoff, has_more, news }
    }

    /// The symptom's own line is free.
    pub fn root(&mut self, site: Option<SiteId>) -> Want {
        let (role, is_direct, is_verbatim, is_loose) = (Role::Value, true, true, false);
        let want = Want { path: 0, cost: 0, site, role, is_direct, is_verbatim, is_loose };
        [Toll::Line, Toll::Work].into_iter().fold(want, |want, toll| self.pay(want, toll, 0))
    }

    fn has_paid(&self, want: &Want, toll: Toll) -> bool {
        let mut path = want.path;
        while path != 0 {
            let (before, site, paid) = self.tolls[path as usize];
            if (site, paid) == (want.site, toll) {
                return true;
            }
            path = before;
        }
        false
    }

    /// On the line that `want` is at.
    pub fn pay(&mut self, want: Want, toll: Toll, price: u16) -> Want {
        if self.has_paid(&want, toll) {
            return want;
        }
        let (key, new) = ((want.path, want.site, toll), self.tolls.len() as u32);
        let path = match self.tolls.len() < MAX_TOLLS {
            true => *self.longer.entry(key).or_insert(new),
            false => want.path,
        };
        self.tolls.extend((path == new).then_some(key));
        Want { path, cost: want.cost.saturating_add(price).min(2 * MAX_COST), ..want }
    }

    /// The way turns from a value to an address or a condition.
    pub fn turn(&mut self, want: Want, role: Role, price: u16) -> Want {
        let toll = if role == Role::Control { Toll::Control } else { Toll::Address };
        Want { role, is_direct: false, is_verbatim: false, ..self.pay(want, toll, price) }
    }

    pub fn is_near(&mut self, cost: u16) -> bool {
        self.has_more |= cost >= self.cutoff;
        cost < self.cutoff
    }

    /// The way on from the line of `visit`, if that does no work.
    pub fn enter(&mut self, from: Want, visit: Visit) -> Want {
        if visit.site.is_none_or(|site| from.site == Some(site)) {
            return from;
        }
        let entered = Want { site: visit.site, role: Role::Value, is_verbatim: true, ..from };
        self.pay(entered, Toll::Line, LINE)
    }

    /// `from` has come to an instruction of a line. Returns the way on from there.
    pub fn arrive(
        &mut self,
        from: Want,
        visit: Visit,
        product: Product,
        is_copy: bool,
        is_shared: bool,
    ) -> Want {
        let Some(site) = visit.site else { return from };
        let want = self.enter(from, visit);
        let bonus = if is_shared { OTHER_THREAD.min(want.cost.saturating_sub(1)) } else { 0 };
        let rank = want.cost + if is_copy { COPY } else { 0 } - bonus;
        self.offer(Candidate { site, rank, want: from, visit, product, is_copy });
        if is_copy { want } else { self.pay(want, Toll::Work, WORK) }
    }

    pub fn offer(&mut self, new: Candidate) {
        let is_entering = new.want.site != Some(new.site);
        let old = self.candidates.get(&new.site).copied();
        let is_better_way = |old: &Candidate| is_entering && new.want.cost < old.want.cost;
        let best = match old {
            Some(old) if new.rank >= old.rank && !is_better_way(&old) => return,
            Some(old) => Candidate {
                rank: old.rank.min(new.rank),
                is_copy: old.is_copy && new.is_copy,
                ..if is_better_way(&old) { new } else { old }
            },
            None => new,
        };
        self.candidates.insert(new.site, best);
        self.news += u64::from(best.rank < self.cutoff);
        if self.candidates.len() >= self.wanted_links {
            let mut ranks: Vec<_> = self.candidates.values().map(|it| it.rank).collect();
            let last = *ranks.select_nth_unstable(self.wanted_links.saturating_sub(1)).1;
            // The last lines' own sources are followed as far as the next line.
            self.cutoff = self.cutoff.min(last + WORK + 1);
        }
    }

    pub fn hop(&mut self, piece: &Piece, write: Option<Visit>) {
        let read = piece.read.visit;
        let writer =
            write.map(|it| (it.moment.position.pc, it.site, it.moment.task == read.moment.task));
        let key = (read.moment.position.pc, read.site, writer);
        let is_better = match self.hops.get(&key) {
            Some((old, _)) => piece.want.cost < old.want.cost,
            None => self.hops.len() < MAX_HOPS,
        };
        if is_better {
            self.hops.insert(key, (*piece, write));
        }
    }

    pub fn end(&mut self, want: Want, origin: Origin, read: Option<Read>) {
        // Where a line's own addresses came from is not where its value did.
        let is_ordinary = matches!(
            origin,
            Origin::Constant | Origin::Input(_) | Origin::Allocation | Origin::Library(_)
        );
        if is_ordinary && self.has_paid(&want, Toll::Address) {
            return;
        }
        let is_better = match self.ends.get(&(want.site, origin)) {
            Some(old) => want.cost < old.want.cost,
            None => self.ends.len() < MAX_ENDS || matches!(origin, Origin::Limit(_)),
        };
        if is_better {
            self.ends.insert((want.site, origin), Ending { origin, want, read });
        }
    }

    /// Nobody had written it.
    pub fn end_unwritten(&mut self, piece: &Piece, origin: Origin) {
        if !piece.want.is_loose && !piece.read.is_in_zone {
            self.hop(piece, None);
            // The rest of something large may well have been written.
            let range = if piece.read.range.length > 8 { piece.range() } else { piece.read.range };
            self.end(piece.want, origin, Some(Read { range, ..piece.read }));
        }
    }

    /// Whether it belongs to what its line is listed for, and not to a way that came back there.
    pub fn is_on_first_way(&self, want: &Want) -> bool {
        let candidate = want.site.and_then(|site| self.candidates.get(&site));
        candidate.is_none_or(|it| {
            it.want.role != Role::Control && want.cost <= it.want.cost + LINE + WORK
        })
    }

    /// Nearest first and, at one distance, latest first.
    pub fn ranked(&self) -> Vec<Candidate> {
        let mut ranked: Vec<_> = self.candidates.values().copied().collect();
        ranked.sort_by_key(|it| (it.rank, it.visit.age));
        ranked
    }
}
