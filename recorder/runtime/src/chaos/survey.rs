//! Finds the sites at which a pause could matter.
//!
//! A site is an instruction that touches memory, calls, or enters the kernel. Each has a probe until
//! it has run its quota of times, so hot code soon runs at full speed. What happens inside the
//! system's libraries is credited to the call that left the program's own code, since one
//! `pthread_mutex_lock` serves every lock.

use super::aims::spot_at;
use super::board::{
    self, ENTERS_KERNEL, IN_LIBRARY, LEADS_THERE, MAX_AIMS, MEETS_HANDLER, SHARES, Spot,
};
use super::{Actor, calls, shared_board};
use crate::task::Task;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use retake_runtime::access::{self, Accesses, SiteKind};
use retake_runtime::memory;
use retake_trace_format::{Gpr, Registers, TaskId};

/// Locked instructions and system calls get this many times the quota. They lead to their callers.
const SYNCHRONISING_QUOTA: u32 = 16;
/// What a probe costs, in nanoseconds. A survey takes no longer than the budget for delay.
const PROBE_TIME: u64 = 250;
const PROBES: core::ops::RangeInclusive<u64> = 400_000..=20_000_000;
const CELL: u64 = 8;
const MAX_CELLS: usize = 1 << 20;
const CELLS_PER_ACCESS: usize = 32;
/// Unoptimised code wraps a lock in about this many calls.
const CALLERS: usize = 6;
const MAX_CALLS: usize = 256;
const NO_SITE: u32 = u32::MAX;

struct Site {
    spot: Spot,
    kind: SiteKind,
    next_pc: u64,
    is_in_library: bool,
    marks: u32,
    /// With one thread, and with more.
    hits: [u32; 2],
    quota_used: u32,
    /// It has one once it is marked.
    reported: Option<&'static board::Site>,
}

/// A call that may not have returned yet.
pub struct Call {
    site: u32,
    stack_pointer: u64,
}

/// A thread, or its signal handler.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Toucher {
    task: TaskId,
    is_handler: bool,
}

#[derive(Clone, Copy)]
struct Touch {
    by: Toucher,
    creator: TaskId,
    /// The newest thread of the process.
    newest: TaskId,
}

/// What is known of a few bytes.
struct Cell {
    toucher: Toucher,
    /// The newest thread at the time. Those that the toucher has created since come after it.
    newest: TaskId,
    was_written: bool,
    /// What a site that touches it is marked with.
    marks: u32,
    /// The latest sites that touched it while it had no marks.
    sites: [u32; 6],
}

#[derive(Default)]
pub struct Survey {
    by_pc: BTreeMap<u64, u32>,
    sites: Vec<Site>,
    cells: BTreeMap<u64, Cell>,
    accesses: Accesses,
    /// How often it has been asked to begin anew.
    beginnings: u32,
}

impl Survey {
    pub fn new() -> Option<Self> {
        (shared_board().plan.survey_quota != 0 && Self::has_time()).then(Self::default)
    }

    /// After a fork. Freeing it would copy every page that it is on.
    pub fn forget_memory(&mut self) {
        core::mem::forget(core::mem::take(&mut self.cells));
    }

    fn has_time() -> bool {
        let most = (shared_board().plan.budget / PROBE_TIME).clamp(*PROBES.start(), *PROBES.end());
        shared_board().surveyed.fetch_add(1, Relaxed) < most
    }

    fn mark(&mut self, site: u32, marks: u32) {
        let Some(site) = self.sites.get_mut(site as usize) else { return };
        let marks = marks | if site.is_in_library { IN_LIBRARY } else { 0 };
        if site.marks & marks == marks {
            return;
        }
        if site.marks == 0 {
            site.reported = shared_board().site(site.spot);
            for (total, hits) in site.reported.iter().flat_map(|it| it.hits.iter().zip(site.hits)) {
                total.fetch_add(hits, Relaxed);
            }
        }
        site.marks |= marks;
        site.reported.inspect(|reported| _ = reported.marks.fetch_or(marks, Relaxed));
    }

