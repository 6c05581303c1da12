//! Names an instruction by its function and line, and finds it again in another build.

use retake_debugger::source::is_of_system;
use retake_debugger::source::symbols::{Function, Line, Loaded, Module, Program, Sources};
use retake_recorder::chaos::{self, Code};
use retake_trace_format::chaos::{Place, SourceLine};
use retake_trace_format::{Trace, index};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

/// Where a line has changed, this many of its instructions are aimed at, in each copy of it.
const MOST_GUESSES: usize = 3;
/// Those of Rust, C++, Go and a static C library.
const STANDARD_NAMES: [&str; 7] =
    ["std::", "core::", "alloc::", "test::", "runtime.", "_", "pthread_"];

pub struct Symbols {
    module: Rc<Module>,
    program: Program,
    sources: Sources,
}

/// What the user would say an instruction belongs to: not the library code that was inlined there.
#[derive(Clone)]
struct Owner {
    function: String,
    /// And the line on which the function begins.
    line: Option<(Line, u32)>,
}

impl Owner {
    fn number(&self) -> u32 {
        self.line.as_ref().map_or(0, |(line, _)| line.number)
    }
}

impl Symbols {
    pub fn open(file: File, path: &[u8]) -> Option<Self> {
        let module = Module::open(file, Path::new(OsStr::from_bytes(path)), &Rc::default()).ok()?;
        let program = Program { modules: vec![Loaded { module: Rc::clone(&module), bias: 0 }] };
        Some(Self { module, program, sources: Sources::new(Rc::default()) })
    }

    fn owner(&self, function: &Function, address: u64) -> Option<Owner> {
        let mut line = self.program.row_at(address).map(|row| row.line);
        let mut owners = Vec::new();
        for scope in self.program.scopes_at(address).iter().rev() {
            let declared = scope.declared().map_or(0, |it| it.number);
            let own = std::mem::replace(&mut line, scope.call_line());
            owners.push(Owner { function: scope.name(), line: own.map(|line| (line, declared)) });
        }
        let is_own = |it: &&Owner| it.line.as_ref().is_some_and(|(line, _)| !is_of_system(line));
        let by_symbol = || Some(Owner { function: function.name.clone()?, line: None });
        owners.iter().find(is_own).or(owners.last()).cloned().or_else(by_symbol)
    }

    /// The sites in a function's code that belong to the function `name`, by line.
    fn sites(&self, function: &Function, name: &str) -> BTreeMap<u32, (Owner, Vec<u64>)> {
        let mut lines = BTreeMap::new();
        for site in function.code().flat_map(|(address, code)| chaos::sites(code, address)) {
            if let Some(owner) = self.owner(function, site.pc).filter(|it| it.function == name) {
                lines.entry(owner.number()).or_insert((owner, Vec::new())).1.push(site.pc);
            }
        }
        lines
    }

    fn digest(&self, line: &Line) -> u64 {
        let digest = self.sources.text(&line.file).ok().and_then(|source| {
            let text = source.lines.get((line.number as usize).checked_sub(1)?)?;
            let hash = blake3::hash(text.split_whitespace().collect::<String>().as_bytes());
            hash.as_bytes().first_chunk().copied()
        });
        digest.map_or(0, u64::from_le_bytes)
    }

    fn author(&self, offset: u64) -> Option<Author> {
        let address = self.module.address_of_offset(offset)?;
        let owner = self.owner(&*self.program.function_at(address)?, address)?;
        let name = owner.function.trim_start_matches(['<', '&']);
        Some(match &owner.line {
            Some((line, _)) if is_of_system(line) && line.file.path.is_absolute() => {
                Author::Toolchain
            }
            None if STANDARD_NAMES.iter().any(|it| name.starts_with(it)) => Author::Unsure,
            _ => Author::User,
        })
    }

    fn name(&self, place: &mut Place) -> Option<()> {
        let address = self.module.address_of_offset(place.offset)?;
        let function = self.program.function_at(address)?;
        let owner = self.owner(&function, address)?;
        let siblings = self.sites(&function, &owner.function).remove(&owner.number());
        let siblings = siblings.map(|(_, sites)| sites).unwrap_or_default();
        place.ordinal = siblings.iter().position(|it| *it == address).unwrap_or(0) as u32;
        place.siblings = siblings.len() as u32;
        place.line = owner.line.map(|(line, function_number)| SourceLine {
            file: line.file.name.clone(),
            number: line.number,
            function_number,
            digest: self.digest(&line),
        });
        (place.function, place.container) = (Some(owner.function), function.name.clone());
        Some(())
    }

