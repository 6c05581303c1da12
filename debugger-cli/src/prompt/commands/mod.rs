//! What each command does, and the parsing that several share.

pub mod data;
pub mod help;
pub mod history;
pub mod info;
pub mod listing;
pub mod memory;
pub mod moving;
pub mod points;
pub mod races;
pub mod settings;
pub mod stack;
pub mod why;

use super::interpreter::{Outcome, Prompt, refuse};
use retake_debugger::Error;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// `what` is such as "a thread's number".
fn number<T: FromStr>(text: &str, what: &str) -> Result<T, Error> {
    text.trim().parse().or_else(|_| match text.trim() {
        "" => refuse(format!("Argument required: give {what}.")),
        text => refuse(format!("\"{text}\" is not {what}.")),
    })
}

/// 1, unless it is given.
fn count(text: &str) -> Result<u64, Error> {
    if text.is_empty() { Ok(1) } else { number(text, "a count") }
}

/// Such as `1 3-5`.
fn ranges(text: &str) -> Result<Vec<RangeInclusive<u32>>, Error> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
        range.map_or_else(
            || refuse(format!("\"{word}\" is not a number, or a range such as 2-4.")),
            |(a, b)| Ok(a..=b),
        )
    };
    text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).map(range).collect()
}

/// Those of `existing` that `text` names, or all if it is empty.
fn chosen(text: &str, existing: Vec<u32>, what: &str) -> Result<Vec<u32>, Error> {
    let ranges = ranges(text)?;
    match ranges.iter().find(|range| !existing.iter().any(|it| range.contains(it))) {
        Some(range) => refuse(format!("No {what} number {}.", range.start())),
        None => Ok(existing
            .into_iter()
            .filter(|it| ranges.is_empty() || ranges.iter().any(|range| range.contains(it)))
            .collect()),
    }
}

fn no_arguments(text: &str) -> Outcome {
    if text.is_empty() {
        Ok(())
    } else {
        refuse(format!("This command takes no argument, so \"{text}\" is too much."))
    }
}

fn required<'t>(text: &'t str, what: &str) -> Result<&'t str, Error> {
    if text.is_empty() { refuse(format!("Argument required: give {what}.")) } else { Ok(text) }
}

/// The first word, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// The letters after a leading slash, and the rest.
fn modifiers(text: &str) -> (&str, &str) {
    let Some(rest) = text.strip_prefix('/') else { return ("", text) };
    let end =
        rest.find(|it: char| !(it.is_ascii_alphanumeric() || it == '-')).unwrap_or(rest.len());
    (&rest[..end], rest[end..].trim_start())
}

/// Replaces `\n`, `\t`, `\"` and `\\`.
fn unescaped(text: &str) -> String {
    let parts = text
        .split("\\\\")
        .map(|part| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\""));
    parts.collect::<Vec<_>>().join("\\")
}

impl Prompt<'_> {
    /// Lines up the columns of `rows`.
    fn say_table(&self, rows: &[Vec<String>]) {
        let width = |column: usize| {
            let cells = rows
                .iter()
                .filter(|row| row.len() > column + 1)
                .map(|row| row[column].chars().count());
            cells.max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
        for row in rows {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell:width$}", width = *width.min(&200)));
            self.say(cells.collect::<Vec<_>>().join("  ").trim_end());
        }
    }

    /// Such as ` <main+12>`, or nothing.
    pub fn symbolic(&mut self, address: u64) -> Result<String, Error> {
        let symbol = self.session.program()?.symbol_at(address);
        Ok(symbol.map_or(String::new(), |symbol| match address.wrapping_sub(symbol.range.start) {
            0 => format!(" <{}>", symbol.name),
            offset => format!(" <{}+{offset}>", symbol.name),
        }))
    }
}
