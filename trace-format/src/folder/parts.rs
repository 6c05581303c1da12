//! The files that a copy of a trace must have.

use super::{Trace, TraceError, layout, snapshot, trace};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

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
        let names = if self.is_finished() {
            parts.push(
                part(layout::END, layout::END)
                    .or_else(|_| part(layout::END, layout::PENDING_END))?,
            );
            trace::read_listing(self.folder())?.into_keys().collect()
        } else {
            self.names_on_disk()?
        };
        for name in names.iter().filter(|name| *name != layout::INDEX) {
            parts.push(part(name, name)?);
        }
        Ok(parts)
    }

    /// Finding the cut takes the files that lie beyond it too.
    fn names_on_disk(&self) -> Result<BTreeSet<String>, TraceError> {
        let mut names = BTreeSet::new();
        for subfolder in [layout::LOGS, layout::FILES] {
            let path = self.folder().join(subfolder);
            let entries = match fs::read_dir(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                entries => entries.map_err(|cause| TraceError::from_io(&path, cause))?,
            };
            for entry in entries {
                let leaf = entry.map_err(|cause| TraceError::from_io(&path, cause))?.file_name();
                let leaf = leaf.to_str().filter(|it| !it.starts_with(snapshot::DRAFT_PREFIX));
                let name = leaf.map(|leaf| format!("{subfolder}/{leaf}"));
                names.extend(name.filter(|name| layout::is_confined(name)));
            }
        }
        Ok(names)
    }
}
