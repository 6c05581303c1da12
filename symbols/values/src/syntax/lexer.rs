//! Splits an expression into tokens.

use super::Expression;
use crate::{Error, Result};

const MAX_LENGTH: usize = 16 * 1024;
/// This also bounds the depth of the tree, and so of all recursion over it.
const MAX_TOKENS: usize = 1000;

/// Longest first.
const PUNCTUATION: [&str; 49] = [
    "<<=", ">>=", "..=", "->", "::", "..", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&",
    "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^",
    "~", "!", "<", ">", "=", "?", ":", ",", ".", "@", "(", ")", "[", "]", "{", "}", ";",
];

#[derive(Clone, Debug)]
pub enum Token {
    Literal(Expression),
    Word(String),
    /// A name in single quotes.
    Quoted(String),
    Punctuation(&'static str),
}

/// Each with the bytes of `text` that it came from.
pub fn tokens(text: &str, is_rust: bool) -> Result<Vec<(Token, std::ops::Range<usize>)>> {
    if text.len() > MAX_LENGTH {
        fail!(
            "The expression is longer than {MAX_LENGTH} bytes. Split it with convenience variables."
        );
    }
    let mut tokens: Vec<(Token, _)> = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if tokens.len() == MAX_TOKENS {
            fail!(
                "The expression has more than {MAX_TOKENS} tokens. Split it with convenience variables."
            );
        }
        let start = text.len() - rest.len();
        let token = next(&mut rest, tokens.last().map(|(token, _)| token), is_rust)?;
        tokens.push((token, start..text.len() - rest.len()));
        rest = rest.trim_start();
    }
    Ok(tokens)
}

fn take<'t>(rest: &mut &'t str, is_wanted: impl Fn(char) -> bool) -> &'t str {
    let taken;
    (taken, *rest) =
        rest.split_at(rest.find(|character| !is_wanted(character)).unwrap_or(rest.len()));
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

pub fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|character: char| character.is_ascii_digit())
}

fn next(rest: &mut &str, previous: Option<&Token>, is_rust: bool) -> Result<Token> {
    let follows_operand = !matches!(previous, None | Some(Token::Punctuation(_)))
        || matches!(previous, Some(Token::Punctuation(")" | "]")));
    if starts_with_digit(rest) && matches!(previous, Some(Token::Punctuation("." | "->"))) {
        return Ok(Token::Word(take(rest, |character| character.is_ascii_digit()).into()));
    }
    if starts_with_digit(rest)
        || (!follows_operand && rest.strip_prefix('.').is_some_and(starts_with_digit))
    {
        return number(rest, is_rust).map(Token::Literal);
    }
    if skip(rest, "$") {
        let name = take(rest, |character| is_word_part(character) || character == '$');
        return Ok(Token::Literal(Expression::Dollar(name.into())));
    }
    if skip(rest, "\"") || skip(rest, "b\"") {
        return Ok(Token::Literal(Expression::Text(quoted(rest, '"')?)));
    }
    let is_byte = skip(rest, "b'");
    if is_byte || skip(rest, "'") {
        let bytes = quoted(rest, '\'')?;
        let text = String::from_utf8_lossy(&bytes);
        return Ok(match (&bytes[..], &text.chars().collect::<Vec<_>>()[..]) {
            ([], _) => fail!("Empty character constant."),
            ([byte], _) if is_byte => Token::Literal(Expression::Byte(*byte)),
            ([byte], _) => Token::Literal(Expression::Character((*byte).into())),
            (_, [character]) => Token::Literal(Expression::Character((*character).into())),
            _ => Token::Quoted(text.into()),
        });
    }
    if rest.starts_with(is_word_part) {
        return Ok(Token::Word(take(rest, is_word_part).into()));
    }
    match PUNCTUATION.into_iter().find(|punctuation| skip(rest, punctuation)) {
        Some(punctuation) => Ok(Token::Punctuation(punctuation)),
        None => fail!("Invalid character '{}' in expression.", rest.chars().next().unwrap_or(' ')),
    }
}

fn quoted(rest: &mut &str, quote: char) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        bytes.extend(take(rest, |character| character != quote && character != '\\').bytes());
        if skip(rest, "\\") {
            escape(rest, &mut bytes)
                .ok_or_else(|| Error::new("Invalid escape sequence in expression."))?;
        } else if skip(rest, quote.encode_utf8(&mut [0; 4])) {
            return Ok(bytes);
        } else {
            fail!("Unterminated {} in expression.", if quote == '"' { "string" } else { "quote" });
        }
    }
}

