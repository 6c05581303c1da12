//! Conversions between types.

use super::{Evaluator, rules};
use crate::syntax::{Expression, TypeName};
use crate::types::{Kind, Type};
use crate::{Result, Value};

impl Evaluator<'_, '_> {
    pub(super) fn cast_of(
        &mut self,
        name: &TypeName,
        operand: &Expression,
        adjusts: bool,
    ) -> Result<Value> {
        let ty = self.context.resolve(name)?;
        let value = match operand {
            // The cast gives the result's type, if the function has no debug information.
            Expression::Call(function, arguments) => self.call(function, arguments, Some(&ty))?,
            _ => self.value(operand)?,
        };
        match ty.pointee() {
            Some(_) if !adjusts && ty.is_pointer() => {
                let value = self.scalar(&value)?;
                Ok(Value::from_integer(ty, self.context.integer_of(&value)?))
            }
            Some(target) if !adjusts => Ok(self.context.referent(&value)?.part(target.clone(), 0)),
            _ => self.cast(&value, &ty),
        }
    }

    pub(super) fn cast(&mut self, value: &Value, ty: &Type) -> Result<Value> {
        let value = self.context.referent(value)?;
        if let Kind::Undescribed { is_code: false } = value.ty.shape() {
            return Ok(value.with_type(ty.clone()));
        }
        match ty.shape() {
            Kind::Void => Ok(Value::void()),
            Kind::Reference(target) => self.as_object(&value, target),
            _ if ty.is_scalar() => self.convert(&value, ty),
            Kind::Record(_) if !value.ty.is_record() && value.ty.size()? != ty.size()? => {
                fail!("Invalid cast. To see memory as a `{ty}', cast its address to a pointer.")
            }
            _ => self.as_object(&value, ty),
        }
    }

    /// The same object, or the part of it that is such a base, or the whole that it is a base of.
    fn as_object(&mut self, value: &Value, ty: &Type) -> Result<Value> {
        if let Some(path) = value.ty.path_to_base(ty) {
            return self.context.along(value, &path);
        }
        match (value.address, rules::base_adjustment(&value.ty, ty)) {
            (Some(address), Some(offset)) => {
                Ok(Value::at(ty.clone(), address.wrapping_add(offset)))
            }
            (None, _) if value.ty.size()? < ty.size()? => fail!("Invalid cast."),
            _ => Ok(value.part(ty.clone(), 0)),
        }
    }

    fn convert(&mut self, value: &Value, ty: &Type) -> Result<Value> {
        if ty.is_bool() {
            return Ok(Value::from_integer(ty.clone(), self.truth(value)?.into()));
        }
        if ty.is_pointer() && value.ty.is_record() && value.ty.is_rust() {
            return Ok(Value::from_integer(ty.clone(), self.context.as_address(value)?.into()));
        }
        let value = self.scalar(value)?;
        if ty.is_float() {
            return Ok(Value::from_float(ty.clone(), self.context.float_of(&value)?));
        }
        let mut bits = match value.ty.is_float() {
            true => self.context.float_of(&value)? as i128,
            false => self.context.integer_of(&value)?,
        };
        if let (Some(from), Some(to), true) = (value.ty.pointee(), ty.pointee(), bits != 0)
            && from.is_record()
            && to.is_record()
            && !from.is_c()
        {
            let object = self.as_object(&Value::at(from.clone(), bits as u64), to)?;
            bits = object.address.map_or(bits, i128::from);
        }
        Ok(Value::from_integer(ty.clone(), bits))
    }
}
