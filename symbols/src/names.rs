//! Demangling, and matching what a user types against qualified names.

use std::fmt::{self, Write};

use crate::text::printable;

/// Longer names are neither demangled nor matched by their parts.
pub const LENGTH_LIMIT: usize = 16 << 10;
/// How deeply `<<A as B>::C as D>` is taken apart.
const NESTING_LIMIT: usize = 4;
pub const ANONYMOUS_NAMESPACE: &str = "(anonymous namespace)";

/// A few bytes of back references can demangle to gigabytes.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LENGTH_LIMIT { Err(fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(raw: &[u8]) -> String {
    demangled(raw, &cpp_demangle::DemangleOptions::new().no_return_type())
}

/// The name of a function as a backtrace shows it: with no parameters.
pub fn function_name(raw: &[u8]) -> String {
    demangled(raw, &cpp_demangle::DemangleOptions::new().no_return_type().no_params())
}

fn demangled(raw: &[u8], options: &cpp_demangle::DemangleOptions) -> String {
    let mut text = Bounded(String::new());
    let is_demangled = if raw.len() > LENGTH_LIMIT {
        false
    } else if let Some(name) = as_rust(raw) {
        write!(text, "{name:#}").is_ok()
    } else {
        raw.starts_with(b"_Z")
            && cpp_demangle::Symbol::new(raw)
                .is_ok_and(|symbol| symbol.structured_demangle(&mut text, options).is_ok())
    };
    printable(if is_demangled { text.0.as_bytes() } else { raw })
}

fn as_rust(raw: &[u8]) -> Option<rustc_demangle::Demangle<'_>> {
    let text = str::from_utf8(raw).ok()?;
    // Without the hash, a C++ name in a namespace would pass for Rust's.
    let is_rust = text.starts_with("_R") || text.starts_with("_ZN") && text.contains("17h");
    rustc_demangle::try_demangle(text).ok().filter(|_| is_rust)
}

/// Splits `f.constprop.0` into the function and what the compiler added for a clone or piece.
pub fn split_clone(raw: &[u8]) -> (&[u8], &[u8]) {
    let is_dot = |at: usize| raw.get(at) == Some(&b'.');
    // Rust's older mangling writes `::` as two dots.
    let is_suffix = |&at: &usize| is_dot(at) && !is_dot(at - 1) && !is_dot(at + 1);
    raw.split_at((1..raw.len()).find(is_suffix).unwrap_or(raw.len()))
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80
}

/// The length of `operator<<` or the like at the start of `text`, or 0.
fn operator_length(text: &[u8]) -> usize {
    let Some(rest) = text.strip_prefix(b"operator") else { return 0 };
    if rest.first().is_none_or(|&byte| is_word(byte)) {
        return 0;
    }
    let sign = rest.trim_ascii_start();
    const LONG_SIGNS: &str = "<=> <<= >>= ->* () [] << >> <= >= -> < > ,";
    let length = match LONG_SIGNS.split(' ').find(|it| sign.starts_with(it.as_bytes())) {
        Some(found) => found.len(),
        // A conversion operator's type can be qualified.
        None if sign.first().is_some_and(|&byte| is_word(byte)) => {
            sign.iter().take_while(|byte| !b"(<".contains(byte)).count()
        }
        None => sign.iter().take_while(|byte| b"+-*/%^&|~!=".contains(byte)).count(),
    };
    text.len() - sign.len() + length
}

