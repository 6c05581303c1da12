//! Definitions by name. One pass over all entries keeps a hash of each name's stem; whole names
//! are compared only for the entries that a search turns up.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use gimli::{Abbreviation, AttributeValue, DwAt, EntriesRaw, UnitOffset};

use super::naming::is_composite;
use super::{DebugInfo, Die, Unit};
use crate::bytes::Reader;
use crate::names::{self, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    /// Physical and inlined copies.
    Function,
    Variable,
    Type,
    Enumerator,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    category: Category,
    key: u32,
    unit: u32,
    offset: u32,
}

pub struct Index {
    info: Rc<DebugInfo>,
    units: Vec<Rc<Unit>>,
    entries: Vec<Entry>,
}

impl Index {
    pub fn new(info: &Rc<DebugInfo>) -> Self {
        let units = info.all_units();
        let mut scan = Scan::default();
        for (number, unit) in units.iter().enumerate() {
            let root =
                Die { info: info.clone(), unit: unit.clone(), offset: unit.inner.root_offset() };
            info.checked(scan.unit(&root, number as u32));
        }
        scan.entries.sort_unstable();
        Self { info: info.clone(), units, entries: scan.entries }
    }

    fn die(&self, entry: &Entry) -> Die {
        let unit = self.units[entry.unit as usize].clone();
        Die { info: self.info.clone(), unit, offset: UnitOffset(entry.offset as usize) }
    }

    /// Those whose own name has the same stem, and a few others.
    pub fn candidates(&self, category: Category, name: &Name) -> impl Iterator<Item = Die> {
        let wanted = (category, name.key());
        let start = self.entries.partition_point(|it| (it.category, it.key) < wanted);
        let entries =
            self.entries[start..].iter().take_while(move |it| (it.category, it.key) == wanted);
        entries.map(|entry| self.die(entry))
    }

    pub fn find(&self, category: Category, name: &Name) -> Vec<Die> {
        // A function can have thousands of inlined copies, which share the answer.
        let mut answers = HashMap::new();
        let is_match = |die: &Die| {
            let origin = die.attribute(gimli::DW_AT_abstract_origin).and_then(|it| die.follow(it));
            *answers.entry(origin.unwrap_or(die.clone())).or_insert_with(|| die.is_named(name))
        };
        self.candidates(category, name).filter(is_match).collect()
    }

    /// The functions and variables whose own name starts with `prefix`, grouped by name.
    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = impl Iterator<Item = Die>> {
        let groups = self.entries.chunk_by(|a, b| (a.category, a.key) == (b.category, b.key));
        let has_prefix = move |group: &&[Entry]| {
            let name = self.die(&group[0]).text(gimli::DW_AT_name);
            name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
        };
        let named = groups.take_while(|group| group[0].category <= Category::Variable);
        named.filter(has_prefix).map(|group| group.iter().map(|entry| self.die(entry)))
    }
}

#[derive(Clone, Copy, Default)]
struct Level {
    /// A hash of the qualified name.
    identity: u64,
    is_in_function: bool,
}

#[derive(Default)]
struct Scan {
    entries: Vec<Entry>,
    hasher: RandomState,
    /// Each unit repeats the types of its headers, and one of each is enough.
    known_types: HashSet<u64>,
    /// The key of each origin in the current unit.
    origins: HashMap<(bool, usize), Option<u32>>,
}

