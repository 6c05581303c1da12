//! Keeps the engine's map and the log in step with the address space.

use crate::protocol::{FileStatus, Request};
use crate::supervisor::{self, shared};
use crate::task::Task;
use crate::{clock, mirrors};
use alloc::vec::Vec;
use retake_runtime::regions::{FileView, Region};
use retake_runtime::{Coverage, layout, memory, sys};
use retake_trace_format::record::{Effect, FileSlice, Mapping};
use retake_trace_format::{FileId, PAGE, Protection, Range};

/// Larger regions are left out of the memory digest. They are reservations, such as a
/// sanitizer's shadow, and even asking which of their pages exist takes too long.
const MAX_DIGESTED: u64 = 16 << 30;
/// The same, when every page must be read.
const MAX_DIGESTED_WITH_SWAP: u64 = 256 << 20;

pub fn zeros_like(region: &Region) -> Mapping {
    Mapping {
        protection: region.protection,
        shared: region.shared,
        grows_down: region.grows_down,
        file: None,
    }
}

/// The snapshot that holds `length` bytes from `offset` of an open, regular file.
pub fn snapshot(fd: u64, status: &FileStatus, offset: u64, length: u64) -> Option<FileSlice> {
    shared().watch_file(status.identity());
    if let Some(id) = shared().find_snapshot(status.version()) {
        return Some(FileSlice { id, offset });
    }
    let [id, start] = supervisor::ask(Request::Snapshot, [fd, offset, length])?;
    Some(FileSlice { id: FileId(id as u32), offset: offset - start })
}

/// Whether a new mapping is large, and mostly of holes. A snapshot would be as long.
pub fn is_sparse(fd: u64, stat: &libc::stat, range: Range, origin: u64) -> bool {
    const LARGE: u64 = 16 << 20;
    let covered = range.length.min(stat.st_size as u64);
    // A file system that compresses has few blocks too.
    covered >= LARGE
        && (stat.st_blocks as u64).saturating_mul(512) < covered / 4
        && data_in(fd, range, origin).map(|part| part.length).sum::<u64>() < covered / 4
}

/// The pages of a new mapping that are not holes in its file, which would begin at `origin`.
pub fn data_in(fd: u64, range: Range, origin: u64) -> impl Iterator<Item = Range> {
    let mut rest = range;
    core::iter::from_fn(move || {
        let found = supervisor::ask(Request::NextData, [fd, rest.start.wrapping_sub(origin), 0]);
        let part = match found {
            Some([start, end]) => {
                let [start, end] = [layout::page_down(start), layout::page_up(end)];
                Range::new(origin.wrapping_add(start), end - start).intersection(rest)
            }
            None => rest,
        };
        rest = Range::between(part.end(), range.end());
        (!part.is_empty()).then_some(part)
    })
}

impl Task {
    pub fn regions_in(&mut self, range: Range) -> Vec<(Range, Region)> {
        self.space().engine.regions().within(range).collect()
    }

    pub fn all_regions(&mut self) -> Vec<(Range, Region)> {
        self.space().engine.regions().all().collect()
    }

    pub fn mapped(&mut self, range: Range, mapping: Mapping, file: Option<FileView>) {
        mirrors::remove(range);
        self.space().engine.map_as_logged(range, &mapping, file);
        self.log.effect(Effect::Map { range, mapping });
    }

    pub fn unmapped(&mut self, range: Range) {
        if !range.is_empty() {
            clock::avoid(range);
            mirrors::remove(range);
            self.space().engine.unmap(range);
            self.log.effect(Effect::Unmap { range });
        }
    }

    /// Logs whole pages of one region as data, because no snapshot holds what they do.
    pub fn log_contents(&mut self, range: Range, region: &Region) {
        self.log_contents_within(range, region, [range].into_iter());
    }

    /// The same, where all but `parts` is known to hold zeros.
    pub fn log_contents_within(
        &mut self,
        range: Range,
        region: &Region,
        parts: impl Iterator<Item = Range>,
    ) {
        self.space().engine.invalidate(range);
        self.mark_stale(range);
        self.log.effect(Effect::Map { range, mapping: zeros_like(region) });
        let protect = |protection: Protection| {
            if !region.protection.readable() {
                // SAFETY: the range is the guest's, and ends up as it was.
                unsafe {
                    sys::call(libc::SYS_mprotect, [range.start, range.length, protection.0.into()])
                };
            }
        };
        protect(Protection::from_bits(libc::PROT_READ as u64));
        let mut page = [0; PAGE as usize];
        for address in parts.flat_map(|part| (part.start..part.end()).step_by(PAGE as usize)) {
            // Only the file's end makes a page unreadable.
            if self.log.slot().is_none() || memory::read(address, &mut page).is_err() {
                break;
            } else if page.iter().any(|byte| *byte != 0) {
                self.log.write(address, &page);
            }
        }
        protect(region.protection);
    }

    pub fn mark_stale(&mut self, range: Range) {
        self.space().engine.update(range, |region| {
            if let Some(view) = &mut region.file {
                view.stale = true;
            }
        });
    }

    /// The kernel grows a stack without a word. Brings the map up to date if `address` lies
    /// just below one, and returns whether it is mapped now.
    pub fn follow_stack(&mut self, address: u64) -> bool {
        let Some((gap, stack)) = self.space().engine.regions().stack_gap(address) else {
            return false;
        };
        let (mut unmapped_below, mut mapped_from) = (gap.start, gap.end());
        while unmapped_below < mapped_from {
            let middle = layout::page_down(unmapped_below.midpoint(mapped_from));
            let arguments = [middle, gap.end() - middle, libc::MS_ASYNC as u64];
            // SAFETY: with this flag, msync only checks that the whole range is mapped.
            if unsafe { sys::call(libc::SYS_msync, arguments) } == 0 {
                mapped_from = middle;
            } else {
                unmapped_below = middle + PAGE;
            }
        }
        self.space().engine.map(Range::between(mapped_from, gap.end()), stack);
        mapped_from <= address
    }

    pub fn follow_stacks(&mut self) {
        for (range, _) in self.all_regions().iter().filter(|(_, region)| region.grows_down) {
            self.follow_stack(range.start.saturating_sub(1));
        }
    }

    /// Logs a digest of all private memory that the guest may have written.
    pub fn log_memory_digests(&mut self) {
        if self.log.slot().is_none() {
            return;
        }
        self.follow_stacks();
        for (range, region) in self.all_regions() {
            let is_covered = region.was_writable && region.protection.readable() && !region.shared;
            if !is_covered || range.length > MAX_DIGESTED {
                continue;
            }
            let regions = self.space().engine.regions();
            let mut digest = regions.digest(range, Coverage::Resident);
            if swap_is_in_use() {
                if range.length > MAX_DIGESTED_WITH_SWAP {
                    continue;
                }
                digest = regions.digest(range, Coverage::All);
            }
            self.log.effect(Effect::MemoryDigest { range, digest });
        }
    }
}

pub fn swap_is_in_use() -> bool {
    // SAFETY: zeros are a valid `sysinfo`, which is all that the kernel writes.
    unsafe {
        let mut system: libc::sysinfo = core::mem::zeroed();
        sys::call(libc::SYS_sysinfo, [sys::output(&mut system)]);
        system.freeswap != system.totalswap
    }
}
