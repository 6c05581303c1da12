//! The stored bundles that the supervisor puts in the shared segment, and the misses by which it
//! learns what they lack.

use crate::protocol::{OwnLine, Request};
use crate::supervisor::{self, shared};
use alloc::boxed::Box;
use core::sync::atomic::{AtomicU64, Ordering};
use retake_runtime::bundle::{Head, Recipe};
use retake_runtime::layout::SHARED;
use retake_runtime::{Flavour, Shelf};
use retake_trace_format::record::FileSlice;
use retake_trace_format::{FileId, PAGE, Range};
use xxhash_rust::xxh3::xxh3_64;

const SHELVES: usize = 1 << 12;
const PROBES: usize = 8;
const MISSES: u64 = 1 << 18;

/// Valid when zeroed.
#[repr(C)]
pub struct Library {
    /// For each: a [`Wanted::key`], and its bundle's page in the segment above its length.
    shelves: [(AtomicU64, AtomicU64); SHELVES],
    miss_count: OwnLine<AtomicU64>,
    /// A ring, which loses misses if it is not read in time. Each is one more than its shelf, above a
    /// bit that says whether it was indirect, above its offset.
    misses: [AtomicU64; MISSES as usize],
}

/// The code for which a runtime wants a shelf, as the arguments of a [`Request::Shelf`].
#[derive(Clone, Copy)]
pub struct Wanted(pub [u64; 3]);

impl Wanted {
    fn new(file: FileSlice, recipe: &Recipe) -> Self {
        let what = u64::from(file.id.0) | (recipe.flavour as u64) << 32;
        Self([what, (file.offset / PAGE) << 24 | (recipe.range.length / PAGE), recipe.range.start])
    }

    pub fn unpack(self) -> Option<(FileSlice, Range, Flavour)> {
        let Self([what, pages, address]) = self;
        let file = FileSlice { id: FileId(what as u32), offset: (pages >> 24) * PAGE };
        let flavour = *Flavour::ALL.get((what >> 32) as usize)?;
        Some((file, Range::new(address, pages % (1 << 24) * PAGE), flavour))
    }

    /// Never 0.
    fn key(self) -> u64 {
        xxh3_64(self.0.map(u64::to_le_bytes).as_flattened()).max(1)
    }
}

impl Library {
    /// The first of the shelves that `wanted` could have whose key is `key`.
    fn probe(&self, wanted: Wanted, key: u64) -> Option<usize> {
        let start = wanted.key() as usize % SHELVES;
        let mut places = (start..start + PROBES).map(|index| index % SHELVES);
        places.find(|index| self.shelves[*index].0.load(Ordering::Acquire) == key)
    }

    pub fn find(&self, wanted: Wanted) -> Option<usize> {
        self.probe(wanted, wanted.key())
    }

    /// This and the next three are for the supervisor.
    pub fn free_shelf(&self, wanted: Wanted) -> Option<usize> {
        self.probe(wanted, 0)
    }

    pub fn label(&self, shelf: usize, wanted: Wanted) {
        self.shelves[shelf].0.store(wanted.key(), Ordering::Release);
    }

    /// `place` counts from the segment's start, begins a page, and never changes again.
    pub fn stock(&self, shelf: usize, place: Range) {
        self.shelves[shelf].1.store((place.start / PAGE) << 32 | place.length, Ordering::Release);
    }

    /// The misses since `seen`, which it moves on, each with its shelf.
    pub fn take_misses(&self, seen: &mut u64) -> impl Iterator<Item = (usize, Head)> + use<'_> {
        let count = self.miss_count.0.load(Ordering::Acquire);
        let first = core::mem::replace(seen, count).max(count.saturating_sub(MISSES));
        (first..count).filter_map(|number| {
            let word = self.misses[(number % MISSES) as usize].swap(0, Ordering::Relaxed);
            let head = Head::new(word as u32, word >> 32 & 1 != 0);
            Some((((word >> 33) as usize).checked_sub(1)?, head))
        })
    }
}

struct SharedShelf(usize);

impl Shelf for SharedShelf {
    fn bundle(&self) -> Option<&'static [u8]> {
        let word = shared().library.shelves[self.0].1.load(Ordering::Acquire);
        let (start, length) = (SHARED.start + (word >> 32) * PAGE, word as u32 as usize);
        // SAFETY: the supervisor has filled that part of the segment, and leaves it alone.
        (length != 0).then(|| unsafe { core::slice::from_raw_parts(start as *const u8, length) })
    }

    fn miss(&self, head: Head) {
        let library = &shared().library;
        let number = library.miss_count.0.fetch_add(1, Ordering::Relaxed);
        let word = (self.0 as u64 + 1) << 33 | u64::from(head.is_indirect) << 32;
        library.misses[(number % MISSES) as usize]
            .store(word | u64::from(head.offset), Ordering::Relaxed);
    }
}

/// Only the first process to run some code has to ask.
pub(crate) fn open(file: FileSlice, recipe: &Recipe) -> Option<Box<dyn Shelf>> {
    let (library, wanted) = (&shared().library, Wanted::new(file, recipe));
    let asked = || supervisor::ask(Request::Shelf, wanted.0).and_then(|_| library.find(wanted));
    Some(Box::new(SharedShelf(library.find(wanted).or_else(asked)?)))
}
