//! Opening a trace, and telling one that was cut short from one that is damaged.

use super::catalog::{self, Catalog, Process};
use super::section::{Listing, Reader, kind};
use super::{Attachment, TraceError, attachments, layout};
use crate::cpu::Features;
use crate::index::{self, Entry, Hash, Header, Notice, Space, Task};
use crate::{FileId, KeyframeId, SpaceId, Stamp, TaskId};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// A trace whose index is sound and whose files have the right lengths. It holds none of them open.
#[derive(Debug)]
pub struct Trace {
    folder: PathBuf,
    header: Header,
    closed: bool,
    pub(super) catalog: Catalog,
    index_length: u64,
    entry_count: usize,
    /// In order, with their lengths.
    pub(super) segments: HashMap<SpaceId, Vec<(KeyframeId, u64)>>,
    pub(super) snapshot_lengths: BTreeMap<Hash, u64>,
    attachments: Vec<Attachment>,
    /// The file from which the folder was unpacked, and what keeps the folder in place.
    packed: Option<(PathBuf, Box<dyn Debug + Send + Sync>)>,
}

/// The lengths of a trace's files in bytes. Holes and shared links make them take less disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub index: u64,
    pub logs: u64,
    pub snapshots: u64,
    pub keyframes: u64,
}