    /// The calls from the program's own code that are under way, innermost first.
    fn callers<'a>(&'a self, actor: &'a Actor) -> impl Iterator<Item = u32> {
        // A call that has lost its probe can have taken the place of one that has not.
        let is_under_way = |call: &&Call| {
            let return_address = memory::read_u64(call.stack_pointer.wrapping_sub(8));
            return_address.is_ok_and(|it| it == self.sites[call.site as usize].next_pc)
        };
        actor.calls.iter().rev().take(2 * CALLERS).filter(is_under_way).map(|call| call.site)
    }

    /// Returns the marks that the access earns.
    fn touch(&mut self, address: u64, writes: bool, touch: Touch, sites: [u32; 2]) -> u32 {
        let Touch { by, creator, newest } = touch;
        let fresh = Cell { toucher: by, newest, was_written: false, marks: 0, sites: [NO_SITE; 6] };
        let has_room = self.cells.len() < MAX_CELLS;
        let cell = match self.cells.get_mut(&address) {
            Some(cell)
                if cell.marks == 0 && cell.toucher.task == creator && by.task > cell.newest =>
            {
                *cell = fresh;
                cell
            }
            Some(cell) => cell,
            None if has_room => self.cells.entry(address).or_insert(fresh),
            None => return 0,
        };
        cell.was_written |= writes;
        let marks_before = cell.marks;
        if cell.toucher != by && cell.was_written {
            cell.marks |= if cell.toucher.task != by.task { SHARES } else { 0 };
            cell.marks |= if cell.toucher.is_handler || by.is_handler { MEETS_HANDLER } else { 0 };
        } else if cell.toucher != by {
            // Whoever writes next conflicts with one of the readers.
            cell.toucher.task = TaskId(u32::MAX);
            cell.toucher.is_handler |= by.is_handler;
        }
        cell.newest = newest;
        let (marks, earlier) = (cell.marks, cell.sites);
        for site in sites {
            if site != NO_SITE && !cell.sites.contains(&site) {
                cell.sites.rotate_right(1);
                cell.sites[0] = site;
            }
        }
        if marks != marks_before {
            earlier.into_iter().for_each(|site| self.mark(site, marks));
        }
        marks
    }

    fn observe(
        &mut self,
        index: u32,
        code: &[u8],
        registers: &Registers,
        actor: &Actor,
        touch: Touch,
    ) {
        let site = &self.sites[index as usize];
        let caller = site.is_in_library.then(|| self.callers(actor).next()).flatten();
        let sites = [index, caller.unwrap_or(NO_SITE)];
        let mut marks = 0;
        if site.kind == SiteKind::Syscall {
            marks = if calls::is_private(registers[Gpr::Rax] as i64) { 0 } else { ENTERS_KERNEL };
        } else {
            // The lanes of a gather are not worth their registers.
            self.accesses.find(code, registers, |_| [0; 64]);
            for number in 0..self.accesses.list.len() {
                let access = self.accesses.list[number];
                let cells = (access.range.start / CELL..access.range.end().div_ceil(CELL))
                    .take(CELLS_PER_ACCESS);
                for cell in cells {
                    marks |= self.touch(cell, access.writes, touch, sites);
                }
            }
        }
        if marks != 0 {
            sites.into_iter().for_each(|site| self.mark(site, marks));
            let mut callers = [NO_SITE; CALLERS];
            callers.iter_mut().zip(self.callers(actor)).for_each(|(place, site)| *place = site);
            callers.into_iter().for_each(|site| self.mark(site, LEADS_THERE));
        }
    }
}

impl Task {
    /// Gives every site its quota again, when the first few threads start and ever more rarely
    /// after that. Code that was hot during start-up may do something else now.
    pub(super) fn survey_anew(&mut self) {
        let Some(survey) = &mut self.stage().survey else { return };
        survey.beginnings += 1;
        if survey.beginnings <= 4 || survey.beginnings.is_power_of_two() {
            survey.sites.iter_mut().for_each(|site| site.quota_used = 0);
            self.space().engine.probe_all_sites(true);
        }
    }

