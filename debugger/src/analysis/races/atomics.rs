//! Tells from the source which plain moves are atomic loads and stores.
//!
//! In C an atomic operation leaves no trace in the debug information but its line. So a statement's
//! loads count as atomic if it names an atomic load or object, and its stores if it names an atomic
//! store. An assignment to an `_Atomic` object is a locked instruction, and needs no help.

use crate::analysis::naming::identifiers;
use crate::source::is_of_system;
use retake_symbols::{Die, Language, Line, Scope, SourceFile, Sources, gimli};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// How far a statement is followed from a line, in each direction.
const MAX_STATEMENT: usize = 6;
/// Of macros within macros, and of types and blocks within others.
const MAX_DEPTH: usize = 12;
/// Of the headers that are read for their macros.
const MAX_HEADERS: usize = 4000;
const MAX_FOLDERS: usize = 64;

/// Which of a statement's accesses may be atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    pub loads: bool,
    pub stores: bool,
}

impl Hints {
    pub const ALL: Self = Self { loads: true, stores: true };

    fn with(self, other: Self) -> Self {
        Self { loads: self.loads || other.loads, stores: self.stores || other.stores }
    }

    fn of_word(word: &str) -> Self {
        let lower = word.to_ascii_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
        if !has(&["atomic_", "__sync_", "load_acquire", "store_release"])
            || has(&["fence", "synchronize", "sig_atomic_t"])
        {
            return Self::default();
        }
        let stores =
            has(&["store", "clear", "release", "_init", "_write"]) || lower.ends_with("c_set");
        // A compare-and-swap loop begins with a plain load.
        Self { loads: !stores, stores }
    }
}

/// Whether the standard library implements its atomic types there.
pub fn is_atomic_header(line: &Line) -> bool {
    const FILES: [&str; 5] =
        ["atomic", "atomic_base.h", "atomic_futex.h", "cxx_atomic_impl.h", "c11.h"];
    let path = &line.file.path;
    path.ends_with("core/src/sync/atomic.rs")
        || FILES.iter().any(|file| path.ends_with(file)) && path.iter().any(|it| it == "c++")
}

/// The lines, with comments and the contents of literals left out.
fn without_comments(lines: &[String]) -> Vec<String> {
    let mut is_in_comment = false;
    let strip = |line: &String| {
        let (mut code, mut quote, mut characters) = (String::new(), None, line.chars().peekable());
        let keeps_literals = line.contains("asm") || line.contains("include");
        while let Some(character) = characters.next() {
            match (character, characters.peek(), quote) {
                ('*', Some('/'), _) if is_in_comment => is_in_comment = characters.next().is_none(),
                _ if is_in_comment => {}
                ('\\', Some(_), Some(_)) => drop(characters.next()),
                (_, _, Some(end)) => quote = Some(end).filter(|end| *end != character),
                ('/', Some('/'), _) => break,
                ('/', Some('*'), _) => is_in_comment = characters.next().is_some(),
                ('"' | '\'', ..) if !keeps_literals => quote = Some(character),
                _ => code.push(character),
            }
        }
        code.trim().to_owned()
    };
    lines.iter().map(strip).collect()
}

/// The lines of the statement that has the line at `index`.
fn statement(lines: &[String], index: usize) -> &[String] {
    let ends = |at: usize| lines[at].is_empty() || lines[at].ends_with([';', '{', '}']);
    let is_open = |text: &[String]| {
        let count = |it| text.iter().map(|line| line.matches(it).count()).sum::<usize>();
        count('(') > count(')')
    };
    let (mut first, mut last) = (index, index);
    while first > index.saturating_sub(MAX_STATEMENT) && !ends(first - 1) {
        first -= 1;
    }
    // The condition of an `if` or a loop without braces is a statement of its own.
    if let Some(head) = (first..index).rfind(|&at| {
        lines[at].ends_with(')') && !lines[at].starts_with('#') && !is_open(&lines[first..=at])
    }) && !lines[index].starts_with(|it: char| "&|?:+-=".contains(it))
    {
        first = head + 1;
    }
    while last + 1 < lines.len().min(index + MAX_STATEMENT)
        && !ends(last)
        && (!lines[last].ends_with(')') || is_open(&lines[first..=last]))
    {
        last += 1;
    }
    &lines[first..=last]
}

