//! The files that a copy of a trace must have.

use super::{Trace, TraceError, layout, snapshot, trace};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Part {
    /// Such as `logs/0.0.log`.
    pub name: String,
    /// How much of it to copy. The files of a running recording still grow.
    pub length: u64,
    path: PathBuf,
}

impl Part {
    pub fn open(&self) -> Result<File, TraceError> {
        layout::open(&self.path)
    }

    /// Where it is, if it never changes, so that a link serves as a copy.
    pub fn path_if_final(&self) -> Option<&Path> {
        let folder = self.name.split_once('/')?.0;
        [layout::FILES, layout::KEYFRAMES].contains(&folder).then_some(&self.path)
    }
}

impl Trace {
    /// The index, the closing record if there is one, and then the rest but for attachments.
    pub fn parts(&self) -> Result<Vec<Part>, TraceError> {
        let part = |name: &str, stored_as: &str| {
            let path = self.folder().join(stored_as);
            Ok(Part { name: name.into(), length: layout::length(&path)?, path })
        };
        let index = part(layout::INDEX, layout::INDEX)?;
        let mut parts = vec![Part { length: self.sizes().index, ..index }];
        let mut names: BTreeSet<_> = if self.is_closed() {
            parts.push(
                part(layout::END, layout::END)
                    .or_else(|_| part(layout::END, layout::PENDING_END))?,
            );
            trace::read_listing(self.folder())?.into_keys().collect()
        } else {
            self.names_on_disk()?
        };
        // Those that were added later are not in the closing record.
        names.extend(self.keyframe_files()?);
        for name in names.iter().filter(|name| *name != layout::INDEX) {
            parts.push(part(name, name)?);
        }
        Ok(parts)
    }

    /// Finding the cut takes the files that lie beyond it too.
    fn names_on_disk(&self) -> Result<BTreeSet<String>, TraceError> {
        let mut names = BTreeSet::new();
        for subfolder in [layout::LOGS, layout::FILES] {
            names.extend(layout::names_in(self.folder(), subfolder)?);
        }
        names.retain(|name| !name.contains(&format!("/{}", snapshot::DRAFT_PREFIX)));
        Ok(names)
    }
}
