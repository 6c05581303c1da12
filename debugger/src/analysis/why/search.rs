//! Takes the walk back through the execution, window by window, until nothing more is wanted.

use super::atlas::Atlas;
use super::blocks::Blocks;
use super::chain::{Bounds, Input, Limit, Origin, Unwritten};
use super::contexts::Contexts;
use super::findings::Product;
use super::jump;
use super::walk::Walk;
use super::wants::{Piece, Visit, Want};
use super::window::{Filling, Window};
use crate::Error;
use crate::source::{Session, failed};
use crate::timeline::{Moment, Place, StopCause};
use retake_trace_format::record::{EventKind, Record};
use retake_trace_format::{Gpr, Range};
use std::cell::RefCell;

/// In work. Each window is `GROWTH` times as long as the one before.
const SHORTEST_WINDOW: u64 = 2_000;
const LONGEST_WINDOW: u64 = 256_000;
const GROWTH: u64 = 8;
/// Each takes about as long as looking at this many instructions.
const EFFORT_OF_WINDOW: u64 = 300_000;
const EFFORT_OF_JUMP: u64 = 2_000_000;
/// A loop that brings no new line is followed with this part of the whole effort.
const PATIENCE: u64 = 4;
const MAX_GUARD: u64 = 1 << 20;
const MAX_MAIN_STACK: u64 = 1 << 30;
/// The kernel allows this much for the pointers to arguments and variables, at most.
const MAX_INITIAL_STACK: usize = 8 << 20;

pub struct Search<'p> {
    pub walk: Walk,
    bounds: Bounds,
    progress: RefCell<&'p mut dyn FnMut(u64, u64)>,
    window: Window,
    contexts: Contexts,
    blocks: Blocks,
}

/// The first thread's, and whatever lies just above a guard.
fn stacks(session: &mut Session) -> Result<Vec<Range>, Error> {
    let regions = session.debugger.timeline.view().regions()?;
    let on_main_stack = session.debugger.auxiliary_value(libc::AT_RANDOM).unwrap_or(0);
    let stack = |[below, own]: &[crate::timeline::MappedRange; 2]| {
        let is_guard = !below.protection.readable()
            && below.range.end() == own.range.start
            && below.range.length <= MAX_GUARD;
        let lowest = below.range.end().max(own.range.end().saturating_sub(MAX_MAIN_STACK));
        let is_stack = own.range.contains(on_main_stack) || (is_guard && own.file.is_none());
        is_stack.then(|| Range::between(lowest, own.range.end()))
    };
    Ok(regions.array_windows().filter_map(stack).collect())
}

impl<'p> Search<'p> {
    pub fn new(
        session: &mut Session,
        bounds: Bounds,
        progress: &'p mut dyn FnMut(u64, u64),
    ) -> Result<Self, Error> {
        let walk = Walk::new(Atlas::new(session)?, stacks(session)?, bounds.links);
        let (progress, (window, contexts)) = (RefCell::new(progress), Default::default());
        Ok(Self { walk, bounds, progress, window, contexts, blocks: Blocks::new() })
    }

