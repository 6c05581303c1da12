//! Runs guest code until a runtime has to decide something.

use crate::code_cache::{self, BlockId, CodeCache};
use crate::machine::Machine;
use crate::memory;
use crate::modules::{Library, Module};
use crate::observed::ObservedCode;
use crate::regions::{FileView, Region, Regions};
use crate::runner::{Departure, Runner};
use crate::sampling::Sampler;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use retake_trace_format::cpu::Feature;
use retake_trace_format::record::Mapping;
use retake_trace_format::{Protection, Range};
use retake_translator::detours::Detours;
use retake_translator::probes::{CodeProbe, Probes};
use retake_translator::{Entry, ExitKind, Flavour, Host, MAX_GUEST_BYTES, Policy, Request};

/// Why guest code stopped. The machine stands before the instruction concerned, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A counter ran out, at the first instruction of a tick.
    Poll,
    Syscall,
    Special,
    /// The instruction has run, though pc is still on it, and its result needs correcting.
    After,
    Needs(Feature),
    NeedsThisProcessor,
    /// Just after a `pause`.
    Paused,
    Arrived,
    /// Checked code lacks a permission, or observed code has come to an irregular instruction.
    Miss,
    /// A probe fired.
    Probe,
    /// The processor raised a signal, which the runtime's handler has seen.
    Fault,
    Unfetchable(Unfetchable),
}

/// The first byte of an instruction that is not in executable memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfetchable {
    pub address: u64,
}

/// One address space's code cache and memory map.
pub struct Engine {
    pub(crate) cache: CodeCache,
    pub(crate) regions: Regions,
    pub(crate) policy: Policy,
    pub(crate) probes: Probes,
    pub(crate) detours: Detours,
    /// By their starts.
    pub(crate) modules: BTreeMap<u64, Module>,
    pub(crate) sampler: Sampler,
    pub(crate) library: Option<Library>,
    pub(crate) observed_code: Vec<ObservedCode>,
}

impl Engine {
    /// How much memory an engine takes over, and how that must be aligned.
    pub const SIZE: u64 = code_cache::SIZE;
    pub const ALIGNMENT: u64 = code_cache::TABLE_SIZE;

    /// # Safety
    /// It takes over [`Engine::SIZE`] bytes at `base`.
    pub unsafe fn new(base: u64, policy: Policy) -> Self {
        Self {
            // SAFETY: the caller gives up the range.
            cache: unsafe { CodeCache::new(base) },
            regions: Regions::default(),
            policy,
            probes: Probes::default(),
            detours: Detours::default(),
            modules: Default::default(),
            sampler: Sampler::default(),
            library: None,
            observed_code: Vec::new(),
        }
    }

    /// What an engine at `base` would make its code for, on this machine.
    pub fn host_at(base: u64) -> Host {
        code_cache::host(base)
    }

    pub fn host(&self) -> Host {
        self.cache.host
    }

    /// Makes code as for a processor of the other kind, or of this one.
    pub fn set_quick_loop(&mut self, is_quick: bool) {
        self.cache.host.has_quick_loop = is_quick;
        self.cache.clear();
    }

    /// It serves the modules that have not run yet.
    pub fn set_library(&mut self, library: Library) {
        self.library = Some(library);
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.cache.clear();
    }

    /// Forgets only the code that the change concerns.
    pub fn set_probes(&mut self, probes: Probes) {
        if (probes.exact_flags, probes.memory) == (self.probes.exact_flags, self.probes.memory) {
            return self.set_code_probes(probes.code);
        }
        self.probes = probes;
        self.cache.clear();
    }

    /// This and the next two may be called while other threads run.
    pub fn set_code_probes(&mut self, probes: Vec<CodeProbe>) {
        let old = core::mem::replace(&mut self.probes.code, probes);
        for (these, others) in [(&old, &self.probes.code), (&self.probes.code, &old)] {
            for probe in these.iter().filter(|probe| !others.contains(probe)) {
                self.cache.invalidate(probe.range);
            }
        }
    }

    /// Puts a probe before every [site](crate::access::Site), or takes them all away.
    pub fn probe_all_sites(&mut self, is_on: bool) {
        self.probes.sites_except = is_on.then(BTreeSet::new);
        self.cache.invalidate(Range::new(0, crate::layout::USER_END));
    }

