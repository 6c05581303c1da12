//! Chooses which of an address space's tasks runs, when a recording hunts for a rare schedule.
//!
//! Its time is the ticks that the tasks have run, and its choices follow from a seed. So the same
//! rules give nearly the same schedule on a machine of any speed or load. Real time comes in only
//! through the kernel: a task that has gone there is expected back for a while, and then given up.
//!
//! The task of highest rank runs. Taking turns is ranking too: a turn ends by falling to the bottom.

use alloc::vec::Vec;
use fastrand::Rng;
use retake_trace_format::TaskId;
use retake_trace_format::chaos::Rules;

/// A hand-over takes as long as tens of thousands of ticks, so turns grow with the run, up to this.
const LONGEST_FAIR_TURN: u64 = 500_000;
const SHORTEST_TURN: u64 = 1000;
const TURNS_PER_RUN: u64 = 32;
/// In nanoseconds, for a task that is sure to come back. Only a busy machine needs so long.
pub const LONG_PATIENCE: u64 = 20_000_000;
/// The most grace while one paused task can hand over to another.
const SHORT_GRACE: u64 = 50_000;
/// Drawn ranks are below this, and not negative.
const RANKS: i64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It is in the kernel, and worth waiting this many nanoseconds for.
    Expected(u64),
    /// On the futex at this address, or on something else if that is 0.
    Blocked(u64),
    /// Until this tick.
    Paused(u64),
}

/// What a task that is not in the kernel may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Run,
    /// After this many nanoseconds with no other permit, it may [insist](Scheduler::insist).
    RunAfter(u64),
    /// For its turn, which will come.
    Wait,
    /// It waits because of its rank, or a pause.
    HeldBack,
}

struct Entry {
    task: TaskId,
    state: State,
    rank: i64,
    /// Orders the tasks by when they blocked or paused.
    since: u64,
    /// Each task has its own, so that one stray event changes little.
    random: Rng,
}

impl Entry {
    fn can_run(&self) -> bool {
        matches!(self.state, State::Ready | State::Expected(_))
    }

    fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused(_))
    }
}

pub struct Scheduler {
    rules: Rules,
    entries: Vec<Entry>,
    now: u64,
    current: Option<TaskId>,
    turn_end: u64,
    random: Rng,
    /// Counts the changes of state and rank.
    changes: u64,
    /// Otherwise every ready task may run, and only pauses are kept.
    pub is_strict: bool,
}

impl Scheduler {
    pub fn new(rules: Rules, is_strict: bool) -> Self {
        let (entries, now, current, turn_end, changes) = Default::default();
        let random = Rng::with_seed(rules.seed);
        Self { rules, entries, now, current, turn_end, random, changes, is_strict }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn tasks(&self) -> usize {
        self.entries.len()
    }

    /// Whether tasks that could run are kept waiting for as long as one of higher rank can.
    fn is_ranked(&self) -> bool {
        self.is_strict && self.now >= self.rules.ranked_from
    }

    pub fn has_paused(&self) -> bool {
        self.entries.iter().any(Entry::is_paused)
    }

    fn drawn_rank(&mut self, index: usize) -> i64 {
        self.entries[index].random.i64(0..RANKS)
    }

    fn change(&mut self) -> u64 {
        self.changes += 1;
        self.changes
    }

    fn lowest(&mut self) -> i64 {
        -(self.change() as i64)
    }

    fn highest(&mut self) -> i64 {
        RANKS + self.change() as i64
    }

    fn index(&self, task: TaskId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.task == task)
    }

    pub fn state(&self, task: TaskId) -> Option<State> {
        self.index(task).map(|index| self.entries[index].state)
    }

    /// A task has been created, and will [arrive](Scheduler::arrive).
    pub fn add(&mut self, task: TaskId) {
        let index = self.entries.len();
        if index == 1 {
            self.current = None;
        }
        let random = self.random.fork();
        self.entries.push(Entry { task, state: State::Blocked(0), rank: 0, since: 0, random });
        self.entries[index].rank = self.drawn_rank(index);
        self.unblock(index, State::Expected(LONG_PATIENCE));
    }

    pub fn retain(&mut self, mut is_alive: impl FnMut(TaskId) -> bool) {
        self.entries.retain(|entry| is_alive(entry.task));
    }

    /// As in the kernel, it mostly queues up, but sometimes takes over.
    fn unblock(&mut self, index: usize, state: State) {
        if !self.is_ranked() {
            let takes_over = self.entries[index].random.u8(..4) == 0;
            self.entries[index].rank = if takes_over { self.highest() } else { self.lowest() };
        }
        self.entries[index].state = state;
    }

    /// The task is out of the kernel. That does not end a pause.
    pub fn arrive(&mut self, task: TaskId) {
        let Some(index) = self.index(task) else { return };
        match self.entries[index].state {
            State::Blocked(_) => self.unblock(index, State::Ready),
            State::Expected(_) => self.entries[index].state = State::Ready,
            State::Ready | State::Paused(_) => {}
        }
    }

    pub fn set_state(&mut self, task: TaskId, state: State) {
        if let Some(index) = self.index(task) {
            (self.entries[index].state, self.entries[index].since) = (state, self.change());
        }
    }