    /// From the current moment.
    pub fn run(&mut self, session: &mut Session) -> Result<(), Error> {
        let first = session.debugger.timeline.place().work;
        let (mut length, mut is_quiet) = (SHORTEST_WINDOW, false);
        // The effort and the age at the latest news.
        let mut fruit = (self.walk.effort, self.walk.age);
        loop {
            let timeline = &session.debugger.timeline;
            let (place, beginning) = (timeline.place(), timeline.beginning());
            self.settle_statics(session);
            let cutoff = self.walk.findings.cutoff;
            let dropped = self.take_if(|want, _| want.cost >= cutoff, |_| true);
            self.walk.findings.has_more |= !dropped.is_empty();
            if self.walk.memory.is_empty()
                && self.walk.threads.is_empty()
                && self.walk.unborn.is_empty()
            {
                return Ok(());
            } else if place <= beginning {
                return self.pass_beginning(session);
            } else if self.walk.effort > self.bounds.instructions {
                self.give_up(Limit::Work, |_, _| true, |_| true);
                return Ok(());
            } else if self.walk.effort - fruit.0 > self.bounds.instructions / PATIENCE {
                let (middle, fed) =
                    (fruit.1.midpoint(self.walk.age), std::mem::take(&mut self.walk.fed_loads));
                let is_fed = |piece: &Piece| fed.contains(&piece.read.visit.moment.position.pc);
                self.give_up(Limit::Loop, |_, since| since > middle, is_fed);
                fruit = (self.walk.effort, self.walk.age);
                continue;
            }
            let is_far = place.work.saturating_sub(beginning.work) > 2 * LONGEST_WINDOW;
            let passing = |place: Place| {
                let [done, total] = [place, beginning].map(|it| first.saturating_sub(it.work));
                self.progress.borrow_mut()(done, total);
            };
            passing(place);
            if is_quiet && is_far && jump::back(session, &mut self.walk, &self.contexts, &passing)?
            {
                (length, is_quiet) = (SHORTEST_WINDOW, false);
                self.walk.effort += EFFORT_OF_JUMP;
                continue;
            }
            let (hits, news) = (self.walk.hits, self.walk.findings.news);
            length = self.observe(session, length)?;
            self.walk.back_through(&self.window, &self.contexts);
            self.walk.effort += EFFORT_OF_WINDOW;
            (length, is_quiet) = ((length * GROWTH).min(LONGEST_WINDOW), self.walk.hits == hits);
            if self.walk.findings.news != news {
                fruit = (self.walk.effort, self.walk.age);
                self.walk.fed_loads.clear();
            }
        }
    }

    /// Goes back by `length`, or by as much as fits in a window, which it returns.
    fn observe(&mut self, session: &mut Session, mut length: u64) -> Result<u64, Error> {
        let end = session.debugger.timeline.place();
        let taps: Vec<_> = self.walk.atlas.zones.iter().map(|(range, _)| range.start).collect();
        loop {
            let stop = session.debugger.timeline.go_back_by(length)?;
            session.arrive(&stop);
            if stop.cause == StopCause::Interrupted {
                return Err(Error::Interrupted);
            }
            self.window.clear();
            let (window, blocks, atlas) =
                (&mut self.window, &mut self.blocks, &mut self.walk.atlas);
            let mut filling = Filling { window, blocks, atlas, cause: (Input::Startup, 0) };
            session.debugger.timeline.observe(Some(end.moment), &taps, &mut filling)?;
            if !self.window.is_full() {
                self.contexts.fill(&self.window, session, &mut self.walk.atlas)?;
                return Ok(length);
            } else if length == 0 {
                return failed("One step of this trace does too much to be followed.");
            }
            session.go_quietly_to(end)?;
            length /= GROWTH;
        }
    }

    /// Of memory, it takes only what `is_piece_taken` too.
    fn take_if(
        &mut self,
        is_taken: impl Fn(&Want, u64) -> bool,
        is_piece_taken: impl Fn(&Piece) -> bool,
    ) -> Vec<Want> {
        let walk = &mut self.walk;
        let pieces =
            walk.memory.take_if(|it| is_taken(&it.want, it.read.visit.age) && is_piece_taken(it));
        let mut taken: Vec<_> = pieces.iter().map(|piece| piece.want).collect();
        for threads in [&mut walk.threads, &mut walk.unborn] {
            threads.retain(|_, thread| {
                taken.extend(thread.take_if(&is_taken));
                !thread.is_empty()
            });
        }
        taken
    }

    fn give_up(
        &mut self,
        limit: Limit,
        is_taken: impl Fn(&Want, u64) -> bool,
        is_piece_taken: impl Fn(&Piece) -> bool,
    ) {
        for want in self.take_if(is_taken, is_piece_taken) {
            self.walk.findings.end(want, Origin::Limit(limit), None);
        }
    }

    /// Ends the ways that have come to a static variable's first value.
    fn settle_statics(&mut self, session: &mut Session) {
        let walk = &mut self.walk;
        for piece in std::mem::take(&mut walk.statics) {
            let range = piece.range();
            if piece.want.is_loose || !walk.atlas.is_in_own_module(range.start) {
                continue;
            }
            // It is yet to be mapped or relocated if it cannot be read, or reads as an offset.
            let whole =
                session.read(piece.read.range.start, piece.read.range.length.min(64) as usize);
            if !whole.is_empty() && whole.iter().all(|byte| *byte == 0) {
                walk.findings.end_unwritten(&piece, Origin::Unwritten(Unwritten::Static));
                continue;
            }
            let visit = Visit { site: walk.atlas.declaration(range.start), ..piece.read.visit };
            let want =
                walk.findings.arrive(piece.want, visit, Product::Declared(range), false, false);
            walk.findings.end(want, Origin::Initial, Some(piece.read));
        }
    }