fn escape(rest: &mut &str, bytes: &mut Vec<u8>) -> Option<()> {
    let digits = |rest: &mut &str, radix, most| {
        let digits;
        (digits, *rest) = rest
            .split_at(rest.chars().take(most).take_while(|digit| digit.is_digit(radix)).count());
        u32::from_str_radix(digits, radix).ok()
    };
    let mut push =
        |code| char::from_u32(code).map(|character| bytes.extend(character.to_string().bytes()));
    if skip(rest, "u{") {
        return push(digits(rest, 16, 6)?).filter(|()| skip(rest, "}"));
    }
    if skip(rest, "u") {
        return push(digits(rest, 16, 4)?);
    }
    let code = if skip(rest, "x") {
        digits(rest, 16, 2)?
    } else if starts_with_digit(rest) {
        digits(rest, 8, 3)?
    } else {
        let letter = rest.chars().next().filter(char::is_ascii)?;
        *rest = &rest[1..];
        match "abtnvfr".find(letter) {
            Some(index) => 7 + index as u32,
            None if letter == 'e' => 27,
            None => letter.into(),
        }
    };
    bytes.push(code.try_into().ok()?);
    Some(())
}

fn number(rest: &mut &str, is_rust: bool) -> Result<Expression> {
    let whole = *rest;
    let prefixes = [("0x", 16), ("0X", 16), ("0b", 2), ("0B", 2), ("0o", 8)];
    let radix =
        prefixes.into_iter().find(|(prefix, _)| skip(rest, prefix)).map_or(10, |(_, radix)| radix);
    let start = *rest;
    let is_digit = |character: char| character.is_digit(radix.max(10)) || character == '_';
    take(rest, is_digit);
    let mut is_float = radix == 10 && !rest.starts_with("..") && skip(rest, ".");
    take(rest, is_digit);
    let exponent =
        rest.strip_prefix(['e', 'E']).map(|after| after.strip_prefix(['+', '-']).unwrap_or(after));
    if let Some(exponent) = exponent.filter(|exponent| radix == 10 && starts_with_digit(exponent)) {
        (*rest, is_float) = (exponent, true);
        take(rest, is_digit);
    }
    let digits = start[..start.len() - rest.len()].replace('_', "");
    let suffix = take(rest, is_word_part).to_ascii_lowercase();
    let literal = if is_float || (radix == 10 && matches!(&*suffix, "f32" | "f64")) {
        float(&digits, &suffix)
    } else {
        integer(
            &digits,
            if radix == 10 && !is_rust && digits.starts_with('0') { 8 } else { radix },
            &suffix,
        )
    };
    literal.ok_or_else(|| {
        Error::new(format!("Invalid number \"{}\".", &whole[..whole.len() - rest.len()]))
    })
}

fn float(digits: &str, suffix: &str) -> Option<Expression> {
    let size = match suffix {
        "f" | "f32" => 4,
        "" | "f64" => 8,
        "l" => 16,
        _ => return None,
    };
    Some(Expression::Float { value: digits.parse().ok()?, size })
}

/// It gets the first type that holds it, as in C.
fn integer(digits: &str, radix: u32, suffix: &str) -> Option<Expression> {
    let value = u128::from_str_radix(digits, radix).ok()?;
    if let Some(ty) = crate::types::Type::rust_primitive(suffix).filter(|ty| ty.is_integral()) {
        return Some(Expression::Integer {
            value,
            size: ty.known_size()?,
            is_signed: ty.is_signed(),
        });
    }
    if !["", "u", "l", "ll", "ul", "lu", "ull", "llu"].contains(&suffix) {
        return None;
    }
    let suits = |(size, is_signed): &(u64, bool)| {
        let is_allowed = match is_signed {
            true => !suffix.contains('u'),
            false => suffix.contains('u') || radix != 10 || *size > 4,
        };
        let fits = value.unbounded_shr(*size as u32 * 8 - u32::from(*is_signed)) == 0;
        is_allowed && fits && (*size > 4 || !suffix.contains('l'))
    };
    let (size, is_signed) =
        [4, 8, 16].into_iter().flat_map(|size| [(size, true), (size, false)]).find(suits)?;
    Some(Expression::Integer { value, size, is_signed })
}
