//! Paying for the ticks of an unrolled loop at once, and refunding them.

use super::{Emitter, Onward};
use crate::assembler::Condition;
use crate::context::{Slot, counter_for};
use crate::scratch::Scratch;
use crate::{Entry, ExitKind};

/// A conditional branch out of a copy. It leads to a stub, which comes after all blocks.
pub struct EarlyExit {
    /// The address of its displacement.
    pub site: u64,
    onward: Onward,
    prepaid: u8,
    lost: Scratch,
}

impl Emitter<'_, '_> {
    /// The one that the block pays from. Only their sum is the clock, so any will do for a refund.
    pub(super) fn counter(&self) -> Slot {
        Slot::counter(counter_for(self.request.pc))
    }

    /// The ticking entry of a loop's first copy. `exact_body` is the same block with nothing prepaid.
    pub fn prepay(&mut self, exact_body: u64) -> u64 {
        let (start, counter, ticks) = (self.out.hot.here(), self.counter(), self.prepaid);
        let (hot, cold) = (&mut self.out.hot, &mut self.out.cold);
        hot.subtract(counter, ticks + 1);
        hot.jump_if(Condition::BELOW_OR_EQUAL, cold.here());
        cold.add(counter, ticks);
        self.out.cold_exit(ExitKind::Poll, self.request.pc);
        self.out.set_site(exact_body);
        start
    }

    pub(super) fn exit_early(&mut self, condition: Condition, onward: Onward) {
        let hot = &mut self.out.hot;
        let site = hot.jump_if(condition, hot.here());
        self.early_exits.push(EarlyExit { site, onward, prepaid: self.prepaid, lost: self.lost });
    }

    pub fn stub(&mut self, exit: &EarlyExit) {
        (self.prepaid, self.lost) = (exit.prepaid, exit.lost);
        self.finish(exit.onward);
    }

    /// Takes back what was prepaid. If going `onward` ticks, one is kept to pay for that.
    pub(super) fn refund(&mut self, mut onward: Onward) -> Onward {
        let (mut ticks, head) = (core::mem::take(&mut self.prepaid), self.head_at(onward.pc));
        if ticks != 0 && onward.entry.ticks() && head.is_some() {
            (ticks, onward.entry) = (ticks - 1, Entry::Plain);
        }
        if ticks != 0 && head.is_some_and(|head| head.flags == 0) {
            self.out.hot.add(self.counter(), ticks);
        } else if ticks != 0 {
            self.lost |= Scratch::R11;
            self.out.hot.add_to_slot_quietly(self.counter(), ticks);
        }
        onward
    }
}
