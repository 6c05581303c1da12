//! From a variable's DWARF location to its value.

mod call_sites;
mod lists;
mod machine;
mod pieces;
mod recovery;

pub use lists::{Locations, frame_base_at};
pub use pieces::{Piece, split};

use crate::types::{Count, Kind, Origin, Type, constant_of};
use crate::value::{Contents, Held, ImplicitPointer, MAX_HELD, bit_of};
use crate::{Context, Result, Value, Variable};
use machine::{Machine, Place};
use retake_symbols::gimli::{self, AttributeValue, Expression, Reader as _};
use retake_symbols::{Die, Reader};

impl Context<'_> {
    /// Without recovery.
    pub fn value_here(&mut self, variable: &Variable) -> Value {
        let ty = self.with_bounds(&self.declared_type(variable), variable.bias);
        self.locate(variable, &ty).unwrap_or_else(|error| Value::new(ty, Contents::Failed(error)))
    }

    pub(crate) fn declared_type(&self, variable: &Variable) -> Type {
        match variable.die.tag() {
            // What an implicit pointer to a string literal leads to.
            gimli::DW_TAG_dwarf_procedure => Type::char().array_with(Count::Unknown),
            _ => Origin::new(variable.die.clone(), self.program).its_type(),
        }
    }

    fn locate(&mut self, variable: &Variable, ty: &Type) -> Result<Value> {
        if let Some(address) = variable.address {
            return Ok(Value::at(ty.clone(), address));
        }
        let Some(locations) = Locations::of(variable)? else {
            let constant = constant_bytes(&variable.die, ty);
            let missing = || Value::new(ty.clone(), Contents::OptimizedOut);
            return Ok(constant.map_or_else(missing, |bytes| Value::from_bytes(ty.clone(), bytes)));
        };
        let fleeting =
            || locations.last_fleeting_at(self.frame.pc).filter(|_| variable.is_recalled);
        let Some(expression) = locations.at(self.frame).or_else(fleeting) else {
            return Ok(Value::new(ty.clone(), Contents::OptimizedOut));
        };
        let mut machine = Machine::new(self, &locations.die, variable.bias);
        let mut places = Vec::new();
        for piece in split(expression, &locations.die)? {
            places.push((machine.place(&piece.expression, None)?, piece));
        }
        match &places[..] {
            [(Place::Memory(address), Piece { width: None, .. })] => {
                Ok(Value::at(ty.clone(), *address))
            }
            [] | [(Place::Nowhere, _)] => Ok(Value::new(ty.clone(), Contents::OptimizedOut)),
            _ => self.assemble(ty, places, variable.bias),
        }
    }

    fn assemble(&mut self, ty: &Type, places: Vec<(Place, Piece)>, bias: u64) -> Result<Value> {
        let size = match (ty.size()?, &places[..]) {
            (0, [(Place::Bytes(bytes), _)]) => bytes.len() as u64,
            (size, _) => size,
        };
        if size > MAX_HELD {
            fail!("The variable has {size} bytes in pieces, and at most {MAX_HELD} are gathered.");
        }
        let blank = vec![0; size as usize];
        let mut held = Held { bytes: blank.clone(), known: blank, implicit_pointers: Vec::new() };
        for (place, piece) in places {
            let width = piece.width.unwrap_or(u64::MAX).min((size * 8).saturating_sub(piece.start));
            let source = match place {
                Place::Nowhere => continue,
                Place::Bytes(bytes) => bytes,
                Place::Memory(address) => {
                    self.read(address, piece.skipped.saturating_add(width).div_ceil(8))?
                }
                Place::ImplicitPointer { die, offset } => {
                    let variable = die.map(|die| Variable::new(die, bias));
                    held.implicit_pointers.push(ImplicitPointer {
                        position: piece.start / 8,
                        variable,
                        offset,
                    });
                    continue;
                }
            };
            for bit in 0..width.min((source.len() as u64 * 8).saturating_sub(piece.skipped)) {
                let (byte, shift) = (((piece.start + bit) / 8) as usize, (piece.start + bit) % 8);
                held.bytes[byte] |= u8::from(bit_of(&source, piece.skipped + bit)) << shift;
                held.known[byte] |= 1 << shift;
            }
        }
        Ok(Value::from_held(ty.clone(), held))
    }

    pub(crate) fn member_address(
        &mut self,
        die: &Die,
        expression: &Expression<Reader>,
        object: u64,
    ) -> Result<u64> {
        match Machine::new(self, die, 0).place(expression, Some(object))? {
            Place::Memory(address) => Ok(address),
            _ => fail!("damaged debug information: a member has no address"),
        }
    }

    /// Gives each variable-length array in the type the length that it has in this frame.
    pub(crate) fn with_bounds(&mut self, ty: &Type, bias: u64) -> Type {
        if !has_variable_length(ty) {
            return ty.clone();
        }
        ty.rebuilt(match ty.kind() {
            Kind::Pointer(inner) => Kind::Pointer(self.with_bounds(inner, bias)),
            Kind::Alias(inner) => Kind::Alias(self.with_bounds(inner, bias)),
            Kind::Qualified(word, inner) => Kind::Qualified(word, self.with_bounds(inner, bias)),
            Kind::Array { element, count } => {
                let computed = match count {
                    Count::Variable(range) => self.length_of(range, bias).map(Count::Fixed),
                    _ => None,
                };
                Kind::Array {
                    element: self.with_bounds(element, bias),
                    count: computed.unwrap_or(count.clone()),
                }
            }
            _ => return ty.clone(),
        })
    }

    fn length_of(&mut self, range: &Die, bias: u64) -> Option<u64> {
        let is_count = range.attribute(gimli::DW_AT_count).is_some();
        let name = if is_count { gimli::DW_AT_count } else { gimli::DW_AT_upper_bound };
        let bound = match range.attribute(name)?.exprloc_value() {
            Some(expression) => Machine::new(self, range, bias).word(&expression).ok()??,
            None => {
                let variable = self.instance_of(range.reference(name)?, bias);
                let ty = self.declared_type(&variable);
                let value = self.locate(&variable, &ty).ok()?;
                self.word_of(&value).ok()?
            }
        };
        Some(bound.wrapping_add(u64::from(!is_count)))
    }
}

pub fn has_variable_length(ty: &Type) -> bool {
    match ty.kind() {
        Kind::Array { count: Count::Variable(_), .. } => true,
        Kind::Array { element: inner, .. }
        | Kind::Pointer(inner)
        | Kind::Alias(inner)
        | Kind::Qualified(_, inner) => has_variable_length(inner),
        _ => false,
    }
}

/// The value of a variable that the compiler replaced by a constant.
pub fn constant_bytes(die: &Die, ty: &Type) -> Option<Vec<u8>> {
    let (owner, constant) = die.inherited(gimli::DW_AT_const_value)?;
    let mut bytes = match &constant {
        AttributeValue::Block(block) => block.to_slice().ok()?.into_owned(),
        _ => match constant_of(&constant) {
            Some(number) => number.to_le_bytes().into(),
            None => owner
                .dwarf()
                .attr_string(owner.unit(), constant)
                .ok()?
                .to_slice()
                .ok()?
                .into_owned(),
        },
    };
    bytes.resize(ty.known_size().filter(|size| *size <= MAX_HELD)? as usize, 0);
    Some(bytes)
}
