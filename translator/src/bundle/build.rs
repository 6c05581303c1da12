//! Makes a bundle, in two passes over its heads: one to learn, and one to emit.

use super::draft::Draft;
use super::format::ENTRIES;
use super::loops::{self, Step};
use super::{Head, Heads, layout, passages};
use crate::analysis::ALL_FLAGS;
use crate::block::Decoded;
use crate::checks::Plan;
use crate::detours::Detours;
use crate::emitter::Next;
use crate::probes::Probes;
use crate::{Entry, Flavour, Host, MAX_GUEST_BYTES, Policy, Request, Translator};
use alloc::vec::Vec;
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;

/// A bundle has no more heads than this, and no more code.
pub const MAX_HEADS: usize = 1 << 20;
const MAX_CODE: usize = 64 << 20;

/// All that a bundle depends on, but for the guest's bytes and the heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// Where the guest's code is. Unless that is [low](Recipe::is_low), it may be moved by pages.
    pub range: Range,
    pub flavour: Flavour,
    /// Instructions that need others are left out.
    pub features: Features,
    pub host: Host,
    /// As in [`Probes`].
    pub exact_flags: bool,
}

impl Recipe {
    /// The one that serves for code in `range`, and wherever else it can.
    pub fn new(range: Range, flavour: Flavour, features: Features, host: Host) -> Self {
        /// No operand can reach from here to an address that has a shorter form.
        const ANYWHERE: u64 = 1 << 46;
        let start = if Self::is_low(range.start) { range.start } else { ANYWHERE };
        Self { range: Range::new(start, range.length), flavour, features, host, exact_flags: false }
    }

    /// Programs that are not position-independent lie there, and have shorter translations.
    pub fn is_low(address: u64) -> bool {
        address < 1 << 31
    }

    /// `read` fills the start of a buffer from an offset into the range, and says how much of it.
    /// Returns `None` if the bundle would be too large.
    pub fn build(
        &self,
        mut wanted: Vec<Head>,
        mut read: impl FnMut(u32, &mut [u8]) -> usize,
    ) -> Option<Vec<u8>> {
        wanted.retain(|head| u64::from(head.offset) < self.range.length);
        Head::merge(&mut wanted);
        wanted.shrink_to_fit();
        if wanted.len() > MAX_HEADS {
            return None;
        }
        let mut heads = Heads::new(self.range.start, &wanted);

        let mut source = Source {
            recipe: self,
            wanted: &wanted,
            read: &mut read,
            probes: Probes { exact_flags: self.exact_flags, ..Probes::default() },
            translator: Translator::default(),
        };
        for index in 0..wanted.len() {
            source.decode(index, &heads, |_, _| {});
            heads.learn(index, &source.translator.block, self.flavour);
        }
        heads.settle();
        if self.exact_flags {
            heads.facts.iter_mut().for_each(|facts| facts.flags = ALL_FLAGS);
        }
        let order = layout::order(&heads);
        heads.arrange(&order);
        let steps = loops::unroll(&order, &mut heads);

        let mut draft = Draft::new(self.host, &wanted);
        let has_passages = heads.is_weighted && self.flavour.is_checked();
        let mut rest = &steps[..];
        while !rest.is_empty() {
            let length = if has_passages { passages::first_length(rest, &heads) } else { 1 };
            source.emit_passage(&mut draft, &heads, rest, length);
            if draft.length() > MAX_CODE {
                return None;
            }
            rest = &rest[length..];
        }
        for (index, exit) in draft.take_early_exits() {
            source.decode(index, &heads, |it, request| draft.add_stub(it, request, &heads, &exit));
        }
        for index in order {
            for which in 0..ENTRIES.len() {
                if draft.lacks(index, which, &heads) {
                    source.decode(index, &heads, |translator, request| {
                        draft.add_entry(translator, request, &heads, index, which)
                    });
                }
            }
        }
        Some(draft.finish(self, &heads))
    }
}

/// The guest's code, by head.
struct Source<'a> {
    recipe: &'a Recipe,
    wanted: &'a [Head],
    read: &'a mut dyn FnMut(u32, &mut [u8]) -> usize,
    probes: Probes,
    translator: Translator,
}

impl Source<'_> {
    fn pc_of(&self, head: usize) -> u64 {
        self.recipe.range.start + u64::from(self.wanted[head].offset)
    }

    fn decode(&mut self, head: usize, heads: &Heads, then: impl FnOnce(&mut Translator, &Request)) {
        let (Recipe { range, flavour, features, .. }, pc) = (*self.recipe, self.pc_of(head));
        let mut code = [0; MAX_GUEST_BYTES];
        let most = (range.end() - pc).min(MAX_GUEST_BYTES as u64);
        let length = (self.read)(self.wanted[head].offset, &mut code[..most as usize]);
        let request = Request {
            pc,
            code: &code[..length],
            entry: Entry::Plain,
            flavour,
            guarded: false,
            policy: Policy { features, this_processor: false, estimates: false, spinning: false },
            probes: &self.probes,
            detours: &Detours::default(),
        };
        // In a bundle, what is cut short only makes an empty block.
        let _ = self.translator.decode(&request, Some(heads));
        then(&mut self.translator, &request);
    }

    /// Emits the first `length` of `steps`, which are a [passage](passages).
    fn emit_passage(&mut self, draft: &mut Draft, heads: &Heads, steps: &[Step], length: usize) {
        let mut path = (length > 1).then(Plan::for_likely_path);
        if let Some(path) = &mut path {
            let mut first = 0;
            for step in &steps[..length] {
                self.decode(step.head, heads, |it, _| first += it.add_checks_to(path, first));
            }
        }
        let mut first = 0;
        for (place, step) in steps[..length].iter().enumerate() {
            let next =
                steps.get(place + 1).map(|it| Next { pc: self.pc_of(it.head), copy: it.copy });
            self.decode(step.head, heads, |translator, request| {
                let Decoded { plan, instructions, .. } = &mut translator.block;
                path.iter().for_each(|path| plan.take_from(path, first, instructions));
                first += instructions.len();
                draft.add(translator, request, heads, *step, next);
            });
            if place != 0 && step.copy == 0 {
                draft.hide(step.head);
            }
        }
    }
}
