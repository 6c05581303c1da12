//! Runs guest code that was never recorded, such as a function that the user calls. It happens in
//! a fork that is thrown away.

use super::messages::Strayed;
use super::stride::LEASH;
use crate::protocol::Cause;
use crate::replay::Replay;
use retake_runtime::layout::{RESERVED, page_up};
use retake_runtime::probes::{CodeProbe, Probes};
use retake_runtime::special::Special;
use retake_runtime::{Flavour, Stop, emulate};
use retake_trace_format::record::{Effect, Mapping};
use retake_trace_format::{Gpr, Position, Protection, Range, TaskId};

impl Replay {
    pub(super) fn stray(&mut self, task: TaskId, until: u64, cycles: u64) -> Strayed {
        if self.switch_to(task).is_err() {
            return Strayed::Fault(libc::SIGKILL);
        }
        let code = [CodeProbe { range: Range::new(until, 1), filter: None }].into();
        self.engine.set_probes(Probes { exact_flags: true, code, ..Probes::default() });
        let deadline = super::cycles().saturating_add(cycles);
        while super::cycles() < deadline {
            self.machine.set_budget(LEASH.0, LEASH.1);
            self.load_fs_base();
            // SAFETY: the machine and the fault handler are installed.
            let stop = unsafe { self.engine.run(self.machine, Flavour::Plain) };
            if self.machine.registers().pc == until {
                return Strayed::Arrived;
            }
            match self.go_on_after(stop, Position::default()) {
                Ok(()) => {}
                Err(Cause::Syscall(call)) => return Strayed::Syscall(call),
                Err(Cause::Fault { signal, .. }) => return Strayed::Fault(signal),
                Err(_) if stop == Stop::After => {}
                Err(_) => {
                    if let Err(signal) = self.improvise() {
                        return Strayed::Fault(signal);
                    }
                }
            }
        }
        Strayed::Paused
    }

    /// Gives a result to an instruction that would have had one in the log.
    fn improvise(&mut self) -> Result<(), i32> {
        let (special, length) = emulate::decode(self.machine);
        let registers = self.machine.registers_mut();
        match special {
            Special::Rdtsc | Special::Rdtscp => {
                let now = super::cycles();
                (registers[Gpr::Rax], registers[Gpr::Rdx]) = (now & 0xffff_ffff, now >> 32);
            }
            Special::Breakpoint | Special::DebugTrap => return Err(libc::SIGTRAP),
            _ => return Err(libc::SIGILL),
        }
        self.skip(length);
        Ok(())
    }

    /// Takes the lowest gap that is large enough, above the runtime's own addresses.
    pub(super) fn allocate(&mut self, length: u64) -> Option<u64> {
        let mut range = Range::new(RESERVED.end(), page_up(length));
        for (taken, _) in self.engine.regions().all() {
            if taken.overlaps(range) {
                range.start = taken.end();
            }
        }
        let protection = Protection::READ_WRITE;
        let mapping = Mapping { protection, shared: false, grows_down: false, file: None };
        self.effect(&Effect::Map { range, mapping }).ok().map(|()| range.start)
    }
}
