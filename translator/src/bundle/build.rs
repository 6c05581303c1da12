//! Makes a bundle, in two passes over its heads: one to learn, and one to emit.

use super::format::{self, ENTRIES, Parts, Place};
use super::layout;
use super::loops::{self, Step};
use super::{COLD_START, Head, Heads, Note, NoteKind};
use crate::analysis::{ALL_FLAGS, begins_by_overwriting_flags};
use crate::detours::Detours;
use crate::emitter::{EarlyExit, Emitter, Next};
use crate::probes::Probes;
use crate::{
    Buffer, Entry, Exit, Flavour, Host, MAX_GUEST_BYTES, MAX_HOST_BYTES, Output, Policy, Request,
    Routines, Span, Translator,
};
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
        if wanted.len() > MAX_HEADS {
            return None;
        }
        let mut heads = Heads::new(self.range.start, &wanted);

        let (probes, detours) =
            (Probes { exact_flags: self.exact_flags, ..Probes::default() }, Detours::default());
        let policy = Policy {
            features: self.features,
            this_processor: false,
            estimates: false,
            spinning: false,
        };
        let mut translator = Translator::default();
        let mut at = |offset: u32, action: &mut dyn FnMut(&Request)| {
            let mut code = [0; MAX_GUEST_BYTES];
            let most = (self.range.length - u64::from(offset)).min(MAX_GUEST_BYTES as u64);
            let length = read(offset, &mut code[..most as usize]);
            action(&Request {
                pc: self.range.start + u64::from(offset),
                code: &code[..length],
                entry: Entry::Plain,
                flavour: self.flavour,
                guarded: false,
                policy,
                probes: &probes,
                detours: &detours,
            });
        };
        for (index, head) in wanted.iter().enumerate() {
            at(head.offset, &mut |request| {
                // In a bundle, what is cut short only makes an empty block.
                let _ = translator.decode(request, Some(&heads));
                heads.learn(index, &translator.block, self.flavour);
            });
        }
        heads.settle();
        if self.exact_flags {
            heads.facts.iter_mut().for_each(|facts| facts.flags = ALL_FLAGS);
        }

        let mut draft = Draft::new(self.host);
        draft
            .places
            .extend(wanted.iter().map(|it| Place { offset: it.offset, ..Place::default() }));
        let pc_of = |head: usize| self.range.start + u64::from(wanted[head].offset);
        let order = layout::order(&heads);
        heads.guess_along(&order);
        let steps = loops::unroll(&order, &mut heads, pc_of);
        for (place, step) in steps.iter().enumerate() {
            let next = steps.get(place + 1).map(|it| Next { pc: pc_of(it.head), copy: it.copy });
            at(wanted[step.head].offset, &mut |request| {
                let _ = translator.decode(request, Some(&heads));
                draft.add(&mut translator, request, &heads, *step, next);
            });
            if draft.hot.used + draft.cold.used > MAX_CODE {
                return None;
            }
        }
        for (index, exit) in core::mem::take(&mut draft.early_exits) {
            at(wanted[index].offset, &mut |request| {
                draft.add_stub(&translator, request, &heads, &exit)
            });
        }
        for (index, which) in
            order.iter().flat_map(|index| (0..ENTRIES.len()).map(move |it| (*index, it)))
        {
            if draft.places[index].entries[which].is_none()
                && heads.facts[index].has(ENTRIES[which])
            {
                at(wanted[index].offset, &mut |request| {
                    draft.add_entry(&translator, request, &heads, index, which)
                });
            }
        }
        Some(draft.finish(self, &heads))
    }
}

#[derive(Default)]
struct Part {
    bytes: Vec<u8>,
    used: usize,
    notes: Vec<Note>,
}

impl Part {
    fn buffer(&mut self, start: u64) -> Buffer<'_> {
        self.bytes.resize(self.used + MAX_HOST_BYTES, 0);
        let (bytes, address) = (&mut self.bytes[self.used..], start + self.used as u64);
        Buffer { bytes, address, used: 0, notes: Some(&mut self.notes) }
    }

    fn word(&mut self, at: u64) -> &mut [u8; 4] {
        self.bytes[(at % COLD_START) as usize..].first_chunk_mut().expect("it was emitted")
    }
}

struct Draft {
    host: Host,
    routines: Routines,
    hot: Part,
    cold: Part,
    /// By head.
    places: Vec<Place>,
    /// The branches between its blocks, and for a moment those that leave.
    branches: Vec<Exit>,
    spans: Vec<Span>,
    /// Each with the head of its block.
    early_exits: Vec<(usize, EarlyExit)>,
    /// The latest block goes on into the next.
    falls_through: bool,
}

impl Draft {
    fn new(host: Host) -> Self {
        let mut draft = Self {
            host,
            routines: Routines::default(),
            hot: Part::default(),
            cold: Part::default(),
            places: Vec::new(),
            branches: Vec::new(),
            spans: Vec::new(),
            early_exits: Vec::new(),
            falls_through: false,
        };
        draft.routines = draft.emit(Translator::emit_routines);
        draft
    }

    fn emit<T>(&mut self, write: impl FnOnce(&mut Output) -> T) -> T {
        let mut out = Output {
            base: 0,
            host: self.host,
            routines: self.routines,
            hot: self.hot.buffer(0),
            cold: self.cold.buffer(COLD_START),
            branches: &mut self.branches,
            spans: &mut self.spans,
        };
        let result = write(&mut out);
        let (hot, cold) = (out.hot.used, out.cold.used);
        self.hot.used += hot;
        self.cold.used += cold;
        result
    }

