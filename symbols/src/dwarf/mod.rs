//! The DWARF of one module. All addresses in here are file addresses.
//!
//! A [`Die`] keeps its [`DebugInfo`] alive, so nothing that `DebugInfo` caches may hold one.

mod die;
mod index;
mod lines;
mod naming;
mod split;
mod unit;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{Dwarf, SectionId};
use retake_trace_format::Range;

pub use self::die::{Die, Language};
pub use self::index::{Category, Index};
pub use self::lines::{Line, LineRow, SourceFile};
use self::unit::Container;
pub use self::unit::Unit;
use crate::bytes::{self, Reader};
use crate::companions::Companion;
use crate::debug_files;
use crate::elf::Elf;
use crate::sources::SourceMap;
use crate::text::{Warnings, shown};

/// How many ranges one map may hold. Damaged entries can all share one long list.
pub const RANGE_LIMIT: usize = 1 << 23;

/// Ranges that may nest or overlap, each with a value.
pub struct RangeMap<T> {
    /// By start, each with the greatest end so far.
    entries: Vec<(Range, u64, T)>,
}

impl<T> RangeMap<T> {
    pub fn new(mut ranges: Vec<(Range, T)>) -> Self {
        ranges.sort_by_key(|(range, _)| range.start);
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = range.end().max(reach);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// Those that start last come first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &T> {
        let count = self.entries.partition_point(|(range, ..)| range.start <= address);
        let near = self.entries[..count].iter().rev().take_while(move |entry| entry.1 > address);
        near.filter(move |entry| entry.0.contains(address)).map(|entry| &entry.2)
    }
}

/// A container, and an index into its headers.
type UnitKey = (*const Container, usize);

pub struct DebugInfo {
    /// The module's path, when it was recorded.
    path: PathBuf,
    map: Rc<SourceMap>,
    warnings: Rc<Warnings>,
    code: RangeMap<()>,
    main: Rc<Container>,
    supplementary: Option<Rc<Container>>,
    units: RefCell<HashMap<UnitKey, Option<Rc<Unit>>>>,
    split: split::Cache,
    /// The other files that have been read so far.
    companions: RefCell<Vec<Companion>>,
    /// Units by address according to `.debug_aranges`, and which units that lists.
    listed: OnceCell<(RangeMap<usize>, HashSet<usize>)>,
    unlisted: OnceCell<RangeMap<usize>>,
    files: RefCell<HashSet<Rc<SourceFile>>>,
    usual_language: OnceCell<Option<Language>>,
}

impl DebugInfo {
    /// Reads from `elf`, which is at `elf_path`, for the module at `path`.
    pub fn new(
        (elf, elf_path): (&Elf, &Path),
        path: &Path,
        map: &Rc<SourceMap>,
        warnings: &Rc<Warnings>,
    ) -> Self {
        let load =
            |elf: &Elf| load_sections(elf, false, &|why| warn_of_damage(warnings, path, why));
        let mut dwarf = load(elf);
        let shared = debug_files::supplementary(elf, elf_path, map).unwrap_or_else(|name| {
            let (name, path) = (shown(&name), shown(path));
            let message = format!(
                "{name}, which has part of the debug information of {path}, was not found; \
                 name its folder in RETAKE_DEBUG_PATH"
            );
            warnings.add("supplementary", message);
            None
        });
        let (shared, companion) = shared.unzip();
        let supplementary = shared.map(|shared| Container::new(load(&shared)));
        dwarf.sup = supplementary.as_ref().map(|container| container.dwarf.clone());
        let info = Self {
            path: path.to_owned(),
            map: map.clone(),
            warnings: warnings.clone(),
            code: RangeMap::new(elf.code_ranges().into_iter().map(|it| (it, ())).collect()),
            main: Container::new(dwarf),
            supplementary,
            units: RefCell::default(),
            split: split::Cache::default(),
            companions: RefCell::new(Vec::from_iter(companion)),
            listed: OnceCell::new(),
            unlisted: OnceCell::new(),
            files: RefCell::default(),
            usual_language: OnceCell::new(),
        };
        if let Some(error) = info.main.damage {
            info.report(error);
        }
        info
    }

    /// Every other file that it takes debug information from.
    pub fn companions(&self) -> Vec<Companion> {
        for unit in self.compilation_units() {
            self.split_unit(&unit);
        }
        self.companions.borrow().clone()
    }

    fn report(&self, why: impl Display) {
        warn_of_damage(&self.warnings, &self.path, why);
    }

