//! The names of entries, and whether they are what a user asked for.

use gimli::DwTag;

use super::{Die, Language};
use crate::bytes::Reader;
use crate::names::{self, ANONYMOUS_NAMESPACE, Name};
use crate::text::printable;

const NESTING_LIMIT: usize = 64;

impl Die {
    pub fn name(&self) -> Option<String> {
        self.text(gimli::DW_AT_name).map(|name| printable(&name))
    }

    fn linkage_name(&self) -> Option<Reader> {
        self.text(gimli::DW_AT_linkage_name).or_else(|| self.text(gimli::DW_AT_MIPS_linkage_name))
    }

    pub(crate) fn has_symbol(&self, mangled: &str) -> bool {
        self.linkage_name().is_some_and(|name| *name == *mangled.as_bytes())
    }

    /// The entry in which this one was declared. A definition can stand elsewhere.
    fn enclosing(&self) -> Option<Die> {
        self.origins().last()?.parent()
    }

    fn enclosing_all(&self) -> impl Iterator<Item = Die> {
        std::iter::successors(self.enclosing(), Die::enclosing).take(NESTING_LIMIT)
    }

    /// Whether it is declared within a function, as a lambda is.
    pub(crate) fn is_local(&self) -> bool {
        self.enclosing_all().any(|outer| outer.tag() == gimli::DW_TAG_subprogram)
    }

    pub fn qualified_name(&self) -> Option<String> {
        self.qualified(false)
    }

    fn qualified(&self, names_plain_enums: bool) -> Option<String> {
        let mut parts = vec![self.name()?];
        if self.language() == Language::C {
            return parts.pop();
        }
        for outer in self.enclosing_all() {
            match outer.tag() {
                gimli::DW_TAG_namespace => {
                    parts.push(outer.name().unwrap_or_else(|| ANONYMOUS_NAMESPACE.to_owned()));
                }
                gimli::DW_TAG_enumeration_type
                    if !names_plain_enums && !outer.flag(gimli::DW_AT_enum_class) => {}
                tag if is_composite(tag) => parts.extend(outer.name()),
                _ => break,
            }
        }
        parts.reverse();
        Some(parts.join("::"))
    }

    /// A function's name for people. rustc's `{impl#0}` says nothing, but its symbol does.
    pub(crate) fn function_name(&self) -> Option<String> {
        let from_symbol = || self.linkage_name().map(|name| names::function_name(&name));
        match self.qualified_name() {
            Some(name) if name.contains("{impl#") => from_symbol().or(Some(name)),
            // With line tables alone, a function is in no namespace.
            Some(name) if self.language() == Language::Cpp && !name.contains("::") => {
                let is_longer = |full: &String| full.ends_with(&format!("::{name}"));
                from_symbol().filter(|full| is_longer(full) && !self.is_local()).or(Some(name))
            }
            Some(name) => Some(name),
            None => from_symbol(),
        }
    }

    pub(super) fn is_named(&self, wanted: &Name) -> bool {
        let Some(own) = self.name().map(|name| Name::parse(&name)) else { return false };
        if !wanted.ends_like(&own) {
            return false;
        }
        let is_match = |name: Option<String>| {
            name.is_some_and(|name| wanted.is_suffix_of(&Name::parse(&name)))
        };
        match self.tag() {
            gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => {
                let symbol = || self.linkage_name().map(|name| names::demangle(&name));
                (wanted.is_bare() || is_match(self.qualified_name()) || is_match(symbol()))
                    && (wanted.parameters.is_none()
                        || match symbol() {
                            Some(full) if wanted.accepts_parameters_of(&Name::parse(&full)) => true,
                            _ => !wanted.is_const && wanted.parameters == Some(self.parameters()),
                        })
            }
            _ if wanted.parameters.is_some() || wanted.has_arguments() != own.has_arguments() => {
                false
            }
            _ => {
                wanted.is_bare()
                    || is_match(self.qualified_name())
                    || is_match(self.qualified(true))
            }
        }
    }

    /// The words of each parameter's type as it was declared. Static functions have no symbol here.
    fn parameters(&self) -> Vec<Vec<String>> {
        let declared = self.origins().last().map(|die| die.children()).unwrap_or_default();
        let is_written = |die: &&Die| {
            die.tag() == gimli::DW_TAG_formal_parameter && !die.flag(gimli::DW_AT_artificial)
        };
        declared.iter().filter(is_written).map(|it| names::type_words(&it.type_text())).collect()
    }

    fn type_text(&self) -> String {
        let mut text = String::new();
        let types = std::iter::successors(Some(self.clone()), |it| it.reference(gimli::DW_AT_type));
        for layer in types.skip(1).take(NESTING_LIMIT) {
            text.push_str(match layer.tag() {
                gimli::DW_TAG_pointer_type => "* ",
                gimli::DW_TAG_reference_type => "& ",
                gimli::DW_TAG_rvalue_reference_type => "&& ",
                gimli::DW_TAG_const_type => "const ",
                gimli::DW_TAG_volatile_type => "volatile ",
                _ => return text + &layer.qualified_name().unwrap_or_default(),
            });
        }
        text + "void"
    }
}

pub(super) fn is_composite(tag: DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_structure_type
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_union_type
            | gimli::DW_TAG_enumeration_type
    )
}
