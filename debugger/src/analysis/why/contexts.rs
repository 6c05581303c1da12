//! Follows calls forwards through a window, to say on whose behalf each piece of code runs.

use super::atlas::{Atlas, Owner, SiteId, Zone};
use super::window::{Event, Window};
use crate::Error;
use crate::source::Session;
use crate::timeline::observation::OperandKind;
use iced_x86::FlowControl;
use retake_symbols::Frame;
use retake_trace_format::{Gpr, Range, TaskId};
use std::collections::HashMap;

/// Of a thread's frames at the start of a window. Outside those, library code has no owner.
const MAX_FRAMES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// A call of a function is known by where its return address lies.
    pub slot: u64,
    /// The user's line that ran last in this call, or else in the nearest caller.
    pub site: Option<SiteId>,
    pub zone: Option<Zone>,
    /// The item ends by returning from its zone.
    pub leaves_zone: bool,
}

impl Context {
    const OUTERMOST: Self = Self { slot: u64::MAX, site: None, zone: None, leaves_zone: false };
}

pub fn slot_of(frame: &Frame) -> u64 {
    frame.cfa.map_or(u64::MAX, |cfa| cfa.wrapping_sub(8))
}

/// Innermost first. A thread that does not exist yet has none.
pub fn frames(session: &mut Session, task: TaskId) -> Result<Vec<Frame>, Error> {
    let mut frames = Vec::new();
    if session.debugger.timeline.view().state(task)?.is_some() {
        while frames.len() < MAX_FRAMES
            && let Some(frame) = session.physical_frame(task, frames.len())?
        {
            frames.push(frame);
        }
    }
    Ok(frames)
}

pub struct Calls {
    callers: Vec<Context>,
    pub current: Context,
    /// What the allocator has been asked for.
    size: u64,
}

impl Calls {
    const NONE: Self = Self { callers: Vec::new(), current: Context::OUTERMOST, size: 0 };

    /// At the current moment.
    pub fn of(session: &mut Session, atlas: &mut Atlas, task: TaskId) -> Result<Self, Error> {
        let frames = frames(session, task)?;
        let mut calls = Self::NONE;
        // A handler returns through its trampoline, straight into what it interrupted.
        for frame in frames.iter().rev().filter(|it| !it.is_signal_trampoline) {
            let pc = frame.lookup_pc();
            calls.callers.push(calls.current);
            calls.current.slot = slot_of(frame);
            calls.current.zone = calls.current.zone.or(atlas.zone_holding(pc));
            if let Owner::Site(site) = atlas.owner(pc) {
                (calls.current.site, calls.current.zone) = (Some(site), None);
            }
        }
        Ok(calls)
    }

    /// Also those that an exception or a `longjmp` has left.
    fn leave(&mut self, slot: u64) {
        while self.current.slot <= slot
            && let Some(caller) = self.callers.pop()
        {
            self.current = caller;
        }
    }

    fn enter(&mut self, slot: u64) {
        self.callers.push(self.current);
        self.current.slot = slot;
    }
}

#[derive(Default)]
pub struct Contexts {
    /// As each item begins.
    pub of_items: Vec<Context>,
    /// The blocks that items return from `malloc` and `calloc`.
    pub allocations: HashMap<usize, Range>,
    /// For each thread that ran, the slot of the outermost call in which it did.
    pub outermost: HashMap<TaskId, u64>,
}

impl Contexts {
    /// The session stands at the window's start.
    pub fn fill(
        &mut self,
        window: &Window,
        session: &mut Session,
        atlas: &mut Atlas,
    ) -> Result<(), Error> {
        self.of_items.clear();
        self.allocations.clear();
        self.outermost.clear();
        let mut threads = HashMap::new();
        for turn in window.items.chunk_by(|one, next| one.task == next.task) {
            let task = turn[0].task;
            // A thread that has yet to begin has no frames, whatever its registers lead to.
            let is_new = turn[0].tick == 0
                && session.debugger.trace().task(task).is_some_and(|it| it.tid != it.pid);
            let mut calls = match threads.remove(&task) {
                Some(calls) => calls,
                None if is_new => Calls::NONE,
                None => Calls::of(session, atlas, task)?,
            };
            let first = self.of_items.len();
            (first..first + turn.len()).for_each(|index| self.follow(window, index, &mut calls));
            let slot = self.of_items[first..].iter().map(|it| it.slot).max().unwrap_or(0);
            self.outermost.entry(task).and_modify(|it| *it = slot.max(*it)).or_insert(slot);
            threads.insert(task, calls);
        }
        Ok(())
    }

    #[inline]
    fn follow(&mut self, window: &Window, index: usize, calls: &mut Calls) {
        let item = &window.items[index];
        if item.instructions == 0 {
            self.of_items.push(calls.current);
            if let Event::Signal { slot } = window.events[item.index as usize].1 {
                calls.enter(slot);
                (calls.current.site, calls.current.zone) = (None, None);
            }
            return;
        }
        let (block, words) =
            (&window.blocks[item.index as usize], &window.words[item.words as usize..]);
        let register = |wanted| {
            let mut operands = block.code.operands.iter();
            let word = operands.position(|it| it.kind == OperandKind::Register(wanted));
            word.and_then(|word| words.get(word).copied()).unwrap_or(0)
        };
        if calls.current.zone.is_none() && block.enters.is_some() {
            let factor = if block.enters == Some(Zone::Calloc) { register(Gpr::Rsi) } else { 1 };
            (calls.current.zone, calls.size) =
                (block.enters, register(Gpr::Rdi).wrapping_mul(factor));
        }
        let mut context = calls.current;
        let count = usize::from(item.instructions);
        calls.current.site = block.steps[count - 1].site.or(context.site);
        let slot = || block.slot_word().map_or(0, |word| words[word]);
        match block.exit {
            _ if count < block.steps.len() => {}
            FlowControl::Call | FlowControl::IndirectCall => {
                let site = calls.current.site;
                calls.leave(slot());
                calls.current.site = site;
                calls.enter(slot());
            }
            FlowControl::Return => {
                calls.leave(slot());
                context.leaves_zone = context.zone.is_some() && calls.current.zone.is_none();
                if context.leaves_zone && matches!(context.zone, Some(Zone::Malloc | Zone::Calloc))
                {
                    let block = Range::new(register(Gpr::Rax), std::mem::take(&mut calls.size));
                    self.allocations.extend((block.start != 0).then_some((index, block)));
                }
            }
            _ => {}
        }
        self.of_items.push(context);
    }
}
