//! Split DWARF: the units in `.dwo` files and `.dwp` packages.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{DebugTypeSignature, DwarfPackage, DwoId};

use super::unit::{Container, Unit};
use super::{DebugInfo, load_section, load_sections};
use crate::bytes::{self, Reader};
use crate::companions::{Companion, Role};
use crate::debug_files::{DebugFile, open_all, places};
use crate::text::{as_path, shown};

#[derive(Default)]
pub struct Cache {
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    /// By skeleton.
    units: RefCell<HashMap<*const Unit, Option<Rc<Unit>>>>,
    /// By row of the package's index.
    types: RefCell<HashMap<u32, Option<Rc<Container>>>>,
}

impl DebugInfo {
    pub(super) fn split_unit(&self, skeleton: &Rc<Unit>) -> Option<Rc<Unit>> {
        let id = skeleton.inner.dwo_id.filter(|_| Rc::ptr_eq(&skeleton.container, &self.main))?;
        let mut units = self.split.units.borrow_mut();
        let load = || self.packaged_unit(skeleton, id).or_else(|| self.loose_unit(skeleton, id));
        units.entry(Rc::as_ptr(skeleton)).or_insert_with(load).clone()
    }

    fn package(&self) -> Option<&DwarfPackage<Reader>> {
        let load = || {
            let path = self.path.with_added_extension("dwp");
            let id = self.compilation_units().find_map(|unit| unit.inner.dwo_id)?;
            let file = self.split_files(Role::Package, id, &path).next()?;
            let section = |id| Ok(load_section(&file.elf, id, true, &|why| self.report(why)));
            let package = self.checked(DwarfPackage::load(section, bytes::empty()))?;
            let mut ids = self.compilation_units().filter_map(|unit| unit.inner.dwo_id);
            if ids.any(|id| package.cu_index.find(id.0).is_some()) {
                self.note_use(Role::Package, id, path, file.path);
            }
            Some(package)
        };
        self.split.package.get_or_init(load).as_ref()
    }

    fn split_files(
        &self,
        role: Role,
        id: DwoId,
        path: &Path,
    ) -> impl Iterator<Item = DebugFile> + use<> {
        let places = places(path, &self.path, &self.map);
        open_all(self.map.copies.before(role, &id.0.to_le_bytes(), places))
    }

    fn note_use(&self, role: Role, id: DwoId, named: PathBuf, found: PathBuf) {
        let key = id.0.to_le_bytes().into();
        self.companions.borrow_mut().push(Companion { role, key, named, found });
    }

    fn packaged_unit(&self, skeleton: &Rc<Unit>, id: DwoId) -> Option<Rc<Unit>> {
        let dwarf = self.checked(self.package()?.find_cu(id, &self.main.dwarf))??;
        self.unit_for(skeleton, &Container::new(dwarf))
    }

    fn loose_unit(&self, skeleton: &Rc<Unit>, id: DwoId) -> Option<Rc<Unit>> {
        let name = skeleton.inner.dwo_name().ok()??;
        let name = self.checked(skeleton.dwarf().attr_string(&skeleton.inner, name))?;
        let folder = skeleton.inner.comp_dir.as_ref().map(|it| as_path(it).to_owned());
        let path: PathBuf = folder.unwrap_or_default().join(as_path(&name));
        let mut problem = "was not found";
        for file in self.split_files(Role::Split, id, &path) {
            let mut dwarf = load_sections(&file.elf, true, &|why| self.report(why));
            dwarf.make_dwo(&self.main.dwarf);
            let unit = self.unit_for(skeleton, &Container::new(dwarf));
            if unit.as_ref().is_some_and(|unit| unit.inner.dwo_id == Some(id)) {
                self.note_use(Role::Split, id, path, file.path);
                return unit;
            }
            problem = "is from another build";
        }
        let message = format!(
            "{}, which has debug information of {}, {problem}; use --source-map OLD=NEW, or \
             name the right file's folder in RETAKE_DEBUG_PATH",
            shown(&path),
            shown(&self.path)
        );
        self.warnings.add("split", message);
        None
    }

    fn unit_for(&self, skeleton: &Rc<Unit>, container: &Rc<Container>) -> Option<Rc<Unit>> {
        container.compilation_indexes().find_map(|index| {
            let unit = self.checked(Unit::new(container, index, Some(skeleton)))?;
            let unit = (unit.inner.dwo_id == skeleton.inner.dwo_id).then(|| Rc::new(unit))?;
            self.units.borrow_mut().insert((Rc::as_ptr(container), index), Some(unit.clone()));
            Some(unit)
        })
    }

    fn packaged_types(&self, row: u32) -> Option<Rc<Container>> {
        let load =
            || self.checked(self.package()?.tu_sections(row, &self.main.dwarf)).map(Container::new);
        self.split.types.borrow_mut().entry(row).or_insert_with(load).clone()
    }

    /// The type unit to which an entry in `from` refers.
    pub(super) fn type_unit(&self, from: &Unit, signature: DebugTypeSignature) -> Option<Rc<Unit>> {
        let search =
            |container: &Rc<Container>| self.unit(container, container.index_of_type(signature)?);
        search(&from.container)
            .or_else(|| search(&self.main))
            .or_else(|| search(&self.packaged_types(self.package()?.tu_index.find(signature.0)?)?))
    }

    /// Every unit that has entries: of this file, split from it, or shared with other files.
    pub(super) fn all_units(&self) -> Vec<Rc<Unit>> {
        let mut units = Vec::new();
        for unit in self.units_of(&self.main) {
            match self.split_unit(&unit) {
                Some(split) => units.extend(self.units_of(&split.container)),
                None => units.push(unit),
            }
        }
        let package = self.split.package.get().and_then(Option::as_ref);
        // A damaged index can claim billions of rows with nothing in them.
        let rows = 1..=package.map_or(0, |package| package.tu_index.unit_count());
        let packaged =
            rows.map_while(|row| self.packaged_types(row).filter(|it| it.headers.len() == 1));
        for container in packaged.chain(self.supplementary.clone()) {
            units.extend(self.units_of(&container));
        }
        units
    }
}
