//! Files that travel with a trace, and that a replay does not need.

use super::section::{self, Reader, kind};
use super::{TraceError, layout};
use crate::VERSION;
use crate::index::Hash;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Such as `source`. Readers pass over the kinds that they do not know.
    pub kind: String,
    /// What it is looked up by, which depends on the kind.
    pub key: Vec<u8>,
    /// Where the file was.
    pub path: Vec<u8>,
    /// The recorded path of the program or library that names it.
    pub owner: Vec<u8>,
    pub hash: Hash,
    pub length: u64,
}

impl Attachment {
    /// The name of the file that lists a trace's attachments.
    pub const LIST: &str = "attachments/list";

    /// The name of its contents within a trace.
    pub fn name(&self) -> String {
        format!("{}/{}", layout::ATTACHMENTS, self.hash)
    }

    /// The contents of [`Attachment::LIST`].
    pub fn encode_list(attachments: &[Self]) -> io::Result<Vec<u8>> {
        let mut bytes = section::preamble(VERSION).to_vec();
        for attachment in attachments {
            bytes.extend(section::encode(kind::ENTRY, attachment)?);
        }
        bytes.extend(section::encode(kind::CLOSING, &())?);
        Ok(bytes)
    }

    /// Attaches something that was never a file, to the trace in `folder`.
    pub fn add(folder: &Path, kind: &str, contents: &[u8]) -> io::Result<()> {
        let mut all = read_list(folder).map_err(io::Error::other)?;
        let (hash, length) = (Hash(blake3::hash(contents).into()), contents.len() as u64);
        let (key, path, owner) = Default::default();
        let added = Self { kind: kind.into(), key, path, owner, hash, length };
        DirBuilder::new().recursive(true).mode(0o700).create(folder.join(layout::ATTACHMENTS))?;
        // A list that is half written would spoil the whole trace.
        let write = |name: &str, bytes: &[u8]| {
            let draft = folder.join(name).with_added_extension("tmp");
            let mut options = File::options();
            options.write(true).create(true).truncate(true).mode(0o600);
            options.open(&draft)?.write_all(bytes)?;
            fs::rename(draft, folder.join(name))
        };
        write(&added.name(), contents)?;
        all.push(added);
        write(Self::LIST, &Self::encode_list(&all)?)
    }

    /// Gives the trace in `to`, which has none, some of the attachments of the one in `from`.
    pub fn copy(attachments: &[Self], from: &Path, to: &Path) -> io::Result<()> {
        if attachments.is_empty() {
            return Ok(());
        }
        DirBuilder::new().mode(0o700).create(to.join(layout::ATTACHMENTS))?;
        for name in attachments.iter().map(Self::name).filter(|name| !to.join(name).exists()) {
            let (source, copy) = (from.join(&name), to.join(&name));
            fs::hard_link(&source, &copy).or_else(|_| fs::copy(source, copy).map(drop))?;
        }
        let mut list =
            File::options().write(true).create_new(true).mode(0o600).open(to.join(Self::LIST))?;
        list.write_all(&Self::encode_list(attachments)?)
    }

    pub(crate) fn decode<T: DeserializeOwned>(
        &self,
        folder: &Path,
        limit: u64,
    ) -> Result<T, TraceError> {
        let (path, mut bytes) = (folder.join(self.name()), Vec::new());
        let read = layout::open(&path)?.take(limit).read_to_end(&mut bytes);
        read.map_err(|cause| TraceError::from_io(&path, cause))?;
        match postcard::take_from_bytes(&bytes) {
            Ok((value, [])) if blake3::hash(&bytes) == self.hash.0 => Ok(value),
            _ => Err(TraceError::damaged(&path, "it is not what the list of attachments says")),
        }
    }
}

pub fn read_list(folder: &Path) -> Result<Vec<Attachment>, TraceError> {
    let (path, mut attachments) = (folder.join(Attachment::LIST), Vec::new());
    if layout::length_if_present(&path)?.is_none() {
        return Ok(attachments);
    }
    let mut reader = Reader::open(&path)?;
    loop {
        match reader.advance()? {
            Some(kind::ENTRY) => attachments.push(reader.decode()?),
            Some(kind::CLOSING) if reader.is_exhausted() => return Ok(attachments),
            _ => return Err(reader.damaged("the list of attachments is incomplete")),
        }
    }
}
