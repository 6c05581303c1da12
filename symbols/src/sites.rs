//! Where breakpoints go within one function: once for each execution of a line or a call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use crate::dwarf::{Die, Line};
use crate::flow::Passage;
use crate::function::{Function, Site, Statement};
use crate::scope::Scope;

impl Function {
    /// The sites of a line, for each instance that has it.
    pub(crate) fn sites_of_line(&self, is_wanted: &dyn Fn(&Line) -> bool) -> Vec<Site> {
        let mut statements: Vec<_> =
            self.statements().iter().filter(|it| is_wanted(&it.line)).cloned().collect();
        if !self.has_statement_marks() {
            statements.extend(self.inlined_calls().filter(|call| is_wanted(&call.line)));
            statements.sort_by_key(|statement| statement.address);
        }
        let mut sites = Vec::new();
        while let Some(chain) = statements.first().map(|first| first.scopes.clone()) {
            let is_own = |statement: &mut Statement| statement.scopes.last() == chain.last();
            let mut own: Vec<_> = statements.extract_if(.., is_own).collect();
            let body = self.body();
            let prologue = self.entry..body.address;
            let heading = self.statements_at(self.entry).first();
            let is_heading = |it: &Statement| {
                prologue.contains(&it.address) || prologue.is_empty() && Some(it) == heading
            };
            if chain.len() <= 1 && own.iter().any(is_heading) {
                sites.push(body);
                continue;
            }
            if self.has_statement_marks() {
                // The other columns are later statements on the line, or parts of a `for`.
                let first_column = own.iter().map(|statement| statement.line.column).min();
                own.retain(|statement| Some(statement.line.column) == first_column);
            }
            sites.extend(self.beginnings(own).into_iter().map(Site::from));
        }
        sites
    }

    /// A statement in the caller for each inlined call.
    fn inlined_calls(&self) -> impl Iterator<Item = Statement> {
        self.instances().chains.iter().filter_map(|chain| {
            let (callee, callers) = chain.split_last()?;
            let line = callee.call_line()?;
            Some(Statement { address: callee.entry(), view: 0, line, scopes: callers.into() })
        })
    }

    /// The sites at which the inlined copy that `die` describes is entered.
    pub(crate) fn sites_of_inlined(&self, die: &Die) -> Vec<Site> {
        let chains = &self.instances().chains;
        let found = chains.iter().find(|it| it.last().is_some_and(|scope| scope.die() == *die));
        let Some(chain @ [.., caller, callee]) = found.map(|chain| &chain[..]) else {
            return Vec::new();
        };
        if is_split_from(callee, caller) {
            return Vec::new();
        }
        let chain: Rc<[Scope]> = chain.into();
        let mut entries = vec![callee.entry()];
        // A loop that was peeled or unrolled has several entries for one entry in the DWARF.
        let is_within = |it: &&Statement| it.scopes.get(chain.len() - 1) == Some(callee);
        if let Some(first) = self.statements_at(callee.entry()).iter().find(is_within) {
            let is_copy = |it: &&Statement| {
                it.line == first.line
                    && it.line.column == first.line.column
                    && it.scopes.last() == first.scopes.last()
            };
            let copies = self.statements().iter().filter(is_copy).cloned().collect();
            entries = self.beginnings(copies).iter().map(|copy| copy.address).collect();
            entries.dedup();
        }
        let site = |address| Site { address, statement: self.opening_statement(&chain, address) };
        entries.into_iter().map(site).collect()
    }

    /// Of statements with one line and owner, in order, those at which an execution of it begins.
    fn beginnings(&self, mut statements: Vec<Statement>) -> Vec<Statement> {
        if statements.len() < 2 {
            return statements;
        }
        let first = statements[0].clone();
        let kept = if self.has_statement_marks() {
            self.marked_beginnings(&statements)
        } else {
            statements.dedup_by_key(|statement| statement.address);
            self.first_reached(&statements)
        };
        statements.retain(|statement| kept.contains(&(statement.address, statement.view)));
        if statements.is_empty() { vec![first] } else { statements }
    }

