//! Calls that change the address space.

use super::{Invocation, for_guest};
use crate::descriptors::{self, is_regular, memory_device};
use crate::mappings::{data_in, is_sparse, snapshot, zeros_like};
use crate::protocol::FileStatus;
use crate::task::Task;
use crate::{clock, mirrors};
use retake_runtime::layout::{RESERVED, USER_END, page_down, page_up};
use retake_runtime::regions::{FileView, Region};
use retake_runtime::sys::{self, failed};
use retake_trace_format::record::{Effect, Mapping};
use retake_trace_format::{PAGE, Protection, Range};

pub const NO_MEMORY: i64 = sys::error(libc::ENOMEM);
const ZERO_DEVICE: u32 = 5;

pub fn pages(start: u64, length: u64) -> Range {
    Range::new(start, page_up(length))
}

/// The kernel works through a range in order, and keeps what it did before the mapping that it
/// refuses. It does not say which that was, so this repeats the call on parts of `refused`.
pub fn accepted_prefix(refused: Range, mut is_accepted: impl FnMut(Range) -> bool) -> Range {
    let prefix = |pages| Range::new(refused.start, pages * PAGE);
    // A range that ends beyond the user's addresses may have been refused for that alone.
    let (mut good, mut bad) = (0, if refused.end() > USER_END { 0 } else { refused.length / PAGE });
    while good + 1 < bad {
        let middle = good.midpoint(bad);
        *(if is_accepted(prefix(middle)) { &mut good } else { &mut bad }) = middle;
    }
    prefix(good)
}

/// The translator must read code, which protection keys would otherwise forbid.
fn readable_if_executable(protection: u64) -> u64 {
    protection | if protection & libc::PROT_EXEC as u64 != 0 { libc::PROT_READ as u64 } else { 0 }
}

/// A file such as the C library's locale data, which nobody is expected to write. It is stored
/// once, and costs nothing to read.
fn is_system_file(fd: u64, stat: &libc::stat) -> bool {
    const SETTLED_SECONDS: u64 = 60;
    is_regular(stat)
        && stat.st_uid == 0
        && stat.st_mode & 0o026 == 0o004
        && (stat.st_mtime as u64).saturating_add(SETTLED_SECONDS) < clock::wall() / 1_000_000_000
        && descriptors::query(fd, libc::F_GETFL) as i32 & libc::O_ACCMODE == libc::O_RDONLY
}

impl Task {
    /// Whether the guest wants the runtime's own addresses.
    fn intrudes(&mut self, range: Range) -> bool {
        let intrudes = range.overlaps(RESERVED);
        if intrudes {
            self.notice("reserved-addresses", format_args!(
                "a mapping at {:#x} failed with ENOMEM, because Retake lives from {:#x} to {:#x}",
                range.start, RESERVED.start, RESERVED.end()
            ));
        }
        intrudes
    }

    /// Whether mapping `length` more bytes would pass `RLIMIT_AS` or, for data, `RLIMIT_DATA`.
    fn passes_limit(&mut self, length: u64, is_data: bool) -> bool {
        let [[space_limit, _], [data_limit, _]] = self.process.limits.get();
        let totals = self.space().engine.regions().totals();
        totals.all.saturating_add(length) > space_limit
            || (is_data && totals.data.saturating_add(length) > data_limit)
    }

