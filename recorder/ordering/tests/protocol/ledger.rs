//! Drives the ledger through long random runs, with tasks that come and go, and judges its log.

use crate::history::{Flaw, Step, judge};
use crate::table::{Log, Table, UNITS, Want};
use fastrand::Rng;
use retake_ordering::{Holder, Ledger, Member, Permission};
use retake_trace_format::TaskId;
use std::cell::Cell;
use std::rc::Rc;

const MOST_TASKS: usize = 7;

#[derive(Default)]
struct State {
    id: u32,
    table: Table,
    releases: Cell<u64>,
    is_active: Cell<bool>,
    log: Rc<Log>,
}

/// It rests the moment that it is asked to.
#[derive(Clone)]
struct Task(Rc<State>);

impl Holder for Task {
    fn want(&self) {}

    fn await_rest(&self) -> u64 {
        if self.0.is_active.replace(false) {
            self.0.log.release(self.0.id, &self.0.releases);
        }
        self.0.releases.get()
    }

    fn permit(&self, unit: u32, permission: Permission) {
        self.0.table.set(unit, permission);
    }
}

#[derive(Default)]
struct Run {
    ledger: Ledger<Task>,
    log: Rc<Log>,
    live: Vec<(Task, Member<Task>)>,
    born: u32,
}

impl Run {
    fn add(&mut self, creator: Option<(&Member<Task>, u64)>) {
        let task =
            Task(Rc::new(State { id: self.born, log: self.log.clone(), ..State::default() }));
        let member = self.ledger.join(TaskId(self.born), task.clone(), creator);
        self.live.push((task, member));
        self.born += 1;
    }

    fn access(&mut self, task: &State, member: &Member<Task>, wants: &[Want]) {
        let lacking = task.table.lacking(wants);
        let sources = self.log.acquire(task.id, |log| self.ledger.acquire(member, lacking, log));
        let before = self.log.0.borrow().len();
        for want in wants {
            assert!(task.table.allows(*want), "{want:?} was not granted");
            self.log.access(task.id, *want);
        }
        let steps = self.log.0.borrow();
        let (earlier, accesses) = steps.split_at(before);
        for source in sources {
            let mut theirs = earlier.iter().filter(|(task, _)| *task == source);
            assert!(
                theirs.any(|(_, step)| accesses.iter().any(|(_, mine)| mine.conflicts_with(step))),
                "an edge from task {source}, which has no conflict with {accesses:?}"
            );
        }
    }

    fn advance(&mut self, random: &mut Rng, write_percent: u8, has_barriers: bool) {
        let index = random.usize(..self.live.len());
        let (task, member) = self.live[index].clone();
        let id = task.0.id;
        if !task.0.is_active.replace(true) {
            self.log.acquire(id, |log| self.ledger.resume(&member, log));
        }
        match random.u8(..100) {
            0..8 if self.live.len() < MOST_TASKS => {
                self.log.push(id, Step::Spawn(self.born));
                self.add(Some((&member, task.0.releases.get())));
            }
            8..14 if self.live.len() > 1 => {
                self.ledger.leave(&member, task.await_rest());
                self.live.swap_remove(index);
            }
            14..17 if has_barriers => {
                self.log.acquire(id, |log| self.ledger.acquire_everything(&member, log));
                self.log.push(id, Step::WriteEverything);
                self.log.release(id, &task.0.releases);
                self.ledger.release_everything(&member, task.0.releases.get());
                if self.live.len() > 1 && random.bool() {
                    self.ledger.leave(&member, task.0.releases.get());
                    self.live.swap_remove(index);
                }
            }
            17..27 => _ = task.await_rest(),
            _ => {
                let want = |_| match random.u8(..100) < write_percent {
                    true => (random.u32(..UNITS as u32), Permission::Write),
                    false => (random.u32(..UNITS as u32), Permission::Read),
                };
                let wants: Vec<_> = (0..1 + index % 3).map(want).collect();
                self.access(&task.0, &member, &wants);
            }
        }
    }
}

fn random_history(seed: u64) -> Vec<(u32, Step)> {
    let (mut run, mut random) = (Run::default(), Rng::with_seed(seed));
    let (write_percent, has_barriers) = ([3, 25, 70][seed as usize % 3], seed.is_multiple_of(2));
    run.add(None);
    (0..400).for_each(|_| run.advance(&mut random, write_percent, has_barriers));
    run.log.0.take()
}

#[test]
fn edges_imply_every_conflict_and_none_follows_from_the_others() {
    for seed in 0..1000 {
        assert_eq!(judge(&random_history(seed)), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_judge_finds_a_missing_edge_and_a_needless_one() {
    use Step::*;
    let history = |edges: &[(u32, u64)]| {
        let start = [(0, Write(5)), (0, Release(1)), (1, Acquire(vec![(0, 1)])), (1, Read(5))];
        let end = [(1, Release(1)), (2, Acquire(edges.to_vec())), (2, Write(5))];
        judge(&[&start[..], &end].concat())
    };
    assert_eq!(history(&[(1, 1)]), Ok(()));
    assert_eq!(history(&[(0, 1)]), Err(Flaw::Unordered([(1, Read(5)), (2, Write(5))])));
    assert_eq!(history(&[(0, 1), (1, 1)]), Err(Flaw::Redundant(2, (0, 1))));
}
