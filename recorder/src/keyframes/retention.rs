//! The segments of every address space, and which of them must stay.
//!
//! A space's history moves up only when it completes a keyframe, so a process that has hung keeps
//! what led there. A forked space that has no keyframe of its own holds on to its parent's log from
//! the keyframe before the fork.

use super::{Extent, History, STORING_SHARE};
use retake_keyframes::Tally;
use retake_trace_format::index::Stretch;
use retake_trace_format::keyframe::{Keyframe, State};
use retake_trace_format::{Dropping, FileId, KeyframeId, SpaceId, Stamp, TaskId};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// What has just fallen out of use may be about to be named: a child reports after its parent's end,
/// and a task logs a mapping after it has looked its file up.
const GRACE: Duration = Duration::from_secs(2);

/// A point in the recording, by both measures.
#[derive(Clone, Copy)]
pub struct Time {
    pub instant: Instant,
    pub logged: u64,
}

impl Time {
    fn is_past(self, earlier: Self, extent: Extent) -> bool {
        match extent {
            Extent::Time(time) => self.instant.saturating_duration_since(earlier.instant) >= time,
            Extent::Bytes(bytes) => self.logged.saturating_sub(earlier.logged) >= bytes,
        }
    }
}

struct Segment {
    stamp: Stamp,
    began: Time,
    /// The one that follows, even if that has been dropped.
    end: Option<KeyframeId>,
    tasks: BTreeSet<TaskId>,
    files: BTreeSet<FileId>,
    /// Those of its keyframe. `None` while a replay cannot start here.
    packs: Option<Vec<KeyframeId>>,
}

struct Space {
    fork: Option<(SpaceId, Stamp)>,
    tally: Tally,
    live: BTreeSet<TaskId>,
    segments: BTreeMap<KeyframeId, Segment>,
    /// Where its history is to begin.
    start: KeyframeId,
    last_attempt: Time,
    is_being_stored: bool,
    /// How long its latest keyframe took.
    storing_time: Duration,
    ended: Option<Time>,
}

impl Space {
    fn last_segment(&mut self) -> &mut Segment {
        self.segments.values_mut().next_back().expect("a space that logs has a segment")
    }

    fn latest_start(&self, is_early: impl Fn(KeyframeId, &Segment) -> bool) -> Option<KeyframeId> {
        let mut segments = self.segments.iter();
        segments.rfind(|(id, it)| it.packs.is_some() && is_early(**id, it)).map(|(id, _)| *id)
    }

    /// `now`, as if the segment that has just ended had not been overlong. So a process that wakes
    /// once after a hang, as on a time-out, keeps at least half of the history that led there.
    fn without_idleness(&self, now: Time, kept: Extent, interval: Extent) -> Time {
        let (Extent::Time(kept), Extent::Time(interval)) = (kept, interval) else { return now };
        let Some(ended) = self.segments.values().rev().nth(1) else { return now };
        let longest = (kept / 2).max(2 * interval);
        Time { instant: now.instant.min(ended.began.instant + longest), ..now }
    }

    /// The segments that a replay up to a fork passes through.
    fn way_to(&self, fork: Stamp) -> impl Iterator<Item = KeyframeId> {
        let start = self.latest_start(|_, it| it.stamp <= fork).unwrap_or(KeyframeId::ORIGIN);
        self.segments.range(start..).take_while(move |(_, it)| it.stamp <= fork).map(|(id, _)| *id)
    }

    fn stretches(&self, kept: &BTreeSet<KeyframeId>) -> Vec<Stretch> {
        let mut stretches = Vec::<Stretch>::new();
        for (id, segment) in self.segments.iter().filter(|(id, _)| kept.contains(id)) {
            match stretches.last_mut() {
                Some(last) if last.end == Some(*id) => last.end = segment.end,
                _ => stretches.push(Stretch { start: *id, stamp: segment.stamp, end: segment.end }),
            }
        }
        stretches
    }
}

pub struct Retention {
    interval: Extent,
    longest_interval: Extent,
    keep_last: Option<Extent>,
    spaces: BTreeMap<SpaceId, Space>,
    /// Files that nothing uses any more, and since when.
    unused_files: HashMap<FileId, Instant>,
    /// The supervisor hands it to every new program.
    pub permanent_file: Option<FileId>,
}