    /// The offsets that stand for `place` here, and the line that they are on.
    pub fn find(&self, place: &Place) -> Option<(Vec<u64>, u32)> {
        let name = place.function.as_ref()?;
        let entries = self.program.sites_of_function(name).into_iter().map(|site| site.address);
        let by_line =
            place.line.iter().flat_map(|it| self.program.sites_of_line(&it.file, it.number));
        let functions = entries.chain(by_line.map(|site| site.address));
        let functions = functions.filter_map(|address| self.program.function_at(address));
        let functions: BTreeMap<_, _> = functions.map(|it| (it.entry, it)).collect();
        // Occasions were counted in one copy of the function, so it is best found alone.
        let lines_in = |is_same: bool| -> Vec<_> {
            let containers =
                functions.values().filter(|it| (it.name == place.container) == is_same);
            containers.flat_map(|it| self.sites(it, name).into_values()).collect()
        };
        let lines =
            Some(lines_in(true)).filter(|it| !it.is_empty()).unwrap_or_else(|| lines_in(false));

        // The line that reads the same, or else the one that is as far into the function.
        let distance = |owner: &Owner| match (&owner.line, &place.line) {
            (Some((line, start)), Some(old)) => {
                let depth = |number: u32, start: u32| i64::from(number) - i64::from(start);
                let shift = depth(line.number, *start) - depth(old.number, old.function_number);
                (old.digest == 0 || self.digest(line) != old.digest, shift.abs(), shift < 0)
            }
            _ => (true, 0, false),
        };
        let number = lines.iter().map(|(owner, _)| owner).min_by_key(|it| distance(it))?.number();
        let copies = lines.iter().filter(|(owner, _)| owner.number() == number);
        let addresses = copies.flat_map(|(_, sites)| match sites.get(place.ordinal as usize) {
            Some(site) if sites.len() == place.siblings as usize => std::slice::from_ref(site),
            _ => {
                let count = sites.len().min(MOST_GUESSES);
                &sites[(place.ordinal as usize).saturating_sub(1).min(sites.len() - count)..]
                    [..count]
            }
        });
        Some((addresses.filter_map(|it| self.module.offset_of_address(*it)).collect(), number))
    }
}

/// Who wrote an instruction, which says how likely a bug is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    #[default]
    User,
    /// Its function has a name of a standard library's, but the user's code may be inlined there.
    Unsure,
    /// A standard library, in the user's program.
    Toolchain,
    System,
}

/// Opens each module once, from the first trace that it is asked about in.
#[derive(Default)]
pub struct Namer(HashMap<chaos::Module, Option<(index::File, Option<Symbols>)>>);

impl Namer {
    fn module(&mut self, trace: &Path, code: &Code) -> Option<&(index::File, Option<Symbols>)> {
        let open = || {
            let trace = Trace::open(trace).ok()?;
            let mut files = trace.files().iter();
            let file = files.find(|it| chaos::Module::new(&it.path, it.length) == code.module)?;
            Some((file.clone(), Symbols::open(trace.open_file(file.id).ok()?, &file.path)))
        };
        self.0.entry(code.module.clone()).or_insert_with(open).as_ref()
    }

    pub fn author(&mut self, trace: &Path, code: &Code) -> Author {
        let symbols = self.module(trace, code).and_then(|(_, symbols)| symbols.as_ref());
        symbols.and_then(|it| it.author(code.offset)).unwrap_or_default()
    }

    pub fn place(&mut self, trace: &Path, code: &Code) -> Option<Place> {
        let (file, symbols) = self.module(trace, code)?;
        let (path, hash, offset) = (file.path.clone(), file.hash, code.offset);
        let mut place = Place {
            path,
            hash,
            offset,
            function: None,
            line: None,
            container: None,
            ordinal: 0,
            siblings: 0,
        };
        symbols.iter().for_each(|symbols| _ = symbols.name(&mut place));
        Some(place)
    }
}
