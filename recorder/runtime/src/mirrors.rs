//! The private copies, or shadows, of memory that others can write.
//!
//! A shadow holds exactly what a replay has at those addresses. It starts as zeros, and changes
//! only by the guest's own stores and by writes that are logged.

use crate::order::{self, Order};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};
use retake_runtime::context::{UNIT_BITS, UNITS, unit_of};
use retake_runtime::layout::SHADOWS;
use retake_runtime::sys;
use retake_trace_format::{Protection, Range};

#[derive(Clone, Copy)]
pub struct Mirror {
    pub range: Range,
    /// From an address to its shadow.
    pub distance: u64,
}

impl Mirror {
    fn shadow_of(&self, part: Range) -> Range {
        Range::new(part.start.wrapping_add(self.distance), part.length)
    }

    /// The shadow of a part of it. The borrow must end before guest code runs.
    pub fn shadow(&mut self, part: Range) -> &mut [u8] {
        assert_eq!(self.range.intersection(part), part);
        // SAFETY: `add` mapped the shadow, and only the task that has the turn touches it.
        unsafe {
            core::slice::from_raw_parts_mut(
                self.shadow_of(part).start as *mut u8,
                part.length as usize,
            )
        }
    }
}

/// A mirror of fewer units than this is counted in each of them.
const FEW_UNITS: u64 = 1024;

struct Mirrors {
    by_end: BTreeMap<u64, Mirror>,
    /// For each unit, how many small mirrors have an address in it. Empty until there is one.
    small: Vec<u32>,
    large: Vec<Range>,
    /// No shadow lies here.
    room: Range,
}

impl Mirrors {
    /// Adds a mirror to the units that it covers, or takes it away.
    fn count(&mut self, range: Range, is_added: bool) {
        let units = range.length >> UNIT_BITS;
        if units >= FEW_UNITS {
            self.large.retain(|other| *other != range);
            return self.large.extend(is_added.then_some(range));
        } else if self.small.is_empty() {
            self.small = alloc::vec![0; UNITS as usize];
        }
        for step in 0..units as u32 {
            let count = &mut self.small[((unit_of(range.start) + step) % UNITS) as usize];
            *count = if is_added { *count + 1 } else { *count - 1 };
        }
    }

    fn insert(&mut self, mirror: Mirror) {
        if !mirror.range.is_empty() {
            self.by_end.insert(mirror.range.end(), mirror);
            self.count(mirror.range, true);
        }
    }

    fn first_past(&self, address: u64) -> Option<Mirror> {
        self.by_end.range(address.checked_add(1)?..).next().map(|(_, mirror)| *mirror)
    }

    fn widest_gap(&self) -> Range {
        let mut used: Vec<_> = self.by_end.values().map(|it| it.shadow_of(it.range)).collect();
        used.sort_unstable_by_key(|shadow| shadow.start);
        let starts = [SHADOWS.start].into_iter().chain(used.iter().map(|shadow| shadow.end()));
        let ends = used.iter().map(|shadow| shadow.start).chain([SHADOWS.end()]);
        let gaps = starts.zip(ends).map(|(start, end)| Range::between(start, end));
        gaps.max_by_key(|gap| gap.length).unwrap_or_default()
    }
}

struct Global(UnsafeCell<Mirrors>);

// SAFETY: only the task that has the turn uses it.
unsafe impl Sync for Global {}

static MIRRORS: Global = Global(UnsafeCell::new(Mirrors {
    by_end: BTreeMap::new(),
    small: Vec::new(),
    large: Vec::new(),
    room: SHADOWS,
}));
static EXIST: AtomicBool = AtomicBool::new(false);

fn with<T>(action: impl FnOnce(&mut Mirrors) -> T) -> T {
    // SAFETY: the caller has the turn, and no action in this module comes back here.
    action(unsafe { &mut *MIRRORS.0.get() })
}

#[inline]
pub fn exist() -> bool {
    EXIST.load(Ordering::Relaxed)
}

/// The mirrors that overlap `range`, cut down to it.
pub fn within(mut range: Range) -> impl Iterator<Item = Mirror> {
    core::iter::from_fn(move || {
        let next = with(|all| all.first_past(range.start))?;
        let part = next.range.intersection(range);
        range = Range::between(part.end(), range.end());
        (!part.is_empty()).then_some(Mirror { range: part, ..next })
    })
}

#[inline]
pub fn overlap(range: Range) -> bool {
    exist() && within(range).next().is_some()
}

/// From an address to its shadow, or 0 if it has none.
pub fn distance_of(address: u64) -> u64 {
    within(Range::new(address, 1)).next().map_or(0, |mirror| mirror.distance)
}

/// Whether any address of a unit is mirrored. Checked code is never given such a unit.
#[inline]
pub fn cover_unit(unit: u32) -> bool {
    let covers = |range: &Range| {
        u64::from(unit.wrapping_sub(unit_of(range.start)) % UNITS) < range.length >> UNIT_BITS
    };
    let has_small = |all: &Mirrors| all.small.get(unit as usize).is_some_and(|count| *count > 0);
    exist() && with(|all| has_small(all) || all.large.iter().any(covers))
}

/// Returns whether there was room for the shadow.
pub fn add(range: Range) -> bool {
    remove(range);
    order::with(Order::forget_permissions);
    with(|all| {
        if all.room.length < range.length {
            all.room = all.widest_gap();
        }
        let shadow = Range::new(all.room.start, range.length);
        if all.room.length < range.length
            // SAFETY: no other shadow lies there.
            || sys::failed(unsafe { sys::map_zeros(shadow, Protection::READ_WRITE) })
        {
            return false;
        }
        all.room = Range::between(shadow.end(), all.room.end());
        all.insert(Mirror { range, distance: shadow.start.wrapping_sub(range.start) });
        EXIST.store(true, Ordering::Relaxed);
        true
    })
}

pub fn remove(range: Range) {
    if !overlap(range) {
        return;
    }
    order::with(Order::forget_permissions);
    with(|all| {
        while let Some(mirror) = all.first_past(range.start).filter(|it| it.range.overlaps(range)) {
            all.by_end.remove(&mirror.range.end());
            all.count(mirror.range, false);
            for side in [Range::between(0, range.start), Range::between(range.end(), u64::MAX)] {
                all.insert(Mirror { range: mirror.range.intersection(side), ..mirror });
            }
            let gone = mirror.shadow_of(mirror.range.intersection(range));
            // SAFETY: that part of the shadow is no longer used.
            unsafe { sys::map_zeros(gone, Protection(0)) };
            if gone.end() == all.room.start {
                all.room = Range::between(gone.start, all.room.end());
            }
        }
        EXIST.store(!all.by_end.is_empty(), Ordering::Relaxed);
    });
}

/// A write has been logged.
pub fn note(address: u64, bytes: &[u8]) {
    for mut mirror in within(Range::new(address, bytes.len() as u64)) {
        let part = mirror.range;
        mirror
            .shadow(part)
            .copy_from_slice(&bytes[(part.start - address) as usize..][..part.length as usize]);
    }
}
