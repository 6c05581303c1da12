//! Which file lies at which address of one address space.

use retake_trace_format::Range;
use retake_trace_format::record::{Effect, FileSlice};
use std::collections::BTreeMap;
use std::rc::Rc;

/// Twice the kernel's default limit. Past it, further mappings go unnamed.
const MAX_PIECES: usize = 1 << 17;

/// A clone, as a fork makes, shares its pieces until either side changes them.
#[derive(Clone, Default)]
pub struct FileMap {
    /// By start: the end, and what lies at the start.
    pieces: Rc<BTreeMap<u64, (u64, FileSlice)>>,
}

impl FileMap {
    pub fn apply(&mut self, effect: &Effect<'_>) {
        match *effect {
            Effect::Map { range, mapping } => {
                self.take(range);
                if let Some(slice) = mapping.file {
                    self.insert(range, slice);
                }
            }
            Effect::Unmap { range } => drop(self.take(range)),
            Effect::Move { range, to } => {
                let moved = self.take(range);
                self.take(Range::new(to, range.length));
                for (piece, slice) in moved {
                    let start = to.saturating_add(piece.start - range.start);
                    self.insert(Range::new(start, piece.length), slice);
                }
            }
            _ => {}
        }
    }

    /// The snapshot, and the offset in it, of the byte at `address`.
    pub fn find(&self, address: u64) -> Option<FileSlice> {
        let (start, (end, slice)) = self.pieces.range(..=address).next_back()?;
        (address < *end).then(|| advanced(*slice, address - start))
    }

    fn insert(&mut self, range: Range, slice: FileSlice) {
        if range.start < range.end() && self.pieces.len() < MAX_PIECES {
            Rc::make_mut(&mut self.pieces).insert(range.start, (range.end(), slice));
        }
    }

    /// Removes and returns what lies within `range`.
    fn take(&mut self, range: Range) -> Vec<(Range, FileSlice)> {
        let mut taken = Vec::new();
        while let Some((&start, &(end, slice))) = self.pieces.range(..range.end()).next_back()
            && range.overlaps(Range::between(start, end))
        {
            let inside = range.intersection(Range::between(start, end));
            Rc::make_mut(&mut self.pieces).remove(&start);
            self.insert(Range::between(start, inside.start), slice);
            self.insert(Range::between(inside.end(), end), advanced(slice, inside.end() - start));
            taken.push((inside, advanced(slice, inside.start - start)));
        }
        taken
    }
}

fn advanced(slice: FileSlice, by: u64) -> FileSlice {
    FileSlice { offset: slice.offset.saturating_add(by), ..slice }
}

#[cfg(test)]
mod tests {
    use super::*;
    use retake_trace_format::record::Mapping;
    use retake_trace_format::{FileId, Protection};

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut table) = (FileMap::default(), [None; 64]);
        for step in 0..2000 {
            let (start, to, length) = (rng.usize(..48), rng.usize(..48), rng.usize(..16));
            let range = Range::new(start as u64, length as u64);
            let old = table;
            table[start..start + length].fill(None);
            map.apply(&match rng.u32(..4) {
                0 => Effect::Unmap { range },
                1 => {
                    table[to..to + length].copy_from_slice(&old[start..start + length]);
                    Effect::Move { range, to: to as u64 }
                }
                _ => {
                    let file = rng.bool().then_some(FileSlice { id: FileId(step), offset: 100 });
                    for index in 0..length {
                        table[start + index] = file.map(|it| advanced(it, index as u64));
                    }
                    let (protection, shared, grows_down) = (Protection(5), false, false);
                    Effect::Map { range, mapping: Mapping { protection, shared, grows_down, file } }
                }
            });
            assert!((0..64).map(|address| map.find(address)).eq(table), "step {step}");
        }
    }
}
