//! Runs generated code without the engine, so that several threads can at once.

use crate::code_cache::Published;
use crate::machine::{FAULT_EXIT, Machine};
use retake_trace_format::Gpr;
use retake_translator::context::REP_COUNTER;
use retake_translator::{Entry, Exit, ExitKind, Flavour, Repair};

/// An entry into generated code. It is good until the cache is emptied.
#[derive(Clone, Copy)]
pub struct Runner {
    pub(crate) cache: &'static Published,
    pub(crate) address: u64,
}

/// How generated code was left. The machine's state and position are whole.
#[derive(Clone, Copy)]
pub struct Departure {
    /// `None` after a fault.
    pub(crate) exit: Option<Exit>,
    /// A branch's tick has used its counter up.
    pub(crate) ran_out: bool,
    pub(crate) generation: u64,
    cache: &'static Published,
}

impl Departure {
    /// It has run an instruction on which pc still stands. See [`crate::Stop::After`].
    pub fn needs_correction(&self) -> bool {
        self.exit.is_some_and(|exit| exit.kind == ExitKind::After)
    }

    #[inline]
    pub fn is_syscall(&self) -> bool {
        self.exit.is_some_and(|exit| exit.kind == ExitKind::Syscall)
    }

    /// If it left at a probe: the code that follows. That relies on the block's earlier checks.
    #[inline]
    pub fn past_probe(&self) -> Option<Runner> {
        let exit = self.exit.filter(|exit| exit.kind == ExitKind::Probe && exit.site != 0)?;
        Some(Runner { cache: self.cache, address: exit.site })
    }
}

impl Runner {
    /// Runs until the engine is needed. At a poll, it goes straight on if `poll` says so, which
    /// must then have set a new budget.
    ///
    /// # Safety
    /// `machine` is the calling thread's installed one, whose faults go to
    /// [`crate::signals::redirect_fault`]. Until this returns, the cache is not emptied. Guest code
    /// can write anywhere, the runtime included.
    #[inline(always)]
    pub unsafe fn run(
        self,
        machine: &mut Machine,
        poll: impl FnMut(&mut Machine) -> bool,
    ) -> Departure {
        // SAFETY: the caller answers for it.
        unsafe { self.run_past(ExitKind::Poll, machine, poll) }
    }

    /// The same for exits of any `kind` that can be resumed.
    ///
    /// # Safety
    /// As for [`Runner::run`].
    #[inline(always)]
    pub(crate) unsafe fn run_past(
        mut self,
        kind: ExitKind,
        machine: &mut Machine,
        mut goes_on: impl FnMut(&mut Machine) -> bool,
    ) -> Departure {
        let generation = self.cache.generation();
        loop {
            // SAFETY: a body expects only the guest's registers; the caller answers for the rest.
            let (record, moved) = unsafe { machine.run_from(self.address) };
            if record == FAULT_EXIT {
                machine.is_repeating = false;
                let exit = self.repair(machine);
                return Departure { exit, ran_out: false, generation, cache: self.cache };
            }
            // SAFETY: generated code names a record of its own, and the cache is not emptied.
            let bytes = unsafe { &*(record as *const [u8; Exit::SIZE]) };
            if let Some(exit) = Exit::decode_syscall(bytes, moved) {
                (machine.registers_mut().pc, machine.is_repeating) = (exit.pc, false);
                return Departure {
                    exit: Some(exit),
                    ran_out: false,
                    generation,
                    cache: self.cache,
                };
            }
            let exit = Exit::decode(*bytes, record, moved);
            if exit.kind != ExitKind::IndirectBranch {
                machine.registers_mut().pc = exit.pc;
            }
            if exit.kind == kind && exit.site != 0 && goes_on(machine) {
                self.address = match kind {
                    // SAFETY: the cache is not emptied.
                    ExitKind::Poll => unsafe { self.cache.hotter(exit.site, exit.pc) },
                    _ => None,
                }
                .unwrap_or(exit.site);
                continue;
            }
            machine.is_repeating = exit.kind == ExitKind::Repeating;
            let ticks = exit.kind == ExitKind::IndirectBranch || exit.entry.ticks();
            return Departure {
                exit: Some(exit),
                ran_out: ticks && machine.count_branch(),
                generation,
                cache: self.cache,
            };
        }
    }

    /// Turns the host's state at a fault into the guest's. A fault in a probe's filter counts as
    /// an exit through that probe, which cannot be resumed, and one in a detour as a miss.
    #[cold]
    fn repair(&self, machine: &mut Machine) -> Option<Exit> {
        // SAFETY: the caller of `run` keeps the cache from being emptied.
        let (span, offset) = unsafe { self.cache.span_at(machine.faulted_at) };
        let context = &mut machine.context;
        context.counters[0] += u64::from(span.prepaid);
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
            Repair::Filter(borrowed) | Repair::Detour(borrowed) => borrowed.give_back(context),
            Repair::Rep => {
                machine.is_repeating = true;
                context.counters[REP_COUNTER] += registers[Gpr::Rcx];
                registers[Gpr::Rcx] = registers[Gpr::Rcx].wrapping_add(context.rep_excess);
            }
        }
        context.registers.set_flags(context.registers.flags);
        let kind = match span.repair {
            Repair::Filter(_) => ExitKind::Probe,
            Repair::Detour(_) => ExitKind::Miss,
            _ => return None,
        };
        let (flavour, entry) = (Flavour::Plain, Entry::Plain);
        Some(Exit { pc: span.pc, site: 0, kind, flavour, entry })
    }
}
