//! Runs the current task to a recorded position, and checks its registers there.

use crate::boot::last_fault;
use crate::protocol::Cause;
use crate::replay::Replay;
use retake_runtime::emulate::{self, Fault};
use retake_runtime::special::Special;
use retake_runtime::{Flavour, Machine, Resumptions, Stop, sys};
use retake_trace_format::record::Call;
use retake_trace_format::{Gpr, Position};

/// A replay that has missed its position goes on for at most this many ticks on each counter.
/// The engine also needs polls, to find the code that is hot and to lead the guest back to it.
const LEASH: u64 = 1 << 12;
/// The same for iterations of `rep` instructions.
const REP_LEASH: u64 = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approach {
    /// The instruction there leaves generated code by itself, as `syscall` does.
    UntilItLeaves,
    /// It is any instruction, so the task must be stopped.
    Exact,
}

impl Replay {
    pub fn arrive(
        &mut self,
        target: Position,
        digest: u32,
        approach: Approach,
    ) -> Result<(), Cause> {
        if self.setup.is_debugged {
            self.walk(target, approach)?;
        }
        self.run_to(target, digest, approach, &mut Resumptions::default())
    }

    /// [`Replay::arrive`], with no debugger.
    #[inline(always)]
    pub fn run_to(
        &mut self,
        target: Position,
        digest: u32,
        approach: Approach,
        resumptions: &mut Resumptions,
    ) -> Result<(), Cause> {
        let mut now = self.machine.position();
        if now < target && self.setup.injection.is_some() {
            self.inject();
            *resumptions = Resumptions::default();
        }
        while now < target {
            let flavour = self.aim(now, target, approach);
            self.load_fs_base();
            let stop = self.run_guest(flavour, target, approach, resumptions);
            now = self.machine.position();
            if now != target || stop == Stop::After {
                self.go_on_after(stop, target)?;
                now = self.machine.position();
            }
            self.is_braking |= stop == Stop::Poll;
        }
        match self.machine.digest() {
            _ if now != target => Err(Cause::Passed),
            actual if actual != digest => {
                Err(Cause::Registers { digest: actual, call: self.call() })
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn run_guest(
        &mut self,
        flavour: Flavour,
        target: Position,
        approach: Approach,
        resumptions: &mut Resumptions,
    ) -> Stop {
        let mut next = match flavour {
            Flavour::Plain => resumptions.enter(&mut self.engine, self.machine),
            _ => self.engine.enter(self.machine, flavour),
        };
        loop {
            let engine = &self.engine;
            let goes_on = |machine: &mut Machine| {
                match (target.tick.checked_sub(machine.position().tick), approach) {
                    (None | Some(0), _) => return false,
                    (Some(ticks), Approach::Exact) => machine.close_in(ticks),
                    (_, Approach::UntilItLeaves) => machine.set_budget(LEASH, REP_LEASH),
                }
                machine.ticks_run() < engine.ticks_until_sample()
            };
            let departure = match next {
                // SAFETY: the machine and the fault handler are installed, and no other thread runs.
                Ok(runner) => unsafe { runner.run(self.machine, goes_on) },
                Err(stop) => return stop,
            };
            if departure.is_syscall() {
                return Stop::Syscall;
            }
            *resumptions = Resumptions::default();
            next = self.engine.follow(departure, self.machine, flavour);
        }
    }

    #[inline]
    pub fn load_fs_base(&mut self) {
        if self.real_fs_base != self.machine.registers().fs_base {
            self.real_fs_base = self.machine.registers().fs_base;
            sys::set_fs_base(self.real_fs_base);
        }
    }

    /// Sets the counters for the next stretch.
    #[inline]
    fn aim(&mut self, now: Position, target: Position, approach: Approach) -> Flavour {
        if approach == Approach::UntilItLeaves {
            if core::mem::take(&mut self.is_braking) {
                self.machine.set_budget(LEASH, REP_LEASH);
            }
            return Flavour::Plain;
        }
        self.is_braking = true;
        if now.tick < target.tick {
            self.machine.close_in(target.tick - now.tick);
            return Flavour::Plain;
        }
        self.machine.poll_within(1);
        self.machine.set_stop(target.pc);
        Flavour::Stepping
    }

    fn call(&self) -> Call {
        let registers = self.machine.registers();
        Call { number: registers[Gpr::Rax] as u32, arguments: registers.syscall_arguments() }
    }

    /// Deals with a stop short of the target, if the recording could have had it without a record.
    #[inline(never)]
    pub fn go_on_after(&mut self, stop: Stop, target: Position) -> Result<(), Cause> {
        match stop {
            Stop::Poll | Stop::Arrived | Stop::Paused | Stop::Probe => Ok(()),
            Stop::Syscall => Err(Cause::Syscall(self.call())),
            Stop::Special | Stop::After => self.emulate(target),
            Stop::Fault => {
                let (signal, address) = last_fault();
                let has_grown = signal == libc::SIGSEGV && self.grow_stack(address);
                if has_grown { Ok(()) } else { Err(Cause::Fault { signal, address }) }
            }
            Stop::Unfetchable(place) => {
                Err(Cause::Fault { signal: libc::SIGSEGV, address: place.address })
            }
            Stop::Needs(_) | Stop::NeedsThisProcessor | Stop::Miss => {
                unreachable!("a replay allows everything")
            }
        }
    }

    fn emulate(&mut self, target: Position) -> Result<(), Cause> {
        let (special, length) = emulate::decode(self.machine);
        let outcome = emulate::run(self.machine, special, self.setup.components);
        self.real_fs_base = self.machine.registers().fs_base;
        match outcome {
            Some(Ok(())) => self.skip(length),
            Some(Err(Fault::Access { range, .. })) if self.grow_stack(range.start) => {}
            Some(Err(Fault::Access { range, .. })) => {
                return Err(Cause::Fault { signal: libc::SIGSEGV, address: range.start });
            }
            Some(Err(Fault::GeneralProtection)) => {
                return Err(Cause::Fault { signal: libc::SIGSEGV, address: 0 });
            }
            None if matches!(special, Special::Estimate { .. }) => {
                self.skip(length);
                if self.machine.position() != target {
                    return Err(Cause::Instruction);
                }
            }
            None => return Err(Cause::Instruction),
        }
        Ok(())
    }
}
