//! Parses paths and the names of types, and tells a cast from an expression in brackets.

use super::lexer::{Token, is_word_part};
use super::parser::Parser;
use super::{Base, Derivation, Expression, TypeName};
use crate::Result;
use crate::names::Meaning;

const SPECIFIERS: [&str; 12] = [
    "void", "bool", "_Bool", "char", "short", "int", "long", "signed", "unsigned", "float",
    "double", "__int128",
];
const QUALIFIERS: [&str; 2] = ["const", "volatile"];
const TAGS: [&str; 4] = ["struct", "class", "union", "enum"];

impl Parser<'_, '_> {
    /// A name with its namespaces and template arguments, spelled as compilers do.
    pub(super) fn path(&mut self, is_type: bool) -> Result<String> {
        let mut path = String::from(if self.accept("::") { "::" } else { "" });
        loop {
            let Some(Token::Word(name) | Token::Quoted(name)) = self.peek(0) else {
                return Err(self.unexpected());
            };
            path.push_str(name);
            self.next += 1;
            let is_turbofish = self.spelling(1) == "<" && self.accept("::");
            if let Some(length) = self.template_length()
                && (is_type || is_turbofish || self.is_template_use(&path, length))
            {
                self.take_template(length, &mut path);
            }
            if !self.accept("::") {
                return Ok(path);
            }
            path.push_str("::");
        }
    }

    /// `a < b > (c)` is a comparison if `a` is a variable.
    fn is_template_use(&self, path: &str, length: usize) -> bool {
        let is_ended = self.peek(length).is_none() || self.spelling(length) == "(";
        let before = self.next.checked_sub(2).map(|before| &self.tokens[before].0);
        let is_member = matches!(before, Some(Token::Punctuation("." | "->")));
        let is_variable = || {
            self.context.meaning(path).is_ok_and(
                |meaning| !matches!(meaning, Meaning::Fixed(value) if value.ty.is_function()),
            )
        };
        self.spelling(length) == "::" || (is_ended && !is_member && !is_variable())
    }

    /// How many tokens the next `<...>` has, if they can be template arguments. Where the last is a
    /// `>>` that also closes something else, it is split.
    fn template_length(&mut self) -> Option<usize> {
        let (mut depth, mut brackets) = (0, 0);
        for ahead in 0.. {
            match (self.peek(ahead)?, self.spelling(ahead)) {
                (_, "<") => depth += 1,
                _ if ahead == 0 => break,
                (_, ">") => depth -= 1,
                (_, ">>") if depth > 1 => depth -= 2,
                (_, ">>") if self.is_in_named_cast() => {
                    let half = (Token::Punctuation(">"), self.tokens[self.next + ahead].1.clone());
                    self.tokens.splice(self.next + ahead..=self.next + ahead, [half.clone(), half]);
                    depth = 0;
                }
                (Token::Word(_) | Token::Literal(Expression::Integer { .. }), _) => {}
                (_, "(" | "[") => brackets += 1,
                (_, ")" | "]") if brackets > 0 => brackets -= 1,
                (_, "::" | "," | "*" | "&" | "-" | ";") => {}
                _ => break,
            }
            if depth == 0 {
                return (brackets == 0).then_some(ahead + 1);
            }
        }
        None
    }

    fn is_in_named_cast(&self) -> bool {
        let before = self.tokens[..self.next].iter().rev();
        let mut open =
            before.take_while(|(token, _)| !matches!(token, Token::Punctuation("(" | ">")));
        open.any(|(token, _)| matches!(token, Token::Word(word) if word.ends_with("_cast")))
    }

    fn take_template(&mut self, length: usize, path: &mut String) {
        for (token, span) in &self.tokens[self.next..self.next + length] {
            let text =
                if let Token::Punctuation(text) = token { text } else { &self.text[span.clone()] };
            for (index, character) in text.char_indices() {
                let are_words =
                    index == 0 && is_word_part(character) && path.ends_with(is_word_part);
                let are_closers =
                    character == '>' && path.ends_with('>') && !self.context.is_rust();
                if are_words || are_closers || path.ends_with([',', ';']) {
                    path.push(' ');
                }
                path.push(character);
            }
        }
        self.next += length;
    }

    pub(super) fn enclosed_type(&mut self, open: &str, close: &str) -> Result<Option<TypeName>> {
        if !self.accept(open) {
            return Ok(None);
        }
        let name = self.type_before(Some(close))?;
        self.next -= usize::from(name.is_none());
        Ok(name)
    }

    /// Takes a type and `end`, or the end of the text, if that is what comes next.
    pub(super) fn type_before(&mut self, end: Option<&str>) -> Result<Option<TypeName>> {
        let start = self.next;
        let is_rust_pointer =
            self.spelling(0) == "*" && matches!(self.spelling(1), "const" | "mut");
        let parsed = if is_rust_pointer || self.spelling(0) == "[" {
            self.rust_type()
        } else {
            self.c_type()
        };
        let is_ended = parsed.is_ok() && end.map_or(self.peek(0).is_none(), |end| self.accept(end));
        let name = parsed.ok().filter(|name| is_ended && (is_rust_pointer || self.is_type(name)));
        if name.is_none() {
            self.next = start;
        }
        Ok(name)
    }

