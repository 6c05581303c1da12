//! Finds things by name: symbols, definitions, files, and the sites of functions and lines.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::rc::Rc;

use crate::dwarf::{Category, Die, Line, SourceFile};
use crate::function::{Function, Site};
use crate::names::{self, Name};
use crate::program::{Loaded, Program};
use crate::symbols::{Entry, Kind, Symbol, Symbols};
use crate::text::printable;

/// How many symbols or entries one completion may name in full.
const COMPLETION_EFFORT: usize = 20_000;

impl Program {
    fn is_system_library(&self, index: usize) -> bool {
        index != 0 && self.modules[index].module.has_system_debug_file()
    }

    fn libraries(&self, of_system: bool) -> impl Iterator<Item = &Loaded> {
        let indexes = 0..self.modules.len();
        indexes
            .filter(move |&it| self.is_system_library(it) == of_system)
            .map(|it| &self.modules[it])
    }

    /// Searches the system's libraries only if the others have nothing, as reading them is slow.
    fn search<T>(&self, search: impl Fn(&Loaded) -> Vec<T>) -> Vec<T> {
        let found: Vec<_> = self.libraries(false).flat_map(&search).collect();
        if found.is_empty() { self.libraries(true).flat_map(search).collect() } else { found }
    }

    /// The ELF symbols with this whole name, mangled or not. Parameters may be left out.
    pub fn symbols_named(&self, name: &str) -> Vec<Symbol> {
        let (name, wants_stub) = without_stub_suffix(name);
        let mut found = Vec::new();
        for Loaded { module, bias } in &self.modules {
            let symbols = module.symbols();
            let mut entries = matching(symbols, name, Name::is_all_of);
            entries.retain(|entry| {
                let raw = symbols.raw_name(entry);
                (entry.kind == Kind::Stub) == wants_stub
                    && (raw == name.as_bytes() || !is_piece(raw))
            });
            found.extend(entries.iter().map(|entry| symbols.symbol(entry, *bias)));
        }
        found
    }

    /// Definitions with their module's bias, by a qualified name or its last components.
    pub fn find(&self, category: Category, name: &str) -> Vec<(Die, u64)> {
        let name = Name::parse(name);
        self.search(|loaded| {
            let mut found = definitions(loaded, category, &name);
            match category {
                Category::Function => found.retain(|die| {
                    die.tag() == gimli::DW_TAG_subprogram && !die.ranges().is_empty()
                }),
                Category::Variable => {
                    found.sort_by_key(|die| die.attribute(gimli::DW_AT_location).is_none());
                }
                Category::Type | Category::Enumerator => {}
            }
            found.into_iter().map(|die| (die, loaded.bias)).collect()
        })
    }

    /// The types that are instances of a template or generic, given its name without arguments.
    pub fn instances_of(&self, template: &str) -> Vec<(Die, u64)> {
        let name = Name::parse(template);
        let is_instance = |die: &Die| {
            die.qualified_name().is_some_and(|own| name.is_suffix_of(&Name::parse(&own)))
        };
        self.search(|loaded| {
            let candidates = loaded
                .module
                .index()
                .into_iter()
                .flat_map(|index| index.candidates(Category::Type, &name));
            candidates.filter(is_instance).map(|die| (die, loaded.bias)).collect()
        })
    }

    /// One site for each call of a function, in every physical and inlined copy.
    pub fn sites_of_function(&self, name: &str) -> Vec<Site> {
        let (name, wants_stub) = without_stub_suffix(name.trim());
        let (mut sites, mut stubs) = (Vec::new(), Vec::new());
        let mut needs_stubs = false;
        let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
        let pattern = Name::parse(&names::demangle(name.as_bytes()));
        let described = |loaded: &Loaded| {
            let mut found = definitions(loaded, Category::Function, &pattern);
            // All of a generic function's instances can demangle alike.
            found.retain(|die| !is_mangled || die.has_symbol(name));
            found.iter().flat_map(|die| sites_of_definition(loaded, die)).collect::<Vec<_>>()
        };
        if !wants_stub {
            sites.extend(self.libraries(false).flat_map(described));
        }
        for loaded in &self.modules {
            let symbols = loaded.module.symbols();
            for entry in matching(symbols, name, Name::is_suffix_of) {
                let raw = symbols.raw_name(&entry);
                match entry.kind {
                    Kind::Stub => stubs.push(site_of_symbol(loaded, &entry)),
                    Kind::Code if raw == name.as_bytes() || !is_piece(raw) => {
                        sites.push(site_of_symbol(loaded, &entry));
                    }
                    Kind::Resolver => {
                        let variants = variants_of(symbols, &printable(raw));
                        needs_stubs |= variants.is_empty();
                        sites.extend(variants.iter().map(|it| site_of_symbol(loaded, it)));
                    }
                    Kind::Code | Kind::Data => {}
                }
            }
        }
        if wants_stub {
            return stubs;
        }
        // Rust's `main` is what the user means, not the C function that starts its runtime.
        if name == "main" && sites.iter().any(|site| site.statement.is_some()) {
            sites.retain(|site| site.statement.is_some());
        }
        if sites.is_empty() || needs_stubs {
            sites.extend(stubs);
        }
        if sites.is_empty() {
            sites.extend(self.libraries(true).flat_map(described));
        }
        in_order(sites)
    }

