//! Notices for what many programs do a little of, and only some suffer from.

use crate::mirrors;
use crate::space::Space;
use crate::task::Task;
use retake_trace_format::TaskId;

/// Ticks in code that is compared on entry.
const GUARDED_TICKS: Heavy = Heavy { count: 40_000_000, ticks_for_each: 10 };
/// With a shared mapping, that code is checked as well, and a tick counts as so many.
const CHECKED_WEIGHT: u64 = 8;
/// Threads in parallel seldom stop for a poll, and one sample must not decide.
const MAX_TICKS_PER_SAMPLE: u64 = 1_000_000;
/// Instructions on shared memory that the runtime had to run.
const SHARED_STEPS: Heavy = Heavy { count: 250_000, ticks_for_each: 1000 };
/// glibc registers with `rseq` in the function that sets the first robust list, at most so many
/// ticks later. Once that has failed, it never tries again.
const TICKS_TO_REGISTER: u64 = 32;

/// Use is heavy if it comes to `count`, at this rate or more.
struct Heavy {
    count: u64,
    ticks_for_each: u64,
}

#[derive(Default)]
struct Meter {
    count: u64,
    since: u64,
}

impl Meter {
    /// Returns whether this ends a stretch of heavy use.
    fn add(&mut self, amount: u64, now: u64, heavy: Heavy) -> bool {
        self.count += amount;
        if self.count < heavy.count {
            return false;
        }
        let stretch = core::mem::replace(self, Self { count: 0, since: now });
        now - stretch.since <= stretch.count * heavy.ticks_for_each
    }
}

/// Of one address space. A forked one goes on from its parent's.
#[derive(Default)]
pub struct Shortfalls {
    sampled_ticks: u64,
    guarded_ticks: Meter,
    shared_steps: Meter,
    first_robust_list: Option<(TaskId, u64)>,
}

impl Task {
    /// At a poll. The ticks since the last one count for the code that the task stands in.
    pub fn sample_code(&mut self) {
        let at = self.machine.position();
        let last = core::mem::replace(&mut self.sampled_at, at.tick);
        let ticks = at.tick.saturating_sub(last).min(MAX_TICKS_PER_SAMPLE);
        let Space { engine, shortfalls, .. } = self.space();
        shortfalls.sampled_ticks += ticks;
        if !engine.is_guarded(at.pc) {
            return;
        }
        let (weight, remedy) = match mirrors::exist() {
            true => (
                CHECKED_WEIGHT,
                "its shared mappings add to that (a JVM's go with -XX:-UsePerfData)",
            ),
            false => (1, "code in private, read-only memory is not"),
        };
        if shortfalls.guarded_ticks.add(weight * ticks, shortfalls.sampled_ticks, GUARDED_TICKS) {
            self.notice("slow-code", format_args!(
                "it runs much code from writable or shared memory, as with a JIT compiler, which is slow to record; {remedy}"
            ));
        }
    }

    pub fn count_shared_step(&mut self) {
        let shortfalls = &mut self.space().shortfalls;
        if shortfalls.shared_steps.add(1, shortfalls.sampled_ticks, SHARED_STEPS) {
            self.notice("slow-sharing", format_args!(
                "it makes heavy use of shared mappings, which is slow to record; where it can, have it use threads and private memory"
            ));
        }
    }

    pub fn note_robust_list(&mut self) {
        let now = (self.id, self.machine.position().tick);
        self.space().shortfalls.first_robust_list.get_or_insert(now);
    }

    /// Whether the call is to `rseq`, and not the one that glibc makes in every program.
    pub fn wants_rseq(&mut self, number: i64) -> bool {
        let (id, now) = (self.id, self.machine.position().tick);
        let is_start_up = |(task, tick)| task == id && now <= tick + TICKS_TO_REGISTER;
        number == libc::SYS_rseq
            && !self.space().shortfalls.first_robust_list.is_some_and(is_start_up)
    }
}
