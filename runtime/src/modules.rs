//! Decides when the code of a file runs from a [bundle](retake_translator::bundle).
//!
//! A **module** is a region of executable memory that holds just what a snapshot does. A bundle for
//! it comes from a [`Library`] if that has one, and is made here once the module has run long enough
//! to pay for it. Neither changes what the guest does.

use crate::code_cache::BlockId;
use crate::engine::Engine;
use crate::memory;
use alloc::boxed::Box;
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;
use retake_trace_format::record::FileSlice;
use retake_translator::bundle::{Bundle, Head, Index, Recipe};
use retake_translator::{Entry, Flavour};

/// Bundling a head takes about as long as an eighth of this many ticks.
const TICKS_PER_HEAD: u64 = 4000;
const FIRST_REVIEW: u64 = 1 << 21;
/// Making a larger bundle would take too much of the process's memory.
const MOST_HEADS: usize = 40_000;
/// The offsets of heads have 32 bits.
const LARGEST: u64 = 1 << 30;

/// Where bundles come from that were made outside the process.
#[derive(Clone, Copy)]
pub struct Library {
    /// Those that its bundles may use.
    pub features: Features,
    /// Is called when a module first runs in a flavour, with where in its snapshot it begins.
    pub open: fn(FileSlice, &Recipe) -> Option<Box<dyn Shelf>>,
}

/// A library's place for one recipe.
pub trait Shelf {
    /// It may get one later.
    fn bundle(&self) -> Option<&'static [u8]>;

    /// Is told of each block that had to be translated.
    fn miss(&self, _head: Head) {}
}

pub(crate) struct Module {
    range: Range,
    shelf: Option<Box<dyn Shelf>>,
    /// About how many ticks it has run outside a bundle.
    heat: u64,
    next_review: u64,
}

impl Engine {
    /// The module that holds `pc`, if a bundle could serve there.
    fn module(&mut self, pc: u64, flavour: Flavour) -> Option<&mut Module> {
        let table = flavour.table().filter(|_| flavour != Flavour::FinelyChecked)?;
        let known = self.modules[table].range(..=pc).next_back().map(|(_, module)| module.range);
        let range = match known.filter(|range| range.contains(pc)) {
            Some(range) => range,
            None => self.open_module(pc, flavour, table)?,
        };
        let has_detours = flavour.is_checked() && self.detours.any_in(range);
        self.modules[table]
            .get_mut(&range.start)
            .filter(|_| self.probes.spare(range) && !has_detours)
    }

    fn open_module(&mut self, pc: u64, flavour: Flavour, table: usize) -> Option<Range> {
        let (range, region) = self.regions.at(pc).filter(|(range, _)| range.length <= LARGEST)?;
        let (id, origin) = region.pristine?;
        // Regions that have merged may hold an earlier module.
        self.drop_modules(range, table);
        let shelf = self.library.and_then(|library| {
            let recipe = Recipe::new(range, flavour, library.features, self.cache.host);
            (library.open)(FileSlice { id, offset: range.start.wrapping_sub(origin) }, &recipe)
        });
        let module = Module { range, shelf, heat: 0, next_review: FIRST_REVIEW };
        self.modules[table].insert(range.start, module);
        Some(range)
    }

    pub(crate) fn drop_modules(&mut self, range: Range, table: usize) {
        while let Some((start, module)) = self.modules[table].range(..range.end()).next_back()
            && module.range.overlaps(range)
        {
            self.cache.invalidate(module.range);
            self.modules[table].remove(&start.clone());
        }
    }

    /// For a block that the cache does not know.
    pub(crate) fn bundled(&mut self, pc: u64, entry: Entry, flavour: Flavour) -> Option<BlockId> {
        let module = self.module(pc, flavour)?;
        let (range, offered) = (module.range, module.shelf.as_ref().and_then(|it| it.bundle()));
        if let Some(bundle) = offered.filter(|_| !self.cache.has_bundle(pc, flavour))
            && let Some(bundle) = Bundle::parse(bundle)
            && bundle.recipe == Recipe::new(range, flavour, bundle.recipe.features, self.cache.host)
            && bundle.recipe.features.without(self.policy.features).is_empty()
        {
            self.cache.install(&bundle, range, |index| index);
        }
        let found = self.cache.adopt(pc, entry, flavour);
        if found.is_none()
            && let Some(shelf) = &self.module(pc, flavour)?.shelf
        {
            let offset = (pc - range.start) as u32;
            shelf.miss(Head { offset, is_indirect: entry == Entry::Indirect });
        }
        found
    }

    /// Counts `ticks` for the module in which a task has polled outside a bundle.
    #[inline(never)]
    pub(crate) fn warm(&mut self, pc: u64, flavour: Flavour, ticks: u64) {
        let Some(module) = self.module(pc, flavour) else { return };
        module.heat += ticks;
        if module.heat < module.next_review {
            return;
        }
        let (range, heat) = (module.range, module.heat);
        let heads = self.cache.heads_in(range, flavour).len();
        let price = if heads > MOST_HEADS { u64::MAX } else { heads as u64 * TICKS_PER_HEAD };
        let is_due = heat >= price;
        if is_due {
            self.bundle_up(pc, flavour);
        }
        if let Some(module) = self.module(pc, flavour) {
            // What no bundle can hold stays hot, and must not have one made again and again.
            module.heat = if is_due { 0 } else { heat };
            module.next_review = if is_due { heat.saturating_mul(2) } else { price };
        }
    }

    pub fn runs_from_bundle(&self, pc: u64, flavour: Flavour) -> bool {
        self.cache.has_bundle(pc, flavour)
    }

    /// Bundles what has run of the module at `pc`. Returns whether that could be done.
    pub fn bundle_up(&mut self, pc: u64, flavour: Flavour) -> bool {
        let Some(range) = self.module(pc, flavour).map(|module| module.range) else { return false };
        let recipe = Recipe::new(range, flavour, self.policy.features, self.cache.host);
        let distance = |offset| range.start + u64::from(offset);
        let bytes = recipe.build(self.cache.heads_in(range, flavour), |offset, room| {
            memory::read_prefix(distance(offset), room)
        });
        let bundle = bytes.as_deref().and_then(Bundle::parse);
        bundle.is_some_and(|bundle| self.cache.install(&bundle, range, Index::into_owned))
    }
}
