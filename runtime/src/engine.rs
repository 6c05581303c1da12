//! Runs guest code until a runtime has to decide something.

use crate::code_cache::{self, BlockId, CodeCache};
use crate::machine::{FAULT_EXIT, Machine};
use crate::memory;
use crate::regions::{Region, Regions};
use retake_trace_format::cpu::Feature;
use retake_trace_format::{Gpr, Protection, Range};
use retake_translator::context::REP_COUNTER;
use retake_translator::{Entry, ExitKind, Flavour, MAX_GUEST_BYTES, Policy, Repair, Request};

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
    cache: CodeCache,
    regions: Regions,
    policy: Policy,
}

impl Engine {
    /// How much memory an engine takes over, and how that must be aligned.
    pub const SIZE: u64 = code_cache::SIZE;
    pub const ALIGNMENT: u64 = code_cache::TABLE_SIZE;

    /// # Safety
    /// It takes over [`Engine::SIZE`] bytes at `base`.
    pub unsafe fn new(base: u64, policy: Policy) -> Self {
        // SAFETY: the caller gives up the range.
        Self { cache: unsafe { CodeCache::new(base) }, regions: Regions::default(), policy }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.cache.clear();
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    /// Notes that the bytes of `range` changed behind the guest's back.
    pub fn invalidate(&mut self, range: Range) {
        self.cache.invalidate(range);
    }

    pub fn map(&mut self, range: Range, region: Region) {
        self.unmap(range);
        self.regions.insert(range, region);
    }

    pub fn unmap(&mut self, range: Range) {
        self.cache.invalidate(range);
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
            let before = region.protection;
            change(&mut region);
            if region.protection != before {
                self.cache.invalidate(part);
            }
            self.regions.insert(part, region);
        }
    }

    pub fn relocate(&mut self, range: Range, to: u64) {
        let distance = to.wrapping_sub(range.start);
        self.cache.invalidate(range);
        let parts = self.regions.remove(range);
        self.unmap(Range::new(to, range.length));
        for (part, mut region) in parts {
            if let Some(view) = &mut region.file {
                view.origin = view.origin.wrapping_add(distance);
            }
            self.regions.insert(Range::new(part.start.wrapping_add(distance), part.length), region);
        }
    }

    /// # Safety
    /// `machine` is the calling thread's installed one, whose faults go to
    /// [`crate::signals::redirect_fault`]. Guest code can write anywhere, the runtime included.
    pub unsafe fn run(&mut self, machine: &mut Machine, flavour: Flavour) -> Stop {
        let mut next = self.block(machine.registers().pc, Entry::Plain, flavour);
        loop {
            let block = match next {
                Ok(block) => block,
                Err(problem) => return Stop::Unfetchable(problem),
            };
            // SAFETY: a body needs no spilled register; the caller answers for the machine.
            let number = unsafe { machine.run_from(self.cache.body(block)) };
            if number == FAULT_EXIT {
                self.repair(machine);
                return Stop::Fault;
            }
            let exit = self.cache.exit(number);
            if exit.kind != ExitKind::IndirectBranch {
                machine.registers_mut().pc = exit.pc;
            }
            let pc = machine.registers().pc;
            let entry = match exit.kind {
                ExitKind::Branch => Entry::Plain,
                ExitKind::TickingBranch => Entry::Ticking,
                ExitKind::IndirectBranch if flavour == Flavour::Plain => Entry::Indirect,
                ExitKind::IndirectBranch => Entry::Ticking,
                ExitKind::Stale => {
                    self.cache.invalidate(Range::new(pc, 1));
                    Entry::Plain
                }
                ExitKind::Poll => return Stop::Poll,
                ExitKind::Syscall => return Stop::Syscall,
                ExitKind::Special => return Stop::Special,
                ExitKind::After => return Stop::After,
                ExitKind::Needs(feature) => return Stop::Needs(feature),
                ExitKind::NeedsThisProcessor => return Stop::NeedsThisProcessor,
                ExitKind::Paused => return Stop::Paused,
                ExitKind::Arrived => return Stop::Arrived,
            };
            let branch_survives = !self.cache.is_full();
            next = self.block(pc, entry, flavour);
            if let (Ok(target), ExitKind::Branch | ExitKind::TickingBranch) = (next, exit.kind)
                && branch_survives
            {
                self.cache.link(exit, target);
            }
            if entry != Entry::Plain && machine.count_branch() {
                return Stop::Poll;
            }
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
        let mut code = [0; MAX_GUEST_BYTES];
        let length = memory::read_prefix(pc, &mut code[..MAX_GUEST_BYTES.min((end - pc) as usize)]);
        let request =
            Request { pc, code: &code[..length], entry, flavour, guarded, policy: self.policy };
        self.cache.translate(&request).map_err(|_| Unfetchable { address: pc + length as u64 })
    }

    /// Turns the host's state at a fault into the guest's.
    fn repair(&self, machine: &mut Machine) {
        let (span, offset) = self.cache.span_at(machine.faulted_at);
        let context = &mut machine.context;
        let registers = &mut context.registers;
        registers.pc = span.pc;
        match span.repair {
            Repair::Copied => registers.pc += offset,
            Repair::Spilled(first, second) => {
                for (register, value) in [first, second].into_iter().zip(context.spill) {
                    if let Some(register) = register {
                        registers[register] = value;
                    }
                }
            }
            Repair::Rep => {
                context.counters[REP_COUNTER] += registers[Gpr::Rcx];
                registers[Gpr::Rcx] = registers[Gpr::Rcx].wrapping_add(context.rep_excess);
            }
        }
        registers.set_flags(registers.flags);
    }
}
