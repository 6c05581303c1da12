//! Compiles operators and casts. Each mirrors its namesake in the evaluator.

use super::{Code, Compiled, Compiler, Operand, Place, Refusal, supported};
use crate::evaluate::rules::{self, Operation};
use crate::syntax::{Expression, Operator, Unary};
use crate::types::{Kind, Type};
use retake_translator::probes::Binary;

fn scalar(operand: Operand) -> Compiled<(Type, Code)> {
    let operand = operand.referent()?;
    match (operand.ty.shape(), &operand.place) {
        (Kind::Array { element, .. }, Place::Memory(address)) => {
            Ok((element.pointer(), address.clone()))
        }
        (_, Place::Memory(address)) if operand.ty.is_function() => {
            Ok((operand.ty.pointer(), address.clone()))
        }
        _ => Ok((operand.ty.clone(), operand.loaded()?)),
    }
}

fn number(operand: Operand) -> Compiled<(Type, Code)> {
    match operand.ty.behind_rust_references().is_integral() {
        true => scalar(operand.through_rust_pointers()?),
        // The evaluator compares what such references lead to.
        false if operand.ty.is_rust_reference() => Err(Refusal::Unsupported),
        false => scalar(operand),
    }
}

/// Cuts a word down to the type.
fn converted(code: Code, ty: &Type) -> Compiled<Code> {
    let size = supported(ty.known_size().filter(|size| *size <= 8 && !ty.is_float()))?;
    Ok(code.extended(size * 8, ty.is_signed()))
}

impl Compiler<'_, '_> {
    pub(super) fn number(&mut self, expression: &Expression) -> Compiled<(Type, Code)> {
        number(self.operand(expression)?)
    }

    /// Its word is zero for false, and anything else for true.
    pub(super) fn truth(&mut self, expression: &Expression) -> Compiled<Code> {
        Ok(self.number(expression)?.1)
    }

    fn truth_value(&self, code: Code) -> Operand {
        Operand::word(rules::truth_type(self.context.language()), code)
    }

    pub(super) fn unary(&mut self, operator: Unary, operand: &Expression) -> Compiled {
        let (ty, code) = self.number(operand)?;
        if operator == Unary::Not && !(self.context.is_rust() && ty.is_integral() && !ty.is_bool())
        {
            return Ok(self.truth_value(code.negated()));
        }
        let ty = if operator == Unary::Not { ty } else { rules::promoted(&ty)? };
        let code = match operator {
            Unary::Plus => code,
            Unary::Negate => Code::constant(0).binary(Binary::Subtract, code),
            _ => code.binary(Binary::Xor, Code::constant(u64::MAX)),
        };
        Ok(Operand::word(ty.clone(), converted(code, &ty)?))
    }

    pub(super) fn logical(
        &mut self,
        is_and: bool,
        left: &Expression,
        right: &Expression,
    ) -> Compiled {
        let (left, right) = (self.truth(left)?, self.truth(right)?.negated().negated());
        Ok(self.truth_value(match is_and {
            true => left.choose(right, Code::constant(0)),
            false => left.choose(Code::constant(1), right),
        }))
    }

    /// As in gdb, the result has the type of the branch that is taken. So they have to agree.
    pub(super) fn conditional(&mut self, [condition, first, second]: &[Expression; 3]) -> Compiled {
        let (first, second) = (self.operand(first)?, self.operand(second)?);
        let ty = first.ty.clone();
        supported(
            (ty.is_scalar() && ty.bare().to_string() == second.ty.bare().to_string()).then_some(()),
        )?;
        Ok(Operand::word(ty, self.truth(condition)?.choose(first.loaded()?, second.loaded()?)))
    }

