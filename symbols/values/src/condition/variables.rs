//! Translates a variable's DWARF location at the breakpoint into code.

use super::{Code, Compiled, Compiler, Operand, Place, Refusal, supported};
use crate::Variable;
use crate::location::{self, Locations};
use crate::registers::Register;
use crate::value::integer_from;
use retake_symbols::gimli::{Expression, Operation, Reader as _};
use retake_symbols::{Die, Reader};
use retake_translator::probes::{Binary, Op};

/// A part of a variable, in bits.
#[derive(Clone)]
pub struct Piece {
    start: u64,
    width: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Address(Code),
    Word(Code),
}

/// The code for these bits of a variable, with anything above them, if one piece has them all.
pub fn bits_of(pieces: &[Piece], start: u64, width: u64) -> Option<Code> {
    let end = start.checked_add(width)?;
    let piece = pieces
        .iter()
        .find(|piece| piece.start <= start && end <= piece.start.saturating_add(piece.width))?;
    match &piece.source {
        Source::Address(address) => address.clone().load_bits(start - piece.start, width),
        Source::Word(word) => {
            (end - piece.start <= 64).then(|| word.clone().shifted_down(start - piece.start))
        }
    }
}

impl Compiler<'_, '_> {
    pub(super) fn variable(&mut self, variable: &Variable) -> Compiled {
        let ty = self.context.declared_type(variable);
        if location::has_variable_length(&ty) {
            return Err(Refusal::Unsupported);
        }
        if let Some(address) = variable.address {
            return Ok(Operand::at(ty, Code::constant(address)));
        }
        let mut pieces = Vec::new();
        if let Some(locations) = Locations::of(variable)? {
            for piece in
                location::split(supported(locations.at(self.context.frame))?, &locations.die)?
            {
                match (
                    self.source(&piece.expression, &locations.die, variable.bias, true),
                    piece.width,
                ) {
                    (Some(Source::Address(address)), None) => return Ok(Operand::at(ty, address)),
                    (Some(source), width) if piece.skipped == 0 => {
                        pieces.push(Piece {
                            start: piece.start,
                            width: width.unwrap_or(64),
                            source,
                        });
                    }
                    _ => {}
                }
            }
        } else {
            let bytes = supported(location::constant_bytes(&variable.die, &ty))?;
            pieces.push(Piece {
                start: 0,
                width: 64,
                source: Source::Word(Code::constant(integer_from(&bytes) as u64)),
            });
        }
        Ok(Operand { ty, place: Place::Pieces { pieces, start: 0 }, bits: None })
    }

    fn frame_base(&self, bias: u64) -> Option<Code> {
        let (die, expression) =
            location::frame_base_at(self.context.scopes, self.context.frame).ok()??;
        let (Source::Address(code) | Source::Word(code)) =
            self.source(&expression, &die, bias, false)?;
        Some(code)
    }

    /// `None` for what needs more than the general registers and memory, and for branches.
    fn source(
        &self,
        expression: &Expression<Reader>,
        die: &Die,
        bias: u64,
        has_frame_base: bool,
    ) -> Option<Source> {
        let register = |number| Some(Code::of(Op::Register(Register::from_dwarf(number)?)));
        let address =
            |address: u64| (address != 0).then(|| Code::constant(address.wrapping_add(bias)));
        // Each entry is the code for one word, so the order of the stack is settled here.
        let mut stack: Vec<Code> = Vec::new();
        let mut operations = expression.clone().operations(die.unit().encoding());
        while let Some(operation) = operations.next().ok()? {
            let code = match operation {
                Operation::Register { register: number } => {
                    return register(number.0).map(Source::Word);
                }
                Operation::StackValue => return stack.pop().map(Source::Word),
                Operation::ImplicitValue { data } => {
                    return Some(Source::Word(Code::constant(
                        integer_from(&data.to_slice().ok()?) as u64,
                    )));
                }
                Operation::RegisterOffset { register: number, offset, base_type }
                    if base_type.0 == 0 =>
                {
                    register(number.0)?.plus(offset as u64)
                }
                Operation::FrameOffset { offset } if has_frame_base => {
                    self.frame_base(bias)?.plus(offset as u64)
                }
                Operation::CallFrameCFA => {
                    let rule = self.context.program.cfa_rule(self.context.frame.pc)?;
                    Code::of(Op::Register(rule.register)).plus(rule.offset as u64)
                }
                Operation::Address { address: stated } => address(stated)?,
                Operation::AddressIndex { index } => {
                    address(die.dwarf().address(die.unit(), index).ok()?)?
                }
                Operation::UnsignedConstant { value } => Code::constant(value),
                Operation::SignedConstant { value } => Code::constant(value as u64),
                Operation::Deref { base_type, size, space: false } if base_type.0 == 0 => {
                    stack.pop()?.load_bits(0, u64::from(size) * 8)?
                }
                Operation::PlusConstant { value } => stack.pop()?.plus(value),
                Operation::Neg => Code::constant(0).binary(Binary::Subtract, stack.pop()?),
                Operation::Not => stack.pop()?.binary(Binary::Xor, Code::constant(u64::MAX)),
                Operation::Pick { index } => {
                    stack.iter().rev().nth(index.into()).filter(|code| code.is_short())?.clone()
                }
                Operation::Swap => {
                    let below = stack.len().checked_sub(2)?;
                    stack.remove(below)
                }
                _ => {
                    let (right, left) = (stack.pop()?, stack.pop()?);
                    binary(&operation, left, right)?
                }
            };
            stack.push(code);
        }
        stack.pop().map(Source::Address)
    }
}

fn binary(operation: &Operation<Reader>, left: Code, right: Code) -> Option<Code> {
    let binary = match operation {
        Operation::Plus => Binary::Add,
        Operation::Minus => Binary::Subtract,
        Operation::Mul => Binary::Multiply,
        Operation::Div => Binary::DivideSigned,
        Operation::Mod => Binary::Remainder,
        Operation::And => Binary::And,
        Operation::Or => Binary::Or,
        Operation::Xor => Binary::Xor,
        Operation::Shl => Binary::ShiftLeft,
        Operation::Shr => Binary::ShiftRight,
        Operation::Shra => Binary::ShiftRightSigned,
        Operation::Eq => Binary::Equal,
        Operation::Lt => Binary::Less,
        Operation::Ne => return Some(left.binary(Binary::Equal, right).negated()),
        Operation::Gt => return Some(right.binary(Binary::Less, left)),
        Operation::Ge => return Some(left.binary(Binary::Less, right).negated()),
        Operation::Le => return Some(right.binary(Binary::Less, left).negated()),
        _ => return None,
    };
    Some(left.binary(binary, right))
}
