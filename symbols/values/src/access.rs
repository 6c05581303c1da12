//! Reads values, and goes from a value to its parts and to what it points to.

use crate::types::{Count, Kind, Member, Position, Type};
use crate::value::{Contents, MAX_HELD, bit_of, extend, integer_from};
use crate::{Context, Error, Result, Value, floats};

/// Of a string that is read whole.
const MAX_TEXT: u64 = 1 << 20;

pub fn unreadable(address: u64) -> Error {
    Error(format!("Cannot access memory at address {address:#x}"))
}

impl Context<'_> {
    /// Reads the value's own bytes now, so that it survives a motion. It keeps its address. One
    /// of more than 1 MiB stays lazy.
    pub fn detach(&mut self, value: &Value) -> Value {
        let (Contents::InMemory, Some(address), false) =
            (&value.contents, value.address, value.ty.is_function())
        else {
            return value.clone();
        };
        let Some(span) = value.span().ok().filter(|span| *span <= MAX_HELD) else {
            return value.clone();
        };
        let contents = match self.read(address, span) {
            Ok(bytes) => Value::from_bytes(value.ty.clone(), bytes).contents,
            Err(error) => Contents::Failed(error),
        };
        Value { contents, ..value.clone() }
    }

    /// A bit field's are extended to the size of its type.
    pub fn bytes_of(&mut self, value: &Value) -> Result<Vec<u8>> {
        let bytes = match (&value.contents, value.address) {
            (Contents::Failed(error), _) => return Err(error.clone()),
            (Contents::NotSaved, _) => fail!("The register was not saved in this frame."),
            (Contents::InMemory, Some(address)) => self.read(address, value.span()?)?,
            _ if value.implicit_pointer().is_some() => {
                fail!("The pointer has no address: it is optimized out.")
            }
            _ => match value.held().filter(|_| value.is_whole()) {
                Some((bytes, _)) => bytes.to_vec(),
                None => fail!("value has been optimized out"),
            },
        };
        let Some(bits) = value.bits else { return Ok(bytes) };
        let raw = (0..bits.width)
            .fold(0, |raw, bit| raw | i128::from(bit_of(&bytes, bits.shift + bit)) << bit);
        let extended = extend(raw, bits.width, value.ty.is_signed()).to_le_bytes();
        Ok(extended[..value.ty.size()?.min(16) as usize].into())
    }

    /// The bytes of a C string, a `std::string`, a `&str` or a `String`, up to 1 MiB.
    pub fn as_text(&mut self, value: &Value) -> Option<Vec<u8>> {
        self.text_of(value).ok()?
    }

    /// `None` if it is no kind of string.
    pub(crate) fn text_of(&mut self, value: &Value) -> Result<Option<Vec<u8>>> {
        let value = self.referent(value)?;
        let is_byte = |ty: &Type| ty.is_character() && ty.known_size() == Some(1);
        match value.ty.shape() {
            Kind::Pointer(target) if is_byte(target) => {
                let address = self.word_of(&value)?;
                match self.terminated(address, 1, MAX_TEXT) {
                    (_, Some(error)) => Err(error),
                    (bytes, None) => Ok(Some(bytes)),
                }
            }
            Kind::Array { element, .. } if is_byte(element) => {
                let mut bytes = self.bytes_of(&value)?;
                bytes.truncate(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
                Ok(Some(bytes))
            }
            _ => {
                let value = self.through_rust_pointers(value)?;
                match self.view(&value)? {
                    Some(crate::library::View::Text(text)) if text.unit.known_size() == Some(1) => {
                        let length = text.length.min(MAX_TEXT);
                        self.bytes_of(&text.start.with_type(text.unit.array(length))).map(Some)
                    }
                    _ => Ok(None),
                }
            }
        }
    }

    pub(crate) fn read(&mut self, address: u64, length: u64) -> Result<Vec<u8>> {
        if length > MAX_HELD {
            fail!(
                "The value has {length} bytes, and at most {MAX_HELD} are read at once. Name a part of it."
            );
        }
        match self.read_some(address, length) {
            bytes if bytes.len() as u64 == length => Ok(bytes),
            bytes => Err(unreadable(address.wrapping_add(bytes.len() as u64))),
        }
    }

    pub(crate) fn read_some(&mut self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(u64::MAX - address) as usize];
        let count = if bytes.is_empty() { 0 } else { self.target.read(address, &mut bytes) };
        bytes.truncate(count);
        bytes
    }

    pub(crate) fn word_at(&mut self, address: u64) -> Result<u64> {
        Ok(integer_from(&self.read(address, 8)?) as u64)
    }

    /// Up to `limit` units before a zero one, and what went wrong after them.
    pub(crate) fn terminated(
        &mut self,
        address: u64,
        unit: u64,
        limit: u64,
    ) -> (Vec<u8>, Option<Error>) {
        let mut text = Vec::new();
        while (text.len() as u64) < limit * unit {
            let next = address.wrapping_add(text.len() as u64);
            let wanted = (limit * unit - text.len() as u64).min(256);
            let chunk = self.read_some(next, wanted);
            for character in chunk.chunks_exact(unit as usize) {
                if character.iter().all(|byte| *byte == 0) {
                    return (text, None);
                }
                text.extend(character);
            }
            if (chunk.len() as u64) < wanted {
                return (text, Some(unreadable(next.wrapping_add(chunk.len() as u64))));
            }
        }
        (text, None)
    }

    /// Its bits, extended as its type says.
    pub(crate) fn integer_of(&mut self, value: &Value) -> Result<i128> {
        let bytes = self.bytes_of(value)?;
        Ok(extend(integer_from(&bytes), bytes.len() as u64 * 8, value.ty.is_signed()))
    }

    pub(crate) fn word_of(&mut self, value: &Value) -> Result<u64> {
        Ok(self.integer_of(value)? as u64)
    }

    /// Of a float or an integer.
    pub(crate) fn float_of(&mut self, value: &Value) -> Result<f64> {
        let bits = self.integer_of(value)?;
        Ok(match value.ty.shape() {
            Kind::Float(format) => floats::decode(*format, bits as u128),
            _ if value.ty.is_signed() => bits as f64,
            _ => bits as u128 as f64,
        })
    }

    /// What a pointer or a reference leads to.
    pub(crate) fn follow(&mut self, pointer: &Value) -> Result<Value> {
        let Some(target) = pointer.ty.pointee() else {
            fail!("Attempt to take contents of a non-pointer value.");
        };
        if let Some(implicit) = pointer.implicit_pointer() {
            return Ok(match &implicit.variable {
                Some(variable) => {
                    self.value_of(variable).part(target.clone(), implicit.offset as u64)
                }
                None => Value::new(target.clone(), Contents::OptimizedOut),
            });
        }
        Ok(Value::at(target.clone(), self.word_of(pointer)?))
    }

    /// The value itself, unless it is a C++ reference.
    pub(crate) fn referent(&mut self, value: &Value) -> Result<Value> {
        if value.ty.is_reference() { self.follow(value) } else { Ok(value.clone()) }
    }

    /// Follows Rust's thin references and boxes, as its comparisons do.
    pub(crate) fn through_rust_pointers(&mut self, mut value: Value) -> Result<Value> {
        while value.ty.is_rust_reference() {
            value = self.follow(&value)?;
        }
        Ok(value)
    }

    pub(crate) fn member(&mut self, record: &Value, member: &Member) -> Result<Value> {
        let ty = member.ty.clone();
        match (&member.position, &member.die) {
            (Position::Bytes(offset), _) => Ok(record.part(ty, *offset)),
            (Position::Bits { offset, width }, _) => Ok(record.bit_field(ty, *offset, *width)),
            (Position::Computed(expression), Some(die)) => {
                let Some(object) = record.address else {
                    fail!("A virtual base is found only for an object in memory.");
                };
                let address = self.member_address(die, expression, object)?;
                Ok(record.part(ty, address.wrapping_sub(object)))
            }
            (_, die) => Ok(match die.as_ref().and_then(|die| self.defined(die, 0)) {
                Some(variable) => self.value_here(&variable),
                None => Value::new(ty, Contents::OptimizedOut),
            }),
        }
    }

    pub(crate) fn along(&mut self, record: &Value, path: &[&Member]) -> Result<Value> {
        path.iter().try_fold(record.clone(), |value, member| self.member(&value, member))
    }

    /// The payload of a Rust enum, as a struct that is named after the variant.
    pub(crate) fn active_variant(&mut self, value: &Value) -> Result<Option<Value>> {
        let Some(variants) = value.ty.variants() else { return Ok(None) };
        let chosen = match &variants.discriminant {
            Some(member) => {
                let discriminant = self.member(value, member)?;
                let (actual, bits) =
                    (self.integer_of(&discriminant)?, member.ty.size()?.min(16) * 8);
                let is_actual = |stated: i128| extend(stated ^ actual, bits, false) == 0;
                let stated =
                    variants.cases.iter().find(|(stated, _)| stated.is_some_and(is_actual));
                stated.or(variants.cases.iter().find(|(stated, _)| stated.is_none()))
            }
            None => variants.cases.first(),
        };
        match chosen {
            Some((_, member)) => self.member(value, member).map(Some),
            None => fail!("The enum holds none of its variants."),
        }
    }

    /// As in C, an index past the end is allowed where the array is in memory.
    pub(crate) fn element(&mut self, array: &Value, index: i64) -> Result<Value> {
        let Kind::Array { element, count } = array.ty.shape() else {
            fail!("cannot subscript something of type `{}'", array.ty);
        };
        let count = if let Count::Fixed(count) = count { *count } else { 0 };
        if (array.address.is_none() || array.ty.is_rust()) && index as u64 >= count {
            fail!("Index {index} is out of bounds: the length is {count}.");
        }
        Ok(array.part(element.clone(), (index as u64).wrapping_mul(element.size()?)))
    }
}

impl Type {
    /// A thin `&T`, `&mut T` or `Box<T>`, as opposed to a raw pointer.
    pub(crate) fn is_rust_reference(&self) -> bool {
        let name = || self.bare().name().unwrap_or_default();
        self.is_rust() && self.is_pointer() && (name().starts_with('&') || self.is_box())
    }

    pub(crate) fn behind_rust_references(&self) -> &Type {
        self.pointee()
            .filter(|_| self.is_rust_reference())
            .map_or(self, Type::behind_rust_references)
    }

    pub(crate) fn enumerator(&self, name: &str) -> Option<i128> {
        let Kind::Enum { enumerators, .. } = self.shape() else { return None };
        enumerators.iter().find(|(known, _)| known == name).map(|(_, value)| *value)
    }

    pub(crate) fn is_box(&self) -> bool {
        self.is_rust()
            && self.bare().name().is_some_and(|name| name.starts_with("alloc::boxed::Box<"))
    }
}
