//! Stores the pages of a process that differ from what they were mapped with.

use crate::Memory;
use retake_trace_format::record::Mapping;
use retake_trace_format::{KeyframeWriter, PAGE, Range, digest};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const PIECE: u64 = 256 << 10;

/// Where a region's contents are.
pub enum Contents {
    /// In the process, this far from the region's own addresses.
    At { distance: u64 },
    /// They could not be left there. Past their end the region holds zeros.
    Copied(Vec<u8>),
}

pub struct Area {
    pub range: Range,
    pub mapping: Mapping,
    pub contents: Contents,
    /// A replay is to compare its own memory with it.
    pub is_checked: bool,
    /// For that: the snapshot that the mapping names.
    pub file: Option<File>,
}

/// `areas` are in order. Returns the digests of those that are checked. The caller must make sure
/// that the process was still alive afterwards, as one that has died seems to have no pages.
pub fn capture(
    memory: &Memory,
    areas: impl Iterator<Item = Area>,
    writer: &mut KeyframeWriter,
) -> io::Result<Vec<(Range, u64)>> {
    let (mut digests, mut buffer) = (Vec::new(), vec![0; PIECE as usize]);
    for area in areas {
        let mut sum = 0u64;
        let mut store = |start: u64, bytes: &[u8]| {
            for (address, page) in (start..).step_by(PAGE as usize).zip(bytes.as_chunks().0) {
                if !digest::is_blank(page) {
                    let hash = writer.add_page(address, page)?;
                    sum = sum.wrapping_add(digest::hashed_page(address, hash));
                } else if area.mapping.file.is_some() {
                    writer.add_page(address, page)?;
                }
            }
            Ok::<_, io::Error>(())
        };
        let mut written = Vec::new();
        match area.contents {
            Contents::Copied(ref bytes) => store(area.range.start, bytes)?,
            Contents::At { distance } => {
                let real = Range::new(area.range.start.wrapping_add(distance), area.range.length);
                for part in memory.written(real)? {
                    for start in (part.start..part.end()).step_by(PIECE as usize) {
                        let bytes = &mut buffer[..PIECE.min(part.end() - start) as usize];
                        memory.read(start, bytes)?;
                        store(start.wrapping_sub(distance), bytes)?;
                    }
                    written.push(Range::new(part.start.wrapping_sub(distance), part.length));
                }
            }
        }
        if area.is_checked {
            digests.push((area.range, sum.wrapping_add(digest_of_unwritten(&area, &written)?)));
        }
    }
    Ok(digests)
}

/// It reads the snapshot, since the process's own pages follow later changes to the file.
fn digest_of_unwritten(area: &Area, written: &[Range]) -> io::Result<u64> {
    let Some((slice, file)) = area.mapping.file.zip(area.file.as_ref()) else { return Ok(0) };
    let (length, mut written, mut sum) = (file.metadata()?.len(), written.iter().peekable(), 0u64);
    for address in (area.range.start..area.range.end()).step_by(PAGE as usize) {
        while written.next_if(|part| part.end() <= address).is_some() {}
        let offset = slice.offset + (address - area.range.start);
        if offset < length && !written.peek().is_some_and(|part| part.contains(address)) {
            let mut page = [0; PAGE as usize];
            file.read_exact_at(&mut page[..PAGE.min(length - offset) as usize], offset)?;
            sum = sum.wrapping_add(digest::page(address, &page));
        }
    }
    Ok(sum)
}
