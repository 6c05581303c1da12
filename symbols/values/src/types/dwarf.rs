//! Builds types from debug information entries.

use super::spelling::usual_spelling;
use super::{Count, FloatFormat, Kind, Node, Signature, Type};
use retake_symbols::gimli::{self, AttributeValue, Reader as _};
use retake_symbols::{Die, Language, Program, Reader};
use std::cell::OnceCell;
use std::rc::Rc;

/// Of pointers, typedefs and dimensions around one type. Only damage makes a longer chain.
const MAX_CHAIN: usize = 64;

/// An entry, and the program in which to look for the definitions that it lacks.
#[derive(Clone)]
pub struct Origin {
    pub die: Die,
    pub program: Rc<Program>,
}

impl Origin {
    pub fn new(die: Die, program: &Program) -> Self {
        Self { die, program: Rc::new(program.clone()) }
    }

    pub fn at(&self, die: Die) -> Self {
        Self { die, program: self.program.clone() }
    }

    /// The type that the entry is.
    pub fn as_type(&self) -> Type {
        self.build(0)
    }

    /// The type that the entry has.
    pub fn its_type(&self) -> Type {
        self.inner(0)
    }

    fn inner(&self, depth: usize) -> Type {
        match self.die.reference(gimli::DW_AT_type) {
            Some(die) => self.at(die).build(depth + 1),
            None if self.die.inherited(gimli::DW_AT_type).is_some() => Type::damaged(),
            None => Type::void(),
        }
    }

    fn build(&self, depth: usize) -> Type {
        let die = &self.die;
        if depth > MAX_CHAIN {
            return Type::damaged();
        }
        if let Some(definition) = die.reference(gimli::DW_AT_signature) {
            return self.at(definition).build(depth + 1);
        }
        let inner = || self.inner(depth);
        let stated = die.attribute(gimli::DW_AT_byte_size).and_then(|size| size.udata_value());
        let (kind, size) = match die.tag() {
            gimli::DW_TAG_base_type => (base_kind(die, stated.unwrap_or(0)), stated),
            gimli::DW_TAG_unspecified_type => (Kind::Pointer(Type::void()), Some(8)),
            gimli::DW_TAG_pointer_type => (Kind::Pointer(inner()), Some(8)),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                (Kind::Reference(inner()), Some(8))
            }
            gimli::DW_TAG_ptr_to_member_type => {
                let member = inner();
                let size = if member.is_function() { 16 } else { 8 };
                (Kind::MemberPointer(member), Some(size))
            }
            gimli::DW_TAG_typedef | gimli::DW_TAG_template_alias => (Kind::Alias(inner()), None),
            gimli::DW_TAG_const_type => (Kind::Qualified("const", inner()), None),
            gimli::DW_TAG_volatile_type => (Kind::Qualified("volatile", inner()), None),
            gimli::DW_TAG_restrict_type => (Kind::Qualified("restrict", inner()), None),
            gimli::DW_TAG_atomic_type => (Kind::Qualified("_Atomic", inner()), None),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                (Kind::Record(OnceCell::new()), stated)
            }
            gimli::DW_TAG_subroutine_type
            | gimli::DW_TAG_subprogram
            | gimli::DW_TAG_inlined_subroutine => (Kind::Function(OnceCell::new()), Some(1)),
            gimli::DW_TAG_enumeration_type => enumeration(die, &inner(), stated),
            gimli::DW_TAG_array_type => return self.array(depth),
            _ => return Type::damaged(),
        };
        let is_rust = matches!(die.language(), Language::Rust);
        let origin = Some(self.clone());
        Type(Rc::new(Node { kind, size, is_rust, origin, name: OnceCell::new() }))
    }

    fn array(&self, depth: usize) -> Type {
        let mut dimensions = self.die.children();
        dimensions.retain(|child| child.tag() == gimli::DW_TAG_subrange_type);
        if depth + dimensions.len() > MAX_CHAIN {
            return Type::damaged();
        }
        let element = self.inner(depth + dimensions.len());
        if dimensions.is_empty() {
            return element.array_with(Count::Unknown);
        }
        let array =
            dimensions.iter().rev().fold(element, |ty, range| ty.array_with(count_of(range)));
        let Kind::Array { element, count } = array.kind() else { return array };
        // The entry is kept because a SIMD vector differs from an array only by an attribute.
        let kind = Kind::Array { element: element.clone(), count: count.clone() };
        let (is_rust, origin) = (array.is_rust(), Some(self.clone()));
        Type(Rc::new(Node { kind, size: None, is_rust, origin, name: None.into() }))
    }

    fn signature(&self) -> Signature {
        // A concrete instance can drop or reorder the parameters of its origin.
        let declared = self.die.reference(gimli::DW_AT_abstract_origin);
        let mut children = declared.as_ref().unwrap_or(&self.die).children();
        children = children
            .into_iter()
            .flat_map(|child| match child.tag() {
                gimli::DW_TAG_GNU_formal_parameter_pack => child.children(),
                _ => vec![child],
            })
            .collect();
        let is_variadic =
            children.iter().any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters);
        children.retain(|child| child.tag() == gimli::DW_TAG_formal_parameter);
        let is_prototyped = !matches!(self.die.language(), Language::C)
            || self.die.inherited(gimli::DW_AT_prototyped).is_some();
        let parameters = children.into_iter().map(|child| self.at(child).its_type()).collect();
        Signature { result: self.its_type(), parameters, is_variadic, is_prototyped }
    }
}

