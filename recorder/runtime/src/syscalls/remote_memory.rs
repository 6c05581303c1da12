//! Writes through `process_vm_writev` and `/proc/PID/mem`, to this address space or another.
//!
//! Another process's memory is treated as a mapped file whose offsets are addresses: the writer
//! publishes the range, and the other process logs it at its next system call.

use super::{Invocation, for_guest};
use crate::file_changes;
use crate::supervisor::shared;
use crate::task::Task;
use retake_runtime::memory;
use retake_runtime::sys::{self, Text};
use retake_trace_format::Range;

const KCMP_VM: u64 = 1;

/// `None` if the kernel will not say.
fn shares_this_space(pid: u64) -> Option<bool> {
    let own = for_guest(libc::SYS_getpid, [0; 6]) as u64;
    if for_guest(libc::SYS_tgkill, [own, pid, 0, 0, 0, 0]) == 0 {
        return Some(true);
    }
    let thread = for_guest(libc::SYS_gettid, [0; 6]) as u64;
    let order = for_guest(libc::SYS_kcmp, [thread, pid, KCMP_VM, 0, 0, 0]);
    (order >= 0).then_some(order == 0)
}

/// The process whose `mem` file this is: the first number in its path.
fn owner_of(fd: u64) -> Option<u64> {
    let link = Text::new(format_args!("/proc/thread-self/fd/{}\0", fd as u32));
    let mut path = [0u8; 128];
    // SAFETY: the kernel writes only `path`.
    let length = unsafe {
        sys::call(
            libc::SYS_readlink,
            [sys::input(link.as_bytes()), sys::output(&mut path), path.len() as u64],
        )
    };
    let path = str::from_utf8(path.get(..usize::try_from(length).ok()?)?).ok()?;
    path.strip_suffix("/mem")?.split('/').find_map(|part| part.parse().ok())
}

impl Task {
    pub fn process_vm(&mut self, invocation: &Invocation) {
        let [pid, _, _, remote, count, _] = invocation.arguments;
        let result = self.forward(invocation);
        if invocation.number != libc::SYS_process_vm_writev {
            return;
        }
        let mut left = result.unwrap_or(0).max(0) as u64;
        for index in 0..count {
            let Some([start, length]) =
                (left != 0).then(|| memory::read_words(remote + 16 * index).ok()).flatten()
            else {
                break;
            };
            self.wrote_to_process(pid as u32 as u64, Range::new(start, length.min(left)));
            left -= length.min(left);
        }
    }

    pub fn wrote_to_memory_file(&mut self, fd: u64, range: Range) {
        match owner_of(fd) {
            Some(pid) => self.wrote_to_process(pid, range),
            None => self.poked(range),
        }
    }

    fn wrote_to_process(&mut self, pid: u64, range: Range) {
        let is_here = shares_this_space(pid);
        // Logging what memory holds anyway does no harm.
        if is_here != Some(false) {
            self.poked(range);
        }
        if is_here != Some(true) {
            let identity = file_changes::memory_identity(pid);
            shared().watch_file(identity);
            file_changes::publish(identity, range);
            self.notice("foreign-write", format_args!(
                "it wrote to another process's memory, whose replay diverges unless it was waiting in a system call"
            ));
        }
    }

    /// The kernel has written to the guest's memory.
    pub fn poked(&mut self, range: Range) {
        self.space().engine.invalidate(range);
        self.log.memory(range);
    }
}
