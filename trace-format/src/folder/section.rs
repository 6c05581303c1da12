//! The framing that `index` and `end` share: a preamble, then checksummed sections.
//!
//! A section's header has a checksum of its own. Without one, a flipped bit in a length could
//! pass for a torn tail.

use super::{TraceError, layout};
use crate::VERSION;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub const MAGIC: [u8; 8] = *b"\x89RETAKE\n";
pub const PREAMBLE_SIZE: usize = 16;
pub const HEADER_SIZE: usize = 20;
const MAX_BODY: usize = 64 << 20;

pub mod kind {
    pub const HEADER: u32 = 0;
    pub const ENTRY: u32 = 1;
    pub const CLOSING: u32 = 2;
    pub const LISTING: u32 = 3;
    pub const KEYFRAME: u32 = 4;
    pub const PACKS: u32 = 5;
    pub const PAGES: u32 = 6;
    /// Readers skip the kinds from here up that they do not know.
    pub const FIRST_OPTIONAL: u32 = 1 << 31;
}

/// The body of `end`: the name and length of every other file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing(pub Vec<(String, u64)>);

/// Fills the last four bytes of a fixed-size header with the checksum of the rest.
pub fn seal(header: &mut [u8], seed: u64) {
    let (fields, check) = header.split_at_mut(header.len() - 4);
    check.copy_from_slice(&(xxh3_64_with_seed(fields, seed) as u32).to_le_bytes());
}

pub fn is_sealed(header: &[u8], seed: u64) -> bool {
    let (fields, check) = header.split_at(header.len() - 4);
    check == (xxh3_64_with_seed(fields, seed) as u32).to_le_bytes()
}

/// The `N` bytes at a fixed place in a fixed-size header.
pub fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}

pub fn preamble(version: u32) -> [u8; PREAMBLE_SIZE] {
    let mut bytes = [0; PREAMBLE_SIZE];
    bytes[..8].copy_from_slice(&MAGIC);
    bytes[8..12].copy_from_slice(&version.to_le_bytes());
    seal(&mut bytes, 0);
    bytes
}

pub fn encode(kind: u32, value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(value, vec![0; HEADER_SIZE]).map_err(io::Error::other)?;
    let (header, body) = bytes.split_at_mut(HEADER_SIZE);
    if body.len() > MAX_BODY {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "a section exceeds 64 MiB"));
    }
    header[..4].copy_from_slice(&kind.to_le_bytes());
    header[4..8].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[8..16].copy_from_slice(&xxh3_64(body).to_le_bytes());
    seal(header, 0);
    Ok(bytes)
}

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    length: u64,
    /// Where the latest section starts.
    start: u64,
    /// Where the next one does.
    next: u64,
    body: Vec<u8>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, TraceError> {
        let mut reader = Self {
            path: path.into(),
            file: BufReader::new(layout::open(path)?),
            length: layout::length(path)?,
            start: 0,
            next: PREAMBLE_SIZE as u64,
            body: Vec::new(),
        };
        if reader.length < reader.next {
            return Err(TraceError::damaged_at(path, reader.length, "the file ends too early"));
        }
        let bytes: [u8; PREAMBLE_SIZE] = reader.read_array()?;
        let version = u32::from_le_bytes(field(&bytes, 8));
        if bytes != preamble(version) || version == 0 {
            return Err(reader.damaged("the file does not begin as a trace's does"));
        }
        if version > VERSION {
            let novelty = format!("format version {version}, and this one reads up to {VERSION}");
            return Err(TraceError::LaterVersion { path: path.into(), novelty });
        }
        Ok(reader)
    }

    /// Moves to the next section that may not be skipped, and gives its kind. `None` stands for
    /// the end of the file, or a torn section there.
    pub fn advance(&mut self) -> Result<Option<u32>, TraceError> {
        loop {
            self.start = self.next;
            let Some(room) = (self.length - self.start).checked_sub(HEADER_SIZE as u64) else {
                return Ok(None);
            };
            let header: [u8; HEADER_SIZE] = self.read_array()?;
            let kind = u32::from_le_bytes(field(&header, 0));
            let length = u32::from_le_bytes(field(&header, 4)) as usize;
            if !is_sealed(&header, 0) {
                return Err(self.damaged("a section's header fails its checksum"));
            }
            if length > MAX_BODY {
                return Err(self.damaged("a section exceeds 64 MiB"));
            }
            if length as u64 > room {
                return Ok(None);
            }
            self.body.resize(length, 0);
            let read = self.file.read_exact(&mut self.body);
            read.map_err(|cause| TraceError::from_io(&self.path, cause))?;
            if xxh3_64(&self.body).to_le_bytes() != field(&header, 8) {
                return Err(self.damaged("a section fails its checksum"));
            }
            self.next += (HEADER_SIZE + length) as u64;
            match kind {
                ..=kind::PAGES => return Ok(Some(kind)),
                kind::FIRST_OPTIONAL.. => {}
                _ => {
                    let novelty = format!("a section of kind {kind}");
                    return Err(TraceError::LaterVersion { path: self.path.clone(), novelty });
                }
            }
        }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, TraceError> {
        match postcard::take_from_bytes(&self.body) {
            Ok((value, [])) => Ok(value),
            _ => Err(self.damaged("a section is malformed")),
        }
    }

    /// Decodes the next section, which must be of this kind.
    pub fn expect<T: DeserializeOwned>(&mut self, kind: u32) -> Result<T, TraceError> {
        match self.advance()? == Some(kind) {
            true => self.decode(),
            false => Err(self.damaged("a section is missing or out of place")),
        }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Whether the sections so far make up the whole file.
    pub fn is_exhausted(&self) -> bool {
        self.next == self.length
    }

    pub fn damaged(&self, problem: &str) -> TraceError {
        TraceError::damaged_at(&self.path, self.start, problem)
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], TraceError> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map_err(|cause| TraceError::from_io(&self.path, cause))?;
        Ok(bytes)
    }
}
