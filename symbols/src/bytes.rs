//! Shared, immutable bytes, and opening the files that they come from.

use std::fs::{self, File, OpenOptions};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;
use std::{fmt, io};

use memmap2::Mmap;

/// A slice of a section that keeps the section alive.
pub type Reader = gimli::EndianReader<gimli::LittleEndian, Bytes>;

#[derive(Clone)]
pub struct Bytes(Rc<Storage>);

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(mapping) => mapping,
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: The storage is behind an `Rc` and is never changed, so its bytes do not move.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: A clone shares the storage.
unsafe impl gimli::CloneStableDeref for Bytes {}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Rc::new(Storage::Owned(bytes)))
    }
}

pub fn owned(bytes: Vec<u8>) -> Reader {
    Reader::new(bytes.into(), gimli::LittleEndian)
}

pub fn empty() -> Reader {
    owned(Vec::new())
}

pub fn map(file: &File) -> io::Result<Reader> {
    // SAFETY: The mapping is read-only, and all that reads it checks bounds. A trace's files do
    // not change, and linkers replace a file rather than rewrite it.
    let mapping = unsafe { Mmap::map(file) }?;
    Ok(Reader::new(Bytes(Rc::new(Storage::Mapped(mapping))), gimli::LittleEndian))
}

/// A part of `bytes`, if all of it is there.
pub fn part(bytes: &Reader, offset: u64, length: u64) -> Option<Reader> {
    let end = offset.checked_add(length).filter(|&end| end <= bytes.bytes().len() as u64)?;
    Some(bytes.range(offset as usize..end as usize))
}

/// What comes before the first zero at or after `offset`.
pub fn string_at(bytes: &[u8], offset: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// Opens a path that a stranger may have chosen, and returns the file with its size.
pub fn open_regular(path: &Path, size_limit: u64) -> io::Result<(File, u64)> {
    let size_of = |metadata: fs::Metadata| {
        if !metadata.is_file() {
            Err(io::Error::other("it is not a regular file"))
        } else if metadata.len() > size_limit {
            Err(io::Error::other(format!("it is over the limit of {} MiB", size_limit >> 20)))
        } else {
            Ok(metadata.len())
        }
    };
    // Merely opening a device can have effects. The flags cover a swap after this look.
    size_of(fs::metadata(path)?)?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let size = size_of(file.metadata()?)?;
    Ok((file, size))
}
