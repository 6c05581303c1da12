//! The memory of another process, through `/proc`.
//!
//! `process_vm_readv` would be quicker, but it pins pages, and so copies all that a fork shares.

use retake_trace_format::{PAGE, Range};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// `PAGEMAP_SCAN`, of Linux 6.7, and its categories of page.
const SCAN: libc::Ioctl = 0xc060_6610_u32 as _;
const IS_FILE: u64 = 1 << 2;
const IS_PRESENT: u64 = 1 << 3;
const IS_SWAPPED: u64 = 1 << 4;
const IS_ZERO_PAGE: u64 = 1 << 5;

/// It stays with the process that it was opened for, whoever gets that id next.
pub struct Memory {
    contents: File,
    page_map: File,
}

impl Memory {
    pub fn open(pid: i32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}"));
        Ok(Self { contents: open("mem")?, page_map: open("pagemap")? })
    }

    /// Whatever its protection. It fails once the process has died.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.contents.read_exact_at(bytes, address)
    }

    /// The parts of `range` that may have been written since they were mapped, in order.
    /// A process that has died has none.
    pub fn written(&self, range: Range) -> io::Result<Vec<Range>> {
        self.scan(range).or_else(|_| self.look_up_each(range))
    }

    fn scan(&self, range: Range) -> io::Result<Vec<Range>> {
        const WALK_END: usize = 4;
        let (mut parts, mut found, mut start) = (Vec::new(), [[0u64; 3]; 256], range.start);
        while start < range.end() {
            let (room, unwanted) = (found.as_mut_ptr() as u64, IS_FILE | IS_ZERO_PAGE);
            let mut request = [
                [96, 0, start, range.end()],
                [0, room, found.len() as u64, 0],
                [unwanted, unwanted, IS_PRESENT | IS_SWAPPED, 0],
            ];
            // SAFETY: the request has the kernel's layout, which writes only to it and to `found`.
            let count = unsafe { libc::ioctl(self.page_map.as_raw_fd(), SCAN, &mut request) };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
            parts.extend(found[..count].iter().map(|[start, end, _]| Range::between(*start, *end)));
            let end = parts.last().map_or(0, |part| part.end());
            match request.as_flattened()[WALK_END].max(end) {
                next if next > start => start = next,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(parts)
    }

    /// It takes seconds for each terabyte that is only reserved.
    fn look_up_each(&self, range: Range) -> io::Result<Vec<Range>> {
        const PAGES_AT_ONCE: u64 = 8192;
        const FILE: u64 = 1 << 61;
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let (mut parts, mut entries) = (Vec::<Range>::new(), Vec::new());
        for start in (range.start..range.end()).step_by((PAGES_AT_ONCE * PAGE) as usize) {
            entries.resize(8 * PAGES_AT_ONCE.min((range.end() - start) / PAGE) as usize, 0);
            self.page_map.read_exact_at(&mut entries, start / PAGE * 8)?;
            for (address, entry) in (start..).step_by(PAGE as usize).zip(entries.as_chunks().0) {
                let entry = u64::from_le_bytes(*entry);
                match parts.last_mut() {
                    _ if entry & PRESENT_OR_SWAPPED == 0 || entry & FILE != 0 => {}
                    Some(last) if last.end() == address => last.length += PAGE,
                    _ => parts.push(Range::new(address, PAGE)),
                }
            }
        }
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_written_pages_even_if_they_are_protected() {
        const PAGES: u64 = 20_000;
        let (length, flags) = ((PAGES * PAGE) as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let written: Vec<_> = (0..600).map(|it| it * 33 + 1).collect();
        // SAFETY: the mapping is new, and only this test touches it.
        let start = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), length, 3, flags, -1, 0);
            libc::madvise(start, length, libc::MADV_NOHUGEPAGE);
            written.iter().for_each(|page| *start.cast::<u8>().add((page * PAGE) as usize) = 7);
            libc::mprotect(start, length / 2, libc::PROT_NONE);
            start as u64
        };
        let memory = Memory::open(std::process::id() as i32).unwrap();
        let expected: Vec<_> =
            written.iter().map(|it| Range::new(start + it * PAGE, PAGE)).collect();
        let whole = Range::new(start, PAGES * PAGE);
        assert_eq!(memory.written(whole).unwrap(), expected);
        assert_eq!(memory.look_up_each(whole).unwrap(), expected);
        let mut byte = [0];
        memory.read(expected[0].start, &mut byte).unwrap();
        assert_eq!(byte, [7]);
    }
}
