//! The code with which an [observed](crate::observing) block writes its run. It changes no flag.

use super::Emitter;
use crate::Repair;
use crate::context::Slot;
use crate::observing::{self, Observation, SPARE_WORDS, Source};
use crate::operand::gpr;
use crate::scratch::Scratch;
use alloc::vec::Vec;
use iced_x86::{ConditionCode, InstructionInfoFactory, Register, UsedMemory};
use retake_trace_format::Gpr::{self, R10, R11, Rax};

const LEA: u8 = 0x8d;
const STORE: u8 = 0x89;

/// A word of the run.
pub(super) struct Word {
    instruction: usize,
    source: Source,
    /// From the run's end, where the cursor stands.
    offset: i32,
}

impl Emitter<'_, '_> {
    pub(super) fn begin_run(
        &mut self,
        info: &mut InstructionInfoFactory,
        observation: &Observation,
    ) -> Vec<Word> {
        let (instructions, mut words) = (self.block.observed(), Vec::new());
        if instructions.is_empty() {
            return words;
        }
        for (index, instruction) in instructions.iter().enumerate() {
            let is_tapped = observation.taps.contains(&instruction.ip());
            let sources = observing::sources(info, instruction, is_tapped);
            words.extend(sources.map(|source| Word { instruction: index, source, offset: 0 }));
        }
        (1..).zip(words.iter_mut().rev()).for_each(|(back, word)| word.offset = -8 * back);

        let length = 8 * (1 + words.len() as i32);
        self.lost |= Scratch::R11;
        self.span(self.out.hot.here(), self.request.pc, Repair::Spilled(None, None));
        let hot = &mut self.out.hot;
        hot.load(R11, Slot::CURSOR);
        hot.with_address(STORE, R11, Some(R11), None, length + 8 * (SPARE_WORDS as i32 - 1));
        hot.put(&[0x49, 0xc7, 0x03]); // mov qword [r11], constant
        hot.put(&observation.next_number.to_le_bytes());
        hot.with_address(LEA, R11, Some(R11), None, length);
        hot.store(Slot::CURSOR, R11);
        words
    }

    /// Fills in those `words` that are known before the instruction `index`, or else after it.
    #[inline]
    pub(super) fn fill_run(&mut self, words: &[Word], index: usize, has_run: bool) {
        let is_due = |word: &&Word| {
            word.instruction == index && matches!(word.source, Source::After(_)) == has_run
        };
        for word in words.iter().filter(is_due) {
            match word.source {
                Source::Memory(memory) => {
                    self.load_address_of(&memory);
                    self.store_word(R10, word.offset);
                }
                Source::Register(register) => self.store_word(register, word.offset),
                Source::Before(condition) | Source::After(condition) => {
                    self.store_outcome(condition, word.offset)
                }
            }
        }
    }

    fn load_cursor(&mut self) {
        self.lost |= Scratch::R11;
        self.out.hot.load(R11, Slot::CURSOR);
    }

    fn store_word(&mut self, register: Gpr, offset: i32) {
        self.load_cursor();
        self.out.hot.with_address(STORE, register, Some(R11), None, offset);
    }

    fn store_outcome(&mut self, condition: ConditionCode, offset: i32) {
        self.load_cursor();
        let setcc = [0x0f, 0x90 | (condition as u8 - 1)];
        self.out.hot.on_memory(&setcc, false, Rax, R11, offset);
    }

    /// Into r10.
    fn load_address_of(&mut self, memory: &UsedMemory) {
        let general = |register: Register| register.is_gpr().then(|| gpr(register));
        let (base, index) = (general(memory.base()), general(memory.index()));
        [base, index].into_iter().flatten().for_each(|it| self.reload(Scratch::of(it)));
        self.lost = Scratch::BOTH;
        let hot = &mut self.out.hot;
        if base.or(index).is_some() {
            let index = index.map(|index| (index, memory.scale()));
            hot.with_address(LEA, R10, base, index, memory.displacement() as i32);
        } else {
            hot.load_constant(R10, memory.displacement());
        }
        if let segment @ (Register::FS | Register::GS) = memory.segment() {
            hot.load(R11, if segment == Register::FS { Slot::FS_BASE } else { Slot::GS_BASE });
            hot.add_quietly(R10, R11);
        }
    }
}
