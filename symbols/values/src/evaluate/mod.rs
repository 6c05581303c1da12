//! Computes the value of an expression.

mod builtins;
mod calls;
mod casts;
mod operators;
mod parts;
pub mod rules;

pub use parts::MAX_INDIRECTIONS;

use crate::names::Meaning;
use crate::registers::Register;
use crate::syntax::{Expression, Operator, Unary};
use crate::types::{Kind, Type};
use crate::value::MAX_HELD;
use crate::{Context, Result, Target, Value, Variable};
use retake_symbols::Memory;

struct Evaluator<'e, 'c> {
    context: &'e mut Context<'c>,
    /// Only the result's type matters, as for `sizeof`. Nothing is called, assigned or recovered,
    /// and what has no value counts as zero.
    is_dry: bool,
}

/// The target of a dry evaluation, in which every address can be read.
struct Dry<'d>(&'d mut dyn Target);

impl Memory for Dry<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.0.read(address, buffer);
        buffer.iter_mut().skip(count).for_each(|byte| *byte = 0);
        buffer.len()
    }
}

impl Target for Dry<'_> {
    fn convenience(&mut self, name: &str) -> Option<Value> {
        self.0.convenience(name)
    }
}

impl Context<'_> {
    /// The result can be lazy. [`Context::check`] says whether it can be read.
    pub fn evaluate(&mut self, text: &str) -> Result<Value> {
        let expression = self.parse(text)?;
        let value = Evaluator { context: self, is_dry: false }.value(&expression)?;
        if let Kind::Undescribed { is_code: false } = value.ty.shape() {
            fail!("'{}' has unknown type; cast it to its declared type", text.trim());
        }
        Ok(value)
    }

    /// Fails as gdb's `print` does if the value lies at a bad address.
    pub fn check(&mut self, value: &Value) -> Result<()> {
        use crate::value::Contents;
        match (&value.contents, value.address) {
            (Contents::Failed(error), _) => Err(error.clone()),
            (Contents::InMemory, Some(address)) if !value.ty.is_function() => {
                self.read(address, value.span().unwrap_or(0).min(1)).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn is_true(&mut self, value: &Value) -> Result<bool> {
        Evaluator { context: self, is_dry: false }.truth(value)
    }

    /// As `x` and `break *` take it.
    pub fn as_address(&mut self, value: &Value) -> Result<u64> {
        let value = self.referent(value)?;
        if value.ty.is_record() {
            if let Some(pointer) = self.view(&value)?.and_then(|view| view.address()) {
                return Ok(pointer);
            }
            fail!("Value can't be converted to integer. Take its address with `&'.");
        }
        let value = Evaluator { context: self, is_dry: false }.scalar(&value)?;
        if value.ty.is_float() { Ok(self.float_of(&value)? as u64) } else { self.word_of(&value) }
    }

    /// As `whatis` shows it, or `ptype` if `is_expanded`. `text` is an expression or a type.
    pub fn type_of(&mut self, text: &str, is_expanded: bool) -> Result<String> {
        let expression = self.parse_type_or_expression(text)?;
        let ty = self.type_of_expression(&expression)?;
        Ok(match (ty.kind(), expression) {
            _ if is_expanded => ty.describe(),
            (Kind::Alias(inner), Expression::Type(_)) => crate::print::harmless(&inner.to_string()),
            _ => crate::print::harmless(&ty.to_string()),
        })
    }

    pub(crate) fn type_of_expression(&mut self, expression: &Expression) -> Result<Type> {
        match expression {
            Expression::Type(name) => self.resolve(name),
            _ => self.dry_value(expression).map(|value| value.ty),
        }
    }

    pub(crate) fn dry_value(&mut self, expression: &Expression) -> Result<Value> {
        let target = &mut Dry(self.target);
        let context =
            &mut Context { program: self.program, frame: self.frame, scopes: self.scopes, target };
        Evaluator { context, is_dry: true }.value(expression)
    }

    /// `None` if it is no literal.
    pub(crate) fn literal(&self, expression: &Expression) -> Option<Value> {
        let is_rust = self.is_rust();
        let integer = |ty, value: u128| Value::from_integer(ty, value as i128);
        Some(match *expression {
            Expression::Integer { value, size, is_signed } => {
                integer(Type::integer(size, is_signed, is_rust), value)
            }
            Expression::Float { value, size } => {
                Value::from_float(Type::float(size, is_rust), value)
            }
            Expression::Character(code @ ..256) if !is_rust => integer(Type::char(), code.into()),
            Expression::Character(code) => integer(Type::rust_char(), code.into()),
            Expression::Byte(byte) => integer(Type::integer(1, false, true), byte.into()),
            Expression::Bool(truth) => integer(Type::bool(), truth.into()),
            Expression::Null => Value::pointer(0),
            Expression::Text(ref text) => Value::from_bytes(
                Type::char().array(text.len() as u64 + 1),
                [text, &[0][..]].concat(),
            ),
            _ => return None,
        })
    }
}

impl Evaluator<'_, '_> {
    fn value(&mut self, expression: &Expression) -> Result<Value> {
        let value = self.computed(expression)?;
        let blank_size = value
            .ty
            .known_size()
            .filter(|size| self.is_dry && *size <= MAX_HELD && !value.is_whole());
        Ok(blank_size.map_or(value.clone(), |_| Value::at(value.ty, 0)))
    }

    fn computed(&mut self, expression: &Expression) -> Result<Value> {
        match expression {
            Expression::Name(name) => self.named(name),
            Expression::InFile { file, name } => {
                self.meant(self.context.meaning_in_file(file, name)?, name)
            }
            Expression::Dollar(name) => Ok(match Register::named(name) {
                Some(register) => register.value(self.context.frame),
                None => self.context.target.convenience(name).unwrap_or_else(Value::void),
            }),
            Expression::Unary(Unary::Contents, operand) => {
                self.value(operand).and_then(|value| self.contents(&value))
            }
            Expression::Unary(Unary::Address, operand) => self.address_of(operand),
            Expression::Unary(operator, operand) => {
                self.value(operand).and_then(|value| self.unary(*operator, &value))
            }
            Expression::Binary(operator, left, right) => self.binary_of(*operator, left, right),
            Expression::Logical { is_and, left, right } => {
                let truth = if self.holds(left)? == *is_and { self.holds(right)? } else { !is_and };
                Ok(self.truth_value(truth))
            }
            Expression::Conditional(parts) => {
                let chosen = if self.holds(&parts[0])? { 1 } else { 2 };
                self.value(&parts[chosen])
            }
            Expression::Repeat(first, count) => self.repeat(first, count),
            Expression::Sequence(first, second) => {
                self.value(first).and_then(|_| self.value(second))
            }
            Expression::Assign(operator, place, value) => self.assign(*operator, place, value),
            Expression::Member(record, name) => {
                self.value(record).and_then(|record| self.member(&record, name))
            }
            Expression::Index(whole, index) => self.index(whole, index),
            Expression::Slice { whole, start, end, is_inclusive } => {
                self.slice(whole, start.as_deref(), end.as_deref(), *is_inclusive)
            }
            Expression::Call(function, arguments) => self.call(function, arguments, None),
            Expression::Cast(name, operand) => self.cast_of(name, operand, true),
            Expression::Reinterpret(name, operand) => self.cast_of(name, operand, false),
            Expression::SizeOf(operand) | Expression::AlignOf(operand) => {
                let ty = self.context.type_of_expression(operand)?;
                let ty = ty.pointee().filter(|_| ty.is_reference()).unwrap_or(&ty);
                let number = if let Expression::SizeOf(_) = expression {
                    ty.size()?
                } else {
                    ty.alignment()
                };
                Ok(self.size_value(number))
            }
            _ => match self.context.literal(expression) {
                Some(value) => Ok(value),
                None => fail!("Attempt to use a type name as an expression"),
            },
        }
    }

    fn size_value(&self, size: u64) -> Value {
        Value::from_integer(Type::integer(8, false, self.context.is_rust()), size.into())
    }

    fn truth_value(&self, truth: bool) -> Value {
        Value::from_integer(rules::truth_type(self.context.language()), truth.into())
    }

    fn holds(&mut self, expression: &Expression) -> Result<bool> {
        let value = self.value(expression)?;
        self.truth(&value)
    }

    fn named(&mut self, name: &str) -> Result<Value> {
        match self.context.meaning(name) {
            // libc's is a macro, and the variable behind it is seldom described.
            Err(_) | Ok(Meaning::Fixed(_)) if name == "errno" => {
                let expression = self.context.parse("*(int *)__errno_location()")?;
                self.value(&expression)
            }
            Err(_) if self.context.type_named(name, None).is_some() => {
                fail!("Attempt to use a type name as an expression")
            }
            meaning => self.meant(meaning?, name),
        }
    }

    fn meant(&mut self, meaning: Meaning, name: &str) -> Result<Value> {
        match meaning {
            Meaning::Variable(variable) => Ok(self.context.value_of(&variable)),
            Meaning::MemberOf { this, is_captured } => {
                let this = self.variable(&this);
                let this = if is_captured { self.member(&this, "this")? } else { this };
                self.member(&this, name)
            }
            Meaning::Fixed(value) => Ok(value),
        }
    }

    fn variable(&mut self, variable: &Variable) -> Value {
        match self.context.value_of(variable) {
            value if self.is_dry && !value.is_whole() => Value::at(value.ty, 0),
            value => value,
        }
    }

    fn address_of(&mut self, operand: &Expression) -> Result<Value> {
        let value = self.value(operand)?;
        let value = self.context.referent(&value)?;
        match (value.address, value.bits, &value.contents) {
            (Some(address), None, _) => Ok(Value::from_integer(value.ty.pointer(), address.into())),
            (_, Some(_), _) => fail!("Attempt to take address of a bit field."),
            (_, _, crate::value::Contents::Failed(error)) => Err(error.clone()),
            _ if self.is_dry => Ok(Value::from_integer(value.ty.pointer(), 0)),
            _ => fail!("Attempt to take address of value not located in memory."),
        }
    }

    fn assign(
        &mut self,
        operator: Option<Operator>,
        place: &Expression,
        value: &Expression,
    ) -> Result<Value> {
        let name = assignable(place)?;
        let value = match operator {
            Some(operator) => self.binary_of(operator, place, value)?,
            None => self.value(value)?,
        };
        let value = self.context.detach(&value);
        self.context.check(&value)?;
        self.context.target.set_convenience(name, value.clone());
        Ok(value)
    }
}

/// The name of the convenience variable that `place` is.
pub fn assignable(place: &Expression) -> Result<&str> {
    let is_convenience = |name: &str| {
        name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && Register::named(name).is_none()
    };
    match place {
        Expression::Dollar(name) if is_convenience(name) => Ok(name),
        _ => fail!(
            "A recording cannot be changed: only a convenience variable such as $x can be assigned. To compare, use `=='."
        ),
    }
}
