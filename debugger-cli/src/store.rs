//! The folder in which traces are kept when the user names no other place.

use crate::pack::reading::{self as packed, is_packed};
use crate::status::{Failure, Status};
use anyhow::{Context, Result};
use retake_trace_format::index::Header;
use retake_trace_format::{Trace, TraceError, is_trace};
use std::ffi::OsStr;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io, process};

/// `$RETAKE_DIR`, else `$XDG_DATA_HOME/retake`, else `~/.local/share/retake`. It may not exist.
pub fn folder() -> Result<PathBuf> {
    match env::var_os("RETAKE_DIR").filter(|value| !value.is_empty()) {
        Some(folder) => Ok(folder.into()),
        None => xdg_folder("XDG_DATA_HOME", ".local/share")
            .context("there is no home folder to keep traces in; set RETAKE_DIR"),
    }
}

/// `$XDG_CACHE_HOME/retake`, else `~/.cache/retake`. It may not exist.
pub fn cache_folder() -> Option<PathBuf> {
    xdg_folder("XDG_CACHE_HOME", ".cache")
}

fn xdg_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    // The XDG specification has relative paths ignored.
    let absolute = |path: &PathBuf| path.is_absolute();
    let chosen = env::var_os(variable).map(PathBuf::from).filter(absolute);
    let base = chosen.or_else(|| Some(env::home_dir().filter(absolute)?.join(under_home)))?;
    Some(base.join("retake"))
}

/// Such as `make-20260301-093000-k3f9x2`. It ends in random letters, since recorders in different
/// containers may share a process id.
pub fn fresh_name(program: &OsStr) -> String {
    const LETTERS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let stem: String = (Path::new(program).file_name().unwrap_or_default().as_bytes().iter())
        .map(|byte| char::from(*byte))
        .skip_while(|c| !c.is_ascii_alphanumeric())
        .map(|c| if c.is_ascii_alphanumeric() || "+-.".contains(c) { c } else { '_' })
        .take(40)
        .collect();
    let stem = if stem.is_empty() { "trace" } else { &stem };
    let time = crate::text::short_time(nanoseconds(SystemTime::now()));
    let time = time.replace(['-', ':'], "").replace(' ', "-");
    let random = RandomState::new().hash_one(process::id()).to_le_bytes();
    let tag: String =
        random[..6].iter().map(|n| char::from(LETTERS[usize::from(n % 32)])).collect();
    format!("{stem}-{time}-{tag}")
}

/// The traces directly in `folder`, packed and damaged ones too, oldest first.
pub fn traces_in(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = paths.map_err(|error| {
        Failure::new(Status::BadTrace, format_args!("cannot list {}: {error}", folder.display()))
    })?;
    paths.retain(|path| is_trace(path) || is_packed(path));
    paths.sort_by_cached_key(|path| (started(path), path.clone()));
    Ok(paths)
}

/// The traces in the store, oldest first.
pub fn traces() -> Result<Vec<PathBuf>, Failure> {
    let folder = folder_to_read()?;
    if folder.try_exists().unwrap_or(true) { traces_in(&folder) } else { Ok(Vec::new()) }
}

/// A trace with a damaged header still has its turn as the latest. Passing over it would
/// silently replay another.
fn started(trace: &Path) -> u64 {
    match read_header(trace) {
        Ok(header) => header.started,
        Err(_) => fs::metadata(trace).and_then(|it| it.modified()).map_or(0, nanoseconds),
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

fn folder_to_read() -> Result<PathBuf, Failure> {
    folder().map_err(|error| Failure::new(Status::BadTrace, error))
}

/// What the user means by TRACE: a path, else the name of a stored trace.
pub fn resolve(given: &Path) -> PathBuf {
    let is_name = given.file_name() == Some(given.as_os_str());
    let stored = folder()
        .ok()
        .filter(|_| is_name && !is_trace(given) && !is_packed(given))
        .map(|it| it.join(given));
    stored.filter(|path| path.exists()).unwrap_or_else(|| given.into())
}

/// Opens the trace that the user named, or else the latest in the store.
pub fn open(given: Option<&Path>) -> Result<Trace, Failure> {
    if let Some(given) = given {
        return Ok(open_path(&resolve(given))?);
    }
    let Some(latest) = traces()?.pop() else {
        let message = format!(
            "there is no trace in {}; make one with `record PROGRAM`, or give a trace's path",
            folder_to_read()?.display()
        );
        return Err(Failure::new(Status::BadTrace, message));
    };
    Ok(open_path(&latest)?)
}

/// Opens a trace's folder or a packed file.
pub fn open_path(path: &Path) -> Result<Trace, TraceError> {
    if packed::may_be_packed(path) { packed::open(path) } else { Trace::open(path) }
}

/// Reads the header alone, from a trace's folder or a packed file.
pub fn read_header(path: &Path) -> Result<Header, TraceError> {
    if path.is_file() { packed::read_header(path) } else { Trace::read_header(path) }
}

/// Whether `path` holds today what the trace stored as `file`.
pub fn is_same_file(path: &Path, file: &retake_trace_format::index::File) -> bool {
    let hash = || {
        Some(blake3::Hasher::new().update_reader(std::fs::File::open(path).ok()?).ok()?.finalize())
    };
    // Files in /proc claim to be empty, and some of them never end.
    path.metadata().is_ok_and(|it| it.is_file() && it.len() == file.length && it.len() > 0)
        && hash() == Some(file.hash.0.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_tame_and_differ() {
        for (program, start) in
            [("/usr/bin/g++", "g++-2"), ("./-r f\n", "r_f_-2"), ("..", "trace-2"), ("é", "trace-2")]
        {
            let name = fresh_name(program.as_ref());
            assert!(name.starts_with(start), "{name}");
            assert_ne!(name, fresh_name(program.as_ref()));
        }
        assert!(fresh_name("x".repeat(999).as_ref()).len() < 70);
    }
}
