//! The language of breakpoint conditions: programs for a stack of 64-bit words.

use retake_trace_format::Gpr;
use serde::{Deserialize, Serialize};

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
    /// `None` for a division by zero, or one that overflows.
    #[inline]
    pub fn apply(self, left: u64, right: u64) -> Option<u64> {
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

/// Keeps this many low bits.
#[inline]
pub fn extend(value: u64, bits: u8, is_signed: bool) -> u64 {
    let unused = 64u32.saturating_sub(bits.into());
    let high = value.unbounded_shl(unused);
    if is_signed { (high as i64).unbounded_shr(unused) as u64 } else { high.unbounded_shr(unused) }
}
