//! Putting bundles into the cache, and dropping them again.
//!
//! A bundle's blocks have no entries in the cache's own lists until something outside it looks for
//! one. Its branches cannot be unlinked, so it is dropped as a whole.

use super::{BlockId, CodeCache, MAX_BUNDLES, Placed};
use crate::layout::page_down;
use alloc::vec::Vec;
use retake_trace_format::Range;
use retake_translator::bundle::{Bundle, Head, Index};
use retake_translator::{Entry, Flavour};

impl CodeCache {
    fn bundle_at(&self, pc: u64, flavour: Flavour) -> Option<&Placed> {
        let mut live = self.live_bundles.iter().map(|index| &self.bundles[*index]);
        live.find(|bundle| bundle.guest.contains(pc) && bundle.flavour == flavour)
    }

    pub fn has_bundle(&self, pc: u64, flavour: Flavour) -> bool {
        self.bundle_at(pc, flavour).is_some()
    }

    /// Replaces what the cache has for `guest`, unless there is no room. `keep` makes the index last.
    pub fn install<'a>(
        &mut self,
        bundle: &Bundle<'a>,
        guest: Range,
        keep: impl FnOnce(Index<'a>) -> Index<'static>,
    ) -> bool {
        let (length, flavour) = (bundle.code_length(), bundle.recipe.flavour);
        if !self.hot.has_room(length as u64) || self.bundles.len() == MAX_BUNDLES {
            return false;
        }
        self.drop_bundles(|old| old.guest.overlaps(guest) && old.flavour == flavour);
        self.forget_blocks(guest);
        let host = self.hot.append(length, |room| bundle.place(room, guest.start));
        self.live_bundles.push(self.bundles.len());
        self.bundles.push(Placed { guest, host, flavour, index: keep(bundle.index.clone()) });
        self.published.bundles.update(&self.bundles);
        let table = flavour.table().expect("only flavours with a table are bundled");
        self.ready_table(table);
        for (offset, entry) in bundle.index.indirect_entries() {
            self.chain(table, guest.start + u64::from(offset), host.start + u64::from(entry));
        }
        true
    }

    /// The block of a bundle that has this entry.
    pub fn adopt(&mut self, pc: u64, entry: Entry, flavour: Flavour) -> Option<BlockId> {
        let bundle = self.bundle_at(pc, flavour)?;
        let mut found = bundle.index.find((pc - bundle.guest.start) as u32, entry)?;
        found.entry += bundle.host.start;
        found.body += bundle.host.start;
        Some(self.enlist(pc, entry, flavour, found, true))
    }

    pub(super) fn drop_bundles(&mut self, is_doomed: impl Fn(&Placed) -> bool) {
        while let Some(at) = self.live_bundles.iter().position(|it| is_doomed(&self.bundles[*it])) {
            let Placed { guest, host, flavour, ref index } =
                self.bundles[self.live_bundles.swap_remove(at)];
            let table = flavour.table().expect("only flavours with a table are bundled");
            for (offset, entry) in index.indirect_entries() {
                self.unchain(table, guest.start + u64::from(offset), host.start + u64::from(entry));
            }
            self.has_stale_returns |= flavour.pairs_returns();
            self.forget_blocks(guest);
        }
    }

    /// The places in `range` at which the cache has a block of `flavour`.
    pub fn heads_in(&self, range: Range, flavour: Flavour) -> Vec<Head> {
        let mut heads = Vec::new();
        heads.extend(self.bundle_at(range.start, flavour).iter().flat_map(|it| it.index.heads()));
        for (_, first) in self.by_page.range(page_down(range.start)..range.end()) {
            let on_page = core::iter::successors(self.blocks.get(*first as usize), |block| {
                self.blocks.get(block.next_on_page as usize)
            });
            heads.extend(on_page.filter(|it| it.flavour == flavour && !it.is_bundled).map(|it| {
                Head {
                    offset: (it.pc - range.start) as u32,
                    is_indirect: it.kind == Entry::Indirect,
                }
            }));
        }
        heads
    }
}
