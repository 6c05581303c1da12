//! One ELF file and its debug information.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use retake_trace_format::Range;

use crate::companions::Companion;
use crate::debug_files::{self, DebugFile};
use crate::dwarf::{DebugInfo, Index, SourceFile};
use crate::elf::Elf;
use crate::function::{Function, Lines};
use crate::scope::Scope;
use crate::sources::SourceMap;
use crate::symbols::{Kind, Symbols};
use crate::text::{Warnings, shown};
use crate::unwind::Tables;
use crate::{names, stubs};

#[derive(Debug, thiserror::Error)]
#[error("cannot read the symbols of {path}: {cause}")]
pub struct Error {
    path: String,
    cause: String,
}

pub struct Module {
    path: PathBuf,
    pub(crate) elf: Elf,
    map: Rc<SourceMap>,
    warnings: Rc<Warnings>,
    separate: OnceCell<Option<DebugFile>>,
    symbols: OnceCell<Symbols>,
    info: OnceCell<Option<Rc<DebugInfo>>>,
    index: OnceCell<Option<Index>>,
    tables: OnceCell<Tables>,
    /// By bias and entry.
    functions: RefCell<HashMap<(u64, u64), Rc<Function>>>,
    /// Stepping asks about one function many times in a row.
    last_function: RefCell<Option<(u64, Rc<Function>)>>,
}

impl Module {
    /// Maps the file and reads its headers. All else is read when it is needed.
    pub fn open(file: File, recorded_path: &Path, map: &Rc<SourceMap>) -> Result<Rc<Self>, Error> {
        let elf = Elf::read(&file).map_err(|cause| Error { path: shown(recorded_path), cause })?;
        Ok(Rc::new(Self {
            path: recorded_path.to_owned(),
            elf,
            map: map.clone(),
            warnings: Rc::default(),
            separate: OnceCell::new(),
            symbols: OnceCell::new(),
            info: OnceCell::new(),
            index: OnceCell::new(),
            tables: OnceCell::new(),
            functions: RefCell::default(),
            last_function: RefCell::default(),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file address at which a byte of the file is loaded.
    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        self.elf.address_of_offset(offset)
    }

    pub fn offset_of_address(&self, file_address: u64) -> Option<u64> {
        self.elf.offset_of_address(file_address)
    }

    /// Damaged or missing debug information that has come to light. Each is said once.
    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    pub fn has_debug_information(&self) -> bool {
        self.elf.has_debug_information() || self.separate().is_some()
    }

    /// Whether its debug information is a separate file from the distribution.
    pub fn has_system_debug_file(&self) -> bool {
        self.separate().is_some_and(|file| debug_files::is_from_system(&self.elf, file, &self.map))
    }

    /// The separate, split and shared files that hold its debug information.
    pub fn companions(&self) -> Vec<Companion> {
        let describe = |file| debug_files::separate_companion(&self.elf, &self.path, file);
        let others = self.info().map(|info| info.companions()).unwrap_or_default();
        self.separate().map(describe).into_iter().chain(others).collect()
    }

    /// Every file that its line tables name.
    pub fn source_files(&self) -> HashSet<Rc<SourceFile>> {
        let Some(info) = self.info() else { return HashSet::new() };
        let files = info.compilation_units().flat_map(|unit| info.files(&unit, |_| true));
        files.map(|(_, file)| file).collect()
    }

    fn separate(&self) -> Option<&DebugFile> {
        let find = || match self.elf.has_debug_information() {
            true => None,
            false => debug_files::separate(&self.elf, &self.path, &self.map, &self.warnings),
        };
        self.separate.get_or_init(find).as_ref()
    }

    /// The file that has the DWARF sections, if any has.
    pub(crate) fn debug_elf(&self) -> &Elf {
        self.separate().map_or(&self.elf, |file| &file.elf)
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(&self.elf, self.separate().map(|it| &it.elf)))
    }

    pub(crate) fn info(&self) -> Option<&Rc<DebugInfo>> {
        let load = || {
            let file = (self.debug_elf(), self.separate().map_or(self.path(), |it| &it.path));
            Rc::new(DebugInfo::new(file, &self.path, &self.map, &self.warnings))
        };
        self.info.get_or_init(|| self.has_debug_information().then(load)).as_ref()
    }

    pub(crate) fn index(&self) -> Option<&Index> {
        self.index.get_or_init(|| self.info().map(Index::new)).as_ref()
    }

    pub(crate) fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| Tables::new(&self.elf))
    }

