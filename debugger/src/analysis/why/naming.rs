//! Finds what the source calls a value, by trying the expressions that its line mentions.

use super::atlas::own_level;
use super::chain::NamedValue;
use super::contexts::frames;
use crate::Error;
use crate::source::{Effort, Session, StackFrame};
use retake_symbols::{Language, Line};
use retake_trace_format::{Range, TaskId};
use retake_values::{Context, Style, Value, Wanted};

const MAX_LINE: usize = 400;
const MAX_TEXT: usize = 60;
const MAX_OPERANDS: usize = 3;
/// An element is looked for among this many.
const MAX_INDEX: u64 = 1 << 24;

/// A variable with the members and elements that follow it, such as `node->items[i].key`.
#[derive(Debug, Default, PartialEq, Eq)]
struct Mention {
    /// Each is longer than the one before.
    forms: Vec<String>,
    /// Those of them that an index follows.
    arrays: Vec<String>,
    is_assigned: bool,
}

fn identifier_length(text: &str) -> usize {
    text.find(|it: char| !(it.is_alphanumeric() || it == '_')).unwrap_or(text.len())
}

fn index_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let is_end = |it: char| {
        depth += i32::from(it == '[') - i32::from(it == ']');
        depth == 0
    };
    let inner = &text[..text.find(is_end)?];
    let has_effect = ["(", "++", "--", "="].iter().any(|it| inner.contains(it));
    (!has_effect).then_some(inner.len() + 1)
}

fn mention_at(line: &str, start: usize) -> Mention {
    let (mut mention, mut end) = (Mention::default(), start + identifier_length(&line[start..]));
    loop {
        let (form, rest) = (&line[start..end], &line[end..]);
        if rest.starts_with('(') || (rest.starts_with('!') && !rest.starts_with("!=")) {
            break;
        }
        mention.forms.extend((!rest.starts_with("::")).then(|| form.into()));
        mention.arrays.extend(rest.starts_with('[').then(|| form.into()));
        let member = ["->", "::", "."].iter().find_map(|it| rest.strip_prefix(it));
        end += match member.map(|name| (rest.len() - name.len(), identifier_length(name))) {
            Some((sign, name @ 1..)) => sign + name,
            _ => match rest.starts_with('[').then(|| index_length(rest)).flatten() {
                Some(length) => length,
                None => break,
            },
        };
    }
    let (before, rest) = (line[..start].trim_end(), line[end..].trim_start());
    let is_typed = before.ends_with("let") || before.ends_with("let mut");
    mention.is_assigned = is_typed || (rest.starts_with('=') && !rest.starts_with("=="));
    // After a name, a star declares a pointer or multiplies.
    let is_operator = |before: &str| {
        before.ends_with("return")
            || !before.ends_with(|it: char| it.is_alphanumeric() || "_,)]*".contains(it))
    };
    if line[..start].strip_suffix('*').map(str::trim_end).is_some_and(is_operator) {
        mention.forms.extend(mention.forms.last().map(|form| format!("*{form}")));
    }
    mention
}

fn mentions(line: &str) -> Vec<Mention> {
    let line = line.split("//").next().and_then(|it| it.split("/*").next()).unwrap_or_default();
    let (mut found, mut is_quoted) = (Vec::new(), false);
    for (start, letter) in line.char_indices().take(MAX_LINE) {
        let before = &line[..start];
        is_quoted ^= letter == '"' && !before.ends_with('\\');
        let is_inner = before.ends_with(|it: char| it.is_alphanumeric() || it == '_')
            || (["->", "::", "."].iter().any(|it| before.ends_with(it)) && !before.ends_with(".."));
        if !is_quoted && !is_inner && (letter.is_alphabetic() || letter == '_') {
            found.push(mention_at(line, start));
        }
    }
    found.retain(|it| !it.forms.is_empty());
    found
}

pub fn source_of(session: &Session, line: &Line) -> Option<String> {
    let text = session.sources.text(&line.file).ok()?;
    text.lines.get((line.number as usize).checked_sub(1)?).cloned()
}

/// Looking for a keyword or a macro would have all debug information indexed.
fn is_variable(context: &Context, name: &str) -> bool {
    let is_rust = context.scopes.last().is_some_and(|it| it.language() == Language::Rust);
    let is_static =
        |symbol: &retake_symbols::Symbol| context.program.function_at(symbol.range.start).is_none();
    context.is_local(name)
        || (is_rust && !name.contains(char::is_lowercase))
        || context.program.symbols_named(name).iter().any(is_static)
}

fn text_of(context: &mut Context, value: &Value) -> Option<String> {
    context.check(value).ok().filter(|()| value.is_available())?;
    let text = context.render(value, Style { is_nested: true, ..Style::default() });
    // A pointer's text goes on with what it points to.
    let text = text.split(" <error").next().unwrap_or_default();
    match text.char_indices().nth(MAX_TEXT) {
        _ if text.starts_with("<error") || text.contains("<optimized out>") => None,
        Some((end, _)) => Some(format!("{}...", &text[..end])),
        None => Some(text.into()),
    }
}

/// The user's innermost frame at the current moment, and what its line mentions.
pub struct Namer {
    frame: StackFrame,
    mentions: Vec<Mention>,
}

