//! Waits for the occasions that the plan aims at, and perturbs the task that meets one.

use super::board::{Spot, Tally};
use super::gate::Pause;
use super::shared_board;
use super::survey::Survey;
use crate::clock;
use crate::supervisor::is_let_go;
use crate::task::Task;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use retake_ordering::{Scheduler, State};
use retake_runtime::probes::CodeProbe;
use retake_runtime::regions::Regions;
use retake_trace_format::Range;
use retake_trace_format::chaos::{Action, Aim, Trigger};

/// An instruction that has run this often is left alone, since each probe takes time.
const MOST_REACHED: u64 = 200_000;

fn aims() -> impl Iterator<Item = (usize, &'static Aim)> {
    shared_board().plan.aims.iter().take(shared_board().plan.aim_count).enumerate()
}

fn tally(index: usize) -> &'static Tally {
    &shared_board().tallies[index]
}

pub(super) fn spot_at(regions: &Regions, pc: u64) -> Option<Spot> {
    let view = regions.at(pc)?.1.file?;
    Some(Spot { file: view.identity, offset: pc.wrapping_sub(view.origin) })
}

/// The aim that still wants a signal and lets one wait longest, and for how many nanoseconds.
fn longest_postponement() -> Option<(usize, u64)> {
    let is_wanting = |(index, aim): &(usize, &Aim)| {
        let last = aim.first.saturating_add(aim.count.saturating_sub(1).saturating_mul(aim.stride));
        aim.action == Action::Signal && tally(*index).reached.load(Relaxed) <= last
    };
    let (index, aim) = aims().filter(is_wanting).max_by_key(|(_, aim)| aim.nanoseconds)?;
    Some((index, aim.nanoseconds.min(shared_board().delay_left()))).filter(|it| it.1 > 0)
}

impl Task {
    /// From now on the process has something to race with.
    pub(super) fn begin_races(&mut self) {
        if !core::mem::replace(&mut self.stage().has_begun, true) {
            self.stage().survey = Survey::new();
            self.place_probes();
            self.survey_anew();
        }
    }

    pub(super) fn place_probes(&mut self) {
        if !self.stage().has_begun {
            return;
        }
        let mut targets = Vec::new();
        for (range, region) in self.all_regions() {
            let Some(view) = region.file.filter(|_| region.protection.executable()) else {
                continue;
            };
            let here = shared_board().targets().filter(|(spot, aim)| {
                spot.file == view.identity
                    && *aim < shared_board().plan.aim_count
                    && tally(*aim).reached.load(Relaxed) < MOST_REACHED
            });
            let addresses = here.map(|(spot, aim)| (view.origin.wrapping_add(spot.offset), aim));
            targets.extend(addresses.filter(|(address, _)| range.contains(*address)));
        }
        targets.sort_unstable();
        let probe =
            |(address, _): &(u64, _)| CodeProbe { range: Range::new(*address, 1), filter: None };
        self.space().engine.set_code_probes(targets.iter().map(probe).collect());
        self.stage().targets = targets;
    }

    /// At a probe. Returns whether the task can go straight on. It keeps the turn.
    #[cold]
    pub fn note_probe(&mut self) -> bool {
        let at = self.machine.position();
        if self.actor().passed.replace(at) == Some(at) {
            return true;
        }
        let (mut due, mut is_worn_out) = (self.survey_site(), false);
        let stage = self.stage();
        let first = stage.targets.partition_point(|(address, _)| *address < at.pc);
        for (_, index) in stage.targets[first..].iter().take_while(|it| it.0 == at.pc) {
            let aim = &shared_board().plan.aims[*index];
            if !aim.among_threads || stage.scheduler.tasks() > 1 {
                let occasion = tally(*index).reached.fetch_add(1, Relaxed);
                due = due.or(aim.takes(occasion).then_some((*index, occasion)));
                is_worn_out |= occasion >= MOST_REACHED;
            }
        }
        if is_worn_out {
            self.place_probes();
        }
        self.actor().due = due;
        due.is_none()
    }

    #[cold]
    pub fn perturb_at_probe(&mut self) {
        if let Some((index, occasion)) = self.actor().due.take() {
            self.perturb(index, occasion);
        }
    }

