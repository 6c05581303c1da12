//! A trace as the bodies under its checksums, read and written as docs/trace-format.md says. Unlike
//! the real writer, this one will seal anything.

use retake_trace_format::Trace;
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const PREAMBLE: usize = 16;
const CLOSING: u32 = 2;
const LISTING: u32 = 3;

#[derive(Clone)]
pub struct Section {
    pub kind: u32,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Chunk {
    pub space: u32,
    pub task: u32,
    /// Without their lengths.
    pub records: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct RawTrace {
    original: PathBuf,
    preamble: Vec<u8>,
    /// These two lack their closing sections.
    pub index: Vec<Section>,
    pub attachments: Vec<Section>,
    pub chunks: Vec<Chunk>,
    /// Snapshots and attachments by name, with their contents if those are new.
    files: Vec<(String, Option<Vec<u8>>)>,
    pub is_finished: bool,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..][..4].try_into().unwrap())
}

fn sections(file: &[u8]) -> Vec<Section> {
    let (mut rest, mut sections) = (&file[PREAMBLE..], Vec::new());
    while word(rest, 0) != CLOSING {
        let (section, after) = rest.split_at(20 + word(rest, 4) as usize);
        sections.push(Section { kind: word(section, 0), body: section[20..].into() });
        rest = after;
    }
    sections
}

fn chunks(space: u32, mut file: &[u8]) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    while !file.is_empty() {
        let (chunk, after) = file.split_at(28 + word(file, 12) as usize);
        let (frames, mut records) = (zstd::decode_all(&chunk[28..]).unwrap(), Vec::new());
        let mut frames = frames.as_slice();
        while let Ok((record, rest)) = retake_trace_format::record::split_frame(frames) {
            records.push(record.into());
            frames = rest;
        }
        chunks.push(Chunk { space, task: word(chunk, 0), records });
        file = after;
    }
    chunks
}

/// `words`, the length and hash of `body`, a checksum of those, and `body`.
fn sealed(words: &[u32], body: &[u8], seed: u32) -> Vec<u8> {
    let words = words.iter().copied().chain([body.len() as u32]);
    let mut bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
    bytes.extend(xxh3_64(body).to_le_bytes());
    bytes.extend((xxh3_64_with_seed(&bytes, seed.into()) as u32).to_le_bytes());
    bytes.extend(body);
    bytes
}

impl RawTrace {
    pub fn read(folder: &Path) -> Self {
        let (trace, index) =
            (Trace::open(folder).unwrap(), fs::read(folder.join("index")).unwrap());
        let of_space = |id| chunks(id, &fs::read(folder.join(log_name(id))).unwrap_or_default());
        let snapshots = trace.files().iter().map(|it| format!("files/{}", it.hash));
        let names = snapshots.chain(trace.attachments().iter().map(|it| it.name()));
        let mut seen = HashSet::new();
        Self {
            original: folder.into(),
            preamble: index[..PREAMBLE].into(),
            index: sections(&index),
            attachments: fs::read(folder.join("attachments/list"))
                .map_or(vec![], |it| sections(&it)),
            chunks: trace.spaces().iter().flat_map(|space| of_space(space.id.0)).collect(),
            files: names
                .filter(|name| seen.insert(name.clone()))
                .map(|name| (name, None))
                .collect(),
            is_finished: true,
        }
    }

    /// The program comes first.
    pub fn file_names(&self) -> Vec<String> {
        self.files.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Changes a snapshot or an attachment, and gives it its new hash for a name.
    pub fn change_file(&mut self, name: &str, change: impl FnOnce(&mut [u8])) {
        let (name, contents) = self.files.iter_mut().find(|(it, _)| it == name).unwrap();
        let bytes = contents.get_or_insert_with(|| fs::read(self.original.join(&name)).unwrap());
        let old = blake3::hash(bytes);
        change(bytes);
        let new = blake3::hash(bytes);
        *name = name.replace(old.to_hex().as_str(), &new.to_hex());
        for Section { body, .. } in self.index.iter_mut().chain(&mut self.attachments) {
            if let Some(at) = body.windows(32).position(|it| it == old.as_bytes()) {
                body[at..][..32].copy_from_slice(new.as_bytes());
            }
        }
    }

    fn file_of(&self, sections: &[Section], last: Option<Section>) -> Vec<u8> {
        let sections = sections.iter().chain(&last).flat_map(|it| sealed(&[it.kind], &it.body, 0));
        self.preamble.iter().copied().chain(sections).collect()
    }

    pub fn write(&self, folder: &Path) {
        let _ = fs::remove_dir_all(folder);
        for name in ["logs", "files", "attachments"] {
            fs::create_dir_all(folder.join(name)).unwrap();
        }
        let closing = || Section { kind: CLOSING, body: Vec::new() };
        let mut written = BTreeMap::<_, Vec<u8>>::new();
        written.insert("index".into(), self.file_of(&self.index, self.is_finished.then(closing)));
        written.insert("attachments/list".into(), self.file_of(&self.attachments, Some(closing())));
        let mut counts = BTreeMap::<_, u32>::new();
        for Chunk { space, task, records } in &self.chunks {
            let frame = |it: &Vec<u8>| [&(it.len() as u16).to_le_bytes(), &it[..]].concat();
            let frames: Vec<_> = records.iter().flat_map(frame).collect();
            let (count, body) = (counts.entry(task).or_default(), zstd::bulk::compress(&frames, 1));
            let chunk = sealed(&[*task, *count, frames.len() as u32], &body.unwrap(), *space);
            written.entry(log_name(*space)).or_default().extend(chunk);
            *count += 1;
        }
        written.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        for (name, contents) in &self.files {
            match contents {
                Some(bytes) => fs::write(folder.join(name), bytes).unwrap(),
                None => fs::hard_link(self.original.join(name), folder.join(name)).unwrap(),
            }
        }
        if self.is_finished {
            let names = written.keys().chain(self.files.iter().map(|(name, _)| name));
            let names = names.filter(|name| !name.starts_with("attachments"));
            let with_length = |name| (name, fs::metadata(folder.join(name)).unwrap().len());
            let body = postcard::to_allocvec(&names.map(with_length).collect::<Vec<_>>()).unwrap();
            fs::write(folder.join("end"), self.file_of(&[Section { kind: LISTING, body }], None))
                .unwrap();
        }
    }
}

fn log_name(space: u32) -> String {
    format!("logs/{space}.0.log")
}