impl Type {
    pub fn signature(&self) -> Option<&Signature> {
        let bare = self.bare();
        match (bare.kind(), &bare.0.origin) {
            (Kind::Function(cell), Some(origin)) => Some(cell.get_or_init(|| origin.signature())),
            (Kind::Function(cell), None) => cell.get(),
            _ => None,
        }
    }
}

pub(super) fn name_of(die: &Die) -> Option<String> {
    let name = die.name()?;
    match die.tag() {
        gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => None,
        gimli::DW_TAG_base_type => Some(usual_spelling(&name)),
        gimli::DW_TAG_pointer_type => Some(name),
        _ if matches!(die.language(), Language::C) => Some(name),
        _ => Some(usual_spelling(&die.qualified_name().unwrap_or(name))),
    }
}

fn base_kind(die: &Die, size: u64) -> Kind {
    let Some(AttributeValue::Encoding(encoding)) = die.attribute(gimli::DW_AT_encoding) else {
        return Kind::Damaged;
    };
    let name = die.name().unwrap_or_default();
    match (encoding, size) {
        (_, 0) => Kind::Void,
        (gimli::DW_ATE_complex_float, 8 | 16 | 32) => Kind::Complex(Type::float(size / 2, false)),
        (gimli::DW_ATE_float, 2) => Kind::Float(FloatFormat::Half),
        (gimli::DW_ATE_float, 4) => Kind::Float(FloatFormat::Single),
        (gimli::DW_ATE_float, 8) => Kind::Float(FloatFormat::Double),
        (gimli::DW_ATE_float, 16) if name.contains("128") => Kind::Float(FloatFormat::Quad),
        (gimli::DW_ATE_float, 16) => Kind::Float(FloatFormat::Extended),
        (gimli::DW_ATE_float, _) | (_, 17..) => Kind::Damaged,
        (gimli::DW_ATE_boolean, _) => Kind::Bool,
        (gimli::DW_ATE_signed_char, 1) => Kind::Character { is_signed: true },
        (gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF, 1 | 2 | 4) => {
            Kind::Character { is_signed: false }
        }
        (gimli::DW_ATE_signed, 4) if name == "wchar_t" => Kind::Character { is_signed: true },
        _ => Kind::Integer { is_signed: encoding == gimli::DW_ATE_signed },
    }
}

fn enumeration(die: &Die, underlying: &Type, stated: Option<u64>) -> (Kind, Option<u64>) {
    let size = stated.or(underlying.known_size().filter(|_| underlying.is_integral())).unwrap_or(4);
    if !(1..=16).contains(&size) {
        return (Kind::Damaged, None);
    }
    let enumerator = |child: &Die| {
        Some((child.name()?, constant_of(&child.attribute(gimli::DW_AT_const_value)?)?))
    };
    let mut enumerators: Vec<_> = die.children().iter().filter_map(enumerator).collect();
    let is_signed = match underlying.is_integral() {
        true => underlying.is_signed(),
        false => enumerators.iter().any(|(_, value)| *value < 0),
    };
    for (_, value) in &mut enumerators {
        *value = crate::value::extend(*value, size * 8, is_signed);
    }
    (Kind::Enum { is_signed, enumerators }, Some(size))
}

/// The forms of a fixed size have no sign, so the caller extends the result to suit its type.
pub fn constant_of(attribute: &AttributeValue<Reader>) -> Option<i128> {
    match attribute {
        AttributeValue::Sdata(value) => Some((*value).into()),
        AttributeValue::Data16(value) => Some(*value as i128),
        AttributeValue::Block(block) => Some(crate::value::integer_from(&block.to_slice().ok()?)),
        _ => attribute.udata_value().map(i128::from),
    }
}

fn count_of(range: &Die) -> Count {
    let stated = [(gimli::DW_AT_count, 0), (gimli::DW_AT_upper_bound, 1)];
    let Some((bound, extra)) =
        stated.iter().find_map(|(name, extra)| Some((range.attribute(*name)?, *extra)))
    else {
        return Count::Unknown;
    };
    match bound {
        AttributeValue::Block(_) => Count::Variable(range.clone()),
        AttributeValue::Sdata(..0) => Count::Fixed(0),
        _ => match bound.udata_value() {
            Some(bound) => Count::Fixed(bound.wrapping_add(extra)),
            None => Count::Variable(range.clone()),
        },
    }
}
