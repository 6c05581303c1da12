//! Moves the tasks' logs from their rings to the trace, on a thread of its own.

use crate::keyframes::{Archive, Extent};
use crate::segment::{Segment, SlotIndex, futex_wait, futex_wake};
use retake_record_runtime::protocol::RING_SIZE;
use retake_trace_format::index::Entry;
use retake_trace_format::keyframe::{Keyframe, State};
use retake_trace_format::record::{Record, split_frame};
use retake_trace_format::{Codec, SpaceId, TaskId, TraceWriter};
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// A heartbeat is asked for in one flush and written in the next, and both fit in 100 ms.
const FLUSH_INTERVAL: Duration = Duration::from_millis(40);
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
/// Between flushes, a ring is drained only if it holds this much.
const WORTH_A_CHUNK: u64 = RING_SIZE as u64 / 8;
const CACHE_LINE: usize = 64;
/// Among threads that run in parallel, compression gives way after about this many bytes, which take
/// it 0.1 ms. The thread that it has displaced may have the turn, and then all the others wait too.
const PIECE: usize = 30_000;
/// It does so for no longer than this in one round, as on a busy machine each time can take long.
const COURTESY: Duration = Duration::from_millis(8);

enum Order {
    Attach(SlotIndex, Tap),
    /// The task is gone. Its slot comes back once it is empty.
    Retire(SlotIndex),
    /// The space stands still in this state, and its log is to go on in a new segment.
    Cut(SpaceId, State, Sender<Keyframe>),
    Flush,
    Finish,
}

struct Tap {
    space: SpaceId,
    task: TaskId,
    /// The ring's head when a `Waiting` record was last added for it.
    waiting_logged: Option<u64>,
}

/// The supervisor's handle on the thread. It also hands out slots.
pub struct Drain<'scope> {
    segment: &'scope Segment,
    orders: Sender<Order>,
    returned: Receiver<SlotIndex>,
    free: Vec<SlotIndex>,
    never_used: std::ops::Range<usize>,
    retiring: usize,
    thread: Option<ScopedJoinHandle<'scope, io::Result<()>>>,
}

impl<'scope> Drain<'scope> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        segment: &'scope Segment,
        writer: &'scope TraceWriter,
        archive: Option<&'scope Archive<'scope>>,
    ) -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let (outbox, returned) = mpsc::channel();
        let (taps, frames, gives_way_until) = Default::default();
        let mut worker =
            Worker { segment, writer, archive, inbox, outbox, taps, frames, gives_way_until };
        let thread = std::thread::Builder::new().spawn_scoped(scope, move || worker.run())?;
        Ok(Self {
            segment,
            orders,
            returned,
            free: Vec::new(),
            never_used: 0..segment.slots,
            retiring: 0,
            thread: Some(thread),
        })
    }

    /// A thread that has failed takes no orders, and [`Drain::finish`] says why.
    fn order(&self, order: Order, at_once: bool) {
        let _ = self.orders.send(order);
        if at_once {
            let doorbell = &self.segment.shared().doorbell.0;
            doorbell.store(1, Ordering::SeqCst);
            futex_wake(doorbell);
        }
    }

    /// An empty slot, unless all are in use.
    pub fn reserve(&mut self) -> Option<SlotIndex> {
        let before = self.free.len();
        self.free.extend(self.returned.try_iter());
        self.retiring -= self.free.len() - before;
        self.free.pop().or_else(|| self.never_used.next().map(SlotIndex)).or_else(|| {
            self.retiring = self.retiring.checked_sub(1)?;
            self.order(Order::Flush, true);
            self.returned.recv().ok()
        })
    }

    pub fn unreserve(&mut self, slot: SlotIndex) {
        self.free.push(slot);
    }

    pub fn attach(&self, slot: SlotIndex, space: SpaceId, task: TaskId) {
        self.order(Order::Attach(slot, Tap { space, task, waiting_logged: None }), false);
    }

    pub fn retire(&mut self, slot: SlotIndex) {
        self.retiring += 1;
        self.order(Order::Retire(slot), false);
    }

    /// Returns the keyframe, with all that follows from the log.
    pub fn cut(&self, space: SpaceId, state: State) -> Option<Keyframe> {
        let (reply, answer) = mpsc::channel();
        self.order(Order::Cut(space, state, reply), true);
        answer.recv().ok()
    }

    /// Flushes once more.
    pub fn finish(&mut self) -> io::Result<()> {
        self.order(Order::Finish, true);
        let joined = self.thread.take().map_or(Ok(Ok(())), ScopedJoinHandle::join);
        joined.unwrap_or_else(|_| Err(io::Error::other("the thread that writes it panicked")))
    }
}

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        self.order(Order::Finish, true);
    }
}

