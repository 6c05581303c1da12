//! The private copies, or shadows, of memory that others can write.
//!
//! A shadow holds exactly what a replay has at those addresses. It starts as zeros, and changes
//! only by the guest's own stores and by writes that are logged.

use crate::order::{self, Order};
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

struct Global(UnsafeCell<Vec<Mirror>>);

// SAFETY: only the task that has the turn uses it.
unsafe impl Sync for Global {}

/// In order of address.
static MIRRORS: Global = Global(UnsafeCell::new(Vec::new()));
static EXIST: AtomicBool = AtomicBool::new(false);

fn with<T>(action: impl FnOnce(&mut Vec<Mirror>) -> T) -> T {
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
        let next = with(|all| {
            all.get(all.partition_point(|mirror| mirror.range.end() <= range.start)).copied()
        })?;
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
    let covers = |mirror: &Mirror| {
        u64::from(unit.wrapping_sub(unit_of(mirror.range.start)) % UNITS)
            < mirror.range.length >> UNIT_BITS
    };
    exist() && with(|all| all.iter().any(covers))
}

/// Returns whether there was room for the shadow.
pub fn add(range: Range) -> bool {
    remove(range);
    order::with(Order::forget_permissions);
    with(|all| {
        let mut used: Vec<_> = all.iter().map(|mirror| mirror.shadow_of(mirror.range)).collect();
        used.sort_unstable_by_key(|shadow| shadow.start);
        let fit = |free: Range, other: &Range| {
            if free.overlaps(*other) { Range::new(other.end(), free.length) } else { free }
        };
        let shadow = used.iter().fold(Range::new(SHADOWS.start, range.length), fit);
        if shadow.end() > SHADOWS.end()
            // SAFETY: no other shadow lies there.
            || sys::failed(unsafe { sys::map_zeros(shadow, Protection::READ_WRITE) })
        {
            return false;
        }
        let index = all.partition_point(|mirror| mirror.range.start < range.start);
        all.insert(index, Mirror { range, distance: shadow.start.wrapping_sub(range.start) });
        EXIST.store(true, Ordering::Relaxed);
        true
    })
}

pub fn remove(range: Range) {
    if !overlap(range) {
        return;
    }
    order::with(Order::forget_permissions);
    for gone in within(range) {
        // SAFETY: that part of the shadow is no longer used.
        unsafe { sys::map_zeros(gone.shadow_of(gone.range), Protection(0)) };
    }
    with(|all| {
        let sides = [Range::between(0, range.start), Range::between(range.end(), u64::MAX)];
        let rest = all.iter().flat_map(|mirror| {
            sides.map(|side| Mirror { range: mirror.range.intersection(side), ..*mirror })
        });
        *all = rest.filter(|mirror| !mirror.range.is_empty()).collect();
        EXIST.store(!all.is_empty(), Ordering::Relaxed);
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
