//! What is known about each head of a bundle that is being made, and how it is found out.

use super::format::ENTRIES;
use super::{Favourite, Head};
use crate::analysis::{self, ALL_FLAGS, Flags};
use crate::block::{Action, Decoded};
use crate::scratch::Scratch;
use crate::{Entry, Flavour};
use alloc::vec;
use alloc::vec::Vec;
use iced_x86::{FlowControl, OpKind};

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// A bit for each [`Entry`] that it needs.
    entries: u8,
    /// The flags that may be read from here on, before they are overwritten.
    pub flags: Flags,
    /// The scratch registers that branches to it leave whole. Any choice would be correct.
    pub scratch: Scratch,
    /// How many instructions its block has.
    pub length: u8,
    /// How often it was seen to run.
    pub weight: u32,
    /// How much of that was by a conditional branch that ticks.
    pub looping_weight: u32,
    /// How many direct branches and blocks of the bundle lead to it.
    pub ways_in: u32,
    /// The heads that can run after it, the likelier first.
    pub next: [Option<u32>; 2],
    /// The head to which its last instruction branches with a tick, and how often it was seen to.
    pub ticks_to: Option<u32>,
    pub ticking_weight: u32,
    /// It can leave only by a fault, a failed check or a plain jump, and nothing else in it ticks.
    pub is_simple: bool,
    /// It begins a loop whose ticks are prepaid, and its ticking entry does that.
    pub prepays: bool,
    favourite: Favourite,
    /// It ends in an indirect branch. Once the order is known: one that mostly leads to the next block.
    pub guesses: bool,
    /// The block before guesses that it comes next.
    is_guessed: bool,
    /// Its first instruction does not belong in a bundle.
    pub is_left_out: bool,
}

impl Facts {
    pub fn add(&mut self, entry: Entry) {
        self.entries |= 1 << entry as u8;
    }

    /// The one whose prologue comes first.
    pub fn first_entry(&self) -> Entry {
        ENTRIES.into_iter().find(|entry| self.has_in_line(*entry)).unwrap_or(Entry::Plain)
    }

    /// Whether that prologue stands before the body. A seldom used one is kept out of the way.
    pub fn has_in_line(&self, entry: Entry) -> bool {
        self.has(entry)
            && match entry {
                Entry::Ticking => !self.prepays && self.looping_weight >= self.weight / 2,
                _ => !self.is_guessed,
            }
    }

    pub fn has(&self, entry: Entry) -> bool {
        self.entries >> entry as u8 & 1 != 0
    }
}

/// What a head passes on to another untouched, and so needs if that one does.
struct Edge {
    from: u32,
    to: u32,
    flags: Flags,
    scratch: Scratch,
}

pub struct Heads {
    start: u64,
    /// For each 64 bytes of code: a bit for each head among them, and how many heads come before.
    map: Vec<(u64, u32)>,
    pub facts: Vec<Facts>,
    /// Its blocks end at every branch, and are laid out by their weights.
    pub is_weighted: bool,
    edges: Vec<Edge>,
}

impl Heads {
    /// `heads` are [merged](Head::merge).
    pub fn new(start: u64, heads: &[Head]) -> Self {
        let mut map = vec![(0, 0); heads.last().map_or(0, |last| last.offset as usize / 64 + 1)];
        let mut facts = vec![Facts::default(); heads.len()];
        for (index, head) in heads.iter().enumerate().rev() {
            let (bits, before) = &mut map[head.offset as usize / 64];
            (*bits, *before) = (*bits | 1 << (head.offset % 64), index as u32);
            (facts[index].weight, facts[index].favourite) = (head.weight, head.favourite);
            if head.is_indirect {
                facts[index].add(Entry::Indirect);
            }
        }
        let is_weighted = heads.iter().any(|head| head.weight != 0);
        Self { start, map, facts, is_weighted, edges: Vec::new() }
    }

    #[inline]
    pub fn index_of(&self, pc: u64) -> Option<usize> {
        let offset = pc.wrapping_sub(self.start);
        let (bits, before) = self.map.get((offset / 64) as usize)?;
        let bit = 1 << (offset % 64);
        (bits & bit != 0).then(|| (before + (bits & (bit - 1)).count_ones()) as usize)
    }

    #[inline]
    pub fn contains(&self, pc: u64) -> bool {
        self.index_of(pc).is_some()
    }

    /// `None` unless the bundle has a block there.
    #[inline]
    pub fn find(&self, pc: u64) -> Option<&Facts> {
        Some(&self.facts[self.index_of(pc)?]).filter(|facts| !facts.is_left_out)
    }

