//! Finds how the source would spell the memory at an address.

use crate::names::Meaning;
use crate::print::harmless;
use crate::types::{Count, Kind, Member, Type};
use crate::{Context, Value, Variable};
use retake_symbols::Category;
use retake_trace_format::Range;
use std::collections::VecDeque;

/// Of the pointers that one name follows.
const MAX_HOPS: u32 = 3;
/// Of the values that one search looks at.
const MAX_VISITS: usize = 4000;
/// Pointers are looked for in this many elements of an array.
const MAX_ELEMENTS: u64 = 16;
const MAX_NESTING: usize = 32;

pub struct Wanted<'a> {
    pub address: u64,
    /// The allocation that holds it. A pointer into there may be indexed.
    pub block: Option<Range>,
    /// Names to start from, besides the frame's own variables.
    pub globals: &'a [String],
    /// Says by a type's name that its members are of no interest.
    pub is_whole: &'a dyn Fn(&str) -> bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// Such as `pool->results[3]`. Members of the standard library's types are left out.
    pub text: String,
    /// Lower is more direct. It is 0 for a part of a variable.
    pub indirection: u32,
    /// It is or lies in an object of an atomic type.
    pub is_atomic: bool,
}

#[derive(Clone)]
struct Path {
    value: Value,
    text: String,
    /// `text` is a pointer to the value.
    is_pointee: bool,
    hops: u32,
    /// What the pointers within a `Vec` or a slice really lead to.
    element: Option<Type>,
}

fn is_of_library(ty: &Type) -> bool {
    const PREFIXES: [&str; 7] =
        ["std::", "__gnu_cxx::", "core::", "alloc::", "hashbrown::", "&", "*"];
    ty.bare().name().is_some_and(|name| PREFIXES.iter().any(|it| name.starts_with(it)))
}

/// The type, and each that it is another name for.
fn layers(ty: &Type) -> impl Iterator<Item = &Type> {
    std::iter::successors(Some(ty), |ty| match ty.kind() {
        Kind::Alias(inner) | Kind::Qualified(_, inner) => Some(inner),
        _ => None,
    })
}

fn is_atomic(ty: &Type) -> bool {
    const PREFIXES: [&str; 4] =
        ["std::atomic", "std::__atomic", "std::__1::atomic", "core::sync::atomic::"];
    layers(ty).any(|ty| {
        matches!(ty.kind(), Kind::Qualified("_Atomic", _))
            || ty.name().is_some_and(|name| PREFIXES.iter().any(|it| name.starts_with(it)))
    })
}

impl Value {
    /// Whether it is one of the standard library's objects, such as a container.
    pub fn is_of_library(&self) -> bool {
        is_of_library(&self.ty) && self.address().is_some_and(|it| it.length > 8)
    }
}

impl Path {
    fn root(value: Value, text: String) -> Self {
        Self { value, text, is_pointee: false, hops: 0, element: None }
    }

    fn holds(&self, address: u64) -> bool {
        self.value.address().is_some_and(|range| range.contains(address))
    }

    fn spelling(&self) -> String {
        let is_plain = !self.is_pointee || is_of_library(&self.value.ty);
        if is_plain { self.text.clone() } else { format!("*{}", self.text) }
    }

    fn member(&self, member: &Member, value: Value) -> Self {
        let ty = &self.value.ty;
        let is_vec = ty.bare().name().is_some_and(|name| name.starts_with("alloc::vec::Vec<"));
        let element = ty.argument(0).filter(|_| is_vec).cloned().or(self.element.clone());
        let is_hidden = member.is_base || is_of_library(ty) || ty.variants().is_some();
        let Some(name) = member.name.as_deref().filter(|_| !is_hidden) else {
            return Self { value, element, ..self.clone() };
        };
        let text = match name.strip_prefix("__") {
            Some(index) if ty.is_rust() => format!("{}.{index}", self.text),
            // gcc's name for what a lambda has captured.
            Some(captured) if self.text == "__closure" => captured.into(),
            _ if self.is_pointee && !ty.is_rust() => format!("{}->{name}", self.text),
            _ => format!("{}.{name}", self.text),
        };
        Self { value, text, is_pointee: false, hops: self.hops, element: None }
    }

    fn element(&self, index: u64, value: Value) -> Self {
        let text = match self.is_pointee && !value.ty.is_rust() {
            true => format!("(*{})[{index}]", self.text),
            false => format!("{}[{index}]", self.text),
        };
        Self { value, text, is_pointee: false, hops: self.hops, element: None }
    }
}

