//! Types, from debug information or made for an expression.
//!
//! A record's members and a function's parameters are read on first use. So a recursive type is a
//! tree that unrolls as far as it is followed, and holds no cycle.

mod builtin;
mod describe;
mod dwarf;
mod layout;
mod spelling;

pub use dwarf::{Origin, constant_of};
pub use layout::{Layout, Member, Position};
pub use spelling::gcc_spelling;

use crate::Result;
use retake_symbols::Die;
use retake_symbols::gimli::{self, DwTag};
use std::cell::OnceCell;
use std::rc::Rc;

#[derive(Clone)]
pub struct Type(Rc<Node>);

struct Node {
    kind: Kind,
    size: Option<u64>,
    is_rust: bool,
    origin: Option<Origin>,
    name: OnceCell<Option<String>>,
}

pub enum Kind {
    Void,
    Bool,
    Integer {
        is_signed: bool,
    },
    Character {
        is_signed: bool,
    },
    Float(FloatFormat),
    Complex(Type),
    Enum {
        is_signed: bool,
        enumerators: Vec<(String, i128)>,
    },
    /// The bits of `$eflags`.
    Flags,
    Pointer(Type),
    Reference(Type),
    MemberPointer(Type),
    Array {
        element: Type,
        count: Count,
    },
    Record(OnceCell<Option<Layout>>),
    Function(OnceCell<Signature>),
    Alias(Type),
    Qualified(&'static str, Type),
    /// That of a symbol without debug information.
    Undescribed {
        is_code: bool,
    },
    Damaged,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FloatFormat {
    Half,
    Single,
    Double,
    Extended,
    Quad,
}

#[derive(Clone)]
pub enum Count {
    Fixed(u64),
    /// This subrange entry says how a frame computes it.
    Variable(Die),
    Unknown,
}

#[derive(Clone)]
pub struct Signature {
    pub result: Type,
    pub parameters: Vec<Type>,
    pub is_variadic: bool,
    pub is_prototyped: bool,
}

impl Type {
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// Without typedefs and qualifiers.
    pub fn bare(&self) -> &Type {
        match self.kind() {
            Kind::Alias(inner) | Kind::Qualified(_, inner) => inner.bare(),
            _ => self,
        }
    }

    pub fn shape(&self) -> &Kind {
        self.bare().kind()
    }

    pub fn is_rust(&self) -> bool {
        self.bare().0.is_rust
    }

    pub fn die(&self) -> Option<&Die> {
        self.0.origin.as_ref().map(|origin| &origin.die)
    }

    fn tag(&self) -> Option<DwTag> {
        self.die().map(Die::tag)
    }

    /// With its namespaces. A C pointer or array has none.
    pub fn name(&self) -> Option<&str> {
        self.0.name.get_or_init(|| self.die().and_then(dwarf::name_of)).as_deref()
    }

    pub fn known_size(&self) -> Option<u64> {
        let bare = self.bare();
        match bare.kind() {
            Kind::Array { element, count: Count::Fixed(count) } => {
                element.known_size()?.checked_mul(*count)
            }
            Kind::Array { count: Count::Unknown, .. } => Some(0),
            Kind::Record(_) if bare.is_undefined_string() => Some(32),
            Kind::Record(_) => bare.0.size.or_else(|| Some(bare.layout()?.size)),
            _ => bare.0.size,
        }
    }

    /// clang only declares `std::string`, expecting libstdc++'s debug information to define it.
    fn is_undefined_string(&self) -> bool {
        let is_string =
            |name: &str| name.starts_with("std::__cxx11::basic_string<") && name.ends_with("> >");
        self.0.size.is_none() && self.name().is_some_and(is_string)
    }

    pub fn size(&self) -> Result<u64> {
        match (self.known_size(), self.shape()) {
            (Some(size), _) => Ok(size),
            (None, Kind::Damaged) => fail!("The debug information of this type is damaged."),
            (None, _) => fail!("The size of `{self}' is not in the debug information."),
        }
    }

    pub fn alignment(&self) -> u64 {
        self.alignment_within(&mut 512)
    }

    fn alignment_within(&self, budget: &mut u32) -> u64 {
        let stated = |ty: &Type| ty.die()?.unsigned(gimli::DW_AT_alignment);
        if let Some(alignment) = stated(self).or_else(|| stated(self.bare())) {
            return alignment.clamp(1, 1 << 30);
        }
        // A damaged type can contain itself.
        *budget = budget.saturating_sub(1);
        match self.shape() {
            _ if *budget == 0 => 1,
            _ if self.bare().is_undefined_string() => 8,
            Kind::Array { element, .. } | Kind::Complex(element) => {
                element.alignment_within(budget)
            }
            Kind::Record(_) => {
                let stored = self.members().iter().filter(|member| !member.is_static());
                stored.map(|member| member.ty.alignment_within(budget)).max().unwrap_or(1)
            }
            Kind::MemberPointer(_) => 8,
            _ => self.known_size().unwrap_or(1).clamp(1, 16),
        }
    }

    /// What a pointer or a reference leads to.
    pub fn pointee(&self) -> Option<&Type> {
        match self.shape() {
            Kind::Pointer(target) | Kind::Reference(target) => Some(target),
            _ => None,
        }
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self.shape(), Kind::Pointer(_))
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.shape(), Kind::Reference(_))
    }

    pub fn is_record(&self) -> bool {
        matches!(self.shape(), Kind::Record(_))
    }

    pub fn is_float(&self) -> bool {
        matches!(self.shape(), Kind::Float(_))
    }

    pub fn is_bool(&self) -> bool {
        matches!(self.shape(), Kind::Bool)
    }

    pub fn is_character(&self) -> bool {
        matches!(self.shape(), Kind::Character { .. })
    }

    pub fn is_function(&self) -> bool {
        matches!(self.shape(), Kind::Function(_) | Kind::Undescribed { is_code: true })
    }

    pub fn is_integral(&self) -> bool {
        use Kind::*;
        matches!(self.shape(), Bool | Integer { .. } | Character { .. } | Enum { .. } | Flags)
    }

    pub fn is_scalar(&self) -> bool {
        self.is_integral() || self.is_float() || self.pointee().is_some()
    }

    pub fn is_signed(&self) -> bool {
        use Kind::*;
        match self.shape() {
            Integer { is_signed } | Character { is_signed } | Enum { is_signed, .. } => *is_signed,
            _ => false,
        }
    }

    /// Whether both are the same record, though perhaps from different units.
    pub fn is_same_record(&self, other: &Type) -> bool {
        let (this, other) = (self.bare(), other.bare());
        let is_same = match this.name() {
            Some(name) => other.name() == Some(name),
            None => this.die() == other.die(),
        };
        this.is_record() && other.is_record() && is_same
    }

    /// The same pointer, array, typedef or qualifier, around another type.
    pub fn rebuilt(&self, kind: Kind) -> Type {
        let Node { size, is_rust, origin, name, .. } = &*self.0;
        let (origin, name) = (origin.clone(), name.clone());
        Type(Rc::new(Node { kind, size: *size, is_rust: *is_rust, origin, name }))
    }
}
