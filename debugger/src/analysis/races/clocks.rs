//! Vector clocks: how much of each thread's past is ordered before a thread or a lock.

use super::shadow::Cell;
use retake_trace_format::TaskId;
use std::collections::VecDeque;

/// With more, a new thread takes the slot of one that ended unnoticed, which can hide a race.
const SLOTS_BEFORE_SHARING: usize = 256;
/// Of the changes to a thread's clock that can be taken back.
const MAX_HISTORY: usize = 256;

/// What one thread does between two of its releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub slot: usize,
    pub clock: u32,
}

/// The latest epoch that is known of each slot.
#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<u32>);

impl Clock {
    #[inline]
    pub fn knows(&self, epoch: Epoch) -> bool {
        self.get(epoch.slot) >= epoch.clock
    }

    #[inline]
    fn get(&self, slot: usize) -> u32 {
        self.0.get(slot).copied().unwrap_or(0)
    }

    fn set(&mut self, slot: usize, clock: u32) {
        self.0.resize(self.0.len().max(slot + 1), 0);
        self.0[slot] = clock;
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

#[derive(Default)]
struct Slot {
    clock: Clock,
    /// The thread's own clock at each change, and the entry that was replaced.
    history: VecDeque<(u32, Epoch)>,
    /// Each with its first epoch.
    owners: Vec<(u32, TaskId)>,
    is_taken: bool,
}

#[derive(Default)]
pub struct Clocks {
    slots: Vec<Slot>,
    /// The slots of threads that have ended, oldest first.
    vacated: VecDeque<usize>,
}

impl Clocks {
    #[inline]
    pub fn of(&self, slot: usize) -> &Clock {
        &self.slots[slot].clock
    }

    #[inline]
    pub fn epoch(&self, slot: usize) -> Epoch {
        Epoch { slot, clock: self.of(slot).get(slot) }
    }

    pub fn task_of(&self, epoch: Epoch) -> Option<TaskId> {
        let owners = &self.slots.get(epoch.slot)?.owners;
        owners.iter().rfind(|(first, _)| *first <= epoch.clock).map(|(_, task)| *task)
    }

    /// Gives a slot to a task that starts after all that `known` holds.
    pub fn start(&mut self, task: TaskId, known: Clock) -> usize {
        let joined = self.vacated.iter().position(|slot| known.knows(self.epoch(*slot)));
        let index = joined.or((self.slots.len() >= SLOTS_BEFORE_SHARING).then_some(0));
        let slot = index.and_then(|index| self.vacated.remove(index)).unwrap_or_else(|| {
            // Only a damaged trace has more threads at once than a cell can tell apart.
            self.slots.resize_with((self.slots.len() + 1).min(Cell::SLOTS), Slot::default);
            self.slots.len() - 1
        });
        let (first, own) = (self.epoch(slot).clock + 1, &mut self.slots[slot]);
        (own.clock, own.is_taken) = (known, true);
        own.clock.set(slot, first);
        own.history.clear();
        own.owners.push((first, task));
        slot
    }

    pub fn end(&mut self, slot: usize) {
        if std::mem::take(&mut self.slots[slot].is_taken) {
            self.vacated.push_back(slot);
        }
    }

    /// Ends the thread's epoch. One that has ended keeps its last, so that a joiner knows all of it.
    pub fn advance(&mut self, slot: usize) {
        let own = &mut self.slots[slot];
        own.clock.0[slot] += u32::from(own.is_taken);
    }

    pub fn acquire(&mut self, slot: usize, released: &Clock) {
        let (now, own) = (self.epoch(slot).clock, &mut self.slots[slot]);
        own.clock.0.resize(own.clock.0.len().max(released.0.len()), 0);
        for (slot, (known, new)) in own.clock.0.iter_mut().zip(&released.0).enumerate() {
            if *known < *new {
                if own.history.len() == MAX_HISTORY {
                    own.history.pop_front();
                }
                own.history.push_back((now, Epoch { slot, clock: std::mem::replace(known, *new) }));
            }
        }
    }

    /// What a release at the end of `epoch` would have carried, or more if that was long ago.
    pub fn release_in_hindsight(&mut self, epoch: Epoch) -> Clock {
        let own = &self.slots[epoch.slot];
        let mut clock = own.clock.clone();
        for (_, old) in own.history.iter().rev().take_while(|(when, _)| *when > epoch.clock) {
            clock.set(old.slot, old.clock);
        }
        clock.set(epoch.slot, epoch.clock);
        if self.epoch(epoch.slot) == epoch {
            self.advance(epoch.slot);
        }
        clock
    }

    /// A release by every thread at once.
    pub fn release_all(&mut self) -> Clock {
        let clock = Clock((0..self.slots.len()).map(|slot| self.epoch(slot).clock).collect());
        (0..self.slots.len()).for_each(|slot| self.advance(slot));
        clock
    }

    pub fn latest(&self) -> u32 {
        (0..self.slots.len()).map(|slot| self.epoch(slot).clock).max().unwrap_or(0)
    }

    /// All other clocks and all cells must be forgotten too.
    pub fn restart(&mut self) {
        for (slot, own) in self.slots.iter_mut().enumerate() {
            own.clock = Clock::default();
            own.clock.set(slot, 1);
            own.history.clear();
            own.owners = own.owners.last().map(|(_, task)| (1, *task)).into_iter().collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hindsight_leaves_out_what_was_acquired_later() {
        let mut clocks = Clocks::default();
        let [a, b] = [1, 2].map(|task| clocks.start(TaskId(task), Clock::default()));
        let (early, of_b) = (clocks.epoch(a), clocks.of(b).clone());
        clocks.advance(a);
        clocks.acquire(a, &of_b);
        let late = clocks.epoch(a);
        assert!(!clocks.release_in_hindsight(early).knows(clocks.epoch(b)));
        let released = clocks.release_in_hindsight(late);
        assert!(released.knows(clocks.epoch(b)) && !released.knows(clocks.epoch(a)));
    }

    #[test]
    fn only_a_joined_thread_gives_up_its_slot() {
        let mut clocks = Clocks::default();
        let old = clocks.start(TaskId(1), Clock::default());
        let (last, known) = (clocks.epoch(old), clocks.of(old).clone());
        clocks.end(old);
        assert_ne!(clocks.start(TaskId(2), Clock::default()), old);
        assert_eq!(clocks.start(TaskId(3), known), old);
        assert_eq!(
            [last, clocks.epoch(old)].map(|it| clocks.task_of(it)),
            [1, 3].map(|it| Some(TaskId(it)))
        );
    }
}
