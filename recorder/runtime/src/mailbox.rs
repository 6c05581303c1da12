//! A task's stacks, and the part of it that signal handlers and other tasks may touch.
//!
//! The real handler queues an asynchronous signal and blocks all others, so the kernel keeps the
//! rest in its own order until the task has built the guest's frame.

use crate::keyframes::Resting;
use crate::log::Cursor;
use crate::protocol::AFTER_CALL;
use crate::supervisor;
use crate::turns::Word;
use alloc::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use alloc::boxed::Box;
use core::arch::asm;
use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, Ordering};
use retake_ordering::{Futex, Seat};
use retake_runtime::context::{PERMISSIONS, UNITS};
use retake_runtime::detours::{SIGNPOSTS, Signposts};
use retake_runtime::signals::{self, FAULTS, Faulted, Info, UserContext, bit};
use retake_runtime::sys::{self, Text};
use retake_runtime::{Engine, Machine, layout};
use retake_trace_format::Range;

/// A task's memory is the signal stack, the mailbox, the runtime's stack, the machine, and its
/// permissions and signposts. A block this large is always zeros when it is allocated, but for its
/// first word.
const MEMORY: Layout = match Layout::from_size_align(2 << 20, 4096) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};
/// The odd part keeps the mailbox out of the cache set of the other hot words, which start pages.
const SIGNAL_STACK: u64 = (64 << 10) + 0x880;
const MACHINE: u64 = 256 << 10;
const _: () = assert!(size_of::<Machine>() <= PERMISSIONS as usize);
const _: () =
    assert!(MACHINE as usize + SIGNPOSTS as usize + size_of::<Signposts>() <= MEMORY.size());

/// What the kernel said about a fault.
#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub info: Info,
    pub trap: u64,
    pub error: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct Mailbox {
    /// A bit for each place of `queued` that is taken.
    pending: AtomicU32,
    /// Where the latest [`Mailbox::call`] looks at that. Each place that inlines it has its own.
    window: AtomicU64,
    /// The fault signals cannot be blocked, so each has its own place, after the common one.
    queued: [UnsafeCell<Info>; 6],
    fault: UnsafeCell<Fault>,
    /// The kernel zeroes its `alive` when the thread has left the address space.
    pub seat: Seat<Word>,
    /// How many releases the task has logged.
    pub releases: AtomicU64,
    /// Its clock, as of its latest poll.
    pub ticks: AtomicU64,
    pub cursor: Cursor,
    /// The task has logged its last.
    pub retired: AtomicBool,
    /// Where the kernel stores a vfork child's id or descriptor, on the guest's behalf.
    pub child_word: AtomicU32,
    /// The vfork parent has yet to read that.
    pub watched: AtomicBool,
    /// In a recording with keyframes: as of the task's latest release.
    pub resting: UnsafeCell<Option<Box<Resting>>>,
}