/// The names that one declaration gives to atomic objects or types. `types` are those known so far.
fn declared_atomic<'d>(declaration: &'d str, types: &HashSet<String>) -> Vec<&'d str> {
    let is_atomic = |word: &str| {
        let rest = word.strip_prefix("atomic_").map(|it| it.trim_start_matches('u'));
        let kinds =
            ["bool", "char", "schar", "short", "int", "long", "llong", "size_t", "ptrdiff_t"];
        word == "_Atomic"
            || types.contains(word)
            || rest.is_some_and(|rest| kinds.iter().any(|it| rest.starts_with(it)))
    };
    let parts = declaration.split(',').filter_map(|part| part.split(['=', '[']).next());
    let parts = parts.skip_while(|part| !identifiers(part).any(is_atomic));
    parts.filter_map(|part| identifiers(part).last()).collect()
}

#[derive(Default)]
pub struct Atomics {
    texts: HashMap<PathBuf, Option<Rc<[String]>>>,
    /// The words in all the definitions of each.
    macros: HashMap<String, BTreeSet<String>>,
    /// Where headers are looked for: the debug information does not name those with only macros.
    folders: Vec<PathBuf>,
    /// By unit: the variables and members that are atomic, or lead to what is.
    names: HashMap<Die, Rc<HashSet<String>>>,
    /// The same by the source's declarations, and the types. DWARF 4 cannot say that a type is atomic.
    declared: HashSet<String>,
    declared_types: HashSet<String>,
}

impl Atomics {
    /// `None` without the source. `function` has the line.
    pub fn hints(&mut self, sources: &Sources, function: &Scope, line: &Line) -> Option<Hints> {
        let lines = self.text(sources, &line.file, !is_of_system(line))?;
        let index = (line.number as usize).checked_sub(1).filter(|it| *it < lines.len())?;
        let words = statement(&lines, index).iter().flat_map(|line| identifiers(line));
        let mut words: BTreeSet<&str> = words.collect();
        let names = self.atomic_names(function);
        for _ in 0..MAX_DEPTH {
            let (count, bodies) = (words.len(), words.iter().filter_map(|it| self.macros.get(*it)));
            words.extend(bodies.flatten().map(String::as_str).collect::<Vec<_>>());
            if words.len() == count {
                break;
            }
        }
        let is_assembly = words.iter().any(|it| it.trim_matches('_') == "asm")
            && words.iter().any(|it| matches!(*it, "mov" | "movb" | "movw" | "movl" | "movq"));
        if is_assembly || words.contains("omp") && words.contains("atomic") {
            return Some(Hints::ALL);
        }
        let names = if names.is_empty() { &self.declared } else { &*names };
        let loads = words.iter().any(|word| names.contains(*word));
        Some(
            words.into_iter().map(Hints::of_word).fold(Hints { loads, stores: false }, Hints::with),
        )
    }

    fn text(&mut self, sources: &Sources, file: &SourceFile, is_own: bool) -> Option<Rc<[String]>> {
        if let Some(known) = self.texts.get(&file.path) {
            return known.clone();
        }
        let lines: Option<Rc<[_]>> =
            sources.text(file).ok().map(|it| without_comments(&it.lines).into());
        self.texts.insert(file.path.clone(), lines.clone());
        if let Some(lines) = lines.as_ref().filter(|_| is_own) {
            self.read_definitions(sources, &file.path, lines);
        }
        lines
    }

