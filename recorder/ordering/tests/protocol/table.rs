//! What the model and the ledger's tests share: a task's permissions, and the log of all tasks.

use crate::history::Step;
use retake_ordering::{Edge, Permission};
use std::cell::{Cell, RefCell};

pub const UNITS: usize = 12;

/// A unit, and what a task needs of it.
pub type Want = (u32, Permission);

pub struct Table([Cell<Permission>; UNITS]);

impl Default for Table {
    fn default() -> Self {
        Self([const { Cell::new(Permission::None) }; UNITS])
    }
}

impl Table {
    pub fn allows(&self, (unit, permission): Want) -> bool {
        self.0[unit as usize].get() >= permission
    }

    pub fn set(&self, unit: u32, permission: Permission) {
        self.0[unit as usize].set(permission);
    }

    pub fn lacking<'a>(&'a self, wants: &'a [Want]) -> impl Iterator<Item = Want> + 'a {
        wants.iter().copied().filter(|want| !self.allows(*want))
    }
}

#[derive(Default)]
pub struct Log(pub RefCell<Vec<(u32, Step)>>);

impl Log {
    pub fn push(&self, task: u32, step: Step) {
        self.0.borrow_mut().push((task, step));
    }

    pub fn access(&self, task: u32, (unit, permission): Want) {
        let step = if permission == Permission::Write { Step::Write } else { Step::Read };
        self.push(task, step(unit.into()));
    }

    pub fn release(&self, task: u32, releases: &Cell<u64>) {
        releases.set(releases.get() + 1);
        self.push(task, Step::Release(releases.get()));
    }

    /// Logs the edges of one call of the ledger, and returns the tasks that they come from.
    pub fn acquire<T>(&self, task: u32, call: impl FnOnce(&mut dyn FnMut(Edge)) -> T) -> Vec<u32> {
        let mut edges = Vec::new();
        call(&mut |edge| edges.push((edge.source.0, edge.release)));
        let sources = edges.iter().map(|(source, _)| *source).collect();
        if !edges.is_empty() {
            self.push(task, Step::Acquire(edges));
        }
        sources
    }
}
