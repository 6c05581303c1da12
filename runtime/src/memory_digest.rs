//! The digest of memory that an orderly end of a process carries.

use crate::regions::Regions;
use crate::{memory, sys};
use retake_trace_format::{PAGE, Range, digest};

/// Which anonymous pages to read. Reading an untouched one costs a page fault and adds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Right unless some were swapped out.
    Resident,
    All,
}

impl Regions {
    /// The sum of [`digest::page`] over the mapped, readable pages of `range`.
    pub fn digest(&self, range: Range, coverage: Coverage) -> u64 {
        let mut sum = 0u64;
        let mut contents = [0; PAGE as usize];
        let mut resident = [0u8; 4096];
        let stride = resident.len() as u64 * PAGE;
        for (part, region) in self.within(range) {
            for start in (part.start..part.end()).step_by(stride as usize) {
                let length = stride.min(part.end() - start);
                let arguments = [start, length, sys::output(&mut resident)];
                // SAFETY: `resident` has a byte for each page.
                let ask = || unsafe { sys::call(libc::SYS_mincore, arguments) };
                if coverage == Coverage::All || region.file.is_some() || ask() != 0 {
                    resident.fill(1);
                }
                for (address, state) in
                    (start..start + length).step_by(PAGE as usize).zip(&resident)
                {
                    if state & 1 != 0 && memory::read(address, &mut contents).is_ok() {
                        sum = sum.wrapping_add(digest::page(address, &contents));
                    }
                }
            }
        }
        sum
    }
}
