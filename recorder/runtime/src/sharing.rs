//! Runs instructions that touch shared mappings.
//!
//! Others write there at any time, so reading before or after an instruction cannot tell what it
//! saw. Instead the runtime loads the real bytes, logs those that differ from the shadow, runs the
//! instruction on the shadow, and stores what it wrote. The kernel still sees the real mapping at
//! the guest's address, so futexes and robust lists need nothing.
//!
//! An instruction that comes here often gets a [detour](retake_runtime::detours), which does the
//! same in generated code for as long as there is nothing to log.

use crate::mirrors::{self, Mirror};
use crate::order;
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use retake_runtime::access::{self, Access, Accesses, Route};
use retake_runtime::context::{HOLDS_TO_WRITE, unit_of};
use retake_runtime::layout::page_down;
use retake_runtime::regions::Region;
use retake_runtime::{Flavour, Stop, atomic, memory};
use retake_trace_format::record::{Effect, EventKind};
use retake_trace_format::{Gpr, PAGE, Range, Registers};

/// The widest access that the processor makes at once.
const WIDEST: usize = 16;
/// Differences that lie in neighbouring stretches of this many bytes are logged as one.
const LINE: usize = 64;
/// `memory::copy` moves this much in aligned words, and so tears no aligned variable.
const WHOLE_WORDS: usize = 1024;

impl Task {
    /// Starts to follow a new shared mapping. Returns whether there was room to.
    pub fn mirror(&mut self, range: Range, region: Region) -> bool {
        if !mirrors::add(range) {
            self.notice("shared-memory", format_args!(
                "it has more shared memory than Retake can follow, and its replay diverges if it reads what others wrote there"
            ));
            return false;
        }
        self.space().engine.map(range, region);
        self.log.effect(Effect::Map { range, mapping: crate::mappings::zeros_like(&region) });
        self.space().engine.set_shadows(mirrors::distance_of);
        true
    }

    /// Logs whatever the shared parts of `range` hold that the shadow does not.
    pub fn catch_up_with_sharers(&mut self, range: Range) {
        if !mirrors::overlap(range) {
            return;
        }
        let mut has_event = false;
        for mut mirror in mirrors::within(range) {
            if mirror.range.length <= WIDEST as u64 {
                let mut room = [0; WIDEST];
                let (start, real) = (mirror.range.start, &mut room[..mirror.range.length as usize]);
                if memory::read(start, real).is_ok() {
                    // SAFETY: it has just been read.
                    unsafe { atomic::load(start, real) };
                    for part in memory::pages(mirror.range) {
                        let real = &real[(part.start - start) as usize..][..part.length as usize];
                        self.catch_up_with(&mut mirror, part, real, &mut has_event);
                    }
                }
                continue;
            }
            let mut room = [0; PAGE as usize];
            for part in memory::pages(mirror.range) {
                let real = &mut room[..part.length as usize];
                if memory::read(part.start, real).is_ok() {
                    self.catch_up_with(&mut mirror, part, real, &mut has_event);
                }
            }
        }
    }

    /// `real` is what a part of one page held. If that is news, so is probably what lies near it,
    /// and one event for the page costs a replay far less than one for each word.
    fn catch_up_with(
        &mut self,
        mirror: &mut Mirror,
        part: Range,
        real: &[u8],
        has_event: &mut bool,
    ) {
        if mirror.shadow(part) == real {
            return;
        }
        let page = Range::new(page_down(part.start), PAGE);
        let mut mirror = Mirror { range: page, ..*mirror };
        let mut fresh = [0; PAGE as usize];
        for (offset, piece) in (0..).step_by(WHOLE_WORDS).zip(fresh.chunks_mut(WHOLE_WORDS)) {
            if memory::read(page.start + offset, piece).is_err() {
                piece.copy_from_slice(
                    mirror.shadow(Range::new(page.start + offset, piece.len() as u64)),
                );
            }
        }
        fresh[(part.start - page.start) as usize..][..real.len()].copy_from_slice(real);

        order::with(|order| order.claim_for_runtime(page, true));
        if !core::mem::replace(has_event, true) {
            self.event(EventKind::Load);
        }
        let mut done = 0;
        while let Some(run) = first_difference(&mirror.shadow(page)[done..], &fresh[done..]) {
            self.log.write(page.start + (done + run.start) as u64, &fresh[done..][run.clone()]);
            done = (done + run.end).next_multiple_of(LINE);
        }
    }