impl Retention {
    /// `None` if no keyframes are taken.
    pub fn new(history: History) -> Option<Self> {
        let [interval, longest_interval] = history.intervals()?;
        Some(Self {
            interval,
            longest_interval,
            keep_last: history.keep_last,
            spaces: BTreeMap::new(),
            unused_files: HashMap::new(),
            permanent_file: None,
        })
    }

    pub fn interval(&self) -> Extent {
        self.interval
    }

    pub fn drops(&self) -> bool {
        self.keep_last.is_some()
    }

    pub fn add_space(
        &mut self,
        id: SpaceId,
        first: TaskId,
        fork: Option<(SpaceId, Stamp)>,
        now: Time,
    ) {
        let (tasks, files, packs) = (BTreeSet::new(), BTreeSet::new(), Some(Vec::new()));
        let origin = Segment { stamp: Stamp(0), began: now, end: None, tasks, files, packs };
        let space = Space {
            fork,
            tally: Tally::new(id, first),
            live: BTreeSet::new(),
            segments: BTreeMap::from([(KeyframeId::ORIGIN, origin)]),
            start: KeyframeId::ORIGIN,
            last_attempt: now,
            is_being_stored: false,
            storing_time: Duration::ZERO,
            ended: None,
        };
        self.spaces.insert(id, space);
    }

    pub fn add_task(&mut self, space: SpaceId, task: TaskId) {
        if let Some(space) = self.spaces.get_mut(&space) {
            space.live.insert(task);
            space.last_segment().tasks.insert(task);
            space.ended = None;
        }
    }

    pub fn add_frames(&mut self, space: SpaceId, task: TaskId, frames: &[u8]) {
        if let Some(space) = self.spaces.get_mut(&space) {
            space.tally.add(task, frames);
            let files = space.tally.take_files();
            space.last_segment().files.extend(files);
        }
    }

