//! Writing to a file changes its mappings, private ones too, in every process.
//!
//! The writer publishes the range. Each address space logs what its own mappings then hold at
//! its next system call, which is before it can have learnt of the write in any orderly way.

use crate::mirrors;
use crate::protocol::RECENT_CHANGES;
use crate::supervisor::shared;
use crate::syscalls::for_guest;
use crate::task::Task;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use retake_runtime::layout::{page_down, page_up};
use retake_runtime::regions::Region;
use retake_trace_format::Range;

/// Larger regions are reservations, such as a sanitizer's shadow, and take too long to read.
const MAX_RELOGGED: u64 = 1 << 30;

/// For a change of size: everything from `offset` on.
pub fn from(offset: u64) -> Range {
    Range::between(offset, u64::MAX)
}

/// Stands for a process's memory, as a file whose offsets are addresses.
pub fn memory_identity(pid: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&pid.to_le_bytes())
}

#[inline]
pub fn may_be_mapped(identity: u64) -> bool {
    shared().file_bucket(identity).load(SeqCst) != 0
}

/// Says that these offsets of a file have changed.
pub fn publish(identity: u64, offsets: Range) {
    if !may_be_mapped(identity) {
        return;
    }
    let shared = shared();
    let bucket = shared.file_bucket(identity);
    // Whoever sees the new count must find the bucket marked, so its number is guessed first.
    let mut number = shared.change_count.load(SeqCst);
    loop {
        bucket.fetch_max(number + 2, SeqCst);
        match shared.change_count.compare_exchange(number, number + 1, SeqCst, SeqCst) {
            Ok(_) => break,
            Err(later) => number = later,
        }
    }
    let change = &shared.recent_changes[number as usize % RECENT_CHANGES];
    change.written.store(0, SeqCst);
    change.identity.store(identity, Release);
    change.start.store(offsets.start, Release);
    change.length.store(offsets.length, Release);
    change.written.store(number + 1, Release);
}

/// `None` if that change is still being written, or has been overwritten.
fn recent(number: u64) -> Option<(u64, Range)> {
    let change = &shared().recent_changes[number as usize % RECENT_CHANGES];
    let is_there = || (change.written.load(Acquire) == number + 1).then_some(());
    is_there()?;
    let offsets = Range::new(change.start.load(Acquire), change.length.load(Acquire));
    let identity = change.identity.load(Acquire);
    is_there().map(|()| (identity, offsets))
}

impl Task {
    #[inline]
    pub fn is_behind_on_files(&mut self) -> bool {
        shared().change_count.load(Acquire) != self.space().changes_seen
    }

    /// Adds the changes since last time to the task's latest event.
    #[inline]
    pub fn catch_up_with_files(&mut self) {
        let count = shared().change_count.load(Acquire);
        let seen = core::mem::replace(&mut self.space().changes_seen, count);
        if seen != count {
            self.log_changes(seen..count);
        }
    }

    fn log_foreign_writes(&mut self, numbers: core::ops::Range<u64>) {
        let own = memory_identity(for_guest(libc::SYS_getpid, [0; 6]) as u64);
        if shared().file_bucket(own).load(SeqCst) < numbers.start + 2 {
            return;
        }
        self.stop_the_others();
        for change in numbers.map(recent) {
            match change {
                Some((identity, range)) if identity == own => self.poked(range),
                Some(_) => {}
                None => return self.log_writable_memory(),
            }
        }
    }

    fn log_writable_memory(&mut self) {
        for (range, region) in self.all_regions() {
            if region.protection.writable() && !region.shared && range.length <= MAX_RELOGGED {
                self.poked(range);
            }
        }
    }

    /// All, if it is no longer known which files were changed.
    fn regions_of_changes(&mut self, numbers: core::ops::Range<u64>) -> Vec<(Range, Region)> {
        let files: Option<BTreeSet<_>> = numbers.map(|it| Some(recent(it)?.0)).collect();
        let regions = self.space().engine.regions();
        match files {
            Some(files) => files.into_iter().flat_map(|file| regions.of_file(file)).collect(),
            None => regions.all().collect(),
        }
    }

    #[cold]
    fn log_changes(&mut self, numbers: core::ops::Range<u64>) {
        self.log_foreign_writes(numbers.clone());
        for (range, region) in self.regions_of_changes(numbers.clone()) {
            let Some(view) = region.file.filter(|_| !mirrors::overlap(range)) else { continue };
            if shared().file_bucket(view.identity).load(SeqCst) < numbers.start + 2 {
                continue;
            }
            self.stop_the_others();
            let mapped = Range::new(range.start.wrapping_sub(view.origin), range.length);
            for number in numbers.clone() {
                let Some((identity, offsets)) = recent(number) else {
                    self.log_contents(range, &region);
                    break;
                };
                let changed = offsets.intersection(mapped);
                if identity != view.identity || changed.is_empty() {
                    continue;
                }
                let changed = Range::new(changed.start.wrapping_add(view.origin), changed.length);
                if offsets.end() == u64::MAX || !region.protection.readable() {
                    let pages = Range::between(page_down(changed.start), page_up(changed.end()));
                    self.log_contents(pages, &region);
                } else {
                    self.space().engine.invalidate(changed);
                    self.mark_stale(range);
                    self.log.memory(changed);
                }
            }
        }
    }
}
