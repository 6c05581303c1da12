//! Lets an analysis see every instruction and access of a stretch of the replay.
//!
//! A copy of the current moment runs observed code and streams what it does, so the analysis runs
//! in the supervisor, on another core, and cannot disturb the run.

mod reader;

use super::replica::SLICE_CYCLES;
use super::{Moment, Place, Timeline};
use crate::Error;
use iced_x86::Instruction;
use reader::{Reader, Unheard};
use retake_replay_runtime::debug::messages::{self, Reason};
use retake_trace_format::record::Record;
use retake_trace_format::{Position, Range, TaskId};
use std::ops::ControlFlow;
use std::rc::Rc;

pub(super) use reader::Sink;
pub use retake_runtime::observing::OperandKind;

/// Calls come in the order of the replay.
pub trait Observer {
    /// Before `code` first runs. Ids count up from 0 in each observation, and the same instructions
    /// may come under several.
    fn learn(&mut self, _code: &Rc<Code>) {}

    fn run(&mut self, run: Run<'_>);

    /// Asked for after `code` is learnt. Without one, [`Observer::run`] gets all its runs.
    fn outline(&self, _code: &Code) -> Option<Outline> {
        None
    }

    /// Asked for after a run: a class, and a test of a probe's word and tags. The runs that follow are
    /// passed over while they are of that class and all their probes pass, which is far quicker.
    fn sieve(&self) -> Option<(u8, impl Fn(u64, Tags) -> bool)> {
        None::<(u8, fn(u64, Tags) -> bool)>
    }

    /// An instruction whose accesses are no fixed list, or that the runtime emulates: a gather,
    /// `xsave`, `popf`, or some iterations of a `rep` instruction.
    fn irregular(&mut self, at: Moment, instruction: &Instruction, accesses: &[Access]);

    /// Any but a release or an acquire. `at` is just before the event to which it belongs. System
    /// calls and logged instructions, such as `cpuid`, appear only so.
    fn record(&mut self, at: Moment, record: &Record);

    /// About every 10 ms. A break ends the observation.
    fn progress(&mut self, _place: Place) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// Instructions that follow one another. Only the last can branch, and only the first be tapped.
#[derive(Debug)]
pub struct Code {
    pub id: u32,
    pub instructions: Vec<Instruction>,
    /// One for each word of a run. Those of one instruction are its registers, then its memory in
    /// the order of iced's `used_memory`, then its outcome.
    pub operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// An index into [`Code::instructions`].
    pub instruction: u8,
    pub kind: OperandKind,
}

/// What a [sieve](Observer::sieve) needs of some code. The class and the tags are the observer's own.
pub struct Outline {
    pub class: u8,
    pub probes: Box<[Probe]>,
}

pub struct Probe {
    /// An index into [`Run::words`].
    pub word: u16,
    pub tags: Tags,
}

pub type Tags = (u32, u64);

/// One execution of some code.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub task: TaskId,
    pub tick: u64,
    /// As in the moment of its first instruction.
    pub events: u32,
    pub code: &'a Rc<Code>,
    /// How many ran, which is at least one. It is fewer than all if something came between.
    pub instructions: usize,
    /// For the operands of those.
    pub words: &'a [u64],
}

impl Run<'_> {
    /// Just before one of its instructions.
    #[inline]
    pub fn moment(&self, instruction: usize) -> Moment {
        let position = Position { tick: self.tick, pc: self.code.instructions[instruction].ip() };
        Moment { task: self.task, position, events: if instruction == 0 { self.events } else { 0 } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub range: Range,
    /// Or it may leave some of the bytes as they are.
    pub reads: bool,
    pub writes: bool,
}

impl Timeline<'_> {
    /// Shows `observer` each step from the current moment up to `until`, or to the timeline's end,
    /// and returns how far it got. Nothing moves. `taps` are the addresses of the instructions at
    /// which [registers](OperandKind::Register) are wanted.
    pub fn observe(
        &mut self,
        until: Option<Moment>,
        taps: &[u64],
        observer: &mut impl Observer,
    ) -> Result<Place, Error> {
        let mut replica = self.driver.checkpoints.copy(&mut self.current)?;
        replica.begin_observing(taps)?;
        let mut reader = Reader::new(observer, taps);
        let run = messages::Run { until, cycles: Some(SLICE_CYCLES), ..Default::default() };
        loop {
            let place = replica.place();
            if until == Some(place.moment) {
                return Ok(place);
            } else if self.driver.is_at_end(&replica.stopped)
                || replica.stopped.reason == Reason::Missed
            {
                if let Some(moment) = until {
                    return Err(Error::NoMoment(moment));
                }
                // The last step lies beyond the timeline, but it checks the digest of all memory.
                while !replica.stopped.is_last && !self.driver.has_checked_end {
                    replica.run_observed(messages::Run::default(), &mut Unheard)?;
                }
                return Ok(place);
            } else if self.is_interrupted() {
                return Err(Error::Interrupted);
            }
            replica.run_observed(run, &mut reader)?;
            if reader.observer.progress(replica.place()).is_break() {
                return Ok(replica.place());
            }
        }
    }
}
