//! Putting bundles into the cache, and dropping them again.
//!
//! A bundle's blocks have no entries in the cache's own lists until something outside it looks for
//! one. Its branches cannot be unlinked, so it is dropped as a whole.

use super::{BlockId, CodeCache, MAX_BUNDLES, Placed};
use core::sync::atomic::Ordering;
use retake_trace_format::Range;
use retake_translator::bundle::{Bundle, Index};
use retake_translator::{Entry, Flavour};

impl CodeCache {
    pub fn bundles_at(&self, pc: u64, flavour: Flavour) -> impl Iterator<Item = &Placed> {
        // A hot one is never older than a stored one.
        let live = self.live_bundles.iter().rev().map(|index| &self.bundles[*index]);
        live.filter(move |bundle| bundle.guest.contains(pc) && bundle.flavour == flavour)
    }

    /// Replaces the blocks that it has too, and a bundle of the same kind, unless there is no room. `keep` makes the index last.
    pub fn install<'a>(
        &mut self,
        bundle: &Bundle<'a>,
        guest: Range,
        is_hot: bool,
        keep: impl FnOnce(Index<'a>) -> Index<'static>,
    ) -> bool {
        let (length, flavour) = (bundle.code_length(), bundle.recipe.flavour);
        if !self.hot.has_room(length as u64) || self.bundles.len() == MAX_BUNDLES {
            return false;
        }
        self.drop_bundles(|old| {
            old.guest.overlaps(guest) && (old.flavour, old.is_hot) == (flavour, is_hot)
        });
        self.forget_blocks(guest, |block| {
            let offset = block.pc.wrapping_sub(guest.start) as u32;
            block.flavour == flavour && bundle.index.find(offset, Entry::Plain).is_some()
        });
        let host = self.hot.append(length, |room| bundle.place(room, guest.start));
        self.live_bundles.push(self.bundles.len());
        self.bundles.push(Placed {
            guest,
            host,
            flavour,
            is_hot,
            is_dropped: false.into(),
            index: keep(bundle.index.clone()),
        });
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
        let found = self.bundles_at(pc, flavour).find_map(|bundle| {
            let mut found = bundle.index.find((pc - bundle.guest.start) as u32, entry)?;
            found.entry += bundle.host.start;
            found.body += bundle.host.start;
            Some(found)
        })?;
        Some(self.enlist(pc, entry, flavour, found, true))
    }

    pub(super) fn drop_bundles(&mut self, is_doomed: impl Fn(&Placed) -> bool) {
        while let Some(at) = self.live_bundles.iter().position(|it| is_doomed(&self.bundles[*it])) {
            let Placed { guest, host, flavour, ref index, ref is_dropped, .. } =
                self.bundles[self.live_bundles.remove(at)];
            is_dropped.store(true, Ordering::Relaxed);
            let table = flavour.table().expect("only flavours with a table are bundled");
            for (offset, entry) in index.indirect_entries() {
                self.unchain(table, guest.start + u64::from(offset), host.start + u64::from(entry));
            }
            self.forget_blocks(guest, |block| block.is_bundled && block.flavour == flavour);
        }
    }
}
