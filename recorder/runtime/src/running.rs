//! Running guest code: in turns, or checked and in parallel.

use crate::protocol::Threads;
use crate::supervisor::shared;
use crate::task::Task;
use crate::{clock, descriptors, mirrors, order, turns};
use core::sync::atomic::Ordering::Relaxed;
use retake_ordering::Futex;
use retake_runtime::context::unit_of;
use retake_runtime::vectors::Vectors;
use retake_runtime::{Departure, Flavour, MAX_GUEST_BYTES, Machine, Runner, Stop, memory};
use retake_syscalls::Blocking;
use retake_trace_format::{Gpr, Range};

/// How many ticks one counter takes between polls, while a request may be waiting for the next.
const BUDGET: core::ops::Range<u64> = 300..1500;
/// A task that has taken one unit mostly wants a few more. So the one that had to rest begins again
/// with this budget, which grows by a quarter at each poll.
const BUDGET_AFTER_REQUEST: u64 = 32;
/// Reading the time costs as much as the rest of a poll, and the governor can wait.
const POLLS_PER_LOOK: u32 = 8;
/// How long a task keeps what it has taken from another, in nanoseconds. Heavy sharing then
/// comes down to time slicing.
const TENURE: core::ops::Range<u64> = 20_000..400_000;
/// After a calm of this many nanoseconds, so many takings bring no tenure. Threads that only meet at
/// a queue now and then would wait for nothing.
const CALM: u64 = 1_000_000;
const SKIRMISH: u32 = 32;
/// After one in this many such takings, the task also pauses within its next few accesses. Holding
/// a unit would otherwise make everything up to the next poll atomic.
const PAUSE_ODDS: u32 = 4;
/// It does after each of its first so many, since a short race may have no more.
const EARLY_CONTESTS: u64 = 64;
const ACCESSES_TO_PAUSE: core::ops::Range<u64> = 2..10;
/// So many of one task's, outside any stream, have cost seconds.
const MANY_TAKINGS: u64 = 50_000;
/// In bytes.
const LONG_TRANSFER: core::ops::Range<u64> = 8 << 10..4 << 20;
/// How often checked code stops for the scheduler of a chaotic run, in nanoseconds.
const CHAOTIC_REVIEW: u64 = 100_000;

impl Task {
    /// Changes over if it is time, and returns whether threads run in parallel.
    #[inline]
    fn choose_mode(&mut self) -> bool {
        // Each parallel run has a fresh budget, so a thread that keeps making calls never polls.
        if self.space().governor.is_parallel() {
            self.consult_governor();
        }
        let space = self.space();
        let wanted = space.active > 1
            && match shared().settings.threads {
                Threads::Auto => space.governor.is_parallel(),
                threads => threads == Threads::Parallel,
            };
        if wanted != order::with(|order| order.is_parallel()) {
            order::with(|order| order.set_parallel(wanted));
            turns::tune_spinning(wanted);
        }
        wanted
    }

    /// When the governor next wants to be asked. Never, if it has no say.
    fn next_review(&mut self) -> u64 {
        let settings = &shared().settings;
        let has_a_say =
            settings.threads == Threads::Auto && settings.processors > 1 && !self.is_alone();
        if has_a_say { self.space().governor.next_review() } else { u64::MAX }
    }

    pub fn consult_governor(&mut self) {
        self.mailbox.ticks.store(self.machine.position().tick, Relaxed);
        let due = self.next_review();
        let Some(now) = (due != u64::MAX).then(clock::monotonic).filter(|now| *now >= due) else {
            return;
        };
        let space = self.space();
        let ticks =
            space.members.iter().map(|member| member.mailbox.ticks.load(Relaxed)).sum::<u64>();
        space.governor.review(now, space.reaped_ticks + ticks);
    }

