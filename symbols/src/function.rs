//! A physical function, with its rows and statements.

use std::cell::OnceCell;
use std::rc::Rc;

use retake_trace_format::Range;

use crate::bytes::Reader;
use crate::dwarf::{DebugInfo, Language, Line, LineRow, Unit};
use crate::flow::Flow;
use crate::ownership::{Instances, Owners, unmarked_statements};
use crate::scope::Scope;

/// A row of the line table.
#[derive(Clone, Debug)]
pub struct Row {
    /// Empty unless it is the last row at its address.
    pub range: Range,
    pub line: Line,
    pub is_statement: bool,
    /// The GNU location view, which counts the rows at one address.
    pub view: u32,
}

/// A point at which a source statement begins. Several can share an address, in view order.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub address: u64,
    pub view: u32,
    pub line: Line,
    /// Outermost first; the last owns the line. Empty for code that has only a line table.
    pub scopes: Rc<[Scope]>,
}

/// A place for a breakpoint.
///
/// Where a compiler leaves a line with nothing but an inlined call, the statement is not among
/// [`Function::statements`]: it has the line of the call, and the scopes of the caller.
#[derive(Clone, Debug)]
pub struct Site {
    pub address: u64,
    pub statement: Option<Statement>,
}

impl From<Statement> for Site {
    fn from(statement: Statement) -> Self {
        Self { address: statement.address, statement: Some(statement) }
    }
}

/// The line table of a unit, as loaded.
#[derive(Clone)]
pub(crate) struct Lines {
    pub info: Rc<DebugInfo>,
    pub unit: Rc<Unit>,
    pub bias: u64,
}

impl Lines {
    /// The rows that begin within `range`.
    fn within(&self, range: Range) -> &[LineRow] {
        let range = Range::new(range.start.wrapping_sub(self.bias), range.length);
        let rows = self.info.rows(&self.unit);
        let rows = &rows[rows.partition_point(|row| row.range.start < range.start)..];
        &rows[..rows.partition_point(|row| row.range.start < range.end())]
    }

    fn row(&self, row: &LineRow) -> Option<Row> {
        Some(Row {
            range: Range::new(row.range.start.wrapping_add(self.bias), row.range.length),
            line: self.info.line(&self.unit, row)?,
            is_statement: row.is_statement,
            view: row.view,
        })
    }

    pub fn row_at(&self, pc: u64) -> Option<Row> {
        let (rows, address) = (self.info.rows(&self.unit), pc.wrapping_sub(self.bias));
        let before = &rows[..rows.partition_point(|row| row.range.start <= address)];
        self.row(before.last().filter(|row| row.range.contains(address))?)
    }
}

pub struct Function {
    /// Without parameters.
    pub name: Option<String>,
    pub entry: u64,
    /// With its cold parts.
    pub ranges: Vec<Range>,
    pub scope: Option<Scope>,
    /// It is part of the procedure linkage table.
    pub is_stub: bool,
    pub(crate) lines: Option<Lines>,
    /// The instructions of each range.
    pub(crate) code: Vec<Reader>,
    pub(crate) cache: Cache,
}

#[derive(Default)]
pub(crate) struct Cache {
    rows: OnceCell<Vec<Row>>,
    statements: OnceCell<Vec<Statement>>,
    instances: OnceCell<Instances>,
    flow: OnceCell<Flow>,
    body: OnceCell<Site>,
    has_marks: OnceCell<bool>,
}