struct Worker<'a> {
    segment: &'a Segment,
    writer: &'a TraceWriter,
    archive: Option<&'a Archive<'a>>,
    inbox: Receiver<Order>,
    outbox: Sender<SlotIndex>,
    /// By slot.
    taps: BTreeMap<usize, Tap>,
    frames: Vec<u8>,
    gives_way_until: Option<Instant>,
}

/// The length of the first frames that make up a [`PIECE`].
fn piece_of(frames: &[u8]) -> usize {
    let mut rest = frames;
    while frames.len() - rest.len() < PIECE && !rest.is_empty() {
        rest = split_frame(rest).map_or(&[], |(_, rest)| rest);
    }
    frames.len() - rest.len()
}

impl Worker<'_> {
    fn run(&mut self) -> io::Result<()> {
        let result = self.serve();
        if result.is_err() {
            // Nobody must wait for room that will not come. The signal wakes the supervisor.
            self.segment.shared().let_go.store(true, Ordering::SeqCst);
            let _ = nix::sys::signal::kill(nix::unistd::getpid(), nix::sys::signal::SIGCHLD);
        }
        result
    }

    fn serve(&mut self) -> io::Result<()> {
        let shared = self.segment.shared();
        let (mut next_flush, mut conflicts) = (Instant::now() + FLUSH_INTERVAL, 0);
        let longest_sleep = match self.archive.map(|it| it.retention().interval()) {
            Some(Extent::Time(interval)) => interval.max(SHORTEST_SLEEP),
            _ => FLUSH_INTERVAL,
        };
        loop {
            let sleep = next_flush.saturating_duration_since(Instant::now()).min(longest_sleep);
            futex_wait(&shared.doorbell.0, 0, sleep);
            shared.doorbell.0.store(0, Ordering::SeqCst);
            // Drawn before anything is looked at, so that all before it is found.
            let stamp = shared.draw_stamp();
            let (mut flushes, mut finishes) = (Instant::now() >= next_flush, false);
            while let Ok(order) = self.inbox.try_recv() {
                match order {
                    Order::Attach(slot, tap) => _ = self.taps.insert(slot.0, tap),
                    Order::Retire(slot) => {
                        self.drain(slot, true)?;
                        if let Some((tap, archive)) = self.taps.remove(&slot.0).zip(self.archive) {
                            let now = archive.now();
                            archive.retention().retire(tap.space, tap.task, now);
                        }
                        self.segment.slot(slot).reset();
                        let _ = self.outbox.send(slot);
                    }
                    Order::Cut(space, state, reply) => {
                        if let Some(keyframe) = self.cut(space, state)? {
                            let _ = reply.send(keyframe);
                        }
                    }
                    Order::Flush => flushes = true,
                    Order::Finish => (flushes, finishes) = (true, true),
                }
            }
            let is_parallel = shared.conflicts.0.load(Ordering::Relaxed) != conflicts;
            self.gives_way_until = (is_parallel && !finishes).then(|| Instant::now() + COURTESY);
            for slot in self.taps.keys().copied().collect::<Vec<_>>() {
                self.drain(SlotIndex(slot), flushes)?;
            }
            if flushes {
                let now = shared.conflicts.0.load(Ordering::Relaxed);
                if std::mem::replace(&mut conflicts, now) != now {
                    self.writer.append(&Entry::Conflicts(now))?;
                }
                self.writer.mark_flushed(stamp, crate::wall_time())?;
                shared.beat.fetch_add(1, Ordering::Relaxed);
                next_flush = Instant::now() + FLUSH_INTERVAL;
            }
            if finishes {
                return Ok(());
            }
            self.invite();
        }
    }

    fn invite(&self) {
        let Some(archive) = self.archive else { return };
        let (now, retention) = (archive.now(), archive.retention());
        for (index, tap) in &self.taps {
            let (slot, is_due) =
                (self.segment.slot(SlotIndex(*index)), retention.is_due(tap.space, now));
            if slot.is_invited.load(Ordering::Relaxed) != is_due {
                slot.is_invited.store(is_due, Ordering::Relaxed);
            }
        }
    }

    fn cut(&mut self, space: SpaceId, state: State) -> io::Result<Option<Keyframe>> {
        let Some(archive) = self.archive else { return Ok(None) };
        let slots = self.taps.iter().filter(|(_, tap)| tap.space == space).map(|(slot, _)| *slot);
        self.gives_way_until = None;
        for slot in slots.collect::<Vec<_>>() {
            self.drain(SlotIndex(slot), true)?;
        }
        let (stamp, now) = (self.segment.shared().draw_stamp(), archive.now());
        let Some(mut keyframe) = archive.retention().cut(space, state, stamp, now) else {
            return Ok(None);
        };
        self.writer.begin_segment((space, keyframe.id))?;
        for thread in &mut keyframe.state.threads {
            thread.cursor.chunk = self.writer.next_chunk(thread.task)?;
        }
        self.invite();
        Ok(Some(keyframe))
    }

    fn drain(&mut self, index: SlotIndex, fully: bool) -> io::Result<()> {
        let (slot, Some(tap)) = (self.segment.slot(index), self.taps.get_mut(&index.0)) else {
            return Ok(());
        };
        let (tail, head) = (slot.tail.0.load(Ordering::Relaxed), slot.head.load(Ordering::Acquire));
        let length = head.wrapping_sub(tail);
        if length > RING_SIZE as u64 {
            return Err(io::Error::other("the program overwrote the recorder's memory"));
        } else if !fully && length < WORTH_A_CHUNK {
            return Ok(());
        }
        self.frames.clear();
        let offset = tail as usize % RING_SIZE;
        let first = (length as usize).min(RING_SIZE - offset);
        for (start, length) in [(offset, first), (0, length as usize - first)] {
            // SAFETY: these bytes are in the ring, and the task leaves them alone until `tail` moves.
            let part = unsafe {
                std::slice::from_raw_parts_mut(slot.ring.get().cast::<u8>().add(start), length)
            };
            self.frames.extend_from_slice(part);
            // A store takes each line out of the task's cache. Left shared, each would hold up the
            // task's next store to it for a round trip between cores, and no prefetch hides that.
            part.iter_mut().step_by(CACHE_LINE).for_each(|byte| *byte = 0);
        }
        slot.tail.0.store(head, Ordering::Release);
        slot.drained.fetch_add(1, Ordering::SeqCst);
        if slot.wants_room.swap(false, Ordering::SeqCst) {
            futex_wake(&slot.drained);
        }
        if let Some((at, digest, call)) =
            slot.waiting_at(head).filter(|_| fully && tap.waiting_logged != Some(head))
        {
            tap.waiting_logged = Some(head);
            let mut frame = [0; 128];
            let length = Record::Waiting { at, digest, call }
                .encode(&mut frame)
                .expect("the record is short");
            self.frames.extend_from_slice(&frame[..length]);
        }
        if let Some(archive) = self.archive.filter(|_| !self.frames.is_empty()) {
            archive.retention().add_frames(tap.space, tap.task, &self.frames);
        }
        // Threads that run in parallel have a use for the processor that this is taking.
        let codec = if self.gives_way_until.is_some() { Codec::Lz4 } else { Codec::Zstd };
        let mut rest = &self.frames[..];
        while !rest.is_empty() {
            let gives_way = self.gives_way_until.is_some_and(|end| Instant::now() < end)
                && !slot.wants_room.load(Ordering::Relaxed);
            if gives_way && rest.len() > PIECE {
                std::thread::yield_now();
            }
            let piece;
            (piece, rest) = rest.split_at(if gives_way { piece_of(rest) } else { rest.len() });
            self.writer.append_chunk_as(codec, tap.space, tap.task, piece)?;
        }
        Ok(())
    }
}
