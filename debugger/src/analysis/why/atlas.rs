//! Tells the user's code from a library's, and numbers the user's lines.

use crate::Error;
use crate::source::{Session, is_of_library};
use retake_symbols::{Category, Function, Line, Loaded, Program, Scope};
use retake_trace_format::{Gpr, Range};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

/// Of a module's table of addresses.
const MAX_SLOTS: u64 = 16 << 20;

/// A line of the user's or, where there are no lines, an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

#[derive(Clone)]
pub struct Site {
    pub line: Option<Line>,
    pub function: Option<String>,
    /// The first of its instructions that was met.
    pub pc: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Site(SiteId),
    /// It is in one of the user's functions, but has no line.
    Unlined,
    Library,
}

/// Library code whose inner workings explain nothing to its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Malloc,
    Calloc,
    Realloc,
    Aligned,
    Free,
    /// An index into [`LOCKS`].
    Lock(u8),
    Loader,
}

const ALLOCATOR: [(&str, Zone); 7] = [
    ("malloc", Zone::Malloc),
    ("calloc", Zone::Calloc),
    ("realloc", Zone::Realloc),
    ("free", Zone::Free),
    ("aligned_alloc", Zone::Aligned),
    ("memalign", Zone::Aligned),
    ("posix_memalign", Zone::Aligned),
];

const LOCKS: [&str; 17] = [
    "pthread_mutex_lock",
    "pthread_mutex_trylock",
    "pthread_mutex_timedlock",
    "pthread_mutex_unlock",
    "pthread_rwlock_rdlock",
    "pthread_rwlock_wrlock",
    "pthread_rwlock_unlock",
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
    "pthread_cond_signal",
    "pthread_cond_broadcast",
    "pthread_barrier_wait",
    "sem_wait",
    "sem_trywait",
    "sem_timedwait",
    "sem_post",
];

impl Zone {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock(index) => LOCKS[usize::from(index)],
            _ => ALLOCATOR.iter().find(|it| it.1 == self).map_or("the loader", |it| it.0),
        }
    }
}

pub struct Atlas {
    pub program: Rc<Program>,
    sites: Vec<Site>,
    lines: HashMap<(PathBuf, u32), SiteId>,
    owners: HashMap<u64, Owner>,
    /// Whether the executable's functions that have no lines are the user's.
    lacks_lines: bool,
    pub zones: Vec<(Range, Zone)>,
    loader: Option<u64>,
    /// The modules' memory that cannot be written, in order.
    constants: Vec<Range>,
    /// The addresses through which the user's modules call functions.
    slots: Vec<(u64, Vec<u8>)>,
}

fn is_own_line(line: &Line) -> bool {
    const FOREIGN: [&str; 3] = ["/rustlib/src/", "/include/c++/", "/lib/gcc/"];
    let path = line.file.plain_path();
    let path = path.to_string_lossy();
    !is_of_library(line)
        && !path.starts_with("/usr/include/")
        && !FOREIGN.iter().any(|part| path.contains(part))
}

