//! The scheduler of chaotic runs, under seeded streams of events.

use retake_ordering::{Permit, Scheduler, State};
use retake_trace_format::TaskId;
use retake_trace_format::chaos::Rules;

const TASKS: u32 = 4;

fn scheduler(seed: u64, ranked_from: u64) -> Scheduler {
    let rules = Rules {
        seed,
        first_turn: 1000,
        ranked_from,
        longest_turn: 50_000,
        grace: 7,
        overlaps: true,
    };
    let mut scheduler = Scheduler::new(rules, true);
    for task in (0..TASKS).map(TaskId) {
        scheduler.add(task);
        scheduler.arrive(task);
    }
    scheduler
}

fn permits(scheduler: &mut Scheduler) -> Vec<Permit> {
    let mut permits = Vec::new();
    scheduler.decide(|_, permit| permits.push(permit));
    permits
}

fn running(scheduler: &mut Scheduler) -> TaskId {
    TaskId(permits(scheduler).iter().position(|it| *it == Permit::Run).unwrap() as u32)
}

#[test]
fn at_most_one_task_runs_and_some_task_can_always_go_on() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scheduler = scheduler(seed, [0, 20_000, u64::MAX][random.usize(..3)]);
        for _ in 0..300 {
            let task = TaskId(random.u32(..TASKS));
            match random.u32(..9) {
                0 => scheduler.set_state(task, State::Blocked(random.u64(..2))),
                1 => scheduler.set_state(task, State::Expected(5)),
                2 => {
                    scheduler.set_state(task, State::Paused(scheduler.now() + random.u64(1..9000)))
                }
                3 => scheduler.wake(1, random.usize(..3)),
                4 => scheduler.demote(task),
                5 => scheduler.reshuffle(task),
                6 => scheduler.insist(task),
                7 => scheduler.arrive(task),
                _ => _ = scheduler.advance(random.u64(..5000)),
            }
            let states = (0..TASKS).map(|task| scheduler.state(TaskId(task)).unwrap());
            let states = Vec::from_iter(states);
            let all = Vec::from_iter(states.into_iter().zip(permits(&mut scheduler)));
            let here =
                all.iter().filter(|(state, _)| matches!(state, State::Ready | State::Paused(_)));
            let movers =
                here.clone().filter(|(_, it)| matches!(it, Permit::Run | Permit::RunAfter(_)));
            assert_eq!(movers.count(), here.count().min(1), "seed {seed}: {all:?}");
            assert!(!all.iter().any(|it| matches!(it, (State::Paused(_), Permit::Run))));
        }
    }
}

#[test]
fn a_task_that_spins_starves_no_other() {
    for (seed, ranked_from) in (0..40).zip([0, u64::MAX].into_iter().cycle()) {
        let mut scheduler = scheduler(seed, ranked_from);
        let mut order = Vec::from_iter((0..TASKS).map(|_| {
            let task = running(&mut scheduler);
            assert!(scheduler.advance(scheduler.next_event() - scheduler.now()));
            task.0
        }));
        order.sort_unstable();
        assert_eq!(order, Vec::from_iter(0..TASKS));
    }
}

#[test]
fn a_pause_ends_at_its_tick_and_the_task_goes_on_at_once() {
    let mut scheduler = scheduler(1, 0);
    let task = running(&mut scheduler);
    scheduler.set_state(task, State::Paused(300));
    assert_ne!(running(&mut scheduler), task);
    assert!(!scheduler.advance(299) && scheduler.advance(1));
    assert_eq!(running(&mut scheduler), task);
}

#[test]
fn seeds_give_every_task_the_highest_priority_about_as_often() {
    let mut counts = [0; TASKS as usize];
    (0..1000).for_each(|seed| counts[running(&mut scheduler(seed, 0)).0 as usize] += 1);
    assert!(counts.iter().all(|count| (200..300).contains(count)), "{counts:?}");
}
