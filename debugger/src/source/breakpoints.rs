//! The user's breakpoints, and the list that they share with watchpoints.

use super::activation::instruction;
use super::lost_lines::Lost;
use super::running::{Cause, Order};
use super::watches::Watch;
use super::{Effort, Location, Session, Spot, failed};
use crate::Error;
use crate::timeline::{Breakpoint, Op, Traps};
use retake_symbols::{Frame, Line, Loaded, Memory, Program, Site};
use retake_trace_format::{Registers, TaskId};
use retake_values::{Context, Target};
use std::rc::Rc;

/// One of the places at which a breakpoint stops.
#[derive(Clone)]
pub struct Resolved {
    pub site: Site,
    pub function: Option<String>,
    /// Set if the line that the user asked for has no code of its own.
    lost: Option<Lost>,
    /// Another library may be at this address at other times.
    module: Option<Loaded>,
    /// The condition, as far as the replay can test it by itself.
    filter: Vec<Op>,
}

impl Resolved {
    pub fn line(&self) -> Option<&Line> {
        self.lost.as_ref().map(|it| &it.line).or(self.site.statement.as_ref().map(|it| &it.line))
    }
}

#[derive(Clone)]
pub enum PointKind {
    /// The sites are `None` until they have been looked up in this address space.
    Break {
        location: Location,
        sites: Option<Rc<[Resolved]>>,
    },
    Watch(Watch),
}

#[derive(Clone)]
pub struct Point {
    pub number: u32,
    pub kind: PointKind,
    pub is_enabled: bool,
    pub is_temporary: bool,
    pub condition: Option<String>,
    pub task: Option<TaskId>,
    pub hits: u64,
    /// This many more hits do not stop.
    pub ignored: u64,
}

impl Point {
    pub fn new(kind: PointKind) -> Self {
        Self {
            number: 0,
            kind,
            is_enabled: true,
            is_temporary: false,
            condition: None,
            task: None,
            hits: 0,
            ignored: 0,
        }
    }

    pub fn sites(&self) -> &[Resolved] {
        match &self.kind {
            PointKind::Break { sites: Some(sites), .. } => sites,
            _ => &[],
        }
    }
}

#[derive(Default)]
pub struct Points {
    pub list: Vec<Point>,
    latest_number: u32,
}