    /// The kernel wakes those that have waited longest.
    pub fn wake(&mut self, futex: u64, count: usize) {
        for _ in 0..count {
            let waiters = (0..self.entries.len())
                .filter(|index| self.entries[*index].state == State::Blocked(futex));
            match waiters.min_by_key(|index| self.entries[*index].since) {
                Some(index) => self.unblock(index, State::Expected(LONG_PATIENCE)),
                None => break,
            }
        }
    }

    pub fn demote(&mut self, task: TaskId) {
        if let Some(index) = self.index(task) {
            (self.entries[index].rank, self.current) = (self.lowest(), None);
        }
    }

    pub fn reshuffle(&mut self, task: TaskId) {
        if let Some(index) = self.index(task) {
            self.entries[index].rank = self.drawn_rank(index);
        }
    }

    /// Ends a pause. The task goes on at once, since a window may be closing.
    pub fn resume(&mut self, task: TaskId) {
        if let Some(index) = self.index(task).filter(|index| self.entries[*index].is_paused()) {
            (self.entries[index].state, self.entries[index].rank) = (State::Ready, self.highest());
        }
    }

    /// The task has waited for as long as it was told to, and those that it waited for are given up.
    pub fn insist(&mut self, task: TaskId) {
        let Some(index) = self.index(task) else { return };
        let own = &self.entries[index];
        let above = if own.is_paused() { i64::MIN } else { own.rank };
        for entry in self.entries.iter_mut().filter(|entry| entry.rank > above) {
            if matches!(entry.state, State::Expected(_)) {
                entry.state = State::Blocked(0);
            }
        }
        self.resume(task);
    }

    /// The tick at which [`Scheduler::advance`] next changes anything.
    pub fn next_event(&self) -> u64 {
        let pauses = self.entries.iter().filter_map(|entry| match entry.state {
            State::Paused(until) => Some(until),
            _ => None,
        });
        let has_turns = self.is_strict && self.entries.len() > 1;
        let turns = [self.turn_end, self.rules.ranked_from].into_iter().filter(|_| has_turns);
        pauses.chain(turns.filter(|tick| *tick > self.now)).min().unwrap_or(u64::MAX)
    }

    /// Returns whether a permit may have changed.
    pub fn advance(&mut self, ticks: u64) -> bool {
        let (due, was_ranked) = (self.next_event(), self.is_ranked());
        self.now += ticks;
        if self.now < due {
            return false;
        }
        if self.is_ranked() && !was_ranked {
            (0..self.entries.len()).for_each(|at| self.entries[at].rank = self.drawn_rank(at));
            self.current = None;
        } else if let Some(current) = self.current.filter(|_| self.now >= self.turn_end) {
            self.demote(current);
        }
        for index in 0..self.entries.len() {
            if matches!(self.entries[index].state, State::Paused(until) if until <= self.now) {
                self.resume(self.entries[index].task);
            }
        }
        true
    }

    fn turn_length(&mut self, index: usize) -> u64 {
        if self.is_ranked() {
            return self.rules.longest_turn.max(SHORTEST_TURN);
        }
        let usual = self
            .rules
            .first_turn
            .max(self.now / TURNS_PER_RUN)
            .clamp(SHORTEST_TURN, LONGEST_FAIR_TURN);
        // Unlike a remainder, this changes little when the start-up takes a few ticks more.
        usual / 2 + ((self.entries[index].random.u64(..1 << 32) * usual) >> 32)
    }

    /// The one task that goes on if nothing happens, and after how long.
    fn stand_in(&self, best: Option<&Entry>) -> Option<(TaskId, u64)> {
        let patience = match best.map(|entry| entry.state) {
            Some(State::Expected(patience)) => patience,
            Some(_) => return None,
            None => 0,
        };
        let ready = self.entries.iter().filter(|entry| entry.state == State::Ready);
        if let Some(entry) = ready.max_by_key(|entry| entry.rank) {
            return Some((entry.task, patience));
        }
        // A task that is alone pauses for other processes, or for a signal.
        let paused = self.entries.iter().filter(|it| it.is_paused() && self.entries.len() > 1);
        let most_grace = if paused.clone().count() > 1 { SHORT_GRACE } else { u64::MAX };
        let oldest = paused.min_by_key(|entry| entry.since)?;
        Some((oldest.task, patience.max(self.rules.grace.min(most_grace))))
    }

    /// Gives each task its permit.
    pub fn decide(&mut self, mut give: impl FnMut(TaskId, Permit)) {
        let best = self.entries.iter().filter(|it| it.can_run()).max_by_key(|entry| entry.rank);
        let (chosen, stand_in) = (best.map(|entry| entry.task), self.stand_in(best));
        if core::mem::replace(&mut self.current, chosen) != chosen
            && let Some(index) = chosen.and_then(|task| self.index(task))
        {
            self.turn_end = self.now.saturating_add(self.turn_length(index));
        }
        for entry in &self.entries {
            let is_free = !self.is_strict || Some(entry.task) == chosen;
            give(
                entry.task,
                match stand_in {
                    _ if is_free && entry.can_run() => Permit::Run,
                    Some((task, patience)) if task == entry.task => Permit::RunAfter(patience),
                    _ if entry.is_paused() || (entry.can_run() && self.is_ranked()) => {
                        Permit::HeldBack
                    }
                    _ => Permit::Wait,
                },
            );
        }
    }
}
