//! Knows which accesses would only repeat one that the running thread has made in this epoch.
//!
//! Most do. The shadow could tell too, but this takes a bit for a byte where that takes a byte, so
//! it stays in the processor's cache. It may forget at any time.

use super::shadow::Cell;
use retake_trace_format::Range;

/// The bytes that one entry stands for.
pub const SPAN: u64 = 64;
/// Each kind of read and of write has a table to itself, so that they never push each other out.
const TABLES: usize = 16;
const TABLE_SIZE: usize = 1 << 14;
const ENTRIES: usize = TABLES * TABLE_SIZE;
/// An entry's index implies these bits of its address, which leaves them free for a generation.
const GENERATIONS: u64 = TABLE_SIZE as u64 * SPAN - 1;
/// Noting more at once would push out more than it saves.
const MAX_NOTED: u64 = 8 * SPAN;

#[derive(Clone, Copy, Default)]
struct Entry {
    key: u64,
    bytes: u64,
}

pub struct Recent {
    entries: Box<[Entry; ENTRIES]>,
    generation: u64,
}

/// What a loop can keep in registers.
#[derive(Clone, Copy)]
pub struct View<'r> {
    entries: &'r [Entry; ENTRIES],
    generation: u64,
}

/// A bit for each of `size` bytes, from 1 up to [`SPAN`].
pub fn bits(size: u64) -> u64 {
    u64::MAX >> (SPAN - size)
}

/// Where the table for the accesses with these traits begins.
#[inline(always)]
pub fn table_of(traits: u64) -> u32 {
    ((traits & (Cell::KIND | Cell::WRITE)) >> Cell::KIND.trailing_zeros()) as u32
        * TABLE_SIZE as u32
}

#[inline(always)]
fn index_and_key(generation: u64, address: u64, table: u32) -> (usize, u64) {
    let index = (address as u32 / SPAN as u32 % TABLE_SIZE as u32) | table;
    (index as usize % ENTRIES, address & !GENERATIONS | generation)
}

impl View<'_> {
    /// `bytes` are [`bits`]. An access that crosses into the next span is never known.
    #[inline(always)]
    pub fn has(self, address: u64, bytes: u64, table: u32) -> bool {
        let (index, key) = index_and_key(self.generation, address, table);
        let entry = &self.entries[index];
        entry.key == key && bytes & !(entry.bytes >> (address % SPAN)) == 0
    }
}

impl Recent {
    pub fn new() -> Self {
        let entries = vec![Entry::default(); ENTRIES].into_boxed_slice().try_into();
        let entries = entries.unwrap_or_else(|_| unreachable!("it has that many elements"));
        Self { entries, generation: 0 }
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        View { entries: &self.entries, generation: self.generation }
    }

    #[inline]
    pub fn note(&mut self, range: Range, traits: u64) {
        let mut next = range.start;
        while next < range.end() && range.length <= MAX_NOTED {
            let length = (range.end() - next).min(SPAN - next % SPAN);
            self.note_within_span(next, bits(length), traits);
            next += length;
        }
    }

    #[inline(always)]
    pub fn note_within_span(&mut self, address: u64, bytes: u64, traits: u64) {
        let (index, key) = index_and_key(self.generation, address, table_of(traits));
        let entry = &mut self.entries[index];
        let known = if entry.key == key { entry.bytes } else { 0 };
        *entry = Entry { key, bytes: known | bytes << (address % SPAN) };
    }

    #[inline]
    pub fn forget(&mut self) {
        self.generation = (self.generation + 1) & GENERATIONS;
        if self.generation == 0 {
            self.entries.fill(Entry::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_only_the_bytes_and_the_sort_that_were_noted() {
        let mut recent = Recent::new();
        recent.note(Range::new(0x103c, 8), Cell::WRITE);
        let has = |address, size, traits| recent.view().has(address, bits(size), table_of(traits));
        assert!(has(0x103c, 4, Cell::WRITE | Cell::SITE) && has(0x1042, 2, Cell::WRITE));
        assert!(!has(0x103b, 2, Cell::WRITE) && !has(0x1043, 2, Cell::WRITE));
        assert!(!has(0x103c, 4, 0) && !has(0x103c, 4, Cell::WRITE | Cell::KIND));
        assert!(!has(0x103c + TABLE_SIZE as u64 * SPAN, 4, Cell::WRITE));
    }

    #[test]
    fn what_is_forgotten_never_comes_back() {
        let mut recent = Recent::new();
        recent.note(Range::new(0x1000, 8), 0);
        for _ in 0..=2 * GENERATIONS {
            recent.forget();
            assert!(!recent.view().has(0x1000, 1, 0));
        }
    }
}