    /// After a miss, whose memory the task now holds: whether generated code may miss there again,
    /// so that the instruction must be stepped. This also sees to it that later runs need not.
    pub fn must_step(&mut self, accesses: &Accesses) -> bool {
        if accesses.is_irregular {
            return true;
        }
        let pc = self.machine.registers().pc;
        let mut ranges = accesses.list.iter().map(|access| access.range);
        let engine = &mut self.space().engine;
        if !engine.has_detour(pc) {
            let is_withheld = mirrors::exist() && ranges.any(order::is_withheld);
            if is_withheld {
                engine.miss_detour(pc);
            }
            return is_withheld;
        }
        for Range { start, .. } in ranges {
            let held = self.mailbox.permissions()[unit_of(start) as usize].load(Relaxed);
            let distance = mirrors::distance_of(start);
            self.mailbox.signposts().put_up(start, distance, held & HOLDS_TO_WRITE != 0);
        }
        true
    }

    /// An instruction may have written to the real mapping, so the shadow must catch up with it.
    pub fn wrote_past_shadow(&mut self, range: Range) {
        if mirrors::overlap(range) {
            self.event(EventKind::Load);
            self.log.memory(range);
        }
    }

    /// The mirror on whose shadow an access can run: it holds all of it, and it would not fault.
    fn detour(&mut self, access: &Access) -> Option<Mirror> {
        let mirror = mirrors::within(access.range)
            .next()
            .filter(|it| it.range == access.range && access.route != Route::Fixed)?;
        let regions = self.space().engine.regions();
        let is_allowed = |page: Range| {
            regions
                .at(page.start)
                .is_some_and(|(_, region)| !access.writes || region.protection.writable())
                && memory::read(page.start, &mut [0]).is_ok()
        };
        memory::pages(access.range).all(is_allowed).then_some(mirror)
    }

    /// Runs one instruction, whose memory the task holds.
    pub fn step_with_mirrors(&mut self, accesses: &Accesses) -> Option<Stop> {
        let iterations = accesses.repeats.map(|(count, _)| count);
        if !accesses.list.iter().any(|access| mirrors::overlap(access.range)) {
            return self.step(Flavour::Single, iterations);
        }
        self.count_shared_step();
        let mut detours = core::mem::take(&mut self.space().detours);
        detours.clear();
        detours.extend(accesses.list.iter().map(|access| self.detour(access)));
        // The lanes of a gather move together, or not at all.
        let distance = |index: usize| detours[index].map(|mirror| mirror.distance);
        let mut pairs = (1..detours.len()).map(|index| (index - 1, index));
        if pairs.any(|(a, b)| {
            accesses.list[a].route == accesses.list[b].route && distance(a) != distance(b)
        }) {
            detours.fill(None);
        }
        let stop = loop {
            if let Some(stop) = self.attempt(accesses, &mut detours) {
                break stop;
            }
        };
        self.space().detours = detours;
        stop
    }