impl Points {
    pub fn change_space(&mut self) {
        for point in &mut self.list {
            if let PointKind::Break { sites, .. } = &mut point.kind {
                *sites = None;
            }
        }
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut Point> {
        self.list.iter_mut().find(|point| point.number == number)
    }

    pub fn add_breakpoints(&self, traps: &mut Traps) {
        for point in self.list.iter().filter(|point| point.is_enabled) {
            traps.breakpoints.extend(point.sites().iter().map(|it| Breakpoint {
                id: point.number,
                range: instruction(it.site.address),
                task: point.task,
                condition: it.filter.clone(),
            }));
        }
    }
}

/// A condition is compiled with no moment in mind.
struct Nowhere;

impl Memory for Nowhere {
    fn read(&mut self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

impl Target for Nowhere {}

fn compile(
    program: &Program,
    site: &Site,
    condition: &str,
) -> Result<Vec<Op>, retake_values::Error> {
    let registers = Registers { pc: site.address, ..Registers::default() };
    let view = site.statement.as_ref().map(|it| it.view);
    let frame = Frame { view, ..program.innermost_frame(&registers, None, &mut Nowhere) };
    let scopes = match &site.statement {
        Some(statement) => Rc::clone(&statement.scopes),
        None => program.scopes_at(site.address).into(),
    };
    let mut context = Context { program, frame: &frame, scopes: &scopes, target: &mut Nowhere };
    Ok(context.compile_condition(condition)?.unwrap_or_default())
}

impl Session<'_> {
    /// With the sites that they have in this address space.
    pub fn points(&mut self) -> Result<&[Point], Error> {
        for index in 0..self.points.list.len() {
            let point = self.points.list[index].clone();
            if let PointKind::Break { location, sites: None } = point.kind {
                let (sites, _) = self.resolve(&location, point.condition.as_deref())?;
                self.points.list[index].kind =
                    PointKind::Break { location, sites: Some(sites.into()) };
            }
        }
        Ok(&self.points.list)
    }

    /// Leaves out the sites at which the condition makes no sense, and says why for one of them.
    fn resolve(
        &mut self,
        location: &Location,
        condition: Option<&str>,
    ) -> Result<(Vec<Resolved>, Option<String>), Error> {
        let (mut resolved, mut problem) = (Vec::new(), None);
        for program in self.programs_of_all_time()?.iter() {
            for (site, lost) in self.sites_with_lost_lines(program, location) {
                let own_scope = site.statement.as_ref().and_then(|it| it.scopes.last());
                let symbol = || program.function_at(site.address)?.name.clone();
                let function = own_scope.map(|scope| scope.name()).or_else(symbol);
                let is_named = !matches!(location, Location::Address(_));
                let module = program.module_at(site.address).filter(|_| is_named).cloned();
                match condition.map_or(Ok(Vec::new()), |it| compile(program, &site, it)) {
                    Ok(filter) => resolved.push(Resolved { site, function, lost, module, filter }),
                    Err(error) => problem = Some(error.0),
                }
            }
        }
        Ok((resolved, problem))
    }

    /// Looks up a breakpoint's sites, or checks a watchpoint's condition.
    fn completed(&mut self, mut point: Point) -> Result<Point, Error> {
        let condition = point.condition.as_deref();
        match &mut point.kind {
            PointKind::Break { location, sites } => match self.resolve(location, condition)? {
                (found, _) if !found.is_empty() => *sites = Some(found.into()),
                (_, Some(problem)) => return failed(problem),
                (_, None) => return Err(self.explain_absence(location)?),
            },
            PointKind::Watch(_) => {
                if let Some(condition) = condition {
                    let frame = self.selected_frame()?;
                    self.inspect(&frame, Effort::None, |it| it.compile_condition(condition))?;
                }
            }
        }
        Ok(point)
    }

    /// Gives it its number.
    pub fn add_point(&mut self, point: Point) -> Result<Point, Error> {
        let point = Point { number: self.points.latest_number + 1, ..self.completed(point)? };
        self.points.latest_number = point.number;
        self.points.list.push(point.clone());
        Ok(point)
    }

    /// Its condition is changed through [`Session::set_condition`].
    pub fn point_mut(&mut self, number: u32) -> Result<&mut Point, Error> {
        match self.points.get_mut(number) {
            Some(point) => Ok(point),
            None => {
                failed(format!("No breakpoint number {number}; `info breakpoints` lists them."))
            }
        }
    }

    pub fn set_condition(&mut self, number: u32, condition: Option<String>) -> Result<(), Error> {
        let point = Point { condition, ..self.point_mut(number)?.clone() };
        *self.point_mut(number)? = self.completed(point)?;
        Ok(())
    }

    pub fn delete_point(&mut self, number: u32) {
        self.points.list.retain(|point| point.number != number);
    }

    /// Finds the first statement here, among those that `order` admits, that has a breakpoint which
    /// stops. Only those that `is_hit` count.
    pub(super) fn stop_for_breakpoints(
        &mut self,
        pc: u64,
        order: Order,
        is_hit: impl Fn(u32) -> bool,
    ) -> Result<Vec<Cause>, Error> {
        let task = self.stand.task;
        let is_candidate = |it: &&Point| {
            it.is_enabled && is_hit(it.number) && it.task.is_none_or(|only| only == task)
        };
        let mut candidates = Vec::new();
        for point in self.points.list.iter().filter(is_candidate) {
            for resolved in point.sites().iter().filter(|it| it.site.address == pc) {
                let key = order.admit(resolved.site.statement.as_ref());
                candidates.extend(key.map(|key| (key, point.number, resolved.clone())));
            }
        }
        candidates.sort_by_key(|(key, number, _)| (*key, *number));
        candidates.dedup_by_key(|(key, number, _)| (*key, *number));
        for together in candidates.chunk_by(|a, b| a.0 == b.0) {
            let mut causes = Vec::new();
            for (_, number, resolved) in together {
                if self.is_at(resolved)? {
                    let frame = self.frame_at_site(&resolved.site)?;
                    causes.extend(self.count_hit(*number, &frame)?);
                }
            }
            if !causes.is_empty() {
                let statement = together[0].2.site.statement.clone();
                self.look_at(statement.map(Spot::innermost));
                return Ok(causes);
            }
        }
        Ok(Vec::new())
    }

    /// The pc is the site's already. This is about the library and the line.
    fn is_at(&mut self, resolved: &Resolved) -> Result<bool, Error> {
        let program = self.program()?;
        let is_mapped = resolved.module.as_ref().is_none_or(|own| {
            let mapped = program.module_at(resolved.site.address);
            mapped.is_some_and(|it| Rc::ptr_eq(&it.module, &own.module) && it.bias == own.bias)
        });
        match (&resolved.site.statement, resolved.lost.as_ref()) {
            _ if !is_mapped => Ok(false),
            (Some(statement), lost) => self.is_running(statement, lost.map(|it| &it.line)),
            (None, Some(lost)) => {
                Ok(self.frame(self.stand.task, 0)?.is_some_and(|it| it.line == lost.after))
            }
            (None, None) => Ok(true),
        }
    }

    /// Tests the condition in `frame`, and counts the hit. Returns nothing if it does not stop.
    pub(super) fn count_hit(
        &mut self,
        number: u32,
        frame: &super::StackFrame,
    ) -> Result<Vec<Cause>, Error> {
        let mut causes = Vec::new();
        if let Some(condition) = self.point_mut(number)?.condition.clone() {
            let holds = self.inspect(frame, Effort::Limited, |context| {
                let value = context.evaluate(&condition)?;
                context.is_true(&value)
            });
            match holds {
                Ok(true) => {}
                Ok(false) => return Ok(causes),
                Err(Error::Failed(problem)) => causes.push(Cause::BadCondition { number, problem }),
                Err(error) => return Err(error),
            }
        }
        let point = self.point_mut(number)?;
        point.hits += 1;
        if point.ignored > 0 && causes.is_empty() {
            point.ignored -= 1;
            return Ok(causes);
        }
        let is_temporary = point.is_temporary;
        causes.push(Cause::Breakpoint { number, is_temporary });
        if is_temporary {
            self.delete_point(number);
        }
        Ok(causes)
    }
}
