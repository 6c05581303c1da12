//! Evaluates expressions in a frame, and recovers variables that have been optimised out there.

use super::Session;
use super::activation::{Activation, instruction};
use super::history::{Found, Horizon};
use super::stack::StackFrame;
use crate::Error;
use crate::timeline::Moment;
use retake_symbols::{Frame, Line, Memory, Statement};
use retake_trace_format::Range;
use retake_values::{Context, Style, Target, Value, Variable};

/// How far back a glance looks, in ticks, and how often at one moment.
const GLANCE_TICKS: u64 = 20_000_000;
const MAX_GLANCES: usize = 48;

/// How hard to look through the history for values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    None,
    /// For what is shown in passing, such as the arguments in a backtrace.
    Glance,
    /// As far as [`Session::set_search_limit`] allows.
    Limited,
    Unlimited,
}

/// A variable's value that was taken from an earlier moment.
#[derive(Clone)]
pub struct Recovery {
    pub name: String,
    pub line: Option<Line>,
    pub moment: Moment,
    /// Set if it is of no use: what it was, and the line that has assigned to it since.
    pub outdated: Option<(String, Line)>,
}

/// A named value, as text.
#[derive(Clone)]
pub struct Shown {
    pub name: String,
    pub text: String,
    pub recoveries: Vec<Recovery>,
    /// A search for its value was given up before the start of its function.
    pub is_out_of_reach: bool,
}

impl Shown {
    pub fn is_recovered(&self) -> bool {
        self.recoveries.iter().any(|it| it.outdated.is_none())
    }
}

/// One search, by the activation and what it looked for. `None` stands for the function's entry.
struct Search {
    activation: Activation,
    wanted: Option<(Variable, Vec<Range>)>,
    outcome: Outcome,
}

#[derive(Clone)]
enum Outcome {
    Value(Value, Recovery),
    Entry(Frame),
    Never,
    OutOfReach(Effort),
}

/// The searches that have been made from the current moment.
#[derive(Default)]
pub struct Recoveries {
    searches: Vec<Search>,
    glances: usize,
}

/// What an inspection did on the way.
#[derive(Default)]
pub(crate) struct Findings {
    pub recoveries: Vec<Recovery>,
    pub is_out_of_reach: bool,
    pub reads: Vec<Range>,
}

struct Inspector<'s, 'a> {
    session: &'s mut Session<'a>,
    frame: &'s StackFrame,
    effort: Effort,
    findings: Findings,
    error: Option<Error>,
}

impl Inspector<'_, '_> {
    /// The evaluator knows nothing of our errors, so the first one waits here.
    fn keeping_error<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    fn search(&mut self, wanted: Option<(Variable, Vec<Range>)>) -> Option<Outcome> {
        if self.error.is_some() {
            return None;
        }
        let outcome = self.session.search(self.frame, wanted, self.effort);
        let outcome = self.keeping_error(outcome)?;
        self.findings.is_out_of_reach |= matches!(outcome, Outcome::OutOfReach(_));
        Some(outcome)
    }
}

impl Memory for Inspector<'_, '_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        self.findings.reads.push(Range::new(address, buffer.len() as u64));
        self.session.memory().read(address, buffer)
    }
}

impl Target for Inspector<'_, '_> {
    fn thread_local_base(&mut self, bias: u64) -> Option<u64> {
        let base = self.session.debugger.thread_local_base(self.frame.task, bias);
        self.keeping_error(base)?
    }

    fn entry_frame(&mut self) -> Option<Frame> {
        if let Outcome::Entry(frame) = self.search(None)? { Some(frame) } else { None }
    }

    fn recover(&mut self, variable: &Variable, ranges: &[Range]) -> Option<Value> {
        let wanted = (!ranges.is_empty()).then(|| (variable.clone(), ranges.to_vec()))?;
        let Outcome::Value(value, recovery) = self.search(Some(wanted))? else { return None };
        let is_known = |it: &Recovery| (&it.name, it.moment) == (&recovery.name, recovery.moment);
        if !self.findings.recoveries.iter().any(is_known) {
            self.findings.recoveries.push(recovery.clone());
        }
        recovery.outdated.is_none().then_some(value)
    }

    fn convenience(&mut self, name: &str) -> Option<Value> {
        let printed = &self.session.printed;
        let from_end = |back: usize| printed.get(printed.len().checked_sub(back)?.checked_sub(1)?);
        match (name, name.strip_prefix('$'), name.parse::<usize>()) {
            ("", ..) | (_, _, Ok(0)) => from_end(0).cloned(),
            ("$", ..) => from_end(1).cloned(),
            (_, Some(back), _) => from_end(back.parse().ok()?).cloned(),
            (_, _, Ok(number)) => printed.get(number - 1).cloned(),
            ("_thread", ..) => {
                Some(Value::integer(self.session.thread_number(self.frame.task) as i64))
            }
            _ => self.session.convenience.get(name).cloned(),
        }
    }