impl Scan {
    fn unit(&mut self, root: &Die, unit: u32) -> gimli::Result<()> {
        self.origins.clear();
        let mut entries = root.unit().entries_raw(None)?;
        let (mut levels, mut level) = (Vec::new(), Level::default());
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(shape) = entries.read_abbreviation()? else {
                level = levels.pop().unwrap_or_default();
                continue;
            };
            let mut inner = level;
            let category = category_of(shape, level);
            if category.is_some() || shape.tag() == gimli::DW_TAG_namespace {
                let facts = Facts::read(&mut entries, shape)?;
                let key = match category {
                    Some(Category::Function | Category::Variable) => {
                        self.key_of_definition(root, offset, facts)
                    }
                    _ => self.key_of_new_type(root, facts, &mut inner),
                };
                if let (Some(category), Some(key), Ok(offset)) =
                    (category, key, offset.0.try_into())
                {
                    self.entries.push(Entry { category, key, unit, offset });
                }
            } else {
                entries.skip_attributes(shape.attributes())?;
            }
            if shape.has_children() {
                inner.is_in_function |= shape.tag() == gimli::DW_TAG_subprogram;
                levels.push(std::mem::replace(&mut level, inner));
            }
        }
        Ok(())
    }

    fn key_of_definition(&mut self, root: &Die, offset: UnitOffset, facts: Facts) -> Option<u32> {
        let look_up = || Some(names::key(&root.at(offset)?.text(gimli::DW_AT_name)?));
        let origin = match (facts.name, facts.origin) {
            (None, Some(AttributeValue::UnitRef(origin))) => (true, origin.0),
            (None, Some(AttributeValue::DebugInfoRef(origin))) => (false, origin.0),
            _ => return look_up(),
        };
        *self.origins.entry(origin).or_insert_with(look_up)
    }

    /// Also gives `level` the identity of this entry.
    fn key_of_new_type(&mut self, root: &Die, facts: Facts, level: &mut Level) -> Option<u32> {
        let name = match facts.name {
            Some(name) => root.dwarf().attr_string(root.unit(), name).ok(),
            None => facts.origin.and_then(|origin| root.follow(origin)?.text(gimli::DW_AT_name)),
        };
        level.identity = self.hasher.hash_one((level.identity, name.as_deref(), facts.traits));
        let name = name.filter(|_| !facts.is_declaration)?;
        self.known_types.insert(level.identity).then(|| names::key(&name))
    }
}

fn category_of(shape: &Abbreviation, level: Level) -> Option<Category> {
    let has = |names: &[DwAt]| shape.attributes().iter().any(|it| names.contains(&it.name()));
    match shape.tag() {
        gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => {
            has(&[gimli::DW_AT_low_pc, gimli::DW_AT_ranges, gimli::DW_AT_entry_pc])
                .then_some(Category::Function)
        }
        gimli::DW_TAG_variable if level.is_in_function => None,
        gimli::DW_TAG_variable if !has(&[gimli::DW_AT_declaration]) => Some(Category::Variable),
        gimli::DW_TAG_variable | gimli::DW_TAG_member => {
            has(&[gimli::DW_AT_const_value]).then_some(Category::Variable)
        }
        gimli::DW_TAG_enumerator => Some(Category::Enumerator),
        gimli::DW_TAG_base_type | gimli::DW_TAG_typedef => Some(Category::Type),
        tag => is_composite(tag).then_some(Category::Type),
    }
}

#[derive(Default)]
struct Facts {
    name: Option<AttributeValue<Reader>>,
    origin: Option<AttributeValue<Reader>>,
    is_declaration: bool,
    /// What tells apart two types or enumerators of one name.
    traits: [u64; 3],
}

impl Facts {
    fn read(entries: &mut EntriesRaw<Reader>, shape: &Abbreviation) -> gimli::Result<Self> {
        let mut facts = Self::default();
        facts.traits[0] = shape.tag().0.into();
        for &specification in shape.attributes() {
            let attribute = entries.read_attribute_inline(specification)?;
            match attribute.name() {
                gimli::DW_AT_name => facts.name = Some(attribute.raw_value()),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    facts.origin = Some(attribute.raw_value());
                }
                gimli::DW_AT_declaration | gimli::DW_AT_signature => facts.is_declaration = true,
                gimli::DW_AT_byte_size | gimli::DW_AT_const_value => {
                    facts.traits[1] = attribute.udata_value().unwrap_or(0);
                }
                gimli::DW_AT_decl_line if shape.tag() != gimli::DW_TAG_namespace => {
                    facts.traits[2] = attribute.udata_value().unwrap_or(0);
                }
                _ => {}
            }
        }
        Ok(facts)
    }
}
