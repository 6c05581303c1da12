//! What is remembered of each eight bytes of the program's memory: four of its latest accesses.

use super::clocks::Epoch;
use retake_trace_format::{PAGE, Range};

pub const GRANULE: u64 = 8;
const GRANULES: usize = (PAGE / GRANULE) as usize;
/// One table has the pages of 256 MiB.
const TABLE_BITS: u32 = 16;
const TABLES: usize = 1 << (47 - 12 - TABLE_BITS);
/// These take 4 GiB, and stand for 1 GiB.
const MAX_PAGES: usize = 1 << 18;

/// Who made an access, which decides what it can race with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// By code with debug information, or by a function such as `memcpy` on its behalf.
    Plain,
    /// The same, but an atomic move that lost its line would look so too.
    LikelyPlain,
    /// By code without debug information, in a way that no atomic move has.
    Data,
    /// A lone load or store by code without debug information.
    Unknown,
    /// By the C library or its like, for purposes of its own.
    Runtime,
    Atomic,
    Free,
}

/// One access, or several by one thread in one epoch. It is empty if it has no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(pub u64);

/// The latest write, the latest read, and two that those have displaced.
pub type Granule = [Cell; 4];

impl Cell {
    pub const EMPTY: Self = Self(0);
    pub const BYTES: u64 = 0xff;
    /// A hash of the line. It only tells races apart; the access itself is looked up in the replay.
    pub const SITE: u64 = 0xff << 8;
    pub const KIND: u64 = 7 << 16;
    pub const WRITE: u64 = 1 << 19;
    /// In a granule's first two cells: it synchronises or has a race, so every access counts.
    pub const WATCHED: u64 = 1 << 20;
    /// In the same two: threads with no order between them use different bytes of it.
    pub const CROWDED: u64 = 1 << 21;
    pub const FLAGS: u64 = Self::WATCHED | Self::CROWDED;
    const SLOT_SHIFT: u32 = 22;
    const CLOCK_SHIFT: u32 = 36;
    pub const SLOTS: usize = 1 << (Self::CLOCK_SHIFT - Self::SLOT_SHIFT);
    pub const MAX_CLOCK: u32 = (1 << (64 - Self::CLOCK_SHIFT)) - 1;
    /// Accesses that agree in these share a cell.
    pub const IDENTITY: u64 = !(Self::BYTES | Self::SITE | Self::FLAGS);

    pub fn epoch_bits(epoch: Epoch) -> u64 {
        u64::from(epoch.clock) << Self::CLOCK_SHIFT | (epoch.slot as u64) << Self::SLOT_SHIFT
    }

    pub fn kind_bits(kind: Kind) -> u64 {
        (kind as u64) << 16
    }

    pub fn site_bits(site: u32) -> u64 {
        u64::from(site) << 8 & Self::SITE
    }

    #[inline]
    pub fn epoch(self) -> Epoch {
        let slot = (self.0 >> Self::SLOT_SHIFT) as usize % Self::SLOTS;
        Epoch { slot, clock: (self.0 >> Self::CLOCK_SHIFT) as u32 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Plain, LikelyPlain, Data, Unknown, Runtime, Atomic, Free, Free]
            [(self.0 >> 16) as usize & 7]
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.0 & Self::BYTES
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.0 & Self::WRITE != 0
    }

    #[inline]
    pub fn is_watched(self) -> bool {
        self.0 & Self::WATCHED != 0
    }

    /// Its index in a granule while it is the latest of its sort.
    #[inline]
    pub fn home(self) -> usize {
        usize::from(!self.writes())
    }

    /// Whether `new` would add nothing to it.
    #[inline]
    pub fn covers(self, new: Self) -> bool {
        (self.0 ^ new.0) & (Self::IDENTITY | Self::WATCHED | new.bytes()) == 0
    }

    /// Takes in `new`, if that needs no look at the other cells.
    #[inline]
    pub fn absorbs(&mut self, new: Self) -> bool {
        let is_alike = (self.0 ^ new.0) & (Self::IDENTITY | Self::FLAGS) == 0;
        if is_alike {
            self.0 |= new.bytes();
        }
        is_alike
    }

    /// Whether they need an order.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        (self.bytes() & other.bytes() != 0) & ((self.0 | other.0) & Self::WRITE != 0)
    }
}

