//! A place at which a block is wanted, and what samples have shown about it.

use alloc::vec::Vec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// From the start of the recipe's range.
    pub offset: u32,
    /// An indirect branch leads there. Direct ones are found from the code.
    pub is_indirect: bool,
    /// How often it was seen to run, or 0 if nobody counted.
    pub weight: u32,
    /// If its block ends in an indirect branch.
    pub favourite: Favourite,
}

/// A running vote on where an indirect branch leads. If one target has a majority, it is this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Favourite {
    pub offset: u32,
    /// Its votes, less all the others.
    pub lead: u32,
}

impl Favourite {
    pub fn add(&mut self, other: Self) {
        if other.offset == self.offset {
            self.lead = self.lead.saturating_add(other.lead);
        } else {
            let offset = if other.lead > self.lead { other.offset } else { self.offset };
            *self = Self { offset, lead: self.lead.abs_diff(other.lead) };
        }
    }
}

impl Head {
    /// One that nobody has counted.
    pub fn new(offset: u32, is_indirect: bool) -> Self {
        Self { offset, is_indirect, weight: 0, favourite: Favourite::default() }
    }

    /// Makes its samples count half as much as later ones.
    pub fn fade(&mut self) {
        self.weight = self.weight.div_ceil(2);
        self.favourite.lead /= 2;
    }

    /// Sorts a list, and leaves one head for each offset.
    pub fn merge(heads: &mut Vec<Self>) {
        heads.sort_unstable_by_key(|head| head.offset);
        heads.dedup_by(|later, kept| {
            let is_same = later.offset == kept.offset;
            if is_same {
                kept.is_indirect |= later.is_indirect;
                kept.weight = kept.weight.saturating_add(later.weight);
                kept.favourite.add(later.favourite);
            }
            is_same
        });
    }
}
