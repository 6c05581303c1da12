//! Stores the pages of a process that differ from what they were mapped with.

use crate::Memory;
use retake_trace_format::record::Mapping;
use retake_trace_format::{KeyframeWriter, PAGE, Range, digest};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const PIECE: u64 = 256 << 10;
/// The most bytes in one stint, which takes a few milliseconds.
const STINT: u64 = 2 << 20;

/// Decides where and when the work is done.
pub trait Pace {
    /// Calls `stint` once. So many bytes are `done` before it.
    fn run(&mut self, done: u64, stint: &mut (dyn FnMut() + Send));
}

pub struct Unpaced;

impl Pace for Unpaced {
    fn run(&mut self, _: u64, stint: &mut (dyn FnMut() + Send)) {
        stint()
    }
}

fn pieces(range: Range) -> impl Iterator<Item = Range> {
    let starts = (range.start..range.end()).step_by(PIECE as usize);
    starts.map(move |start| Range::new(start, PIECE).intersection(range))
}

/// Stores pieces from the first, up to a stint's worth. Returns how many bytes that was.
fn store_stint(
    pieces: &mut impl Iterator<Item = Range>,
    mut store: impl FnMut(Range) -> io::Result<()>,
) -> io::Result<u64> {
    let mut bytes = 0;
    while bytes < STINT
        && let Some(piece) = pieces.next()
    {
        store(piece)?;
        bytes += piece.length;
    }
    Ok(bytes)
}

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
    pace: &mut impl Pace,
) -> io::Result<Vec<(Range, u64)>> {
    let (mut digests, mut buffer, mut done) = (Vec::new(), vec![0; PIECE as usize], 0);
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
                let parts = memory.written(real)?;
                let mut rest = parts.iter().flat_map(|part| pieces(*part)).peekable();
                let mut store_piece = |piece: Range| {
                    let bytes = &mut buffer[..piece.length as usize];
                    memory.read(piece.start, bytes)?;
                    store(piece.start.wrapping_sub(distance), bytes)
                };
                while rest.peek().is_some() {
                    let mut stored = Ok(0);
                    pace.run(done, &mut || stored = store_stint(&mut rest, &mut store_piece));
                    done += stored?;
                }
                let own = |part: &Range| Range::new(part.start.wrapping_sub(distance), part.length);
                written.extend(parts.iter().map(own));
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
