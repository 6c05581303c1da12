//! Runs instructions that touch shared mappings.
//!
//! Others write there at any time, so reading before or after an instruction cannot tell what it
//! saw. Instead the runtime loads the real bytes, logs those that differ from the shadow, runs the
//! instruction on the shadow, and stores what it wrote. The kernel still sees the real mapping at
//! the guest's address, so futexes and robust lists need nothing.

use crate::mirrors::{self, Mirror};
use crate::task::Task;
use retake_runtime::access::{self, Access, Accesses, Route};
use retake_runtime::regions::Region;
use retake_runtime::{Flavour, Stop, atomic, memory};
use retake_trace_format::record::{Effect, EventKind};
use retake_trace_format::{Gpr, PAGE, Range, Registers};

/// The widest access that the processor makes at once.
const WIDEST: usize = 16;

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
        for member in &self.space().members {
            member.mailbox.clear_permissions();
        }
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
                let real = &mut room[..mirror.range.length as usize];
                if memory::read(mirror.range.start, real).is_ok() {
                    // SAFETY: it has just been read.
                    unsafe { atomic::load(mirror.range.start, real) };
                    let start = mirror.range.start;
                    self.log_difference(&mut mirror, start, real, &mut has_event);
                }
                continue;
            }
            let mut room = [0; PAGE as usize];
            for page in memory::pages(mirror.range) {
                let real = &mut room[..page.length as usize];
                if memory::read(page.start, real).is_ok() {
                    self.log_difference(&mut mirror, page.start, real, &mut has_event);
                }
            }
        }
    }

    fn log_difference(
        &mut self,
        mirror: &mut Mirror,
        address: u64,
        real: &[u8],
        has_event: &mut bool,
    ) {
        let shadow = mirror.shadow(Range::new(address, real.len() as u64));
        let mut differences = (0..real.len()).filter(|at| shadow[*at] != real[*at]);
        let Some(first) = differences.next() else { return };
        let last = differences.next_back().unwrap_or(first);
        if !core::mem::replace(has_event, true) {
            self.event(EventKind::Load);
        }
        self.log.write(address + first as u64, &real[first..=last]);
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
