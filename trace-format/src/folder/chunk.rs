//! The chunks of a log file: each is a piece of one task's log, compressed and checksummed.

use super::codec::Codec;
use super::section::{field, is_sealed, seal};
use super::{Trace, TraceError, layout};
use crate::{KeyframeId, SpaceId, TaskId};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

/// The most bytes of frames that one chunk holds.
pub const MAX_CHUNK: usize = 1 << 20;
/// Leaves room for what a codec adds to data that it cannot compress.
const MAX_STORED: usize = MAX_CHUNK + (64 << 10);
pub const HEADER_SIZE: usize = 28;

#[derive(Clone, Copy, Debug)]
pub struct ChunkHeader {
    pub task: TaskId,
    /// Counts the task's chunks from 0.
    pub number: u32,
    pub raw_length: u32,
    /// A [`Codec`]'s number.
    pub codec: u8,
    pub stored_length: u32,
    pub checksum: u64,
}

impl ChunkHeader {
    /// Compresses `frames`. The header's number is left for the caller to fill in.
    pub fn compress(task: TaskId, frames: &[u8], codec: Codec) -> io::Result<(Self, Vec<u8>)> {
        let body = codec.compress(frames)?;
        let header = Self {
            task,
            number: 0,
            raw_length: frames.len() as u32,
            codec: codec as u8,
            stored_length: body.len() as u32,
            checksum: xxh3_64(&body),
        };
        Ok((header, body))
    }

    /// The space seeds the checksum, so that a log under another's name fails it.
    pub fn encode(&self, space: SpaceId) -> [u8; HEADER_SIZE] {
        let mut bytes = [0; HEADER_SIZE];
        let words = [self.task.0, self.number, self.raw_length, self.stored_length];
        bytes[..16].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        bytes[11] = self.codec;
        bytes[16..24].copy_from_slice(&self.checksum.to_le_bytes());
        seal(&mut bytes, space.0.into());
        bytes
    }

    fn decode(bytes: &[u8; HEADER_SIZE], space: SpaceId) -> Option<Self> {
        let word = |at| u32::from_le_bytes(field(bytes, at));
        is_sealed(bytes, space.0.into()).then(|| Self {
            task: TaskId(word(0)),
            number: word(4),
            raw_length: word(8) & 0xff_ffff,
            codec: bytes[11],
            stored_length: word(12),
            checksum: u64::from_le_bytes(field(bytes, 16)),
        })
    }
}

/// A chunk, and where its header lies, in which of [`Log::paths`].
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub file: usize,
    pub offset: u64,
    pub header: ChunkHeader,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + HEADER_SIZE as u64 + u64::from(self.header.stored_length)
    }

    /// Reads the compressed body into `body` and checks it.
    pub fn read(&self, file: &File, path: &Path, body: &mut Vec<u8>) -> Result<(), TraceError> {
        body.resize(self.header.stored_length as usize, 0);
        file.read_exact_at(body, self.offset + HEADER_SIZE as u64)
            .map_err(|cause| TraceError::from_io(path, cause))?;
        if xxh3_64(body) != self.header.checksum {
            return Err(TraceError::damaged_at(path, self.offset, "a chunk fails its checksum"));
        }
        Ok(())
    }

    /// Opens the file anew each time, so that thousands of schedules hold no descriptors.
    pub fn load(&self, path: &Path) -> Result<Vec<u8>, TraceError> {
        let mut body = Vec::new();
        self.read(&layout::open(path)?, path, &mut body)?;
        let ChunkHeader { codec, raw_length, .. } = self.header;
        let frames =
            Codec::from_number(codec).and_then(|it| it.decompress(&body, raw_length as usize));
        let problem = "a chunk does not decompress to its stated length";
        frames.ok_or_else(|| TraceError::damaged_at(path, self.offset, problem))
    }
}

/// The chunks of a run of segments, in file order, with their headers checked.
#[derive(Default)]
pub struct Log {
    pub paths: Vec<PathBuf>,
    pub chunks: Vec<Chunk>,
    /// The number that each task's next chunk must have.
    numbers: HashMap<TaskId, u64>,
}

impl Log {
    /// `segments` has the length of each.
    pub fn scan(
        trace: &Trace,
        space: SpaceId,
        segments: &[(KeyframeId, u64)],
    ) -> Result<Self, TraceError> {
        let mut log = Self::default();
        let is_whole = segments.first().is_some_and(|(id, _)| *id == KeyframeId::ORIGIN);
        for (id, length) in segments.iter().filter(|(_, length)| *length > 0) {
            let path = trace.folder().join(layout::log_name((space, *id)));
            let goes_on = log.add(trace, space, &path, *length, is_whole)?;
            log.paths.push(path);
            if !goes_on {
                break;
            }
        }
        Ok(log)
    }

    /// Returns whether later segments can be of use.
    fn add(
        &mut self,
        trace: &Trace,
        space: SpaceId,
        path: &Path,
        length: u64,
        is_whole: bool,
    ) -> Result<bool, TraceError> {
        let failed = |cause| TraceError::from_io(path, cause);
        let mut file = BufReader::new(layout::open(path)?);
        let mut offset = 0;
        while length - offset >= HEADER_SIZE as u64 {
            let damaged = |problem| TraceError::damaged_at(path, offset, problem);
            let mut bytes = [0; HEADER_SIZE];
            file.read_exact(&mut bytes).map_err(failed)?;
            let header = ChunkHeader::decode(&bytes, space)
                .ok_or_else(|| damaged("a chunk's header fails its checksum"))?;
            if !(1..=MAX_CHUNK).contains(&(header.raw_length as usize))
                || header.stored_length as usize > MAX_STORED
            {
                return Err(damaged("a chunk is empty or exceeds 1 MiB"));
            }
            if Codec::from_number(header.codec).is_none() {
                return Err(damaged("a chunk is compressed in an unknown way"));
            }
            let chunk = Chunk { file: self.paths.len(), offset, header };
            if chunk.end() > length {
                break;
            }
            let first = if is_whole { 0 } else { header.number.into() };
            let count = self.numbers.entry(header.task).or_insert(first);
            // An earlier segment has lost its tail, so this lies beyond the cut.
            if u64::from(header.number) > *count && !(trace.is_closed() || self.paths.is_empty()) {
                return Ok(false);
            } else if u64::from(header.number) != *count {
                return Err(damaged("a chunk is out of sequence"));
            }
            *count += 1;
            match trace.task(header.task) {
                Some(task) if task.space == space => self.chunks.push(chunk),
                // Its entry lay in the torn tail of the index.
                None if !trace.is_closed() => {}
                _ => return Err(damaged("a chunk belongs to no task of this address space")),
            }
            file.seek_relative(header.stored_length.into()).map_err(failed)?;
            offset = chunk.end();
        }
        if offset != length && trace.is_closed() {
            return Err(TraceError::damaged_at(path, offset, "the last chunk is incomplete"));
        }
        Ok(offset == length)
    }
}