    /// `(a)`, `(a[2])` and `(a(b))` can be either.
    fn is_type(&self, candidate: &TypeName) -> bool {
        let Base::Named { keyword: None, name } = &candidate.base else { return true };
        let is_certain = |derivation| {
            matches!(
                derivation,
                &Derivation::Pointer | &Derivation::Reference | &Derivation::Qualifier(_)
            )
        };
        if candidate.derivations.iter().any(is_certain) {
            return true;
        }
        let context = self.context;
        // C lets a struct and a variable or function share a name, as `stat` does.
        let is_hidden = |ty: crate::types::Type| {
            matches!(ty.kind(), crate::types::Kind::Record(_) | crate::types::Kind::Enum { .. })
                && ty.is_c()
                && context.meaning(name).is_ok()
        };
        !context.is_local(name)
            && !context.is_nearby_value(name)
            && context.type_named(name, None).is_some_and(|ty| !is_hidden(ty))
    }

    /// Rust can use C's keywords as names.
    fn keyword(&mut self, among: &[&'static str]) -> Option<&'static str> {
        let found = among.iter().find(|word| self.spelling(0) == **word)?;
        let is_variable = !matches!(self.context.language(), retake_symbols::Language::Cpp)
            && self.context.local(found).is_some();
        (!is_variable).then(|| self.next += 1).map(|()| *found)
    }

    pub(super) fn c_type(&mut self) -> Result<TypeName> {
        let (mut specifiers, mut named, mut derivations) = (Vec::new(), None, Vec::new());
        loop {
            if let Some(qualifier) = self.keyword(&QUALIFIERS) {
                derivations = vec![Derivation::Qualifier(qualifier)];
            } else if named.is_some() {
                break;
            } else if let Some(specifier) = self.keyword(&SPECIFIERS) {
                specifiers.push(specifier);
            } else if specifiers.is_empty() {
                let keyword = self.keyword(&TAGS);
                named = Some(Base::Named { keyword, name: self.path(true)? });
            } else {
                break;
            }
        }
        derivations.extend(self.nested(Self::declarator)?);
        if derivations.len() > 32 {
            return Err(self.unexpected());
        }
        Ok(TypeName { base: named.unwrap_or(Base::Keywords(specifiers)), derivations })
    }

    fn declarator(&mut self) -> Result<Vec<Derivation>> {
        let mut derivations = Vec::new();
        loop {
            derivations.push(match self.keyword(&QUALIFIERS) {
                Some(qualifier) => Derivation::Qualifier(qualifier),
                None if self.accept("*") => Derivation::Pointer,
                None if self.accept("&") || self.accept("&&") => Derivation::Reference,
                None => break,
            });
        }
        let mut inner = Vec::new();
        if matches!(self.spelling(1), "*" | "&") && self.accept("(") {
            inner = self.nested(Self::declarator)?;
            self.expect(")")?;
        }
        let first_suffix = derivations.len();
        loop {
            let suffix = if self.accept("[") {
                let count = self.count();
                self.expect("]").map(|()| Derivation::Array(count))?
            } else if !inner.is_empty() && self.accept("(") {
                Derivation::Function(self.parameters()?)
            } else {
                break;
            };
            derivations.insert(first_suffix, suffix);
        }
        derivations.extend(inner);
        Ok(derivations)
    }

    fn count(&mut self) -> Option<u64> {
        let Token::Literal(Expression::Integer { value, .. }) = self.peek(0)? else { return None };
        let count = u64::try_from(*value).ok()?;
        self.next += 1;
        Some(count)
    }

    fn parameters(&mut self) -> Result<Vec<TypeName>> {
        let mut parameters = Vec::new();
        while !self.accept(")") {
            if !parameters.is_empty() {
                self.expect(",")?;
            }
            parameters.push(self.c_type()?);
        }
        Ok(parameters)
    }

    pub(super) fn rust_type(&mut self) -> Result<TypeName> {
        if self.accept("*") || self.accept("&") {
            let _ = self.accept("const") || self.accept("mut");
            let mut name = self.nested(Self::rust_type)?;
            name.derivations.push(Derivation::Pointer);
            return Ok(name);
        }
        if self.accept("[") {
            let mut name = self.nested(Self::rust_type)?;
            self.expect(";")?;
            name.derivations.push(Derivation::Array(self.count()));
            return self.expect("]").map(|()| name);
        }
        let base = if self.accept("char") {
            Base::RustChar
        } else if self.accept("bool") {
            Base::Keywords(vec!["bool"])
        } else if self.spelling(0) == "(" && self.spelling(1) == ")" {
            self.next += 2;
            Base::Keywords(vec!["void"])
        } else {
            Base::Named { keyword: None, name: self.path(true)? }
        };
        Ok(TypeName { base, derivations: Vec::new() })
    }
}