    /// Runs guest code until the runtime is needed. `None` if that is only to look for signals.
    #[inline]
    pub fn run_guest(&mut self) -> Option<Stop> {
        let is_parallel = self.choose_mode();
        let flavour = match core::mem::take(&mut self.has_missed) {
            _ if !is_parallel && !mirrors::exist() => Flavour::Plain,
            true => Flavour::FinelyChecked,
            false => Flavour::Checked,
        };
        self.make_room();
        let is_quick = flavour == Flavour::Plain && self.may_call_quickly();
        let (engine, machine) = self.engine();
        let mut next = engine.enter(machine, flavour);
        loop {
            let departure = match next {
                Ok(runner) if is_quick => match self.run_with_quick_calls(runner) {
                    Ok(departure) => departure,
                    Err(stop) => return stop,
                },
                Ok(runner) if is_parallel => self.run_in_parallel(runner),
                // SAFETY: the task's machine and handlers are installed, and it keeps the turn.
                Ok(runner) => unsafe { runner.run(self.machine, |_| false) },
                Err(stop) => return Some(stop),
            };
            if let Some(rest) = departure.past_probe() {
                // A task that may have rested must check its permissions again.
                if !self.note_probe() || is_parallel {
                    return Some(Stop::Probe);
                }
                next = Ok(rest);
                continue;
            }
            let (engine, machine) = self.engine();
            next = engine.follow(departure, machine, flavour.after_tick());
            // Code that is still being translated can go a long way without a poll.
            let has_changed_over = is_parallel && !order::with(|order| order.is_parallel());
            if next.is_ok() && (has_changed_over || self.mailbox.has_signal()) {
                return Some(Stop::Poll);
            }
        }
    }

    #[inline]
    fn make_room(&mut self) {
        if self.space().engine.is_full() {
            self.stop_the_others();
        }
    }

    #[inline(never)]
    fn run_in_parallel(&mut self, mut runner: Runner) -> Departure {
        let passed = self.actor.as_ref().and_then(|actor| actor.passed);
        let is_chaotic = self.is_chaotic();
        let next_review =
            if is_chaotic { clock::monotonic() + CHAOTIC_REVIEW } else { self.next_review() };
        let next_sample = self.space().engine.ticks_until_sample();
        // A sample is one block, which takes far less time than passing the turn.
        let is_sample = self.space().engine.is_sampling();
        let keeps_turn_until = if is_sample { Some(0) } else { self.stay_in_convoy() };
        let next_review = next_review.min(keeps_turn_until.unwrap_or(u64::MAX));
        if keeps_turn_until.is_none() {
            self.step_out();
        }
        let (mailbox, random, beat, tenure_end) =
            (self.mailbox, &mut self.random, self.last_beat, self.tenure_end);
        let ramp = &mut self.budget_ramp;
        let mut renew = |machine: &mut Machine| {
            let budget = random.u64(BUDGET).min(*ramp);
            *ramp = ramp.saturating_add(*ramp / 4);
            machine.set_budget(budget, budget);
        };
        renew(self.machine);
        let (mut polls, is_urgent) = (0, is_chaotic || keeps_turn_until.is_some());
        let mut goes_on = |machine: &mut Machine| {
            renew(machine);
            mailbox.ticks.store(machine.position().tick, Relaxed);
            polls += 1;
            if polls % POLLS_PER_LOOK == 0 {
                mailbox.seat.note_processor();
            }
            let deadline = match mailbox.seat.is_wanted() {
                true => tenure_end.min(next_review),
                false if is_urgent || polls % POLLS_PER_LOOK == 0 => next_review,
                false => u64::MAX,
            };
            let is_due = machine.ticks_run() >= next_sample
                || (deadline != u64::MAX && clock::monotonic() >= deadline);
            !(is_due || mailbox.has_signal() || shared().beat.load(Relaxed) != beat)
        };
        let departure = loop {
            // SAFETY: the task's machine and handlers are installed. Whoever empties the cache
            // first waits for this task to rest.
            let departure = unsafe { runner.run(self.machine, &mut goes_on) };
            match departure.past_probe() {
                Some(rest) if passed == Some(self.machine.position()) => runner = rest,
                _ => break departure,
            }
        };
        if departure.needs_correction() {
            self.finish_instruction();
        }
        if self.mailbox.seat.is_wanted() {
            self.budget_ramp = BUDGET_AFTER_REQUEST;
        }
        match keeps_turn_until {
            None => self.step_in(),
            // Edges that are logged from here on need the new position.
            Some(_) => {
                _ = order::with(|order| order.claim(Some(self.machine.position()), [].into_iter()))
            }
        }
        self.make_room();
        departure
    }