/// The offsets of the bytes that are in no brackets and no operator's name, with opening brackets.
fn top_level(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    let (mut next, mut depth) = (0, 0usize);
    std::iter::from_fn(move || {
        loop {
            if next == 0 || !is_word(*bytes.get(next - 1)?) {
                next += operator_length(&bytes[next..]);
            }
            let (at, was_outside) = (next, depth == 0);
            match bytes.get(at)? {
                b'<' | b'(' | b'[' | b'{' => depth += 1,
                b'>' if at > 0 && bytes[at - 1] == b'-' => {}
                b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            next += 1;
            if was_outside {
                return Some(at);
            }
        }
    })
}

fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for at in top_level(text) {
        if at >= start && text.as_bytes()[at..].starts_with(separator.as_bytes()) {
            parts.push(text[start..at].trim());
            start = at + separator.len();
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// The part of a component by which it is indexed: no template arguments, tags or parameters.
pub fn stem(component: &[u8]) -> &[u8] {
    let start = operator_length(component).max(1).min(component.len());
    let length = component[start..].iter().take_while(|byte| !b"<[(".contains(byte)).count();
    let stem = component[..start + length].trim_ascii_end();
    // gcc calls `operator long` `operator long int`.
    stem.strip_suffix(b" int").filter(|rest| rest.contains(&b' ')).unwrap_or(stem)
}

fn unspaced(text: &[u8]) -> impl Iterator<Item = &u8> {
    text.iter().filter(|&&byte| byte != b' ')
}

/// The same for all names with one stem, however they are spaced.
pub fn key(component: &[u8]) -> u32 {
    hash(stem(component))
}

fn hash(stem: &[u8]) -> u32 {
    unspaced(stem).fold(0x811c_9dc5, |sum, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The words and signs of a type, in an order that makes `const char *` equal `char const*`.
pub fn type_words(text: &str) -> Vec<String> {
    let words = text.split(|it: char| it.is_ascii() && !is_word(it as u8));
    let mut words: Vec<_> = words.filter(|it| !it.is_empty()).map(str::to_owned).collect();
    if words.iter().any(|word| ["long", "short", "unsigned"].contains(&&word[..])) {
        words.retain(|word| word != "int");
    }
    words.extend(text.matches(['*', '&']).map(str::to_owned));
    words.sort();
    words
}

#[derive(Clone)]
struct Component {
    stem: String,
    /// Template arguments, in their brackets.
    arguments: String,
    /// For `<Type as Trait>`, the type and then the trait.
    implementation: Vec<Name>,
}

impl Component {
    fn parse(text: &str, depth: usize) -> Self {
        let inner = text.strip_prefix('<').and_then(|it| it.strip_suffix('>'));
        let sides = match inner.filter(|_| depth < NESTING_LIMIT) {
            None => Vec::new(),
            Some(inner) => match inner.strip_prefix("impl ") {
                Some(rest) => split(rest, " for ").into_iter().rev().collect(),
                None => split(inner, " as "),
            },
        };
        let (stem, rest) = text.as_bytes().split_at(stem(text.as_bytes()).len());
        let arguments = memchr::memchr(b'<', rest).map_or(&[][..], |at| &rest[at..]);
        let squeezed = |text| printable(&unspaced(text).copied().collect::<Vec<_>>());
        Self {
            stem: squeezed(stem),
            arguments: if rest.starts_with(b"(") { String::new() } else { squeezed(arguments) },
            implementation: sides.iter().map(|side| Name::nested(side, depth + 1)).collect(),
        }
    }

    fn accepts(&self, found: &Self) -> bool {
        if !self.implementation.is_empty() {
            let mut sides = self.implementation.iter().zip(&found.implementation);
            return self.implementation.len() <= found.implementation.len()
                && sides.all(|(wanted, found)| wanted.is_suffix_of(found));
        }
        self.stem == found.stem
            && (self.arguments.is_empty()
                || self.arguments == found.arguments
                || self.arguments.len() <= found.arguments.len() + 8
                    && argument_words(&self.arguments) == argument_words(&found.arguments))
    }

    /// Namespaces that source code does not spell out.
    fn is_optional(&self) -> bool {
        ["(anonymousnamespace)", "__cxx11", "__1", "_V2"].contains(&&self.stem[..])
            || self.stem.starts_with("{impl#")
    }
}

/// Template arguments without their paths, so that `f<String>` is `f<alloc::string::String>`.
fn argument_words(arguments: &str) -> Vec<&str> {
    let parts = arguments.split_inclusive(['<', '>', ',']);
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}

/// A qualified name in C, C++ or Rust, with a parameter list if it has one.
#[derive(Clone)]
pub struct Name {
    components: Vec<Component>,
    /// The [`type_words`] of each.
    pub parameters: Option<Vec<Vec<String>>>,
    pub is_const: bool,
    is_rooted: bool,
}

impl Name {
    pub fn parse(text: &str) -> Self {
        Self::nested(&text[..text.floor_char_boundary(LENGTH_LIMIT)], 0)
    }

    fn nested(text: &str, depth: usize) -> Self {
        let mut parts = split(text.trim(), "::");
        let is_rooted = parts.len() > 1 && parts[0].is_empty();
        parts.drain(..usize::from(is_rooted));
        let (mut parameters, mut is_const) = (None, false);
        if let Some(last) = parts.last_mut()
            && let Some(open) = top_level(last).find(|&at| at > 0 && last.as_bytes()[at] == b'(')
            && let Some((list, after)) = last[open + 1..].rsplit_once(')')
        {
            let types = split(list, ",").into_iter().filter(|it| !["", "void"].contains(it));
            parameters = Some(types.map(type_words).collect());
            is_const = after.contains("const");
            *last = last[..open].trim_end();
        }
        let mut components: Vec<Component> = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let is_turbofish = part.starts_with('<') && !part.starts_with("<impl ");
            match components.last_mut().filter(|_| is_turbofish && index > 0) {
                Some(generic) => generic.arguments = part.replace(' ', ""),
                None => components.push(Component::parse(part, depth)),
            }
        }
        Self { components, parameters, is_const, is_rooted }
    }

    pub fn key(&self) -> u32 {
        hash(self.components.last().map_or("", |last| &last.stem).as_bytes())
    }

    /// An identifier that any mangling of this name contains, or nothing.
    pub fn identifier(&self) -> &str {
        let stems = self.components.iter().rev().map(|it| it.stem.trim_start_matches('~'));
        let is_spelled_out =
            |stem: &&str| stem.bytes().all(is_word) && !stem.starts_with("operator");
        stems.into_iter().find(is_spelled_out).filter(|&it| it != "std").unwrap_or("")
    }

    /// Whether it is one component, to be found in any namespace.
    pub fn is_bare(&self) -> bool {
        self.components.len() == 1 && !self.is_rooted
    }

    pub fn has_arguments(&self) -> bool {
        self.components.last().is_some_and(|last| !last.arguments.is_empty())
    }

    /// Whether the last components agree, which is a cheap first test.
    pub fn ends_like(&self, found: &Self) -> bool {
        self.components.last().zip(found.components.last()).is_some_and(|(a, b)| a.accepts(b))
    }

    pub fn is_suffix_of(&self, found: &Self) -> bool {
        ends_with(&found.components, &self.components, self.is_rooted)
    }

    pub fn is_all_of(&self, found: &Self) -> bool {
        ends_with(&found.components, &self.components, true)
    }

    pub fn accepts_parameters_of(&self, found: &Self) -> bool {
        self.parameters.is_none()
            || self.parameters == found.parameters && (found.is_const || !self.is_const)
    }
}

fn ends_with(mut found: &[Component], mut wanted: &[Component], is_whole: bool) -> bool {
    let full_length = wanted.len();
    while let Some(last_wanted) = wanted.last() {
        let Some((last, before)) = found.split_last() else { return false };
        if last_wanted.accepts(last) {
            wanted = &wanted[..wanted.len() - 1];
        } else if !last.implementation.is_empty() {
            let mut sides = last.implementation.iter();
            return wanted.len() < full_length
                && sides.any(|side| ends_with(&side.components, wanted, is_whole));
        } else if !last.is_optional() {
            return false;
        }
        found = before;
    }
    !is_whole || found.iter().all(Component::is_optional)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(wanted: &str, found: &str) -> bool {
        let (wanted, found) = (Name::parse(wanted), Name::parse(found));
        wanted.is_suffix_of(&found) && wanted.accepts_parameters_of(&found)
    }

    #[test]
    fn names_match_by_whole_components() {
        for (wanted, found) in [
            ("K::f", "ns::K<a::b>::f(int) const"),
            ("f(const char *, long)", "f(char const*, long int)"),
            ("f(void)", "f()"),
            ("::f", "(anonymous namespace)::f"),
            ("ns::name", "ns::name[abi:cxx11]()"),
            ("operator <", "K::operator< <int>(int)"),
            ("K::operator()", "K::operator()(int)"),
            ("operator ns::T", "K::operator ns::T() const"),
            ("twice::<String>", "a::twice<alloc::string::String>"),
            ("Square::area", "<a::Square as a::Shape>::area"),
            ("Shape::area", "a::<impl b::Shape for a::Square>::area"),
            ("<Square as Shape>::area", "<a::Square<T> as a::Shape>::area"),
            ("a::Square::new", "<a::Square<i32>>::new::<u8>"),
        ] {
            assert!(matches(wanted, found), "{wanted} in {found}");
        }
        for (wanted, found) in [
            ("s::f", "ns::f"),
            ("::f", "ns::f"),
            ("f(int)", "f(long)"),
            ("f() const", "f()"),
            ("f<int>", "f<long>"),
            ("operator<", "operator<<"),
            ("<Circle as Shape>::area", "<a::Square as a::Shape>::area"),
        ] {
            assert!(!matches(wanted, found), "{wanted} in {found}");
        }
    }

    #[test]
    fn any_text_parses() {
        let pieces = ["<", ">", "(", ")", "::", "operator", " as ", "é", "a", " ", "impl ", "-"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let length = random.usize(..12);
            let text: String = (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(matches(&text, &text), "{text}");
        }
        let deep = format!("{}a{}", "<".repeat(100_000), ">".repeat(100_000));
        assert!(!matches(&deep, "a"));
    }
}
