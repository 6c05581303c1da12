//! One instance of a function: the physical one, or an inlined copy.

use std::cell::OnceCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use retake_trace_format::Range;

use crate::dwarf::{Die, Language, Line};
use crate::names::Name;

#[derive(Clone)]
pub struct Scope(Rc<Instance>);

struct Instance {
    die: Die,
    bias: u64,
    ranges: Vec<Range>,
    entry: u64,
    name: OnceCell<String>,
    declared: OnceCell<Option<Line>>,
    call_line: OnceCell<Option<Line>>,
}

impl Scope {
    /// `None` if the entry has no place in the code.
    pub(crate) fn new(die: Die, bias: u64) -> Option<Self> {
        let mut ranges = die.ranges();
        let entry = die.entry(&ranges)?.wrapping_add(bias);
        ranges.iter_mut().for_each(|range| range.start = range.start.wrapping_add(bias));
        let (name, declared, call_line) = Default::default();
        Some(Self(Rc::new(Instance { die, bias, ranges, entry, name, declared, call_line })))
    }

    /// With line tables alone, a function is in no namespace, and only its symbol is qualified.
    pub(crate) fn qualify(&self, symbol_name: impl FnOnce() -> Option<String>) {
        let Some(own) = self.0.die.function_name() else { return };
        let is_bare = || {
            matches!(self.language(), Language::Cpp | Language::Rust)
                && !self.0.die.is_local()
                && self.0.die.name().is_some_and(|name| name == own)
        };
        let is_longer = |full: &String| {
            Name::parse(full).key() == Name::parse(&own).key() && full.contains("::")
        };
        let name = is_bare().then(symbol_name).flatten().filter(is_longer).unwrap_or(own);
        self.0.name.get_or_init(|| name);
    }

    /// Qualified, without parameters.
    pub fn name(&self) -> String {
        let name = || self.0.die.function_name().unwrap_or_else(|| "??".to_owned());
        self.0.name.get_or_init(name).clone()
    }

    pub fn is_inlined(&self) -> bool {
        self.0.die.tag() == gimli::DW_TAG_inlined_subroutine
    }

    pub fn ranges(&self) -> Vec<Range> {
        self.0.ranges.clone()
    }

    pub(crate) fn code(&self) -> &[Range] {
        &self.0.ranges
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.ranges.iter().any(|range| range.contains(address))
    }

    pub fn entry(&self) -> u64 {
        self.0.entry
    }

    /// The view at which an inlined copy begins, where gcc gives it.
    pub fn entry_view(&self) -> Option<u32> {
        self.0.die.attribute(gimli::DW_AT_GNU_entry_view)?.udata_value()?.try_into().ok()
    }

    pub fn call_line(&self) -> Option<Line> {
        self.0.call_line.get_or_init(|| self.0.die.call_line()).clone()
    }

    pub fn declared(&self) -> Option<Line> {
        let die = &self.0.die;
        // gcc gives the place of a lambda only to its class.
        let read = || die.declared().or_else(|| die.origins().last()?.parent()?.declared());
        self.0.declared.get_or_init(read).clone()
    }

    pub fn language(&self) -> Language {
        self.0.die.language()
    }

    pub fn die(&self) -> Die {
        self.0.die.clone()
    }

    pub fn bias(&self) -> u64 {
        self.0.bias
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.0.die == other.0.die && self.0.bias == other.0.bias
    }
}

impl Eq for Scope {}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.die.hash(state);
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {:#x}", self.name(), self.entry())
    }
}
