//! How far apart checkpoints should be.
//!
//! Distances are the seconds that the first pass took. Near the current moment, the gap between
//! two checkpoints may be as long as its distance from there, so a motion costs about as much as
//! it is long, with a number of checkpoints that grows as the logarithm. Far away, gaps stay short
//! enough to go anywhere quickly.

/// A fork costs about as much as replaying this long.
const SHORTEST_GAP: f64 = 0.001;
const LONGEST_GAP: f64 = 0.55;
/// Checkpoints that trail a run are this far apart.
const TRAILING_GAP: f64 = 0.03;
/// Towards the end of the log, each checkpoint is this many times nearer to it than the one before.
const CLOSING_RATIO: u64 = 16;
/// The same after one that was outgrown, since the rest of the run copies what it rewrites.
const LATE_CLOSING_RATIO: u64 = 64;
/// Those that a run leaves in passing take at most this share of its time.
const SHARE: f64 = 0.15;
/// For what lies before a keyframe, and so may never be passed in order: the seconds for a unit of work.
const ASSUMED_PACE: f64 = 5e-9;

/// Short recordings get shorter gaps, because there they are cheap.
fn far_gap(seconds: f64) -> f64 {
    (seconds / 4.0).clamp(0.02, LONGEST_GAP)
}

/// All places here are amounts of work.
pub struct Spacing {
    /// Rising pairs of work and seconds.
    pace: Vec<(u64, f64)>,
}

/// What the loss of one checkpoint would do.
#[derive(Clone, Copy)]
struct Loss {
    index: usize,
    /// The gap that it would leave, relative to the one that is wanted there.
    harm: f64,
    is_near: bool,
}

impl Spacing {
    pub fn new(beginning: u64) -> Self {
        Self { pace: vec![(beginning, 0.0)] }
    }

    pub fn assume_pace_until(&mut self, work: u64) {
        let from = self.frontier();
        self.note_pace(from, work, work.saturating_sub(from) as f64 * ASSUMED_PACE);
    }

    /// The furthest that any run has come.
    pub fn frontier(&self) -> u64 {
        self.pace[self.pace.len() - 1].0
    }

    /// Notes that a run from one place to another took `seconds`.
    pub fn note_pace(&mut self, from: u64, to: u64, seconds: f64) {
        let (frontier, so_far) = self.pace[self.pace.len() - 1];
        if to > frontier.max(from) {
            let new_part = (to - frontier.max(from)) as f64 / (to - from) as f64;
            self.pace.push((to, so_far + seconds * new_part));
        }
    }

    pub fn seconds(&self, work: u64) -> f64 {
        let after = self.pace.partition_point(|(at, _)| *at <= work).max(1);
        let (low, start) = self.pace[after - 1];
        self.pace.get(after).map_or(start, |(high, end)| {
            start + (end - start) * work.saturating_sub(low) as f64 / (high - low) as f64
        })
    }

    /// Where a run towards `aim` should next pause for a checkpoint.
    pub fn next_pause(&self, here: u64, aim: u64) -> Option<u64> {
        let is_worth_it = self.seconds(aim) - self.seconds(here) > 2.0 * SHORTEST_GAP;
        is_worth_it.then(|| aim - (aim - here) / 4)
    }

    /// Whether `here` needs a checkpoint, if the one before is at `previous`. `cost` gives the
    /// seconds that it would take.
    pub fn is_due(
        &self,
        previous: u64,
        here: u64,
        aim: Option<u64>,
        cost: impl FnOnce() -> f64,
    ) -> bool {
        let now = self.seconds(here);
        let gap = now - self.seconds(previous);
        let to_aim = aim.filter(|aim| *aim > here).map(|aim| self.seconds(aim) - now);
        to_aim.is_some_and(|left| gap >= (2.0 * left).max(SHORTEST_GAP))
            || (gap >= far_gap(now) && gap.max(LONGEST_GAP) * SHARE >= cost())
    }

    /// Whether a run that may stop at any time needs one, so that a step back from there is quick.
    pub fn is_due_behind(&self, previous: u64, here: u64, cost: impl FnOnce() -> f64) -> bool {
        let gap = self.seconds(here) - self.seconds(previous);
        gap >= TRAILING_GAP && gap * SHARE >= cost()
    }

    /// Whether a run needs one because its log is nearly used up, as what failed is looked at from
    /// the end. Each place comes with the bytes of log that are left there.
    pub fn is_due_before_end(
        &self,
        [previous, here]: [(u64, u64); 2],
        is_outgrown: bool,
        cost: f64,
    ) -> bool {
        let ratio = if is_outgrown { LATE_CLOSING_RATIO } else { CLOSING_RATIO };
        let gap = self.seconds(here.0) - self.seconds(previous.0);
        here.1 < previous.1 / ratio && gap >= TRAILING_GAP && gap * SHARE >= cost
    }

    /// The first checkpoint stays.
    fn losses(&self, checkpoints: &[u64], focus: u64) -> impl Iterator<Item = Loss> {
        let focus = self.seconds(focus);
        (1..checkpoints.len()).map(move |index| {
            let start = self.seconds(checkpoints[index - 1]);
            let end = self.seconds(checkpoints.get(index + 1).copied().unwrap_or(self.frontier()));
            let distance = (start - focus).max(focus - end);
            let lead = focus - self.seconds(checkpoints[index]);
            Loss {
                index,
                harm: (end - start) / distance.clamp(SHORTEST_GAP, far_gap(start)),
                is_near: (0.0..LONGEST_GAP).contains(&lead),
            }
        })
    }