fn is_library_function(function: &Function) -> bool {
    const PREFIXES: [&str; 6] = ["std::", "core::", "alloc::", "hashbrown::", "operator ", "_"];
    let name = function.name.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
    function.is_stub || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// How many of the `scopes` at `pc` lead to the innermost that is the user's, and its line.
pub fn own_level(program: &Program, scopes: &[Scope], pc: u64) -> Option<(usize, Line)> {
    let innermost = program.row_at(pc).map(|row| row.line);
    (scopes.len().min(1)..=scopes.len()).rev().find_map(|depth| {
        let line = scopes.get(depth).map_or(innermost.clone(), Scope::call_line)?;
        is_own_line(&line).then_some((depth, line))
    })
}

impl Atlas {
    pub fn new(session: &mut Session) -> Result<Self, Error> {
        let program = match &*session.programs_of_all_time()? {
            [only] => Rc::new(only.clone()),
            _ => session.program()?,
        };
        let locks = (0..).zip(LOCKS).map(|(index, name)| (name, Zone::Lock(index)));
        let zones = ALLOCATOR.into_iter().chain(locks).flat_map(|(name, zone)| {
            program.symbols_named(name).into_iter().map(move |symbol| (symbol.range, zone))
        });
        let main = program.symbols_named("main").pop();
        let mut atlas = Self {
            zones: zones.collect(),
            lacks_lines: main.is_none_or(|it| program.row_at(it.range.start).is_none()),
            loader: session.debugger.auxiliary_value(libc::AT_BASE).filter(|base| *base != 0),
            program,
            sites: Vec::new(),
            lines: HashMap::new(),
            owners: HashMap::new(),
            constants: Vec::new(),
            slots: Vec::new(),
        };
        let regions = session.debugger.timeline.view().regions()?;
        for (index, region) in regions.iter().enumerate() {
            let (range, last) = (region.range, region.range.end().saturating_sub(1));
            let module = [range.start, last].iter().find_map(|it| atlas.program.module_at(*it));
            let Some(module) = module.filter(|_| !region.protection.writable()) else { continue };
            let precedes_data = regions.get(index + 1).is_some_and(|it| it.protection.writable());
            if precedes_data && atlas.is_own(module) {
                let bytes = session.debugger.read(range.start, range.length.min(MAX_SLOTS))?;
                atlas.slots.push((range.start, bytes));
            }
            atlas.constants.push(range);
        }
        atlas.constants.sort_by_key(|range| range.start);
        Ok(atlas)
    }

    fn is_executable(&self, module: &Loaded) -> bool {
        self.program.modules.first().is_some_and(|it| Rc::ptr_eq(&it.module, &module.module))
    }

    fn is_own(&self, module: &Loaded) -> bool {
        const FOLDERS: [&str; 4] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];
        self.is_executable(module) || !FOLDERS.iter().any(|it| module.module.path().starts_with(it))
    }

    pub fn is_in_own_module(&self, address: u64) -> bool {
        self.program.module_at(address).is_some_and(|it| self.is_own(it))
    }

    /// Whether it is of the user's own source, and not inlined from a library's.
    pub fn is_own_instruction(&self, pc: u64) -> bool {
        self.is_in_own_module(pc) && self.program.row_at(pc).is_some_and(|it| is_own_line(&it.line))
    }

    pub fn is_in_loader(&self, pc: u64) -> bool {
        self.program.module_at(pc).is_some_and(|it| Some(it.bias) == self.loader)
    }

    pub fn is_constant(&self, address: u64) -> bool {
        let index = self.constants.partition_point(|range| range.end() <= address);
        self.constants.get(index).is_some_and(|range| range.contains(address))
    }

    pub fn slot(&self, address: u64) -> Option<u64> {
        self.slots.iter().find_map(|(start, bytes)| {
            let word = bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        })
    }

    pub fn zone_holding(&self, pc: u64) -> Option<Zone> {
        self.zones.iter().find(|(range, _)| range.contains(pc)).map(|(_, zone)| *zone)
    }

    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id.0 as usize]
    }

    fn add(&mut self, site: Site) -> SiteId {
        let new = SiteId(self.sites.len() as u32);
        let key = site.line.as_ref().map(|line| (line.file.plain_path(), line.number));
        let id = key.map_or(new, |key| *self.lines.entry(key).or_insert(new));
        self.sites.extend((id == new).then_some(site));
        id
    }

    pub fn owner(&mut self, pc: u64) -> Owner {
        if let Some(owner) = self.owners.get(&pc) {
            return *owner;
        }
        let owner = self.find_owner(pc).unwrap_or(Owner::Library);
        *self.owners.entry(pc).or_insert(owner)
    }

    fn find_owner(&mut self, pc: u64) -> Option<Owner> {
        let program = Rc::clone(&self.program);
        let module = program.module_at(pc).filter(|it| self.is_own(it))?;
        let (function, scopes) = (program.function_at(pc)?, program.scopes_at(pc));
        // A caller's frame is looked up by the last byte of its call.
        let steps = function.flow().steps();
        let step = steps.get(steps.partition_point(|step| step.next <= pc));
        if let Some(step) = step.filter(|step| step.address < pc) {
            return Some(self.owner(step.address));
        }
        let (line, name) = match own_level(&program, &scopes, pc) {
            Some((_, line)) if line.number == 0 => return Some(Owner::Unlined),
            Some((depth, line)) => (Some(line), scopes[..depth].last().map(Scope::name)),
            None if function.scope.is_some() || is_library_function(&function) => {
                let is_own = scopes.iter().filter_map(Scope::declared).any(|it| is_own_line(&it));
                return is_own.then_some(Owner::Unlined);
            }
            None if self.lacks_lines && self.is_executable(module) => {
                // rustc's `main` only starts the runtime, and has no lines even where the rest has.
                let is_shim = function.name.as_deref() == Some("main")
                    && !program.symbols_named("rust_eh_personality").is_empty();
                (!is_shim).then_some((None, None))?
            }
            None => return None,
        };
        Some(Owner::Site(self.add(Site { line, function: name.or(function.name.clone()), pc })))
    }

    /// The line that declares the static variable at `address`.
    pub fn declaration(&mut self, address: u64) -> Option<SiteId> {
        let name = self.program.symbol_at(address)?.name;
        let [(die, _)] = &self.program.find(Category::Variable, &name)[..] else { return None };
        self.declaring(die.declared()?, None, address)
    }

    pub fn declaring(&mut self, line: Line, function: Option<String>, pc: u64) -> Option<SiteId> {
        is_own_line(&line).then(|| self.add(Site { line: Some(line), function, pc }))
    }

    pub fn has_frame_pointer(&self, pc: u64) -> bool {
        self.program.cfa_rule(pc).is_some_and(|rule| rule.register == Gpr::Rbp)
    }

    /// Whether it only puts arguments in their places, under the line of its function's heading.
    pub fn is_in_heading(&self, pc: u64) -> bool {
        let Some(function) = self.program.function_at(pc) else { return false };
        let line_at = |pc| self.program.row_at(pc).map(|row| row.line);
        let is_first_line = || {
            let (first, second) = (line_at(function.entry), line_at(pc));
            let mut lines = function.rows().iter().map(|row| &row.line);
            first == second && lines.any(|it| it.number != 0 && Some(it) != first.as_ref())
        };
        (function.entry..function.body().address).contains(&pc) || is_first_line()
    }
}
