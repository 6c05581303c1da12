//! Completes the name at the end of an expression.

use crate::evaluate::MAX_INDIRECTIONS;
use crate::print::harmless;
use crate::syntax::is_word_part;
use crate::types::Type;
use crate::{Context, Value, Variable};

impl Context<'_> {
    /// Each is the whole text, with a local or, after `.` or `->`, a member at its end.
    pub fn complete(&mut self, text: &str, limit: usize) -> Vec<String> {
        let (before, prefix) = text.split_at(text.trim_end_matches(is_word_part).len());
        let mut names = match before.strip_suffix('.').or_else(|| before.strip_suffix("->")) {
            Some(object) => self.members_of(last_operand(object)).unwrap_or_default(),
            None => {
                let mut names: Vec<_> =
                    self.locals().iter().chain(&self.arguments()).map(Variable::name).collect();
                names.extend(
                    self.local("this").and_then(|_| self.members_of("this")).unwrap_or_default(),
                );
                names
            }
        };
        names.retain(|name| name.starts_with(prefix) && name.chars().all(is_word_part));
        names.sort();
        names.dedup();
        names.iter().take(limit).map(|name| harmless(&format!("{before}{name}"))).collect()
    }

    fn members_of(&mut self, object: &str) -> Option<Vec<String>> {
        let mut value = self.dry_value(&self.parse(object).ok()?).ok()?;
        for _ in 0..MAX_INDIRECTIONS {
            value = match (self.inside(&value), value.ty.pointee()) {
                (Ok(Some(inner)), _) => inner,
                (_, Some(target)) => Value::at(target.clone(), 0),
                _ => break,
            };
        }
        let record = self.active_variant(&value).ok().flatten().unwrap_or(value);
        Some(member_names(&record.ty))
    }
}

fn member_names(ty: &Type) -> Vec<String> {
    let names = std::cell::RefCell::new(Vec::new());
    ty.search(
        |member| member.is_base || member.name.is_none(),
        |member| {
            names.borrow_mut().extend(member.name.as_ref().map(|_| member.label().to_string()));
            false
        },
    );
    names.into_inner()
}

/// The `b[i].c` of `a + b[i].c`.
fn last_operand(text: &str) -> &str {
    let mut depth = 0u32;
    for (index, character) in text.char_indices().rev() {
        let is_arrow =
            text[index..].starts_with("->") || (character == '>' && text[..index].ends_with('-'));
        match character {
            ')' | ']' => depth += 1,
            '(' | '[' if depth > 0 => depth -= 1,
            _ if depth > 0 || is_arrow || is_word_part(character) || ".:$".contains(character) => {}
            _ => return &text[index + character.len_utf8()..],
        }
    }
    text
}
