//! Location lists, and which of their entries holds in a frame.

use crate::{Result, Variable};
use retake_symbols::gimli::{self, AttributeValue, DwAt, Expression, RawLocListEntry, Reader as _};
use retake_symbols::{Die, Frame, Reader, Scope};
use retake_trace_format::Range;

pub struct Locations {
    /// The entry that has the attribute, whose unit the expressions refer to.
    pub die: Die,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    /// `None` for one that holds wherever no other does.
    pub range: Option<Range>,
    /// The views at which the range starts and ends. They order the statements at one address.
    views: Option<(u64, u64)>,
    pub expression: Expression<Reader>,
}

impl Entry {
    /// Whether it holds only for some statements at one address, and for no instruction.
    pub fn is_fleeting(&self) -> bool {
        self.range.is_some_and(Range::is_empty)
            && self.views.is_some_and(|(first, last)| first < last)
    }
}

impl Locations {
    pub fn of(variable: &Variable) -> Result<Option<Self>> {
        // A static of an inlined function has its location in the abstract instance.
        match variable.die.inherited(gimli::DW_AT_location) {
            Some((owner, _)) => Self::read(owner, gimli::DW_AT_location, variable.bias),
            None => Ok(None),
        }
    }

    fn read(die: Die, name: DwAt, bias: u64) -> Result<Option<Self>> {
        let Some(attribute) = die.attribute(name) else { return Ok(None) };
        if let Some(expression) = attribute.exprloc_value() {
            return Ok(Some(Self {
                die,
                entries: vec![Entry { range: None, views: None, expression }],
            }));
        }
        let Some(mut list) = die.dwarf().attr_locations(die.unit(), attribute)? else {
            fail!("damaged debug information: a location is neither an expression nor a list");
        };
        let mut view_list = view_list(&die).filter(|_| name == gimli::DW_AT_location);
        let mut entries = Vec::new();
        while let Some(raw) = list.next_raw()? {
            let views = match raw {
                RawLocListEntry::BaseAddress { .. } | RawLocListEntry::BaseAddressx { .. } => None,
                RawLocListEntry::DefaultLocation { data } => {
                    entries.push(Entry { range: None, views: None, expression: data });
                    continue;
                }
                _ => view_list
                    .as_mut()
                    .and_then(|list| Some((list.read_uleb128().ok()?, list.read_uleb128().ok()?))),
            };
            let (range, expression) = match converted(&mut list, raw)? {
                Some(entry) => entry,
                None => continue,
            };
            entries.push(Entry {
                range: Some(Range::new(range.start.wrapping_add(bias), range.length)),
                views,
                expression,
            });
        }
        Ok(Some(Self { die, entries }))
    }

    pub fn last_fleeting_at(&self, pc: u64) -> Option<&Expression<Reader>> {
        let is_here = |entry: &&Entry| {
            entry.is_fleeting() && entry.range.is_some_and(|range| range.start == pc)
        };
        self.entries.iter().rfind(is_here).map(|entry| &entry.expression)
    }

    pub fn at(&self, frame: &Frame) -> Option<&Expression<Reader>> {
        let pc = frame.lookup_pc();
        let holds = |entry: &&Entry| match (entry.range, entry.views, frame.view) {
            (Some(range), Some((first, last)), Some(view)) => {
                ((range.start, first)..(range.end(), last)).contains(&(pc, view.into()))
            }
            (range, ..) => range.is_some_and(|range| range.contains(pc)),
        };
        let default = || self.entries.iter().find(|entry| entry.range.is_none());
        self.entries.iter().find(holds).or_else(default).map(|entry| &entry.expression)
    }
}

/// gimli drops an entry whose range is empty, but such a one can still span several views. So it
/// is converted one byte longer.
fn converted(
    list: &mut gimli::LocListIter<Reader>,
    mut raw: RawLocListEntry<Reader>,
) -> Result<Option<(Range, Expression<Reader>)>> {
    let added = match &mut raw {
        RawLocListEntry::AddressOrOffsetPair { end, .. }
        | RawLocListEntry::OffsetPair { end, .. }
        | RawLocListEntry::StartEnd { end, .. }
        | RawLocListEntry::StartLength { length: end, .. }
        | RawLocListEntry::StartxLength { length: end, .. } => {
            *end = end.wrapping_add(1);
            1
        }
        _ => 0,
    };
    let entry = list.convert_raw(raw)?;
    Ok(entry.map(|entry| {
        (Range::between(entry.range.begin, entry.range.end.wrapping_sub(added)), entry.data)
    }))
}

/// Pairs of views, one for each range of the location list.
fn view_list(die: &Die) -> Option<Reader> {
    let AttributeValue::SecOffset(offset) = die.attribute(gimli::DW_AT_GNU_locviews)? else {
        return None;
    };
    let mut sections = Vec::new();
    // gimli hands out the two sections only through this callback: the old one first.
    let _ = die.dwarf().locations.borrow(|section| {
        sections.push(section.clone());
        gimli::EndianSlice::new(&[], gimli::LittleEndian)
    });
    let mut list = sections.into_iter().nth(usize::from(die.unit().encoding().version >= 5))?;
    // In a split unit, gcc counts from the table of the lists' offsets.
    let is_indexed =
        matches!(die.attribute(gimli::DW_AT_location), Some(AttributeValue::DebugLocListsIndex(_)));
    list.skip(offset.checked_add(if is_indexed { die.unit().loclists_base.0 } else { 0 })?).ok()?;
    Some(list)
}

/// The expression for the physical function's frame base, and the entry that has it.
pub fn frame_base_at(scopes: &[Scope], frame: &Frame) -> Result<Option<(Die, Expression<Reader>)>> {
    let Some(function) = scopes.first() else { return Ok(None) };
    let locations = Locations::read(function.die(), gimli::DW_AT_frame_base, function.bias())?;
    Ok(locations.and_then(|locations| Some((locations.die.clone(), locations.at(frame)?.clone()))))
}
