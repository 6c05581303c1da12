//! What the tasks of one address space share, and what the threads of one process do.

use crate::chaos::Stage;
use crate::mailbox::Mailbox;
use crate::mirrors::Mirror;
use crate::order::{self, Handle};
use crate::shortfalls::Shortfalls;
use crate::syscalls::locking::Locking;
use crate::syscalls::seccomp::Filters;
use crate::task::Task;
use crate::turns;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ptr::NonNull;
use core::sync::atomic::Ordering;
use retake_ordering::Governor;
use retake_runtime::Engine;
use retake_runtime::access::Accesses;
use retake_trace_format::{SpaceId, TaskId};

pub struct Space {
    pub id: SpaceId,
    pub engine: Engine,
    pub members: Vec<Member>,
    /// How many of them have not retired.
    pub active: usize,
    /// The final clocks of the members that have been freed.
    pub reaped_ticks: u64,
    pub governor: Governor,
    /// In a chaotic run.
    pub stage: Option<Box<Stage>>,
    /// Working memory for misses.
    pub accesses: Option<Box<Accesses>>,
    pub detours: Vec<Option<Mirror>>,
    /// The program break.
    pub heap_end: u64,
    pub locking: Locking,
    /// How many changes to mapped files are accounted for.
    pub changes_seen: u64,
    pub logged_estimates: u32,
    /// The priority-inheriting futexes that tasks are waiting for.
    pub awaited_futexes: Vec<u64>,
    pub shortfalls: Shortfalls,
    /// The hashes of the notices that were given.
    pub notices: BTreeSet<u64>,
    /// The process id of the [twin](crate::keyframes) that has yet to be waited for.
    pub twin: Option<u64>,
}

/// A task as the others see it.
pub struct Member {
    pub id: TaskId,
    /// Used only to free it, once its thread is gone.
    pub task: NonNull<Task>,
    pub mailbox: &'static Mailbox,
    pub process: Weak<Process>,
    pub handle: Handle,
}

impl Member {
    pub fn is_active(&self) -> bool {
        !self.mailbox.retired.load(Ordering::Relaxed) && self.mailbox.is_alive()
    }
}

impl Space {
    /// Frees the tasks whose threads have exited, called exec or been killed. Returns whether one was
    /// killed while it ran.
    fn reap(&mut self) -> bool {
        let mut found_a_victim = false;
        self.members.retain(|member| {
            let is_gone = !member.mailbox.is_alive()
                && !member.mailbox.watched.load(Ordering::Relaxed)
                && !turns::turn().involves(&member.mailbox.seat);
            if is_gone {
                found_a_victim |= member.mailbox.seat.died_active();
                self.reaped_ticks += member.mailbox.ticks.load(Ordering::Relaxed);
                let releases = member.mailbox.releases.load(Ordering::Acquire);
                order::with(|order| order.ledger.leave(&member.handle, releases));
                // SAFETY: the kernel says that the thread has left, and this is the last reference.
                unsafe {
                    drop(Box::from_raw(member.task.as_ptr()));
                    member.mailbox.free();
                }
            }
            !is_gone
        });
        self.active = self.members.iter().filter(|member| member.is_active()).count();
        found_a_victim
    }

    /// Whether a process other than `process` lives here, as after vfork.
    pub fn outlives(&self, process: &Rc<Process>) -> bool {
        self.members
            .iter()
            .any(|member| member.is_active() && member.process.as_ptr() != Rc::as_ptr(process))
    }
}

impl Task {
    pub fn reap(&mut self) {
        if self.space().reap() {
            self.report_victim();
        }
    }

    pub fn report_victim(&mut self) {
        self.notice(
            "killed-while-sharing-memory",
            format_args!("a process that shared this one's memory was killed while it ran, so the replay may diverge"),
        );
    }
}

/// State that the kernel would keep, but that would hinder the runtime if it did.
#[derive(Clone)]
pub struct Process {
    /// This task is ending the process, or replacing its program.
    pub ended_by: Cell<Option<TaskId>>,
    pub limits: Cell<[[u64; 2]; 2]>,
    pub dumpable: Cell<u64>,
    /// Filters that every thread must adopt, and how often that has been asked.
    pub synchronised_filters: RefCell<Filters>,
    pub filter_generation: Cell<u32>,
}

impl Process {
    pub fn new(limits: [[u64; 2]; 2]) -> Self {
        Self {
            ended_by: Cell::new(None),
            limits: Cell::new(limits),
            dumpable: Cell::new(1),
            synchronised_filters: RefCell::default(),
            filter_generation: Cell::new(0),
        }
    }
}
