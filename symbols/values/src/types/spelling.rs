//! Writes a type as its language would.

use super::{Count, Kind, Signature, Type};
use retake_symbols::{Language, gimli};
use std::fmt;

/// Of function types among the parameters of function types.
const MAX_SIGNATURES: u32 = 64;

/// As gcc writes them, and as everyone else does.
const INTEGER_NAMES: [[&str; 2]; 6] = [
    ["short int", "short"],
    ["long int", "long"],
    ["long long int", "long long"],
    ["short unsigned int", "unsigned short"],
    ["long unsigned int", "unsigned long"],
    ["long long unsigned int", "unsigned long long"],
];

pub(super) fn usual_spelling(name: &str) -> String {
    respelled(name, INTEGER_NAMES.into_iter())
}

pub fn gcc_spelling(name: &str) -> String {
    respelled(name, INTEGER_NAMES.iter().map(|[gcc, usual]| [*usual, *gcc]))
}

/// Also among template arguments.
fn respelled(name: &str, changes: impl Iterator<Item = [&'static str; 2]> + Clone) -> String {
    const SEPARATORS: [char; 7] = ['<', '>', ',', '*', '&', '(', ')'];
    let respell = |part: &str| {
        let core = part.trim_end_matches(SEPARATORS).trim();
        let core = core.trim_start_matches("const ").trim_end_matches(" const");
        changes
            .clone()
            .find(|[from, _]| *from == core)
            .map_or(part.into(), |[from, to]| part.replace(from, to))
    };
    name.split_inclusive(SEPARATORS).map(respell).collect()
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.declare(""))
    }
}

/// Spells the type at the heart of a declaration, or leaves it to its name.
pub(super) type Expander<'a> = &'a dyn Fn(&Type) -> Option<String>;

struct Speller<'a> {
    expand: Option<Expander<'a>>,
    signatures_left: u32,
}

impl Type {
    pub(super) fn declare(&self, name: &str) -> String {
        Speller { expand: None, signatures_left: MAX_SIGNATURES }.spell(self, name.into())
    }

    /// Sees through typedefs, and lets `expand` spell what is left.
    pub(super) fn declare_expanded(&self, name: &str, expand: Expander) -> String {
        Speller { expand: Some(expand), signatures_left: MAX_SIGNATURES }.spell(self, name.into())
    }

    pub(super) fn keyword(&self) -> Option<&'static str> {
        match self.tag()? {
            gimli::DW_TAG_structure_type => Some("struct"),
            gimli::DW_TAG_class_type => Some("class"),
            gimli::DW_TAG_union_type => Some("union"),
            gimli::DW_TAG_enumeration_type => Some("enum"),
            _ => None,
        }
    }

    pub fn is_c(&self) -> bool {
        self.die().is_some_and(|die| matches!(die.language(), Language::C))
    }

    fn plain_name(&self) -> String {
        match (self.keyword(), self.name()) {
            (Some(keyword), None) => format!("{keyword} {{...}}"),
            (Some(keyword), Some(name)) if self.is_c() => format!("{keyword} {name}"),
            (_, name) => name.unwrap_or("?").into(),
        }
    }
}

impl Speller<'_> {
    fn spell(&mut self, ty: &Type, declarator: String) -> String {
        match ty.kind() {
            Kind::Alias(inner) if self.expand.is_some() => self.spell(inner, declarator),
            _ if ty.is_rust() => self.rust(ty),
            Kind::Pointer(target) if ty.name().is_none() => self.indirect(target, "*", &declarator),
            Kind::Reference(target) => {
                let is_rvalue = ty.tag() == Some(gimli::DW_TAG_rvalue_reference_type);
                self.indirect(target, if is_rvalue { "&&" } else { "&" }, &declarator)
            }
            Kind::MemberPointer(target) => {
                let class = ty
                    .die()
                    .and_then(|die| die.reference(gimli::DW_AT_containing_type)?.qualified_name());
                self.indirect(target, &format!("{}::*", class.unwrap_or_default()), &declarator)
            }
            Kind::Qualified(qualifier, inner) => match inner.kind() {
                Kind::Pointer(_) | Kind::Reference(_) => {
                    let gap = if declarator.is_empty() || declarator.starts_with(['[', ')']) {
                        ""
                    } else {
                        " "
                    };
                    self.spell(inner, format!(" {qualifier}{gap}{declarator}"))
                }
                _ => match self.spell(inner, declarator) {
                    // gcc qualifies both an array and its elements.
                    text if text.starts_with(&format!("{qualifier} ")) => text,
                    text => format!("{qualifier} {text}"),
                },
            },
            Kind::Array { element, count } => {
                let count = match count {
                    Count::Fixed(count) => count.to_string(),
                    Count::Variable(_) => "variable length".into(),
                    Count::Unknown => String::new(),
                };
                self.spell(element, format!("{declarator}[{count}]"))
            }
            _ => match self.signature(ty) {
                Some(signature) => {
                    let mut list = self.parameters(signature);
                    if list.is_empty() && signature.is_prototyped {
                        list.push_str("void");
                    }
                    self.spell(&signature.result, format!("{declarator}({list})"))
                }
                None => format!("{} {}", self.heart(ty), declarator.trim_start()).trim_end().into(),
            },
        }
    }

    fn heart(&self, ty: &Type) -> String {
        self.expand.and_then(|expand| expand(ty)).unwrap_or_else(|| ty.plain_name())
    }

    fn indirect(&mut self, target: &Type, sigil: &str, declarator: &str) -> String {
        let mut seen = if self.expand.is_some() { target.bare() } else { target };
        while let Kind::Qualified(_, inner) = seen.kind() {
            seen = inner;
        }
        match seen.kind() {
            Kind::Array { .. } | Kind::Function(_) => {
                self.spell(target, format!("({sigil}{declarator})"))
            }
            _ => self.spell(target, format!("{sigil}{declarator}")),
        }
    }

    fn signature<'t>(&mut self, ty: &'t Type) -> Option<&'t Signature> {
        let Kind::Function(_) = ty.kind() else { return None };
        self.signatures_left = self.signatures_left.checked_sub(1)?;
        ty.signature()
    }

    fn parameters(&mut self, signature: &Signature) -> String {
        let expand = self.expand.take();
        let mut list: Vec<_> =
            signature.parameters.iter().map(|ty| self.spell(ty, String::new())).collect();
        self.expand = expand;
        if signature.is_variadic && signature.is_prototyped {
            list.push("...".into());
        }
        list.join(", ")
    }

    fn rust(&mut self, ty: &Type) -> String {
        match ty.kind() {
            Kind::Pointer(target) | Kind::Reference(target) if ty.name().is_none() => {
                format!("*mut {}", self.rust(target))
            }
            Kind::Array { element, count: Count::Fixed(count) } => {
                format!("[{}; {count}]", self.rust(element))
            }
            Kind::Array { element, .. } => format!("[{}]", self.rust(element)),
            Kind::Qualified(_, inner) => self.rust(inner),
            _ => match self.signature(ty) {
                Some(signature) => match signature.result.shape() {
                    Kind::Void => format!("fn ({})", self.parameters(signature)),
                    _ => format!(
                        "fn ({}) -> {}",
                        self.parameters(signature),
                        self.rust(&signature.result)
                    ),
                },
                None => self.heart(ty),
            },
        }
    }
}
