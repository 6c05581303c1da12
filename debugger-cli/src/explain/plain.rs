//! An explanation as lines of text. They are not escaped yet.

use super::model::{Claim, Explained, Section};
use crate::text;

const WIDTH: usize = 100;
const MAX_SUMMARY_LINES: usize = 3;
const FUNCTION_WIDTH: usize = 50;
const TEXT_WIDTH: usize = 200;
/// Of each side of an interleaving.
const COLUMN: usize = 52;

fn wrapped(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        let is_last = lines.len() == MAX_SUMMARY_LINES;
        match lines.last_mut() {
            Some(line) if is_last || line.len() + word.len() < WIDTH => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines.iter().map(|it| text::shortened(it, TEXT_WIDTH)).collect()
}

/// A file outside the checkout goes by its name alone.
fn place(claim: &Claim) -> Option<String> {
    let place = claim.place.as_ref()?;
    let name = place.file.rsplit('/').next().filter(|_| !place.in_checkout);
    Some(format!("{}:{}", name.unwrap_or(&place.file), place.line))
}

fn with_values(text: &str, claim: &Claim) -> String {
    let text = text::shortened(text, TEXT_WIDTH);
    claim.values.as_ref().map_or(text.clone(), |values| format!("{text}: {values}"))
}

fn source(claim: &Claim) -> String {
    claim.source.as_deref().unwrap_or_default().replace('\t', " ")
}

fn list(section: &Section, first: usize, lines: &mut Vec<String>) {
    for (claim, number) in section.claims.iter().zip(first..) {
        let function =
            claim.function.as_ref().map(|it| format!("in {}", text::shortened(it, FUNCTION_WIDTH)));
        let code: Vec<_> = place(claim).into_iter().chain(function).collect();
        let code = if code.is_empty() { String::new() } else { format!("{}: ", code.join(" ")) };
        let number = format!("#{number}");
        lines.push(format!(
            "{number:>4} {code}{}  [{}]",
            with_values(&claim.text, claim),
            claim.moment
        ));
        lines.extend(claim.source.as_ref().map(|_| format!("       | {}", source(claim))));
    }
}

/// The first actor is on the left, and any other on the right.
fn columns(section: &Section, first: usize, lines: &mut Vec<String>) {
    let left = section.claims.first().map_or("", |it| &it.actor);
    let right = section.claims.iter().map(|it| it.actor.as_str()).find(|it| *it != left);
    lines.push(format!("     {left:COLUMN$}{}", right.unwrap_or_default()));
    for (claim, number) in section.claims.iter().zip(first..) {
        let indent = " ".repeat(if claim.actor == left { 0 } else { COLUMN });
        let is_headed = claim.actor == left || Some(claim.actor.as_str()) == right;
        let action = claim.text.strip_prefix(&claim.actor).filter(|_| is_headed);
        let action = with_values(action.unwrap_or(&claim.text).trim_start(), claim);
        let place = place(claim).or(claim.function.clone()).unwrap_or_default();
        let number = format!("#{number}");
        lines.push(format!("{number:>4} {indent}{place} {action}  [{}]", claim.moment));
        lines.extend(claim.source.as_ref().map(|_| format!("     {indent}  | {}", source(claim))));
    }
}

/// At most 58 lines, by the limits of an explanation.
pub fn render(explained: &Explained) -> Vec<String> {
    let program = text::shortened(&explained.program, TEXT_WIDTH);
    let mut lines = vec![format!("Process {} ({program}) {}.", explained.pid, explained.ending)];
    lines.extend(body(explained));
    lines
}

pub fn body(explained: &Explained) -> Vec<String> {
    let (mut lines, mut number) = (wrapped(&explained.summary), 1);
    for section in &explained.sections {
        lines.extend([String::new(), format!("{}:", section.title)]);
        let lay_out = if section.is_interleaving { columns } else { list };
        lay_out(section, number, &mut lines);
        number += section.claims.len();
    }
    if !explained.notes.is_empty() {
        lines.push(String::new());
        lines.extend(explained.notes.iter().cloned());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use retake_debugger::analysis::explain::{MAX_CLAIMS, MAX_NOTES, MAX_SECTIONS};

    #[test]
    fn the_largest_explanation_fits() {
        let long = || "long ".repeat(500);
        let claim = |_| Claim {
            text: long(),
            values: None,
            location: None,
            function: Some(long()),
            source: Some("x;".into()),
            pid: 1,
            thread: 1,
            moment: "0:1:2".into(),
            actor: "thread 1".into(),
            place: None,
        };
        let section = |index| Section {
            title: "Title".into(),
            is_interleaving: true,
            claims: (index..MAX_CLAIMS).step_by(MAX_SECTIONS).map(claim).collect(),
        };
        let lines = render(&Explained {
            pid: 1,
            program: long(),
            ending: "ended".into(),
            cause: None,
            summary: long(),
            sections: (0..MAX_SECTIONS).map(section).collect(),
            notes: vec![String::new(); MAX_NOTES],
        });
        assert!(lines.len() <= 58, "{} lines", lines.len());
        assert!(lines[..4].iter().all(|it| it.len() < 2 * TEXT_WIDTH));
    }
}
