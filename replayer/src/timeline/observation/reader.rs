//! Turns the words of a [stream] into calls of an observer, and counts the ticks between marks.

use super::{Access, Code, Moment, Observer, Operand, Probe, Run, Tags};
use crate::Error;
use crate::connection::{Trouble, nonsense};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory};
use retake_replay_runtime::debug::stream::{self, IRREGULAR, MARK, READS, RECORD, RUN, WRITES};
use retake_runtime::observing;
use retake_trace_format::Range;
use retake_trace_format::record::Record;
use std::collections::HashSet;
use std::rc::Rc;

/// Each takes about 60 bytes, and more in the observer.
const MAX_INSTRUCTIONS: usize = 16_000_000;

/// Takes what an observed replica sends.
pub trait Sink {
    fn code(&mut self, pc: u64, instructions: u8, bytes: &[u8]) -> Result<(), Trouble>;
    fn words(&mut self, words: &[u64]) -> Result<(), Trouble>;
}

pub struct Unheard;

impl Sink for Unheard {
    fn code(&mut self, _: u64, _: u8, _: &[u8]) -> Result<(), Trouble> {
        Ok(())
    }

    fn words(&mut self, _: &[u64]) -> Result<(), Trouble> {
        Ok(())
    }
}

/// One fills a cache line.
#[repr(align(64))]
struct Known {
    code: Rc<Code>,
    pc: u64,
    /// Coming to an address below this, after the whole of it, takes a tick.
    ticks_below: u64,
    /// The words of a run, with its id.
    length: usize,
    /// That of its outline, or else one that no sieve has.
    class: u16,
    probes: Box<[Probe]>,
}

pub struct Reader<'a, O> {
    pub observer: &'a mut O,
    taps: HashSet<u64>,
    known: Vec<Known>,
    instructions: usize,
    /// The latest mark.
    now: Moment,
    info: InstructionInfoFactory,
    accesses: Vec<Access>,
}

fn decoder(bytes: &[u8], pc: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, pc, DecoderOptions::NONE)
}

fn ticks_below(last: &Instruction) -> u64 {
    use FlowControl::{IndirectBranch, IndirectCall, Return};
    match last.flow_control() {
        IndirectBranch | IndirectCall | Return => u64::MAX,
        _ => last.ip().saturating_add(1),
    }
}

/// Counts the ticks of the runs that pass a sieve. It leaves the last before a mark, which may
/// have been cut short. By itself, this loop has nearly all that it needs in registers.
#[inline(never)]
fn pass_over<'w>(
    known: &[Known],
    (class, passes): (u8, impl Fn(u64, Tags) -> bool),
    mut rest: &'w [u64],
    mut tick: u64,
    mut ticks_below: u64,
) -> (&'w [u64], u64, u64) {
    // No other item begins with a word that is as low as an id.
    let code_at = |rest: &[u64]| known.get(*rest.first()? as usize);
    let Some(mut code) = code_at(rest) else { return (rest, tick, ticks_below) };
    while code.class == u16::from(class)
        && let Some(after) = rest.get(code.length..)
        && let Some(next) = code_at(after)
        && code
            .probes
            .iter()
            .all(|it| rest.get(1 + usize::from(it.word)).is_some_and(|word| passes(*word, it.tags)))
    {
        tick = tick.wrapping_add((code.pc < ticks_below).into());
        (rest, ticks_below, code) = (after, code.ticks_below, next);
    }
    (rest, tick, ticks_below)
}

impl<'a, O: Observer> Reader<'a, O> {
    pub fn new(observer: &'a mut O, taps: &[u64]) -> Self {
        Self {
            observer,
            taps: taps.iter().copied().collect(),
            known: Vec::new(),
            instructions: 0,
            now: Moment::default(),
            info: InstructionInfoFactory::new(),
            accesses: Vec::new(),
        }
    }

