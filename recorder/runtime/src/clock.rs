//! Real time. The guest cannot see the vDSO, which a replay lacks, but the runtime can use it.

use core::sync::atomic::{AtomicU64, Ordering};
use retake_runtime::sys;
use retake_trace_format::Range;

static VDSO_CLOCK_GETTIME: AtomicU64 = AtomicU64::new(0);

pub fn use_vdso(clock_gettime: u64) {
    VDSO_CLOCK_GETTIME.store(clock_gettime, Ordering::Relaxed);
}

/// Stops using the vDSO if the guest is about to change `range`, and it lies there.
pub fn avoid(range: Range) {
    if range.contains(VDSO_CLOCK_GETTIME.load(Ordering::Relaxed)) {
        use_vdso(0);
    }
}

/// Seconds and nanoseconds, or a negated error number.
pub fn read(clock: i32) -> Result<[u64; 2], i64> {
    let mut time = [0; 2];
    let result = match VDSO_CLOCK_GETTIME.load(Ordering::Relaxed) {
        // SAFETY: the kernel writes only `time`.
        0 => unsafe { sys::call(libc::SYS_clock_gettime, [clock as u64, sys::output(&mut time)]) },
        // SAFETY: the supervisor found this function, which uses no vector register.
        address => unsafe {
            let function: extern "C" fn(i32, &mut [u64; 2]) -> i32 = core::mem::transmute(address);
            function(clock, &mut time).into()
        },
    };
    if result == 0 { Ok(time) } else { Err(result) }
}

pub fn nanoseconds([seconds, nanoseconds]: [u64; 2]) -> u64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

pub fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC).map_or(0, nanoseconds)
}

pub fn wall() -> u64 {
    read(libc::CLOCK_REALTIME).map_or(0, nanoseconds)
}