    fn set_convenience(&mut self, name: &str, value: Value) {
        self.session.convenience.insert(name.into(), value);
    }

    fn call(&mut self, function: u64, integers: &[u64], floats: &[u128]) -> Result<Frame, String> {
        self.session.call(self.frame.task, function, integers, floats).map_err(|it| it.to_string())
    }

    fn allocate(&mut self, bytes: &[u8]) -> Result<u64, String> {
        let scratch = self.session.debugger.timeline.scratch().map_err(|it| it.to_string())?;
        let address = scratch.allocate(bytes.len() as u64 + 1).ok().flatten();
        let address = address.filter(|it| scratch.write(*it, bytes).is_ok_and(|done| done));
        self.session.present.pages.clear();
        address.ok_or_else(|| "The program has no room for that argument.".into())
    }
}

impl Session<'_> {
    pub fn inspect<T>(
        &mut self,
        frame: &StackFrame,
        effort: Effort,
        look: impl FnOnce(&mut Context) -> Result<T, retake_values::Error>,
    ) -> Result<T, Error> {
        self.inspect_closely(frame, effort, look).map(|(outcome, _)| outcome)
    }

    pub(crate) fn inspect_closely<T>(
        &mut self,
        frame: &StackFrame,
        effort: Effort,
        look: impl FnOnce(&mut Context) -> Result<T, retake_values::Error>,
    ) -> Result<(T, Findings), Error> {
        self.at_time_of(frame, |session, frame| session.inspect_now(frame, effort, look))
    }

    /// A frame that has left by a tail call shows the program as it was at that jump. Its variables
    /// can be anywhere in memory, since a compiler need not keep copies.
    fn at_time_of<T>(
        &mut self,
        frame: &StackFrame,
        look: impl FnOnce(&mut Self, &StackFrame) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Some(departure) = frame.departure else { return look(self, frame) };
        self.excursion(|session| {
            session.go_quietly_to(departure)?;
            look(session, &StackFrame { departure: None, depth: 0, ..frame.clone() })
        })
    }

    fn inspect_now<T>(
        &mut self,
        frame: &StackFrame,
        effort: Effort,
        look: impl FnOnce(&mut Context) -> Result<T, retake_values::Error>,
    ) -> Result<(T, Findings), Error> {
        let program = self.program()?;
        let findings = Findings::default();
        let mut inspector = Inspector { session: self, frame, effort, findings, error: None };
        let (registers, scopes) = (&frame.registers, &*frame.scopes);
        let outcome = look(&mut Context {
            program: &program,
            frame: registers,
            scopes,
            target: &mut inspector,
        });
        match inspector.error {
            Some(error) => Err(error),
            None => Ok((outcome.map_err(|it| Error::Failed(it.0))?, inspector.findings)),
        }
    }

    /// The value of `expression`, which stays as it is after a motion, and its text.
    pub fn show(
        &mut self,
        frame: &StackFrame,
        expression: &str,
        style: Style,
        effort: Effort,
    ) -> Result<(Value, Shown), Error> {
        let ((value, text), findings) = self.inspect_closely(frame, effort, |context| {
            let value = context.evaluate(expression)?;
            context.check(&value)?;
            Ok((context.detach(&value), context.render(&value, style)))
        })?;
        Ok((value, findings.shown(expression.into(), text)))
    }

    /// Adds it to the values that `$1`, `$2` and so on name, and returns its number.
    pub fn remember(&mut self, value: Value) -> usize {
        self.printed.push(value);
        self.printed.len()
    }

    pub fn arguments(
        &mut self,
        frame: &StackFrame,
        style: Style,
        effort: Effort,
    ) -> Result<Vec<Shown>, Error> {
        self.at_time_of(frame, |session, frame| {
            session.show_all(frame, |it| it.arguments(), style, effort)
        })
    }

    pub fn locals(
        &mut self,
        frame: &StackFrame,
        style: Style,
        effort: Effort,
    ) -> Result<Vec<Shown>, Error> {
        self.at_time_of(frame, |session, frame| {
            session.show_all(frame, |it| it.locals(), style, effort)
        })
    }

    fn show_all(
        &mut self,
        frame: &StackFrame,
        list: fn(&mut Context) -> Vec<Variable>,
        style: Style,
        effort: Effort,
    ) -> Result<Vec<Shown>, Error> {
        let variables = self.inspect(frame, effort, |context| Ok(list(context)))?;
        let show = |variable: &Variable| {
            let (text, findings) = self.inspect_now(frame, effort, |context| {
                let value = context.value_of(variable);
                Ok(context.render(&value, style))
            })?;
            Ok(findings.shown(variable.name(), text))
        };
        variables.iter().map(show).collect()
    }

    fn search(
        &mut self,
        frame: &StackFrame,
        wanted: Option<(Variable, Vec<Range>)>,
        effort: Effort,
    ) -> Result<Outcome, Error> {
        let Some(activation) = frame.activation(&*self.program()?) else {
            return Ok(Outcome::Never);
        };
        let Recoveries { searches, glances } = &mut self.present.recoveries;
        let known = searches.iter().rfind(|it| it.activation == activation && it.wanted == wanted);
        match known.map(|it| &it.outcome) {
            Some(Outcome::OutOfReach(tried)) if *tried < effort => {}
            Some(outcome) => return Ok(outcome.clone()),
            None => {}
        }
        *glances += usize::from(effort == Effort::Glance);
        let ticks = match effort {
            Effort::Glance if *glances <= MAX_GLANCES => GLANCE_TICKS.min(self.search_limit),
            Effort::None | Effort::Glance => return Ok(Outcome::OutOfReach(effort)),
            Effort::Limited => self.search_limit,
            Effort::Unlimited => u64::MAX,
        };
        let outcome = self.excursion(|session| {
            let horizon = session.horizon(ticks);
            let outcome = match &wanted {
                Some((variable, ranges)) => {
                    session.last_value(frame, &activation, variable, ranges, horizon, effort)?
                }
                None => match session.go_back_to_entry(&activation, horizon)? {
                    Found::Here => Ok(Outcome::Entry(session.innermost_frame(frame.task)?)),
                    found => Err(found),
                },
            };
            Ok(outcome.unwrap_or_else(|found| match found {
                Found::OutOfReach => Outcome::OutOfReach(effort),
                _ => Outcome::Never,
            }))
        })?;
        self.present.recoveries.searches.push(Search {
            activation,
            wanted,
            outcome: outcome.clone(),
        });
        Ok(outcome)
    }

    fn last_value(
        &mut self,
        frame: &StackFrame,
        activation: &Activation,
        variable: &Variable,
        ranges: &[Range],
        horizon: Horizon,
        effort: Effort,
    ) -> Result<Result<Outcome, Found>, Error> {
        let barriers = self.start_of_inlined_call(activation, &frame.scopes)?;
        let function = &activation.function;
        let mut assignments = self.assignments(function, &frame.scopes, &variable.name());
        let mut assigned_at = None;
        // A statement that is still in a call has yet to assign its result.
        let mut is_under_way = !frame.is_at_statement;
        loop {
            let marks = assignments.iter().map(|(it, _)| instruction(it.address));
            let wanted: Vec<_> = ranges.iter().copied().chain(marks).collect();
            match self.go_back_within(activation, &wanted, &barriers, horizon)? {
                Found::Here => {}
                found => return Ok(Err(found)),
            }
            let pc = self.pc()?;
            let has_location = ranges.iter().any(|range| range.contains(pc));
            // A location here already shows the statements that need no instruction.
            let is_to_come =
                |it: &Statement| !has_location || function.statements_at(pc).last() == Some(it);
            let mut here = assignments.iter().filter(|(it, _)| it.address == pc && is_to_come(it));
            if let Some((statement, has_call)) = here.next_back()
                && !(std::mem::take(&mut is_under_way)
                    && *has_call
                    && frame.line.as_ref() == Some(&statement.line))
            {
                assigned_at = Some(statement.line.clone());
                assignments.clear();
            }
            if has_location {
                break;
            } else if barriers.contains(&pc) {
                return Ok(Err(Found::Never));
            }
        }
        let registers = self.innermost_frame(frame.task)?;
        let frames = self.frames_within(frame.task, registers.clone(), 0)?;
        let own = frames.iter().find(|it| it.scopes.len() <= frame.scopes.len());
        let line = own.and_then(|it| it.line.clone());
        let then = StackFrame { registers, depth: 0, ..frame.clone() };
        let ((value, outdated), findings) = self.inspect_now(&then, effort, |context| {
            let value = context.value_of(variable);
            let style = Style { is_nested: true, ..Style::default() };
            Ok((
                context.detach(&value),
                assigned_at.map(|line| (context.render(&value, style), line)),
            ))
        })?;
        if !value.is_available() && findings.is_out_of_reach {
            return Ok(Err(Found::OutOfReach));
        }
        let recovery = Recovery { name: variable.name(), line, moment: self.moment(), outdated };
        Ok(Ok(Outcome::Value(value, recovery)))
    }
}

impl Findings {
    fn shown(self, name: String, text: String) -> Shown {
        Shown { name, text, recoveries: self.recoveries, is_out_of_reach: self.is_out_of_reach }
    }
}
