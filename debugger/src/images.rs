//! The ELF files whose code is mapped.

use crate::timeline::MappedRange;
use crate::{Debugger, Error};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};
use retake_trace_format::index::File;
use retake_trace_format::{FileId, PAGE, Range, Trace};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

#[derive(Clone, Debug)]
pub struct Image {
    pub file: File,
    /// What is added to the file's addresses.
    pub bias: u64,
    headers: Rc<Headers>,
}

#[derive(Debug)]
struct Headers {
    segments: Vec<ProgramHeader64<LE>>,
    interpreter: Option<Vec<u8>>,
}

/// `None` for what is no ELF file.
#[derive(Default)]
pub struct Cache(HashMap<FileId, Option<Rc<Headers>>>);

fn read_headers(trace: &Trace, file: FileId) -> Option<Rc<Headers>> {
    let data = &ReadCache::new(trace.open_file(file).ok()?);
    let segments = FileHeader64::<LE>::parse(data).ok()?.program_headers(LE, data).ok()?;
    let interpreter = segments.iter().find_map(|it| it.interpreter(LE, data).ok()?.map(Vec::from));
    Some(Rc::new(Headers { segments: segments.into(), interpreter }))
}

impl Image {
    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.headers.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    fn range_of(&self, segment: &ProgramHeader64<LE>) -> Range {
        Range::new(segment.p_vaddr(LE).wrapping_add(self.bias), segment.p_memsz(LE))
    }

    pub fn contains(&self, address: u64) -> bool {
        self.segments(elf::PT_LOAD).any(|segment| self.range_of(segment).contains(address))
    }

    /// From its first segment to its last.
    pub fn extent(&self) -> Range {
        let ranges = || self.segments(elf::PT_LOAD).map(|segment| self.range_of(segment));
        let start = ranges().map(|range| range.start).min().unwrap_or(0);
        Range::between(start, ranges().map(Range::end).max().unwrap_or(0))
    }

    /// The path by which it asks for its loader.
    pub fn interpreter(&self) -> Option<&[u8]> {
        self.headers.interpreter.as_deref()
    }

    pub(crate) fn dynamic_section(&self) -> Option<Range> {
        self.segments(elf::PT_DYNAMIC).next().map(|segment| self.range_of(segment))
    }

    /// How far below the thread pointer its thread-local variables lie, if it is the executable.
    pub(crate) fn thread_local_distance(&self) -> Option<u64> {
        let segment = self.segments(elf::PT_TLS).next()?;
        let (start, alignment) = (segment.p_vaddr(LE), segment.p_align(LE).max(1));
        let end = start.checked_add(segment.p_memsz(LE))?.checked_next_multiple_of(alignment)?;
        Some(end - start)
    }
}

impl Debugger<'_> {
    /// In the order of their addresses.
    pub fn images(&mut self) -> Result<Vec<Image>, Error> {
        let regions = self.timeline.view().regions()?;
        let mut images: Vec<_> = regions.into_iter().filter_map(|it| self.image_in(it)).collect();
        images.dedup_by_key(|image| (image.file.hash, image.bias));
        Ok(images)
    }

    /// Those that are mapped now, and then all others that ever are. They may overlap.
    pub fn images_of_all_time(&mut self) -> Result<Vec<Image>, Error> {
        let (trace, mut images) = (self.trace, self.images()?);
        for space in trace.lineage(self.timeline.space()) {
            for (range, mapping) in trace.code_mappings(space, &self.settings.interrupt)? {
                let file = mapping.file.map(|it| (it.id, range.start.wrapping_sub(it.offset)));
                let protection = mapping.protection;
                images.extend(self.image_in(MappedRange { range, protection, file }));
            }
            self.check_interrupt()?;
        }
        let mut seen = HashSet::new();
        images.retain(|image| seen.insert((image.file.hash, image.bias)));
        Ok(images)
    }

    fn image_in(&mut self, mapped: MappedRange) -> Option<Image> {
        let (id, origin) = mapped.file.filter(|_| mapped.protection.executable())?;
        let file = self.trace.file(id).filter(|file| file.offset == 0)?;
        let known = self.images.0.entry(id).or_insert_with(|| read_headers(self.trace, id));
        let headers = known.clone()?;
        let offsets =
            Range::new(mapped.range.start.wrapping_sub(origin), mapped.range.length.min(PAGE));
        let segment = headers.segments.iter().find(|it| {
            it.p_type(LE) == elf::PT_LOAD
                && it.p_flags(LE).contains(elf::PF_X)
                && Range::new(it.p_offset(LE), it.p_filesz(LE)).overlaps(offsets)
        })?;
        let bias = origin.wrapping_add(segment.p_offset(LE)).wrapping_sub(segment.p_vaddr(LE));
        Some(Image { file: file.clone(), bias, headers })
    }

    pub fn executable(&mut self) -> Result<Option<Image>, Error> {
        let entry = self.auxiliary_value(libc::AT_ENTRY).unwrap_or(0);
        Ok(self.images()?.into_iter().find(|image| image.contains(entry)))
    }

    pub fn loader(&mut self) -> Result<Option<Image>, Error> {
        let base = self.auxiliary_value(libc::AT_BASE).filter(|base| *base != 0);
        Ok(self.images()?.into_iter().find(|image| Some(image.bias) == base))
    }
}
