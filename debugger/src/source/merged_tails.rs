//! Tells from the code, the line table and the source whether a path has jumped into the tail of
//! another branch, which the compiler has kept in place of its own.
//!
//! The line table names only the branch that was kept. What a path has passed is certain, so these
//! rules show a line from there, and never one that they merely infer.

use super::joins::{Edge, Join};
use super::stack::line_at_depth;
use super::stepping::line_of;
use retake_symbols::flow::{Step, Target, Transfer};
use retake_symbols::{Function, Line, Scope, SourceText, Statement};
use std::rc::Rc;

/// How far from a line its twin is looked for.
const MAX_TWIN_DISTANCE: u32 = 2000;

/// Says that a frame's line is only the last one that is certain.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedCode {
    /// The lines that it can be at. Empty if the line table does not tell.
    pub alternatives: Vec<Line>,
}

/// Where a path really is.
#[derive(Clone)]
pub struct Taken {
    pub scopes: Rc<[Scope]>,
    pub line: Line,
    pub shared_code: Option<SharedCode>,
}

/// A line of source without its spaces and comment, if it does something.
pub fn code_of(source: &SourceText, number: u32) -> Option<String> {
    let text = source.lines.get(number.checked_sub(1)? as usize)?;
    let code = text.split("//").next()?.split("/*").next()?;
    let code: String = code.split_whitespace().collect();
    (code.contains(['(', '=']) || code.starts_with("return")).then_some(code)
}

/// An instruction behind a join, as the line table has it.
pub struct Tail<'t> {
    pub function: &'t Function,
    pub join: &'t Join,
    pub scopes: &'t Rc<[Scope]>,
    pub line: &'t Line,
    pub source: Option<&'t SourceText>,
}

