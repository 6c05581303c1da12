//! The names of a trace's files, and how to open them when a stranger made the folder.

use super::{TraceError, section};
use crate::index::{Hash, Segment};
use crate::{KeyframeId, SpaceId};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const INDEX: &str = "index";
pub const END: &str = "end";
pub const PENDING_END: &str = "end.tmp";
pub const LOGS: &str = "logs";
pub const FILES: &str = "files";
pub const ATTACHMENTS: &str = "attachments";
pub const KEYFRAMES: &str = "keyframes";
pub const PENDING_INDEX: &str = "index.tmp";

pub fn log_name((space, id): Segment) -> String {
    format!("{LOGS}/{space}.{id}.log")
}

pub fn keyframe_name((space, id): Segment) -> String {
    format!("{KEYFRAMES}/{space}.{id}.key")
}

/// The pages that a keyframe added.
pub fn pack_name((space, id): Segment) -> String {
    format!("{KEYFRAMES}/{space}.{id}.pages")
}

/// The reverse of `name_of`, which is one of those three.
pub fn segment_named(name: &str, name_of: fn(Segment) -> String) -> Option<Segment> {
    let mut parts = name.split(['/', '.']).skip(1);
    let segment = (SpaceId(parts.next()?.parse().ok()?), KeyframeId(parts.next()?.parse().ok()?));
    (name_of(segment) == name).then_some(segment)
}

/// The names, within the trace, of what a subfolder holds. It may be absent.
pub fn names_in(folder: &Path, subfolder: &str) -> Result<Vec<String>, TraceError> {
    let path = folder.join(subfolder);
    let failed = |cause| TraceError::from_io(&path, cause);
    let entries = match fs::read_dir(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(failed)?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let leaf = entry.map_err(failed)?.file_name();
        names.extend(leaf.to_str().map(|leaf| format!("{subfolder}/{leaf}")));
    }
    names.retain(|name| is_confined(name));
    Ok(names)
}

pub fn snapshot_name(hash: Hash) -> String {
    format!("{FILES}/{hash}")
}

/// Whether a file of a trace may have this name, which stays inside the folder that it is
/// joined to.
pub fn is_confined(name: &str) -> bool {
    let leaf = match name.split_once('/') {
        Some((LOGS | FILES | ATTACHMENTS | KEYFRAMES, leaf)) => leaf,
        _ => name,
    };
    leaf.starts_with(|first: char| first.is_ascii_alphanumeric())
        && leaf.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The length of a regular file, or `None` if nothing has that path.
pub fn length_if_present(path: &Path) -> Result<Option<u64>, TraceError> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata.len())),
        Ok(_) => Err(not_regular(path)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(TraceError::from_io(path, cause)),
    }
}

pub fn length(path: &Path) -> Result<u64, TraceError> {
    length_if_present(path)?
        .ok_or_else(|| TraceError::from_io(path, io::ErrorKind::NotFound.into()))
}

/// Opens a regular file. A link could lead out of the trace, and a FIFO would hang.
pub fn open(path: &Path) -> Result<File, TraceError> {
    length(path)?;
    File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
        .map_err(|cause| TraceError::from_io(path, cause))
}

/// The subfolders may be absent, since archivers drop empty ones, but they may not be links.
pub fn check_subfolders(folder: &Path) -> Result<(), TraceError> {
    for path in [LOGS, FILES, ATTACHMENTS, KEYFRAMES].map(|name| folder.join(name)) {
        if fs::symlink_metadata(&path).is_ok_and(|metadata| !metadata.is_dir()) {
            return Err(TraceError::damaged(&path, "it is not a folder"));
        }
    }
    Ok(())
}

fn not_regular(path: &Path) -> TraceError {
    TraceError::damaged(path, "it is not a regular file")
}

/// Whether `folder` is a trace, however damaged: a real folder in which the index or the
/// closing record begins with the magic number, or which has both subfolders and nothing but a
/// trace's names throughout.
pub fn is_trace(folder: &Path) -> bool {
    let has_magic = |name: &&str| {
        let mut start = [0; section::MAGIC.len()];
        open(&folder.join(name)).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && start == section::MAGIC
    };
    let only_names = |folder: &Path, belongs: &dyn Fn(&str) -> bool| {
        fs::read_dir(folder).is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|it| it.file_name().to_str().is_some_and(belongs)))
        })
    };
    let is_log = |name: &str| segment_named(&format!("{LOGS}/{name}"), log_name).is_some();
    let is_snapshot = |name: &str| {
        blake3::Hash::from_hex(name).is_ok() || name.starts_with(super::snapshot::DRAFT_PREFIX)
    };
    let has_shape = || {
        only_names(folder, &|name| {
            [INDEX, END, PENDING_END, LOGS, FILES, KEYFRAMES].contains(&name)
        }) && [INDEX, END, PENDING_END].iter().all(|name| !folder.join(name).is_dir())
            && only_names(&folder.join(LOGS), &is_log)
            && only_names(&folder.join(FILES), &is_snapshot)
    };
    fs::symlink_metadata(folder).is_ok_and(|metadata| metadata.is_dir())
        && ([INDEX, END].iter().any(has_magic) || has_shape())
}