    /// Reads the runs that follow a mark, and returns what is left.
    #[inline]
    fn runs<'w>(&mut self, mut rest: &'w [u64]) -> Option<&'w [u64]> {
        let Moment { task, position, mut events } = self.now;
        let (mut tick, mut ticks_below) = (position.tick, 0);
        loop {
            let Known { code, pc, length, ticks_below: bound, .. } =
                self.known.get(rest[0] as usize)?;
            tick = tick.wrapping_add((*pc < ticks_below).into());
            ticks_below = *bound;
            let (mut words, mut instructions) = (rest.get(1..*length)?, code.instructions.len());
            rest = &rest[1 + words.len()..];
            let is_last = stream::split(*rest.first()?).0 != RUN;
            if is_last {
                let next = stream::marked(*rest.first_chunk()?).position;
                if next.tick == tick && next.pc < ticks_below {
                    instructions = code.instructions.partition_point(|it| it.ip() < next.pc);
                    let has_run = |it: &Operand| usize::from(it.instruction) < instructions;
                    words = &words[..code.operands.partition_point(has_run)];
                } else if next.tick != tick.wrapping_add((next.pc < ticks_below).into()) {
                    // Moments that are counted here must be the clock's.
                    return None;
                }
            }
            if instructions > 0 {
                self.observer.run(Run { task, tick, events, code, instructions, words });
            }
            events = 0;
            if is_last {
                return Some(rest);
            } else if let Some(sieve) = self.observer.sieve() {
                (rest, tick, ticks_below) = pass_over(&self.known, sieve, rest, tick, ticks_below);
            }
        }
    }

    /// Reads the first item, and returns what is left.
    fn item<'w>(&mut self, words: &'w [u64]) -> Option<&'w [u64]> {
        match stream::split(words[0]) {
            (RUN, _) => self.runs(words),
            (MARK, _) => {
                let (mark, rest) = words.split_first_chunk()?;
                self.now = stream::marked(*mark);
                Some(rest)
            }
            (IRREGULAR, count) => {
                let (code, rest) = words[1..].split_at_checked(2)?;
                let (accesses, rest) = rest.split_at_checked(2 * count as usize)?;
                self.accesses.clear();
                self.accesses.extend(accesses.as_chunks().0.iter().map(|&[start, length]| {
                    Access {
                        range: Range::new(start, length & !(READS | WRITES)),
                        reads: length & READS != 0,
                        writes: length & WRITES != 0,
                    }
                }));
                let instruction =
                    decoder(bytemuck::cast_slice(code), self.now.position.pc).decode();
                self.observer.irregular(self.now, &instruction, &self.accesses);
                Some(rest)
            }
            (RECORD, length) => {
                let (mark, rest) = words[1..].split_first_chunk()?;
                let (body, rest) = rest.split_at_checked(length.div_ceil(8) as usize)?;
                let record = Record::from_body(&bytemuck::cast_slice(body)[..length as usize]);
                self.observer.record(stream::marked(*mark), &record.ok()?);
                Some(rest)
            }
            _ => None,
        }
    }
}

impl<O: Observer> Sink for Reader<'_, O> {
    fn code(&mut self, pc: u64, count: u8, bytes: &[u8]) -> Result<(), Trouble> {
        let instructions: Vec<_> = decoder(bytes, pc).into_iter().take(count.into()).collect();
        let last = instructions.last().ok_or_else(nonsense)?;
        self.instructions += instructions.len();
        if self.instructions > MAX_INSTRUCTIONS {
            return Err(Error::Failed(format!(
                "the program runs more than {MAX_INSTRUCTIONS} different instructions, which is \
                 too many to analyse; turn its JIT compiler off, or record a shorter run"
            ))
            .into());
        }
        let mut operands = Vec::new();
        for (index, instruction) in (0..=u8::MAX).zip(&instructions) {
            let is_tapped = self.taps.contains(&instruction.ip());
            let kinds = observing::operands(&mut self.info, instruction, is_tapped);
            operands.extend(kinds.map(|kind| Operand { instruction: index, kind }));
        }
        let (ticks_below, length) = (ticks_below(last), 1 + operands.len());
        let code = Rc::new(Code { id: self.known.len() as u32, instructions, operands });
        self.observer.learn(&code);
        let outline = self.observer.outline(&code).map(|it| (it.class.into(), it.probes));
        let (class, probes) = outline.unwrap_or((u16::MAX, Box::default()));
        self.known.push(Known { code, pc, ticks_below, length, class, probes });
        Ok(())
    }

    fn words(&mut self, mut words: &[u64]) -> Result<(), Trouble> {
        while !words.is_empty() {
            words = self.item(words).ok_or_else(nonsense)?;
        }
        Ok(())
    }
}
