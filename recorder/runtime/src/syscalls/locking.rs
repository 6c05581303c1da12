//! `mlockall`. The real one would take in the runtime's vast, empty ranges.

use super::{Invocation, for_guest};
use crate::task::Task;
use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};
use retake_runtime::sys;
use retake_trace_format::Range;

/// What becomes of memory that is mapped from now on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Locking {
    #[default]
    Off,
    OnFault,
    AtOnce,
}

fn lock(range: Range, flags: u32) -> i64 {
    for_guest(libc::SYS_mlock2, [range.start, range.length, flags.into(), 0, 0, 0])
}

impl Locking {
    /// With these, `mmap` fails at `RLIMIT_MEMLOCK`, as it should.
    pub fn map_flags(self) -> u64 {
        if self == Self::AtOnce { libc::MAP_LOCKED as u64 } else { 0 }
    }

    pub fn apply(self, new: Range) {
        match self {
            Self::Off => {}
            Self::OnFault => _ = lock(new, libc::MLOCK_ONFAULT),
            Self::AtOnce => _ = lock(new, 0),
        }
    }
}

impl Task {
    pub fn mlockall(&mut self, invocation: &Invocation) {
        let flags = invocation.arguments[0] as i32;
        if flags & !MCL_ONFAULT == 0 || flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0 {
            return self.complete(invocation, sys::error(libc::EINVAL));
        }
        // It fails only for want of the right to lock anything.
        let mut result = lock(Range::default(), 0);
        for (range, region) in self.all_regions() {
            if result == 0 && flags & MCL_CURRENT != 0 && region.protection.readable() {
                result = lock(range, libc::MLOCK_ONFAULT);
            }
        }
        if result == 0 {
            self.space().locking = match (flags & MCL_FUTURE, flags & MCL_ONFAULT) {
                (0, _) => Locking::Off,
                (_, 0) => Locking::AtOnce,
                _ => Locking::OnFault,
            };
        }
        self.complete(invocation, result);
    }

    pub fn munlockall(&mut self, invocation: &Invocation) {
        if self.forward(invocation).is_some() {
            self.space().locking = Locking::Off;
        }
    }
}
