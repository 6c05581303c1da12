//! The call stack as the source has it: with inlined functions, and those that left by a tail call.

use super::activation::Activation;
use super::{Session, SharedCode, failed};
use crate::Error;
use crate::timeline::{Moment, Place};
use retake_symbols::{Frame, Line, Loaded, Program, Scope, Site, gimli};
use retake_trace_format::TaskId;
use std::rc::Rc;

/// A stack of 8 MB can hold this many at most.
const MAX_PHYSICAL_FRAMES: usize = 1 << 19;
/// The user's own frame is looked for among this many.
const SEARCHED: usize = 128;
/// One that has left by a tail call is looked for among this many in any case.
const NEAREST: usize = 10;
/// Where package managers put other people's code, even within a checkout.
pub const LIBRARY_FOLDERS: [&str; 7] =
    [".cargo", ".rustup", "_deps", "dist-packages", "node_modules", "site-packages", "vendor"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Ordinary,
    Inlined,
    /// The kernel's frame, below a signal handler.
    Signal,
}

#[derive(Clone)]
pub struct StackFrame {
    pub task: TaskId,
    pub kind: FrameKind,
    pub name: Option<String>,
    pub line: Option<Line>,
    pub registers: Frame,
    /// Outermost first, up to its own.
    pub scopes: Rc<[Scope]>,
    pub is_at_statement: bool,
    pub has_inlined_callee: bool,
    /// Set if the line is not the line table's, because several lines share this code.
    pub shared_code: Option<SharedCode>,
    /// Tail calls may have come between this frame and its caller, which were not looked for.
    pub may_lack_callers: bool,
    /// The number of the physical frame that it is in, or that has taken its place.
    pub(crate) depth: usize,
    /// The jump by which it has left the stack, if it made a tail call.
    pub(crate) departure: Option<Place>,
}

impl StackFrame {
    fn new(task: TaskId, registers: Frame, scopes: Rc<[Scope]>, depth: usize) -> Self {
        let kind = match scopes.len() {
            2.. => FrameKind::Inlined,
            _ if registers.is_signal_trampoline => FrameKind::Signal,
            _ => FrameKind::Ordinary,
        };
        Self {
            task,
            kind,
            name: None,
            line: None,
            registers,
            scopes,
            is_at_statement: false,
            has_inlined_callee: false,
            shared_code: None,
            may_lack_callers: false,
            depth,
            departure: None,
        }
    }

    pub fn has_left_by_tail_call(&self) -> bool {
        self.departure.is_some()
    }

    pub fn departure_moment(&self) -> Option<Moment> {
        self.departure.map(|place| place.moment)
    }

    /// Whether both are the same call of the same function, at any two moments.
    pub fn is_same_call(&self, other: &Self) -> bool {
        (self.task, self.registers.cfa, &self.name, &self.scopes)
            == (other.task, other.registers.cfa, &other.name, &other.scopes)
    }

    pub(crate) fn activation(&self, program: &Program) -> Option<Activation> {
        Activation::of(program, self.task, &self.registers)
    }

    fn is_main(&self) -> bool {
        // The loader's `_start` has no unwind table to say that it is the outermost.
        matches!(self.name.as_deref(), Some("main" | "_start"))
            || self.scopes.last().is_some_and(is_marked_main)
    }
}

/// Rust's `main` has its crate's name before it, and is called by one that the compiler makes.
pub(crate) fn is_marked_main(scope: &Scope) -> bool {
    scope.die().flag(gimli::DW_AT_main_subprogram)
}

/// As much of one thread's stack as has been asked for.
#[derive(Default)]
pub struct Stack {
    physical: Vec<Frame>,
    /// Set once there are no more physical frames, with the reason if that is a fault.
    end: Option<Option<String>>,
    frames: Vec<StackFrame>,
    /// Each physical frame is two parts: itself, and then the tail calls that led to it.
    parts_done: usize,
}

/// The line at which the function with `depth` scopes stands.
pub(crate) fn line_at_depth(
    scopes: &[Scope],
    innermost: Option<&Line>,
    depth: usize,
) -> Option<Line> {
    let line = scopes.get(depth).map_or(innermost.cloned(), Scope::call_line);
    line.filter(|line| line.number != 0)
}

