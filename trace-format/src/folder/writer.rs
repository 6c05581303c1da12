//! Writing a trace.
//!
//! At every instant the folder is a readable trace that was cut short, so the recorder may be
//! killed at any time. Nothing is synced: a trace need not outlive a crash of the machine.

mod forgetting;

use super::chunk::{self, ChunkHeader, MAX_CHUNK};
use super::codec::Codec;
use super::section::{self, Listing, kind};
use super::snapshot::{DRAFT_PREFIX, Draft};
use super::{SnapshotCache, StoredKeyframe, layout};
use crate::index::{self, Entry, Hash, Header, Segment};
use crate::record::Range;
use crate::{FileId, KeyframeId, SpaceId, Stamp, TaskId, VERSION};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// For the header, the closing record, and the entries that say how a recording ended.
const INDEX_RESERVE: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("it would pass its limit on size")]
pub struct SizeLimit;

#[derive(Debug)]
pub struct TraceWriter {
    folder: PathBuf,
    drafts: AtomicU64,
    /// How many more bytes its logs and snapshots may take.
    room: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    index: File,
    index_length: u64,
    /// The last of each space is the one that grows.
    log_lengths: BTreeMap<Segment, u64>,
    /// The logs that have grown since the last flush.
    grown: BTreeSet<Segment>,
    /// Of all the logs that there have been.
    logged: u64,
    /// By name, with their packs.
    keyframe_lengths: BTreeMap<String, u64>,
    /// Tasks that have been dropped, and that the index has only for their descendants.
    ancestors: BTreeSet<TaskId>,
    chunk_counts: HashMap<TaskId, u32>,
    snapshot_lengths: BTreeMap<Hash, u64>,
    files: HashMap<FileId, Hash>,
    next_file: u32,
    closed: bool,
}

impl TraceWriter {
    /// Fails with [`io::ErrorKind::AlreadyExists`] if anything has that path.
    pub fn create(folder: &Path, header: &Header) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        let start = [&section::preamble(VERSION)[..], &section::encode(kind::HEADER, header)?];
        let start = start.concat();
        create_folder(&folder)?;
        let index = furnish(&folder, &start).inspect_err(|_| {
            // The first error is the one to report.
            let _ = fs::remove_dir_all(&folder);
        })?;
        let state = State {
            index,
            index_length: start.len() as u64,
            log_lengths: BTreeMap::new(),
            grown: BTreeSet::new(),
            chunk_counts: HashMap::new(),
            snapshot_lengths: BTreeMap::new(),
            files: HashMap::new(),
            next_file: 0,
            logged: 0,
            keyframe_lengths: BTreeMap::new(),
            ancestors: BTreeSet::new(),
            closed: false,
        };
        Ok(Self {
            folder,
            drafts: AtomicU64::new(0),
            room: AtomicU64::new(u64::MAX),
            state: Mutex::new(state),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// From here on, whatever would take the trace past `bytes` fails with [`SizeLimit`]. Entries
    /// can still be added to the index, for which a little room is kept.
    pub fn limit_size(&self, bytes: u64) {
        self.room.store(bytes.saturating_sub(INDEX_RESERVE), Ordering::Relaxed);
    }

    fn take_room(&self, bytes: u64) -> io::Result<()> {
        let taken = self
            .room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(bytes));
        taken.map(drop).map_err(|_| io::Error::other(SizeLimit))
    }

    /// Whether a recorder still has the trace in `folder`.
    pub fn is_writing(folder: &Path) -> bool {
        let path = folder.join(layout::INDEX);
        let Ok(index) = layout::open(&path) else { return false };
        // The lock moves to each new index, and only a recorder replaces one.
        let was_replaced = || match (index.metadata(), fs::metadata(&path)) {
            (Ok(opened), Ok(current)) => opened.ino() != current.ino(),
            _ => false,
        };
        matches!(index.try_lock_shared(), Err(fs::TryLockError::WouldBlock)) || was_replaced()
    }

    /// Appends to the index, unbuffered.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let bytes = section::encode(kind::ENTRY, entry)?;
        let _ = self.take_room(bytes.len() as u64);
        self.lock()?.append_section(&bytes)
    }

    /// Appends whole frames, at most [`MAX_CHUNK`] bytes of them, to a task's log.
    pub fn append_chunk(&self, space: SpaceId, task: TaskId, frames: &[u8]) -> io::Result<()> {
        self.append_chunk_as(Codec::Zstd, space, task, frames)
    }