impl Sizes {
    pub fn total(self) -> u64 {
        [self.index, self.logs, self.snapshots, self.keyframes]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

impl Trace {
    /// Checks all but the contents of logs and snapshots, which [`Trace::verify`] does.
    /// A recording that is still running opens as one that was cut short.
    pub fn open(folder: &Path) -> Result<Self, TraceError> {
        let mut trace = Self::read(folder, check_length)?;
        trace.attachments = attachments::read_list(folder)?;
        for attachment in &trace.attachments {
            check_length(&folder.join(attachment.name()), attachment.length)?;
        }
        Ok(trace)
    }

    /// Describes a trace whose logs and snapshots may be absent, if its closing record is there.
    pub fn outline(folder: &Path) -> Result<Self, TraceError> {
        Self::read(folder, |_, _| Ok(()))
    }

    fn read(
        folder: &Path,
        check_length: fn(&Path, u64) -> Result<(), TraceError>,
    ) -> Result<Self, TraceError> {
        check_folder(folder)?;
        let index_path = folder.join(layout::INDEX);
        // Looked for first, so that a recorder closing the trace meanwhile is not seen as damage.
        let has_end = layout::length_if_present(&folder.join(layout::END))?.is_some();
        let Index { header, mut entries, closed, length } = Index::read(&index_path)?;

        let listing = if has_end || closed { Some(read_listing(folder)?) } else { None };
        if let Some(listing) = &listing {
            for (name, length) in listing {
                check_length(&folder.join(name), *length)?;
            }
            if !closed || !listing.contains_key(layout::INDEX) {
                let problem = "it does not agree with the closing record";
                return Err(TraceError::damaged_at(&index_path, length, problem));
            }
        } else {
            entries.truncate(first_torn(folder, &entries)?);
            entries.truncate(catalog::closed_prefix(&entries));
        }
        let entry_count = entries.len();
        let catalog =
            Catalog::new(entries).map_err(|problem| TraceError::damaged(&index_path, problem))?;

        let length_of = |name: String| match &listing {
            Some(listing) => Ok(listing.get(&name).copied()),
            None => layout::length_if_present(&folder.join(name)),
        };
        let names = match &listing {
            Some(listing) => listing.keys().cloned().collect(),
            None => layout::names_in(folder, layout::LOGS)?,
        };
        let mut segments = HashMap::<_, Vec<_>>::new();
        for name in names {
            if let Some((space, id)) = layout::segment_named(&name, layout::log_name) {
                segments.entry(space).or_default().push((id, length_of(name)?.unwrap_or(0)));
            }
        }
        segments.values_mut().for_each(|list| list.sort_unstable());
        let mut snapshot_lengths = BTreeMap::new();
        for file in &catalog.files {
            if length_of(layout::snapshot_name(file.hash))? != Some(file.length) {
                let path = folder.join(layout::snapshot_name(file.hash));
                return Err(TraceError::damaged(&path, "it is not as the index describes it"));
            }
            snapshot_lengths.insert(file.hash, file.length);
        }
        Ok(Self {
            folder: folder.into(),
            header,
            closed: listing.is_some(),
            catalog,
            index_length: length,
            entry_count,
            segments,
            snapshot_lengths,
            attachments: Vec::new(),
            packed: None,
        })
    }

    /// Says that the folder is a copy of `file`, which lasts for as long as `keeper` does.
    pub fn unpacked_from(self, file: &Path, keeper: impl Debug + Send + Sync + 'static) -> Self {
        Self { packed: Some((file.into(), Box::new(keeper))), ..self }
    }

    /// What the user knows it by: its packed file, or else its folder.
    pub fn path(&self) -> &Path {
        self.packed.as_ref().map_or(&self.folder, |(file, _)| file)
    }

    /// Reads the header alone, which is quick however long the recording was.
    pub fn read_header(folder: &Path) -> Result<Header, TraceError> {
        first_section(&mut Reader::open(&folder.join(layout::INDEX))?)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Whether it reaches to the end of the recording. If not, it was cut short or trimmed.
    pub fn is_finished(&self) -> bool {
        self.closed && !self.catalog.is_excerpt
    }

    /// Whether it has its closing record.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// In a trace that was cut short, the lowest stamp that lies beyond the cut.
    pub fn cut(&self) -> Option<Stamp> {
        (!self.closed).then(|| self.catalog.flushes.last().map_or(Stamp(0), |(stamp, _)| *stamp))
    }

    /// The wall time of the last flush, in nanoseconds since 1970.
    pub fn last_flushed(&self) -> Option<u64> {
        self.catalog.last_flushed()
    }

    /// The wall time of the first flush after `stamp` was drawn.
    pub fn flushed_after(&self, stamp: Stamp) -> Option<u64> {
        let flushes = &self.catalog.flushes;
        flushes.get(flushes.partition_point(|(at, _)| *at <= stamp)).map(|(_, time)| *time)
    }

    /// The stamp of the last flush that was no later than `wall_time`.
    pub fn stamp_at(&self, wall_time: u64) -> Stamp {
        let flush = self.catalog.flushes.iter().rfind(|(_, time)| *time <= wall_time);
        flush.map_or(Stamp(0), |(stamp, _)| *stamp)
    }

    /// Reads the entries of the index again.
    pub fn entries(&self) -> Result<Vec<Entry>, TraceError> {
        let mut entries = Index::read(&self.folder.join(layout::INDEX))?.entries;
        entries.truncate(self.entry_count);
        Ok(entries)
    }

    /// In the order of the index.
    pub fn spaces(&self) -> &[Space] {
        &self.catalog.spaces
    }

    pub fn space(&self, id: SpaceId) -> Option<&Space> {
        self.catalog.space(id)
    }

    /// `space`, and then those from which it was forked, back to the one that an exec made.
    pub fn lineage(&self, space: SpaceId) -> impl Iterator<Item = SpaceId> {
        std::iter::successors(Some(space), |space| match self.space(*space)?.origin {
            index::Origin::Fork { parent, .. } => Some(parent),
            index::Origin::Exec { .. } => None,
        })
    }

    /// In the order of the index.
    pub fn tasks(&self) -> &[Task] {
        &self.catalog.tasks
    }

    pub fn task(&self, id: TaskId) -> Option<&Task> {
        self.catalog.task(id)
    }

    /// Parents come before their children, so the recorded command is first.
    pub fn processes(&self) -> &[Process] {
        &self.catalog.processes
    }

    pub fn process_of(&self, task: TaskId) -> Option<&Process> {
        self.catalog.process_of(task)
    }

    /// Whether the logs of `space` may stop at any record: the trace was cut short, or a process
    /// in that space was let go.
    pub fn is_open_ended(&self, space: SpaceId) -> bool {
        !self.is_finished() || self.catalog.was_let_go(space)
    }

    pub fn files(&self) -> &[index::File] {
        &self.catalog.files
    }

    pub fn file(&self, id: FileId) -> Option<&index::File> {
        self.catalog.file(id)
    }

    /// Opens a snapshot for reading.
    pub fn open_file(&self, id: FileId) -> Result<File, TraceError> {
        let file = self.file(id).ok_or_else(|| self.undefined(format!("file {id}")))?;
        layout::open(&self.snapshot_path(file))
    }

    pub fn snapshot_path(&self, file: &index::File) -> PathBuf {
        self.folder.join(layout::snapshot_name(file.hash))
    }

    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    pub fn attachment_path(&self, attachment: &Attachment) -> PathBuf {
        self.folder.join(attachment.name())
    }

    pub fn notices(&self) -> &[Notice] {
        &self.catalog.notices
    }

    /// What a processor must have to replay this.
    pub fn needed_features(&self) -> Features {
        self.header.features.union(self.catalog.uses).without(Features::NEVER_NEEDED)
    }

    pub fn is_tied_to_processor(&self) -> bool {
        self.catalog.tied_to_processor
    }

    /// An estimate of the accesses that a log of every conflict would have had to order.
    pub fn conflicts(&self) -> u64 {
        self.catalog.conflicts
    }

    pub fn sizes(&self) -> Sizes {
        let logs = self.segments.values().flatten().map(|(_, length)| *length);
        let keyframes = self.keyframe_files().unwrap_or_default().into_iter();
        let keyframes = keyframes.filter_map(|name| layout::length(&self.folder.join(name)).ok());
        Sizes {
            index: self.index_length,
            logs: logs.fold(0, u64::saturating_add),
            snapshots: self.snapshot_lengths.values().copied().fold(0, u64::saturating_add),
            keyframes: keyframes.fold(0, u64::saturating_add),
        }
    }

    pub(super) fn undefined(&self, what: String) -> TraceError {
        TraceError::damaged(&self.folder.join(layout::INDEX), format!("it does not define {what}"))
    }
}

pub(super) struct Index {
    pub header: Header,
    pub entries: Vec<Entry>,
    closed: bool,
    length: u64,
}

impl Index {
    pub fn read(path: &Path) -> Result<Self, TraceError> {
        let mut reader = Reader::open(path)?;
        let (header, length) = (first_section(&mut reader)?, reader.length());
        let mut index = Self { header, entries: Vec::new(), closed: false, length };
        while let Some(kind) = reader.advance()? {
            match kind {
                kind::ENTRY => index.entries.push(reader.decode()?),
                kind::CLOSING if reader.is_exhausted() => index.closed = true,
                kind::CLOSING => return Err(reader.damaged("more follows the closing section")),
                _ => return Err(reader.damaged("a section is out of place")),
            }
        }
        Ok(index)
    }
}

fn first_section(reader: &mut Reader) -> Result<Header, TraceError> {
    if reader.advance()? != Some(kind::HEADER) {
        return Err(reader.damaged("the header is missing or incomplete"));
    }
    reader.decode()
}

fn check_folder(folder: &Path) -> Result<(), TraceError> {
    let has_any_part = || {
        let parts = [layout::INDEX, layout::END, layout::LOGS, layout::FILES];
        parts.iter().any(|name| folder.join(name).try_exists().unwrap_or(true))
    };
    match fs::metadata(folder) {
        Ok(metadata) if metadata.is_dir() && has_any_part() => layout::check_subfolders(folder),
        Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(TraceError::Unreadable { path: folder.into(), cause })
        }
        _ => Err(TraceError::NotFound { path: folder.into() }),
    }
}

pub(super) fn read_listing(folder: &Path) -> Result<BTreeMap<String, u64>, TraceError> {
    let (end, pending) = (folder.join(layout::END), folder.join(layout::PENDING_END));
    let mut reader = match Reader::open(&end) {
        Ok(reader) => reader,
        // The recorder stopped just before the rename, or is making it now.
        Err(_) if pending.exists() => Reader::open(&pending)?,
        Err(_) => Reader::open(&end)?,
    };
    if reader.advance()? != Some(kind::LISTING) || !reader.is_exhausted() {
        return Err(reader.damaged("the list of files is incomplete or out of place"));
    }
    let Listing(files) = reader.decode()?;
    if !files.iter().all(|(name, _)| layout::is_confined(name)) {
        return Err(reader.damaged("it lists a file outside the trace"));
    }
    Ok(files.into_iter().collect())
}

fn check_length(path: &Path, expected: u64) -> Result<(), TraceError> {
    let actual = layout::length(path)?;
    if actual != expected {
        let problem = format!("the file has {actual} bytes, and was closed with {expected}");
        return Err(TraceError::damaged_at(path, actual.min(expected), problem));
    }
    Ok(())
}

/// The place of the first entry that vouches for more than a snapshot or a log now holds, or else
/// the number of entries. The cut moves back to before it, where nothing needs the lost tail.
fn first_torn(folder: &Path, entries: &[Entry]) -> Result<usize, TraceError> {
    let mut log_lengths = HashMap::new();
    for (place, entry) in entries.iter().enumerate() {
        let mut is_torn = false;
        if let Entry::File(file) = entry {
            is_torn = layout::length(&folder.join(layout::snapshot_name(file.hash)))? < file.length;
        } else if let Entry::Flushed { grown, .. } = entry {
            for (segment, length) in grown {
                if !log_lengths.contains_key(segment) {
                    let path = folder.join(layout::log_name(*segment));
                    log_lengths.insert(*segment, layout::length_if_present(&path)?.unwrap_or(0));
                }
                is_torn |= log_lengths[segment] < *length;
            }
        }
        if is_torn {
            return Ok(place);
        }
    }
    Ok(entries.len())
}
