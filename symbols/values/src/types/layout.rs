//! The members of structs, classes, unions and Rust's enums, and how to find one by name.

use super::{Kind, Origin, Type, constant_of};
use retake_symbols::gimli::{self, AttributeValue, Expression};
use retake_symbols::{Category, Die, Reader};

/// Of records that one search looks into. A damaged type can contain itself.
const MAX_SEARCHED: usize = 1024;

pub struct Layout {
    pub size: u64,
    /// Base classes are among them.
    pub members: Vec<Member>,
    pub variants: Option<Variants>,
    /// Of the template or generic.
    pub(super) arguments: Vec<Type>,
    /// The definition, which can lie in another unit than the type.
    pub origin: Option<Origin>,
}

#[derive(Clone)]
pub struct Member {
    pub name: Option<String>,
    pub ty: Type,
    pub position: Position,
    pub is_base: bool,
    pub die: Option<Die>,
}

#[derive(Clone)]
pub enum Position {
    Bytes(u64),
    Bits {
        offset: u64,
        width: u64,
    },
    /// From the object's address, as for a virtual base.
    Computed(Expression<Reader>),
    Static,
}

/// The alternatives of a Rust enum.
pub struct Variants {
    pub discriminant: Option<Member>,
    /// The one with no value is active when no other is.
    pub cases: Vec<(Option<i128>, Member)>,
}

impl Member {
    pub fn is_static(&self) -> bool {
        matches!(self.position, Position::Static)
    }

    fn read(origin: &Origin) -> Self {
        let (die, ty) = (&origin.die, origin.its_type());
        let number = |name| die.attribute(name).as_ref().and_then(constant_of);
        let location = die.attribute(gimli::DW_AT_data_member_location);
        let bytes = location.as_ref().and_then(AttributeValue::udata_value).unwrap_or(0);
        let position = if die.tag() == gimli::DW_TAG_variable || die.flag(gimli::DW_AT_declaration)
        {
            Position::Static
        } else if let Some(width) = number(gimli::DW_AT_bit_size) {
            let start = i128::from(bytes) * 8;
            // Before DWARF 5 the offset is counted from the top of a storage unit.
            let offset = match number(gimli::DW_AT_bit_offset) {
                Some(from_top) => {
                    let unit =
                        die.unsigned(gimli::DW_AT_byte_size).or(ty.known_size()).unwrap_or(4);
                    (start + i128::from(unit) * 8).wrapping_sub(from_top).wrapping_sub(width)
                }
                None => number(gimli::DW_AT_data_bit_offset).unwrap_or(start),
            };
            Position::Bits { offset: offset as u64, width: width.clamp(1, 128) as u64 }
        } else if let Some(expression) = location.and_then(|location| location.exprloc_value()) {
            constant_offset(&expression, die)
                .map_or(Position::Computed(expression), Position::Bytes)
        } else {
            Position::Bytes(bytes)
        };
        let is_base = die.tag() == gimli::DW_TAG_inheritance;
        Self { name: die.name(), ty, position, is_base, die: Some(die.clone()) }
    }
}

/// DWARF 2 has an expression even for a plain offset.
fn constant_offset(expression: &Expression<Reader>, die: &Die) -> Option<u64> {
    let mut operations = expression.clone().operations(die.unit().encoding());
    match (operations.next().ok()??, operations.next().ok()?) {
        (gimli::Operation::PlusConstant { value }, None) => Some(value),
        _ => None,
    }
}

impl Layout {
    fn read(origin: Origin) -> Self {
        let size = origin.die.unsigned(gimli::DW_AT_byte_size).unwrap_or(0);
        let (mut members, mut arguments, mut variants) = (Vec::new(), Vec::new(), None);
        for child in origin.die.children() {
            match child.tag() {
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance | gimli::DW_TAG_variable => {
                    members.push(Member::read(&origin.at(child)));
                }
                gimli::DW_TAG_template_type_parameter => {
                    arguments.push(origin.at(child).its_type())
                }
                gimli::DW_TAG_variant_part => variants = Some(Variants::read(&origin.at(child))),
                _ => {}
            }
        }
        Self { size, members, variants, arguments, origin: Some(origin) }
    }
}

