//! The functions and methods that are answered without running the program.

use super::{Evaluator, MAX_INDIRECTIONS};
use crate::library::View;
use crate::types::{Count, Kind, Type};
use crate::{Result, Value};

impl Evaluator<'_, '_> {
    fn text(&mut self, value: &Value) -> Result<Vec<u8>> {
        match self.context.text_of(value)? {
            Some(text) => Ok(text),
            None => fail!("A `{}' is not a string.", value.ty),
        }
    }

    pub(super) fn convenience_function(
        &mut self,
        name: &str,
        arguments: &[Value],
    ) -> Result<Option<Value>> {
        let int = |number: usize| {
            Some(Value::from_integer(Type::integer(4, true, false), number as i128))
        };
        Ok(match (name, arguments) {
            ("_streq", [left, right]) => int((self.text(left)? == self.text(right)?).into()),
            ("_strlen", [text]) => int(self.text(text)?.len()),
            ("_isvoid", [value]) => int(value.is_void().into()),
            _ => None,
        })
    }

    /// These are common in conditions, where a real call at each hit would be slow.
    pub(super) fn string_function(
        &mut self,
        name: &str,
        arguments: &[Value],
    ) -> Result<Option<Value>> {
        let (left, right, limit) = match (name, arguments) {
            _ if self.context.is_local(name) => return Ok(None),
            ("strlen", [text]) => {
                let length = self.text(text)?.len();
                return Ok(Some(self.size_value(length as u64)));
            }
            ("strcmp", [left, right]) => (left, right, u64::MAX),
            ("strncmp", [left, right, limit]) => (left, right, self.context.word_of(limit)?),
            _ => return Ok(None),
        };
        let (left, right) = (self.text(left)?, self.text(right)?);
        let pairs =
            left.into_iter().chain([0]).zip(right.into_iter().chain([0])).take(limit as usize);
        let difference =
            pairs.map(|(a, b)| i128::from(a) - i128::from(b)).find(|difference| *difference != 0);
        Ok(Some(Value::from_integer(Type::integer(4, true, false), difference.unwrap_or(0))))
    }

    /// The accessors of library types, which are mostly inlined and so could not be called.
    pub(super) fn known_method(
        &mut self,
        object: &Value,
        name: &str,
        arguments: &[Value],
    ) -> Result<Option<Value>> {
        let mut object = object.clone();
        for _ in 0..MAX_INDIRECTIONS {
            let view = self.context.view(&object)?;
            let length = match (&view, object.ty.shape()) {
                (Some(view), _) => view.length(),
                (_, Kind::Array { count: Count::Fixed(count), .. }) => Some(*count),
                _ => None,
            };
            let truth = |truth: bool| Value::from_integer(Type::bool(), truth.into());
            let result = match (name, arguments, view, length) {
                ("size" | "len" | "length", [], _, Some(length)) => self.size_value(length),
                ("empty" | "is_empty", [], _, Some(length)) => truth(length == 0),
                ("capacity", [], Some(View::Collection(all)), _)
                    if let Some(capacity) = all.capacity =>
                {
                    self.size_value(capacity)
                }
                ("front" | "back", [], Some(View::Collection(all)), Some(length @ 1..)) => {
                    self.context.nth(&all, if name == "front" { 0 } else { length - 1 })?
                }
                ("at", [index], Some(View::Collection(all)), _) if !all.is_map => {
                    let index = self.context.word_of(index)?;
                    self.context.nth(&all, index)?
                }
                ("data" | "c_str" | "as_ptr", [], Some(view), _)
                    if let Some(first) = view.first() =>
                {
                    Value::from_integer(first.ty.pointer(), first.address.unwrap_or(0).into())
                }
                ("as_str" | "as_slice", [], Some(_), Some(_)) => object,
                ("get", [], Some(View::Pointer { pointer, .. }), _) => pointer,
                ("has_value", [], Some(View::Wrapper { inner, .. }), _) => truth(inner.is_some()),
                (
                    "get" | "value" | "load",
                    [],
                    Some(View::Wrapper { inner: Some(inner), .. }),
                    _,
                ) => inner,
                ("is_some" | "is_none" | "is_ok" | "is_err" | "unwrap", [], ..)
                    if let Some(variant) = self.context.active_variant(&object)? =>
                {
                    let active = variant
                        .ty
                        .name()
                        .and_then(|path| path.rsplit("::").next())
                        .unwrap_or_default();
                    match name.strip_prefix("is_") {
                        Some(wanted) => truth(active.eq_ignore_ascii_case(wanted)),
                        None if matches!(active, "Some" | "Ok") => self.member(&variant, "0")?,
                        None => fail!("The value is `{active}'."),
                    }
                }
                _ => match self.context.inside(&object) {
                    Ok(Some(inner)) => {
                        object = inner;
                        continue;
                    }
                    _ => break,
                },
            };
            return Ok(Some(result));
        }
        Ok(None)
    }
}
