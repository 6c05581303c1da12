//! Keeps a stretch of the execution, so that it can be walked backwards.

use super::atlas::Atlas;
use super::blocks::{Block, Blocks};
use super::chain::Input;
use crate::timeline::observation::{Access, Code, Observer, Run};
use crate::timeline::{Moment, Place};
use iced_x86::Instruction;
use retake_trace_format::record::{self, Effect, EventKind, Record};
use retake_trace_format::{Gpr, Position, Range, TaskId};
use std::ops::ControlFlow;
use std::rc::Rc;

/// With their words, this many take about 200 MB.
const MAX_ITEMS: usize = 2_000_000;
const MAX_WORDS: usize = 8_000_000;

/// What happened, other than straight-line code.
pub enum Event {
    Irregular(Instruction, Vec<Access>),
    /// The second is how many of a system call's arguments are of interest.
    GaveRegister(u8, Input, usize),
    GaveMemory(Range, Input, usize),
    Mapped {
        range: Range,
        is_file: bool,
    },
    Moved {
        range: Range,
        to: u64,
    },
    /// A handler begins, with its return address in this slot.
    Signal {
        slot: u64,
    },
    SignalReturn,
    Start,
    Spawn(TaskId),
}

#[derive(Clone, Copy)]
pub struct Item {
    pub task: TaskId,
    pub tick: u64,
    pub events: u32,
    /// Into [`Window::blocks`] or, if no instruction ran, into [`Window::events`].
    pub index: u32,
    pub words: u32,
    pub instructions: u16,
}

#[derive(Default)]
pub struct Window {
    pub items: Vec<Item>,
    pub words: Vec<u64>,
    pub blocks: Vec<Rc<Block>>,
    pub events: Vec<(Moment, Event)>,
}

impl Window {
    pub fn clear(&mut self) {
        self.items.clear();
        self.words.clear();
        self.blocks.clear();
        self.events.clear();
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= MAX_ITEMS || self.words.len() >= MAX_WORDS
    }

    pub fn moment(&self, item: &Item, instruction: usize) -> Moment {
        let pc = self.blocks[item.index as usize].code.instructions[instruction].ip();
        let events = if instruction == 0 { item.events } else { 0 };
        Moment { task: item.task, position: Position { tick: item.tick, pc }, events }
    }
}

pub struct Filling<'w> {
    pub window: &'w mut Window,
    pub blocks: &'w mut Blocks,
    pub atlas: &'w mut Atlas,
    /// Of the latest event's effects.
    pub cause: (Input, usize),
}

fn name_of(instruction: record::Instruction) -> &'static str {
    use record::Instruction::*;
    match instruction {
        Cpuid => "cpuid",
        Xgetbv => "xgetbv",
        Rdtsc | Rdtscp => "rdtsc",
        Rdpid => "rdpid",
        Rdrand => "rdrand",
        Rdseed => "rdseed",
        Lsl => "lsl",
        Pushf => "pushf",
        Lahf => "lahf",
        Estimate => "rcpps",
        Int80 => "int 0x80",
    }
}

impl Filling<'_> {
    fn add(&mut self, at: Moment, event: Event) {
        if !self.window.is_full() {
            let (task, tick, index) = (at.task, at.position.tick, self.window.events.len() as u32);
            self.window.items.push(Item {
                task,
                tick,
                events: 0,
                index,
                words: 0,
                instructions: 0,
            });
            self.window.events.push((at, event));
        }
    }

    fn event_of(&mut self, kind: EventKind) -> Option<Event> {
        self.cause = match kind {
            EventKind::Syscall { call, .. } => {
                let given = call.arguments[..3].iter().rposition(|argument| *argument != 0);
                (Input::Syscall(call.number), given.map_or(0, |last| last + 1))
            }
            EventKind::Enter { call } => (Input::Syscall(call.number), 0),
            EventKind::Exit { .. } => (Input::Syscall(libc::SYS_exit as u32), 0),
            EventKind::Instruction { name, .. } => (Input::Instruction(name_of(name)), 0),
            EventKind::Signal { .. } => (Input::Signal, 0),
            EventKind::Load => (Input::SharedMemory, 0),
            EventKind::Start { .. } | EventKind::Spawn { .. } => {
                (Input::Syscall(libc::SYS_clone as u32), 0)
            }
            EventKind::Heartbeat { .. } | EventKind::Keyframe { .. } => (Input::MappedFile, 0),
        };
        match kind {
            EventKind::Syscall { .. } => {
                Some(Event::GaveRegister(Gpr::Rax as u8, self.cause.0, self.cause.1))
            }
            EventKind::Start { .. } => Some(Event::Start),
            EventKind::Spawn { task, .. } => Some(Event::Spawn(task)),
            _ => None,
        }
    }

    fn event_of_effect(&self, effect: Effect) -> Option<Event> {
        const SIGRETURN: Input = Input::Syscall(libc::SYS_rt_sigreturn as u32);
        let (input, arguments) = self.cause;
        Some(match effect {
            Effect::Write { address, bytes } => {
                Event::GaveMemory(Range::new(address, bytes.len() as u64), input, arguments)
            }
            Effect::Register { register, .. } => Event::GaveRegister(register as u8, input, 0),
            Effect::Registers { registers } if input == Input::Signal => {
                Event::Signal { slot: registers[Gpr::Rsp] }
            }
            Effect::Registers { .. } if input == SIGRETURN => Event::SignalReturn,
            Effect::Map { range, mapping } => {
                Event::Mapped { range, is_file: mapping.file.is_some() }
            }
            Effect::Discard { range } => Event::Mapped { range, is_file: false },
            Effect::Move { range, to } => Event::Moved { range, to },
            _ => return None,
        })
    }
}

impl Observer for Filling<'_> {
    fn learn(&mut self, code: &Rc<Code>) {
        self.window.blocks.push(self.blocks.of(code, self.atlas));
    }

    #[inline]
    fn run(&mut self, Run { task, tick, events, code, instructions, words }: Run<'_>) {
        let window = &mut *self.window;
        if !window.is_full() {
            let (start, instructions) = (window.words.len() as u32, instructions as u16);
            window.items.push(Item {
                task,
                tick,
                events,
                index: code.id,
                words: start,
                instructions,
            });
            window.words.extend_from_slice(words);
        }
    }

    fn irregular(&mut self, at: Moment, instruction: &Instruction, accesses: &[Access]) {
        self.add(at, Event::Irregular(*instruction, accesses.into()));
    }

    fn record(&mut self, at: Moment, record: &Record) {
        let event = match *record {
            Record::Event(event) => self.event_of(event.kind),
            Record::Effect(effect) => self.event_of_effect(effect),
            _ => None,
        };
        event.into_iter().for_each(|event| self.add(at, event));
    }

    fn progress(&mut self, _: Place) -> ControlFlow<()> {
        if self.window.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
