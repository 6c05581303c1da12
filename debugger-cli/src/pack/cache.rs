//! Where packed traces are unpacked.
//!
//! A folder is in use while some command holds a shared lock on it, so the kernel tells which
//! ones a killed command left. Folders are made, found and removed under a lock on their parent.

use crate::store;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

const CAPACITY: u64 = 4_000_000_000;
/// A copy counts as at least this large, which bounds their number too.
const LEAST_WEIGHT: u64 = CAPACITY / 100;
const DRAFT_PREFIX: &str = "retake-draft.";

/// A folder that no other command removes. A draft is removed when this is dropped.
#[derive(Debug)]
pub struct Lease {
    path: PathBuf,
    is_draft: bool,
    lock: File,
    watcher: Option<io::PipeWriter>,
}

impl Lease {
    fn take(path: PathBuf, is_draft: bool) -> io::Result<Self> {
        let lock = File::open(&path)?;
        lock.lock_shared()?;
        Ok(Self { path, is_draft, lock, watcher: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has the draft removed even if this process is killed: a shell waits for the end of a pipe.
    /// Should that fail too, the next command that unpacks removes it.
    pub fn remove_on_death(&mut self) {
        const SCRIPT: &str =
            r#"trap '' HUP INT TERM; exec 3<&0; (read -r _ <&3; command -p rm -rf -- "$0") &"#;
        // Closing an earlier pipe would remove the draft at once.
        if self.watcher.is_some() {
            return;
        }
        let Ok((reader, writer)) = io::pipe() else { return };
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT]).arg(&self.path).env_clear().process_group(0);
        let status = shell.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).status();
        self.watcher = status.is_ok().then_some(writer);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_draft {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// The cache, locked against other commands.
struct Cache {
    folder: PathBuf,
    _lock: File,
}

impl Cache {
    /// `None` if it cannot be made, or is someone else's.
    fn lock() -> Option<Self> {
        let folder = store::cache_folder()?.join("unpacked");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        let lock = File::open(&folder).ok()?;
        (lock.metadata().ok()?.uid() == nix::unistd::geteuid().as_raw()).then_some(())?;
        lock.set_permissions(Permissions::from_mode(0o700)).ok()?;
        lock.lock().ok()?;
        Some(Self { folder, _lock: lock })
    }

    /// Removes abandoned drafts, and the copies that were used longest ago if there is too much.
    fn prune(&self, capacity: u64) {
        let mut copies = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                self.remove(&entry.path());
            } else if let Ok(used) = entry.metadata().and_then(|it| it.modified()) {
                copies.push((used, entry.path()));
            }
        }
        copies.sort_unstable();
        let mut total = 0;
        for (_, path) in copies.iter().rev() {
            total += disk_usage(path).max(LEAST_WEIGHT);
            if total > capacity {
                self.remove(path);
            }
        }
    }

    /// Unless it is in use.
    fn remove(&self, path: &Path) {
        if File::open(path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            // If this is interrupted, what remains must not pass for a whole copy.
            let doomed = self.folder.join(format!("{DRAFT_PREFIX}removed"));
            let _ = fs::remove_dir_all(fs::rename(path, &doomed).map_or(path, |()| &doomed));
        }
    }

    fn find(&self, key: &str) -> Option<Lease> {
        let lease = Lease::take(self.folder.join(key), false).ok()?;
        let _ = lease.lock.set_modified(SystemTime::now());
        Some(lease)
    }
}

fn disk_usage(folder: &Path) -> u64 {
    let of_entry = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_usage(&entry.path()),
        metadata => metadata.map_or(0, |it| it.blocks() * 512),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(of_entry).sum()
}

pub fn find(key: &str) -> Option<Lease> {
    Cache::lock()?.find(key)
}

pub fn forget(key: &str) {
    if let Some(cache) = Cache::lock() {
        cache.remove(&cache.folder.join(key));
    }
}

/// An empty, private folder: in the cache, or failing that in `$TMPDIR`.
pub fn draft() -> io::Result<Lease> {
    let make = |parent: &Path| {
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o700));
        Lease::take(builder.tempdir_in(parent)?.keep(), true)
    };
    let in_cache = Cache::lock().and_then(|cache| {
        cache.prune(u64::MAX);
        make(&cache.folder).ok()
    });
    in_cache.map(Ok).unwrap_or_else(|| {
        let mut lease = make(&std::env::temp_dir())?;
        lease.remove_on_death();
        Ok(lease)
    })
}

/// Keeps `draft` for later commands. It stays a draft if another command was first.
pub fn keep(draft: &mut Lease, key: &str) {
    let Some(cache) = Cache::lock() else { return };
    let path = cache.folder.join(key);
    if fs::rename(&draft.path, &path).is_ok() {
        (draft.path, draft.is_draft) = (path, false);
        cache.prune(CAPACITY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::{Duration, UNIX_EPOCH};

    #[test]
    fn pruning_spares_the_newest_and_those_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let names = ["busy", "old", "new", "retake-draft.busy", "retake-draft.left"];
        for (name, age) in names.into_iter().zip(1..) {
            fs::create_dir(path(name)).unwrap();
            let time = UNIX_EPOCH + Duration::from_secs(age);
            File::open(path(name)).unwrap().set_modified(time).unwrap();
        }
        let _leases = [names[0], names[3]].map(|name| Lease::take(path(name), false).unwrap());
        let cache = Cache { folder: folder.path().into(), _lock: File::open(&folder).unwrap() };
        cache.prune(LEAST_WEIGHT);
        assert_eq!(names.map(|name| path(name).exists()), [true, false, true, true, false]);
    }
}
