//! Writes the [stream](super::stream) of an observed replay, apart from the runs, and sends it.

use super::stream::{self, IRREGULAR, MAX_WORDS, READS, RECORD, WRITES};
use super::traps;
use crate::boot::last_fault;
use crate::protocol::Report;
use crate::replay::Replay;
use alloc::vec;
use alloc::vec::Vec;
use retake_runtime::access::{self, Accesses};
use retake_runtime::layout::page_up;
use retake_runtime::observing::SPARE_WORDS;
use retake_runtime::{Stop, memory, sys};
use retake_trace_format::record::Record;
use retake_trace_format::{PAGE, Position, Range, Registers};

const BUFFER_SIZE: u64 = 8 * MAX_WORDS as u64;

pub struct Observed {
    /// The machine's cursor says how much of it is used. The page behind it cannot be touched.
    buffer: Range,
    accesses: Accesses,
}

/// An instruction that the runtime is about to step or to emulate. Its accesses are in [`Observed`].
pub struct Irregular {
    code: [u8; 16],
    at: Position,
    registers: Registers,
}

fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_le_bytes(word)
    })
}

impl Replay {
    /// It lasts as long as the process.
    pub(super) fn begin_observing(&mut self, taps: Vec<u64>) {
        let room = vec![0u8; (BUFFER_SIZE + 2 * PAGE) as usize].leak();
        let buffer = Range::new(page_up(sys::output(room)), BUFFER_SIZE);
        // SAFETY: that page lies in the leaked room.
        let result = unsafe { sys::call(libc::SYS_mprotect, [buffer.end(), PAGE, 0]) };
        assert_eq!(result, 0, "{}", retake_runtime::allocator::NO_MEMORY);
        self.machine.set_cursor(buffer.start);
        self.engine.observe(taps.into_iter().collect());
        self.session.observed = Some(Observed { buffer, accesses: Accesses::default() });
    }

    fn buffer(&self) -> Option<Range> {
        self.session.observed.as_ref().map(|observed| observed.buffer)
    }

    pub(super) fn send_observed(&mut self) {
        let Some(buffer) = self.buffer() else { return };
        for code in self.engine.take_observed_code() {
            let (pc, instructions) = (code.pc, code.instructions);
            self.channel.queue(&Report::Code { pc, instructions, bytes: &code.bytes });
        }
        let length = (self.machine.cursor() - buffer.start).min(buffer.length);
        // SAFETY: the buffer is ours, and no guest code runs.
        let bytes = unsafe { core::slice::from_raw_parts(buffer.start as _, length as usize) };
        self.channel.send_with(&Report::Observed { words: (length / 8) as u32 }, bytes);
        self.machine.set_cursor(buffer.start);
    }

    /// Appends an item of `count` words.
    fn append(&mut self, count: usize, words: impl IntoIterator<Item = u64>) {
        let Some(buffer) = self.buffer() else { return };
        if self.machine.cursor() + 8 * count as u64 > buffer.end() {
            self.send_observed();
        }
        let cursor = self.machine.cursor();
        // SAFETY: that much of the buffer is free, since no item is larger than all of it.
        let room = unsafe { core::slice::from_raw_parts_mut(cursor as *mut u64, count) };
        room.iter_mut().zip(words).for_each(|(slot, word)| *slot = word);
        self.machine.set_cursor(cursor + 8 * count as u64);
    }

    pub(super) fn mark(&mut self) {
        self.append(SPARE_WORDS, stream::mark(self.place().moment));
    }

    /// To follow each stretch of generated code. Deals with the stops that observing has caused.
    pub(super) fn after_runs(
        &mut self,
        stop: Stop,
        limit: Option<Position>,
    ) -> (Stop, Option<Irregular>) {
        let is_behind = |buffer: Range| Range::new(buffer.end(), PAGE).contains(last_fault().1);
        // The guest could touch that page too, but not again and again with the buffer empty.
        let is_used = |buffer: Range| self.machine.cursor() > buffer.end() - PAGE;
        // The mark can empty the buffer, so this comes first.
        let has_overflowed = self.buffer().is_some_and(|it| is_behind(it) && is_used(it));
        self.mark();
        match stop {
            Stop::Fault if has_overflowed => {
                self.send_observed();
                (Stop::Poll, None)
            }
            Stop::Special | Stop::After => (stop, self.irregular()),
            Stop::Miss => {
                let irregular = self.irregular();
                (self.step_irregular(limit), irregular)
            }
            _ => (stop, None),
        }
    }

    fn irregular(&mut self) -> Option<Irregular> {
        let (registers, mut code) = (*self.machine.registers(), [0; 16]);
        memory::read_prefix(registers.pc, &mut code[..15]);
        let accesses = &mut self.session.observed.as_mut()?.accesses;
        traps::find_accesses(accesses, self.machine, self.setup.components);
        Some(Irregular { code, at: self.machine.position(), registers })
    }

    fn step_irregular(&mut self, limit: Option<Position>) -> Stop {
        let repeats = self.session.observed.as_ref().and_then(|it| it.accesses.repeats);
        let now = self.machine.position().tick;
        let allowed = limit.map_or(u64::MAX, |limit| limit.tick.saturating_sub(now));
        self.machine.set_budget(1, repeats.map_or(1, |(count, _)| count).min(allowed));
        self.run_one()
    }

    /// Tells of as much as has been done of it.
    pub(super) fn tell_irregular(&mut self, Irregular { code, at, registers }: Irregular) {
        let now = self.machine.position();
        let Some(Observed { accesses, .. }) = self.session.observed.as_ref().filter(|_| now != at)
        else {
            return;
        };
        let done = |range: Range| match accesses.repeats {
            Some((_, size)) => {
                let goes_down = registers.flags & Registers::DIRECTION_FLAG != 0;
                let first = if goes_down { range.end().wrapping_sub(size) } else { range.start };
                access::repeated_range(first, now.tick - at.tick, size, &registers)
            }
            None => range,
        };
        let mut words = Vec::from([0]);
        words.extend(words_of(&code));
        for access in accesses.list.iter().filter(|access| !access.range.is_empty()) {
            let kind = (u64::from(access.reads) * READS) | (u64::from(access.writes) * WRITES);
            let range = done(access.range);
            words.extend([range.start, range.length | kind]);
        }
        words[0] = stream::head(IRREGULAR, (words.len() as u64 - 3) / 2);
        self.append(words.len(), words);
    }

    /// Once it has been applied.
    pub fn tell_record(&mut self, record: &Record, body: &[u8]) {
        if self.session.observed.is_none()
            || matches!(record, Record::Release { .. } | Record::Acquire { .. })
        {
            return;
        }
        let at = self.session.notes.last_event.unwrap_or_else(|| self.place()).moment;
        let head = [stream::head(RECORD, body.len() as u64)].into_iter().chain(stream::mark(at));
        self.append(4 + body.len().div_ceil(8), head.chain(words_of(body)));
    }
}
