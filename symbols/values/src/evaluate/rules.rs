//! The types of operators' results. The evaluator and the compiler of conditions share them.
//!
//! They are C's in every language, as in gdb.

use crate::Result;
use crate::syntax::Operator;
use crate::types::{Kind, Type};
use retake_symbols::Language;

/// What a binary operator does to two scalars.
pub enum Operation {
    /// Converts both to this type and computes in it. A shift leaves its count as it is.
    Arithmetic(Type),
    /// Moves a pointer by steps of this many bytes.
    Offset { pointer: Type, is_pointer_left: bool, stride: u64 },
    /// Counts the steps between two pointers.
    Distance { stride: u64 },
}

pub fn truth_type(language: Language) -> Type {
    match language {
        Language::Cpp | Language::Rust => Type::bool(),
        _ => Type::integer(4, true, false),
    }
}

pub fn promoted(ty: &Type) -> Result<Type> {
    Ok(match ty.size()? {
        _ if ty.is_float() => ty.clone(),
        _ if !ty.is_integral() => {
            fail!("Argument to arithmetic operation not a number or boolean.")
        }
        ..4 => Type::integer(4, true, ty.is_rust()),
        size => Type::integer(size.next_power_of_two(), ty.is_signed(), ty.is_rust()),
    })
}

pub fn operation(operator: Operator, left: &Type, right: &Type) -> Result<Operation> {
    let offset = |pointer: &Type, is_pointer_left| {
        Ok(Operation::Offset {
            pointer: pointer.clone(),
            is_pointer_left,
            stride: stride(pointer)?,
        })
    };
    match (operator, left.is_pointer(), right.is_pointer()) {
        (Operator::Add | Operator::Subtract, true, false) if right.is_integral() => {
            return offset(left, true);
        }
        (Operator::Add, false, true) if left.is_integral() => return offset(right, false),
        (Operator::Subtract, true, true) if stride(left)? == stride(right)? => {
            return Ok(Operation::Distance { stride: stride(left)? });
        }
        (Operator::Subtract, true, true) => {
            fail!("The pointers lead to types of different sizes. Cast both to `char *'.")
        }
        _ => {}
    }
    let is_bitwise = matches!(operator, Operator::And | Operator::Or | Operator::Xor);
    if is_bitwise && left.is_bool() && right.is_bool() {
        return Ok(Operation::Arithmetic(Type::bool()));
    }
    // Masking and comparing addresses is too common to ask for casts.
    let takes_addresses = operator.is_comparison() || is_bitwise || operator == Operator::Remainder;
    let number = |ty: &Type| match ty.is_pointer() && takes_addresses {
        true => Ok(Type::integer(8, false, ty.is_rust())),
        false => promoted(ty),
    };
    let (left, right) = (number(left)?, number(right)?);
    let is_shift = matches!(operator, Operator::ShiftLeft | Operator::ShiftRight);
    if (left.is_float() || right.is_float())
        && (is_shift || is_bitwise || operator == Operator::Remainder)
    {
        fail!("Integer-only operation on floating point number.");
    }
    let rank = |ty: &Type| (ty.is_float(), ty.known_size(), !ty.is_signed());
    Ok(Operation::Arithmetic(if is_shift || rank(&left) >= rank(&right) { left } else { right }))
}

/// The size of what a pointer leads to, and at least one.
pub fn stride(pointer: &Type) -> Result<u64> {
    match pointer.shape() {
        Kind::Pointer(target) => Ok(target.size()?.max(1)),
        _ => fail!("Attempt to take contents of a non-pointer value."),
    }
}

/// How far a pointer moves when it is cast between a class and a base that is not virtual.
pub fn base_adjustment(from: &Type, to: &Type) -> Option<u64> {
    let offset = |derived: &Type, base| {
        derived.path_to_base(base)?.iter().try_fold(0u64, |sum, member| match member.position {
            crate::types::Position::Bytes(offset) => Some(sum.wrapping_add(offset)),
            _ => None,
        })
    };
    if !from.is_record() || !to.is_record() || from.is_c() || from.is_rust() {
        return None;
    }
    offset(from, to).or_else(|| offset(to, from).map(u64::wrapping_neg))
}
