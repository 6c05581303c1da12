//! Units, the files that contain them, and the shape of their trees.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugInfoOffset, DebugTypeSignature, DwTag, Dwarf, Section,
    SectionId, UnitHeader, UnitOffset, UnitType,
};

use super::die::Language;
use super::lines::LineTable;
use super::{DebugInfo, RangeMap};
use crate::bytes::Reader;

/// The units of one file, or of one contribution to a package.
pub struct Container {
    pub dwarf: Arc<Dwarf<Reader>>,
    /// Those of `.debug_info` in order, and then those of `.debug_types`.
    pub headers: Vec<UnitHeader<Reader>>,
    pub damage: Option<gimli::Error>,
    signatures: OnceCell<HashMap<DebugTypeSignature, usize>>,
    /// Type units, and the output of dwz, share their tables.
    abbreviations: RefCell<HashMap<usize, Arc<Abbreviations>>>,
}

impl Container {
    #[expect(clippy::arc_with_non_send_sync, reason = "gimli holds a supplementary file by `Arc`")]
    pub fn new(dwarf: Dwarf<Reader>) -> Rc<Self> {
        let (mut headers, mut damage) = (Vec::new(), None);
        let section = dwarf.debug_info.reader().bytes();
        let mut offset = 0;
        while let Some(length) = section.get(offset..).and_then(|rest| rest.first_chunk()) {
            match dwarf.unit_header(DebugInfoOffset(offset)) {
                Ok(header) => {
                    offset += header.length_including_self();
                    headers.push(header);
                }
                // The length may be the part that is still right.
                Err(error) => {
                    damage.get_or_insert(error);
                    offset += 4 + u32::from_le_bytes(*length) as usize;
                }
            }
        }
        headers.extend(dwarf.type_units().map_while(Result::ok));
        Rc::new(Self {
            dwarf: Arc::new(dwarf),
            headers,
            damage,
            signatures: OnceCell::new(),
            abbreviations: RefCell::default(),
        })
    }

    /// The unit that holds this offset of `.debug_info`.
    pub fn index_at(&self, offset: usize) -> Option<usize> {
        let starts_before = |header: &UnitHeader<Reader>| {
            header.section() == SectionId::DebugInfo && header.offset().0 <= offset
        };
        self.headers.partition_point(starts_before).checked_sub(1)
    }

    pub fn index_of_type(&self, signature: DebugTypeSignature) -> Option<usize> {
        let signatures = self.signatures.get_or_init(|| {
            let headers = self.headers.iter().enumerate();
            headers.filter_map(|(index, header)| Some((type_of(header)?.0, index))).collect()
        });
        signatures.get(&signature).copied()
    }

    pub fn compilation_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.headers.len()).filter(|&index| type_of(&self.headers[index]).is_none())
    }

    fn abbreviations(&self, header: &UnitHeader<Reader>) -> gimli::Result<Arc<Abbreviations>> {
        let mut known = self.abbreviations.borrow_mut();
        let offset = header.debug_abbrev_offset().0;
        if let Some(table) = known.get(&offset) {
            return Ok(table.clone());
        }
        Ok(known.entry(offset).or_insert(self.dwarf.abbreviations(header)?).clone())
    }
}

/// The signature of a type unit, and where its type is.
pub fn type_of(header: &UnitHeader<Reader>) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

/// One entry. Nodes are in the order of their entries, so a subtree is a run of them.
pub struct Node {
    pub offset: u32,
    pub tag: DwTag,
    /// The root is its own parent.
    pub parent: u32,
    /// The first node after its subtree.
    pub end: u32,
}

pub struct Unit {
    pub(super) container: Rc<Container>,
    /// It has no line program, which is read only when it is needed and may fail alone.
    pub(super) inner: gimli::Unit<Reader>,
    /// For a split unit, the one that has its addresses and lines.
    pub(super) skeleton: Option<Rc<Unit>>,
    pub(super) line_offset: Option<gimli::DebugLineOffset>,
    pub(super) language: Option<Language>,
    pub(super) producer: Option<Reader>,
    pub(super) lines: OnceCell<Option<LineTable>>,
    pub(super) functions: OnceCell<RangeMap<UnitOffset>>,
    tree: OnceCell<Vec<Node>>,
}

impl Unit {
    pub(super) fn new(
        container: &Rc<Container>,
        index: usize,
        skeleton: Option<&Rc<Unit>>,
    ) -> gimli::Result<Self> {
        let dwarf = &*container.dwarf;
        let header = container.headers[index].clone();
        let abbreviations = container.abbreviations(&header)?;
        let root = header.entry(&abbreviations, header.root_offset())?;
        let (encoding, file) = (header.encoding(), dwarf.file_type);
        let mut unit = gimli::Unit {
            abbreviations,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(
                encoding, file,
            ),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(encoding, file),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, file),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
        };
        let (mut line_offset, mut language) = (None, None);
        for attribute in root.attrs() {
            match attribute.value() {
                AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
                AttributeValue::DebugLocListsBase(base) => unit.loclists_base = base,
                AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
                AttributeValue::DwoId(id) => unit.dwo_id = Some(id),
                AttributeValue::DebugLineRef(offset) => line_offset = Some(offset),
                AttributeValue::Language(code) => language = Some(Language::from_code(code)),
                _ => {}
            }
        }
        let text = |name| dwarf.attr_string(&unit, root.attr_value(name)?).ok();
        let producer = text(gimli::DW_AT_producer);
        (unit.name, unit.comp_dir) = (text(gimli::DW_AT_name), text(gimli::DW_AT_comp_dir));
        if let Some(skeleton) = skeleton {
            unit.copy_relocated_attributes(&skeleton.inner);
        } else if let Some(low) = root.attr_value(gimli::DW_AT_low_pc) {
            unit.low_pc = dwarf.attr_address(&unit, low).ok().flatten().unwrap_or(0);
        }
        Ok(Self {
            container: container.clone(),
            inner: unit,
            skeleton: skeleton.cloned(),
            line_offset,
            language,
            producer,
            lines: OnceCell::new(),
            functions: OnceCell::new(),
            tree: OnceCell::new(),
        })
    }

    pub(super) fn dwarf(&self) -> &Dwarf<Reader> {
        &self.container.dwarf
    }

    /// All entries up to the first that is damaged.
    pub(super) fn tree(&self, info: &DebugInfo) -> &[Node] {
        self.tree.get_or_init(|| {
            let mut nodes = Vec::new();
            info.checked(self.read_tree(&mut nodes));
            let count = nodes.len() as u32;
            nodes.iter_mut().for_each(|node| node.end = node.end.min(count));
            nodes
        })
    }

    fn read_tree(&self, nodes: &mut Vec<Node>) -> gimli::Result<()> {
        let mut entries = self.inner.entries_raw(None)?;
        let mut parent = 0;
        while !entries.is_empty() {
            let Ok(offset) = u32::try_from(entries.next_offset().0) else { break };
            let index = nodes.len() as u32;
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
                let end = if abbreviation.has_children() { u32::MAX } else { index + 1 };
                nodes.push(Node { offset, tag: abbreviation.tag(), parent, end });
                if abbreviation.has_children() {
                    parent = index;
                }
            } else if let Some(closed) = nodes.get_mut(parent as usize) {
                closed.end = index;
                parent = closed.parent;
            }
        }
        Ok(())
    }
}
