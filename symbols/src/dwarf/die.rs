//! An owning handle to one debugging information entry.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use gimli::{AttributeValue, DwAt, DwTag, UnitOffset};
use retake_trace_format::Range;

use super::unit::{Container, Node, Unit, type_of};
use super::{DebugInfo, Line};
use crate::bytes::Reader;

/// How many origins and specifications are followed. Real chains have three, and cycles no end.
const CHAIN_LIMIT: usize = 8;
const LINKS: [DwAt; 3] =
    [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_signature];
const LIST_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    Cpp,
    Rust,
    Other,
}

impl Language {
    pub(super) fn from_code(code: gimli::DwLang) -> Self {
        match code.0 {
            0x01 | 0x02 | 0x0c | 0x1d | 0x2c | 0x3e => Self::C,
            0x04 | 0x19 | 0x1a | 0x21 | 0x2a | 0x2b | 0x3a => Self::Cpp,
            0x1c => Self::Rust,
            _ => Self::Other,
        }
    }
}

#[derive(Clone)]
pub struct Die {
    pub(super) info: Rc<DebugInfo>,
    pub(super) unit: Rc<Unit>,
    pub(super) offset: UnitOffset,
}

impl PartialEq for Die {
    fn eq(&self, other: &Self) -> bool {
        self.offset == other.offset && Rc::ptr_eq(&self.unit, &other.unit)
    }
}

impl Eq for Die {}

impl Hash for Die {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Rc::as_ptr(&self.unit), self.offset).hash(state);
    }
}

impl fmt::Debug for Die {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {:#x}", self.tag(), self.offset.0)
    }
}

impl Die {
    /// That of the split unit, where there is one.
    pub fn unit(&self) -> &gimli::Unit<Reader> {
        &self.unit.inner
    }

    pub fn dwarf(&self) -> &gimli::Dwarf<Reader> {
        self.unit.dwarf()
    }

    pub fn offset(&self) -> UnitOffset {
        self.offset
    }

    /// Another entry in the same unit.
    pub fn at(&self, offset: UnitOffset) -> Option<Die> {
        self.in_unit(self.unit.clone(), offset)
    }

    fn in_unit(&self, unit: Rc<Unit>, offset: UnitOffset) -> Option<Die> {
        offset.is_in_bounds(&unit.inner).then(|| Die { info: self.info.clone(), unit, offset })
    }

    /// `DW_TAG_null` if the entry is damaged.
    pub fn tag(&self) -> DwTag {
        let read = || self.unit().entries_raw(Some(self.offset))?.read_abbreviation();
        self.info.checked(read()).flatten().map_or(gimli::DW_TAG_null, |found| found.tag())
    }

