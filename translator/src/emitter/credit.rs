//! Paying for the ticks of an unrolled loop at once, and refunding them.

use super::{Emitter, Onward};
use crate::assembler::Condition;
use crate::bundle::Credit;
use crate::scratch::Scratch;
use crate::{Entry, ExitKind};

/// A conditional branch out of a copy. It leads to a stub, which comes after all blocks.
pub struct EarlyExit {
    /// The address of its displacement.
    pub site: u64,
    onward: Onward,
    credit: Credit,
    lost: Scratch,
}

impl Emitter<'_, '_> {
    /// The ticking entry of a loop's first copy. `exact_body` is the same block without credit.
    pub fn prepay(&mut self, exact_body: u64) -> u64 {
        let (hot, cold) = (&mut self.out.hot, &mut self.out.cold);
        let (start, Credit { ticks, top }) = (hot.here(), self.credit);
        hot.subtract(self.credit.counter(), ticks + 1);
        hot.jump_if(Condition::BELOW_OR_EQUAL, cold.here());
        cold.add(self.credit.counter(), ticks);
        self.out.cold_exit(ExitKind::Poll, top);
        self.out.set_site(exact_body);
        start
    }

    pub(super) fn exit_early(&mut self, condition: Condition, onward: Onward) {
        let hot = &mut self.out.hot;
        let site = hot.jump_if(condition, hot.here());
        self.early_exits.push(EarlyExit { site, onward, credit: self.credit, lost: self.lost });
    }

    pub fn stub(&mut self, exit: &EarlyExit) {
        (self.credit, self.lost) = (exit.credit, exit.lost);
        self.finish(exit.onward);
    }

    /// Gives the credit back, but for a tick that going `onward` has, which is then taken off that.
    pub(super) fn refund(&mut self, mut onward: Onward) -> Onward {
        let (mut credit, head) = (core::mem::take(&mut self.credit), self.head_at(onward.pc));
        if credit.ticks != 0 && onward.entry.ticks() && head.is_some() {
            (credit.ticks, onward.entry) = (credit.ticks - 1, Entry::Plain);
        }
        if credit.ticks != 0 && head.is_some_and(|head| head.flags == 0) {
            self.out.hot.add(credit.counter(), credit.ticks);
        } else if credit.ticks != 0 {
            self.lost |= Scratch::R11;
            self.out.hot.add_to_slot_quietly(credit.counter(), credit.ticks);
        }
        onward
    }
}
