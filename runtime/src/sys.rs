//! The runtime's own system calls.

use core::arch::asm;
use core::sync::atomic::AtomicU32;
use retake_trace_format::{Protection, Range};

/// Returns a negated error number on failure.
///
/// # Safety
/// Whatever the call does to memory must leave the runtime's own intact.
#[inline]
pub unsafe fn call<const N: usize>(number: i64, arguments: [u64; N]) -> i64 {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
             in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
             in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
             lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

pub const fn failed(result: i64) -> bool {
    -4096 < result && result < 0
}

pub const fn error(errno: i32) -> i64 {
    -(errno as i64)
}

/// A pointer as a system call's argument, for the kernel to read.
pub fn input<T: ?Sized>(value: &T) -> u64 {
    core::ptr::from_ref(value).cast::<u8>() as u64
}

/// A pointer as a system call's argument, for the kernel to write.
pub fn output<T: ?Sized>(value: &mut T) -> u64 {
    core::ptr::from_mut(value).cast::<u8>() as u64
}

pub fn exit_group(status: i32) -> ! {
    loop {
        // SAFETY: nothing runs afterwards.
        unsafe { call(libc::SYS_exit_group, [status as u64]) };
    }
}

/// Maps zeros over `range`.
///
/// # Safety
/// Nothing of the runtime's that is in use may lie there.
pub unsafe fn map_zeros(range: Range, protection: Protection) -> i64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    let arguments = [range.start, range.length, protection.0.into(), flags as u64, u64::MAX, 0];
    // SAFETY: the caller gives up what was there.
    unsafe { call(libc::SYS_mmap, arguments) }
}

/// Faults pages in with one call, which costs far less than a fault for each.
pub fn populate(range: Range) {
    const MADV_POPULATE_WRITE: u64 = 23;
    // SAFETY: no contents change. Older kernels refuse, and the pages then fault as usual.
    unsafe { call(libc::SYS_madvise, [range.start, range.length, MADV_POPULATE_WRITE]) };
}

/// Sleeps while `word` holds `expected`, for at most `milliseconds`. It may be shared.
pub fn futex_wait(word: &AtomicU32, expected: u32, milliseconds: i64) -> i64 {
    let timeout = [milliseconds / 1000, milliseconds % 1000 * 1_000_000];
    let operation = libc::FUTEX_WAIT as u64;
    // SAFETY: the kernel only reads.
    unsafe { call(libc::SYS_futex, [input(word), operation, expected.into(), input(&timeout)]) }
}

/// Wakes those who wait at `address` without `FUTEX_PRIVATE_FLAG`, as the kernel's own wakes do.
pub fn futex_wake(address: u64, count: i32) {
    // SAFETY: waking touches no memory.
    unsafe { call(libc::SYS_futex, [address, libc::FUTEX_WAKE as u64, count as u64]) };
}

pub const ARCH_SET_GS: u64 = 0x1001;
pub const ARCH_SET_FS: u64 = 0x1002;

/// Sets the base of fs, which belongs to the guest.
pub fn set_fs_base(base: u64) -> i64 {
    // SAFETY: the runtime has no thread-local storage.
    unsafe { call(libc::SYS_arch_prctl, [ARCH_SET_FS, base]) }
}

/// Text of bounded length, for messages that must not allocate. What does not fit is dropped.
pub struct Text {
    bytes: [u8; 400],
    length: usize,
}

impl Text {
    pub fn new(arguments: core::fmt::Arguments) -> Self {
        let mut text = Self { bytes: [0; 400], length: 0 };
        let _ = core::fmt::write(&mut text, arguments);
        text
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl core::fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        let room = &mut self.bytes[self.length..];
        let fitting = text.len().min(room.len());
        room[..fitting].copy_from_slice(&text.as_bytes()[..fitting]);
        self.length += fitting;
        Ok(())
    }
}
