//! Numbers [observed](retake_translator::observing) code, and keeps it until it has been passed on.

use crate::engine::Engine;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use retake_translator::observing::Observation;
use retake_translator::probes::Probes;

pub struct ObservedCode {
    pub pc: u64,
    /// How many of those in `bytes` belong to its runs.
    pub instructions: u8,
    pub bytes: Vec<u8>,
}

impl Engine {
    /// From now on all code but the single flavours writes runs at the machine's cursor.
    pub fn observe(&mut self, taps: BTreeSet<u64>) {
        let observation = Some(Observation { taps, next_number: 0 });
        self.probes = Probes { observation, ..Probes::default() };
        self.cache.clear();
    }

    /// What has been translated since this was last asked, in the order of its numbers.
    pub fn take_observed_code(&mut self) -> Vec<ObservedCode> {
        core::mem::take(&mut self.observed_code)
    }

    /// The latest block was made from the start of `code`.
    pub(crate) fn number_block(&mut self, pc: u64, code: &[u8]) {
        if let Some(observation) = &mut self.probes.observation
            && let instructions @ 1.. = self.cache.observed_instructions() as u8
        {
            observation.next_number += 1;
            let bytes = code[..code.len().min(15 * usize::from(instructions))].into();
            self.observed_code.push(ObservedCode { pc, instructions, bytes });
        }
    }
}
