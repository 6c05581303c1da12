//! A stored bundle: its bytes, and then a checksum that its key seeds.
//!
//! An entry gets its name only when it is complete, and is never changed, so writers need no lock.

use crate::{Store, Subject};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, SystemTime};
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

const EXTENSION: &str = "bundle";
const CHECKSUM_SIZE: u64 = 8;
const LARGEST: u64 = 192 << 20;
/// Small enough to be hashed while it is still in the processor's cache.
const PIECE: usize = 128 << 10;
/// An entry's time says when it was last used, to within this.
const TOUCH_INTERVAL: Duration = Duration::from_secs(600);

/// Its contents are not to be used until they have been checked.
#[derive(Debug)]
pub struct Entry {
    file: File,
    length: u64,
    seed: u64,
}

/// Neither follows a link nor waits for a pipe's other end.
pub(crate) fn plain_file() -> fs::OpenOptions {
    const NO_FOLLOW: i32 = 0o400_000;
    const NO_BLOCK: i32 = 0o4000;
    let mut options = File::options();
    options.custom_flags(NO_FOLLOW | NO_BLOCK).mode(0o600);
    options
}

impl Store {
    pub fn find(&self, subject: &Subject) -> Option<Entry> {
        let file = plain_file().read(true).open(self.path(subject, EXTENSION)).ok()?;
        let metadata = file.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST)?;
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > TOUCH_INTERVAL) {
            let _ = file.set_modified(SystemTime::now());
        }
        let length = metadata.len().checked_sub(CHECKSUM_SIZE)?;
        Some(Entry { file, length, seed: subject.key as u64 })
    }

    pub(crate) fn insert(&self, subject: &Subject, bundle: &[u8]) -> io::Result<()> {
        let draft = self.path(subject, &format!("draft-{:016x}", fastrand::u64(..)));
        let checksum = xxh3_64_with_seed(bundle, subject.key as u64);
        let mut file = plain_file().write(true).create_new(true).open(&draft)?;
        file.write_all(bundle)
            .and_then(|()| file.write_all(&checksum.to_le_bytes()))
            .and_then(|()| fs::rename(&draft, self.path(subject, EXTENSION)))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

impl Entry {
    /// Of the bundle.
    pub fn length(&self) -> usize {
        self.length as usize
    }

    /// Fills `room`, which has the bundle's length. Returns whether that is intact.
    pub fn read_into(&self, room: &mut [u8]) -> bool {
        let mut hasher = Xxh3::with_seed(self.seed);
        let mut pieces = room.chunks_mut(PIECE).zip((0..).step_by(PIECE));
        pieces.all(|(piece, offset)| self.take(piece, offset, &mut hasher)) && self.matches(&hasher)
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.length()];
        self.read_into(&mut bytes).then_some(bytes)
    }

    /// The file, which begins with the bundle, if that is intact.
    pub fn into_file(self) -> Option<File> {
        let (mut hasher, mut room) = (Xxh3::with_seed(self.seed), vec![0; PIECE]);
        let is_read = (0..self.length).step_by(PIECE).all(|offset| {
            let length = PIECE.min((self.length - offset) as usize);
            self.take(&mut room[..length], offset, &mut hasher)
        });
        (is_read && self.matches(&hasher)).then_some(self.file)
    }

    fn take(&self, piece: &mut [u8], offset: u64, hasher: &mut Xxh3) -> bool {
        self.file.read_exact_at(piece, offset).map(|()| hasher.update(piece)).is_ok()
    }

    fn matches(&self, hasher: &Xxh3) -> bool {
        let mut checksum = [0; CHECKSUM_SIZE as usize];
        self.file.read_exact_at(&mut checksum, self.length).is_ok()
            && u64::from_le_bytes(checksum) == hasher.digest()
    }
}
