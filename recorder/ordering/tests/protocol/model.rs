//! Runs the real [`Turn`], [`Seat`] and [`Ledger`] under shuttle.
//!
//! [`Task`] calls them in the order that the recording runtime's `turns.rs` does. Every run must end,
//! grant the turn to one task at a time and in order, give no unit to a writer and another task,
//! and leave a log that [`judge`] accepts.

use crate::history::{Step, judge};
use crate::schedules::{explore, sample};
use crate::table::{Log, Table, Want};
use crate::word::{BEFORE_SLEEP, WAITS_TIME_OUT, Word, switch};
use Action::*;
use retake_ordering::Permission::{self, Read, Write};
use retake_ordering::{Futex, Holder, Ledger, Member, Seat, Turn};
use retake_trace_format::TaskId;
use shuttle::thread::{self, JoinHandle};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const MOST_TASKS: usize = 6;
/// The unit that holds the flag of [`Raise`] and [`SpinUntilRaised`].
const FLAG: u32 = 0;
/// The unit that signal frames are written to.
const STACK: u32 = 1;

#[derive(Clone, Debug)]
enum Action {
    /// One instruction.
    Touch(Vec<Want>),
    Raise,
    SpinUntilRaised,
    /// A system call that waits, without the turn, until the flag is raised.
    BlockUntilRaised,
    /// A system call that waits for a moment.
    Block,
    /// The runtime writes a frame to memory, and the handler reads it.
    TakeSignal,
    /// As `mmap` does.
    TouchEverything,
    Spawn(Vec<Action>),
    /// SIGKILL ends a task that is a process of its own.
    DieRunning,
    DieWithTheTurn,
}

#[derive(Default)]
struct Mailbox {
    seat: Seat<Word>,
    table: Table,
    releases: Cell<u64>,
    is_running: Cell<bool>,
}

impl Holder for &'static Mailbox {
    fn want(&self) {
        self.seat.want();
    }

    fn await_rest(&self) -> u64 {
        self.seat.await_rest();
        self.releases.get()
    }

    fn permit(&self, unit: u32, permission: Permission) {
        assert!(!self.is_running.get(), "permissions changed under running code");
        self.table.set(unit, permission);
    }
}

#[derive(Default)]
struct World {
    turn: Turn<Word>,
    ledger: RefCell<Ledger<&'static Mailbox>>,
    mailboxes: [Mailbox; MOST_TASKS],
    born: Cell<u32>,
    log: Log,
    threads: RefCell<Vec<JoinHandle<()>>>,
    holder: Cell<Option<u32>>,
    /// How often the turn has been granted.
    grants: Cell<u32>,
    is_raised: Cell<bool>,
}

struct Task {
    world: &'static World,
    id: u32,
    mailbox: &'static Mailbox,
    member: Member<&'static Mailbox>,
    holds_everything: bool,
}

// SAFETY: shuttle runs all of its threads on one real thread.
unsafe impl Send for Task {}

impl Task {
    fn start(world: &'static World, creator: Option<&Self>, script: Vec<Action>) {
        let id = world.born.replace(world.born.get() + 1);
        let mailbox = &world.mailboxes[id as usize];
        mailbox.seat.alive.swap(1);
        creator.inspect(|creator| world.log.push(creator.id, Step::Spawn(id)));
        let creator = creator.map(|creator| (&creator.member, creator.mailbox.releases.get()));
        let member = world.ledger.borrow_mut().join(TaskId(id), mailbox, creator);
        let task = Self { world, id, mailbox, member, holds_everything: false };
        let thread = thread::spawn(move || task.run(script));
        world.threads.borrow_mut().push(thread);
    }

    fn run(mut self, script: Vec<Action>) {
        self.acquire();
        for action in script {
            match action {
                Touch(wants) => self.touch(&wants),
                Raise => {
                    self.touch(&[(FLAG, Write)]);
                    self.world.is_raised.set(true);
                }
                SpinUntilRaised => {
                    while !self.world.is_raised.get() {
                        self.touch(&[(FLAG, Read)]);
                        thread::yield_now();
                        if self.mailbox.seat.is_wanted() {
                            self.step_in();
                        }
                    }
                }
                BlockUntilRaised => self.block(|world| world.is_raised.get()),
                Block => self.block(|_| true),
                TakeSignal => {
                    self.claim(&[(STACK, Write)]);
                    self.world.log.access(self.id, (STACK, Write));
                    self.touch(&[(STACK, Read)]);
                }
                TouchEverything => self.touch_everything(),
                Spawn(script) => {
                    self.step_in();
                    Self::start(self.world, Some(&self), script);
                }
                DieRunning => return self.die(Self::step_out),
                DieWithTheTurn => return self.die(Self::step_in),
            }
        }
        self.release(true);
        self.mailbox.seat.alive.swap(0);
    }