    /// Takes all that the next instruction needs. One that no check can pass is run here.
    pub fn miss(&mut self) -> Option<Stop> {
        if self.machine.count_down(None) {
            self.release();
            turns::Word::yield_now();
            self.acquire(false);
        }
        let at = self.machine.position();
        let is_guarded = self.space().engine.is_guarded(at.pc);
        let code = Range::new(at.pc, if is_guarded { MAX_GUEST_BYTES as u64 } else { 0 });
        let mut bytes = [0; 15];
        let mut was_contested =
            order::with(|order| order.claim(Some(at), [(code, false)].into_iter()));
        self.catch_up_with_sharers(code);
        let length = memory::read_prefix(at.pc, &mut bytes);

        let mut accesses = self.space().accesses.take().unwrap_or_default();
        let machine = &*self.machine;
        accesses.find(&bytes[..length], machine.registers(), |index| {
            Vectors::capture(machine).wide_register(index)
        });
        let ranges = accesses.list.iter().map(|access| (access.range, access.writes));
        was_contested |= order::with(|order| order.claim(None, ranges));
        if was_contested {
            if !accesses.list.iter().any(|access| self.is_streaming(access.range)) {
                self.begin_tenure();
            }
            self.contests += 1;
        }
        let must_step = self.must_step(&accesses);
        self.has_missed = !must_step || (was_contested && !accesses.is_irregular);
        let odds = if self.contests < EARLY_CONTESTS { 1 } else { PAUSE_ODDS };
        if self.has_missed && was_contested && self.random.u32(..odds) == 0 {
            self.machine.count_down(Some(self.random.u64(ACCESSES_TO_PAUSE)));
        }
        let stop = must_step.then(|| self.step_with_mirrors(&accesses)).flatten();
        self.space().accesses = Some(accesses);
        stop
    }

    /// Before a call in parallel mode. The tasks from which a long transfer takes its buffer have to
    /// rest, and would wait for the turn until the kernel had finished. So they go on first.
    pub fn prepare_transfer(&mut self) {
        use libc::{SYS_pread64, SYS_pwrite64, SYS_read, SYS_write};
        let registers = self.machine.registers();
        let [fd, address, length, ..] = registers.syscall_arguments();
        let number = registers[Gpr::Rax] as i64;
        if ![SYS_read, SYS_pread64, SYS_write, SYS_pwrite64].contains(&number)
            || !LONG_TRANSFER.contains(&length)
            || descriptors::may_block(Blocking::OnStream, || self.descriptors.borrow_mut().get(fd))
        {
            return;
        }
        // Even what is only sent is taken outright. If its maker kept a share, whoever fills it
        // next would have to stop that task again for each unit.
        let buffer = [(Range::new(address, length), true)].into_iter();
        if order::with(|order| order.claim(None, buffer)) && turns::turn().anyone_waits() {
            self.step_out();
            self.step_in();
        }
    }

    /// Notes a taking, and says whether it continues a recent one. A task that works through a
    /// buffer which it was handed has nothing to defend, and a tenure would hold up all the others.
    fn is_streaming(&mut self, range: Range) -> bool {
        let unit = unit_of(range.end().wrapping_sub(1));
        let stream = self.last_takings.iter().position(|last| unit == last.wrapping_add(1));
        let replaced = stream.unwrap_or(self.last_takings.len() - 1);
        self.last_takings[..=replaced].rotate_right(1);
        self.last_takings[0] = unit;
        stream.is_some()
    }

    fn begin_tenure(&mut self) {
        let now = clock::monotonic();
        let is_calm = now > core::mem::replace(&mut self.last_contest, now) + CALM;
        self.recent_contests = if is_calm { 0 } else { self.recent_contests.saturating_add(1) };
        if self.recent_contests >= SKIRMISH {
            let (start, end) = (self.tenure_end.max(now), now + self.random.u64(TENURE));
            self.tenure_end = end;
            self.space().governor.note_contest(end.saturating_sub(start));
        }
        self.scattered_takings += 1;
        // The governor would have gone serial, so a user who has overruled it is told.
        if self.scattered_takings == MANY_TAKINGS && shared().settings.threads == Threads::Parallel
        {
            self.notice("contention", format_args!(
                "its threads keep taking memory from each other, which is slow with --threads parallel; try the default"
            ));
        }
    }

    /// Runs the next instruction, or at most `iterations` of it, with no check.
    pub fn step(&mut self, flavour: Flavour, iterations: Option<u64>) -> Option<Stop> {
        self.make_room();
        if let Some(iterations) = iterations {
            self.machine.set_budget(BUDGET.start, iterations);
        }
        let (engine, machine) = self.engine();
        // SAFETY: the task's machine and handlers are installed, and it has the turn.
        unsafe { engine.step(machine, flavour) }
    }
}
