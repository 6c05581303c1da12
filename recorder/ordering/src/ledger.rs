//! Who holds each unit, and which edges moving it takes. Only the holder of the turn uses it.

use crate::clock::{Clock, Release};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use retake_trace_format::TaskId;

/// Units are kept in groups of this many, made on first use.
const GROUP: usize = 64;
/// How many free slots a new task considers. Those of joined threads are freed last.
const SLOTS_TRIED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    None,
    Read,
    Write,
}

/// The acquiring task goes on only after this release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub source: TaskId,
    pub release: u64,
}

/// A task, as the ledger acts on it.
pub trait Holder {
    /// Asks it to rest, without waiting.
    fn want(&self);
    /// Waits until it rests, and returns the number of its latest release, or 0 before its first.
    fn await_rest(&self) -> u64;
    /// Changes what its checked code may do. It is resting, or has the turn.
    fn permit(&self, unit: u32, permission: Permission);
}

pub struct Member<H>(Rc<RefCell<State<H>>>);

impl<H> Clone for Member<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct State<H> {
    task: TaskId,
    slot: usize,
    /// The last epoch of the slot's previous task.
    base: u64,
    clock: Clock,
    /// `None` once the task has left.
    holder: Option<H>,
    latest: Option<Rc<Release>>,
}

impl<H: Holder> Member<H> {
    fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    fn with_holder<T>(&self, action: impl FnOnce(&H) -> T) -> Option<T> {
        self.0.borrow().holder.as_ref().map(action)
    }

    fn permit(&self, unit: u32, permission: Permission) {
        self.with_holder(|holder| holder.permit(unit, permission));
    }

    /// Its clock must be as it was at that release.
    fn release(&self, number: u64) -> Option<Rc<Release>> {
        let mut state = self.0.borrow_mut();
        if number != state.latest.as_ref().map_or(0, |latest| latest.edge.release) {
            let edge = Edge { source: state.task, release: number };
            let (slot, epoch, clock) = (state.slot, state.base + number, state.clock.clone());
            state.latest = Some(Rc::new(Release { edge, slot, epoch, clock }));
        }
        state.latest.clone()
    }

    /// A release that follows all of its accesses so far. `None` if it has not run yet.
    fn stop(&self) -> Option<Rc<Release>> {
        match self.with_holder(H::await_rest) {
            Some(number) => self.release(number),
            None => self.0.borrow().latest.clone(),
        }
    }
}

struct Unit<H> {
    holders: Vec<Member<H>>,
    /// Its one holder may write.
    is_exclusive: bool,
    /// While it is shared, the release that followed the last write.
    written: Option<Rc<Release>>,
}

pub struct Ledger<H> {
    groups: Vec<Option<Box<[Unit<H>; GROUP]>>>,
    members: Vec<Member<H>>,
    /// The last releases of tasks that have left since anyone took everything.
    departed: Vec<Rc<Release>>,
    /// The same for all tasks whose slot is free.
    free_slots: Vec<Rc<Release>>,
    slots: usize,
    /// The release that ended the latest hold on everything.
    barrier: Option<Rc<Release>>,
    sources: Vec<Rc<Release>>,
}

impl<H> Default for Ledger<H> {
    fn default() -> Self {
        Self {
            groups: Vec::new(),
            members: Vec::new(),
            departed: Vec::new(),
            free_slots: Vec::new(),
            slots: 0,
            barrier: None,
            sources: Vec::new(),
        }
    }
}

fn unit_of<H>(groups: &mut Vec<Option<Box<[Unit<H>; GROUP]>>>, unit: u32) -> &mut Unit<H> {
    let index = unit as usize / GROUP;
    if index >= groups.len() {
        groups.resize_with(index + 1, || None);
    }
    let untouched = |_| Unit { holders: Vec::new(), is_exclusive: false, written: None };
    &mut groups[index].get_or_insert_with(|| Box::new(core::array::from_fn(untouched)))
        [unit as usize % GROUP]
}

impl<H: Holder> Ledger<H> {
    /// Adds a task. Its creator, with the number of its own latest release, has the turn.
    pub fn join(
        &mut self,
        task: TaskId,
        holder: H,
        creator: Option<(&Member<H>, u64)>,
    ) -> Member<H> {
        let mut clock = Clock::default();
        if let Some((creator, number)) = creator {
            let state = creator.0.borrow();
            let edge = Edge { source: state.task, release: number };
            clock.learn(&Release {
                edge,
                slot: state.slot,
                epoch: state.base + number,
                clock: state.clock.clone(),
            });
        }
        // A slot's epochs imply each other, so its last task must come before the new one.
        let mut free = self.free_slots.iter().enumerate().rev().take(SLOTS_TRIED);
        let (slot, base) = match free.find(|(_, last)| clock.knows(last)).map(|(index, _)| index) {
            Some(index) => {
                let last = self.free_slots.remove(index);
                (last.slot, last.epoch)
            }
            None => (self.slots, 0),
        };
        self.slots = self.slots.max(slot + 1);
        let member = Member(Rc::new(RefCell::new(State {
            task,
            slot,
            base,
            clock,
            holder: Some(holder),
            latest: None,
        })));
        self.members.push(member.clone());
        member
    }