impl Variants {
    fn read(part: &Origin) -> Self {
        let member = |die| Member::read(&part.at(die));
        let case = |variant: Die| {
            let value = variant.attribute(gimli::DW_AT_discr_value).as_ref().and_then(constant_of);
            let payload =
                variant.children().into_iter().find(|die| die.tag() == gimli::DW_TAG_member);
            Some((value, member(payload?)))
        };
        let variants =
            part.die.children().into_iter().filter(|die| die.tag() == gimli::DW_TAG_variant);
        let discriminant = part.die.reference(gimli::DW_AT_discr).map(member);
        Self { discriminant, cases: variants.filter_map(case).collect() }
    }
}

impl Type {
    /// `None` unless it is a record that is defined somewhere in the program.
    pub fn layout(&self) -> Option<&Layout> {
        let bare = self.bare();
        let Kind::Record(cell) = bare.kind() else { return None };
        cell.get_or_init(|| bare.definition().map(Layout::read)).as_ref()
    }

    fn definition(&self) -> Option<Origin> {
        let origin = self.0.origin.as_ref()?;
        let is_defined = |die: &Die| die.attribute(gimli::DW_AT_declaration).is_none();
        if is_defined(&origin.die) {
            return Some(origin.clone());
        }
        let name = self.name()?;
        let mut found = origin
            .program
            .find(Category::Type, &origin.die.qualified_name()?)
            .into_iter()
            .map(|(die, _)| origin.at(die));
        found.find(|other| {
            is_defined(&other.die) && {
                let ty = other.as_type();
                matches!(ty.kind(), Kind::Record(_)) && ty.name() == Some(name)
            }
        })
    }

    pub fn members(&self) -> &[Member] {
        self.layout().map_or(&[], |layout| &layout.members)
    }

    pub fn variants(&self) -> Option<&Variants> {
        self.layout()?.variants.as_ref()
    }

    pub fn argument(&self, index: usize) -> Option<&Type> {
        self.layout()?.arguments.get(index)
    }

    /// The members that lead to `name`, through bases and anonymous records.
    pub fn path_to_member(&self, name: &str) -> Option<Vec<&Member>> {
        let is_open = |member: &Member| member.is_base || member.name.is_none();
        self.search(is_open, |member| member.name.as_deref() == Some(name))
    }

    /// The same, where a number names a field of a Rust tuple.
    pub fn path_to_field(&self, name: &str) -> Option<Vec<&Member>> {
        match name.parse::<u32>() {
            Ok(index) => self.path_to_member(&format!("__{index}")),
            Err(_) => self.path_to_member(name),
        }
    }

    /// The same through any member, for library types, whose wrappers vary between versions.
    pub fn path_to_nested(&self, name: &str) -> Option<Vec<&Member>> {
        self.search(|member| !member.is_static(), |member| member.name.as_deref() == Some(name))
    }

    pub fn path_to_base(&self, base: &Type) -> Option<Vec<&Member>> {
        self.search(
            |member| member.is_base,
            |member| member.is_base && member.ty.is_same_record(base),
        )
    }

    /// Breadth first, so that a member hides those of the bases.
    pub fn search(
        &self,
        is_open: impl Fn(&Member) -> bool,
        is_wanted: impl Fn(&Member) -> bool,
    ) -> Option<Vec<&Member>> {
        let mut queue = std::collections::VecDeque::from([(self, Vec::new())]);
        for _ in 0..MAX_SEARCHED {
            let (ty, path) = queue.pop_front()?;
            for member in ty.members() {
                let longer = || [&path[..], &[member]].concat();
                if is_wanted(member) {
                    return Some(longer());
                }
                if is_open(member) && member.ty.is_record() {
                    queue.push_back((&member.ty, longer()));
                }
            }
        }
        None
    }

    /// The declarations of the member functions of this class itself.
    pub fn methods(&self) -> Vec<Origin> {
        let Some(origin) = self.layout().and_then(|layout| layout.origin.as_ref()) else {
            return Vec::new();
        };
        let methods =
            origin.die.children().into_iter().filter(|die| die.tag() == gimli::DW_TAG_subprogram);
        methods.map(|die| origin.at(die)).collect()
    }
}