    pub fn mmap(&mut self, invocation: &Invocation) {
        let [hint, length, protection, flags, fd, offset] = invocation.arguments;
        let locking = self.space().locking;
        let flags = flags | locking.map_flags();
        let has = |flag: i32| flags & flag as u64 != 0;
        let shared = has(libc::MAP_SHARED);
        let mapping = Mapping {
            protection: Protection::from_bits(protection),
            shared,
            grows_down: has(libc::MAP_GROWSDOWN),
            file: None,
        };
        let wanted = pages(hint, length);
        let is_fixed = has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE);
        let replaced: u64 = match is_fixed {
            true => self.space().engine.regions().within(wanted).map(|(part, _)| part.length).sum(),
            false => 0,
        };
        let is_data = mapping.protection.writable() && !shared;
        let result = match (is_fixed && self.intrudes(wanted))
            || self.passes_limit(wanted.length - replaced, is_data)
        {
            true => NO_MEMORY,
            false => for_guest(
                libc::SYS_mmap,
                [hint, length, readable_if_executable(protection), flags, fd, offset],
            ),
        };
        self.complete(invocation, result);
        if failed(result) {
            return;
        }
        let range = pages(result as u64, length);
        clock::avoid(range);
        locking.apply(range);
        let stat =
            (!has(libc::MAP_ANONYMOUS)).then(|| descriptors::status(libc::SYS_fstat, fd)).flatten();
        let Some(stat) = stat.filter(|stat| memory_device(stat) != Some(ZERO_DEVICE)) else {
            if !(shared && self.mirror(range, Region::new(&mapping, None))) {
                self.mapped(range, mapping, None);
            }
            return;
        };
        let status = FileStatus(&stat);
        let view = FileView::new(status.identity(), range.start.wrapping_sub(offset));
        if shared
            && !is_system_file(fd, &stat)
            && self.mirror(range, Region::new(&mapping, Some(view)))
        {
            return;
        }
        if is_regular(&stat) && is_sparse(fd, &stat, range, view.origin) {
            let region = Region::new(&mapping, Some(view));
            crate::supervisor::shared().watch_file(view.identity);
            mirrors::remove(range);
            self.space().engine.map(range, region);
            return self.log_contents_within(range, &region, data_in(fd, range, view.origin));
        }
        match is_regular(&stat).then(|| snapshot(fd, &status, offset, range.length)).flatten() {
            Some(slice) => self.mapped(range, Mapping { file: Some(slice), ..mapping }, Some(view)),
            None => self.mapped_as_data(range, Region::new(&mapping, Some(view))),
        }
    }

    pub fn mapped_shared(&mut self, range: Range, region: Region) {
        if !self.mirror(range, region) {
            self.mapped_as_data(range, region);
        }
    }

    fn mapped_as_data(&mut self, range: Range, region: Region) {
        mirrors::remove(range);
        self.space().engine.map(range, region);
        self.log_contents(range, &region);
    }

    pub fn munmap(&mut self, invocation: &Invocation) {
        let range = pages(invocation.arguments[0], invocation.arguments[1]);
        let unmap =
            |part: Range| for_guest(libc::SYS_munmap, [part.start, part.length, 0, 0, 0, 0]);
        if !range.overlaps(RESERVED) {
            let result = for_guest(libc::SYS_munmap, invocation.arguments);
            self.complete(invocation, result);
            return self.unmapped(if result == 0 { range } else { Range::default() });
        }
        self.complete(invocation, 0);
        for part in [
            Range::between(range.start, RESERVED.start),
            Range::between(RESERVED.end(), range.end()),
        ] {
            if !part.is_empty() && unmap(part) == 0 {
                self.unmapped(part);
            }
        }
    }

    pub fn mprotect(&mut self, invocation: &Invocation) {
        let mut arguments = invocation.arguments;
        let [start, length, bits, ..] = arguments;
        let mut range = pages(start, length);
        self.follow_stack(start);
        arguments[2] = readable_if_executable(bits);
        let result = if range.overlaps(RESERVED) {
            NO_MEMORY
        } else {
            for_guest(invocation.number, arguments)
        };
        self.complete(invocation, result);
        let regions = self.space().engine.regions();
        if bits & libc::PROT_GROWSDOWN as u64 != 0
            && let Some((stack, _)) = regions.at(start)
        {
            range = Range::between(stack.start, range.end());
        }
        // At a hole the kernel gives up, and keeps what it has done.
        let mapped = regions.mapped_prefix(range);
        let done = match -result as i32 {
            0 => mapped,
            libc::ENOMEM if mapped != range && !range.overlaps(RESERVED) => mapped,
            libc::EACCES => accepted_prefix(mapped, |prefix| {
                (arguments[0], arguments[1]) = (prefix.start, prefix.length);
                for_guest(invocation.number, arguments) == 0
            }),
            _ => Range::default(),
        };
        if !done.is_empty() {
            let protection = Protection::from_bits(bits);
            self.space().engine.protect(done, protection);
            self.log.effect(Effect::Protect { range: done, protection });
        }
    }

    pub fn mremap(&mut self, invocation: &Invocation) {
        let [start, old_length, new_length, flags, wanted, _] = invocation.arguments;
        let has = |flag: i32| flags & flag as u64 != 0;
        let old = pages(start, old_length);
        self.follow_stack(start);
        let source = self.space().engine.regions().at(start);
        let growth = page_up(new_length).saturating_sub(old.length);
        let result = if old.overlaps(RESERVED) || RESERVED.contains(start) {
            sys::error(libc::EFAULT)
        } else if (has(libc::MREMAP_FIXED) && self.intrudes(pages(wanted, new_length)))
            || self.passes_limit(growth, true)
        {
            NO_MEMORY
        } else {
            for_guest(libc::SYS_mremap, invocation.arguments)
        };
        self.complete(invocation, result);
        let (false, Some((_, region))) = (failed(result), source) else { return };

        let new = pages(result as u64, new_length);
        let distance = new.start.wrapping_sub(start);
        let file =
            region.file.map(|view| FileView { origin: view.origin.wrapping_add(distance), ..view });
        if mirrors::overlap(Range::new(start, 1)) {
            self.unmapped(if has(libc::MREMAP_DONTUNMAP) { Range::default() } else { old });
            return self.mapped_shared(new, Region { file, ..region });
        }
        mirrors::remove(new);
        let kept = Range::new(start, old.length.min(new.length));
        self.unmapped(Range::between(kept.end(), old.end()));
        if new.start != start && !kept.is_empty() {
            clock::avoid(kept);
            self.space().engine.relocate(kept, new.start);
            self.log.effect(Effect::Move { range: kept, to: new.start });
        }
        if has(libc::MREMAP_DONTUNMAP) {
            self.extended(kept, region);
        }
        self.extended(
            Range::between(new.start + kept.length, new.end()),
            Region { file, ..region },
        );
    }

    /// `range` has become more of `region`.
    fn extended(&mut self, range: Range, region: Region) {
        if range.is_empty() {
            return;
        } else if region.file.is_some() || region.shared {
            return self.mapped_as_data(range, region);
        }
        self.space().engine.map(range, region);
        self.log.effect(Effect::Map { range, mapping: zeros_like(&region) });
    }

    pub fn brk(&mut self, invocation: &Invocation) {
        let old = page_up(self.space().heap_end);
        let growth = page_up(invocation.arguments[0]).saturating_sub(old);
        let wanted = if growth != 0 && self.passes_limit(growth, true) {
            0
        } else {
            invocation.arguments[0]
        };
        let result = for_guest(libc::SYS_brk, [wanted, 0, 0, 0, 0, 0]);
        self.complete(invocation, result);
        self.space().heap_end = result as u64;
        let new = page_up(result as u64);
        if new > old {
            let mapping = Mapping {
                protection: Protection::READ_WRITE,
                shared: false,
                grows_down: false,
                file: None,
            };
            self.space().locking.apply(Range::between(old, new));
            self.mapped(Range::between(old, new), mapping, None);
        }
        self.unmapped(Range::between(new, old));
    }

    pub fn shmat(&mut self, invocation: &Invocation) {
        const SIZE_WORD: usize = 6;
        let [segment, wanted, flags, ..] = invocation.arguments;
        let mut description = [0u64; 14];
        // SAFETY: that is the size of a `shmid64_ds`.
        unsafe {
            sys::call(
                libc::SYS_shmctl,
                [segment, libc::IPC_STAT as u64, sys::output(&mut description)],
            )
        };
        let size = description[SIZE_WORD];
        let result = match wanted != 0 && self.intrudes(pages(wanted, size)) {
            true => NO_MEMORY,
            false => for_guest(libc::SYS_shmat, invocation.arguments),
        };
        self.complete(invocation, result);
        if failed(result) {
            return;
        }
        let has = |flag: i32| u8::from(flags & flag as u64 != 0);
        let protection = Protection(3 - 2 * has(libc::SHM_RDONLY) + 4 * has(libc::SHM_EXEC));
        let mapping = Mapping { protection, shared: true, grows_down: false, file: None };
        let view = FileView { stale: true, ..FileView::new(segment, result as u64) };
        self.mapped_shared(pages(result as u64, size), Region::new(&mapping, Some(view)));
    }

    pub fn shmdt(&mut self, invocation: &Invocation) {
        let start = invocation.arguments[0];
        let result = if RESERVED.contains(start) {
            sys::error(libc::EINVAL)
        } else {
            for_guest(libc::SYS_shmdt, invocation.arguments)
        };
        self.complete(invocation, result);
        for (range, region) in self.all_regions() {
            if result == 0 && region.shared && region.file.is_some_and(|view| view.origin == start)
            {
                self.unmapped(range);
            }
        }
    }

    /// Only shared mappings can be rearranged, so whatever they then hold is logged as it is read.
    pub fn remap_file_pages(&mut self, invocation: &Invocation) {
        let [start, length, _, page, ..] = invocation.arguments;
        let range = Range::new(page_down(start), page_down(length));
        let result = match range.overlaps(RESERVED) {
            true => sys::error(libc::EINVAL),
            false => for_guest(invocation.number, invocation.arguments),
        };
        self.complete(invocation, result);
        if let (0, Some((_, region))) = (result, self.space().engine.regions().at(range.start)) {
            let origin = range.start.wrapping_sub(page.wrapping_mul(PAGE));
            // A System V segment is found by its origin when it is detached.
            let moved =
                |view: FileView| if view.stale { view } else { FileView { origin, ..view } };
            let file = region.file.map(moved);
            self.mapped_shared(range, Region { file, dropped_on_fork: false, ..region });
        }
    }
}