    /// The line tables that claim `pc`.
    pub(crate) fn lines_at(&self, pc: u64, bias: u64) -> Vec<Lines> {
        let Some(info) = self.info() else { return Vec::new() };
        let units = info.units_at(pc.wrapping_sub(bias)).into_iter();
        units.map(|unit| Lines { info: info.clone(), unit, bias }).collect()
    }

    pub(crate) fn function_at(&self, pc: u64, bias: u64) -> Option<Rc<Function>> {
        if let Some((last_bias, last)) = &*self.last_function.borrow()
            && *last_bias == bias
            && last.scope.is_some()
            && last.contains(pc)
        {
            return Some(last.clone());
        }
        let lines = self.lines_at(pc, bias);
        let described = lines.iter().find_map(|lines| {
            let die = lines.info.function_at(&lines.unit, pc.wrapping_sub(bias))?;
            Some(self.described_function(Scope::new(die, bias)?, lines, pc))
        });
        let function = described.or_else(|| self.plain_function(pc, bias, lines.first()))?;
        self.last_function.replace(Some((bias, function.clone())));
        Some(function)
    }

    /// The function that was made before for this entry, or else a new one.
    fn remembered(
        &self,
        key: (u64, u64),
        pc: u64,
        make: impl FnOnce() -> Function,
    ) -> Rc<Function> {
        let known = self.functions.borrow().get(&key).filter(|it| it.contains(pc)).cloned();
        known.unwrap_or_else(|| {
            let mut function = make();
            let in_file = |range: &Range| Range::new(range.start.wrapping_sub(key.0), range.length);
            function.code = function.ranges.iter().map(|it| self.elf.loaded(in_file(it))).collect();
            let function = Rc::new(function);
            self.functions.borrow_mut().insert(key, function.clone());
            function
        })
    }

    fn described_function(&self, scope: Scope, lines: &Lines, pc: u64) -> Rc<Function> {
        let name = |scope: &Scope| {
            scope.qualify(|| {
                let symbol = self.symbols().at(scope.entry().wrapping_sub(lines.bias))?;
                Some(names::function_name(names::split_clone(self.symbols().raw_name(&symbol)).0))
            });
            scope.name()
        };
        self.remembered((lines.bias, scope.entry()), pc, || Function {
            name: Some(name(&scope)),
            entry: scope.entry(),
            ranges: scope.ranges(),
            scope: Some(scope),
            is_stub: false,
            lines: Some(lines.clone()),
            code: Vec::new(),
            cache: Default::default(),
        })
    }

    /// A function that only a symbol or the unwind table tells of.
    fn plain_function(&self, pc: u64, bias: u64, lines: Option<&Lines>) -> Option<Rc<Function>> {
        let address = pc.wrapping_sub(bias);
        let symbols = self.symbols();
        let stubs = stubs::sections(&self.elf).map(|it| it.range()).find(|it| it.contains(address));
        let mut symbol = symbols.at(address).filter(|symbol| symbol.kind != Kind::Data);
        let mut range = symbol.map(|symbol| symbols.extent(&symbol));
        if !symbol.is_some_and(|symbol| symbol.has_size)
            && let Some(described) = self.tables().function_at(self, address).or(stubs)
        {
            // In stripped code, the last label can be many functions back.
            symbol = symbol.filter(|symbol| described.contains(symbol.range.start));
            range = range.filter(|_| symbol.is_some()).map(|it| it.intersection(described));
            range.get_or_insert(described);
        }
        let range = range.map(|range| Range::new(range.start.wrapping_add(bias), range.length))?;
        Some(self.remembered((bias, range.start), pc, || Function {
            name: symbol.map(|symbol| {
                let suffix = if symbol.kind == Kind::Stub { "@plt" } else { "" };
                names::function_name(symbols.raw_name(&symbol)) + suffix
            }),
            entry: range.start,
            ranges: vec![range],
            scope: None,
            is_stub: stubs.is_some(),
            lines: lines.cloned(),
            code: Vec::new(),
            cache: Default::default(),
        }))
    }
}
