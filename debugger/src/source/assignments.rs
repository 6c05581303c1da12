//! Reads from the source which statements assign to a variable.
//!
//! A compiler can drop every trace of an assignment, as for the counter of a loop that it has
//! rewritten. A value from before such a statement is no longer the variable's.

use super::Session;
use retake_symbols::{Function, Language, Scope, Statement};

/// The part of a line, between semicolons, that holds `column`. Column 0 stands for all of it.
fn clause(line: &str, column: u32) -> &str {
    let line = line.split("//").next().unwrap_or(line).split("/*").next().unwrap_or(line);
    let Some(at) = (column as usize).checked_sub(1).filter(|at| line.is_char_boundary(*at)) else {
        return line;
    };
    let start = line[..at].rfind(';').map_or(0, |it| it + 1);
    line[start..].split(';').next().unwrap_or(line)
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn assigns(code: &str, name: &str, language: Language) -> bool {
    code.match_indices(name).any(|(at, _)| {
        let (before, after) = (&code[..at], &code[at + name.len()..]);
        let is_whole = !before.ends_with(is_word_part) && !after.starts_with(is_word_part);
        let before = before.trim_end();
        let is_member =
            before.ends_with("->") || (before.ends_with('.') && !before.ends_with(".."));
        // `*p = 1` leaves `p` alone, and `int *p = q` does not.
        let is_through = before
            .strip_suffix('*')
            .is_some_and(|it| !it.trim_end_matches([' ', '*']).ends_with(is_word_part));
        // To assign to a member is to change the whole.
        let after = after.trim_start_matches(|it| is_word_part(it) || it == '.').trim_start();
        let operator = after.trim_start_matches(['+', '-', '*', '/', '%', '&', '|', '^']);
        let operator =
            operator.strip_prefix("<<").or(operator.strip_prefix(">>")).unwrap_or(operator);
        let is_set =
            operator.starts_with('=') && !operator.starts_with("==") && !operator.starts_with("=>");
        let is_counted = ["++", "--"].iter().any(|it| {
            after.starts_with(it) || (before.ends_with(it) && !after.starts_with(['-', '[']))
        });
        let is_lent = match language {
            Language::Rust => {
                before.ends_with("mut") || before.ends_with("let") || after.starts_with("in ")
            }
            _ => {
                before.strip_suffix('&').is_some_and(|it| it.trim_end().ends_with(['(', ',']))
                    && after.starts_with([',', ')'])
            }
        };
        is_whole && !is_member && ((is_set && !is_through) || is_counted || is_lent)
    })
}

impl Session<'_> {
    /// The statements of the last of `scopes` that read as if they assign to `name`, each with
    /// whether it also calls something.
    pub(super) fn assignments<'f>(
        &self,
        function: &'f Function,
        scopes: &[Scope],
        name: &str,
    ) -> Vec<(&'f Statement, bool)> {
        let language = scopes.last().map_or(Language::Other, Scope::language);
        let own = function.statements().iter().filter(|it| *it.scopes == *scopes);
        let judge = |statement: &'f Statement| {
            let source = self.sources.text(&statement.line.file).ok()?;
            let code = clause(
                source.lines.get(statement.line.number.checked_sub(1)? as usize)?,
                statement.line.column,
            );
            assigns(code, name, language)
                .then(|| (statement, code.rsplit('=').next().is_some_and(|it| it.contains('('))))
        };
        own.filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assignments_are_told_from_uses() {
        let sets = [
            "i = 1",
            "int i=0",
            "++i)",
            "a[i++] = 0",
            "i <<= 2",
            "i.x += 1",
            "char *i = p",
            "f(a, &i)",
            "*i++ = 0",
        ];
        let uses = [
            "i == 1", "i <= n", "i >= n", "i != 0", "a[i] = 0", "p->i = 1", "s.i = 1", "*i = 0",
            "in = i", "i->x = 1", "a && i", "++i->x",
        ];
        assert_eq!(sets.map(|it| assigns(it, "i", Language::C)), [true; 9]);
        assert_eq!(uses.map(|it| assigns(it, "i", Language::C)), [false; 12]);
        assert!(["for i in 0..n {", "let i: u8 = 0", "f(&mut i)"].iter().all(|it| assigns(
            it,
            "i",
            Language::Rust
        )));
        assert!(!["i => 1", "f(&i)", "for j in 0..i {"].iter().any(|it| assigns(
            it,
            "i",
            Language::Rust
        )));
        let head = "for (i = 0; i < n; i++) // i = 9";
        assert_eq!(
            [6, 15, 21].map(|column| clause(head, column)),
            ["for (i = 0", " i < n", " i++) "]
        );
    }
}
