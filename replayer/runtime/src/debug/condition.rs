//! Breakpoint conditions: programs for a stack of 64-bit words.

use alloc::vec::Vec;
use retake_runtime::memory;
use retake_runtime::probes::{Filter, Relation, Source};
use retake_trace_format::{Gpr, Registers};
use serde::{Deserialize, Serialize};

const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 4096;

/// The result is the top of the stack after the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Constant(u64),
    Register(Gpr),
    Pc,
    Flags,
    FsBase,
    /// Replaces an address by this many bytes from there.
    Load(u8),
    /// Keeps this many low bits.
    SignExtend(u8),
    ZeroExtend(u8),
    /// 1 for 0, and otherwise 0.
    Not,
    /// The right operand is on top.
    Binary(Binary),
    /// Copies the word that lies this deep.
    Pick(u8),
    Pop,
    /// Moves the top word this far down.
    Sink(u8),
    /// To the operation with this index.
    Jump(u16),
    JumpIf(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideSigned,
    Remainder,
    RemainderSigned,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    And,
    Or,
    Xor,
    Equal,
    Below,
    Less,
}

impl Binary {
    #[inline]
    fn apply(self, left: u64, right: u64) -> Option<u64> {
        let (signed_left, signed_right, shift) = (left as i64, right as i64, right.min(64) as u32);
        Some(match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide => left.checked_div(right)?,
            Self::DivideSigned => signed_left.checked_div(signed_right)? as u64,
            Self::Remainder => left.checked_rem(right)?,
            Self::RemainderSigned => signed_left.checked_rem(signed_right)? as u64,
            Self::ShiftLeft => left.unbounded_shl(shift),
            Self::ShiftRight => left.unbounded_shr(shift),
            Self::ShiftRightSigned => signed_left.unbounded_shr(shift) as u64,
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::Equal => (left == right).into(),
            Self::Below => (left < right).into(),
            Self::Less => (signed_left < signed_right).into(),
        })
    }
}

fn extend(value: u64, bits: u8, is_signed: bool) -> u64 {
    let unused = 64u32.saturating_sub(bits.into());
    let high = value.unbounded_shl(unused);
    if is_signed { (high as i64).unbounded_shr(unused) as u64 } else { high.unbounded_shr(unused) }
}

/// `stack` is only room to work in.
#[inline]
pub fn holds(condition: &[Op], registers: &Registers, stack: &mut Vec<u64>) -> bool {
    evaluate(condition, registers, stack) != Some(0)
}

fn evaluate(condition: &[Op], registers: &Registers, stack: &mut Vec<u64>) -> Option<u64> {
    stack.clear();
    let mut next = 0;
    for _ in 0..MAX_STEPS {
        let Some(op) = condition.get(next) else { return stack.pop() };
        next += 1;
        let value = match *op {
            Op::Constant(value) => value,
            Op::Register(register) => registers[register],
            Op::Pc => registers.pc,
            Op::Flags => registers.flags,
            Op::FsBase => registers.fs_base,
            Op::Load(size) => {
                let mut bytes = [0; 8];
                memory::read(stack.pop()?, bytes.get_mut(..size.into())?).ok()?;
                u64::from_le_bytes(bytes)
            }
            Op::SignExtend(bits) => extend(stack.pop()?, bits, true),
            Op::ZeroExtend(bits) => extend(stack.pop()?, bits, false),
            Op::Not => (stack.pop()? == 0).into(),
            Op::Binary(binary) => {
                let right = stack.pop()?;
                binary.apply(stack.pop()?, right)?
            }
            Op::Pick(depth) => stack[stack.len().checked_sub(usize::from(depth) + 1)?],
            Op::Pop => {
                stack.pop()?;
                continue;
            }
            Op::Sink(depth) => {
                let start = stack.len().checked_sub(usize::from(depth) + 1)?;
                stack[start..].rotate_right(1);
                continue;
            }
            Op::Jump(target) | Op::JumpIf(target) => {
                if matches!(op, Op::Jump(_)) || stack.pop()? != 0 {
                    next = target.into();
                }
                continue;
            }
        };
        if stack.len() == MAX_DEPTH {
            return None;
        }
        stack.push(value);
    }
    None
}

/// What is known of a word before the condition runs.
#[derive(Clone, Copy)]
enum Shape {
    Constant(u64),
    Sum(Gpr, u64),
    /// A source, how many of its bytes count, and whether they are signed.
    Value(Source, u8, bool),
    Test(Filter),
}

impl Shape {
    fn as_value(self) -> Option<(Source, u8, bool)> {
        match self {
            Self::Sum(register, 0) => Some((Source::Register(register), 8, false)),
            Self::Value(source, size, is_signed) => Some((source, size, is_signed)),
            _ => None,
        }
    }