    /// `None` if the instruction is atomic and another process came between, so it was taken back.
    fn attempt(
        &mut self,
        accesses: &Accesses,
        detours: &mut [Option<Mirror>],
    ) -> Option<Option<Stop>> {
        let before = *self.machine.registers();
        for access in accesses.list.iter().filter(|access| access.reads) {
            self.catch_up_with_sharers(access.range);
        }
        let (mut flavour, mut moved) = (Flavour::Single, [0; 16]);
        let mut old = [0; 64];
        for (access, mirror) in accesses.list.iter().zip(&mut *detours) {
            let Some(mirror) = mirror else { continue };
            if let Route::Register(register) = access.route {
                moved[register as usize] = mirror.distance;
            } else {
                flavour = Flavour::Redirected;
                self.machine.redirect(mirror.distance);
            }
            if let Some(room) =
                old.get_mut(..access.range.length as usize).filter(|_| access.writes)
            {
                room.copy_from_slice(mirror.shadow(access.range));
            }
        }
        self.move_registers(moved);
        let stop = self.step(flavour, accesses.repeats.map(|(count, _)| count));
        self.move_registers(moved.map(u64::wrapping_neg));

        let has_run = matches!(stop, None | Some(Stop::Poll | Stop::After));
        for (access, mirror) in
            accesses.list.iter().zip(detours).filter(|(access, _)| access.writes)
        {
            let written = match accesses.repeats {
                Some((_, size)) => self.repeated_part(access, size, &before),
                None => {
                    Range::new(access.range.start, if has_run { access.range.length } else { 0 })
                }
            };
            match mirror {
                _ if written.is_empty() || !mirrors::overlap(written) => {}
                Some(mirror) if accesses.is_atomic => {
                    let (new, old) = (mirror.shadow(written), &old[..written.length as usize]);
                    // SAFETY: `detour` found it writable, and the processor took its size and alignment.
                    if !unsafe { atomic::compare_exchange(written.start, old, new) } {
                        new.copy_from_slice(old);
                        *self.machine.registers_mut() = before;
                        return None;
                    }
                }
                Some(mirror) => {
                    let is_partial = access.reads
                        && (WIDEST as u64..=old.len() as u64).contains(&written.length);
                    store(written.start, mirror.shadow(written), is_partial.then_some(&old));
                }
                None => self.wrote_past_shadow(written),
            }
        }
        Some(stop)
    }

    fn move_registers(&mut self, distances: [u64; 16]) {
        for (value, distance) in self.machine.registers_mut().gpr.iter_mut().zip(distances) {
            *value = value.wrapping_add(distance);
        }
    }

    /// What a `rep` instruction has written since it had the registers `before`.
    fn repeated_part(&self, access: &Access, size: u64, before: &Registers) -> Range {
        let done =
            u64::from(before[Gpr::Rcx].wrapping_sub(self.machine.registers()[Gpr::Rcx]) as u32);
        access::repeated_range(before[Gpr::Rdi], done, size, before).intersection(access.range)
    }
}

/// The first run of lines that differ, without the equal bytes at its ends.
fn first_difference(old: &[u8], new: &[u8]) -> Option<core::ops::Range<usize>> {
    let lines = old.as_chunks::<LINE>().0.iter().zip(new.as_chunks::<LINE>().0);
    let is_equal = |(old, new): &(&[u8; LINE], &[u8; LINE])| {
        old.iter().zip(*new).fold(0, |changes, (old, new)| changes | old ^ new) == 0
    };
    let first = lines.clone().take_while(is_equal).count();
    let count = lines.skip(first).take_while(|line| !is_equal(line)).count();
    let mut changed = (first * LINE..(first + count) * LINE).filter(|at| old[*at] != new[*at]);
    let start = changed.next()?;
    Some(start..changed.next_back().unwrap_or(start) + 1)
}

/// With `old`, the store was masked, and must leave the bytes that it did not change to others.
fn store(address: u64, new: &[u8], old: Option<&[u8; 64]>) {
    // SAFETY: `detour` found the range writable.
    let put = |at: usize, bytes| unsafe { atomic::store(address + at as u64, bytes) };
    match old {
        Some(old) => {
            (0..new.len()).filter(|at| new[*at] != old[*at]).for_each(|at| put(at, &new[at..=at]))
        }
        None => put(0, new),
    }
}
