//! Copies of programs and libraries that traces share by hard links.
//!
//! A copy is named `<key>.<hash>`, and the symbolic link `<key>` points to it, so one `readlink`
//! gives the hash. Each name appears atomically and complete, so recorders need no lock: the
//! loser of any race just makes a plain copy.

use super::snapshot::Draft;
use crate::index::Hash;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const CAPACITY: u64 = 2_000_000_000;
/// A copy counts as at least this large, which bounds their number too.
const LEAST_WEIGHT: u64 = 64 << 10;
/// A file that changed this recently may change again under the same timestamps. The coarsest
/// file systems count in steps of two seconds.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const KEY_LENGTH: usize = 32;

#[derive(Debug)]
pub struct SnapshotCache {
    folder: PathBuf,
    pub(super) capacity: u64,
    pub(super) settling_time: Duration,
    /// As of the last survey, plus what this recorder has added. `None` before the first.
    weight: Mutex<Option<u64>>,
}

/// Creates `folder` if need be, closes it to other users, and gives its absolute path. `None` if
/// that fails, or it is someone else's.
pub fn private_folder(folder: &Path) -> Option<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).ok()?;
    let metadata = fs::metadata(folder).ok()?;
    // SAFETY: `geteuid` takes nothing and cannot fail.
    if metadata.uid() != unsafe { libc::geteuid() } {
        return None;
    }
    if metadata.mode() & 0o777 != 0o700 {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).ok()?;
    }
    std::path::absolute(folder).ok()
}

impl SnapshotCache {
    /// Creates the folder if need be. `None` if that fails, or it is someone else's.
    pub fn open(folder: &Path) -> Option<Self> {
        Some(Self {
            folder: private_folder(folder)?,
            capacity: CAPACITY,
            settling_time: SETTLING_TIME,
            weight: Mutex::new(None),
        })
    }

    /// The hash and path of an intact copy of the file that `original` describes.
    pub(super) fn find(&self, original: &Metadata) -> Option<(Hash, PathBuf)> {
        let key = key(original);
        let name = fs::read_link(self.folder.join(&key)).ok()?;
        let hash = parse_name(name.to_str()?).filter(|(found, _)| *found == key)?.1;
        let path = self.folder.join(name);
        // A copy is given its original's time, so a write through a trace's link shows.
        let copy = fs::symlink_metadata(&path).ok()?;
        let intact = copy.mode() == libc::S_IFREG | 0o400
            && copy.len() == original.len()
            && copy.modified().ok()? == original.modified().ok()?;
        intact.then_some((hash, path))
    }

    /// Whether a copy of `source` that starts now can be trusted for as long as its key holds.
    ///
    /// Stores through a shared mapping need not change a file's timestamps, so this takes only
    /// files that nobody treats that way: programs, and system files on a disk.
    pub(super) fn accepts(&self, source: &File, original: &Metadata) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let changed =
            i128::from(original.ctime()) * 1_000_000_000 + i128::from(original.ctime_nsec());
        let settled = now.as_nanos() as i128 - changed >= self.settling_time.as_nanos() as i128;
        let is_system_file = original.uid() == 0 && original.mode() & 0o006 == 0o004;
        settled
            && original.nlink() > 0
            && original.len() <= self.capacity / 2
            && (is_elf(source) || is_system_file && !is_in_memory(source))
    }

    /// Links `draft` into the cache, unless `source` changed while it was being copied.
    pub(super) fn add(
        &self,
        source: &File,
        original: &Metadata,
        draft: &Draft,
        hash: Hash,
    ) -> io::Result<()> {
        let key = key(original);
        if self::key(&source.metadata()?) != key {
            return Ok(());
        }
        draft.file().set_modified(original.modified()?)?;
        let name = format!("{key}.{hash}");
        self.remove(&key, &name);
        fs::hard_link(draft.path(), self.folder.join(&name))?;
        symlink(&name, self.folder.join(&key))?;

        let mut weight = self.weight.lock().unwrap_or_else(PoisonError::into_inner);
        *weight = match weight.map(|weight| weight + original.len().max(LEAST_WEIGHT)) {
            Some(weight) if weight <= self.capacity => Some(weight),
            _ => Some(self.prune()?),
        };
        Ok(())
    }

    /// Removes the oldest copies if the cache is too large, and gives the weight that remains.
    /// Linking to a copy renews its `ctime`, so the oldest are those unused for longest.
    fn prune(&self) -> io::Result<u64> {
        let mut copies = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if let Ok(name) = entry.file_name().into_string()
                && parse_name(&name).is_some()
                && let Ok(copy) = entry.metadata()
            {
                copies.push((copy.ctime(), copy.ctime_nsec(), copy.len().max(LEAST_WEIGHT), name));
            }
        }
        let mut total: u64 = copies.iter().map(|(_, _, weight, _)| weight).sum();
        if total > self.capacity {
            copies.sort_unstable();
            for (_, _, weight, name) in &copies {
                // Going well below the limit spares the next additions a survey.
                if total <= self.capacity / 4 * 3 {
                    break;
                }
                self.remove(&name[..KEY_LENGTH], name);
                total -= weight;
            }
        }
        Ok(total)
    }

    fn remove(&self, key: &str, name: &str) {
        // Another recorder may have been first.
        let _ = fs::remove_file(self.folder.join(key));
        let _ = fs::remove_file(self.folder.join(name));
    }
}

fn key(file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    let mut hasher = blake3::Hasher::new();
    hasher.update([file.dev(), file.ino(), file.len()].map(u64::to_le_bytes).as_flattened());
    hasher.update(times.map(i64::to_le_bytes).as_flattened());
    hasher.finalize().to_hex()[..KEY_LENGTH].into()
}

fn parse_name(name: &str) -> Option<(&str, Hash)> {
    let (key, hash) = name.split_once('.').filter(|(key, _)| key.len() == KEY_LENGTH)?;
    Some((key, Hash(blake3::Hash::from_hex(hash).ok()?.into())))
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF"
}

/// Also true when the file system cannot be told.
fn is_in_memory(file: &File) -> bool {
    let mut system = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the buffer is a `statfs`, and is read only after the kernel has filled it.
    unsafe {
        libc::fstatfs(file.as_raw_fd(), system.as_mut_ptr()) != 0
            || system.assume_init().f_type as u64 == libc::TMPFS_MAGIC as u64
    }
}
