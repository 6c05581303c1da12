//! Collects the blocks that processes had to translate, and makes a bundle once that pays.
//!
//! Each miss is appended to the subject's **wish list**, repeats included, so its length is the work
//! that has been lost. A bundle is made when that exceeds the work of making it. A program that runs
//! only once is therefore never bundled.
//!
//! Every run loads the whole of a bundle. So blocks that few runs want are left out, or a binary
//! with many tests would start more slowly with each that had run.

use crate::entry::plain_file;
use crate::{Store, Subject};
use retake_runtime::bundle::{Bundle, Head, MAX_HEADS};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

const EXTENSION: &str = "wishes";
/// A wish is an offset, with this bit if an indirect branch led there.
const INDIRECT: u32 = 1 << 31;
/// Each run adds this once, in place of a wish.
const RUN: u32 = u32::MAX;
/// Translating a block costs about as much as loading it this many times.
const LOADS_PER_MISS: usize = 8;
/// Checking a snapshot's hash costs about as much for this many bytes as bundling does for a head.
const BYTES_PER_HEAD: u64 = 4096;
/// Longer lists are bundled whatever they hold.
const MOST_WISHES: u64 = 4 * MAX_HEADS as u64;

pub struct Learner {
    subject: Subject,
    snapshot: PathBuf,
    /// The list is not worth reading until it has this many wishes.
    due: u64,
    is_counted: bool,
}

/// How many misses pay for a bundle of this many heads.
fn price(heads: u64) -> u64 {
    MOST_WISHES.min(heads + heads / 4)
}

fn heads_of(bundle: &[u8]) -> Vec<Head> {
    Bundle::parse(bundle).map_or_else(Vec::new, |bundle| bundle.index.heads().collect())
}

impl Learner {
    /// `snapshot` holds the subject's file, and `known` is its bundle, if it has one.
    pub fn new(subject: Subject, snapshot: PathBuf, known: Option<&[u8]>) -> Self {
        let heads = known.and_then(Bundle::parse).map_or(0, |it| it.index.heads().len());
        Self { subject, snapshot, due: price(heads as u64), is_counted: false }
    }

    /// Returns the new bundle, if these misses have paid for one.
    pub fn learn(&mut self, store: &Store, misses: &[Head]) -> Option<Vec<u8>> {
        let path = store.path(&self.subject, EXTENSION);
        let mut list = plain_file().read(true).append(true).create(true).open(&path).ok()?;
        let before = list.metadata().ok().filter(|it| it.is_file())?.len();
        if before == 0 {
            store.prune_now_and_then();
        }
        let wish = |head: &Head| head.offset | if head.is_indirect { INDIRECT } else { 0 };
        let run = (!std::mem::replace(&mut self.is_counted, true)).then_some(RUN);
        let wishes: Vec<_> = misses.iter().map(wish).chain(run).map(u32::to_le_bytes).collect();
        // A list that was cut in the middle of a wish gets back into step.
        let filler = &[0; 4][..(before.wrapping_neg() % 4) as usize];
        list.write_all(&[filler, wishes.as_flattened()].concat()).ok()?;
        let listed = before / 4 + wishes.len() as u64;
        if listed < self.due {
            return None;
        }

        let mut heads = common_wishes(&list, listed.min(2 * MOST_WISHES)).ok()?;
        let lost = heads.len() as u64;
        if lost < listed / 2 || listed >= 2 * MOST_WISHES {
            // It would be read again by every run, for nothing.
            let _ = fs::remove_file(&path);
        }
        Head::merge(&mut heads);
        let checking = fs::metadata(&self.snapshot).ok()?.len() / BYTES_PER_HEAD;
        // This much is known without the bundle, which may be large.
        self.due = self.due.max(price(heads.len() as u64 + checking));
        if lost < self.due {
            return None;
        }
        let known = store.find(&self.subject).and_then(|entry| entry.read());
        heads.extend(known.as_deref().map(heads_of).unwrap_or_default());
        drop(known);
        Head::merge(&mut heads);
        self.due = price(heads.len() as u64 + checking);
        if lost < self.due {
            return None;
        }
        let _ = fs::remove_file(path);
        let bundle = self.build(heads)?;
        // This run can use it all the same.
        let _ = store.insert(&self.subject, &bundle);
        store.prune();
        Some(bundle)
    }

    fn build(&self, heads: Vec<Head>) -> Option<Vec<u8>> {
        let code = self.read_code().ok()??;
        self.subject.recipe.build(heads, |offset, room| {
            let rest = code.get(offset as usize..).unwrap_or_default();
            let length = rest.len().min(room.len());
            room[..length].copy_from_slice(&rest[..length]);
            length
        })
    }

    /// `None` unless the snapshot has its hash. The very bytes that are kept are those hashed.
    fn read_code(&self) -> io::Result<Option<Vec<u8>>> {
        let Subject { hash, offset, recipe, .. } = self.subject;
        let (mut file, mut hasher) = (File::open(&self.snapshot)?, blake3::Hasher::new());
        hasher.update_reader(Read::by_ref(&mut file).take(offset))?;
        let mut code = Vec::new();
        code.try_reserve_exact(recipe.range.length as usize)?;
        Read::by_ref(&mut file).take(recipe.range.length).read_to_end(&mut code)?;
        hasher.update(&code).update_reader(file)?;
        Ok((hasher.finalize() == hash.0).then_some(code))
    }
}

/// Those of the first `count` that enough of the runs have had, with their repeats.
fn common_wishes(list: &File, count: u64) -> io::Result<Vec<Head>> {
    let mut bytes = vec![0; 4 * count as usize];
    std::os::unix::fs::FileExt::read_exact_at(list, &mut bytes, 0)?;
    let mut words: Vec<_> = bytes.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect();
    words.sort_unstable();
    let (wishes, runs) = words.split_at(words.partition_point(|word| *word != RUN));
    let is_common = |same: &&[u32]| same.len() * LOADS_PER_MISS >= runs.len();
    let words = wishes.chunk_by(|a, b| a == b).filter(is_common).flatten().copied();
    let head = |word| Head::new(word & !INDIRECT, word >= INDIRECT);
    Ok(words.map(head).collect())
}