    /// The sites of a line, or of the next line that has code.
    pub fn sites_of_line(&self, file: &str, line: u32) -> Vec<Site> {
        let file = Path::new(file);
        let has_file = |loaded: &Loaded| !files_named(loaded, file).is_empty();
        let modules = self.search(|it| Vec::from_iter(has_file(it).then(|| it.clone())));
        let mut lines: BTreeMap<u32, Vec<(&Loaded, u64)>> = BTreeMap::new();
        for loaded in &modules {
            for_each_place(loaded, file, |number, address| {
                if number >= line.max(1) {
                    let address = address.wrapping_add(loaded.bias);
                    lines.entry(number).or_default().push((loaded, address));
                }
            });
        }
        // A line can have instructions, and yet begin no statement.
        let sites = lines.into_iter().map(|(number, places)| {
            let functions = places.into_iter().filter_map(|(loaded, pc)| loaded.function_at(pc));
            let functions: BTreeMap<u64, Rc<Function>> =
                functions.map(|it| (it.entry, it)).collect();
            let is_wanted = |line: &Line| line.number == number && line.file.is_named(file);
            in_order(functions.values().flat_map(|it| it.sites_of_line(&is_wanted)).collect())
        });
        sites.into_iter().find(|sites| !sites.is_empty()).unwrap_or_default()
    }

    /// The source files whose path ends in these components.
    pub fn source_files(&self, name: &str) -> Vec<Rc<SourceFile>> {
        let mut files = self.search(|loaded| files_named(loaded, Path::new(name)));
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.plain_path()));
        files
    }

    /// The names of functions, global variables and files that start with `prefix`, in order.
    pub fn complete(&self, prefix: &str, limit: usize) -> Vec<String> {
        let mut found = BTreeSet::new();
        // A name can be given from any of its components on.
        let mut offer = |name: &str| {
            let starts = [0].into_iter().chain(name.match_indices("::").map(|(at, _)| at + 2));
            let outside_arguments = starts.take_while(|&at| !name[..at].contains('<'));
            let mut suffixes = outside_arguments.map(|at| &name[at..]);
            found.extend(suffixes.find(|it| it.starts_with(prefix)).map(str::to_owned));
        };
        let last = prefix.rsplit("::").next().unwrap_or(prefix);
        let word = prefix.split([':', '<', '~']).max_by_key(|word| word.len()).unwrap_or(prefix);
        for loaded in &self.modules {
            let symbols = loaded.module.symbols();
            let entries = symbols.containing(word, |_, _| true);
            for entry in entries.iter().take(COMPLETION_EFFORT) {
                offer(&names::function_name(names::split_clone(symbols.raw_name(entry)).0));
            }
        }
        for Loaded { module, .. } in self.libraries(false) {
            let (Some(info), Some(index)) = (module.info(), module.index()) else { continue };
            // Only the debug information knows of functions that were always inlined.
            let copies = if last == prefix { 1 } else { 8 };
            let dies = index.starting_with(last).flat_map(|group| group.take(copies));
            for die in dies.take(COMPLETION_EFFORT) {
                let name = if last == prefix { die.name() } else { die.qualified_name() };
                offer(&name.unwrap_or_default());
            }
            for unit in info.compilation_units().filter(|_| !prefix.is_empty()) {
                let start = prefix.rsplit('/').next().unwrap_or(prefix).as_bytes();
                for (_, file) in info.files(&unit, |name| name.starts_with(start)) {
                    let depth = prefix.matches('/').count();
                    let slash = file.name.rmatch_indices('/').nth(depth);
                    offer(&file.name[slash.map_or(0, |(at, _)| at + 1)..]);
                }
            }
        }
        found.into_iter().take(limit).collect()
    }
}

fn without_stub_suffix(name: &str) -> (&str, bool) {
    name.strip_suffix("@plt").map_or((name, false), |name| (name, true))
}

