//! What comes before a block's body, for each way of arriving there.
//!
//! Until an indirect branch's target is known to be this block, the flags may be another's concern.
//! Only `jrcxz` and `loop` branch without them, and they reach no further than a **stepping stone**:
//! a jump to the real destination, placed where it does not run in passing.

use super::Emitter;
use crate::analysis::OTHERS;
use crate::assembler::{Condition, Short};
use crate::context::{Slot, counter_for};
use crate::scratch::Scratch;
use crate::{CHAIN_DISTANCE, Entry, ExitKind};
use retake_trace_format::Gpr::{R10, R11, Rcx, Rsp};

/// The length of a stepping stone.
const STONE: u64 = 5;

impl Emitter<'_, '_> {
    /// Returns the address to enter at. Unless it `is_apart`, the code before falls into it.
    pub fn prologue(&mut self, entry: Entry, is_apart: bool) -> u64 {
        let pc = self.request.pc;
        let keeps_flags = entry.ticks() && self.flags_needed(0) & OTHERS != 0;
        let expected = self.scratch_expected_at(pc).unwrap_or(self.request.flavour.scratch());
        self.lost = match entry {
            Entry::Plain | Entry::Ticking => !expected,
            _ => Scratch::BOTH,
        };
        let hot = &mut self.out.hot;
        if is_apart && entry != Entry::Plain {
            let stones = u64::from(keeps_flags) + u64::from(entry == Entry::Indirect);
            hot.align(if entry == Entry::Ticking { 32 } else { 16 }, stones * STONE);
        }
        let to_poll = keeps_flags.then(|| hot.stepping_stone(self.out.cold.here(), is_apart));
        let to_chain =
            (entry == Entry::Indirect).then(|| hot.stepping_stone(self.out.routines.miss, true));
        let start = hot.here();
        if let Some(to_chain) = to_chain {
            debug_assert_eq!(to_chain + 1 + CHAIN_DISTANCE, start);
            self.verify(pc, to_chain);
        } else if entry.is_call() {
            hot.copy(Rsp, R10);
        } else if keeps_flags {
            self.lost |= Scratch::R10;
        }
        if entry.ticks() {
            self.tick(pc, to_poll, entry == Entry::Indirect);
        }
        start
    }

    /// Emits what a paired call returns to. `to_look_up` is a stepping stone, and `next` the index
    /// that the instruction at `pc` has in the block, or would have.
    pub(super) fn return_entry(&mut self, pc: u64, next: usize, to_look_up: u64) {
        self.lost = Scratch::BOTH;
        self.out.hot.copy(Rsp, Rcx);
        self.verify(pc, to_look_up);
        let keeps_flags = self.flags_needed(next) & OTHERS != 0;
        let to_poll = keeps_flags.then(|| self.out.hot.stepping_stone(self.out.cold.here(), false));
        self.tick(pc, to_poll, true);
    }

    /// Goes to `otherwise` unless r11 holds `pc`. It overwrites rcx.
    fn verify(&mut self, pc: u64, otherwise: u64) {
        let (hot, by_loop) = (&mut self.out.hot, self.out.host.has_quick_loop);
        let addend = u64::from(by_loop).wrapping_sub(pc);
        if let Ok(addend) = i32::try_from(addend as i64) {
            hot.put(&[0x49, 0x8d, 0x8b]); // lea rcx, [r11 + addend]
            hot.put(&addend.to_le_bytes());
        } else {
            hot.load_negated_address(Rcx, addend);
            hot.add_quietly(Rcx, R11);
        }
        if by_loop {
            hot.jump_back(Short::Loop, otherwise);
        } else {
            let wanted = hot.skip(Short::RcxZero);
            hot.jump_back(Short::Always, otherwise);
            hot.land(wanted);
        }
    }

    /// Counts a branch to `pc`. With a stepping stone to the poll's stub, it keeps the flags.
    fn tick(&mut self, pc: u64, to_poll: Option<u64>, is_rcx_in_r10: bool) {
        let (hot, counter) = (&mut self.out.hot, Slot::counter(counter_for(pc)));
        if let Some(to_poll) = to_poll {
            if !is_rcx_in_r10 {
                hot.copy(R10, Rcx);
            }
            hot.load(Rcx, counter);
            hot.put(&[0x48, 0x8d, 0x49, 0xff]); // lea rcx, [rcx - 1]
            hot.store(counter, Rcx);
            hot.jump_back(Short::RcxZero, to_poll);
            hot.copy(Rcx, R10);
            self.out.cold.copy(Rcx, R10);
        } else {
            if is_rcx_in_r10 {
                hot.copy(Rcx, R10);
            }
            hot.decrement(counter);
            hot.jump_if(Condition::EQUAL, self.out.cold.here());
        }
        self.out.cold_exit(ExitKind::Poll, pc);
        self.out.set_site(self.out.hot.here());
    }
}