    /// The entry's own attribute.
    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        Some(self.first_attribute(&[name])?.1)
    }

    /// The first of `names` that the entry has. No other attribute is decoded.
    fn first_attribute(&self, names: &[DwAt]) -> Option<(DwAt, AttributeValue<Reader>)> {
        let read = || {
            let mut entries = self.unit().entries_raw(Some(self.offset))?;
            let present = entries.read_abbreviation()?.map_or(&[][..], |it| it.attributes());
            let position = |&name| present.iter().position(|it| it.name() == name);
            let Some(index) = names.iter().find_map(position) else { return Ok(None) };
            entries.skip_attributes(&present[..index])?;
            let attribute = entries.read_attribute(present[index])?;
            Ok(Some((attribute.name(), attribute.value())))
        };
        self.info.checked(read())?
    }

    /// This entry, and then each that the one before completes or is a copy of.
    pub fn origins(&self) -> impl Iterator<Item = Die> + use<> {
        std::iter::successors(Some(self.clone()), Die::origin).take(CHAIN_LIMIT)
    }

    fn origin(&self) -> Option<Die> {
        self.follow(self.first_attribute(&LINKS)?.1)
    }

    /// An attribute of this entry or an origin, with the entry that has it.
    pub fn inherited(&self, name: DwAt) -> Option<(Die, AttributeValue<Reader>)> {
        // These describe an entry itself, not what it stands for.
        let depth = match name {
            gimli::DW_AT_declaration | gimli::DW_AT_sibling => 1,
            _ => CHAIN_LIMIT,
        };
        let mut die = self.clone();
        for _ in 0..depth {
            match die.first_attribute(&[name, LINKS[0], LINKS[1], LINKS[2]])? {
                (found, value) if found == name => return Some((die, value)),
                (_, link) => die = die.follow(link)?,
            }
        }
        None
    }

    /// An inherited constant.
    pub fn unsigned(&self, name: DwAt) -> Option<u64> {
        match self.inherited(name)?.1 {
            AttributeValue::Encoding(code) => Some(code.0.into()),
            AttributeValue::Accessibility(code) => Some(code.0.into()),
            AttributeValue::Virtuality(code) => Some(code.0.into()),
            AttributeValue::CallingConvention(code) => Some(code.0.into()),
            AttributeValue::Inline(code) => Some(code.0.into()),
            AttributeValue::Language(code) => Some(code.0.into()),
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }
    }

    /// An inherited flag. A definition does not inherit `DW_AT_declaration`.
    pub fn flag(&self, name: DwAt) -> bool {
        matches!(self.inherited(name), Some((_, AttributeValue::Flag(true))))
    }

    pub(super) fn text(&self, name: DwAt) -> Option<Reader> {
        let (owner, value) = self.inherited(name)?;
        owner.dwarf().attr_string(owner.unit(), value).ok()
    }

    /// The entry to which an inherited attribute refers. A type unit's type replaces its stand-in.
    pub fn reference(&self, name: DwAt) -> Option<Die> {
        let (owner, value) = self.inherited(name)?;
        let target = owner.follow(value)?;
        let signature = target.attribute(gimli::DW_AT_signature);
        signature.and_then(|signature| target.follow(signature)).or(Some(target))
    }

    /// The entry for a reference that was read from this one.
    pub fn follow(&self, reference: AttributeValue<Reader>) -> Option<Die> {
        let in_container = |container: &Rc<Container>, offset: gimli::DebugInfoOffset| {
            let unit = self.info.unit(container, container.index_at(offset.0)?)?;
            let offset = offset.to_unit_offset(&unit.inner)?;
            self.in_unit(unit, offset)
        };
        match reference {
            AttributeValue::UnitRef(offset) => self.at(offset),
            AttributeValue::DebugInfoRef(offset) => in_container(&self.unit.container, offset),
            AttributeValue::DebugInfoRefSup(offset) => {
                in_container(self.info.supplementary.as_ref()?, offset)
            }
            AttributeValue::DebugTypesRef(signature) => {
                let unit = self.info.type_unit(&self.unit, signature)?;
                let (_, offset) = type_of(&unit.inner)?;
                self.in_unit(unit, offset)
            }
            _ => None,
        }
    }

    fn node(&self) -> Option<(&[Node], usize)> {
        let tree = self.unit.tree(&self.info);
        let index = tree.binary_search_by_key(&self.offset.0, |node| node.offset as usize).ok()?;
        Some((tree, index))
    }

    fn of_node(&self, node: &Node) -> Die {
        Die { offset: UnitOffset(node.offset as usize), ..self.clone() }
    }

    pub fn parent(&self) -> Option<Die> {
        let (tree, index) = self.node().filter(|&(_, index)| index != 0)?;
        Some(self.of_node(&tree[tree[index].parent as usize]))
    }

    pub fn children(&self) -> Vec<Die> {
        let Some((tree, index)) = self.node() else { return Vec::new() };
        let (mut children, mut next) = (Vec::new(), index + 1);
        while next < tree[index].end as usize {
            children.push(self.of_node(&tree[next]));
            next = tree[next].end as usize;
        }
        children
    }

    pub(crate) fn descendants_tagged(&self, tag: DwTag) -> impl Iterator<Item = Die> {
        let below = self.node().map(|(tree, index)| &tree[index + 1..tree[index].end as usize]);
        let tagged = below.unwrap_or_default().iter().filter(move |node| node.tag == tag);
        tagged.map(|node| self.of_node(node))
    }

    fn address(&self, name: DwAt) -> Option<u64> {
        self.info.checked(self.dwarf().attr_address(self.unit(), self.attribute(name)?))?
    }

    /// The file addresses of its code, without what the linker discarded.
    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges = Vec::new();
        if let Some(list) = self.attribute(gimli::DW_AT_ranges) {
            let list = self.info.checked(self.dwarf().attr_ranges(self.unit(), list)).flatten();
            let list = list.into_iter().flatten().map_while(|range| self.info.checked(range));
            ranges.extend(list.take(LIST_LIMIT).map(|it| Range::between(it.begin, it.end)));
        } else if let Some(low) = self.address(gimli::DW_AT_low_pc) {
            ranges.extend(match self.attribute(gimli::DW_AT_high_pc) {
                Some(AttributeValue::Udata(length)) => Some(Range::new(low, length)),
                _ => self.address(gimli::DW_AT_high_pc).map(|high| Range::between(low, high)),
            });
        }
        ranges.retain(|range| !range.is_empty() && self.info.is_code(range.start));
        ranges
    }

    /// The file address at which a function or inlined copy with these ranges is entered.
    pub(crate) fn entry(&self, ranges: &[Range]) -> Option<u64> {
        // gcc lists a function's hot part first, though its cold part lies lower.
        let base = self.address(gimli::DW_AT_low_pc).or(ranges.first().map(|first| first.start));
        let stated = match self.attribute(gimli::DW_AT_entry_pc).and_then(|it| it.udata_value()) {
            Some(offset) => base.map(|base| base.wrapping_add(offset)),
            None => self.address(gimli::DW_AT_entry_pc),
        };
        stated.into_iter().chain(base).find(|&address| self.info.is_code(address))
    }

    pub fn language(&self) -> Language {
        // With link-time optimisation, only the origin's unit has the language of the source.
        let languages = self.origins().filter_map(|die| die.unit.language);
        languages.last().or_else(|| self.info.usual_language()).unwrap_or(Language::Other)
    }

    /// The compiler, with its options if it recorded them.
    pub(crate) fn producer(&self) -> &[u8] {
        self.unit.producer.as_deref().unwrap_or_default()
    }

    pub fn declared(&self) -> Option<Line> {
        self.line([gimli::DW_AT_decl_file, gimli::DW_AT_decl_line, gimli::DW_AT_decl_column])
    }

    /// Where an inlined copy was called.
    pub fn call_line(&self) -> Option<Line> {
        self.line([gimli::DW_AT_call_file, gimli::DW_AT_call_line, gimli::DW_AT_call_column])
    }

    fn line(&self, [file, line, column]: [DwAt; 3]) -> Option<Line> {
        let number = |name| u32::try_from(self.unsigned(name)?).ok();
        let (owner, AttributeValue::FileIndex(file)) = self.inherited(file)? else { return None };
        Some(Line {
            number: number(line).filter(|&number| number != 0)?,
            column: number(column).unwrap_or(0),
            file: self.info.file(&owner.unit, file)?,
        })
    }
}

impl DebugInfo {
    /// For the partial units that dwz makes, which state no language.
    fn usual_language(&self) -> Option<Language> {
        let is_known = |language: &Language| *language != Language::Other;
        let first = || self.compilation_units().filter_map(|unit| unit.language).find(is_known);
        *self.usual_language.get_or_init(first)
    }
}
