//! Arithmetic, comparison and truth.

use super::Evaluator;
use super::rules::{self, Operation};
use crate::library::View;
use crate::syntax::{Expression, Operator, Unary};
use crate::types::{Kind, Type};
use crate::value::extend;
use crate::{Result, Value};
use std::cmp::Ordering;

/// Of members, when two records are compared.
const MAX_COMPARED: u32 = 256;

impl Evaluator<'_, '_> {
    /// A number or a pointer. Arrays and functions decay, and references, smart pointers and
    /// atomics give what they hold.
    pub(super) fn scalar(&mut self, value: &Value) -> Result<Value> {
        let value = self.context.referent(value)?;
        let pointer = |target: &Type| match value.address {
            Some(address) => Ok(Value::from_integer(target.pointer(), address.into())),
            None => fail!("Attempt to take address of value not located in memory."),
        };
        match value.ty.shape() {
            Kind::Array { element, .. } => pointer(element),
            _ if value.ty.is_function() => pointer(&value.ty),
            _ if value.ty.is_scalar() => Ok(value),
            Kind::Undescribed { .. } => {
                fail!("The symbol has unknown type; cast it to its declared type")
            }
            _ => match self.context.view(&value)? {
                Some(View::Pointer { pointer, .. }) => Ok(pointer),
                Some(View::Wrapper { inner: Some(inner), .. }) if inner.ty.is_scalar() => Ok(inner),
                _ => fail!(
                    "Argument to arithmetic operation not a number or boolean: its type is `{}'.",
                    value.ty
                ),
            },
        }
    }

    /// The same, and what a Rust reference leads to.
    pub(super) fn number(&mut self, value: &Value) -> Result<Value> {
        let target = value.ty.behind_rust_references();
        match target.is_integral() || target.is_float() {
            true => self.context.through_rust_pointers(value.clone()),
            false => self.scalar(value),
        }
    }

    pub(super) fn truth(&mut self, value: &Value) -> Result<bool> {
        let value = self.context.referent(value)?;
        if value.implicit_pointer().is_some() {
            return Ok(true);
        }
        if let Some(View::Wrapper { inner, is_optional: true, .. }) = self.context.view(&value)? {
            return Ok(inner.is_some());
        }
        let value = self.number(&value)?;
        Ok(if value.ty.is_float() {
            self.context.float_of(&value)? != 0.0
        } else {
            self.context.integer_of(&value)? != 0
        })
    }

    pub(super) fn unary(&mut self, operator: Unary, operand: &Value) -> Result<Value> {
        let is_bitwise = self.context.is_rust()
            && self
                .number(operand)
                .is_ok_and(|number| number.ty.is_integral() && !number.ty.is_bool());
        if operator == Unary::Not && !is_bitwise {
            let truth = self.truth(operand)?;
            return Ok(self.truth_value(!truth));
        }
        let operand = self.number(operand)?;
        let ty =
            if operator == Unary::Not { operand.ty.clone() } else { rules::promoted(&operand.ty)? };
        let result = match (operator, ty.is_float()) {
            (Unary::Plus, _) => self.context.integer_of(&operand)?,
            (Unary::Negate, true) => {
                return Ok(Value::from_float(ty, -self.context.float_of(&operand)?));
            }
            (Unary::Negate, false) => self.context.integer_of(&operand)?.wrapping_neg(),
            (_, true) => fail!("Integer-only operation on floating point number."),
            (_, false) => !self.context.integer_of(&operand)?,
        };
        Ok(Value::from_integer(ty, result))
    }

    pub(super) fn binary_of(
        &mut self,
        operator: Operator,
        left: &Expression,
        right: &Expression,
    ) -> Result<Value> {
        let left_value = self.value(left)?;
        if matches!(operator, Operator::Equal | Operator::NotEqual)
            && let Some(is_equal) = self.matches(&left_value, right)?
        {
            return Ok(self.truth_value(is_equal == (operator == Operator::Equal)));
        }
        let right = self.value(right)?;
        self.binary(operator, &left_value, &right)
    }

