//! Stored bundles, which the supervisor has checked and hands over as files.

use crate::channel;
use crate::protocol::Report;
use alloc::alloc::{Layout, alloc};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use retake_runtime::bundle::Recipe;
use retake_runtime::layout::page_up;
use retake_runtime::{Shelf, sys};
use retake_trace_format::PAGE;
use retake_trace_format::record::FileSlice;

/// Each takes a mapping for good.
const MOST_BUNDLES: usize = 1024;

#[derive(Clone, Copy)]
struct Mapped(&'static [u8]);

impl Shelf for Mapped {
    fn bundle(&self) -> Option<&'static [u8]> {
        Some(self.0)
    }
}

struct Opened(UnsafeCell<Vec<(FileSlice, Recipe, Mapped)>>);

// SAFETY: the process has one thread.
unsafe impl Sync for Opened {}

static OPENED: Opened = Opened(UnsafeCell::new(Vec::new()));

pub fn open(file: FileSlice, recipe: &Recipe) -> Option<Box<dyn Shelf>> {
    // SAFETY: only this function uses it, and nothing that it calls comes back here.
    let opened = unsafe { &mut *OPENED.0.get() };
    if let Some((.., mapped)) = opened.iter().find(|it| (it.0, it.1) == (file, *recipe)) {
        return Some(Box::new(*mapped));
    } else if opened.len() == MOST_BUNDLES {
        return None;
    }
    let (fd, length) = channel::ask_at_once(&Report::Bundle { file, range: recipe.range })?;
    let mapped = map(fd, length);
    channel::close(fd);
    opened.push((file, *recipe, mapped?));
    Some(Box::new(mapped?))
}

fn map(fd: u64, length: u64) -> Option<Mapped> {
    let layout = Layout::from_size_align(page_up(length.max(1)) as usize, PAGE as usize).ok()?;
    let flags = (libc::MAP_PRIVATE | libc::MAP_FIXED) as u64;
    // SAFETY: the file replaces whole pages of the heap, which are never freed.
    unsafe {
        let start = alloc(layout);
        let arguments = [start as u64, length, libc::PROT_READ as u64, flags, fd, 0];
        let is_mapped = !sys::failed(sys::call(libc::SYS_mmap, arguments));
        is_mapped.then(|| Mapped(core::slice::from_raw_parts(start, length as usize)))
    }
}