    /// All of a macro's statements have one place. So a mark begins an execution only if another
    /// line can have run since the last such mark.
    fn marked_beginnings(&self, marks: &[Statement]) -> HashSet<(u64, u32)> {
        let Statement { line, scopes, .. } = &marks[0];
        let wanted: HashSet<_> = marks.iter().map(|mark| (mark.address, mark.view)).collect();
        let mut kept = HashSet::new();
        // For each address: the view of a mark that comes before any other line, and whether
        // another line comes last.
        let mut places: BTreeMap<u64, (Option<u32>, bool)> = BTreeMap::new();
        for statement in self.statements() {
            let (address, view) = (statement.address, statement.view);
            if wanted.contains(&(address, view)) {
                let place = places.entry(address).or_insert((Some(view), false));
                if std::mem::take(&mut place.1) {
                    kept.insert((address, view));
                }
            } else if statement.line != *line && scopes.starts_with(&statement.scopes) {
                places.entry(address).or_default().1 = true;
            }
        }
        let other_lines = places.iter().filter(|(_, place)| place.1).map(|(&address, _)| address);
        let unmarked_orphans = self.flow().orphans().filter(|it| !places.contains_key(it));
        let resumptions: Vec<_> = other_lines.chain(unmarked_orphans).collect();
        let mut visit = |address| match places.get(&address) {
            Some((first_view, _)) => {
                kept.extend(first_view.map(|view| (address, view)));
                Passage::Blocked
            }
            None => Passage::Through,
        };
        self.flow().orphans().for_each(|orphan| _ = visit(orphan));
        self.flow().walk_from_entry(&resumptions, visit);
        kept
    }

    /// Without marks, a line's rows are mostly pieces of one execution. Those count that control
    /// can reach first, and those that go round in a loop which was peeled.
    fn first_reached(&self, rows: &[Statement]) -> HashSet<(u64, u32)> {
        let addresses: BTreeSet<_> = rows.iter().map(|row| row.address).collect();
        let mut kept = BTreeSet::new();
        self.flow().walk_from_entry(&[], |address| {
            if !addresses.contains(&address) {
                return Passage::Through;
            }
            kept.insert(address);
            Passage::Blocked
        });
        let is_optimised = self.scope.as_ref().is_some_and(|scope| {
            let die = scope.die();
            let lists_calls =
                die.flag(gimli::DW_AT_call_all_calls) || die.flag(gimli::DW_AT_GNU_all_call_sites);
            lists_calls && !die.producer().starts_with(b"GNU ")
        });
        let columns: HashSet<_> =
            rows.iter().filter(|it| kept.contains(&it.address)).map(|it| it.line.column).collect();
        let may_be_copy = |row: &&Statement| {
            is_optimised || row.line.column != 0 && columns.contains(&row.line.column)
        };
        for row in rows.iter().filter(may_be_copy).take(COPY_LIMIT) {
            let mut comes_round = false;
            self.flow().walk_after(row.address, |address| {
                comes_round |= address == row.address;
                if kept.contains(&address) { Passage::Blocked } else { Passage::Through }
            });
            if comes_round {
                kept.insert(row.address);
            }
        }
        let kept = rows.iter().filter(|row| kept.contains(&row.address));
        kept.map(|row| (row.address, row.view)).collect()
    }
}

/// Each row that may be a copy costs a walk over the function.
const COPY_LIMIT: usize = 64;

/// gcc can split a function and inline the rest back, as a call from the function's own heading.
fn is_split_from(callee: &Scope, caller: &Scope) -> bool {
    let place = |line: Option<Line>| line.map(|line| (line.column, line));
    callee.die().origins().last() == caller.die().origins().last()
        && (callee.call_line().is_none() || place(callee.call_line()) == place(callee.declared()))
}