    /// Compares a Rust value with a pattern such as `None`, `Some(3)` or `(1, 2)`. `None` if it is
    /// no such pattern.
    pub(super) fn matches(&mut self, value: &Value, pattern: &Expression) -> Result<Option<bool>> {
        if let (Expression::Sequence(..), true) = (pattern, value.ty.is_rust()) {
            let mut fields = vec![pattern];
            while let Expression::Sequence(before, last) = fields[0] {
                fields.splice(..1, [&**before, &**last]);
            }
            return self.fields_match(value, fields).map(Some);
        }
        let (path, fields) = match pattern {
            Expression::Call(path, fields) => (&**path, &fields[..]),
            _ => (pattern, &[][..]),
        };
        let (Expression::Name(path), true) = (path, value.ty.is_rust()) else { return Ok(None) };
        let name = path.rsplit("::").next();
        let value = self.context.through_rust_pointers(value.clone())?;
        if let Some(wanted) = name.and_then(|name| value.ty.enumerator(name)) {
            return Ok(Some(self.context.integer_of(&value)? == wanted));
        }
        let cases = value.ty.variants().map_or(&[][..], |variants| &variants.cases);
        let Some((_, wanted)) = cases.iter().find(|(_, case)| case.name.as_deref() == name) else {
            return Ok(None);
        };
        let active = self.context.active_variant(&value)?;
        let Some(active) = active.filter(|active| active.ty.is_same_record(&wanted.ty)) else {
            return Ok(Some(false));
        };
        self.fields_match(&active, fields.iter().collect()).map(Some)
    }

