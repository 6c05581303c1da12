//! The kernel's signal structures, and what both runtimes do about a fault.

use crate::machine::{FAULT_EXIT, Machine};
use crate::{memory, sys};
use retake_trace_format::Range;

/// A set of signals, with signal `n` in bit `n - 1`.
pub type Mask = u64;

pub const fn bit(signal: i32) -> Mask {
    1 << (signal - 1)
}

/// The signals that an instruction can raise. The kernel kills a process that has the one in
/// question blocked or ignored, so a runtime always handles them.
pub const FAULTS: Mask = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP);

pub const SA_RESTORER: u64 = 0x0400_0000;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: Mask,
}

pub type Handler = unsafe extern "C" fn(i32, &Info, &mut UserContext);

impl Action {
    /// Runs `handler` on the runtime's signal stack, with other signals held off.
    pub fn calling(handler: Handler, more_flags: u64) -> Self {
        Self {
            handler: handler as usize as u64,
            flags: (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER | more_flags,
            restorer: return_from_handler as *const () as u64,
            mask: !FAULTS,
        }
    }

    /// Makes this the real action for `signal`.
    ///
    /// # Safety
    /// A handler must be the runtime's own.
    pub unsafe fn install(&self, signal: i32) -> i64 {
        // SAFETY: the kernel only reads, and the caller answers for the handler.
        unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, sys::input(self), 0, 8]) }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn return_from_handler() {
    core::arch::naked_asm!("mov eax, {}; syscall", const libc::SYS_rt_sigreturn)
}

/// Makes `stack` the one that the calling thread's real handlers run on.
///
/// # Safety
/// The memory is used for nothing else while the thread lives.
pub unsafe fn use_stack(stack: Range) {
    // SAFETY: the caller lends the memory.
    unsafe { sys::call(libc::SYS_sigaltstack, [sys::input(&[stack.start, 0, stack.length]), 0]) };
}

/// Sets the calling thread's real mask.
pub fn set_mask(mask: Mask) {
    let how = libc::SIG_SETMASK as u64;
    // SAFETY: the kernel only reads.
    unsafe { sys::call(libc::SYS_rt_sigprocmask, [how, sys::input(&mask), 0, 8]) };
}

/// `siginfo_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Info {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    /// For a fault.
    pub address: u64,
    rest: [u64; 13],
}

impl Info {
    pub fn fault(signal: i32, code: i32, address: u64) -> Self {
        Self { signal, code, address, ..Self::default() }
    }

    /// A SIGSYS. `call` is the number in its low half, and the architecture in its high half.
    pub fn filtered_call(code: i32, errno: i32, address: u64, call: u64) -> Self {
        let mut info = Self { errno, ..Self::fault(libc::SIGSYS, code, address) };
        info.rest[0] = call;
        info
    }

    /// Whether the kernel raised it for an instruction. Senders can only give lower codes.
    pub fn is_fault(&self) -> bool {
        bit(self.signal) & FAULTS != 0 && self.code > 0
    }

    pub fn as_bytes(&self) -> &[u8; 128] {
        // SAFETY: the structure is 128 bytes of integers with no gaps.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

/// The kernel's `struct ucontext`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct UserContext {
    pub flags: u64,
    pub link: u64,
    /// The alternate stack's address, flags and size.
    pub stack: [u64; 3],
    /// r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx and rsp.
    pub gpr: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub segments: u64,
    pub error: u64,
    pub trap: u64,
    pub old_mask: Mask,
    pub cr2: u64,
    pub vectors: u64,
    pub reserved: [u64; 8],
    pub mask: Mask,
}

/// Where a fault happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faulted {
    /// The thread will leave generated code with [`crate::Stop::Fault`].
    InGuest,
    /// The access will fail with [`memory::Inaccessible`].
    InGuestMemory,
    InRuntime,
}

/// For a handler: arranges how the interrupted code goes on after a fault. `code` is where the
/// engine keeps generated code.
///
/// # Safety
/// The thread has installed a machine, and `context` is the one that the kernel will restore.
pub unsafe fn redirect_fault(context: &mut UserContext, code: Range) -> Faulted {
    const R11: usize = 3;
    if let Some(rip) = memory::recover(context.rip) {
        context.rip = rip;
        return Faulted::InGuestMemory;
    } else if !code.contains(context.rip) {
        return Faulted::InRuntime;
    }
    // SAFETY: generated code was running, so the runtime has lent the machine to it.
    let machine = unsafe { &mut *Machine::current() };
    machine.faulted_at = context.rip;
    context.gpr[R11] = FAULT_EXIT;
    context.rip = machine.context.leave;
    Faulted::InGuest
}