impl Context<'_> {
    /// A global or static variable, or else the shortest way from the selected scope.
    pub fn name_address(&mut self, wanted: &Wanted) -> Option<Named> {
        if let Some(global) = self.global_at(wanted.address) {
            return Some(self.name_within(global, wanted, 0));
        }
        let mut variables = [self.arguments(), self.locals()].concat();
        variables.extend(wanted.globals.iter().filter_map(|name| match self.meaning(name) {
            Ok(Meaning::Variable(variable)) => Some(variable),
            _ => None,
        }));
        // What the line mentions is the likeliest way.
        variables.sort_by_cached_key(|it| !wanted.globals.contains(&it.name()));
        let root = |variable: &Variable| Path::root(self.value_here(variable), variable.name());
        let mut queue: VecDeque<_> = variables.iter().map(root).collect();
        let mut indexed: Option<Path> = None;
        for _ in 0..MAX_VISITS {
            let Some(path) = queue.pop_front() else { break };
            if indexed.as_ref().is_some_and(|it| it.hops < path.hops) {
                break;
            } else if path.holds(wanted.address) {
                let indirection = 2 * path.hops;
                return Some(self.name_within(path, wanted, indirection));
            }
            for part in self.parts(&path, None).into_iter().rev() {
                queue.push_front(part);
            }
            if let Some(target) = self.target_of(&path) {
                indexed = indexed.or_else(|| index_into_block(&target, wanted));
                queue.push_back(target);
            }
        }
        let indirection = 2 * indexed.as_ref()?.hops + 1;
        Some(self.name_within(indexed?, wanted, indirection))
    }

    fn global_at(&mut self, address: u64) -> Option<Path> {
        let symbol = self.program.symbol_at(address)?;
        // A function's static variable is `count.0` to gcc and `function.count` to clang.
        let last = symbol.name.rsplit("::").next().unwrap_or_default();
        let mut candidates = self.locals();
        for word in last.split('.').filter(|it| it.starts_with(|it: char| !it.is_ascii_digit())) {
            let found = self.program.find(Category::Variable, word);
            candidates.extend(found.iter().filter_map(|(die, bias)| self.defined(die, *bias)));
        }
        let mut paths = candidates.iter().map(|it| Path::root(self.value_here(it), it.name()));
        paths.find(|path| path.holds(address)).or_else(|| {
            let offset = address - symbol.range.start;
            let name = harmless(&symbol.name);
            let text = if offset == 0 { name } else { format!("{name}+{offset}") };
            Some(Path::root(Value::at(Type::char(), address), text))
        })
    }

    /// Its members or elements: the one at `address`, or else those that may hold a pointer.
    fn parts(&mut self, path: &Path, address: Option<u64>) -> Vec<Path> {
        let (value, mut parts) = (&path.value, Vec::new());
        let may_point = |ty: &Type| !ty.is_integral() && !ty.is_float();
        if let Kind::Array { element, count } = value.ty.shape() {
            let size = element.known_size().unwrap_or(0).max(1);
            let indexes = match (address.zip(value.address), count) {
                (Some((address, start)), _) => {
                    let index = address.wrapping_sub(start) / size;
                    index..index.saturating_add(1)
                }
                (None, Count::Fixed(count)) if may_point(element) => 0..MAX_ELEMENTS.min(*count),
                _ => 0..0,
            };
            let part = |index: u64| value.part(element.clone(), index.wrapping_mul(size));
            parts.extend(indexes.map(|index| path.element(index, part(index))));
        } else if let Ok(Some(variant)) = self.active_variant(value) {
            parts.push(Path { value: variant, ..path.clone() });
        } else {
            let is_wanted =
                |it: &&Member| !it.is_static() && (address.is_some() || may_point(&it.ty));
            for member in value.ty.members().iter().filter(is_wanted) {
                parts.extend(self.member(value, member).map(|part| path.member(member, part)));
            }
        }
        parts.retain(|part| address.is_none_or(|address| part.holds(address)));
        parts
    }

    fn target_of(&mut self, path: &Path) -> Option<Path> {
        let pointee = path.element.as_ref().or(path.value.ty.pointee());
        let ty = pointee.filter(|_| path.hops < MAX_HOPS && path.value.ty.pointee().is_some())?;
        ty.known_size().filter(|size| *size > 0 && !ty.is_function())?;
        let value = self.follow(&path.value).ok()?.with_type(ty.clone());
        if value.address == Some(0) || matches!(ty.shape(), Kind::Void) {
            return None;
        }
        let text = match path.is_pointee && !ty.is_rust() && !is_of_library(ty) {
            true => format!("(*{})", path.text),
            false => path.text.clone(),
        };
        let is_pointee = !path.value.ty.is_reference();
        Some(Path { value, text, is_pointee, hops: path.hops + 1, element: None })
    }

    fn name_within(&mut self, mut path: Path, wanted: &Wanted, indirection: u32) -> Named {
        for _ in 0..MAX_NESTING {
            let ty = &path.value.ty;
            let is_whole = layers(ty).filter_map(Type::name).any(wanted.is_whole);
            if is_whole || is_atomic(ty) {
                break;
            }
            match self.parts(&path, Some(wanted.address)).into_iter().next() {
                Some(part) => path = part,
                None => break,
            }
        }
        Named {
            text: harmless(&path.spelling()),
            indirection,
            is_atomic: is_atomic(&path.value.ty),
        }
    }
}

/// `target` is what a pointer leads to, which may be the first of many.
fn index_into_block(target: &Path, wanted: &Wanted) -> Option<Path> {
    let (first, block) = (target.value.address()?, wanted.block?);
    let offset = wanted.address.checked_sub(first.start).filter(|_| block.contains(first.start))?;
    let (index, ty) = (offset / first.length.max(1), target.value.ty.clone());
    // What follows a struct is a flexible array member, unless the block is a row of such structs.
    if index == 0 || ty.is_record() && !(block.end() - first.start).is_multiple_of(first.length) {
        return None;
    }
    let value = Value::at(ty, first.start + index * first.length);
    Some(Path { is_pointee: false, ..target.clone() }.element(index, value))
}
