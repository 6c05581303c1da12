//! Does to the task and its memory what an event did when it was recorded.

use crate::channel;
use crate::protocol::{Cause, Report};
use crate::replay::{Interruption, Replay};
use alloc::vec::Vec;
use retake_runtime::layout::{RESERVED, page_down, page_up};
use retake_runtime::regions::FileView;
use retake_runtime::vectors::{self, Vectors};
use retake_runtime::{Coverage, Policy, memory, sys};
use retake_trace_format::record::{Effect, FileSlice, Mapping};
use retake_trace_format::{PAGE, Protection, Range};

/// A stack grows by at least this much, to save faults.
const STACK_STEP: u64 = 256 << 10;
/// No stack limit is this large, so an access further down is a stray one.
const MAX_STACK_LEAP: u64 = 4 << 30;

const NO_MEMORY: Interruption = Interruption::Unsupported(
    "the recorded memory cannot be mapped; check free memory, `ulimit -v`, `ulimit -d`, vm.max_map_count and vm.overcommit_memory",
);

/// Whole pages that are not the runtime's, with which the kernel can be trusted.
#[derive(Clone, Copy)]
struct GuestPages(Range);

impl GuestPages {
    fn new(range: Range) -> Result<Self, Interruption> {
        let is_whole = (range.start | range.length).is_multiple_of(PAGE)
            && range.start.checked_add(range.length).is_some();
        match is_whole && !range.overlaps(RESERVED) {
            true => Ok(Self(range)),
            false => Err(Interruption::Damaged("a mapping is at an impossible address")),
        }
    }

    /// A call that takes the range first.
    fn call(self, number: i64, [a, b, c, d]: [u64; 4]) -> Result<(), Interruption> {
        // SAFETY: the range is the guest's. `relocate` checks its destination too.
        let failed = !self.0.is_empty()
            && sys::failed(unsafe { sys::call(number, [self.0.start, self.0.length, a, b, c, d]) });
        if failed { Err(NO_MEMORY) } else { Ok(()) }
    }

    /// Guest code never runs where it lies.
    fn real_protection(protection: Protection) -> u64 {
        u64::from(protection.readable()) | u64::from(protection.writable()) << 1
    }

    fn protect(self, protection: Protection) -> Result<(), Interruption> {
        self.call(libc::SYS_mprotect, [Self::real_protection(protection), 0, 0, 0])
    }

    fn map(self, protection: Protection, file: Option<(u64, u64)>) -> Result<(), Interruption> {
        let anonymous = if file.is_some() { 0 } else { libc::MAP_ANONYMOUS };
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE | anonymous;
        let (fd, offset) = file.unwrap_or((u64::MAX, 0));
        self.call(libc::SYS_mmap, [Self::real_protection(protection), flags as u64, fd, offset])
    }

    /// The kernel moves only what it holds as one mapping, and here that may be less than it was.
    fn relocate(self, to: Self) -> Result<(), Interruption> {
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        let moved = self.call(libc::SYS_mremap, [self.0.length, flags, to.0.start, 0]);
        let half = page_down(self.0.length / 2);
        if moved.is_ok() || half == 0 {
            return moved;
        }
        let halves = |Self(range)| {
            [Range::new(range.start, half), Range::between(range.start + half, range.end())]
                .map(Self)
        };
        halves(self).into_iter().zip(halves(to)).try_for_each(|(from, to)| from.relocate(to))
    }
}

impl Replay {
    #[inline]
    pub fn effect(&mut self, effect: &Effect) -> Result<(), Interruption> {
        match *effect {
            Effect::Write { address, bytes } => self.write(address, bytes),
            _ => self.other_effect(effect),
        }
    }

    #[inline(never)]
    fn other_effect(&mut self, effect: &Effect) -> Result<(), Interruption> {
        let expect = |actual: u64, digest: u64| {
            if actual == digest { Ok(()) } else { Err(Cause::Digest(actual)) }
        };
        match *effect {
            Effect::Write { .. } | Effect::Argument { .. } => {}
            Effect::Register { register, value } => self.machine.registers_mut()[register] = value,
            Effect::Flags { value } => self.machine.registers_mut().set_flags(value),
            Effect::Registers { ref registers } => self.set_registers(registers),
            Effect::Vector { index, bytes } => {
                let mut state = Vectors::capture(self.machine);
                state.set_register(index, bytes);
                state.restore(self.machine);
            }
            Effect::ResetVectors => Vectors::initial().restore(self.machine),
            Effect::LoadVectors { address, components } => {
                let mut state = Vectors::initial();
                state
                    .load(address, components, vectors::has_header(components))
                    .map_err(|_| Cause::Inaccessible)?;
                state.restore(self.machine);
            }
            Effect::Map { range, ref mapping } => self.map(range, mapping)?,
            Effect::Unmap { range } => {
                GuestPages::new(range)?.call(libc::SYS_munmap, [0; 4])?;
                self.engine.unmap(range);
            }
            Effect::Protect { range, protection } => {
                self.grow_stack(range.start);
                self.mapped_pages(range)?.protect(protection)?;
                self.engine.protect(range, protection);
            }
            Effect::Move { range, to } => {
                self.mapped_pages(range)?
                    .relocate(GuestPages::new(Range::new(to, range.length))?)?;
                self.engine.relocate(range, to);
            }
            Effect::Discard { range } => {
                self.grow_stack(range.start);
                self.mapped_pages(range)?
                    .call(libc::SYS_madvise, [libc::MADV_DONTNEED as u64, 0, 0, 0])?;
                self.engine.invalidate(range);
            }
            Effect::Sent { range, digest, stage } => expect(self.sent(range, stage)?, digest)?,
            Effect::Stage { bytes } => self.staged.extend_from_slice(bytes),
            Effect::MemoryDigest { range, digest } => self.check_memory(range, digest)?,
            Effect::VectorDigest { components, digest } => {
                expect(Vectors::capture(self.machine).digest(components), digest)?
            }
            Effect::NativeEstimates => {
                self.engine.set_policy(Policy { estimates: true, ..self.engine.policy() })
            }
        }
        Ok(())
    }

