//! Breakpoints on lines that have lost their code to another branch. They stop in the shared code,
//! on the paths that come from that line's branch, and do not slide to the next line.

use super::joins::Join;
use super::merged_tails::code_of;
use super::{Location, Session};
use retake_symbols::{Function, Line, Program, Site, SourceFile, Statement};
use std::rc::Rc;

/// How far above a lost line the last one with code is looked for.
const MAX_GAP: u32 = 16;

#[derive(Clone)]
pub struct Lost {
    pub line: Line,
    /// If the shared code has no line at all, the last line on the way there.
    pub after: Option<Line>,
}

/// The statements at which breakpoints on exactly this line stop, each with its function.
fn statements_of(
    program: &Program,
    file: &SourceFile,
    number: u32,
) -> Vec<(Statement, Rc<Function>)> {
    let sites = program.sites_of_line(&file.path.to_string_lossy(), number).into_iter();
    let exact = sites.filter_map(|site| site.statement.filter(|it| it.line.number == number));
    exact.filter_map(|it| program.function_at(it.address).map(|function| (it, function))).collect()
}

/// Whether `line` is in the source of the function that `own` is in.
fn surrounds(function: &Function, own: &Statement, line: &Line) -> bool {
    let is_own = |it: &&Statement| it.scopes == own.scopes && it.line.file.path == line.file.path;
    let numbers = || function.statements().iter().filter(is_own).map(|it| it.line.number);
    numbers().any(|it| it < line.number) && numbers().any(|it| it + 1 >= line.number)
}

impl Session<'_> {
    pub(super) fn sites_with_lost_lines(
        &self,
        program: &Program,
        location: &Location,
    ) -> Vec<(Site, Option<Lost>)> {
        let (mut sites, mut lost) = (location.sites(program), Vec::new());
        if let Location::Line { file, number } = location
            && !sites
                .iter()
                .any(|site| site.statement.as_ref().is_some_and(|it| it.line.number == *number))
        {
            for file in program.source_files(file) {
                let line = Line { file, number: *number, column: 0 };
                // A statement that has no code must not stop in the function that follows its own.
                if self
                    .sources
                    .text(&line.file)
                    .is_ok_and(|source| code_of(&source, *number).is_some())
                {
                    let declared = |site: &Site| site.statement.as_ref()?.scopes.last()?.declared();
                    sites.retain(|site| {
                        declared(site).is_none_or(|it| {
                            it.file.path != line.file.path || it.number <= *number + 1
                        })
                    });
                }
                let twins = self.sites_of_twins(program, &line);
                lost.extend(if twins.is_empty() {
                    self.sites_without_line(program, &line)
                } else {
                    twins
                });
            }
        }
        if lost.is_empty() { sites.into_iter().map(|site| (site, None)).collect() } else { lost }
    }

    /// gcc keeps the line of one of the branches.
    fn sites_of_twins(&self, program: &Program, line: &Line) -> Vec<(Site, Option<Lost>)> {
        let Ok(source) = self.sources.text(&line.file) else { return Vec::new() };
        let Some(code) = code_of(&source, line.number) else { return Vec::new() };
        let twins = (1..=source.lines.len() as u32)
            .filter(|it| code_of(&source, *it).as_ref() == Some(&code));
        let statements = twins.flat_map(|twin| statements_of(program, &line.file, twin));
        let shared =
            statements.filter(|(statement, function)| surrounds(function, statement, line));
        let site =
            |statement: Statement| Site { address: statement.address, statement: Some(statement) };
        shared.map(|(it, _)| (site(it), Some(Lost { line: line.clone(), after: None }))).collect()
    }

    /// LLVM keeps neither.
    fn sites_without_line(&self, program: &Program, line: &Line) -> Vec<(Site, Option<Lost>)> {
        if self.sources.text(&line.file).is_ok_and(|source| code_of(&source, line.number).is_none())
        {
            return Vec::new();
        }
        let above = (line.number.saturating_sub(MAX_GAP).max(1)..line.number).rev();
        let mut above = above.map(|number| statements_of(program, &line.file, number));
        let mut sites = Vec::new();
        for (previous, function) in above.find(|it| !it.is_empty()).unwrap_or_default() {
            if !surrounds(&function, &previous, line) {
                continue;
            }
            let flow = function.flow();
            let has_no_line =
                |address: &u64| program.row_at(*address).is_some_and(|row| row.line.number == 0);
            let targets = flow
                .steps()
                .iter()
                .map(|it| it.address)
                .filter(|it| !flow.jumps_to(*it).is_empty());
            for join in
                targets.filter(has_no_line).filter_map(|address| Join::before(&function, address))
            {
                if join
                    .edges
                    .iter()
                    .filter_map(|edge| edge.statement.as_ref())
                    .any(|it| it.line == previous.line)
                {
                    let lost = Lost { line: line.clone(), after: Some(previous.line.clone()) };
                    sites.push((Site { address: join.address, statement: None }, Some(lost)));
                }
            }
        }
        sites
    }
}
