//! Writing a keyframe, with only the pages that have changed since the one before.
//!
//! Its files get their names when they are complete, the pack first, and never change afterwards.

use super::keyframes::{MAX_PACKS, Packs, Page, StoredKeyframe, Table};
use super::layout;
use super::section::{self, kind};
use crate::keyframe::Keyframe;
use crate::{KeyframeId, PAGE, SpaceId, VERSION};
use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

const PAGES_IN_SECTION: usize = 16 << 10;

/// A file that is removed unless it is finished.
struct Draft {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Draft {
    fn create(folder: &Path, name: String) -> io::Result<Self> {
        let path = folder.join(name).with_added_extension(format!("{}.tmp", std::process::id()));
        let _ = fs::remove_file(&path);
        let file = File::options().write(true).create_new(true).mode(0o400).open(&path)?;
        Ok(Self { path, file: BufWriter::with_capacity(256 << 10, file) })
    }

    fn finish(mut self, path: PathBuf) -> io::Result<()> {
        self.file.flush()?;
        fs::rename(&self.path, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub struct KeyframeWriter {
    folder: PathBuf,
    space: SpaceId,
    id: KeyframeId,
    pack: Draft,
    /// The last is its own.
    packs: Vec<(KeyframeId, u64)>,
    /// The pages of the previous keyframe that may be used again, the highest address first.
    reusable: Vec<Page>,
    pages: Vec<Page>,
    block: Vec<u8>,
}

impl KeyframeWriter {
    /// For the trace in `folder`, which has `previous`.
    pub fn create(
        folder: &Path,
        space: SpaceId,
        id: KeyframeId,
        previous: Option<KeyframeId>,
    ) -> io::Result<Self> {
        match DirBuilder::new().mode(0o700).create(folder.join(layout::KEYFRAMES)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let (mut packs, mut reusable) = (Vec::new(), Vec::new());
        if let Some(previous) = previous {
            let (stored, mut table) =
                Table::open(folder, (space, previous)).map_err(io::Error::other)?;
            while let Some(page) = table.next().map_err(io::Error::other)? {
                reusable.push(page);
            }
            packs = stored.packs.list;
            let is_worth_keeping = packs_worth_keeping(&packs, &reusable);
            reusable.retain(|page| is_worth_keeping[usize::from(page.pack)]);
            reusable.reverse();
        }
        packs.push((id, 0));
        Ok(Self {
            folder: folder.into(),
            space,
            id,
            pack: Draft::create(folder, layout::pack_name((space, id)))?,
            packs,
            reusable,
            pages: Vec::new(),
            block: vec![0; lz4_flex::block::get_maximum_output_size(PAGE as usize)],
        })
    }

    /// Addresses must rise. Returns the page's hash.
    pub fn add_page(&mut self, address: u64, contents: &[u8; PAGE as usize]) -> io::Result<u64> {
        let (number, hash) = (address / PAGE, xxh3_64(contents));
        while self.reusable.pop_if(|old| old.number < number).is_some() {}
        if let Some(old) = self.reusable.pop_if(|old| (old.number, old.hash) == (number, hash)) {
            self.pages.push(old);
            return Ok(hash);
        }
        let length =
            lz4_flex::block::compress_into(contents, &mut self.block).map_err(io::Error::other)?;
        let stored = if length < contents.len() { &self.block[..length] } else { contents };
        self.pack.file.write_all(stored)?;
        let pack = self.packs.len() - 1;
        let (offset, length) = (self.packs[pack].1, stored.len() as u16);
        self.packs[pack].1 += u64::from(length);
        self.pages.push(Page { number, hash, pack: pack as u8, offset, length });
        Ok(hash)
    }

    pub fn finish(mut self, keyframe: Keyframe) -> io::Result<StoredKeyframe> {
        assert_eq!(keyframe.id, self.id);
        let (mut list, mut places) = (Vec::new(), vec![None; self.packs.len()]);
        for page in &mut self.pages {
            let old = usize::from(page.pack);
            page.pack = *places[old].get_or_insert_with(|| {
                list.push(self.packs[old]);
                list.len() as u8 - 1
            });
        }
        let packs = Packs { list, pages: self.pages.len() as u64 };
        let name = (self.space, self.id);
        let mut draft = Draft::create(&self.folder, layout::keyframe_name(name))?;
        draft.file.write_all(&section::preamble(VERSION))?;
        draft.file.write_all(&section::encode(kind::KEYFRAME, &keyframe)?)?;
        draft.file.write_all(&section::encode(kind::PACKS, &packs)?)?;
        for pages in self.pages.chunks(PAGES_IN_SECTION) {
            draft.file.write_all(&section::encode(kind::PAGES, &pages)?)?;
        }
        draft.file.flush()?;
        if packs.list.iter().any(|(id, _)| *id == self.id) {
            self.pack.finish(self.folder.join(layout::pack_name(name)))?;
        }
        draft.finish(self.folder.join(layout::keyframe_name(name)))?;
        Ok(StoredKeyframe { keyframe, packs })
    }
}

/// A pack cannot be dropped while any of its pages is used. So the rest of one that is mostly
/// outdated is stored again, as are the smallest when there are too many.
fn packs_worth_keeping(packs: &[(KeyframeId, u64)], pages: &[Page]) -> Vec<bool> {
    let mut used = vec![0; packs.len()];
    pages.iter().for_each(|page| used[usize::from(page.pack)] += u64::from(page.length));
    let mut best: Vec<_> = (0..packs.len()).filter(|it| used[*it] >= packs[*it].1 / 2).collect();
    best.sort_by_key(|it| Reverse(used[*it]));
    best.truncate(MAX_PACKS - 1);
    (0..packs.len()).map(|it| best.contains(&it)).collect()
}
