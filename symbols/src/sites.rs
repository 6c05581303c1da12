//! Where breakpoints go within one function: once for each execution of a line or a call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use crate::dwarf::{Die, Line};
use crate::flow::Passage;
use crate::function::{Function, Site, Statement};
use crate::scope::Scope;

/// Each row that may be a copy costs a walk over the function.
const COPY_LIMIT: usize = 64;

impl Function {
    /// The sites of a line, for each instance that has it.
    pub(crate) fn sites_of_line(&self, is_wanted: &dyn Fn(&Line) -> bool) -> Vec<Site> {
        let mut statements: Vec<_> =
            self.statements().iter().filter(|it| is_wanted(&it.line)).cloned().collect();
        let marked = statements.iter().filter(|statement| self.is_marked(statement));
        let marked: HashSet<_> = marked.map(|statement| statement.scopes.last().cloned()).collect();
        let calls = self.inlined_calls().filter(|call| is_wanted(&call.line));
        statements.extend(calls.filter(|call| !marked.contains(&call.scopes.last().cloned())));
        statements.sort_by_key(|statement| statement.address);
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
            if self.is_marked(&own[0]) {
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
        let mut entries = match self.has_statement_marks() {
            true => self.marked_entries(&chain),
            false => self.unmarked_entries(callee),
        };
        if entries.is_empty() {
            entries.push(callee.entry());
        }
        let site = |address| Site { address, statement: self.opening_statement(&chain, address) };
        entries.into_iter().map(site).collect()
    }

    /// The DWARF gives one entry, but peeling or unrolling a loop copies the entry's mark.
    fn marked_entries(&self, chain: &Rc<[Scope]>) -> Vec<u64> {
        let here = chain.last().map(|callee| self.statements_at(callee.entry()));
        let Some(first) = here.unwrap_or_default().iter().find(|it| it.scopes == *chain) else {
            return Vec::new();
        };
        let is_copy = |it: &&Statement| {
            it.line == first.line
                && it.line.column == first.line.column
                && it.scopes.last() == chain.last()
        };
        let copies = self.beginnings(self.statements().iter().filter(is_copy).cloned().collect());
        let mut entries: Vec<_> = copies.iter().map(|copy| copy.address).collect();
        entries.dedup();
        entries
    }

    /// Where control first comes to an instance. Code with no line was moved, as out of a loop.
    fn unmarked_entries(&self, callee: &Scope) -> Vec<u64> {
        let rows = self.rows();
        let pieces = callee.code().iter().flat_map(|&range| {
            let rest = &rows[rows.partition_point(|row| row.range.end() <= range.start)..];
            let within = rest.iter().take_while(move |row| row.range.start < range.end());
            let with_line = within.filter(|row| row.line.number != 0 && !row.range.is_empty());
            with_line.map(move |row| (row.range.start.max(range.start), &row.line))
        });
        let entries = self.first_reached(&pieces.collect(), false).into_iter().enumerate();
        // The loop that was peeled may be the callee's own.
        let is_entry = |&(index, address): &(usize, u64)| {
            index == 0 || !self.comes_round(address, |other| callee.contains(other))
        };
        entries.filter(is_entry).map(|(_, address)| address).collect()
    }

    /// Of statements with one line and owner, in order, those at which an execution of it begins.
    fn beginnings(&self, mut statements: Vec<Statement>) -> Vec<Statement> {
        if statements.len() < 2 {
            return statements;
        }
        let first = statements[0].clone();
        if self.is_marked(&first) {
            let kept = self.marked_beginnings(&statements);
            statements.retain(|statement| kept.contains(&(statement.address, statement.view)));
        } else {
            statements.dedup_by_key(|statement| statement.address);
            let pieces = statements.iter().map(|it| (it.address, &it.line)).collect();
            let kept = self.first_reached(&pieces, self.is_optimised());
            statements.retain(|statement| kept.contains(&statement.address));
        }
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
        // A macro's last mark can share the address of a label, and so seem to be jumped to.
        let within = places.iter().filter(|(_, place)| !place.1).map(|(&address, _)| address);
        self.flow().walk_after(&within.collect::<Vec<_>>(), |address| {
            let Some(&(first_view, is_left)) = places.get(&address) else {
                return Passage::Through;
            };
            if let Some(view) = first_view.filter(|_| is_left) {
                kept.remove(&(address, view));
            }
            Passage::Blocked
        });
        kept
    }

    /// Without marks, rows are mostly pieces of one execution. Those count that control can reach
    /// first, and their copies in loops that were peeled. With `any_loop`, so does a piece in any
    /// loop that goes round without them.
    fn first_reached(&self, pieces: &BTreeMap<u64, &Line>, any_loop: bool) -> BTreeSet<u64> {
        if pieces.len() < 2 {
            return pieces.keys().copied().collect();
        }
        let mut kept = BTreeSet::new();
        self.flow().walk_from_entry(&[], |address| {
            if !pieces.contains_key(&address) {
                return Passage::Through;
            }
            kept.insert(address);
            Passage::Blocked
        });
        if kept.is_empty() {
            kept.extend(pieces.keys().next());
        }
        let firsts: Vec<_> = kept.iter().take(COPY_LIMIT).map(|address| pieces[address]).collect();
        let is_copy = |line: &Line| {
            line.column != 0 && firsts.iter().any(|it| *it == line && it.column == line.column)
        };
        let others =
            pieces.iter().filter(|(it, line)| !kept.contains(it) && (any_loop || is_copy(line)));
        for piece in others.map(|(&address, _)| address).take(COPY_LIMIT).collect::<Vec<_>>() {
            if self.comes_round(piece, |address| !kept.contains(&address)) {
                kept.insert(piece);
            }
        }
        kept
    }

    /// Whether the instruction at `start` can run again, by way of those that `is_open`.
    fn comes_round(&self, start: u64, is_open: impl Fn(u64) -> bool) -> bool {
        let mut comes_round = false;
        self.flow().walk_after(&[start], |address| {
            comes_round |= address == start;
            if is_open(address) { Passage::Through } else { Passage::Blocked }
        });
        comes_round
    }

    /// clang describes calls only when it optimises. rustc gives no sign.
    fn is_optimised(&self) -> bool {
        let lists_calls = |die: Die| {
            !die.producer().starts_with(b"GNU ")
                && (die.flag(gimli::DW_AT_call_all_calls)
                    || die.flag(gimli::DW_AT_GNU_all_call_sites))
        };
        self.has_statement_marks() || self.scope.as_ref().map(Scope::die).is_some_and(lists_calls)
    }
}

/// gcc can split a function and inline the rest back, as a call from the function's own heading.
fn is_split_from(callee: &Scope, caller: &Scope) -> bool {
    let place = |line: Option<Line>| line.map(|line| (line.column, line));
    callee.die().origins().last() == caller.die().origins().last()
        && (callee.call_line().is_none() || place(callee.call_line()) == place(callee.declared()))
}
