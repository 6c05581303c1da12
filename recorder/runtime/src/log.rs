//! A task's end of its ring. Each record is committed as it is written.

use crate::protocol::{RING_SIZE, Slot};
use crate::supervisor::{is_let_go, shared};
use crate::{audit, mirrors, order};
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering;
use retake_runtime::{memory, sys};
use retake_trace_format::Range;
use retake_trace_format::record::{Effect, MAX_DATA, Record};

/// No frame is longer than its data and this.
const FRAME_OVERHEAD: usize = 256;
/// The supervisor is woken each time this much has been written.
const BELL_INTERVAL: u64 = RING_SIZE as u64 / 2;

/// Only its task uses it, but also from the midst of writing another record's data.
#[derive(Default)]
pub struct Cursor {
    slot: Cell<Option<&'static Slot>>,
    head: Cell<u64>,
    /// Frames that end below this neither wrap around, nor overtake the supervisor, nor are due
    /// to wake it.
    clear_until: Cell<u64>,
    last_bell: Cell<u64>,
}

impl Cursor {
    /// Even if the process has been let go.
    #[inline]
    pub fn slot(&self) -> Option<&'static Slot> {
        self.slot.get()
    }
}

#[derive(Clone, Copy)]
pub struct Log(pub &'static Cursor);

impl Log {
    pub fn open(self, slot: Option<&'static Slot>) {
        self.0.slot.set(slot);
        for word in [&self.0.head, &self.0.clear_until, &self.0.last_bell] {
            word.set(0);
        }
    }

    /// `None` once the process has been let go.
    #[inline]
    pub fn slot(self) -> Option<&'static Slot> {
        self.0.slot.get().filter(|_| !is_let_go())
    }

    #[inline(always)]
    pub fn commit(self, slot: &Slot, length: usize) {
        self.0.head.update(|head| head + length as u64);
        slot.head.store(self.0.head.get(), Ordering::Release);
    }

    /// `data` is at least the length of the bytes that the record borrows.
    #[inline]
    pub fn push(self, record: &Record, data: usize) {
        let Some(slot) = self.slot() else { return };
        let bound = data + FRAME_OVERHEAD;
        // SAFETY: encoding logs nothing.
        match unsafe { self.room(slot, bound) } {
            Some(room) => self.commit(slot, record.encode(room).expect("a record fits its bound")),
            None => self.push_slowly(slot, record, bound),
        }
    }

    /// The next `length` bytes of the task's ring, if they can be had with no more ado.
    ///
    /// # Safety
    /// Nothing else is logged while they are in use.
    #[inline(always)]
    pub unsafe fn room<'a>(self, slot: &Slot, length: usize) -> Option<&'a mut [u8]> {
        if self.0.head.get() + length as u64 > self.0.clear_until.get() {
            return None;
        }
        let offset = self.0.head.get() as usize % RING_SIZE;
        // SAFETY: `clear_until` says that these bytes are inside the ring, and free.
        Some(unsafe {
            core::slice::from_raw_parts_mut(slot.ring.get().cast::<u8>().add(offset), length)
        })
    }

    #[inline(never)]
    fn push_slowly(self, slot: &Slot, record: &Record, bound: usize) {
        let mut buffer = [0; MAX_DATA + FRAME_OVERHEAD];
        let length = record.encode(&mut buffer[..bound]).expect("a record fits its bound");
        let Some(free_until) = self.wait_for_room(slot, length as u64) else { return };
        let offset = self.0.head.get() as usize % RING_SIZE;
        let (first, wrapped) = buffer[..length].split_at(length.min(RING_SIZE - offset));
        let ring = slot.ring.get().cast::<u8>();
        // SAFETY: both parts are inside the ring, and the supervisor has finished with them.
        unsafe {
            ring.add(offset).copy_from_nonoverlapping(first.as_ptr(), first.len());
            ring.copy_from_nonoverlapping(wrapped.as_ptr(), wrapped.len());
        }
        self.commit(slot, length);
        if self.0.head.get() + bound as u64 > self.0.last_bell.get() + BELL_INTERVAL {
            self.ring_bell();
        }
        let wrap = (self.0.head.get() + 1).next_multiple_of(RING_SIZE as u64);
        self.0.clear_until.set(free_until.min(wrap).min(self.0.last_bell.get() + BELL_INTERVAL));
    }

    fn ring_bell(self) {
        self.0.last_bell.set(self.0.head.get());
        let doorbell = &shared().doorbell.0;
        if doorbell.swap(1, Ordering::SeqCst) == 0 {
            sys::futex_wake(sys::input(doorbell), 1);
        }
    }

    /// Returns how far the ring is free, or `None` if the process was let go meanwhile.
    fn wait_for_room(self, slot: &Slot, length: u64) -> Option<u64> {
        while !is_let_go() {
            let drained = slot.drained.load(Ordering::Acquire);
            let free_until = slot.tail.0.load(Ordering::Acquire) + RING_SIZE as u64;
            if self.0.head.get() + length <= free_until {
                return Some(free_until);
            }
            slot.wants_room.store(true, Ordering::SeqCst);
            self.ring_bell();
            sys::futex_wait(&slot.drained, drained, 50);
        }
        None
    }

    /// For an effect that borrows no bytes.
    pub fn effect(self, effect: Effect) {
        self.push(&Record::Effect(effect), 0);
        if audit::is_on() {
            audit::note_effect(&effect);
        }
    }

    /// `bytes` has at most [`MAX_DATA`] of them.
    #[inline]
    pub fn data<'a>(self, bytes: &'a [u8], effect: impl FnOnce(&'a [u8]) -> Effect<'a>) {
        self.push(&Record::Effect(effect(bytes)), bytes.len());
    }

    #[inline]
    pub fn write(self, address: u64, bytes: &[u8]) {
        let range = Range::new(address, bytes.len() as u64);
        let is_mirrored = mirrors::overlap(range);
        if is_mirrored {
            // The task may only have read it, but the shadow and a replay's memory change.
            order::with(|order| order.claim_for_runtime(range, true));
        }
        self.data(bytes, |bytes| Effect::Write { address, bytes });
        if is_mirrored {
            mirrors::note(address, bytes);
        }
        if audit::is_on() {
            audit::note_write(address, bytes);
        }
    }

    /// Logs what guest memory holds, except for pages that cannot be read. It gives up at a long
    /// run of those, since a wild length can be any size.
    pub fn memory(self, range: Range) {
        const SMALL: usize = 512;
        // Reserving a large buffer probes each of its pages.
        if range.length <= SMALL as u64 {
            self.memory_through(range, &mut [MaybeUninit::uninit(); SMALL]);
        } else {
            self.much_memory(range);
        }
    }

    #[inline(never)]
    fn much_memory(self, range: Range) {
        let mut room = [MaybeUninit::uninit(); MAX_DATA];
        for start in (range.start..range.end()).step_by(MAX_DATA) {
            let piece = Range::new(start, MAX_DATA as u64).intersection(range);
            if self.slot().is_none() || !self.memory_through(piece, &mut room) {
                break;
            }
        }
    }

    /// Returns whether any of it could be read.
    #[inline]
    fn memory_through(self, range: Range, room: &mut [MaybeUninit<u8>]) -> bool {
        let mut log = |part: Range| {
            let read = memory::read_into(part.start, &mut room[..part.length as usize]);
            read.map(|bytes| self.write(part.start, bytes)).is_ok()
        };
        range.is_empty() || log(range) || memory::pages(range).filter(|page| log(*page)).count() > 0
    }
}