    fn has_turn(&self) -> bool {
        self.world.holder.get() == Some(self.id)
    }

    fn begin_turn(&mut self) {
        let world = self.world;
        assert_eq!(world.holder.replace(Some(self.id)), None, "two tasks have the turn");
        world.grants.set(world.grants.get() + 1);
        world.log.acquire(self.id, |log| world.ledger.borrow_mut().resume(&self.member, log));
    }

    fn end_turn(&mut self) {
        if std::mem::take(&mut self.holds_everything) {
            let number = self.mailbox.releases.get();
            self.world.ledger.borrow_mut().release_everything(&self.member, number);
        }
        self.world.holder.set(None);
    }

    fn acquire(&mut self) {
        let world = self.world;
        // A task that sleeps is in the queue, and from then on each other task goes at most once,
        // apart from those that overtake it or a task ahead of it.
        let queued_at = Rc::new(Cell::new(None));
        let note = queued_at.clone();
        BEFORE_SLEEP.with(|it| it.set(Some(Box::new(move || note.set(Some(world.grants.get()))))));
        world.turn.take(&self.mailbox.seat, true);
        let overtaken = queued_at.get().map_or(0, |grants| world.grants.get() - grants);
        let most = world.born.get() * (1 + Word::MOST_OVERTAKINGS);
        assert!(overtaken < most, "a request was starved");
        self.begin_turn();
    }

    fn release(&mut self, leaves: bool) {
        self.step_in();
        self.world.log.release(self.id, &self.mailbox.releases);
        self.end_turn();
        if leaves {
            self.world.ledger.borrow_mut().leave(&self.member, self.mailbox.releases.get());
        }
        self.mailbox.seat.rest();
        self.world.turn.pass();
    }

    fn step_out(&mut self) {
        if self.has_turn() {
            if self.holds_everything {
                self.world.log.release(self.id, &self.mailbox.releases);
            }
            self.end_turn();
            self.mailbox.is_running.set(true);
            self.world.turn.pass();
        }
    }

    fn step_in(&mut self) {
        if !self.mailbox.is_running.replace(false) {
            return;
        } else if self.world.turn.try_take(&self.mailbox.seat) {
            return self.begin_turn();
        }
        self.world.log.release(self.id, &self.mailbox.releases);
        self.mailbox.seat.rest();
        self.acquire();
    }

    fn claim(&mut self, wants: &[Want]) {
        self.step_in();
        let (world, lacking) = (self.world, self.mailbox.table.lacking(wants));
        let ledger = &mut world.ledger.borrow_mut();
        world.log.acquire(self.id, |log| ledger.acquire(&self.member, lacking, log));
    }

    fn touch(&mut self, wants: &[Want]) {
        if self.mailbox.table.lacking(wants).next().is_some() {
            self.claim(wants);
        }
        self.step_out();
        // Checks are merged, so an access can come long after its check.
        switch();
        for &(unit, permission) in wants {
            assert!(self.mailbox.table.allows((unit, permission)), "it lost unit {unit} unused");
            let clash = (unit, if permission == Write { Read } else { Write });
            let mut others = self.others().filter(|other| other.is_running.get());
            assert!(!others.any(|other| other.table.allows(clash)), "unit {unit} has two owners");
            self.world.log.access(self.id, (unit, permission));
        }
    }

    fn touch_everything(&mut self) {
        self.step_in();
        let world = self.world;
        if !std::mem::replace(&mut self.holds_everything, true) {
            let ledger = &mut world.ledger.borrow_mut();
            world.log.acquire(self.id, |log| ledger.acquire_everything(&self.member, log));
        }
        switch();
        assert!(self.others().all(|other| !other.is_running.get()), "another task runs");
        world.log.push(self.id, Step::WriteEverything);
    }