    pub fn retire(&mut self, id: SpaceId, task: TaskId, now: Time) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        space.tally.retire(task);
        space.live.remove(&task);
        space.ended = space.live.is_empty().then_some(now);
        if space.ended.is_some() && self.keep_last.is_none() {
            self.spaces.remove(&id);
        }
    }

    pub fn is_due(&self, space: SpaceId, now: Time) -> bool {
        self.spaces.get(&space).filter(|it| !it.is_being_stored).is_some_and(|space| {
            let has_passed = |extent| now.is_past(space.last_attempt, extent);
            let affordable = Extent::Time(space.storing_time.div_f64(STORING_SHARE));
            has_passed(self.longest_interval)
                || (has_passed(self.interval) && has_passed(affordable))
        })
    }

    /// Leaves the space alone for one interval.
    pub fn postpone(&mut self, space: SpaceId, now: Time) {
        self.spaces.entry(space).and_modify(|space| space.last_attempt = now);
    }

    /// Begins a segment, where the space's log stands now. [`Retention::conclude`] must follow.
    pub fn cut(&mut self, id: SpaceId, state: State, stamp: Stamp, now: Time) -> Option<Keyframe> {
        let space = self.spaces.get_mut(&id)?;
        let mut keyframe = Keyframe { stamp, is_recorded: true, ..space.tally.keyframe(state) };
        if space.segments.contains_key(&keyframe.id) || !keyframe.is_consistent() {
            return None;
        }
        for thread in &mut keyframe.state.threads {
            thread.staged = space.tally.staged(thread.task).into();
        }
        let files = keyframe.state.regions.iter().filter_map(|(_, it)| Some(it.file?.id)).collect();
        let tasks = space.live.clone();
        space.last_segment().end = Some(keyframe.id);
        let segment = Segment { stamp, began: now, end: None, tasks, files, packs: None };
        space.segments.insert(keyframe.id, segment);
        (space.last_attempt, space.is_being_stored) = (now, true);
        Some(keyframe)
    }

    /// The latest keyframe that has been stored.
    pub fn previous(&self, space: SpaceId) -> Option<KeyframeId> {
        self.spaces.get(&space)?.latest_start(|id, _| id != KeyframeId::ORIGIN)
    }

    /// The keyframe of the latest cut draws on `packs`, or has been given up.
    pub fn conclude(&mut self, space: SpaceId, packs: Option<Vec<KeyframeId>>, now: Time) {
        let Some(space) = self.spaces.get_mut(&space) else { return };
        (space.last_segment().packs, space.is_being_stored) = (packs, false);
        space.storing_time = now.instant.saturating_duration_since(space.last_attempt.instant);
        let Some(kept) = self.keep_last else { return };
        let horizon = space.without_idleness(now, kept, self.interval);
        let is_old = |_, it: &Segment| horizon.is_past(it.began, kept);
        space.start = space.start.max(space.latest_start(is_old).unwrap_or_default());
    }

    fn has_expired(&self, space: &Space, now: Time) -> bool {
        let is_old = |(end, kept)| now.is_past(end, kept) && now.is_past(end, Extent::Time(GRACE));
        !space.is_being_stored && space.ended.zip(self.keep_last).is_some_and(is_old)
    }

    /// What can go. [`Retention::commit`] follows once it has.
    pub fn plan(&mut self, now: Time) -> Dropping {
        let (mut dropping, mut forks) = (Dropping::default(), HashMap::<_, Vec<_>>::new());
        let (mut used_files, mut freed_files) = (BTreeSet::new(), BTreeSet::new());
        // Children come first, as their ids are higher.
        for (id, space) in self.spaces.iter().rev() {
            let history = space.segments.range(space.start..).map(|(id, _)| *id);
            let mut kept: BTreeSet<_> = history.filter(|_| !self.has_expired(space, now)).collect();
            kept.extend(forks.remove(id).into_iter().flatten().flat_map(|it| space.way_to(it)));
            if let Some((parent, stamp)) = space.fork.filter(|_| kept.contains(&KeyframeId::ORIGIN))
            {
                forks.entry(parent).or_default().push(stamp);
            }
            let (staying, going): (Vec<_>, Vec<_>) =
                space.segments.iter().partition(|(id, _)| kept.contains(id));
            used_files.extend(staying.iter().flat_map(|(_, it)| &it.files));
            if going.is_empty() {
                continue;
            }
            dropping.kept.insert(*id, space.stretches(&kept));
            for (segment_id, segment) in going {
                dropping.segments.insert((*id, *segment_id));
                freed_files.extend(&segment.files);
                let is_gone =
                    |task: &&TaskId| !staying.iter().any(|(_, it)| it.tasks.contains(task));
                dropping.tasks.extend(segment.tasks.iter().filter(is_gone));
                let is_used =
                    |pack| staying.iter().flat_map(|(_, it)| &it.packs).any(|it| it.contains(pack));
                let packs = segment.packs.iter().flatten().filter(|pack| !is_used(pack));
                dropping.packs.extend(packs.map(|pack| (*id, *pack)));
            }
        }
        used_files.extend(self.permanent_file);
        freed_files
            .into_iter()
            .for_each(|it| _ = self.unused_files.entry(it).or_insert(now.instant));
        self.unused_files.retain(|file, _| !used_files.contains(file));
        let is_old = |since: &Instant| now.instant.saturating_duration_since(*since) >= GRACE;
        dropping.files.extend(self.unused_files.iter().filter(|it| is_old(it.1)).map(|it| it.0));
        dropping
    }

    /// Nobody must be given the id of such a file any more.
    pub fn is_unused(&self, file: FileId) -> bool {
        self.unused_files.contains_key(&file)
    }

    pub fn commit(&mut self, dropping: &Dropping) {
        for (id, segment) in &dropping.segments {
            let Some(space) = self.spaces.get_mut(id) else { continue };
            space.segments.remove(segment);
            if space.segments.is_empty() {
                self.spaces.remove(id);
            }
        }
        self.unused_files.retain(|file, _| !dropping.files.contains(file));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use retake_trace_format::Position;
    use retake_trace_format::keyframe::Thread;
    use retake_trace_format::record::Record;

    /// Ten seconds are kept. A space's id is its only task's, and a stamp is a time in seconds.
    struct Model(Retention, Instant);

    impl Model {
        fn new() -> Self {
            let keep_last = Some(Extent::Time(Duration::from_secs(10)));
            let history = History { keyframe_every: None, keep_last };
            let mut model = Self(Retention::new(history).unwrap(), Instant::now());
            model.start(0, None, 0);
            model
        }

        fn at(&self, second: u64) -> Time {
            Time { instant: self.1 + Duration::from_secs(second), logged: 0 }
        }

        fn start(&mut self, id: u32, parent: Option<u32>, second: u64) {
            let fork = parent.map(|it| (SpaceId(it), Stamp(second)));
            self.0.add_space(SpaceId(id), TaskId(id), fork, self.at(second));
            self.0.add_task(SpaceId(id), TaskId(id));
        }

        fn cut(&mut self, id: u32, second: u64, is_stored: bool) {
            let (space, task, mut frame) = (SpaceId(id), TaskId(id), [0; 64]);
            let release = Record::Release { number: second, at: Position::default(), digest: 0 };
            let length = release.encode(&mut frame).unwrap();
            self.0.add_frames(space, task, &frame[..length]);
            let threads = vec![Thread { task, ..Thread::default() }];
            let state = State { current: task, threads, ..State::default() };
            let keyframe = self.0.cut(space, state, Stamp(second), self.at(second)).unwrap();
            self.0.conclude(space, is_stored.then(|| vec![keyframe.id]), self.at(second));
        }

        /// For each space that changes, the seconds at which its stretches begin.
        fn drop_at(&mut self, second: u64) -> Vec<(u32, Vec<u64>)> {
            let dropping = self.0.plan(self.at(second));
            self.0.commit(&dropping);
            let starts = |all: Vec<Stretch>| all.iter().map(|it| it.stamp.0).collect();
            dropping.kept.into_iter().map(|(id, it)| (id.0, starts(it))).collect()
        }
    }

    #[test]
    fn history_begins_at_a_stored_keyframe_that_is_old_enough() {
        let mut model = Model::new();
        [(4, true), (8, false), (12, true)].into_iter().for_each(|it| model.cut(0, it.0, it.1));
        assert_eq!(model.drop_at(12), []);
        model.cut(0, 16, true);
        assert_eq!(model.drop_at(16), [(0, vec![4])]);
        assert_eq!(model.drop_at(9999), [], "an idle process keeps what it has");
        model.cut(0, 9999, true);
        assert_eq!(model.drop_at(9999), [], "also when it wakes");
        model.cut(0, 10002, true);
        assert_eq!(model.drop_at(10002), [(0, vec![16])]);
    }

    #[test]
    fn slow_keyframes_are_further_apart_unless_an_interval_was_given() {
        let first_due = |every: Option<u64>, storing: u64| {
            let keep_last = Some(Extent::Time(Duration::from_secs(60)));
            let history = History { keyframe_every: every.map(Duration::from_secs), keep_last };
            let mut model = Model(Retention::new(history).unwrap(), Instant::now());
            model.start(0, None, 0);
            model.cut(0, 100, true);
            model.0.conclude(SpaceId(0), None, model.at(100 + storing));
            (0..60).find(|it| model.0.is_due(SpaceId(0), model.at(100 + it))).unwrap()
        };
        assert_eq!([1, 2, 9].map(|storing| first_due(None, storing)), [15, 20, 30]);
        assert_eq!(first_due(Some(10), 9), 10);
    }

    #[test]
    fn an_idle_child_holds_only_the_way_to_its_fork() {
        let mut model = Model::new();
        model.cut(0, 5, true);
        model.start(1, Some(0), 7);
        (2..=8).for_each(|it| model.cut(0, 5 * it, true));
        assert_eq!(model.drop_at(40), [(0, vec![5, 30])]);
        model.0.retire(SpaceId(1), TaskId(1), model.at(41));
        assert_eq!(model.drop_at(50), []);
        assert_eq!(model.drop_at(51), [(0, vec![30]), (1, vec![])]);
    }
}