impl Function {
    pub fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(address))
    }

    /// Each range's address and instructions.
    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.ranges.iter().zip(&self.code).map(|(range, code)| (range.start, code.bytes()))
    }

    /// By address, then view.
    pub fn rows(&self) -> &[Row] {
        self.cache.rows.get_or_init(|| {
            let Some(lines) = &self.lines else { return Vec::new() };
            let mut ranges = self.ranges.clone();
            ranges.sort_by_key(|range| range.start);
            let (mut rows, mut reached) = (Vec::new(), 0);
            for range in ranges {
                let unseen = Range::between(range.start.max(reached), range.end());
                rows.extend(lines.within(unseen).iter().filter_map(|row| lines.row(row)));
                reached = reached.max(range.end());
            }
            rows
        })
    }

    /// By address, then view.
    pub fn statements(&self) -> &[Statement] {
        self.cache.statements.get_or_init(|| {
            let instances = self.instances();
            let needs_lines = instances.chains.len() > 1 && self.has_statement_marks();
            let owners = needs_lines.then(|| Owners::new(instances, self.rows()));
            let rows = self.rows().iter().filter(|row| row.is_statement && row.line.number != 0);
            let statements = rows.map(|row| {
                let address = row.range.start;
                let owner =
                    owners.as_ref().map_or_else(|| instances.covering(address), |it| it.of(row));
                let scopes = instances.chains[owner].clone();
                Statement { address, view: row.view, line: row.line.clone(), scopes }
            });
            let mut statements: Vec<_> = statements.collect();
            if self.has_statement_marks() {
                statements.extend(unmarked_statements(instances, self.rows(), &statements));
                statements.sort_by_key(|statement| (statement.address, statement.view));
            }
            statements
        })
    }

    /// The statements that begin at `address`, in view order.
    pub fn statements_at(&self, address: u64) -> &[Statement] {
        let all = self.statements();
        let rest = &all[all.partition_point(|statement| statement.address < address)..];
        &rest[..rest.partition_point(|statement| statement.address == address)]
    }

    /// Whether gcc optimised it, and marked where each statement begins. Other line tables call a
    /// row a statement whenever the line changes.
    pub fn has_statement_marks(&self) -> bool {
        *self.cache.has_marks.get_or_init(|| {
            let Some(die) = self.scope.as_ref().map(Scope::die) else { return false };
            let mut words = die.producer().split(|&byte| byte == b' ');
            if words.next() != Some(b"GNU") {
                return false;
            }
            let options: Vec<_> = words.filter(|word| word.starts_with(b"-")).collect();
            if options.is_empty() {
                return self.rows().iter().any(|row| row.range.start == self.entry && row.view > 0);
            }
            // An attribute can turn optimisation off for one function.
            options.iter().rfind(|it| it.starts_with(b"-O")).is_some_and(|level| level != b"-O0")
                && self.rows().iter().any(|row| !row.is_statement || row.view > 0)
        })
    }

    /// Whether gcc marked the statement, so that it begins exactly there.
    pub fn is_marked(&self, statement: &Statement) -> bool {
        let (rows, place) = (self.rows(), (statement.address, statement.view));
        let row = rows.get(rows.partition_point(|row| (row.range.start, row.view) < place));
        self.has_statement_marks()
            && row.is_some_and(|row| row.is_statement && row.line == statement.line)
    }

    pub(crate) fn instances(&self) -> &Instances {
        self.cache.instances.get_or_init(|| Instances::new(self.scope.as_ref()))
    }

    /// The instances whose code holds `pc`, outermost first.
    pub(crate) fn scopes_at(&self, pc: u64) -> &[Scope] {
        let instances = self.instances();
        &instances.chains[instances.covering(pc)]
    }

    pub fn flow(&self) -> &Flow {
        self.cache.flow.get_or_init(|| {
            let is_rust = self.scope.as_ref().is_some_and(|it| it.language() == Language::Rust);
            Flow::new(self.ranges.iter().map(|it| it.start).zip(&self.code), self.entry, is_rust)
        })
    }

    /// Where `break` and `step` stop: past the prologue, as gdb would.
    pub fn body(&self) -> Site {
        let find = || {
            let address = self.end_of_prologue();
            Site {
                address,
                statement: self.opening_statement(&self.instances().chains[0], address),
            }
        };
        self.cache.body.get_or_init(find).clone()
    }

    fn end_of_prologue(&self) -> u64 {
        let first_part = self.ranges.iter().find(|range| range.contains(self.entry));
        let (Some(lines), Some(part)) = (&self.lines, first_part) else { return self.entry };
        let rows = lines.within(Range::between(self.entry, part.end()));
        let is_compiled = self.scope.as_ref().is_some_and(|it| it.language() != Language::Other);
        let end = rows.iter().find(|row| row.ends_prologue).or_else(|| {
            // Optimised code and assembly have no prologue to speak of, and may branch at once.
            let has_prologue = is_compiled && !self.has_statement_marks();
            let is_later = |row: &&LineRow| row.line != 0 && row.range.start > rows[0].range.start;
            rows.iter().find(is_later).filter(|_| has_prologue)
        });
        end.map_or(self.entry, |row| row.range.start.wrapping_add(lines.bias))
    }

    /// What to show for an instance that has just begun at `address`.
    pub(crate) fn opening_statement(&self, chain: &Rc<[Scope]>, address: u64) -> Option<Statement> {
        let mut own = self.statements_at(address).iter().filter(|it| it.scopes == *chain);
        // gcc's first mark is for the function's heading.
        match (own.next(), own.next()) {
            (Some(heading), body) => Some(body.unwrap_or(heading).clone()),
            _ => self.implied_statement(chain, address),
        }
    }

    /// A statement for an instance that has none at `address`.
    fn implied_statement(&self, chain: &Rc<[Scope]>, address: u64) -> Option<Statement> {
        let row = self.lines.as_ref()?.row_at(address)?;
        let own_line = match self.scopes_at(address).strip_prefix(&chain[..]) {
            Some([]) => Some(row.line).filter(|line| line.number != 0),
            Some([callee, ..]) => callee.call_line(),
            None => None,
        };
        let line = own_line.or_else(|| chain.last()?.declared())?;
        let view = chain.last().and_then(Scope::entry_view).unwrap_or(0);
        Some(Statement { address, view, line, scopes: chain.clone() })
    }
}