    fn pass_beginning(&mut self, session: &mut Session) -> Result<(), Error> {
        let (trace, own) = (session.debugger.trace(), session.debugger.timeline.space());
        if session.debugger.timeline.begins_late() {
            self.give_up(Limit::History, |_, _| true, |_| true);
            return Ok(());
        }
        let Some(parent) = trace.lineage(own).nth(1) else {
            return self.settle_first_contents(session);
        };
        let fork = trace.find_record(parent, |task, record| match record {
            Record::Event(event) => match event.kind {
                EventKind::Spawn { task: child, space } if space == own => {
                    Some((Moment { task, position: event.at, events: 0 }, child))
                }
                _ => None,
            },
            _ => None,
        })?;
        let Some((moment, child)) = fork else {
            let limit = if trace.has_origin(parent) { Limit::Work } else { Limit::History };
            self.give_up(limit, |_, _| true, |_| true);
            return Ok(());
        };
        self.walk.in_thread(child, |walk| walk.start(child));
        let inherited = self.walk.unborn.remove(&child).unwrap_or_default();
        self.walk.in_thread(moment.task, |walk| walk.thread.absorb(inherited));
        session.visit(crate::process_of_moment(trace, moment)?, parent, |session| {
            session.go_quietly_to_moment(moment)?;
            self.run(session)
        })
    }

    /// The session stands at the first instruction of a program.
    fn settle_first_contents(&mut self, session: &mut Session) -> Result<(), Error> {
        let top = session.debugger.state(session.moment().task)?.registers[Gpr::Rsp];
        let stack = session.read(top, MAX_INITIAL_STACK);
        let words: Vec<_> = stack.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
        // The count of arguments, and two lists of pointers that each end with zero.
        let mut lists = words.get(1..).unwrap_or_default().split(|word| *word == 0);
        let [arguments, variables] = [(); 2].map(|()| lists.next().unwrap_or_default());
        let strings = |list: &[u64]| {
            let (first, last) = (*list.first()?, *list.last()?);
            let length =
                stack.get(last.checked_sub(top)? as usize..)?.iter().position(|it| *it == 0)?;
            Some(Range::between(first, last + length as u64 + 1))
        };
        let pointers = Range::new(top, 8 * (arguments.len() as u64 + 2));
        let parts = [
            (Some(pointers), Input::Arguments),
            (strings(arguments), Input::Arguments),
            (
                Some(Range::new(pointers.end(), 8 * (variables.len() as u64 + 1))),
                Input::Environment,
            ),
            (strings(variables), Input::Environment),
        ];
        for piece in self.walk.memory.take_if(|_| true) {
            let range = piece.range();
            let part = parts.iter().find(|(part, _)| part.is_some_and(|it| it.overlaps(range)));
            if !self.walk.is_in_stack(range.start) {
                self.walk.statics.push(piece);
            } else if range.start < top {
                self.walk.findings.end_unwritten(&piece, Origin::Unwritten(Unwritten::Stack));
            } else if !piece.want.is_loose
                || (part.is_some() && range.contains(piece.read.range.start))
            {
                // A string function reads past the end of its string.
                let input = part.map_or(Input::Startup, |(_, input)| *input);
                self.walk.findings.end(piece.want, Origin::Input(input), Some(piece.read));
            }
        }
        self.settle_statics(session);
        Ok(())
    }
}

impl Session<'_> {
    pub(super) fn go_quietly_to_moment(&mut self, moment: Moment) -> Result<(), Error> {
        self.jump(crate::Start::Moment(moment))?;
        self.debugger.check_interrupt()
    }

    /// Takes the very next step, whichever thread's it is.
    pub(super) fn advance_quietly(&mut self) -> Result<(), Error> {
        let stop = self.debugger.timeline.advance()?;
        self.arrive(&stop);
        Ok(())
    }
}