    fn read_definitions(&mut self, sources: &Sources, path: &Path, lines: &[String]) {
        let folders =
            path.ancestors().skip(1).take(3).flat_map(|it| [it.into(), it.join("include")]);
        let nearby: Vec<PathBuf> = folders.collect();
        for folder in &nearby {
            if self.folders.len() < MAX_FOLDERS && !self.folders.contains(folder) {
                self.folders.push(folder.clone());
            }
        }
        for (index, line) in lines.iter().enumerate() {
            for declaration in line.split([';', '{']) {
                let names = declared_atomic(declaration, &self.declared_types);
                let is_type = identifiers(declaration).any(|it| it == "typedef");
                let known = if is_type { &mut self.declared_types } else { &mut self.declared };
                known.extend(names.into_iter().map(String::from));
            }
            let Some(directive) = line.strip_prefix('#').map(str::trim_start) else { continue };
            if let Some(definition) = directive.strip_prefix("define") {
                let more = lines[index..].windows(2).take_while(|pair| pair[0].ends_with('\\'));
                let text = std::iter::once(definition).chain(more.map(|pair| pair[1].as_str()));
                let mut words = text.flat_map(identifiers).map(String::from);
                if let Some(name) = words.next() {
                    self.macros.entry(name).or_default().extend(words);
                }
            } else if let Some(name) = directive.strip_prefix("include") {
                let name = name.trim().trim_matches(['"', '<', '>']);
                let mut places = [&nearby[..], &self.folders].concat().into_iter();
                places.any(|folder| {
                    let file = SourceFile { path: folder.join(name), name: name.into(), md5: None };
                    let file = SourceFile { path: file.plain_path(), ..file };
                    self.texts.len() >= MAX_HEADERS
                        || sources.find(&file).is_ok() && self.text(sources, &file, true).is_some()
                });
            }
        }
    }

    fn atomic_names(&mut self, function: &Scope) -> Rc<HashSet<String>> {
        // With link-time optimisation, the types are in the unit of the function's origin.
        let origin = function.die().origins().last().filter(|_| function.language() == Language::C);
        let Some(unit) = std::iter::successors(origin, Die::parent).take(MAX_DEPTH).last() else {
            return Rc::default();
        };
        let collect = |unit: &Die| {
            let mut names = HashSet::new();
            collect_atomic_names(unit, MAX_DEPTH, &mut names);
            Rc::new(names)
        };
        Rc::clone(self.names.entry(unit).or_insert_with_key(collect))
    }
}

fn collect_atomic_names(parent: &Die, depth: usize, names: &mut HashSet<String>) {
    use gimli::{DW_TAG_formal_parameter, DW_TAG_member, DW_TAG_variable};
    for die in parent.children() {
        if ![DW_TAG_variable, DW_TAG_member, DW_TAG_formal_parameter].contains(&die.tag()) {
            if depth > 0 {
                collect_atomic_names(&die, depth - 1, names);
            }
            continue;
        }
        let types = std::iter::successors(Some(die.clone()), |it| it.reference(gimli::DW_AT_type));
        if types.take(MAX_DEPTH).any(|ty| ty.tag() == gimli::DW_TAG_atomic_type) {
            names.extend(die.name());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        without_comments(&text.lines().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn comments_and_literals_say_nothing() {
        let code = lines("a = 1; /* atomic_load\n still */ puts(\"\\\"atomic_store\"); // more");
        assert_eq!(code, ["a = 1;", "puts();"]);
    }

    #[test]
    fn declarations_name_atomic_objects() {
        let types = HashSet::from(["counter_t".into()]);
        let names = |text| declared_atomic(text, &types);
        assert_eq!(names("static atomic_ulong a = 1, b[SIZE]"), ["a", "b"]);
        assert_eq!(names("void f(int plain, counter_t *count)"), ["count"]);
        assert_eq!(names("_Atomic(struct node *) top"), ["top"]);
        assert!(names("int seen = atomic_load(&top)").is_empty());
    }

    #[test]
    fn a_statement_spans_its_lines_and_no_others() {
        let code = lines("x = 1;\nwhile (load(&a,\n order))\n y++;\nstore(&a,\n 2);\nz = 3;");
        let spans = [0, 1, 2, 3, 5].map(|index| statement(&code, index).concat());
        let condition = "while (load(&a,order))";
        assert_eq!(spans, ["x = 1;", condition, condition, "y++;", "store(&a,2);"]);
    }
}
