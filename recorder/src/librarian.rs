//! Gives recorded processes the stored bundles of their code, and makes better ones from their misses.

use crate::segment::Segment;
use retake_record_runtime::library::Wanted;
use retake_runtime::bundle::Head;
use retake_trace_format::cpu::Features;
use retake_trace_format::{PAGE, Range, TraceWriter};
use retake_translations::{Learner, Store, Subject};
use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, Scope};
use std::time::Duration;

const ROUND: Duration = Duration::from_millis(40);

pub struct Librarian<'a> {
    segment: &'a Segment,
    store: Store,
    features: Features,
    state: Mutex<State>,
}

struct State {
    /// The part of the segment that no bundle has taken.
    room: Range,
    /// A file that was stored twice has two shelves, and one topic.
    topics: HashMap<u128, Topic>,
    topic_of_shelf: HashMap<usize, u128>,
}

struct Topic {
    /// It is away while it learns, which takes too long for others to wait.
    learner: Option<Learner>,
    place: Option<Range>,
}

impl<'a> Librarian<'a> {
    pub fn new(segment: &'a Segment, store: Store, features: Features) -> Self {
        let state = State {
            room: segment.room_for_bundles(),
            topics: HashMap::new(),
            topic_of_shelf: HashMap::new(),
        };
        Self { segment, store, features, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `fill` write a bundle to the segment. Returns where, and the bytes, if it says that it did.
    fn load(
        &self,
        room: &mut Range,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> Option<(Range, &[u8])> {
        let place = Range::new(room.start, length as u64);
        // SAFETY: no shelf names any of the room.
        let bytes = (place.end() <= room.end()).then(|| unsafe { self.segment.bytes(place) })?;
        fill(bytes).then(|| {
            *room = Range::between(place.end().next_multiple_of(PAGE), room.end());
            (place, &*bytes)
        })
    }

    pub fn open_shelf(&self, wanted: Wanted, writer: &TraceWriter) -> Option<()> {
        let library = &self.segment.shared().library;
        if library.find(wanted).is_some() {
            return Some(());
        }
        let (file, range, flavour) = wanted.unpack()?;
        let (shelf, (hash, snapshot)) = (library.free_shelf(wanted)?, writer.snapshot_of(file.id)?);
        let subject = Subject::new(hash, file.offset, range, flavour, self.features)?;
        let State { room, topics, topic_of_shelf } = &mut *self.state();
        let topic = topics.entry(subject.key()).or_insert_with(|| {
            let entry = self.store.find(&subject);
            let loaded = entry.and_then(|it| self.load(room, it.length(), |to| it.read_into(to)));
            let learner = Learner::new(subject, snapshot, loaded.map(|(_, bundle)| bundle));
            Topic { learner: Some(learner), place: loaded.map(|(place, _)| place) }
        });
        topic.place.inspect(|place| library.stock(shelf, *place));
        topic_of_shelf.insert(shelf, subject.key());
        library.label(shelf, wanted);
        Some(())
    }

    /// Learns on a thread of its own, and a last time when the result is dropped.
    pub fn start<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Sender<()> {
        let (lifeline, receiver) = mpsc::channel();
        // Without the thread, stored bundles are still used.
        let _ = Builder::new().spawn_scoped(scope, move || {
            let (mut seen, mut goes_on) = (0, true);
            while goes_on {
                goes_on = receiver.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout);
                // The panic is printed, and the command's own status is kept.
                goes_on &=
                    catch_unwind(AssertUnwindSafe(|| self.learn(&mut seen, goes_on))).is_ok();
            }
        });
        lifeline
    }

    fn learn(&self, seen: &mut u64, restocks: bool) {
        let mut by_shelf = BTreeMap::<usize, Vec<Head>>::new();
        for (shelf, head) in self.segment.shared().library.take_misses(seen) {
            by_shelf.entry(shelf).or_default().push(head);
        }
        for (shelf, misses) in by_shelf {
            let Some(key) = self.state().topic_of_shelf.get(&shelf).copied() else { continue };
            let mut learner = self.state().topics.get_mut(&key).and_then(|it| it.learner.take());
            let bundle = learner.as_mut().and_then(|it| it.learn(&self.store, &misses));
            let State { room, topics, topic_of_shelf } = &mut *self.state();
            let topic = topics.get_mut(&key).expect("a shelf has its topic");
            topic.learner = learner;
            let Some(bundle) = bundle.filter(|_| restocks) else { continue };
            let fill = |to: &mut [u8]| {
                to.copy_from_slice(&bundle);
                true
            };
            if let Some((place, _)) = self.load(room, bundle.len(), fill) {
                topic.place = Some(place);
                let shelves = topic_of_shelf.iter().filter(|(_, its)| **its == key);
                shelves.for_each(|(shelf, _)| self.segment.shared().library.stock(*shelf, place));
            }
        }
    }
}
