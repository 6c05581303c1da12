//! Compiles a breakpoint's condition, so that the replayed process can pass false hits by itself.
//!
//! The result computes exactly what the evaluator would. Where the evaluator would report an error,
//! the code fails too, which makes the breakpoint stop. Whatever cannot be made to agree is declined.

mod code;
mod operators;
mod variables;

use crate::names::Meaning;
use crate::registers::Register;
use crate::syntax::{Expression, Unary};
use crate::types::{Count, Kind, Member, Position, Type};
use crate::{Context, Error, Result, Value};
use code::Code;
use retake_symbols::Frame;
use retake_translator::probes::{Binary, Op};

struct Compiler<'k, 'c> {
    context: &'k mut Context<'c>,
}

enum Refusal {
    /// The debugger has to evaluate the condition itself.
    Unsupported,
    Wrong(Error),
}

/// The evaluator reports such an error if it reaches it, so that alone is no reason to refuse.
impl From<Error> for Refusal {
    fn from(_: Error) -> Self {
        Self::Unsupported
    }
}

type Compiled<T = Operand> = Result<T, Refusal>;

fn supported<T>(part: Option<T>) -> Compiled<T> {
    part.ok_or(Refusal::Unsupported)
}

#[derive(Clone)]
struct Operand {
    ty: Type,
    place: Place,
    /// The offset and the width, for a bit field.
    bits: Option<(u64, u64)>,
}

#[derive(Clone)]
enum Place {
    /// The code leaves its address.
    Memory(Code),
    /// The code leaves its value, extended as its type says.
    Word(Code),
    /// It begins this many bits into a variable that is not in memory.
    Pieces { pieces: Vec<variables::Piece>, start: u64 },
}

impl Operand {
    fn word(ty: Type, code: Code) -> Self {
        Self { ty, place: Place::Word(code), bits: None }
    }

    fn at(ty: Type, code: Code) -> Self {
        Self { ty, place: Place::Memory(code), bits: None }
    }

    fn part(self, ty: Type, offset: u64) -> Compiled {
        let place = match self.place {
            Place::Memory(code) => Place::Memory(code.plus(offset)),
            Place::Pieces { pieces, start } => {
                Place::Pieces { pieces, start: start.saturating_add(offset.saturating_mul(8)) }
            }
            Place::Word(_) => return Err(Refusal::Unsupported),
        };
        Ok(Self { ty, place, bits: None })
    }

    fn along(self, path: &[&Member]) -> Compiled {
        path.iter().try_fold(self, |record, member| match member.position {
            Position::Bytes(offset) => record.part(member.ty.clone(), offset),
            Position::Bits { offset, width } => Ok(Self {
                bits: Some((offset % 8, width)),
                ..record.part(member.ty.clone(), offset / 8)?
            }),
            _ => Err(Refusal::Unsupported),
        })
    }

    /// The code for its value, extended as its type says.
    fn loaded(self) -> Compiled<Code> {
        let size = supported(
            self.ty
                .known_size()
                .filter(|size| *size <= 8 && self.ty.is_scalar() && !self.ty.is_float()),
        )?;
        let (shift, width) = self.bits.unwrap_or((0, size * 8));
        supported((width <= size * 8).then_some(()))?;
        let code = match self.place {
            Place::Word(code) => return Ok(code),
            Place::Memory(address) => supported(address.load_bits(shift, width))?,
            Place::Pieces { pieces, start } => {
                supported(variables::bits_of(&pieces, start.saturating_add(shift), width))?
            }
        };
        Ok(code.extended(width, self.ty.is_signed()))
    }

    fn followed(self) -> Compiled {
        Ok(Self::at(supported(self.ty.pointee())?.clone(), self.loaded()?))
    }

    fn referent(self) -> Compiled {
        if self.ty.is_reference() { self.followed() } else { Ok(self) }
    }

    fn through_rust_pointers(self) -> Compiled {
        if self.ty.is_rust_reference() {
            self.followed()?.through_rust_pointers()
        } else {
            Ok(self)
        }
    }

    /// The number or pointer in the nearest member of this name, as the library views find it.
    fn nested_word(&self, name: &str) -> Compiled<Code> {
        let member = self.clone().along(&supported(self.ty.path_to_nested(name))?)?;
        let ty = member.ty.clone();
        let path = ty.search(
            |member| !member.is_static(),
            |member| !member.is_static() && member.ty.is_scalar(),
        );
        member.along(&path.unwrap_or_default())?.loaded()
    }

