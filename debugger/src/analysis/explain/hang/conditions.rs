//! Waits that no one thread has to end: conditions, semaphores, barriers, channels and signals.

use super::locks::{outstanding, word};
use super::tested::{Test, loads_tested};
use super::{Scene, Wait, Weight};
use crate::Error;
use crate::analysis::explain::sites::{Site, capitalised};
use crate::analysis::explain::{Cause, Claim, Inquiry};
use crate::source::history::Horizon;
use crate::timeline::{Place, Traps};
use retake_trace_format::{Gpr, Range};

/// How far back from a wait its test is looked for.
const TEST_STRETCHES: usize = 600;
const MAX_TESTS: usize = 3;
const WAITS: [&str; 3] = ["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"];
const SIGNALS: [&str; 2] = ["pthread_cond_signal", "pthread_cond_broadcast"];
const CONDITION_SIZE: u64 = 48;
/// By parts of the names of functions. The words follow `waits`.
const OTHER_WAITS: [(&str, &str); 8] = [
    ("::recv", "for a message from a channel that still has a sender"),
    ("::send", "for room in a channel that still has a receiver"),
    ("future", "for a future that has no result"),
    ("latch", "for a latch that has not come down to zero"),
    ("barrier", "at a barrier"),
    ("parking_lot", "for a lock or a condition of parking_lot"),
    ("park", "to be unparked"),
    ("atomic", "for an atomic value to change"),
];

/// The last attempt to wake those that wait on something.
struct WakeUp {
    place: Place,
    site: Site,
    had_waiter: bool,
}

