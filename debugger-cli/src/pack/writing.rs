//! Writes a trace and its attachments as one archive.

use super::gather::Gathered;
use super::keys::Recipients;
use super::{Watched, extract};
use crate::progress::Progress;
use crate::{messages, text};
use retake_trace_format::{Attachment, Part};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};

const LEVEL: i32 = 3;
/// Builds of one project share much, and a program shares its strings with its debug file.
const WINDOW_LOG: u32 = 25;

pub fn write(
    parts: &[Part],
    gathered: &[Gathered],
    recipients: &Recipients,
    out: &File,
) -> io::Result<()> {
    if recipients.is_empty() {
        return compress(parts, gathered, out).map(drop);
    }
    let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|it| it.as_ref()));
    let sealed = encryptor.map_err(io::Error::other)?.wrap_output(out)?;
    compress(parts, gathered, sealed)?.finish().map(drop)
}

fn compress<W: Write>(parts: &[Part], gathered: &[Gathered], out: W) -> io::Result<W> {
    let distinct: BTreeMap<_, _> = gathered.iter().map(|it| (it.attachment.name(), it)).collect();
    let lengths = parts.iter().map(|part| part.length);
    let lengths = lengths.chain(distinct.values().map(|it| it.attachment.length));
    let total = lengths.fold(0, u64::saturating_add);
    if (parts.len() + distinct.len()) as u64 >= extract::MEMBER_LIMIT {
        let limit = extract::MEMBER_LIMIT;
        return Err(io::Error::other(format!("it would have more than {limit} files")));
    } else if extract::size_limit().is_ok_and(|limit| total > limit) {
        let size = text::size(total);
        messages::warning(format_args!(
            "this unpacks to {size}, so RETAKE_UNPACK_LIMIT must be raised to open it"
        ));
    }

    let mut encoder = zstd::Encoder::new(out, LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.long_distance_matching(true)?;
    encoder.window_log(WINDOW_LOG)?;
    let progress = Progress::new("packing");
    let mut archive = Archive { tar: tar::Builder::new(encoder), progress, done: 0, total };
    for part in parts {
        archive.append(&part.name, part.length, part.open().map_err(io::Error::other)?)?;
    }
    if !gathered.is_empty() {
        let attachments: Vec<_> = gathered.iter().map(|it| it.attachment.clone()).collect();
        let list = Attachment::encode_list(&attachments)?;
        archive.append(Attachment::LIST, list.len() as u64, &list[..])?;
    }
    for (name, Gathered { attachment, found }) in distinct {
        if archive.append(&name, attachment.length, File::open(found)?)? != attachment.hash.0 {
            return Err(io::Error::other(format!("{} changed meanwhile", found.display())));
        }
    }
    archive.tar.into_inner()?.finish()
}

struct Archive<W: Write> {
    tar: tar::Builder<W>,
    progress: Progress,
    done: u64,
    total: u64,
}

impl<W: Write> Archive<W> {
    /// Gives the hash of what it took.
    fn append(&mut self, name: &str, length: u64, from: impl Read) -> io::Result<blake3::Hash> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name)?;
        header.set_size(length);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_entry_type(tar::EntryType::Regular);
        header.set_cksum();
        let mut hasher = blake3::Hasher::new();
        let watch = |bytes: &[u8]| {
            hasher.update(bytes);
            self.done += bytes.len() as u64;
            self.progress.set(self.done, self.total);
        };
        let watched = Watched { from: from.take(length), watch };
        self.tar.append(&header, io::BufReader::with_capacity(128 << 10, watched))?;
        if hasher.count() < length {
            return Err(io::Error::other(format!("{name} shrank meanwhile")));
        }
        Ok(hasher.finalize())
    }
}
