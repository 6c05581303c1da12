//! A value: a type, and where its bytes are. Nothing here touches the program's memory.

use crate::types::{Kind, Type};
use crate::{Error, Result, Variable, floats};
use retake_trace_format::Range;
use std::rc::Rc;

/// Of the bytes that one value holds outside the program.
pub const MAX_HELD: u64 = 1 << 20;

#[derive(Clone)]
pub struct Value {
    pub(crate) ty: Type,
    pub(crate) address: Option<u64>,
    pub(crate) bits: Option<BitField>,
    pub(crate) contents: Contents,
}

#[derive(Clone, Copy)]
pub struct BitField {
    /// Within the value's first byte.
    pub shift: u64,
    pub width: u64,
}

#[derive(Clone)]
pub enum Contents {
    /// At its address, and not read yet.
    InMemory,
    Held {
        whole: Rc<Held>,
        offset: u64,
    },
    OptimizedOut,
    /// A register that a callee did not keep.
    NotSaved,
    Failed(Error),
}

#[derive(Clone, Default)]
pub struct Held {
    pub bytes: Vec<u8>,
    /// For each byte, its bits that have a value.
    pub known: Vec<u8>,
    pub implicit_pointers: Vec<ImplicitPointer>,
}

/// A pointer that has no address, as what it points to is not in memory.
#[derive(Clone)]
pub struct ImplicitPointer {
    /// Where it lies among the held bytes.
    pub position: u64,
    /// gcc loses it when it splits the debug information.
    pub variable: Option<Variable>,
    pub offset: i64,
}

impl Value {
    /// A `long`.
    pub fn integer(value: i64) -> Self {
        Self::from_integer(Type::integer(8, true, false), value.into())
    }

    /// A `void *`.
    pub fn pointer(address: u64) -> Self {
        Self::from_integer(Type::void().pointer(), address.into())
    }

    /// The bytes of memory that it occupies.
    pub fn address(&self) -> Option<Range> {
        Some(Range::new(self.address?, self.span().ok()?))
    }

    /// Whether any part of it has a value. It may still lie at a bad address.
    pub fn is_available(&self) -> bool {
        match &self.contents {
            Contents::InMemory => true,
            Contents::Held { .. } => {
                let is_known =
                    |known: &[u8]| known.is_empty() || known.iter().any(|bits| *bits != 0);
                self.held().is_some_and(|(_, known)| is_known(known)) || self.has_implicit_pointer()
            }
            _ => false,
        }
    }

    pub fn is_void(&self) -> bool {
        matches!(self.ty.shape(), Kind::Void)
    }

    /// A lazy value of this type at this address, to read again later.
    pub fn at_same_place(&self) -> Option<Value> {
        self.address.map(|_| Self { contents: Contents::InMemory, ..self.clone() })
    }

    pub(crate) fn new(ty: Type, contents: Contents) -> Self {
        Self { ty, address: None, bits: None, contents }
    }

    pub(crate) fn at(ty: Type, address: u64) -> Self {
        Self { ty, address: Some(address), bits: None, contents: Contents::InMemory }
    }

    pub(crate) fn from_held(ty: Type, held: Held) -> Self {
        Self::new(ty, Contents::Held { whole: Rc::new(held), offset: 0 })
    }

    pub(crate) fn from_bytes(ty: Type, bytes: Vec<u8>) -> Self {
        let known = vec![0xff; bytes.len()];
        Self::from_held(ty, Held { bytes, known, implicit_pointers: Vec::new() })
    }

    /// Keeps the bits that fit.
    pub(crate) fn from_integer(ty: Type, value: i128) -> Self {
        Self::from_bytes(ty, value.to_le_bytes().into())
    }

    pub(crate) fn from_float(ty: Type, value: f64) -> Self {
        let bits = match ty.shape() {
            Kind::Float(format) => floats::encode(*format, value),
            _ => 0,
        };
        Self::from_integer(ty, bits as i128)
    }

    pub(crate) fn void() -> Self {
        Self::from_bytes(Type::void(), vec![0])
    }

    pub(crate) fn with_type(&self, ty: Type) -> Self {
        Self { ty, ..self.clone() }
    }

    /// What lies `offset` bytes into it.
    pub(crate) fn part(&self, ty: Type, offset: u64) -> Self {
        let mut part = Self { ty, bits: None, ..self.clone() };
        part.address = self.address.map(|address| address.wrapping_add(offset));
        if let Contents::Held { offset: start, .. } = &mut part.contents {
            *start = start.wrapping_add(offset);
            // A flexible array reaches past the bytes that were detached.
            if part.address.is_some() && part.held().is_none() {
                part.contents = Contents::InMemory;
            }
        }
        part
    }

    pub(crate) fn bit_field(&self, ty: Type, offset: u64, width: u64) -> Self {
        let bytes = Type::char().array((offset % 8 + width).div_ceil(8));
        let bits = Some(BitField { shift: offset % 8, width });
        Self { ty, bits, ..self.part(bytes, offset / 8) }
    }

    /// How many bytes hold it.
    pub(crate) fn span(&self) -> Result<u64> {
        self.bits.map_or_else(|| self.ty.size(), |bits| Ok((bits.shift + bits.width).div_ceil(8)))
    }

    /// Its bytes, and which of their bits are known.
    pub(crate) fn held(&self) -> Option<(&[u8], &[u8])> {
        let Contents::Held { whole, offset } = &self.contents else { return None };
        let range = *offset as usize..offset.checked_add(self.span().ok()?)? as usize;
        Some((whole.bytes.get(range.clone())?, whole.known.get(range)?))
    }

    /// Whether none of its bits is optimised out.
    pub(crate) fn is_whole(&self) -> bool {
        let Some((_, known)) = self.held() else {
            return matches!(self.contents, Contents::InMemory);
        };
        match (self.bits, self.ty.shape()) {
            (Some(bits), _) => (bits.shift..bits.shift + bits.width).all(|bit| bit_of(known, bit)),
            (None, Kind::Float(crate::types::FloatFormat::Extended)) => {
                known.iter().take(10).all(|bits| *bits == 0xff)
            }
            (None, _) => known.iter().all(|bits| *bits == 0xff),
        }
    }

    pub(crate) fn implicit_pointer(&self) -> Option<&ImplicitPointer> {
        let Contents::Held { whole, offset } = &self.contents else { return None };
        self.ty.pointee()?;
        whole.implicit_pointers.iter().find(|pointer| pointer.position == *offset)
    }

    fn has_implicit_pointer(&self) -> bool {
        let Contents::Held { whole, offset } = &self.contents else { return false };
        let range = Range::new(*offset, self.span().unwrap_or(0));
        whole.implicit_pointers.iter().any(|pointer| range.contains(pointer.position))
    }
}

pub fn bit_of(bytes: &[u8], index: u64) -> bool {
    bytes.get((index / 8) as usize).is_some_and(|byte| byte >> (index % 8) & 1 != 0)
}

/// Of the first 16 bytes, with zeros above.
pub fn integer_from(bytes: &[u8]) -> i128 {
    bytes.iter().take(16).rev().fold(0, |value, byte| value << 8 | i128::from(*byte))
}

/// Keeps this many low bits. An unsigned 128-bit number can come out negative.
pub fn extend(value: i128, bits: u64, is_signed: bool) -> i128 {
    let unused = 128u64.saturating_sub(bits) as u32;
    let high = value.unbounded_shl(unused);
    if is_signed {
        high.unbounded_shr(unused)
    } else {
        (high as u128).unbounded_shr(unused) as i128
    }
}
