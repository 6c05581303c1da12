//! The types that expressions need whether or not the debug information has them.

use super::{Count, FloatFormat, Kind, Layout, Member, Node, Position, Signature, Type};
use std::rc::Rc;

impl Type {
    fn made(kind: Kind, size: Option<u64>, name: Option<&str>, is_rust: bool) -> Self {
        let name = name.map(String::from).into();
        Self(Rc::new(Node { kind, size, is_rust, origin: None, name }))
    }

    pub fn named(name: &str, kind: Kind, size: u64) -> Self {
        Self::made(kind, Some(size), Some(name), false)
    }

    pub fn void() -> Self {
        Self::named("void", Kind::Void, 1)
    }

    pub fn damaged() -> Self {
        Self::made(Kind::Damaged, None, Some("<damaged type>"), false)
    }

    pub fn undescribed(is_code: bool) -> Self {
        let name = format!("<{} variable, no debug info>", if is_code { "text" } else { "data" });
        Self::named(&name, Kind::Undescribed { is_code }, 1)
    }

    pub fn bool() -> Self {
        Self::named("bool", Kind::Bool, 1)
    }

    pub fn char() -> Self {
        Self::named("char", Kind::Character { is_signed: true }, 1)
    }

    pub fn rust_char() -> Self {
        Self::made(Kind::Character { is_signed: false }, Some(4), Some("char"), true)
    }

    pub fn integer(size: u64, is_signed: bool, is_rust: bool) -> Self {
        let name = if is_rust {
            format!("{}{}", if is_signed { 'i' } else { 'u' }, size * 8)
        } else {
            let base = match size {
                1 => "char",
                2 => "short",
                4 => "int",
                8 => "long",
                _ => "__int128",
            };
            format!("{}{base}", if is_signed { "" } else { "unsigned " })
        };
        Self::made(Kind::Integer { is_signed }, Some(size), Some(&name), is_rust)
    }

    pub fn float(size: u64, is_rust: bool) -> Self {
        let (format, name) = match (size, is_rust) {
            (4, false) => (FloatFormat::Single, "float"),
            (4, true) => (FloatFormat::Single, "f32"),
            (8, false) => (FloatFormat::Double, "double"),
            (8, true) => (FloatFormat::Double, "f64"),
            _ => (FloatFormat::Extended, "long double"),
        };
        Self::made(Kind::Float(format), Some(size), Some(name), is_rust)
    }

    pub fn function(signature: Signature) -> Self {
        Self::made(Kind::Function(signature.into()), Some(1), None, false)
    }

    pub fn union(name: &str, size: u64, fields: Vec<(String, Type)>) -> Self {
        let member = |(name, ty)| Member {
            name: Some(name),
            ty,
            position: Position::Bytes(0),
            is_base: false,
            die: None,
        };
        let members = fields.into_iter().map(member).collect();
        let layout = Layout { size, members, variants: None, arguments: Vec::new(), origin: None };
        Self::named(name, Kind::Record(Some(layout).into()), size)
    }

    pub fn pointer(&self) -> Self {
        Self::made(Kind::Pointer(self.clone()), Some(8), None, self.is_rust())
    }

    pub fn reference(&self) -> Self {
        Self::made(Kind::Reference(self.clone()), Some(8), None, self.is_rust())
    }

    pub fn array(&self, count: u64) -> Self {
        self.array_with(Count::Fixed(count))
    }

    pub fn array_with(&self, count: Count) -> Self {
        Self::made(Kind::Array { element: self.clone(), count }, None, None, self.is_rust())
    }

    pub fn qualified(&self, qualifier: &'static str) -> Self {
        Self::made(Kind::Qualified(qualifier, self.clone()), None, None, self.is_rust())
    }

    /// The type that C's keywords spell, in any order.
    pub fn from_keywords(words: &[&str]) -> Self {
        let has = |word| words.contains(&word);
        let is_signed = !has("unsigned");
        match () {
            _ if has("void") => Self::void(),
            _ if has("bool") || has("_Bool") => Self::bool(),
            _ if has("float") => Self::float(4, false),
            _ if has("double") => Self::float(if has("long") { 16 } else { 8 }, false),
            _ if has("char") => Self::named(&words.join(" "), Kind::Character { is_signed }, 1),
            _ if has("short") => Self::integer(2, is_signed, false),
            _ if has("__int128") => Self::integer(16, is_signed, false),
            _ if words.iter().filter(|word| **word == "long").count() > 1 => {
                let name = if is_signed { "long long" } else { "unsigned long long" };
                Self::named(name, Kind::Integer { is_signed }, 8)
            }
            _ => Self::integer(if has("long") { 8 } else { 4 }, is_signed, false),
        }
    }

    pub fn rust_primitive(name: &str) -> Option<Self> {
        let size = match name.get(1..)? {
            "8" => 1,
            "16" => 2,
            "32" => 4,
            "64" | "size" => 8,
            "128" => 16,
            _ => return None,
        };
        let kind = match name.get(..1)? {
            "i" => Kind::Integer { is_signed: true },
            "u" => Kind::Integer { is_signed: false },
            _ => return matches!(name, "f32" | "f64").then(|| Self::float(size, true)),
        };
        Some(Self::made(kind, Some(size), Some(name), true))
    }

    /// The typedefs of `<stdint.h>` and its kin, which a program's debug information has only if
    /// it uses them.
    pub fn standard_typedef(name: &str) -> Option<Self> {
        let (size, is_signed) = match name {
            "size_t" | "uintptr_t" => (8, false),
            "ssize_t" | "intptr_t" | "ptrdiff_t" => (8, true),
            _ => match name.strip_prefix('u').unwrap_or(name) {
                "int8_t" => (1, !name.starts_with('u')),
                "int16_t" => (2, !name.starts_with('u')),
                "int32_t" => (4, !name.starts_with('u')),
                "int64_t" => (8, !name.starts_with('u')),
                _ => return None,
            },
        };
        let kind =
            if size == 1 { Kind::Character { is_signed } } else { Kind::Integer { is_signed } };
        Some(Self::named(name, kind, size))
    }
}
