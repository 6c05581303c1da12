//! Finds stored bundles for replay processes, and checks each once.

use retake_runtime::Flavour;
use retake_trace_format::record::FileSlice;
use retake_trace_format::{Range, Trace};
use retake_translations::{Store, Subject};
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// Each holds a descriptor.
const MOST_REMEMBERED: usize = 64;

/// A file, and the length of the bundle that it begins with.
type Checked = Arc<(File, u64)>;

pub struct Bundles {
    store: Store,
    checked: Mutex<HashMap<u128, Checked>>,
}

impl Bundles {
    pub fn open(cache: &Path) -> Option<Self> {
        Some(Self { store: Store::open_if_present(cache)?, checked: Mutex::default() })
    }

    /// The trace's snapshots must have been verified, since their hashes choose the bundle.
    pub fn find(&self, trace: &Trace, file: FileSlice, range: Range) -> Option<Checked> {
        let (hash, features) = (trace.file(file.id)?.hash, trace.header().features);
        let subject = Subject::new(hash, file.offset, range, Flavour::Plain, features)?;
        let mut checked = self.checked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = checked.get(&subject.key()) {
            return Some(Arc::clone(known));
        }
        let entry = self.store.find(&subject)?;
        let length = entry.length() as u64;
        let found = Arc::new((entry.into_file()?, length));
        if checked.len() == MOST_REMEMBERED {
            checked.clear();
        }
        checked.insert(subject.key(), Arc::clone(&found));
        Some(found)
    }
}