    fn others(&self) -> impl Iterator<Item = &Mailbox> {
        self.world.mailboxes.iter().filter(|other| !std::ptr::eq(*other, self.mailbox))
    }

    fn block(&mut self, is_over: impl Fn(&World) -> bool) {
        self.release(false);
        while !is_over(self.world) {
            thread::yield_now();
        }
        self.acquire();
    }

    fn die(mut self, prepare: fn(&mut Self)) {
        prepare(&mut self);
        switch();
        if self.has_turn() {
            self.world.holder.set(None);
        }
        self.mailbox.is_running.set(false);
        self.mailbox.seat.alive.swap(0);
    }
}

/// The first script's task starts one for each of the others.
fn model(scripts: Vec<Vec<Action>>) -> impl Fn() + Clone + Send + Sync + 'static {
    let has_deaths = scripts.iter().flatten().any(|it| matches!(it, DieRunning | DieWithTheTurn));
    let spawns = scripts[1..].iter().cloned().map(Spawn);
    let script: Vec<_> = spawns.chain(scripts[0].iter().cloned()).collect();
    move || {
        WAITS_TIME_OUT.set(has_deaths);
        let owner = Box::into_raw(Box::<World>::default());
        // SAFETY: it is freed only after every thread has been joined.
        let world: &'static World = unsafe { &*owner };
        Task::start(world, None, script.clone());
        let next_thread = || world.threads.borrow_mut().pop();
        while let Some(thread) = next_thread() {
            thread.join().unwrap();
        }
        let victims = world.mailboxes.iter().filter(|mailbox| mailbox.seat.died_active());
        assert_eq!(victims.count(), usize::from(has_deaths));
        // A task that is killed takes the end of its log with it, so then nothing is promised.
        if !has_deaths {
            assert_eq!(judge(&world.log.0.borrow()), Ok(()), "{:?}", world.log.0.borrow());
        }
        // SAFETY: nothing refers to it any more.
        drop(unsafe { Box::from_raw(owner) });
    }
}

fn read(unit: u32) -> Action {
    Touch(vec![(unit, Read)])
}

fn write(unit: u32) -> Action {
    Touch(vec![(unit, Write)])
}

#[test]
fn two_tasks_want_two_units_in_opposite_orders() {
    let both = |a, b| Touch(vec![(a, Write), (b, Write)]);
    explore(3, model(vec![vec![both(0, 1), read(0)], vec![both(1, 0), write(1)]]));
}

#[test]
fn readers_become_writers() {
    explore(2, model(vec![vec![read(0), write(0)]; 3]));
}

#[test]
fn tasks_that_spin_on_a_unit_give_it_up() {
    explore(2, model(vec![vec![SpinUntilRaised], vec![SpinUntilRaised], vec![Raise]]));
}

#[test]
fn a_blocked_task_gives_up_units_without_being_asked() {
    let sleeper = vec![write(FLAG), BlockUntilRaised, read(FLAG)];
    explore(2, model(vec![sleeper, vec![Block, Raise], vec![read(FLAG)]]));
}

#[test]
fn signals_meet_changes_to_the_address_space() {
    let mapper = vec![TouchEverything, read(STACK)];
    explore(2, model(vec![vec![write(0), TakeSignal], mapper, vec![TakeSignal, TouchEverything]]));
}

#[test]
fn tasks_exit_and_others_start_in_their_place() {
    let parent = vec![Block, write(0), Spawn(vec![read(0), TouchEverything]), write(0)];
    explore(2, model(vec![parent, vec![write(0)]]));
}

#[test]
fn the_others_outlive_a_task_that_is_killed() {
    for death in [DieRunning, DieWithTheTurn] {
        let survivor = vec![write(0), TouchEverything];
        explore(2, model(vec![survivor, vec![write(0), death], vec![read(0)]]));
    }
}

#[test]
fn random_scripts_run_to_their_end() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut action = |_| match (random.u8(..10), random.u32(..3), random.u32(..3)) {
            (0, ..) => Block,
            (1, ..) => TakeSignal,
            (2, ..) => TouchEverything,
            (3, from, to) => Touch(vec![(from, Read), (to, Write)]),
            (4..7, unit, _) => read(unit),
            (_, unit, _) => write(unit),
        };
        let scripts = (0..MOST_TASKS - 1).map(|_| (0..6).map(&mut action).collect()).collect();
        sample(10, seed, model(scripts));
    }
}
