//! Characters and strings, escaped so that nothing in them can steer a terminal.

use super::{MAX_ELEMENTS, MAX_REPEATS, Printer};
use crate::Result;
use crate::library::Text;
use crate::types::{Kind, Type};
use crate::value::integer_from;

/// Of the units of one array or string that are looked at. Runs make it more than are shown.
pub(super) const MAX_UNITS: u64 = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Character(char),
    /// It encodes no character.
    Invalid(u32),
}

fn is_harmless(character: char) -> bool {
    !retake_symbols::steers_terminal(character)
}

/// For text that is not a string of the program, such as a name from its debug information.
pub fn harmless(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if is_harmless(character) {
            out.push(character)
        } else {
            escape(Unit::Character(character), '"', &mut out)
        }
    }
    out
}

fn escape(unit: Unit, quote: char, out: &mut String) {
    match unit {
        Unit::Character(character) if character == quote || character == '\\' => {
            out.extend(['\\', character])
        }
        Unit::Character(character) if is_harmless(character) => out.push(character),
        Unit::Character(character @ '\x07'..='\r') => {
            out.extend(['\\', b"abtnvfr"[character as usize - 7].into()])
        }
        Unit::Character(character) => {
            character
                .encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| escape(Unit::Invalid(byte.into()), quote, out));
        }
        Unit::Invalid(code @ ..0o1000) => out.push_str(&format!("\\{code:03o}")),
        Unit::Invalid(code) => out.push_str(&format!("\\x{code:x}")),
    }
}

/// Whether an array of these is a string.
pub(super) fn is_textual(ty: &Type) -> bool {
    !ty.is_rust()
        && (ty.is_character()
            || (is_wide_typedef(ty) && ty.is_integral() && ty.known_size() == Some(4)))
}

/// C has `wchar_t` only as a typedef.
fn is_wide_typedef(ty: &Type) -> bool {
    match ty.kind() {
        Kind::Qualified(_, inner) | Kind::Alias(inner) => {
            ty.name() == Some("wchar_t") || is_wide_typedef(inner)
        }
        _ => false,
    }
}

fn prefix(ty: &Type) -> &'static str {
    match ty.known_size() {
        _ if ty.is_rust() => "",
        Some(2) => "u",
        Some(4) if ty.bare().name() == Some("char32_t") => "U",
        Some(4) => "L",
        _ => "",
    }
}

fn decode(bytes: &[u8], ty: &Type) -> Vec<Unit> {
    let size = ty.known_size().unwrap_or(1).clamp(1, 4) as usize;
    let codes = bytes.chunks_exact(size).map(|unit| integer_from(unit) as u32);
    match size {
        1 => bytes
            .utf8_chunks()
            .flat_map(|chunk| {
                let invalid = chunk.invalid().iter().map(|byte| Unit::Invalid((*byte).into()));
                chunk.valid().chars().map(Unit::Character).chain(invalid)
            })
            .collect(),
        2 => char::decode_utf16(codes.map(|code| code as u16))
            .map(|unit| {
                unit.map_or_else(
                    |error| Unit::Invalid(error.unpaired_surrogate().into()),
                    Unit::Character,
                )
            })
            .collect(),
        _ => codes
            .map(|code| char::from_u32(code).map_or(Unit::Invalid(code), Unit::Character))
            .collect(),
    }
}

/// In single quotes.
pub(super) fn character(code: i128, ty: &Type) -> String {
    let size = ty.known_size().unwrap_or(1).min(4) as usize;
    let mut out = format!("{}'", prefix(ty));
    decode(&code.to_le_bytes()[..size], ty)
        .into_iter()
        .for_each(|unit| escape(unit, '\'', &mut out));
    out + "'"
}

impl Printer<'_, '_> {
    /// `is_cut` says that the string goes on after `bytes`.
    pub(super) fn quoted(&mut self, bytes: &[u8], ty: &Type, mut is_cut: bool) {
        let units = decode(bytes, ty);
        let (mut segments, mut literal, mut shown) = (Vec::new(), String::new(), 0);
        let close = |literal: &mut String, segments: &mut Vec<String>| {
            segments.extend(
                (!literal.is_empty())
                    .then(|| format!("{}\"{}\"", prefix(ty), std::mem::take(literal))),
            );
        };
        for run in units.chunk_by(|a, b| a == b) {
            if shown >= MAX_ELEMENTS {
                is_cut = true;
                break;
            }
            if run.len() as u64 > MAX_REPEATS {
                close(&mut literal, &mut segments);
                let mut segment = format!("{}'", prefix(ty));
                escape(run[0], '\'', &mut segment);
                segments.push(format!("{segment}' <repeats {} times>", run.len()));
                shown += MAX_REPEATS;
            } else {
                run.iter().for_each(|unit| escape(*unit, '"', &mut literal));
                shown += run.len() as u64;
            }
        }
        close(&mut literal, &mut segments);
        self.write(if segments.is_empty() {
            format!("{}\"\"", prefix(ty))
        } else {
            segments.join(", ")
        });
        self.write(if is_cut { "..." } else { "" });
    }

    pub(super) fn terminated_text(&mut self, address: u64, ty: &Type) {
        let size = ty.known_size().unwrap_or(1).max(1);
        let (bytes, error) = self.context.terminated(address, size, MAX_ELEMENTS + 1);
        let shown = &bytes[..bytes.len().min((MAX_ELEMENTS * size) as usize)];
        if !bytes.is_empty() || error.is_none() {
            self.quoted(shown, ty, shown.len() < bytes.len());
        }
        if let Some(error) = error.filter(|_| shown.len() == bytes.len()) {
            self.write(format!("<error: {error}>"));
        }
    }

    pub(super) fn counted_text(&mut self, text: &Text) -> Result<()> {
        let mut read =
            |length: u64| self.context.bytes_of(&text.start.part(text.unit.array(length), 0));
        let bytes =
            read(text.length.min(MAX_UNITS)).or_else(|_| read(text.length.min(MAX_ELEMENTS)))?;
        self.quoted(&bytes, &text.unit, bytes.len() as u64 / text.unit.size()? < text.length);
        Ok(())
    }
}
