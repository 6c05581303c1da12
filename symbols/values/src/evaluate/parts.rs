//! Members, elements and slices, through whatever pointers and wrappers lie in between.

use super::Evaluator;
use crate::library::{Collection, Text, View};
use crate::syntax::Expression;
use crate::types::{Count, Kind, Type};
use crate::{Context, Result, Value};
use std::ops::ControlFlow;

/// Of pointers and wrappers that one `.` or `[]` looks through. They can form a cycle.
pub const MAX_INDIRECTIONS: usize = 16;
/// Of the elements that are copied into a slice of a container that is not contiguous.
const MAX_GATHERED: u64 = 10_000;

impl Context<'_> {
    /// What `value` points to or wraps.
    pub(crate) fn inside(&mut self, value: &Value) -> Result<Option<Value>> {
        if value.ty.pointee().is_some() {
            return self.follow(value).map(Some);
        }
        match self.view(value)? {
            Some(View::Pointer { pointer, .. }) => self.follow(&pointer).map(Some),
            Some(View::Wrapper { inner: None, .. }) => fail!("The `{}' holds no value.", value.ty),
            Some(View::Wrapper { inner, .. }) => Ok(inner),
            _ => Ok(None),
        }
    }
}

impl Evaluator<'_, '_> {
    pub(super) fn contents(&mut self, value: &Value) -> Result<Value> {
        let value = self.context.referent(value)?;
        match value.ty.shape() {
            Kind::Array { .. } => self.context.element(&value, 0),
            Kind::Pointer(target) if matches!(target.shape(), Kind::Void) && !target.is_rust() => {
                fail!("Attempt to take contents of a non-pointer value. Cast the `void *' first.")
            }
            _ if value.ty.is_function() => Ok(value),
            _ if value.ty.is_integral() => {
                Ok(Value::at(Type::integer(4, true, false), self.context.word_of(&value)?))
            }
            _ => match self.context.inside(&value)? {
                Some(inner) => Ok(inner),
                // What Rust's slices and strings lead to is shown as they are.
                None if value.ty.is_rust() && self.context.view(&value)?.is_some() => Ok(value),
                None => fail!("Attempt to take contents of a non-pointer value."),
            },
        }
    }

    pub(super) fn member(&mut self, value: &Value, name: &str) -> Result<Value> {
        let mut value = value.clone();
        for _ in 0..MAX_INDIRECTIONS {
            if let Some(member) = self.own_member(&value, name)? {
                return Ok(member);
            }
            value = match self.context.inside(&value)? {
                Some(inner) => inner,
                None if matches!(value.ty.shape(), Kind::Array { .. }) && !value.ty.is_rust() => {
                    self.context.element(&value, 0)?
                }
                None => break,
            };
        }
        if let Some(variant) = self.context.active_variant(&value)? {
            fail!("There is no member named {name}: the value is a `{}'.", variant.ty);
        }
        match value.ty.layout() {
            Some(_) => fail!("There is no member named {name} in `{}'.", value.ty),
            None if value.ty.is_record() => {
                fail!("The members of `{}' are not in the debug information.", value.ty)
            }
            None => fail!("Attempt to extract a component of a value that is not a structure."),
        }
    }

    fn own_member(&mut self, value: &Value, name: &str) -> Result<Option<Value>> {
        if !value.ty.is_record() {
            return Ok(None);
        }
        // As in the source, `rc.0` or `cell.value` means a member of what is wrapped, if it has one.
        if value.ty.is_rust()
            && let Ok(Some(View::Wrapper { inner: Some(inner), extras, .. })) =
                self.context.view(value)
        {
            if self.has_member(&inner, name) {
                return Ok(None);
            }
            let shown =
                extras.into_iter().chain([("value", inner)]).find(|(label, _)| *label == name);
            if let Some((_, part)) = shown {
                return Ok(Some(part));
            }
        }
        let record = self.context.active_variant(value)?.unwrap_or_else(|| value.clone());
        if value.ty.variants().is_some()
            && record.ty.name().is_some_and(|path| path.ends_with(&format!("::{name}")))
        {
            return Ok(Some(record));
        }
        if let Some(path) = record.ty.path_to_field(name) {
            return self.context.along(&record, &path).map(Some);
        }
        let Some((class, name)) = name.rsplit_once("::") else { return Ok(None) };
        let is_class = |ty: &Type| {
            ty.name().is_some_and(|path| path == class || path.ends_with(&format!("::{class}")))
        };
        match record
            .ty
            .search(|member| member.is_base, |member| member.is_base && is_class(&member.ty))
        {
            Some(path) => {
                self.context.along(&record, &path).and_then(|base| self.own_member(&base, name))
            }
            None if is_class(record.ty.bare()) => self.own_member(&record, name),
            None => Ok(None),
        }
    }