    /// The type of the elements, and the code for their address and their count, if it is one of
    /// the library's contiguous containers.
    fn contiguous(&self) -> Compiled<(Type, Code, Code)> {
        let name = supported(self.ty.bare().name())?;
        let (element, start, length) = if name.starts_with("alloc::vec::Vec<") {
            (
                supported(self.ty.argument(0))?.clone(),
                self.nested_word("ptr")?,
                self.nested_word("len")?,
            )
        } else if name.starts_with("&[") || name.starts_with("&mut [") {
            let pointer = supported(self.ty.members().first())?;
            (
                supported(pointer.ty.pointee())?.clone(),
                self.nested_word("data_ptr")?,
                self.nested_word("length")?,
            )
        } else if name.starts_with("std::vector<") && name.ends_with('>') {
            let path = supported(self.ty.path_to_nested("_M_start"))?;
            let element = supported(path.last().and_then(|start| start.ty.pointee()))?.clone();
            let bytes = self
                .nested_word("_M_finish")?
                .binary(Binary::Subtract, self.nested_word("_M_start")?);
            let length = bytes.binary(Binary::Divide, Code::constant(element.size()?.max(1)));
            (element, self.nested_word("_M_start")?, length)
        } else {
            return Err(Refusal::Unsupported);
        };
        Ok((element, start, length.checked_below(Code::constant(crate::library::MAX_LENGTH + 1))))
    }
}

impl Context<'_> {
    /// For a breakpoint at the frame's pc and view. Nothing else of the frame is used, and no
    /// memory is read. `None` if the debugger has to evaluate the condition at each hit.
    pub fn compile_condition(&mut self, text: &str) -> Result<Option<Vec<Op>>> {
        let frame =
            &Frame { pc: self.frame.pc, view: self.frame.view, is_exact: true, ..Frame::default() };
        let context =
            &mut Context { program: self.program, frame, scopes: self.scopes, target: self.target };
        let expression = context.parse(text)?;
        context.check_names(&expression)?;
        match (Compiler { context }).truth(&expression) {
            Ok(code) => Ok(code.finish()),
            Err(Refusal::Unsupported) => Ok(None),
            Err(Refusal::Wrong(error)) => Err(error),
        }
    }

    fn check_names(&self, expression: &Expression) -> Result<()> {
        let (mut result, mut excused) = (Ok(()), Vec::new());
        expression.visit(&mut |part| {
            let checked = match part {
                // These can be methods, or functions that the evaluator has built in.
                Expression::Call(function, _) => {
                    excused.push(std::ptr::from_ref(&**function));
                    Ok(())
                }
                // The other operand decides what `None` means.
                Expression::Binary(_, _, right) if self.is_rust() && is_pattern(right) => {
                    right.visit(&mut |part| excused.push(std::ptr::from_ref(part)));
                    Ok(())
                }
                _ if excused.contains(&std::ptr::from_ref(part)) => Ok(()),
                Expression::Name(name) if name != "errno" => self.meaning(name).map(drop),
                Expression::InFile { file, name } => self.meaning_in_file(file, name).map(drop),
                Expression::Cast(name, _)
                | Expression::Reinterpret(name, _)
                | Expression::Type(name) => self.resolve(name).map(drop),
                Expression::Assign(_, place, _) => crate::evaluate::assignable(place).map(drop),
                _ => Ok(()),
            };
            result = result.clone().and(checked);
        });
        result
    }
}

/// Whether it is spelled like a variant of a Rust enum.
fn is_pattern(expression: &Expression) -> bool {
    match expression {
        Expression::Call(function, _) => is_pattern(function),
        Expression::Name(path) => {
            let name = path.rsplit("::").next().unwrap_or(path);
            name.starts_with(char::is_uppercase)
                && (name.len() == 1 || name.contains(char::is_lowercase))
        }
        _ => false,
    }
}

impl Compiler<'_, '_> {
    fn operand(&mut self, expression: &Expression) -> Compiled {
        match expression {
            Expression::Name(name) if name != "errno" => {
                self.meant(self.context.meaning(name)?, name)
            }
            Expression::InFile { file, name } => {
                self.meant(self.context.meaning_in_file(file, name)?, name)
            }
            Expression::Dollar(name) => self.dollar(name),
            Expression::Unary(Unary::Contents, operand) => self.contents(operand),
            Expression::Unary(Unary::Address, operand) => {
                match self.operand(operand)?.referent()? {
                    Operand { ty, place: Place::Memory(address), bits: None } => {
                        Ok(Operand::word(ty.pointer(), address))
                    }
                    _ => Err(Refusal::Unsupported),
                }
            }
            Expression::Unary(operator, operand) => self.unary(*operator, operand),
            Expression::Binary(operator, left, right) => self.binary(*operator, left, right),
            Expression::Logical { is_and, left, right } => self.logical(*is_and, left, right),
            Expression::Conditional(parts) => self.conditional(parts),
            Expression::Member(record, name) => {
                self.operand(record).and_then(|record| self.member(record, name))
            }
            Expression::Index(whole, index) => self.index(whole, index),
            Expression::Call(function, arguments) => match (&**function, &arguments[..]) {
                (Expression::Member(object, name), []) if matches!(&**name, "size" | "len") => {
                    let (_, _, length) =
                        self.operand(object)?.referent()?.through_rust_pointers()?.contiguous()?;
                    Ok(Operand::word(Type::integer(8, false, false), length))
                }
                _ => Err(Refusal::Unsupported),
            },
            Expression::Cast(name, operand) => self.cast(&self.context.resolve(name)?, operand),
            Expression::SizeOf(operand) => {
                let ty = if let Expression::Type(name) = &**operand {
                    self.context.resolve(name)?
                } else {
                    self.operand(operand)?.ty
                };
                let ty = ty.pointee().filter(|_| ty.is_reference()).unwrap_or(&ty);
                Ok(Operand::word(Type::integer(8, false, false), Code::constant(ty.size()?)))
            }
            _ => self.fixed(&supported(self.context.literal(expression))?),
        }
    }

