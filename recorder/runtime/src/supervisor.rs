//! The runtime's side of [`crate::protocol`].

use crate::protocol::{self, Request, Shared, Slot, UNANSWERED};
use crate::task::Task;
use core::arch::asm;
use core::fmt::Arguments;
use core::sync::atomic::Ordering;
use retake_runtime::layout::SHARED;
use retake_runtime::sys::{self, Text};

/// After this many different notices, an address space gives no more.
const MAX_NOTICES: usize = 256;

#[inline]
pub fn shared() -> &'static Shared {
    // SAFETY: the supervisor attached the segment before it started the runtime.
    unsafe { &*(SHARED.start as *const Shared) }
}

/// The slot whose index is one less than `number`. A task born after the recording has none.
pub fn slot(number: u64) -> Option<&'static Slot> {
    let offset = protocol::slot_offset(number.checked_sub(1)? as usize);
    // SAFETY: the supervisor names only slots of the segment.
    Some(unsafe { &*((SHARED.start as usize + offset) as *const Slot) })
}

#[inline]
pub fn is_let_go() -> bool {
    shared().let_go.load(Ordering::Relaxed)
}

pub fn ask(request: Request, arguments: [u64; 3]) -> Option<[u64; 2]> {
    if is_let_go() {
        return None;
    }
    let (first, second);
    // SAFETY: the supervisor swallows the trap and only reads memory. If it has just gone, the
    // runtime's handler returns at once.
    unsafe {
        asm!("int3", inout("rax") UNANSWERED => first, in("rdi") request as u64,
             in("rsi") arguments[0], inout("rdx") arguments[1] => second, in("rcx") arguments[2]);
    }
    (first != UNANSWERED).then_some([first, second])
}

fn tell(request: Request, text: &[u8]) -> bool {
    ask(request, [sys::input(text), text.len() as u64, 0]).is_some()
}

/// Ends the process after a fault of the runtime's own.
pub fn fail(message: &[u8]) -> ! {
    if !tell(Request::Failed, message) {
        for text in [b"record: internal error: ", message, b"\n"] {
            // SAFETY: the kernel only reads.
            unsafe { sys::call(libc::SYS_write, [2, sys::input(text), text.len() as u64]) };
        }
    }
    sys::exit_group(125)
}

impl Task {
    /// Tells the user something, once. `kind` is one word, for scripts.
    #[cold]
    pub fn notice(&mut self, kind: &str, message: Arguments) {
        let text = Text::new(format_args!("{kind} {message}"));
        let given = &mut self.space().notices;
        if given.len() < MAX_NOTICES && given.insert(xxhash_rust::xxh3::xxh3_64(text.as_bytes())) {
            tell(Request::Notice, text.as_bytes());
        }
    }
}
