//! What comes before a block's body, for each way of arriving there.
//!
//! Until an indirect branch's target is known to be this block, the flags may be another's concern.
//! Only `jrcxz` and `loop` branch without them, and they reach no further than a **stepping stone**:
//! a jump to the real destination, placed where it does not run in passing.

use super::Emitter;
use crate::analysis::{Flags, OTHERS, begins_by_overwriting_flags};
use crate::assembler::{Condition, Short};
use crate::bundle::Facts;
use crate::context::{BRANCH_COUNTERS, Slot, counter_for};
use crate::scratch::Scratch;
use crate::{CHAIN_DISTANCE, CHAIN_OFFSET, Entry, ExitKind};
use retake_trace_format::Gpr::{R10, R11, Rcx};

/// The length of a stepping stone.
const STONE: u64 = 5;

impl Emitter<'_, '_> {
    /// Returns the address to enter at. Unless it `is_apart`, the code before falls into it.
    pub fn prologue(&mut self, entry: Entry, is_apart: bool) -> u64 {
        let pc = self.request.pc;
        let head = self.head_at(pc);
        self.lost = match entry {
            Entry::Plain | Entry::Ticking => {
                !head.map_or(self.request.flavour.scratch(), |head| head.scratch)
            }
            _ => Scratch::BOTH,
        };
        if !entry.ticks() {
            return self.out.hot.here();
        }
        let is_hot = self.heads.is_some_and(|heads| heads.is_weighted);
        // Outside hot code, a fault just after a call or a return shows even the flags that are dead.
        let keeps_flags = head.map_or_else(|| self.flags_needed(0), |it| it.flags) & OTHERS != 0
            || (entry == Entry::Indirect && !is_hot && !begins_by_overwriting_flags(self.block));
        let chain = (entry == Entry::Indirect).then(|| self.chain_link());
        let hot = &mut self.out.hot;
        // Most of a stored bundle runs too seldom to be worth the room.
        if is_apart && (is_hot || self.heads.is_none()) {
            let stones = u64::from(keeps_flags) + u64::from(chain.is_some());
            hot.align(if entry == Entry::Ticking { 32 } else { 16 }, stones * STONE);
        }
        let to_poll = keeps_flags.then(|| hot.stepping_stone(self.out.cold.here(), is_apart));
        let to_chain = chain.map(|chain| hot.stepping_stone(chain, true));
        let start = hot.here();
        if let Some(to_chain) = to_chain {
            debug_assert_eq!(to_chain + 1 + CHAIN_DISTANCE, start);
            self.verify(pc, to_chain);
        }
        self.tick(pc, 0, to_poll, chain.is_some());
        start
    }

    /// Emits the way on to the slot's next entry, and returns its address. Now and then it gives up
    /// instead, so that the runtime can move a target that is often wanted to the front.
    fn chain_link(&mut self) -> u64 {
        let (cold, miss) = (&mut self.out.cold, self.out.routines.miss);
        let give_up = cold.stepping_stone(miss, true);
        cold.align(4, CHAIN_OFFSET);
        let start = cold.here();
        cold.count_down_quietly(Slot::CHAIN_STEPS_LEFT, give_up);
        let site = cold.jump(miss);
        debug_assert_eq!(site, start + CHAIN_OFFSET);
        start
    }

    /// Gets ready to fall into the prologue for `entry` at `pc` with no effect, if that can be done.
    /// Undoing its tick costs less than a jump over it.
    pub fn pass_through(&mut self, pc: u64, entry: Entry, head: &Facts) -> bool {
        if entry == Entry::Indirect || (entry.ticks() && head.flags & OTHERS != 0) {
            return false;
        }
        self.reload(head.scratch);
        if entry.ticks() {
            self.out.hot.increment(Slot::counter(counter_for(pc)));
        }
        true
    }

    /// Counts a branch to `pc` where it is taken. `needed` are the flags that must survive.
    pub(super) fn tick_in_passing(&mut self, pc: u64, copy: u8, needed: Flags) {
        let keeps_flags = needed & OTHERS != 0;
        let to_poll = keeps_flags.then(|| self.out.hot.stepping_stone(self.out.cold.here(), false));
        self.tick(pc, copy, to_poll, false);
    }

    /// Does in passing what the indirect entry of `pc` would, but goes to `otherwise` if that is not
    /// the target.
    pub(super) fn guess(&mut self, pc: u64, otherwise: u64) {
        let keeps_flags = self.head_at(pc).is_none_or(|head| head.flags & OTHERS != 0);
        let to_poll = keeps_flags.then(|| self.out.hot.stepping_stone(self.out.cold.here(), false));
        let to_table = self.out.hot.stepping_stone(otherwise, false);
        self.lost = Scratch::BOTH;
        self.verify(pc, to_table);
        self.tick(pc, 0, to_poll, true);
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
    fn tick(&mut self, pc: u64, copy: u8, to_poll: Option<u64>, is_rcx_in_r10: bool) {
        let counter = Slot::counter((counter_for(pc) + 5 * usize::from(copy)) % BRANCH_COUNTERS);
        let hot = &mut self.out.hot;
        if let Some(to_poll) = to_poll {
            if !is_rcx_in_r10 {
                self.lost |= Scratch::R10;
                hot.copy(R10, Rcx);
            }
            hot.count_down_quietly(counter, to_poll);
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
