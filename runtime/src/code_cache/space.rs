//! How the cache's addresses are laid out, and the parts that fill from their starts.

use crate::layout::page_down;
use crate::sys;
use retake_trace_format::Range;
use retake_trace_format::cpu::cpuid;
use retake_translator::{Buffer, Host, MAX_HOST_BYTES, TABLE_SLOTS};

pub const TABLE_SIZE: u64 = TABLE_SLOTS as u64 * 8;
const AREA_SIZE: u64 = 128 << 20;
const POPULATE_STEP: u64 = 64 << 10;

/// What every program uses comes first, and so shares a huge page.
const HOT: u64 = TABLE_SIZE;
const COLD: u64 = AREA_SIZE;
const CHECKED_TABLE: u64 = COLD + AREA_SIZE;
pub const SIZE: u64 = CHECKED_TABLE + TABLE_SIZE;

/// For a cache at `base`, on this machine.
pub fn host(base: u64) -> Host {
    let [_, vendor, ..] = cpuid(0, 0);
    let has_quick_loop = matches!(&vendor.to_le_bytes(), b"Auth" | b"Hygo");
    Host { tables: [base, base + CHECKED_TABLE], has_quick_loop }
}

/// Asks for huge pages where code runs, since a program's translation is spread over more pages
/// than the program. Returns the hot area and the cold one.
pub fn areas(base: u64) -> [Area; 2] {
    // SAFETY: no contents change.
    unsafe { sys::call(libc::SYS_madvise, [base, COLD, libc::MADV_HUGEPAGE as u64]) };
    [Range::between(base + HOT, base + COLD), Range::new(base + COLD, AREA_SIZE)]
        .map(|range| Area { range, next: range.start, populated: range.start })
}

pub struct Area {
    range: Range,
    pub next: u64,
    populated: u64,
}

impl Area {
    pub fn clear(&mut self) {
        self.next = self.range.start;
    }

    /// Whether a block would still fit after `length` more bytes.
    #[inline]
    pub fn has_room(&self, length: u64) -> bool {
        self.range.end() - self.next >= length + 2 * POPULATE_STEP + MAX_HOST_BYTES as u64
    }

    fn room(&mut self, length: usize, certain: u64) -> &mut [u8] {
        if self.next + certain > self.populated {
            let end = page_down(self.next + certain + POPULATE_STEP);
            sys::populate(Range::between(self.populated, end));
            self.populated = end;
        }
        // SAFETY: the cache mapped the area, and nothing runs or refers to its unused part.
        unsafe { core::slice::from_raw_parts_mut(self.next as *mut u8, length) }
    }

    pub fn buffer(&mut self) -> Buffer<'_> {
        let address = self.next;
        Buffer::new(self.room(MAX_HOST_BYTES, 1024), address)
    }

    /// Has `fill` write `length` bytes from the start of a cache line, and says where.
    pub fn append(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Range {
        self.next = self.next.next_multiple_of(64);
        let taken = Range::new(self.next, length as u64);
        fill(self.room(length, taken.length));
        self.next = taken.end();
        taken
    }
}
