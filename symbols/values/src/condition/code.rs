//! Stretches of code that each leave one word on the stack, and can be joined freely.

use retake_translator::probes::{Binary, Op, extend};

/// The limits of the interpreter in the replayed process.
const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 4095;

/// Until it is finished, a jump holds how many operations it skips.
#[derive(Clone)]
pub struct Code(Vec<Op>);

impl Code {
    pub fn of(op: Op) -> Self {
        Self(vec![op])
    }

    pub fn constant(value: u64) -> Self {
        Self::of(Op::Constant(value))
    }

    fn as_constant(&self) -> Option<u64> {
        if let [Op::Constant(value)] = self.0[..] { Some(value) } else { None }
    }

    /// Whether it may be copied. Copies of copies would grow without bound.
    pub fn is_short(&self) -> bool {
        self.0.len() < 64
    }

    pub fn with(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.0.extend(ops);
        self
    }

    pub fn then(self, other: Self) -> Self {
        self.with(other.0)
    }

    pub fn binary(self, operator: Binary, right: Self) -> Self {
        let folded = self
            .as_constant()
            .zip(right.as_constant())
            .and_then(|(left, right)| operator.apply(left, right));
        match (folded, operator, right.as_constant()) {
            (Some(value), ..) => Self::constant(value),
            (_, Binary::Add | Binary::ShiftRight, Some(0)) | (_, Binary::Multiply, Some(1)) => self,
            _ => self.then(right).with([Op::Binary(operator)]),
        }
    }

    pub fn plus(self, offset: u64) -> Self {
        self.binary(Binary::Add, Self::constant(offset))
    }

    pub fn shifted_down(self, bits: u64) -> Self {
        self.binary(Binary::ShiftRight, Self::constant(bits))
    }

    pub fn negated(self) -> Self {
        self.with([Op::Not])
    }

    pub fn extended(self, bits: u64, is_signed: bool) -> Self {
        match self.as_constant() {
            _ if bits >= 64 => self,
            Some(value) => Self::constant(extend(value, bits as u8, is_signed)),
            None => self.with([if is_signed {
                Op::SignExtend(bits as u8)
            } else {
                Op::ZeroExtend(bits as u8)
            }]),
        }
    }

    /// Replaces an address by the bits from `shift` on. It reads no byte that holds none of them.
    pub fn load_bits(self, shift: u64, width: u64) -> Option<Self> {
        let (address, shift) = (self.plus(shift / 8), shift % 8);
        let size = Some((shift + width).div_ceil(8)).filter(|size| *size <= 8)?;
        Some(address.with([Op::Load(size as u8)]).shifted_down(shift))
    }

    /// Fails, by a division by zero, unless its word is below `limit`.
    pub fn checked_below(self, limit: Self) -> Self {
        self.with([Op::Pick(0)])
            .then(limit)
            .with([Op::Binary(Binary::Below), Op::Binary(Binary::Divide)])
    }

    /// Runs one of the two, by whether its own word is zero.
    pub fn choose(self, if_true: Self, if_false: Self) -> Self {
        let length = |code: &Self| code.0.len().min(MAX_STEPS) as u16;
        let (over_false, over_true) =
            (Op::JumpIf(length(&if_false) + 1), Op::Jump(length(&if_true)));
        self.with([over_false]).then(if_false).with([over_true]).then(if_true)
    }

    /// `None` if it is too much for the interpreter.
    pub fn finish(mut self) -> Option<Vec<Op>> {
        if self.0.len() > MAX_STEPS {
            return None;
        }
        let mut depth = 0usize;
        for (index, op) in self.0.iter_mut().enumerate() {
            depth = match op {
                Op::Constant(_)
                | Op::Register(_)
                | Op::Pc
                | Op::Flags
                | Op::FsBase
                | Op::Pick(_) => depth + 1,
                // What follows a `Jump` is the other branch, which has yet to push its word.
                Op::Binary(_) | Op::Pop | Op::JumpIf(_) | Op::Jump(_) => depth.checked_sub(1)?,
                _ => depth,
            };
            if let Op::Jump(target) | Op::JumpIf(target) = op {
                *target += index as u16 + 1;
            }
            if depth > MAX_DEPTH {
                return None;
            }
        }
        Some(self.0)
    }
}
