//! Reading keyframes.
//!
//! A keyframe's file lists every page that differs from what its region was mapped with. Their
//! contents are in **packs**: its own, and those of earlier keyframes for pages that have not changed.

use super::section::{Reader, kind};
use super::{Trace, TraceError, layout};
use crate::index::{Segment, Stretch};
use crate::keyframe::Keyframe;
use crate::{KeyframeId, PAGE, SpaceId, Stamp};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

/// The most packs that one keyframe may draw on. Each takes a descriptor while it is read.
pub(super) const MAX_PACKS: usize = 32;

/// Where one page is stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Page {
    /// Its address, divided by the size of a page.
    pub number: u64,
    #[serde(with = "postcard::fixint::le")]
    pub hash: u64,
    /// A place in the keyframe's list of packs.
    pub pack: u8,
    pub offset: u64,
    /// Of an LZ4 block, unless it is the size of a page.
    pub length: u16,
}

/// Which packs a keyframe draws on, and how many pages it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Packs {
    /// With their lengths.
    pub list: Vec<(KeyframeId, u64)>,
    pub pages: u64,
}

#[derive(Clone, Debug)]
pub struct StoredKeyframe {
    pub keyframe: Keyframe,
    pub(super) packs: Packs,
}

impl StoredKeyframe {
    /// The bytes of memory that a replay from it must be given.
    pub fn memory(&self) -> u64 {
        self.packs.pages.saturating_mul(PAGE)
    }

    pub fn packs(&self) -> impl Iterator<Item = KeyframeId> {
        self.packs.list.iter().map(|(id, _)| *id)
    }
}

/// The entries of a keyframe's pages, by address.
pub(super) struct Table {
    reader: Reader,
    section: std::vec::IntoIter<Page>,
    packs: usize,
    left: u64,
    last: Option<u64>,
}

impl Table {
    pub fn open(folder: &Path, name: Segment) -> Result<(StoredKeyframe, Self), TraceError> {
        let mut reader = Reader::open(&folder.join(layout::keyframe_name(name)))?;
        let keyframe: Keyframe = reader.expect(kind::KEYFRAME)?;
        if keyframe.id != name.1 || !keyframe.is_consistent() {
            return Err(reader.damaged("the keyframe contradicts itself or its name"));
        }
        let packs: Packs = reader.expect(kind::PACKS)?;
        if packs.list.len() > MAX_PACKS {
            return Err(reader.damaged("the keyframe has too many packs"));
        }
        let (section, left) = (Vec::new().into_iter(), packs.pages);
        let table = Self { reader, section, packs: packs.list.len(), left, last: None };
        Ok((StoredKeyframe { keyframe, packs }, table))
    }

    pub fn next(&mut self) -> Result<Option<Page>, TraceError> {
        while self.left > 0 {
            let Some(page) = self.section.next() else {
                self.section = self.reader.expect::<Vec<Page>>(kind::PAGES)?.into_iter();
                continue;
            };
            let is_sound = self.last.replace(page.number) < Some(page.number)
                && page.number < u64::MAX / PAGE
                && usize::from(page.pack) < self.packs
                && u64::from(page.length) <= PAGE;
            self.left -= 1;
            return is_sound
                .then_some(Some(page))
                .ok_or_else(|| self.reader.damaged("a page is out of order or out of bounds"));
        }
        Ok(None)
    }
}

struct Pack {
    path: PathBuf,
    file: BufReader<File>,
    offset: u64,
}

/// The contents of a keyframe's pages, by address, each checked against its hash.
pub struct Pages {
    table: Table,
    packs: Vec<Pack>,
}

impl Pages {
    /// Fills `contents`, and returns their address.
    pub fn read(&mut self, contents: &mut [u8; PAGE as usize]) -> Result<Option<u64>, TraceError> {
        self.read_if(|_| true, contents)
    }

    /// The same for the next page whose address is `wanted`.
    pub fn read_if(
        &mut self,
        wanted: impl Fn(u64) -> bool,
        contents: &mut [u8; PAGE as usize],
    ) -> Result<Option<u64>, TraceError> {
        let page = loop {
            match self.table.next()? {
                Some(page) if wanted(page.number * PAGE) => break page,
                Some(_) => {}
                None => return Ok(None),
            }
        };
        let Pack { path, file, offset } = &mut self.packs[usize::from(page.pack)];
        let failed = |cause| TraceError::from_io(path, cause);
        match page.offset.checked_sub(*offset).map(i64::try_from) {
            Some(Ok(ahead)) => file.seek_relative(ahead).map_err(failed)?,
            _ => _ = file.seek(SeekFrom::Start(page.offset)).map_err(failed)?,
        }
        *offset = page.offset.saturating_add(page.length.into());
        let is_whole = if usize::from(page.length) == contents.len() {
            file.read_exact(contents).map(|()| true).map_err(failed)?
        } else {
            let block = &mut [0; PAGE as usize][..page.length.into()];
            file.read_exact(block).map_err(failed)?;
            lz4_flex::block::decompress_into(block, contents).is_ok_and(|it| it == PAGE as usize)
        };
        match is_whole && xxh3_64(contents) == page.hash {
            true => Ok(Some(page.number * PAGE)),
            false => Err(TraceError::damaged_at(path, page.offset, "a page fails its checksum")),
        }
    }
}

