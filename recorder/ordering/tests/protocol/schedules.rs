//! The schedules under which the model runs.

use shuttle::scheduler::{RandomScheduler, Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

/// A run this long has a thread that spins for something that never comes.
const MOST_STEPS: usize = 100_000;

/// Every schedule that departs from round-robin at most `bound` times, depth first. A departure
/// preempts a thread, picks another successor for it, or interrupts a sleeper as a signal would.
/// Shuttle's own search has no such bound, and would never leave a spin loop.
#[derive(Default)]
struct Bounded {
    bound: usize,
    /// At each step, the choice made and how many there were.
    path: Vec<(usize, usize)>,
    step: usize,
    departures: usize,
}

impl Scheduler for Bounded {
    fn new_execution(&mut self) -> Option<Schedule> {
        if self.step != 0 {
            let last = self.path.iter().rposition(|(choice, choices)| choice + 1 < *choices)?;
            self.path.truncate(last + 1);
            self.path[last].0 += 1;
        }
        (self.step, self.departures) = (0, 0);
        Some(Schedule::new(0))
    }

    fn next_task(
        &mut self,
        tasks: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let first = current.map_or(0, usize::from) + usize::from(is_yielding);
        let mut tasks = tasks.to_vec();
        tasks.sort_by_key(|task| (task.blocked(), usize::from(task.id()).wrapping_sub(first)));
        if self.step == self.path.len() {
            self.path.push((0, if self.departures < self.bound { tasks.len() } else { 1 }));
        }
        let (choice, _) = self.path[self.step];
        self.step += 1;
        self.departures += usize::from(choice != 0);
        Some(tasks[choice].id())
    }

    fn next_u64(&mut self) -> u64 {
        unreachable!("the model draws no numbers")
    }
}

fn run(scheduler: impl Scheduler + 'static, model: impl Fn() + Send + Sync + 'static) -> usize {
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(MOST_STEPS);
    // The schedules are the same each time, so a failure needs no file to be repeated.
    config.failure_persistence = FailurePersistence::None;
    Runner::new(scheduler, config).run(model)
}

/// Runs `model` under every schedule with up to `bound` departures, then under random ones.
pub fn explore(bound: usize, model: impl Fn() + Clone + Send + Sync + 'static) {
    let count = run(Bounded { bound, ..Bounded::default() }, model.clone());
    println!("{count} schedules with up to {bound} departures");
    sample(2000, 0, model);
}

pub fn sample(count: usize, seed: u64, model: impl Fn() + Send + Sync + 'static) {
    run(RandomScheduler::new_from_seed(seed, count), model);
}
