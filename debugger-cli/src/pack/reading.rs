//! Opens a packed file as a trace.

use super::cache::{self, Lease};
use super::extract::{self, Extent, Problem};
use super::{EXTENSION, Watched, keys};
use crate::progress::Progress;
use age::{DecryptError, Decryptor, Identity};
use retake_trace_format::index::Header;
use retake_trace_format::{Trace, TraceError};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// Whether `path` is a packed trace, however damaged: a regular file with our extension, or one
/// that begins with a trace's index.
pub fn is_packed(path: &Path) -> bool {
    let begins_with_index = || {
        let mut start = [0; 520];
        let mut tar = zstd::Decoder::new(Packed::open(path).ok()?.file).ok()?;
        tar.read_exact(&mut start).ok()?;
        Some(start.starts_with(b"index\0") && start.ends_with(b"\x89RETAKE\n"))
    };
    fs::symlink_metadata(path).is_ok_and(|it| it.is_file())
        && (has_extension(path) || begins_with_index() == Some(true))
}

/// Whether a file that the user gives as a trace is to be unpacked.
pub fn may_be_packed(path: &Path) -> bool {
    let has_magic = |it: Packed| it.begins_with(ZSTD_MAGIC) || it.begins_with(AGE_MAGIC);
    path.is_file() && (has_extension(path) || Packed::open(path).is_ok_and(has_magic))
}

pub fn is_encrypted(path: &Path) -> bool {
    path.is_file() && Packed::open(path).is_ok_and(|it| it.begins_with(AGE_MAGIC))
}

fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == EXTENSION)
}

/// What was encrypted is never cached, and lasts only as long as the trace that is returned.
pub fn open(path: &Path) -> Result<Trace, TraceError> {
    let packed = Packed::open(path)?;
    let key = packed.cache_key()?;
    if let Some(key) = &key
        && let Some(lease) = cache::find(key)
    {
        if let Ok(trace) = Trace::open(lease.path()) {
            return Ok(trace.unpacked_from(path, lease));
        }
        drop(lease);
        cache::forget(key);
    }
    let mut lease = packed.unpack(Extent::All)?;
    // Checked now, so that damage is laid to the packed file, and never cached.
    let checked = Trace::open(lease.path()).and_then(|trace| trace.verify(&mut |_, _| {}));
    checked.map_err(|error| packed.blame(&lease, error))?;
    if let Some(key) = &key {
        cache::keep(&mut lease, key);
    }
    Ok(Trace::open(lease.path())?.unpacked_from(path, lease))
}

/// A trace that can be described, but whose logs and snapshots cannot be read.
pub fn outline(path: &Path) -> Result<Trace, TraceError> {
    let packed = Packed::open(path)?;
    let lease = packed.unpack(Extent::Outline)?;
    let trace = Trace::outline(lease.path()).map_err(|error| packed.blame(&lease, error))?;
    Ok(trace.unpacked_from(path, lease))
}

pub fn read_header(path: &Path) -> Result<Header, TraceError> {
    let packed = Packed::open(path)?;
    let lease = packed.unpack(Extent::Index)?;
    Trace::read_header(lease.path()).map_err(|error| packed.blame(&lease, error))
}

/// Removes the file, and its copy in the cache.
pub fn remove(path: &Path) -> io::Result<()> {
    if let Ok(Some(key)) = Packed::open(path).and_then(|it| it.cache_key()) {
        cache::forget(&key);
    }
    fs::remove_file(path)
}

struct Packed<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> Packed<'a> {
    fn open(path: &'a Path) -> Result<Self, TraceError> {
        match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Ok(file) => Ok(Self { path, file }),
            Err(cause) => Err(TraceError::Unreadable { path: path.into(), cause }),
        }
    }

    fn begins_with(&self, magic: &[u8]) -> bool {
        let mut start = vec![0; magic.len()];
        self.file.read_exact_at(&mut start, 0).is_ok() && start == magic
    }

    /// The hash of the whole file, so that no file can pose as another.
    fn cache_key(&self) -> Result<Option<String>, TraceError> {
        if !self.begins_with(ZSTD_MAGIC) {
            return Ok(None);
        }
        let mut hasher = blake3::Hasher::new();
        let hashed = hasher.update_reader(&self.file).and_then(|_| (&self.file).rewind());
        hashed.map_err(|error| self.unreadable(error))?;
        Ok(Some(hasher.finalize().to_string()))
    }

    fn unpack(&self, extent: Extent) -> Result<Lease, TraceError> {
        let size_limit = extract::size_limit().map_err(|why| self.unreadable(why))?;
        let length = self.file.metadata().map_err(|error| self.unreadable(error))?.len();
        let (mut progress, mut done) = (Progress::new("unpacking the trace"), 0);
        let watch = |bytes: &[u8]| {
            done += bytes.len() as u64;
            progress.set(done, length);
        };
        let stored = Watched { from: &self.file, watch };
        let is_encrypted = self.begins_with(AGE_MAGIC);
        let compressed: Box<dyn Read> = if is_encrypted {
            Box::new(self.decrypt(stored)?)
        } else if self.begins_with(ZSTD_MAGIC) {
            Box::new(stored)
        } else {
            return Err(TraceError::damaged(self.path, "it does not begin as a packed trace does"));
        };
        let cannot_write = |error| {
            self.unreadable(format!(
                "unpacking it failed: {error}; make room in the cache, or set XDG_CACHE_HOME"
            ))
        };
        let mut lease = cache::draft().map_err(cannot_write)?;
        if is_encrypted || extent == Extent::All {
            lease.remove_on_death();
        }
        let tar = zstd::Decoder::new(compressed).map_err(|error| self.unreadable(error))?;
        match extract::extract(tar, lease.path(), extent, size_limit) {
            Ok(()) => Ok(lease),
            Err(Problem::Damaged(problem)) => Err(TraceError::damaged(self.path, problem)),
            Err(Problem::TooLarge(problem)) => Err(self.unreadable(problem)),
            Err(Problem::CannotWrite(error)) => Err(cannot_write(error)),
        }
    }

    fn decrypt<R: Read>(&self, stored: R) -> Result<impl Read + use<R>, TraceError> {
        let refuse = |why: &str| self.unreadable(format!("it is encrypted; {why}"));
        let identities = keys::identities().map_err(refuse)?;
        let identities = identities.iter().map(|it| it.as_ref() as &dyn Identity);
        let decryptor = Decryptor::new_buffered(BufReader::new(stored));
        decryptor.and_then(|it| it.decrypt(identities)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => {
                refuse("the identity is not that of any recipient, so give another by --identity")
            }
            _ => TraceError::damaged(self.path, "its encrypted header is not intact"),
        })
    }

    fn unreadable(&self, why: impl ToString) -> TraceError {
        TraceError::Unreadable { path: self.path.into(), cause: io::Error::other(why.to_string()) }
    }

    /// Names the packed file in place of the folder, which is about to go.
    fn blame(&self, lease: &Lease, mut error: TraceError) -> TraceError {
        let (TraceError::NotFound { path }
        | TraceError::Unreadable { path, .. }
        | TraceError::Damaged { path, .. }
        | TraceError::LaterVersion { path, .. }) = &mut error;
        if let Ok(name) = path.strip_prefix(lease.path()) {
            *path = self.path.join(name);
        }
        error
    }
}
