//! Ends a command that has run out of memory with a remedy and one of its documented statuses.
//! Rust would abort it.

use std::alloc::{GlobalAlloc, Layout, System};

const REMEDY: &str = "; free some, or raise `ulimit -v` and `ulimit -d`\n";

pub struct Allocator {
    /// What comes before the remedy.
    pub complaint: &'static str,
    pub status: u8,
}

impl Allocator {
    fn or_exit(&self, block: *mut u8) -> *mut u8 {
        if block.is_null() {
            let parts = [self.complaint, REMEDY].map(|it| std::io::IoSlice::new(it.as_bytes()));
            // SAFETY: an `IoSlice` is an `iovec`, and the kernel only reads these.
            unsafe {
                libc::writev(libc::STDERR_FILENO, parts.as_ptr().cast(), parts.len() as i32);
                libc::_exit(self.status.into());
            }
        }
        block
    }
}

// SAFETY: every block is the system allocator's, and each caller's promises are passed on to that.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.or_exit(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
