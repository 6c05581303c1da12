//! Bounds the store's size, by removing what has gone unused for longest.

use crate::Store;
use std::fs;

/// A file counts as at least this share of the capacity, which bounds their number too.
const MOST_FILES: u64 = 4000;
/// Wish lists are small and many, so only one new one in this many has the folder surveyed.
const SURVEY_ODDS: u32 = 64;

impl Store {
    pub(crate) fn prune_now_and_then(&self) {
        if fastrand::u32(..SURVEY_ODDS) == 0 {
            self.prune();
        }
    }

    /// The drafts of writers that were killed go in the same way.
    pub(crate) fn prune(&self) {
        let Ok(listing) = fs::read_dir(&self.folder) else { return };
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let weight = metadata.len().max(self.capacity / MOST_FILES);
            Some((metadata.modified().ok()?, weight, entry.path()))
        };
        let mut files: Vec<_> = listing.flatten().filter_map(describe).collect();
        let mut total =
            files.iter().fold(0, |sum: u64, (_, weight, _)| sum.saturating_add(*weight));
        if total <= self.capacity {
            return;
        }
        files.sort_unstable();
        for (_, weight, path) in files {
            if total <= self.capacity / 4 * 3 {
                break;
            }
            // Another recorder may have been first.
            let _ = fs::remove_file(path);
            total = total.saturating_sub(weight);
        }
    }
}
