//! Copying a mapped file into a trace, under a draft name until its hash is known.

use crate::PAGE;
use crate::index::Hash;
use crate::record::Range;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const DRAFT_PREFIX: &str = "draft.";
const BUFFER_SIZE: usize = 256 << 10;

/// A snapshot in the making. Dropping it removes the draft name.
pub struct Draft {
    path: PathBuf,
    file: File,
    hasher: blake3::Hasher,
}

impl Draft {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o400).open(&path)?;
        Ok(Self { path, file, hasher: blake3::Hasher::new() })
    }

    /// Appends `range` of `source`, or as much of it as exists.
    ///
    /// Holes are found by their zeros. `SEEK_DATA` would move the file's offset, which the
    /// recorded program may share.
    pub fn copy(&mut self, source: &File, range: Range) -> io::Result<()> {
        let mut buffer = vec![0; range.length.min(BUFFER_SIZE as u64) as usize];
        let mut offset = range.start;
        while offset < range.end() {
            let wanted = (range.end() - offset).min(buffer.len() as u64) as usize;
            match source.read_at(&mut buffer[..wanted], offset) {
                Ok(0) => break,
                Ok(count) => {
                    self.append(&buffer[..count])?;
                    offset += count as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Leaves a hole for each page of zeros.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        const ZEROS: [u8; PAGE as usize] = [0; _];
        let base = self.hasher.count();
        let write = |from: usize, to| self.file.write_all_at(&bytes[from..to], base + from as u64);
        let mut unwritten = 0;
        for (index, page) in bytes.chunks(ZEROS.len()).enumerate() {
            if page == ZEROS {
                write(unwritten, index * ZEROS.len())?;
                unwritten = (index + 1) * ZEROS.len();
            }
        }
        write(unwritten, bytes.len())?;
        self.hasher.update(bytes);
        Ok(())
    }

    /// Gives the hash and length of what was appended.
    pub fn finish(&self) -> io::Result<(Hash, u64)> {
        self.file.set_len(self.hasher.count())?;
        Ok((Hash(self.hasher.finalize().into()), self.hasher.count()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is already gone if it was renamed, and readers ignore one that stays.
        let _ = fs::remove_file(&self.path);
    }
}
