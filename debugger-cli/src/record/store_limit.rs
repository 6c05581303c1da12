//! Keeps a folder of traces within a size, by removing its oldest.

use crate::{messages, store, text};
use retake_trace_format::TraceWriter;
use std::fs::{self, File};
use std::path::Path;

/// The lengths of the files, which is what a copy or an upload takes. A trace is two levels deep.
fn size_of(path: &Path, depth: u32) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() && depth > 0 => fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| size_of(&entry.path(), depth - 1))
            .sum(),
        metadata => metadata.map_or(0, |it| it.len()),
    }
}

/// For the folder that holds `own`, which has just been closed. The traces of recorders that still
/// run are neither counted nor removed: most will pass, and each that does not comes here itself.
pub fn enforce(own: &Path, limit: u64) {
    let Some(folder) = own.parent() else { return };
    // Without it, two recorders would each make room for both. It goes when the file is closed.
    let _lock = File::open(folder).inspect(|folder| _ = folder.lock());
    let mut traces = store::traces_in(folder).unwrap_or_default();
    traces.retain(|trace| trace.is_dir() && !TraceWriter::is_writing(trace));
    let sizes: Vec<_> = traces.iter().map(|trace| size_of(trace, 2)).collect();
    let mut total: u64 = sizes.iter().sum();
    for (trace, size) in traces.iter().zip(sizes).filter(|(trace, _)| *trace != own) {
        if total <= limit {
            break;
        }
        let (name, limit) = (trace.display(), text::size(limit));
        match fs::remove_dir_all(trace) {
            Ok(()) => {
                total -= size;
                messages::note(format_args!(
                    "removed {name}, the oldest trace, to stay within {limit}"
                ));
            }
            Err(error) => messages::warning(format_args!(
                "cannot remove {name} to stay within {limit}: {error}"
            )),
        }
    }
}