/// The start of each granule in `range`, and a bit for each of its bytes in there.
#[inline]
pub fn granules(range: Range) -> impl Iterator<Item = (u64, u64)> {
    let (mut next, end) = (range.start, range.end());
    std::iter::from_fn(move || {
        let (start, offset) = (next & !(GRANULE - 1), next % GRANULE);
        let length = end.checked_sub(next).filter(|rest| *rest > 0)?.min(GRANULE - offset);
        next += length;
        Some((start, ((1 << length) - 1) << offset))
    })
}

#[repr(align(64))]
struct Page([Granule; GRANULES]);

type Table = [Option<Box<Page>>; 1 << TABLE_BITS];

pub struct Shadow {
    tables: Box<[Option<Box<Table>>; TABLES]>,
    pages: usize,
}

fn vacant<T, const N: usize>() -> Box<[Option<T>; N]> {
    let places: Box<[_]> = std::iter::repeat_with(|| None).take(N).collect();
    places.try_into().unwrap_or_else(|_| unreachable!("it has N elements"))
}

#[inline]
fn indexes(address: u64) -> (usize, usize, usize) {
    let page = (address / PAGE) as usize;
    (
        (page >> TABLE_BITS) % TABLES,
        page % (1 << TABLE_BITS),
        (address / GRANULE) as usize % GRANULES,
    )
}

impl Shadow {
    pub fn new() -> Self {
        Self { tables: vacant(), pages: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.pages >= MAX_PAGES
    }

    #[inline]
    pub fn existing(&mut self, address: u64) -> Option<&mut Granule> {
        let (table, page, granule) = indexes(address);
        Some(&mut self.tables[table].as_mut()?[page].as_mut()?.0[granule])
    }

    #[inline]
    pub fn granule(&mut self, address: u64) -> &mut Granule {
        #[cold]
        fn new_page(count: &mut usize) -> Box<Page> {
            *count += 1;
            Box::new(Page([[Cell::EMPTY; 4]; GRANULES]))
        }
        let (table, page, granule) = indexes(address);
        let table = self.tables[table].get_or_insert_with(vacant);
        &mut table[page].get_or_insert_with(|| new_page(&mut self.pages)).0[granule]
    }

    /// The first part of `range` within one page of which anything is remembered.
    pub fn first_known(&self, range: Range) -> Option<Range> {
        let (mut start, end) = (range.start, range.end().min(1 << 47));
        while start < end {
            let (table, page, _) = indexes(start);
            let Some(table) = &self.tables[table] else {
                start = (start + 1).next_multiple_of(PAGE << TABLE_BITS);
                continue;
            };
            let next = (start + 1).next_multiple_of(PAGE);
            if table[page].is_some() {
                return Some(Range::between(start, next.min(end)));
            }
            start = next;
        }
        None
    }

    /// Forgets every granule that `range` touches, and tells of those that were watched.
    pub fn clear(&mut self, mut range: Range, mut watched: impl FnMut(u64)) {
        while let Some(part) = self.first_known(range) {
            for (start, _) in granules(part) {
                if std::mem::replace(self.granule(start), [Cell::EMPTY; 4])[0].is_watched() {
                    watched(start);
                }
            }
            let (table, page, _) = indexes(part.start);
            if let Some(table) = self.tables[table].as_mut().filter(|_| part.length == PAGE) {
                table[page] = None;
                self.pages -= 1;
            }
            range = Range::between(part.end(), range.end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_a_range_at_granules() {
        let parts: Vec<_> = granules(Range::new(0x1006, 11)).collect();
        assert_eq!(parts, [(0x1000, 0xc0), (0x1008, 0xff), (0x1010, 0x01)]);
    }

    #[test]
    fn clearing_gives_whole_pages_back_and_names_watched_granules() {
        let mut shadow = Shadow::new();
        shadow.granule(0x7000_0008)[0] = Cell(Cell::WATCHED);
        shadow.granule(0x7000_1010)[1] = Cell(1);
        let mut watched = Vec::new();
        shadow.clear(Range::between(0, 0x7000_1008), |start| watched.push(start));
        assert_eq!((watched, shadow.pages), (vec![0x7000_0008], 1));
        assert_eq!(shadow.granule(0x7000_1010)[1], Cell(1));
    }
}
