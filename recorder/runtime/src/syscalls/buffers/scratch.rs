//! A task's memory for the kernel to write while other tasks run.

use alloc::vec::Vec;
use retake_runtime::sys;
use retake_trace_format::{PAGE, Protection, Range};

/// Memory beyond this many pages is given back after each call.
const KEPT_PAGES: usize = 256;

#[repr(C, align(4096))]
struct Page([u8; PAGE as usize]);

#[derive(Default)]
pub struct Scratch {
    /// Only its capacity is used.
    pages: Vec<Page>,
    is_protected: bool,
}

impl Scratch {
    fn size(&self) -> u64 {
        self.pages.capacity() as u64 * PAGE
    }

    pub fn address(&self, offset: u64) -> u64 {
        self.pages.as_ptr() as u64 + offset
    }

    /// Makes at least `size` bytes writable. They hold anything.
    pub fn reserve(&mut self, size: u64) {
        self.unprotect();
        if size > self.size() {
            self.pages = Vec::with_capacity(size.div_ceil(PAGE).next_power_of_two() as usize);
        }
    }

    pub fn shrink(&mut self) {
        if self.pages.capacity() > KEPT_PAGES {
            *self = Self::default();
        }
    }

    /// # Safety
    /// These bytes have been written, and can be read.
    pub unsafe fn bytes(&self, offset: u64, length: u64) -> &[u8] {
        assert!(offset + length <= self.size());
        // SAFETY: they lie within the allocation.
        unsafe { core::slice::from_raw_parts(self.address(offset) as *const u8, length as usize) }
    }

    /// # Safety
    /// These bytes are not protected, and are written before they are read.
    pub unsafe fn room(&mut self, offset: u64, length: u64) -> &mut [u8] {
        assert!(offset + length <= self.size());
        let start = self.pages.as_mut_ptr().cast::<u8>();
        // SAFETY: they lie within the allocation.
        unsafe { core::slice::from_raw_parts_mut(start.add(offset as usize), length as usize) }
    }

    /// Whole pages get this protection, until the next [`Scratch::reserve`].
    #[cold]
    pub fn protect(&mut self, offsets: Range, protection: Protection) {
        assert!(offsets.end() <= self.size());
        let arguments = [self.address(offsets.start), offsets.length, protection.0.into()];
        // SAFETY: the pages are ours alone, and those who use them know of their protection.
        unsafe { sys::call(libc::SYS_mprotect, arguments) };
        self.is_protected = protection != Protection::READ_WRITE;
    }

    fn unprotect(&mut self) {
        if self.is_protected {
            self.protect(Range::new(0, self.size()), Protection::READ_WRITE);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.unprotect();
    }
}