    pub fn append_chunk_as(
        &self,
        codec: Codec,
        space: SpaceId,
        task: TaskId,
        frames: &[u8],
    ) -> io::Result<()> {
        if frames.len() > MAX_CHUNK {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a chunk exceeds 1 MiB"));
        }
        if frames.is_empty() {
            return Ok(());
        }
        let (mut header, body) = ChunkHeader::compress(task, frames, codec)?;
        self.take_room((chunk::HEADER_SIZE + body.len()) as u64)?;
        let state = &mut *self.lock()?;
        let latest = state.log_lengths.range(..=(space, KeyframeId(u64::MAX))).next_back();
        let latest = latest.map(|(segment, _)| *segment).filter(|(it, _)| *it == space);
        let segment = latest.unwrap_or((space, KeyframeId::ORIGIN));
        let path = self.folder.join(layout::log_name(segment));
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;

        let count = state.chunk_counts.entry(task).or_default();
        header.number = *count;
        let next = count.checked_add(1).ok_or_else(|| io::Error::other("a log has 2^32 chunks"))?;
        let start: [u8; chunk::HEADER_SIZE] = header.encode(space);
        extend(&file, state.log_lengths.entry(segment).or_default(), &[&start, &body])?;
        *count = next;
        state.logged += (start.len() + body.len()) as u64;
        state.grown.insert(segment);
        Ok(())
    }

    /// The number that the task's next chunk will have.
    pub fn next_chunk(&self, task: TaskId) -> io::Result<u32> {
        Ok(self.lock()?.chunk_counts.get(&task).copied().unwrap_or(0))
    }

    /// How many bytes of chunks have been written, also to logs that have been dropped since.
    pub fn logged(&self) -> u64 {
        self.lock().map_or(0, |state| state.logged)
    }

    /// The space's further chunks go to a new file.
    pub fn begin_segment(&self, segment: Segment) -> io::Result<()> {
        let mut state = self.lock()?;
        create_file(&self.folder.join(layout::log_name(segment)))?;
        state.log_lengths.insert(segment, 0);
        Ok(())
    }

    /// Counts a keyframe that has been written to the folder, and lists it in the closing record.
    pub fn add_keyframe(&self, space: SpaceId, stored: &StoredKeyframe) -> io::Result<()> {
        let segment = (space, stored.keyframe.id);
        let pack = stored.packs().any(|id| id == segment.1).then(|| layout::pack_name(segment));
        let mut files = Vec::new();
        for name in pack.into_iter().chain([layout::keyframe_name(segment)]) {
            let length = fs::metadata(self.folder.join(&name))?.len();
            files.push((name, length));
        }
        self.take_room(files.iter().map(|(_, length)| length).sum()).inspect_err(|_| {
            files.iter().rev().for_each(|(name, _)| _ = fs::remove_file(self.folder.join(name)));
        })?;
        self.lock()?.keyframe_lengths.extend(files);
        Ok(())
    }

    /// Appends an [`Entry::Flushed`] that vouches for the chunks so far.
    pub fn mark_flushed(&self, stamp: Stamp, wall_time: u64) -> io::Result<()> {
        let mut state = self.lock()?;
        let grown = state.grown.iter().map(|log| (*log, state.log_lengths[log])).collect();
        let entry = Entry::Flushed { stamp, wall_time, grown };
        let bytes = section::encode(kind::ENTRY, &entry)?;
        self.take_room(bytes.len() as u64)?;
        state.append_section(&bytes)?;
        state.grown.clear();
        Ok(())
    }

    /// Stores `range` of `source`, or all of it, and appends its [`Entry::File`]. A range that
    /// passes the end of the file is shortened.
    ///
    /// The original is never linked, because it may be rebuilt in place.
    pub fn snapshot(
        &self,
        source: &File,
        path: &[u8],
        range: Option<Range>,
        cache: Option<&SnapshotCache>,
    ) -> io::Result<FileId> {
        let original = source.metadata()?;
        let whole = Range::new(0, original.len());
        let offset = range.map_or(0, |range| range.start);
        let range = match range {
            Some(range) if original.is_file() => range.intersection(whole),
            // A device has no length to go by.
            Some(range) => range,
            None => whole,
        };
        let cache = cache.filter(|_| original.is_file() && range == whole);

        if let Some((hash, copy)) = cache.and_then(|cache| cache.find(&original))
            && self.store(hash, range.length, |name| fs::hard_link(&copy, name)).is_ok()
        {
            return self.announce(hash, range.length, path, offset);
        }

        if range.length > self.room.load(Ordering::Relaxed) {
            return Err(io::Error::other(SizeLimit));
        }
        let cache = cache.filter(|cache| cache.accepts(source, &original));
        let mut draft = self.draft()?;
        draft.copy(source, range)?;
        let (hash, length) = draft.finish()?;
        if let Some(cache) = cache {
            // A cache that is full, or on another file system, only costs the next recording time.
            let _ = cache.add(source, &original, &draft, hash);
        }
        self.store(hash, length, |name| fs::rename(draft.path(), name))?;
        self.announce(hash, length, path, offset)
    }

