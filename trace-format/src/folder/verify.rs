//! Checking the stored bytes of a trace against their checksums and hashes.

use super::chunk::Log;
use super::{Trace, TraceError, layout};
use std::collections::BTreeMap;
use std::io::Read;

/// Large enough for BLAKE3's widest vectors, and small enough to stay in the processor's cache.
const READ_SIZE: u64 = 128 << 10;

impl Trace {
    /// Checks the chunks, without decompressing them, the snapshots and the attachments.
    /// Keyframes can be far larger than what a replay needs of them, and are checked as they are read.
    /// `progress` is told how many bytes are done, and of how many.
    pub fn verify(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<(), TraceError> {
        let snapshots = self.snapshot_lengths.iter();
        let hashed: BTreeMap<_, _> = snapshots
            .map(|(hash, length)| (layout::snapshot_name(*hash), (hash, length)))
            .chain(self.attachments().iter().map(|it| (it.name(), (&it.hash, &it.length))))
            .collect();
        let total = hashed.values().fold(self.sizes().logs, |sum, it| sum.saturating_add(*it.1));
        let mut done = 0;
        let mut buffer = Vec::new();

        for space in self.spaces() {
            for stretch in self.stretches(space.id) {
                let log = Log::scan(self, space.id, self.segments(space.id, stretch))?;
                for chunks in log.chunks.chunk_by(|a, b| a.file == b.file) {
                    let path = &log.paths[chunks[0].file];
                    let file = layout::open(path)?;
                    for chunk in chunks {
                        chunk.read(&file, path, &mut buffer)?;
                        done += chunk.end() - chunk.offset;
                        progress(done, total);
                    }
                }
            }
        }

        buffer.resize(READ_SIZE as usize, 0);
        for (name, (hash, length)) in hashed {
            let path = self.folder().join(name);
            let mut file = layout::open(&path)?;
            let mut hasher = blake3::Hasher::new();
            while hasher.count() < *length {
                let piece = &mut buffer[..(length - hasher.count()).min(READ_SIZE) as usize];
                file.read_exact(piece).map_err(|cause| TraceError::from_io(&path, cause))?;
                hasher.update(piece);
                progress(done + hasher.count(), total);
            }
            if hasher.finalize() != hash.0 {
                return Err(TraceError::damaged(&path, "its contents do not match its hash"));
            }
            done += length;
        }
        progress(total, total);
        Ok(())
    }
}
