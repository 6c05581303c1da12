//! A static ELF program that is copied into a tracee.

use crate::{Error, Stopped};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment};
use std::ops::Range;

pub struct Image {
    pub entry: u64,
    /// The whole pages that it needs.
    pub extent: Range<u64>,
    segments: Vec<(u64, &'static [u8])>,
}

impl Image {
    pub fn parse(elf: &'static [u8]) -> object::Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(elf)?;
        let start = file.segments().map(|segment| segment.address()).min().unwrap_or(0);
        let end =
            file.segments().map(|segment| segment.address() + segment.size()).max().unwrap_or(0);
        let segments = file.segments().map(|segment| Ok((segment.address(), segment.data()?)));
        Ok(Self {
            entry: file.entry(),
            extent: start & !0xfff..end.next_multiple_of(0x1000),
            segments: segments.collect::<object::Result<_>>()?,
        })
    }

    /// The tracee must have mapped zeros over [`Image::extent`].
    pub fn copy_into(&self, tracee: &mut Stopped) -> Result<(), Error> {
        self.segments.iter().try_for_each(|(address, bytes)| tracee.write(*address, bytes))
    }
}
