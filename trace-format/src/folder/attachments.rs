//! Files that travel with a trace, and that a replay does not need.

use super::section::{self, Reader, kind};
use super::{TraceError, layout};
use crate::VERSION;
use crate::index::Hash;
use serde::{Deserialize, Serialize};
use std::io;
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