    fn compared(self, relation: Relation, constant: u64) -> Option<Filter> {
        let (source, size, is_signed) = self.as_value()?;
        Some(Filter { source, size, is_signed, relation, constant })
    }

    fn as_test(self) -> Option<Filter> {
        if let Self::Test(filter) = self {
            Some(filter)
        } else {
            self.compared(Relation::NotEqual, 0)
        }
    }

    fn extended(self, bits: u8, is_signed: bool) -> Option<Self> {
        Some(match self {
            _ if bits >= 64 => self,
            Self::Constant(value) => Self::Constant(extend(value, bits, is_signed)),
            Self::Test(_) if bits > 1 => self,
            _ => match self.as_value()? {
                _ if !matches!(bits, 8 | 16 | 32) => return None,
                // A narrower load could succeed where the condition's own fails.
                (Source::Relative(..) | Source::Absolute(_), size, _) if bits / 8 < size => {
                    return None;
                }
                (source, size, _) if bits / 8 <= size => Self::Value(source, bits / 8, is_signed),
                (_, _, was_signed) if is_signed || !was_signed => self,
                _ => return None,
            },
        })
    }

    fn combined(self, binary: Binary, right: Self) -> Option<Self> {
        let relations = match binary {
            Binary::Equal => Some((Relation::Equal, Relation::Equal)),
            Binary::Below => Some((Relation::Below, Relation::Above)),
            Binary::Less => Some((Relation::Less, Relation::Greater)),
            _ => None,
        };
        Some(match (self, right, relations) {
            (Self::Constant(a), Self::Constant(b), _) => Self::Constant(binary.apply(a, b)?),
            (_, Self::Constant(b), Some((relation, _))) => Self::Test(self.compared(relation, b)?),
            (Self::Constant(a), _, Some((_, mirror))) => Self::Test(right.compared(mirror, a)?),
            (Self::Sum(base, a), Self::Constant(b), _)
                if matches!(binary, Binary::Add | Binary::Subtract) =>
            {
                Self::Sum(base, binary.apply(a, b)?)
            }
            _ => return None,
        })
    }
}

/// A comparison that holds whenever the condition does, if the condition is one, or begins with
/// one and `&&`.
pub fn filter(condition: &[Op]) -> Option<Filter> {
    // What cannot be evaluated counts as true, so the filter must fail wherever the condition would.
    let only = |stack: &[Shape]| if let [shape] = stack { shape.as_test() } else { None };
    let mut stack: Vec<Shape> = Vec::new();
    for (index, op) in condition.iter().enumerate() {
        if stack.len() == MAX_DEPTH || 2 * condition.len() >= MAX_STEPS {
            return None;
        }
        let shape = match *op {
            Op::Constant(value) => Shape::Constant(value),
            Op::Register(register) => Shape::Sum(register, 0),
            Op::Load(size @ (1 | 2 | 4 | 8)) => {
                let source = match stack.pop()? {
                    Shape::Constant(address) => Source::Absolute(address),
                    Shape::Sum(base, offset) => {
                        Source::Relative(base, (offset as i64).try_into().ok()?)
                    }
                    _ => return None,
                };
                Shape::Value(source, size, false)
            }
            Op::SignExtend(bits) => stack.pop()?.extended(bits, true)?,
            Op::ZeroExtend(bits) => stack.pop()?.extended(bits, false)?,
            Op::Not => Shape::Test(negated(stack.pop()?.as_test()?)),
            Op::Binary(binary) => {
                let right = stack.pop()?;
                stack.pop()?.combined(binary, right)?
            }
            Op::Sink(1) => {
                let start = stack.len().checked_sub(2)?;
                stack[start..].reverse();
                continue;
            }
            Op::JumpIf(target) => {
                let test = only(&stack)?;
                let if_taken = gives_zero(condition, target.into()).then(|| negated(test));
                return if_taken.or(gives_zero(condition, index + 1).then_some(test));
            }
            _ => return None,
        };
        stack.push(shape);
    }
    only(&stack)
}

fn negated(filter: Filter) -> Filter {
    Filter { relation: filter.relation.negated(), ..filter }
}

/// Whether the condition is plainly false once it has come to `next`.
fn gives_zero(condition: &[Op], mut next: usize) -> bool {
    let mut is_zero = false;
    for _ in 0..=condition.len() {
        match condition.get(next) {
            None => return is_zero,
            Some(Op::Jump(target)) => next = (*target).into(),
            Some(Op::Constant(0)) if !is_zero => (is_zero, next) = (true, next + 1),
            Some(Op::JumpIf(_)) if is_zero => (is_zero, next) = (false, next + 1),
            Some(_) => break,
        }
    }
    false
}
