//! `x`: memory as numbers, strings or instructions.

use super::{Outcome, Prompt, modifiers, refuse};
use retake_debugger::Error;

const MAX_COUNT: u64 = 1 << 20;
const MAX_STRING: usize = 200;

/// What `x` does if it is not told otherwise.
#[derive(Clone, Copy)]
pub struct Examining {
    count: u64,
    format: char,
    size: usize,
    next: Option<u64>,
}

impl Default for Examining {
    fn default() -> Self {
        Self { count: 1, format: 'x', size: 4, next: None }
    }
}

impl Examining {
    fn with(self, letters: &str) -> Result<Self, Error> {
        let (digits, letters) =
            letters.split_at(letters.find(char::is_alphabetic).unwrap_or(letters.len()));
        let count = if digits.is_empty() {
            Some(1)
        } else {
            digits.parse().ok().filter(|it| *it <= MAX_COUNT)
        };
        let Some(count) = count else {
            return refuse(format!("The count must be from 0 to {MAX_COUNT}."));
        };
        let (mut format, mut size) = (self.format, None);
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => size = Some(1 << power),
                None if "xotducafzsi".contains(letter) => format = letter,
                None => {
                    return refuse(format!(
                        "Undefined output format \"{letter}\"; `help x` has the letters."
                    ));
                }
            }
        }
        let size = match format {
            'a' => 8,
            'c' => size.unwrap_or(1),
            'f' => size.or(Some(self.size)).filter(|size| *size >= 4).unwrap_or(8),
            _ => size.unwrap_or(self.size),
        };
        Ok(Self { count, format, size, next: self.next })
    }
}

pub fn examine(prompt: &mut Prompt, text: &str) -> Outcome {
    let (letters, expression) = modifiers(text);
    let address = match prompt.examining.next {
        _ if !expression.is_empty() => prompt.session.address_of(expression)?,
        Some(next) => next,
        None => return refuse("Argument required: give an address."),
    };
    let letters = if text.is_empty() { prompt.examining.count.to_string() } else { letters.into() };
    show(prompt, &letters, address)
}

pub fn show(prompt: &mut Prompt, letters: &str, mut address: u64) -> Outcome {
    let how = prompt.examining.with(letters)?;
    let mut left = how.count;
    while left > 0 && !prompt.is_over() {
        prompt.session.debugger.check_interrupt()?;
        let (label, mut start) = (format!("{address:#x}{}:", prompt.symbolic(address)?), "");
        let (text, units, length) = match how.format {
            's' => string_at(prompt, address),
            'i' => {
                start = if address == prompt.session.selected_frame()?.registers.pc {
                    "=> "
                } else {
                    "   "
                };
                let instruction = prompt.instructions(address, 16, 1)?.pop();
                instruction.map_or((String::new(), 0, 0), |it| (it.text, 1, it.length.into()))
            }
            _ => numbers_at(prompt, address, how, left)?,
        };
        if units == 0 {
            return refuse(format!("Cannot access memory at address {address:#x}"));
        }
        prompt.say(format!("{start}{label}\t{text}"));
        (address, left) = (address.wrapping_add(length as u64), left - units);
        prompt.examining = Examining { next: Some(address), ..how };
    }
    Ok(())
}

/// As C would write it.
fn character(byte: u8) -> String {
    match byte {
        b'"' => "\"".into(),
        b' '..=b'~' | b'\n' | b'\r' | b'\t' => byte.escape_ascii().to_string(),
        _ => format!("\\{byte:03o}"),
    }
}

/// Each of these returns one line, with how many units and bytes it shows.
fn string_at(prompt: &mut Prompt, address: u64) -> (String, u64, usize) {
    let bytes = prompt.session.read(address, MAX_STRING);
    let end = bytes.iter().position(|byte| *byte == 0);
    let text: String = bytes[..end.unwrap_or(bytes.len())]
        .utf8_chunks()
        .map(|chunk| {
            let valid = chunk.valid().replace('\\', "\\\\").replace('"', "\\\"");
            crate::text::escaped([valid.as_bytes(), chunk.invalid()].concat())
        })
        .collect();
    let rest = if end.is_some() { "" } else { "..." };
    (
        format!("\"{text}\"{rest}"),
        (!bytes.is_empty()).into(),
        end.map_or(bytes.len(), |end| end + 1),
    )
}

fn numbers_at(
    prompt: &mut Prompt,
    address: u64,
    how: Examining,
    left: u64,
) -> Result<(String, u64, usize), Error> {
    let columns = match how.size {
        8 => 2,
        4 => 4,
        _ => 8,
    };
    let (bytes, mut cells) =
        (prompt.session.read(address, how.size * left.min(columns) as usize), Vec::new());
    for unit in bytes.chunks_exact(how.size) {
        let (value, bits) =
            (unit.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)), 8 * how.size);
        let signed = (value << (64 - bits)) as i64 >> (64 - bits);
        cells.push(match how.format {
            'd' => signed.to_string(),
            'u' => value.to_string(),
            'o' if value == 0 => "0".into(),
            'o' => format!("0{value:o}"),
            't' => format!("{value:0bits$b}"),
            'c' => format!("{signed} '{}'", character(value as u8)),
            'a' => format!("{value:#x}{}", prompt.symbolic(value)?),
            'f' if how.size == 4 => format!("{:?}", f32::from_bits(value as u32)),
            'f' => format!("{:?}", f64::from_bits(value)),
            _ => format!("0x{value:0digits$x}", digits = bits / 4),
        });
    }
    Ok((cells.join("\t"), cells.len() as u64, cells.len() * how.size))
}
