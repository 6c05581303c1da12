//! What the guest has mapped, kept in step with the kernel by the runtimes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use retake_trace_format::record::{FileSlice, Mapping};
use retake_trace_format::{FileId, Protection, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub protection: Protection,
    pub shared: bool,
    pub grows_down: bool,
    /// The guest may have changed it at some time.
    pub was_writable: bool,
    pub file: Option<FileView>,
    /// It is executable, and cannot differ from this snapshot, which would begin at this address.
    pub pristine: Option<(FileId, u64)>,
    /// `MADV_DONTFORK`.
    pub dropped_on_fork: bool,
    /// `MADV_WIPEONFORK`.
    pub wiped_on_fork: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileView {
    /// Tells files apart. In a replay it is the id of the snapshot.
    pub identity: u64,
    /// The address at which the file would begin. Unlike an offset, it survives a split.
    pub origin: u64,
    /// No snapshot holds what the file does here.
    pub stale: bool,
    /// The snapshot that the log mapped here, and the offset in the file at which that begins.
    pub stored: Option<(FileId, u64)>,
}

impl FileView {
    pub fn new(identity: u64, origin: u64) -> Self {
        Self { identity, origin, stale: false, stored: None }
    }
}

impl Region {
    pub fn new(mapping: &Mapping, file: Option<FileView>) -> Self {
        Self {
            protection: mapping.protection,
            shared: mapping.shared,
            grows_down: mapping.grows_down,
            was_writable: mapping.protection.writable(),
            file,
            pristine: None,
            dropped_on_fork: false,
            wiped_on_fork: false,
        }
    }

    /// What a replay must map at `start`, which lies in it, before it writes what has changed.
    pub fn mapping_at(&self, start: u64) -> Mapping {
        let file = self.file.filter(|view| !view.stale).and_then(|view| {
            let (id, first) = view.stored?;
            Some(FileSlice { id, offset: start.wrapping_sub(view.origin).wrapping_sub(first) })
        });
        let Self { protection, shared, grows_down, .. } = *self;
        Mapping { protection, shared, grows_down, file }
    }
}

/// Disjoint ranges of whole pages. Equal neighbours are merged.
#[derive(Default)]
pub struct Regions {
    /// From each start to its end and region.
    map: BTreeMap<u64, (u64, Region)>,
    /// The identity and the start of each that has a file.
    by_file: BTreeSet<(u64, u64)>,
    totals: Totals,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub all: u64,
    /// What `RLIMIT_DATA` counts.
    pub data: u64,
}

impl Regions {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn of_file(&self, identity: u64) -> impl Iterator<Item = (Range, Region)> + '_ {
        let starts = self.by_file.range((identity, 0)..=(identity, u64::MAX));
        starts.filter_map(|(_, start)| self.at(*start))
    }

    pub fn at(&self, address: u64) -> Option<(Range, Region)> {
        let (start, (end, region)) = self.map.range(..=address).next_back()?;
        (address < *end).then_some((Range::between(*start, *end), *region))
    }

    /// The regions that overlap `range`, cut down to it.
    pub fn within(&self, range: Range) -> impl Iterator<Item = (Range, Region)> + '_ {
        let first = self.at(range.start).map_or(range.start, |(whole, _)| whole.start);
        self.map
            .range(first..range.end())
            .map(move |(start, (end, region))| {
                (Range::between(*start, *end).intersection(range), *region)
            })
            .filter(|(part, _)| !part.is_empty())
    }

    pub fn all(&self) -> impl Iterator<Item = (Range, Region)> + '_ {
        self.within(Range::new(0, u64::MAX))
    }

    /// The start of `range`, up to its first unmapped page.
    pub fn mapped_prefix(&self, range: Range) -> Range {
        let end = self
            .within(range)
            .fold(range.start, |end, (part, _)| if part.start == end { part.end() } else { end });
        Range::between(range.start, end)
    }

    /// If `address` is unmapped and a stack could grow over it: the whole gap, and the stack.
    pub fn stack_gap(&self, address: u64) -> Option<(Range, Region)> {
        let (start, (_, stack)) = self.map.range(address..).next()?;
        let floor = self.map.range(..address).next_back().map_or(0, |(_, (end, _))| *end);
        let gap = Range::between(floor, *start);
        (stack.grows_down && gap.contains(address)).then_some((gap, *stack))
    }

    pub(crate) fn remove(&mut self, range: Range) -> Vec<(Range, Region)> {
        let parts: Vec<_> = self.within(range).collect();
        for (part, region) in &parts {
            let (whole, _) = self.at(part.start).expect("the part came from a region");
            self.take(whole, *region);
            for rest in
                [Range::between(whole.start, part.start), Range::between(part.end(), whole.end())]
            {
                if !rest.is_empty() {
                    self.put(rest, *region);
                }
            }
        }
        parts
    }

    /// `range` must be free.
    pub(crate) fn insert(&mut self, range: Range, region: Region) {
        if range.is_empty() {
            return;
        }
        let equal = |address| self.at(address).filter(|(_, other)| *other == region);
        let (below, above) = (equal(range.start.wrapping_sub(1)), equal(range.end()));
        for (neighbour, _) in below.into_iter().chain(above) {
            self.take(neighbour, region);
        }
        let start = below.map_or(range.start, |(below, _)| below.start);
        self.put(
            Range::between(start, above.map_or(range.end(), |(above, _)| above.end())),
            region,
        );
    }

    fn put(&mut self, range: Range, region: Region) {
        self.map.insert(range.start, (range.end(), region));
        self.by_file.extend(region.file.map(|view| (view.identity, range.start)));
        self.count(range.end() - range.start, region);
    }

    fn take(&mut self, range: Range, region: Region) {
        self.map.remove(&range.start);
        region.file.inspect(|view| _ = self.by_file.remove(&(view.identity, range.start)));
        self.count(range.length.wrapping_neg(), region);
    }

    fn count(&mut self, bytes: u64, region: Region) {
        let is_data = region.protection.writable() && !region.shared && !region.grows_down;
        self.totals.all = self.totals.all.wrapping_add(bytes);
        self.totals.data = self.totals.data.wrapping_add(if is_data { bytes } else { 0 });
    }
}
