//! Turns what a trace holds into text. A trace may come from a stranger, so none of its bytes
//! may reach a terminal as a command.

use retake_debugger::source::symbols::steers_terminal;
use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

/// One line, with `\n` or `\x1b` in place of control characters and of bytes that are not UTF-8.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    let escape =
        |text: &mut String, bytes: &[u8]| text.extend(bytes.escape_ascii().map(char::from));
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_terminal(character) {
                escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

/// The same, but lines and tabs stay as they are.
pub fn escaped_lines(bytes: &[u8]) -> String {
    let is_kept = |byte: &u8| matches!(byte, b'\n' | b'\t');
    let parts = bytes.split_inclusive(is_kept).map(|part| match part.split_last() {
        Some((last, rest)) if is_kept(last) => format!("{}{}", escaped(rest), char::from(*last)),
        _ => escaped(part),
    });
    parts.collect()
}

/// A command line that bash would split into the same words.
pub fn command_line(words: &[Vec<u8>]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}

fn shell_word(word: &[u8]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    match str::from_utf8(word) {
        Ok(word) if !word.is_empty() && word.chars().all(is_plain) => word.into(),
        Ok(word) if !word.contains(|c| c == '\'' || steers_terminal(c)) => format!("'{word}'"),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

/// At most `limit` characters of `text`, ending in `...` if there were more.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit.saturating_sub(3)).chain("...".chars()).collect(),
        None => text.into(),
    }
}

/// The one of `names` that `word` is likeliest to be a slip for.
pub fn nearest<'n>(word: &str, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let scored = names.map(|name| (strsim::damerau_levenshtein(word, name), name));
    let close =
        scored.filter(|(distance, name)| *distance <= (name.len().max(word.len()) / 3).max(1));
    close.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Indented JSON. `serde_json` escapes only the controls of ASCII, so this does the others.
pub fn json(value: &impl serde::Serialize) -> std::io::Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if character != '\n' && steers_terminal(character) {
            write!(text, "\\u{:04x}", u32::from(character)).map_err(std::io::Error::other)?;
        } else {
            text.push(character);
        }
    }
    Ok(text)
}

/// Such as `512 B` or `1.4 MB`.
pub fn size(bytes: u64) -> String {
    let mut value = bytes as f64;
    let mut shown = format!("{bytes} B");
    for unit in ["kB", "MB", "GB", "TB"] {
        if value < 999.95 {
            break;
        }
        value /= 1000.0;
        shown = format!("{value:.1} {unit}");
    }
    shown
}

/// Bytes, from such as `500M`, `1.5GB` or `64MiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == prefix);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number @ 0.0..), Some(power)) => Ok((number * f64::powi(base, power as i32)) as u64),
        _ => Err("give a size such as 500M, 1.5G or 64MiB".into()),
    }
}

/// A bare number is in seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration
        .filter(|it| !it.is_zero())
        .ok_or("give a time above zero, such as 90, 0.5 or 10m".into())
}

/// Nanoseconds since 1970 in RFC 3339, in UTC and to the millisecond.
pub fn time(nanoseconds: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(nanoseconds)).to_string()
}

/// The same for people, to the second: `2026-03-01 09:30:00`.
pub fn short_time(nanoseconds: u64) -> String {
    time(nanoseconds)[.."2026-03-01T09:30:00".len()].replace('T', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reaches_the_terminal_raw() {
        assert_eq!(escaped(b"a\x1b[2J\n\xff\xc3\xa9"), r"a\x1b[2J\n\xffé");
        assert_eq!(escaped("\u{9b}\u{202e}"), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(json(&"\x1b\x7f\u{9b}\né").unwrap(), r#""\u001b\u007f\u009b\né""#);
    }

    #[test]
    fn bash_reads_a_command_line_back() {
        let words = [&b"plain"[..], b"", b"a b", b"it's", b"$HOME\\", b"\x1b1\n\xff\"", b"~*"];
        let line = command_line(&words.map(Vec::from));
        assert!(line.starts_with("plain '' 'a b' "));
        let script = format!(r"printf '%s\0' {line}");
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn numbers_read_well_at_their_limits() {
        assert_eq!([999, 1000, 999_999].map(size), ["999 B", "1.0 kB", "1.0 MB"]);
        assert_eq!(["7", "1.5 kB", "2MiB"].map(parse_size), [Ok(7), Ok(1500), Ok(2 << 20)]);
        assert!(["", "-1", "1x", "M"].iter().all(|text| parse_size(text).is_err()));
        assert_eq!(short_time(u64::MAX), "2554-07-21 23:34:33");
        assert_eq!([5, 6].map(|limit| shortened("éééééé", limit)), ["éé...", "éééééé"]);
    }
}