    /// Stores `bytes` as the snapshot of a file at `path`, and appends its [`Entry::File`].
    pub fn snapshot_bytes(&self, bytes: &[u8], path: &[u8]) -> io::Result<FileId> {
        let mut draft = self.draft()?;
        draft.append(bytes)?;
        let (hash, length) = draft.finish()?;
        self.store(hash, length, |name| fs::rename(draft.path(), name))?;
        self.announce(hash, length, path, 0)
    }

    /// Stores a snapshot of another trace, which is at `source`. Its entry is the caller's to append.
    pub fn share_snapshot(&self, file: &index::File, source: &Path) -> io::Result<()> {
        self.store(file.hash, file.length, |name| {
            fs::hard_link(source, &name).or_else(|_| fs::copy(source, name).map(drop))
        })
    }

    /// The hash of a snapshot, and where it is.
    pub fn snapshot_of(&self, id: FileId) -> Option<(Hash, PathBuf)> {
        let hash = *self.lock().ok()?.files.get(&id)?;
        Some((hash, self.folder.join(layout::snapshot_name(hash))))
    }

    /// Writes the closing record. Nothing can be added afterwards.
    ///
    /// The index says that it is closed only once the listing exists, and `end` exists only once
    /// the index says so. Thus losing either is never mistaken for a cut.
    pub fn close(&self) -> io::Result<()> {
        let mut state = self.lock()?;
        let closing = section::encode(kind::CLOSING, &())?;
        let mut files = vec![(layout::INDEX.into(), state.index_length + closing.len() as u64)];
        files.extend(state.log_lengths.iter().map(|(id, size)| (layout::log_name(*id), *size)));
        files.extend(
            state.snapshot_lengths.iter().map(|(hash, size)| (layout::snapshot_name(*hash), *size)),
        );
        files.extend(state.keyframe_lengths.clone());
        let listing = section::encode(kind::LISTING, &Listing(files))?;

        let pending = self.folder.join(layout::PENDING_END);
        create_file(&pending)?.write_all(&[&section::preamble(VERSION)[..], &listing].concat())?;
        state.append_section(&closing)?;
        state.closed = true;
        fs::rename(pending, self.folder.join(layout::END))
    }

    fn lock(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.closed { Err(io::Error::other("the trace is already closed")) } else { Ok(state) }
    }

    fn draft(&self) -> io::Result<Draft> {
        let number = self.drafts.fetch_add(1, Ordering::Relaxed);
        Draft::create(self.folder.join(format!("{}/{DRAFT_PREFIX}{number}", layout::FILES)))
    }

    /// Has `place` put the contents under their name, unless the trace has them already.
    fn store(
        &self,
        hash: Hash,
        length: u64,
        place: impl FnOnce(PathBuf) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut state = self.lock()?;
        if !state.snapshot_lengths.contains_key(&hash) {
            self.take_room(length)?;
            place(self.folder.join(layout::snapshot_name(hash)))
                .inspect_err(|_| _ = self.room.fetch_add(length, Ordering::Relaxed))?;
        }
        state.snapshot_lengths.insert(hash, length);
        Ok(())
    }

    fn announce(&self, hash: Hash, length: u64, path: &[u8], offset: u64) -> io::Result<FileId> {
        let mut state = self.lock()?;
        let id = FileId(state.next_file);
        let entry = Entry::File(index::File { id, hash, length, path: path.into(), offset });
        state.append_section(&section::encode(kind::ENTRY, &entry)?)?;
        state.files.insert(id, hash);
        state.next_file += 1;
        Ok(id)
    }
}

impl State {
    fn append_section(&mut self, bytes: &[u8]) -> io::Result<()> {
        extend(&self.index, &mut self.index_length, &[bytes])
    }
}

/// Appends all of `parts` or none, so that a full disk leaves nothing torn in mid-file.
fn extend(file: &File, length: &mut u64, parts: &[&[u8]]) -> io::Result<()> {
    let mut end = *length;
    for part in parts {
        file.write_all_at(part, end).inspect_err(|_| {
            // Should this fail too, readers see a torn tail.
            let _ = file.set_len(*length);
        })?;
        end += part.len() as u64;
    }
    *length = end;
    Ok(())
}

/// Fills a new folder, and gives its index.
fn furnish(folder: &Path, start: &[u8]) -> io::Result<File> {
    let mut index = create_file(&folder.join(layout::INDEX))?;
    // It goes with the writer, however that ends. A file system without locks only hides the writer.
    let _ = index.try_lock();
    index.write_all(start)?;
    create_folder(&folder.join(layout::LOGS))?;
    create_folder(&folder.join(layout::FILES))?;
    Ok(index)
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

fn create_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}