    /// A checkpoint without which the gaps are still short enough.
    pub fn superfluous(&self, checkpoints: &[u64], focus: u64) -> Option<usize> {
        let harmless = self.losses(checkpoints, focus).filter(|loss| loss.harm < 1.0);
        harmless.min_by(|a, b| a.harm.total_cmp(&b.harm)).map(|loss| loss.index)
    }

    /// The checkpoint to give up for lack of room. Those just before the focus go last: they share
    /// most of their memory with it, and every step back needs them.
    pub fn least_needed(&self, checkpoints: &[u64], focus: u64) -> Option<usize> {
        self.losses(checkpoints, focus)
            .min_by(|a, b| a.is_near.cmp(&b.is_near).then(a.harm.total_cmp(&b.harm)))
            .map(|loss| loss.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000;
    const SLICE: u64 = SECOND / 100;

    /// A replay with an even pace, and no processes.
    struct Model {
        spacing: Spacing,
        checkpoints: Vec<u64>,
    }

    impl Model {
        fn after_one_pass() -> Self {
            let mut model = Self { spacing: Spacing::new(0), checkpoints: vec![0] };
            model.run(60 * SECOND, None);
            model
        }

        fn latest(&self, work: u64) -> usize {
            self.checkpoints.partition_point(|it| *it <= work) - 1
        }

        /// Returns how much it had to replay.
        fn run(&mut self, goal: u64, aim: Option<u64>) -> u64 {
            let start = self.checkpoints[self.latest(goal)];
            let mut here = start;
            loop {
                let pause = aim.and_then(|aim| self.spacing.next_pause(here, aim));
                let next = pause.unwrap_or(goal).min(here + SLICE);
                self.spacing.note_pace(here, next, (next - here) as f64 / SECOND as f64);
                here = next;
                if here == goal {
                    return goal - start;
                }
                let previous = self.latest(here);
                if self.spacing.is_due(self.checkpoints[previous], here, aim, || 0.0) {
                    self.checkpoints.insert(previous + 1, here);
                    let focus = aim.unwrap_or(here);
                    while let Some(index) = self.spacing.superfluous(&self.checkpoints, focus) {
                        self.checkpoints.remove(index);
                    }
                }
            }
        }

        fn go_to(&mut self, goal: u64) -> u64 {
            self.run(goal, Some(goal))
        }

        fn shrink_to(&mut self, count: usize, focus: u64) {
            while self.checkpoints.len() > count {
                let index = self.spacing.least_needed(&self.checkpoints, focus).unwrap();
                self.checkpoints.remove(index);
            }
        }
    }

    #[test]
    fn only_the_first_visit_sets_the_pace() {
        let mut spacing = Spacing::new(100);
        spacing.note_pace(100, 200, 1.0);
        spacing.note_pace(100, 200, 9.0);
        spacing.note_pace(150, 250, 4.0);
        let seconds = [0, 100, 150, 200, 250, 999].map(|work| spacing.seconds(work));
        assert_eq!(seconds, [0.0, 0.0, 0.5, 1.0, 3.0, 3.0]);
    }

    #[test]
    fn costly_checkpoints_are_further_apart_except_near_an_aim() {
        let spacing = Model::after_one_pass().spacing;
        let is_due = |gap: u64, aim| spacing.is_due(9 * SECOND, (9 + gap) * SECOND, aim, || 0.5);
        assert_eq!([is_due(1, None), is_due(4, None)], [false, true]);
        assert!(is_due(1, Some(10 * SECOND + SLICE)));
    }

    #[test]
    fn the_end_of_the_log_gets_a_checkpoint_if_the_way_there_was_long() {
        let spacing = Model::after_one_pass().spacing;
        let is_due =
            |gap: u64, left| spacing.is_due_before_end([(0, 1000), (gap, left)], false, 0.1);
        assert!(is_due(5 * SECOND, 50));
        assert!(!is_due(5 * SECOND, 500));
        assert!(!is_due(SECOND / 2, 50));
        let is_due = |left| spacing.is_due_before_end([(0, 1000), (5 * SECOND, left)], true, 0.1);
        assert_eq!([is_due(50), is_due(10)], [false, true]);
    }

    #[test]
    fn every_moment_stays_close_while_checkpoints_stay_few() {
        let mut model = Model::after_one_pass();
        for goal in (1..500).map(|jump| jump * 37_123_457 % (60 * SECOND)) {
            assert!(model.go_to(goal) < SECOND * 6 / 10, "{goal} was far from a checkpoint");
            assert!(model.checkpoints.len() < 250);
        }
    }

    #[test]
    fn a_walk_backwards_replays_little_for_each_step() {
        let mut model = Model::after_one_pass();
        model.go_to(30 * SECOND);
        let mut costs: Vec<_> =
            (1..2000).map(|step| model.go_to(30 * SECOND - step * SECOND / 1000)).collect();
        assert!(costs[0] < SECOND / 50);
        costs.sort_unstable();
        assert!(costs[costs.len() / 2] < SECOND / 200);
    }

    #[test]
    fn lack_of_room_thins_evenly_and_spares_the_focus() {
        let (mut model, focus) = (Model::after_one_pass(), 30 * SECOND);
        model.go_to(focus);
        let near = |model: &Model| model.latest(focus) - model.latest(focus - SECOND / 2);
        let before = near(&model);
        model.shrink_to(30, focus);
        assert_eq!(near(&model), before);
        assert!(model.checkpoints.windows(2).all(|pair| pair[1] - pair[0] < 6 * SECOND));
        model.shrink_to(2, focus);
        assert_eq!(model.checkpoints[0], 0);
        assert!(model.go_to(focus) < SECOND / 2);
    }
}