/// Whether a symbol is code that runs within a call of its function, or before any.
fn is_piece(raw: &[u8]) -> bool {
    let mut suffixes = names::split_clone(raw).1.split(|&byte| byte == b'.');
    suffixes.any(|suffix| matches!(suffix, b"cold" | b"part" | b"resolver" | b"_omp_fn"))
}

/// The symbols that `name` denotes, with their clones, once for each address.
fn matching(symbols: &Symbols, name: &str, is_match: fn(&Name, &Name) -> bool) -> Vec<Entry> {
    let wanted = Name::parse(name);
    let word = if name.contains('.') { name } else { wanted.identifier() };
    let mut entries = symbols.with_identifier(word);
    entries.retain(|entry| {
        let raw = symbols.raw_name(entry);
        let (function, _) = names::split_clone(raw);
        [raw, function].contains(&name.as_bytes()) || {
            let found = Name::parse(&names::demangle(function));
            is_match(&wanted, &found) && wanted.accepts_parameters_of(&found)
        }
    });
    entries.sort_by_key(|entry| entry.range.start);
    entries.dedup_by_key(|entry| entry.range.start);
    entries
}

/// The implementations among which an IFUNC picks, as glibc and `target_clones` name them.
fn variants_of(symbols: &Symbols, name: &str) -> Vec<Entry> {
    const EXTENSIONS: [&str; 6] = ["sse", "ssse", "avx", "evex", "erms", "fma"];
    let prefix = format!("__{name}_");
    let mut entries = symbols.containing(name, |_, _| true);
    entries.retain(|entry| {
        let raw = symbols.raw_name(entry);
        let is_variant = match raw.strip_prefix(prefix.as_bytes()) {
            Some(rest) => EXTENSIONS.iter().any(|it| rest.starts_with(it.as_bytes())),
            None => raw != name.as_bytes() && names::split_clone(raw).0 == name.as_bytes(),
        };
        is_variant && entry.kind == Kind::Code && !is_piece(raw)
    });
    entries
}

fn site_of_symbol(loaded: &Loaded, entry: &Entry) -> Site {
    let address = entry.range.start.wrapping_add(loaded.bias);
    let function = loaded.function_at(address).filter(|function| function.entry == address);
    function.map_or(Site { address, statement: None }, |function| function.body())
}

fn definitions(loaded: &Loaded, category: Category, name: &Name) -> Vec<Die> {
    loaded.module.index().map(|index| index.find(category, name)).unwrap_or_default()
}

fn sites_of_definition(loaded: &Loaded, die: &Die) -> Vec<Site> {
    let Some(entry) = die.entry(&die.ranges()) else { return Vec::new() };
    let Some(function) = loaded.function_at(entry.wrapping_add(loaded.bias)) else {
        return Vec::new();
    };
    if die.tag() == gimli::DW_TAG_inlined_subroutine {
        return function.sites_of_inlined(die);
    }
    let symbols = loaded.module.symbols();
    let symbol = symbols.at(entry).filter(|symbol| symbol.range.start == entry);
    if symbol.is_some_and(|symbol| is_piece(symbols.raw_name(&symbol))) {
        return Vec::new();
    }
    vec![function.body()]
}

fn files_named(loaded: &Loaded, name: &Path) -> Vec<Rc<SourceFile>> {
    let Some(info) = loaded.module.info() else { return Vec::new() };
    let files = info.compilation_units().flat_map(|unit| info.files_named(&unit, name));
    files.map(|(_, file)| file).collect()
}

/// Offers each line of a file that has code, with the file address of that code.
fn for_each_place(loaded: &Loaded, file: &Path, mut offer: impl FnMut(u32, u64)) {
    let Some(info) = loaded.module.info() else { return };
    for unit in info.compilation_units() {
        let files = info.files_named(&unit, file);
        if files.is_empty() {
            continue;
        }
        let is_in_file = |index: u64| files.iter().any(|file| u64::from(file.0) == index);
        for row in info.rows(&unit).iter().filter(|row| is_in_file(row.file.into())) {
            offer(row.line, row.range.start);
        }
        // A line with nothing but an inlined call may have no row.
        let root = info.root(&unit);
        for call in root.descendants_tagged(gimli::DW_TAG_inlined_subroutine) {
            if call.unsigned(gimli::DW_AT_call_file).is_some_and(is_in_file)
                && let Some((line, entry)) = call.call_line().zip(call.entry(&call.ranges()))
            {
                offer(line.number, entry);
            }
        }
    }
}

/// Sorts sites, and drops those that were found in two ways.
fn in_order(mut sites: Vec<Site>) -> Vec<Site> {
    let place =
        |site: &Site| (site.address, site.statement.as_ref().map(|it| (it.view, it.scopes.len())));
    sites.sort_by_key(place);
    sites.dedup_by_key(|site| place(site));
    sites
}
