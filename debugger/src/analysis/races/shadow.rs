//! What is remembered of each eight bytes of the program's memory: four of its latest accesses.

use super::clocks::Epoch;
use foldhash::HashMap;
use retake_trace_format::{PAGE, Range};
use std::collections::BTreeSet;

pub const GRANULE: u64 = 8;
const GRANULES: usize = (PAGE / GRANULE) as usize;
/// Of the pages that are found without a search.
const NEAR_BITS: u32 = 16;
/// These take 4 GiB, and stand for 1 GiB.
const MAX_PAGES: usize = 1 << 18;

/// Who made an access, which decides what it can race with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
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

    /// It races with less than the other kinds, and so cannot stand in for them.
    #[inline]
    pub fn is_weak(self) -> bool {
        matches!(self.kind(), Kind::Atomic | Kind::Runtime)
    }

    /// It is of the epoch of `new`, and races with some accesses that would be taken to synchronise
    /// with that. It has to stay, since its repetitions go unnoticed and cannot put it back.
    #[inline]
    pub fn outranks(self, new: Self) -> bool {
        self.epoch() == new.epoch() && self.kind() < new.kind() && new.kind() <= Kind::Unknown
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
        // A store on every access is slow: the loads that follow it can have to wait for its address.
        if self.covers(new) {
            return true;
        }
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

/// A row for each place in a granule. Most accesses look at one row, so they fill no more of the
/// processor's cache than the program did.
struct Page([[Cell; GRANULES]; 4]);

type Near = Option<(u64, Box<Page>)>;

/// Pages go by their numbers. Each is either near or far.
pub struct Shadow {
    near: Box<[Near; 1 << NEAR_BITS]>,
    far: HashMap<u64, Box<Page>>,
    numbers: BTreeSet<u64>,
}

/// Thread stacks and heaps lie at round distances, so the high bits count too.
#[inline]
fn place_of(number: u64) -> usize {
    (number ^ number >> NEAR_BITS) as usize % (1 << NEAR_BITS)
}

#[inline]
fn column(address: u64) -> usize {
    (address / GRANULE) as usize % GRANULES
}

impl Shadow {
    pub fn new() -> Self {
        let near: Box<[_]> = std::iter::repeat_with(|| None).take(1 << NEAR_BITS).collect();
        let near = near.try_into().unwrap_or_else(|_| unreachable!("it has that many elements"));
        Self { near, far: HashMap::default(), numbers: BTreeSet::new() }
    }

    pub fn is_full(&self) -> bool {
        self.numbers.len() >= MAX_PAGES
    }

    /// The cell at `home` in the granule of `address`, if its page is near.
    #[inline]
    pub fn nearby(&mut self, address: u64, home: usize) -> Option<&mut Cell> {
        let (number, page) = self.near[place_of(address / PAGE)].as_mut()?;
        (*number == address / PAGE).then(|| &mut page.0[home][column(address)])
    }

    #[inline]
    fn page(&mut self, number: u64) -> &mut Page {
        let place = &mut self.near[place_of(number)];
        if let Some((other, page)) = place.take_if(|(other, _)| *other != number) {
            self.far.insert(other, page);
        }
        let fetch = || (number, fetch(&mut self.far, &mut self.numbers, number));
        &mut place.get_or_insert_with(fetch).1
    }

    #[inline]
    pub fn cell(&mut self, address: u64, home: usize) -> &mut Cell {
        &mut self.page(address / PAGE).0[home][column(address)]
    }

    #[inline]
    pub fn granule(&mut self, address: u64) -> Granule {
        self.change(address, |granule| *granule)
    }

    #[inline(always)]
    pub fn change<T>(&mut self, address: u64, change: impl FnOnce(&mut Granule) -> T) -> T {
        let (Page([a, b, c, d]), column) = (self.page(address / PAGE), column(address));
        let mut granule = [a[column], b[column], c[column], d[column]];
        let result = change(&mut granule);
        [a[column], b[column], c[column], d[column]] = granule;
        result
    }

    /// The first part of `range` within one page of which anything is remembered.
    pub fn first_known(&self, range: Range) -> Option<Range> {
        let first = Some(range.start / PAGE).filter(|_| !range.is_empty())?;
        let is_near = self.near[place_of(first)].as_ref().is_some_and(|(it, _)| *it == first);
        let start = if is_near { first } else { *self.numbers.range(first..).next()? } * PAGE;
        let end = start.saturating_add(PAGE).min(range.end());
        (start < range.end()).then(|| Range::between(start.max(range.start), end))
    }

    /// Forgets every granule that `range` touches, and tells of those that were watched.
    pub fn clear(&mut self, mut range: Range, mut watched: impl FnMut(u64)) {
        while let Some(part) = self.first_known(range) {
            let (number, columns) =
                (part.start / PAGE, column(part.start)..=column(part.end() - 1));
            let Page(rows) = self.page(number);
            for column in columns.clone().filter(|column| rows[0][*column].is_watched()) {
                watched(number * PAGE + column as u64 * GRANULE);
            }
            if part.length == PAGE {
                self.near[place_of(number)] = None;
                self.numbers.remove(&number);
            } else {
                rows.iter_mut().for_each(|row| row[columns.clone()].fill(Cell::EMPTY));
            }
            range = Range::between(part.end(), range.end());
        }
    }
}

#[cold]
fn fetch(far: &mut HashMap<u64, Box<Page>>, numbers: &mut BTreeSet<u64>, number: u64) -> Box<Page> {
    far.remove(&number).unwrap_or_else(|| {
        numbers.insert(number);
        Box::new(Page([[Cell::EMPTY; GRANULES]; 4]))
    })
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
    fn pages_that_share_a_place_keep_their_cells() {
        let (mut shadow, numbers) = (Shadow::new(), [1, 1 << NEAR_BITS]);
        assert_eq!(place_of(numbers[0]), place_of(numbers[1]));
        numbers.iter().for_each(|number| *shadow.cell(number * PAGE, 1) = Cell(*number));
        assert_eq!(shadow.nearby(PAGE, 1), None);
        assert_eq!(numbers.map(|number| shadow.granule(number * PAGE)[1].0), numbers);
    }

    #[test]
    fn clearing_gives_whole_pages_back_and_names_watched_granules() {
        let mut shadow = Shadow::new();
        *shadow.cell(0x7000_0008, 0) = Cell(Cell::WATCHED);
        *shadow.cell(0x7000_1010, 1) = Cell(1);
        let mut watched = Vec::new();
        shadow.clear(Range::between(0, 0x7000_1008), |start| watched.push(start));
        assert_eq!((watched, shadow.numbers.len()), (vec![0x7000_0008], 1));
        assert_eq!(shadow.granule(0x7000_1010)[1], Cell(1));
    }
}