    pub(super) fn occasion(&mut self, trigger: Trigger) {
        let occasion = shared_board().occasions(trigger).fetch_add(1, Relaxed);
        for (index, aim) in aims().filter(|(_, aim)| aim.trigger == trigger) {
            tally(index).reached.fetch_add(1, Relaxed);
            if aim.takes(occasion) {
                self.perturb(index, occasion);
            }
        }
    }

    pub(super) fn next_aimed_tick(&mut self) -> u64 {
        let done = self.stage().aimed_until;
        let ticks = aims().filter(|(_, aim)| aim.trigger == Trigger::Tick).map(|it| it.1.first);
        ticks.filter(|tick| *tick > done).min().unwrap_or(u64::MAX)
    }

    pub(super) fn aim_at_ticks(&mut self) {
        let stage = self.stage();
        let now = stage.scheduler.now();
        let passed = core::mem::replace(&mut stage.aimed_until, now) + 1..=now;
        for (index, aim) in aims() {
            if aim.trigger == Trigger::Tick && passed.contains(&aim.first) {
                tally(index).reached.fetch_add(1, Relaxed);
                self.perturb(index, aim.first);
                self.plan_poll();
            }
        }
    }

    fn perturb(&mut self, index: usize, occasion: u64) {
        let (plan, scheduler) = (&shared_board().plan, &self.stage().scheduler);
        let aim = if index < plan.aim_count { &plan.aims[index] } else { &plan.impromptu };
        let has_company = scheduler.tasks() > 1;
        let is_possible = match aim.action {
            Action::Pause => plan.rules.overlaps || !scheduler.has_paused(),
            Action::Demote | Action::Reshuffle => has_company && scheduler.is_strict,
            Action::Signal => self.actor().handler_frame.is_none(),
        };
        if !is_possible || shared_board().delay_left() == 0 || is_let_go() {
            return;
        }
        let pc = self.machine.registers().pc;
        let spot = spot_at(self.space().engine.regions(), pc);
        self.count_made(index, occasion, spot);
        match aim.action {
            Action::Demote => self.reschedule(Scheduler::demote),
            Action::Reshuffle => self.reschedule(Scheduler::reshuffle),
            Action::Signal if self.end_postponement() || self.mailbox.has_signal() => {}
            Action::Pause | Action::Signal => self.pause(aim),
        }
    }

    fn count_made(&mut self, index: usize, occasion: u64, spot: Option<Spot>) {
        let (tally, at) = (tally(index), self.machine.position());
        if tally.made.fetch_add(1, Relaxed) == 0 {
            tally.occasion.store(occasion, Relaxed);
            tally.among_threads.store((self.stage().scheduler.tasks() > 1).into(), Relaxed);
            tally.task.store(self.id.0, Relaxed);
            tally.tick.store(at.tick, Relaxed);
            tally.pc.store(at.pc, Relaxed);
            spot.inspect(|spot| tally.spot.set(*spot));
        }
    }

    fn pause(&mut self, aim: &Aim) {
        self.count_ticks();
        let (id, scheduler) = (self.id, &mut self.stage().scheduler);
        scheduler.set_state(id, State::Paused(scheduler.now().saturating_add(aim.ticks.max(1))));
        self.await_permit(Some(Pause {
            deadline: clock::monotonic().saturating_add(aim.nanoseconds),
            ends_on_signal: aim.action == Action::Signal,
        }));
    }

    /// At a poll: keeps a signal back for an aim, but no longer than the aim says.
    pub(super) fn postpone_signal(&mut self) {
        if let Some(since) = self.actor().postponed_since {
            if longest_postponement()
                .is_none_or(|(_, longest)| clock::monotonic() - since >= longest)
            {
                self.end_postponement();
            }
        } else if self.mailbox.has_signal()
            && let Some((index, _)) = longest_postponement()
            && self.put_signal_off()
        {
            self.actor().postponed_since = Some(clock::monotonic());
            // That alone may be what the run fails by, even if the aim is never reached.
            if tally(index).made.load(Relaxed) == 0 {
                let target = shared_board().targets().find(|(_, aim)| *aim == index);
                self.count_made(index, 0, target.map(|(spot, _)| spot));
            }
        }
    }

    /// Returns whether a signal had been kept back, and is now to be delivered.
    pub(super) fn end_postponement(&mut self) -> bool {
        let Some(since) = self.actor().postponed_since.take() else { return false };
        shared_board().count_delay(since, clock::monotonic());
        self.apply_mask();
        self.mailbox.has_signal()
    }
}