    /// Takes in the block of head `from`.
    pub fn learn(&mut self, from: usize, block: &Decoded, flavour: Flavour) {
        self.facts[from].length = block.instructions.len() as u8;
        self.facts[from].is_left_out = block.instructions.is_empty();
        self.facts[from].flags = match block.instructions.is_empty() {
            true => ALL_FLAGS,
            false => analysis::flags_needed(block, 0, |pc, flags| {
                if self.connect(from, pc, flags, Scratch::NONE) { 0 } else { ALL_FLAGS }
            }),
        };
        // Checks overwrite r11 all the time, and a call may need r10.
        let (mut intact, mut falls_through) = (flavour.scratch(), true);
        for (instruction, action) in block.instructions.iter().zip(&block.actions) {
            self.facts[from].scratch |= intact & Scratch::read_by(instruction);
            intact = intact & !Scratch::named_by(instruction);
            let flow = instruction.flow_control();
            falls_through = *action == Action::Run || flow == FlowControl::ConditionalBranch;
            if flow == FlowControl::Call {
                intact = intact & Scratch::R11;
            }
            let target = instruction.near_branch_target();
            if let Some(to) = self.index_of(target).filter(|_| *action == Action::Branch) {
                let entry = Entry::of(instruction);
                // A jump that is always taken counts its own tick.
                if entry != Entry::Ticking || flow == FlowControl::ConditionalBranch {
                    self.facts[to].add(entry);
                }
                self.facts[to].ways_in += 1;
                self.connect(from, target, 0, intact);
            }
        }
        if let Some(to) = self.index_of(block.end).filter(|_| falls_through) {
            self.facts[to].ways_in += 1;
            self.connect(from, block.end, 0, intact);
        }
        if self.is_weighted {
            self.weigh(from, block, falls_through);
        }
    }

    /// Finds what follows a block that has no branch before its end.
    fn weigh(&mut self, from: usize, block: &Decoded, falls_through: bool) {
        let Some(last) = block.instructions.last() else { return };
        let is_branch = block.actions.last() == Some(&Action::Branch);
        let is_direct = is_branch && last.op0_kind() == OpKind::NearBranch64;
        let taken = self.index_of(last.near_branch_target()).filter(|_| is_direct);
        let passed = self.index_of(block.end).filter(|_| falls_through);
        let Facts { weight, favourite, .. } = self.facts[from];
        if let Some(next) = passed.filter(|_| !is_branch) {
            // Samples count only the arrivals by a branch.
            self.facts[next].weight = self.facts[next].weight.saturating_add(weight);
            self.facts[next].favourite.add(favourite);
        }
        if is_branch && !is_direct {
            let is_clear = favourite.lead > weight - weight / 4;
            let target = self.index_of(self.start + u64::from(favourite.offset));
            let facts = &mut self.facts[from];
            facts.next[0] = target.filter(|_| is_clear).map(|target| target as u32);
            facts.guesses = true;
            return;
        }
        // The target's weight says little, as other paths often join there.
        let is_mostly_passed =
            |next: &usize| taken.is_none() || self.facts[*next].weight > weight / 2;
        let next = if passed.as_ref().is_some_and(is_mostly_passed) {
            [passed, taken]
        } else {
            [taken, passed]
        };
        self.facts[from].next = next.map(|next| Some(next? as u32));
        if let Some(target) = taken.filter(|_| Entry::of(last).ticks()) {
            let times = weight.saturating_sub(passed.map_or(0, |next| self.facts[next].weight));
            let looping = &mut self.facts[target].looping_weight;
            *looping = looping.saturating_add(if falls_through { times } else { 0 });
            let facts = &mut self.facts[from];
            (facts.ticks_to, facts.ticking_weight) = (Some(target as u32), times);
        }
        self.facts[from].is_simple =
            block.instructions.iter().zip(&block.actions).all(|(it, action)| match action {
                Action::Run => !analysis::is_repeated(it),
                Action::Branch => it.is_jcc_short_or_near() || it.is_jmp_short_or_near(),
                _ => false,
            });
    }

    /// Keeps the guesses that would fall through in this order.
    pub fn guess_along(&mut self, order: &[usize]) {
        for (place, head) in order.iter().enumerate() {
            let facts = self.facts[*head];
            let is_likely = |next: &&usize| {
                facts.next[0] == Some(**next as u32) && facts.weight > self.facts[**next].weight / 2
            };
            let guessed = order.get(place + 1).filter(|next| facts.guesses && is_likely(next));
            self.facts[*head].guesses = guessed.is_some();
            guessed.inspect(|next| self.facts[**next].is_guessed = true);
        }
    }

    /// Returns whether `pc` is a head.
    fn connect(&mut self, from: usize, pc: u64, flags: Flags, scratch: Scratch) -> bool {
        let Some(to) = self.index_of(pc) else { return false };
        if flags != 0 || scratch != Scratch::NONE {
            self.edges.push(Edge { from: from as u32, to: to as u32, flags, scratch });
        }
        true
    }

    /// Passes what each head needs back along the edges, once all blocks are known. Flags count as
    /// needed until they are shown not to be, so the answer is safe after any number of rounds.
    pub fn settle(&mut self) {
        const ROUNDS: usize = 6;
        let edges = core::mem::take(&mut self.edges);
        let own: Vec<Flags> = self.facts.iter().map(|facts| facts.flags).collect();
        edges.iter().for_each(|edge| self.facts[edge.from as usize].flags |= edge.flags);
        for _ in 0..ROUNDS {
            for group in edges.chunk_by(|a, b| a.from == b.from).rev() {
                let from = group[0].from as usize;
                let mut flags = own[from];
                for edge in group {
                    let target = self.facts[edge.to as usize];
                    flags |= target.flags & edge.flags;
                    self.facts[from].scratch |= target.scratch & edge.scratch;
                }
                self.facts[from].flags = flags;
            }
        }
    }
}
