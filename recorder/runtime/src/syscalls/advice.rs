//! `madvise`.

use super::memory_map::{NO_MEMORY, accepted_prefix, pages};
use super::{Invocation, for_guest};
use crate::file_changes;
use crate::task::Task;
use libc::{
    MADV_DOFORK, MADV_DONTFORK, MADV_DONTNEED, MADV_FREE, MADV_KEEPONFORK, MADV_REMOVE,
    MADV_WIPEONFORK,
};
use retake_runtime::layout::RESERVED;
use retake_runtime::sys;
use retake_trace_format::Range;
use retake_trace_format::record::Effect;

const INVALID: i64 = sys::error(libc::EINVAL);
const MADV_DONTNEED_LOCKED: i32 = 24;
/// Later advice, such as guard regions, changes memory in ways that no effect describes.
const LAST_KNOWN_ADVICE: i32 = 25;

fn advise(range: Range, advice: i32) -> i64 {
    for_guest(libc::SYS_madvise, [range.start, range.length, advice as u64, 0, 0, 0])
}

/// The kernel steps over holes, and reports them at the end.
fn took_effect(result: i64) -> bool {
    matches!(result, 0 | NO_MEMORY)
}

impl Task {
    pub fn madvise(&mut self, invocation: &Invocation) {
        let [start, length, advice, ..] = invocation.arguments;
        let (wanted, advice) = (Range::new(start, length), advice as i32);
        let result = match advice {
            _ if advice > LAST_KNOWN_ADVICE || start.checked_add(length).is_none() => INVALID,
            _ if wanted.overlaps(RESERVED) => NO_MEMORY,
            MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_REMOVE | MADV_DONTFORK | MADV_DOFORK
            | MADV_WIPEONFORK | MADV_KEEPONFORK => {
                return self.change_contents(invocation, wanted, advice);
            }
            MADV_FREE => self.free_lazily(wanted),
            _ => advise(wanted, advice),
        };
        self.complete(invocation, result);
    }

    /// The kernel would choose when the pages are lost. They are kept, as when memory is plentiful,
    /// and only put first in line for swapping.
    fn free_lazily(&mut self, range: Range) -> i64 {
        let regions = self.space().engine.regions();
        match regions.within(range).any(|(_, region)| region.shared || region.file.is_some()) {
            true => INVALID,
            false => advise(range, libc::MADV_COLD),
        }
    }

    /// For advice that changes what memory holds, now or after a fork.
    fn change_contents(&mut self, invocation: &Invocation, wanted: Range, advice: i32) {
        self.stop_the_others();
        let result = advise(wanted, advice);
        self.complete(invocation, result);
        let mut range = pages(wanted.start, wanted.length);
        if !took_effect(result) {
            range = accepted_prefix(range, |prefix| took_effect(advise(prefix, advice)));
        }
        if range.is_empty() {
            return;
        }
        self.follow_stack(range.end() - 1);
        self.follow_stack(range.start);
        let engine = &mut self.space().engine;
        match advice {
            MADV_DONTFORK | MADV_DOFORK => {
                engine.update(range, |region| region.dropped_on_fork = advice == MADV_DONTFORK)
            }
            MADV_WIPEONFORK | MADV_KEEPONFORK => {
                engine.update(range, |region| region.wiped_on_fork = advice == MADV_WIPEONFORK)
            }
            MADV_REMOVE => {
                for (part, region) in engine.regions().within(range) {
                    let Some(view) = region.file else { continue };
                    let offsets = Range::new(part.start.wrapping_sub(view.origin), part.length);
                    file_changes::publish(view.identity, offsets);
                }
            }
            _ => self.discarded(range),
        }
    }

    pub fn discarded(&mut self, range: Range) {
        for (part, region) in
            self.regions_in(range).into_iter().filter(|(_, region)| !region.shared)
        {
            if region.file.is_some_and(|view| view.stale) {
                self.log_contents(part, &region);
            } else {
                self.space().engine.invalidate(part);
                self.log.effect(Effect::Discard { range: part });
            }
        }
    }
}