    /// Whether it, or something that it wraps, has the member. It looks at types alone.
    fn has_member(&self, value: &Value, name: &str) -> bool {
        let mut ty = &value.ty;
        for _ in 0..MAX_INDIRECTIONS {
            let cases = ty.variants().map_or(&[][..], |variants| &variants.cases);
            if ty.path_to_field(name).is_some()
                || cases.iter().any(|(_, case)| case.ty.path_to_field(name).is_some())
            {
                return true;
            }
            match ty.pointee().or(ty.argument(0).filter(|_| crate::library::is_rust_wrapper(ty))) {
                Some(inner) => ty = inner,
                None => break,
            }
        }
        false
    }

    /// Looks through references and wrappers, up to something that has elements.
    pub(super) fn container(&mut self, value: &Value) -> Result<(Value, Option<View>)> {
        let mut value = value.clone();
        for _ in 0..MAX_INDIRECTIONS {
            let view = self.context.view(&value)?;
            value = match view {
                Some(View::Wrapper { inner: Some(inner), .. }) => inner,
                Some(View::Pointer { pointer, .. }) => return Ok((pointer, None)),
                None if value.ty.is_reference() || value.ty.is_rust_reference() => {
                    self.context.follow(&value)?
                }
                _ => return Ok((value, view)),
            };
        }
        Ok((value, None))
    }

    fn position(&mut self, index: &Expression) -> Result<i64> {
        let index = self.value(index)?;
        let index = self.number(&index)?;
        if !index.ty.is_integral() {
            fail!("An index must be an integer, and this is a `{}'.", index.ty);
        }
        Ok(self.context.integer_of(&index)? as i64)
    }

    pub(super) fn index(&mut self, whole: &Expression, index: &Expression) -> Result<Value> {
        let whole = self.value(whole)?;
        let (whole, view) = self.container(&whole)?;
        match view {
            Some(View::Collection(map)) if map.is_map => return self.look_up(&map, index),
            _ => {}
        }
        let index = self.position(index)?;
        let index = if self.is_dry { 0 } else { index };
        match (view, whole.ty.shape()) {
            (Some(View::Text(text)), _) => {
                let length = if self.is_dry { 1 } else { text.length };
                within(index, length)?;
                let unit =
                    if whole.ty.is_rust() { Type::integer(1, false, true) } else { text.unit };
                self.context.element(&text.start.with_type(unit.array(length)), index)
            }
            (Some(View::Collection(collection)), _)
                if self.is_dry
                    && let Some(element) = collection.element() =>
            {
                Ok(Value::at(element, 0))
            }
            (Some(View::Collection(collection)), _) => {
                self.context.nth(&collection, within(index, collection.length)?)
            }
            (_, Kind::Pointer(target)) => {
                let first = self.contents(&whole)?;
                Ok(first.part(target.clone(), (index as u64).wrapping_mul(target.size()?)))
            }
            _ => self.context.element(&whole, index),
        }
    }

