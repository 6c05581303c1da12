//! Small changes to bytes and text, which favour the values at which parsers break.

use fastrand::Rng;
use retake_runtime::layout::{RESERVED, USER_END};

pub fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())]
}

/// One of the words in `words`.
pub fn word<'a>(dice: &mut Rng, words: &'a str) -> &'a str {
    pick(dice, &words.split_whitespace().collect::<Vec<_>>())
}

/// Something near `old`, or at an edge.
pub fn number(dice: &mut Rng, old: u64) -> u64 {
    let power = 1u64 << pick(dice, &[7, 8, 12, 15, 16, 20, 31, 32, 47, 56, 63]);
    match dice.u8(..10) {
        0 | 1 => dice.u64(..20),
        2 => old.wrapping_add(pick(dice, &[1, u64::MAX, 4096, 4096u64.wrapping_neg()])),
        3 => old ^ 1 << dice.u8(..64),
        4 => power,
        5 => power - 1,
        6 => pick(dice, &[u64::MAX, u64::MAX - 1, u64::MAX - 7, u64::MAX - 4095]),
        7 => pick(dice, &[RESERVED.start - 4096, RESERVED.end(), USER_END]),
        _ => dice.u64(..) >> dice.u8(..64),
    }
}

pub fn bytes(dice: &mut Rng, bytes: &mut Vec<u8>) {
    let at = dice.usize(..=bytes.len());
    let span = at..bytes.len().min(at + dice.usize(1..9));
    let new = match dice.u8(..12) {
        0 => return bytes.truncate(at),
        1 => Vec::new(),
        2 => bytes[span.clone()].repeat(pick(dice, &[2, 3, 200])),
        3..=5 => vec![pick(dice, &[0, 0x1b, 0x7f, 0x80, 0xff]); span.len()],
        _ => span.clone().map(|_| dice.u8(..)).collect(),
    };
    bytes.splice(span, new);
}

/// Changes one field of a postcard body and keeps the rest aligned, so that it mostly still decodes.
pub fn varint(dice: &mut Rng, body: &mut Vec<u8>) {
    let fields: Vec<_> = body.split_inclusive(|byte| *byte < 0x80).collect();
    if fields.is_empty() {
        return;
    }
    // Data, which is of less interest, comes last.
    let index = dice.usize(..fields.len().min(pick(&mut dice.clone(), &[6, 20, usize::MAX])));
    let start: usize = fields[..index].iter().map(|it| it.len()).sum();
    let old = fields[index].iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
    let span = start..start + fields[index].len();
    body.splice(span, postcard::to_allocvec(&number(dice, old)).unwrap());
}

/// Changes a number or a few characters, or brings in one of `words`.
pub fn text(dice: &mut Rng, text: &str, words: &str) -> String {
    const ODD: [&str; 12] =
        ["", " ", "é", "İ", "\u{1f980}", "\u{feff}", "\u{202e}", "\x1b[2J", "\t", "\\", "\"", "'"];
    let mut characters: Vec<_> = text.chars().collect();
    let at = dice.usize(..=characters.len());
    let mut end = characters.len().min(at + dice.usize(..3));
    let new = match dice.u8(..8) {
        0 | 1 => {
            end = at + characters[at..].iter().take_while(|it| it.is_ascii_hexdigit()).count();
            let value = number(dice, 1);
            if dice.bool() { value.to_string() } else { format!("{value:x}") }
        }
        2 => pick(dice, &ODD).into(),
        3 => char::from(dice.u8(b' '..=b'~')).into(),
        4 => word(dice, words).repeat(pick(dice, &[2, 2, 3, 300])),
        _ => word(dice, words).into(),
    };
    characters.splice(at..end, new.chars());
    characters.into_iter().collect()
}

/// Up to `most` changes, and perhaps none.
pub fn some_text(dice: &mut Rng, original: &str, words: &str, most: usize) -> String {
    (0..dice.usize(..=most)).fold(original.into(), |so_far, _| text(dice, &so_far, words))
}
