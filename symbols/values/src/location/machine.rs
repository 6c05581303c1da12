//! Runs one DWARF expression, supplying what it asks for from the frame and the target.

use super::{call_sites, frame_base_at};
use crate::types::{Kind, Origin};
use crate::value::integer_from;
use crate::{Context, Result};
use retake_symbols::gimli::{
    self, EvaluationResult, Expression, Location, Reader as _, UnitOffset, ValueType,
};
use retake_symbols::{Die, Frame, Reader};

/// Expressions can loop.
const MAX_STEPS: u32 = 10_000;
/// Of the expressions that one location runs, with those of the frame base and of entry values.
const MAX_RUNS: u32 = 4096;
const MAX_DEPTH: u32 = 8;

pub enum Place {
    Nowhere,
    Memory(u64),
    Bytes(Vec<u8>),
    ImplicitPointer { die: Option<Die>, offset: i64 },
}

pub struct Machine<'m, 'c> {
    context: &'m mut Context<'c>,
    die: Die,
    bias: u64,
    /// Set within an entry value. Only its registers are known, as memory has moved on.
    entry: Option<Frame>,
    /// The context is that of a caller, whose entry the target knows nothing of.
    is_in_caller: bool,
    runs: u32,
    depth: u32,
}

/// Gives up on the expression, as optimised out, if something that it needs is lost.
macro_rules! need {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(Place::Nowhere),
        }
    };
}

impl<'m, 'c> Machine<'m, 'c> {
    pub fn new(context: &'m mut Context<'c>, die: &Die, bias: u64) -> Self {
        Self {
            context,
            die: die.clone(),
            bias,
            entry: None,
            is_in_caller: false,
            runs: 0,
            depth: 0,
        }
    }

    pub fn place(&mut self, expression: &Expression<Reader>, object: Option<u64>) -> Result<Place> {
        self.runs += 1;
        if self.runs > MAX_RUNS || self.depth == MAX_DEPTH {
            fail!("damaged debug information: a location refers to itself");
        }
        self.depth += 1;
        let place = self.run(expression, object);
        self.depth -= 1;
        place
    }

    /// The number that the expression computes, or that is in the register that it names.
    pub fn word(&mut self, expression: &Expression<Reader>) -> Result<Option<u64>> {
        Ok(match self.place(expression, None)? {
            Place::Memory(word) => Some(word),
            Place::Bytes(bytes) => Some(integer_from(&bytes) as u64),
            _ => None,
        })
    }

    fn frame(&self) -> &Frame {
        self.entry.as_ref().unwrap_or(self.context.frame)
    }