    /// Emits the block that has just been decoded.
    fn add(
        &mut self,
        translator: &mut Translator,
        request: &Request,
        heads: &Heads,
        Step { head: index, copy, credit }: Step,
        next: Option<Next>,
    ) {
        let (facts, first_branch) = (heads.facts[index], self.branches.len());
        let mut is_fallen_into = self.falls_through;
        let mut place = self.places[index];
        let (early_exits, falls_through) = self.emit(|out| {
            let mut emitter = Emitter::new(request, &translator.block, Some(heads), out);
            let mut wanted = (0..ENTRIES.len())
                .filter(|it| copy == 0 && facts.has_in_line(ENTRIES[*it]))
                .peekable();
            let mut jumps_to_body = [None; ENTRIES.len()];
            while let Some(which) = wanted.next() {
                place.entries[which] =
                    Some(emitter.prologue(ENTRIES[which], !is_fallen_into) as u32);
                let next = wanted.peek().map(|next| ENTRIES[*next]);
                let may_pass = begins_by_overwriting_flags(&translator.block);
                is_fallen_into =
                    next.is_some_and(|it| may_pass && emitter.pass_through(request.pc, it, &facts));
                if !is_fallen_into {
                    emitter.reload(facts.scratch);
                    let hot = &mut emitter.out.hot;
                    jumps_to_body[which] = next.map(|_| hot.jump_to_next() - hot.address);
                }
            }
            let body = emitter.out.hot.here();
            for site in jumps_to_body.into_iter().flatten() {
                emitter.out.hot.aim(site as usize, body);
            }

            let exact_body = *place.body.get_or_insert(body as u32);
            (emitter.lost, emitter.next, emitter.credit) = (!facts.scratch, next, credit);
            if copy == 1 && facts.prepays {
                let [_, ticking] = &mut place.entries;
                *ticking = Some(emitter.prepay(exact_body.into()) as u32);
            }
            emitter.guesses = facts.guesses;
            let onward = emitter.body(&mut translator.info);
            let falls_through = onward.is_some_and(|onward| emitter.finish(onward));
            (emitter.early_exits, falls_through)
        });
        (self.places[index], self.falls_through) = (place, falls_through);
        self.early_exits.extend(early_exits.into_iter().map(|exit| (index, exit)));
        self.keep_inner_branches(first_branch, request, heads);
    }

    fn add_stub(
        &mut self,
        translator: &Translator,
        request: &Request,
        heads: &Heads,
        exit: &EarlyExit,
    ) {
        let (start, first_branch) = (self.hot.used as u32, self.branches.len());
        *self.hot.word(exit.site) = (start - (exit.site as u32 + 4)).to_le_bytes();
        self.emit(|out| Emitter::new(request, &translator.block, Some(heads), out).stub(exit));
        self.keep_inner_branches(first_branch, request, heads);
    }

    /// Forgets the branches from the `first` on that leave the bundle.
    fn keep_inner_branches(&mut self, first: usize, request: &Request, heads: &Heads) {
        let mut at = first;
        while let Some(branch) = self.branches.get(at) {
            match heads.find(branch.pc) {
                Some(_) if branch.flavour == request.flavour => at += 1,
                _ => _ = self.branches.swap_remove(at),
            }
        }
    }

    /// One of [`ENTRIES`] that a head does not have in line.
    fn add_entry(
        &mut self,
        translator: &Translator,
        request: &Request,
        heads: &Heads,
        index: usize,
        which: usize,
    ) {
        let body = self.places[index].body.expect("its block is there");
        let entry = self.emit(|out| {
            let mut emitter = Emitter::new(request, &translator.block, Some(heads), out);
            let entry = emitter.prologue(ENTRIES[which], ENTRIES[which] == Entry::Indirect);
            emitter.reload(heads.facts[index].scratch);
            emitter.out.hot.jump(body.into());
            entry
        });
        self.places[index].entries[which] = Some(entry as u32);
    }

    fn finish(mut self, recipe: &Recipe, heads: &Heads) -> Vec<u8> {
        for branch in &self.branches {
            let place = &self.places[heads.index_of(branch.pc).expect("it leads to a head")];
            let target = place.entry(branch.entry).expect("the first pass saw the branch");
            *self.hot.word(branch.site) = target.wrapping_sub(branch.site as u32 + 4).to_le_bytes();
        }
        // Whole cache lines, so that no site that can be linked comes to lie across two.
        let cold_start = self.hot.used.next_multiple_of(64);
        let gap = COLD_START as u32 - cold_start as u32;
        let mut moves = Vec::new();
        for (part, change) in [(&mut self.hot, gap.wrapping_neg()), (&mut self.cold, gap)] {
            for note in core::mem::take(&mut part.notes) {
                if note.kind == NoteKind::Crossing {
                    let word = part.word(note.at.into());
                    *word = u32::from_le_bytes(*word).wrapping_add(change).to_le_bytes();
                } else if !Recipe::is_low(recipe.range.start) {
                    let is_cold = u64::from(note.at) >= COLD_START;
                    moves.push(Note { at: note.at - if is_cold { gap } else { 0 }, ..note });
                }
            }
        }
        self.hot.bytes.resize(cold_start, 0);
        let code = [&self.hot.bytes[..], &self.cold.bytes[..self.cold.used]];
        format::encode(recipe, &Parts { places: &self.places, spans: &self.spans, moves, code })
    }
}