impl Tail<'_> {
    /// The line of `statement`, if that is in this function or in one that it has inlined.
    fn own_line(&self, statement: &Statement) -> Option<Line> {
        let line = line_of(statement, self.scopes.len())
            .filter(|_| statement.scopes.starts_with(self.scopes));
        line.filter(|line| line.file.path == self.line.file.path)
    }

    fn line_of_edge(&self, edge: &Edge) -> Option<Line> {
        self.own_line(edge.statement.as_ref()?)
    }

    fn code(&self, number: u32) -> Option<String> {
        code_of(self.source?, number)
    }

    fn are_twins(&self, first: u32, second: u32) -> bool {
        first != second && self.code(first).is_some_and(|code| Some(code) == self.code(second))
    }

    fn numbered(&self, number: u32) -> Line {
        Line { number, column: 0, ..self.line.clone() }
    }

    fn lines_with_code(&self) -> impl Iterator<Item = u32> {
        self.function.statements().iter().filter_map(|it| Some(self.own_line(it)?.number))
    }

    /// The line with which the tail begins, and whether its statement does too.
    fn first_line(&self) -> Option<(Line, bool)> {
        let at_join = self
            .function
            .statements_at(self.join.address)
            .iter()
            .rev()
            .filter(|it| self.function.is_marked(it))
            .find_map(|it| self.own_line(it));
        let row = || {
            let mut rows = self.function.rows().iter();
            rows.rfind(|row| row.range.contains(self.join.address))
                .map(|row| (row.line.clone(), false))
        };
        at_join.map(|line| (line, true)).or_else(row)
    }

    /// The edge of the branch that was kept: the one that comes from nearest above.
    pub fn kept_edge(&self) -> Option<&Edge> {
        let (first, _) = self.first_line()?;
        let above =
            |edge| self.line_of_edge(edge).map(|it| it.number).filter(|it| *it <= first.number);
        self.join.edges.iter().filter(|edge| above(edge).is_some()).max_by_key(|edge| above(edge))
    }

    /// Whether `own` and `first` call one function, and the path has yet to: it does so here.
    fn makes_call_of(&self, edge: &Edge, own: &Line, first: &Line) -> bool {
        let callee = |line: &Line| Some(self.code(line.number)?.split_once('(')?.0.to_owned());
        let is_call = |step: Step| matches!(step.transfer, Transfer::Call(_));
        !edge.has_call
            && matches!(edge.from.transfer, Transfer::Jump(Target::Direct(_)))
            && edge.statement.as_ref().is_some_and(|it| it.scopes == *self.scopes)
            && self.function.flow().at(self.join.address).is_some_and(is_call)
            && callee(own).is_some_and(|name| Some(name) == callee(first))
    }

    fn is_way_back(&self, edge: &Edge) -> bool {
        self.function.flow().dominates(self.join.address, edge.from.address)
    }

    /// `None` if the line table is right for a path that came by `edge`.
    pub fn judge(&self, edge: &Edge) -> Option<Taken> {
        if let Some(scopes) = self.other_inlined_copy(edge) {
            return Some(Taken { scopes, line: self.line.clone(), shared_code: None });
        }
        // Other compilers give merged code no line, and unoptimised code is not merged.
        let (first, begins) = self.first_line().filter(|_| self.function.has_statement_marks())?;
        let own = self
            .line_of_edge(edge)
            .filter(|own| *own != first && first.file.path == own.file.path)?;
        let has_no_code = edge.statement.as_ref()?.address == edge.from.address
            && matches!(edge.from.transfer, Transfer::Jump(Target::Direct(_)));
        let mut within = self
            .join
            .edges
            .iter()
            .filter(|other| self.line_of_edge(other).as_ref() == Some(&first))
            .peekable();
        let is_same_statement = match begins {
            false => within.peek().is_some(),
            true => {
                (has_no_code && self.are_twins(own.number, first.number))
                    || self.makes_call_of(edge, &own, &first)
            }
        };
        // Another way in is already within the line, and is no loop's way back.
        let mut is_mid_line =
            || within.any(|other| !self.is_way_back(other)) && !self.is_way_back(edge);
        // Without a loop, no path goes up in the source.
        let goes_up = || {
            own.number > first.number
                && self.kept_edge().is_some()
                && !self.function.flow().reaches(self.join.address, edge.from.address)
        };
        let alternatives = if is_same_statement && *self.line == first {
            return Some(Taken { scopes: Rc::clone(self.scopes), line: own, shared_code: None });
        } else if is_same_statement {
            self.further_twins(&first, vec![own.number])?
        } else if !begins {
            return None;
        } else if let Some(twins) = self.lost_twins(edge, &own, &first) {
            self.further_twins(&first, twins)?
        } else if self.source.is_none()
            && has_no_code
            && own.column == first.column
            && own.column != 0
        {
            self.further_twins(&first, Vec::new())?
        } else {
            (*self.line == first && (is_mid_line() || goes_up())).then(Vec::new)?
        };
        Some(Taken {
            scopes: Rc::clone(self.scopes),
            line: own,
            shared_code: Some(SharedCode { alternatives }),
        })
    }

    /// The lines that are to `starts` as this one is to `first`. `None` if the tail has ended.
    fn further_twins(&self, first: &Line, starts: Vec<u32>) -> Option<Vec<Line>> {
        let distance = self.line.number.checked_sub(first.number)?;
        let mut begun = self.join.statements.iter().filter_map(|it| self.own_line(it));
        if self.source.is_none() {
            // What follows the branches is not indented as they are.
            let column = begun.rfind(|line| line == self.line)?.column;
            return (column == first.column).then(Vec::new);
        }
        let is_twin =
            |number: &u32| *number == self.line.number || self.are_twins(*number, self.line.number);
        let twins: Vec<_> = starts.iter().map(|start| start + distance).filter(is_twin).collect();
        let has_other = twins.iter().any(|number| *number != self.line.number);
        has_other.then(|| twins.into_iter().map(|number| self.numbered(number)).collect())
    }

    /// The lines below `own` that read as `first` does, and have no code left.
    fn lost_twins(&self, edge: &Edge, own: &Line, first: &Line) -> Option<Vec<u32>> {
        let coded: std::collections::BTreeSet<_> = self.lines_with_code().collect();
        // Several cases can lead straight to one place.
        let is_switch = self.code(own.number).is_some_and(|code| code.starts_with("switch("));
        let is_kept = !is_switch
            && self
                .kept_edge()
                .is_some_and(|kept| self.line_of_edge(kept) == self.line_of_edge(edge));
        // The function's last statement can be the one that was lost, but not one far behind it.
        let end = if is_kept { first.number } else { coded.last()?.saturating_add(2) };
        let end = end.min(own.number.saturating_add(MAX_TWIN_DISTANCE));
        let is_lost =
            |number: &u32| !coded.contains(number) && self.are_twins(*number, first.number);
        let mut twins: Vec<_> = (own.number + 1..end).filter(is_lost).collect();
        let nearest = *twins.first()?;
        if !is_switch && coded.range(own.number + 1..nearest).next().is_none() {
            twins.truncate(1);
        } else if own.number < first.number {
            twins.push(first.number);
            twins.sort_unstable();
        }
        Some(twins)
    }

    /// The scopes of the path, if it comes from another inlined copy of the same function.
    fn other_inlined_copy(&self, edge: &Edge) -> Option<Rc<[Scope]>> {
        let own = edge.statement.as_ref()?;
        let (ours, theirs) = (1..self.scopes.len()).rev().find_map(|ours| {
            let name = self.scopes[ours].name();
            Some((
                ours,
                own.scopes.iter().rposition(|scope| scope.is_inlined() && scope.name() == name)?,
            ))
        })?;
        let copy = &self.scopes[..=ours];
        let is_inside = |statement: &Statement| statement.scopes.starts_with(copy);
        let lines =
            line_of(own, theirs + 1).zip(line_at_depth(self.scopes, Some(self.line), ours + 1));
        let continues_copy =
            self.join.edges.iter().any(|it| it.statement.as_ref().is_some_and(is_inside))
                && self.join.statements.iter().all(is_inside)
                && copy[ours].entry() != self.join.address
                && lines.is_some_and(|(from, to)| from.number <= to.number);
        let scopes =
            || own.scopes[..=theirs].iter().chain(&self.scopes[ours + 1..]).cloned().collect();
        (own.scopes[theirs] != copy[ours] && continues_copy).then(scopes)
    }

    /// Whether a jump by `edge` lands after `statement`, which is at the join's address but has no
    /// code, and ends the way that falls into the join. Only the indentation tells.
    pub fn jumps_past(&self, edge: &Edge, statement: &Statement) -> bool {
        let falls = |edge: &&Edge| edge.from.next == self.join.address && edge.from.falls_through();
        let Some(falling) =
            self.join.edges.iter().find(falls).filter(|it| it.from.address != edge.from.address)
        else {
            return false;
        };
        let here = self.function.statements_at(self.join.address);
        let later = here
            .iter()
            .rev()
            .take_while(|it| it.view > statement.view)
            .find_map(|it| self.own_line(it));
        let (Some(own), Some(later), line) = (self.line_of_edge(edge), later, &statement.line)
        else {
            return false;
        };
        let goes_back = |edge: &Edge| edge.from.address >= self.join.address;
        if later.number <= line.number || falling.from.transfer == Transfer::Padding {
            false
        } else if line.column < later.column {
            // It is before a loop, whose only way back this is.
            goes_back(edge)
                && self.join.edges.iter().filter(|it| goes_back(it)).count() == 1
                && line.number < own.number
        } else {
            // It ends a block that this path has gone round.
            let is_in_block = self.line_of_edge(falling).is_some_and(|last| {
                last.column == line.column && (own.number + 1..line.number).contains(&last.number)
            });
            is_in_block
                && later.column < line.column
                && own.column < line.column
                && !self.has_label_before(line)
        }
    }

    fn has_label_before(&self, line: &Line) -> bool {
        let has_label = |source: &SourceText| {
            let nearby = source.lines.iter().take(line.number as usize).rev().take(2);
            nearby.into_iter().any(|text| text.replace("::", "").contains(':'))
        };
        self.source.is_none_or(has_label)
    }
}