impl Trace {
    pub fn keyframe(&self, space: SpaceId, id: KeyframeId) -> Result<StoredKeyframe, TraceError> {
        Ok(Table::open(self.folder(), (space, id))?.0)
    }

    /// `None` if the trace lacks it, as when the process died before it was written.
    pub fn keyframe_if_present(
        &self,
        space: SpaceId,
        id: KeyframeId,
    ) -> Result<Option<Keyframe>, TraceError> {
        let path = self.folder().join(layout::keyframe_name((space, id)));
        layout::length_if_present(&path)?
            .map(|_| Ok(self.keyframe(space, id)?.keyframe))
            .transpose()
    }

    pub fn pages(&self, space: SpaceId, id: KeyframeId) -> Result<Pages, TraceError> {
        let (stored, table) = Table::open(self.folder(), (space, id))?;
        let open = |id| {
            let path = self.folder().join(layout::pack_name((space, id)));
            let file = BufReader::with_capacity(128 << 10, layout::open(&path)?);
            Ok(Pack { path, file, offset: 0 })
        };
        Ok(Pages { table, packs: stored.packs().map(open).collect::<Result<_, _>>()? })
    }

    /// The keyframe at which a stretch begins, unless that is the origin.
    pub fn start_of(
        &self,
        space: SpaceId,
        stretch: &Stretch,
    ) -> Result<Option<Keyframe>, TraceError> {
        let id = Some(stretch.start).filter(|id| *id != KeyframeId::ORIGIN);
        id.map(|id| Ok(self.keyframe(space, id)?.keyframe)).transpose()
    }

    /// The keyframe at which the history of `space` begins, unless that is the origin.
    pub fn history_start(&self, space: SpaceId) -> Result<Option<Keyframe>, TraceError> {
        self.history(space).map_or(Ok(None), |stretch| self.start_of(space, stretch))
    }

    /// In order. The folder is read each time, since keyframes can be added to any trace.
    pub fn keyframe_ids(&self) -> Result<Vec<Segment>, TraceError> {
        let names = layout::names_in(self.folder(), layout::KEYFRAMES)?;
        let mut ids: Vec<_> = names
            .iter()
            .filter_map(|it| layout::segment_named(it, layout::keyframe_name))
            .collect();
        ids.retain(|(space, id)| self.stretches(*space).iter().any(|it| it.contains(*id)));
        ids.sort_unstable();
        Ok(ids)
    }

    /// The names of all keyframes and packs.
    pub(super) fn keyframe_files(&self) -> Result<Vec<String>, TraceError> {
        let mut names = layout::names_in(self.folder(), layout::KEYFRAMES)?;
        let kinds = [layout::keyframe_name, layout::pack_name];
        names.retain(|name| kinds.iter().any(|it| layout::segment_named(name, *it).is_some()));
        Ok(names)
    }

    /// Those from which a part of `stretch` can be replayed, the latest first.
    pub fn keyframes_in(
        &self,
        space: SpaceId,
        stretch: Stretch,
    ) -> Result<impl Iterator<Item = Result<StoredKeyframe, TraceError>>, TraceError> {
        let mut ids = self.keyframe_ids()?;
        ids.retain(|(it, id)| *it == space && stretch.contains(*id) && *id != stretch.start);
        let is_cut = |it: &StoredKeyframe| self.cut().is_some_and(|cut| it.keyframe.stamp > cut);
        let later = ids.into_iter().rev().map(move |(_, id)| self.keyframe(space, id));
        let first = Some(stretch.start).into_iter().filter(|id| *id != KeyframeId::ORIGIN);
        let later = later.filter(move |it| !it.as_ref().is_ok_and(is_cut));
        Ok(later.chain(first.map(move |id| self.keyframe(space, id))))
    }

    /// The last in the history of `space`.
    pub fn last_keyframe(&self, space: SpaceId) -> Result<Option<Keyframe>, TraceError> {
        let Some(history) = self.history(space) else { return Ok(None) };
        Ok(self.keyframes_in(space, *history)?.next().transpose()?.map(|it| it.keyframe))
    }

    /// The nearest start for a replay up to the record with this stamp. `None` is the origin.
    pub fn keyframe_before(
        &self,
        space: SpaceId,
        stamp: Stamp,
    ) -> Result<Option<Keyframe>, TraceError> {
        let stretch = *self.stretch_with(space, stamp)?;
        for stored in self.keyframes_in(space, stretch)? {
            let keyframe = stored?.keyframe;
            if keyframe.stamp <= stamp || keyframe.id == stretch.start {
                return Ok(Some(keyframe));
            }
        }
        Ok(None)
    }
}