    fn checked<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| self.report(error)).ok()
    }

    /// A linker leaves the code that it discarded at address 0 or at a tombstone.
    fn is_code(&self, address: u64) -> bool {
        address != 0 && self.code.at(address).next().is_some()
    }

    fn unit(&self, container: &Rc<Container>, index: usize) -> Option<Rc<Unit>> {
        let mut units = self.units.borrow_mut();
        let load = || self.checked(Unit::new(container, index, None)).map(Rc::new);
        units.entry((Rc::as_ptr(container), index)).or_insert_with(load).clone()
    }

    fn units_of(&self, container: &Rc<Container>) -> impl Iterator<Item = Rc<Unit>> {
        (0..container.headers.len()).filter_map(|index| self.unit(container, index))
    }

    /// The units that can have code. A split unit is represented by its skeleton.
    pub fn compilation_units(&self) -> impl Iterator<Item = Rc<Unit>> {
        self.main.compilation_indexes().filter_map(|index| self.unit(&self.main, index))
    }

    pub fn units_at(&self, address: u64) -> Vec<Rc<Unit>> {
        let (listed, listed_units) = self.listed.get_or_init(|| self.read_listed_ranges());
        let mut indexes: Vec<_> = listed.at(address).collect();
        if indexes.is_empty() && self.is_code(address) {
            indexes
                .extend(self.unlisted.get_or_init(|| self.read_ranges(listed_units)).at(address));
        }
        // Each unit that had a copy of a merged function claims it. The first one's was kept.
        indexes.sort();
        indexes.into_iter().take(8).filter_map(|&index| self.unit(&self.main, index)).collect()
    }

    fn read_listed_ranges(&self) -> (RangeMap<usize>, HashSet<usize>) {
        let (mut ranges, mut units) = (Vec::new(), HashSet::new());
        for header in self.main.dwarf.debug_aranges.headers().map_while(Result::ok) {
            let Some(index) = self.main.index_at(header.debug_info_offset().0) else { continue };
            for entry in header.entries().map_while(Result::ok) {
                if self.is_code(entry.address()) {
                    ranges.push((Range::new(entry.address(), entry.length()), index));
                    units.insert(index);
                }
            }
        }
        (RangeMap::new(ranges), units)
    }

    fn read_ranges(&self, except: &HashSet<usize>) -> RangeMap<usize> {
        let mut ranges = Vec::new();
        for index in self.main.compilation_indexes().filter(|index| !except.contains(index)) {
            let Some(unit) = self.unit(&self.main, index) else { continue };
            let listed = self.checked(unit.dwarf().unit_ranges(&unit.inner));
            let own = listed.into_iter().flatten().map_while(Result::ok);
            let kept =
                own.filter(|range| self.is_code(range.begin)).take(RANGE_LIMIT - ranges.len());
            ranges.extend(kept.map(|range| (Range::between(range.begin, range.end), index)));
        }
        RangeMap::new(ranges)
    }

    /// The function in `unit` whose code holds `address`.
    pub fn function_at(self: &Rc<Self>, unit: &Rc<Unit>, address: u64) -> Option<Die> {
        let root = self.root(unit);
        let functions = root.unit.functions.get_or_init(|| {
            let functions = root.descendants_tagged(gimli::DW_TAG_subprogram);
            let ranges = functions.flat_map(|function| {
                function.ranges().into_iter().map(move |range| (range, function.offset))
            });
            RangeMap::new(ranges.take(RANGE_LIMIT).collect())
        });
        root.at(*functions.at(address).next()?)
    }

    /// The first entry of a unit, or of the split unit that it stands for.
    pub fn root(self: &Rc<Self>, unit: &Rc<Unit>) -> Die {
        let unit = self.split_unit(unit).unwrap_or_else(|| unit.clone());
        Die { info: self.clone(), offset: unit.inner.root_offset(), unit }
    }
}

fn warn_of_damage(warnings: &Warnings, path: &Path, why: impl Display) {
    let message = format!(
        "some debug information of {} is damaged ({why}), and is left out; \
         rebuild it and record again",
        shown(path)
    );
    warnings.add("damage", message);
}

fn load_section(elf: &Elf, id: SectionId, is_split: bool, report: &dyn Fn(String)) -> Reader {
    let is_unused =
        matches!(id, SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames);
    let name = if is_split { id.dwo_name() } else { Some(id.name()) };
    let contents = name.filter(|_| !is_unused).map(|name| elf.contents(name));
    contents.and_then(|contents| contents.map_err(report).ok()).unwrap_or_else(bytes::empty)
}

fn load_sections(elf: &Elf, is_split: bool, report: &dyn Fn(String)) -> Dwarf<Reader> {
    let load = |id| Ok::<_, std::convert::Infallible>(load_section(elf, id, is_split, report));
    let Ok(dwarf) = Dwarf::load(load);
    dwarf
}