    fn run(&mut self, expression: &Expression<Reader>, object: Option<u64>) -> Result<Place> {
        need!((!expression.0.is_empty()).then_some(()));
        let mut evaluation = expression.clone().evaluation(self.die.unit().encoding());
        evaluation.set_max_iterations(MAX_STEPS);
        if let Some(object) = object {
            evaluation.set_initial_value(object);
        }
        let mut state = evaluation.evaluate();
        loop {
            let request = match state {
                // The program would have divided by zero too, so it has not computed this yet.
                Err(gimli::Error::DivisionByZero) => return Ok(Place::Nowhere),
                _ => state?,
            };
            state = match request {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, base_type, .. } => {
                    need!(self.entry.is_none().then_some(()));
                    let bytes = self.context.read(address, size.into())?;
                    evaluation.resume_with_memory(need!(self.typed(base_type, &bytes)))
                }
                EvaluationResult::RequiresRegister { register, base_type } => {
                    let bytes = need!(self.frame().dwarf_register(register.0));
                    evaluation.resume_with_register(need!(self.typed(base_type, &bytes)))
                }
                EvaluationResult::RequiresFrameBase => {
                    let (_, base) = need!(frame_base_at(self.context.scopes, self.context.frame)?);
                    evaluation.resume_with_frame_base(need!(self.word(&base)?))
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(need!(self.frame().cfa))
                }
                EvaluationResult::RequiresTls(offset) => {
                    let Some(base) = self.context.target.thread_local_base(self.bias) else {
                        fail!(
                            "This thread has no storage yet for the thread-local variables of that file."
                        );
                    };
                    evaluation.resume_with_tls(base.wrapping_add(offset))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => evaluation
                    .resume_with_relocated_address(need!(self.relocated(address, expression))),
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let address = self.die.dwarf().address(self.die.unit(), index)?;
                    let address =
                        if relocate { need!(self.relocated(address, expression)) } else { address };
                    evaluation.resume_with_indexed_address(address)
                }
                EvaluationResult::RequiresBaseType(offset) => {
                    evaluation.resume_with_base_type(need!(self.value_type(offset)))
                }
                EvaluationResult::RequiresParameterRef(offset) if !self.is_in_caller => {
                    evaluation.resume_with_parameter_ref(need!(self.removed_argument(offset)))
                }
                EvaluationResult::RequiresEntryValue(inner) if !self.is_in_caller => {
                    evaluation.resume_with_entry_value(need!(self.entry_value(&inner)?))
                }
                EvaluationResult::RequiresAtLocation(gimli::DieReference::UnitRef(offset)) => {
                    let called = need!(self.die.at(offset)).attribute(gimli::DW_AT_location);
                    evaluation.resume_with_at_location(
                        need!(called.and_then(|called| called.exprloc_value())).0,
                    )
                }
                _ => return Ok(Place::Nowhere),
            };
        }
        Ok(match need!(evaluation.result().into_iter().next()).location {
            Location::Empty => Place::Nowhere,
            Location::Address { address } => Place::Memory(address),
            Location::Register { register } => {
                Place::Bytes(need!(self.frame().dwarf_register(register.0)))
            }
            Location::Bytes { value } => Place::Bytes(value.to_slice()?.into_owned()),
            Location::Value { value } => Place::Bytes(match value {
                gimli::Value::F32(float) => float.to_le_bytes().into(),
                gimli::Value::F64(float) => float.to_le_bytes().into(),
                _ => value.to_u64(u64::MAX)?.to_le_bytes().into(),
            }),
            Location::ImplicitPointer { value, byte_offset } => {
                let die = self.die.follow(gimli::AttributeValue::DebugInfoRef(value));
                Place::ImplicitPointer { die, offset: byte_offset }
            }
        })
    }

    /// `None` for the address that a linker leaves where it discarded a variable.
    fn relocated(&self, address: u64, expression: &Expression<Reader>) -> Option<u64> {
        let mut operations = expression.clone().operations(self.die.unit().encoding());
        // Some compilers give the offset of a thread-local variable as an address.
        if std::iter::from_fn(|| operations.next().ok()?)
            .any(|operation| matches!(operation, gimli::Operation::TLS))
        {
            return Some(address);
        }
        (address != 0 && address != u64::MAX).then(|| address.wrapping_add(self.bias))
    }

    fn entry_value(&mut self, inner: &Expression<Reader>) -> Result<Option<gimli::Value>> {
        let Some(frame) = self.context.target.entry_frame() else { return Ok(None) };
        let first = inner.clone().operations(self.die.unit().encoding()).next()?;
        if let Some(gimli::Operation::RegisterOffset { register, base_type, offset: 0 }) = first
            && base_type.0 != 0
        {
            return Ok(frame
                .dwarf_register(register.0)
                .and_then(|bytes| self.typed(base_type, &bytes)));
        }
        let outer = self.entry.replace(frame);
        let word = self.word(inner);
        self.entry = outer;
        Ok(word?.map(gimli::Value::Generic))
    }

    fn removed_argument(&mut self, parameter: UnitOffset) -> Option<u64> {
        let program = self.context.program;
        let frame = &program.caller(self.context.frame, self.context.target).ok()??;
        let scopes = &program.scopes_at(frame.lookup_pc());
        let (die, value) =
            call_sites::argument_for(&self.die.at(parameter)?, scopes.first()?, frame.pc)?;
        let context = &mut Context { program, frame, scopes, target: self.context.target };
        Machine { is_in_caller: true, ..Machine::new(context, &die, self.bias) }
            .word(&value)
            .ok()?
    }

    /// `None` for a type of more than 64 bits, with which gimli cannot compute.
    fn value_type(&self, offset: UnitOffset) -> Option<ValueType> {
        if offset.0 == 0 {
            return Some(ValueType::Generic);
        }
        let ty = Origin::new(self.die.at(offset)?, self.context.program).as_type();
        let encoding = match ty.shape() {
            Kind::Float(_) => gimli::DW_ATE_float,
            _ if ty.is_signed() => gimli::DW_ATE_signed,
            _ => gimli::DW_ATE_unsigned,
        };
        ValueType::from_encoding(encoding, ty.known_size()?)
    }

    fn typed(&self, offset: UnitOffset, bytes: &[u8]) -> Option<gimli::Value> {
        let word = integer_from(bytes) as u64;
        match self.value_type(offset)? {
            ValueType::F32 => Some(gimli::Value::F32(f32::from_bits(word as u32))),
            ValueType::F64 => Some(gimli::Value::F64(f64::from_bits(word))),
            integer => gimli::Value::from_u64(integer, word).ok(),
        }
    }
}