    fn fields_match(&mut self, tuple: &Value, fields: Vec<&Expression>) -> Result<bool> {
        for (index, field) in fields.into_iter().enumerate() {
            let actual = self.member(tuple, &index.to_string())?;
            let is_equal = match self.matches(&actual, field)? {
                Some(is_equal) => is_equal,
                None => self.value(field).and_then(|field| self.are_equal(&actual, &field))?,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn are_equal(&mut self, left: &Value, right: &Value) -> Result<bool> {
        Ok(self.order(left, right, &mut { MAX_COMPARED })?.is_some_and(Ordering::is_eq))
    }

    fn binary(&mut self, operator: Operator, left: &Value, right: &Value) -> Result<Value> {
        if operator.is_comparison() {
            let order = self.order(left, right, &mut { MAX_COMPARED })?;
            let truth = order.and_then(|order| operator.accepts(order));
            return Ok(self.truth_value(truth.unwrap_or(operator == Operator::NotEqual)));
        }
        let (left, right) = (self.number(left)?, self.number(right)?);
        let operation = rules::operation(operator, &left.ty, &right.ty)?;
        let (a, b) = (self.context.integer_of(&left)?, self.context.integer_of(&right)?);
        Ok(match operation {
            Operation::Arithmetic(ty) if ty.is_float() => {
                let (a, b) = (self.float_in(&ty, &left)?, self.float_in(&ty, &right)?);
                Value::from_float(
                    ty,
                    match operator {
                        Operator::Add => a + b,
                        Operator::Subtract => a - b,
                        Operator::Multiply => a * b,
                        _ => a / b,
                    },
                )
            }
            Operation::Arithmetic(ty) => match integer_result(operator, &ty, a, b) {
                Err(_) if self.is_dry => Value::from_integer(ty, 0),
                result => Value::from_integer(ty, result?),
            },
            Operation::Offset { pointer, is_pointer_left, stride } => {
                let (address, steps) = if is_pointer_left { (a, b) } else { (b, a) };
                let steps =
                    if operator == Operator::Subtract { steps.wrapping_neg() } else { steps };
                Value::from_integer(
                    pointer,
                    address.wrapping_add(steps.wrapping_mul(stride.into())),
                )
            }
            Operation::Distance { stride } => {
                Value::integer(((a - b) as i64).wrapping_div(stride as i64))
            }
        })
    }

    fn float_in(&mut self, ty: &Type, value: &Value) -> Result<f64> {
        let float = self.context.float_of(value)?;
        self.context.float_of(&Value::from_float(ty.clone(), float))
    }

    /// `None` if one is not a number in the sense of floats.
    fn order(&mut self, left: &Value, right: &Value, budget: &mut u32) -> Result<Option<Ordering>> {
        let (mut left, mut right) = (self.context.referent(left)?, self.context.referent(right)?);
        if let Some(order) = self.text_order(&left, &right)? {
            return Ok(Some(order));
        }
        let (left_target, right_target) =
            (left.ty.behind_rust_references().clone(), right.ty.behind_rust_references().clone());
        if left_target.is_same_record(&right_target) {
            (left, right) = (
                self.context.through_rust_pointers(left)?,
                self.context.through_rust_pointers(right)?,
            );
            if self.context.view(&left)?.is_none() {
                return self.record_order(&left, &right, budget);
            }
        }
        let (left, right) = (self.number(&left)?, self.number(&right)?);
        let Operation::Arithmetic(ty) = rules::operation(Operator::Less, &left.ty, &right.ty)?
        else {
            return Ok(None);
        };
        if ty.is_float() {
            return Ok(self.float_in(&ty, &left)?.partial_cmp(&self.float_in(&ty, &right)?));
        }
        let bits = ty.size()? * 8;
        let [a, b] = [self.context.integer_of(&left)?, self.context.integer_of(&right)?]
            .map(|raw| extend(raw, bits, ty.is_signed()));
        Ok(Some(if ty.is_signed() { a.cmp(&b) } else { (a as u128).cmp(&(b as u128)) }))
    }

    /// Strings compare by their text, unless both are C pointers or arrays of the program.
    fn text_order(&mut self, left: &Value, right: &Value) -> Result<Option<Ordering>> {
        let is_address = |value: &Value| match value.ty.shape() {
            Kind::Array { .. } => value.address.is_some(),
            _ => value.ty.is_scalar() && !value.ty.is_rust_reference(),
        };
        if is_address(left) && is_address(right) {
            return Ok(None);
        }
        let mut texts = Vec::new();
        for value in [left, right] {
            let is_null = value.ty.is_pointer() && self.context.integer_of(value) == Ok(0);
            match if is_null { None } else { Some(self.context.text_of(value)?) } {
                Some(None) => return Ok(None),
                text => texts.push(text.flatten()),
            }
        }
        Ok(Some(texts[0].cmp(&texts[1])))
    }

    /// Member by member, as a derived comparison would.
    fn record_order(
        &mut self,
        left: &Value,
        right: &Value,
        budget: &mut u32,
    ) -> Result<Option<Ordering>> {
        if let (Some(left), Some(right)) =
            (self.context.active_variant(left)?, self.context.active_variant(right)?)
        {
            if !left.ty.is_same_record(&right.ty) {
                return Ok(None);
            }
            return self.members_order(&left, &right, budget);
        }
        self.members_order(left, right, budget)
    }

    fn members_order(
        &mut self,
        left: &Value,
        right: &Value,
        budget: &mut u32,
    ) -> Result<Option<Ordering>> {
        for member in left.ty.members().iter().filter(|member| !member.is_static()) {
            let Some(left_over) = budget.checked_sub(1) else {
                fail!("The values are too large to compare. Compare their parts.")
            };
            *budget = left_over;
            let (left, right) =
                (self.context.member(left, member)?, self.context.member(right, member)?);
            let order = match left.ty.shape() {
                Kind::Array { .. } => {
                    Some(self.context.bytes_of(&left)?.cmp(&self.context.bytes_of(&right)?))
                }
                _ => self.order(&left, &right, budget)?,
            };
            if order != Some(Ordering::Equal) {
                return Ok(order);
            }
        }
        Ok(Some(Ordering::Equal))
    }
}

/// The caller cuts the result down to its type.
fn integer_result(operator: Operator, ty: &Type, left: i128, right: i128) -> Result<i128> {
    let (bits, is_signed) = (ty.size()? * 8, ty.is_signed());
    let count = u32::try_from(right).unwrap_or(u32::MAX);
    let (a, b) = (extend(left, bits, is_signed), extend(right, bits, is_signed));
    Ok(match operator {
        Operator::Add => a.wrapping_add(b),
        Operator::Subtract => a.wrapping_sub(b),
        Operator::Multiply => a.wrapping_mul(b),
        Operator::Divide | Operator::Remainder if b == 0 => fail!("Division by zero"),
        Operator::Divide | Operator::Remainder if bits == 64 && (a, b) == (i64::MIN.into(), -1) => {
            fail!("The division overflows.")
        }
        Operator::Divide if is_signed => a.wrapping_div(b),
        Operator::Remainder if is_signed => a.wrapping_rem(b),
        Operator::Divide => (a as u128 / b as u128) as i128,
        Operator::Remainder => (a as u128 % b as u128) as i128,
        Operator::ShiftLeft => a.unbounded_shl(count),
        Operator::ShiftRight if is_signed => a.unbounded_shr(count),
        Operator::ShiftRight => (a as u128).unbounded_shr(count) as i128,
        Operator::And => a & b,
        Operator::Or => a | b,
        _ => a ^ b,
    })
}
