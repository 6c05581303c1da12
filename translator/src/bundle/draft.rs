//! The code of a bundle while it is being emitted, and its linking.

use super::format::{self, ENTRIES, Parts, Place};
use super::loops::Step;
use super::{COLD_START, Head, Heads, Note, NoteKind, Recipe};
use crate::analysis::begins_by_overwriting_flags;
use crate::emitter::{EarlyExit, Emitter, Next};
use crate::{
    Buffer, Entry, Exit, Host, MAX_HOST_BYTES, Output, Request, Routines, Span, Translator,
};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;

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

pub struct Draft {
    host: Host,
    routines: Routines,
    hot: Part,
    cold: Part,
    /// By head.
    places: Vec<Place>,
    /// The heads whose blocks rely on the checks of those before, so nothing else may enter there.
    hidden: BTreeSet<usize>,
    /// The branches between its blocks, and for a moment those that leave.
    branches: Vec<Exit>,
    spans: Vec<Span>,
    /// Each with the head of its block.
    early_exits: Vec<(usize, EarlyExit)>,
    /// The latest block goes on into the next.
    falls_through: bool,
}

impl Draft {
    pub fn new(host: Host, wanted: &[Head]) -> Self {
        let mut draft = Self {
            host,
            routines: Routines::default(),
            hot: Part::default(),
            cold: Part::default(),
            places: wanted
                .iter()
                .map(|it| Place { offset: it.offset, ..Place::default() })
                .collect(),
            hidden: BTreeSet::new(),
            branches: Vec::new(),
            spans: Vec::new(),
            early_exits: Vec::new(),
            falls_through: false,
        };
        draft.routines = draft.emit(Translator::emit_routines);
        draft
    }

    pub fn length(&self) -> usize {
        self.hot.used + self.cold.used
    }

    pub fn hide(&mut self, head: usize) {
        self.hidden.insert(head);
    }

    /// Each needs [`Draft::add_stub`].
    pub fn take_early_exits(&mut self) -> Vec<(usize, EarlyExit)> {
        core::mem::take(&mut self.early_exits)
    }

    /// Whether a head needs [`Draft::add_entry`] for that one of [`ENTRIES`].
    pub fn lacks(&self, head: usize, which: usize, heads: &Heads) -> bool {
        heads.facts[head].has(ENTRIES[which])
            && self.places[head].entries[which].is_none()
            && !self.hidden.contains(&head)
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
    pub fn add(
        &mut self,
        translator: &mut Translator,
        request: &Request,
        heads: &Heads,
        Step { head: index, copy, prepaid }: Step,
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
            (emitter.lost, emitter.next, emitter.prepaid) = (!facts.scratch, next, prepaid);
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

    pub fn add_stub(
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
    pub fn add_entry(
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

    pub fn finish(mut self, recipe: &Recipe, heads: &Heads) -> Vec<u8> {
        for branch in &self.branches {
            let place = &self.places[heads.index_of(branch.pc).expect("it leads to a head")];
            let target = place.entry(branch.entry).expect("the first pass saw the branch");
            *self.hot.word(branch.site) = target.wrapping_sub(branch.site as u32 + 4).to_le_bytes();
        }
        self.hidden.iter().for_each(|head| self.places[*head].body = None);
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
