//! ELF symbols, by address and by name. Only those that are asked for are demangled.

use std::cell::OnceCell;

use memchr::memmem;
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, elf};
use retake_trace_format::Range;

use crate::bytes::{Reader, string_at};
use crate::elf::{Elf, Section};
use crate::{names, stubs};

/// How many symbols may lie within another before it is overlooked.
const NESTING_LIMIT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled, without a Rust hash or a version. A PLT stub is `puts@plt`.
    pub name: String,
    pub range: Range,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Code,
    Data,
    /// An IFUNC, whose code picks the implementation.
    Resolver,
    Stub,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// File addresses. A label with no size reaches to the end of its section.
    pub range: Range,
    pub kind: Kind,
    pub has_size: bool,
    is_local: bool,
    strings: u8,
    name: u32,
}

/// A symbol table and its strings.
pub struct Table {
    symbols: Reader,
    strings: Reader,
}

impl Table {
    pub fn read(elf: &Elf, section: &Section) -> Option<Self> {
        let strings = elf.sections.get(section.header.sh_link(LE) as usize)?;
        Some(Self { symbols: elf.stored(section)?, strings: elf.stored(strings)? })
    }

    fn symbols(&self) -> &[elf::Sym64<LE>] {
        let count = self.symbols.len() / size_of::<elf::Sym64<LE>>();
        object::pod::slice_from_bytes(&self.symbols, count).map_or(&[], |(symbols, _)| symbols)
    }

    pub fn name(&self, index: usize) -> Option<&[u8]> {
        Some(string_at(&self.strings, self.symbols().get(index)?.st_name(LE) as usize))
    }
}

#[derive(Default)]
pub struct Symbols {
    strings: Vec<Reader>,
    entries: Vec<Entry>,
    by_address: OnceCell<Vec<Entry>>,
}

impl Symbols {
    pub fn read(elf: &Elf, separate: Option<&Elf>) -> Self {
        let mut symbols = Self::default();
        // A full table has all that the dynamic one has, but its versioned names can differ.
        symbols.add_table(elf, ".dynsym");
        if !symbols.add_table(elf, ".symtab")
            && let Some(separate) = separate
        {
            symbols.add_table(separate, ".symtab");
        }
        symbols.add_stubs(elf);
        symbols
    }

    fn add_table(&mut self, elf: &Elf, name: &str) -> bool {
        let Some(table) = elf.section(name).and_then(|it| Table::read(elf, it)) else {
            return false;
        };
        let strings = self.strings.len() as u8;
        self.entries.extend(table.symbols().iter().filter_map(|symbol| {
            let section = elf.sections.get(symbol.st_shndx(LE).0 as usize)?;
            let kind = match symbol.st_type() {
                _ if !section.is_loaded() || symbol.st_name(LE) == 0 => return None,
                elf::STT_GNU_IFUNC => Kind::Resolver,
                elf::STT_FUNC | elf::STT_NOTYPE if section.is_code() => Kind::Code,
                elf::STT_OBJECT | elf::STT_NOTYPE => Kind::Data,
                _ => return None,
            };
            let (start, size) = (symbol.st_value(LE), symbol.st_size(LE));
            let range = match size {
                0 if kind != Kind::Data => Range::between(start, section.range().end()),
                _ => Range::new(start, size),
            };
            let (is_local, name) = (symbol.is_local(), symbol.st_name(LE));
            Some(Entry { range, kind, has_size: size != 0, is_local, strings, name })
        }));
        self.strings.push(table.strings);
        true
    }

    fn add_stubs(&mut self, elf: &Elf) {
        let resolvers: Vec<_> =
            self.entries.iter().filter(|entry| entry.kind == Kind::Resolver).copied().collect();
        let strings = self.strings.len() as u8;
        let mut text = Vec::new();
        for (range, target) in stubs::find(elf) {
            let names = match &target {
                stubs::Target::Named(name) => vec![&name[..]],
                stubs::Target::ResolvedBy(address) => {
                    let aliases = resolvers.iter().filter(|it| it.range.start == *address);
                    aliases.take(NESTING_LIMIT).map(|alias| self.raw_name(alias)).collect()
                }
            };
            let stub = Entry {
                range,
                kind: Kind::Stub,
                has_size: true,
                is_local: false,
                strings,
                name: 0,
            };
            let mut entries = Vec::new();
            for name in names {
                entries.push(Entry { name: text.len() as u32, ..stub });
                text.extend(name.iter().take(names::LENGTH_LIMIT).chain(&[0]));
            }
            self.entries.extend(entries);
        }
        self.strings.push(crate::bytes::owned(text));
    }

