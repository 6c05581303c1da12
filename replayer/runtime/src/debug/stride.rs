//! Runs the current task towards a recorded position, as fast as the debugger's wishes allow.

use super::Next;
use super::messages::Place;
use crate::arrival::Approach;
use crate::protocol::Cause;
use crate::replay::Replay;
use retake_runtime::{Flavour, Machine, Stop};
use retake_trace_format::Position;

/// The most ticks on one branch counter, and iterations, between two looks at the time.
pub const LEASH: (u64, u64) = (1 << 12, 1 << 17);
/// Further away than this, the leash cannot overshoot.
const FAR: u64 = 16 * LEASH.0 + LEASH.1;
/// Likewise for probes, which cost far more than ticks.
const IDLE_PROBES: u32 = 1 << 12;

impl Replay {
    /// Visits every moment on the way that can matter, and some others.
    pub fn walk(&mut self, target: Position, approach: Approach) -> Result<(), Cause> {
        let mut is_stuck = false;
        while self.machine.position() < target {
            let place = self.visit(Next::Ordinary);
            let now = place.moment.position;
            self.load_fs_base();
            let before_touch =
                self.session.armed.iterations_before_touch(self.current, self.machine);
            let touches =
                if before_touch == Some(0) { self.session.armed.touches() } else { [].into() };
            let exact = (approach == Approach::Exact).then_some(target);
            let limit = self.limit(place, exact, before_touch);
            let (stop, irregular) = if self.session.observed.is_some() {
                self.mark();
                let stop = self.stride(now, limit);
                self.after_runs(stop, limit)
            } else if is_stuck || before_touch == Some(0) || self.is_stepping(now) {
                self.machine.poll_within(1);
                (self.run_one(), None)
            } else {
                (self.stride(now, limit), None)
            };
            if self.machine.is_repeating() && self.machine.position() != now {
                self.session.notes.repeating_at = Some(self.machine.position());
            }
            if self.machine.position() != target || stop == Stop::After {
                self.go_on_after(stop, target)?;
            }
            if let Some(irregular) = irregular {
                self.tell_irregular(irregular);
            }
            let has_moved = self.machine.position() != now;
            if has_moved {
                self.session.add_touches(&touches, place);
            }
            // Only a filter that faults keeps a task from getting past its probe.
            is_stuck = !has_moved && stop == Stop::Probe;
        }
        Ok(())
    }

    fn is_stepping(&self, now: Position) -> bool {
        let run = &self.session.run;
        run.is_one_step
            || run.step.is_some_and(|step| step.task == self.current && step.from.tick <= now.tick)
            || run.trail.is_some_and(|(task, tick)| task == self.current && tick <= now.tick)
    }

    /// One instruction, for as many iterations as the budget allows.
    pub(super) fn run_one(&mut self) -> Stop {
        // SAFETY: the machine and the fault handler are installed.
        match unsafe { self.engine.step(self.machine, Flavour::Single) } {
            // A miss here means that the code had changed, and nothing ran.
            None | Some(Stop::Miss) => Stop::Poll,
            Some(stop) => stop,
        }
    }

    /// The first position ahead at which the task must stop.
    fn limit(
        &self,
        place: Place,
        target: Option<Position>,
        before_touch: Option<u64>,
    ) -> Option<Position> {
        let (run, now) = (&self.session.run, place.moment.position);
        let ticks = [
            run.trail.filter(|(task, _)| *task == self.current).map(|(_, tick)| tick),
            run.step.filter(|step| step.task == self.current).map(|step| step.from.tick),
            before_touch.map(|iterations| now.tick.saturating_add(iterations)),
            run.until_work.map(|work| now.tick.saturating_add(work.saturating_sub(place.work))),
            run.work_limit
                .map(|limit| now.tick.saturating_add(limit.saturating_sub(place.work).max(FAR))),
        ];
        let goal = run.until.filter(|goal| goal.task == self.current).map(|goal| goal.position);
        let starts = ticks.into_iter().flatten().map(|tick| Position { tick, pc: 0 });
        starts.chain(goal).chain(target).filter(|limit| *limit > now).min()
    }

    fn stride(&mut self, now: Position, limit: Option<Position>) -> Stop {
        let mut flavour = Flavour::Plain;
        match limit.map(|limit| (limit.tick - now.tick, limit.pc)) {
            Some((0, pc)) => {
                self.machine.poll_within(1);
                self.machine.set_stop(pc);
                flavour = Flavour::Stepping;
            }
            Some((ticks @ ..FAR, _)) => self.machine.close_in(ticks),
            _ => self.machine.set_budget(LEASH.0, LEASH.1),
        }
        let (armed, task, mut idle_left) = (&mut self.session.armed, self.current, IDLE_PROBES);
        let is_idle = |machine: &mut Machine| {
            let registers = machine.registers();
            idle_left = idle_left.saturating_sub(1);
            let is_quiet = idle_left > 0
                && armed.breakpoints_hit(task, registers).next().is_none()
                && armed.iterations_before_touch(task, machine).is_none();
            is_quiet || (registers.pc == now.pc && machine.position() == now)
        };
        // SAFETY: the machine and the fault handler are installed.
        unsafe { self.engine.run_probed(self.machine, flavour, is_idle) }
    }
}
