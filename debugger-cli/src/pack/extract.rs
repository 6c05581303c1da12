//! Takes the files out of an archive that a stranger may have made.

use crate::text;
use retake_trace_format::{PAGE, is_confined};
use std::env;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub const MEMBER_LIMIT: u64 = 1_000_000;
const DEFAULT_SIZE_LIMIT: u64 = 16_000_000_000;
/// Archivers pad the end to a whole record.
const PADDING_LIMIT: u64 = 1 << 20;
/// An outline stops early only after this much, so that damage to a small file always shows.
const OUTLINE_EFFORT: u64 = 32 << 20;
const BUFFER_SIZE: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Index,
    /// The index and the closing record. Other files have their lengths, or are absent.
    Outline,
    All,
}

#[derive(Debug)]
pub enum Problem {
    Damaged(String),
    TooLarge(String),
    CannotWrite(io::Error),
}

/// For errors in reading.
impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Damaged(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file ends too early".into(),
            _ => text::shortened(&text::escaped(error.to_string()), 200),
        })
    }
}

/// The most bytes that one file may unpack to.
pub fn size_limit() -> Result<u64, String> {
    match env::var("RETAKE_UNPACK_LIMIT").ok().filter(|it| !it.is_empty()) {
        Some(size) => text::parse_size(&size).map_err(|why| format!("RETAKE_UNPACK_LIMIT: {why}")),
        None => Ok(DEFAULT_SIZE_LIMIT),
    }
}

/// `folder` is empty and private. Only folders and regular files are ever made in it, so no name
/// can lead through a link.
pub fn extract(
    tar: impl Read,
    folder: &Path,
    extent: Extent,
    size_limit: u64,
) -> Result<(), Problem> {
    let mut archive = tar::Archive::new(tar);
    let (mut total, mut has_index, mut has_end) = (0_u64, false, false);
    // Raw, or the crate would gather extended headers of any size in memory.
    for (member, count) in archive.entries()?.raw(true).zip(1..) {
        let mut member = member?;
        let length = member.size();
        total = total.saturating_add(length);
        if total > size_limit {
            return Err(Problem::TooLarge(format!(
                "it unpacks to more than the limit of {}; if you trust it, raise RETAKE_UNPACK_LIMIT",
                text::size(size_limit)
            )));
        } else if count > MEMBER_LIMIT {
            return Err(Problem::TooLarge(format!("it has more than {MEMBER_LIMIT} files")));
        } else if extent == Extent::Outline && has_index && has_end && total > OUTLINE_EFFORT {
            return Ok(());
        }
        let Some(name) = name_to_extract(member.header())? else { continue };
        let file = create(folder, &name)?;
        if extent == Extent::All || !name.contains('/') {
            copy_sparsely(&mut member, &file, length)?;
        }
        file.set_len(length).map_err(Problem::CannotWrite)?;
        has_index |= name == "index";
        has_end |= name == "end";
        if extent == Extent::Index && has_index {
            return Ok(());
        }
    }
    // The checksum, and the last seal of an encrypted file, come at the very end.
    if io::copy(&mut archive.into_inner().take(PADDING_LIMIT), &mut io::sink())? == PADDING_LIMIT {
        return Err(Problem::Damaged("more follows the end of the archive".into()));
    }
    if has_index { Ok(()) } else { Err(Problem::Damaged("it holds no index".into())) }
}

/// `None` for a member that is harmless, and that this version has no use for.
fn name_to_extract(header: &tar::Header) -> Result<Option<String>, Problem> {
    let name = header.path_bytes();
    let refuse = |why: &str| Err(Problem::Damaged(format!("'{}' {why}", text::escaped(&name))));
    if name.starts_with(b"/") || name.split(|byte| *byte == b'/').any(|part| part == b"..") {
        return refuse("would lie outside the trace's folder");
    }
    match header.entry_type() {
        tar::EntryType::Directory => Ok(None),
        tar::EntryType::Regular => {
            let name = str::from_utf8(name.strip_prefix(b"./").unwrap_or(&name)).ok();
            Ok(name.filter(|name| is_confined(name)).map(String::from))
        }
        tar::EntryType::Link | tar::EntryType::Symlink => refuse("is a link"),
        _ => refuse("is not a regular file"),
    }
}

fn create(folder: &Path, name: &str) -> Result<File, Problem> {
    let path = folder.join(name);
    let made =
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(folder));
    let file =
        made.and_then(|()| File::options().write(true).create_new(true).mode(0o400).open(path));
    file.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Problem::Damaged(format!("'{name}' repeats a name")),
        _ => Problem::CannotWrite(error),
    })
}

/// Leaves a hole for each page of zeros, as the recorder does.
fn copy_sparsely(from: &mut impl Read, to: &File, length: u64) -> Result<(), Problem> {
    const ZEROS: [u8; PAGE as usize] = [0; _];
    let mut buffer = vec![0; length.min(BUFFER_SIZE) as usize];
    let mut offset = 0;
    while offset < length {
        let piece = &mut buffer[..(length - offset).min(BUFFER_SIZE) as usize];
        from.read_exact(piece)?;
        let mut rest = &piece[..];
        while !rest.is_empty() {
            let is_hole = rest.starts_with(&ZEROS);
            let pages = rest.chunks(ZEROS.len()).take_while(|page| (*page == ZEROS) == is_hole);
            let (run, after) = rest.split_at(pages.map(<[u8]>::len).sum());
            if !is_hole {
                to.write_all_at(run, offset).map_err(Problem::CannotWrite)?;
            }
            (rest, offset) = (after, offset + run.len() as u64);
        }
    }
    Ok(())
}
