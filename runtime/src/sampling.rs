//! Finds out which code is hot, so that it can be laid out for speed.
//!
//! Generated code is limited by how fast the processor fetches it: each taken branch costs about
//! three cycles, and scattered code overflows its cache of decoded instructions. So now and then the
//! guest runs for a **window** in a flavour that leaves at every branch. The blocks that are seen
//! make a bundle in which the likely path falls through.

use crate::engine::Engine;
use alloc::vec::Vec;
use core::num::NonZeroI32;
use retake_translator::bundle::{Favourite, Head};
use retake_translator::{Entry, Flavour};

/// A window comes in bursts, some ticks apart, or one long loop would fill it.
const BURST: usize = 400;
const BURSTS: u32 = 40;
const BURST_GAP: u64 = 40_000;
/// In ticks, as are the next. Programs that end sooner would not gain what a window costs.
const FIRST_WAIT: u64 = 4 << 20;
const LONGEST_WAIT: u64 = 256 << 20;
/// About what it takes to leave for a sample, and to translate or bundle a block.
const SAMPLE_COST: u64 = 12;
const BLOCK_COST: u64 = 300;
/// Checked code may have other threads waiting for it, so there both cost this many times more.
const CHECKED_COST: u64 = 4;
/// The guest runs at least this many times as long as windows and bundling take.
const THRIFT: u64 = 32;
/// A module is bundled again if more than one sample in this many was outside its hot bundle.
const TOLERANCE: usize = 64;
/// Past this many heads a profile forgets its lightest, which bounds a hot bundle's memory.
const MOST_HEADS: usize = 20_000;

/// A block that ran.
#[derive(Clone, Copy)]
struct Sample {
    pc: u64,
    /// An indirect branch led there.
    is_indirect: bool,
    /// How far from `pc` the next one was, if an indirect branch led to that.
    jumped_by: Option<NonZeroI32>,
}

pub(crate) struct Sampler {
    /// How many more blocks of this burst are to run.
    left: usize,
    later_bursts: u32,
    samples: Vec<Sample>,
    wait: u64,
    waited: u64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { left: 0, later_bursts: 0, samples: Vec::new(), wait: FIRST_WAIT, waited: 0 }
    }
}

impl Sampler {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.left != 0
    }

    fn ticks_until_burst(&self) -> u64 {
        (if self.later_bursts == 0 { self.wait } else { BURST_GAP }).saturating_sub(self.waited)
    }
}

impl Engine {
    /// Opens a window of one burst of this many blocks.
    pub fn sample(&mut self, blocks: usize) {
        (self.sampler.left, self.sampler.later_bursts) = (blocks, 0);
    }

    #[inline]
    pub fn is_sampling(&self) -> bool {
        self.sampler.is_on()
    }

    /// A task that goes straight on at polls should leave at one once its
    /// [`ticks_run`](crate::Machine::ticks_run) reach this, or its hot code is never found.
    pub fn ticks_until_sample(&self) -> u64 {
        self.sampler.ticks_until_burst()
    }

    /// At a poll, with the ticks that its task has run since its last.
    #[inline]
    pub(crate) fn pass_time(&mut self, ticks: u64) {
        let sampler = &mut self.sampler;
        sampler.waited = sampler.waited.saturating_add(ticks);
        if sampler.ticks_until_burst() == 0 && !sampler.is_on() {
            sampler.waited = 0;
            // Watchpoints, and the survey of a hunt, put probes in all code.
            if !self.probes.are_everywhere() {
                sampler.left = BURST;
                sampler.later_bursts = sampler.later_bursts.checked_sub(1).unwrap_or(BURSTS - 1);
            }
        }
    }

    /// Notes that a block is about to run. Returns the flavour in which it is to.
    #[inline(never)]
    pub(crate) fn take_sample(&mut self, pc: u64, entry: Entry, flavour: Flavour) -> Flavour {
        let Some(sampled) = flavour.sampled() else { return flavour };
        let is_indirect = entry == Entry::Indirect;
        if let Some(last) = self.sampler.samples.last_mut().filter(|_| is_indirect) {
            last.jumped_by = NonZeroI32::new(pc.wrapping_sub(last.pc) as i32);
        }
        self.sampler.samples.push(Sample { pc, is_indirect, jumped_by: None });
        self.sampler.left -= 1;
        if self.sampler.is_on() {
            return sampled;
        } else if self.sampler.later_bursts != 0 {
            return flavour;
        }
        let mut samples = core::mem::take(&mut self.sampler.samples);
        samples.sort_unstable_by_key(|sample| sample.pc);
        let (mut rest, mut blocks) = (&samples[..], 0);
        while let Some(&Sample { pc, .. }) = rest.first() {
            let end = self.module(pc, flavour).map_or(pc.saturating_add(1), |it| it.range.end());
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|sample| sample.pc < end).max(1));
            blocks += self.take_in(own, samples.len(), flavour).unwrap_or(0) as u64;
        }
        let cost = samples.len() as u64 * SAMPLE_COST + blocks * BLOCK_COST;
        let cost = if flavour == Flavour::Plain { cost } else { cost * CHECKED_COST };
        let backed_off = if blocks == 0 { 2 * self.sampler.wait } else { 0 };
        self.sampler.wait = (THRIFT * cost).max(backed_off.min(LONGEST_WAIT));
        flavour
    }

    /// Adds sorted samples to their module's profile. Returns how many blocks that has cost.
    fn take_in(&mut self, samples: &[Sample], of: usize, flavour: Flavour) -> Option<usize> {
        let start = self.module(samples[0].pc, flavour)?.range.start;
        let hot = self.cache.bundles_at(start, flavour).find(|bundle| bundle.is_hot);
        let (mut found, mut outside) = (Vec::new(), 0);
        for same in samples.chunk_by(|a, b| a.pc == b.pc) {
            let offset = (same[0].pc - start) as u32;
            let mut head = Head { weight: same.len() as u32, ..Head::new(offset, false) };
            let mut indirect = 0;
            for sample in same {
                indirect += usize::from(sample.is_indirect);
                if let Some(distance) = sample.jumped_by {
                    let offset = offset.wrapping_add_signed(distance.get());
                    head.favourite.add(Favourite { offset, lead: 1 });
                }
            }
            found.push(Head { is_indirect: indirect != 0, ..head });
            for (is_indirect, count) in [(false, same.len() - indirect), (true, indirect)] {
                let is_known =
                    count == 0 || hot.is_some_and(|it| it.index.knows(offset, is_indirect));
                outside += if is_known { 0 } else { count };
            }
        }

        let (fresh, profile) = (found.len(), &mut self.module(start, flavour)?.profile);
        profile.iter_mut().for_each(Head::fade);
        profile.append(&mut found);
        Head::merge(profile);
        if profile.len() > MOST_HEADS {
            profile.sort_by_key(|head| core::cmp::Reverse(head.weight));
            profile.truncate(MOST_HEADS);
        }
        let cost = fresh + profile.len();
        (outside * TOLERANCE > of).then(|| self.bundle_profile(start, flavour)).map(|()| cost)
    }
}