    /// Returns an impromptu aim that is due here, and the occasion.
    pub(super) fn survey_site(&mut self) -> Option<(usize, u64)> {
        let mut survey = self.stage().survey.take()?;
        if !Survey::has_time() {
            self.space().engine.probe_all_sites(false);
            return None;
        }
        let due = self.visit(&mut survey);
        self.stage().survey = Some(survey);
        due
    }

    fn visit(&mut self, survey: &mut Survey) -> Option<(usize, u64)> {
        let registers = *self.machine.registers();
        let (pc, stack_pointer) = (registers.pc, registers[Gpr::Rsp]);
        let mut code = [0; 15];
        let length = memory::read_prefix(pc, &mut code);
        let known = survey.by_pc.get(&pc).copied();
        let Some(index) = known.or_else(|| self.add_site(survey, &code[..length])) else {
            self.space().engine.spare_site(pc);
            return None;
        };

        let (id, stage) = (self.id, self.stage());
        let has_company = usize::from(stage.scheduler.tasks() > 1);
        let newest = stage.gates.last_key_value().map_or(id, |(task, _)| *task);
        let site = &mut survey.sites[index as usize];
        site.hits[has_company] += 1;
        site.quota_used += 1;
        site.reported.inspect(|it| _ = it.hits[has_company].fetch_add(1, Relaxed));
        let synchronises = matches!(site.kind, SiteKind::Locked | SiteKind::Syscall);
        let quota =
            shared_board().plan.survey_quota * if synchronises { SYNCHRONISING_QUOTA } else { 1 };
        if site.quota_used >= quota {
            self.space().engine.spare_site(pc);
        }

        let actor = self.actor();
        actor.handler_frame.take_if(|frame| stack_pointer > *frame + 8);
        while actor.calls.pop_if(|call| call.stack_pointer <= stack_pointer).is_some() {}
        if site.kind != SiteKind::Call {
            let by = Toucher { task: id, is_handler: actor.handler_frame.is_some() };
            survey.observe(
                index,
                &code[..length],
                &registers,
                actor,
                Touch { by, creator: actor.creator, newest },
            );
        } else if !site.is_in_library {
            if actor.calls.len() == MAX_CALLS {
                actor.calls.drain(..MAX_CALLS / 2);
            }
            actor.calls.push(Call { site: index, stack_pointer });
        }
        impromptu(&survey.sites[index as usize], has_company)
    }

    fn add_site(&mut self, survey: &mut Survey, code: &[u8]) -> Option<u32> {
        let pc = self.machine.registers().pc;
        let found = access::sites(code, pc).next().filter(|site| site.pc == pc)?;
        let spot = spot_at(self.space().engine.regions(), pc)?;
        let is_in_library = shared_board().is_library(spot.file);
        if is_in_library && found.kind == SiteKind::Call {
            return None;
        }
        let index = survey.sites.len() as u32;
        survey.by_pc.insert(pc, index);
        let (marks, hits, quota_used, reported) = Default::default();
        let (kind, next_pc) = (found.kind, found.next_pc);
        survey.sites.push(Site {
            spot,
            kind,
            next_pc,
            is_in_library,
            marks,
            hits,
            quota_used,
            reported,
        });
        Some(index)
    }
}

/// A run that has no earlier one to learn from pauses at some of the sites as it finds them.
fn impromptu(site: &Site, has_company: usize) -> Option<(usize, u64)> {
    let (plan, hits) = (&shared_board().plan, site.hits[has_company]);
    if plan.impromptu_odds == 0 || site.marks == 0 || site.is_in_library {
        return None;
    }
    let seed = plan.rules.seed ^ site.spot.offset << 20 ^ u64::from(hits);
    if fastrand::Rng::with_seed(seed).u32(..plan.impromptu_odds * hits.isqrt()) != 0 {
        return None;
    }
    let index = plan.aim_count + shared_board().impromptu_count.fetch_add(1, Relaxed);
    let total = if has_company == 1 { hits } else { site.hits[0] + site.hits[1] };
    (index < MAX_AIMS).then_some((index, u64::from(total - 1)))
}