impl Namer {
    pub fn new(
        session: &mut Session,
        task: TaskId,
        line: Option<&Line>,
    ) -> Result<Option<Self>, Error> {
        let program = session.program()?;
        let own = frames(session, task)?.iter().enumerate().find_map(|(depth, frame)| {
            let scopes = program.scopes_at(frame.lookup_pc());
            let (level, _) = own_level(&program, &scopes, frame.lookup_pc())?;
            Some((depth, scopes[..level].into()))
        });
        let (depth, scopes) = own.unwrap_or_default();
        let Some(frame) = session.bare_frame(task, depth, scopes)? else { return Ok(None) };
        let mut mentions =
            mentions(&line.and_then(|it| source_of(session, it)).unwrap_or_default());
        session.inspect(&frame, Effort::None, |context| {
            mentions.retain(|it| is_variable(context, &it.forms[0]));
            Ok(())
        })?;
        Ok(Some(Self { frame, mentions }))
    }

    fn look<T>(
        &self,
        session: &mut Session,
        look: impl FnOnce(&mut Context) -> Option<T>,
    ) -> Option<T> {
        session.inspect(&self.frame, Effort::None, |context| Ok(look(context))).ok().flatten()
    }

    /// The smallest thing that overlaps `range`, with its name. That is not one of its characters
    /// if a string `is_text_whole`.
    pub fn at(
        &self,
        session: &mut Session,
        range: Range,
        is_text_whole: bool,
    ) -> Option<(String, Value)> {
        self.look(session, |context| {
            let mut names: Vec<_> = self.mentions.iter().flat_map(|it| it.forms.clone()).collect();
            for array in self.mentions.iter().flat_map(|it| &it.arrays) {
                let first =
                    context.evaluate(&format!("{array}[0]")).ok().and_then(|it| it.address());
                let index =
                    first.and_then(|it| range.start.checked_sub(it.start)?.checked_div(it.length));
                names.extend(
                    index.filter(|it| *it < MAX_INDEX).map(|index| format!("{array}[{index}]")),
                );
            }
            let variables = context.locals().into_iter().chain(context.arguments());
            names.extend(variables.map(|it| it.name()));
            let symbol = context.program.symbol_at(range.start).map(|it| it.name);
            names.extend(symbol.filter(|_| !context.scopes.is_empty()));
            let found = names.into_iter().filter_map(|name| {
                let value = context.evaluate(&name).ok()?.at_same_place()?;
                let own = value.address().filter(|it| it.overlaps(range))?;
                Some((own.length.max(range.length), name, value))
            });
            let found = found.min_by_key(|(size, ..)| *size);
            let mut is_text =
                |value: &Value| text_of(context, value).is_some_and(|it| it.starts_with('"'));
            match found {
                Some((size, name, value))
                    if size <= range.length.max(8) || (is_text_whole && is_text(&value)) =>
                {
                    Some((name, value))
                }
                _ => self.member_at(context, range).or(found.map(|(_, name, value)| (name, value))),
            }
        })
    }

    /// The member or element that holds `range`, by any way from the frame's variables.
    fn member_at(&self, context: &mut Context, range: Range) -> Option<(String, Value)> {
        let globals: &Vec<_> = &self.mentions.iter().map(|it| it.forms[0].clone()).collect();
        let wanted = Wanted { address: range.start, block: None, globals, is_whole: &|_| false };
        let name = context.name_address(&wanted)?.text;
        let value = context.evaluate(&name).ok()?.at_same_place()?;
        let is_it = value.address().is_some_and(|it| it.contains(range.start) && it.length <= 16);
        is_it.then_some((name, value))
    }

    /// As it is at the current moment.
    pub fn text(&self, session: &mut Session, value: &Value) -> Option<String> {
        self.look(session, |context| text_of(context, value))
    }

    /// What the line reads, as far as it can be shown.
    pub fn operands(&self, session: &mut Session) -> Vec<NamedValue> {
        let mut shown: Vec<NamedValue> = Vec::new();
        for mention in &self.mentions {
            let mut forms = mention.forms.iter().rev().skip(mention.is_assigned.into());
            let found = self.look(session, |context| {
                forms.find_map(|form| {
                    let value = context.evaluate(form).ok()?;
                    Some(NamedValue { name: Some(form.clone()), text: text_of(context, &value)? })
                })
            });
            shown.extend(found.filter(|it| shown.len() < MAX_OPERANDS && !shown.contains(it)));
        }
        shown
    }

    /// The variable that the line assigns to, if it holds these `bytes` now.
    pub fn assigned(&self, session: &mut Session, bytes: &[u8]) -> Option<NamedValue> {
        self.look(session, |context| {
            self.mentions.iter().find_map(|mention| {
                let name = mention.forms.first().filter(|_| mention.is_assigned)?;
                let value = context.evaluate(name).ok()?;
                context
                    .bytes_of(&value)
                    .ok()
                    .filter(|own| !own.is_empty() && bytes.starts_with(own))?;
                Some(NamedValue { name: Some(name.clone()), text: text_of(context, &value)? })
            })
        })
    }

    /// Of the local variable with which `name` begins.
    pub fn declaration(&self, session: &mut Session, name: &str) -> Option<Line> {
        let name = &name[..identifier_length(name)];
        self.look(session, |context| {
            context.locals().iter().find(|it| it.name() == name)?.declared()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_line_mentions() {
        let found = mentions(r#"*out = é->items[i + 1].key + f("x y", a[n++], v.len()); // z"#);
        let forms: Vec<_> = found.iter().map(|it| it.forms.join(" | ")).collect();
        let long = "é | é->items | é->items[i + 1] | é->items[i + 1].key";
        assert_eq!(forms, ["out | *out", long, "i", "a", "n", "v"]);
        assert_eq!(found.iter().map(|it| it.is_assigned).position(|it| !it), Some(1));
        assert_eq!(found[3].arrays, ["a"]);
    }
}
