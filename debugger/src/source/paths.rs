//! Where several lines share code, asks the history which way the program came.

use super::Session;
use super::activation::{Activation, instruction};
use super::history::Found;
use super::joins::{Edge, Join, certain_path};
use super::merged_tails::{SharedCode, Tail, Taken};
use super::stack::line_at_depth;
use crate::Error;
use retake_symbols::{Frame, Function, Line, Scope, Statement};
use retake_trace_format::TaskId;
use std::rc::Rc;

/// Three branches can share one tail, and two of them a longer one.
const MAX_JOINS: usize = 3;

impl Session<'_> {
    /// On an excursion: goes back to the edge by which `activation` last came to `join`.
    fn go_back_to_edge<'j>(
        &mut self,
        activation: &Activation,
        join: &'j Join,
    ) -> Result<Option<&'j Edge>, Error> {
        let ranges: Vec<_> = join.edges.iter().map(|edge| instruction(edge.from.address)).collect();
        if self.go_back_within(activation, &ranges, &[], self.horizon(self.search_limit))?
            != Found::Here
        {
            return Ok(None);
        }
        let pc = self.pc()?;
        Ok(join.edges.iter().find(|edge| edge.from.address == pc))
    }

    /// `None` if the line table is right about `frame`, which it has at `line` in `scopes`.
    pub(super) fn line_by_path(
        &mut self,
        task: TaskId,
        frame: &Frame,
        line: &Line,
        scopes: &Rc<[Scope]>,
    ) -> Result<Option<Taken>, Error> {
        self.follow_path(task, frame, line, scopes, MAX_JOINS)
    }

    fn follow_path(
        &mut self,
        task: TaskId,
        frame: &Frame,
        line: &Line,
        scopes: &Rc<[Scope]>,
        joins_left: usize,
    ) -> Result<Option<Taken>, Error> {
        let Some(activation) = Activation::of(&*self.program()?, task, frame) else {
            return Ok(None);
        };
        let flow = activation.function.flow();
        let function = &*activation.function;
        let Some(address) = flow.at(frame.lookup_pc()).map(|it| it.address) else {
            return Ok(None);
        };
        if line.number == 0 {
            return self.last_certain_line(&activation, function, address, scopes);
        }
        let source = self.sources.text(&line.file).ok();
        let source = source.as_deref();
        let mut joins: Vec<_> = Join::before(function, address).into_iter().collect();
        while let Some(join) = joins.last().filter(|_| joins.len() < joins_left)
            && let Some(kept) = (Tail { function, join, scopes, line, source }).kept_edge()
            && let Some(mut earlier) =
                Join::before(function, kept.from.address).filter(|it| it.address != join.address)
        {
            earlier.statements.extend_from_slice(&join.statements);
            joins.push(earlier);
        }
        let tails: Vec<_> =
            joins.iter().map(|join| Tail { function, join, scopes, line, source }).collect();
        let verdicts = |tail: &Tail| {
            tail.join.edges.iter().filter_map(|edge| tail.judge(edge)).collect::<Vec<_>>()
        };
        let Some(last) = tails.iter().rposition(|tail| !verdicts(tail).is_empty()) else {
            return Ok(None);
        };
        self.excursion(|session| {
            for tail in &tails[..=last] {
                let Some(edge) = session.go_back_to_edge(&activation, tail.join)? else {
                    let others =
                        tails.iter().flat_map(verdicts).flat_map(|taken| match taken.shared_code {
                            Some(shared) => shared.alternatives,
                            None => vec![taken.line],
                        });
                    let shared_code = Some(SharedCode {
                        alternatives: [line.clone()].into_iter().chain(others).collect(),
                    });
                    return Ok(Some(Taken {
                        scopes: Rc::clone(scopes),
                        line: line.clone(),
                        shared_code,
                    }));
                };
                match tail.judge(edge) {
                    // The branch that it came from can itself be in a shared tail.
                    Some(taken) if joins_left > 1 => {
                        let frame = session.innermost_frame(task)?;
                        let earlier = session.follow_path(
                            task,
                            &frame,
                            &taken.line,
                            &taken.scopes,
                            joins_left - 1,
                        )?;
                        return Ok(Some(match earlier {
                            Some(earlier) if taken.shared_code.is_none() => earlier,
                            Some(earlier) => Taken { shared_code: taken.shared_code, ..earlier },
                            None => taken,
                        }));
                    }
                    None if tail
                        .kept_edge()
                        .is_some_and(|kept| kept.from.address == edge.from.address) => {}
                    taken => return Ok(taken),
                }
            }
            Ok(None)
        })
    }

    /// For code that the compiler has given no line.
    fn last_certain_line(
        &mut self,
        activation: &Activation,
        function: &Function,
        address: u64,
        scopes: &[Scope],
    ) -> Result<Option<Taken>, Error> {
        let program = self.program()?;
        let has_line = |at: &u64| program.row_at(*at).is_some_and(|row| row.line.number != 0);
        let certain = match certain_path(function, address).find(has_line) {
            Some(certain) => Some(certain),
            None => self.excursion(|session| {
                let rows = function.rows().iter().filter(|row| row.line.number != 0);
                let ranges: Vec<_> = rows.map(|row| row.range).collect();
                let found = session.go_back_within(
                    activation,
                    &ranges,
                    &[],
                    session.horizon(session.search_limit),
                )?;
                (found == Found::Here).then(|| session.pc()).transpose()
            })?,
        };
        Ok(certain.and_then(|certain| {
            let (earlier, row) = (program.scopes_at(certain), program.row_at(certain)?);
            let common = earlier.iter().zip(scopes).take_while(|(a, b)| a == b).count();
            Some(Taken {
                line: line_at_depth(&earlier, Some(&row.line), common)?,
                scopes: earlier[..common].into(),
                shared_code: Some(SharedCode { alternatives: Vec::new() }),
            })
        }))
    }

    /// For the selected thread, which stands at the address of `statement`.
    fn path_at(&mut self, statement: &Statement) -> Result<Option<Option<Taken>>, Error> {
        let Some(activation) = self.activation()? else { return Ok(Some(None)) };
        let Statement { address, line, scopes, .. } = statement;
        let function = &*activation.function;
        if let Some(join) = Join::before(function, *address).filter(|join| join.address == *address)
        {
            let source = self.sources.text(&line.file).ok();
            let tail = Tail { function, join: &join, scopes, line, source: source.as_deref() };
            let jumps_past = |edge: &Edge| tail.jumps_past(edge, statement);
            if join.edges.iter().any(jumps_past)
                && self
                    .excursion(|it| it.go_back_to_edge(&activation, &join))?
                    .is_some_and(jumps_past)
            {
                return Ok(None);
            }
        }
        let frame = self.innermost_frame(activation.task)?;
        self.line_by_path(activation.task, &frame, line, scopes).map(Some)
    }

    /// Whether a statement begins here, on the path that was taken. It need not be this one.
    pub(super) fn is_passed(&mut self, statement: &Statement) -> Result<bool, Error> {
        let has_begun_earlier =
            |taken: Taken| taken.shared_code.is_none() && taken.line != statement.line;
        Ok(self.path_at(statement)?.is_some_and(|taken| !taken.is_some_and(has_begun_earlier)))
    }

    /// Whether the path that was taken can be at `statement`, or else at `lost_line`, whose code is
    /// the same.
    pub(super) fn is_running(
        &mut self,
        statement: &Statement,
        lost_line: Option<&Line>,
    ) -> Result<bool, Error> {
        let wanted = lost_line.unwrap_or(&statement.line);
        Ok(match self.path_at(statement)? {
            None => false,
            Some(None) => lost_line.is_none(),
            Some(Some(Taken { shared_code: None, line, .. })) => line == *wanted,
            Some(Some(Taken { shared_code: Some(SharedCode { alternatives }), .. })) => {
                alternatives.contains(wanted) || (alternatives.is_empty() && lost_line.is_some())
            }
        })
    }
}