// SAFETY: only the task uses the cursor. It and its own signal handler use the other cells,
// handing over through `pending`. Others read `resting` only while it rests.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    pub fn allocate() -> (&'static Self, &'static mut Machine) {
        // SAFETY: the layout is not empty, and both places in it are aligned and unused.
        unsafe {
            let memory = alloc(MEMORY);
            if memory.is_null() {
                handle_alloc_error(MEMORY);
            }
            let mailbox = memory.add(SIGNAL_STACK as usize).cast::<Self>();
            let resting = supervisor::shared().settings.takes_keyframes.then(Box::default).into();
            mailbox.write(Self { resting, ..Self::default() });
            (*mailbox).seat.alive.swap(1);
            let machine = (*mailbox).machine_address();
            machine.write(Machine::default());
            (&*mailbox, &mut *machine)
        }
    }

    /// # Safety
    /// Its thread is gone, and nothing refers to it.
    pub unsafe fn free(&self) {
        // SAFETY: this is the block that `allocate` got, and its cells have no user left.
        unsafe {
            *self.resting.get() = None;
            dealloc(self.memory() as *mut u8, MEMORY);
        }
    }

    fn memory(&self) -> u64 {
        sys::input(self) - SIGNAL_STACK
    }

    pub fn stack_top(&self) -> u64 {
        self.memory() + MACHINE
    }

    pub fn machine_address(&self) -> *mut Machine {
        (self.memory() + MACHINE) as *mut Machine
    }

    /// What the task's checked code may do with each unit.
    #[inline]
    pub fn permissions(&self) -> &[AtomicU8; UNITS as usize] {
        // SAFETY: that part of the task's memory has no other use.
        unsafe { &*((self.memory() + MACHINE + u64::from(PERMISSIONS)) as *const _) }
    }

    #[inline]
    pub fn signposts(&self) -> &Signposts {
        // SAFETY: as for the permissions.
        unsafe { &*((self.memory() + MACHINE + u64::from(SIGNPOSTS)) as *const _) }
    }

    /// The task then misses again for what it holds. It must not be running.
    pub fn clear_permissions(&self) {
        let length = u64::from(UNITS) + size_of::<Signposts>() as u64;
        // SAFETY: the two tables are whole pages in a row, and zeros are valid.
        unsafe {
            sys::call(
                libc::SYS_madvise,
                [sys::input(self.permissions()), length, libc::MADV_DONTNEED as u64],
            )
        };
    }

    pub fn is_alive(&self) -> bool {
        self.seat.alive.load() != 0
    }

    /// Makes this the calling thread's mailbox.
    pub fn install(&self) {
        // SAFETY: that part of the task's memory has no other use.
        unsafe { signals::use_stack(Range::new(self.memory(), SIGNAL_STACK)) };
    }

    #[inline]
    pub fn has_signal(&self) -> bool {
        self.pending.load(Ordering::Acquire) != 0
    }

    pub fn take_signal(&self) -> Option<Info> {
        let place = self.pending.load(Ordering::Acquire).trailing_zeros();
        // SAFETY: the handler leaves a place alone while its bit is set.
        let info = unsafe { *self.queued.get(place as usize)?.get() };
        self.pending.fetch_and(!(1 << place), Ordering::Release);
        Some(info)
    }

    /// The fault with which guest code just stopped.
    pub fn fault(&self) -> Fault {
        // SAFETY: the handler writes it only while guest code runs.
        unsafe { *self.fault.get() }
    }

    fn queue(&self, info: &Info, context: &mut UserContext) {
        let signal = bit(info.signal);
        let place = match signal & FAULTS {
            0 => 0,
            _ => 1 + (FAULTS & (signal - 1)).count_ones(),
        };
        // As in the kernel, a standard signal that is already pending is merged.
        if self.pending.load(Ordering::Acquire) >> place & 1 == 0 {
            // SAFETY: the task reads a place only while its bit is set.
            unsafe { *self.queued[place as usize].get() = *info };
            self.pending.fetch_or(1 << place, Ordering::Release);
        }
        context.mask = !FAULTS;
        let window = Range::new(self.window.load(Ordering::Relaxed), WINDOW + 1);
        if window.start != 0 && window.contains(context.rip) {
            context.rip = window.start;
        }
    }

    /// Makes a system call, unless a signal is or gets queued before it takes effect. That covers
    /// a call that the kernel would restart after the handler.
    ///
    /// # Safety
    /// As for [`sys::call`].
    #[inline(always)]
    pub unsafe fn call(&self, number: i64, arguments: &[u64; 6]) -> Option<i64> {
        // SAFETY: the caller answers for it.
        unsafe { self.call_noting::<true>(number, arguments) }
    }

    /// The same. Only a task that may hold an output lock needs its result `NOTED` in its slot.
    ///
    /// # Safety
    /// As for [`sys::call`].
    #[inline(always)]
    pub unsafe fn call_noting<const NOTED: bool>(
        &self,
        number: i64,
        arguments: &[u64; 6],
    ) -> Option<i64> {
        let unread = AtomicI64::new(0);
        let copy =
            self.cursor.slot().filter(|_| NOTED).map_or(&unread, |slot| &slot.writing.result);
        let result;
        // SAFETY: the caller answers for the call. The handler sends a task that is in the window
        // back to its start. Until the result is in `copy`, rip is less than `AFTER_CALL` past rcx,
        // where `syscall` left it.
        unsafe {
            asm!(
                "lea r11, [rip + 2f]; mov [r13 + {start}], r11",
                "2: cmp dword ptr [r13 + {pending}], 0",
                "jne 3f",
                ".org 2b + {window}, 0x90",
                "syscall",
                ".if {noted}",
                "mov [r12], rax",
                ".org 2b + {window} + 2 + {after_call}, 0x90",
                ".endif",
                "jmp 4f",
                "3: mov rax, {not_called}",
                "4:",
                start = const offset_of!(Mailbox, window),
                pending = const offset_of!(Mailbox, pending),
                noted = const NOTED as u8,
                window = const WINDOW,
                after_call = const AFTER_CALL,
                not_called = const NOT_CALLED,
                inlateout("rax") number => result,
                in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
                in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
                in("r12") copy, in("r13") self, out("rcx") _, out("r11") _,
                options(nostack),
            );
        }
        (result != NOT_CALLED).then_some(result)
    }
}

/// `ERESTARTNOINTR`, which the kernel never returns.
const NOT_CALLED: i64 = -513;
/// From the look for a signal to the `syscall` instruction, with room for a long jump.
const WINDOW: u64 = 11;

/// The real handler of every signal that is neither ignored nor stops the process.
pub unsafe extern "C" fn on_signal(_: i32, info: &Info, context: &mut UserContext) {
    const RCX: usize = 14;
    // SAFETY: handlers run on the stack that `install` set, and the mailbox follows it.
    let mailbox = unsafe { &*((context.stack[0] + SIGNAL_STACK) as *const Mailbox) };
    if !info.is_fault() {
        return mailbox.queue(info, context);
    }
    let code = Range::new(layout::CODE_CACHE, Engine::SIZE);
    // SAFETY: a thread installs its machine before it touches anything of the guest's.
    match unsafe { signals::redirect_fault(context, code) } {
        Faulted::InGuest => {
            let fault = Fault { info: *info, trap: context.trap, error: context.error };
            // SAFETY: guest code was running, so the task is not reading it.
            unsafe { *mailbox.fault.get() = fault };
        }
        Faulted::InGuestMemory => {}
        // A thread can send itself any code, as crash handlers do. Only `syscall` sets rcx so.
        Faulted::InRuntime if context.gpr[RCX] == context.rip => mailbox.queue(info, context),
        // A request that found the supervisor gone.
        Faulted::InRuntime if info.signal == libc::SIGTRAP => {}
        Faulted::InRuntime => {
            let Info { signal, address, .. } = *info;
            let rip = context.rip;
            let text =
                Text::new(format_args!("signal {signal} for address {address:#x} at {rip:#x}"));
            supervisor::fail(text.as_bytes());
        }
    }
}