    pub fn check_memory(&self, range: Range, digest: u64) -> Result<(), Interruption> {
        GuestPages::new(range)?;
        let regions = self.engine.regions();
        // The quick sum is wrong if pages were swapped out. The full one decides.
        if regions.digest(range, Coverage::Resident) == digest {
            return Ok(());
        }
        match regions.digest(range, Coverage::All) {
            actual if actual == digest => Ok(()),
            actual => Err(Cause::Digest(actual).into()),
        }
    }

    fn mapped_pages(&self, range: Range) -> Result<GuestPages, Interruption> {
        let pages = GuestPages::new(range)?;
        if self.engine.regions().mapped_prefix(range) == range {
            Ok(pages)
        } else {
            Err(Cause::Inaccessible.into())
        }
    }

    fn sent(&mut self, range: Range, stage: bool) -> Result<u64, Cause> {
        let before = self.staged.len();
        loop {
            let staged = &mut self.staged;
            staged.truncate(before);
            match memory::digest(range, |piece| {
                staged.extend_from_slice(if stage { piece } else { &[] })
            }) {
                Ok(digest) => return Ok(digest),
                Err(_) if self.grow_stack(range.start) => {}
                Err(_) => return Err(Cause::Inaccessible),
            }
        }
    }

    #[inline]
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interruption> {
        // Code in writable memory checks itself, so nothing needs invalidating.
        if memory::write(address, bytes).is_ok() {
            Ok(())
        } else {
            self.force_write(address, bytes)
        }
    }

    #[cold]
    pub fn force_write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Interruption> {
        self.grow_stack(address);
        let range = Range::new(address, bytes.len() as u64);
        let pages = Range::between(page_down(address), page_up(range.end()));
        self.mapped_pages(pages)?.protect(Protection::READ_WRITE)?;
        memory::write(address, bytes).map_err(|_| Cause::Inaccessible)?;
        self.engine.invalidate(range);
        let parts: Vec<_> = self.engine.regions().within(pages).collect();
        parts.into_iter().try_for_each(|(part, region)| GuestPages(part).protect(region.protection))
    }

    pub fn map(&mut self, range: Range, mapping: &Mapping) -> Result<(), Interruption> {
        GuestPages::new(range)?;
        let mut from_file = Range::new(range.start, 0);
        if let Some(FileSlice { id, offset }) = mapping.file {
            if self.open_file.is_none_or(|(open, ..)| open != id) {
                let (fd, length) =
                    self.channel.ask_for_descriptor(&Report::File(id)).ok_or(NO_MEMORY)?;
                if let Some((_, old, _)) = self.open_file.replace((id, fd, length)) {
                    channel::close(old);
                }
            }
            let (_, fd, length) = self.open_file.expect("it was just opened");
            if !offset.is_multiple_of(PAGE) {
                return Err(Interruption::Damaged("a file is mapped from the middle of a page"));
            }
            from_file.length = range.length.min(page_up(length).saturating_sub(offset));
            GuestPages(from_file).map(mapping.protection, Some((fd, offset)))?;
        }
        GuestPages(Range::between(from_file.end(), range.end())).map(mapping.protection, None)?;
        let view = mapping
            .file
            .map(|it| FileView::new(it.id.0.into(), range.start.wrapping_sub(it.offset)));
        self.engine.map_as_logged(range, mapping, view);
        Ok(())
    }

    /// Extends a stack over `address`, if that lies just below one. Whether the recorded stack
    /// could grow so far does not matter: if not, the log has the fault.
    pub fn grow_stack(&mut self, address: u64) -> bool {
        let Some((gap, stack)) = self.engine.regions().stack_gap(address) else { return false };
        let growth =
            Range::between(page_down(address).saturating_sub(STACK_STEP).max(gap.start), gap.end());
        let has_grown = growth.length <= MAX_STACK_LEAP
            && GuestPages::new(growth).and_then(|pages| pages.map(stack.protection, None)).is_ok();
        if has_grown {
            self.engine.map(growth, stack);
        }
        has_grown
    }
}
