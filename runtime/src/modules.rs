//! Decides when the code of a file runs from a [bundle](retake_translator::bundle).
//!
//! A **module** is a region of executable memory that holds just what a snapshot does. It can have
//! two bundles for a flavour: a **stored** one from a [`Library`], which spares it translation, and a
//! **hot** one, made here from [samples](crate::sampling). Neither changes what the guest does.

use crate::code_cache::BlockId;
use crate::engine::Engine;
use crate::memory;
use alloc::boxed::Box;
use alloc::vec::Vec;
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;
use retake_trace_format::record::FileSlice;
use retake_translator::bundle::{Bundle, Head, Index, Recipe};
use retake_translator::{Entry, Flavour, TABLES};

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
    pub range: Range,
    file: FileSlice,
    /// By the flavour's table, as are the next. `None` until the library has been asked.
    shelves: [Option<Option<Box<dyn Shelf>>>; TABLES],
    has_tried_profile: [bool; TABLES],
    /// The heads that samples have found, in order.
    pub profile: Vec<Head>,
}

impl Engine {
    /// The module that holds `pc`, if a bundle could serve there.
    pub(crate) fn module(&mut self, pc: u64, flavour: Flavour) -> Option<&mut Module> {
        let known = self.modules.range(..=pc).next_back().map(|(_, module)| module.range);
        let range = known.filter(|range| range.contains(pc)).or_else(|| self.open_module(pc))?;
        let has_detours = flavour.is_checked() && self.detours.any_in(range);
        // Only a debugger wants exact flags. It uses hot bundles alone, which leave out what is probed.
        let has_probes = self.probes.are_everywhere()
            || (!self.probes.exact_flags && self.probes.before_first(range) != range);
        self.modules.get_mut(&range.start).filter(|_| !has_probes && !has_detours)
    }

    fn open_module(&mut self, pc: u64) -> Option<Range> {
        let (range, region) = self.regions.at(pc).filter(|(range, _)| range.length <= LARGEST)?;
        let (id, origin) = region.pristine?;
        // Regions that have merged may hold an earlier module.
        self.drop_modules(range);
        let module = Module {
            range,
            file: FileSlice { id, offset: range.start.wrapping_sub(origin) },
            shelves: Default::default(),
            has_tried_profile: [false; TABLES],
            profile: Vec::new(),
        };
        self.modules.insert(range.start, module);
        Some(range)
    }

    pub(crate) fn drop_modules(&mut self, range: Range) {
        while let Some((_, &Module { range: whole, .. })) =
            self.modules.range(..range.end()).next_back()
            && whole.overlaps(range)
        {
            self.cache.invalidate(whole);
            self.modules.remove(&whole.start);
        }
    }

    /// For a block that the cache does not know.
    pub(crate) fn bundled(&mut self, pc: u64, entry: Entry, flavour: Flavour) -> Option<BlockId> {
        let table = flavour.table().filter(|_| flavour.sampled().is_some())?;
        let (library, host) = (self.library, self.cache.host);
        let Module { range, file, shelves, has_tried_profile, profile } =
            self.module(pc, flavour)?;
        let range = *range;
        let shelf = shelves[table].get_or_insert_with(|| {
            library.and_then(|it| (it.open)(*file, &Recipe::new(range, flavour, it.features, host)))
        });
        let stored = shelf.as_ref().and_then(|shelf| shelf.bundle());
        // The samples may be from the other flavour.
        let is_hot = !profile.is_empty() && !has_tried_profile[table];
        if let Some(bundle) = stored.filter(|_| !self.runs_from_bundle(pc, flavour))
            && let Some(bundle) = Bundle::parse(bundle)
            && bundle.recipe == Recipe::new(range, flavour, bundle.recipe.features, host)
            && !self.probes.exact_flags
            && bundle.recipe.features.without(self.policy.features).is_empty()
        {
            self.cache.install(&bundle, range, false, |index| index);
        }
        if is_hot {
            self.bundle_profile(pc, flavour);
        }
        let found = self.cache.adopt(pc, entry, flavour);
        if found.is_none()
            && let Some(Some(shelf)) = &self.module(pc, flavour)?.shelves[table]
        {
            let (offset, is_indirect) = ((pc - range.start) as u32, entry == Entry::Indirect);
            shelf.miss(Head::new(offset, is_indirect));
        }
        found
    }

    pub fn runs_from_bundle(&self, pc: u64, flavour: Flavour) -> bool {
        self.cache.bundles_at(pc, flavour).next().is_some()
    }

    /// Makes the hot bundle of the module at `pc`.
    pub(crate) fn bundle_profile(&mut self, pc: u64, flavour: Flavour) {
        let (features, host) = (self.policy.features, self.cache.host);
        let exact_flags = self.probes.exact_flags;
        let Some((module, table)) = self.module(pc, flavour).zip(flavour.table()) else { return };
        module.has_tried_profile[table] = true;
        let (range, heads) = (module.range, module.profile.clone());
        let read = |offset, room: &mut [u8]| {
            let wanted = Range::new(range.start + u64::from(offset), room.len() as u64);
            let length = self.probes.before_first(wanted).length;
            memory::read_prefix(wanted.start, &mut room[..length as usize])
        };
        let recipe = Recipe { exact_flags, ..Recipe::new(range, flavour, features, host) };
        let bytes = recipe.build(heads, read);
        if let Some(bundle) = bytes.as_deref().and_then(Bundle::parse) {
            self.cache.install(&bundle, range, true, Index::into_owned);
        }
    }
}