    /// A value that is the same at every hit.
    fn fixed(&mut self, value: &Value) -> Compiled {
        match (value.held(), value.address) {
            (Some(_), _) if value.ty.is_scalar() => {
                Ok(Operand::word(value.ty.clone(), Code::constant(self.context.word_of(value)?)))
            }
            (None, Some(address)) if value.bits.is_none() && value.is_whole() => {
                Ok(Operand::at(value.ty.clone(), Code::constant(address)))
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    fn meant(&mut self, meaning: Meaning, name: &str) -> Compiled {
        match meaning {
            Meaning::Variable(variable) => self.variable(&variable),
            Meaning::MemberOf { this, is_captured } => {
                let this = self.variable(&this)?;
                let this = if is_captured { self.member(this, "this")? } else { this };
                self.member(this, name)
            }
            Meaning::Fixed(value) => self.fixed(&value),
        }
    }

    fn dollar(&mut self, name: &str) -> Compiled {
        let Some(register) = Register::named(name) else {
            // A numbered value of the history never changes, unlike `$` and `$x`.
            supported(name.parse::<u32>().ok().filter(|number| *number > 0))?;
            let value = supported(self.context.target.convenience(name))?;
            return self.fixed(&Value { address: None, ..value });
        };
        let code = match register {
            Register::General { register, skipped, .. } => {
                Code::of(Op::Register(register)).shifted_down(skipped * 8)
            }
            Register::Pc => Code::of(Op::Pc),
            Register::Flags => Code::of(Op::Flags),
            Register::FsBase => Code::of(Op::FsBase),
            _ => return Err(Refusal::Unsupported),
        };
        let ty = register.ty();
        Ok(Operand::word(ty.clone(), code.extended(ty.size()? * 8, ty.is_signed())))
    }

    fn contents(&mut self, operand: &Expression) -> Compiled {
        let operand = self.operand(operand)?.referent()?;
        match operand.ty.clone().shape() {
            Kind::Array { element, .. } if !element.is_rust() => operand.part(element.clone(), 0),
            Kind::Pointer(_) => operand.followed(),
            _ => Err(Refusal::Unsupported),
        }
    }

    fn member(&mut self, mut record: Operand, name: &str) -> Compiled {
        for _ in 0..crate::evaluate::MAX_INDIRECTIONS - 1 {
            if record.ty.pointee().is_some() {
                record = record.followed()?;
            }
        }
        let ty = record.ty.clone();
        let type_name = ty.bare().name().unwrap_or_default();
        let is_library = ["std::", "core::", "alloc::", "__gnu_cxx::"]
            .iter()
            .any(|prefix| type_name.starts_with(prefix));
        match ty.path_to_field(name) {
            // Rust's wrappers prefer the members of what they wrap.
            Some(path) if !(is_library && ty.is_rust()) => record.along(&path),
            None if !is_library
                && ty.layout().is_some()
                && ty.variants().is_none()
                && !name.contains("::") =>
            {
                Err(Refusal::Wrong(Error::new(format!(
                    "There is no member named {name} in `{ty}'."
                ))))
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    fn index(&mut self, whole: &Expression, index: &Expression) -> Compiled {
        let whole = self.operand(whole)?.referent()?.through_rust_pointers()?;
        let (ty, index) = self.number(index)?;
        supported(ty.is_integral().then_some(()))?;
        let (element, start, index) = match (whole.ty.clone().shape(), &whole.place) {
            (Kind::Pointer(target), _) => (target.clone(), whole.loaded()?, index),
            (Kind::Array { element, count: Count::Fixed(count) }, Place::Memory(start))
                if element.is_rust() =>
            {
                (element.clone(), start.clone(), index.checked_below(Code::constant(*count)))
            }
            (Kind::Array { element, .. }, Place::Memory(start)) => {
                (element.clone(), start.clone(), index)
            }
            _ => {
                let (element, start, length) = whole.contiguous()?;
                (element, start, index.checked_below(length))
            }
        };
        let offset = index.binary(Binary::Multiply, Code::constant(element.size()?));
        Ok(Operand::at(element, start.binary(Binary::Add, offset)))
    }
}
