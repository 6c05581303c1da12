//! `/proc/<tid>/maps`.

use crate::Tid;
use std::io;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapsEntry {
    pub start: u64,
    pub end: u64,
    /// The `PROT_` bits.
    pub protection: u8,
    pub offset: u64,
    pub inode: u64,
    /// A path, a name such as `[stack]`, or nothing.
    pub name: Vec<u8>,
}

impl MapsEntry {
    pub fn all(tid: Tid) -> io::Result<Vec<Self>> {
        let text = std::fs::read(tid.proc("maps"))?;
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        lines.map(|line| Self::parse(line).ok_or(io::ErrorKind::InvalidData.into())).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = word()?.split_once('-')?;
        let permissions = word()?.bytes().take(3).enumerate();
        let (offset, _device, inode) = (word()?, word()?, word()?);
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            protection: permissions.map(|(bit, letter)| u8::from(letter != b'-') << bit).sum(),
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_bytes() {
        let entry =
            MapsEntry::parse(b"400000-402000 r-xp 00001000 fe:00 17     /a b/\xff (deleted)")
                .unwrap();
        assert_eq!(
            (entry.start, entry.end, entry.protection, entry.offset, entry.inode),
            (0x400000, 0x402000, 5, 0x1000, 17)
        );
        assert_eq!(entry.name, b"/a b/\xff (deleted)");
        assert_eq!(MapsEntry::parse(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap().name, b"");
        assert_eq!(MapsEntry::parse(b"1000 rw-p"), None);
    }
}
