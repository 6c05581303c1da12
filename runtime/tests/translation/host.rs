//! Makes the test process as careful as a runtime: it leaves the upper halves of vector registers
//! alone, and hands faults to the engine.

use crate::native;
use retake_runtime::memory;
use retake_runtime::signals::{self, Action, Faulted, Info, UserContext};
use retake_trace_format::Range;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

// glibc's versions end with `vzeroupper`, and the engine calls them between guest blocks.
std::arch::global_asm!(
    ".globl memcpy, memmove, memset, memcmp, bcmp",
    "memcpy: jmp {copy}",
    "memmove: mov rax, rdi; mov rcx, rdx; cmp rdi, rsi; ja 2f",
    "    rep movsb; ret",
    "1:  mov dl, [rsi + rcx]; mov [rdi + rcx], dl",
    "2:  sub rcx, 1; jae 1b",
    "    ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp:",
    "bcmp: xor eax, eax; xor r8d, r8d",
    "3:  cmp r8, rdx; je 4f",
    "    movzx eax, byte ptr [rdi + r8]; movzx ecx, byte ptr [rsi + r8]",
    "    inc r8; sub eax, ecx; jz 3b",
    "4:  ret",
    copy = sym memory::copy,
);

/// The system's allocator without `calloc` and `realloc`, which use glibc's own routines.
struct PlainAllocator;

#[global_allocator]
static ALLOCATOR: PlainAllocator = PlainAllocator;

// SAFETY: both methods only forward.
unsafe impl GlobalAlloc for PlainAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        let room = unsafe { System.alloc(layout) };
        // The optimiser would otherwise merge this with a later `memset`, into a call of `calloc`.
        std::hint::black_box(room)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// A signal that an instruction raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub signal: i32,
    /// For a bad access. Other signals give the instruction's address, which is the host's.
    pub address: Option<u64>,
}

impl Fault {
    pub const UNDEFINED: Self = Self { signal: libc::SIGILL, address: None };

    pub fn access(address: u64) -> Self {
        Self { signal: libc::SIGSEGV, address: Some(address) }
    }
}

thread_local! {
    static GENERATED_CODE: Cell<Range> = const { Cell::new(Range::new(0, 0)) };
    static LATEST_FAULT: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// Handles this thread's faults in native runs, in guest memory and in `generated_code`.
pub fn catch_faults(generated_code: Range) {
    GENERATED_CODE.set(generated_code);
    let stack = vec![0_u8; 128 << 10].leak();
    // SAFETY: the stack is leaked, and the handler is ours.
    unsafe {
        signals::use_stack(Range::new(stack.as_mut_ptr() as u64, stack.len() as u64));
        for signal in (1..32).filter(|signal| signals::FAULTS & signals::bit(*signal) != 0) {
            assert_eq!(Action::calling(on_fault, 0).install(signal), 0);
        }
    }
}

pub fn take_fault() -> Fault {
    LATEST_FAULT.take().expect("the handler saw a fault")
}

unsafe extern "C" fn on_fault(signal: i32, info: &Info, context: &mut UserContext) {
    let address = (signal == libc::SIGSEGV).then_some(info.address);
    LATEST_FAULT.set(Some(Fault { signal, address }));
    if native::intercept(signal, context) {
        return;
    }
    // SAFETY: generated code runs only on a thread that has installed a machine. The default
    // action makes a fault in the test itself fatal when it recurs.
    unsafe {
        if signals::redirect_fault(context, GENERATED_CODE.get()) == Faulted::InRuntime {
            Action::default().install(signal);
        }
    }
}

/// Anonymous memory, unmapped when dropped.
pub struct Mapped(pub Range);

impl Mapped {
    pub fn new(hint: u64, length: u64, protection: i32) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without MAP_FIXED, nothing is replaced.
        let start =
            unsafe { libc::mmap(hint as *mut _, length as usize, protection, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self(Range::new(start as u64, length))
    }

    pub fn protect(&self, part: Range, protection: i32) {
        assert_eq!(self.0.intersection(part), part);
        // SAFETY: the memory is this mapping's, to which no reference exists.
        let result =
            unsafe { libc::mprotect(part.start as *mut _, part.length as usize, protection) };
        assert_eq!(result, 0);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the memory is this mapping's, to which no reference exists.
        unsafe { libc::munmap(self.0.start as *mut _, self.0.length as usize) };
    }
}

pub fn fs_base() -> u64 {
    let base;
    // SAFETY: the first word of a thread's control block points to itself.
    unsafe { std::arch::asm!("mov {}, fs:[0]", out(reg) base, options(nostack, readonly)) };
    base
}