    /// The name as it is mangled, without its version.
    pub fn raw_name(&self, entry: &Entry) -> &[u8] {
        let name = string_at(&self.strings[entry.strings as usize], entry.name as usize);
        &name[..memchr::memchr(b'@', name).unwrap_or(name.len())]
    }

    pub fn symbol(&self, entry: &Entry, bias: u64) -> Symbol {
        let mut name = names::demangle(self.raw_name(entry));
        if entry.kind == Kind::Stub {
            name.push_str("@plt");
        }
        let range = self.extent(entry);
        Symbol { name, range: Range::new(range.start.wrapping_add(bias), range.length) }
    }

    /// A label with no size ends at the next symbol.
    pub fn extent(&self, entry: &Entry) -> Range {
        if entry.has_size {
            return entry.range;
        }
        let sorted = self.by_address();
        let next = sorted.get(sorted.partition_point(|it| it.range.start <= entry.range.start));
        entry.range.intersection(Range::between(0, next.map_or(u64::MAX, |it| it.range.start)))
    }

    fn by_address(&self) -> &[Entry] {
        self.by_address.get_or_init(|| {
            let mut sorted = self.entries.clone();
            sorted.sort_unstable_by_key(|entry| entry.range.start);
            sorted
        })
    }

    pub fn has_resolver_at(&self, address: u64) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.kind == Kind::Resolver && entry.range.start == address)
    }

    /// Of several aliases, the one that a programmer would have written.
    pub fn at(&self, address: u64) -> Option<Entry> {
        let sorted = self.by_address();
        let before = &sorted[..sorted.partition_point(|entry| entry.range.start <= address)];
        let nearest = before.last()?.range.start;
        let covers = |entry: &&Entry| {
            entry.range.contains(address) && (entry.has_size || entry.range.start == nearest)
        };
        let rank = |entry: &&Entry| {
            let name = self.raw_name(entry);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (!entry.has_size, !entry.range.start, underscores, entry.is_local, name.len(), name)
        };
        before.iter().rev().take(NESTING_LIMIT).filter(covers).min_by_key(rank).copied()
    }

    /// Those that may have `word` as a whole identifier.
    pub fn with_identifier(&self, word: &str) -> Vec<Entry> {
        let length = word.len().to_string();
        self.containing(word, |before, after| {
            let is_counted = |text: &[u8]| text.ends_with(length.as_bytes());
            // Rust's v0 mangling can put an underscore after the length.
            is_counted(before)
                || before.strip_suffix(b"_").is_some_and(is_counted)
                || matches!(after.first(), None | Some(0 | b'.' | b'@'))
        })
    }

    /// Those whose mangled name holds `word`, between texts that `accepts`.
    pub fn containing(&self, word: &str, accepts: impl Fn(&[u8], &[u8]) -> bool) -> Vec<Entry> {
        if word.is_empty() {
            return self.entries.clone();
        }
        // One pass over the strings is far quicker than a visit to each name.
        let hits_in = |strings: &Reader| -> Vec<(usize, usize)> {
            let strings = strings.bytes();
            let hits = memmem::find_iter(strings, word)
                .filter(|&at| accepts(&strings[..at], &strings[at + word.len()..]));
            hits.map(|at| {
                let from = at.saturating_sub(names::LENGTH_LIMIT);
                (memchr::memrchr(0, &strings[from..at]).map_or(from, |zero| from + zero + 1), at)
            })
            .collect()
        };
        let hits: Vec<_> = self.strings.iter().map(hits_in).collect();
        let is_hit = |entry: &&Entry| {
            let (hits, name) = (&hits[entry.strings as usize], entry.name as usize);
            let next = hits.get(hits.partition_point(|&(_, at)| at < name));
            next.is_some_and(|&(string_start, _)| string_start <= name)
        };
        self.entries.iter().filter(is_hit).copied().collect()
    }
}
