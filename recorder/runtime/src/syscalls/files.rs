//! Calls that change what descriptors lead to, or what mapped files hold.

use super::{Invocation, for_guest};
use crate::protocol::FileStatus;
use crate::task::Task;
use crate::{descriptors, file_changes};
use alloc::rc::Rc;
use retake_runtime::memory;

/// Says that a file has changed from `offset` on. `number` is `fstat` or `stat`.
pub fn changed_from(number: i64, file: u64, offset: u64) {
    if let Some(stat) = descriptors::status(number, file) {
        file_changes::publish(FileStatus(&stat).identity(), file_changes::from(offset));
    }
}

impl Task {
    pub fn unshare_descriptors(&mut self) {
        self.descriptors = Rc::new((*self.descriptors).clone());
    }

    pub fn close(&mut self, invocation: &Invocation) {
        let [first, last, flags, ..] = invocation.arguments.map(|argument| argument as u32);
        // Not to be restarted: the descriptor is gone even when the call is interrupted.
        let result = for_guest(invocation.number, invocation.arguments);
        self.complete(invocation, result);
        if invocation.number == libc::SYS_close {
            return self.descriptors.borrow_mut().close(first, first);
        } else if result == 0 && flags & libc::CLOSE_RANGE_UNSHARE != 0 {
            self.unshare_descriptors();
        }
        if result == 0 && flags & libc::CLOSE_RANGE_CLOEXEC == 0 {
            self.descriptors.borrow_mut().close(first, last);
        }
    }

    pub fn dup(&mut self, invocation: &Invocation) {
        if let Some(new @ 0..) = self.forward(invocation) {
            self.descriptors.borrow_mut().duplicate(invocation.arguments[0] as u32, new as u32);
        }
    }

    pub fn open(&mut self, invocation: &Invocation) {
        let flags = match invocation.number {
            libc::SYS_open => invocation.arguments[1],
            libc::SYS_openat => invocation.arguments[2],
            libc::SYS_openat2 => memory::read_u64(invocation.arguments[2]).unwrap_or(0),
            _ => libc::O_TRUNC as u64,
        };
        if let Some(fd @ 0..) = self.forward(invocation)
            && flags & libc::O_TRUNC as u64 != 0
        {
            changed_from(libc::SYS_fstat, fd as u64, 0);
        }
    }

    pub fn rewrite(&mut self, invocation: &Invocation) {
        if self.forward(invocation).is_some() {
            changed_from(libc::SYS_fstat, invocation.arguments[0], 0);
        }
    }

    pub fn resize(&mut self, invocation: &Invocation) {
        let [file, size_or_mode, offset, ..] = invocation.arguments;
        if self.forward(invocation) != Some(0) {
            return;
        }
        match invocation.number {
            libc::SYS_truncate => changed_from(libc::SYS_stat, file, size_or_mode),
            libc::SYS_ftruncate => changed_from(libc::SYS_fstat, file, size_or_mode),
            _ if size_or_mode as i32 & !libc::FALLOC_FL_KEEP_SIZE != 0 => {
                changed_from(libc::SYS_fstat, file, offset)
            }
            _ => {}
        }
    }
}
