//! Futexes.
//!
//! The kernel knows a futex by its address, and the outputs of a call that may block move to
//! scratch memory. So a futex word is an output only in a call that never blocks.

use super::notation::*;
use libc::ENOSYS;

/// All but `FUTEX_PRIVATE_FLAG` and `FUTEX_CLOCK_REALTIME`.
const COMMAND: u64 = INT & !0x180;
const REQUEUE_PI: &str = "the kernel would write the lock word of a waiting thread";

pub const CALLS: Calls = calls! {
    202 futex(Pointer, FUTEX_FLAGS, Int, Hex, Pointer, Hex).select(1, COMMAND, FUTEX, ENOSYS);
    449 futex_waitv(Pointer, Int, Hex, Pointer, CLOCK).blocks().custom(Custom::Futex2);
    454 futex_wake(Pointer, Hex, Int, Hex).custom(Custom::Futex2);
    455 futex_wait(Pointer, Size, Hex, Hex, Pointer, CLOCK).blocks().custom(Custom::Futex2);
    456 futex_requeue(Pointer, Hex, Int, Int).custom(Custom::Futex2);
    273 set_robust_list(Pointer, Size).custom(Custom::SetRobustList);
    274 get_robust_list(Int, out(8), out(8));
};

// Only `FUTEX_WAIT` has a relative timeout. The others are deadlines, which a retry leaves alone.
const FUTEX: Variants = variants! { futex(Pointer, FUTEX_FLAGS):
    FUTEX_WAKE = 1 => (Int);
    FUTEX_WAIT = 0 => (Int, Timeout).blocks();
    FUTEX_WAIT_BITSET = 9 => (Int, Pointer, Pointer, Hex).blocks();
    FUTEX_WAKE_BITSET = 10 => (Int, Pointer, Pointer, Hex);
    FUTEX_REQUEUE = 3 => (Int, Int, Pointer);
    FUTEX_CMP_REQUEUE = 4 => (Int, Int, Pointer, Int);
    FUTEX_WAKE_OP = 5 => (Int, Int, out(4), Hex);
    // The runtime writes the lock word for these four, and the kernel does not.
    FUTEX_LOCK_PI = 6 => (Int, Pointer).blocks().custom(Custom::PiFutex);
    FUTEX_LOCK_PI2 = 13 => (Int, Pointer).blocks().custom(Custom::PiFutex);
    FUTEX_UNLOCK_PI = 7 => ().custom(Custom::PiFutex);
    FUTEX_TRYLOCK_PI = 8 => ().custom(Custom::PiFutex);
    FUTEX_WAIT_REQUEUE_PI = 11 => (Int, Pointer, Pointer).refused(ENOSYS, REQUEUE_PI);
    FUTEX_CMP_REQUEUE_PI = 12 => (Int, Int, Pointer, Int).refused(ENOSYS, REQUEUE_PI);
    FUTEX_FD = 2 => (Int).absent(ENOSYS);
};