impl<'a> Inquiry<'_, 'a> {
    /// What the thread tested on its last lines before it began to wait at `entry`.
    fn tests_before(
        &mut self,
        scene: &Scene,
        site: &Site,
        entry: Place,
    ) -> Result<Vec<Test>, Error> {
        const LINES: usize = 2;
        self.session.go_quietly_to(entry)?;
        let trail = self.trail_behind(site.task(), TEST_STRETCHES)?;
        let is_own_code = self.own_code(site)?;
        let mut tests = self.tests_of(&loads_tested(&trail, is_own_code), scene.end, false)?;
        // A loop's condition is in the function that waits, or in one that was called from there.
        let is_near = |test: &Test| {
            test.site
                .frames
                .iter()
                .any(|it| site.frames.iter().take(2).any(|own| own.is_same_call(it)))
        };
        tests.retain(is_near);
        let mut latest: Vec<_> =
            tests.iter().map(|it| (it.place, it.site.line().cloned())).collect();
        latest.sort_by_key(|(place, _)| std::cmp::Reverse(*place));
        latest.dedup_by(|a, b| a.1 == b.1);
        tests.retain(|test| {
            latest.iter().take(LINES).any(|(_, line)| line.as_ref() == test.site.line())
        });
        tests.truncate(MAX_TESTS);
        Ok(tests)
    }

    /// The session stands at it.
    fn wake_up_here(&mut self, object: Range) -> Result<WakeUp, Error> {
        let (place, mut had_waiter) = (self.place(), false);
        for moment in self.session.debugger.timeline.view().tasks()? {
            let registers = self.session.debugger.state(moment.task)?.registers;
            had_waiter |= registers[Gpr::Rax] == libc::SYS_futex as u64
                && object.contains(registers[Gpr::Rdi])
                && moment.task != place.moment.task;
        }
        Ok(WakeUp { place, site: self.site_of(self.session.task())?, had_waiter })
    }

    pub(super) fn condition_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        entry: Place,
        futex: u64,
    ) -> Result<Wait, Error> {
        if site.is_within(&["Barrier::wait"]) {
            let wait = Wait::new(site, "waits at a barrier");
            return self.unanswered(
                scene,
                wait,
                "Too few threads came to the barrier.",
                Vec::new(),
            );
        }
        self.session.go_quietly_to(entry)?;
        let is_pthread = site.is_within(&["pthread_cond"]);
        let address =
            if is_pthread { self.go_back_to_call(&WAITS, Some(site.task()), None)? } else { None };
        self.session.go_quietly_to(scene.end)?;
        let wake_up = match address {
            Some(address) => (self.go_back_to_call(&SIGNALS, None, Some(address))?)
                .map(|_| Range::new(address, CONDITION_SIZE)),
            // Rust's counts its notifications.
            None => (self.go_back_to_change(word(futex))?)
                .filter(|it| it.after == it.before + 1)
                .map(|_| word(futex)),
        };
        let wake_up = wake_up.map(|object| self.wake_up_here(object)).transpose()?;
        self.go_to(site.moment)?;
        let object = self.object("condition variable", address.unwrap_or(futex))?;
        let tests = self.tests_before(scene, &site, entry)?;
        let wait = Wait::new(site, format!("waits on {object}"));
        self.judge_wait(scene, wait, entry, &tests, wake_up, ("signals", "it"))
    }

    pub(super) fn signal_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        entry: Place,
    ) -> Result<Wait, Error> {
        self.session.go_quietly_to(entry)?;
        let stop = self
            .session
            .go_back_to_trap(Traps { signals: u64::MAX, ..Traps::default() }, Horizon::NONE)?;
        let wake_up = stop.map(|_| self.wake_up_here(Range::default())).transpose()?;
        let tests = self.tests_before(scene, &site, entry)?;
        let wait = Wait::new(site, "waits for a signal");
        if wake_up.is_none() && tests.is_empty() {
            return Ok(wait);
        }
        self.judge_wait(scene, wait, entry, &tests, wake_up, ("gets", "the last signal"))
    }

    /// `words` are the verb and the object of a wake-up.
    fn judge_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        wait: Wait,
        entry: Place,
        tests: &[Test],
        wake_up: Option<WakeUp>,
        words: (&str, &str),
    ) -> Result<Wait, Error> {
        let (waiter, verb) = (wait.site.actor.clone(), format!("{} {}", words.0, words.1));
        let woken =
            |remark: &str| wake_up.as_ref().map(|it| it.site.claim(format!("{verb}{remark}")));
        if let Some((test, change)) = tests
            .first()
            .filter(|it| it.is_outdated())
            .and_then(|it| Some((it, it.change.as_ref()?)))
        {
            let (name, tested) = (&test.name, Some(test.claim(", and decides to wait")));
            // A handler is entered before it writes, and a thread may signal just before it does.
            let since = wake_up.as_ref().filter(|it| it.place > test.place);
            let (cause, summary, evidence) = match since {
                Some(it) if it.place < entry => (
                    Cause::LostWakeUp,
                    format!(
                        "A wake-up came too early: after {waiter} had tested {name}, and before it began to wait."
                    ),
                    [
                        tested,
                        test.claim_of_change(""),
                        woken(", but nobody waits yet"),
                        Some(wait.claim()),
                    ],
                ),
                Some(it) if it.place > change.place => (
                    Cause::MissingWakeUp,
                    format!(
                        "{} changed, but the wake-up went to another thread and {waiter} slept on.",
                        capitalised(name)
                    ),
                    [
                        tested,
                        Some(wait.claim()),
                        test.claim_of_change(""),
                        woken(", which wakes only one waiter"),
                    ],
                ),
                _ => (
                    Cause::MissingWakeUp,
                    format!(
                        "{} changed while {waiter} waited for that, and nothing woke it afterwards.",
                        capitalised(name)
                    ),
                    [
                        tested,
                        Some(wait.claim()),
                        test.claim_of_change(", and no wake-up follows"),
                        woken(" for the last time, before that change"),
                    ],
                ),
            };
            let mut evidence: Vec<_> = evidence.into_iter().flatten().collect();
            if cause == Cause::LostWakeUp && since.is_some_and(|it| it.place < change.place) {
                evidence.swap(1, 2);
            } else if cause == Cause::MissingWakeUp {
                evidence.extend(change.site.callers().into_iter().take(1));
            }
            return Ok(wait.judged(cause, Weight::Sure, summary, evidence));
        }
        if tests.is_empty() && wake_up.as_ref().is_some_and(|it| it.place < entry && !it.had_waiter)
        {
            let summary =
                format!("A wake-up came too early, and {waiter} tests nothing before it waits.");
            let evidence =
                woken(", but nobody waits yet").into_iter().chain([wait.claim()]).collect();
            return Ok(wait.judged(Cause::LostWakeUp, Weight::Likely, summary, evidence));
        }
        let mut evidence = Vec::new();
        for test in tests {
            evidence.push(test.claim(if test.change.is_none() {
                ", which nothing ever changes"
            } else {
                ""
            }));
            evidence.extend(test.claim_of_change(""));
        }
        evidence.extend(woken(" for the last time"));
        let summary = match (tests.first(), &wake_up) {
            (Some(test), _) => format!(
                "{} waits for {} to change, and no thread changes it any more.",
                capitalised(&waiter),
                test.name
            ),
            (None, Some(_)) => format!("No further wake-up came for {waiter}."),
            (None, None) => format!("Nothing ever signals what {waiter} waits on."),
        };
        self.unanswered(scene, wait, &summary, evidence)
    }

    /// Any idle worker waits so. It is a suspect only for want of a better one.
    fn unanswered(
        &mut self,
        scene: &Scene<'_, 'a>,
        wait: Wait,
        summary: &str,
        evidence: Vec<Claim>,
    ) -> Result<Wait, Error> {
        let mut left = self.last_to_leave(scene)?;
        let panics: Vec<_> = left.extract_if(.., |it| it.values.is_some()).collect();
        let weight = if panics.is_empty() { Weight::Possible } else { Weight::Likely };
        let evidence = [vec![wait.claim()], panics, evidence, left].concat();
        Ok(wait.judged(Cause::MissingWakeUp, weight, summary.into(), evidence))
    }

    pub(super) fn semaphore_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        futex: u64,
    ) -> Result<Wait, Error> {
        self.go_to(site.moment)?;
        let object = self.object("semaphore", futex)?;
        let wait = Wait::new(site, format!("waits for {object}"));
        self.session.go_quietly_to(scene.end)?;
        let (changes, is_all) = self.latest_changes(word(futex), |_| false)?;
        let first_take =
            changes.iter().position(|it| it.after + 1 == it.before).unwrap_or(changes.len());
        let (setting, used) = changes.split_at(first_take);
        let (takes, posts): (Vec<_>, Vec<_>) =
            used.iter().copied().partition(|it| it.after < it.before);
        let is_taker = |task| takes.iter().any(|it| it.place.moment.task == task);
        // Used as a lock, it is given back by those that took it.
        if is_all
            && setting.len() == 1
            && !takes.is_empty()
            && posts.iter().all(|it| is_taker(it.place.moment.task))
        {
            let mut holds = Vec::new();
            for change in outstanding(used, |it| -(it as i64)).0.iter().take(4) {
                holds.push(self.site_at(change.place.moment)?);
            }
            let mut held = self.wait_for_holders(
                scene,
                Wait::new(wait.site.clone(), &wait.text),
                &object,
                holds,
            )?;
            held.needs_all = false;
            if !posts.is_empty()
                || held.verdict.is_some()
                || held.on.iter().any(|it| *it != wait.site.task())
            {
                return Ok(held);
            }
        }
        let mut evidence = Vec::new();
        let last_post = posts.last().or(setting.last());
        for (change, text) in
            [(last_post, "is the last to raise it"), (takes.last(), "takes its last unit")]
        {
            if let Some(change) = change {
                evidence.push(self.site_at(change.place.moment)?.claim(text));
            }
        }
        self.session.go_quietly_to(scene.end)?;
        if self.go_back_to_call(&["sem_init"], None, Some(futex))?.is_some() {
            evidence.push(self.site_of(self.session.task())?.claim("gives it its first value"));
        }
        let summary =
            format!("{} is at zero, and no thread raises it any more.", capitalised(&object));
        self.unanswered(scene, wait, &summary, evidence)
    }

    pub(super) fn barrier_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        futex: u64,
    ) -> Result<Wait, Error> {
        // glibc's has the arrivals, those of the rounds that are complete, and the size of a round.
        let address = futex.wrapping_sub(4);
        self.go_to(site.moment)?;
        let object = self.object("barrier", address)?;
        self.session.go_quietly_to(scene.end)?;
        let [arrived, passed, needed] =
            [0, 4, 8].map(|it| self.number_in(word(address.wrapping_add(it))));
        let mut evidence = Vec::new();
        if self.go_back_to_change(word(address.wrapping_add(8)))?.is_some() {
            evidence.push(
                self.site_of(self.session.task())?
                    .claim(format!("sets it up for {needed} threads")),
            );
        }
        let summary = format!(
            "{} needs {needed} threads, and only {} came.",
            capitalised(&object),
            arrived.wrapping_sub(passed)
        );
        self.unanswered(scene, Wait::new(site, format!("waits at {object}")), &summary, evidence)
    }

    pub(super) fn other_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        entry: Place,
        futex: u64,
    ) -> Result<Wait, Error> {
        let known = OTHER_WAITS.iter().find(|(part, _)| site.is_within(&[part]));
        let what = match known {
            Some((_, what)) => (*what).into(),
            None => format!("on {}", self.object("futex", futex)?),
        };
        let wait = Wait::new(site, format!("waits {what}"));
        // A test harness or a library's own thread rests so.
        if wait.site.line().is_none() {
            return Ok(wait);
        }
        let is_channel = wait.site.is_within(&["::recv", "::send"]);
        let tests =
            if is_channel { Vec::new() } else { self.tests_before(scene, &wait.site, entry)? };
        let mut evidence = Vec::new();
        for test in &tests {
            evidence.extend(test.claim_of_change(""));
        }
        let actor = capitalised(&wait.site.actor);
        let summary = match scene.alive.len() {
            1 => {
                format!("{actor} waits {what}, and there is no other thread left to end that wait.")
            }
            _ => format!("{actor} waits {what}, and no other thread ends that wait."),
        };
        self.unanswered(scene, wait, &summary, evidence)
    }
}