    pub(super) fn binary(
        &mut self,
        operator: Operator,
        left: &Expression,
        right: &Expression,
    ) -> Compiled {
        let (left_type, left) = self.number(left)?;
        let variant = match right {
            Expression::Name(path)
                if left_type.is_rust()
                    && matches!(operator, Operator::Equal | Operator::NotEqual) =>
            {
                path.rsplit("::").next().and_then(|name| left_type.enumerator(name))
            }
            _ => None,
        };
        let (right_type, right) = match variant {
            Some(value) => (left_type.clone(), Code::constant(value as u64)),
            None => self.number(right)?,
        };
        let ty = match rules::operation(operator, &left_type, &right_type)? {
            Operation::Arithmetic(ty) => ty,
            Operation::Offset { pointer, is_pointer_left, stride } => {
                let (address, steps) = if is_pointer_left { (left, right) } else { (right, left) };
                let binary = if operator == Operator::Add { Binary::Add } else { Binary::Subtract };
                return Ok(Operand::word(
                    pointer,
                    address.binary(binary, steps.binary(Binary::Multiply, Code::constant(stride))),
                ));
            }
            Operation::Distance { stride } => {
                let distance = left
                    .binary(Binary::Subtract, right)
                    .binary(Binary::DivideSigned, Code::constant(stride));
                return Ok(Operand::word(Type::integer(8, true, false), distance));
            }
        };
        let is_shift = matches!(operator, Operator::ShiftLeft | Operator::ShiftRight);
        let convert = |code, from: &Type| match from.known_size() == ty.known_size()
            && from.is_signed() == ty.is_signed()
        {
            true => Ok(code),
            false => converted(code, &ty),
        };
        let (left, right) = (
            convert(left, &left_type)?,
            if is_shift { right } else { convert(right, &right_type)? },
        );
        let by_sign = |signed, unsigned| if ty.is_signed() { signed } else { unsigned };
        let less = by_sign(Binary::Less, Binary::Below);
        let binary = match operator {
            Operator::Equal => return Ok(self.truth_value(left.binary(Binary::Equal, right))),
            Operator::NotEqual => {
                return Ok(self.truth_value(left.binary(Binary::Equal, right).negated()));
            }
            Operator::Less => return Ok(self.truth_value(left.binary(less, right))),
            Operator::Greater => return Ok(self.truth_value(right.binary(less, left))),
            Operator::LessOrEqual => {
                return Ok(self.truth_value(right.binary(less, left).negated()));
            }
            Operator::GreaterOrEqual => {
                return Ok(self.truth_value(left.binary(less, right).negated()));
            }
            Operator::Add => Binary::Add,
            Operator::Subtract => Binary::Subtract,
            Operator::Multiply => Binary::Multiply,
            Operator::Divide => by_sign(Binary::DivideSigned, Binary::Divide),
            Operator::Remainder => by_sign(Binary::RemainderSigned, Binary::Remainder),
            Operator::ShiftLeft => Binary::ShiftLeft,
            Operator::ShiftRight => by_sign(Binary::ShiftRightSigned, Binary::ShiftRight),
            Operator::And => Binary::And,
            Operator::Or => Binary::Or,
            Operator::Xor => Binary::Xor,
        };
        Ok(Operand::word(ty.clone(), converted(left.binary(binary, right), &ty)?))
    }

    pub(super) fn cast(&mut self, ty: &Type, operand: &Expression) -> Compiled {
        let operand = self.operand(operand)?;
        if let Kind::Undescribed { is_code: false } = operand.ty.shape() {
            return operand.part(ty.clone(), 0);
        }
        if ty.is_bool() {
            return Ok(Operand::word(ty.clone(), number(operand)?.1.negated().negated()));
        }
        let (from, code) = scalar(operand)?;
        let may_move = from.pointee().zip(ty.pointee()).is_some_and(|(from, to)| {
            from.is_record()
                && to.is_record()
                && !from.is_c()
                && (from.path_to_base(to).is_some() || to.path_to_base(from).is_some())
                && rules::base_adjustment(from, to) != Some(0)
        });
        supported(((ty.is_integral() || ty.is_pointer()) && !may_move).then_some(()))?;
        Ok(Operand::word(ty.clone(), converted(code, ty)?))
    }
}