impl Session<'_> {
    fn stack(&mut self, task: TaskId) -> &mut Stack {
        self.present.stacks.entry(task).or_default()
    }

    pub(crate) fn physical_frame(
        &mut self,
        task: TaskId,
        depth: usize,
    ) -> Result<Option<Frame>, Error> {
        let program = self.program()?;
        while self.stack(task).physical.len() <= depth && self.stack(task).end.is_none() {
            let next = match self.stack(task).physical.last().cloned() {
                None => Ok(Some(self.innermost_frame(task)?)),
                Some(_) if depth >= MAX_PHYSICAL_FRAMES => {
                    Err(format!("it has more than {MAX_PHYSICAL_FRAMES} frames"))
                }
                Some(callee) => program.caller(&callee, &mut self.memory()),
            };
            match next {
                Ok(Some(frame)) => self.stack(task).physical.push(frame),
                end => self.stack(task).end = Some(end.err()),
            }
        }
        Ok(self.stack(task).physical.get(depth).cloned())
    }

    pub(crate) fn innermost_frame(&mut self, task: TaskId) -> Result<Frame, Error> {
        let (program, state) = (self.program()?, self.debugger.state(task)?);
        Ok(program.innermost_frame(
            &state.registers,
            Some(state.vectors.into()),
            &mut self.memory(),
        ))
    }

    /// Frame 0 is the innermost. As in gdb, the stack ends at `main`.
    pub fn frame(&mut self, task: TaskId, number: usize) -> Result<Option<StackFrame>, Error> {
        while self.stack(task).frames.len() <= number {
            self.debugger.check_interrupt()?;
            let stack = self.stack(task);
            let (depth, is_own_part) = (stack.parts_done / 2, stack.parts_done.is_multiple_of(2));
            if stack.frames.last().is_some_and(|it| it.is_main() && it.kind != FrameKind::Inlined) {
                break;
            }
            let Some(frame) = self.physical_frame(task, depth)? else { break };
            let mut frames = match is_own_part {
                true => self.frames_within(task, frame, depth)?,
                false => {
                    let (mut callers, is_complete) = self.tail_callers(task, depth)?;
                    if let Some(last) = callers.last_mut().or(self.stack(task).frames.last_mut()) {
                        last.may_lack_callers = !is_complete;
                    }
                    callers
                }
            };
            let stack = self.stack(task);
            stack.frames.append(&mut frames);
            stack.parts_done += 1;
        }
        Ok(self.stack(task).frames.get(number).cloned())
    }

    /// Why the stack could not be followed to its end, once that has been tried.
    pub fn unwinding_problem(&mut self, task: TaskId) -> Option<String> {
        let stack = self.stack(task);
        stack.end.clone().flatten().filter(|_| !stack.frames.iter().any(StackFrame::is_main))
    }

    /// One physical frame and the functions that are inlined there, innermost first.
    pub(crate) fn frames_within(
        &mut self,
        task: TaskId,
        mut registers: Frame,
        depth: usize,
    ) -> Result<Vec<StackFrame>, Error> {
        let (program, pc) = (self.program()?, registers.lookup_pc());
        let spot = self.stand.spot.clone().filter(|_| (task, depth) == (self.stand.task, 0));
        let row = program.row_at(pc);
        let is_at_statement = spot.is_some()
            || row.as_ref().is_some_and(|row| row.is_statement && row.range.start == registers.pc);
        registers.view = spot.as_ref().map(|spot| spot.statement.view);
        let (mut scopes, mut line, mut entered) = match spot {
            Some(spot) => (spot.statement.scopes, Some(spot.statement.line), spot.depth),
            None => (program.scopes_at(pc).into(), row.map(|row| row.line), usize::MAX),
        };
        let mut shared_code = None;
        if let Some(table_line) = &line
            && let Some(taken) = self.line_by_path(task, &registers, table_line, &scopes)?
        {
            entered = if taken.scopes == scopes { entered } else { usize::MAX };
            (scopes, line, shared_code) = (taken.scopes, Some(taken.line), taken.shared_code);
        }
        let symbol = || program.function_at(pc).and_then(|function| function.name.clone());
        let frames =
            (scopes.len().min(1)..=entered.min(scopes.len())).rev().map(|count| StackFrame {
                name: scopes[..count].last().map(Scope::name).or_else(symbol),
                line: line_at_depth(&scopes, line.as_ref(), count),
                is_at_statement,
                has_inlined_callee: count < entered.min(scopes.len()),
                shared_code: shared_code.take(),
                ..StackFrame::new(task, registers.clone(), scopes[..count].into(), depth)
            });
        Ok(frames.collect())
    }

    /// A physical frame to evaluate in, made without a look at the history.
    pub(crate) fn bare_frame(
        &mut self,
        task: TaskId,
        depth: usize,
        scopes: Rc<[Scope]>,
    ) -> Result<Option<StackFrame>, Error> {
        Ok(self
            .physical_frame(task, depth)?
            .map(|registers| StackFrame::new(task, registers, scopes, depth)))
    }

    /// The same, for the innermost frame of a thread that stands at `site`.
    pub(crate) fn frame_at_site(&mut self, site: &Site) -> Result<StackFrame, Error> {
        let mut registers = self.innermost_frame(self.stand.task)?;
        registers.view = site.statement.as_ref().map(|it| it.view);
        let scopes = match &site.statement {
            Some(statement) => Rc::clone(&statement.scopes),
            None => self.program()?.scopes_at(site.address).into(),
        };
        Ok(StackFrame::new(self.stand.task, registers, scopes, 0))
    }

    pub fn frame_number(&self) -> usize {
        self.stand.frame
    }

    pub fn selected_frame(&mut self) -> Result<StackFrame, Error> {
        self.numbered_frame(self.stand.frame)
    }

    pub fn select_frame(&mut self, number: usize) -> Result<StackFrame, Error> {
        let frame = self.numbered_frame(number)?;
        self.stand.frame = number;
        Ok(frame)
    }

    fn numbered_frame(&mut self, number: usize) -> Result<StackFrame, Error> {
        match self.frame(self.stand.task, number)? {
            Some(frame) => Ok(frame),
            None => failed(format!("No frame at level {number}; `backtrace` lists them.")),
        }
    }

    pub(crate) fn has_source(&self, line: &Line) -> bool {
        line.number != 0 && self.sources.text(&line.file).is_ok()
    }

    pub(crate) fn is_own_source(&self, line: &Line) -> bool {
        !is_of_system(line) && self.has_source(line)
    }

    /// Innermost first, up to the first that is not the system's, which is marked. It leaves out
    /// tail calls, and so needs no look at the history.
    pub(crate) fn functions_on_stack(
        &mut self,
        task: TaskId,
    ) -> Result<Vec<(Option<String>, bool)>, Error> {
        let (program, mut functions) = (self.program()?, Vec::new());
        for depth in 0..SEARCHED {
            let Some(frame) = self.physical_frame(task, depth)? else { break };
            let pc = frame.lookup_pc();
            let (scopes, line) = (program.scopes_at(pc), program.row_at(pc).map(|row| row.line));
            for count in (scopes.len().min(1)..=scopes.len()).rev() {
                let name = scopes[..count]
                    .last()
                    .map(Scope::name)
                    .or_else(|| program.function_at(pc)?.name.clone());
                let line = scopes.get(count).map_or(line.clone(), Scope::call_line);
                let is_own = line.is_some_and(|line| !is_of_system(&line));
                functions.push((name, is_own));
                if is_own {
                    return Ok(functions);
                }
            }
        }
        Ok(functions)
    }

    /// The number of the innermost frame that is in the user's own code, as far as can be told.
    pub fn own_frame(&mut self, task: TaskId) -> Result<usize, Error> {
        // Tail calls are costly to look for in an interpreter, which has no such frame at all.
        let has_any = self.functions_on_stack(task)?.last().is_some_and(|(_, is_own)| *is_own);
        let may_be_own =
            |it: &Loaded| it.module.has_debug_information() && !it.module.has_system_debug_file();
        if !has_any && !self.program()?.modules.iter().any(may_be_own) {
            return Ok(0);
        }
        let mut with_line = None;
        for number in 0..if has_any { SEARCHED } else { NEAREST } {
            let Some(frame) = self.frame(task, number)? else { break };
            match frame.line.filter(|line| !is_of_system(line)) {
                Some(line) if self.has_source(&line) => return Ok(number),
                Some(_) => with_line = with_line.or(Some(number)),
                None => {}
            }
        }
        Ok(with_line.unwrap_or(0))
    }
}

pub fn is_of_system(line: &Line) -> bool {
    const FOLDERS: [&str; 5] = ["/usr/include", "/usr/lib", "/usr/bin", "/rustc", "/rust/deps"];
    // A distribution's debug information has relative paths.
    line.file.path.is_relative() || FOLDERS.iter().any(|folder| line.file.path.starts_with(folder))
}

/// The system's, or a dependency's.
pub fn is_of_library(line: &Line) -> bool {
    let mut folders = line.file.path.iter();
    is_of_system(line) || folders.any(|it| LIBRARY_FOLDERS.iter().any(|name| it == *name))
}
