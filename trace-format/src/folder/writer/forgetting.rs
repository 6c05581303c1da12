//! Dropping the oldest parts of a trace while it is being written.
//!
//! A new index takes the place of the old one before any file goes, and a keyframe goes before the
//! files that it needs. So the folder is a readable trace throughout.

use super::{TraceWriter, create_file};
use crate::VERSION;
use crate::folder::dropping::{Dropping, prune, thin_out_flushes};
use crate::folder::layout;
use crate::folder::section::{self, kind};
use crate::folder::trace::Index;
use crate::index::Entry;
use std::collections::{BTreeSet, HashSet};
use std::ffi::CString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering;

/// Puts `draft` in the place of `path`. A plain rename over a file makes ext4 start writing it out,
/// which can wait behind a whole keyframe.
fn replace_file(draft: &Path, path: &Path) -> io::Result<()> {
    let name = |it: &Path| CString::new(it.as_os_str().as_bytes());
    let (from, to, here) = (name(draft)?, name(path)?, libc::AT_FDCWD);
    // SAFETY: both names end in a zero, and outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_renameat2,
            here,
            from.as_ptr(),
            here,
            to.as_ptr(),
            libc::RENAME_EXCHANGE,
        )
    };
    if result != 0 {
        return fs::rename(draft, path);
    }
    // Readers ignore what is left under that name.
    let _ = fs::remove_file(draft);
    Ok(())
}

impl TraceWriter {
    /// Nothing is dropped from the trace in `folder` until the result is closed.
    pub fn hold(folder: &Path) -> io::Result<File> {
        let lock = File::open(folder.join(layout::LOGS))?;
        lock.lock_shared()?;
        Ok(lock)
    }

    /// Returns whether it could, which is not so while a reader [holds](Self::hold) the trace.
    pub fn forget(&self, dropping: &mut Dropping) -> io::Result<bool> {
        let lock = File::open(self.folder.join(layout::LOGS))?;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(false);
        }
        let (old_index, unwanted) = self.replace_index(dropping)?;
        // Freeing a file can take long, and the logs must not wait for it.
        drop(old_index);
        for (name, length) in unwanted {
            fs::remove_file(self.folder.join(name))?;
            self.give_room(length);
        }
        Ok(true)
    }

    fn give_room(&self, bytes: u64) {
        let more = |room: u64| Some(room.saturating_add(bytes));
        let _ = self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more);
    }

    /// Returns the old one, and the logs, keyframes and packs that are no longer needed, with their lengths.
    fn replace_index(&self, dropping: &mut Dropping) -> io::Result<(File, Vec<(String, u64)>)> {
        let state = &mut *self.lock()?;
        let path = self.folder.join(layout::INDEX);
        let Index { header, entries, .. } = Index::read(&path).map_err(io::Error::other)?;
        dropping.tasks.extend(&state.ancestors);
        let mut entries = prune(entries, dropping);
        thin_out_flushes(&mut entries);

        let mut bytes = section::preamble(VERSION).to_vec();
        bytes.extend(section::encode(kind::HEADER, &header)?);
        let mut ancestors = BTreeSet::new();
        for entry in &entries {
            bytes.extend(section::encode(kind::ENTRY, entry)?);
            if let Entry::Task(task) = entry {
                ancestors.extend(dropping.tasks.get(&task.id));
            }
        }
        let draft = self.folder.join(layout::PENDING_INDEX);
        let mut index = create_file(&draft)?;
        let _ = index.try_lock();
        let written = index.write_all(&bytes).and_then(|()| replace_file(&draft, &path));
        written.inspect_err(|_| _ = fs::remove_file(&draft))?;
        self.give_room(state.index_length.saturating_sub(bytes.len() as u64));
        let old_index = std::mem::replace(&mut state.index, index);
        (state.index_length, state.ancestors) = (bytes.len() as u64, ancestors);
        state.chunk_counts.retain(|task, _| !dropping.tasks.contains(task));
        state.grown.retain(|segment| !dropping.segments.contains(segment));

        // Under the lock, since the same contents may be stored again at any time.
        let mut hashes: HashSet<_> =
            dropping.files.iter().filter_map(|id| state.files.remove(id)).collect();
        state.files.values().for_each(|hash| _ = hashes.remove(hash));
        for hash in hashes {
            self.give_room(state.snapshot_lengths.remove(&hash).unwrap_or(0));
            fs::remove_file(self.folder.join(layout::snapshot_name(hash)))?;
        }

        let keyframes = dropping.segments.iter().map(|it| layout::keyframe_name(*it));
        let packs = dropping.packs.iter().map(|it| layout::pack_name(*it));
        let mut unwanted: Vec<_> = (keyframes.chain(packs))
            .filter_map(|name| state.keyframe_lengths.remove_entry(&name))
            .collect();
        let logs = dropping.segments.iter().filter_map(|it| state.log_lengths.remove_entry(it));
        unwanted.extend(logs.map(|(segment, length)| (layout::log_name(segment), length)));
        Ok((old_index, unwanted))
    }
}
