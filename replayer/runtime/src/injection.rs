//! Flips one bit of the guest's state on purpose, so that tests can prove the divergence checks.

use crate::protocol::{Injection, Target};
use crate::replay::Replay;
use alloc::vec::Vec;
use retake_runtime::memory;
use retake_runtime::vectors::Vectors;
use retake_trace_format::{Gpr, Range};

impl Replay {
    /// Called whenever the current task is about to run.
    #[cold]
    pub fn inject(&mut self) {
        let events = self.events;
        let Some(Injection { target, bit, .. }) =
            self.setup.injection.take_if(|it| it.after_events <= events)
        else {
            return;
        };
        let range = match target {
            Target::Register(register) => {
                return self.machine.registers_mut()[register] ^= 1 << (bit % 64);
            }
            Target::Vector(index) => {
                let mut state = Vectors::capture(self.machine);
                let mut value = state.register(index);
                value[bit as usize / 8 % 32] ^= 1 << (bit % 8);
                state.set_register(index, &value);
                return state.restore(self.machine);
            }
            Target::Stack => Range::new(self.machine.registers()[Gpr::Rsp], 1024),
            Target::Region(number) => {
                let regions = self.engine.regions().all();
                let writable: Vec<_> = regions
                    .filter(|(_, region)| region.protection.writable() && !region.shared)
                    .collect();
                writable[number as usize % writable.len()].0
            }
        };
        let (address, mut byte) = (range.start + bit / 8 % range.length, [0]);
        if memory::read(address, &mut byte).is_ok() {
            let _ = memory::write(address, &[byte[0] ^ 1 << (bit % 8)]);
        }
    }
}