    /// By a walk over all entries, as only the program knows how its keys hash or sort.
    fn look_up(&mut self, map: &Collection, key: &Expression) -> Result<Value> {
        if let Some(element) = map.element().filter(|_| self.is_dry) {
            return Ok(Value::at(element, 0));
        }
        let (is_dry, mut computed, mut found) = (self.is_dry, None, None);
        self.context.walk(map, 0, &mut |context, entry| {
            let (mut evaluator, stored) =
                (Evaluator { context, is_dry }, entry.key.unwrap_or_else(Value::void));
            let is_match = match (evaluator.matches(&stored, key)?, &computed) {
                (Some(is_match), _) => is_match,
                (None, Some(key)) => evaluator.are_equal(&stored, key)?,
                (None, None) => {
                    let key = computed.insert(evaluator.value(key)?);
                    evaluator.are_equal(&stored, key)?
                }
            };
            found = is_match.then_some(entry.value);
            Ok(if is_match { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        match found {
            Some(value) => Ok(value),
            None => fail!("The map has no entry with that key."),
        }
    }

    pub(super) fn slice(
        &mut self,
        whole: &Expression,
        start: Option<&Expression>,
        end: Option<&Expression>,
        is_inclusive: bool,
    ) -> Result<Value> {
        let whole = self.value(whole)?;
        let (whole, view) = self.container(&whole)?;
        let length = match (&view, whole.ty.shape()) {
            (Some(view), _) => view.length(),
            (_, Kind::Array { count: Count::Fixed(count @ 1..), .. }) => Some(*count),
            _ => None,
        };
        let start = start.map_or(Ok(0), |start| self.position(start))?;
        let end = match (end, length) {
            (Some(end), _) => self.position(end)?.saturating_add(is_inclusive.into()),
            (None, Some(length)) => length as i64,
            (None, None) => fail!("The slice needs an end, as the length is not known."),
        };
        if start < 0 || start > end {
            fail!("The slice {start}..{end} runs backwards.");
        }
        if let Some(length) = length.filter(|length| end as u64 > *length && !self.is_dry) {
            fail!("The slice {start}..{end} is out of bounds: the length is {length}.");
        }
        let (start, count) = (start as u64, (end - start) as u64);
        let first = match (view, whole.ty.shape()) {
            (Some(View::Text(Text { start, unit, .. })), _) => start.with_type(unit),
            (Some(View::Collection(collection)), _) => match collection.first() {
                Some(first) => first.clone(),
                None => return self.gathered(&collection, start, count),
            },
            (_, Kind::Array { element, .. }) => whole.with_type(element.clone()),
            (_, Kind::Pointer(_)) => self.contents(&whole)?,
            _ => fail!("cannot subscript something of type `{}'", whole.ty),
        };
        Ok(first.part(first.ty.array(count), start.wrapping_mul(first.ty.size()?)))
    }

    fn gathered(&mut self, collection: &Collection, start: u64, count: u64) -> Result<Value> {
        let Some(element) = collection.element().filter(|_| !collection.is_map) else {
            fail!("A map has no slices. Index it with a key.")
        };
        if count > MAX_GATHERED || element.size()?.saturating_mul(count) > crate::value::MAX_HELD {
            fail!("A slice of this container holds at most {MAX_GATHERED} elements and 1 MiB.");
        }
        let (mut bytes, mut left) = (Vec::new(), count);
        self.context.walk(collection, start, &mut |context, entry| {
            let Some(after) = left.checked_sub(1) else { return Ok(ControlFlow::Break(())) };
            left = after;
            bytes.extend(context.bytes_of(&entry.value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Value::from_bytes(element.array(count), bytes))
    }

    pub(super) fn repeat(&mut self, first: &Expression, count: &Expression) -> Result<Value> {
        let first = self.value(first)?;
        let first = self.context.referent(&first)?;
        match (first.address.filter(|_| first.bits.is_none()), self.position(count)?) {
            (None, _) => fail!("Only values in memory can be extended with '@'."),
            (_, count @ ..=0) => fail!("Invalid number {count} of repetitions."),
            (Some(address), count) => Ok(Value::at(first.ty.array(count as u64), address)),
        }
    }
}

fn within(index: i64, length: u64) -> Result<u64> {
    match u64::try_from(index) {
        Ok(index) if index < length => Ok(index),
        _ => fail!("Index {index} is out of bounds: the length is {length}."),
    }
}