    pub fn spare_site(&mut self, pc: u64) {
        if self.probes.sites_except.as_mut().is_some_and(|spared| spared.insert(pc)) {
            self.cache.invalidate(Range::new(pc, 1));
        }
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    /// Code that has a shadow then runs only while that holds the same bytes.
    pub fn set_shadows(&mut self, distance_of: fn(u64) -> u64) {
        self.detours.distance_of = Some(distance_of);
    }

    #[inline]
    pub fn has_detour(&self, pc: u64) -> bool {
        self.detours.is_at(pc)
    }

    /// The instruction at `pc` has missed for want of a detour. Before long it gets one.
    pub fn miss_detour(&mut self, pc: u64) {
        if self.detours.count_miss(pc) {
            self.cache.invalidate(Range::new(pc, 1));
        }
    }

    /// Notes that the bytes of `range` changed behind the guest's back.
    pub fn invalidate(&mut self, range: Range) {
        self.forget(range);
        loop {
            let touched = self.regions.within(range).find(|(_, region)| region.pristine.is_some());
            let Some((whole, _)) = touched.and_then(|(part, _)| self.regions.at(part.start)) else {
                return;
            };
            self.update(whole, |region| region.pristine = None);
        }
    }

    fn forget(&mut self, range: Range) {
        self.drop_modules(range);
        self.cache.invalidate(range);
    }

    pub fn map(&mut self, range: Range, region: Region) {
        self.unmap(range);
        self.regions.insert(range, Region { pristine: None, ..region });
    }

    /// The same for memory that holds just what the log says of it.
    pub fn map_as_logged(&mut self, range: Range, mapping: &Mapping, file: Option<FileView>) {
        let is_code = mapping.protection.executable() && !mapping.protection.writable();
        let snapshot = mapping.file.filter(|_| is_code && !mapping.shared);
        let pristine = snapshot.map(|file| (file.id, range.start.wrapping_sub(file.offset)));
        let file = file.map(|view| {
            let offset = range.start.wrapping_sub(view.origin);
            let stored = mapping.file.map(|it| (it.id, offset.wrapping_sub(it.offset)));
            FileView { stored, ..view }
        });
        self.unmap(range);
        self.regions.insert(range, Region { pristine, ..Region::new(mapping, file) });
    }

    pub fn unmap(&mut self, range: Range) {
        self.forget(range);
        self.regions.remove(range);
    }

    pub fn protect(&mut self, range: Range, protection: Protection) {
        self.update(range, |region| {
            region.protection = protection;
            region.was_writable |= protection.writable();
        });
    }

    pub fn update(&mut self, range: Range, change: impl Fn(&mut Region)) {
        for (part, mut region) in self.regions.remove(range) {
            let before = (region.protection, region.pristine);
            change(&mut region);
            if (region.protection, region.pristine) != before {
                region.pristine = None;
                self.forget(part);
            }
            self.regions.insert(part, region);
        }
    }

    pub fn relocate(&mut self, range: Range, to: u64) {
        let distance = to.wrapping_sub(range.start);
        self.forget(range);
        let parts = self.regions.remove(range);
        self.unmap(Range::new(to, range.length));
        for (part, mut region) in parts {
            region.pristine = None;
            if let Some(view) = &mut region.file {
                view.origin = view.origin.wrapping_add(distance);
            }
            self.regions.insert(Range::new(part.start.wrapping_add(distance), part.length), region);
        }
    }

    /// Runs guest code on the only thread that does.
    ///
    /// # Safety
    /// As for [`Runner::run`].
    pub unsafe fn run(&mut self, machine: &mut Machine, flavour: Flavour) -> Stop {
        // SAFETY: the caller answers for it.
        unsafe { self.run_probed(machine, flavour, |_| false) }
    }

    /// The same, but it goes straight on past each probe for which `is_idle` holds.
    ///
    /// # Safety
    /// As for [`Runner::run`].
    #[inline]
    pub unsafe fn run_probed(
        &mut self,
        machine: &mut Machine,
        flavour: Flavour,
        mut is_idle: impl FnMut(&mut Machine) -> bool,
    ) -> Stop {
        let mut next = self.enter(machine, flavour);
        loop {
            match next {
                Ok(runner) => {
                    // SAFETY: the caller answers for the machine, and the cache is borrowed.
                    let departure =
                        unsafe { runner.run_past(ExitKind::Probe, machine, &mut is_idle) };
                    next = self.follow(departure, machine, flavour);
                }
                Err(stop) => return stop,
            }
        }
    }

    /// Runs one instruction, in a flavour that [`Flavour::is_single`]. `None` if it simply ran.
    ///
    /// # Safety
    /// As for [`Runner::run`].
    pub unsafe fn step(&mut self, machine: &mut Machine, flavour: Flavour) -> Option<Stop> {
        // SAFETY: the caller answers for the machine, and the cache is borrowed.
        let departure = match self
            .enter(machine, flavour)
            .map(|runner| unsafe { runner.run(machine, |_| false) })
        {
            Ok(departure) => departure,
            Err(stop) => return Some(stop),
        };
        match departure.exit.map(|exit| exit.kind) {
            Some(ExitKind::Branch | ExitKind::IndirectBranch) => {
                departure.ran_out.then_some(Stop::Poll)
            }
            _ => Some(self.follow(departure, machine, flavour).err().unwrap_or(Stop::Miss)),
        }
    }

    /// If so, the next translation empties the cache, and no other thread may be running then.
    pub fn is_full(&self) -> bool {
        self.cache.is_full()
    }

    /// Whether blocks at `pc` compare their code, and so read it, each time that they run.
    pub fn is_guarded(&self, pc: u64) -> bool {
        self.executable_from(pc).1
    }

    /// The code for where `machine` stands.
    #[inline]
    pub fn enter(&mut self, machine: &Machine, flavour: Flavour) -> Result<Runner, Stop> {
        let pc = machine.registers().pc;
        let flavour = if self.sampler.is_on() {
            self.take_sample(pc, Entry::Plain, flavour)
        } else {
            flavour
        };
        let block = self.block(pc, Entry::Plain, flavour).map_err(Stop::Unfetchable)?;
        Ok(self.runner(block))
    }

    #[inline]
    fn runner(&self, block: BlockId) -> Runner {
        Runner { cache: self.cache.published, address: self.cache.body(block) }
    }

    /// Translates and links what generated code left for, or says why the runtime is needed.
    /// `flavour` is the one that it was entered in.
    #[inline]
    pub fn follow(
        &mut self,
        departure: Departure,
        machine: &mut Machine,
        flavour: Flavour,
    ) -> Result<Runner, Stop> {
        let (exit, pc) = (departure.exit.ok_or(Stop::Fault)?, machine.registers().pc);
        let (entry, flavour) = match exit.kind {
            ExitKind::Branch => (exit.entry, exit.flavour),
            ExitKind::IndirectBranch if flavour.table().is_some() => {
                (Entry::Indirect, flavour.after_tick())
            }
            ExitKind::IndirectBranch => (Entry::Ticking, flavour),
            ExitKind::Stale => {
                self.cache.invalidate(Range::new(pc, 1));
                (Entry::Plain, flavour)
            }
            ExitKind::Probe => return Err(Stop::Probe),
            ExitKind::Poll | ExitKind::Repeating => {
                self.pass_time(machine.take_ticks_run());
                return Err(Stop::Poll);
            }
            ExitKind::Syscall => return Err(Stop::Syscall),
            ExitKind::Special => return Err(Stop::Special),
            ExitKind::After => return Err(Stop::After),
            ExitKind::Needs(feature) => return Err(Stop::Needs(feature)),
            ExitKind::NeedsThisProcessor => return Err(Stop::NeedsThisProcessor),
            ExitKind::Paused => return Err(Stop::Paused),
            ExitKind::Arrived => return Err(Stop::Arrived),
            ExitKind::Miss => return Err(Stop::Miss),
        };
        let has_searched = machine.renew_chain_steps();
        let sampled = self.sampler.is_on().then(|| self.take_sample(pc, entry, flavour));
        let sampled = sampled.filter(|sampled| *sampled != flavour);
        let target = match sampled {
            Some(sampled) => self.block(pc, Entry::Plain, sampled),
            None => self.block(pc, entry, flavour),
        };
        if let (Ok(target), None) = (target, sampled) {
            let is_current = departure.generation == self.cache.published.generation();
            if exit.kind == ExitKind::Branch && exit.site != 0 && is_current {
                self.cache.link(exit, target);
            } else if entry == Entry::Indirect && has_searched {
                self.cache.promote(target);
            }
        }
        if departure.ran_out {
            Err(Stop::Poll)
        } else {
            target.map(|block| self.runner(block)).map_err(Stop::Unfetchable)
        }
    }

    #[inline]
    fn block(&mut self, pc: u64, entry: Entry, flavour: Flavour) -> Result<BlockId, Unfetchable> {
        match self.cache.find(pc, entry, flavour) {
            Some(block) => Ok(block),
            None => self.translate(pc, entry, flavour),
        }
    }

    #[inline(never)]
    fn translate(
        &mut self,
        pc: u64,
        entry: Entry,
        flavour: Flavour,
    ) -> Result<BlockId, Unfetchable> {
        if self.cache.is_full() {
            self.cache.clear();
        }
        if let Some(block) = self.bundled(pc, entry, flavour) {
            return Ok(block);
        }
        let (end, guarded) = self.executable_from(pc);
        let mut code = [0; MAX_GUEST_BYTES];
        let length = memory::read_prefix(pc, &mut code[..MAX_GUEST_BYTES.min((end - pc) as usize)]);
        let request = Request {
            pc,
            code: &code[..length],
            entry,
            flavour,
            guarded,
            policy: self.policy,
            probes: &self.probes,
            detours: &self.detours,
        };
        let unfetchable = |_| Unfetchable { address: pc + length as u64 };
        let block = self.cache.translate(&request).map_err(unfetchable)?;
        if !flavour.is_single() {
            self.number_block(pc, &code[..length]);
        }
        Ok(block)
    }

    /// How far a block at `pc` can reach, and whether those bytes can change at any time.
    fn executable_from(&self, pc: u64) -> (u64, bool) {
        let (mut end, mut guarded) = (pc, false);
        while end - pc < MAX_GUEST_BYTES as u64 {
            match self.regions.at(end) {
                Some((range, region)) if region.protection.executable() => {
                    guarded |= region.protection.writable() || region.shared;
                    end = range.end();
                }
                _ => break,
            }
        }
        (end, guarded)
    }
}