    /// A task is gone, or is about to be, with release `number` as its last. What it held can
    /// still be taken from it.
    pub fn leave(&mut self, member: &Member<H>, number: u64) {
        if member.0.borrow_mut().holder.take().is_none() {
            return;
        }
        self.members.retain(|other| !other.is(member));
        if let Some(last) = member.release(number) {
            if self.barrier.as_ref().is_none_or(|barrier| !Rc::ptr_eq(barrier, &last)) {
                self.departed.push(last.clone());
            }
            self.free_slots.push(last);
        }
    }

    pub fn for_each_holder(&self, action: impl Fn(&H)) {
        self.members.iter().for_each(|member| _ = member.with_holder(&action));
    }

    /// Gives `me` all of `wants` at once. Returns how many units it took from other tasks.
    pub fn acquire(
        &mut self,
        me: &Member<H>,
        wants: impl Iterator<Item = (u32, Permission)>,
        log: impl FnMut(Edge),
    ) -> u64 {
        let taken = wants.filter(|(unit, permission)| self.take(me, *unit, *permission)).count();
        self.order_after_sources(me, log);
        taken as u64
    }

    fn take(&mut self, me: &Member<H>, number: u32, permission: Permission) -> bool {
        let unit = unit_of(&mut self.groups, number);
        let is_mine = unit.holders.iter().any(|holder| holder.is(me));
        let is_contested = unit.holders.len() > usize::from(is_mine)
            && (unit.is_exclusive || permission == Permission::Write);
        if is_contested {
            let others = || unit.holders.iter().filter(|holder| !holder.is(me));
            others().for_each(|holder| _ = holder.with_holder(H::want));
            let remaining =
                if permission == Permission::Write { Permission::None } else { Permission::Read };
            let mut last = None;
            for holder in others() {
                last = holder.stop();
                holder.permit(number, remaining);
                self.sources.extend(last.clone());
            }
            if core::mem::take(&mut unit.is_exclusive) {
                unit.written = last;
            }
        }
        self.sources.extend(unit.written.clone());
        if permission == Permission::Write {
            unit.holders.clear();
            unit.holders.push(me.clone());
            (unit.is_exclusive, unit.written) = (true, None);
        } else if !is_mine {
            // A reader that has left can be forgotten if this one comes after it: a writer will
            // come after this one.
            if unit.holders.len().is_power_of_two() {
                let clock = &me.0.borrow().clock;
                unit.holders.retain(|other| {
                    let other = other.0.borrow();
                    other.holder.is_some()
                        || other.latest.as_ref().is_some_and(|last| !clock.knows(last))
                });
            }
            unit.holders.push(me.clone());
        }
        me.permit(number, if unit.is_exclusive { Permission::Write } else { Permission::Read });
        is_contested
    }

    fn order_after_sources(&mut self, me: &Member<H>, log: impl FnMut(Edge)) {
        let mut state = me.0.borrow_mut();
        let slot = state.slot;
        self.sources.retain(|source| source.slot != slot);
        if !self.sources.is_empty() {
            state.clock.acquire(&mut self.sources, log);
        }
    }

    /// Makes every other task rest, and orders `me` after all that they have done. Until it passes
    /// the turn it may touch any memory, and then it must call [`Ledger::release_everything`].
    pub fn acquire_everything(&mut self, me: &Member<H>, log: impl FnMut(Edge)) {
        let others = || self.members.iter().filter(|member| !member.is(me));
        others().for_each(|member| _ = member.with_holder(H::want));
        self.sources.extend(others().filter_map(Member::stop));
        self.sources.append(&mut self.departed);
        self.order_after_sources(me, log);
    }

    /// Release `number` of `me` ends its hold on everything.
    pub fn release_everything(&mut self, me: &Member<H>, number: u64) {
        self.barrier = me.release(number);
    }

    /// Each time that a task gets the turn, this orders it after whoever last held everything.
    pub fn resume(&mut self, me: &Member<H>, log: impl FnMut(Edge)) {
        self.sources.extend(self.barrier.clone());
        self.order_after_sources(me, log);
    }
}
