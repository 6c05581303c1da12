//! What is known about each head of a bundle that is being made, and how it is found out.

use super::Head;
use super::format::ENTRIES;
use super::traffic::Traffic;
use crate::analysis::{self, ALL_FLAGS, Flags};
use crate::block::{Action, Decoded};
use crate::scratch::Scratch;
use crate::{Entry, Flavour};
use alloc::vec;
use alloc::vec::Vec;
use iced_x86::FlowControl;

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// A bit for each [`Entry`] that it needs.
    entries: u8,
    /// The flags that may be read from here on, before they are overwritten.
    pub flags: Flags,
    /// The scratch registers that branches to it leave whole. Any choice would be correct.
    pub scratch: Scratch,
    /// Less than half of its runs come by a conditional branch that ticks.
    pub seldom_loops: bool,
    /// It begins a loop whose ticks are prepaid, and its ticking entry does that.
    pub prepays: bool,
    /// It ends in an indirect branch that mostly leads to the next block.
    pub guesses: bool,
    /// The block before guesses that it comes next.
    pub is_guessed: bool,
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
                Entry::Ticking => !(self.prepays || self.seldom_loops),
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
    pub(super) start: u64,
    /// For each 64 bytes of code: a bit for each head among them, and how many heads come before.
    map: Vec<(u64, u32)>,
    pub facts: Vec<Facts>,
    /// Its blocks end at every branch, and are laid out by their weights.
    pub is_weighted: bool,
    /// Empty otherwise, as a stored bundle can have a great many heads.
    pub traffic: Vec<Traffic>,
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
            if head.is_indirect {
                facts[index].add(Entry::Indirect);
            }
        }
        let is_weighted = heads.iter().any(|head| head.weight != 0);
        let traffic = heads.iter().filter(|_| is_weighted).map(|head| Traffic {
            weight: head.weight,
            favourite: head.favourite,
            ..Traffic::default()
        });
        Self { start, map, facts, is_weighted, traffic: traffic.collect(), edges: Vec::new() }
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
                self.connect(from, target, 0, intact);
            }
        }
        if falls_through {
            self.connect(from, block.end, 0, intact);
        }
        if self.is_weighted {
            self.weigh(from, block, falls_through);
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
